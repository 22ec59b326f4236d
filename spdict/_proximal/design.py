"""A design matrix, with the products that the working-set solvers need and their costs.

A unit of work is one multiply-add on a number that comes from memory, as in a pass over X.
"""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

import numpy as np

from spdict._backend.codes import Codes
from spdict._base import checks
from spdict._base.types import Array
from spdict._kernels import proximal_kernels
from spdict._kernels.common import scheduler
from spdict._kernels.common.interface import SparseColumns

BLAS_SPEEDUP = 6  # A product of matrices does this many multiply-adds per unit of work.
SPARSE_ENTRY_WORK = 4  # A stored entry of a sparse matrix costs this, for its indirect access.
SPARSE_PRODUCT_WORK = 20  # SciPy's product of two sparse matrices costs this per multiply-add.
CALL_WORK = 50_000  # A few calls of NumPy on small arrays cost this.
# A Gram matrix is summed over blocks of rows with about this many entries, which stay in the cache.
BLOCK_ENTRIES = 2**17
MIN_BLOCK_ROWS = 256  # With fewer rows, adding up the blocks costs as much as their products.
BLOCK_WORK = 2e8  # This takes some tens of milliseconds, after which Ctrl-C can act.


class Design:
    """X is a column-major array of floats, or sparse columns of doubles. It is never copied."""

    def __init__(self, matrix: Array | SparseColumns, threads: int) -> None:
        matrix = Codes(*matrix) if isinstance(matrix, tuple) else matrix
        self.matrix, self.threads = matrix, threads
        if isinstance(matrix, Codes):
            self.shape = matrix.height, matrix.width
            self.column_work = SPARSE_ENTRY_WORK * (matrix.sizes + 1.0)
        else:
            self.shape = matrix.shape[0], matrix.shape[1]
            self.column_work = np.full(matrix.shape[1], float(len(matrix)))
        self.work = float(self.column_work.sum())

    def correlate(self, vectors: Array, columns: Array | None = None) -> Array:
        """Return X[:, columns].T @ vectors."""
        matrix = self.matrix
        if columns is None and isinstance(matrix, np.ndarray) and vectors.shape[1] >= BLAS_SPEEDUP:
            count = int(BLOCK_WORK * BLAS_SPEEDUP / vectors.size) + 1
            parts = [matrix[:, i : i + count] for i in range(0, self.shape[1], count)]
            return np.hstack(
                scheduler.parallel_map(lambda part: vectors.T @ part, parts, self.threads)
            ).T
        return proximal_kernels().correlate(self.matrix, columns, vectors, self.threads)

    def multiply(self, columns: Array, coefficients: Array) -> Array:
        """Return X[:, columns] @ coefficients."""
        out = np.zeros((self.shape[0], coefficients.shape[1]), order="F")
        if isinstance(self.matrix, np.ndarray) and out.shape[1] >= BLAS_SPEEDUP:
            count = max(BLOCK_ENTRIES // len(out), BLAS_SPEEDUP)
            for part in (slice(i, i + count) for i in range(0, len(columns), count)):
                out += (coefficients[part].T @ self.matrix.T[columns[part]]).T
            return out
        proximal_kernels().add_columns(self.matrix, columns, np.asfortranarray(coefficients), out)
        return out

    def energies(self, weights: Array | None = None, columns: Array | None = None) -> Array:
        """Return weights @ X[:, columns] ** 2."""
        weights = np.ones(self.shape[0]) if weights is None else weights
        return proximal_kernels().weighted_energies(self.matrix, columns, weights, self.threads)

    def copy_of(self, columns: Array) -> Array | Codes:
        if isinstance(self.matrix, Codes):
            return Codes.of(self.matrix.to_array()[:, columns])
        copy = np.empty((self.shape[0], len(columns)), self.matrix.dtype, order="F")
        for block in checks.column_blocks(copy.shape):  # Ctrl-C can act between the blocks
            self.matrix.T.take(columns[block], 0, copy.T[block], "clip")
        return copy

    def gram_work(self, columns: Array) -> float:
        m, work = self.shape[0], self.column_work[columns].sum()
        if isinstance(self.matrix, Codes):
            pairs = (work / SPARSE_ENTRY_WORK) ** 2 / m
            fixed = 20 * CALL_WORK + SPARSE_PRODUCT_WORK * len(columns) ** 2 / 4
            return float(fixed + SPARSE_PRODUCT_WORK * (pairs + work))
        return float(CALL_WORK + work * (2 + len(columns) / 2 / BLAS_SPEEDUP))

    def gram(self, columns: Array, first: int = 0, weights: Array | None = None) -> Array:
        """Return X[:, columns].T @ diag(weights) @ X[:, columns[first:]]. No weight is negative."""
        m, matrix = self.shape[0], self.matrix
        roots = None if weights is None else np.sqrt(weights)
        height = max(BLOCK_ENTRIES // len(columns), MIN_BLOCK_ROWS)
        height = max(
            height, min(2 * (len(columns) - first), int(m * BLOCK_WORK / self.gram_work(columns)))
        )
        is_whole = np.array_equal(columns, np.arange(self.shape[1]))
        by_rows: Any = None
        if isinstance(matrix, Codes):
            by_rows = matrix.to_array()[:, columns].tocsr()
            height = int(m * BLOCK_WORK / self.gram_work(columns)) + MIN_BLOCK_ROWS

        def product(rows: slice) -> Array:
            if isinstance(matrix, Codes):
                part = by_rows[rows] if roots is None else by_rows[rows] * roots[rows, None]
                part = part.tocsr()
                return np.asarray((part[:, first:].T @ part).toarray())
            block = matrix.T[slice(None) if is_whole else columns, rows].astype(float, copy=False)
            block = block if roots is None else block * roots[rows]
            square = block[first:] @ block[first:].T  # NumPy uses the symmetry
            return np.hstack([block[first:] @ block[:first].T, square]) if first else square

        blocks = [slice(top, top + height) for top in range(0, m, height)]
        terms = itertools.chain.from_iterable(
            scheduler.parallel_map(product, blocks[i : i + self.threads], self.threads)
            for i in range(0, len(blocks), self.threads)
        )
        return np.asfortranarray(functools.reduce(operator.iadd, terms).T)
