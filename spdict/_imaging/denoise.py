"""`denoise`: its options, and the order of its stages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.types import Array, Seed
from spdict._imaging import non_local
from spdict._imaging.channels import ChannelStatistics
from spdict._imaging.layout import MOST_COLOURS, ChannelAxis, Shape, patch_shape, read_pixels
from spdict._imaging.noise_level import noise_level
from spdict._imaging.noisy_image import NoisyImage
from spdict._imaging.pixels import row_blocks
from spdict._imaging.restoration import (
    CommonOptions,
    iteration_count,
    starting_atoms,
    with_progress,
)
from spdict._imaging.sparse_stage import SparseStage, usual_patch

PLAIN_ITERATIONS = 10  # as in the paper
GUIDE_ITERATIONS = 5  # before the second stage, more iterations gain under 0.01 dB
ROUNDING_CONTRAST = 1e12  # at this many sigma, the noise is below the rounding of the pixels


def _sigmas(sigma: object, pixels: Array, stats: ChannelStatistics, verbose: bool) -> Array:
    """Return the given or the estimated sigma of each channel."""
    channels = pixels.shape[-1]
    if sigma is None:
        planes = (pixels[..., c : c + 1] for c in range(channels))
        levels = map(noise_level, planes, stats.centre, stats.contrast)
        return np.array(list(with_progress(levels, lambda _: 1, channels, "sigma", verbose)))
    values = checks.real_array("sigma", sigma)
    checks.require(
        values.size in (1, channels),
        f"sigma must be one number or one per channel ({channels}), not of shape {values.shape}",
    )
    return np.resize([checks.number("sigma", value) for value in values.ravel()], channels)


def _channels_per_atom(D: object, patch_size: object, usual: Shape, pixels_shape: Shape) -> int:
    """Atoms hold all the colours of a patch, but only one of many channels, unless D has all."""
    channels = pixels_shape[-1]
    if channels <= MOST_COLOURS:
        return channels
    shape = (
        usual if patch_size is None else patch_shape("patch_size", patch_size, pixels_shape[:-1])
    )
    has_all = D is not None and len(checks.matrix("D", D)) == math.prod(shape) * channels
    return channels if has_all else 1


def _atoms_for(
    image: NoisyImage, D: object, K: object, patch_size: object
) -> tuple[Array, Shape, Array]:
    """Return the starting atoms, the shape of a patch, and the rows of D that the atoms are.

    The rows of the channels that take no part are left out.
    """
    spatial = image.shape[:-1]
    usual = usual_patch(spatial, image.contrast)
    channels = _channels_per_atom(D, patch_size, usual, image.pixels.shape)
    is_coded = np.ones(channels, bool)
    if channels > 1 and image.channels.size:
        is_coded = np.isin(np.arange(channels), image.channels)
    pixels_shape = *spatial, int(is_coded.sum()) if D is None else channels
    atoms, shape = starting_atoms(D, K, patch_size, usual, pixels_shape, image.dtype)
    rows = np.repeat(is_coded, math.prod(shape))
    if len(atoms) > rows.sum():
        atoms = unit_columns(atoms[rows], image.dtype)
    return atoms, shape, rows


def _restore(
    clean: Array, image: NoisyImage, atoms: Array, shape: Shape, stage: SparseStage, groups: bool
) -> Array:
    """Write the restored channels to `clean`, and return the atoms that coded them."""
    estimate, atoms = stage.estimate(image, atoms, shape)
    parts = (
        non_local.restored_tiles(image.read, estimate, image.contrast, stage.threads, stage.verbose)
        if groups
        else (((rows,), estimate[rows]) for rows in row_blocks(estimate))
    )
    for window, values in parts:
        image.write(clean, window, values)
    return atoms


class _Options(CommonOptions, total=False):
    gain: float | None
    noisy_weight: float | None
    training_patches: int
    rule: Literal["forward", "classical"]
    exact: bool
    second_stage: bool


@overload
def denoise(image: ArrayLike, sigma: ArrayLike | None = ..., *,
    return_dictionary: Literal[False] = ..., **options: Unpack[_Options]) -> Array: ...  # fmt: skip
@overload
def denoise(image: ArrayLike, sigma: ArrayLike | None = ..., *, return_dictionary: Literal[True],
    **options: Unpack[_Options]) -> tuple[Array, Array]: ...  # fmt: skip
@overload
def denoise(image: ArrayLike, sigma: ArrayLike | None = ..., *, return_dictionary: bool,
    **options: Unpack[_Options]) -> Array | tuple[Array, Array]: ...  # fmt: skip
def denoise(
    image: ArrayLike,
    sigma: ArrayLike | None = None,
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
    """Remove white Gaussian noise from a signal, an image or a volume.

    In the first stage, each patch is coded until its error is as small as the noise, and the
    overlapping patches are averaged. By default, the dictionary is learned from the noisy image by
    K-SVD, starting from cosines. The second stage groups similar patches, and restores each group
    jointly under the guidance of the first estimate. Both stages work in blocks, so the memory does
    not grow with the number of patches.

    Parameters
    ----------
    image : array
        The signal, image or volume, of integers or floats in any range. It may have channels.
    sigma : float or array of shape (channels,), default=None
        The standard deviation of the noise, in the units of the image, or one value per channel. By
        default, it is estimated for each channel from its flat patches. A channel that is constant,
        or whose sigma is 0, is returned unchanged.
    channel_axis : int, None or "auto", default="auto"
        The axis that holds the channels. None means that every axis is spatial, as in a volume.
        "auto" means the last axis of a 3-D array, and None for a 1-D or 2-D array.
    D : array of shape (pixels per patch * channels, K), or Dictionary, default=None
        The atoms, in the layout of `extract_patches`, for patches in which each channel is divided
        by its sigma and has its mean subtracted. With more than four channels, the atoms may hold
        only one channel, and then code each principal component of the channels. By default, a
        dictionary is learned from the image.
    K : int, default=None
        The number of atoms to learn. By default, 256 for one channel and 64 more for each of up to
        three further ones. Patches of under 64 pixels get proportionally fewer, and there are at
        least as many atoms as entries in an atom.
    patch_size : int or sequence of int, default=None
        The side of a patch of the first stage, or one side per spatial axis. By default it follows
        from `D`, or else it is 64 for a signal, 8 for an image and 4 for a volume. The last two
        become 10 and 5 if the contrast is under 1.4 times `sigma`. The contrast is the standard
        deviation of the pixels, without the extreme ones.
    iter : int, default=None
        The number of K-SVD iterations. By default 5, or 10 without the second stage, or 0 if `D` is
        given.
    gain : float, default=None
        Each patch is coded until its root-mean-square error is at most ``gain * sigma``. By default
        ``1 + 0.9 / sqrt(n)``, where an atom has n entries.
    noisy_weight : float, default=None
        The weight of the noisy pixel in the average of the first stage, in which each patch has a
        weight of 1. By default, 0.6 times the contrast of the image divided by `sigma`.
    training_patches : int, default=65000
        The largest number of patches to learn from. They are drawn at random.
    rule : {"forward", "classical"}, default="forward"
        How OMP chooses the next atom. "forward" takes the atom that lowers the error most, and
        "classical" takes the one that is most correlated with the residual. See `omp`.
    exact : bool, default=False
        Whether K-SVD updates each atom by the best rank-one approximation, instead of by one faster
        step towards it. See `ksvd`.
    second_stage : bool, default=True
        Whether to restore groups of similar patches. On photographs, this gains 0.5 to 1.5 dB,
        and the call takes two to three times as long.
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
    clean : array
        The denoised image, with the shape and the type of `image`. Each channel stays within its
        original range, and integers are rounded.
    D : array of shape (pixels per patch * channels, K)
        Only with `return_dictionary`. The given or learned atoms, of unit norm. With more than four
        channels, learned atoms hold only one channel.

    References
    ----------
    Elad and Aharon, "Image denoising via sparse and redundant representations over learned
    dictionaries", 2006.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> noisy = np.random.default_rng(0).normal(100, 10, (64, 64))
    >>> bool(spdict.denoise(noisy).std() < 2)
    True
    """
    pixels, layout = read_pixels(image, channel_axis)
    checks.finite("image", pixels)
    groups = checks.flag("second_stage", second_stage)
    stage = SparseStage(
        iteration_count(iter, D, GUIDE_ITERATIONS if groups else PLAIN_ITERATIONS),
        None if gain is None else checks.positive("gain", gain),
        None if noisy_weight is None else checks.number("noisy_weight", noisy_weight),
        checks.integer("training_patches", training_patches, 1),
        checks.choice("rule", rule, ("forward", "classical")),
        checks.flag("exact", exact),
        np.random.default_rng(checks.seed(seed)),
        thread_count(numThreads),
        checks.flag("verbose", verbose),
    )
    with_dictionary = checks.flag("return_dictionary", return_dictionary)
    stats = ChannelStatistics.of(pixels)
    sigmas = _sigmas(sigma, pixels, stats, stage.verbose)
    # A channel that is constant or has no noise takes no part, and is returned as it is.
    active = np.flatnonzero((stats.contrast > 0) & (stats.contrast / ROUNDING_CONTRAST < sigmas))
    noisy = NoisyImage(pixels, active, stats, sigmas, layout.channels <= MOST_COLOURS)
    atoms, shape, atom_rows = _atoms_for(noisy, D, K, patch_size)

    clean = np.empty_like(pixels)
    for rows in row_blocks(pixels):  # Ctrl-C can act between the blocks
        clean[rows] = pixels[rows]
    with SerialBlas():
        if active.size:
            atoms = _restore(clean, noisy, atoms, shape, stage, groups)
        for channel in noisy.in_other_units:
            alone = NoisyImage(pixels, channel[None], stats, sigmas, rescales=False)
            cosines = starting_atoms(None, None, None, shape, alone.shape, alone.dtype)[0]
            _restore(clean, alone, cosines, shape, stage, groups)
    clean = layout.result_like(image, clean)
    if not with_dictionary:
        return clean
    dictionary = np.zeros((len(atom_rows), atoms.shape[1]), checks.precision(pixels), order="F")
    dictionary[atom_rows] = atoms
    return clean, dictionary
