"""Pictures of a dictionary."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._base.scales import ordinary_limit
from spdict._base.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _square_patch(rows: int) -> tuple[int, int]:
    """Return the side and the number of channels of a square patch with this many entries."""
    for channels in (1, 3):
        if rows and (side := math.isqrt(rows // channels)) ** 2 * channels == rows:
            return side, channels
    raise ValueError(f"D has {rows} rows, which is not a square patch of one or three channels")


def _finite_atoms(D: ArrayLike) -> Array:
    atoms = checks.matrix("D", D)
    return checks.finite_atoms("D", atoms, len(atoms)).astype(checks.precision(atoms))


def _tiled(atoms: Array) -> Array:
    """Arrange the atoms row by row in a square, with black lines between them."""
    side, channels = _square_patch(len(atoms))
    across = math.isqrt(atoms.shape[1] - 1) + 1
    tiles = np.zeros((across**2, side + 1, side + 1, channels), atoms.dtype)
    tiles[: atoms.shape[1], 1:, 1:] = np.moveaxis(
        atoms.reshape((side, side, channels, -1), order="F"), 3, 0
    )
    rows = tiles.reshape(across, across, side + 1, side + 1, channels).swapaxes(1, 2)
    return np.pad(rows.reshape(across * (side + 1), -1, channels), [(0, 1), (0, 1), (0, 0)])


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
    atoms = _finite_atoms(D)
    distances = abs(atoms - np.median(atoms))
    ordinary = atoms[distances <= ordinary_limit(distances.max(axis=0))]
    unit = abs(ordinary).max() or 1  # keeps the squares in range
    mean, spread = unit * (ordinary / unit).mean(), unit * (ordinary / unit).std()
    max_distance = checks.positive("deviations", deviations) * spread
    atoms = atoms.clip(
        max(mean - max_distance, ordinary.min()), min(mean + max_distance, ordinary.max())
    )
    return _tiled((atoms - atoms.min()) / (np.ptp(atoms) or 1))


def plot_atoms(D: ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw square atoms with Matplotlib.

    Each atom is scaled to full contrast on its own, and zero appears as middle grey.

    Parameters
    ----------
    D : array of shape (e**2, K) or (3 * e**2, K), or Dictionary
        The atoms, one per column. Each is a grey or an RGB patch of e x e pixels.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, the current axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import spdict
    >>> from matplotlib.figure import Figure
    >>> len(spdict.plot_atoms(spdict.overcomplete_dct(8, 64), Figure().subplots()).images)
    1
    """
    if ax is None:
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError("plot_atoms needs Matplotlib: pip install matplotlib") from error
        ax = pyplot.gca()
    atoms = _finite_atoms(D)
    peaks = abs(atoms).max(axis=0)
    mosaic = _tiled(0.5 + 0.5 * atoms / np.where(peaks > 0, peaks, 1))
    ax.imshow(mosaic, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    ax.set_axis_off()
    return ax
