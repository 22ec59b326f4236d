"""The lasso for one signal, a large dictionary and a grid of penalties, on a working set of atoms.

A rough descent to the smallest penalty (large_lasso.py) shows which atoms come near their
thresholds on the way. LARS follows the path on these atoms alone, and checks each code among them.
One matrix product then checks the other atoms at all penalties. Any that exceed their threshold
join the set, and the path is followed again.

The cost of LARS grows with the cube of the support. For large supports, the descent solves for each
penalty in turn instead, and starts from the codes before it.
"""

from __future__ import annotations

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes
from spdict._backend.cpu import Inputs
from spdict._backend.dictionary import DenseDictionary
from spdict._backend.threads import in_order
from spdict._base.types import Array
from spdict._coding.elastic_net import EPSILON, TOLERANCE, ElasticNets
from spdict._coding.large_lasso import AIM, _Descent, lars_work
from spdict._kernels.coding.interface import LassoOptions
from spdict._proximal import working_set
from spdict._proximal.design import BLAS_SPEEDUP, Design
from spdict._proximal.quadratic import MAX_GRAM_SIZE
from spdict._proximal.separable import Coordinates

ROUGH_ERROR = 0.05  # The first descent ends when the gradient is wrong by this fraction of lambda1.
NEAR = 0.8  # An atom joins the set if its gradient comes to this fraction of its threshold.
WARM_FRACTION = 0.3  # A descent from the last penalty costs about this fraction of one from zero.
GRADIENTS_AT_ONCE = 2**16  # A block of this many stays in the cache.


class _Survey(_Descent):
    """A descent that notes how near each atom comes to the threshold of the moment."""

    def __init__(self, design: Design, problem: ElasticNets, correlations: Array) -> None:
        super().__init__(design, problem, correlations)
        self.nearness = np.zeros(len(correlations))

    def check(self, W: Array) -> working_set.Check:
        check, code = super().check(W), W[:, 0]
        magnitudes = self.problem.magnitudes(-check.gradient[:, 0] - self.problem.lambda2 * code)
        level = np.median(magnitudes[code != 0]) if code.any() else magnitudes.max()
        level = max(level, self.problem.thresholds[0, 0])
        np.maximum(self.nearness, magnitudes / level, out=self.nearness)
        return check._replace(is_solved=check.gap * TOLERANCE <= ROUGH_ERROR)


def _descend(descent: _Descent, lambda1: float, W: Array, aim: float) -> bool:
    """Improve W in place, and return whether it is a solution."""
    problem, p = descent.problem._replace(thresholds=np.full((1, 1), lambda1)), len(W)
    descent.problem, descent.work = problem, 0.0
    penalty = Coordinates(
        np.full(p, lambda1), np.full(p, problem.lambda2), np.full(p, problem.positive)
    )
    return working_set.solve(descent, penalty, W, aim).is_solved


def _column(rows: Array, values: Array, height: int) -> Codes:
    kept = np.flatnonzero(values)
    return Codes(values[kept], rows[kept].astype(np.int32), np.array([0, len(kept)]), height)


def _lars_on(
    design: Design, problem: ElasticNets, correlations: Array, atoms: Array, grid: Array
) -> Array:
    """Return the coefficients of these atoms, with a column for each penalty."""
    options = LassoOptions(0.0, problem.lambda2, positive=problem.positive, grid=grid)
    inputs = Inputs(np.linalg.norm(problem.signals)[None, None], correlations=correlations[atoms])
    dictionary = DenseDictionary(np.asfortranarray(design.gram(atoms)), is_gram=True)
    return cpu.encode(inputs, dictionary, options, 1).codes.to_array().toarray()


def _check_others(
    design: Design, problem: ElasticNets, atoms: Array, codes: Array, grid: Array
) -> tuple[Array, Array]:
    """Return which codes the other atoms leave optimal, and how near each atom comes to entering."""
    p, used = design.shape[1], codes.any(axis=1)
    residuals = (problem.signals.T - design.multiply(atoms[used], codes[used])) / grid
    sizes = np.linalg.norm(problem.signals) + problem.norms[atoms] @ abs(codes)
    rounding = EPSILON * np.max(sizes / grid) * problem.norms
    is_other = np.ones(p, bool)
    is_other[atoms] = False
    is_dense = isinstance(design.matrix, np.ndarray)
    matrix = design.matrix if is_dense else design.matrix.to_array()
    residuals = residuals if is_dense else np.ascontiguousarray(residuals)
    width = max(GRADIENTS_AT_ONCE // len(grid), 1)

    def check(block: slice) -> tuple[Array, Array]:
        ratios = problem.magnitudes(residuals.T @ matrix[:, block])
        nearness = np.where(is_other[block], ratios.max(axis=0) + rounding[block], 0)
        doubtful = np.flatnonzero(~(nearness <= 1))
        return (ratios[:, doubtful] + rounding[block][doubtful] <= 1 + TOLERANCE).all(1), nearness

    blocks = [slice(first, first + width) for first in range(0, p, width)]
    passed, nearness = zip(*in_order(check, blocks, design.threads), strict=True)
    return np.all(passed, axis=0), np.concatenate(nearness)


def solve(
    design: Design, problem: ElasticNets, correlations: Array, grid: Array
) -> list[Codes | None]:
    """Return the code for each of the decreasing, positive penalties, or None if none was found."""
    m, p = design.shape
    solutions: list[Codes | None] = [None] * len(grid)
    survey, W = _Survey(design, problem, correlations.copy()), np.zeros((p, 1))
    _descend(survey, grid[-1], W, ROUGH_ERROR / TOLERANCE)
    size, left = np.count_nonzero(W), np.arange(len(grid))
    is_chosen = (survey.nearness >= NEAR) | (W[:, 0] != 0)
    is_chosen[survey.nearness.argmax()] = True
    while len(left):
        atoms = np.flatnonzero(is_chosen)
        work = design.gram_work(atoms) + lars_work(len(atoms), size, 0)
        work += design.work * (1 + len(left) / BLAS_SPEEDUP)
        DEBUG and print(size, len(atoms), len(left), left[-1], work, survey.work)
        if len(atoms) > MAX_GRAM_SIZE or work > len(left) * WARM_FRACTION * survey.work:
            break
        try:
            codes = _lars_on(design, problem, correlations, atoms, grid[left])
        except ArithmeticError:  # the Gram matrix holds too few digits for these atoms
            break
        passed, nearness = _check_others(design, problem, atoms, codes, grid[left])
        for index, code in zip(left[passed], codes.T[passed], strict=True):
            solutions[index] = _column(atoms, code, p)
        left, size = left[~passed], np.count_nonzero(codes[:, ~passed], axis=0).max(initial=0)
        if not np.any(nearness >= NEAR):
            break
        is_chosen |= nearness >= NEAR
    descent, W, everything = _Descent(design, problem, correlations), np.zeros((p, 1)), np.arange(p)
    for index in left:
        if index and (before := solutions[index - 1]) is not None:
            W = before.to_array().toarray()
        is_optimal = _descend(descent, grid[index], W, AIM)
        if not is_optimal or (problem.lambda2 == 0 and np.count_nonzero(W) > m):
            break
        solutions[index] = _column(everything, W[:, 0], p)
    return solutions
DEBUG = 0
