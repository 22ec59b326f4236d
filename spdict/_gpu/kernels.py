"""The kernels. Each is compiled at its first use, for a precision and the sizes of its arrays."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from spdict._coding.engine import Method
from spdict._gpu.block import MOST_WARPS, WARP, at, block_any, block_sum, inline
from spdict._gpu.factor import Factor, extend
from spdict._gpu.lars import follow_path
from spdict._gpu.optimality import L1_BOUND, PENALTY
from spdict._gpu.problem import UNSOLVED, Problem, Slots, Vectors
from spdict._gpu.pursuit import pursue

CAPACITIES = (32, 64, 256)  # atoms in a code; a signal that outgrows one is tried at the next
MOST_IN_SHARED_MEMORY = 64
REGISTERS = {"float32": 80, "float64": 128}  # of a thread with 8 rows; fewer let more signals run
FIRST_GREEDY = int(Method.FORWARD_SELECTION)


class Layout(NamedTuple):
    """How a block's threads divide the atoms."""

    rows: int
    threads: int

    @classmethod
    def of(cls, atom_count: int) -> Layout:
        rows = 2 if atom_count <= 2 * WARP else 8
        while rows * WARP * MOST_WARPS < atom_count:
            rows *= 2
        return cls(rows, -(-atom_count // (rows * WARP)) * WARP)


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
    total = 0.0
    for i in range(cuda.threadIdx.x, length, cuda.blockDim.x):
        entry = np.float64(signals[at(index * length + i)])
        total += entry * entry + (1e-300 if entry != 0 else 0.0)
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
    count, overflows = 0, False
    for slot in range(k):
        count += keeps_zeros or values[at(slot)] != 0
    for slot in range(cuda.threadIdx.x, k, cuda.blockDim.x):
        atom, place = factor.atoms[slot], 0
        for other in range(k):
            place += (factor.atoms[at(other)] < atom) & (keeps_zeros or values[at(other)] != 0)
        if keeps_zeros or values[slot] != 0:
            value = values.dtype.type(values[slot] * (scales[atom] / scale))
            rows[place], out[place] = atom, value
            overflows |= not math.isfinite(value)
    return UNSOLVED if block_any(overflows) else count


@functools.cache
def coder(is_greedy: bool, real: Any, rows: int, capacity: int) -> Any:
    solve, open_factor = pursue if is_greedy else follow_path, _factor_opener(real, capacity)
    epsilon = float(np.finfo(real).eps)
    safe = 1e60 if real is np.float32 else 1e280  # beyond, products may have left the range
    exchanged = 2 * MOST_WARPS

    def code(  # type: ignore[no-untyped-def]
        signals, correlations, limits, pending, gram, atom_terms, scales, spill,
        length, atom_count, rank, method, positive, weight_unit, sizes, out_rows, out_values,
    ) -> None:  # fmt: skip
        factor = open_factor(gram, len(atom_terms), spill)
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
            cuda.shared.array(MOST_WARPS, np.float64),
        )
        for place in range(cuda.blockIdx.x, len(pending), cuda.gridDim.x):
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
                    correlations, index * len(atom_terms), real(scale), atom_count, atom_terms,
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
            cuda.syncthreads()

    return cuda.jit(
        code, max_registers=min(REGISTERS[np.dtype(real).name] * max(rows // 8, 1), 255)
    )


@cuda.jit  # type: ignore[untyped-decorator]
def pack(  # type: ignore[no-untyped-def]
    columns, sources, sizes, rows, values, starts, out_rows, out_values, threads_a_column
) -> None:
    """Copy each column's entries from where they begin in `rows` and `values` to their place."""
    place, first = cuda.grid(1) // threads_a_column, cuda.grid(1) % threads_a_column
    if place < len(columns):
        source, target = sources[place], starts[columns[place]]
        for i in range(first, sizes[place], threads_a_column):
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
                for slot in range(k + 1):
                    z += factor.direction[slot] * right_sides[start + slot]
                for slot in range(cuda.threadIdx.x, k + 1, cuda.blockDim.x):
                    out[start + slot] += z * factor.direction[slot]

    return cuda.jit(solve)
