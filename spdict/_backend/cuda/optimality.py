"""The optimality check of a lasso code on the device, with the same tolerances as on the CPU.

A code is optimal if each atom's correlation with the residual is at most lambda times the atom's
weight, with equality and the coefficient's sign on the support. In float32 the support must also be
well conditioned, and no other atom may be near its limit. The CPU solves the signals that fail.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import cuda

from spdict._backend.cuda.block import WARP, at, block_any, block_sum, first_row, inline
from spdict._backend.cuda.factor import Factor, combine, support_product
from spdict._backend.cuda.problem import (
    ERROR_BOUND,
    L1_BOUND,
    PENALTY,
    Problem,
    Slots,
    by_precision,
    correlation,
)
from spdict._base.constants.coding import (
    BOUND_TOLERANCE,
    GRADIENT_TOLERANCE,
    LARGEST_GROWTH,
    LARGEST_INVERSE_TRACE,
    LARGEST_UNPENALISED_GROWTH,
    UNPENALISED_GRADIENT_EPSILONS,
)


@inline
def _is_near_limit(
    problem: Problem, atom: int, gradient: Any, lambda_: float, drift: float
) -> bool:
    """Is the atom within `drift` of its limit? One that overlaps neither signal nor fit is not."""
    excess = (gradient if problem.positive else abs(gradient)) - lambda_ * problem.atom_terms[
        at(atom)
    ]
    return bool(excess > -drift and (excess != 0 or correlation(problem, atom) != 0))


@inline
def _is_accurate(
    problem: Problem, factor: Factor, fitted: Any, slots: Slots, k: int, lambda_: float,
    rounding: float, violation: float, gradient: Any, entrants: int,
) -> bool:  # fmt: skip
    """Is the support well conditioned, and could rounding have kept no other atom out?

    `violation` and `gradient` belong to this thread's slot. `entrants` is the number of inactive
    atoms that are at their limit by construction.
    """
    slot, trace, doubtful = cuda.threadIdx.x, 0.0, 0.0
    if slot < k:
        for j in range(k):
            trace += np.float64(factor.matrix[at(slot * factor.stride + j)]) ** 2
    trace = block_sum(trace, slots.sums)
    deviation = max(math.sqrt(block_sum(violation * violation, slots.sums)), rounding)
    largest_trace = by_precision(problem, LARGEST_INVERSE_TRACE)
    if not trace * deviation * deviation <= largest_trace * rounding * rounding:
        return False
    if lambda_ == 0 and k == problem.rank:
        return True
    drift = deviation * (1 + math.sqrt(trace))
    if slot < k:
        doubtful -= _is_near_limit(problem, factor.atoms[slot], gradient, lambda_, drift)
    for r in range(len(fitted)):
        row = first_row(len(fitted)) + r * WARP
        if row < problem.atom_count:
            outside = correlation(problem, row) - fitted[r]
            doubtful += _is_near_limit(problem, row, outside, lambda_, drift)
    return bool(block_sum(doubtful, slots.sums) <= entrants)


@inline
def is_optimal(
    problem: Problem,
    factor: Factor,
    column: Any,
    slots: Slots,
    k: int,
    is_full: bool,
    lambda_: float,
) -> bool:
    """Does the code in `slots.values` solve the problem, with multiplier `lambda_`?

    If `is_full`, the path stopped at `lambda_` because one more atom would be too many.
    """
    mode = PENALTY if is_full else problem.kind
    if k == 0 and mode == ERROR_BOUND and problem.energy <= problem.lambda1:
        return True
    relative, norm = by_precision(problem, GRADIENT_TOLERANCE), math.sqrt(problem.energy)
    slot = cuda.threadIdx.x
    size = norm + block_sum(np.float64(abs(slots.values[slot])) if slot < k else 0.0, slots.sums)
    margin = (UNPENALISED_GRADIENT_EPSILONS if lambda_ == 0 else -1) * problem.epsilon * size
    fails = not size <= (LARGEST_UNPENALISED_GROWTH if lambda_ == 0 else LARGEST_GROWTH) * norm

    l1, explained, useful, violation, own_gradient = 0.0, 0.0, 0.0, 0.0, column.dtype.type(0)
    if slot < k:
        atom, value = factor.atoms[slot], slots.values[slot]
        gradient = correlation(problem, atom) - support_product(factor, k, slot, slots.values)
        limit, own_gradient = lambda_ * problem.atom_terms[atom], gradient
        if value != 0:
            violation = np.float64(abs(gradient - math.copysign(limit, value)))
            fails |= not violation <= relative * limit + margin
            l1 += problem.atom_terms[atom] * abs(value)
            explained += value * (correlation(problem, atom) + np.float64(gradient))
            useful -= 1
    combine(factor, k, slots.values, column)
    real = column.dtype.type
    for r in range(len(column)):
        row = first_row(len(column)) + r * WARP
        gradient = correlation(problem, row) - column[r]
        allowed = real((1 + relative) * lambda_) * problem.atom_terms[at(row)] + real(margin)
        fails |= not (gradient if problem.positive else abs(gradient)) <= allowed
        if lambda_ == 0:
            useful += row < problem.atom_count and (gradient >= -margin or not problem.positive)
    if block_any(fails):
        return False
    if problem.is_single and not _is_accurate(
        problem, factor, column, slots, k, lambda_, problem.epsilon * size, violation, own_gradient,
        1 if is_full else 0,
    ):  # fmt: skip
        return False
    if mode == PENALTY:
        return True

    l1, error = block_sum(l1, slots.sums), problem.energy - block_sum(explained, slots.sums)
    if lambda_ == 0 and mode == ERROR_BOUND:
        # The bound must be out of reach, and no other atom may be able to take part in the fit.
        return bool(error > problem.lambda1 + margin * size and block_sum(useful, slots.sums) == 0)
    surplus = (l1 if mode == L1_BOUND else error) - problem.lambda1
    rounding = 0 if mode == L1_BOUND else problem.epsilon * size * size
    if surplus + rounding <= 0 and (lambda_ == 0 if mode == L1_BOUND else l1 == 0):
        return True
    return bool(abs(surplus) + rounding <= by_precision(problem, BOUND_TOLERANCE) * problem.lambda1)
