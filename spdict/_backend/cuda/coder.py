"""The driver: blocks of signals through the kernels, and what they leave through the CPU."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
import numpy as np

from spdict._backend.codes import Codes
from spdict._backend.cpu import Goal, Inputs, Method
from spdict._backend.cuda import arrays, kernels
from spdict._backend.cuda.dictionary import Dictionary, require_few_atoms
from spdict._backend.cuda.problem import OUTGROWN, UNSOLVED
from spdict._backend.devices import is_on_device
from spdict._backend.threads import SerialBlas
from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.types import Array
from spdict._coding import engine, inputs

ENTRIES_AT_ONCE = 2**26
PACKING_THREADS = 256
HARMLESS_SPIKE = {4: 1e2, 8: 1e4}  # for each size of float, as in _kernels/accuracy.pxd
IS_GREEDY = {
    Method.L1_BOUND: False,
    Method.ERROR_BOUND: False,
    Method.PENALTY: False,
    Method.FORWARD_SELECTION: True,
    Method.CLASSICAL_OMP: True,
}


class Piece(NamedTuple):
    """The codes of some columns of a block. A negative size marks one that is not here."""

    columns: Any
    sources: Any
    sizes: Any
    rows: Any
    values: Any


class Coder:
    def __init__(self, atoms: Array, goal: Goal, threads: int) -> None:
        checks.require(goal.method in IS_GREEDY, f"{goal.method} is not a method for the GPU")
        self.atoms, self.threads = atoms, threads
        (m, p), self.is_greedy = atoms.shape, IS_GREEDY[goal.method]
        self.padded = kernels.padded_count(p)
        self.dictionary = Dictionary.of(atoms, goal.lambda2, self.padded)
        self.rank = p if goal.lambda2 > 0 else min(m, p)
        self.weight_unit = float(self.dictionary.scales.min())
        self.scales = cupy.asarray(self.dictionary.scales)
        self.spike_rows = atoms[:, np.count_nonzero(atoms, axis=0) == 1].any(axis=1)

    def _has_spikes(self, signals: Any) -> Any:
        """Which signals are dominated by huge entries that atoms with one entry can explain?"""
        harmless = HARMLESS_SPIKE[self.atoms.itemsize] ** 2
        with np.errstate(all="ignore"):
            squares = cupy.square(signals / abs(signals).max(axis=1, keepdims=True))
            energies = squares.sum(axis=1, keepdims=True)
            is_spike = cupy.asarray(self.spike_rows) & (harmless * squares > energies)
            rest = cupy.where(is_spike, 0, squares).sum(axis=1)
            return (rest > 0) & (harmless * rest < energies[:, 0])

    def _atom_terms(self) -> Any:
        if self.is_greedy:
            return self.dictionary.gram[:: self.padded + 1].copy()
        weights = np.ones(self.padded, self.atoms.dtype)
        weights[: len(self.scales)] = self.dictionary.scales / self.weight_unit
        return cupy.asarray(weights)

    def _capacities(self, goal: Goal) -> list[int]:
        most = min(float(np.max(goal.max_atoms)) + (not self.is_greedy), self.rank)
        enough = next((c for c in kernels.CAPACITIES if c >= most), kernels.CAPACITIES[-1])
        if self.is_greedy and not (np.any(goal.max_error) or np.any(goal.lambda1)):
            return [enough]
        return [capacity for capacity in kernels.CAPACITIES if capacity <= enough]

    def _on_device(self, signals: Any, goal: Goal) -> tuple[list[Piece], Any]:
        """`signals` has one a row. Returns the pieces, and the signals that none has."""
        dictionary, dtype, pieces = self.dictionary, signals.dtype, []
        pending = cupy.arange(len(signals))
        if not dictionary.is_in_range:
            return [], pending
        left = []
        if self.spike_rows.any():
            has_spikes = self._has_spikes(signals)
            if has_spikes.all():
                return [], pending
            left, pending = [pending[has_spikes]], pending[~has_spikes]
        correlations = (signals @ dictionary.atoms).ravel()
        atom_terms = self._atom_terms()
        limits = np.stack(np.broadcast_arrays(goal.lambda1, goal.max_error, goal.max_atoms), -1)
        limits = cupy.asarray(limits.ravel(), float)
        for capacity in self._capacities(goal):
            count = len(pending)
            piece = Piece(
                pending,
                cupy.arange(0, count * capacity, capacity),
                cupy.empty(count, np.int32),
                cupy.empty(count * capacity, np.int32),
                cupy.empty(count * capacity, dtype),
            )
            blocks, spill = arrays.grid_and_spill(count, capacity, dtype)
            kernel = kernels.coder(self.is_greedy, dtype.type, self.padded, capacity)
            arrays.launch(
                kernel, blocks, kernels.threads_for(self.padded, capacity),
                signals.ravel(), correlations, limits, pending, dictionary.gram, atom_terms,
                self.scales, spill, *self.atoms.shape, self.rank, int(goal.method),
                goal.positive, self.weight_unit, *piece[2:],
            )  # fmt: skip
            pieces.append(piece)
            if piece.sizes.min() >= 0:
                pending = pending[:0]
                break
            left.append(pending[piece.sizes == UNSOLVED])
            if not len(pending := pending[piece.sizes == OUTGROWN]):
                break
        return pieces, cupy.concatenate([*left, pending]) if left else pending

    def _on_host(self, signals: Any, goal: Goal, columns: Any, first: int) -> Piece:
        numbers = cupy.asnumpy(columns)
        problem = Inputs(cupy.asnumpy(signals[columns]).T, self.atoms)
        try:
            with SerialBlas():
                codes = engine.encode(problem, goal.of_columns(numbers), self.threads)
        except (ValueError, ArithmeticError) as error:
            message = re.sub(
                r"(?<=column )\d+", lambda n: str(first + numbers[int(n[0])]), str(error)
            )
            raise type(error)(message) from None
        parts = codes.starts[:-1], codes.sizes.astype(np.int32), codes.rows, codes.values
        return Piece(columns, *map(cupy.asarray, parts))

    def code(self, block: Any, goal: Goal, first: int) -> Codes:
        """On the device. `first` is the number of the block's first column, for messages."""
        signals = cupy.ascontiguousarray(cupy.asarray(block).T, self.atoms.dtype)
        pieces, left = self._on_device(signals, goal) if len(signals) else ([], ())
        if len(left):
            pieces.append(self._on_host(signals, goal, left, first))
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
        return Codes(values, rows, starts, self.atoms.shape[1])


