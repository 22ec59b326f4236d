"""The axes of the user's array, and the sizes and steps that are given for each of them.

Inside this package, a signal, an image or a volume is an array of "pixels" of shape
(*spatial axes, channels). It has a channel axis even if there is only one channel.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._base.types import Array

ChannelAxis: TypeAlias = int | Literal["auto"] | None
Shape: TypeAlias = tuple[int, ...]

MOST_COLOURS = 4  # red, green, blue and alpha; a longer last axis need not be one of channels


def _automatic_axis(name: str, shape: Shape) -> int | None:
    """Return the last axis of a 3-D array, unless its shape suggests a stack of images."""
    if len(shape) < 3:
        return None
    is_stack = shape[-1] > MOST_COLOURS and shape[0] <= max(MOST_COLOURS, min(shape[1:]) // 2)
    checks.require(
        len(shape) == 3 and not is_stack,
        f"the axes of {name} are not clear from its shape {shape}: pass channel_axis=0 for channels"
        " first, channel_axis=-1 for channels last, or channel_axis=None for a volume",
    )
    return 2


class Layout(NamedTuple):
    """The shape of the user's array, and which of its axes holds the channels, if any."""

    shape: Shape
    channel_axis: int | None

    @classmethod
    def checked(cls, name: str, shape: Shape, channel_axis: object) -> Layout:
        checks.require(
            shape and all(shape), f"{name} must have at least one axis and one value, not {shape}"
        )
        if isinstance(channel_axis, str):
            checks.choice("channel_axis", channel_axis, ["auto"])
            return cls(shape, _automatic_axis(name, shape))
        if channel_axis is None:
            return cls(shape, None)
        checks.require(len(shape) > 1, f"{name} has only one axis, so channel_axis must be None")
        axis = checks.integer("channel_axis", channel_axis, -len(shape), len(shape) - 1)
        return cls(shape, axis % len(shape))

    @property
    def spatial_shape(self) -> Shape:
        return tuple(side for axis, side in enumerate(self.shape) if axis != self.channel_axis)

    @property
    def channels(self) -> int:
        return 1 if self.channel_axis is None else self.shape[self.channel_axis]

    def to_pixels(self, array: Array) -> Array:
        """Return a view, with the channels last, of an array that has the user's axes."""
        axis = self.channel_axis
        return array[..., None] if axis is None else np.moveaxis(array, axis, -1)

    def from_pixels(self, pixels: Array) -> Array:
        """Undo `to_pixels`."""
        axis = self.channel_axis
        return pixels[..., 0] if axis is None else np.moveaxis(pixels, -1, axis)

    def result_like(self, image: ArrayLike, pixels: Array) -> Array:
        """Return the pixels with the user's axes. A float16 image was read as float32."""
        is_half = getattr(image, "dtype", None) == np.float16
        return self.from_pixels(pixels).astype(np.float16 if is_half else pixels.dtype, copy=False)


def read_pixels(image: ArrayLike, channel_axis: object) -> tuple[Array, Layout]:
    """Return a view of shape (*spatial axes, channels), and the layout that leads back."""
    array = checks.real_array("image", image)
    layout = Layout.checked("image", array.shape, channel_axis)
    return layout.to_pixels(array), layout


def per_axis(name: str, value: object, axes: int) -> Shape:
    """Return one positive integer per spatial axis. A single number applies to all of them."""
    numbers = checks.real_array(name, value).ravel()
    hint = ". For a volume, pass channel_axis=None" if (axes, len(numbers)) == (2, 3) else ""
    checks.require(
        len(numbers) in (1, axes),
        f"{name} must be one number or one per spatial axis ({axes}), not {len(numbers)}{hint}",
    )
    return tuple(checks.integer(name, number, 1) for number in np.broadcast_to(numbers, axes))


def dimensions(spatial_shape: Shape) -> int:
    """Count the axes that are longer than one pixel, so that a column counts as a signal."""
    return max(sum(length > 1 for length in spatial_shape), 1)


def times(shape: Shape) -> str:
    """Write a shape as "8 x 8"."""
    return " x ".join(map(str, shape))


def patch_shape(name: str, value: object, spatial_shape: Shape) -> Shape:
    """Return the sides of a patch, which must fit into the image."""
    sides = per_axis(name, value, len(spatial_shape))
    checks.require(
        all(side <= length for side, length in zip(sides, spatial_shape, strict=True)),
        f"a patch of {times(sides)} does not fit an image of shape {spatial_shape}",
    )
    return sides
