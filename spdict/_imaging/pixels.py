"""Arrays of pixels: how they are divided into blocks, and the type of a result."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from spdict._base import checks
from spdict._base.types import Array
from spdict._imaging.layout import Shape

Window: TypeAlias = tuple[slice, ...]  # one slice per spatial axis


def row_blocks(pixels: Array) -> list[slice]:
    """Divide the first axis into blocks whose copies take little memory."""
    return checks.column_blocks(pixels.shape[::-1])


def column_blocks(pixels: Array) -> list[slice]:
    """Divide the last spatial axis into blocks whose copies take little memory."""
    return row_blocks(pixels.swapaxes(0, -2))


def windows(shape: Shape, sides: Shape) -> Iterator[Window]:
    """Tile an array with windows of these sides. The first axis varies fastest."""
    slices = [
        [slice(start, min(start + side, length)) for start in range(0, length, side)]
        for length, side in zip(shape, sides, strict=True)
    ]
    return (window[::-1] for window in itertools.product(*slices[::-1]))


def contiguous_sides(shape: Shape, size: int) -> Shape:
    """Return the sides of the largest column-major contiguous window of at most `size` entries."""
    return tuple(max(size // math.prod(shape[:axis]), 1) for axis in range(len(shape)))


def in_type_of(values: Array, pixels: Array) -> Array:
    """Round and clip the values, so that the type of the pixels can hold them."""
    if pixels.dtype.kind == "f":
        return values
    if pixels.dtype.kind == "b":
        return values > 0.5
    limits = np.iinfo(pixels.dtype)
    top = limits.max - (limits.max >> 53)  # the largest such integer that a float64 holds
    return np.asarray(np.rint(values).clip(limits.min, top))
