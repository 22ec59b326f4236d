"""The lasso for one signal, a large dictionary and a grid of penalties, on a working set of atoms.

A rough descent to the smallest penalty (large_lasso.py) shows which atoms come near their
thresholds on the way. LARS follows the path on these atoms alone, and checks each code among them.
One matrix product then checks the other atoms at all penalties. Any that exceed their threshold
join the set, and the path is followed again.

The cost of LARS grows with the cube of the support. For large supports, the descent solves for each
penalty in turn instead, and starts from the codes before it.
"""

from __future__ import annotations

import bisect

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes
from spdict._backend.cpu import Inputs
from spdict._backend.dictionary import DenseDictionary
from spdict._base.constants.coding import GRAM_ERROR_EPSILONS
from spdict._base.types import Array
from spdict._coding.elastic_net import EPSILON, TOLERANCE, ElasticNets
from spdict._coding.large_lasso import AIM, _Descent, lars_work
from spdict._kernels.coding.interface import LassoOptions
from spdict._proximal import working_set
from spdict._proximal.design import BLAS_SPEEDUP, Design
from spdict._proximal.quadratic import MAX_GRAM_SIZE
from spdict._proximal.separable import Coordinates

ROUGH_ERROR = 0.15  # The first descent ends when the gradient is wrong by this fraction of lambda1.
NEAR = 0.95  # An atom joins the set if its gradient comes to this fraction of its threshold.
WARM_FRACTION = 0.3  # A descent from the last penalty costs about this fraction of one from zero.
LARGEST_DETOUR = 0.25
CHEAP = 0.25
SPARE = 1.3


class _Survey(_Descent):
    """A descent that notes how near each atom comes to the threshold of the moment."""

    def __init__(self, design: Design, problem: ElasticNets, correlations: Array) -> None:
        super().__init__(design, problem, correlations)
        self.nearness = np.zeros(len(correlations))

    def check(self, W: Array) -> working_set.Check:
        check, code = super().check(W), W[:, 0]
        magnitudes = self.problem.magnitudes(-check.gradient[:, 0] - self.problem.lambda2 * code)
        level = max(magnitudes.max(), self.problem.thresholds[0, 0])
        np.maximum(self.nearness, np.where(code != 0, 1, magnitudes / level), out=self.nearness)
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


class _WorkingSet:
    """A growing set of atoms with its Gram matrix. Codes on it have a column for each penalty."""

    def __init__(self, survey: _Survey, correlations: Array) -> None:
        self.design, self.problem, self.correlations = survey.design, survey.problem, correlations
        self.atoms, self.gram = np.zeros(0, np.int64), np.zeros((0, 0))
        if (gram := survey.quadratic.gram) is not None:
            self.atoms = survey.quadratic.columns
            self.gram = gram[: len(self.atoms), : len(self.atoms)]

    def follow_path(self, new: Array, grid: Array) -> Array:
        """Add the `new` atoms, and return the codes."""
        old, problem = len(self.atoms), self.problem
        self.atoms = np.concatenate([self.atoms, new])
        gram = np.empty((len(self.atoms),) * 2, order="F")
        gram[:old, :old] = self.gram
        if len(new):
            gram[:, old:] = self.design.gram(self.atoms, old)
            gram[old:, :old] = gram[:old, old:].T
        self.gram = gram
        options = LassoOptions(0.0, problem.lambda2, positive=problem.positive, grid=grid)
        norm = np.linalg.norm(problem.signals, keepdims=True)
        inputs = Inputs(norm, correlations=self.correlations[self.atoms])
        codes = cpu.encode(inputs, DenseDictionary(gram, is_gram=True), options, 1).codes
        return codes.to_array().toarray()

    def _ratios(self, others: Array | None, codes: Array, grid: Array) -> Array:
        """Return the gradients of the other atoms, or of all atoms, over their thresholds."""
        used = codes.any(axis=1)
        design, atoms, codes = self.design, self.atoms[used], codes[used]
        if others is None:
            products = design.correlate(design.multiply(atoms, codes))
        elif isinstance(design.matrix, Codes):
            products = design.correlate(design.multiply(atoms, codes), others)
        else:
            left, right = (np.asarray(design.copy_of(part), float) for part in (others, atoms))
            products = np.linalg.multi_dot([left.T, right, codes])
        correlations = self.correlations if others is None else self.correlations[others]
        return self.problem.magnitudes(correlations - products) / grid

    def check(self, codes: Array, grid: Array) -> tuple[Array, Array]:
        """Return which codes the other atoms leave optimal, and those of them that come near."""
        norms = self.problem.norms
        size = np.max((np.linalg.norm(self.problem.signals) + norms[self.atoms] @ abs(codes)) / grid)
        scaled = codes / grid
        limit = LARGEST_DETOUR / np.median(norms[norms > 0])
        corners, detour = _corners(scaled.T @ self.gram @ scaled, 1 / grid, limit)
        bounds = self._ratios(None, codes[:, corners], grid[corners]).max(axis=1)
        bounds += norms * (detour + np.sqrt(GRAM_ERROR_EPSILONS * EPSILON) * size)
        bounds[self.atoms] = 0
        others = np.flatnonzero(~(bounds < NEAR))
        ratios = self._ratios(others, codes, grid) + EPSILON * size * norms[others, None]
        DEBUG and print("corners", len(corners), len(others))
        return np.all(ratios <= 1 + TOLERANCE, axis=0), others[ratios.max(axis=1) >= NEAR]


