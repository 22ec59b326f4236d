"""The toolboxes' conversions between an array and a matrix with one block per column.

Blocks start at every multiple of the step, so the far edges of an array may lie in no block.
"""

from __future__ import annotations

import math
from typing import Any, Literal, cast, overload

import numpy as np
from numpy.typing import ArrayLike

import spdict
from spdict._base import checks
from spdict._base.types import Array
from spdict._imaging.layout import Shape, patch_shape
from spdict._imaging.patches import Grid, all_corners, overlap_add, patches_at
from spdict.matlab._structs import option, outputs, whole_numbers


def floats(name: str, value: object) -> Array:
    array = checks.real_array(name, value)
    checks.require(array.ndim and array.size, f"{name} must have at least one axis and one value")
    return array.astype(checks.precision(array), copy=False)


def block_axes(shape: Shape, blocksize: object) -> Shape:
    """Return the axes that blocks span. With one block size, a row or a column has one axis."""
    sides = checks.real_array("blocksize", blocksize).size
    if sides == 1 and len(shape) == 2 and 1 in shape:
        return (math.prod(shape),)
    return shape + (1,) * (sides - len(shape))  # MATLAB leaves out the last axes of length one


def regular_grid(axes: Shape, name: str, blocksize: object, steps: Shape) -> Grid:
    block = patch_shape(name, whole_numbers(name, blocksize, len(axes)), axes)
    ranges = zip(axes, block, steps, strict=True)
    return Grid(block, tuple(np.arange(0, n - side + 1, step) for n, side, step in ranges))


def coverage(grid: Grid, axes: Shape) -> Array:
    """Count the blocks that cover each entry."""
    counts = grid.coverage(checks.FLOAT64)[..., 0]
    return np.pad(counts, [(0, n - covered) for n, covered in zip(axes, counts.shape, strict=True)])


def extent(grid: Grid) -> tuple[slice, ...]:
    """Return the part of the array up to the end of the last block."""
    return tuple(slice(s[-1] + side) for s, side in zip(grid.starts, grid.shape, strict=True))


def blocks_at(values: Array, block: Shape, corners: Array) -> Array:
    return patches_at(values[..., None], block, corners)


def _box_grid(shape: Shape, blocksize: object, stepsize: object) -> tuple[Shape, Grid]:
    axes = block_axes(shape, blocksize)
    steps = whole_numbers("stepsize", stepsize, len(axes))
    return axes, regular_grid(axes, "blocksize", blocksize, steps)


def _extracted(values: Array, grid: Grid, steps: ArrayLike) -> Array:
    strides = whole_numbers("step", steps, values.ndim)
    return spdict.extract_patches(values[extent(grid)], grid.shape, strides, channel_axis=None)


def _summed(name: str, blocks: object, axes: Shape, grid: Grid, meaning: str) -> Array:
    columns = checks.shaped(name, blocks, (math.prod(grid.shape), grid.size), meaning)
    sums = overlap_add((*axes, 1), floats(name, columns), grid.shape, all_corners(grid.starts))
    return sums[..., 0]


def im2colstep(A: ArrayLike, blocksize: ArrayLike, stepsize: ArrayLike = 1) -> Array:
    """Return the blocks of an array, one per column.

    The MATLAB call is ``B = im2colstep(A, blocksize, stepsize)``. The entries of a block, and the
    blocks themselves, are in column-major order.

    Parameters
    ----------
    A : array
        The signal, image or volume.
    blocksize : int or array of int
        The size of a block along each axis.
    stepsize : int or array of int, default=1
        The distance between neighbouring blocks along each axis.

    Returns
    -------
    array of shape (entries per block, n)
        The blocks that lie completely within A.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.im2colstep(np.ones((5, 6)), [2, 2], [2, 2]).shape
    (4, 6)
    """
    values = floats("A", A)
    axes, grid = _box_grid(values.shape, blocksize, stepsize)
    return _extracted(values.reshape(axes), grid, stepsize)


def col2imstep(B: ArrayLike, sz: ArrayLike, blocksize: ArrayLike, stepsize: ArrayLike = 1) -> Array:
    """Add blocks into an array, each at the place from which `im2colstep` takes it.

    The MATLAB call is ``A = col2imstep(B, sz, blocksize, stepsize)``. Divide the result by
    `countcover` to average the blocks.

    Parameters
    ----------
    B : array of shape (entries per block, n)
        The blocks, one per column.
    sz : array of int
        The shape of the result.
    blocksize : int or array of int
        The size of a block along each axis.
    stepsize : int or array of int, default=1
        The distance between neighbouring blocks along each axis.

    Returns
    -------
    array
        The sum of the blocks that cover each entry.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.col2imstep([[1, 2], [2, 3]], [1, 3], [1, 2])
    array([[1., 4., 3.]])
    """
    shape = whole_numbers("sz", sz)
    axes, grid = _box_grid(shape, blocksize, stepsize)
    return _summed("B", B, axes, grid, "for this sz, blocksize and stepsize").reshape(shape)


