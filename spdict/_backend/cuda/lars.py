"""The LARS homotopy on the device, as in _kernels/lars.pxd. optimality.py checks each result.

On a segment, an atom's correlation is offset + lambda * slope, and a slot's coefficient is
value - lambda * drift.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import cuda

from spdict._backend.cuda.block import WARP, at, block_best, first_row, inline, larger_ratio
from spdict._backend.cuda.factor import Factor, combine, extend, isolate
from spdict._backend.cuda.optimality import ERROR_BOUND, L1_BOUND, PENALTY, is_optimal
from spdict._backend.cuda.problem import OUTGROWN, UNSOLVED, Problem, Slots, Vectors, correlation


@inline
def _next_event(
    problem: Problem, factor: Factor, mine: Vectors, slots: Slots, k: int, noise: Any
) -> Any:
    """Its lambda, and the atom that enters, or `padded` plus the slot that leaves, or -1."""
    real, first = mine.column.dtype.type, first_row(len(mine.column))
    best, slot = (real(0), real(1), np.int32(-1)), cuda.threadIdx.x
    for r in range(len(mine.column)):
        sign = real(1) if problem.positive | (mine.offsets[r] >= 0) else real(-1)
        room = max(mine.limits[r] - sign * mine.slopes[r], real(1e-20))
        best = larger_ratio(best, sign * mine.offsets[r] - noise, room, first + r * WARP)
    if slot < k:
        sign = slots.signs[slot]
        room = max(-sign * slots.drifts[slot], real(1e-20))
        best = larger_ratio(best, -sign * slots.values[slot] - noise, room, factor.padded + slot)
    return block_best(best[0] / best[1], best[2], slots.exchange)


@inline
def _goal_level(
    problem: Problem, l1_offset: float, least_error: float, rate: float, end: float
) -> float:
    """The solution's lambda if it lies on this segment, which runs down to `end`; or else -1."""
    if problem.method == L1_BOUND:
        if rate <= 0 or l1_offset - end * rate < problem.lambda1:
            return -1.0
        return max((l1_offset - problem.lambda1) / rate, 0.0)
    if problem.method == ERROR_BOUND:
        if least_error + end * end * rate > problem.lambda1:
            return -1.0
        return math.sqrt((problem.lambda1 - least_error) / rate) if rate > 0 else end
    return -1.0 if end > problem.lambda1 else problem.lambda1


@inline
def _drop_slot(factor: Factor, slots: Slots, slot: int, last: int) -> None:
    """The last slot takes this one's place."""
    cuda.syncthreads()
    j = cuda.threadIdx.x
    if j < last:
        factor.matrix[slot * factor.stride + j] = factor.matrix[last * factor.stride + j]
    if cuda.threadIdx.x == 0:
        factor.atoms[slot], slots.signs[slot] = factor.atoms[last], slots.signs[last]
        slots.values[slot], slots.drifts[slot] = slots.values[last], slots.drifts[last]
    cuda.syncthreads()


@inline
def follow_path(problem: Problem, factor: Factor, mine: Vectors, slots: Slots) -> int:
    """The size of the code, some of whose values may be zero; or UNSOLVED or OUTGROWN."""
    offsets, slopes, limits, column = mine
    real, rows, first = column.dtype.type, len(column), first_row(len(column))
    for r in range(rows):
        offsets[r], slopes[r] = correlation(problem, first + r * WARP), 0
        limits[r] = problem.atom_terms[at(first + r * WARP)]
    noise = real(2 * problem.epsilon * math.sqrt(problem.energy))
    slot, k, steps, is_full = cuda.threadIdx.x, 0, 0, False
    level, l1_offset, least_error, rate = math.inf, 0.0, problem.energy, 0.0
    while True:
        event_level, event = _next_event(problem, factor, mine, slots, k, noise)
        end = min(np.float64(event_level), level)
        goal = _goal_level(problem, l1_offset, least_error, rate, end)
        if goal >= 0 or event < 0:
            level = min(level, goal) if goal >= 0 else end
            break
        enters, steps = event < factor.padded, steps + 1
        if enters and k == problem.rank:  # the fit is exact: every offset is rounding
            for r in range(rows):
                offsets[r] = 0
            continue
        if steps > 16 * problem.capacity or (enters and k == problem.capacity):
            return OUTGROWN
        if enters:
            for r in range(rows):
                if np.int32(first + r * WARP) == event:
                    slots.entrant[0], slots.entrant[1], limits[r] = offsets[r], slopes[r], math.inf
            inverse_root = extend(factor, k, event, 32 * problem.epsilon)
            if inverse_root == 0:
                continue
            if k == problem.max_atoms:
                level, is_full = end, True
                break
            sign = real(1) if slots.entrant[0] >= 0 else real(-1)
            z = slots.entrant[0] * inverse_root
            y = (sign * problem.atom_terms[event] - slots.entrant[1]) * inverse_root
            if slot == k:
                slots.values[k], slots.drifts[k], slots.signs[k] = 0, 0, sign
            k += 1
        else:
            inverse = isolate(factor, k, event - factor.padded)
            z = -slots.values[event - factor.padded] * inverse
            y = -slots.drifts[event - factor.padded] * inverse
        cuda.syncthreads()
        level, direction = end, 1.0 if enters else -1.0
        l1_offset += direction * z * y
        least_error -= direction * z * z
        rate += direction * y * y
        combine(factor, k, factor.direction, column)
        for r in range(rows):
            offsets[r] -= z * column[r]
            slopes[r] += y * column[r]
        if slot < k:
            slots.values[slot] += z * factor.direction[slot]
            slots.drifts[slot] += y * factor.direction[slot]
        if not enters:
            atom = factor.atoms[event - factor.padded]
            for r in range(rows):
                if first + r * WARP == atom:
                    limits[r] = problem.atom_terms[atom]
            k -= 1
            _drop_slot(factor, slots, event - factor.padded, k)
    if problem.method == PENALTY and not is_full:
        level = problem.lambda1
    if slot < k:
        value = slots.values[slot] - level * slots.drifts[slot]
        slots.values[slot] = value if slots.signs[slot] * value > noise else 0
    cuda.syncthreads()
    return k if is_optimal(problem, factor, mine.column, slots, k, is_full, level) else UNSOLVED
