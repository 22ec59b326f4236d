"""The check of a lasso code on the device, with the tolerances of _kernels/lasso.pxd.

A float32 code that _kernels/accuracy.pxd would have to examine further is left to the CPU.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import cuda

from spdict._backend.cpu import Method
from spdict._backend.cuda.block import WARP, at, block_any, block_sum, first_row, inline
from spdict._backend.cuda.factor import Factor, combine, support_product
from spdict._backend.cuda.problem import Problem, Slots, correlation, largest_inverse_trace

L1_BOUND, ERROR_BOUND, PENALTY = map(int, (Method.L1_BOUND, Method.ERROR_BOUND, Method.PENALTY))


@inline
def _is_near_limit(problem: Problem, atom: int, slope: Any, level: float, drift: float) -> bool:
    """Exact zeros come from an atom that does not overlap the signal or the fit."""
    excess = (slope if problem.positive else abs(slope)) - level * problem.atom_terms[at(atom)]
    return bool(excess > -drift and (excess != 0 or correlation(problem, atom) != 0))


@inline
def _is_accurate(
    problem: Problem, factor: Factor, fitted: Any, slots: Slots, k: int, level: float,
    rounding: float, breach: float, slope: Any, entrants: int,
) -> bool:  # fmt: skip
    """Is the support well conditioned, and could rounding have kept no other atom out?

    `breach` and `slope` are of this thread's slot. `entrants` atoms are at their limit by design.
    """
    slot, trace, doubtful = cuda.threadIdx.x, 0.0, 0.0
    if slot < k:
        for j in range(k):
            trace += np.float64(factor.matrix[at(slot * factor.stride + j)]) ** 2
    trace = block_sum(trace, slots.sums)
    off = max(math.sqrt(block_sum(breach * breach, slots.sums)), rounding)
    if not trace * off * off <= largest_inverse_trace(problem) * rounding * rounding:
        return False
    if level == 0 and k == problem.rank:
        return True
    drift = off * (1 + math.sqrt(trace))
    if slot < k:
        doubtful -= _is_near_limit(problem, factor.atoms[slot], slope, level, drift)
    for r in range(len(fitted)):
        row = first_row(len(fitted)) + r * WARP
        if row < problem.atom_count:
            pull = correlation(problem, row) - fitted[r]
            doubtful += _is_near_limit(problem, row, pull, level, drift)
    return bool(block_sum(doubtful, slots.sums) <= entrants)


@inline
def is_optimal(
    problem: Problem, factor: Factor, column: Any, slots: Slots, k: int, is_full: bool, level: float
) -> bool:
    """Does the code in `slots.values` solve the problem, with multiplier `level`?

    If `is_full`, the path stopped at `level` because one more atom would be too many.
    """
    method = PENALTY if is_full else problem.method
    if k == 0 and method == ERROR_BOUND and problem.energy <= problem.lambda1:
        return True
    is_single = problem.epsilon > 1e-10
    relative, norm = 4e-3 if is_single else 1e-7, math.sqrt(problem.energy)
    slot = cuda.threadIdx.x
    size = norm + block_sum(np.float64(abs(slots.values[slot])) if slot < k else 0.0, slots.sums)
    margin = (4 if level == 0 else -1) * problem.epsilon * size
    is_off = not size <= (100 if level == 0 else 1e6) * norm

    l1, explained, useful, breach, own_slope = 0.0, 0.0, 0.0, 0.0, column.dtype.type(0)
    if slot < k:
        atom, value = factor.atoms[slot], slots.values[slot]
        slope = correlation(problem, atom) - support_product(factor, k, slot, slots.values)
        pull, own_slope = level * problem.atom_terms[atom], slope
        if value != 0:
            breach = np.float64(abs(slope - math.copysign(pull, value)))
            is_off |= not breach <= relative * pull + margin
            l1 += problem.atom_terms[atom] * abs(value)
            explained += value * (correlation(problem, atom) + np.float64(slope))
            useful -= 1
    combine(factor, k, slots.values, column)
    real = column.dtype.type
    for r in range(len(column)):
        row = first_row(len(column)) + r * WARP
        slope = correlation(problem, row) - column[r]
        allowed = real((1 + relative) * level) * problem.atom_terms[at(row)] + real(margin)
        is_off |= not (slope if problem.positive else abs(slope)) <= allowed
        if level == 0:
            useful += row < problem.atom_count and (slope >= -margin or not problem.positive)
    if block_any(is_off):
        return False
    if is_single and not _is_accurate(
        problem, factor, column, slots, k, level, problem.epsilon * size, breach, own_slope,
        1 if is_full else 0,
    ):  # fmt: skip
        return False
    if method == PENALTY:
        return True

    l1, error = block_sum(l1, slots.sums), problem.energy - block_sum(explained, slots.sums)
    if level == 0 and method == ERROR_BOUND:  # out of reach, and no other atom could take part
        return bool(error > problem.lambda1 + margin * size and block_sum(useful, slots.sums) == 0)
    surplus = (l1 if method == L1_BOUND else error) - problem.lambda1
    rounding = 0 if method == L1_BOUND else problem.epsilon * size * size
    if surplus + rounding <= 0 and (level == 0 if method == L1_BOUND else l1 == 0):
        return True
    return bool(abs(surplus) + rounding <= (1e-3 if is_single else 1e-8) * problem.lambda1)
