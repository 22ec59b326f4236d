"""Denoising by sparse approximation of overlapping patches (Elad and Aharon, 2006).

Each patch gets the sparsest code, found by OMP, whose error the noise can explain. Each pixel is
then a weighted mean of its noisy value and of the patches that cover it. All of this is computed in
units of sigma, so that the result does not depend on the units or the offset of the image.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.types import Array, DType, Seed
from spdict._coding.coders import Omp
from spdict._imaging import restoration, wiener
from spdict._imaging.channels import ChannelStatistics
from spdict._imaging.layout import ChannelAxis, read_pixels
from spdict._imaging.patches import Grid
from spdict._imaging.pixels import Window, in_type_of, row_blocks
from spdict._imaging.restoration import CommonOptions, PatchCoder, Training

LARGEST_TRAINING_RMS = 2.0  # in units of the contrast; the patches of photographs stay under it

# The following are in units of sigma.
# Extreme pixels are clipped to this distance from the centre while patches are coded, so that
# rounding does not hide the noise beside them. They are returned unchanged.
LEAST_MAX_DISTANCE = 1000.0
FLOAT32_CONTRAST = 300.0  # under this contrast, float32 resolves the noise well
ROUNDING_CONTRAST = 1e12  # over this contrast, the noise is below the rounding of the pixels
CLEAR_RMS = 10.0  # training patches are not scaled under this, so that they stand out from noise
LOW_CONTRAST = 1.4  # up to this contrast, larger patches are used, which average more of the noise

# The defaults, which suit photographs
PATCH_SIZE = 8
LOW_CONTRAST_PATCH_SIZE = 10
ITERATIONS = 10
# The norm of the noise in a patch of n entries has a relative spread of 1 / sqrt(2n). A gain of
# 1 + GAIN_MARGIN / sqrt(n) is above that norm in about nine patches of ten.
GAIN_MARGIN = 0.9
NOISY_WEIGHT_FACTOR = 0.6  # Elad and Aharon's weight of 30 / sigma, at a contrast of 50


@dataclass(frozen=True)
class NoisyImage:
    """A noisy image, which is centred and divided by sigma one block at a time."""

    pixels: Array
    stats: ChannelStatistics
    units: Array  # one value per channel
    max_distance: Array  # one value per channel; pixels further from the centre are clipped
    dtype: DType

    def normalised(self, pixels: Array) -> Array:
        return np.asfortranarray(
            self.stats.normalised(pixels, self.units, self.max_distance), self.dtype
        )

    def read(self, window: Window) -> Array:
        return self.normalised(self.pixels[window])

    def image_from(self, estimate: Array, with_wiener: bool, threads: int) -> Array:
        """Apply the second stage, and return to the units and the type of the image."""
        clean = np.empty(self.pixels.shape, self.pixels.dtype)
        for rows in row_blocks(estimate):
            block = estimate[rows]
            if with_wiener:
                margin = min(rows.start, wiener.SIDE - 1)
                wider = slice(rows.start - margin, rows.stop + wiener.SIDE - 1)
                filtered = wiener.wiener_filtered(
                    self.normalised(self.pixels[wider]), estimate[wider], threads
                )
                block = filtered[margin : margin + len(block)]
            pixels = self.pixels[rows]
            clean[rows] = in_type_of(self.stats.restored(block, self.units), pixels)
            lowest, highest = (
                self.stats.centre - self.max_distance,
                self.stats.centre + self.max_distance,
            )
            np.copyto(clean[rows], pixels, where=(pixels < lowest) | (pixels > highest))
        return clean


class _Options(CommonOptions, total=False):
    gain: float | None
    noisy_weight: float | None
    training_patches: int
    rule: Literal["forward", "classical"]
    exact: bool
    second_stage: bool


@overload
def denoise(image: ArrayLike, sigma: float, *, return_dictionary: Literal[False] = ...,
    **options: Unpack[_Options]) -> Array: ...  # fmt: skip
@overload
def denoise(image: ArrayLike, sigma: float, *, return_dictionary: Literal[True],
    **options: Unpack[_Options]) -> tuple[Array, Array]: ...  # fmt: skip
@overload
def denoise(image: ArrayLike, sigma: float, *, return_dictionary: bool,
    **options: Unpack[_Options]) -> Array | tuple[Array, Array]: ...  # fmt: skip
def denoise(
    image: ArrayLike,
    sigma: float,
    *,
    channel_axis: ChannelAxis = "auto",
    D: ArrayLike | None = None,
    K: int | None = None,
    patch_size: int | Sequence[int] | None = None,
    iter: int | None = None,
    gain: float | None = None,
    noisy_weight: float | None = None,
    training_patches: int = 65_000,
    rule: Literal["forward", "classical"] = "forward",
    exact: bool = False,
    second_stage: bool = True,
    seed: Seed = 0,
    numThreads: int = -1,
    verbose: bool = False,
    return_dictionary: bool = False,
) -> Array | tuple[Array, Array]:
    """Remove white Gaussian noise from an image.

    Each patch is coded until its error is as small as the noise, and the overlapping patches are
    averaged. By default, the dictionary is learned from the noisy image by K-SVD, starting from
    cosines. The image is processed in blocks, so the memory does not grow with the number of
    patches.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, channels)
        The image, of integers or floats in any range.
    sigma : float
        The standard deviation of the noise, in the units of the image.
    channel_axis : int, None or "auto", default="auto"
        The axis that holds the channels. None means that every axis is spatial, as in a volume.
        "auto" means the last axis of a 3-D array, and None for a 1-D or 2-D array.
    D : array of shape (patch_size**2 * channels, K), or Dictionary, default=None
        The atoms, for patches from which the mean of each channel has been subtracted. They have
        the layout of `extract_patches`. By default, a dictionary is learned from the image.
    K : int, default=None
        The number of atoms to learn. By default, 256 for a grey image and 64 more per further
        channel. Patches smaller than 8 x 8 get proportionally fewer.
    patch_size : int, default=None
        The side of a patch. By default it follows from `D`, or else it is 8, or 10 if the contrast
        of the image is under 1.4 times `sigma`. The contrast is the standard deviation of the
        pixels, without the extreme ones.
    iter : int, default=None
        The number of K-SVD iterations. By default 10, or 0 if `D` is given.
    gain : float, default=None
        Each patch is coded until its root-mean-square error is at most ``gain * sigma``. By default
        ``1 + 0.9 / sqrt(patch_size**2 * channels)``.
    noisy_weight : float, default=None
        The weight of the noisy pixel in the average, in which each patch has a weight of 1. By
        default, 0.6 times the contrast of the image divided by `sigma`.
    training_patches : int, default=65000
        The largest number of patches to learn from. They are drawn at random.
    rule : {"forward", "classical"}, default="forward"
        How OMP chooses the next atom. "forward" takes the atom that lowers the error most, and
        "classical" takes the one that is most correlated with the residual. See `omp`.
    exact : bool, default=False
        Whether K-SVD updates each atom by the best rank-one approximation, instead of by one faster
        step towards it. See `ksvd`.
    second_stage : bool, default=True
        Whether to finish with a Wiener filter on the noisy patches, guided by the sparse estimate.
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
    clean : array
        The denoised image, with the shape and the type of `image`. Each channel stays within its
        original range, and integers are rounded.
    D : array of shape (patch_size**2 * channels, K)
        Only with `return_dictionary`. The given or learned atoms, of unit norm.

    References
    ----------
    Elad and Aharon, "Image denoising via sparse and redundant representations over learned
    dictionaries", 2006.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> noisy = np.random.default_rng(0).normal(100, 10, (64, 64))
    >>> bool(spdict.denoise(noisy, 10).std() < 2)
    True
    """
    pixels, layout = read_pixels(image, channel_axis)
    checks.finite("image", pixels)
    sigma, channels = checks.number("sigma", sigma), layout.channels
    stats = ChannelStatistics.of(pixels)
    contrast, in_other_units = stats.common_contrast(sigma)
    ratio = contrast / sigma if sigma else math.inf
    dtype = checks.FLOAT32 if ratio < FLOAT32_CONTRAST else checks.FLOAT64
    default_side = PATCH_SIZE if ratio > LOW_CONTRAST else LOW_CONTRAST_PATCH_SIZE
    usual = restoration.fitted(default_side, layout.spatial_shape)
    atoms, shape = restoration.starting_atoms(D, K, patch_size, usual, pixels.shape, dtype)
    default_gain, default_weight = (
        1 + GAIN_MARGIN / math.sqrt(len(atoms)),
        NOISY_WEIGHT_FACTOR * ratio,
    )
    margin = default_gain if gain is None else checks.positive("gain", gain)
    weight = default_weight if noisy_weight is None else checks.number("noisy_weight", noisy_weight)
    noisy_entries = math.prod(shape) * np.count_nonzero(~in_other_units)
    pursuit = Omp.checked(1, None, noisy_entries * margin**2, None, rule)
    threads, iterations = thread_count(numThreads), restoration.iteration_count(iter, D, ITERATIONS)
    training_count = checks.integer("training_patches", training_patches, 1)
    exact, verbose = checks.flag("exact", exact), checks.flag("verbose", verbose)
    with_wiener = checks.flag("second_stage", second_stage)
    with_dictionary = checks.flag("return_dictionary", return_dictionary)
    rng, grid = np.random.default_rng(checks.seed(seed)), Grid.over(layout.spatial_shape, shape)

    if ratio > ROUNDING_CONTRAST:
        clean = pixels.copy()
    else:
        # A channel in other units is scaled to the contrast of the others, and helps to choose
        # their atoms. Its own result comes from a separate call, below.
        units = np.where(in_other_units, stats.contrast / max(ratio, 1), sigma)
        noisy = NoisyImage(
            pixels, stats, units, np.maximum(stats.max_distance, LEAST_MAX_DISTANCE * units), dtype
        )
        with SerialBlas():
            if iterations:
                corners = grid.sample(training_count, rng)
                patches = restoration.read_patches(noisy.read, pixels, shape, corners, dtype)
                largest = max(LARGEST_TRAINING_RMS * ratio, CLEAR_RMS)
                training = Training(pursuit, iterations, exact, verbose, threads)
                atoms = training.learn(atoms, patches, channels, largest)
                del patches
            coder = PatchCoder(atoms, pursuit, channels, threads=1)
            estimate = restoration.average_patches(
                noisy.read, grid, coder, weight, threads, verbose
            )
            clean = noisy.image_from(estimate, with_wiener, threads)
            del estimate
    for channel in np.flatnonzero(in_other_units):
        clean[..., channel] = denoise(
            pixels[..., channel],
            sigma,
            channel_axis=None,
            patch_size=shape,
            iter=iterations,
            gain=gain,
            noisy_weight=noisy_weight,
            training_patches=training_count,
            rule=rule,
            exact=exact,
            second_stage=with_wiener,
            seed=rng,
            numThreads=numThreads,
            verbose=verbose,
        )
    clean = layout.result_like(image, clean)
    return (clean, atoms.astype(checks.precision(pixels))) if with_dictionary else clean
