"""Tiles with nearly equal sides, for work that needs a margin around each part of an image."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from spdict._imaging.layout import Shape
from spdict._imaging.pixels import Window, windows


def cube_sides(shape: Shape, size: float) -> Shape:
    """Return the sides of a box of about `size` entries. They are equal where they fit."""
    sides = list(shape)
    for done, axis in enumerate(np.argsort(shape)):
        sides[axis] = min(max(round(size ** (1 / (len(shape) - done))), 1), shape[axis])
        size /= sides[axis]
    return tuple(sides)


def tiles(shape: Shape, size: float) -> Iterator[Window]:
    """Divide an array into boxes of at most about `size` entries."""
    return windows(shape, cube_sides(shape, size))


def widened(tile: Window, margin: int, shape: Shape) -> tuple[Window, Window]:
    """Return the tile with a margin, and the place of the tile within that window."""
    window = tuple(
        slice(max(part.start - margin, 0), min(part.stop + margin, length))
        for part, length in zip(tile, shape, strict=True)
    )
    return window, relative(tile, window)


def relative(tile: Window, window: Window) -> Window:
    """Return the place of a tile within a window that contains it."""
    return tuple(
        slice(part.start - outer.start, part.stop - outer.start)
        for part, outer in zip(tile, window, strict=True)
    )
