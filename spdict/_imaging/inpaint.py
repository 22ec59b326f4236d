"""Filling in missing pixels by sparse approximation of the observed part of each patch.

A spline fills the holes first (spline.py), and a dictionary is learned from that image. The patches
around the holes are then coded, and averaged with the spline (hole_patches.py). Observed pixels
never change.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Literal, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.types import Array, Seed
from spdict._coding.coders import Lasso
from spdict._imaging import hole_patches, restoration
from spdict._imaging.hole_patches import HoleCoder, plane_waves
from spdict._imaging.incomplete_image import IncompleteImage
from spdict._imaging.layout import (
    MOST_COLOURS,
    ChannelAxis,
    Shape,
    dimensions,
    patch_shape,
    read_pixels,
)
from spdict._imaging.masks import read_mask
from spdict._imaging.patches import Grid, patches_at
from spdict._imaging.pixels import Window, row_blocks
from spdict._imaging.restoration import CommonOptions, Training

PATCH_SIDES = {1: 64, 2: 8, 3: 5}  # by the number of dimensions
SMALLEST_SIDE = 3  # for more dimensions
CHANNELS_PER_GROUP = 3  # more than MOST_COLOURS channels are coded in groups, in linear time
ITERATIONS = 5
# Learning takes less time than coding the damaged patches, so the total follows the damage.
TRAINING_PER_CODED_PATCH = 1
FEWEST_TRAINING_PATCHES = 1000
MOST_TRAINING_PATCHES = 20_000
# If a larger fraction of the values is missing, the spline is too blurred to learn from. The image
# is then coded once with plane waves before learning.
HEAVY_DAMAGE = 0.15

# The following were chosen on photographs. They are adapted to smoother data by its roughness.
TENSION = 1.5
SMOOTH_WEIGHT = 0.02  # where patches with no missing pixels have a total weight of 1
# The following are in units of the contrast of the image.
FILLING_LAMBDA1 = 0.06
LEARNING_LAMBDA1 = 0.6
LARGEST_TRAINING_RMS = 0.5  # this scales down strong edges too, which gains 0.1 dB on photographs


def _channel_groups(channels: int, size: int) -> list[slice]:
    """Divide the channels into groups of neighbours. The last two groups may overlap."""
    starts = Grid.over((channels,), (size,), size).starts[0]
    return [slice(start, start + size) for start in starts]


def _starting_atoms(
    D: ArrayLike | None, K: object, patch_size: object, spatial: Shape, channels: int
) -> tuple[Array, Shape]:
    """Return the user's atoms or cosines, for one group of channels, and the patch shape."""
    usual = restoration.fitted(PATCH_SIDES.get(dimensions(spatial), SMALLEST_SIDE), spatial)
    if channels > MOST_COLOURS:
        shape = usual if patch_size is None else patch_shape("patch_size", patch_size, spatial)
        if D is None or len(checks.matrix("D", D)) == math.prod(shape) * CHANNELS_PER_GROUP:
            channels = CHANNELS_PER_GROUP
    pixels_shape = (*spatial, channels)
    atoms, shape = restoration.starting_atoms(D, K, patch_size, usual, pixels_shape, checks.FLOAT32)
    checks.require(max(shape) > 1, "inpainting needs patches, and an image, of at least 2 pixels")
    return atoms, shape


