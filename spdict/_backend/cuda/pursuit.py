"""Greedy coding on the device, with the same scores and stopping rules as on the CPU.

Each step adds the atom with the highest score, until a limit on the number of atoms, the error or
the gain is reached. The score is the squared correlation with the residual, divided by the atom's
squared norm (classical OMP) or by the part of it outside the span of the active atoms (forward
selection). The invariant is that the code is the least-squares fit on the active atoms.

Reference: Cotter, Adler, Rao and Kreutz-Delgado, "Forward sequential algorithms for best basis
selection", 1999.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import cuda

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
    CLASSICAL_OMP,
    OUTGROWN,
    UNSOLVED,
    Problem,
    Slots,
    Vectors,
    by_precision,
    correlation,
)
from spdict._base.constants.coding import (
    CORRELATION_NOISE_EPSILONS,
    ENERGY_NOISE_EPSILONS,
    LARGEST_INVERSE_TRACE,
    PIVOT_EPSILONS,
    SMALLEST_ENERGY,
)

# The residual counts as orthogonal to an atom if their correlation is below this, times the size.
ORTHOGONALITY_EPSILONS = 16


@inline
def _select(problem: Problem, vectors: Vectors, slots: Slots, z: Any, noise: Any) -> Any:
    """Subtract z times the column from the correlations, and return the best atom, or -1."""
    correlations, outside, energies, column = vectors
    real, first = column.dtype.type, first_row(len(column))
    floor = real(1 if problem.kind == CLASSICAL_OMP else ENERGY_NOISE_EPSILONS * problem.epsilon)
    best = real(0), real(1), np.int32(-1)
    for r in range(len(column)):
        correlations[r] -= z * column[r]
        outside[r] -= column[r] * column[r]
        gain = correlations[r] * correlations[r] - noise * energies[r]
        denominator = max(outside[r], floor * energies[r] + real(SMALLEST_ENERGY))
        best = larger_ratio(best, gain, denominator, first + r * WARP)
    atom = block_best(best[0] / best[1], best[2], slots.exchange)[1]
    for r in range(len(column)):
        if np.int32(first + r * WARP) == atom:
            slots.entrant[0], outside[r] = correlations[r], math.inf
    return atom


@inline
def _is_least_squares_fit(
    problem: Problem,
    factor: Factor,
    vectors: Vectors,
    slots: Slots,
    k: int,
    is_exact: Any,
    size: float,
) -> bool:
    """Is the residual orthogonal to the active atoms, and with `is_exact` to all atoms?"""
    tolerance, fails = ORTHOGONALITY_EPSILONS * problem.epsilon * size, False
    slot = cuda.threadIdx.x
    if slot < k:
        fitted = support_product(factor, k, slot, slots.values)
        fails |= not abs(correlation(problem, factor.atoms[slot]) - fitted) <= tolerance
    if is_exact:
        combine(factor, k, slots.values, vectors.column)
        for r in range(len(vectors.column)):
            row = first_row(len(vectors.column)) + r * WARP
            fails |= not abs(correlation(problem, row) - vectors.column[r]) <= tolerance
    return not block_any(fails)


@inline
def pursue(problem: Problem, factor: Factor, vectors: Vectors, slots: Slots) -> int:
    """Return the number of atoms in the code, or UNSOLVED or OUTGROWN."""
    real, first = vectors.column.dtype.type, first_row(len(vectors.column))
    for r in range(len(vectors.column)):
        vectors.offsets[r] = correlation(problem, first + r * WARP)
        vectors.slopes[r] = vectors.limits[r] = problem.atom_terms[at(first + r * WARP)]
        vectors.column[r] = 0
    most = min(problem.max_atoms, problem.rank)
    k, atom, z, inverse_trace = 0, np.int32(0), real(0), real(0)
    error, size = problem.energy, math.sqrt(problem.energy)
    while k < most:
        rounding = problem.epsilon * size
        error_noise = ENERGY_NOISE_EPSILONS * rounding * size
        if problem.max_error > 0 and k > 0 and abs(error - problem.max_error) < error_noise:
            return UNSOLVED
        if error <= problem.max_error and (problem.max_error > 0 or k == 0):
            break
        if k == problem.capacity:
            return OUTGROWN
        combine(factor, k, factor.direction, vectors.column)
        noise = CORRELATION_NOISE_EPSILONS * rounding
        atom = _select(problem, vectors, slots, z, real(noise * noise))
        if atom < 0:
            break
        inverse_root = extend(factor, k, atom, PIVOT_EPSILONS * problem.epsilon)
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
    trace = block_sum(np.float64(inverse_trace), slots.sums)
    if not trace <= by_precision(problem, LARGEST_INVERSE_TRACE):
        return UNSOLVED
    return (
        k if _is_least_squares_fit(problem, factor, vectors, slots, k, atom < 0, size) else UNSOLVED
    )
