"""Conversion between a signal, an image or a volume and a matrix with one patch per column.

As in SPAMS and MATLAB, the first axis varies fastest within a patch and the channel slowest. The
positions of the patches are in the same order. `corners` is an array of shape (spatial axes, n),
with the index of the first pixel of each patch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._base.types import Array, DType
from spdict._imaging.layout import ChannelAxis, Layout, Shape, patch_shape, per_axis, read_pixels
from spdict._imaging.pixels import Window, contiguous_sides, windows
from spdict._kernels import kernels

ENTRIES_PER_BLOCK = 2**19  # the patches of one block are small enough to stay in the cache


def all_corners(starts: Sequence[Array]) -> Array:
    """Return every combination of one start per axis. The first axis varies fastest."""
    corners = np.empty((len(starts), *map(len, starts[::-1])), np.intp)
    for axis, values in enumerate(starts):
        corners[axis] = values.reshape(-1, *[1] * axis)
    return corners.reshape(len(starts), -1)


class Grid(NamedTuple):
    """The positions of the patches in an image. With any step, the last ones touch its edges."""

    shape: Shape  # of a patch, without the channels
    starts: tuple[Array, ...]  # for each spatial axis, the indices at which patches start

    @classmethod
    def over(cls, spatial_shape: Shape, shape: Shape, step: int | Shape = 1) -> Grid:
        lasts = (length - side for length, side in zip(spatial_shape, shape, strict=True))
        steps = np.broadcast_to(step, len(shape))
        return cls(
            shape,
            tuple(
                np.append(np.arange(0, last, step), last)
                for last, step in zip(lasts, steps, strict=True)
            ),
        )

    @property
    def counts(self) -> Shape:
        """The number of positions along each axis."""
        return tuple(map(len, self.starts))

    @property
    def size(self) -> int:
        return math.prod(self.counts)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw `count` corners at random, or return all if there are no more. They are in order."""
        chosen = np.arange(self.size) if count >= self.size else rng.choice(self.size, count, False)
        indices = np.unravel_index(np.sort(chosen), self.counts, order="F")
        return np.array([starts[i] for starts, i in zip(self.starts, indices, strict=True)])

    def blocks(self, channels: int, entries: int | None = None) -> Iterator[tuple[Window, Array]]:
        """Yield windows of the image, each with the corners of its patches relative to the window.

        The patches come in order, and those of one window have at most about `entries` entries.
        """
        count = (entries or ENTRIES_PER_BLOCK) // (math.prod(self.shape) * channels)
        for positions in windows(self.counts, contiguous_sides(self.counts, count)):
            starts = [values[part] for values, part in zip(self.starts, positions, strict=True)]
            window = tuple(
                slice(values[0], values[-1] + side)
                for values, side in zip(starts, self.shape, strict=True)
            )
            yield window, all_corners([values - values[0] for values in starts])

    def coverage(self, dtype: DType, rows: slice = slice(None)) -> Array:
        """Count the patches that cover each pixel in these rows. There is one channel."""
        counts = [
            np.convolve(np.bincount(starts), np.ones(side)).astype(dtype)
            for starts, side in zip(self.starts, self.shape, strict=True)
        ]
        return functools.reduce(np.multiply.outer, counts[1:], counts[0][rows])[..., None]


def offsets_of(corners: Array, shape: Shape) -> Array:
    """Return where each corner lies in the memory of a column-major array of this shape."""
    return np.asarray(np.ravel_multi_index(tuple(corners), shape, order="F"))


@functools.lru_cache
def run_offsets(image_shape: Shape, shape: Shape) -> Array:
    """Return where each run along the first axis starts in memory, relative to the corner."""
    runs = all_corners([np.arange(side) for side in (1, *shape[1:], image_shape[-1])])
    return offsets_of(runs, image_shape)


def _move(image: Array, patches: Array, shape: Shape, corners: Array, adding: bool) -> None:
    offsets, runs = offsets_of(corners, image.shape[:-1]), run_offsets(image.shape, shape)
    kernels(image.dtype).move_patches(image, patches, offsets, runs, shape[0], adding)


def patches_at(pixels: Array, shape: Shape, corners: Array) -> Array:
    """Return the patches at these corners, one per column. The pixels must be floats."""
    size = math.prod(shape) * pixels.shape[-1], corners.shape[1]
    patches = np.empty(size, pixels.dtype, order="F")
    _move(np.asfortranarray(pixels), patches, shape, corners, adding=False)
    return patches