class _Inpainting:
    """The stages that follow the smooth fill. The caller holds SerialBlas."""

    def __init__(
        self,
        data: IncompleteImage,
        shape: Shape,
        group_size: int,
        lambda1: float | None,
        training: Training,
    ) -> None:
        self.data, self.shape, self.group_size, self.training = data, shape, group_size, training
        usual = FILLING_LAMBDA1 * math.sqrt(data.roughness)
        self.lambda1 = usual if lambda1 is None else lambda1 / data.contrast
        self.groups = _channel_groups(data.values.shape[-1], group_size)
        self.blocks = [
            (group, block)
            for group in self.groups
            for block in hole_patches.blocks(data.known[..., group], shape)
        ]
        self.coded = sum(block.size for _, block in self.blocks)

    def estimates(self, atoms: Array, stage: str) -> Iterator[tuple[Window, slice, Array]]:
        """Yield each damaged tile, its group of channels, and the estimates of its values."""
        data, weight = self.data, SMOOTH_WEIGHT / self.data.roughness
        coder = HoleCoder(atoms, self.shape, self.lambda1, weight, self.training.threads)
        for group, block in restoration.with_progress(
            self.blocks, lambda item: item[1].size, self.coded, stage, self.training.verbose
        ):
            values, known = data.values[..., group], data.known[..., group]
            yield block.tile, group, coder.estimate(values, known, block)

    def waves(self, count: int) -> Array:
        """Return plane waves. A constant channel, such as an opaque alpha channel, is left out."""
        varies = self.data.stats.contrast > 0
        if len(self.groups) > 1 or not varies.any():
            varies = np.ones(self.group_size, bool)
        return plane_waves(self.shape, count, varies)

    def _sample(self, count: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw equally many patches from each group of channels, and return their corners too."""
        grid = Grid.over(self.data.pixels.shape[:-1], self.shape)
        corners = [grid.sample(math.ceil(count / len(self.groups)), rng) for _ in self.groups]
        pairs = zip(self.groups, corners, strict=True)
        parts = [patches_at(self.data.values[..., g], self.shape, c).T for g, c in pairs]
        return np.concatenate(parts).T, np.hstack(corners)

    def learn(self, atoms: Array, rng: np.random.Generator) -> Array:
        """Return the atoms that K-SVD reaches on the filled image.

        Flat patches teach nothing. A first sample shows how many are not flat, and how damaged
        those are.
        """
        values, known = self.data.values, self.data.known
        patches, corners = self._sample(FEWEST_TRAINING_PATCHES, rng)
        planes = patches.T.reshape(patches.shape[1], self.group_size, -1)
        has_detail = np.ptp(planes, axis=2).any(axis=1)
        centres = corners[:, has_detail] + np.array(self.shape)[:, None] // 2
        if centres.size and np.mean(~known[tuple(centres)]) > HEAVY_DAMAGE:
            for tile, group, estimates in self.estimates(atoms, "first fill"):
                np.copyto(values[*tile, group], estimates, where=~known[*tile, group])
        wanted = max(TRAINING_PER_CODED_PATCH * self.coded, FEWEST_TRAINING_PATCHES)
        count = wanted * len(planes) / max(centres.shape[1], 1)
        patches, _ = self._sample(min(count, MOST_TRAINING_PATCHES), rng)
        return self.training.learn(atoms, patches, self.group_size, LARGEST_TRAINING_RMS)

    def default_atoms(self, count: int, rng: np.random.Generator) -> Array:
        """Learn half of the atoms. The others stay plane waves, for what is rare in the image."""
        if not self.training.iterations:
            return self.waves(count)
        learned = self.learn(self.waves(count - count // 2), rng)
        return np.asfortranarray(np.hstack([self.waves(count // 2), learned]))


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
    """Fill in the missing pixels of a signal, an image or a volume.

    The holes are first filled with a smooth spline, and K-SVD learns a dictionary from that result.
    The observed part of each patch around a hole is then coded by the lasso, with a higher penalty
    on rough atoms, and the overlapping patches are averaged. The middle of a hole that is wider
    than a patch stays smooth. The time follows the number of missing pixels.

    Parameters
    ----------
    image : array
        The signal, image or volume, of integers or floats in any range. Missing pixels may hold any
        value, including NaN.
    mask : array of bool
        True where the image is **observed**, as in `lassoMask`. scikit-image and OpenCV mark the
        holes instead. Its shape is that of the image, with or without the channel axis.
    channel_axis : int, None or "auto", default="auto"
        The axis that holds the channels. None means that every axis is spatial, as in a volume.
        "auto" means the last axis of a 3-D array, and None for a 1-D or 2-D array.
    D : array of shape (pixels per patch * channels, K), or Dictionary, default=None
        The atoms, in the layout of `extract_patches`, for patches from which the mean of each
        channel has been subtracted. With more than four channels, the atoms may hold only three,
        and then code three neighbouring channels at a time. By default, half of the atoms are plane
        waves and the others are learned from the image.
    K : int, default=None
        The number of atoms. By default, 256 for one channel and 64 more for each further channel
        of an atom. Patches of under 64 pixels get proportionally fewer, and there are at least as
        many atoms as entries in an atom.
    patch_size : int or sequence of int, default=None
        The side of a patch, or one side per spatial axis. By default it follows from `D`, or else
        it is 64 for a signal, 8 for an image and 5 for a volume.
    iter : int, default=None
        The number of K-SVD iterations. By default 5, or 0 if `D` is given.
    lambda1 : float, default=None
        The weight of the l1 penalty, as in `lassoMask`, for an atom of typical roughness. By
        default, 6% of the standard deviation of the image without its extreme pixels, or less if
        the data are smoother than a photograph.
    seed : int, Generator or None, default=0
        The source of randomness for drawing the training patches. None draws a new seed.
    numThreads : int, default=-1
        The number of threads. -1 uses all that the process may use. The result does not depend on
        it.
    verbose : bool, default=False
        Whether to show the progress of each stage on stderr.
    return_dictionary : bool, default=False
        Whether to return the dictionary as well.

    Returns
    -------
    whole : array
        The complete image, with the shape and the type of `image`. The observed pixels are
        unchanged, and the filled pixels stay within the observed range of their channel.
    D : array of shape (pixels per patch * channels, K)
        Only with `return_dictionary`. The given or learned atoms, of unit norm. With more than four
        channels, learned atoms hold only three.

    Raises
    ------
    ValueError
        If the mask seems to mark the holes: the pixels that it hides hold a picture, while the
        others look like damage. This never happens if the missing pixels are all equal, or NaN.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> image = np.full((16, 16), 7.0)
    >>> image[5, 5] = np.nan
    >>> float(spdict.inpaint(image, ~np.isnan(image))[5, 5])
    7.0
    """
    pixels, layout = read_pixels(image, channel_axis)
    observed = read_mask(mask, pixels, layout)
    atoms, shape = _starting_atoms(D, K, patch_size, layout.spatial_shape, layout.channels)
    penalty = None if lambda1 is None else checks.number("lambda1", lambda1)
    threads, iterations = thread_count(numThreads), restoration.iteration_count(iter, D, ITERATIONS)
    training = Training(
        Lasso(LEARNING_LAMBDA1), iterations, False, checks.flag("verbose", verbose), threads
    )
    with_dictionary = checks.flag("return_dictionary", return_dictionary)
    rng = np.random.default_rng(checks.seed(seed))

    with SerialBlas():
        data = IncompleteImage(pixels, observed)
        data.fill_smoothly(TENSION * data.roughness**2, training.verbose)
        stages = _Inpainting(data, shape, len(atoms) // math.prod(shape), penalty, training)
        if D is None:
            atoms = stages.default_atoms(atoms.shape[1], rng)
        elif iterations:
            atoms = stages.learn(atoms, rng)
        whole = np.empty(pixels.shape, pixels.dtype)
        for rows in row_blocks(pixels):
            whole[rows] = pixels[rows]
        for tile, group, estimates in stages.estimates(atoms, "patches"):
            data.write(whole, tile, group, estimates)
    whole = layout.result_like(image, whole)
    return (whole, atoms.astype(checks.precision(pixels))) if with_dictionary else whole
