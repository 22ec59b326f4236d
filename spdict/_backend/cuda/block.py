"""Reductions over the threads of a CUDA block. A block codes one signal at a time.

The active atoms are stored in numbered slots, and thread i is responsible for slot i. Each thread
also keeps some rows of the vectors of length p in its registers: row `first_row`, and then every
WARP-th row. All threads follow the same branches, and each has its own copy of every scalar.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import cuda

Function = TypeVar("Function", bound=Callable[..., Any])

WARP = 32
ALL_LANES = 0xFFFFFFFF
at = np.uint64  # an index that numba need not test for being negative


def inline(function: Function) -> Function:
    return cast(Function, cuda.jit(device=True, forceinline=True)(function))


@inline
def first_row(rows: int) -> Any:
    thread = at(cuda.threadIdx.x)
    return np.int64(thread // at(WARP)) * WARP * rows + np.int64(thread % at(WARP))


@inline
def block_any(flag: bool) -> bool:
    return bool(cuda.syncthreads_or(np.int32(flag)))


@inline
def block_sum(value: Any, exchange: Any) -> Any:
    """Return the sum over the block. `exchange` is shared memory with one entry per warp."""
    distance = WARP // 2
    while distance:
        value += cuda.shfl_xor_sync(ALL_LANES, value, distance)
        distance >>= 1
    if len(exchange) > 1:
        exchange[cuda.threadIdx.x // WARP] = value
        cuda.syncthreads()
        value = exchange[0]
        for warp in range(1, len(exchange)):
            value += exchange[warp]
        cuda.syncthreads()
    return value


@inline
def better(value: Any, index: Any, other: Any, other_index: Any) -> tuple[Any, Any]:
    wins = (other > value) | ((other == value) & (other_index < index))
    return (other if wins else value), (other_index if wins else index)


@inline
def block_best(value: Any, index: Any, exchange: Any) -> tuple[Any, Any]:
    """Return the largest value in the block, with its index. Ties go to the lowest index.

    `exchange` is shared memory with two entries per warp.
    """
    real, index, warps = exchange.dtype.type, np.int32(index), len(exchange) // 2
    distance = WARP // 2
    while distance:
        other = cuda.shfl_xor_sync(ALL_LANES, value, distance)
        value, index = better(value, index, other, cuda.shfl_xor_sync(ALL_LANES, index, distance))
        distance >>= 1
    if warps > 1:
        warp = cuda.threadIdx.x // WARP
        exchange[warp], exchange[warps + warp] = value, real(index)
        cuda.syncthreads()
        for warp in range(warps):
            value, index = better(value, index, exchange[warp], np.int32(exchange[warps + warp]))
        cuda.syncthreads()
    return value, index


@inline
def larger_ratio(best: Any, numerator: Any, denominator: Any, index: int) -> Any:
    """Update `best`, a numerator, a denominator and an index. Cross products avoid a division."""
    wins = numerator * best[1] > best[0] * denominator
    return (
        numerator if wins else best[0],
        denominator if wins else best[1],
        np.int32(index) if wins else best[2],
    )
