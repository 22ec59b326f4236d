"""Filling in missing pixels by sparse approximation of what is seen of each patch."""

from __future__ import annotations

import math
import statistics
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.types import Array, Seed
from spdict._coding.coders import Lasso
from spdict._imaging import restoration
from spdict._imaging.levels import Levels
from spdict._imaging.patches import Grid, overlaid, patches_at
from spdict._imaging.restoration import PatchCoder

PATCH_SIZE = 8
# Penalties, in units of the image's contrast
FILLING_LAMBDA1 = 0.03
LEARNING_LAMBDA1 = 0.3
TRAINING_PATCHES = 20_000
# In units of the contrast. Strong edges are scaled down too, which gains 0.1 dB on photographs.
LARGEST_TRAINING_RMS = 0.5
LARGEST_TINT = 2.0  # in units of the contrast, so that the offset of a channel has little effect
LARGEST_VALUE = 1e13  # in units of the contrast; sums of its squares fit in float32


def _favouring_smooth(atoms: Array, side: int, channels: int) -> Array:
    """A constant for each channel, and the atoms, scaled so that the rough ones cost more."""
    atoms = np.hstack([np.kron(np.eye(channels), np.full((side**2, 1), 1 / side)), atoms])
    patches = atoms.T.reshape(-1, channels, side, side)
    roughness = sum(np.square(np.diff(patches, axis=axis)).sum(axis=(1, 2, 3)) for axis in (2, 3))
    typical = np.median(roughness) or 1.0
    return np.asfortranarray(atoms / np.sqrt(roughness / typical + 1e-3), np.float32)


def _fill(values: Array, observed: Array, grid: Grid, coder: PatchCoder) -> None:
    coder = replace(coder, atoms=_favouring_smooth(coder.atoms, grid.shape[0], coder.channels))
    known = np.empty(observed.shape, bool, order="F")
    for rows in restoration.bands(known):
        known[rows] = observed[rows]
    while not known.all():
        _fill_once(values, known, grid, coder)


