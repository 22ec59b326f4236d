"""Solve a problem with a sparse solution on a small set of the columns of X, which is revised.

Each round measures the gradient and the duality gap of the whole problem, in one pass over X. The
next set holds the support and the units that are closest to leaving zero. The problem is then
solved on that set, so W is always zero outside it. From a start at zero, the penalty is lowered to
its value in steps, which keeps the support small on the way.

Johnson and Guestrin, "Blitz: a principled meta-algorithm for scaling sparse optimization", 2015.
Massias, Gramfort and Salmon, "Celer: a fast solver for the lasso with dual extrapolation", 2018.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from spdict._base.types import Array
from spdict._proximal.design import Design
from spdict._proximal.quadratic import ROUGH, Accuracy
from spdict._proximal.separable import Separable

# A set has room for at least this many columns beside the support. It has room for more while their
# sweeps cost little beside a pass over X, and while they are far too few to fit the targets.
MIN_CANDIDATES, COLUMNS_PER_CANDIDATE, ROWS_PER_CANDIDATE = 100, 40, 8
GROWTH = 0.7  # A set also has room for this fraction of the support's size.
# If the support filled the fraction FULL of the last set, FAST_GROWTH replaces GROWTH.
FAST_GROWTH, FULL = 3.0, 0.97
MARGIN = 0.125  # Units that are close to leaving zero add this fraction of the support.
# A ridge of this fraction of a column's squared norm makes even a large set quick to solve. The
# sets then have room for this fraction of the columns, and the penalty is not lowered in steps.
STRONG_RIDGE, EASY_FRACTION = 0.2, 0.15
LEVEL_FACTOR = 0.4  # Each round multiplies the penalty by this, until it has its value.
ROUGH_LEVEL = 0.2  # the accuracy of a round with a penalty that is still too large,
MANY_ENTERING = 0.2  # or in which the support may grow by more than this fraction
ROUGH_SET = 0.05  # the accuracy of a round after which the set will probably change
GAP_MARGIN = 0.3  # A round aims at this fraction of the tolerance, so that one is usually enough.
MAX_IDLE_ROUNDS = 6  # The solver gives up after this many rounds with no new unit and no progress.
PROGRESS = 0.9  # A round makes progress if it multiplies the smallest gap so far by this.


class Check(NamedTuple):
    """The state of the whole problem at a point."""

    gradient: Array  # of the loss
    gap: float  # the relative duality gap
    is_solved: bool


class Problem(Protocol):
    design: Design
    energies: Array  # the squared norms of the columns of X

    def check(self, W: Array) -> Check: ...

    def improve(
        self, W: Array, check: Check, columns: Array, penalty: Separable, accuracy: Accuracy
    ) -> bool:
        """Lower the objective in place, on at least these columns. Return whether to continue."""


def _choose(excess: Array, is_used: Array, room: int, margin: int) -> Array:
    """Return a mask of the support and of the other units with the largest excess."""
    violations = int(np.count_nonzero((excess > 0) & ~is_used))
    size = np.count_nonzero(is_used) + min(room, violations + min(violations, room // 4) + margin)
    if size >= len(excess):
        return np.ones(len(excess), bool)
    is_chosen = np.zeros(len(excess), bool)
    is_chosen[np.argpartition(np.where(is_used, -np.inf, -excess), size)[:size]] = True
    return is_chosen


def _next_level(level: float, ratios: Array, is_used: Array, count: int) -> float:
    """Lower the factor of the penalty, at least until `count` more units would leave zero."""
    if count >= len(ratios):
        return 1.0
    filling = np.partition(np.where(is_used, 0, ratios), -count)[-count]
    return float(max(min(LEVEL_FACTOR * min(level, ratios.max()), filling), 1))


def solve(problem: Problem, penalty: Separable, W: Array, tolerance: float) -> Check:
    """Improve W in place, until it is a solution or the rounds stall. Return the last check."""
    (m, p), tiny = problem.design.shape, float(np.finfo(float).tiny)
    norms = np.sqrt(np.maximum(penalty.unit_sums(problem.energies), tiny))
    candidates = max(MIN_CANDIDATES, min(p // COLUMNS_PER_CANDIDATE, m // ROWS_PER_CANDIDATE))
    is_easy = penalty.ridge >= STRONG_RIDGE * problem.energies.mean()
    candidates = max(candidates, int(EASY_FRACTION * p) * is_easy)
    least = math.ceil(candidates * len(norms) / p)
    was_chosen = np.ones(len(norms), bool)
    level = np.inf if p > m and not (is_easy or W.any()) else 1.0
    best, idle_rounds, goes_on = np.inf, 0, True
    while True:
        check = problem.check(W)
        if check.is_solved or not goes_on or idle_rounds == MAX_IDLE_ROUNDS:
            return check
        pulls, holds = penalty.pulls(check.gradient)
        is_used = (penalty.unit_sums(np.asarray(W.any(axis=1))) > 0) | (holds == 0)
        used = np.count_nonzero(is_used)
        is_full = is_easy or is_used[was_chosen].mean() >= FULL
        room = max(least, int((FAST_GROWTH if is_full else GROWTH) * used))
        if level > 1:
            ratios = pulls / np.where(holds > 0, holds, np.inf)
            level = _next_level(level, ratios, is_used, room if is_full else least)
        excess = (pulls - level * holds) / norms
        is_chosen = _choose(excess, is_used, room, math.ceil(MARGIN * max(used, least)))
        entering = np.count_nonzero((excess > 0) & ~is_used & ~(was_chosen & is_chosen))
        if level > 1:
            accuracy = Accuracy(ROUGH, ROUGH_LEVEL, problem.design.work)
        else:
            # The gap is proportional to the error of the gradient, or with a ridge to its square.
            final = GAP_MARGIN * min(tolerance / max(check.gap, tiny), 1) ** (
                0.5 if penalty.ridge else 1
            )
            rough = ROUGH_LEVEL if entering > MANY_ENTERING * used else ROUGH_SET * (entering > 0)
            accuracy = Accuracy(final, max(final, rough), problem.design.work)
            idle_rounds = 0 if check.gap < PROGRESS * best else idle_rounds + (not entering)
            best = min(best, check.gap)
        columns, was_chosen = penalty.columns_of(is_chosen), is_chosen
        goes_on = problem.improve(W, check, columns, penalty.times(level), accuracy)
