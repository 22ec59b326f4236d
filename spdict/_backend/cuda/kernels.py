"""The kernels. Each is compiled at its first use, for a precision and the sizes of its arrays."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numba import cuda

from spdict._backend.cuda.block import WARP, at, block_any, block_sum, inline
from spdict._backend.cuda.factor import Factor, extend
from spdict._backend.cuda.lars import follow_path
from spdict._backend.cuda.optimality import L1_BOUND, PENALTY
from spdict._backend.cuda.problem import UNSOLVED, Problem, Slots, Vectors
from spdict._backend.cuda.pursuit import pursue

CAPACITIES = (32, 64, 256)  # atoms in a code; a signal that outgrows one is tried at the next
MOST_IN_SHARED_MEMORY = 64
REGISTERS = {"float32": 64, "float64": 96}  # of a thread with 8 rows; fewer let more signals run
PACKERS_PER_COLUMN = 8
MOST_WARPS = 8


def padded_count(atom_count: int) -> int:
    unit = CAPACITIES[-2] if atom_count <= CAPACITIES[-2] else CAPACITIES[-1]
    return -(-atom_count // unit) * unit


def threads_for(padded: int, capacity: int) -> int:
    """The fewest that divide the atoms and cover the slots, with 8 rows each if they can."""
    most = MOST_WARPS * WARP
    least = max(capacity, min(padded // 8, most))
    return next(
        count for count in range(WARP, most + 1, WARP) if count >= least and padded % count == 0
    )


@functools.cache
def _factor_opener(real: Any, capacity: int) -> Any:
    in_shared, stride = capacity <= MOST_IN_SHARED_MEMORY, capacity + 1
    entries = capacity * stride
    shared_entries = entries if in_shared else 1

    @inline
    def open_factor(gram: Any, padded: int, spill: Any) -> Factor:
        """`spill` has a factor for each block, where one does not fit in shared memory."""
        shared = cuda.shared.array(shared_entries, real)
        matrix = shared if in_shared else spill[cuda.blockIdx.x * entries :]
        atoms = cuda.shared.array(capacity, np.int32)
        row = cuda.shared.array(capacity, real)
        direction = cuda.shared.array(capacity, real)
        return Factor(gram, padded, matrix, stride, atoms, row, direction)

    return open_factor


@inline
def _energy(signals: Any, index: int, length: int, sums: Any) -> Any:
    """It is 0 only if the signal is."""
    total, i = 0.0, np.int64(cuda.threadIdx.x)
    while i < length:  # numba's range would divide by its step
        entry = np.float64(signals[at(index * length + i)])
        total += entry * entry + (1e-300 if entry != 0 else 0.0)
        i += cuda.blockDim.x
    return block_sum(total, sums)


@inline
def _emit(
    factor: Factor,
    values: Any,
    k: int,
    keeps_zeros: bool,
    scales: Any,
    scale: float,
    rows: Any,
    out: Any,
) -> int:
    """Write a code, sorted by atom and in the caller's units, and return its size."""
    slot, place, overflows = cuda.threadIdx.x, 0, False
    is_kept = slot < k and (keeps_zeros or values[slot] != 0)
    if is_kept:
        atom = factor.atoms[slot]
        for other in range(k):
            place += (factor.atoms[at(other)] < atom) & (keeps_zeros | (values[at(other)] != 0))
        value = values.dtype.type(values[slot] * (scales[atom] / scale))
        rows[place], out[place] = atom, value
        overflows = not math.isfinite(value)
    count: int = cuda.syncthreads_count(np.int32(is_kept))
    return UNSOLVED if block_any(overflows) else count


