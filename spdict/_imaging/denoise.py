"""Denoising by sparse approximation of overlapping patches (Elad and Aharon, 2006)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, in_order, thread_count
from spdict._base import checks
from spdict._base.types import Array, DType, Seed
from spdict._coding.coders import Omp
from spdict._imaging import restoration, wiener
from spdict._imaging.levels import Levels
from spdict._imaging.patches import Corners, Grid, overlaid, patches_at
from spdict._imaging.restoration import PatchCoder

LARGEST_TRAINING_RMS = 2.0  # in units of the contrast; the patches of photographs stay under it

# The following are in units of sigma.
# Extreme pixels are clipped to this distance from the centre while patches are coded, so that
# rounding does not hide the noise beside them. They are returned unchanged.
LEAST_REACH = 1000.0
FLOAT32_CONTRAST = 300.0  # under this contrast, float32 resolves the noise well
ROUNDING_CONTRAST = 1e12  # over this contrast, the noise is below the rounding of the pixels
CLEAR_RMS = 10.0  # training patches are not scaled under this, so that they stand out from noise


@dataclass(frozen=True)
class Noisy:
    """An image, read a part at a time, about its centre and in units of the noise."""

    pixels: Array
    levels: Levels
    units: Array  # of each channel, as is the reach
    reach: Array
    dtype: DType

    def normalised(self, pixels: Array) -> Array:
        return np.asfortranarray(self.levels.normalised(pixels, self.units, self.reach), self.dtype)

    def patches(self, grid: Grid, corners: Corners) -> Array:
        shape = math.prod(grid.shape) * self.pixels.shape[2], len(corners.tops)
        patches = np.empty(shape, self.dtype, order="F")
        for columns in restoration.strips(self.pixels):
            within = slice(*np.searchsorted(corners.lefts, [columns.start, columns.stop]))
            tops, lefts = corners.where(within)
            strip = self.normalised(self.pixels[:, columns.start : columns.stop + grid.shape[1]])
            patches[:, within] = patches_at(strip, grid.shape, Corners(tops, lefts - columns.start))
        return patches

    def sparse_estimate(self, coder: PatchCoder, grid: Grid, noisy_weight: float) -> Array:
        strip_coder = replace(coder, threads=1)

        def restore(strip: tuple[slice, Corners]) -> tuple[slice, Array]:
            columns, corners = strip
            pixels = self.normalised(self.pixels[:, columns])
            patches = strip_coder.approximate(patches_at(pixels, grid.shape, corners))
            return columns, overlaid(pixels.shape, patches, grid.shape, corners)

        sums = np.zeros(self.pixels.shape, self.dtype, order="F")
        strips = grid.strips(self.pixels.shape[2], 4 * coder.atoms.size)  # to repay the Gram matrix
        for columns, strip_sums in in_order(restore, strips, coder.threads):
            sums[:, columns] += strip_sums
        down, across = grid.coverage(self.dtype)
        for rows in restoration.bands(sums):
            sums[rows] += noisy_weight * self.normalised(self.pixels[rows])
            sums[rows] /= down[rows] * across + noisy_weight
        return sums

    def image_from(self, estimate: Array, with_wiener: bool, threads: int) -> Array:
        clean = np.empty(self.pixels.shape, self.pixels.dtype)
        for rows in restoration.bands(estimate):
            band = estimate[rows]
            if with_wiener:
                margin = min(rows.start, wiener.SIDE - 1)
                wider = slice(rows.start - margin, rows.stop + wiener.SIDE - 1)
                filtered = wiener.wiener_filtered(
                    self.normalised(self.pixels[wider]), estimate[wider], threads
                )
                band = filtered[margin : margin + len(band)]
            pixels = self.pixels[rows]
            clean[rows] = restoration.in_type_of(self.levels.restored(band, self.units), pixels)
            lowest, highest = self.levels.centre - self.reach, self.levels.centre + self.reach
            np.copyto(clean[rows], pixels, where=(pixels < lowest) | (pixels > highest))
        return clean


def denoise(
    image: ArrayLike,
    sigma: float,
    *,
    D: ArrayLike | None = None,
    K: int | None = None,
    patch_size: int | None = None,
    iter: int | None = None,
    gain: float | None = None,
    noisy_weight: float | None = None,
    training_patches: int = 65_000,
    rule: str = "forward",
    exact: bool = False,
    second_stage: bool = True,
    seed: Seed = 0,
    numThreads: int = -1,
    verbose: bool = False,
    return_dictionary: bool = False,
) -> Any:
    """Remove white Gaussian noise: code each patch to the level of the noise, and average.

    By default the dictionary is learned from the noisy image by K-SVD, starting from cosines.
    The image is worked through in strips, so memory does not grow with the number of patches.

    Parameters
    ----------
    image : (height, width) or (height, width, channels) array
    sigma : float
        The standard deviation of the noise, in the image's own units.
    D : (patch_size**2 * channels, K) array
        A dictionary for patches less their means, laid out as by `extract_patches`.
    K : int
        The number of atoms to learn. By default 256, and 64 more for each further channel.
    patch_size : int
        By default 8, or 10 if the image's contrast is under 1.4 sigma. The contrast is the
        standard deviation of the pixels, without the extreme ones.
    iter : int
        K-SVD iterations: by default 10, or 0 if D is given.
    gain : float
        Patches are coded to a root-mean-square error of ``gain * sigma``.
        By default ``1 + 0.9 / sqrt(entries of a patch)``.
    noisy_weight : float
        The weight of the noisy pixel in the average, in which each patch weighs 1.
        By default 0.6 times the image's contrast over sigma.
    training_patches : int
        At most so many, drawn at random, are learned from.
    rule : {"forward", "classical"}
        As in `omp`.
    exact : bool
        As in `ksvd`.
    second_stage : bool
        Finish with a Wiener filter on the noisy patches, guided by the sparse estimate.
    seed : int, Generator or None
    numThreads : int
    verbose : bool
        Show the progress of learning on stderr.
    return_dictionary : bool

    Returns
    -------
    clean : array
        Of the image's shape and type, and within the range of each channel. Integers are rounded.
    D : array
        With `return_dictionary`.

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
    pixels = checks.image(image)
    checks.finite("image", pixels)
    sigma, channels = checks.number("sigma", sigma), pixels.shape[2]
    levels = Levels.of(pixels)
    contrast, apart = levels.common_contrast(sigma)
    ratio = contrast / sigma if sigma else math.inf
    dtype = checks.FLOAT32 if ratio < FLOAT32_CONTRAST else checks.FLOAT64
    atoms, side = restoration.starting_atoms(
        D, K, patch_size, 8 if ratio > 1.4 else 10, pixels.shape, dtype
    )
    margin = 1 + 0.9 / math.sqrt(len(atoms)) if gain is None else checks.positive("gain", gain)
    weight = 0.6 * ratio if noisy_weight is None else checks.number("noisy_weight", noisy_weight)
    noisy_entries = side**2 * np.count_nonzero(~apart)
    pursuit = Omp.checked(1, None, noisy_entries * margin**2, None, rule)
    coder = PatchCoder(atoms, pursuit, channels, thread_count(numThreads))
    iterations = restoration.iteration_count(iter, D, 10)
    training_count = checks.integer("training_patches", training_patches, 1)
    exact, verbose = checks.flag("exact", exact), checks.flag("verbose", verbose)
    with_wiener = checks.flag("second_stage", second_stage)
    with_dictionary = checks.flag("return_dictionary", return_dictionary)
    rng, grid = np.random.default_rng(checks.seed(seed)), Grid.over(pixels.shape, (side, side))

    if ratio > ROUNDING_CONTRAST:
        clean = pixels.copy()
    else:
        # A channel in other units only guides the rest, at their contrast.
        units = np.where(apart, levels.contrast / max(ratio, 1), sigma)
        noisy = Noisy(pixels, levels, units, np.maximum(levels.reach, LEAST_REACH * units), dtype)
        with SerialBlas():
            if iterations:
                patches = noisy.patches(grid, grid.drawn(training_count, rng))
                largest = max(LARGEST_TRAINING_RMS * ratio, CLEAR_RMS)
                coder = coder.adapted(patches, largest, iterations, exact, verbose)
                del patches
            estimate = noisy.sparse_estimate(coder, grid, weight)
            clean = noisy.image_from(estimate, with_wiener, coder.threads)
            del estimate
    for channel in np.flatnonzero(apart):
        clean[..., channel] = denoise(
            pixels[..., channel],
            sigma,
            patch_size=side,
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
    clean = restoration.shaped_like(image, clean)
    return (clean, coder.atoms.astype(checks.precision(pixels))) if with_dictionary else clean
