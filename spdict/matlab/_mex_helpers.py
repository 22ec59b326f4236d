"""SPAMS's small helpers."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

import spdict
from spdict._base import checks
from spdict._base.types import Array, MatrixLike
from spdict.matlab._structs import fields


def displayPatches(D: ArrayLike) -> Array:
    """Arrange square atoms in one image, clipped at 3.5 standard deviations.

    The MATLAB call is ``displayPatches(D)``. Here nothing is drawn.

    Parameters
    ----------
    D : array of shape (m, p), or Dictionary
        The atoms, one per column. Each is a square grey or RGB patch.

    Returns
    -------
    array of shape (s, s, 1) or (s, s, 3)
        The image, with values from 0 to 1, as from `spdict.displayPatches`.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.displayPatches(np.eye(4)).shape
    (7, 7, 1)
    """
    return spdict.displayPatches(D, deviations=3.5)


def mexConjGrad(A: MatrixLike, b: ArrayLike, *rest: Any) -> Array:
    """Solve ``A @ x = b`` by conjugate gradients.

    The MATLAB call is ``x = mexConjGrad(A, b, x0, tol, itermax)``.

    Parameters
    ----------
    A : array or sparse matrix of shape (n, n)
        The matrix, which must be symmetric and positive definite.
    b : array of shape (n,)
        The right-hand side.
    *rest : tuple
        Optionally the starting point, the tolerance and the largest number of steps, in that order.
        An empty one keeps its default. See `spdict.conjGrad`.

    Returns
    -------
    array of shape (n, 1)
        The solution, as a column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexConjGrad(2 * np.eye(2), [1, 2]).ravel()
    array([0.5, 1. ])
    """
    checks.require(len(rest) <= 3, "call mexConjGrad(A, b, x0, tol, itermax)")
    given = fields("arguments", dict(zip(("x0", "tol", "itermax"), rest, strict=False)))
    return spdict.conjGrad(A, b, **given)[:, None]


mexBayer = spdict.bayer
mexCalcAAt = spdict.calcAAt
mexCalcXAt = spdict.calcXAt
mexCalcXtY = spdict.calcXtY
mexCalcXY = spdict.calcXY
mexCalcXYt = spdict.calcXYt
mexInvSym = spdict.invSym
mexNormalize = spdict.normalize
mexSort = spdict.sort
