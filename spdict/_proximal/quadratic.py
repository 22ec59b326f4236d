"""Minimise a quadratic model plus a separable penalty, on a working set of the columns of X.

The method is coordinate descent (sweeps.pxd), with Anderson extrapolation after every few sweeps.
Two costly tools make it faster: the Gram matrix of the set, and Newton steps on the support. Each
is used once the cheaper work that it would save has cost a good part of its own price. Every
accepted point lowers the objective.

Bertrand and Massias, "Anderson acceleration of coordinate descent", 2021.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
import scipy

from spdict._base.types import Array
from spdict._kernels.proximal.interface import Model
from spdict._proximal.design import BLAS_SPEEDUP, CALL_WORK, Design
from spdict._proximal.separable import MAX_FACTOR_SIZE, Separable, factor_work, submatrix

SWEEPS_PER_CYCLE = 6  # One visits the whole set, and the others visit the support.
MAX_SWEEPS = 250  # After these, the caller measures the gradient again.
ANDERSON_DAMPING = 1e-10  # The last steps are almost parallel, so their Gram matrix needs this.
MAX_GRAM_SIZE = 3000  # This takes 72 MB, and a block of it delays Ctrl-C by under 0.1 s.
# The logarithm of the factor by which later rounds will lower the squared step, which is a guess.
FUTURE_DECREASE = 10.0
FEW_SWEEPS = 15  # A Gram matrix that is kept will serve at least this many.
ROUGH = 0.03  # An accuracy of this or more is rough.
NEWTON_PATIENCE = 0.25  # The sweeps before a Newton step cost at least this fraction of it.
NEWTON_STEPS = 2  # These are usually enough to solve a model.
SLOWING = 2  # The last sweeps are a noisy guide, so the pace is at most this times its average.
SLOW_PACE = 2.0  # Slower sweeps than these lead to a trial of the other order.
TRIAL_SPACING = 4  # The number of slow cycles grows by this factor between two trials.
MAX_PACE = 1000.0  # This stands for sweeps that make no visible progress.
MAX_UNWANTED = 0.25  # A Gram matrix keeps up to this fraction of columns that have left the set.
ROUNDING = (4 * np.finfo(float).eps) ** 2  # of a squared step, relative to the squared coefficient


class Accuracy(NamedTuple):
    """The factors by which the largest step of a sweep should fall."""

    final: float  # This should solve the whole problem, if the working set is right.
    rough: float  # This is enough, once the sweeps have cost `work`.
    work: float

    def after(self, work: float) -> float:
        return self.rough if work >= self.work else self.final


def _pace(earlier: float, later: float, sweeps: int) -> float:
    """Return the number of sweeps that divide the squared step by e."""
    return sweeps / max(math.log(max(earlier, later) / later), sweeps / MAX_PACE)


class _Order:
    """Chooses between sweeps in a fixed order and in random ones.

    A fixed order suits extrapolation. But it is very slow if all the columns have a common part,
    such as a mean, and random orders are not (Lee and Wright, "Random permutations fix a worst case
    for cyclic coordinate descent", 2019). So after a slow cycle, the other kind is tried. It is
    kept if it gains more, and otherwise the next trial comes later.
    """

    def __init__(self) -> None:
        self.is_random, self.cycles, self.next_trial = False, 0, 1
        self.gain_to_beat: float | None = None

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def draw(self, count: int) -> Array | None:
        return self.rng.permutation(count) if self.is_random else None

    def end_cycle(self, gain: float, is_slow: bool) -> None:
        self.cycles += is_slow
        if self.gain_to_beat is not None:
            self.is_random ^= gain < self.gain_to_beat
            self.gain_to_beat, self.next_trial = None, TRIAL_SPACING * (self.cycles + 1)
        elif is_slow and self.cycles >= self.next_trial:
            self.is_random, self.gain_to_beat = not self.is_random, gain

    def end_solve(self) -> None:
        """Cancel a trial, because gains in different solves are not comparable."""
        self.is_random ^= self.gain_to_beat is not None
        self.gain_to_beat = None


class Quadratic:
    """The Hessian is X.T @ diag(curvatures) @ X. Its Gram matrix is kept when the set changes."""

    def __init__(self, design: Design, width: int = 1) -> None:
        self.design = design
        self.renew(None, np.zeros(0, np.int64))
        self.width, self.sweeps = width, 0
        self.energies = np.full(design.shape[1], np.nan)  # each is computed when it is first needed
        self.pace = 0.0  # the number of sweeps that divide the squared step by e
        self.order = _Order()
        self.newton_work = 0.0  # of the last Newton step
        # These describe the last call of `minimise`.
        self.first_step = self.work = self.work_at_newton = 0.0
        self.is_at_rounding = False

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
        sweeps = max(FUTURE_DECREASE * self.pace, FEW_SWEEPS)
        if self.gram is None:
            self.columns = wanted
            if self._gram_pays(wanted, 1, sweeps):
                self.gram = self.design.gram(wanted, 0, self.curvatures)
            return
        is_wanted, is_held = np.zeros((2, p), bool)
        is_wanted[wanted] = is_held[self.columns] = True
        if not len(new := wanted[~is_held[wanted]]):
            return
        fraction = 1 - (1 - len(new) / len(wanted)) ** 2
        if not self._gram_pays(wanted, fraction, sweeps):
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
        if self.gram is not None:
            diagonal = self.gram.diagonal()[: len(columns)].copy()
        elif self.curvatures is not None:
            diagonal = design.energies(self.curvatures, columns)
        else:
            unknown = columns[np.isnan(self.energies[columns])]
            self.energies[unknown] = design.energies(None, unknown)
            diagonal = self.energies[columns]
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

    def _add_gram(self, slopes: Array, sweeps: float) -> Array | None:
        """Build the Gram matrix if it pays. If so, return the gradient, which is its state."""
        later = FUTURE_DECREASE * self.pace if self.curvatures is None else 0
        if self.gram is not None or not self._gram_pays(self.columns, 1, sweeps + later):
            return None
        self.gram = self.design.gram(self.columns, 0, self.curvatures)
        return self.design.correlate(slopes, self.columns)

    def _newton_step(self, penalty: Separable, w: Array, gradient: Array, saving: float) -> None:
        """Take the step in place if it pays. The sweeps between two steps limit the harm if not."""
        size = int(np.count_nonzero(w))
        if self.gram is None or self.width > 1 or not 0 < size <= MAX_FACTOR_SIZE:
            return
        cost = max(factor_work(size), self.newton_work)
        if saving >= cost and self.work - self.work_at_newton >= NEWTON_PATIENCE * cost:
            new, self.newton_work = penalty.newton_point(self.gram, w, gradient)
            moved = self.gram[: len(w), : len(w)] @ (new - w)
            self._try(penalty, new, gradient + moved, w, gradient)
            self.work_at_newton = self.work = self.work + self.newton_work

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
        model = self._model()
        sweep, scales = penalty.sweeper(model, self.width), np.sqrt(model.diagonal)
        points, states = (np.empty((SWEEPS_PER_CYCLE, *each.T.shape)) for each in (w, state))
        steps, floor = np.zeros(SWEEPS_PER_CYCLE), ROUNDING * np.max((w.T * scales) ** 2)
        self.first_step = self.work = self.work_at_newton = 0.0
        self.order.end_solve()
        for done in range(SWEEPS_PER_CYCLE, MAX_SWEEPS, SWEEPS_PER_CYCLE):
            each = self._sweep_work(self.columns, self.gram is not None) + CALL_WORK
            for i in range(SWEEPS_PER_CYCLE):
                points[i], states[i] = w.T, state.T
                w, state = points[i].T, states[i].T
                steps[i] = sweep.run(w, state, i > 0, self.order.draw(sweep.parts))
                self.first_step, self.work = self.first_step or steps[0], self.work + each
                self.sweeps += 1
                factor = accuracy.after(self.work)
                goal = max(factor**2 * self.first_step, floor)
                if steps[i] <= goal:
                    break
            if steps[i] <= goal:  # For a final result, the units at zero must be visited again.
                if i == 0 or factor >= ROUGH:
                    self.is_at_rounding = self.first_step <= floor
                    return w
                continue
            self._extrapolate(penalty, scales, points, states)
            average = _pace(self.first_step, steps[-1], done)
            self.pace = min(_pace(steps[-3], steps[-1], 2), SLOWING * average)
            is_slow, gain = self.pace > SLOW_PACE, 0.0
            if is_slow or self.order.gain_to_beat is not None:  # the first sweep mends other errors
                gain = -self._change(w, state, points[0].T, states[0].T) - penalty.change(
                    w, points[0].T
                )
            self.order.end_cycle(gain, is_slow)
            if self.order.gain_to_beat is not None:
                continue
            # Extrapolation halves the sweeps that remain. Many sweeps so far suggest many more.
            remaining = (self.pace * math.log(steps[-1] / goal) + done - SWEEPS_PER_CYCLE) / 2
            if (gradient := self._add_gram(state, remaining)) is not None:
                sweep = penalty.sweeper(model._replace(gram=self.gram), self.width)
                state, states = gradient, np.empty_like(points)
            self._newton_step(penalty, w, state, remaining * each)
        return w
