"""Columns of dense and sparse matrices: selection, norms and scaling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
from scipy import sparse

from spdict._base.types import Array, CscArray, DType, Signals

_SAFE_SIZE = 1e100  # squares of entries within this factor of 1 neither overflow nor underflow
_UNIT_ROUNDINGS = 16  # a norm within this many rounding errors of 1 counts as 1
# Dense products are 10 to 20 times faster per entry than sparse ones. So a sparse matrix is treated
# as dense if this fraction of it is non-zero, or if it is small enough to fit in a cache.
DENSE_FRACTION = 0.1
SMALL_ENTRIES = 2**15


def stays_sparse(matrix: Signals) -> bool:
    """Tell whether this matrix is sparse enough for that to save time or memory."""
    if isinstance(matrix, np.ndarray):
        return False
    entries = matrix.shape[0] * matrix.shape[1]
    return entries > SMALL_ENTRIES and matrix.nnz < DENSE_FRACTION * entries


def is_sparse(matrix: Signals | None) -> TypeGuard[CscArray]:
    return not (matrix is None or isinstance(matrix, np.ndarray))


def cheapest_form(matrix: Signals) -> Signals:
    return matrix if stays_sparse(matrix) else dense_columns(matrix, slice(None))


def selected(signals: Signals, columns: slice | Array) -> Signals:
    """Return some columns, which are sparse if the signals are."""
    if isinstance(signals, np.ndarray):
        return dense_columns(signals, columns)
    return signals[:, columns]  # type: ignore[index,no-any-return]


def side_by_side(parts: Sequence[Any]) -> Any:
    """Join matrices. The result is sparse if any of them is."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.hstack(parts)
    return sparse.hstack([sparse.csc_array(part) for part in parts], format="csc")


def is_mostly_non_zero(matrix: CscArray) -> Array:
    """Mark the rows that are at least half full."""
    m, n = matrix.shape
    return 2 * np.bincount(matrix.indices, minlength=m) >= n


def with_entries(matrix: CscArray, entries: Array) -> CscArray:
    return sparse.csc_array((entries, matrix.indices, matrix.indptr), matrix.shape)


def scaled(matrix: CscArray, factors: Array, dtype: DType) -> CscArray:
    """Multiply each column by its factor."""
    entries = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return with_entries(matrix, entries.astype(dtype, copy=False))


def observed_entries(signals: Signals, mask: CscArray, dtype: DType) -> tuple[CscArray, CscArray]:
    """Return the signals and their sparse mask, both with one stored entry per observed one."""
    mask = mask.copy()
    mask.eliminate_zeros()
    columns = np.repeat(np.arange(mask.shape[1]), np.diff(mask.indptr))
    values: Any = signals[mask.indices, columns] if mask.nnz else []
    return with_entries(mask, np.ravel(values).astype(dtype)), mask


def observed_fraction(mask: Signals) -> Array:
    counts = np.count_nonzero(mask, axis=0) if isinstance(mask, np.ndarray) else mask.sum(axis=0)
    return np.asarray(counts / mask.shape[0])


def dense_columns(signals: Signals, columns: slice | Array) -> Array:
    """Return some columns as an array, which is a view if that is possible."""
    if isinstance(signals, np.ndarray):
        if signals.flags.f_contiguous and not isinstance(columns, slice):
            return signals.T.take(columns, axis=0).T  # a faster copy than indexing makes
        return signals[:, columns]
    return signals[:, columns].toarray(order="F")  # type: ignore[index,no-any-return]


def sums_between(starts: Array, entries: Array) -> Array:
    """Sum the entries from each start to the next one. An empty range gives zero."""
    totals, filled = np.zeros(len(starts) - 1), starts[1:] > starts[:-1]
    totals[filled] = np.add.reduceat(entries, starts[:-1][filled])
    return totals


def sums(matrix: CscArray, entries: Array) -> Array:
    """Sum, in each column, an array that has one number per stored entry."""
    return sums_between(matrix.indptr, entries)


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
