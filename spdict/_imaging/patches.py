"""Images to columns and back.

As in SPAMS and MATLAB, a patch runs down each column of pixels, one channel after another, and
the patches of an image run down each column of positions.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._base.types import Array, DType
from spdict._kernels import kernels

ENTRIES_PER_STRIP = 2**19  # small enough to stay in cache


class Corners(NamedTuple):
    tops: Array
    lefts: Array

    def where(self, chosen: Array | slice) -> Corners:
        return Corners(self.tops[chosen], self.lefts[chosen])


class Grid(NamedTuple):
    """The places of the patches in an image. The last ones touch its edges, whatever the step."""

    shape: tuple[int, int]  # of a patch
    tops: Array
    lefts: Array

    @classmethod
    def over(cls, image_shape: tuple[int, ...], shape: tuple[int, int], step: int = 1) -> Grid:
        lasts = (length - side for length, side in zip(image_shape, shape, strict=False))
        return cls(shape, *(np.append(np.arange(0, last, step), last) for last in lasts))

    @property
    def size(self) -> int:
        return len(self.tops) * len(self.lefts)

    def drawn(self, count: int, rng: np.random.Generator) -> Corners:
        """At random, or all of them if there are no more."""
        chosen = np.arange(self.size) if count >= self.size else rng.choice(self.size, count, False)
        across, down = np.divmod(np.sort(chosen), len(self.tops))
        return Corners(self.tops[down], self.lefts[across])

    def strips(self, channels: int, least_entries: int = 0) -> Iterator[tuple[slice, Corners]]:
        """A few columns of the image at a time, and the corners of their patches within them."""
        entries = max(ENTRIES_PER_STRIP, least_entries)
        step = max(entries // (math.prod(self.shape) * channels * len(self.tops)), 1)
        for first in range(0, len(self.lefts), step):
            lefts = self.lefts[first : first + step]
            corners = Corners(
                np.tile(self.tops, len(lefts)), np.repeat(lefts - lefts[0], len(self.tops))
            )
            yield slice(lefts[0], lefts[-1] + self.shape[1]), corners

    def coverage(self, dtype: DType) -> tuple[Array, Array]:
        """Two factors, by row and by column, of the number of patches on each pixel."""
        down, across = (
            np.convolve(np.bincount(starts), np.ones(side)).astype(dtype)
            for starts, side in zip((self.tops, self.lefts), self.shape, strict=True)
        )
        return down[:, None, None], across[:, None]


def patches_at(pixels: Array, shape: tuple[int, int], corners: Corners) -> Array:
    """The pixels are floats."""
    size = math.prod(shape) * pixels.shape[2], len(corners.tops)
    patches = np.empty(size, pixels.dtype, order="F")
    kernels(pixels.dtype).move_patches(np.asfortranarray(pixels), patches, *corners, *shape, False)
    return patches


def overlaid(
    image_shape: tuple[int, ...], patches: Array, shape: tuple[int, int], corners: Corners
) -> Array:
    """The sum of the patches on each pixel."""
    sums = np.zeros(image_shape, patches.dtype, order="F")
    kernels(patches.dtype).move_patches(sums, np.asfortranarray(patches), *corners, *shape, True)
    return sums


def extract_patches(image: ArrayLike, size: int | tuple[int, int], step: int = 1) -> Array:
    """The patches of an image, one per column.

    A column is ``patch.ravel(order="F")``. The patches go down the image, then across.

    Parameters
    ----------
    image : (height, width) or (height, width, channels) array
    size : int or (int, int)
        The side of a patch, or its height and width.
    step : int
        The distance between patches. The last ones are moved back to end at the image's edge.

    Returns
    -------
    patches : (pixels of a patch * channels, n) array of floats

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.extract_patches(np.ones((20, 30)), 8).shape
    (64, 299)
    """
    pixels = checks.image(image)
    shape = checks.patch_shape("size", size, pixels.shape)
    grid = Grid.over(pixels.shape, shape, checks.integer("step", step, 1))
    dtype, done = checks.precision(pixels), 0
    patches = np.empty((math.prod(shape) * pixels.shape[2], grid.size), dtype, order="F")
    for columns, corners in grid.strips(pixels.shape[2]):
        strip = np.asfortranarray(pixels[:, columns], dtype)
        patches[:, done : done + len(corners.tops)] = patches_at(strip, shape, corners)
        done += len(corners.tops)
    return patches


def combine_patches(
    patches: ArrayLike, shape: tuple[int, ...], size: int | tuple[int, int], step: int = 1
) -> Array:
    """The image in which each pixel is the mean of the patches on it: undoes `extract_patches`.

    Parameters
    ----------
    patches : array
    shape : tuple
        Of the image.
    size, step
        As given to `extract_patches`. The step may not exceed the size.

    Returns
    -------
    image : array of floats

    Examples
    --------
    >>> import numpy as np, spdict
    >>> image = np.arange(12.0).reshape(3, 4)
    >>> spdict.combine_patches(spdict.extract_patches(image, 2), image.shape, 2)[0]
    array([0., 1., 2., 3.])
    """
    sides = tuple(
        checks.integer("shape", side, 1) for side in checks.real_array("shape", shape).ravel()
    )
    checks.require(len(sides) in (2, 3), f"shape must have two or three numbers, not {len(sides)}")
    patch, channels = checks.patch_shape("size", size, sides), math.prod(sides[2:])
    grid = Grid.over(sides, patch, checks.integer("step", step, 1, min(patch)))
    columns_shape = math.prod(patch) * channels, grid.size
    values = checks.shaped("patches", patches, columns_shape, "for this shape, size and step")
    dtype, done = checks.precision(values), 0
    sums = np.zeros((*sides[:2], channels), dtype, order="F")
    for columns, corners in grid.strips(channels):
        part = np.asfortranarray(values[:, done : done + len(corners.tops)], dtype)
        sums[:, columns] += overlaid(sums[:, columns].shape, part, patch, corners)
        done += len(corners.tops)
    for factor in grid.coverage(dtype):
        sums /= factor
    return sums.reshape(sides, order="F")


def im2col_sliding(A: ArrayLike, m: int, n: int, RGB: bool = False) -> Array:
    """All the m x n patches of the matrix A, one per column, as in SPAMS.

    With `RGB`, the columns of A are red, green and blue in turn. They are regrouped into three
    planes side by side, and patches run across the joins. For colour patches, use
    `extract_patches`.

    Examples
    --------
    >>> import spdict
    >>> spdict.im2col_sliding([[1, 2, 3], [4, 5, 6]], 2, 2).T
    array([[1., 4., 2., 5.],
           [2., 5., 3., 6.]])
    """
    pixels = checks.matrix("A", A)
    if checks.flag("RGB", RGB):
        checks.require(pixels.shape[1] % 3 == 0, "with RGB, A must have three columns per pixel")
        pixels = np.hstack([pixels[:, channel::3] for channel in range(3)])
    return extract_patches(pixels, (checks.integer("m", m, 1), checks.integer("n", n, 1)))
