"""Make the solver of `fistaFlat` independent of the offsets and the units of the data.

An intercept absorbs the means of X and Y by an exact change of variables. The scales of the columns
of X, and means that no intercept absorbs, go into the metric of the steps (see metric.pxd).
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from spdict._proximal.penalties import SPECTRAL, Penalty
from spdict._types import Array

# Plain steps are cheaper, so they are used while the squared norms of the columns are within this
# ratio, and the means hold at most this fraction of them.
MAX_ENERGY_RATIO = 100.0
MAX_MEAN_FRACTION = 0.9
# A step of the trace norm in a metric costs many SVDs, so plain steps are cheaper up to this ratio.
MAX_SPECTRAL_RATIO = 1000.0
# A sparse column whose mean holds this fraction of its squared norm is at least this dense, so
# centring it needs little more memory. The other columns gain little from centring.
DENSE_FRACTION = 0.25
# A column is constant if centring leaves less than this fraction of its squared norm.
CONSTANT_FRACTION = (4 * np.finfo(float).eps) ** 2
# The diagonal metric of a constant column, as a fraction of its squared norm. It must be positive.
CONSTANT_WEIGHT = 1e-4


class Metric(NamedTuple):
    """The steps' metric, diag(diagonal) + means @ means.T. None stands for I and for 0."""

    energies: Array  # the squared norms of the centred columns, which the stopping rule uses
    is_matched: bool  # the diagonal is roughly proportional to the energies
    diagonal: Array | None = None  # shaped like the W of one problem
    means: Array | None = None


class Offsets(NamedTuple):
    """The multiples of the intercept's column that were subtracted from X and from Y."""

    design: Array
    targets: Array | None
    remaining: Array  # the means that stay in X

    def enter(self, W: Array) -> None:
        """Change the variables in place. For least squares, start from the best intercept."""
        W[-1] = W[-1] + self.design @ W if self.targets is None else -self.remaining @ W

    def leave(self, W: Array) -> None:
        W[-1] += (0 if self.targets is None else self.targets) - self.design @ W


def _energies(X: Any) -> Array:
    if isinstance(X, np.ndarray):
        return np.asarray(np.einsum("ij,ij->j", X, X), float)
    return np.asarray(X.power(2).sum(axis=0))


def _means(X: Any, column: Array) -> Array:
    """Return the least-squares coefficient of `column` in each column of X."""
    return np.asarray(column @ X / (column @ column or 1), float)


def _centred(X: Any, column: Array, energies: Array, free: int) -> tuple[Any, Array]:
    """Subtract multiples of `column` from all but the last `free` columns, and return them too."""
    means = _means(X, column)
    means[len(means) - free :] = 0
    if isinstance(X, np.ndarray):
        X = X - np.outer(means, column).T
        correction = _means(X, column) * (means != 0)  # the rounding error of the first pass
        X -= np.outer(correction, column).T
        X *= _energies(X) > CONSTANT_FRACTION * energies
        return np.asfortranarray(X), means + correction
    is_dense = means**2 * (column @ column) > DENSE_FRACTION * energies
    if is_dense.any():
        part, means[is_dense] = _centred(X[:, is_dense].toarray(), column, energies[is_dense], 0)
        order = np.argsort(np.argsort(is_dense, kind="stable"))
        X = sparse.hstack([X[:, ~is_dense], sparse.csc_array(part)], "csc")[:, order]
    return X, means * is_dense


def _positive(energies: Array) -> Array:
    """Any weight suits a column of zeros."""
    is_used = energies > 0
    return np.where(is_used, energies, energies[is_used].min() if is_used.any() else 1)


def _has_large_mean(means: Array, energies: Array, column: Array) -> Array:
    return np.asarray(means * means * (column @ column / MAX_MEAN_FRACTION) > energies)


def _metric(
    energies: Array, weights: Array, means: Array | None, penalty: Penalty, width: int
) -> Metric:
    """`weights` is the best diagonal, with a column for each column of W or one for all."""
    diagonal = np.array(np.broadcast_to(weights, (len(weights), width)), order="F")
    if penalty.kind in SPECTRAL and penalty.size and penalty.weight:
        penalised = diagonal[: len(diagonal) - penalty.intercept]
        is_worthwhile = penalised.max() > MAX_SPECTRAL_RATIO * penalised.min()
        if penalty.whole and is_worthwhile and not penalty.terms.positive:
            penalised[:] = penalised.max(axis=1, keepdims=True)
        else:  # these operators take at most a weight for each row
            penalised[:] = penalised.max()
    ratios = diagonal[:, 0] / energies
    return Metric(energies, ratios.max() <= MAX_ENERGY_RATIO * ratios.min(), diagonal, means)


def condition(
    X: Any, Y: Array, loss: str, column: Array | None, penalty: Penalty, width: int, adapts: bool
) -> tuple[Any, Array, Metric, Offsets | None]:
    """Return X and Y in the new variables, the metric, and the way back.

    X is column-major or a sparse array of doubles, and `column` is that of the intercept. Without
    `adapts`, the steps must be plain ones in the given variables.
    """
    free = int(column is not None)
    fits_mean = bool(free) and loss in ("square", "square-missing")
    column = np.ones(len(Y)) if column is None else column
    energies = _energies(X)
    means = _means(X, column.astype(X.dtype, copy=False))
    is_offset = _has_large_mean(means, energies, column)[: len(means) - free].any()
    least = energies.min()
    if least == 0 and (X.dtype == float or not X[:, energies == 0].any()):  # not an underflow
        energies = _positive(energies)
        least = energies.min()
    is_even = not is_offset and 0 < energies.max() <= MAX_ENERGY_RATIO * least < np.inf
    observed = np.nan_to_num(Y) if loss == "square-missing" else Y
    if is_even and not (
        fits_mean
        and (
            loss == "square-missing"
            or _has_large_mean(_means(Y, column), _energies(Y), column).any()
        )
    ):
        return X, Y, Metric(energies, True), None

    given, X = X, X.astype(float, copy=False)
    raw = _energies(X)
    centred, means = _centred(X, column, raw, free) if free or is_offset else (X, 0 * raw)
    energies = _energies(centred)
    is_constant = energies == 0
    energies = _positive(energies if free else np.where(is_constant, CONSTANT_WEIGHT * raw, energies))
    if not adapts:
        return given, Y, Metric(energies, bool(is_even)), None
    if loss == "cur":  # X is also the right factor, which must stay as it is
        weights = np.outer(_positive(raw), _positive(_energies(X.T)))
        return X, Y, _metric(energies, weights, None, penalty, width), None
    if free:
        levels = None
        if fits_mean:
            levels = column @ observed / _positive(column**2 @ ~np.isnan(Y))
            Y = Y - np.outer(levels, column).T
        remaining = _means(centred, column)
        remaining[-1] = 0
        metric = _metric(energies, energies[:, None], None, penalty, width)
        return centred, Y, metric, Offsets(means, levels, remaining)
    needs_means = (_has_large_mean(means, raw, column) & ~is_constant).any()
    if needs_means and penalty.is_convex:
        metric = _metric(energies, energies[:, None], means * len(Y) ** 0.5, penalty, width)
    else:
        raw = _positive(raw)
        metric = _metric(energies if needs_means else raw, raw[:, None], None, penalty, width)
    return given, Y, metric, None
