"""The features of coded signals, of which the prediction is a linear function.

With pooling, each signal has one vector of features. Without it, each sample has one: the
coefficients whose atoms cover that sample. The positive and the negative coefficients of an atom
are separate features, because they would cancel in a mean, and could only give odd functions.
"""

from __future__ import annotations

import abc
import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from spdict._base.types import Array
from spdict._convolution import operators
from spdict._convolution.collection import Batch
from spdict._kernels.convolution.interface import Domain, Filters, SparseMaps
from spdict._learning.task.head import Design

Pool: TypeAlias = Literal["mean", "max"] | list[int] | None  # a grid is a height and a width

ROUNDING = 1e-12  # A variation that is a smaller fraction of its mean is only a rounding error.


class Coded(NamedTuple):
    """Signals as the sum of a smooth part and of details, and the codes of the details."""

    smooth: Array  # flat, like the details
    details: Batch
    filters: Filters
    codes: SparseMaps
    signs: int  # the features per atom: 1 for non-negative codes, and otherwise 2


class Standardisation(NamedTuple):
    """The fixed map from the features f to ``(f - centre) * factor``, on which W acts."""

    centre: Array
    factor: Array

    def unfolded(self, W: Array) -> tuple[Array, Array]:
        """Return the weights and the constant that W amounts to, for the features themselves."""
        weights = W * self.factor
        return weights, -weights @ self.centre

    def outputs(self, features: Features, W: Array) -> Array:
        weights, constant = self.unfolded(W)
        return np.asarray(features.times(weights) + constant[:, None])

    def gradient(self, features: Features, slopes: Array) -> Array:
        """Turn the gradient in the outputs into the gradient in W."""
        products = features.products(slopes) - np.outer(slopes.sum(axis=1), self.centre)
        return np.asarray(products * self.factor)


class Features(abc.ABC):
    """A matrix F with one row per feature. The rows of the codes come before those of `direct`."""

    direct: Array  # the features that bypass the codes

    def __init__(self, coded: Coded, threads: int) -> None:
        self.coded, self.threads = coded, threads
        values, rows, starts = coded.codes
        self.maps = coded.signs * len(coded.filters.atoms)
        self.sizes = SparseMaps(abs(values), coded.signs * rows + (values < 0), starts)

    @abc.abstractmethod
    def times(self, weights: Array) -> Array:
        """Return ``weights @ F``."""

    @abc.abstractmethod
    def products(self, slopes: Array) -> Array:
        """Return ``slopes @ F.T``."""

    @abc.abstractmethod
    def size_gradient(self, weights: Array, slopes: Array) -> Array:
        """Return the gradient of ``sum(slopes * (weights @ F))`` in the coefficients' sizes."""

    @abc.abstractmethod
    def code_moments(self) -> tuple[Array, Array]:
        """Return the mean and the variance of each feature of the codes."""

    @abc.abstractmethod
    def design(self, standardisation: Standardisation) -> Design:
        """Return the map from W to the outputs, for the fit of W."""

    def standardisation(self) -> Standardisation:
        """The mean variance is added to that of each map, so that a rare atom is not inflated."""
        means, variances = self.code_moments()
        centre = np.append(means, self.direct.mean(axis=1))
        scales = np.append(np.sqrt(variances + variances.mean()), self.direct.std(axis=1))
        return Standardisation(
            centre, 1 / np.where(scales > ROUNDING * abs(centre), scales, np.inf)
        )


