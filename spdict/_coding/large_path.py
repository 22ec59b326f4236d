"""The lasso for one signal, a large dictionary and a grid of penalties, on a working set of atoms.

A rough descent to the smallest penalty (large_lasso.py) shows which atoms come near their
thresholds on the way. LARS follows the path on these atoms alone, and checks each code among them.
The other atoms are then checked at all the penalties together. Those that come near their threshold
join the set, and the path is followed again for the codes that failed.

The cost of LARS grows with the cube of the support. For large supports, or for a few penalties, the
descent solves for each penalty in turn instead, and starts from the code of its neighbour.
Elastic-net codes with many more atoms than D has rows are solved in blocks of neighbouring
penalties by dual_newton.py, so that one pass over the atoms serves a whole block.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes, as_sparse, product
from spdict._backend.cpu import Inputs
from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._base.constants.coding import GRAM_ERROR_EPSILONS
from spdict._base.types import Array
from spdict._coding import dual_newton
from spdict._coding.elastic_net import EPSILON, TINY, TOLERANCE, ElasticNets
from spdict._coding.large_lasso import AIM, Descent, is_crowded, lars_work, newcomers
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
FEWEST_NEWCOMERS = 200  # A round has room for this many new atoms, or for as many as the codes use.
# A block for Newton's method has at most this many penalties, within this factor of the last block.
BLOCK_SIZE, BLOCK_RANGE = 24, 4.0
# A dense atom counts as at least this long, so that the gradients of a block stay in the cache.
FEWEST_ENTRIES = 4096
WARM_FRACTION = 0.3  # A descent from a neighbouring penalty costs this fraction of the first one.


Solved: TypeAlias = tuple[Array, Codes]  # some indices into the grid, and their codes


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
        self.problem = problem.at(lambda1)
        self.slack, self.work = slack, 0.0
        penalty = Coordinates(lambda1 * ones, problem.lambda2 * ones, problem.positive * ones > 0)
        return working_set.solve(self, penalty, self.code[:, None], AIM * slack).is_solved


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
        if isinstance(self.design.matrix, Codes):  # this is faster than SciPy's sparse product
            columns = Codes.of(self.design.matrix.to_array()[:, self.atoms])
            self.gram = columns.transposed().outer(columns)
            return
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
        """Return the gradients of some other atoms, or of all, over lambda1, in a row per code."""
        used, design, signal = codes.any(axis=1), self.design, self.problem.signals
        atoms, points = self.atoms[used], (codes[used] / grid).T
        if isinstance(design.matrix, Codes):
            by_row = Codes.of(design.matrix.to_array()[:, atoms]).transposed()
            base = np.multiply(signal, 1 / grid[:, None], order="F")
            residuals = product(
                np.asfortranarray(points), by_row, 1, weight=-1, base=base, out=base
            )
            matrix = (
                design.matrix if others is None else Codes.of(design.matrix.to_array()[:, others])
            )
            ratios = product(residuals, matrix, design.threads)
        elif others is None:
            residuals = np.subtract(signal.T / grid, design.multiply(atoms, points.T), order="F")
            ratios = design.correlate(residuals).T
        else:  # the first row stands for the signal
            left, right = (np.asarray(design.copy_of(part), float) for part in (atoms, others))
            ratios = np.linalg.multi_dot([np.c_[1 / grid, -points], np.r_[signal, left.T], right])
        return self.problem.magnitudes(ratios)

    def check(self, codes: Array, grid: Array) -> tuple[Array, Array]:
        """Return which codes the other atoms leave optimal, and the next atoms for the set.

        The residual over lambda1 is nearly a straight line in 1 / lambda1. So a product with D at a
        few corners of that curve bounds all the gradients, and few atoms need more than this bound.
        """
        norms, points = self.problem.norms, (codes / grid).T
        size = np.max(np.linalg.norm(self.problem.signals) / grid + abs(points) @ norms[self.atoms])
        limit = LARGEST_DETOUR / (np.median(norms) + TINY)
        corners, detour = _corners(points, points @ self.gram, 1 / grid, limit)
        bounds = self._ratios(codes[:, corners], grid[corners]).max(axis=0)
        bounds += norms * (detour + np.sqrt(GRAM_ERROR_EPSILONS * EPSILON) * size)
        bounds[self.atoms] = 0
        doubtful = np.flatnonzero(~(bounds < NEAR))
        entries = int(self.design.work / len(norms)) + len(grid)  # of an atom and its gradients
        if isinstance(self.design.matrix, np.ndarray):
            entries = max(entries, FEWEST_ENTRIES)
        worst, culprits = np.zeros(len(grid)), np.zeros(len(grid), np.int64)
        for block in checks.column_blocks((entries, len(doubtful))) if len(doubtful) else []:
            others = doubtful[block]
            ratios = self._ratios(codes, grid, others)
            ratios += EPSILON * size * norms[others]
            peaks = ratios.max(axis=1)
            culprits = np.where(peaks > worst, others[ratios.argmax(axis=1)], culprits)
            worst = np.maximum(worst, peaks)
            bounds[others] = ratios.max(axis=0)
        count = max(int(np.count_nonzero(codes.any(axis=1))), FEWEST_NEWCOMERS)
        near = np.flatnonzero(bounds >= NEAR)
        new = near[newcomers(bounds[near] - 1 - TOLERANCE, count)]
        new = np.union1d(new, culprits[worst > 1 + TOLERANCE])
        return worst <= 1 + TOLERANCE, new


def _by_lars(survey: _Survey, grid: Array, work_per_penalty: float) -> Iterator[Solved]:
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
        order = np.argsort(atoms).astype(np.int32)
        found = as_sparse(codes[order][:, passed])
        rows = atoms[order].astype(np.int32)[found.rows]
        yield left[passed], found._replace(rows=rows, height=design.shape[1])
        survey.code = np.zeros(design.shape[1])
        survey.code[atoms] = codes[:, -1]
        if passed.all() or not len(new) or is_crowded(design, survey.problem, survey.code):
            return
        left, size = left[~passed], np.count_nonzero(codes[:, ~passed], axis=0).max()


def _by_newton(survey: _Survey, grid: Array, goes_to_top: bool) -> Iterator[Solved]:
    """Raise the penalty from its smallest value, to the top or until the descent is the easier way.

    The residuals of a block start on the line through two residuals of the last block.
    """
    design, problem, end = survey.design, survey.problem, len(grid)
    lambda1, residual = grid[-1], problem.residuals(design, survey.code[None])
    slope = (problem.signals - residual) / problem.magnitudes(survey.correlations).max()
    while end:
        count = int(np.count_nonzero(grid[:end] <= BLOCK_RANGE * lambda1))
        block = np.arange(end - min(max(count, 1), BLOCK_SIZE), end)
        lambdas, end = grid[block, None], block[0]
        problems = problem._replace(
            signals=problem.signals.repeat(len(block), 0), thresholds=lambdas
        )
        codes, is_optimal = dual_newton.solve(
            design, problems, residual + (lambdas - lambda1) * slope
        )
        yield block[is_optimal], as_sparse(codes[is_optimal].T)
        if not is_optimal[0]:
            return
        survey.code, last = codes[0], residual
        if not (goes_to_top or is_crowded(design, problem, survey.code)):
            return
        residual = problem.residuals(design, codes[:1])
        slope = (residual - last) / (lambdas[0] - lambda1) if lambdas[0] > lambda1 else slope
        lambda1 = lambdas[0]


def _by_descent(survey: _Survey, grid: Array) -> Iterator[Solved]:
    # Dependent atoms allow many codes. LARS finds one with at most m atoms.
    most_atoms = np.inf if survey.problem.lambda2 > 0 else survey.design.shape[0]
    for index in reversed(range(len(grid))):
        if not survey.move_to(grid[index]):
            return
        if np.count_nonzero(survey.code) <= most_atoms:
            yield np.array([index]), as_sparse(survey.code[:, None])


def solve(
    design: Design, problem: ElasticNets, correlations: Array, grid: Array
) -> tuple[Codes, Array]:
    """Return the codes for the decreasing penalties, and which of them are optimal.

    `correlations` is D.T @ x, as a column.
    """
    survey, is_solved = _Survey(design, problem, correlations), np.zeros(len(grid), bool)
    found: list[Solved] = []

    def run(method: Callable[..., Iterator[Solved]], *arguments: float) -> None:
        if len(left := np.flatnonzero(~is_solved & (grid > 0))):
            for solved, codes in method(survey, grid[left], *arguments):
                is_solved[left[solved]] = True
                found.append((left[solved], codes))

    descends = survey.move_to(grid[grid > 0][-1], ROUGH_ERROR / TOLERANCE)
    has_strong_ridge = problem.ridge_exceeds(working_set.STRONG_RIDGE)
    if problem.has_ridge and (not descends or is_crowded(design, problem, survey.code)):
        run(_by_newton, has_strong_ridge)
        descends = bool(is_solved.any())
    run(_by_lars, WARM_FRACTION * survey.work if descends else np.inf)
    if descends and not has_strong_ridge:
        run(_by_descent)
    if problem.has_ridge or is_crowded(design, problem, survey.code):
        run(_by_newton, True)
    if grid[-1] == 0 and problem.lambda2 > 0:
        codes, is_solved[-1:] = dual_newton.solve(design, problem.at(0), problem.signals)
        found.append((np.array([len(grid) - 1]), as_sparse(codes.T)))
    zeros = as_sparse(np.zeros((0, len(grid))))._replace(height=design.shape[1])
    if not found:
        return zeros, is_solved
    indices, parts = zip(*found, strict=True)
    return zeros.with_columns(np.concatenate(indices), Codes.side_by_side(parts)), is_solved
