"""Standard dictionaries for patches."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.types import Array
from spdict._imaging.layout import Shape, per_axis


def cosine_basis(size: int) -> Array:
    """Return the orthonormal DCT basis, with one frequency per column."""
    waves = np.cos(np.outer(np.arange(size) + 0.5, np.arange(size)) * np.pi / size)
    return unit_columns(waves, checks.FLOAT64)


def cosines(size: int, count: int) -> Array:
    """Return a constant column, and then cosines of mean zero and rising frequency."""
    waves = np.cos(np.outer(np.arange(size), np.arange(count)) * np.pi / count)
    if size > 1:
        waves[:, 1:] -= waves[:, 1:].mean(axis=0)
    return waves


def _frequency_counts(shape: Shape, count: int) -> Shape:
    """Return how many cosines each axis needs for `count` products, in proportion to its side."""
    longest = max(shape)
    along_longest = 1
    while True:
        counts = tuple(-(-along_longest * side // longest) if side > 1 else 1 for side in shape)
        if math.prod(counts) >= count:
            return counts
        along_longest += 1


def _lowest_cosines(shape: Shape, count: int) -> Array:
    """Return the `count` products of one cosine per axis that have the lowest frequencies."""
    if max(shape) == 1:
        return np.ones((1, count))
    counts = _frequency_counts(shape, count)
    indices = np.array(np.unravel_index(np.arange(math.prod(counts)), counts, order="F"))
    frequencies = np.square(indices.T * (math.lcm(*counts) / np.array(counts))).sum(axis=1)
    # `side` evenly spaced frequencies per axis form a basis, which is kept whole if there is room.
    in_basis = [
        np.isin(numbers, np.rint(np.arange(side) * waves / side))
        for side, waves, numbers in zip(shape, counts, indices, strict=True)
    ]
    is_spare = ~np.all(in_basis, axis=0) & (count >= math.prod(shape))
    chosen = indices[:, np.sort(np.lexsort((frequencies, is_spare))[:count])]
    atoms = np.ones((1, count))
    for side, waves, numbers in zip(shape, counts, chosen, strict=True):
        atoms = (cosines(side, waves)[:, None, numbers] * atoms).reshape(-1, count)
    return atoms


def overcomplete_dct(size: int | Sequence[int], K: int, channels: int = 1) -> Array:
    """Return a dictionary of cosines for the patches of a signal, an image or a volume.

    Each atom is a product of one cosine per axis, as in the denoising method of Elad and Aharon
    (2006). The atoms span all patches if there are at least as many atoms as entries in a patch.

    Parameters
    ----------
    size : int or sequence of int
        The side of a square patch, or one side per spatial axis: ``(32,)`` for a signal, and
        ``(4, 4, 4)`` for a volume.
    K : int
        The number of atoms. If they do not fill a grid of frequencies, as 256 = 16 x 16 do, the
        highest frequencies are left out.
    channels : int, default=1
        The number of colour channels. With several, each difference between colours gets up to one
        atom per pixel of a patch, and the other atoms are grey.

    Returns
    -------
    array of shape (pixels per patch * channels, K)
        The atoms, of unit norm. The first is constant.

    Examples
    --------
    >>> import spdict
    >>> spdict.overcomplete_dct(8, 256).shape
    (64, 256)
    """
    sides = checks.real_array("size", size)
    is_one_number = sides.size == 1 and sides.ndim != 1  # MATLAB's numbers are 1 x 1 matrices
    shape = per_axis("size", sides, 2 if is_one_number else max(sides.size, 1))
    count, pixels = checks.integer("K", K, 1, checks.MOST_ATOMS), math.prod(shape)
    channels = checks.integer("channels", channels, 1)
    colours = cosine_basis(channels)
    each = pixels if count >= pixels * channels else count // (2 * channels)
    counts = [count - each * (channels - 1)] + [each] * (channels - 1)
    parts = [np.kron(colours[:, [c]], _lowest_cosines(shape, n)) for c, n in enumerate(counts) if n]
    return unit_columns(np.hstack(parts), checks.FLOAT64)


def overcomplete_haar(size: int) -> Array:
    """Return a dictionary of two-dimensional Haar wavelets for square patches.

    Each atom is a product of two Haar wavelets. Every scale and every cyclic shift is included.

    Parameters
    ----------
    size : int
        The side of a patch, in pixels. It must be a power of two.

    Returns
    -------
    array of shape (size**2, K)
        The atoms, of unit norm. The first is constant.

    Examples
    --------
    >>> import spdict
    >>> spdict.overcomplete_haar(8).shape
    (64, 441)
    """
    size = checks.integer("size", size, 1)
    checks.require(size.bit_count() == 1, f"size must be a power of two, not {size}")
    wavelets = [np.ones(size)]
    for half in (size >> scale for scale in range(1, size.bit_length())):
        wavelet = np.repeat([1.0, -1.0, 0.0], [half, half, size - 2 * half])
        # Shifting the widest wavelet by half its length only changes its sign.
        wavelets += [np.roll(wavelet, shift) for shift in range(half if 2 * half == size else size)]
    return unit_columns(np.kron(wavelets, wavelets).T, checks.FLOAT64)
