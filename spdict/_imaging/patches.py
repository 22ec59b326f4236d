"""Conversion between an image and a matrix with one patch per column.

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

ENTRIES_PER_BLOCK = 2**19  # the patches of one block are small enough to stay in the cache


class Corners(NamedTuple):
    """The row and the column of the top left pixel of each patch."""

    tops: Array
    lefts: Array

    def where(self, chosen: Array | slice) -> Corners:
        return Corners(self.tops[chosen], self.lefts[chosen])


class Grid(NamedTuple):
    """The positions of the patches in an image. With any step, the last ones touch its edges."""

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

    def sample(self, count: int, rng: np.random.Generator) -> Corners:
        """Draw `count` positions at random, or return all if there are no more than that."""
        chosen = np.arange(self.size) if count >= self.size else rng.choice(self.size, count, False)
        across, down = np.divmod(np.sort(chosen), len(self.tops))
        return Corners(self.tops[down], self.lefts[across])

    def blocks(self, channels: int, entries: int | None = None) -> Iterator[tuple[slice, Corners]]:
        """Yield a few columns of the image at a time, with the corners of the patches in them."""
        entries = entries or ENTRIES_PER_BLOCK
        step = max(entries // (math.prod(self.shape) * channels * len(self.tops)), 1)
        for first in range(0, len(self.lefts), step):
            lefts = self.lefts[first : first + step]
            corners = Corners(
                np.tile(self.tops, len(lefts)), np.repeat(lefts - lefts[0], len(self.tops))
            )
            yield slice(lefts[0], lefts[-1] + self.shape[1]), corners

    def coverage(self, dtype: DType) -> tuple[Array, Array]:
        """Return a column and a row whose product counts the patches that cover each pixel."""
        down, across = (
            np.convolve(np.bincount(starts), np.ones(side)).astype(dtype)
            for starts, side in zip((self.tops, self.lefts), self.shape, strict=True)
        )
        return down[:, None, None], across[:, None]


def patches_at(pixels: Array, shape: tuple[int, int], corners: Corners) -> Array:
    """Return the patches at these corners, one per column. The pixels must be floats."""
    size = math.prod(shape) * pixels.shape[2], len(corners.tops)
    patches = np.empty(size, pixels.dtype, order="F")
    kernels(pixels.dtype).move_patches(np.asfortranarray(pixels), patches, *corners, *shape, False)
    return patches


def overlap_add(
    image_shape: tuple[int, ...], patches: Array, shape: tuple[int, int], corners: Corners
) -> Array:
    """Return the image in which each pixel is the sum of the patches that cover it."""
    sums = np.zeros(image_shape, patches.dtype, order="F")
    kernels(patches.dtype).move_patches(sums, np.asfortranarray(patches), *corners, *shape, True)
    return sums


def extract_patches(image: ArrayLike, size: int | tuple[int, int], step: int = 1) -> Array:
    """Return the patches of an image, one per column.

    Each column is ``patch.ravel(order="F")``. The patches are ordered down the image, and then
    across.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, channels)
        The image, of integers or floats in any range.
    size : int or (int, int)
        The side of a square patch, or the height and the width of a patch.
    step : int, default=1
        The distance between neighbouring patches, in pixels. The last patches are moved back so
        that they end at the edge of the image.

    Returns
    -------
    array of shape (pixels per patch * channels, n)
        The patches, as floats.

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
    for columns, corners in grid.blocks(pixels.shape[2]):
        block = np.asfortranarray(pixels[:, columns], dtype)
        patches[:, done : done + len(corners.tops)] = patches_at(block, shape, corners)
        done += len(corners.tops)
    return patches


def combine_patches(
    patches: ArrayLike, shape: tuple[int, ...], size: int | tuple[int, int], step: int = 1
) -> Array:
    """Build an image in which each pixel is the mean of the patches that cover it.

    This undoes `extract_patches`.

    Parameters
    ----------
    patches : array of shape (pixels per patch * channels, n)
        The patches, one per column, in the order of `extract_patches`.
    shape : tuple of int
        The shape of the image: (height, width) or (height, width, channels).
    size : int or (int, int)
        The side of a square patch, or the height and the width of a patch.
    step : int, default=1
        The distance between neighbouring patches, as given to `extract_patches`. It may not exceed
        the size.

    Returns
    -------
    array
        The image, as floats, with the given shape.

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
    for columns, corners in grid.blocks(channels):
        part = np.asfortranarray(values[:, done : done + len(corners.tops)], dtype)
        sums[:, columns] += overlap_add(sums[:, columns].shape, part, patch, corners)
        done += len(corners.tops)
    for factor in grid.coverage(dtype):
        sums /= factor
    return sums.reshape(sides, order="F")


def im2col_sliding(A: ArrayLike, m: int, n: int, RGB: bool = False) -> Array:
    """Return all the m x n patches of a matrix, one per column, as SPAMS does.

    Parameters
    ----------
    A : array of shape (height, width)
        The image.
    m : int
        The height of a patch.
    n : int
        The width of a patch.
    RGB : bool, default=False
        Whether the columns of A are red, green and blue in turn. If so, they are regrouped into
        three planes side by side, and some patches cross from one plane to the next. For colour
        patches, use `extract_patches` instead.

    Returns
    -------
    array of shape (m * n, (height - m + 1) * (width - n + 1))
        The patches, ordered down the image and then across.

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
