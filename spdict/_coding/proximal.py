"""The coder for any penalty that has a proximal operator on each column.

A convex problem goes to ADMM, which shares its matrix products among the signals (admm.pyx). The
solver of `fistaFlat` takes the other problems, and finishes the signals that ADMM leaves unsolved.
"""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
import scipy
from scipy import sparse

from spdict._backend.codes import Codes
from spdict._backend.cpu import Result
from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.constants.proximal import OUTCOME, Outcome, PenaltyKind
from spdict._base.types import Array, Signals
from spdict._kernels import proximal_kernels
from spdict._kernels.coding.interface import PerSignal
from spdict._kernels.proximal.interface import Penalty, ReducedSignals, Settings, Terms
from spdict._proximal import fista
from spdict._proximal.operators import prox

NO_MASK = "the coder of structTrainDL does not take a mask"


class Proximal(NamedTuple):
    """Minimises ``0.5*|x - D a|^2 + 0.5*ridge*|a|^2 + f^2 * penalty(a / f)`` for each signal x.

    The factor f makes the code of the signal ``f * x`` equal to f times that of x.
    """

    penalty: Penalty
    ridge: float
    settings: Settings
    factors: PerSignal = 1.0

    @classmethod
    def of(cls, penalty: Penalty, ridge: float, tolerance: float, accelerated: bool) -> Self:
        """A squared norm in the penalty joins the ridge, where it cannot spoil the duality gap."""
        ridge += penalty.terms.l2
        penalty = penalty._replace(terms=penalty.terms._replace(l2=0.0))
        return cls(penalty, ridge, fista.default_settings(penalty, tolerance, accelerated))

    @property
    def l1_penalty(self) -> None:
        return None

    @property
    def minimises_error(self) -> bool:
        return False

    def _solve(self, signals: Array, atoms: Array, threads: int) -> tuple[Array, int, int]:
        """Return the codes, the number that ADMM left unsolved, and the number that stay so."""
        p, n = atoms.shape[1], signals.shape[1]
        codes, is_solved = np.zeros((p, n), order="F"), np.zeros(n, bool)
        if self.penalty.is_convex and self.settings.may_change_method:
            basis, values, vectors = scipy.linalg.svd(atoms, full_matrices=False)
            targets = (signals.T @ basis).T
            unfit = np.square(signals - (targets.T @ basis.T).T).sum(axis=0) / 2
            reduced = ReducedSignals(values, np.asfortranarray(vectors), targets, unfit, self.ridge)
            proximal_kernels().admm(reduced, self.penalty, self.settings, codes, is_solved, threads)
        if not len(rest := np.flatnonzero(~is_solved)):
            return codes, 0, 0
        design, targets = atoms, signals[:, rest]
        if self.ridge:
            design = np.vstack([atoms, self.ridge**0.5 * np.eye(p)])
            targets = np.pad(targets, ((0, p), (0, 0)))
        codes[:, rest], reports = fista.solve(
            "square", targets, design, codes[:, rest], 1, self.penalty, self.settings, threads
        )
        return codes, len(rest), int(np.count_nonzero(reports[OUTCOME] != Outcome.CONVERGED))

    def encode(
        self, X: Signals, dictionary: SolverDictionary, threads: int, *, mask: Signals | None = None
    ) -> Result:
        checks.require(mask is None, NO_MASK)
        atoms = dictionary.matrix.astype(float, copy=False)
        parts, fallbacks, unconverged = [], 0, 0
        for block in checks.column_blocks((max(atoms.shape), X.shape[1])):
            factors = self.of_columns(block).factors
            signals = np.divide(dense_columns(X, block), factors, dtype=float)
            checks.finite("X", signals)
            codes, left, failed = self._solve(signals, atoms, threads)
            parts.append(Codes.of(sparse.csc_array((codes * factors).astype(dictionary.dtype))))
            fallbacks, unconverged = fallbacks + left, unconverged + failed
        return Result(Codes.side_by_side(parts), fallbacks=fallbacks, unconverged=unconverged)

    def objective(self, codes: Codes, squared_errors: Array) -> Array:
        matrix, values = codes.to_array(), np.zeros(codes.width)
        identity = Penalty(PenaltyKind.TERMS, codes.height, Terms())
        for block in checks.column_blocks(matrix.shape):
            unscaled = dense_columns(matrix, block) / self.of_columns(block).factors
            prox(unscaled, identity, 1, self.penalty, values[block])
        return np.asarray(squared_errors / 2 + self.factors**2 * values)

    def mean_objective(self, codes: Codes, squared_errors: Array) -> float:
        energy = float(np.square(codes.values, dtype=float).sum()) / codes.width
        return float(self.objective(codes, squared_errors).mean()) + self.ridge / 2 * energy

    def of_columns(self, columns: slice | Array) -> Self:
        if not isinstance(self.factors, np.ndarray):
            return self
        return self._replace(factors=self.factors[columns])

    def under_mask(self, mask: Signals) -> Self:
        raise ValueError(NO_MASK)

    def for_scaled_signals(self, factors: Array) -> Self:
        return self._replace(factors=self.factors * factors)

    def job(self) -> dict[str, object]:
        """Return what a checkpoint must know of the problem."""
        return {"penalty": self.penalty, "ridge": self.ridge, "settings": self.settings}
