"""The gradient of a loss through the solution of the lasso, on the CPU.

On the support S of a code a, the optimality condition is D[:, S].T @ (x - D @ a) - lambda2 * a[S] =
lambda1 * sign(a[S]). Differentiate it, and let beta solve (D[:, S].T @ D[:, S] + lambda2 * I) @
beta[S] = (the gradient in a[S]), with zeros outside S. Then the gradient in X is D @ beta, and the
gradient in D is (X - D @ A) @ beta.T - D @ beta @ A.T.

Reference: Mairal, Bach and Ponce, "Task-driven dictionary learning", 2012.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from spdict._backend.codes import Codes, product
from spdict._backend.dictionary import stored_atoms
from spdict._backend.kronecker import Kronecker
from spdict._backend.threads import SerialBlas
from spdict._base import checks
from spdict._base.columns import dense_columns, observed_entries
from spdict._base.types import Array, DType, Signals
from spdict._kernels import kernels

NAMES = "X", "D", "A", "grad_A"


def _used_part(atoms: Any, codes: Codes) -> tuple[Array, Codes]:
    """Return dense atoms, and the codes in them. A sparse D loses unused columns and rows."""
    if isinstance(atoms, np.ndarray):
        return atoms, codes
    used = np.union1d(codes.rows, 0)  # the kernels need at least one atom and one row
    atoms = atoms[:, used]
    places = np.searchsorted(used, codes.rows).astype(np.int32)
    part = atoms[np.union1d(atoms.indices, 0)].toarray(order="F")
    return part, codes._replace(rows=places, height=len(used))


class Backward(NamedTuple):
    """A batch of signals with their codes and beta, from which both gradients follow."""

    signals: Signals
    atoms: Signals
    codes: Codes
    beta: Codes
    threads: int

    @classmethod
    def of(
        cls,
        signals: Signals,
        atoms: Signals,
        codes: Codes,
        code_gradient: Array,
        lambda2: float,
        factors: Array | None,
        threads: int,
    ) -> Backward:
        """Solve for beta. `code_gradient` has one value per non-zero entry of the codes.

        `factors` may hold the inverse Cholesky factors that the coder ended with, for reuse.
        """
        used, sides = _used_part(atoms, codes.with_values(code_gradient))
        beta = kernels(atoms.dtype).solve_on_supports(used, lambda2, sides, factors, threads)
        return cls(signals, atoms, codes, codes.with_values(beta), threads)

    @property
    def signal_gradient(self) -> Array:
        return product(self.atoms, self.beta, self.threads)

    def add_atom_gradient(self, base: Array, weight: float, out: Array) -> None:
        """Set `out` to base + weight * (the gradient in the atoms)."""
        signals, atoms, codes, beta, threads = self
        if isinstance(signals, np.ndarray) and isinstance(atoms, np.ndarray):
            kernels(atoms.dtype).add_atom_gradient(
                out, base, weight, signals, atoms, codes, beta.values, threads
            )
            return
        # Without the dense residuals, this is X @ beta.T - D @ (A @ beta.T + beta @ A.T).
        half = codes.to_array() @ beta.to_array().T
        mixing = Codes.of(sparse.csc_array(half + half.T))
        product(atoms, mixing, threads, weight=-weight, base=base, out=out)
        product(signals, beta.transposed(), threads, weight=weight, base=out, out=out)


def checked_matrices(
    X: object, D: object, A: object, grad_A: object
) -> tuple[Signals, Signals, Signals, Signals]:
    signals = checks.signals("X", X)
    stored: Any = D if isinstance(D, Kronecker) else stored_atoms(D)
    atoms = checks.fitting_atoms("D", stored, signals.shape[0], "X", signals.shape[1])
    codes, gradients = checks.signals("A", A), checks.signals("grad_A", grad_A)
    shape = atoms.shape[1], signals.shape[1]
    for name, given in (("A", codes.shape), ("grad_A", gradients.shape)):
        checks.require(given == shape, f"{name} must have shape {shape}, not {given}")
    return signals, atoms, codes, gradients


def on_support(codes: Any, gradients: Any, dtype: DType) -> tuple[Codes, Array]:
    """Return the non-zero entries of the codes, and the gradient in each of them."""
    matrix = sparse.csc_array(codes, dtype=dtype, copy=True)
    matrix.sum_duplicates()
    values, support = observed_entries(gradients, matrix, dtype)
    return Codes.of(support), values.data


def lasso_grad(given: tuple[object, ...], lambda2: float, threads: int) -> tuple[Array, Array]:
    """Return the gradients in X and D. `given` holds the user's X, D, A and grad_A."""
    all_signals, atoms, all_codes, all_gradients = matrices = checked_matrices(*given)
    for name, matrix in zip(NAMES, matrices, strict=True):
        checks.finite(name, matrix)
    dtype = checks.precision(*matrices)
    atoms = (
        np.asfortranarray(atoms, dtype) if isinstance(atoms, np.ndarray) else atoms.astype(dtype)
    )

    signal_gradient = np.empty(all_signals.shape, dtype, order="F")
    atom_gradient = np.zeros(atoms.shape, dtype, order="F")
    with SerialBlas():
        for block in checks.column_blocks((max(atoms.shape), all_signals.shape[1])):
            codes, gradients = on_support(all_codes[:, block], all_gradients[:, block], dtype)
            signals = np.asfortranarray(dense_columns(all_signals, block), dtype)
            backward = Backward.of(signals, atoms, codes, gradients, lambda2, None, threads)
            backward.add_atom_gradient(atom_gradient, 1, atom_gradient)
            signal_gradient[:, block] = backward.signal_gradient
    return signal_gradient, atom_gradient
