"""Greedy coding."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from spdict._backend import devices
from spdict._backend.threads import thread_count
from spdict._base import checks
from spdict._base.types import MatrixLike
from spdict._coding import calls
from spdict._coding.coders import Omp


def _solve(
    call: calls.Call, coder: Omp, with_path: object, numThreads: object, dense: object
) -> Any:
    codes = call.codes(coder, thread_count(numThreads), checks.flag("dense", dense))
    if not checks.flag("return_reg_path", with_path):
        return codes
    return codes, call.path(coder, min(call.dictionary.matrix.shape))


def omp(
    X: MatrixLike,
    D: MatrixLike,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    return_reg_path: bool = False,
    numThreads: int = -1,
    *,
    rule: str = "forward",
    dense: bool = False,
    device: str | None = None,
) -> Any:
    """Make ``|x - Da|^2`` small with few atoms, chosen one at a time, for each column x of X.

    Give at least one of `L`, `eps` and `lambda1`. The first that is met ends the search, as does
    an exact fit. Each is a number, or one number per signal.

    Parameters
    ----------
    X : (m, n) array or sparse matrix
        One signal per column. A vector is one signal.
    D : (m, p) array
        One atom per column. The choice of atoms does not depend on their norms.
    L : int
        The most atoms in a code. A fraction is dropped.
    eps : float
        Stop when the *squared* error is at most this.
    lambda1 : float
        Stop when the next atom would lower half the squared error by no more than this.
    return_reg_path : bool
        Also return the path of the first signal.
    numThreads : int
        -1 uses what the process may use. The result does not depend on it.
    rule : {"forward", "classical"}
        "forward", the rule of SPAMS, takes the atom that leaves the least error after refitting.
        "classical", that of scikit-learn and ompbox, takes the atom most correlated with the
        residual. Ties go to the lowest index.
    dense : bool
        Return the codes as an array.
    device : {"cpu", "cuda", "cuda:1", ...}
        By default, where X and D are: CuPy arrays and CUDA tensors are coded on their GPU.
        The codes are returned where X is.

    Returns
    -------
    A : (p, n) scipy.sparse.csc_matrix
    path : (p, min(m, p)) array
        With `return_reg_path`: the codes with 1, 2, ... atoms, then columns of zeros.

    References
    ----------
    Cotter, Adler, Rao and Kreutz-Delgado, "Forward sequential algorithms for best basis
    selection", 1999.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.omp([3.0, 2.0, 1.0], np.eye(3), L=2).toarray().ravel()
    array([3., 2., 0.])
    """
    if devices.wants_gpu(device, X, D):
        L, eps, lambda1 = map(devices.on_host, (L, eps, lambda1))
        return devices.solve_on_gpu(
            X,
            D,
            lambda count: Omp.checked(count, L, eps, lambda1, rule),
            device,
            numThreads,
            dense,
            return_reg_path=checks.flag("return_reg_path", return_reg_path),
        )
    call = calls.with_atoms(X, D)
    coder = Omp.checked(call.signal_count, L, eps, lambda1, rule)
    return _solve(call, coder, return_reg_path, numThreads, dense)


def ompMask(
    X: MatrixLike,
    D: MatrixLike,
    B: MatrixLike,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    return_reg_path: bool = False,
    numThreads: int = -1,
    *,
    rule: str = "forward",
    dense: bool = False,
) -> Any:
    """Make ``|b*(x - Da)|^2`` small with few atoms, for each column x of X and b of B.

    This is `omp` on the observed entries. `eps` is multiplied by the fraction of b that is true.

    Parameters
    ----------
    B : (m, n) array of bool
        True where X is observed. The other entries of X may hold anything, NaN included.
    X, D, L, eps, lambda1, return_reg_path, numThreads, rule, dense
        As in `omp`.

    Returns
    -------
    A, path
        As in `omp`.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.ompMask([1, 1, np.nan, np.nan], np.full((4, 1), 0.5), [1, 1, 0, 0], L=1).toarray()
    array([[2.]])
    """
    call = calls.with_mask(X, D, B)
    coder = Omp.checked(call.signal_count, L, eps, lambda1, rule)
    return _solve(call, coder, return_reg_path, numThreads, dense)
