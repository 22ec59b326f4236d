"""The elastic net for one signal, when its code has many more atoms than D has rows.

Coordinate descent is slow there, because the atoms of the support depend on each other. But the
code is a function of the residual r, namely a(r) = soft_threshold(D.T @ r) / lambda2, and r
minimises

    |r|**2 / 2 - x @ r + lambda2 * |a(r)|**2 / 2.

This dual problem is convex and piecewise quadratic. Its gradient is r - x + D @ a(r), and its
Hessian is I + D[:, S] @ D[:, S].T / lambda2, whose condition improves as the support S grows. Each
step solves the Newton system by conjugate gradients, and then searches along the line, so it lowers
the objective.

Li, Sun and Toh, "A highly efficient semismooth Newton augmented Lagrangian method for solving Lasso
problems", 2018.
"""

from __future__ import annotations

import numpy as np

from spdict._base.types import Array
from spdict._coding.elastic_net import ElasticNets
from spdict._proximal.design import Design

NEWTON_STEPS = 60  # Most problems need fewer than ten.
CONJUGATE_STEPS = 500  # for one Newton step
SEARCH_STEPS = 30  # along one line
# A Newton system is solved to a relative accuracy between these two. It is the fraction of the
# signs that the last step changed, until that fraction is below SETTLED.
ROUGH, FINEST = 0.1, 1e-9
SETTLED = 5e-4
AIM = 0.3  # The steps then aim at this fraction of the tolerance.
FLAT = 0.01  # The search ends where the slope has fallen to this fraction.
CACHED_WORK = 2**16  # A block of atoms of this size is still in the cache for a second product.


def _newton_step(
    design: Design, support: Array, lambda2: float, gradient: Array, accuracy: float
) -> Array:
    blocks = np.array_split(support, 1 + int(design.column_work[support].sum() / CACHED_WORK))
    step, residual, direction = np.zeros_like(gradient), -gradient, -gradient
    first = energy = np.vdot(residual, residual)
    for _ in range(CONJUGATE_STEPS):
        if not energy > accuracy**2 * first:
            break
        image = direction.copy()
        for block in filter(len, blocks):
            image += design.multiply(block, design.correlate(direction, block) / lambda2)
        length = energy / np.vdot(direction, image)
        step += length * direction
        residual = residual - length * image
        old, energy = energy, np.vdot(residual, residual)
        direction = residual + energy / old * direction
    return step


def _code(problem: ElasticNets, correlations: Array) -> Array:
    excess = np.maximum(problem.magnitudes(correlations) - problem.thresholds[0], 0)
    return np.asarray(np.copysign(excess, correlations) / problem.lambda2)


def _step_length(
    problem: ElasticNets, correlations: Array, changes: Array, slope: float, energy: float
) -> float:
    """Find where the slope along a step is about zero, by bisection. It grows with the length."""
    code, low, high, length = _code(problem, correlations), 0.0, np.inf, 1.0
    for _ in range(SEARCH_STEPS):
        moved = _code(problem, correlations + length * changes) - code
        new_slope = slope + length * energy + changes @ moved
        if not abs(new_slope) > FLAT * abs(slope):
            break
        low, high = (length, high) if new_slope < 0 else (low, length)
        length = min(2 * length, (low + high) / 2)
    return length


def solve(design: Design, problem: ElasticNets, guess: Array) -> tuple[Array, bool]:
    """Return the code, and whether it is optimal."""
    residual = problem.residual(design, guess)
    correlations, code = design.correlate(residual)[:, 0], guess
    for _ in range(NEWTON_STEPS):
        old, code = code, _code(problem, correlations)
        support, actual = np.flatnonzero(code != 0), problem.residual(design, code)
        changed = np.count_nonzero(np.sign(code) != np.sign(old)) / max(len(support), 1)
        gradient, accuracy = residual - actual, min(changed, ROUGH)
        if changed <= SETTLED:
            (violation,) = problem.violations(code[None], problem.gradients(design, code, actual))
            if violation <= 1:
                return code, True
            accuracy = min(max(AIM / violation, FINEST), ROUGH)
        step = _newton_step(design, support, problem.lambda2, gradient, accuracy)
        changes = design.correlate(step)[:, 0]
        slope, energy = float(np.vdot(gradient, step)), float(np.vdot(step, step))
        length = _step_length(problem, correlations, changes, slope, energy)
        residual, correlations = residual + length * step, correlations + length * changes
    return code, False
