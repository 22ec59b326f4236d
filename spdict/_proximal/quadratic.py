"""Minimise a quadratic model plus a separable penalty, on a working set of the columns of X.

The method is coordinate descent (sweeps.pxd), with Anderson extrapolation after every few sweeps.
Two costly tools make it faster: the Gram matrix of the set, and Newton steps on the support. Each
is used once the cheaper work that it would save has cost a good part of its own price. Every
accepted point lowers the objective.

Bertrand and Massias, "Anderson acceleration of coordinate descent", 2021.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from spdict._base.types import Array
from spdict._kernels.proximal.interface import Model
from spdict._proximal.design import CALL_WORK, Design
from spdict._proximal.separable import MAX_FACTOR_SIZE, Separable, factor_work, submatrix

SWEEPS_PER_CYCLE = 6  # One visits the whole set, and the others visit the support.
MAX_CYCLES = 40  # After these, the caller measures the gradient again.
ANDERSON_DAMPING = 1e-10  # The last steps are almost parallel, so their Gram matrix needs this.
MAX_GRAM_SIZE = 3000  # This takes 72 MB, and a block of it delays Ctrl-C by under 0.1 s.
GRAM_PATIENCE = 0.25  # The sweeps cost this fraction of the Gram matrix before it is built.
MAX_UNWANTED = 0.25  # A Gram matrix keeps up to this fraction of columns that have left the set.
ROUNDING = (4 * np.finfo(float).eps) ** 2  # of a squared step, relative to the squared coefficient


class Accuracy(NamedTuple):
    """The factors by which the largest step of a sweep should fall."""

    final: float  # This should solve the whole problem, if the working set is right.
    rough: float  # This is enough, once the sweeps have cost `work`.
    work: float


class Quadratic:
    """The Hessian is X.T @ diag(curvatures) @ X. Its Gram matrix is kept when the set changes."""

    def __init__(self, design: Design, curvatures: Array | None = None) -> None:
        self.design, self.curvatures = design, curvatures
        self.columns: Array = np.zeros(0, np.int64)
        self.gram: Array | None = None  # It may have spare rows and columns.
        self.sweeps = 0
        self.sweep_work = 0.0  # since the last Gram matrix or Newton step
        self.newton_work = 0.0  # of the last Newton step

    def select(self, wanted: Array) -> None:
        """Make `columns` include these. The columns of a unit stay next to each other."""
        size, p = len(self.columns), self.design.shape[1]
        if self.gram is None or len(wanted) > MAX_GRAM_SIZE:
            self.columns, self.gram = wanted, None
            return
        is_wanted, is_held = np.zeros((2, p), bool)
        is_wanted[wanted] = is_held[self.columns] = True
        if not len(new := wanted[~is_held[wanted]]):
            return
        if size + len(new) > min(len(wanted) / (1 - MAX_UNWANTED), MAX_GRAM_SIZE):
            kept = np.flatnonzero(is_wanted[self.columns])
            self.columns, self.gram, size = (
                self.columns[kept],
                submatrix(self.gram, kept),
                len(kept),
            )
        self.columns = np.concatenate([self.columns, new])
        end, old = len(self.columns), self.gram
        if end > len(old):
            self.gram = np.empty((int(end / (1 - MAX_UNWANTED)),) * 2, order="F")
            self.gram[:size, :size] = old[:size, :size]
        block = self.design.gram(self.columns, size, self.curvatures)
        self.gram[:end, size:end], self.gram[size:end, :size] = block, block[:size].T

    def _model(self) -> Model:
        design, columns = self.design, self.columns
        if self.gram is None:
            diagonal = design.energies(self.curvatures, columns)
        else:
            diagonal = self.gram.diagonal()[: len(columns)].copy()
        return Model(design.matrix, design.shape[0], columns, self.curvatures, diagonal, self.gram)

    def _is_gram_due(self) -> bool:
        is_possible = self.gram is None and len(self.columns) <= MAX_GRAM_SIZE
        return is_possible and self.sweep_work >= GRAM_PATIENCE * self.design.gram_work(
            self.columns
        )

    def _change(self, new: Array, state: Array, old: Array, old_state: Array) -> float:
        """Return the change of the quadratic: the step times the gradient at its middle."""
        step = new - old if self.gram is not None else state - old_state
        if self.gram is None and self.curvatures is not None:
            step /= np.maximum(self.curvatures, np.finfo(float).tiny)[:, None]
        return float(np.vdot(step.T, (state + old_state).T)) / 2

    def _try(
        self, penalty: Separable, new: Array, new_state: Array, w: Array, state: Array
    ) -> None:
        if self._change(new, new_state, w, state) + penalty.change(new, w) < 0:
            w[:], state[:] = new, new_state

    def _extrapolate(self, penalty: Separable, scales: Array, points: Array, states: Array) -> None:
        """Replace the last point by the combination of the points whose step would be shortest."""
        steps = ((points[1:] - points[:-1]) * scales).reshape(len(points) - 1, -1)
        products = steps @ steps.T
        products.flat[:: len(steps) + 1] *= 1 + ANDERSON_DAMPING
        _, weights, failure = scipy.linalg.lapack.dposv(products, np.ones(len(steps)))
        if not failure and 0 < weights.sum() < np.inf:
            weights /= weights.sum()
            new, state = (
                (weights @ history[1:].reshape(len(steps), -1)).reshape(history.shape[1:]).T
                for history in (points, states)
            )
            self._try(penalty, new, state, points[-1].T, states[-1].T)

    def _newton_step(self, penalty: Separable, w: Array, gradient: Array) -> None:
        size = np.count_nonzero(w)
        if self.gram is None or not 0 < size <= MAX_FACTOR_SIZE:
            return
        if self.sweep_work >= max(factor_work(size), self.newton_work) / 2:
            new, self.newton_work = penalty.newton_point(self.gram, w, gradient)
            moved = self.gram[: len(w), : len(w)] @ (new - w)
            self._try(penalty, new, gradient + moved, w, gradient)
            self.sweep_work = 0

    def minimise(
        self, penalty: Separable, start: Array, gradient: Array, slopes: Array, accuracy: Accuracy
    ) -> Array:
        """Return better coefficients for the set.

        At `start`, the quadratic has this `gradient`, which is X[:, columns].T @ slopes.
        """
        model, w, state = self._model(), start, slopes if self.gram is None else gradient
        scales, first, work = np.sqrt(model.diagonal), 0.0, 0.0
        column_work = self.design.column_work[self.columns]
        points, states = np.empty((SWEEPS_PER_CYCLE, *w.T.shape)), np.empty(0)
        for _ in range(MAX_CYCLES):
            if self._is_gram_due():
                self.gram = self.design.gram(self.columns, 0, self.curvatures)
                model, state = (
                    model._replace(gram=self.gram),
                    self.design.correlate(state, self.columns),
                )
                self.sweep_work = 0
            if states.shape[1:] != state.T.shape:
                states = np.empty((SWEEPS_PER_CYCLE, *state.T.shape))
            for i in range(SWEEPS_PER_CYCLE):
                points[i], states[i] = w.T, state.T
                w, state = points[i].T, states[i].T
                step = penalty.sweep(model, w, state, i > 0)
                self.sweeps += 1
                if i == 0:
                    first = first or step
                    factor = accuracy.rough if work >= accuracy.work else accuracy.final
                    if step <= max(factor**2 * first, ROUNDING * np.max((w.T * scales) ** 2)):
                        return w
            self._extrapolate(penalty, scales, points, states)
            is_used = w.any(axis=1)
            each = column_work @ is_used if self.gram is None else is_used.sum() * len(w) / 2
            spent = SWEEPS_PER_CYCLE * (each * w.shape[1] + CALL_WORK)
            work, self.sweep_work = work + spent, self.sweep_work + spent
            self._newton_step(penalty, w, state)
        return w
