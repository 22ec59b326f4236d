"""Columns of dense and sparse matrices: selection, norms and scaling."""

from __future__ import annotations

import numpy as np

from spdict._base.types import Array, CscArray, DType, Signals

_SAFE_SIZE = 1e100  # squares of entries within this factor of 1 neither overflow nor underflow
_UNIT_ROUNDINGS = 16  # a norm within this many rounding errors of 1 counts as 1


def dense_columns(signals: Signals, columns: slice | Array) -> Array:
    """Return some columns as an array, which is a view if that is possible."""
    if isinstance(signals, np.ndarray):
        if signals.flags.f_contiguous and not isinstance(columns, slice):
            return signals.T.take(columns, axis=0).T  # a faster copy than indexing makes
        return signals[:, columns]
    return signals[:, columns].toarray(order="F")  # type: ignore[index,no-any-return]


def sums(matrix: CscArray, entries: Array) -> Array:
    """Sum, in each column, an array that has one number per stored entry."""
    totals, filled = np.zeros(matrix.shape[1]), np.diff(matrix.indptr) > 0
    totals[filled] = np.add.reduceat(entries, matrix.indptr[:-1][filled])
    return totals


def norms(matrix: Signals) -> Array:
    if not isinstance(matrix, np.ndarray):
        return np.asarray(np.sqrt(sums(matrix, np.square(matrix.data, dtype=float))))
    energies: Array = np.einsum("ij,ij->j", matrix, matrix, dtype=float)
    return np.sqrt(energies)


def unit_columns(matrix: Array, dtype: DType) -> Array:
    """Return a column-major copy with unit norms. Zero and unit columns keep their bits."""
    columns = np.array(matrix, float, order="F")
    peaks = np.maximum(columns.max(axis=0, initial=0), -columns.min(axis=0, initial=0))
    columns /= np.where((peaks > _SAFE_SIZE) | ((peaks > 0) & (peaks < 1 / _SAFE_SIZE)), peaks, 1)
    lengths = norms(columns)
    keep = (lengths == 0) | (abs(lengths - 1) <= _UNIT_ROUNDINGS * np.finfo(dtype).eps)
    columns /= np.where(keep, 1, lengths)
    return columns.astype(dtype, order="F", copy=False)
