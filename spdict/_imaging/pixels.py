"""Arrays of pixels: how they are divided into blocks, and the shape and type of a result."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._base.types import Array


def row_blocks(pixels: Array) -> list[slice]:
    """Divide the rows of an image into blocks whose copies take little memory."""
    return checks.column_blocks(pixels.shape[::-1])


def column_blocks(pixels: Array) -> list[slice]:
    """Divide the columns of an image into blocks whose copies take little memory."""
    return row_blocks(pixels.swapaxes(0, 1))


def shaped_like(image: ArrayLike, pixels: Array) -> Array:
    """Return the result in the shape of the image. A float16 image was read as float32."""
    shape = getattr(image, "shape", None) or checks.real_array("image", image).shape
    is_half = getattr(image, "dtype", None) == np.float16
    return pixels.reshape(shape).astype(np.float16 if is_half else pixels.dtype, copy=False)


def in_type_of(values: Array, pixels: Array) -> Array:
    """Round and clip the values, so that the type of the pixels can hold them."""
    if pixels.dtype.kind == "f":
        return values
    if pixels.dtype.kind == "b":
        return values > 0.5
    limits = np.iinfo(pixels.dtype)
    top = limits.max - (limits.max >> 53)  # the largest such integer that a float64 holds
    return np.asarray(np.rint(values).clip(limits.min, top))
