"""Robust scaling of the features, and the candidates for it that the automatic model compares."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spdict._base import checks
from spdict._base.columns import DENSE_FRACTION, norms
from spdict._base.scales import EXTREME_FACTOR, ORDINARY_QUANTILE, median_column
from spdict._base.types import Array, DType, Signals
from spdict._learning.task.sparse_batches import blocks_of, working_form

# Large values are data, and not errors, if they take more different values than both this fraction
# of the samples and this count.
STRAY_FRACTION = 0.02
STRAY_COUNT = 5
# This quantile of the absolute deviations of a Gaussian is that many standard deviations.
SPREAD_QUANTILE, GAUSSIAN_SPREAD = 0.75, 1.15
# A feature that is mostly constant is scaled as if it varied in this fraction of the samples, so
# that its typical deviation becomes at most 3.
LEAST_DENSITY = 1 / 9
RARITY_POWER = 0.25  # half of that in a standard deviation, which overrates the rarest words
ROUNDING = 4  # deviations up to this many units in the last place are rounding errors
CLIP = 5.0  # the coder sees at most this many standard deviations
SIMILAR = 2.0  # sizes within this ratio are too similar to be worth another candidate


class Scaling(NamedTuple):
    """The map from x to ``clip((x - centre) / scale, -limit, limit)``, feature by feature.

    With `unit_norm`, x is first divided by its norm. A constant feature has an infinite scale.
    """

    centre: Array
    scale: Array
    limit: Array
    unit_norm: bool = False

    @np.errstate(over="ignore")  # an infinite value is clipped like any other
    def __call__(self, X: Signals) -> Signals:
        """Scale the columns of X. Sparse signals stay sparse."""
        X = _unit_norm(X) if self.unit_norm else X
        if isinstance(X, np.ndarray):
            values = np.subtract(X, self.centre[:, None], order="F")
            return self._scaled(values, np.s_[:, None])
        # A median is zero unless its feature is dense, so centring adds few entries.
        ones = sparse.csr_array(np.ones((1, X.shape[1]), self.centre.dtype))
        centred = sparse.csc_array(X - sparse.csc_array(self.centre[:, None]) @ ones)
        centred.data = self._scaled(centred.data, centred.indices)
        is_dense = centred.nnz > DENSE_FRACTION * np.prod(X.shape, dtype=float)
        return centred.toarray(order="F") if is_dense else centred

    def _scaled(self, values: Array, rows: Array | tuple[slice, None]) -> Array:
        values /= self.scale[rows]
        np.minimum(values, self.limit[rows], out=values)
        np.maximum(values, -self.limit[rows], out=values)
        return values.astype(self.scale.dtype, copy=False)

    def weighted(self, weights: Array) -> Scaling:
        """Multiply each scaled feature by a positive weight."""
        weights = weights.astype(self.scale.dtype)
        return self._replace(scale=self.scale / weights, limit=self.limit * weights)

    def clipped(self) -> Scaling:
        return self._replace(limit=np.minimum(self.limit, CLIP))


def _column_norms(X: Signals) -> Array:
    return np.concatenate([norms(working_form(X[:, block], X.dtype)) for block in blocks_of(X)])


def _unit_norm(X: Signals) -> Signals:
    lengths = _column_norms(X)
    factors = 1 / np.where(lengths > 0, lengths, 1)
    return X * factors if isinstance(X, np.ndarray) else X @ sparse.diags_array(factors)


def _quantile_places(sizes: Array, quantile: float) -> Array:
    """Return the place of a quantile of the non-zero values, in each sorted row."""
    count = np.count_nonzero(sizes, axis=1, keepdims=True)
    return np.asarray(sizes.shape[1] - count + np.floor(quantile * (count - 1)), int)


def largest_ordinary(sizes: Array, count: int) -> tuple[Array, Array]:
    """Return the largest ordinary value of each sorted row, and whether the row has larger ones.

    Data often has a long tail, so only a few values that lie beyond a wide gap are not ordinary.
    There are `count` samples. Some of their zeros may be left out of `sizes`.
    """
    following = np.append(sizes[:, 1:], sizes[:, -1:], axis=1)
    is_gap = following / EXTREME_FACTOR > sizes
    is_gap &= np.arange(sizes.shape[1]) >= _quantile_places(sizes, ORDINARY_QUANTILE)
    larger_values = np.cumsum((following > sizes)[:, ::-1], axis=1, dtype=np.int32)[:, ::-1]
    is_gap &= larger_values <= max(STRAY_FRACTION * count, STRAY_COUNT)
    has_strays = is_gap.any(axis=1)
    return sizes[np.arange(len(sizes)), np.where(has_strays, is_gap.argmax(axis=1), -1)], has_strays


def _row_blocks(X: Signals) -> Iterator[tuple[slice | Array, Array]]:
    """Yield the places of some rows, and their values in any order.

    A sparse row gets only enough of its zeros that its median stays zero.
    """
    if isinstance(X, np.ndarray):
        for block in checks.column_blocks(X.T.shape):
            yield block, np.ascontiguousarray(X[block], float)
        return
    by_row = sparse.csr_array(X)
    widths = np.minimum(2 ** np.ceil(np.log2(2 * np.diff(by_row.indptr) + 1)), X.shape[1])
    for width in np.unique(widths).astype(int):
        features = np.flatnonzero(widths == width)
        for block in checks.column_blocks((width, len(features))):
            some = by_row[features[block]]
            rows = np.zeros((some.shape[0], width))
            rows[np.arange(width) < np.diff(some.indptr)[:, None]] = some.data
            yield features[block], rows


class Statistics(NamedTuple):
    """Robust statistics, with one value per feature."""

    centre: Array  # the median
    deviation: Array  # the typical size of a deviation that is not zero
    density: Array  # the fraction of the deviations that are not zero
    limit: Array  # a deviation beyond this one is taken to be an error

    @classmethod
    def of(cls, X: Signals, centred: bool = True) -> Statistics:
        table = np.empty((len(cls._fields), X.shape[0]))
        for features, rows in _row_blocks(X):
            table[:, features] = cls._of_rows(rows, X.shape[1], X.dtype, centred)
        return cls(*table)

    @classmethod
    def _of_rows(cls, rows: Array, count: int, dtype: DType, centred: bool) -> Statistics:
        centre = median_column(rows) * centred
        sizes = abs(rows - centre)
        if dtype.kind in checks.FLOAT_KINDS:
            sizes[sizes <= ROUNDING * np.finfo(np.promote_types(dtype, "f")).eps * abs(centre)] = 0
        sizes.sort(axis=1)
        typical = np.take_along_axis(sizes, _quantile_places(sizes, SPREAD_QUANTILE), axis=1)
        largest, has_strays = largest_ordinary(sizes, count)
        # A feature without errors gets room for values beyond those seen, as in a trend.
        limit = largest * np.where(has_strays, 1, EXTREME_FACTOR)
        density = np.count_nonzero(sizes, axis=1) / count
        return cls(centre[:, 0], typical[:, 0] / GAUSSIAN_SPREAD, density, limit)

    @property
    def own_scales(self) -> Array:
        """The standard deviation of each feature, or infinity if it is constant."""
        scales = self.deviation * np.sqrt(np.maximum(self.density, LEAST_DENSITY))
        return np.where(scales > 0, scales, np.inf)

    @property
    def common_scale(self) -> float:
        varying = self.deviation[self.deviation > 0]
        return float(np.quantile(varying, ORDINARY_QUANTILE)) if varying.size else 1.0

    @property
    def has_rare_features(self) -> bool:
        """Whether most features seldom leave their centre, as the counts of words do."""
        densities = self.density[self.density > 0]
        return bool(densities.size and np.median(densities) < LEAST_DENSITY)

    @property
    def scales_by_rarity(self) -> Array:
        """Rarer features weigh more, as they do in TF-IDF. The rarest has the common scale."""
        least = self.density.min(where=self.density > 0, initial=1)
        return np.asarray(self.common_scale * (self.density / least) ** RARITY_POWER)

    def scaling(self, scale: Array | float, dtype: DType, unit_norm: bool = False) -> Scaling:
        scales = np.where(self.deviation > 0, scale, np.inf)
        centre, scales, limit = (
            a.astype(dtype) for a in (self.centre, scales, self.limit / scales)
        )
        return Scaling(centre, scales, limit, unit_norm)


def _vary_widely(sizes: Array, quantile: float) -> bool:
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    low, high = np.quantile(sizes, [1 - quantile, quantile]) if sizes.size else (0, 0)
    return bool(high > SIMILAR * low)


def candidates(X: Signals, dtype: DType, centred: bool) -> list[Scaling]:
    """Return the scalings that may suit X. They differ in what they take to be meaningless.

    The first removes the unit of each feature, as in a table. The second keeps the relative sizes
    of the features, as in an image. The third also removes the gain of each signal, as in a sound
    or a document.
    """
    statistics = Statistics.of(X, centred)
    result = [statistics.scaling(statistics.own_scales, dtype)]
    if _vary_widely(statistics.own_scales, 1):
        result.append(statistics.scaling(statistics.common_scale, dtype))
    is_rare = statistics.has_rare_features
    if X.shape[0] > 1 and (is_rare or _vary_widely(_column_norms(X), ORDINARY_QUANTILE)):
        statistics = Statistics.of(_unit_norm(X), centred)
        scales = statistics.scales_by_rarity if is_rare else statistics.common_scale
        result.append(statistics.scaling(scales, dtype, unit_norm=True))
    return result
