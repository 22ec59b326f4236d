"""Dense elastic-net codes: guess the signs, and then solve exactly.

If the signs s and so the support S are known, the code solves the linear system

    (D[:, S].T @ D[:, S] + lambda2 * I) @ a = D[:, S].T @ x - lambda1 * s.

FISTA guesses the signs of a block of signals at once, with matrix products in float32. Each round
then computes the gradient in float64, and checks the optimality conditions. Atoms with a wrong sign
leave, those that violate the conditions enter, and the system is solved for a correction of the
code. That is the primal-dual active-set method. It converges only from a good guess, so FISTA
resumes if a few rounds are not enough.

Beck and Teboulle, "A fast iterative shrinkage-thresholding algorithm for linear inverse problems",
2009. Hintermueller, Ito and Kunisch, "The primal-dual active set strategy as a semismooth Newton
method", 2002.
"""

from __future__ import annotations

import math

import numpy as np
import scipy

from spdict._backend.dictionary import ATOMS_PER_SIGNAL
from spdict._base.checks import FLOAT32
from spdict._base.types import Array
from spdict._coding import conjugate_gradients
from spdict._coding.elastic_net import ElasticNets
from spdict._proximal.design import BLAS_SPEEDUP, CALL_WORK, Design
from spdict._proximal.quadratic import MAX_GRAM_SIZE
from spdict._proximal.separable import MAX_FACTOR_SIZE, factor_work

SIGNALS_PER_BLOCK = 48  # With this many, the products of matrices run at almost their full speed.
POWER_STEPS = 8  # These find the largest eigenvalue to about 10%,
CURVATURE_MARGIN = 1.1  # and they always find too little.
LARGEST_CONDITION = 1e5  # Above this, float32 has too few digits for a guess.
# These three are numbers of steps, in units of the square root of the condition number.
FIRST_STEPS = 2
GUESS_STEPS = 7
CONJUGATE_STEPS = 6  # usually enough for all the corrections of a code, and the limit for one
REDUCTION = 1e-4  # Conjugate gradients in float32 lower the residual reliably by this factor.
AIM = 0.1  # The rounds end at this fraction of the tolerance, or else at their limit.
GUESSES = 3  # After these, a signal is left to LARS.
ROUNDS_PER_GUESS = 6
USUAL_FACTORISATIONS = 1.3  # The first guess is usually right.
ATOMS_PER_FACTOR = 12  # A stored Gram matrix saves a factorisation the cost of this many columns.
WIDE = 1.4  # Above this many atoms per row, a system with one unknown per row is cheaper.
ENTRY_WORK = 8  # Beside its products, a step costs this for each coefficient.
CHECK_STEPS = 25  # The checks of a code cost as much as this many steps without a Gram matrix.
SET_UP_PASSES = 30  # The copy of D in float32 and the power method cost this many passes over D.


def _stores_gram(m: int, p: int, count: int) -> bool:
    """Whether D.T @ D is worth its cost. For many atoms, it only helps the factorisations."""
    return p <= min(MAX_GRAM_SIZE, count * (ATOMS_PER_SIGNAL if p <= 2 * m else ATOMS_PER_FACTOR))


def _step_work(m: int, p: int, count: int, has_gram: bool) -> float:
    width = min(count, SIGNALS_PER_BLOCK)
    return (
        p * (min(p / 2, m) if has_gram else m) * (1 / BLAS_SPEEDUP + 1 / width)
        + ENTRY_WORK * p
        + CALL_WORK / width
    )


def _cholesky_work(m: int, size: int, has_gram: bool) -> float:
    order = size if size <= m * WIDE else m
    matrix = (
        size * size if has_gram and size <= m * WIDE else m * size * (2 + order / 2 / BLAS_SPEEDUP)
    )
    return USUAL_FACTORISATIONS * (factor_work(order) + matrix)


