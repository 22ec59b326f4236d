"""Greedy coding on the device, by the scores and the stopping rules of _kernels/pursuit.pxd."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import cuda

from spdict._backend.cpu import Method
from spdict._backend.cuda.block import (
    WARP,
    at,
    block_any,
    block_best,
    block_sum,
    first_row,
    inline,
    larger_ratio,
)
from spdict._backend.cuda.factor import Factor, combine, extend, support_product
from spdict._backend.cuda.problem import (
    OUTGROWN,
    UNSOLVED,
    Problem,
    Slots,
    Vectors,
    correlation,
    largest_inverse_trace,
)

CLASSICAL_OMP = int(Method.CLASSICAL_OMP)


@inline
def _select(problem: Problem, mine: Vectors, slots: Slots, z: Any, noise: Any) -> Any:
    """Take z times the column from the correlations, and choose an atom, or -1."""
    overlaps, outside, energies, column = mine
    real, first = column.dtype.type, first_row(len(column))
    floor = real(1 if problem.method == CLASSICAL_OMP else 8 * problem.epsilon)
    best = real(0), real(1), np.int32(-1)
    for r in range(len(column)):
        overlaps[r] -= z * column[r]
        outside[r] -= column[r] * column[r]
        gain = overlaps[r] * overlaps[r] - noise * energies[r]
        room = max(outside[r], floor * energies[r] + real(1e-30))
        best = larger_ratio(best, gain, room, first + r * WARP)
    atom = block_best(best[0] / best[1], best[2], slots.exchange)[1]
    for r in range(len(column)):
        if np.int32(first + r * WARP) == atom:
            slots.entrant[0], outside[r] = overlaps[r], math.inf
    return atom


@inline
def _is_fit(
    problem: Problem,
    factor: Factor,
    mine: Vectors,
    slots: Slots,
    k: int,
    is_exact: Any,
    size: float,
) -> bool:
    """Is the residual orthogonal to the code's atoms; or with `is_exact`, to all of them?"""
    tolerance, is_off = 16 * problem.epsilon * size, False
    slot = cuda.threadIdx.x
    if slot < k:
        fitted = support_product(factor, k, slot, slots.values)
        is_off |= not abs(correlation(problem, factor.atoms[slot]) - fitted) <= tolerance
    if is_exact:
        combine(factor, k, slots.values, mine.column)
        for r in range(len(mine.column)):
            row = first_row(len(mine.column)) + r * WARP
            is_off |= not abs(correlation(problem, row) - mine.column[r]) <= tolerance
    return not block_any(is_off)


@inline
def pursue(problem: Problem, factor: Factor, mine: Vectors, slots: Slots) -> int:
    """The size of the code, or UNSOLVED or OUTGROWN."""
    real, first = mine.column.dtype.type, first_row(len(mine.column))
    for r in range(len(mine.column)):
        mine.offsets[r] = correlation(problem, first + r * WARP)
        mine.slopes[r] = mine.limits[r] = problem.atom_terms[at(first + r * WARP)]
        mine.column[r] = 0
    most = min(problem.max_atoms, problem.rank)
    k, atom, z, inverse_trace = 0, np.int32(0), real(0), real(0)
    error, size = problem.energy, math.sqrt(problem.energy)
    while k < most:
        rounding = problem.epsilon * size
        if problem.max_error > 0 and k > 0 and abs(error - problem.max_error) < 8 * rounding * size:
            return UNSOLVED
        if error <= problem.max_error and (problem.max_error > 0 or k == 0):
            break
        if k == problem.capacity:
            return OUTGROWN
        combine(factor, k, factor.direction, mine.column)
        atom = _select(problem, mine, slots, z, real(16 * rounding * rounding))
        if atom < 0:
            break
        inverse_root = extend(factor, k, atom, 32 * problem.epsilon)
        if inverse_root == 0:
            return UNSOLVED
        z = slots.entrant[0] * inverse_root
        gain = np.float64(z) * z
        if gain <= 2 * problem.lambda1:
            break
        error -= gain
        size += abs(z * inverse_root)
        slot = cuda.threadIdx.x
        if slot <= k:
            entry = factor.direction[slot]
            slots.values[slot] = z * entry + (slots.values[slot] if slot < k else real(0))
            inverse_trace += entry * entry
        k += 1
        cuda.syncthreads()
    if not block_sum(np.float64(inverse_trace), slots.sums) <= largest_inverse_trace(problem):
        return UNSOLVED
    return k if _is_fit(problem, factor, mine, slots, k, atom < 0, size) else UNSOLVED