def countcover(sz: ArrayLike, blocksize: ArrayLike, stepsize: ArrayLike = 1) -> Array:
    """Count the blocks that cover each entry of an array.

    The MATLAB call is ``cnt = countcover(sz, blocksize, stepsize)``.

    Parameters
    ----------
    sz : array of int
        The shape of the array.
    blocksize : int or array of int
        The size of a block along each axis.
    stepsize : int or array of int, default=1
        The distance between neighbouring blocks along each axis.

    Returns
    -------
    array
        The counts, as floats, with the shape `sz`.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.countcover([1, 6], [1, 3], [1, 2])
    array([[1., 1., 2., 1., 1., 0.]])
    """
    shape = whole_numbers("sz", sz)
    axes, grid = _box_grid(shape, blocksize, stepsize)
    return coverage(grid, axes).reshape(shape)


def even_starts(lengths: Shape, count: int, is_equidistant: bool = True) -> list[Array]:
    """Return evenly spread indices along each axis, with at least `count` combinations."""
    counts = [1] * len(lengths)
    while math.prod(counts) < min(count, math.prod(lengths)):
        free = [axis for axis, length in enumerate(lengths) if counts[axis] < length]
        if len(free) == 1:
            others = math.prod(counts) // counts[free[0]]
            counts[free[0]] = min(-(-count // others), lengths[free[0]])
            continue
        sparsest = min(free, key=lambda axis: counts[axis] / lengths[axis])
        for axis in [sparsest] if is_equidistant else free:
            counts[axis] += 1
    spreads = (np.linspace(0, n - 1, k) for n, k in zip(lengths, counts, strict=True))
    return [np.round(spread).astype(np.intp) for spread in spreads]


def reggrid(sz: ArrayLike, num: int, mode: Literal["eqdist", "eqnum"] = "eqdist") -> Any:
    """Return the indices of a regular grid of samples.

    The MATLAB call is ``[i1, i2, ...] = reggrid(sz, num, mode)``.

    Parameters
    ----------
    sz : int or array of int
        The shape of the array to sample.
    num : int
        The least number of samples. If the array has fewer entries, all of them are taken.
    mode : {"eqdist", "eqnum"}, default="eqdist"
        Whether the axes have about the same distance between samples, or the same number of them.

    Returns
    -------
    tuple of arrays
        The indices along each axis, counted from 1 as `sampgrid` takes them. With one axis, the
        result is its array alone.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.reggrid([9, 5], 6)
    (array([1, 5, 9]), array([1, 5]))
    """
    is_equidistant = option("mode", mode, ("eqdist", "eqnum")) == "eqdist"
    starts = even_starts(whole_numbers("sz", sz), checks.integer("num", num, 1), is_equidistant)
    return outputs(tuple(indices + 1 for indices in starts), len(starts))


def sampgrid(x: ArrayLike, blocksize: ArrayLike, *indices: ArrayLike) -> Array:
    """Return the blocks that start at the points of a grid, one per column.

    The MATLAB call is ``y = sampgrid(x, blocksize, i1, i2, ...)``.

    Parameters
    ----------
    x : array
        The signal, image or volume.
    blocksize : int or array of int
        The size of a block along each axis.
    *indices : tuple of arrays
        For each axis, the indices at which blocks start, counted from 1.

    Returns
    -------
    array of shape (entries per block, n)
        One block for each combination of the indices, in column-major order.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.sampgrid([1, 2, 3, 4, 5], 2, [1, 4]).T
    array([[1., 2.],
           [4., 5.]])
    """
    values = floats("x", x)
    axes, grid = _box_grid(values.shape, blocksize, 1)
    checks.require(len(indices) == len(axes), f"give {len(axes)} vectors of indices, one per axis")
    starts = [np.array(whole_numbers("an index", given)) - 1 for given in indices]
    checks.require(
        all(given.max() < count for given, count in zip(starts, grid.counts, strict=True)),
        f"a block reaches beyond x: the largest indices at which one can start are {grid.counts}",
    )
    return blocks_at(values.reshape(axes), grid.shape, all_corners(starts))


@overload
def my_im2col(
    image: ArrayLike, blkSize: ArrayLike, slidingDis: int = ..., *, nargout: Literal[1] = ...
) -> Array: ...
@overload
def my_im2col(
    image: ArrayLike, blkSize: ArrayLike, slidingDis: int = ..., *, nargout: Literal[2]
) -> tuple[Array, Array]: ...
@overload
def my_im2col(
    image: ArrayLike, blkSize: ArrayLike, slidingDis: int = ..., *, nargout: int
) -> Array | tuple[Array, Array]: ...
def my_im2col(
    image: ArrayLike, blkSize: ArrayLike, slidingDis: int = 1, *, nargout: int = 1
) -> Array | tuple[Array, Array]:
    """Return patches that cover the whole image, as the original K-SVD toolbox does.

    The MATLAB call is ``[blocks, idx] = my_im2col(I, blkSize, slidingDis)``. As in
    `spdict.extract_patches`, the last patches are moved back so that they end at the edge.

    Parameters
    ----------
    image : array of shape (height, width)
        The grey image.
    blkSize : int or (int, int)
        The height and the width of a patch.
    slidingDis : int, default=1
        The distance between neighbouring patches.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    blocks : array of shape (pixels per patch, n)
        The patches, one per column.
    idx : array of shape (n,)
        Only if `nargout` is 2. The number of each patch among those of a step of 1, counted from 1.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.my_im2col(np.ones((5, 2)), [2, 2], 2, nargout=2)[1]
    array([1, 3, 4])
    """
    values, step = checks.matrix("image", image), checks.integer("slidingDis", slidingDis, 1)
    patch = patch_shape("blkSize", blkSize, values.shape)
    corners = all_corners(Grid.over(values.shape, patch, step).starts)
    numbers = corners[0] + corners[1] * (len(values) - patch[0] + 1) + 1
    results = spdict.extract_patches(values, patch, step), numbers
    return cast("Array | tuple[Array, Array]", outputs(results, nargout))


def _spams_grid(name: str, image: object, n: object, step: object) -> tuple[Array, Grid]:
    """Return an image with an axis of channels, and blocks that hold all of them."""
    values = floats(name, image)
    checks.require(
        values.ndim in (2, 3), f"{name} must have two axes, or three with the channels last"
    )
    values, side = np.atleast_3d(values), checks.integer("n", n, 1)
    steps = (checks.integer("step", step, 1),) * 3
    return values, regular_grid(values.shape, "n", (side, side, values.shape[2]), steps)


def mexExtractPatches(image: ArrayLike, n: int, step: int = 1) -> Array:
    """Return the square patches of an image, one per column.

    The MATLAB call is ``X = mexExtractPatches(I, n, step)``. A patch runs down each column of
    pixels, one channel after another. The patches are ordered down the image, and then across.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, channels)
        The image.
    n : int
        The side of a patch.
    step : int, default=1
        The distance between neighbouring patches.

    Returns
    -------
    array of shape (n * n * channels, number of patches)
        The patches that lie completely within the image.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexExtractPatches(np.ones((20, 30, 3)), 8, 2).shape
    (192, 84)
    """
    return _extracted(*_spams_grid("image", image, n, step), step)


def mexCombinePatches(
    X: ArrayLike, I0: ArrayLike, n: int, lambda1: float = 0.0, step: int = 1, normalize: bool = True
) -> Array:
    """Add square patches to a multiple of an image, and average them.

    The MATLAB call is ``I = mexCombinePatches(X, I0, n, lambda, step, normalize)``.

    Parameters
    ----------
    X : array of shape (n * n * channels, number of patches)
        The patches, in the order of `mexExtractPatches`.
    I0 : array of shape (height, width) or (height, width, channels)
        An image with the shape of the result.
    n : int
        The side of a patch.
    lambda1 : float, default=0
        The weight of I0. Each patch has a weight of 1.
    step : int, default=1
        The distance between neighbouring patches.
    normalize : bool, default=True
        Whether to divide each pixel by the sum of its weights. A pixel that no patch covers then
        keeps its value in I0.

    Returns
    -------
    array
        The image, with the shape of I0.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> image = np.arange(6.0).reshape(2, 3)
    >>> matlab.mexCombinePatches(matlab.mexExtractPatches(image, 2), 0 * image, 2)[1]
    array([3., 4., 5.])
    """
    weight, order = checks.number("lambda", lambda1), "(lambda comes before step)"
    checks.require(checks.number("step", step) >= 1, f"step must be at least 1 {order}")
    image, grid = _spams_grid("I0", I0, n, step)
    sums = _summed("X", X, image.shape, grid, f"for this I0, n and step {order}")
    if weight:
        sums += weight * image
    if checks.flag("normalize", normalize):
        weights = coverage(grid, image.shape) + weight
        np.divide(sums, weights, out=sums, where=weights > 0)
        np.copyto(sums, image, where=weights == 0)
    return sums.reshape(np.shape(I0))
