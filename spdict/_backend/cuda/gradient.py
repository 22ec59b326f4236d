"""`lasso_grad` on the device, by the formulas of _backend/gradient.py."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from spdict._backend import gradient
from spdict._backend.cuda import arrays, kernels
from spdict._backend.cuda.dictionary import on_device, require_few_atoms
from spdict._backend.dictionary import SolverDictionary, for_solvers
from spdict._backend.transfer import is_on_device
from spdict._base import checks
from spdict._base.columns import dense_columns


def _solve_on_supports(D: SolverDictionary, A: Any, grad_A: Any, lambda2: float) -> Any:
    """Return beta, with NaN in each column whose support is too coherent or too large."""
    beta = cupy.zeros(A.shape[::-1], A.dtype).T
    columns, rows = map(cupy.ascontiguousarray, cupy.nonzero(A.T))
    if len(rows):
        dictionary = on_device(D, lambda2, len(A))
        if dictionary is None:
            return beta + np.nan
        starts = cupy.searchsorted(columns, cupy.arange(A.shape[1] + 1))
        fullest = min(int(cupy.diff(starts).max()), kernels.CAPACITIES[-1])
        capacity = next(c for c in kernels.CAPACITIES if c >= fullest)
        blocks, spill = arrays.grid_and_spill(A.shape[1], capacity, float)
        scales, values = cupy.asarray(dictionary.scales)[rows], cupy.zeros(len(rows))
        system = dictionary.gram, len(A), spill, starts, rows, scales * grad_A[rows, columns]
        arrays.launch(kernels.support_solver(capacity), blocks, capacity, *system, values)
        beta[rows, columns] = scales * values
    return beta


def lasso_grad(given: tuple[Any, ...], lambda2: float, threads: int) -> tuple[Any, Any]:
    """Return the gradients in X and D. `given` holds the user's X, D, A and grad_A."""
    matrices = [arrays.as_cupy(matrix) for matrix in given]
    checked = gradient.checked_matrices(*map(arrays.stand_in, matrices))
    dtype, p = checks.precision(*checked), checked[1].shape[1]
    require_few_atoms(p)
    with arrays.on_device_of(matrices):
        X, D, A, grad_A = everything = [
            cupy.asarray(matrix, dtype).reshape(seen.shape)
            if is_on_device(matrix)
            else cupy.asarray(dense_columns(seen, slice(None)), dtype)
            for matrix, seen in zip(matrices, checked, strict=True)
        ]
        for name, matrix in zip(gradient.NAMES, everything, strict=True):
            if not cupy.isfinite(matrix).all():
                checks.finite(name, cupy.asnumpy(matrix))
        atoms = cupy.asnumpy(D) if is_on_device(matrices[1]) else checked[1]
        beta = _solve_on_supports(for_solvers(given[1], atoms, checks.FLOAT64), A, grad_A, lambda2)
        left = cupy.flatnonzero(cupy.isnan(beta).any(axis=0))
        beta[:, left] = 0
        grad_X = D @ beta
        grad_D = (X - D @ A) @ beta.T - grad_X @ A.T
        if len(left):
            rest = X[:, left], D, A[:, left], grad_A[:, left]
            more = gradient.lasso_grad(tuple(map(cupy.asnumpy, rest)), lambda2, threads)
            grad_X[:, left] = cupy.asarray(more[0])
            grad_D += cupy.asarray(more[1])
        return arrays.like(given[0], grad_X), arrays.like(given[0], grad_D)