def _joined(parts: list[Codes]) -> Codes:
    if len(parts) == 1:
        return parts[0]
    sizes = cupy.concatenate([cupy.zeros(1, np.int64), *(part.sizes for part in parts)])
    values, rows = (cupy.concatenate([part[field] for part in parts]) for field in (0, 1))
    return Codes(values, rows, sizes.cumsum(), parts[0].height)


def solve(
    X: Any, D: Any, goal_for: Callable[[int], Goal], number: int | None, threads: int, dense: bool
) -> Any:
    """The codes, as the public functions return them. They stay where X is."""
    signals, atoms = arrays.as_cupy(X), arrays.as_cupy(D)
    problem = inputs.with_atoms(arrays.stand_in(signals), arrays.on_host(atoms))
    checks.finite("D", problem.basis)
    (m, p), n = problem.basis.shape, problem.signals.shape[1]
    require_few_atoms(p)
    goal, stays = goal_for(n), is_on_device(signals)
    with arrays.on_device_of([signals, atoms], number):
        coder, parts = Coder(problem.basis, goal, threads), []
        step = max(ENTRIES_AT_ONCE // max(m, coder.padded, kernels.CAPACITIES[-1]), 1)
        for first in range(0, max(n, 1), step):
            columns = slice(first, first + step)
            if stays:
                block = signals.reshape(m, n)[:, columns]
            else:
                block = dense_columns(problem.signals, columns)
            codes = coder.code(block, goal.of_columns(columns), first)
            parts.append(codes if stays else Codes._make([*map(cupy.asnumpy, codes[:3]), p]))
        if not stays:
            codes = Codes.side_by_side(parts)
            return codes.to_array().toarray() if dense else codes.to_csc()
        codes = _joined(parts)
        return arrays.like(X, arrays.to_dense(codes)) if dense else arrays.sparse_like(X, codes)
