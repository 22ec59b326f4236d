"""The coders on the CPU, for arguments that have been checked. The caller holds SerialBlas."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from spdict._backend.codes import Codes
from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._base.columns import dense_columns, selected, with_entries
from spdict._base.types import Array, CscArray, Signals
from spdict._kernels import kernels
from spdict._kernels.coding.interface import LassoOptions, Options


class Inputs(NamedTuple):
    """The signals, and the optional matrices that have one column per signal."""

    signals: Signals
    mask: Any = None  # if it is sparse, it has the same stored entries as the signals
    weights: Array | None = None
    correlations: Array | None = None  # with a Gram matrix in place of the atoms
    start: Array | None = None
    first_column: int = 0  # the place of these signals in the user's X, for error messages

    def of_columns(self, columns: slice | Array, keeps_sparse: bool = False) -> Inputs:
        take: Any = selected if keeps_sparse else dense_columns
        parts = self.mask, self.weights, self.correlations, self.start
        mask, weights, correlations, start = (p if p is None else take(p, columns) for p in parts)
        return Inputs(take(self.signals, columns), mask, weights, correlations, start)


class Result(NamedTuple):
    """The codes, and counts of the events that made them slow or inexact."""

    codes: Codes
    repairs: int = 0  # codes that failed their check, and were finished in double precision
    fallbacks: int = 0  # codes that a shortcut left to the general solver
    unconverged: int = 0  # groups on which an iterative solver ran out of iterations
    path_points: int = 0


def encode(
    inputs: Inputs,
    dictionary: SolverDictionary,
    options: Options,
    threads: int,
    dense: Array | None = None,
    factors: Array | None = None,
    tracing: bool = False,
    allows_gram: bool = True,
) -> Result:
    """Code the signals. `dense` and `factors` are outputs, as in `CodingKernels.encode`."""
    lambda2 = options.lambda2 if isinstance(options, LassoOptions) else 0.0
    has_mask = inputs.mask is not None
    n, is_iterative = inputs.signals.shape[1], inputs.start is not None
    with_gram = allows_gram and not has_mask and dictionary.uses_gram(n, is_iterative)
    if isinstance(inputs.signals, np.ndarray):
        prepared = dictionary.prepared(lambda2, with_gram, has_mask, threads)
    else:
        prepared = dictionary.prepared(lambda2, with_gram, has_mask, threads, inputs.signals.nnz)
        non_zeros: Any = Codes.of(inputs.signals).astype(dictionary.dtype)
        inputs = inputs._replace(signals=non_zeros)
    (values, rows, starts), counts = kernels(dictionary.dtype).encode(
        inputs, prepared, with_gram, options, threads, dense, factors, tracing
    )
    return Result(Codes(values, rows, starts, dictionary.atom_count), *counts)


def squared_errors(
    signals: Array, atoms: Array, codes: Codes, threads: int, mask: Array | None = None
) -> Array:
    """Return the squared error of each signal on its observed entries."""
    return kernels(atoms.dtype).squared_errors(signals, mask, atoms, codes, threads)


def observed_residuals(signals: CscArray, atoms: Array, codes: Codes, threads: int) -> CscArray:
    """Return the stored entries of signals - atoms @ codes."""
    rows, by_column, fits = np.asfortranarray(atoms.T), codes.to_array(), []
    for block in checks.column_blocks(by_column.shape):
        some, places = dense_columns(by_column, block), Codes.of(signals[:, block])
        fits.append(kernels(atoms.dtype).sample_product(rows, some, places, threads))
    return with_entries(signals, signals.data - np.concatenate(fits))


def sparse_errors(
    signals: CscArray,
    dictionary: SolverDictionary,
    codes: Codes,
    threads: int,
    lambda2: float = 0.0,
) -> Array:
    """Return the squared error of each sparse signal, for dense atoms.

    With the `lambda2` of the codes, the Gram matrix that gave them is used again.
    """
    if dictionary.uses_gram(codes.width, False):
        prepared = dictionary.prepared(lambda2, True, False, threads, non_zeros=0)
        non_zeros = Codes.of(signals).astype(dictionary.dtype)
        if (errors := prepared.sparse_errors(non_zeros, codes, threads)) is not None:
            return errors
    matrix: Any = codes.to_array()
    parts = [
        squared_errors(
            dense_columns(signals, block), dictionary.matrix, Codes.of(matrix[:, block]), threads
        )
        for block in checks.column_blocks(signals.shape)
    ]
    return np.concatenate(parts)
