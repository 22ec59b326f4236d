"""Separable dictionary learning by alternating least squares.

Problem: minimise the objective of a coder, such as |X - DA|^2 with at most L atoms per signal, over
the codes A and the factors of D = kron(D1, ..., DN), whose columns have unit norm.
Method: each iteration codes the signals, and then fits each factor in turn by least squares. A
column that no code uses is replaced by a direction from the residuals. When progress is slow, a
direction from a badly fitted signal replaces the least useful column, if that lowers the objective.
Invariant: an iteration depends only on the factors that it starts from, and on the history.
Reference: Roemer, Del Galdo and Haardt, "Tensor-based algorithms for learning multidimensional
separable dictionaries", ICASSP, 2014.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from spdict._backend.codes import Codes
from spdict._backend.kronecker import Kronecker, solver_form, synthesis
from spdict._backend.threads import in_order
from spdict._backend.unfolding import block_of, signal_blocks, unfolded, unfolded_codes
from spdict._base.columns import dense_columns, norms, unit_columns
from spdict._base.types import Array
from spdict._learning.fit import Problem
from spdict._learning.loop import Step, has_levelled_off
from spdict._learning.storage import Progress

NAME = "train_separable"
CONVERGENCE_WINDOW = 10  # a trial that leaves a local minimum may need this many attempts
# The codes do not determine a factor along an eigenvector of their normalised Gram matrix whose
# eigenvalue is below this many machine epsilons. The factor does not move in such directions.
SINGULAR_EPSILONS = 100
SLOW_PROGRESS = 0.02  # after an iteration that gains less than this fraction, a trial is worthwhile
TRIAL_SIGNALS = 8  # trials take turns among this many of the worst signals, so that they differ


def dictionary_of(progress: Progress) -> Kronecker:
    return Kronecker(*(progress.arrays[f"D{axis}"] for axis in range(len(progress.arrays))))


def _named(factors: Sequence[Array]) -> dict[str, Array]:
    return {f"D{axis}": factor for axis, factor in enumerate(factors)}


class _Fit(NamedTuple):
    """Factors and codes for the signals of a problem."""

    problem: Problem
    factors: list[Array]
    codes: Codes
    threads: int

    @property
    def shape(self) -> list[int]:
        return [len(factor) for factor in self.factors]

    def indices(self, axis: int) -> Array:
        """Return, for each entry of the codes, the column that it uses of this factor."""
        return np.unravel_index(self.codes.rows, [f.shape[1] for f in self.factors])[axis]

    def residuals(self, block: slice) -> Array:
        fit = synthesis(self.factors, block_of(self.codes, block), 1)
        return np.asarray(np.subtract(dense_columns(self.problem.signals, block), fit, out=fit))

    def errors(self) -> Array:
        blocks = signal_blocks(self.factors, self.codes.width)
        parts = in_order(lambda block: norms(self.residuals(block)), blocks, self.threads)
        return np.asarray(np.concatenate(list(parts)) ** 2)

    def refitted(self, axis: int) -> tuple[Array, Array]:
        """Return the least-squares factor of this axis, and which of its columns the codes use.

        The normal equations give the change of the factor, so their rounding shrinks with it.
        """

        def products(block: slice) -> Array:
            Z = unfolded_codes(self.factors, block_of(self.codes, block), axis)
            return np.vstack([Z @ Z.T, unfolded(self.residuals(block), self.shape, axis) @ Z.T])

        m, p = self.factors[axis].shape
        blocks = signal_blocks(self.factors, self.codes.width)
        sums = sum(in_order(products, blocks, self.threads), np.zeros((p + m, p)))
        is_used = sums.diagonal() > 0
        scales = 1 / np.sqrt(np.where(is_used, sums.diagonal(), np.inf))
        noise = SINGULAR_EPSILONS * float(np.finfo(self.codes.values.dtype).eps)
        inverse = scipy.linalg.pinvh(scales[:, None] * sums[:p] * scales, atol=noise, rtol=0)
        return self.factors[axis] + (sums[p:] * scales) @ inverse * scales, is_used

    def with_unit_factor(self, axis: int, factor: Array) -> _Fit:
        """Replace a factor. The norms of its columns move into the codes."""
        dtype, lengths = self.codes.values.dtype, norms(factor)[self.indices(axis)]
        factors = [*self.factors[:axis], unit_columns(factor, dtype), *self.factors[axis + 1 :]]
        codes = self.codes.with_values(self.codes.values * lengths.astype(dtype))
        return self._replace(factors=factors, codes=codes)

    def objective(self) -> float:
        return self.problem.coder.mean_objective(self.codes, self.errors())

    def replaced(self, axis: int, columns: Array, blocks: Iterable[Array]) -> Array:
        """Replace each of these columns by the main direction of one block along this axis."""
        factor = self.factors[axis].copy(order="F")
        for column, block in zip(columns, blocks, strict=False):
            if (fibres := unfolded(block, self.shape, axis)).any():
                factor[:, column] = scipy.linalg.svd(fibres, full_matrices=False)[0][:, 0]
        return factor

    def revived(self, axis: int, unused: Array, errors: Array) -> Array:
        """Take the unused columns of a factor from the residuals of the worst signals."""
        worst = np.argsort(-errors, kind="stable")[: len(unused)]
        return self.replaced(axis, unused, (self.residuals(slice(i, i + 1)) for i in worst))

    def least_useful(self, axis: int) -> Array:
        """Return the column for which its nearest neighbour could stand in with the least error."""
        factor = self.factors[axis]
        energies = np.bincount(self.indices(axis), self.codes.values**2, factor.shape[1])
        cosines = factor.T @ factor - np.eye(factor.shape[1])
        return np.array([np.argmin(energies * (1 - np.max(cosines**2, axis=0)))])


def _coded(problem: Problem, factors: Sequence[Array], threads: int) -> _Fit:
    D = Kronecker(*factors)
    return _Fit(problem, list(factors), problem.encode(solver_form(D, D.dtype), threads), threads)


def _after_trial(fit: _Fit, attempt: int) -> _Fit:
    """Try to leave a local minimum, by replacing the least useful column of one factor."""
    rank, axis = divmod(attempt, len(fit.factors))
    errors, factors = fit.errors(), list(fit.factors)
    chosen = np.argsort(-errors, kind="stable")[[rank % min(TRIAL_SIGNALS, len(errors))]]
    signal = dense_columns(fit.problem.signals, chosen)
    factors[axis] = fit.replaced(axis, fit.least_useful(axis), [signal])
    trial = _coded(fit.problem, factors, fit.threads)
    return trial if trial.objective() < fit.problem.coder.mean_objective(fit.codes, errors) else fit


class SeparableLearner:
    name = NAME

    def __init__(
        self, problem: Problem, factors: Sequence[Array], tolerance: float | None, threads: int
    ) -> None:
        self.problem, self.first_factors = problem, factors
        self.tolerance, self.threads = tolerance, threads

    def dictionary(self, progress: Progress) -> Any:
        return dictionary_of(progress)

    def start(self) -> Progress:
        return Progress(_named(self.first_factors))

    def resume(self, progress: Progress) -> None:
        """A step needs only the factors."""

    def step(self, progress: Progress) -> Step | None:
        objectives = progress.history.get("objective", [])
        if has_levelled_off(objectives, CONVERGENCE_WINDOW, self.tolerance):
            return None
        fit, unused = _coded(self.problem, dictionary_of(progress).factors, self.threads), []
        if len(objectives) > 1 and objectives[-1] > (1 - SLOW_PROGRESS) * objectives[-2]:
            fit = _after_trial(fit, progress.iteration)
        for axis in range(len(fit.factors)):
            factor, is_used = fit.refitted(axis)
            fit = fit.with_unit_factor(axis, factor)
            unused.append(np.flatnonzero(~is_used))
        errors = fit.errors()
        figures = {
            "objective": self.problem.coder.mean_objective(fit.codes, errors),
            "error": float(errors.mean()),
            "atoms": len(fit.codes.values) / fit.codes.width,
        }
        return Step(_named([fit.revived(*pair, errors) for pair in enumerate(unused)]), figures)