def _cells(coded: Coded, positions: Array, grid: list[int]) -> tuple[Array, Array]:
    """Return the cell of each entry, and the number of positions in that cell."""
    shapes = operators.position_shapes(coded.details.domain.shapes, coded.filters)
    sides, counts = shapes[operators.columns_of(coded.codes)].T, np.array(grid)[:, None]
    cells = np.array(np.divmod(positions, sides[1])) * counts // sides
    # Cell c starts at the position ceil(c * side / count).
    lengths = (-cells * sides // counts) - (-(cells + 1) * sides // counts)
    return cells[0] * grid[1] + cells[1], lengths.prod(axis=0)


def _is_largest(groups: Array, values: Array) -> Array:
    """Mark the entry with the largest value in each group."""
    order = np.lexsort((values, groups))
    marks = np.zeros(len(values), bool)
    marks[order[np.diff(groups[order], append=-1) != 0]] = True
    return marks


class Pooled(Features):
    """One column per signal: the pooled maps of each cell, and then the mean of each channel."""

    def __init__(self, coded: Coded, pool: Pool, threads: int) -> None:
        super().__init__(coded, threads)
        grid, batch = pool if isinstance(pool, list) else [1, 1], coded.details
        positions, maps = np.divmod(self.sizes.rows, self.maps)
        cells, areas = _cells(coded, positions, grid)
        height = grid[0] * grid[1] * self.maps
        self._places = cells * self.maps + maps, operators.columns_of(coded.codes)
        flat = self._places[0] * batch.size + self._places[1]
        self._fractions = _is_largest(flat, self.sizes.values) if pool == "max" else 1 / areas
        sums = np.bincount(flat, self._fractions * self.sizes.values, height * batch.size)
        starts = batch.domain.starts // batch.channels
        totals = np.add.reduceat(coded.smooth.reshape(-1, batch.channels), starts[:-1])
        self.direct = totals.T / np.diff(starts)
        self._matrix = np.vstack([sums.reshape(height, batch.size), self.direct])

    def times(self, weights: Array) -> Array:
        return np.asarray(weights @ self._matrix)

    def products(self, slopes: Array) -> Array:
        return np.asarray(slopes @ self._matrix.T)

    def size_gradient(self, weights: Array, slopes: Array) -> Array:
        return np.asarray((weights.T @ slopes)[self._places] * self._fractions)

    def code_moments(self) -> tuple[Array, Array]:
        rows = self._matrix[: -len(self.direct)]
        return rows.mean(axis=1), rows.var(axis=1)

    def design(self, standardisation: Standardisation) -> Design:
        centre, factor = standardisation
        return Design.of_features((self._matrix - centre[:, None]) * factor[:, None])


class Local(Features):
    """One column per sample: each map at each lag, then the smooth part, and then the details.

    The matrix is never formed. Its product with the weights is a convolution of the codes.
    """

    def __init__(self, coded: Coded, threads: int) -> None:
        super().__init__(coded, threads)
        parts = coded.smooth, coded.details.samples
        self.direct = np.vstack([part.reshape(-1, coded.details.channels).T for part in parts])
        self._sides = coded.filters.atoms.shape[1:3]

    def _arguments(self, weights: Array) -> tuple[Filters, Domain, SparseMaps, int]:
        """Return the arguments of the operators, with the weights of the codes as the filters."""
        bank = weights[:, : -len(self.direct)].T.reshape(self.maps, *self._sides, len(weights))
        filters = self.coded.filters._replace(atoms=np.ascontiguousarray(bank))
        domain = operators.domain_of(self.coded.details.domain.shapes, len(weights))
        return filters, domain, self.sizes, self.threads

    def times(self, weights: Array) -> Array:
        outputs = operators.synthesis(*self._arguments(weights)).reshape(-1, len(weights))
        return np.asarray(outputs.T + weights[:, -len(self.direct) :] @ self.direct)

    def products(self, slopes: Array) -> Array:
        zeros = np.zeros((len(slopes), self.maps * math.prod(self._sides) + len(self.direct)))
        sums = operators.patch_sums(slopes.ravel("F"), *self._arguments(zeros))
        return np.hstack([sums.reshape(-1, len(slopes)).T, slopes @ self.direct.T])

    def size_gradient(self, weights: Array, slopes: Array) -> Array:
        return operators.correlations(slopes.ravel("F"), *self._arguments(weights))

    def code_moments(self) -> tuple[Array, Array]:
        """The borders are ignored, so all the lags of a map have the same moments."""
        shapes = operators.position_shapes(self.coded.details.domain.shapes, self.coded.filters)
        maps, count = self.sizes.rows % self.maps, shapes.prod(axis=1).sum()
        means, squares = (
            np.bincount(maps, self.sizes.values**p, self.maps) / count for p in (1, 2)
        )
        lags = math.prod(self._sides)
        return means.repeat(lags), np.maximum(squares - means**2, 0).repeat(lags)

    def design(self, standardisation: Standardisation) -> Design:
        ones = np.ones(len(standardisation.centre))  # the variances are near enough to 1
        return Design(
            lambda W: standardisation.outputs(self, W),
            lambda slopes: standardisation.gradient(self, slopes),
            ones,
            0 * ones,
        )
