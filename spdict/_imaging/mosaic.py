"""The atoms of a dictionary, arranged in one image."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._base.scales import ordinary_limit
from spdict._base.types import Array


def square_patch(rows: int) -> tuple[int, int]:
    """Return the side and the channels of a grey or RGB square with this many entries, or zeros."""
    for channels in (1, 3):
        if (side := math.isqrt(rows // channels)) ** 2 * channels == rows:
            return side, channels
    return 0, 0


def finite_atoms(D: ArrayLike) -> Array:
    atoms = checks.matrix("D", D)
    return checks.finite_atoms("D", atoms, len(atoms)).astype(checks.precision(atoms))


def tiled(pictures: Array, down: int, across: int, line: float = 0.0) -> Array:
    """Arrange pictures of shape (height, width, channels, count) row by row, between lines."""
    height, width, channels, count = pictures.shape
    cells = np.full((down * across, height + 1, width + 1, channels), line, pictures.dtype)
    cells[:count, 1:, 1:] = np.moveaxis(pictures, 3, 0)
    rows = cells.reshape(down, across, height + 1, width + 1, channels).swapaxes(1, 2)
    image = rows.reshape(down * (height + 1), -1, channels)
    return np.pad(image, [(0, 1), (0, 1), (0, 0)], constant_values=line)


def displayPatches(D: ArrayLike, *, deviations: float = 4.5) -> Array:
    """Arrange square atoms row by row in one image, as SPAMS does.

    Nothing is drawn: `plot_atoms` does that. All the atoms have the same grey scale. Values that
    are extreme compared with the peaks of the other atoms do not affect that scale, and appear
    black or white.

    Parameters
    ----------
    D : array of shape (e**2, K) or (3 * e**2, K), or Dictionary
        The atoms, one per column. Each is a grey or an RGB patch of e x e pixels.
    deviations : float, default=4.5
        Values are clipped at this many standard deviations from their mean.

    Returns
    -------
    array of shape (s, s, 1) or (s, s, 3)
        The image, with values from 0 to 1. Its side is ``s = (e + 1) * ceil(sqrt(K)) + 1``.

    Examples
    --------
    >>> import spdict
    >>> spdict.displayPatches(spdict.overcomplete_dct(8, 256)).shape
    (145, 145, 1)
    """
    atoms = finite_atoms(D)
    side, channels = square_patch(len(atoms))
    checks.require(
        side, f"D has {len(atoms)} rows, which is not a square patch of one or three channels"
    )
    distances = abs(atoms - np.median(atoms))
    ordinary = atoms[distances <= ordinary_limit(distances.max(axis=0))]
    unit = abs(ordinary).max() or 1  # keeps the squares in range
    mean, spread = unit * (ordinary / unit).mean(), unit * (ordinary / unit).std()
    max_distance = checks.positive("deviations", deviations) * spread
    atoms = atoms.clip(
        max(mean - max_distance, ordinary.min()), min(mean + max_distance, ordinary.max())
    )
    atoms = (atoms - atoms.min()) / (np.ptp(atoms) or 1)
    across = math.isqrt(atoms.shape[1] - 1) + 1
    return tiled(atoms.reshape((side, side, channels, -1), order="F"), across, across)
