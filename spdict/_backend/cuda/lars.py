"""The lasso on the device: minimise 0.5 * ||x - D @ a||**2 + lambda * ||a||_1 by LARS.

The homotopy lowers lambda from one event to the next, until it reaches the penalty or the bound.
At an event, one atom enters or leaves the active set. Between events, an atom's correlation with
the residual is offset + lambda * slope, and a slot's coefficient is value - lambda * drift. The
invariant is that no correlation exceeds lambda times the atom's weight, its `limit`, and that the
active atoms reach it. optimality.py checks each result.

Reference: Efron, Hastie, Johnstone and Tibshirani, "Least angle regression", 2004.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import cuda

from spdict._backend.cuda.block import WARP, at, block_best, first_row, inline, larger_ratio
from spdict._backend.cuda.factor import Factor, combine, extend, isolate
from spdict._backend.cuda.optimality import is_optimal
from spdict._backend.cuda.problem import (
    ERROR_BOUND,
    L1_BOUND,
    OUTGROWN,
    PENALTY,
    UNSOLVED,
    Problem,
    Slots,
    Vectors,
    correlation,
)
from spdict._base.constants.coding import (
    LARS_NOISE_EPSILONS,
    PIVOT_EPSILONS,
    SMALLEST_LARS_DENOMINATOR,
)

MOST_EVENTS_PER_SLOT = 16  # a longer path may be cycling because of rounding


@inline
def _next_event(
    problem: Problem, factor: Factor, vectors: Vectors, slots: Slots, k: int, noise: Any
) -> Any:
    """Return the next event's lambda and its number, which is -1 if there is no event.

    The number is that of the atom that enters, or `padded` plus the slot that leaves.
    """
    real, first = vectors.column.dtype.type, first_row(len(vectors.column))
    best, slot = (real(0), real(1), np.int32(-1)), cuda.threadIdx.x
    for r in range(len(vectors.column)):
        sign = real(1) if problem.positive | (vectors.offsets[r] >= 0) else real(-1)
        denominator = max(
            vectors.limits[r] - sign * vectors.slopes[r], real(SMALLEST_LARS_DENOMINATOR)
        )
        best = larger_ratio(best, sign * vectors.offsets[r] - noise, denominator, first + r * WARP)
    if slot < k:
        sign = slots.signs[slot]
        denominator = max(-sign * slots.drifts[slot], real(SMALLEST_LARS_DENOMINATOR))
        best = larger_ratio(
            best, -sign * slots.values[slot] - noise, denominator, factor.padded + slot
        )
    return block_best(best[0] / best[1], best[2], slots.exchange)


@inline
def _final_lambda(
    problem: Problem, l1_offset: float, least_error: float, rate: float, end: float
) -> float:
    """Return the solution's lambda if it lies on this segment, which ends at `end`, or else -1.

    On the segment, the l1 norm is l1_offset - lambda * rate, and the squared error is
    least_error + lambda**2 * rate.
    """
    if problem.kind == L1_BOUND:
        if rate <= 0 or l1_offset - end * rate < problem.lambda1:
            return -1.0
        return max((l1_offset - problem.lambda1) / rate, 0.0)
    if problem.kind == ERROR_BOUND:
        if least_error + end * end * rate > problem.lambda1:
            return -1.0
        return math.sqrt((problem.lambda1 - least_error) / rate) if rate > 0 else end
    return -1.0 if problem.kind != PENALTY or end > problem.lambda1 else problem.lambda1


@inline
def _drop_slot(factor: Factor, slots: Slots, slot: int, last: int) -> None:
    """Remove a slot, by moving the last slot into its place."""
    cuda.syncthreads()
    j = cuda.threadIdx.x
    if j < last:
        factor.matrix[slot * factor.stride + j] = factor.matrix[last * factor.stride + j]
    if cuda.threadIdx.x == 0:
        factor.atoms[slot], slots.signs[slot] = factor.atoms[last], slots.signs[last]
        slots.values[slot], slots.drifts[slot] = slots.values[last], slots.drifts[last]
    cuda.syncthreads()


@inline
def follow_path(problem: Problem, factor: Factor, vectors: Vectors, slots: Slots) -> int:
    """Return the number of slots in use, or UNSOLVED or OUTGROWN. Some values may be zero."""
    offsets, slopes, limits, column = vectors
    real, rows, first = column.dtype.type, len(column), first_row(len(column))
    for r in range(rows):
        offsets[r], slopes[r] = correlation(problem, first + r * WARP), 0
        limits[r] = problem.atom_terms[at(first + r * WARP)]
    noise = real(LARS_NOISE_EPSILONS * problem.epsilon * math.sqrt(problem.energy))
    slot, k, steps, is_full = cuda.threadIdx.x, 0, 0, False
    lambda_, l1_offset, least_error, rate = math.inf, 0.0, problem.energy, 0.0
    while True:
        event_lambda, event = _next_event(problem, factor, vectors, slots, k, noise)
        end = min(np.float64(event_lambda), lambda_)
        final = _final_lambda(problem, l1_offset, least_error, rate, end)
        if final >= 0 or event < 0:
            lambda_ = min(lambda_, final) if final >= 0 else end
            break
        enters, steps = event < factor.padded, steps + 1
        if enters and k == problem.rank:  # the fit is exact: every offset is rounding noise
            for r in range(rows):
                offsets[r] = 0
            continue
        if steps > MOST_EVENTS_PER_SLOT * problem.capacity or (enters and k == problem.capacity):
            return OUTGROWN
        if enters:
            for r in range(rows):
                if np.int32(first + r * WARP) == event:
                    slots.entrant[0], slots.entrant[1], limits[r] = offsets[r], slopes[r], math.inf
            inverse_root = extend(factor, k, event, PIVOT_EPSILONS * problem.epsilon)
            if inverse_root == 0:
                continue
            if k == problem.max_atoms:
                lambda_, is_full = end, True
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
        lambda_, direction = end, 1.0 if enters else -1.0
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
    if problem.kind == PENALTY and not is_full:
        lambda_ = problem.lambda1
    if slot < k:
        value = slots.values[slot] - lambda_ * slots.drifts[slot]
        slots.values[slot] = value if slots.signs[slot] * value > noise else 0
    cuda.syncthreads()
    return (
        k if is_optimal(problem, factor, vectors.column, slots, k, is_full, lambda_) else UNSOLVED
    )
