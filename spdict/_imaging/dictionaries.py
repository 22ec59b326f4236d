"""Standard dictionaries for square patches."""

from __future__ import annotations

import math

import numpy as np

from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.types import Array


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


def _lowest_cosines(size: int, count: int) -> Array:
    """Return the `count` products of two cosines that have the lowest frequencies."""
    across = math.isqrt(count - 1) + 1
    waves = cosines(size, across)
    frequencies = np.hypot(*np.indices((across, across))).ravel()
    return np.kron(waves, waves)[:, np.sort(np.argsort(frequencies, kind="stable")[:count])]


def overcomplete_dct(size: int, K: int, channels: int = 1) -> Array:
    """Return a dictionary of two-dimensional cosines for square patches.

    Each atom is a product of two cosines, as in the denoising method of Elad and Aharon (2006).

    Parameters
    ----------
    size : int
        The side of a patch, in pixels.
    K : int
        The number of atoms. If it is not a square number, the highest frequencies are left out.
    channels : int, default=1
        The number of colour channels. With several, most atoms are grey, and each difference
        between colours gets up to ``size**2`` atoms.

    Returns
    -------
    array of shape (size**2 * channels, K)
        The atoms, of unit norm. The first is constant.

    Examples
    --------
    >>> import spdict
    >>> spdict.overcomplete_dct(8, 256).shape
    (64, 256)
    """
    size, count = checks.integer("size", size, 1), checks.integer("K", K, 1, checks.MOST_ATOMS)
    channels = checks.integer("channels", channels, 1)
    colours = cosine_basis(channels)
    each = min(size**2, count // (2 * channels))
    counts = [count - each * (channels - 1)] + [each] * (channels - 1)
    parts = [np.kron(colours[:, [c]], _lowest_cosines(size, n)) for c, n in enumerate(counts) if n]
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
