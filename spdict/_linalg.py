"""SPAMS's small helpers, in NumPy and SciPy."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy import sparse

from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.scales import ordinary_limit
from spdict._base.types import Array, MatrixLike

SYMMETRY_TOLERANCE = 1e-5  # relative; it admits matrices that were computed in float32
ROUNDING_POWER = 2 / 3  # a computed matrix is expected to keep two thirds of its digits
STEPS_PER_UNKNOWN = 100  # in exact arithmetic 1 is enough, but rounding slows conjugate gradients


def _floats(**given: object) -> list[Any]:
    """Return finite matrices in a common precision. Sparse ones stay sparse."""
    matrices = [checks.signals(name, value) for name, value in given.items()]
    for name, matrix in zip(given, matrices, strict=True):
        checks.finite(name, matrix)
    return [matrix.astype(checks.precision(*matrices), copy=False) for matrix in matrices]


def _vector(name: str, value: object) -> Array:
    """Return a vector, a row or a column as a matrix with one column."""
    array = checks.real_array(name, value)
    checks.require(
        array.squeeze().ndim <= 1, f"{name} must be a vector, not of shape {array.shape}"
    )
    return array.reshape(-1, 1)


def _require_symmetric(matrix: Any) -> None:
    """Check each pair of entries on its own scale, which no other row can change.

    That scale is |A[i, j]| + sqrt(|A[i, i] A[j, j]|). In a block of zeros it vanishes, so the
    rounding errors of the smaller of the two rows are also allowed for.
    """
    message = "A must be square and symmetric"
    checks.require(matrix.shape[0] == matrix.shape[1], message)
    gaps = sparse.coo_array(matrix - matrix.T)
    if not gaps.nnz:
        return
    i, j, sizes = gaps.row, gaps.col, abs(matrix)
    roots, peaks = np.sqrt(sizes.diagonal()), _vector("A", sizes.max(axis=1))[:, 0]
    slack = SYMMETRY_TOLERANCE * (np.ravel(sizes[i, j]) + roots[i] * roots[j])
    slack += np.finfo(matrix.dtype).eps ** ROUNDING_POWER * np.minimum(peaks[i], peaks[j])
    checks.require(np.all(abs(gaps.data) <= slack), message)


def mult(X: MatrixLike, Y: MatrixLike, transX: bool = False, transY: bool = False) -> Array:
    """Multiply two matrices, either of which may be transposed first.

    Parameters
    ----------
    X : array or sparse matrix
        The left factor.
    Y : array or sparse matrix
        The right factor.
    transX : bool, default=False
        Whether to use ``X.T`` in place of X.
    transY : bool, default=False
        Whether to use ``Y.T`` in place of Y.

    Returns
    -------
    array
        The product, which is dense even if the factors are sparse.

    Examples
    --------
    >>> import spdict
    >>> spdict.mult([[1, 2]], [[3, 4]], transY=True)
    array([[11.]])
    """
    left, right = _floats(X=X, Y=Y)
    left = left.T if checks.flag("transX", transX) else left
    right = right.T if checks.flag("transY", transY) else right
    checks.require(
        left.shape[1] == right.shape[0], f"cannot multiply shapes {left.shape} and {right.shape}"
    )
    result: Array = (right.T @ left.T).T
    return checks.matrix("the product", result) if sparse.issparse(result) else result


def calcXY(X: MatrixLike, Y: MatrixLike) -> Array:
    """Compute ``X @ Y``.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, k)
        The left factor.
    Y : array or sparse matrix of shape (k, n)
        The right factor.

    Returns
    -------
    array of shape (m, n)
        The product, which is dense even if the factors are sparse.

    Examples
    --------
    >>> import spdict
    >>> spdict.calcXY([[1, 2]], [[3], [4]])
    array([[11.]])
    """
    return mult(X, Y)


def calcXYt(X: MatrixLike, Y: MatrixLike) -> Array:
    """Compute ``X @ Y.T``.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, k)
        The left factor.
    Y : array or sparse matrix of shape (n, k)
        The transpose of the right factor.

    Returns
    -------
    array of shape (m, n)
        The product, which is dense even if the factors are sparse.

    Examples
    --------
    >>> import spdict
    >>> spdict.calcXYt([[1, 2]], [[3, 4]])
    array([[11.]])
    """
    return mult(X, Y, transY=True)


def calcXtY(X: MatrixLike, Y: MatrixLike) -> Array:
    """Compute ``X.T @ Y``.

    Parameters
    ----------
    X : array or sparse matrix of shape (k, m)
        The transpose of the left factor.
    Y : array or sparse matrix of shape (k, n)
        The right factor.

    Returns
    -------
    array of shape (m, n)
        The product, which is dense even if the factors are sparse.

    Examples
    --------
    >>> import spdict
    >>> spdict.calcXtY([[1], [2]], [[3], [4]])
    array([[11.]])
    """
    return mult(X, Y, transX=True)


def calcXAt(X: MatrixLike, A: MatrixLike) -> Array:
    """Compute ``X @ A.T``, where A is usually sparse.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, k)
        The left factor.
    A : array or sparse matrix of shape (n, k)
        The transpose of the right factor.

    Returns
    -------
    array of shape (m, n)
        The product, which is dense even if the factors are sparse.

    Examples
    --------
    >>> import spdict
    >>> spdict.calcXAt([[1, 2]], [[0, 3]])
    array([[6.]])
    """
    left, right = _floats(X=X, A=A)
    return mult(left, right, transY=True)


def calcAAt(A: MatrixLike) -> Array:
    """Compute ``A @ A.T``, where A is usually sparse.

    Parameters
    ----------
    A : array or sparse matrix of shape (m, n)
        The matrix, such as the codes of n signals.

    Returns
    -------
    array of shape (m, m)
        The product, as a dense array.

    Examples
    --------
    >>> import spdict
    >>> spdict.calcAAt([[1, 2]])
    array([[5.]])
    """
    (matrix,) = _floats(A=A)
    return mult(matrix, matrix, transY=True)


def sort(X: ArrayLike, mode: bool = True) -> Array:
    """Sort a vector.

    Parameters
    ----------
    X : array of shape (n,), (n, 1) or (1, n)
        The values, which must be finite.
    mode : bool, default=True
        True sorts in increasing order, and False in decreasing order.

    Returns
    -------
    array
        The sorted values, as floats, with the shape of X.

    Examples
    --------
    >>> import spdict
    >>> spdict.sort([2.0, 3.0, 1.0], mode=False)
    array([3., 2., 1.])
    """
    values = checks.real_array("X", X)
    checks.require(values.squeeze().ndim <= 1, f"X must be a vector, not of shape {values.shape}")
    checks.finite("X", values.ravel())
    rising = np.sort(values.astype(checks.precision(values)), axis=None)
    return (rising if checks.flag("mode", mode) else rising[::-1].copy()).reshape(values.shape)


def normalize(A: MatrixLike) -> Array:
    """Scale each column of a matrix to unit Euclidean norm.

    Parameters
    ----------
    A : array or sparse matrix of shape (m, n)
        The matrix. A vector is one column.

    Returns
    -------
    array
        The scaled copy, with the shape of A. Columns of zeros stay zero.

    Examples
    --------
    >>> import spdict
    >>> spdict.normalize([[3], [4]]).ravel()
    array([0.6, 0.8])
    """
    given = checks.real_array("A", A)
    (columns,) = _floats(A=given)
    return unit_columns(columns, columns.dtype).reshape(given.shape, order="F")


def invSym(A: MatrixLike) -> Array:
    """Invert a symmetric matrix.

    Parameters
    ----------
    A : array or sparse matrix of shape (n, n)
        The matrix, which must be symmetric and not singular.

    Returns
    -------
    array of shape (n, n)
        The inverse of A.

    Examples
    --------
    >>> import spdict
    >>> spdict.invSym([[4]])
    array([[0.25]])
    """
    (matrix,) = _floats(A=checks.matrix("A", A))
    _require_symmetric(matrix)
    return np.asfortranarray(scipy.linalg.inv(matrix))


def conjGrad(
    A: MatrixLike,
    b: ArrayLike,
    x0: ArrayLike | None = None,
    tol: float = 1e-10,
    itermax: int | None = None,
) -> Array:
    """Solve ``A @ x = b`` by conjugate gradients.

    Parameters
    ----------
    A : array or sparse matrix of shape (n, n)
        The matrix, which must be symmetric and positive definite.
    b : array of shape (n,)
        The right-hand side.
    x0 : array of shape (n,), default=None
        The starting point. By default, zero.
    tol : float, default=1e-10
        The method stops when ``|A @ x - b|^2 <= tol * |b|^2``. Extreme entries of b are clipped in
        ``|b|``, so that they cannot hide the errors in the other entries.
    itermax : int, default=None
        The largest number of steps. If it is left out and `tol` cannot be met, a ValueError is
        raised.

    Returns
    -------
    array of shape (n,)
        The solution.

    Examples
    --------
    >>> import spdict
    >>> spdict.conjGrad([[2, 0], [0, 4]], [1, 1])
    array([0.5 , 0.25])
    """
    from scipy.sparse.linalg import cg  # slow to import

    matrix, right = _floats(A=A, b=_vector("b", b))
    _require_symmetric(matrix)
    size = matrix.shape[0]
    checks.require(len(right) == size, f"b must have {size} entries, not {len(right)}")
    # A power of two brings b near 1 without rounding, so that squared norms stay in range.
    exponent = int(np.frexp(abs(right).max())[1])
    right, start = np.ldexp(right[:, 0], -exponent), None
    if x0 is not None:
        (given,) = _floats(x0=checks.shaped("x0", _vector("x0", x0), (size, 1), "like b"))
        start = np.ldexp(given[:, 0], -exponent).astype(right.dtype)
    clipped = np.minimum(abs(right), ordinary_limit(abs(right)))
    reference = max(float(np.linalg.norm(clipped)), float(np.finfo(right.dtype).eps))
    bound = math.sqrt(checks.number("tol", tol)) * reference
    steps = STEPS_PER_UNKNOWN * size if itermax is None else checks.integer("itermax", itermax, 1)
    with np.errstate(all="ignore"):  # a breakdown is reported below
        scaled, failed = cg(matrix, right, start, rtol=0, atol=bound, maxiter=steps)
        solution: Array = np.ldexp(scaled, exponent)
    checks.require(
        np.isfinite(solution).all() and not (failed and itermax is None),
        "no solution met tol: is A positive definite?",
    )
    return solution


def bayer(X: ArrayLike, offset: Literal[0, 1, 2, 3]) -> Array:
    """Set to zero the entries of an RGB patch that a Bayer filter does not measure.

    Parameters
    ----------
    X : array of shape (3 * e**2,)
        A patch of e x e pixels: its red, green and blue planes, one after another.
    offset : {0, 1, 2, 3}
        The position of the pattern. In a flattened cell of 2 x 2 pixels, these values put red at
        index 0, 2, 1 and 3 respectively. Blue is diagonally opposite to red.

    Returns
    -------
    array
        A copy of X with one colour kept per pixel.

    Examples
    --------
    >>> import spdict
    >>> spdict.bayer([1.0] * 12, 0).nonzero()[0]
    array([ 0,  5,  6, 11])
    """
    given = checks.real_array("X", X)
    (patch,) = _floats(X=given.ravel())
    side = math.isqrt(len(patch) // 3)
    checks.require(3 * side**2 == len(patch), f"X has {len(patch)} entries: not a square RGB patch")
    red = (0, 2, 1, 3)[checks.integer("offset", offset, 0, 3)]
    cell = (np.arange(side)[:, None] % 2 * 2 + np.arange(side) % 2).ravel()
    kept = np.concatenate([cell == red, (cell != red) & (cell != 3 - red), cell == 3 - red])
    return np.where(kept, patch[:, 0], 0).reshape(given.shape)
