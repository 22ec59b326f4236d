"""The inverse factor of the active set S on the device.

The invariant is R @ R.T = inv(G[S, S]), where G is the Gram matrix and R has one row per slot. An
atom enters by a step of the Cholesky factorisation, and leaves by a Householder reflection.

The CPU also keeps G[:, S] @ R, which would leave too little shared memory for other signals. Here
each column of that product is computed from the Gram matrix, which stays in the L2 cache.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numba import cuda

from spdict._backend.cuda.block import WARP, at, first_row, inline


class Factor(NamedTuple):
    gram: Any  # flat, with the ridge, and padded with zeros
    padded: int
    matrix: Any  # R, flat
    stride: int  # odd, so that a column lies in different banks
    atoms: Any  # the atom in each slot
    row: Any  # scratch
    direction: Any  # the column of R that was last added or removed


@inline
def gram_entry(factor: Factor, row: int, column: int) -> Any:
    return factor.gram[at(column * factor.padded + row)]


@inline
def _times_row(factor: Factor, size: int) -> tuple[Any, Any]:
    """Return this slot's entry of R @ row, and row @ row."""
    start = (cuda.threadIdx.x if cuda.threadIdx.x < size else 0) * factor.stride
    product = energy = factor.row.dtype.type(0)
    for j in range(size):
        product += factor.matrix[at(start + j)] * factor.row[at(j)]
        energy += factor.row[at(j)] * factor.row[at(j)]
    return product, energy


@inline
def extend(factor: Factor, size: int, atom: int, least_pivot: float) -> Any:
    """Put an atom in the next slot, and return 1 / sqrt(pivot).

    Return 0 instead if the pivot is at most `least_pivot` times the atom's squared norm, which
    means that the atom is too close to the span of the others.
    """
    real, slot = factor.row.dtype.type, cuda.threadIdx.x
    energy = gram_entry(factor, atom, atom)
    cuda.syncthreads()
    if slot < size:
        factor.direction[slot] = gram_entry(factor, factor.atoms[slot], atom)
    cuda.syncthreads()
    if slot < size:
        total = real(0)
        for i in range(size):
            total += factor.matrix[at(i * factor.stride + slot)] * factor.direction[at(i)]
        factor.row[slot] = total
    cuda.syncthreads()
    product, inside = _times_row(factor, size)
    if not energy - inside > real(least_pivot) * energy:
        return real(0)
    inverse_root = real(1) / real(math.sqrt(energy - inside))
    if slot <= size:
        entry = -product * inverse_root if slot < size else inverse_root
        factor.matrix[at(size * factor.stride + slot)] = 0
        factor.matrix[at(slot * factor.stride + size)] = factor.direction[slot] = entry
    if slot == size:
        factor.atoms[slot] = atom
    cuda.syncthreads()
    return inverse_root


@inline
def isolate(factor: Factor, size: int, leaving: int) -> Any:
    """Reflect the columns of R so that only the last is non-zero in the row `leaving`.

    Put that column in `direction`, and return the inverse of its entry in that row.
    """
    real, slot, last = factor.row.dtype.type, cuda.threadIdx.x, size - 1
    cuda.syncthreads()
    if slot < size:
        factor.row[slot] = factor.matrix[at(leaving * factor.stride + slot)]
    cuda.syncthreads()
    product, energy = _times_row(factor, size)
    inverse = real(1) / real(math.sqrt(energy))
    if slot < size:
        start, corner = slot * factor.stride, factor.row[at(last)] * inverse
        factor.direction[slot] = inverse * product
        weight = (
            inverse * product + real(math.copysign(1, corner)) * factor.matrix[at(start + last)]
        )
        weight *= inverse / (real(1) + abs(corner))
        for j in range(last):
            factor.matrix[at(start + j)] -= weight * factor.row[at(j)]
    cuda.syncthreads()
    return inverse


@inline
def combine(factor: Factor, size: int, weights: Any, out: Any) -> None:
    """Set `out` to this thread's rows of G[:, S] @ weights."""
    first = first_row(len(out))
    for r in range(len(out)):
        out[r] = 0
    for slot in range(size):
        weight, start = weights[at(slot)], factor.atoms[at(slot)] * factor.padded + first
        for r in range(len(out)):
            out[r] += weight * factor.gram[at(start + r * WARP)]


@inline
def support_product(factor: Factor, size: int, slot: int, weights: Any) -> Any:
    """Return one slot's entry of G[S, S] @ weights."""
    total = weights.dtype.type(0)
    for other in range(size):
        atom = factor.atoms[at(other)]
        total += weights[at(other)] * gram_entry(factor, factor.atoms[slot], atom)
    return total
