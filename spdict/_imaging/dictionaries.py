"""Standard dictionaries for square patches."""

from __future__ import annotations

import math

import numpy as np

from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.types import Array


def cosine_basis(size: int) -> Array:
    """The orthonormal DCT, one frequency a column."""
    waves = np.cos(np.outer(np.arange(size) + 0.5, np.arange(size)) * np.pi / size)
    return unit_columns(waves, checks.FLOAT64)


def cosines(size: int, count: int) -> Array:
    """A constant, then ever faster waves of mean zero."""
    waves = np.cos(np.outer(np.arange(size), np.arange(count)) * np.pi / count)
    if size > 1:
        waves[:, 1:] -= waves[:, 1:].mean(axis=0)
    return waves


def _lowest_cosines(size: int, count: int) -> Array:
    across = math.isqrt(count - 1) + 1
    waves = cosines(size, across)
    frequencies = np.hypot(*np.indices((across, across))).ravel()
    return np.kron(waves, waves)[:, np.sort(np.argsort(frequencies, kind="stable")[:count])]


def overcomplete_dct(size: int, K: int, channels: int = 1) -> Array:
    """Products of two cosines, of unit norm, as in Elad and Aharon's denoising.

    Parameters
    ----------
    size : int
        The side of a patch.
    K : int
        The number of atoms. The first is constant. If K is no square, the highest frequencies
        are left out.
    channels : int
        With several, most atoms are grey, and up to ``size**2`` serve each difference of colours.

    Returns
    -------
    D : (size**2 * channels, K) array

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
    """Products of two Haar wavelets, at every scale and cyclic shift, of unit norm.

    Parameters
    ----------
    size : int
        The side of a patch: a power of two.

    Returns
    -------
    D : (size**2, K) array
        The first atom is constant.

    Examples
    --------
    >>> import spdict
    >>> spdict.overcomplete_haar(8).shape
    (64, 441)
    """
    size = checks.integer("size", size, 1)
    checks.require(size.bit_count() == 1, f"size must be a power of two, not {size}")
    wavelets = [np.ones(size)]
    for half in (size >> level for level in range(1, size.bit_length())):
        wavelet = np.repeat([1.0, -1.0, 0.0], [half, half, size - 2 * half])
        # The widest one is its own negative after half a turn.
        wavelets += [np.roll(wavelet, shift) for shift in range(half if 2 * half == size else size)]
    return unit_columns(np.kron(wavelets, wavelets).T, checks.FLOAT64)
