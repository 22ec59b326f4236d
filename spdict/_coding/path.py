"""The lasso for a grid of penalties."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.kronecker import Kronecker, atom_norms
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks, columns
from spdict._base.types import Array, CscMatrix, MatrixLike
from spdict._coding import calls, path_routes
from spdict._coding.coders import Lasso

Matrix = TypeVar("Matrix")

GRID_SIZE = 50  # Over a range of 100, neighbouring penalties then differ by a tenth.
GRID_RANGE = 100  # Below this, the codes of wide problems fit the noise. glmnet stops here too.
ENTRIES_IN_CACHE = 2**16  # The correlations are computed in blocks of about this size,
NARROWEST_BLOCK = 64  # but of enough signals for an efficient product.


class LassoPath(Sequence[Matrix]):
    """The codes that `lasso_path` returns: a sequence with one matrix for each penalty.

    A slice of it is a `LassoPath` too.

    Parameters
    ----------
    codes : iterable of arrays or sparse matrices of shape (p, n)
        The codes for each penalty.
    lambdas : array of shape (n_penalties,)
        The penalties, in the same order.

    Attributes
    ----------
    lambdas : array of shape (n_penalties,)
        The penalties. ``path[k]`` holds the codes for ``path.lambdas[k]``.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.lasso_path([3.0, 1.0], np.eye(2), [2, 1, 0.5])[1:].lambdas
    array([1. , 0.5])
    """

    def __init__(self, codes: Iterable[Matrix], lambdas: Array) -> None:
        self._codes, self.lambdas = list(codes), lambdas

    def __len__(self) -> int:
        return len(self._codes)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Matrix: ...
    @overload
    def __getitem__(self, index: slice) -> LassoPath[Matrix]: ...
    def __getitem__(self, index: int | np.integer[Any] | slice) -> Matrix | LassoPath[Matrix]:
        if isinstance(index, slice):
            return LassoPath(self._codes[index], self.lambdas[index])
        return self._codes[index]

    def __repr__(self) -> str:
        return f"<LassoPath of {len(self)} penalties>"


def _checked_penalties(lambdas: object) -> Array:
    array = np.atleast_1d(checks.real_array("lambdas", lambdas))
    checks.require(
        array.size > 0 and array.squeeze().ndim <= 1,
        f"lambdas must be a sequence of at least one penalty, not of shape {array.shape}",
    )
    return checks.non_negative("lambdas", array.astype(float).ravel())


def _default_penalties(call: calls.Call, positive: bool) -> Array:
    """Return a geometric grid down from the smallest penalty at which all codes are zero.

    Its end is set by the median signal and the median norm of the atoms, so that a few large
    signals or atoms do not keep the codes of all the others at zero.
    """
    signals, atoms = call.inputs.signals, call.dictionary.matrix
    transposed = atoms.T if isinstance(atoms, Kronecker) else None
    norms = atom_norms(atoms) if isinstance(atoms, Kronecker) else columns.norms(atoms)
    width = max(ENTRIES_IN_CACHE // len(norms), NARROWEST_BLOCK)
    top, peaks = 0.0, np.zeros(call.signal_count)
    with np.errstate(all="ignore"):
        inverse_norms = np.where(norms > 0, 1 / norms, 0).astype(atoms.dtype)
        for block in (slice(i, i + width) for i in range(0, len(peaks), width)):
            part = signals[:, block]
            product = part.T @ atoms if transposed is None else (transposed @ part).T
            product = product if isinstance(product, np.ndarray) else product.toarray()
            magnitudes = product if positive else abs(product)
            top = float(np.max(magnitudes, initial=top))
            peaks[block] = (magnitudes * inverse_norms).max(axis=1)
    if not (np.isfinite(top) and np.isfinite(peaks).all()):
        checks.finite("X", signals)
        checks.finite("D", atoms)
        raise ValueError("D.T @ X is too large for its type: rescale X or D")
    if not np.any(peaks > 0):  # every penalty gives zero codes
        return np.geomspace(1, 1 / GRID_RANGE, GRID_SIZE)
    typical = np.median(peaks[peaks > 0]) * np.median(norms[norms > 0])
    return np.geomspace(top, min(typical, top) / GRID_RANGE, GRID_SIZE)


@overload
def lasso_path(X: MatrixLike, D: MatrixLike, lambdas: ArrayLike | None = ..., *,
    lambda2: float = ..., pos: bool = ..., numThreads: int = ...,
    dense: Literal[False] = ...) -> LassoPath[CscMatrix]: ...  # fmt: skip
@overload
def lasso_path(X: MatrixLike, D: MatrixLike, lambdas: ArrayLike | None = ..., *,
    lambda2: float = ..., pos: bool = ..., numThreads: int = ...,
    dense: Literal[True]) -> LassoPath[Array]: ...  # fmt: skip
@overload
def lasso_path(X: MatrixLike, D: MatrixLike, lambdas: ArrayLike | None = ..., *,
    lambda2: float = ..., pos: bool = ..., numThreads: int = ...,
    dense: bool) -> LassoPath[CscMatrix] | LassoPath[Array]: ...  # fmt: skip
def lasso_path(
    X: MatrixLike,
    D: MatrixLike,
    lambdas: ArrayLike | None = None,
    *,
    lambda2: float = 0.0,
    pos: bool = False,
    numThreads: int = -1,
    dense: bool = False,
) -> LassoPath[CscMatrix] | LassoPath[Array]:
    """Find the codes of the lasso or the elastic net for many penalties at once.

    For each column x of X and each value lambda1 in `lambdas`, the code a minimises ``0.5*|x -
    Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2``. The codes are as accurate as those of `lasso`. The
    path of solutions is followed once, from the largest penalty to the smallest, which is much
    faster than one call of `lasso` per penalty.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The signals, one per column. A vector is one signal.
    D : array or sparse matrix of shape (m, p), or Dictionary
        The atoms, one per column, of any norm.
    lambdas : array of shape (n_penalties,), default=None
        The values of lambda1, in any order. All signals share them. By default, 50 values fall
        geometrically from the smallest penalty at which all codes are zero. They end at a hundredth
        of that penalty for the median signal, with all atoms scaled to their median norm.
    lambda2 : float, default=0
        The weight of the ridge term.
    pos : bool, default=False
        Whether the coefficients must be non-negative.
    numThreads : int, default=-1
        The number of threads. -1 uses all that the process may use. The result does not depend on
        it.
    dense : bool, default=False
        Whether to return the codes as arrays instead of sparse matrices.

    Returns
    -------
    LassoPath
        A sequence with one scipy.sparse.csc_matrix of shape (p, n) per penalty, in the order of
        `lambdas`. With `dense`, it holds arrays. Its attribute `lambdas` holds the penalties.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> path = spdict.lasso_path([3.0, 1.0], np.eye(2), [2, 0.5])
    >>> for lambda1, A in zip(path.lambdas, path):
    ...     print(lambda1, A.toarray().ravel())
    2.0 [1. 0.]
    0.5 [2.5 0.5]
    """
    call = calls.with_atoms(X, D)
    coder = Lasso(0.0, checks.number("lambda2", lambda2), positive=checks.flag("pos", pos))
    threads, dense = thread_count(numThreads), checks.flag("dense", dense)
    with SerialBlas():
        if lambdas is None:
            lambdas = _default_penalties(call, coder.positive)
        penalties = _checked_penalties(lambdas)
        grid, firsts, places = np.unique(-penalties, return_index=True, return_inverse=True)
        solutions = path_routes.solve(*call, coder, -grid, threads)
    matrices = [solutions[place].to_csc() for place in places]
    if dense:
        return LassoPath([matrix.toarray(order="F") for matrix in matrices], penalties)
    for repeat in np.setdiff1d(np.arange(len(places)), firsts):  # no two may share their memory
        matrices[repeat] = matrices[repeat].copy()
    return LassoPath(matrices, penalties)
