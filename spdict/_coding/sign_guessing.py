"""Dense elastic-net codes: guess the signs, and then solve exactly.

If the signs s and so the support S are known, the code solves the linear system

    (D[:, S].T @ D[:, S] + lambda2 * I) @ a = D[:, S].T @ x - lambda1 * s.

FISTA guesses the signs of a block of signals at once, with matrix products in float32. The system is
then solved in float64. If the code fails the optimality check, the atoms with a wrong sign leave,
those that violate the conditions enter, and it is solved again. That is the primal-dual active-set
method. It converges only from a good guess, so FISTA resumes if a few solves are not enough.

Beck and Teboulle, "A fast iterative shrinkage-thresholding algorithm for linear inverse problems",
2009. Hintermueller, Ito and Kunisch, "The primal-dual active set strategy as a semismooth Newton
method", 2002.
"""

from __future__ import annotations

import math

import numpy as np
import scipy

from spdict._base.types import Array
from spdict._coding.elastic_net import TINY, ElasticNets
from spdict._proximal.design import BLAS_SPEEDUP, CALL_WORK
from spdict._proximal.separable import factor_work, submatrix

SIGNALS_PER_BLOCK = 48  # With this many, the products of matrices run at almost their full speed.
POWER_STEPS = 8  # These find the largest eigenvalue to about 10%,
CURVATURE_MARGIN = 1.1  # and they always find too little.
STEPS_PER_ROOT = 5  # A guess takes this many steps, times the root of the condition number.
ENTRY_WORK = 6  # Beside its products, a step costs this for each coefficient.
GUESSES = 3  # After these, a signal is left to LARS.
SOLVES_PER_GUESS = 4
USUAL_SOLVES = 1.5
SMALLEST_RIDGE = 1e-12  # This only keeps the condition number finite.


def guess_steps(condition: float) -> int:
    return math.ceil(STEPS_PER_ROOT * math.sqrt(condition))


def work_per_signal(m: int, p: int, count: int, condition: float, size: float) -> float:
    """Return the expected cost of a code with `size` atoms, in a call on `count` signals."""
    width, order = min(count, SIGNALS_PER_BLOCK), int(min(size, m))
    step = m * p * (1 / BLAS_SPEEDUP + 1 / width) + ENTRY_WORK * p + CALL_WORK / width
    solve = factor_work(order) + m * size * (1 + order / 2 / BLAS_SPEEDUP)
    return guess_steps(condition) * step + USUAL_SOLVES * solve


class SignGuesser:
    """What the method derives from a dense dictionary and lambda2 > 0. It never changes."""

    def __init__(self, matrix: Array, lambda2: float, norms: Array) -> None:
        self.atoms, self.lambda2 = np.asarray(matrix.T, float), lambda2  # one atom per row
        # FISTA sees atoms of unit norm, which helps its convergence and keeps float32 in range.
        self.units = np.empty(self.atoms.shape, np.float32)
        np.divide(self.atoms, norms[:, None], out=self.units, casting="same_kind")
        self.ridges = (lambda2 / norms**2).astype(np.float32)
        vector = np.random.default_rng(0).standard_normal(len(norms), np.float32)
        for _ in range(POWER_STEPS):
            vector /= np.linalg.norm(vector)
            vector = self.units @ (vector @ self.units) + self.ridges * vector
        self.curvature = CURVATURE_MARGIN * float(np.linalg.norm(vector))
        self.condition = self.curvature / max(float(self.ridges.min()), SMALLEST_RIDGE)

    def _guess(self, problems: ElasticNets, start: Array) -> Array:
        """Run FISTA with the constant momentum that suits a strongly convex problem."""
        scales = np.maximum(np.linalg.norm(problems.signals, axis=1, keepdims=True), TINY)
        signals = (problems.signals / scales).astype(np.float32)
        upper = (problems.thresholds / scales / problems.norms / self.curvature).astype(np.float32)
        lower = np.float32(-np.inf) if problems.positive else -upper
        codes = (start * problems.norms / scales).astype(np.float32)
        point, momentum = codes.copy(), 1 - 2 / (math.sqrt(self.condition) + 1)
        decay, spare = 1 - self.ridges / self.curvature, np.empty_like(codes)
        for _ in range(guess_steps(self.condition)):
            residuals = (signals - point @ self.units) / self.curvature
            point *= decay
            point += np.matmul(residuals, self.units.T, out=spare)
            point -= np.minimum(np.maximum(point, lower, out=spare), upper, out=spare)
            codes -= point
            codes *= -momentum
            codes += point
            codes, point = point, codes
        return np.asarray(codes * scales / problems.norms)

    def _solve_system(self, support: Array, right_side: Array, gram: Array | None) -> Array:
        """A support with more atoms than rows has a smaller system, by the Woodbury identity."""
        k, m = len(support), self.atoms.shape[1]
        if gram is not None and k**3 <= m**2 * (m + 3 * k):
            return self._solve_shifted(submatrix(gram, support), right_side)
        atoms = self.atoms[support]
        if k <= m:
            return self._solve_shifted((atoms @ atoms.T).T, right_side)
        fit = self._solve_shifted((atoms.T @ atoms).T, right_side @ atoms)
        return np.asarray((right_side - atoms @ fit) / self.lambda2)

    def _solve_shifted(self, matrix: Array, right_side: Array) -> Array:
        """If the factorisation fails, the result is wrong, and the optimality check finds that."""
        np.einsum("ii->i", matrix)[:] += self.lambda2
        return np.asarray(scipy.linalg.lapack.dposv(matrix, right_side, lower=1, overwrite_a=1)[1])

    def _finish(self, problems: ElasticNets, signs: Array, gram: Array | None) -> tuple[Array, Array]:
        """Run the primal-dual active-set method. Return the codes, and which of them are optimal."""
        codes, is_optimal = np.zeros(signs.shape), np.zeros(len(signs), bool)
        correlations, rows = problems.signals @ self.atoms.T, np.arange(len(signs))
        for _ in range(SOLVES_PER_GUESS):
            part, new = problems.of_rows(rows), np.zeros(signs.shape)
            for code, right_side, sign in zip(
                new, correlations[rows] - part.thresholds * signs, signs, strict=True
            ):
                if len(support := np.flatnonzero(sign)):
                    code[support] = self._solve_system(support, right_side[support], gram)
            gradients = (part.signals - new @ self.atoms) @ self.atoms.T - self.lambda2 * new
            codes[rows], is_optimal[rows] = new, part.violations(new, gradients) <= 1
            enters = (signs == 0) & (part.magnitudes(gradients) > part.thresholds)
            signs = np.where(enters, np.sign(gradients), signs * (signs * new > 0))
            signs, rows = signs[~is_optimal[rows]], rows[~is_optimal[rows]]
            if not len(rows):
                break
        return codes, is_optimal

    def solve(self, problems: ElasticNets, gram: Array | None) -> tuple[Array, Array]:
        """Return the codes, and which of them are optimal. `gram` is D.T @ D, if it is stored."""
        rows = np.arange(len(problems.signals))
        codes, guesses = np.zeros((2, len(rows), len(self.atoms)))
        is_optimal = np.zeros(len(rows), bool)
        for _ in range(GUESSES):
            part = problems.of_rows(rows)
            guesses[rows] = self._guess(part, guesses[rows])
            codes[rows], is_optimal[rows] = self._finish(part, np.sign(guesses[rows]), gram)
            if not len(rows := np.flatnonzero(~is_optimal)):
                break
        return codes, is_optimal
