"""The driver of the coders on the device.

It sends each block of signals through kernels with more and more slots. The CPU codes the signals
that no kernel has solved, and all the codes are then packed into one sparse matrix.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import cupy
import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes
from spdict._backend.cuda import arrays, kernels
from spdict._backend.cuda.dictionary import DeviceDictionary, on_device, require_few_atoms
from spdict._backend.cuda.problem import OUTGROWN, UNSOLVED
from spdict._backend.dictionary import SolverDictionary, for_solvers
from spdict._backend.ridge import ridge_codes
from spdict._backend.threads import SerialBlas
from spdict._backend.transfer import is_on_device, on_host
from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.constants.coding import HARMLESS_SPIKE, LassoMode, Rule, in_precision
from spdict._base.types import Array
from spdict._kernels.coding.interface import LassoOptions, OmpOptions, for_columns

Options: TypeAlias = LassoOptions | OmpOptions

ENTRIES_AT_ONCE = 2**26  # in each large array of a block, which is then at most 512 MiB
PACKING_THREADS = 256  # per CUDA block


class Piece(NamedTuple):
    """The codes of some columns of a block. A negative size marks a column that is not solved."""

    columns: Any
    sources: Any  # where each code begins in `rows` and `values`
    sizes: Any
    rows: Any
    values: Any


def _has_spikes(signals: Any, spike_rows: Array) -> Any:
    """Which signals are dominated by huge entries that atoms with one entry can explain?"""
    harmless = in_precision(HARMLESS_SPIKE, signals.itemsize) ** 2
    with np.errstate(all="ignore"):
        squares = cupy.square(signals / abs(signals).max(axis=1, keepdims=True))
        energies = squares.sum(axis=1, keepdims=True)
        is_spike = cupy.asarray(spike_rows) & (harmless * squares > energies)
        rest = cupy.where(is_spike, 0, squares).sum(axis=1)
        return (rest > 0) & (harmless * rest < energies[:, 0])


def _capacities(options: Options, rank: int) -> list[int]:
    """Return the numbers of slots to try. LARS needs a spare slot to test the next atom."""
    most = min(float(np.max(options.max_atoms)) + isinstance(options, LassoOptions), rank)
    enough = next((c for c in kernels.CAPACITIES if c >= most), kernels.CAPACITIES[-1])
    if isinstance(options, OmpOptions) and not (
        np.any(options.max_error) or np.any(options.lambda1)
    ):
        return [enough]  # only the number of atoms can stop this pursuit
    return [capacity for capacity in kernels.CAPACITIES if capacity <= enough]


def _cpu_codes(X: Array, dictionary: SolverDictionary, options: Options, threads: int) -> Codes:
    """Ridge regression has a closed form. Only the general solver names the column of a NaN."""
    if isinstance(options, LassoOptions) and options.is_ridge_regression and np.isfinite(X).all():
        codes = ridge_codes(X, dictionary, options.lambda2, None)
        if codes is not None:
            return codes
    return cpu.encode(cpu.Inputs(X), dictionary, options, threads).codes


class Coder:
    """The state of one call. Its methods take the options of one block of signals."""

    def __init__(self, dictionary: SolverDictionary, options: Options, threads: int) -> None:
        self.dictionary, self.threads = dictionary, threads
        m, p = dictionary.matrix.shape
        lambda2 = options.lambda2 if isinstance(options, LassoOptions) else 0.0
        self.padded, self.rank = kernels.padded_count(p), p if lambda2 > 0 else min(m, p)
        self.prepared = on_device(dictionary, lambda2, self.padded)

    def _problem(self, prepared: DeviceDictionary, options: Options) -> tuple[Any, ...]:
        """Return the kernel's arguments from `limits` to `weight_unit`."""
        scales, weight_unit = prepared.scales, float(prepared.scales.min())
        if isinstance(options, LassoOptions):
            weights = np.ones(self.padded, self.dictionary.dtype)
            weights[: len(scales)] = scales / weight_unit
            atom_terms, kind = cupy.asarray(weights), LassoMode(options.mode).value
            limits = np.broadcast_arrays(options.lambda1, 0.0, options.max_atoms)
        else:
            atom_terms, kind = prepared.gram[:: self.padded + 1].copy(), Rule(options.rule).value
            limits = np.broadcast_arrays(options.lambda1, options.max_error, options.max_atoms)
        return (
            cupy.asarray(np.stack(limits, -1).ravel(), float), prepared.gram, atom_terms,
            cupy.asarray(scales), *self.dictionary.matrix.shape, self.rank, kind,
            isinstance(options, LassoOptions) and options.positive, weight_unit,
        )  # fmt: skip

    def _on_device(self, signals: Any, options: Options) -> tuple[list[Piece], Any]:
        """Code `signals`, one per row. Return the pieces, and the signals that remain unsolved."""
        prepared, dtype, pieces, left = self.prepared, signals.dtype, [], []
        pending = cupy.arange(len(signals))
        if prepared is None:
            return [], pending
        if prepared.spike_rows.any():
            has_spikes = _has_spikes(signals, prepared.spike_rows)
            if has_spikes.all():
                return [], pending
            left, pending = [pending[has_spikes]], pending[~has_spikes]
        inputs = (
            signals.ravel(), (signals @ prepared.atoms).ravel(), *self._problem(prepared, options)
        )  # fmt: skip
        for capacity in _capacities(options, self.rank):
            count = len(pending)
            piece = Piece(
                pending,
                cupy.arange(0, count * capacity, capacity),
                cupy.empty(count, np.int32),
                cupy.empty(count * capacity, np.int32),
                cupy.empty(count * capacity, dtype),
            )
            blocks, spill = arrays.grid_and_spill(count, capacity, dtype)
            is_greedy = isinstance(options, OmpOptions)
            kernel = kernels.coder(is_greedy, dtype.type, self.padded, capacity)
            threads = kernels.threads_for(self.padded, capacity)
            arrays.launch(kernel, blocks, threads, *inputs, pending, spill, *piece[2:])
            pieces.append(piece)
            if piece.sizes.min() >= 0:
                pending = pending[:0]
                break
            left.append(pending[piece.sizes == UNSOLVED])
            if not len(pending := pending[piece.sizes == OUTGROWN]):
                break
        return pieces, cupy.concatenate([*left, pending]) if left else pending

    def _on_host(self, signals: Any, options: Options, columns: Any, first: int) -> Piece:
        numbers = cupy.asnumpy(columns)
        block, options = cupy.asnumpy(signals[columns]).T, for_columns(options, numbers)
        try:
            with SerialBlas():
                codes = _cpu_codes(block, self.dictionary, options, self.threads)
        except (ValueError, ArithmeticError) as error:
            details = vars(error)
            if "column" not in details:
                raise
            column = first + numbers[details["column"]]  # the CPU has seen only some columns of X
            raise type(error)(details["template"].format(column=column)) from None
        parts = codes.starts[:-1], codes.sizes.astype(np.int32), codes.rows, codes.values
        return Piece(columns, *map(cupy.asarray, parts))

    def code(self, block: Any, options: Options, first: int) -> Codes:
        """Return the codes on the device. The block begins at column `first` of X."""
        signals = cupy.ascontiguousarray(cupy.asarray(block).T, self.dictionary.dtype)
        pieces, left = self._on_device(signals, options) if len(signals) else ([], ())
        if len(left):
            pieces.append(self._on_host(signals, options, left, first))
        sizes = cupy.zeros(len(signals) + 1, np.int64)
        for piece in pieces:
            sizes[1:][piece.columns if len(pieces) > 1 else ...] = piece.sizes
        starts = sizes.cumsum()
        total = int(starts[-1])
        rows, values = cupy.empty(total, np.int32), cupy.empty(total, signals.dtype)
        for piece in pieces:
            if total and len(piece.rows):
                blocks = -(-len(piece.columns) * kernels.PACKERS_PER_COLUMN // PACKING_THREADS)
                arrays.launch(kernels.pack, blocks, PACKING_THREADS, *piece, starts, rows, values)
        return Codes(values, rows, starts, self.dictionary.atom_count)


def _joined(parts: list[Codes]) -> Codes:
    """Do on the device what `Codes.side_by_side` does on the host."""
    if len(parts) == 1:
        return parts[0]
    sizes = cupy.concatenate([cupy.zeros(1, np.int64), *(part.sizes for part in parts)])
    values, rows = (cupy.concatenate([part[field] for part in parts]) for field in (0, 1))
    return Codes(values, rows, sizes.cumsum(), parts[0].height)


def solve(
    X: Any,
    D: Any,
    options_for: Callable[[int], Options],
    number: int | None,
    threads: int,
    dense: bool,
) -> Any:
    """Return the codes as the public functions do. They are on the device if X is."""
    signals = arrays.as_cupy(X)
    checked = checks.signals("X", arrays.stand_in(signals))
    (m, n), stays = checked.shape, is_on_device(signals)
    given_atoms = arrays.as_cupy(D)
    atoms = checks.atoms("D", on_host(given_atoms), m, "X", n)
    require_few_atoms(p := atoms.shape[1])
    dictionary = for_solvers(D, atoms, checks.precision(checked, atoms))
    options = options_for(n)
    with arrays.on_device_of([signals, given_atoms], number):
        coder, parts = Coder(dictionary, options, threads), []
        step = max(ENTRIES_AT_ONCE // max(m, coder.padded, kernels.CAPACITIES[-1]), 1)
        for first in range(0, max(n, 1), step):
            columns = slice(first, first + step)
            block = signals.reshape(m, n)[:, columns] if stays else dense_columns(checked, columns)
            codes = coder.code(block, for_columns(options, columns), first)
            parts.append(codes if stays else Codes._make([*map(cupy.asnumpy, codes[:3]), p]))
        if not stays:
            codes = Codes.side_by_side(parts)
            return codes.to_array().toarray() if dense else codes.to_csc()
        codes = _joined(parts)
        return arrays.like(X, arrays.to_dense(codes)) if dense else arrays.sparse_like(X, codes)
