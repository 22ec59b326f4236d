"""ksvdbox's helpers that build, normalise and compare dictionaries."""

from __future__ import annotations

import bisect
import functools
import math
from typing import Literal, cast, overload

import numpy as np
from numpy.typing import ArrayLike

import spdict
from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.types import Array, MatrixLike
from spdict._imaging.dictionaries import cosines
from spdict.matlab._structs import finite_matrix, outputs, whole_numbers


def _atoms_per_axis(sides: tuple[int, ...], total: int) -> list[int]:
    """Round up side * (total / prod(sides))**(1/p). Integers keep a whole root exact.

    An axis of length one does not count, because all its cosines are the same.
    """
    p, volume = sum(side > 1 for side in sides), math.prod(sides)

    def rounded_up(side: int) -> int:
        return bisect.bisect_left(range(total * side), total * side**p, key=lambda k: k**p * volume)

    return [rounded_up(side) if side > 1 else 1 for side in sides]


def odctndict(n: ArrayLike, L: ArrayLike, p: int | None = None) -> Array:
    """Return an overcomplete DCT dictionary for blocks with any number of dimensions.

    The MATLAB call is ``D = odctndict(n, L, p)``. Each atom is a product of the atoms of `odctdict`
    along the axes, stored in column-major order.

    Parameters
    ----------
    n : int or array of int
        The size of a block along each axis, or one size for all the axes.
    L : int or array of int
        The number of atoms along each axis, or their total number. A total is divided among the
        axes in proportion to `n`, and each part is rounded up, so there may be more than L atoms.
    p : int, default=None
        The number of dimensions. By default, it is the length of `n`.

    Returns
    -------
    array of shape (entries per block, at least L)
        The atoms, of unit norm. The first is constant.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.odctndict(4, 100, 3).shape
    (64, 125)
    """
    sides = whole_numbers("n", n, None if p is None else checks.integer("p", p, 1))
    counts = list(whole_numbers("L", L, len(sides)))
    if np.size(L) == 1:
        counts = _atoms_per_axis(sides, counts[0])
    factors = [cosines(side, count) for side, count in zip(sides, counts, strict=True)]
    return unit_columns(functools.reduce(np.kron, reversed(factors)), checks.FLOAT64)


def odctdict(n: int, L: int) -> Array:
    """Return an overcomplete DCT dictionary for signals of one dimension.

    The MATLAB call is ``D = odctdict(n, L)``. Atom k samples ``cos(pi * k * t / L)`` at
    t = 0, ..., n - 1. Each atom but the first has its mean removed.

    Parameters
    ----------
    n : int
        The length of a signal.
    L : int
        The number of atoms.

    Returns
    -------
    array of shape (n, L)
        The atoms, of unit norm. The first is constant.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.odctdict(8, 16).shape
    (8, 16)
    """
    return odctndict(n, L, 1)


def odct2dict(n: ArrayLike, L: ArrayLike) -> Array:
    """Return an overcomplete DCT dictionary for image patches.

    The MATLAB call is ``D = odct2dict(n, L)``. It is `odctndict` in two dimensions.

    Parameters
    ----------
    n : int or (int, int)
        The side of a square patch, or its height and width.
    L : int or (int, int)
        The total number of atoms, which may be rounded up, or their number along each axis.

    Returns
    -------
    array of shape (pixels per patch, at least L)
        The atoms, of unit norm. The first is constant.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.odct2dict(8, 250).shape
    (64, 256)
    """
    return odctndict(n, L, 2)


def odct3dict(n: ArrayLike, L: ArrayLike) -> Array:
    """Return an overcomplete DCT dictionary for blocks of a volume.

    The MATLAB call is ``D = odct3dict(n, L)``. It is `odctndict` in three dimensions.

    Parameters
    ----------
    n : int or (int, int, int)
        The side of a cubic block, or its size along each axis.
    L : int or (int, int, int)
        The total number of atoms, which may be rounded up, or their number along each axis.

    Returns
    -------
    array of shape (entries per block, at least L)
        The atoms, of unit norm. The first is constant.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.odct3dict(8, 1000).shape
    (512, 1000)
    """
    return odctndict(n, L, 3)


@overload
def dictdist(
    approxD: MatrixLike, D: MatrixLike, epsilon: float = ..., *, nargout: Literal[1] = ...
) -> float: ...
@overload
def dictdist(
    approxD: MatrixLike, D: MatrixLike, epsilon: float = ..., *, nargout: Literal[2]
) -> tuple[float, float]: ...
@overload
def dictdist(
    approxD: MatrixLike, D: MatrixLike, epsilon: float = ..., *, nargout: int
) -> float | tuple[float, float]: ...
def dictdist(
    approxD: MatrixLike, D: MatrixLike, epsilon: float = 0.01, *, nargout: int = 1
) -> float | tuple[float, float]:
    """Measure how well a learned dictionary recovers the true one.

    The MATLAB call is ``[dist, ratio] = dictdist(approxD, D, epsilon)``. The distance of a true
    atom is one minus its largest absolute cosine with a learned atom.

    Parameters
    ----------
    approxD : array of shape (m, K)
        The learned atoms, one per column.
    D : array of shape (m, p)
        The true atoms, one per column.
    epsilon : float, default=0.01
        The distance below which a true atom counts as recovered.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    dist : float
        The mean distance of the true atoms, from 0 to 1.
    ratio : float
        Only if `nargout` is 2. The fraction of the true atoms that are recovered.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.dictdist(-np.eye(2)[:, :1], np.eye(2), nargout=2)
    (0.5, 0.5)
    """
    rows = len(learned := finite_matrix("approxD", approxD))
    learned = unit_columns(checks.atoms("approxD", learned, rows), checks.FLOAT64)
    truth = unit_columns(checks.finite_atoms("D", D, rows, "approxD"), checks.FLOAT64)
    distances = np.maximum(1 - abs(learned.T @ truth).max(axis=0), 0)
    ratio = np.mean(distances < checks.number("epsilon", epsilon))
    results = float(distances.mean()), float(ratio)
    return cast("float | tuple[float, float]", outputs(results, nargout))


normcols = spdict.normalize
