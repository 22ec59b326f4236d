"""Filling in missing pixels by sparse approximation of the observed part of each patch.

Each patch is coded by the masked lasso, and a missing pixel becomes a weighted mean of the patches
that cover it. Filled pixels then count as known, and this repeats until no pixel is missing.
Observed pixels never change.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Literal, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.scales import EXTREME_FACTOR
from spdict._base.types import Array, Seed
from spdict._coding.coders import Lasso
from spdict._imaging import restoration
from spdict._imaging.channels import ChannelStatistics
from spdict._imaging.layout import ChannelAxis, read_pixels
from spdict._imaging.patches import Grid, overlap_add, patches_at
from spdict._imaging.pixels import column_blocks, in_type_of, row_blocks
from spdict._imaging.restoration import CommonOptions, PatchCoder, Training

# These values suit photographs.
PATCH_SIZE = 8
ITERATIONS = 5
TRAINING_PATCHES = 20_000
FIRST_FILL_OVERLAP = 3  # the fill before learning may be rough, so its step is a third of a patch
ENTRIES_PER_BLOCK = 2**21  # large, because all the threads work on the same block
LEAST_ROUGHNESS = 1e-3  # relative to a typical atom; it keeps the scale of constant atoms finite

HOT_PIXEL_REACH = 2  # far enough to include an observed neighbour under most masks
# The following are in units of the contrast of the image.
FILLING_LAMBDA1 = 0.03
LEARNING_LAMBDA1 = 0.3
LARGEST_TRAINING_RMS = 0.5  # this scales down strong edges too, which gains 0.1 dB on photographs
LARGEST_TINT = 2.0  # the spread of the channels' centres is limited, so offsets have little effect
LARGEST_VALUE = 1e13  # sums of its squares fit in float32


def _favouring_smooth(atoms: Array, side: int, channels: int) -> Array:
    """Add a constant atom per channel, and shorten rough atoms so that their penalty is higher."""
    atoms = np.hstack([np.kron(np.eye(channels), np.full((side**2, 1), 1 / side)), atoms])
    patches = atoms.T.reshape(-1, channels, side, side)
    roughness = sum(np.square(np.diff(patches, axis=axis)).sum(axis=(1, 2, 3)) for axis in (2, 3))
    typical = np.median(roughness) or 1.0
    return np.asfortranarray(atoms / np.sqrt(roughness / typical + LEAST_ROUGHNESS), np.float32)


def _fill(
    values: Array, observed: Array, grid: Grid, atoms: Array, lasso: Lasso, threads: int
) -> None:
    """Overwrite all the values that are not observed."""
    channels = values.shape[2]
    coder = PatchCoder(_favouring_smooth(atoms, grid.shape[0], channels), lasso, channels, threads)
    known = np.empty(observed.shape, bool, order="F")
    for rows in row_blocks(known):
        known[rows] = observed[rows]
    while not known.all():
        _fill_once(values, known, grid, coder)


def _fill_once(values: Array, known: Array, grid: Grid, coder: PatchCoder) -> None:
    """Estimate each missing value that lies in a patch with known values, and mark it as known."""
    channels = values.shape[2]
    sums = np.zeros(values.shape, values.dtype, order="F")
    weights = np.zeros(values.shape, values.dtype, order="F")
    for window, corners in grid.blocks(channels, ENTRIES_PER_BLOCK):
        if known[window].all() or not known[window].any():
            continue
        mask = patches_at(known[window].astype(values.dtype), grid.shape, corners) > 0
        counts = np.count_nonzero(mask.T.reshape(mask.shape[1], channels, -1), axis=2)
        fraction = counts.sum(axis=1) / len(mask)
        useful = (fraction > 0) & (fraction < 1)
        corners, mask = corners[:, useful], mask.T[useful].T
        patches = coder.approximate(patches_at(values[window], grid.shape, corners), mask)
        # The weight of a patch is the square of its known fraction, and 0 in an unknown channel.
        weight = ((counts[useful] > 0) * fraction[useful, None] ** 2).astype(values.dtype)
        weight = np.repeat(weight, len(mask) // channels, axis=1).T
        for total, part in ((sums[window], patches * weight), (weights[window], weight)):
            total[...] += overlap_add(total.shape, part, grid.shape, corners)
    for columns in column_blocks(values):
        reached = (weights[:, columns] > 0) & ~known[:, columns]
        np.divide(sums[:, columns], weights[:, columns], out=values[:, columns], where=reached)
        known[:, columns] |= reached


def _hot_pixels(values: Array, max_distance: Array) -> tuple[Array, ...]:
    """Return the indices of the extreme values that are far larger than all their neighbours."""
    found = []
    for columns in column_blocks(values):
        rows, offsets, channels = np.nonzero(abs(values[:, columns]) > max_distance)
        found.append((rows, offsets + columns.start, channels))
    rows, columns_of, channels = map(np.concatenate, zip(*found, strict=True))
    sizes, is_hot = abs(values[rows, columns_of, channels]), np.ones(len(rows), bool)
    reach = range(-HOT_PIXEL_REACH, HOT_PIXEL_REACH + 1)
    for down, across in itertools.product(reach, reach):
        i = (rows + down).clip(0, values.shape[0] - 1)
        j = (columns_of + across).clip(0, values.shape[1] - 1)
        is_itself = (i == rows) & (j == columns_of)
        is_hot &= is_itself | (EXTREME_FACTOR * abs(values[i, j, channels]) < sizes)
    return rows[is_hot], columns_of[is_hot], channels[is_hot]


class _Options(CommonOptions, total=False):
    lambda1: float | None


@overload
def inpaint(image: ArrayLike, mask: ArrayLike, *, return_dictionary: Literal[False] = ...,
    **options: Unpack[_Options]) -> Array: ...  # fmt: skip
@overload
def inpaint(image: ArrayLike, mask: ArrayLike, *, return_dictionary: Literal[True],
    **options: Unpack[_Options]) -> tuple[Array, Array]: ...  # fmt: skip
@overload
def inpaint(image: ArrayLike, mask: ArrayLike, *, return_dictionary: bool,
    **options: Unpack[_Options]) -> Array | tuple[Array, Array]: ...  # fmt: skip
def inpaint(
    image: ArrayLike,
    mask: ArrayLike,
    *,
    channel_axis: ChannelAxis = "auto",
    D: ArrayLike | None = None,
    K: int | None = None,
    patch_size: int | Sequence[int] | None = None,
    iter: int | None = None,
    lambda1: float | None = None,
    seed: Seed = 0,
    numThreads: int = -1,
    verbose: bool = False,
    return_dictionary: bool = False,
) -> Array | tuple[Array, Array]:
    """Fill in the missing pixels of an image.

    The observed part of each patch is coded by the lasso, and the overlapping patches are averaged.
    Rough atoms have a higher penalty than smooth ones. By default, the image is first filled in
    with cosines, and K-SVD learns the dictionary from that result. A hole that is wider than a
    patch is filled from its edge inwards, and becomes smooth.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, channels)
        The image, of integers or floats in any range. Missing pixels may hold any value, including
        NaN.
    mask : array of bool, of shape (height, width) or the shape of the image
        True where the image is **observed**, as in `lassoMask`. scikit-image and OpenCV mark the
        holes instead.
    channel_axis : int, None or "auto", default="auto"
        The axis that holds the channels. "auto" means the last axis of a 3-D array.
    D : array of shape (patch_size**2 * channels, K), or Dictionary, default=None
        The atoms, for patches from which the mean of each channel has been subtracted. They have
        the layout of `extract_patches`. By default, a dictionary is learned from the image.
    K : int, default=None
        The number of atoms to learn. By default, 256 for a grey image and 64 more per further
        channel. Patches smaller than 8 x 8 get proportionally fewer.
    patch_size : int, default=None
        The side of a patch. By default it follows from `D`, or else it is 8.
    iter : int, default=None
        The number of K-SVD iterations. By default 5, or 0 if `D` is given.
    lambda1 : float, default=None
        The weight of the l1 penalty, as in `lassoMask`, for an atom of typical roughness. By
        default, 3% of the standard deviation of the image without its extreme pixels.
    seed : int, Generator or None, default=0
        The source of randomness for drawing the training patches. None draws a new seed.
    numThreads : int, default=-1
        The number of threads. -1 uses all that the process may use. The result does not depend on
        it.
    verbose : bool, default=False
        Whether to show the progress of learning on stderr.
    return_dictionary : bool, default=False
        Whether to return the dictionary as well.

    Returns
    -------
    whole : array
        The complete image, with the shape and the type of `image`. The observed pixels are
        unchanged, and the filled pixels stay within the observed range of their channel.
    D : array of shape (patch_size**2 * channels, K)
        Only with `return_dictionary`. The given or learned atoms, of unit norm.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> image = np.full((16, 16), 7.0)
    >>> image[5, 5] = np.nan
    >>> float(spdict.inpaint(image, ~np.isnan(image))[5, 5])
    7.0
    """
    pixels, layout = read_pixels(image, channel_axis)
    checks.require(pixels.ndim == 3, "image must have two spatial axes")
    if np.ndim(mask) == 3:
        mask = read_pixels(mask, layout.channel_axis or channel_axis)[0]
    observed = checks.image_mask(mask, pixels.shape)
    checks.finite("image", pixels, observed)
    stats = ChannelStatistics.of(pixels, observed)
    contrast, in_other_units = stats.common_contrast()
    # Colour photographs gain from counting the differences between their channels as contrast.
    tint = min(statistics.pstdev(stats.centre[~in_other_units].tolist()), LARGEST_TINT * contrast)
    contrast, dtype = math.hypot(contrast, tint) or 1.0, checks.FLOAT32
    units = np.where(in_other_units, stats.contrast, contrast)
    usual = (min(PATCH_SIZE, *layout.spatial_shape),) * 2
    atoms, shape = restoration.starting_atoms(D, K, patch_size, usual, pixels.shape, dtype)
    side = shape[0]
    checks.require(shape[1] == side, "inpainting needs square patches")
    checks.require(side > 1, "inpainting needs patches, and an image, at least 2 pixels on a side")
    penalty = FILLING_LAMBDA1 if lambda1 is None else checks.number("lambda1", lambda1) / contrast
    threads, iterations = thread_count(numThreads), restoration.iteration_count(iter, D, ITERATIONS)
    training = Training(
        Lasso(LEARNING_LAMBDA1), iterations, False, checks.flag("verbose", verbose), threads
    )
    with_dictionary = checks.flag("return_dictionary", return_dictionary)
    rng, grid = np.random.default_rng(checks.seed(seed)), Grid.over(layout.spatial_shape, shape)

    values = np.empty(pixels.shape, dtype, order="F")
    for columns in column_blocks(pixels):
        part = np.where(observed[:, columns], pixels[:, columns], stats.centre)
        values[:, columns] = stats.normalised(part, units, LARGEST_VALUE * units)
    with SerialBlas():
        if iterations:
            coarse = Grid.over(layout.spatial_shape, shape, max(side // FIRST_FILL_OVERLAP, 1))
            # Atoms learned from a hot pixel would fit single pixels everywhere in the image.
            hot = _hot_pixels(values, stats.max_distance / units)
            hot_values, trusted = values[hot], observed
            if hot_values.size:
                trusted = observed.copy()
                trusted[hot] = False
            _fill(values, trusted, coarse, atoms, Lasso(penalty), threads)
            patches = patches_at(values, grid.shape, grid.sample(TRAINING_PATCHES, rng))
            values[hot] = hot_values
            atoms = training.learn(atoms, patches, pixels.shape[2], LARGEST_TRAINING_RMS)
        _fill(values, observed, grid, atoms, Lasso(penalty), threads)
    whole = np.empty(pixels.shape, pixels.dtype)
    for rows in row_blocks(pixels):
        estimate = in_type_of(stats.restored(values[rows], units), pixels)
        whole[rows] = pixels[rows]
        np.copyto(whole[rows], estimate, casting="unsafe", where=~observed[rows])
    whole = layout.result_like(image, whole)
    return (whole, atoms.astype(checks.precision(pixels))) if with_dictionary else whole