def _fill_once(values: Array, known: Array, grid: Grid, coder: PatchCoder) -> None:
    """Estimate each missing value that shares a patch with known ones, and mark it known."""
    channels = values.shape[2]
    sums = np.zeros(values.shape, values.dtype, order="F")
    weights = np.zeros(values.shape, values.dtype, order="F")
    for columns, corners in grid.strips(channels, 2**21):  # wide, since the threads share each
        if known[:, columns].all() or not known[:, columns].any():
            continue
        mask = patches_at(known[:, columns].astype(values.dtype), grid.shape, corners) > 0
        seen = np.count_nonzero(mask.T.reshape(mask.shape[1], channels, -1), axis=2)
        share = seen.sum(axis=1) / len(mask)
        useful = (share > 0) & (share < 1)
        corners, mask = corners.where(useful), mask.T[useful].T
        patches = coder.approximate(patches_at(values[:, columns], grid.shape, corners), mask)
        # A patch that sees more is trusted more. It says nothing of a channel that it cannot see.
        trust = ((seen[useful] > 0) * share[useful, None] ** 2).astype(values.dtype)
        trust = np.repeat(trust, len(mask) // channels, axis=1).T
        for total, part in ((sums[:, columns], patches * trust), (weights[:, columns], trust)):
            total[...] += overlaid(total.shape, part, grid.shape, corners)
    for columns in restoration.strips(values):
        reached = (weights[:, columns] > 0) & ~known[:, columns]
        np.divide(sums[:, columns], weights[:, columns], out=values[:, columns], where=reached)
        known[:, columns] |= reached


def inpaint(
    image: ArrayLike,
    mask: ArrayLike,
    *,
    D: ArrayLike | None = None,
    K: int | None = None,
    patch_size: int | None = None,
    iter: int | None = None,
    lambda1: float | None = None,
    seed: Seed = 0,
    numThreads: int = -1,
    verbose: bool = False,
    return_dictionary: bool = False,
) -> Any:
    """Fill in missing pixels: code what is seen of each patch by the lasso, and average.

    Rough atoms are penalised more than smooth ones. By default the image is first filled in with
    cosines, and the dictionary is learned from that by K-SVD.
    Holes wider than a patch are filled from the edge inwards, and come out smooth.

    Parameters
    ----------
    image : (height, width) or (height, width, channels) array
        Missing pixels may hold anything, NaN included.
    mask : array of bool, (height, width) or shaped like the image
        True where the image is **observed**, as in `lassoMask`. scikit-image and OpenCV mark the
        holes instead.
    D, K, seed, numThreads, verbose, return_dictionary
        As in `denoise`.
    patch_size : int
        By default 8.
    iter : int
        K-SVD iterations: by default 5, or 0 if D is given.
    lambda1 : float
        As in `lassoMask`, for an atom of typical roughness. By default 3% of the standard
        deviation of the image, without its extreme pixels.

    Returns
    -------
    whole : array
        Of the image's shape and type, with the observed pixels unchanged. Filled pixels stay
        within the observed range of their channel.
    D : array
        With `return_dictionary`.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> image = np.full((16, 16), 7.0)
    >>> image[5, 5] = np.nan
    >>> float(spdict.inpaint(image, ~np.isnan(image))[5, 5])
    7.0
    """
    pixels = checks.image(image)
    observed = checks.image_mask(mask, pixels.shape)
    checks.finite("image", pixels, observed)
    levels = Levels.of(pixels, observed)
    contrast, apart = levels.common_contrast()
    # Colour photographs gain from counting the differences between their channels as contrast.
    tint = min(statistics.pstdev(levels.centre[~apart].tolist()), LARGEST_TINT * contrast)
    contrast, dtype = math.hypot(contrast, tint) or 1.0, checks.FLOAT32
    units = np.where(apart, levels.contrast, contrast)
    atoms, side = restoration.starting_atoms(D, K, patch_size, PATCH_SIZE, pixels.shape, dtype)
    checks.require(side > 1, "inpainting needs patches, and an image, at least 2 pixels on a side")
    penalty = FILLING_LAMBDA1 if lambda1 is None else checks.number("lambda1", lambda1) / contrast
    coder = PatchCoder(atoms, Lasso(penalty), pixels.shape[2], thread_count(numThreads))
    iterations, verbose = restoration.iteration_count(iter, D, 5), checks.flag("verbose", verbose)
    with_dictionary = checks.flag("return_dictionary", return_dictionary)
    rng, grid = np.random.default_rng(checks.seed(seed)), Grid.over(pixels.shape, (side, side))

    values = np.empty(pixels.shape, dtype, order="F")
    for columns in restoration.strips(pixels):
        part = np.where(observed[:, columns], pixels[:, columns], levels.centre)
        values[:, columns] = levels.normalised(part, units, LARGEST_VALUE * units)
    with SerialBlas():
        if iterations:
            _fill(values, observed, Grid.over(pixels.shape, grid.shape, max(side // 3, 1)), coder)
            patches = patches_at(values, grid.shape, grid.drawn(TRAINING_PATCHES, rng))
            learner = replace(coder, coder=Lasso(LEARNING_LAMBDA1))
            learner = learner.adapted(patches, LARGEST_TRAINING_RMS, iterations, False, verbose)
            coder = replace(coder, atoms=learner.atoms)
        _fill(values, observed, grid, coder)
    whole = np.empty(pixels.shape, pixels.dtype)
    for rows in restoration.bands(pixels):
        estimate = restoration.in_type_of(levels.restored(values[rows], units), pixels)
        whole[rows] = pixels[rows]
        np.copyto(whole[rows], estimate, casting="unsafe", where=~observed[rows])
    whole = restoration.shaped_like(image, whole)
    return (whole, coder.atoms.astype(checks.precision(pixels))) if with_dictionary else whole
