"""Sparse codes as the kernels hold them, and their products with dense matrices."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from spdict._base.columns import sums_between
from spdict._base.types import Array, CscMatrix, DType, Signals
from spdict._kernels import kernels

# The results are csc_matrix, as in SPAMS, and SciPy deprecates that class in its constructor.
# Changing the warning filters during a call is not thread-safe, so the constructor runs only here.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "csc_matrix is being replaced", DeprecationWarning)
    _EMPTY_MATRIX: CscMatrix = sparse.csc_matrix((0, 0))


@functools.lru_cache(16)
def _blank_attributes(height: int, width: int) -> dict[str, Any]:
    """Return the attributes of a matrix. Its constructor takes longer than coding one signal."""
    blank = copy.deepcopy(_EMPTY_MATRIX)
    blank.resize((height, width))  # type: ignore[arg-type]
    blank.indptr = _EMPTY_MATRIX.indptr  # so that the cache holds nothing large
    return vars(blank)


class Codes(NamedTuple):
    """Compressed sparse columns, without the cost of building a SciPy matrix at each step."""

    values: Array
    rows: Array  # int32, sorted in each column
    starts: Array  # int64
    height: int

    @classmethod
    def of(cls, matrix: CscMatrix | sparse.csc_array[Any]) -> Codes:
        rows = matrix.indices.astype(np.int32, copy=False)
        return cls(matrix.data, rows, matrix.indptr.astype(np.int64), matrix.shape[0])

    @classmethod
    def side_by_side(cls, parts: Sequence[Codes]) -> Codes:
        sizes = np.concatenate([[0], *(part.sizes for part in parts)])
        values = np.concatenate([part.values for part in parts])
        rows = np.concatenate([part.rows for part in parts])
        return cls(values, rows, np.cumsum(sizes, dtype=np.int64), parts[0].height)

    @property
    def width(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    @property
    def columns(self) -> Array:
        """The column of each entry."""
        return np.repeat(np.arange(self.width, dtype=np.int32), self.sizes)

    def with_columns(self, columns: Array, new: Codes) -> Codes:
        order = np.arange(self.width)
        order[columns] = self.width + np.arange(new.width)
        return Codes.of(Codes.side_by_side([self, new]).to_array()[:, order])

    def column_sums(self, entries: Array) -> Array:
        """Sum, in each column, an array that has one number per stored entry."""
        return sums_between(self.starts, entries)

    def l1_norms(self) -> Array:
        return self.column_sums(abs(self.values))

    def with_values(self, values: Array) -> Codes:
        return Codes(values, self.rows, self.starts, self.height)

    def astype(self, dtype: DType) -> Codes:
        return self.with_values(self.values.astype(dtype, copy=False))

    def _scipy_parts(self) -> tuple[Array, Array, Array]:
        if len(self.values) < 2**31 and len(self.starts) < 2**31:
            return self.values, self.rows.astype(np.int32, copy=False), self.starts.astype(np.int32)
        return self.values, self.rows.astype(np.int64), self.starts.copy()

    def to_array(self) -> sparse.csc_array[Any]:
        """Return a SciPy array for use inside spdict. It shares the values."""
        return sparse.csc_array(self._scipy_parts(), shape=(self.height, self.width))

    def to_csc(self) -> CscMatrix:
        """Return a SciPy matrix for the user. This is the only place that makes a csc_matrix."""
        matrix = object.__new__(type(_EMPTY_MATRIX))
        vars(matrix).update(_blank_attributes(self.height, self.width))
        matrix.data, matrix.indices, matrix.indptr = self._scipy_parts()
        return matrix

    def outer(self, by_atom: Codes, weight: float = 1.0) -> Array:
        """Return weight * codes @ codes.T, where `by_atom` is codes.T."""
        sums = np.zeros((self.height, self.height), self.values.dtype, order="F")
        kernels(sums.dtype).add_outer(sums, weight, self, by_atom, 1)
        return sums

    def transposed(self) -> Codes:
        return Codes(*kernels(self.values.dtype).transpose(self, self.height), self.width)


def as_sparse(codes: Array) -> Codes:
    p, n = codes.shape
    entries = codes.ravel("F")
    places = np.flatnonzero(entries != 0)
    starts = np.searchsorted(places, p * np.arange(n + 1)).astype(np.int64, copy=False)
    rows = places - np.repeat(p * np.arange(n), np.diff(starts))
    return Codes(entries[places], rows.astype(np.int32), starts, p)


def for_kernels(matrix: Signals) -> Array | Codes:
    """Return an array as it is, and a sparse matrix in the form that the kernels read."""
    return matrix if isinstance(matrix, np.ndarray) else Codes.of(matrix)


def product(
    matrix: Signals,
    codes: Codes,
    threads: int,
    *,
    weight: float = 1.0,
    base: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Return base + weight * matrix @ codes. Arrays are column-major, and `out` may be `base`."""
    if out is None:
        out = np.empty((matrix.shape[0], codes.width), matrix.dtype, order="F")
    if isinstance(matrix, np.ndarray):
        kernels(matrix.dtype).add_product(out, base, weight, matrix, codes, threads)
        return out
    if base is not out:
        out[...] = 0 if base is None else base
    kernels(matrix.dtype).add_sparse_product(out, weight, Codes.of(matrix), codes, threads)
    return out
