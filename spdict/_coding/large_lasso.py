"""The lasso for one signal and a large dictionary, which may be sparse, on a working set of atoms.

Each step of LARS reads all of D. Here D is read a few times only: each pass checks the optimality
conditions of the whole problem, and chooses the atoms on which the next solve works.

The first method solves on the set by coordinate descent and Newton steps
(_proximal/working_set.py). If it gives up, LARS runs on a set that grows. That is slower, but it
also accepts a bound in place of a penalty, and coherent atoms. Dense elastic-net codes suit neither
method, and go to dual_newton.py. Under a bound, bounds.py first has to find their penalty.
"""

from __future__ import annotations

import functools

import numpy as np
import scipy

from spdict._backend import cpu
from spdict._backend.codes import Codes
from spdict._backend.cpu import Inputs
from spdict._backend.dictionary import SolverDictionary
from spdict._base.constants.coding import LassoMode
from spdict._base.types import Array
from spdict._coding import bounds, dual_newton
from spdict._coding.elastic_net import TINY, ElasticNets
from spdict._kernels.coding.interface import LassoOptions
from spdict._proximal import working_set
from spdict._proximal.design import CALL_WORK, Design
from spdict._proximal.quadratic import MAX_GRAM_SIZE, Accuracy, Quadratic
from spdict._proximal.separable import Coordinates, Separable

AIM = 0.3  # The descent aims at this fraction of the tolerance. A Newton step goes far beyond it.
LARS_SPEEDUP = 2  # The factor of LARS is in the cache, so a unit of work does this many operations.
ROUND_WORK = 20 * CALL_WORK  # the Python code of a round
SEARCH_ROUNDS = 4  # Each solve in the search for a bound costs at least this many rounds.
FREE_ROUNDS = 12  # A route may cost this many rounds more than LARS would.
# Coordinate descent crawls on coherent atoms. It gives up if, in a sample of its support, most
# atoms have less than this fraction of their energy outside the span of the others.
INDEPENDENT_ENERGY = 1e-3
SAMPLE_SIZE = 64
CROWDED = 3  # If the support has more atoms per row of D, the dual problem is the easier one.
LARGEST_SET = 0.5  # If a set has more than this fraction of the atoms, LARS may as well have all.


def lars_work(p: int, size: float, column_work: float) -> float:
    """Return the cost of a path to `size` atoms, if each column of D.T @ D costs `column_work`."""
    return size * column_work + size**2 * (p / 2 + size / 3) / LARS_SPEEDUP


def _budget(design: Design, size: int) -> float:
    """Return the work after which a route gives up: about that of LARS on all the atoms."""
    return lars_work(design.shape[1], size, design.work) + FREE_ROUNDS * (design.work + ROUND_WORK)


def is_crowded(design: Design, problem: ElasticNets, code: Array) -> bool:
    """Whether this code has so many atoms that it is a case for dual_newton.py."""
    return problem.allows_dual and int(np.count_nonzero(code)) > CROWDED * design.shape[0]


