"""Gradients through the solution of the lasso."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from spdict._backend import devices
from spdict._backend.codes import Codes, product
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.types import Array, MatrixLike, Signals
from spdict._kernels import kernels

NAMES = "X", "D", "A", "grad_A"


class Backward(NamedTuple):
    """With beta = inv(G[S, S] + ridge) @ (the gradient in the code) on each support S,
    the gradient in X is D @ beta, and that in D is (X - D @ A) @ beta.T - D @ beta @ A.T."""

    codes_by_atom: Codes
    beta_by_atom: Codes
    residuals: Array
    signal_gradient: Array
    threads: int

    @classmethod
    def of(
        cls,
        signals: Array,
        atoms: Array,
        codes: Codes,
        code_gradient: Array,
        lambda2: float,
        factors: Array | None,
        threads: int,
    ) -> Backward:
        """`code_gradient` has a value for each entry of the codes."""
        beta = codes.with_values(
            kernels(atoms.dtype).solve_on_supports(
                atoms, lambda2, codes.with_values(code_gradient), factors, threads
            )
        )
        residuals = product(atoms, codes, threads, weight=-1, base=signals)
        return cls(
            codes.transposed(), beta.transposed(), residuals, product(atoms, beta, threads), threads
        )

    def add_atom_gradient(self, base: Array, weight: float, out: Array) -> None:
        product(self.residuals, self.beta_by_atom, self.threads, weight=weight, base=base, out=out)
        product(
            self.signal_gradient,
            self.codes_by_atom,
            self.threads,
            weight=-weight,
            base=out,
            out=out,
        )


def checked_matrices(
    X: object, D: object, A: object, grad_A: object
) -> tuple[Signals, Array, Signals, Signals]:
    signals = checks.signals("X", X)
    atoms = checks.atoms("D", D, signals.shape[0], "X", signals.shape[1])
    codes, slopes = checks.signals("A", A), checks.signals("grad_A", grad_A)
    shape = atoms.shape[1], signals.shape[1]
    for name, given in (("A", codes.shape), ("grad_A", slopes.shape)):
        checks.require(given == shape, f"{name} must have shape {shape}, not {given}")
    return signals, atoms, codes, slopes


def lasso_grad(
    X: MatrixLike,
    D: MatrixLike,
    A: MatrixLike,
    grad_A: MatrixLike,
    *,
    lambda2: float = 0.0,
    numThreads: int = -1,
) -> tuple[Array, Array]:
    """The gradients of ``sum(grad_A * A)`` in X and D, where ``A = lasso(X, D, ...)`` in mode 2.

    They hold with `pos` too, and wherever a small change leaves the support as it is.
    CuPy arrays and CUDA tensors are worked on, and returned, on their GPU.

    Parameters
    ----------
    X : (m, n) array
    D : (m, p) array
    A : (p, n) sparse matrix or array
        The codes that `lasso` returned.
    grad_A : (p, n) array or sparse matrix
        The gradient of a loss in the codes. Only its entries on their support matter.
    lambda2 : float
        As given to `lasso`.
    numThreads : int

    Returns
    -------
    grad_X : (m, n) array
    grad_D : (m, p) array

    References
    ----------
    Mairal, Bach and Ponce, "Task-driven dictionary learning", 2012.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> x, D = [3.0, 0.2], np.eye(2)
    >>> A = spdict.lasso(x, D, lambda1=0.5)
    >>> spdict.lasso_grad(x, D, A, [1.0, 1.0])[0].ravel()
    array([1., 0.])
    """
    ridge, threads = checks.number("lambda2", lambda2), thread_count(numThreads)
    if any(map(devices.is_on_device, (X, D, A, grad_A))):
        from spdict._backend import cuda

        return cuda.lasso_grad((X, D, A, grad_A), ridge, threads)
    all_signals, given_atoms, all_codes, all_slopes = matrices = checked_matrices(X, D, A, grad_A)
    for name, matrix in zip(NAMES, matrices, strict=True):
        checks.finite(name, matrix)
    dtype = checks.precision(*matrices)
    atoms = np.asfortranarray(given_atoms, dtype)

    signal_gradient = np.empty(all_signals.shape, dtype, order="F")
    atom_gradient = np.zeros(atoms.shape, dtype, order="F")
    with SerialBlas():
        for block in checks.column_blocks((max(atoms.shape), all_signals.shape[1])):
            support = sparse.csc_array(all_codes[:, block], dtype=dtype, copy=True)
            support.sum_duplicates()
            support.eliminate_zeros()
            codes = Codes.of(support)
            slopes = dense_columns(all_slopes, block)[codes.rows, codes.columns]
            signals = np.asfortranarray(dense_columns(all_signals, block), dtype)
            backward = Backward.of(
                signals, atoms, codes, slopes.astype(dtype), ridge, None, threads
            )
            backward.add_atom_gradient(atom_gradient, 1, atom_gradient)
            signal_gradient[:, block] = backward.signal_gradient
    return signal_gradient, atom_gradient
