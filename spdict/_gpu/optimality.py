"""The check of a lasso code on the device, with the tolerances of _kernels/lasso.pxd."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import cuda

from spdict._coding.engine import Method
from spdict._gpu.block import WARP, at, block_any, block_sum, first_row, inline
from spdict._gpu.factor import Factor, combine, support_product
from spdict._gpu.problem import Problem, Slots, correlation

L1_BOUND, ERROR_BOUND, PENALTY = map(int, (Method.L1_BOUND, Method.ERROR_BOUND, Method.PENALTY))


@inline
def is_optimal(
    problem: Problem, factor: Factor, column: Any, slots: Slots, k: int, method: int, level: float
) -> bool:
    """Does the code in `slots.values` solve this form of the problem, with multiplier `level`?"""
    if k == 0 and method == ERROR_BOUND and problem.energy <= problem.lambda1:
        return True
    is_single = problem.epsilon > 1e-10
    relative, norm = 4e-3 if is_single else 1e-7, math.sqrt(problem.energy)
    slot = cuda.threadIdx.x
    size = norm + block_sum(np.float64(abs(slots.values[slot])) if slot < k else 0.0, slots.sums)
    margin = (4 if level == 0 else -1) * problem.epsilon * size
    is_off = not size <= (100 if level == 0 else 1e6) * norm

    l1, explained, useful = 0.0, 0.0, 0.0
    if slot < k:
        atom, value = factor.atoms[slot], slots.values[slot]
        slope = correlation(problem, atom) - support_product(factor, k, slot, slots.values)
        pull = level * problem.atom_terms[atom]
        if value != 0:
            is_off |= not abs(slope - math.copysign(pull, value)) <= relative * pull + margin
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
