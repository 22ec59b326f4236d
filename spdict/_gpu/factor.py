"""The active set on the device: R, with R @ R.T = inv(G[S, S]), and a row for each slot.

The CPU also keeps G[:, S] @ R, which would crowd other signals out of shared memory. Here each
column of that product is made from the Gram matrix, which stays in the L2 cache.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numba import cuda

from spdict._gpu.block import WARP, at, first_row, inline


class Factor(NamedTuple):
    gram: Any  # flat, with the ridge, and padded with zeros
    padded: int
    matrix: Any  # R, flat
    stride: int  # odd, so that a column lies in different banks
    atoms: Any  # of each slot
    row: Any  # scratch
    direction: Any  # the column of R that was last added or taken away


@inline
def gram_entry(factor: Factor, row: int, column: int) -> Any:
    return factor.gram[at(column * factor.padded + row)]


@inline
def _dot(factor: Factor, start: int, step: int, vector: Any, size: int) -> Any:
    total = vector.dtype.type(0)
    for i in range(size):
        total += factor.matrix[at(start + i * step)] * vector[at(i)]
    return total


@inline
def _row_energy(factor: Factor, size: int) -> Any:
    total = factor.row.dtype.type(0)
    for i in range(size):
        total += factor.row[at(i)] * factor.row[at(i)]
    return total


@inline
def extend(factor: Factor, size: int, atom: int, least_share: float) -> Any:
    """Put an atom in the next slot, and return its pivot ** -0.5; or 0 if no more than
    `least_share` of its energy lies outside the span of the others."""
    real, thread, threads = factor.row.dtype.type, cuda.threadIdx.x, cuda.blockDim.x
    energy = gram_entry(factor, atom, atom)
    cuda.syncthreads()
    for slot in range(thread, size, threads):
        factor.direction[at(slot)] = gram_entry(factor, factor.atoms[at(slot)], atom)
    cuda.syncthreads()
    for j in range(thread, size, threads):
        factor.row[at(j)] = _dot(factor, j, factor.stride, factor.direction, size)
    cuda.syncthreads()
    pivot = energy - _row_energy(factor, size)
    if not pivot > real(least_share) * energy:
        return real(0)
    inverse_root = real(1) / real(math.sqrt(pivot))
    for slot in range(thread, size + 1, threads):
        entry = inverse_root
        if slot < size:
            entry *= -_dot(factor, slot * factor.stride, 1, factor.row, size)
            factor.matrix[at(size * factor.stride + slot)] = 0
        else:
            factor.atoms[at(slot)] = atom
        factor.matrix[at(slot * factor.stride + size)] = factor.direction[at(slot)] = entry
    cuda.syncthreads()
    return inverse_root


@inline
def isolate(factor: Factor, size: int, leaving: int) -> Any:
    """Reflect the columns so that only the last, left in `direction`, involves this slot.

    Returns the inverse of its entry there.
    """
    real, thread, threads = factor.row.dtype.type, cuda.threadIdx.x, cuda.blockDim.x
    last = size - 1
    cuda.syncthreads()
    for j in range(thread, size, threads):
        factor.row[j] = factor.matrix[leaving * factor.stride + j]
    cuda.syncthreads()
    inverse = real(1) / real(math.sqrt(_row_energy(factor, size)))
    side = real(math.copysign(1, factor.row[last]))
    scale = inverse / (real(1) + abs(factor.row[last]) * inverse)
    for slot in range(thread, size, threads):
        start = slot * factor.stride
        factor.direction[slot] = inverse * _dot(factor, start, 1, factor.row, size)
        weight = scale * (factor.direction[slot] + side * factor.matrix[start + last])
        for j in range(last):
            factor.matrix[at(start + j)] -= weight * factor.row[at(j)]
    cuda.syncthreads()
    return inverse


@inline
def combine(factor: Factor, size: int, weights: Any, out: Any) -> None:
    """This thread's rows of G[:, S] @ weights."""
    first = first_row(len(out))
    for r in range(len(out)):
        out[r] = 0
    for slot in range(size):
        weight, start = weights[at(slot)], factor.atoms[at(slot)] * factor.padded + first
        for r in range(len(out)):
            out[r] += weight * factor.gram[at(start + r * WARP)]


@inline
def support_product(factor: Factor, size: int, slot: int, weights: Any) -> Any:
    """One slot's entry of G[S, S] @ weights."""
    total = weights.dtype.type(0)
    for other in range(size):
        atom = factor.atoms[at(other)]
        total += weights[at(other)] * gram_entry(factor, factor.atoms[slot], atom)
    return total
