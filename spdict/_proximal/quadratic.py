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
from spdict._proximal.design import BLAS_SPEEDUP, CALL_WORK, Design
from spdict._proximal.separable import MAX_FACTOR_SIZE, Separable, factor_work, submatrix

SWEEPS_PER_CYCLE = 6  # One visits the whole set, and the others visit the support.
MAX_CYCLES = 40  # After these, the caller measures the gradient again.
ANDERSON_DAMPING = 1e-10  # The last steps are almost parallel, so their Gram matrix needs this.
MAX_GRAM_SIZE = 3000  # This takes 72 MB, and a block of it delays Ctrl-C by under 0.1 s.
# The logarithm of the factor by which later rounds will lower the squared step, which is a guess.
FUTURE_DECREASE = 10.0
ROUGH_ENOUGH = 0.1  # For this accuracy, a sweep over the support is a sufficient test.
NEWTON_STEPS = 2  # These are usually enough to solve a model.
MAX_PACE = 1000.0  # This stands for sweeps that make no visible progress.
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
        self.design = design
        self.renew(curvatures, np.zeros(0, np.int64))
        self.width, self.sweeps = 1, 0
        self.pace = 0.0  # the number of sweeps that divide the squared step by e
        self.newton_work = 0.0  # of the last Newton step
        # These describe the last call of `minimise`.
        self.first_step, self.work, self.is_at_rounding = 0.0, 0.0, False

    def renew(self, curvatures: Array | None, columns: Array) -> None:
        self.curvatures, self.columns = curvatures, columns
        self.gram: Array | None = None  # It may have spare rows and columns.
        self.is_whole = False

    def adopt(self, gram: Array) -> None:
        """Use this Hessian, with all its columns, in place of one from X."""
        self.columns, self.gram = np.arange(len(gram), dtype=np.int64), gram
        self.is_whole = True

    def _sweep_work(self, columns: Array, has_gram: bool) -> float:
        """Return the cost of a sweep in which about half of the columns move."""
        if has_gram:
            return self.width * len(columns) ** 2 / 4
        is_blocked = self.width > 1 and isinstance(self.design.matrix, np.ndarray)
        products = 2 * self.width / BLAS_SPEEDUP + 1 if is_blocked else self.width
        return float(products * self.design.column_work[columns].sum())

    def _gram_pays(self, columns: Array, fraction: float, sweeps: float) -> bool:
        """Return whether these sweeps repay this fraction of the Gram matrix of the columns."""
        saving = self._sweep_work(columns, False) - self._sweep_work(columns, True)
        if self.width == 1 and len(columns) <= MAX_FACTOR_SIZE:  # Newton steps save the most
            newton = (NEWTON_STEPS * factor_work(len(columns))) / max(sweeps, 1)
            saving = max(saving, self._sweep_work(columns, False) + CALL_WORK - newton)
        cost = fraction * self.design.gram_work(columns)
        return len(columns) <= MAX_GRAM_SIZE and sweeps * saving >= cost

    def select(self, wanted: Array) -> None:
        """Make `columns` include these. The columns of a unit stay next to each other."""
        size, p = len(self.columns), self.design.shape[1]
        if self.is_whole:
            return
        if self.gram is None:
            self.columns = wanted
            return
        is_wanted, is_held = np.zeros((2, p), bool)
        is_wanted[wanted] = is_held[self.columns] = True
        if not len(new := wanted[~is_held[wanted]]):
            return
        fraction = 1 - (1 - len(new) / len(wanted)) ** 2
        if not self._gram_pays(wanted, fraction, FUTURE_DECREASE * self.pace):
            self.renew(self.curvatures, wanted)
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

    def minimise(
        self,
        penalty: Separable,
        start: Array,
        gradient: Array | None,
        slopes: Array,
        accuracy: Accuracy,
    ) -> Array:
        """Return better coefficients for the set.

        At `start`, the quadratic has the gradient X[:, columns].T @ slopes. That product must be
        given as `gradient` if there is a Gram matrix.
        """
        w, state = start, slopes if self.gram is None or gradient is None else gradient
        model, self.width = self._model(), w.shape[1]
        sweep, scales = penalty.sweeper(model, self.width), np.sqrt(model.diagonal)
        points, states = (np.empty((SWEEPS_PER_CYCLE, *each.T.shape)) for each in (w, state))
        steps, since_newton = np.zeros(SWEEPS_PER_CYCLE), 0.0
        self.first_step = self.work = 0.0
        for cycle in range(MAX_CYCLES):
            for i in range(SWEEPS_PER_CYCLE):
                points[i], states[i] = w.T, state.T
                w, state = points[i].T, states[i].T
                steps[i] = sweep(w, state, i > 0)
                self.sweeps += 1
                if i == 0:
                    self.first_step = self.first_step or steps[0]
                    factor = accuracy.rough if self.work >= accuracy.work else accuracy.final
                    floor = ROUNDING * np.max((w.T * scales) ** 2)
                    goal, self.is_at_rounding = max(factor**2 * self.first_step, floor), steps[0] <= floor
                    if steps[0] <= goal:
                        return w
                elif steps[i] <= max(accuracy.rough**2 * self.first_step / 10, floor) and accuracy.rough >= ROUGH_ENOUGH:
                    return w
            self._extrapolate(penalty, scales, points, states)
            each = self._sweep_work(self.columns, self.gram is not None) + CALL_WORK
            self.work += SWEEPS_PER_CYCLE * each
            since_newton += SWEEPS_PER_CYCLE * each
            if not steps[-1] > goal:
                continue
            self.pace = 2 / max(np.log(max(steps[-3], steps[-1]) / steps[-1]), 2 / MAX_PACE)
            remaining = self.pace * np.log(steps[-1] / goal) / 2 + cycle * SWEEPS_PER_CYCLE / 2
            is_kept = self.curvatures is None
            if self.gram is None and self._gram_pays(self.columns, 1, remaining + is_kept * FUTURE_DECREASE * self.pace):
                self.gram = self.design.gram(self.columns, 0, self.curvatures)
                sweep = penalty.sweeper(model._replace(gram=self.gram), self.width)
                state = self.design.correlate(state, self.columns)
                states = np.empty_like(points)
            size = np.count_nonzero(w)
            if self.gram is not None and self.width == 1 and 0 < size <= MAX_FACTOR_SIZE:
                cost = max(factor_work(size), self.newton_work)
                if remaining * each >= cost and since_newton >= cost / 4:
                    new, self.newton_work = penalty.newton_point(self.gram, w, state)
                    moved = self.gram[: len(w), : len(w)] @ (new - w)
                    self._try(penalty, new, state + moved, w, state)
                    self.work, since_newton = self.work + self.newton_work, 0
        return w
