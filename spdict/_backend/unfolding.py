"""The signals of a separable dictionary, seen as linear in one of its factors.

The unfolding of some blocks along an axis is the matrix whose columns are all their fibres along
that axis. For Y = kron(D1, ..., DN) @ A, the unfolding of Y along axis i is Di @ Z, where Z is the
unfolding of the same product with the identity in place of Di. Z is built from the non-zeros of A.

Reference: Kolda and Bader, "Tensor decompositions and applications", SIAM Review, 2009.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from spdict._backend.codes import Codes
from spdict._backend.kronecker import synthesis
from spdict._base.types import Array

ENTRIES_IN_CACHE = 2**16  # the unfoldings of a block of signals are read several times


def unfolded(columns: Array, shape: Sequence[int], axis: int) -> Array:
    """Unfold columns that are flattened blocks of this shape."""
    blocks = columns.T.reshape(-1, shape[axis], math.prod(shape[axis + 1 :]))
    return blocks.transpose(0, 2, 1).reshape(-1, shape[axis]).T


def unfolded_codes(factors: Sequence[Array], codes: Codes, axis: int) -> Array:
    """Return Z for the factor of this axis."""
    others = [np.eye(f.shape[1]) if i == axis else f for i, f in enumerate(factors)]
    return unfolded(synthesis(others, codes, 1), [len(f) for f in others], axis)


def signal_blocks(factors: Sequence[Array], count: int) -> list[slice]:
    """Divide the signals into blocks, by the shapes alone."""
    m = math.prod(len(factor) for factor in factors)
    longest = max(m // len(factor) * max(factor.shape) for factor in factors)
    # Each block copies the factors and an identity, so it should be at least as large as they are.
    entries = max(ENTRIES_IN_CACHE, *(factor.shape[1] * max(factor.shape) for factor in factors))
    width = max(entries // longest, 1)
    return [slice(first, min(first + width, count)) for first in range(0, count, width)]


def block_of(codes: Codes, block: slice) -> Codes:
    """Return some adjacent columns. They share the entries, so their first start need not be 0."""
    return codes._replace(starts=codes.starts[block.start : block.stop + 1])
