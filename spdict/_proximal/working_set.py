"""Solve a problem with a sparse solution on a small set of the columns of X, which is revised.

Each round measures the gradient and the duality gap of the whole problem, in one pass over X. The
next set holds the support and the units that are closest to leaving zero. The problem is then solved
on that set, so W is always zero outside it. From a start at zero, the penalty is lowered to its
value in steps, which keeps the support small on the way.

Johnson and Guestrin, "Blitz: a principled meta-algorithm for scaling sparse optimization", 2015.
Massias, Gramfort and Salmon, "Celer: a fast solver for the lasso with dual extrapolation", 2018.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from spdict._base.types import Array
from spdict._proximal.design import Design
from spdict._proximal.quadratic import Accuracy
from spdict._proximal.separable import Separable

MIN_CANDIDATES = 100  # A set has room for this many columns beside the support,
GROWTH = 0.7  # or for this fraction of the support's size.
LEVEL_FACTOR = 0.4  # Each round multiplies the penalty by this, until it has its value.
ROUGH_LEVEL = 0.2  # the accuracy of a round with a penalty that is still too large
ROUGH_SET = 0.03  # the accuracy of a round after which the set will probably change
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


def _choose(excess: Array, is_used: Array, least: int) -> Array:
    """Return a mask of the support and of the other units with the largest excess."""
    used = np.count_nonzero(is_used)
    violations = np.count_nonzero((excess > 0) & ~is_used)
    size = used + max(least, min(int(GROWTH * used), 2 * violations + used // 8))
    if size >= len(excess):
        return np.ones(len(excess), bool)
    is_chosen = np.zeros(len(excess), bool)
    is_chosen[np.argpartition(np.where(is_used, -np.inf, -excess), size)[:size]] = True
    return is_chosen


def solve(problem: Problem, penalty: Separable, W: Array, tolerance: float) -> Check:
    """Improve W in place, until it is a solution or the rounds stall. Return the last check."""
    norms = np.sqrt(np.maximum(penalty.unit_sums(problem.energies), np.finfo(float).tiny))
    m, p = problem.design.shape
    least = -(-max(MIN_CANDIDATES, min(p // 40, m // 8)) * len(norms) // p)
    was_chosen = np.ones(len(norms), bool)
    level = np.inf if len(norms) > least and not W.any() else 1.0
    best, idle_rounds, goes_on = np.inf, 0, True
    while True:
        check = problem.check(W)
        if check.is_solved or not goes_on or idle_rounds == MAX_IDLE_ROUNDS:
            return check
        pulls, holds = penalty.pulls(check.gradient)
        is_used = (penalty.unit_sums(W.any(axis=1)) > 0) | (holds == 0)
        if level > 1:
            ratios = pulls / np.where(holds > 0, holds, np.inf)
            filling = np.partition(np.where(is_used, 0, ratios), -least)[-least]
            level = max(min(LEVEL_FACTOR * min(level, ratios.max()), filling), 1.0)
        excess = (pulls - level * holds) / norms
        is_chosen = _choose(excess, is_used, least)
        violates = (excess > 0) & ~is_used
        has_grown = (violates & ~(was_chosen & is_chosen)).any()
        final = GAP_MARGIN * min(tolerance / max(check.gap, np.finfo(float).tiny), 1)
        if level > 1:
            accuracy = Accuracy(ROUGH_SET, ROUGH_LEVEL, problem.design.work)
        else:
            accuracy = Accuracy(final, max(final, ROUGH_SET * has_grown), problem.design.work)
            idle_rounds = 0 if check.gap < PROGRESS * best else idle_rounds + (not has_grown)
            best = min(best, check.gap)
        goes_on = problem.improve(
            W, check, penalty.columns_of(is_chosen), penalty.times(level), accuracy
        )
        was_chosen = is_chosen
