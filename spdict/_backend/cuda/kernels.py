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
from spdict._backend.cuda.problem import (
    ERROR_BOUND,
    L1_BOUND,
    PENALTY,
    UNSOLVED,
    Problem,
    Slots,
    Vectors,
)
from spdict._backend.cuda.pursuit import pursue
from spdict._base.constants.coding import LARGEST_PENALTY, in_precision

# The numbers of slots. A signal whose code needs more than one of them is tried with the next.
CAPACITIES = (32, 64, 256)
MOST_IN_SHARED_MEMORY = 64  # a factor with more slots is kept in global memory
ROWS_PER_THREAD = 8  # of each vector of length p; few enough to stay in registers
# The registers of a thread with that many rows. With fewer, more signals are coded at once.
REGISTERS = (64, 96)
MOST_REGISTERS = 255  # CUDA's limit per thread
MOST_WARPS = 8  # one thread for each slot of the largest capacity
PACKERS_PER_COLUMN = 8  # the threads that copy one code, which is short
# If a signal's squared norm or its inverse is larger, the products with D may have left the range.
LARGEST_ENERGY = (1e60, 1e280)
TINY_ENERGY = 1e-300  # added for each non-zero entry, whose square may underflow
# In the gradient, a smaller relative pivot would cost too many digits through the Gram matrix.
LEAST_GRADIENT_PIVOT = 1e-6


def padded_count(atom_count: int) -> int:
    """Round the number of atoms up, so that the threads of a block can divide it evenly."""
    unit = CAPACITIES[-2] if atom_count <= CAPACITIES[-2] else CAPACITIES[-1]
    return -(-atom_count // unit) * unit


def threads_for(padded: int, capacity: int) -> int:
    """Return the smallest block that divides the atoms evenly and has a thread for each slot.

    Up to MOST_WARPS, it is also large enough that no thread has more than ROWS_PER_THREAD rows.
    """
    most = MOST_WARPS * WARP
    least = max(capacity, min(padded // ROWS_PER_THREAD, most))
    return next(
        count for count in range(WARP, most + 1, WARP) if count >= least and padded % count == 0
    )


@functools.cache
def _factor_allocator(real: Any, capacity: int) -> Any:
    in_shared, stride = capacity <= MOST_IN_SHARED_MEMORY, capacity + 1
    entries = capacity * stride
    shared_entries = entries if in_shared else 1

    @inline
    def allocate_factor(gram: Any, padded: int, spill: Any) -> Factor:
        """`spill` has a factor for each block, where one does not fit in shared memory."""
        shared = cuda.shared.array(shared_entries, real)
        matrix = shared if in_shared else spill[cuda.blockIdx.x * entries :]
        atoms = cuda.shared.array(capacity, np.int32)
        row = cuda.shared.array(capacity, real)
        direction = cuda.shared.array(capacity, real)
        return Factor(gram, padded, matrix, stride, atoms, row, direction)

    return allocate_factor


@inline
def _energy(signals: Any, index: int, length: int, sums: Any) -> Any:
    """Return the squared norm of a signal, which is 0 only if the signal is zero."""
    total, i = 0.0, np.int64(cuda.threadIdx.x)
    while i < length:  # numba's range would divide by its step
        entry = np.float64(signals[at(index * length + i)])
        total += entry * entry + (TINY_ENERGY if entry != 0 else 0.0)
        i += cuda.blockDim.x
    return block_sum(total, sums)


@inline
def _emit(
    factor: Factor, values: Any, k: int, keeps_zeros: bool, scales: Any, scale: float, out: Any
) -> int:
    """Write a code's sorted atoms and unscaled values to the pair `out`, and return its size."""
    slot, place, overflows = cuda.threadIdx.x, 0, False
    is_kept = slot < k and (keeps_zeros or values[slot] != 0)
    if is_kept:
        atom = factor.atoms[slot]
        for other in range(k):
            place += (factor.atoms[at(other)] < atom) & (keeps_zeros | (values[at(other)] != 0))
        value = values.dtype.type(values[slot] * (scales[atom] / scale))
        out[0][place], out[1][place] = atom, value
        overflows = not math.isfinite(value)
    count: int = cuda.syncthreads_count(np.int32(is_kept))
    return UNSOLVED if block_any(overflows) else count


@functools.cache
def coder(is_greedy: bool, real: Any, padded: int, capacity: int) -> Any:
    """Return the kernel of the pursuit or of the lasso. It codes the signals in `pending`."""
    rows, itemsize = padded // threads_for(padded, capacity), np.dtype(real).itemsize
    solve, allocate_factor = pursue if is_greedy else follow_path, _factor_allocator(real, capacity)
    epsilon, is_single = float(np.finfo(real).eps), real is np.float32
    safe = in_precision(LARGEST_ENERGY, itemsize)
    warps = threads_for(padded, capacity) // WARP
    exchanged = 2 * warps

    def code(  # type: ignore[no-untyped-def]
        signals, correlations, limits, gram, atom_terms, scales, length, atom_count, rank, kind,
        positive, weight_unit, pending, spill, sizes, out_rows, out_values,
    ) -> None:  # fmt: skip
        factor = allocate_factor(gram, padded, spill)
        vectors = Vectors(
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
                if is_greedy or kind == ERROR_BOUND:  # lambda1 has the unit of a squared error
                    lambda1 *= scale
                elif kind == L1_BOUND:
                    lambda1 /= weight_unit
                elif kind == PENALTY:
                    lambda1 = min(lambda1 * weight_unit, LARGEST_PENALTY)
                problem = Problem(
                    correlations, index * padded, real(scale), atom_count, atom_terms,
                    energy * scale * scale, epsilon, is_single, kind, positive, lambda1,
                    limits[own + 1] * scale * scale, int(min(limits[own + 2], atom_count)), rank,
                    capacity,
                )  # fmt: skip
                size = solve(problem, factor, vectors, slots)
                if size > 0:
                    start = place * capacity
                    out = out_rows[start:], out_values[start:]
                    size = _emit(factor, slots.values, size, is_greedy, scales, scale, out)
            if cuda.threadIdx.x == 0:
                sizes[place] = size
            place += cuda.gridDim.x
            cuda.syncthreads()

    registers = int(in_precision(REGISTERS, itemsize)) * max(rows // ROWS_PER_THREAD, 1)
    return cuda.jit(code, max_registers=min(registers, MOST_REGISTERS))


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
    allocate_factor = _factor_allocator(np.float64, capacity)

    def solve(gram, atom_count, spill, starts, rows, right_sides, out) -> None:  # type: ignore[no-untyped-def]
        """Add inv(G[S, S]) @ right_sides to `out`. NaN marks a column that the CPU must solve."""
        factor = allocate_factor(gram, atom_count, spill)
        for column in range(cuda.blockIdx.x, len(starts) - 1, cuda.gridDim.x):
            start, size = starts[column], starts[column + 1] - starts[column]
            for k in range(size):
                if k == capacity or extend(factor, k, rows[start + k], LEAST_GRADIENT_PIVOT) == 0:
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
