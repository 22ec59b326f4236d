"""Gradients through the solution of the convolutional lasso.

Problem: given the gradient g of a loss in the codes a, find its gradients in x and in the atoms.
Method: let the columns of F be the shifted atoms of the support, and let r be the masked residual.
Solve (F^T M F + lambda2 I) b = g. The gradient in x is M F b. The gradient in an atom sums, over
its non-zeros, b times the patch of r, less a times the patch of M F b.
Reference: Mairal, Bach and Ponce, "Task-driven dictionary learning", 2012.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import thread_count
from spdict._base import checks
from spdict._base.checks import FLOAT32, FLOAT64
from spdict._base.columns import sums_between
from spdict._base.types import Array, CscArray, DType, MatrixLike
from spdict._convolution import forms, operators
from spdict._convolution.forms import BoundaryName
from spdict._kernels import convolution_kernels
from spdict._kernels.convolution.interface import Domain, Filters, SparseMaps

# Conjugate gradients take some hundred steps, unless the support is nearly singular.
MOST_STEPS = {FLOAT32: 2000, FLOAT64: 20_000}
LEAST_FLOAT32_GOAL = 1e-6  # a smaller relative residual would be lost in the rounding errors
TINY = 1e-150  # takes the place of a norm of zero in a ratio


class Gradients(NamedTuple):
    samples: Array  # flat, like the signals
    atoms: Array  # in the layout of `Filters.atoms`
    multipliers: Array  # b, for each entry. The derivative in lambda1 is -sum(sign(a) * b).
    errors: Array  # the relative residual of each signal's linear system


def _solved(
    units: Filters, domain: Domain, right: SparseMaps, ridges: Array, tol: float, threads: int
) -> tuple[Array, Array]:
    """Solve on the support. For images, float32 does most of the work and float64 refines it."""

    def solve(dtype: DType, values: Array, goals: Array) -> tuple[Array, Array]:
        return convolution_kernels(dtype).solve_on_support(
            units, domain, right._replace(values=values), ridges, goals, MOST_STEPS[dtype], threads
        )

    def sizes(values: Array) -> Array:
        return np.sqrt(sums_between(right.starts, np.square(values / peak)))

    goals, peak = np.full(len(domain.shapes), tol), abs(right.values).max(initial=0) or 1
    if units.axes == 1:
        return solve(FLOAT64, right.values, goals)
    rough = right._replace(values=solve(FLOAT32, right.values, goals.clip(LEAST_FLOAT32_GOAL))[0])
    samples = operators.synthesis(units, domain, rough, threads)
    remainder = right.values - operators.scaled_by_atom(rough, ridges).values
    remainder -= operators.correlations(samples, units, domain, rough, threads)
    fractions = (sizes(remainder) / sizes(right.values).clip(TINY)).clip(TINY)
    correction, errors = solve(FLOAT64, remainder, tol / fractions)
    return rough.values + correction, errors * fractions


def backward(
    samples: Array,
    filters: Filters,
    domain: Domain,
    codes: SparseMaps,
    code_gradients: Array,
    lambda2: float,
    tol: float,
    threads: int,
) -> Gradients:
    """Apply the chain rule. `code_gradients` has a float64 value for each entry of `codes`."""
    units, norms = operators.normalised(filters)
    right_sides = operators.scaled_by_atom(codes._replace(values=code_gradients), 1 / norms)
    ridges = lambda2 / norms / norms
    solutions, errors = _solved(units, domain, right_sides, ridges, tol, threads)
    multipliers = operators.scaled_by_atom(codes._replace(values=solutions), 1 / norms)
    in_samples = operators.synthesis(filters, domain, multipliers, threads)
    residuals = operators.residuals(samples, filters, domain, codes, threads)
    in_atoms = operators.patch_sums(residuals, filters, domain, multipliers, threads)
    in_atoms -= operators.patch_sums(in_samples, filters, domain, codes, threads)
    return Gradients(in_samples, in_atoms, multipliers.values, errors)


def _on_support(name: str, matrices: Sequence[Array | CscArray], codes: SparseMaps) -> Array:
    """Return the entries of the matrices, side by side, at which the codes are not zero."""
    columns, values, first = operators.columns_of(codes), np.zeros(len(codes.values)), 0
    for matrix in matrices:
        own = slice(codes.starts[first], codes.starts[first + matrix.shape[1]])
        if own.start < own.stop:
            values[own] = matrix[codes.rows[own], columns[own] - first]
        first += matrix.shape[1]
    checks.require(np.isfinite(values).all(), f"{name} has NaN or infinity on the support of A")
    return values


class _Keywords(TypedDict, total=False):
    lambda2: float
    mask: ArrayLike | Sequence[ArrayLike | None] | None
    boundary: BoundaryName
    tol: float
    numThreads: int


@overload
def conv_lasso_grad(
    X: list[Array],
    D: ArrayLike,
    A: Sequence[MatrixLike],
    grad_A: Sequence[MatrixLike],
    **options: Unpack[_Keywords],
) -> tuple[list[Array], Array]: ...
@overload
def conv_lasso_grad(
    X: ArrayLike, D: ArrayLike, A: MatrixLike, grad_A: MatrixLike, **options: Unpack[_Keywords]
) -> tuple[Array, Array]: ...
def conv_lasso_grad(
    X: ArrayLike,
    D: ArrayLike,
    A: MatrixLike | Sequence[MatrixLike],
    grad_A: MatrixLike | Sequence[MatrixLike],
    *,
    lambda2: float = 0.0,
    mask: ArrayLike | Sequence[ArrayLike | None] | None = None,
    boundary: BoundaryName = "inside",
    tol: float = 1e-6,
    numThreads: int = -1,
) -> tuple[Any, Array]:
    """Compute the gradients of a loss in X and D, through the solution of `conv_lasso`.

    Given the gradient of a loss in the codes A, this function applies the chain rule: it returns
    the gradients of ``sum(grad_A * A)`` in X and D. They are exact wherever a small change of X or
    D leaves the support of the codes (the positions of their non-zero entries) unchanged.

    Parameters
    ----------
    X : array of shape ``(*shape, C, n)``, or list of arrays
        The signals that were given to `conv_lasso`.
    D : array of shape (w, C, K) or (h, w, C, K)
        The atoms that were given to `conv_lasso`.
    A : sparse matrix, array or list of them
        The codes that `conv_lasso` returned, with or without `pos`.
    grad_A : array, sparse matrix or list of them
        The gradient of the loss in the codes, in any form that `conv_lasso` returns. Only its
        entries on the support of A matter.
    lambda2 : float, default=0
        The weight of the ridge penalty that was given to `conv_lasso`. A positive value makes the
        gradients better conditioned and faster to compute.
    mask : array of bool, or list of them, default=None
        The mask of known samples that was given to `conv_lasso`.
    boundary : {"inside", "free", "circular"}, default="inside"
        The rule for the positions of the atoms that was given to `conv_lasso`.
    tol : float, default=1e-6
        The relative residual at which the linear system on the support counts as solved.
    numThreads : int, default=-1
        The number of threads. -1 uses all the available cores. The result does not depend on it.

    Returns
    -------
    grad_X : array of the shape of X, or list of arrays
        The gradient of the loss in the signals. It is zero at the unknown samples.
    grad_D : array of the shape of D
        The gradient of the loss in the atoms, summed over the signals.

    Warns
    -----
    RuntimeWarning
        If the linear system of a signal could not be solved, because its atoms are dependent.

    References
    ----------
    Mairal, Bach and Ponce, "Task-driven dictionary learning", 2012.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> x, D = [0, 3, 4, 0], np.array([0.6, 0.8]).reshape(2, 1, 1)
    >>> A = spdict.conv_lasso(x, D, 1.0)
    >>> spdict.conv_lasso_grad(x, D, A, np.ones(3))[0].round(2)
    array([0. , 0.6, 0.8, 0. ])
    """
    atoms = forms.checked_atoms(D)
    filters = forms.filters_of(atoms, forms.checked_boundary(boundary))
    ridge, tolerance = checks.number("lambda2", lambda2), checks.positive("tol", tol)
    samples, domain, form, dtypes = forms.checked_signals(
        X, mask, atoms.shape[:-1], filters.boundary
    )
    codes = form.codes("A", A, filters)
    given = _on_support("grad_A", form.code_matrices("grad_A", grad_A, filters), codes)
    threads = thread_count(numThreads)
    gradients = backward(samples, filters, domain, codes, given, ridge, tolerance, threads)
    if len(failed := np.flatnonzero(~(gradients.errors <= tolerance))):
        warnings.warn(
            f"the gradient of signal {failed[0]} is not accurate, because the atoms of its code"
            " are nearly dependent. Use a positive lambda2, or a lower tol in conv_lasso",
            RuntimeWarning,
            stacklevel=2,
        )
    dtype = checks.precision(atoms, *dtypes)
    in_atoms = forms.atoms_for_user(gradients.atoms, filters.axes, dtype)
    return form.signals_for_user(gradients.samples, dtype), in_atoms
