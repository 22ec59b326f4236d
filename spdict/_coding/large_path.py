"""The lasso for one signal, a large dictionary and a grid of penalties, on a working set of atoms.

A rough descent to the smallest penalty (large_lasso.py) shows which atoms come near their
thresholds on the way. LARS follows the path on these atoms alone, and checks each code among them.
The other atoms are then checked at all the penalties together. Those that come near their threshold
join the set, and the path is followed again for the codes that failed.

The cost of LARS grows with the cube of the support. For large supports, or for a few penalties, the
descent solves for each penalty in turn instead, and starts from the code of its neighbour.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes
from spdict._backend.cpu import Inputs
from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._base.constants.coding import GRAM_ERROR_EPSILONS
from spdict._base.types import Array
from spdict._coding import dual_newton
from spdict._coding.elastic_net import EPSILON, TINY, TOLERANCE, ElasticNets
from spdict._coding.large_lasso import AIM, Descent, lars_work
from spdict._kernels.coding.interface import LassoOptions
from spdict._proximal import working_set
from spdict._proximal.design import Design
from spdict._proximal.quadratic import MAX_GRAM_SIZE
from spdict._proximal.separable import Coordinates

ROUGH_ERROR = 0.15  # The first descent ends when the gradient is wrong by this fraction of lambda1.
# The first set has at least this many atoms for each one in the support. It has more while LARS on
# it costs less than this fraction of the first descent, because that may save a second round.
SMALLEST_SET, CHEAP_FRACTION = 1.3, 0.25
NEAR = 0.95  # An atom joins the set if its gradient comes to this fraction of its threshold.
# Between two corners, the bound on a typical atom's gradient may lose this fraction of lambda1.
LARGEST_DETOUR = 0.25
WARM_FRACTION = 0.3  # A descent from a neighbouring penalty costs this fraction of the first one.


class _Survey(Descent):
    """A descent that notes how near each atom comes to the threshold of the moment."""

    def __init__(self, design: Design, problem: ElasticNets, correlations: Array) -> None:
        super().__init__(design, problem, correlations)
        self.correlations, self.code = correlations, np.zeros(len(correlations))
        self.nearness, self.slack = np.zeros(len(correlations)), 1.0

    def check(self, W: Array) -> working_set.Check:
        check = super().check(W)
        magnitudes = self.problem.magnitudes(-check.gradient[:, 0])
        level = max(magnitudes.max(), self.problem.thresholds[0, 0])
        np.maximum(self.nearness, np.where(W[:, 0], 1, magnitudes / level), out=self.nearness)
        return check._replace(is_solved=check.gap <= self.slack)

    def move_to(self, lambda1: float, slack: float = 1.0) -> bool:
        """Improve `code`. Return whether it is a solution within `slack` times the tolerance."""
        problem, ones = self.problem, np.ones(len(self.code))
        self.problem = problem._replace(thresholds=np.full((1, 1), lambda1))
        self.slack, self.work = slack, 0.0
        penalty = Coordinates(lambda1 * ones, problem.lambda2 * ones, problem.positive * ones > 0)
        is_solved = working_set.solve(self, penalty, self.code[:, None], AIM * slack).is_solved
        if self.has_ridge and not is_solved:  # the support has outgrown the rows of D
            self.code, is_solved = dual_newton.solve(self.design, self.problem, self.code)
        return is_solved


def _corners(points: Array, images: Array, places: Array, limit: float) -> tuple[list[int], float]:
    """Choose some points of a curve, so that the lines between them pass near all the others.

    The points are rows, and `places` are their parameters. Distances are measured with a matrix G,
    and `images` is points @ G. Return the chosen points, and the largest distance of another one.
    """
    corners, spans, detour = {0, len(places) - 1}, [(0, len(places) - 1)], 0.0
    while spans:
        first, last = spans.pop()
        if last - first < 2:
            continue
        fractions = (places[first:last, None] - places[first]) / (places[last] - places[first])
        errors, error_images = (
            rows[first:last] - rows[first] - fractions * (rows[last] - rows[first])
            for rows in (points, images)
        )
        distance = np.sqrt(abs(np.einsum("ij,ij->i", errors, error_images)).max())
        if distance <= limit:
            detour = max(detour, distance)
        else:
            corners.add(middle := (first + last) // 2)
            spans += [(first, middle), (middle, last)]
    return sorted(corners), detour


class _WorkingSet:
    """A growing set of atoms with its Gram matrix. Its codes have a column for each penalty."""

    def __init__(self, survey: _Survey) -> None:
        self.design, self.problem = survey.design, survey.problem
        self.correlations = survey.correlations
        self.atoms, self.gram = np.zeros(0, np.int64), np.zeros((0, 0))
        if (gram := survey.quadratic.gram) is not None:
            self.atoms = survey.quadratic.columns
            self.gram = gram[: len(self.atoms), : len(self.atoms)]

    def add(self, atoms: Array) -> None:
        old, self.atoms = len(self.atoms), np.concatenate([self.atoms, atoms])
        gram = np.empty((len(self.atoms), len(self.atoms)), order="F")
        gram[:old, :old] = self.gram
        if len(atoms):
            gram[:, old:] = self.design.gram(self.atoms, old)
            gram[old:, :old] = gram[:old, old:].T
        self.gram = gram

    def follow_path(self, grid: Array) -> Array:
        options = LassoOptions(0.0, self.problem.lambda2, positive=self.problem.positive, grid=grid)
        norm = np.full((1, 1), np.linalg.norm(self.problem.signals))  # all that LARS needs of x
        inputs = Inputs(norm, correlations=self.correlations[self.atoms])
        codes = cpu.encode(inputs, SolverDictionary(self.gram, is_gram=True), options, 1).codes
        return codes.to_array().toarray()

    def _ratios(self, codes: Array, grid: Array, others: Array | None = None) -> Array:
        """Return the gradients of some other atoms, or of all atoms, over their thresholds."""
        used, design = codes.any(axis=1), self.design
        atoms, codes = self.atoms[used], codes[used]
        chosen = slice(None) if others is None else others
        if isinstance(design.matrix, Codes):
            matrix = design.matrix.to_array()
            products = (matrix if others is None else matrix[:, others]).T @ (
                matrix[:, atoms] @ codes
            )
        elif others is None:
            products = design.correlate(design.multiply(atoms, codes))
        else:
            left, right = (np.asarray(design.copy_of(part), float) for part in (others, atoms))
            products = np.linalg.multi_dot([left.T, right, codes])
        return self.problem.magnitudes(self.correlations[chosen] - products) / grid

    def check(self, codes: Array, grid: Array) -> tuple[Array, Array]:
        """Return which codes the other atoms leave optimal, and the next atoms for the set.

        The residual over lambda1 is nearly a straight line in 1 / lambda1. So a product with D at a
        few corners of that curve bounds all the gradients, and few atoms need more than this bound.
        """
        norms, points = self.problem.norms, (codes / grid).T
        size = np.max(np.linalg.norm(self.problem.signals) / grid + abs(points) @ norms[self.atoms])
        limit = LARGEST_DETOUR / (np.median(norms) + TINY)
        corners, detour = _corners(points, points @ self.gram, 1 / grid, limit)
        bounds = self._ratios(codes[:, corners], grid[corners]).max(axis=1)
        bounds += norms * (detour + np.sqrt(GRAM_ERROR_EPSILONS * EPSILON) * size)
        bounds[self.atoms] = 0
        doubtful, passed = np.flatnonzero(~(bounds < NEAR)), np.ones(len(grid), bool)
        entries = int(self.design.work / len(norms)) + len(
            grid
        )  # of a copied atom and its gradients
        for block in checks.column_blocks((entries, len(doubtful))):
            others = doubtful[block]
            ratios = self._ratios(codes, grid, others) + EPSILON * size * norms[others, None]
            passed &= np.all(ratios <= 1 + TOLERANCE, axis=0)
            bounds[others] = ratios.max(axis=1)
        near = np.flatnonzero(bounds >= NEAR)  # On coherent atoms, these can be very many.
        return passed, near[np.argsort(-bounds[near], kind="stable")[: len(self.atoms)]]


def _by_lars(survey: _Survey, grid: Array, work_per_penalty: float) -> Iterator[tuple[int, Array]]:
    """Give up on the penalties that are left if they would cost more than this work for each."""
    design, chosen, left = survey.design, _WorkingSet(survey), np.arange(len(grid))
    size = int(np.count_nonzero(survey.code))

    def work(atoms: Array) -> float:
        return design.gram_work(atoms) + lars_work(len(atoms), size, 0)

    order = np.argsort(-survey.nearness, kind="stable")[:MAX_GRAM_SIZE]
    cheap = bisect.bisect(
        range(len(order)), CHEAP_FRACTION * survey.work, key=lambda k: work(order[:k])
    )
    new = np.setdiff1d(order[: max(cheap, int(SMALLEST_SET * size) + 1)], chosen.atoms)
    while True:
        atoms = np.concatenate([chosen.atoms, new])
        if len(atoms) >= MAX_GRAM_SIZE or work(atoms) > len(left) * work_per_penalty:
            return
        chosen.add(new)
        try:
            codes = chosen.follow_path(grid[left])
        except ArithmeticError:  # the Gram matrix holds too few digits for these atoms
            return
        passed, new = chosen.check(codes, grid[left])
        for index, values in zip(left[passed], codes.T[passed], strict=True):
            code = np.zeros(design.shape[1])
            code[atoms] = values
            yield index, code
        if passed.all() or not len(new):
            return
        left, size = left[~passed], np.count_nonzero(codes[:, ~passed], axis=0).max()


def solutions(
    design: Design, problem: ElasticNets, correlations: Array, grid: Array
) -> Iterator[tuple[int, Array]]:
    """Yield an index into the decreasing, positive penalties and its code, for those it can solve.

    `correlations` is D.T @ x, as a column. Each code is valid until the next one is asked for.
    """
    survey, left = _Survey(design, problem, correlations), set(range(len(grid)))
    descends = survey.move_to(grid[-1], ROUGH_ERROR / TOLERANCE)
    for index, code in _by_lars(survey, grid, WARM_FRACTION * survey.work if descends else np.inf):
        left.remove(index)
        yield index, code
    # Dependent atoms allow many codes. LARS finds one with at most m atoms.
    most_atoms = np.inf if problem.lambda2 > 0 else design.shape[0]
    for index in sorted(left, reverse=True):
        if not (descends and survey.move_to(grid[index])):
            return
        if np.count_nonzero(survey.code) <= most_atoms:
            yield index, survey.code
