"""The parts of a step whose cost must follow the non-zeros if the signals are sparse."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from spdict._backend.codes import Codes, product
from spdict._base import checks
from spdict._base.columns import cheapest_form, scaled
from spdict._base.types import Array, CscArray, DType, Signals
from spdict._kernels import kernels


def working_form(signals: Signals, dtype: DType) -> Signals:
    """Return a column-major array, or a sparse matrix if that saves time."""
    return checks.column_major(cheapest_form(signals), dtype)


def entries_per_signal(signals: Signals) -> int:
    """Return the mean number of stored entries, rounded up."""
    return max(-(-int(signals.size) // max(signals.shape[1], 1)), 1)


def blocks_of(signals: Signals, height: int = 1) -> list[slice]:
    """Divide the columns so that neither a block nor `height` numbers per column take much room."""
    return checks.column_blocks((max(entries_per_signal(signals), height), signals.shape[1]))


def at_codes(W: Array, signals: CscArray, codes: Codes) -> Array:
    """Return the entries of W.T @ signals at the non-zeros of the codes."""
    return np.asarray(signals.T @ W, W.dtype)[codes.columns, codes.rows]


def bilinear_forms(W: Array, signals: CscArray, codes: Codes) -> Array:
    """Return x.T @ form @ a for each signal x and its code a. W stacks one form per output."""
    terms = (at_codes(form, signals, codes) for form in np.split(W, len(W) // signals.shape[0]))
    return np.array([codes.column_sums(codes.values * term) for term in terms])


def outer_products(slopes: Array, signals: CscArray) -> CscArray:
    """Return the matrix whose columns are kron(slopes[:, i], signals[:, i])."""
    return sparse.vstack([scaled(signals, row, signals.dtype) for row in slopes], format="csc")


def add_residual_product(
    signals: CscArray,
    atoms: Array,
    left: Codes,
    mixing: Any,
    weight: float,
    out: Array,
    threads: int,
) -> None:
    """Add weight * (signals @ left.T - atoms @ mixing) to `out`, for a sparse p x p `mixing`."""
    product(signals, left.transposed(), threads, weight=weight, base=out, out=out)
    product(atoms, Codes.of(mixing.tocsc()), threads, weight=-weight, base=out, out=out)


class SparseBackward(NamedTuple):
    """The gradient in the atoms as X @ beta.T - D @ (A @ beta.T + beta @ A.T).

    This equals the formula of `Backward`, but it needs no residuals, which would be dense.
    """

    signals: CscArray
    atoms: Array
    codes: Codes
    beta: Codes
    threads: int

    @classmethod
    def of(
        cls,
        signals: CscArray,
        atoms: Array,
        codes: Codes,
        code_gradient: Array,
        lambda2: float,
        factors: Array | None,
        threads: int,
    ) -> SparseBackward:
        right_sides = codes.with_values(code_gradient)
        beta = kernels(atoms.dtype).solve_on_supports(atoms, lambda2, right_sides, factors, threads)
        return cls(signals, atoms, codes, codes.with_values(beta), threads)

    @property
    def codes_by_atom(self) -> Codes:
        return self.codes.transposed()

    @property
    def signal_gradient(self) -> Array:
        return product(self.atoms, self.beta, self.threads)

    def add_atom_gradient(self, base: Array, weight: float, out: Array) -> None:
        out[...] = base
        half = self.codes.to_array() @ self.beta.to_array().T
        add_residual_product(
            self.signals, self.atoms, self.beta, half + half.T, weight, out, self.threads
        )