def overlap_add(image_shape: Shape, patches: Array, shape: Shape, corners: Array) -> Array:
    """Return the image in which each pixel is the sum of the patches that cover it."""
    sums = np.zeros(image_shape, patches.dtype, order="F")
    _move(sums, np.asfortranarray(patches), shape, corners, adding=True)
    return sums


def extract_patches(
    image: ArrayLike,
    size: int | Sequence[int],
    step: int | Sequence[int] = 1,
    *,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Return the patches of a signal, an image or a volume, one per column.

    Each column is ``patch.ravel(order="F")``, with the channels as the last axis of the patch. The
    patches are ordered along the first axis, then along the second, and so on.

    Parameters
    ----------
    image : array
        The signal, image or volume, of integers or floats in any range.
    size : int or sequence of int
        The side of a patch, or one side per spatial axis.
    step : int or sequence of int, default=1
        The distance between neighbouring patches in pixels, or one distance per spatial axis. The
        last patches are moved back so that they end at the edge of the image.
    channel_axis : int, None or "auto", default="auto"
        The axis that holds the channels. None means that every axis is spatial, as in a volume.
        "auto" means the last axis of a 3-D array, and None for a 1-D or 2-D array.

    Returns
    -------
    array of shape (pixels per patch * channels, n)
        The patches, as floats.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.extract_patches(np.ones((20, 30)), 8).shape
    (64, 299)
    >>> spdict.extract_patches(np.ones((8, 8, 8)), (4, 4, 2), 2, channel_axis=None).shape
    (32, 36)
    """
    pixels, layout = read_pixels(image, channel_axis)
    shape = patch_shape("size", size, layout.spatial_shape)
    grid = Grid.over(layout.spatial_shape, shape, per_axis("step", step, len(shape)))
    dtype, done = checks.precision(pixels), 0
    patches = np.empty((math.prod(shape) * layout.channels, grid.size), dtype, order="F")
    for window, corners in grid.blocks(layout.channels):
        block = np.asfortranarray(pixels[window], dtype)
        patches[:, done : done + corners.shape[1]] = patches_at(block, shape, corners)
        done += corners.shape[1]
    return patches


def combine_patches(
    patches: ArrayLike,
    shape: int | Sequence[int],
    size: int | Sequence[int],
    step: int | Sequence[int] = 1,
    *,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Build a signal, an image or a volume in which each pixel is the mean of its patches.

    This undoes `extract_patches`.

    Parameters
    ----------
    patches : array of shape (pixels per patch * channels, n)
        The patches, one per column, in the order of `extract_patches`.
    shape : int or sequence of int
        The shape of the result, with its channel axis if it has one.
    size : int or sequence of int
        The side of a patch, or one side per spatial axis.
    step : int or sequence of int, default=1
        The distance between neighbouring patches, as given to `extract_patches`. It may not exceed
        the size.
    channel_axis : int, None or "auto", default="auto"
        The axis of the result that holds the channels. None means that every axis is spatial, as in
        a volume. "auto" means the last of three axes, and None if there are one or two axes.

    Returns
    -------
    array
        The result, as floats, with the given shape.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> image = np.arange(12.0).reshape(3, 4)
    >>> spdict.combine_patches(spdict.extract_patches(image, 2), image.shape, 2)[0]
    array([0., 1., 2., 3.])
    """
    lengths = checks.real_array("shape", shape).ravel()
    layout = Layout.checked(
        "the image", tuple(checks.integer("shape", length, 1) for length in lengths), channel_axis
    )
    patch = patch_shape("size", size, layout.spatial_shape)
    steps = per_axis("step", step, len(patch))
    checks.require(
        np.less_equal(steps, patch).all(),
        "step may not exceed the size, or some pixels would lie in no patch",
    )
    grid = Grid.over(layout.spatial_shape, patch, steps)
    columns_shape = math.prod(patch) * layout.channels, grid.size
    values = checks.shaped("patches", patches, columns_shape, "for this shape, size and step")
    dtype, done = checks.precision(values), 0
    sums = np.zeros((*layout.spatial_shape, layout.channels), dtype, order="F")
    for window, corners in grid.blocks(layout.channels):
        part = np.asfortranarray(values[:, done : done + corners.shape[1]], dtype)
        sums[window] += overlap_add(sums[window].shape, part, patch, corners)
        done += corners.shape[1]
    sums /= grid.coverage(dtype)
    return layout.from_pixels(sums)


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
