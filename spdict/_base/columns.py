"""Columns of dense and sparse matrices: selection, norms and scaling."""

from __future__ import annotations

import numpy as np

from spdict._base.types import Array, DType, Signals


def dense_columns(signals: Signals, columns: slice | Array) -> Array:
    if isinstance(signals, np.ndarray):
        if signals.flags.f_contiguous and not isinstance(columns, slice):
            return signals.T.take(columns, axis=0).T  # a faster copy than indexing makes
        return signals[:, columns]
    return signals[:, columns].toarray(order="F")  # type: ignore[index,no-any-return]


def norms(matrix: Array) -> Array:
    energies: Array = np.einsum("ij,ij->j", matrix, matrix, dtype=float)
    return np.sqrt(energies)


def unit_columns(matrix: Array, dtype: DType) -> Array:
    """A column-major copy. Zero columns stay zero, and unit ones keep their last digits."""
    columns = np.array(matrix, float, order="F")
    peaks = np.maximum(columns.max(axis=0, initial=0), -columns.min(axis=0, initial=0))
    columns /= np.where((peaks > 1e100) | ((peaks > 0) & (peaks < 1e-100)), peaks, 1)
    lengths = norms(columns)
    keep = (lengths == 0) | (abs(lengths - 1) <= 16 * np.finfo(dtype).eps)
    columns /= np.where(keep, 1, lengths)
    return columns.astype(dtype, order="F", copy=False)
