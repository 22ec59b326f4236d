"""The coding step that the learners share: signals with their coder, their codes, and the sums."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes, product
from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._base.columns import dense_columns, is_sparse, norms, selected
from spdict._base.types import Array, Signals
from spdict._coding.coders import Coder, Lasso
from spdict._kernels import kernels


class Problem(NamedTuple):
    """Signals, and a coder whose limits are already scaled for their mask.

    The signals are column-major or sparse. Their type may be narrower than that of the atoms.
    A sparse mask has the same stored entries as the signals.
    """

    signals: Signals
    coder: Coder
    mask: Any = None

    def of_columns(self, columns: slice | Array) -> Problem:
        def take(matrix: Signals) -> Signals:
            return checks.column_major(selected(matrix, columns), matrix.dtype)

        mask = None if self.mask is None else take(self.mask)
        return Problem(take(self.signals), self.coder.of_columns(columns), mask)

    def encode(self, dictionary: SolverDictionary, threads: int) -> Codes:
        return self.coder.encode(self.signals, dictionary, threads, mask=self.mask).codes

    def evaluate(self, atoms: Array, codes: Codes, threads: int) -> Fit:
        return self._fit(SolverDictionary(atoms), codes, threads)

    def solve(self, dictionary: SolverDictionary, threads: int) -> Fit:
        return self._fit(dictionary, self.encode(dictionary, threads), threads)

    def _fit(self, dictionary: SolverDictionary, codes: Codes, threads: int) -> Fit:
        if isinstance(self.signals, np.ndarray):
            errors = cpu.squared_errors(self.signals, dictionary.matrix, codes, threads, self.mask)
        elif is_sparse(self.mask):
            residuals = cpu.observed_residuals(self.signals, dictionary.matrix, codes, threads)
            errors = norms(residuals) ** 2
        elif self.mask is not None:
            matrix: Any = codes.to_array()
            errors = np.empty(codes.width)
            for block in checks.column_blocks(self.mask.shape):
                part = self._replace(
                    signals=dense_columns(self.signals, block), mask=self.mask[:, block]
                )
                errors[block] = part._fit(dictionary, Codes.of(matrix[:, block]), threads).errors
        else:
            lambda2 = self.coder.lambda2 if isinstance(self.coder, Lasso) else 0.0
            errors = cpu.sparse_errors(self.signals, dictionary, codes, threads, lambda2)
        return Fit(self, dictionary.matrix, codes, errors)


class Fit(NamedTuple):
    """Atoms and codes for a problem, with the squared error of each signal."""

    problem: Problem
    atoms: Array
    codes: Codes
    errors: Array

    def costs(self) -> Array:
        """Return the objective of each signal, without any ridge term."""
        return self.problem.coder.objective(self.codes, self.errors)

    def mean_cost(self) -> float:
        return self.problem.coder.mean_objective(self.codes, self.errors)

    def filled(self, chosen: Array | None, threads: int = 1) -> Signals:
        """Return some signals, or all. Their hidden entries are filled in with the fit."""
        (signals, _, mask), columns = self.problem, slice(None) if chosen is None else chosen
        if mask is None:
            return selected(signals, columns)
        codes: Any = self.codes
        if chosen is not None:
            codes = Codes.of(codes.to_array()[:, chosen])
        fit = product(self.atoms, codes, threads)
        np.copyto(fit, dense_columns(signals, columns), where=dense_columns(mask, columns))
        return fit

    def add_to(self, sums: Sums, weight: float, threads: int) -> None:
        """Add the weighted products of these codes to `sums`.

        Hidden entries are filled in with the fit. This gives an upper bound on the masked error,
        which the ordinary update of the atoms can lower.
        """
        (signals, _, mask), by_atom = self.problem, self.codes.transposed()
        if is_sparse(mask) and is_sparse(signals):  # the filled signals are D A plus the residuals
            signals = cpu.observed_residuals(signals, self.atoms, self.codes, threads)
            sums.B[...] += (self.codes.outer(by_atom, weight) @ self.atoms.T).T
        elif mask is not None:
            signals = self.filled(None, threads)
        kernels(signals.dtype).add_outer(sums.A, weight, self.codes, by_atom, threads)
        product(signals, by_atom, threads, weight=weight, base=sums.B, out=sums.B)


class Sums(NamedTuple):
    """The sufficient statistics for an update of the atoms. Both matrices are column-major."""

    A: Array  # the sum of a @ a.T over the codes a
    B: Array  # the sum of x @ a.T over the signals x

    @classmethod
    def zeros_for(cls, atoms: Array) -> Sums:
        (m, p), dtype = atoms.shape, atoms.dtype
        return cls(np.zeros((p, p), dtype, order="F"), np.zeros((m, p), dtype, order="F"))

    def mixed(self, weight: float, other: Sums, other_weight: float, threads: int) -> Sums:
        """Return weight * self + other_weight * other, in new arrays."""
        mix = kernels(self.A.dtype).mix
        return Sums(
            mix(self.A, weight, other.A, other_weight, threads),
            mix(self.B, weight, other.B, other_weight, threads),
        )

    def of_atoms(self, atoms: slice) -> Sums:
        """Return views of the columns of some atoms."""
        return Sums(self.A[:, atoms], self.B[:, atoms])
