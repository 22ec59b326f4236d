"""The norms of disjoint groups, as a separable penalty (see separable.py)."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from spdict._base.constants.proximal import PenaltyKind
from spdict._base.types import Array
from spdict._kernels import proximal_kernels
from spdict._kernels.proximal.interface import GroupNorms, Model, Penalty
from spdict._proximal.separable import Sweep, factor_work, signed_newton_point, submatrix

ROWS_PER_TILE = 16  # This many rows of W share one product of matrices, which is then efficient.
FREE = np.iinfo(np.int64).max  # the label of the intercept, which sorts last
MAX_HALVINGS = 20  # of a Newton step; a shorter one gains less than a sweep


@dataclass(frozen=True)
class Groups:
    """The penalty `spec` on groups of rows of W. Rows with the same label form a group."""

    spec: Penalty
    labels: Array
    order: Array  # the rows, with those of each group next to each other
    ridge = 0.0

    @classmethod
    def of(cls, spec: Penalty, p: int) -> Groups:
        labels, order = np.arange(p, dtype=np.int64), np.arange(p, dtype=np.int64)
        if not spec.transposed and spec.starts is not None:
            if spec.order is not None:
                order[: spec.size] = spec.order
            sizes = np.diff(spec.starts)
            labels[order[: spec.size]] = np.repeat(np.arange(len(sizes)), sizes)
        labels[p - spec.intercept :] = FREE
        return cls(spec, labels, order)

    @functools.cached_property
    def starts(self) -> Array:
        return np.flatnonzero(np.diff(self.labels[self.order], prepend=-1, append=-1))

    @functools.cached_property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    @functools.cached_property
    def weights(self) -> Array:
        return np.where(self.labels[self.order[self.starts[:-1]]] == FREE, 0.0, self.spec.weight)

    def on(self, columns: Array) -> Groups:
        return Groups(self.spec, self.labels[columns], np.arange(len(columns), dtype=np.int64))

    def times(self, level: float) -> Groups:
        return replace(self, spec=self.spec._replace(weight=level * self.spec.weight))

    def flattened(self, width: int) -> tuple[Groups, Array]:
        places = np.arange(len(self.labels) * width).reshape(-1, width)
        is_free = self.labels == FREE
        if self.spec.transposed:
            places, labels = places[~is_free].ravel(), np.repeat(self.labels[~is_free], width)
        else:
            shifts = (self.labels[~is_free].max() + 1) * np.arange(width)
            places, labels = places[~is_free].T.ravel(), np.add.outer(shifts, self.labels[~is_free])
        free = np.flatnonzero(np.repeat(is_free, width))
        labels = np.append(labels, np.full(len(free), FREE))
        spec = self.spec._replace(transposed=False)
        return Groups(spec, labels, np.arange(len(labels))), np.append(places, free)

    def as_penalty(self) -> Penalty:
        """Return the penalty for FISTA. The groups must be in order, with the intercept last."""
        if self.spec.transposed:
            return self.spec
        starts = self.starts[: len(self.starts) - self.spec.intercept]
        return self.spec._replace(size=int(starts[-1]), starts=starts, order=None)

    def unit_sums(self, values: Array) -> Array:
        values = np.asarray(values, float)
        return (
            values
            if self.spec.transposed
            else np.add.reduceat(values[self.order], self.starts[:-1])
        )

    def columns_of(self, is_chosen: Array) -> Array:
        return self.order.compress(np.repeat(is_chosen, self.sizes))

    def pulls(self, gradient: Array) -> tuple[Array, Array]:
        l1, _, _, positive = self.spec.terms
        is_l2 = self.spec.kind == PenaltyKind.GROUP_L2
        if l1 or positive or not is_l2:
            gradient = np.maximum((-gradient if positive else abs(gradient)) - l1, 0)
        terms = gradient**2 if is_l2 else gradient  # the dual norms are l2 and l1
        sums = terms.sum(axis=1) if self.spec.transposed else self.unit_sums(terms).max(axis=1)
        return np.sqrt(sums) if is_l2 else sums, self.weights

    # The remaining methods are for the l2 norm, on groups that are in order.

    def _norms(self, w: Array) -> Array:
        return np.sqrt(self.unit_sums(np.einsum("ij,ij->i", w, w)))

    def change(self, new: Array, old: Array) -> float:
        l1, _, _, positive = self.spec.terms
        if positive and (new[self.labels != FREE] < 0).any():
            return np.inf
        entries = l1 and l1 * np.sum(abs(new) - abs(old), axis=1) @ (self.labels != FREE)
        return float(self.weights @ (self._norms(new) - self._norms(old)) + entries)

    def sweeper(self, model: Model, width: int) -> Sweep:
        kernels, (l1, _, _, positive) = proximal_kernels(), self.spec.terms
        # Each entry of the intercept is a group of its own. The entries are next to each other.
        free = np.flatnonzero(self.labels == FREE)
        starts = np.union1d(self.starts, free)
        first_free = int(np.searchsorted(starts, free[0])) if len(free) else 0
        norms = GroupNorms(
            starts, first_free, first_free + len(free), self.spec.weight, l1, positive
        )
        per_tile, hessians = 1, None
        if model.gram is None:
            per_tile = ROWS_PER_TILE if width > 1 and isinstance(model.design, np.ndarray) else 1
            hessians = np.empty((per_tile * self.sizes.max(), len(self.labels)), order="F")
            kernels.tile_hessians(model, norms, per_tile, hessians)
        run = functools.partial(kernels.sweep_groups, model, norms, per_tile, hessians)
        return Sweep(run, math.ceil((len(starts) - 1) / per_tile))

    def newton_point(self, gram: Array, w: Array, gradient: Array) -> tuple[Array, float]:
        """Take a Newton step on the support, where the norms are smooth.

        The Hessian of a group's norm is (I - u u') / norm, where u is the group's direction.
        """
        l1, _, _, positive = self.spec.terms
        support = np.flatnonzero(w)
        units = np.repeat(np.arange(len(self.sizes)), self.sizes)[support]
        weights, norms, values = self.weights[units], self._norms(w)[units], w[support, 0]
        directions, curvatures = values / norms, weights / norms
        quadratic = submatrix(gram, support)
        hessian = quadratic.copy(order="F")
        rows, columns = np.nonzero(units[:, None] == units)
        hessian[rows, columns] += curvatures[rows] * (
            (rows == columns) - directions[rows] * directions[columns]
        )
        is_penalised, g = weights > 0, gradient[support, 0]
        slope = g + weights * directions + l1 * is_penalised * np.sign(values)
        # A group cannot pass through zero unless its largest entry does.
        largest = np.maximum.reduceat(abs(w[:, 0]), self.starts[:-1])[units]
        has_kink = is_penalised & ((abs(values) == largest) | bool(l1 or positive))
        end, work = signed_newton_point(hessian, slope, values, has_kink)
        step, point = end - values, w.copy()
        linear, curvature = g @ step, step @ quadratic @ step
        for length in 0.5 ** np.arange(MAX_HALVINGS):
            point[support, 0] = values + length * step
            if length * (linear + length / 2 * curvature) + self.change(point, w) < 0:
                return point, work
        return w, work + factor_work(len(support))
