"""Solve an ill-conditioned problem with many unknowns and few samples, for a tree or a graph.

Each round minimises a quadratic model of the loss at w, plus the penalty, plus a proximal term
|v - w|^2 / 2 in a diagonal metric that shrinks from round to round. Let A be X with its rows scaled
by the roots of the loss's curvatures, and g the gradient. The minimiser is

    v(r) = prox(w - (g + A' r) / metric),  where r solves  r - A (v(r) - w) = 0.

That equation is the gradient of a strongly convex function with one unknown per sample, and
Newton's method solves it. A line search on the objective then ensures that it never rises.

Li, Sun and Toh, "A highly efficient semismooth Newton augmented Lagrangian method for solving Lasso
problems", 2018.
"""

from __future__ import annotations

import numpy as np
import scipy
from scipy import sparse

from spdict._base.constants.proximal import OBJECTIVE, OBJECTIVE_ROUNDING, OUTCOME, Outcome
from spdict._base.types import Array
from spdict._kernels.proximal.interface import Penalty, Regression
from spdict._proximal import multipliers
from spdict._proximal.newton import MAX_HALVINGS, Fit

# With these limits, a Newton step takes about a tenth of a second at most.
MAX_SAMPLES, MAX_ENTRIES = 1000, 4_000_000
# The metric starts at the curvature of the loss along one column, and each round divides it by the
# first factor. Such rounds move farther, but lose more digits. After a round that ends in rounding,
# the metric is multiplied by the second factor, and the next rounds remove that error.
SOFTENING, STIFFENING = 5.0, 1e3
MAX_NEWTON_STEPS = 50  # in one round
# A round ends when the error of its equation is this fraction of its step in the metric.
ERROR_FRACTION = 1e-2
DIFFERENCE = 1e-7  # of the argument's length: about the root of the rounding unit


def applies(problem: Regression, penalty: Penalty) -> bool:
    m, p = len(problem.targets), len(problem.metric.energies)
    is_small = m <= MAX_SAMPLES and m * p <= MAX_ENTRIES
    return penalty.structure is not None and problem.width == 1 and is_small


class _Round:
    def __init__(self, fit: Fit, X: Array, w: Array, metric: Array) -> None:
        self.penalty, self.w, self.metric = fit.penalty, w, metric
        self.A = X * np.sqrt(fit.loss.curvatures(fit.scores))
        self.centre = w - X.T @ fit.loss.slopes(fit.scores) / metric

    def _prox(self, points: Array) -> Array:
        return multipliers.prox_in_metric(self.penalty, self.metric, points)

    def _curvature(self, argument: Array, v: Array) -> Array:
        """Return A J (A / metric)', where J is the Jacobian of the prox."""
        used = np.flatnonzero(v)
        if self.penalty.kind in multipliers.CLIPPING:  # the entries of one level move together
            levels = np.unique(abs(v[used, 0]), return_inverse=True)[1]
            rates = np.bincount(levels, self.metric[used, 0] + self.penalty.terms.l2)
            signs = np.sign(v[used, 0]) / np.sqrt(rates[levels])
            factor = sparse.csr_array((signs, (levels, used)), (len(rates), len(v))) @ self.A.T
            return np.asarray(factor.T @ factor)
        directions = self.A.T / self.metric
        lengths = np.sqrt(np.sum(self.A.T * directions, axis=0))
        steps = (
            DIFFERENCE * np.sqrt(np.vdot(self.metric, argument**2)) / np.where(lengths, lengths, 1)
        )
        changes = (self._prox(argument + steps * directions) - v)[used] / np.where(steps, steps, 1)
        product = self.A[:, used] @ changes
        values, vectors = np.linalg.eigh((product + product.T) / 2)
        return np.asarray(vectors * np.maximum(values, 0) @ vectors.T)

    def _step_length(self, r: Array, argument: Array, step: Array, first_slope: float) -> float:
        moved = self.A.T @ step

        def slope(length: float) -> float:
            v = self._prox(argument - length * moved / self.metric)
            return float(np.vdot(r + length * step, step) - np.vdot(moved, v - self.w))

        return multipliers.root_of_slope(slope, first_slope)

    def minimise(self) -> tuple[Array, bool]:
        """Return the last point, and whether it is accurate."""
        r = np.zeros((len(self.A), 1))
        for _ in range(MAX_NEWTON_STEPS):
            argument = self.centre - self.A.T @ r / self.metric
            v = self._prox(argument)
            error = r - self.A @ (v - self.w)
            if np.vdot(error, error) <= ERROR_FRACTION**2 * np.vdot(self.metric, (v - self.w) ** 2):
                return v, True
            if np.linalg.norm(error) <= np.linalg.norm(
                abs(self.A) @ np.spacing(abs(argument) * (v != 0))
            ):
                break
            hessian = np.eye(len(r)) + self._curvature(argument, v)
            step = -scipy.linalg.lu_solve(scipy.linalg.lu_factor(hessian), error)
            if not (slope := float(np.vdot(error, step))) < 0:
                break
            r = r + self._step_length(r, argument, step, slope) * step
        return v, False


def _descend(fit: Fit, w: Array, v: Array) -> None:
    """Move w towards v as far as the objective falls, and leave the report of the result."""
    highest = fit.report[OBJECTIVE, 0] + OBJECTIVE_ROUNDING * abs(fit.report[OBJECTIVE, 0])
    for length in 0.5 ** np.arange(MAX_HALVINGS):
        trial = v + (1 - length) * (w - v)
        fit.check(trial)
        if fit.report[OUTCOME, 0] != Outcome.BAD_START and fit.report[OBJECTIVE, 0] <= highest:
            w[:] = trial
            return
    fit.check(w)


def solve(fit: Fit, w: Array) -> None:
    """Improve w in place."""
    matrix = fit.design.matrix
    X = matrix.astype(float) if isinstance(matrix, np.ndarray) else matrix.to_array().toarray()
    unit = multipliers.unit_metric(fit, w)
    fit.check(w)
    stiffness = 1.0
    while fit.is_open:
        v, is_accurate = _Round(fit, X, w, stiffness * unit).minimise()
        _descend(fit, w, v)
        stiffness *= 1 / SOFTENING if is_accurate else STIFFENING
        fit.iterations += 1