class Descent:
    """A `Problem` of working_set.py. The violation of the conditions stands in for its gap.

    An atom's gradient changes by at most its norm times the change of the residual. It is computed
    again only if that could bring it to its threshold, so the last passes read little of D.
    """

    def __init__(self, design: Design, problem: ElasticNets, correlations: Array) -> None:
        self.design, self.problem, self.energies = design, problem, problem.norms**2
        self.quadratic, self.work, self.tested_size = Quadratic(design), 0.0, SAMPLE_SIZE // 2
        self.has_ridge = problem.has_ridge
        self.slopes, self.gradient = -problem.signals.T, -correlations
        self.drifts = np.zeros(len(correlations))  # bounds on the errors of `gradient`

    def _update(self, columns: Array) -> None:
        if len(columns := columns[self.drifts[columns] != 0]):
            self.gradient[columns] = self.design.correlate(self.slopes, columns)
            self.drifts[columns] = 0

    def check(self, W: Array) -> working_set.Check:
        problem, code, old = self.problem, W[:, 0], self.slopes
        self.slopes = -problem.residuals(self.design, W.T).T
        self.drifts += np.linalg.norm(self.slopes - old) * problem.norms
        is_safe = problem.magnitudes(-self.gradient[:, 0]) + self.drifts < problem.thresholds[0]
        self._update(np.flatnonzero(~is_safe | (code != 0)))
        (violation,) = problem.violations(W.T, -(self.gradient + problem.lambda2 * W).T)
        return working_set.Check(self.gradient, violation, violation <= 1)

    def improve(
        self,
        W: Array,
        check: working_set.Check,
        columns: Array,
        penalty: Separable,
        accuracy: Accuracy,
    ) -> bool:
        self.quadratic.select(columns)
        columns = self.quadratic.columns
        self._update(columns)
        W[columns] = self.quadratic.minimise(
            penalty.on(columns), W[columns], self.gradient[columns], self.slopes, accuracy
        )
        return self._should_continue(W[:, 0])

    def _should_continue(self, code: Array) -> bool:
        support = np.flatnonzero(code != 0)
        m, size = self.design.shape[0], len(support)
        self.work += self.quadratic.work + self.design.work + ROUND_WORK
        if is_crowded(self.design, self.problem, code):
            return False
        if not self.has_ridge and size >= 2 * self.tested_size:
            self.tested_size = size
            sample = support[np.arange(SAMPLE_SIZE) * size // SAMPLE_SIZE]
            norms = self.problem.norms[sample]
            cosines = self.design.gram(sample) / norms / norms[:, None]
            rank = scipy.linalg.lapack.dpstrf(cosines, INDEPENDENT_ENERGY)[2]
            if 2 * rank < min(SAMPLE_SIZE, m) or size > 2 * m + SAMPLE_SIZE:
                return False
        return self.work < _budget(self.design, size if self.has_ridge else min(size, m))


def _by_descent(
    design: Design, problem: ElasticNets, correlations: Array, start: Array
) -> tuple[Array, bool]:
    """Return the code, and whether it is optimal. `correlations` is D.T @ x, as a column."""
    m, p = design.shape
    penalty = Coordinates(
        np.full(p, problem.thresholds[0]),
        np.full(p, float(problem.lambda2)),
        np.full(p, problem.positive),
    )
    W, descent = start[:, None].copy(), Descent(design, problem, correlations)
    is_optimal = working_set.solve(descent, penalty, W, AIM).is_solved
    # Dependent atoms allow many codes. LARS finds one with at most m atoms.
    return W[:, 0], is_optimal and (problem.lambda2 > 0 or int(np.count_nonzero(W)) <= m)


def _lars_on(
    design: Design, columns: Array, signal: Array, weights: Array, options: LassoOptions
) -> Array:
    atoms = design.copy_of(columns)
    if isinstance(atoms, Codes):  # One row replaces all the rows in which these atoms are zero.
        rows = np.unique(atoms.rows)
        signal = np.append(signal[rows], np.linalg.norm(np.delete(signal, rows)))
        places = np.searchsorted(rows, atoms.rows).astype(np.int32)
        atoms = Codes(atoms.values, places, atoms.starts, len(signal)).to_array().toarray("F")
    dictionary = SolverDictionary(atoms.astype(float, copy=False), is_reused=True)
    values, code = np.zeros((len(columns), 1)), np.zeros(design.shape[1])
    inputs = Inputs(signal[:, None], weights=weights[columns, None])
    cpu.encode(inputs, dictionary, options, design.threads, values)
    code[columns] = values[:, 0]
    return code


def newcomers(excess: Array, count: int) -> Array:
    """Choose at most `count` atoms, by how much they violate the optimality conditions.

    The worst violators may all be near copies of one atom. So if there are too many, half of the
    places go to an even sample of them. Such a sample leaves few violators (Clarkson, "Las Vegas
    algorithms for linear and integer programming when the dimension is small", 1995).
    """
    if count >= len(excess):
        return np.arange(len(excess))
    violators, half = np.flatnonzero(excess > 0), count // 2
    if len(violators) <= count:
        return np.argpartition(-excess, count)[:count]
    violators = violators[np.argpartition(-excess[violators], half)]
    rest = np.sort(violators[half:])
    sample = rest[np.arange(count - half) * len(rest) // (count - half)]
    return np.concatenate([violators[:half], sample])


def _by_lars(
    design: Design, problem: ElasticNets, options: LassoOptions, guess: Array, most_work: float
) -> tuple[Array, bool]:
    """Start from the support of `guess`. Return the code, and whether it is optimal.

    No atom leaves the set, so the rounds end. Under a bound, LARS checks that the bound is met.
    That does not depend on the other atoms, which only have to stay below its multiplier.
    """
    (m, p), code, work = design.shape, guess, 0.0
    weights = np.full(p, problem.thresholds[0] / options.lambda1)
    is_chosen, is_exact = (guess != 0) | (weights == 0), False
    if np.count_nonzero(is_chosen) > 2 * m:  # the descent has spread the code over similar atoms
        is_chosen = weights == 0
    while True:
        gradient = problem.gradients(design, code[None], problem.residuals(design, code[None]))
        magnitudes = problem.magnitudes(gradient[0])
        if options.mode != LassoMode.PENALTY:
            counts = is_chosen & (weights > 0)
            multiplier = np.max(magnitudes[counts] / weights[counts], initial=TINY)
            problem = problem._replace(thresholds=multiplier * weights[None])
        if is_exact and problem.violations(code[None], gradient)[0] <= 1:
            return code, True
        if is_exact and is_crowded(design, problem, code):
            return code, False
        excess = (magnitudes - problem.thresholds[0]) / np.maximum(problem.norms, TINY)
        excess[is_chosen] = -np.inf
        size = int(np.count_nonzero(code[is_chosen]))
        count = max(working_set.MIN_CANDIDATES, int(working_set.GROWTH * size))
        total = int(np.count_nonzero(is_chosen)) + count
        if total > min(LARGEST_SET * p, MAX_GRAM_SIZE) or (is_exact and not excess.max() > 0):
            return code, False
        is_chosen[newcomers(excess, count)] = True
        columns = np.flatnonzero(is_chosen)
        work += design.work + ROUND_WORK + design.gram_work(columns) + lars_work(total, size, 0)
        if work > min(_budget(design, size + count * (not is_exact)), most_work):
            return code, False
        try:
            code = _lars_on(design, columns, problem.signals[0], weights, options)
        except ArithmeticError:  # the whole problem may still have a solution that passes
            return code, False
        is_exact = True


def _with_penalty(
    design: Design, correlations: Array, problem: ElasticNets, start: Array | None
) -> tuple[Array, Array]:
    """A `Solver` for one signal. `correlations` is D.T @ x, as a column."""
    code, is_optimal = np.zeros(design.shape[1]) if start is None else start[0], False
    has_l1 = bool(problem.thresholds.any())
    if has_l1 and not is_crowded(design, problem, code):
        code, is_optimal = _by_descent(design, problem, correlations, code)
    if has_l1 and not is_optimal and not problem.has_ridge:
        options = LassoOptions(
            float(problem.thresholds.max()), problem.lambda2, positive=problem.positive
        )
        code, is_optimal = _by_lars(design, problem, options, code, np.inf)
    if not is_optimal and (problem.allows_dual or not has_l1):
        return dual_newton.solve(design, problem, problem.residuals(design, code[None]))
    return code[None], np.array([is_optimal])


def solve(
    design: Design, problem: ElasticNets, options: LassoOptions, correlations: Array | None
) -> tuple[Array, Array]:
    """Return the code as a row, and whether it is optimal. `correlations` is D.T @ x, or None."""
    code, is_optimal = np.zeros(design.shape[1]), False
    if options.mode != LassoMode.PENALTY:
        search_work = bounds.USUAL_SOLVES * SEARCH_ROUNDS * (design.work + ROUND_WORK)
        if np.all(options.lambda1):
            most_work = search_work if problem.has_ridge else np.inf
            code, is_optimal = _by_lars(design, problem, options, code, most_work)
        if is_optimal or not problem.allows_dual:
            return code[None], np.array([is_optimal])
    if correlations is None:
        correlations = design.correlate(problem.signals.T)
    solver = functools.partial(_with_penalty, design, correlations)
    if options.mode != LassoMode.PENALTY:
        return bounds.search(solver, design, problem, options.mode)
    return solver(problem, None)