@functools.cache
def coder(is_greedy: bool, real: Any, padded: int, capacity: int) -> Any:
    rows = padded // threads_for(padded, capacity)
    solve, open_factor = pursue if is_greedy else follow_path, _factor_opener(real, capacity)
    epsilon = float(np.finfo(real).eps)
    safe = 1e60 if real is np.float32 else 1e280  # beyond, products may have left the range
    warps = threads_for(padded, capacity) // WARP
    exchanged = 2 * warps

    def code(  # type: ignore[no-untyped-def]
        signals, correlations, limits, pending, gram, atom_terms, scales, spill,
        length, atom_count, rank, method, positive, weight_unit, sizes, out_rows, out_values,
    ) -> None:  # fmt: skip
        factor = open_factor(gram, padded, spill)
        mine = Vectors(
            cuda.local.array(rows, real),
            cuda.local.array(rows, real),
            cuda.local.array(rows, real),
            cuda.local.array(rows, real),
        )
        slots = Slots(
            cuda.shared.array(capacity, real),
            cuda.shared.array(capacity, real),
            cuda.shared.array(capacity, real),
            cuda.shared.array(2, real),
            cuda.shared.array(exchanged, real),
            cuda.shared.array(warps, np.float64),
        )
        place = np.int64(cuda.blockIdx.x)
        while place < len(pending):
            index = pending[place]
            energy = _energy(signals, index, length, slots.sums)
            size = 0 if energy == 0 else UNSOLVED
            if 1 / safe < energy < safe:
                scale = math.ldexp(1.0, -(math.frexp(energy)[1] >> 1))
                own = 3 * index if len(limits) > 3 else 0
                lambda1 = limits[own] * scale
                if method == PENALTY:
                    lambda1 = min(lambda1 * weight_unit, 1e18)
                else:
                    lambda1 = lambda1 / weight_unit if method == L1_BOUND else lambda1 * scale
                problem = Problem(
                    correlations, index * padded, real(scale), atom_count, atom_terms,
                    energy * scale * scale, epsilon, method, positive, lambda1,
                    limits[own + 1] * scale * scale, int(min(limits[own + 2], atom_count)), rank,
                    capacity,
                )  # fmt: skip
                size = solve(problem, factor, mine, slots)
                if size > 0:
                    start = place * capacity
                    size = _emit(
                        factor,
                        slots.values,
                        size,
                        is_greedy,
                        scales,
                        scale,
                        out_rows[start:],
                        out_values[start:],
                    )
            if cuda.threadIdx.x == 0:
                sizes[place] = size
            place += cuda.gridDim.x
            cuda.syncthreads()

    return cuda.jit(
        code, max_registers=min(REGISTERS[np.dtype(real).name] * max(rows // 8, 1), 255)
    )


@cuda.jit  # type: ignore[untyped-decorator]
def pack(  # type: ignore[no-untyped-def]
    columns, sources, sizes, rows, values, starts, out_rows, out_values
) -> None:
    """Copy each column's entries from where they begin in `rows` and `values` to their place."""
    place, first = cuda.grid(1) // PACKERS_PER_COLUMN, cuda.grid(1) % PACKERS_PER_COLUMN
    if place < len(columns):
        source, target = sources[place], starts[columns[place]]
        for i in range(first, sizes[place], PACKERS_PER_COLUMN):
            out_rows[target + i], out_values[target + i] = rows[source + i], values[source + i]


@functools.cache
def support_solver(capacity: int) -> Any:
    open_factor = _factor_opener(np.float64, capacity)

    def solve(gram, atom_count, spill, starts, rows, right_sides, out) -> None:  # type: ignore[no-untyped-def]
        """out = inv(G[S, S]) @ right_sides for each column; NaN where the CPU must do it."""
        factor = open_factor(gram, atom_count, spill)
        for column in range(cuda.blockIdx.x, len(starts) - 1, cuda.gridDim.x):
            start, size = starts[column], starts[column + 1] - starts[column]
            for k in range(size):
                if k == capacity or extend(factor, k, rows[start + k], 1e-6) == 0:
                    if cuda.threadIdx.x == 0:
                        out[start] = math.nan
                    break
                z = 0.0
                for other in range(k + 1):
                    z += factor.direction[other] * right_sides[start + other]
                slot = cuda.threadIdx.x
                if slot <= k:
                    out[start + slot] += z * factor.direction[slot]

    return cuda.jit(solve)
