"""Pictures of a dictionary, as the K-SVD toolboxes arrange them. Nothing is drawn."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._base.types import Array, MatrixLike
from spdict.matlab._structs import finite_matrix, option, whole_numbers

_SHOWDICT_OPTIONS = "lines", "whitelines", "linewidth", "highcontrast"


def _stretched(values: Array, axis: int | None = None) -> Array:
    """Map the least value to 0 and the largest to 1. Equal values become 0."""
    floats = values.astype(checks.precision(values))
    spread = np.ptp(floats, axis=axis)
    stretched: Array = (floats - floats.min(axis=axis)) / np.where(spread > 0, spread, 1)
    return stretched


def imnormalize(x: ArrayLike) -> Array:
    """Stretch the values of an image linearly, so that they span the range from 0 to 1.

    The MATLAB call is ``y = imnormalize(x)``.

    Parameters
    ----------
    x : array
        The image. All its channels are stretched in the same way.

    Returns
    -------
    array
        The stretched image, with the shape of x. A constant image becomes zero.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.imnormalize([2, 3, 6])
    array([0.  , 0.25, 1.  ])
    """
    values = checks.real_array("x", x)
    checks.finite("x", values.ravel())
    return _stretched(values) if values.size else values.astype(checks.precision(values))


def _style(options: tuple[Any, ...]) -> tuple[set[str], int]:
    """Return the flags of `showdict`, and the width of its lines."""
    flags, width, remaining = set(), 1, iter(options)
    for item in remaining:
        flags.add(name := option("an option", item, _SHOWDICT_OPTIONS))
        if name == "linewidth":
            width = checks.integer("linewidth", next(remaining, None))
    return flags, width if flags & {"lines", "whitelines"} else 0


def showdict(D: MatrixLike, sz: ArrayLike, n: int, m: int, *options: str | int) -> Array:
    """Arrange the first atoms of a dictionary row by row in one image.

    The MATLAB call is ``x = showdict(D, sz, n, m, ...)``. Here nothing is drawn.

    Parameters
    ----------
    D : array of shape (pixels per patch, K), or Dictionary
        The atoms, one per column. Each is a patch in column-major order.
    sz : int or (int, int)
        The height and the width of a patch.
    n : int
        The number of rows of patches.
    m : int
        The number of columns of patches.
    *options : tuple
        "lines" draws black lines around the atoms, and "whitelines" white ones. "linewidth",
        followed by a number, sets their width in pixels, which is 1 by default. "highcontrast"
        stretches each atom on its own, instead of all the atoms together.

    Returns
    -------
    array of shape (height, width)
        The image, with values from 0 to 1.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.showdict(matlab.odct2dict(8, 256), [8, 8], 16, 16, "lines", "highcontrast").shape
    (145, 145)
    """
    shape, (flags, line) = whole_numbers("sz", sz, 2), _style(options)
    rows, columns = checks.integer("n", n, 1), checks.integer("m", m, 1)
    atoms = checks.finite_atoms("D", D, math.prod(shape), "a patch")[:, : rows * columns]
    atoms = _stretched(atoms, 0 if "highcontrast" in flags else None)
    height, width = shape[0] + line, shape[1] + line
    size = rows * height + line, columns * width + line
    image = np.full(size, "whitelines" in flags, atoms.dtype)
    for number, atom in enumerate(atoms.T):
        top, left = number // columns * height + line, number % columns * width + line
        image[top : top + shape[0], left : left + shape[1]] = atom.reshape(shape, order="F")
    return image


def displayDictionaryElementsAsImage(
    D: MatrixLike, numRows: int, numCols: int, X: int = 8, Y: int = 8, sortVarFlag: bool = False
) -> Array:
    """Arrange the atoms in one grey image, with lines between them and each at full contrast.

    The MATLAB call is ``I = displayDictionaryElementsAsImage(D, numRows, numCols, X, Y)``. Here
    nothing is drawn.

    Parameters
    ----------
    D : array of shape (X * Y, K), or Dictionary
        The atoms, one per column. Each is a patch in column-major order.
    numRows : int
        The number of rows of patches.
    numCols : int
        The number of columns of patches.
    X : int, default=8
        The height of a patch.
    Y : int, default=8
        The width of a patch.
    sortVarFlag : bool, default=False
        Whether to order the atoms by increasing variance.

    Returns
    -------
    array of shape (height, width)
        The image, with values from 0 to 1.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.displayDictionaryElementsAsImage(matlab.odct2dict(8, 256), 16, 16).shape
    (145, 145)
    """
    atoms = finite_matrix("D", D)
    if checks.flag("sortVarFlag", sortVarFlag):
        atoms = atoms[:, np.argsort(atoms.var(axis=0), kind="stable")]
    shape = checks.integer("X", X, 1), checks.integer("Y", Y, 1)
    counts = checks.integer("numRows", numRows, 1), checks.integer("numCols", numCols, 1)
    return showdict(atoms, shape, *counts, "lines", "highcontrast")