def work_per_signal(m: int, p: int, count: int, condition: float, size: int) -> float:
    """Return the expected cost of a code with `size` atoms, in a call on `count` signals."""
    has_gram = _stores_gram(m, p, count)
    step, root = _step_work(m, p, count, has_gram), math.sqrt(condition)
    solves = min(CONJUGATE_STEPS * root * step, _cholesky_work(m, size, has_gram))
    checks = CHECK_STEPS * _step_work(m, p, count, False)
    set_up = m * p * (SET_UP_PASSES + has_gram * p / 2 / BLAS_SPEEDUP)
    return (FIRST_STEPS + GUESS_STEPS) * root * step + solves + checks + set_up / count


class SignGuesser:
    """What the method derives from a dense dictionary and lambda2 > 0.

    The iterations see atoms of unit norm, which helps them to converge and keeps float32 in range.
    """

    def __init__(self, design: Design, lambda2: float, norms: Array, count: int) -> None:
        self.atoms, self.lambda2, self.norms = np.asarray(design.matrix, float).T, lambda2, norms
        m, p = design.shape
        self.units = np.empty(self.atoms.shape, np.float32)
        np.divide(self.atoms, norms[:, None], out=self.units, casting="same_kind")
        self.ridges = (lambda2 / norms**2).astype(np.float32)
        self.gram: Array | None = None
        self.hessian: Array | None = None
        if _stores_gram(m, p, count):
            self.gram = design.gram(np.arange(p, dtype=np.int64)).T
        if self.gram is not None and p <= 2 * m:
            self.hessian = (self.gram / norms / norms[:, None]).astype(np.float32)
            np.einsum("ii->i", self.hessian)[:] += self.ridges
        self.curvature = self._curvature_on(np.ones(len(norms), bool))
        self.least_curvature = lambda2 / float(norms.max()) ** 2
        self.condition = self.curvature / self.least_curvature

    def _curvature_on(self, is_used: Array) -> float:
        """Estimate the largest eigenvalue of the Hessian on some atoms, by the power method."""
        vector = np.random.default_rng(0).standard_normal((1, len(is_used)), np.float32)
        for _ in range(POWER_STEPS):
            vector = self._times_hessian(vector / np.linalg.norm(vector)) * is_used
        return CURVATURE_MARGIN * float(np.linalg.norm(vector))

    def _times_hessian(self, rows: Array) -> Array:
        if self.hessian is not None:
            return np.asarray(rows @ self.hessian)
        product: Array = (rows @ self.units) @ self.units.T
        product += rows * self.ridges
        return product

    def _guess(
        self, problems: ElasticNets, correlations: Array, start: Array, curvature: float, steps: int
    ) -> Array:
        """Run FISTA with the constant momentum that suits a strongly convex problem."""
        scales = conjugate_gradients.row_scales(problems.signals)
        root = math.sqrt(curvature / self.least_curvature)
        targets = (correlations / scales / self.norms).astype(np.float32)
        upper = (problems.thresholds / scales / self.norms / curvature).astype(np.float32)
        lower = np.float32(-np.inf) if problems.positive else -upper
        codes = (start * self.norms / scales).astype(np.float32)
        point = codes.copy()
        for _ in range(math.ceil(steps * root)):
            step = self._times_hessian(point)
            step -= targets
            step *= 1 / curvature
            point -= step
            point -= np.minimum(np.maximum(point, lower, out=step), upper, out=step)
            codes -= point
            codes *= (1 - root) / (1 + root)
            codes += point
            codes, point = point, codes
        return np.asarray(codes * scales / self.norms)

    def _by_conjugate_gradients(self, is_used: Array, right_sides: Array) -> Array:
        """Solve the systems of all rows at once, to the accuracy of float32."""
        mask = is_used.astype(np.float32)

        def times_systems(rows: Array) -> Array:
            product = self._times_hessian(rows)
            product *= mask
            return product

        steps = math.ceil(CONJUGATE_STEPS * math.sqrt(self.condition))
        solutions = conjugate_gradients.solve(
            times_systems, right_sides / self.norms, REDUCTION, steps, FLOAT32
        )
        return np.asarray(solutions / self.norms)

    def _by_cholesky(self, is_used: Array, right_sides: Array) -> Array:
        """A wide support has a smaller system, by the Woodbury identity."""
        solutions = np.zeros_like(right_sides)
        for i in np.flatnonzero(is_used.any(axis=1)):
            support = np.flatnonzero(is_used[i])
            side, is_wide = right_sides[i, support], len(support) > WIDE * self.atoms.shape[1]
            if self.gram is not None and not is_wide:
                solutions[i, support] = self._solve(self.gram[support].take(support, 1), side)
                continue
            atoms = self.atoms[support]
            if is_wide:
                fit = self._solve(atoms.T @ atoms, side @ atoms)
                solutions[i, support] = (side - atoms @ fit) / self.lambda2
            else:
                solutions[i, support] = self._solve(atoms @ atoms.T, side)
        return solutions

    def _solve(self, gram: Array, right_side: Array) -> Array:
        np.einsum("ii->i", gram)[:] += self.lambda2
        return np.asarray(scipy.linalg.lapack.dposv(gram.T, right_side, lower=1, overwrite_a=1)[1])

    def _corrections(self, is_used: Array, right_sides: Array) -> Array:
        (p, m), count = self.atoms.shape, len(is_used)
        size, has_gram = int(np.count_nonzero(is_used)) // count, self.gram is not None
        iterating = CONJUGATE_STEPS * math.sqrt(self.condition) * _step_work(m, p, count, has_gram)
        if min(size, m) > MAX_FACTOR_SIZE or iterating < _cholesky_work(m, size, has_gram):
            return self._by_conjugate_gradients(is_used, right_sides)
        return self._by_cholesky(is_used, right_sides)

    def _gradients(self, correlations: Array, codes: Array) -> Array:
        fits = codes @ self.atoms @ self.atoms.T if self.hessian is None else codes @ self.gram
        return np.asarray(correlations - fits - self.lambda2 * codes)

    def _finish(
        self, problems: ElasticNets, correlations: Array, guesses: Array
    ) -> tuple[Array, Array]:
        """Run the primal-dual active-set method. Return the codes, and which are optimal."""
        codes, violations = guesses.copy(), np.full(len(guesses), np.inf)
        rows, signs, new = np.arange(len(codes)), np.sign(guesses), guesses
        gradients = self._gradients(correlations, new)
        for _ in range(ROUNDS_PER_GUESS):
            enters = (signs == 0) & (problems.magnitudes(gradients) > problems.thresholds)
            signs = signs + enters * np.sign(gradients)
            is_used = signs != 0
            errors = (gradients - problems.thresholds * signs) * is_used
            new = new + self._corrections(is_used, errors)
            signs *= signs * new > 0
            new *= signs != 0
            gradients = self._gradients(correlations[rows], new)
            codes[rows], violations[rows] = new, problems.violations(new, gradients)
            if not len(left := np.flatnonzero(violations[rows] > AIM)):
                break
            rows, problems = rows[left], problems.of_rows(left)
            signs, new, gradients = signs[left], new[left], gradients[left]
        return codes, violations <= 1

    def solve(self, problems: ElasticNets, start: Array | None) -> tuple[Array, Array]:
        """Return the codes, and which of them are optimal."""
        correlations = problems.signals @ self.atoms.T
        codes = np.zeros(correlations.shape)
        start = codes if start is None else start
        guesses = self._guess(problems, correlations, start, self.curvature, FIRST_STEPS)
        # The supports have roughly formed, and the lower curvature on them allows longer steps.
        largest = guesses[np.count_nonzero(guesses, axis=1).argmax()]
        curvature = self._curvature_on(largest != 0)
        curvature = (
            curvature if self.least_curvature < curvature < self.curvature else self.curvature
        )
        rows, is_optimal = np.arange(len(codes)), np.zeros(len(codes), bool)
        for _ in range(GUESSES):
            part = problems.of_rows(rows)
            guess = self._guess(part, correlations[rows], guesses[rows], curvature, GUESS_STEPS)
            codes[rows], is_optimal[rows] = self._finish(part, correlations[rows], guess)
            if curvature == self.curvature:  # with longer steps, FISTA may have diverged
                guesses[rows] = guess
            curvature, rows = self.curvature, np.flatnonzero(~is_optimal)
            if not len(rows):
                break
        return codes, is_optimal
