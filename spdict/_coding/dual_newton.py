"""The elastic net for a few signals or penalties, when the codes have more atoms than D has rows.

Coordinate descent is slow there, because the atoms of the support depend on each other. But the
code is a function of the residual r, namely a(r) = soft_threshold(D.T @ r) / lambda2, and r
minimises

    |r|**2 / 2 - x @ r + lambda2 * |a(r)|**2 / 2.

This dual problem is convex and piecewise quadratic. Its gradient is r - x + D @ a(r), and its
Hessian is I + D[:, S] @ D[:, S].T / lambda2, whose condition improves as the support S grows. Each
step solves the Newton system by conjugate gradients, and then searches along the line, so it lowers
the objective. The gradient is always in float64, so the Hessian may be in float32.

Li, Sun and Toh, "A highly efficient semismooth Newton augmented Lagrangian method for solving Lasso
problems", 2018.
"""

from __future__ import annotations

import functools

import numpy as np

from spdict._base.checks import FLOAT32, FLOAT64
from spdict._base.types import Array
from spdict._coding import conjugate_gradients
from spdict._coding.elastic_net import ElasticNets
from spdict._proximal.design import BLAS_SPEEDUP, Design

NEWTON_STEPS = 60  # Most problems need fewer than ten.
CONJUGATE_STEPS = 500  # for one Newton step
SEARCH_STEPS = 30  # along one line
# A Newton system is solved to a relative accuracy between these two. It is the fraction of the
# signs that the last step changed, until that fraction is below SETTLED.
ROUGH, FINEST = 0.1, 1e-6
SETTLED = 5e-4
AIM = 0.3  # The steps then aim at this fraction of the tolerance.
FLAT = 0.01  # The search ends where the slope has fallen to this fraction.
CACHED_WORK = 2**16  # A block of atoms of this size is still in the cache for a second product.
# Above this trace, the rounding of float32 could hide the smallest eigenvalues of the Hessian.
LARGEST_SINGLE_TRACE = 1e6


class _Hessians:
    """The Hessians of the rows. Their products take most of the time, and mostly wait for memory.

    So the atoms of a dense D are copied to float32 when they first enter a support.
    """

    def __init__(self, design: Design, problems: ElasticNets) -> None:
        self.design, self.lambda2, self.norms = design, problems.lambda2, problems.norms
        self.is_copied = np.zeros(design.shape[1], bool)
        self.copies: list[tuple[Array, Array]] = []  # blocks of atoms over sqrt(lambda2), as rows

    def _blocks(self, is_chosen: Array, work: float) -> list[Array]:
        atoms = np.flatnonzero(is_chosen)
        count = min(1 + int(self.design.column_work[atoms].sum() / work), len(atoms))
        return np.array_split(atoms, count) if count else []

    def _copy(self, matrix: Array, is_wanted: Array) -> None:
        for block in self._blocks(is_wanted & ~self.is_copied, 2 * CACHED_WORK):
            copy = np.empty((len(block), len(matrix)), np.float32)
            np.multiply(matrix.T[block], np.float64(self.lambda2**-0.5), copy, casting="same_kind")
            self.copies.append((block, copy))
        self.is_copied |= is_wanted

    def solve(self, is_used: Array, right_sides: Array, accuracies: Array) -> Array:
        design, is_wanted = self.design, np.asarray(is_used.any(axis=0))
        is_single = np.sum(self.norms[is_wanted] ** 2) <= LARGEST_SINGLE_TRACE * self.lambda2
        parts: list[tuple[Array, Array]]
        if is_single and isinstance(design.matrix, np.ndarray):
            self._copy(design.matrix, is_wanted)
            parts = [(atoms, is_used[:, block].astype(np.float32)) for block, atoms in self.copies]
            product, dtype = self._times_copies, FLOAT32
        else:
            blocks = self._blocks(is_wanted, CACHED_WORK)
            parts = [(block, is_used.T[block] / self.lambda2) for block in blocks]
            product, dtype = self._times_design, FLOAT64
        times = functools.partial(product, parts)
        return conjugate_gradients.solve(times, right_sides, accuracies, CONJUGATE_STEPS, dtype)

    def _times_copies(self, parts: list[tuple[Array, Array]], rows: Array) -> Array:
        # BLAS repacks the atoms for a product of matrices, which only pays for several rows.
        stack = rows[:, None] if len(rows) < BLAS_SPEEDUP else rows[None]
        images = stack.copy()
        for atoms, mask in parts:
            images += (stack @ atoms.T * mask.reshape(*stack.shape[:2], -1)) @ atoms
        return images.reshape(rows.shape)

    def _times_design(self, parts: list[tuple[Array, Array]], rows: Array) -> Array:
        images, design = rows.copy(), self.design
        for block, weights in parts:
            images += design.multiply(block, design.correlate(rows.T, block) * weights).T
        return images


def _codes(problems: ElasticNets, correlations: Array) -> Array:
    lowest = -np.inf if problems.positive else -problems.thresholds
    clipped = np.minimum(np.maximum(correlations, lowest), problems.thresholds)
    return np.asarray((correlations - clipped) / problems.lambda2)


def _step_length(
    problem: ElasticNets, correlations: Array, changes: Array, gradient: Array, step: Array
) -> float:
    """For one row, find where the slope along a step is about zero. It grows with the length."""
    code, low, high, length = _codes(problem, correlations), 0.0, np.inf, 1.0
    slope, energy = gradient @ step, step @ step
    for _ in range(SEARCH_STEPS):
        moved = _codes(problem, correlations + length * changes) - code
        new_slope = slope + length * energy + moved[0] @ changes
        if not abs(new_slope) > FLAT * abs(slope):
            break
        low, high = (length, high) if new_slope < 0 else (low, length)
        length = min(2 * length, (low + high) / 2)
    return length


def solve(design: Design, problems: ElasticNets, residuals: Array) -> tuple[Array, Array]:
    """Start from a guess of the residuals. Return the codes, and which of them are optimal."""
    hessians, rows = _Hessians(design, problems), np.arange(len(residuals))
    correlations = np.ascontiguousarray(design.correlate(residuals.T).T)
    codes, is_optimal = np.zeros(correlations.shape), np.zeros(len(rows), bool)
    for _ in range(NEWTON_STEPS):
        new = _codes(problems, correlations)
        changed = np.count_nonzero(np.sign(new) != np.sign(codes[rows]), axis=1)
        changed = changed / np.maximum(np.count_nonzero(new, axis=1), 1)
        codes[rows], actual = new, problems.residuals(design, new)
        accuracies = np.minimum(changed, ROUGH)
        if (is_settled := changed <= SETTLED).any():
            part, settled = problems.of_rows(is_settled), new[is_settled]
            violations = part.violations(
                settled, part.gradients(design, settled, actual[is_settled])
            )
            is_optimal[rows[is_settled]] = violations <= 1
            accuracies[is_settled] = np.clip(AIM / violations, FINEST, ROUGH)
        if not (left := ~is_optimal[rows]).any():
            break
        rows, problems, gradients = rows[left], problems.of_rows(left), (residuals - actual)[left]
        residuals, correlations = residuals[left], correlations[left]
        steps = hessians.solve(new[left] != 0, -gradients, accuracies[left])
        changes = np.ascontiguousarray(design.correlate(steps.T).T)
        for i, line in enumerate(zip(correlations, changes, gradients, steps, strict=True)):
            length = _step_length(problems.of_rows(np.array([i])), *line)
            residuals[i] += length * steps[i]
            correlations[i] += length * changes[i]
    return codes, is_optimal
