"""Solve an ill-conditioned problem with few unknowns, for any convex penalty.

The method of multipliers minimises loss(x) + penalty(z) subject to x = z. With z eliminated, each
round minimises loss(x) plus the Moreau envelope of the penalty at x + u, where u is the scaled
multiplier. That function is convex and smooth, so Newton's method solves it however the columns of
X are correlated. Its Hessian needs the Jacobian of the prox. That is known for the penalties on
largest magnitudes, and otherwise comes from finite differences.
The envelope's metric is FISTA's diagonal one, times a stiffness that grows in each round.

Li, Sun and Toh, "A highly efficient semismooth Newton augmented Lagrangian method for solving Lasso
problems", 2018.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy

from spdict._base.constants.proximal import OBJECTIVE, OUTCOME, ROUNDING_UNITS, Outcome, PenaltyKind
from spdict._base.types import Array
from spdict._kernels import proximal_kernels
from spdict._kernels.proximal.interface import Penalty
from spdict._proximal.design import BLAS_SPEEDUP, CALL_WORK
from spdict._proximal.newton import Fit
from spdict._proximal.separable import damped_factor, solve_factored

CLIPPING = PenaltyKind.GROUP_LINF, PenaltyKind.TREE_LINF, PenaltyKind.GRAPH
MAX_UNKNOWNS = 700  # A Newton step then takes some tens of milliseconds.
# The stiffness is relative to the curvature of the loss along one column. Early rounds are smooth
# and easy. Stiffer rounds converge faster but have more rounding error, so the growth slows.
STIFFNESSES = 10.0 ** np.r_[-8:-3, -3:1:0.5, 1:4:0.25]
MAX_NEWTON_STEPS = 30  # in one round
USUAL_STEPS, STEP_CALLS = 100, 20  # A solve takes about this many, each with this overhead.
# A round ends when Newton's decrement is below this fraction of the multiplier's squared change.
DECREMENT_FRACTION = 1e-3
NEGLIGIBLE_DECREMENT = 1e-20  # of the objective: after such a step, only rounding is left
# The smoothed kinks are about as wide as an entry's shrinkage. A finite difference is this fraction
# of it, but between the next two fractions of the entry, which keep it accurate and above rounding.
KINK_FRACTION = 1e-2
DIFFERENCES = 1e-11, 1e-6
SMOOTH_DIFFERENCE = 1e-4  # of the distance to a kink, where that is known
FLAT_SLOPE = (
    0.1  # A full step is accepted if it overshoots by under this fraction of its first slope.
)
LENGTH_TOLERANCE = 1e-6  # of a shorter step, which must land inside a narrow, smoothed kink


def prox_in_metric(penalty: Penalty, metric: Array, points: Array) -> Array:
    result = np.array(points, order="F")
    proximal_kernels().prox_in_metric(penalty, metric, result)
    return result


def root_of_slope(slope: Callable[[float], float], first_slope: float) -> float:
    """Return the length of a step along which a convex function has this slope."""
    if slope(1) <= -FLAT_SLOPE * first_slope:
        return 1.0
    return float(
        scipy.optimize.brentq(
            lambda length: slope(length) if length else first_slope,
            0,
            1,
            xtol=float(np.finfo(float).tiny),
            rtol=LENGTH_TOLERANCE,
            disp=False,
        )
    )


def unit_metric(fit: Fit, W: Array) -> Array:
    """Return the metric for a stiffness of 1."""
    diagonal = fit.problem.metric.diagonal
    unit = fit.curvature * (np.ones_like(W) if diagonal is None else diagonal)
    if fit.penalty.kind not in CLIPPING:
        return unit
    # In FISTA's metric, the smoothed kinks of the largest columns are too narrow for Newton's
    # method. The geometric mean with a uniform metric widens them.
    return np.asarray(np.sqrt(unit) * np.exp(np.log(unit).mean() / 2))


class _Round:
    """The function loss(x) + envelope(x + u), where the envelope has this metric."""

    def __init__(self, fit: Fit, metric: Array, u: Array) -> None:
        self.fit, self.metric, self.u = fit, metric, u
        self.columns = np.arange(len(u), dtype=np.int64)

    def prox(self, points: Array) -> Array:
        return prox_in_metric(self.fit.penalty, self.metric, points)

    def _envelope_gradient(self, x: Array) -> Array:
        return np.asarray(self.metric * (x + self.u - self.prox(x + self.u)))

    def _hessian_of_ties(self, x: Array) -> Array:
        """A penalty on largest magnitudes clips sets of entries to common levels. Each level moves
        by the weighted mean of the changes of its entries, and an entry at zero stays there."""
        z, d = self.prox(x + self.u).ravel(), self.metric.ravel()
        is_tied = (abs(z) == abs(z)[:, None]) & ~np.eye(len(z), dtype=bool)
        others = is_tied @ d + (1 + is_tied.sum(axis=1)) * self.fit.penalty.terms.l2
        pulls = d * np.sign(z) / np.sqrt(d + others)
        diagonal = np.where(z == 0, d, d * (others / (d + others)))
        return np.asarray(np.diag(diagonal) - is_tied * np.outer(pulls, pulls))

    def _envelope_hessian(self, x: Array) -> Array:
        if self.fit.penalty.kind in CLIPPING:
            return self._hessian_of_ties(x)
        return self._hessian_by_differences(x)

    def _hessian_by_differences(self, x: Array) -> Array:
        """Of two symmetric entries, the one from the larger difference has less rounding error."""
        v, roots = (x + self.u).ravel(), np.sqrt(self.metric.ravel())
        shrinkage = v - self.prox(x + self.u).ravel()
        if self.fit.penalty.kind in (PenaltyKind.GROUP_L2, PenaltyKind.TREE_L2):  # kinks only at 0
            sizes = SMOOTH_DIFFERENCE * abs(np.where(v == shrinkage, v, v - shrinkage))
        else:
            sizes = np.minimum(KINK_FRACTION * abs(shrinkage), DIFFERENCES[1] * abs(v))
        sizes = roots * np.maximum(sizes, DIFFERENCES[0] * abs(v))
        sizes = np.where(sizes > 0, sizes, sizes[sizes > 0].min(initial=DIFFERENCES[1]))
        moved = v[:, None] + np.diag(sizes / roots)
        changes = (
            moved - self.prox(moved.reshape(*x.shape, -1)).reshape(len(v), -1) - shrinkage[:, None]
        )
        changes[abs(changes) <= ROUNDING_UNITS * np.spacing(abs(v))[:, None]] = 0
        scaled = roots[:, None] * changes / (roots * (moved.diagonal() - v))
        scaled = np.where(sizes[:, None] <= sizes, scaled, scaled.T)
        # The true eigenvalues lie between 0 and 1, which a difference across a kink can break.
        if np.count_nonzero(scaled) > np.count_nonzero(scaled.diagonal()):
            values, vectors = np.linalg.eigh(scaled)
            scaled = vectors * np.clip(values, 0, 1) @ vectors.T
        return np.asarray(roots[:, None] * scaled * roots)

    def _step_length(self, x: Array, scores: Array, step: Array, first_slope: float) -> float:
        """Find where the slope along the step is zero. Slopes keep more digits than values."""
        moved = self.fit.design.multiply(self.columns, step)

        def slope(length: float) -> float:
            total = np.vdot(self.fit.loss.slopes(scores + length * moved), moved)
            total += np.vdot(self._envelope_gradient(x + length * step), step)
            return float(total) if np.isfinite(total) else -first_slope  # outside the domain

        return root_of_slope(slope, first_slope)

    def minimise(self, x: Array, negligible: float) -> Array:
        design, loss = self.fit.design, self.fit.loss
        for _ in range(MAX_NEWTON_STEPS):
            scores, pull = design.multiply(self.columns, x), self._envelope_gradient(x)
            gradient = (design.correlate(loss.slopes(scores)) + pull).ravel()
            factor = damped_factor(
                loss.hessian(design, self.columns, scores) + self._envelope_hessian(x)
            )
            if factor is None:
                break
            step = -solve_factored(factor, gradient)
            decrement = float(-gradient @ step)
            if not 0 < decrement < np.inf:
                break
            length = self._step_length(x, scores, step.reshape(x.shape), -decrement)
            x = x + length * step.reshape(x.shape)
            change = np.vdot(self.metric, (x - self.prox(x + self.u)) ** 2)
            if decrement <= max(DECREMENT_FRACTION * change, negligible):
                break
        return x


def usual_work(samples: int, unknowns: int) -> float:
    eigenvectors = 2 * unknowns**3
    hessian = samples * unknowns**2 / BLAS_SPEEDUP
    return USUAL_STEPS * (STEP_CALLS * CALL_WORK + hessian + eigenvectors)


def solve(fit: Fit, W: Array) -> None:
    """Replace W by the best point that the rounds find."""
    fit.check(W)
    best, x, unit = fit.report.copy(), W.copy(), unit_metric(fit, W)
    negligible = NEGLIGIBLE_DECREMENT * abs(best[OBJECTIVE, 0])
    allowed_rise = fit.settings.tolerance * abs(best[OBJECTIVE, 0])
    multiplier = np.zeros_like(W)
    for stiffness in STIFFNESSES[: fit.settings.max_iterations - fit.iterations]:
        metric = np.asfortranarray(stiffness * unit)
        function = _Round(fit, metric, multiplier / metric)
        x = function.minimise(x, negligible)
        z = function.prox(x + function.u)
        multiplier, fit.iterations = metric * (x + function.u - z), fit.iterations + 1
        fit.check(z)
        outcome = fit.report[OUTCOME, 0]
        rise = fit.report[OBJECTIVE, 0] - best[OBJECTIVE, 0]
        # A point that has run far away can pass the stopping rule, because all is rounding there.
        is_solved = outcome == Outcome.CONVERGED and rise <= allowed_rise
        if is_solved or (outcome != Outcome.BAD_START and rise < 0):
            W[:], best = z, fit.report.copy()
        if is_solved:
            break
    fit.report[:] = best