def _corners(products: Array, places: Array, limit: float) -> tuple[list[int], float]:
    """Choose some points of a curve, so that the lines between them pass near all the others.

    This is the method of Douglas and Peucker. `products` has the inner products of the points, and
    `places` their parameters. Return the chosen points, and the largest distance of another.
    """
    last, detour = len(places) - 1, 0.0
    corners, spans = {0, last}, [(0, last)]
    while spans:
        first, last = spans.pop()
        if last - first < 2:
            continue
        span = slice(first, last + 1)
        fractions = (places[span] - places[first]) / (places[last] - places[first])
        weights = np.eye(len(fractions))
        weights[0] -= 1 - fractions
        weights[-1] -= fractions
        distances = np.sqrt(abs(np.sum(weights * (products[span, span] @ weights), axis=0)))
        if distances.max() <= limit:
            detour = max(detour, distances.max())
        else:
            middle = (first + last) // 2
            corners.add(middle)
            spans += [(first, middle), (middle, last)]
    return sorted(corners), detour


def solve(
    design: Design, problem: ElasticNets, correlations: Array, grid: Array
) -> list[Codes | None]:
    """Return the code for each of the decreasing, positive penalties, or None if none was found."""
    m, p = design.shape
    solutions: list[Codes | None] = [None] * len(grid)
    survey, W = _Survey(design, problem, correlations), np.zeros((p, 1))
    _descend(survey, grid[-1], W, ROUGH_ERROR / TOLERANCE)
    size, left = np.count_nonzero(W), np.arange(len(grid))

    def work(atoms: Array) -> float:
        return design.gram_work(atoms) + lars_work(len(atoms), size, 0)

    order = np.argsort(-survey.nearness, kind="stable")
    count = bisect.bisect(range(1, p), CHEAP * survey.work, key=lambda k: work(order[:k]))
    chosen = _WorkingSet(survey, correlations)
    new = np.setdiff1d(order[: max(count, int(SPARE * size) + 1)], chosen.atoms)
    while len(left):
        atoms = np.concatenate([chosen.atoms, new])
        DEBUG and print(size, len(chosen.atoms), len(atoms), len(left), left[-1], work(atoms), survey.work)
        if len(atoms) > MAX_GRAM_SIZE or work(atoms) > len(left) * WARM_FRACTION * survey.work:
            break
        try:
            codes = chosen.follow_path(new, grid[left])
        except ArithmeticError:  # the Gram matrix holds too few digits for these atoms
            break
        passed, new = chosen.check(codes, grid[left])
        order = np.argsort(atoms)
        for index, code in zip(left[passed], codes[order].T[passed], strict=True):
            solutions[index] = _column(atoms[order], code, p)
        left, size = left[~passed], np.count_nonzero(codes[:, ~passed], axis=0).max(initial=0)
        if not len(new):
            break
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
