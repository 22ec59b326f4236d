"""The lasso and the elastic net."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend import devices
from spdict._backend.threads import thread_count
from spdict._base import checks
from spdict._base.constants.coding import NO_LIMIT
from spdict._base.types import MatrixLike
from spdict._coding import calls
from spdict._coding.coders import Lasso


def _solve(
    call: calls.Call, coder: Lasso, numThreads: object, verbose: object, dense: object
) -> Any:
    threads = thread_count(numThreads)
    if checks.flag("verbose", verbose):
        print(
            f"lasso: {call.signal_count} signals, {call.dictionary.atom_count} atoms,"
            f" {call.dictionary.dtype}, {threads} threads",
            file=sys.stderr,
        )
    return call.codes(coder, threads, checks.flag("dense", dense))


def lasso(
    X: MatrixLike,
    D: MatrixLike | None = None,
    Q: MatrixLike | None = None,
    q: MatrixLike | None = None,
    return_reg_path: bool = False,
    L: int = -1,
    lambda1: ArrayLike | None = None,
    lambda2: float = 0.0,
    mode: int = 2,
    pos: bool = False,
    ols: bool = False,
    numThreads: int = -1,
    max_length_path: int = -1,
    verbose: bool = False,
    cholesky: bool = False,
    *,
    dense: bool = False,
    device: str | None = None,
) -> Any:
    """Minimise ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2`` for each column x of X.

    With ``R(a) = |x - Da|^2 + lambda2*|a|^2``, mode 0 minimises R subject to
    ``|a|_1 <= lambda1``, and mode 1 minimises ``|a|_1`` subject to ``R <= lambda1``.
    The method is the LARS homotopy. Each code is checked against the optimality conditions.

    Parameters
    ----------
    X : (m, n) array or sparse matrix
        One signal per column. A vector is one signal.
    D : (m, p) array
        One atom per column, of any norm.
    Q, q : (p, p) and (p, n) arrays
        ``D.T @ D`` and ``D.T @ X``, in place of D.
    return_reg_path : bool
        Also return the path of the first signal.
    L : int
        Stop at the point of the path where more than L atoms would be needed. -1 is no limit.
    lambda1 : float, or one value per signal
        Required. In mode 1 it bounds the *squared* error; if no code meets the bound, the result
        is the least-squares fit.
    lambda2 : float
        The weight of the ridge term.
    mode : {0, 1, 2}
    pos : bool
        Add the constraint ``a >= 0``.
    ols : bool
        Refit the chosen atoms without the l1 term. `lambda2` and `pos` still apply.
    numThreads : int
        -1 uses what the process may use. The result does not depend on it.
    max_length_path : int
        Stop every signal at this point of its path, the zero start being the first.
        -1 and 1 set no limit.
    verbose : bool
        Print the size of the job on stderr.
    cholesky : bool
        Chooses a solver in SPAMS, and has no effect here.
    dense : bool
        Return the codes as an array.
    device : {"cpu", "cuda", "cuda:1", ...}
        By default, where X and D are: CuPy arrays and CUDA tensors are coded on their GPU.
        The codes are returned where X is.

    Returns
    -------
    A : (p, n) scipy.sparse.csc_matrix
    path : (p, max_length_path) array
        With `return_reg_path`: zero, each breakpoint, the solution, then columns of zeros.
        By default it has 4L columns (4p without L), or more if the path needs them.

    References
    ----------
    Efron, Hastie, Johnstone and Tibshirani, "Least angle regression", 2004.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.lasso([3.0, 3.0, 0.2], D=np.eye(3), lambda1=0.5).toarray().ravel()
    array([2.5, 2.5, 0. ])
    """
    if D is not None and not (Q is None and q is None):
        raise ValueError(
            "give either D, or Q= and q= by keyword, but not both. The third positional argument"
            " is Q: give the penalty by keyword, as in lasso(X, D, lambda1=0.1)"
        )
    checks.flag("cholesky", cholesky)
    points = checks.optional_count("max_length_path", max_length_path)
    refit, with_path = checks.flag("ols", ols), checks.flag("return_reg_path", return_reg_path)
    if devices.wants_gpu(device, X, D):
        if checks.flag("verbose", verbose):
            print(f"lasso: X of shape {np.shape(X)}, on the GPU", file=sys.stderr)  # type: ignore[arg-type]
        return devices.solve_on_gpu(
            X,
            D,
            lambda count: Lasso.checked(count, devices.on_host(lambda1), lambda2, mode, pos, L),
            device,
            numThreads,
            dense,
            Q=Q is not None or q is not None,
            return_reg_path=with_path,
            ols=refit,
            max_length_path=points not in (None, 1),
        )
    call = calls.with_atoms(X, D) if Q is None and q is None else calls.with_gram(X, Q, q)
    coder = Lasso.checked(call.signal_count, lambda1, lambda2, mode, pos, L)
    if refit:
        coder = coder._replace(refit=True)
    if points is not None and points > 1:
        coder = coder._replace(max_segments=min(points - 1, NO_LIMIT))
    codes = _solve(call, coder, numThreads, verbose, dense)
    if not with_path:
        return codes
    usual_width = 4 * (
        call.dictionary.atom_count if coder.max_atoms == math.inf else int(coder.max_atoms)
    )
    return codes, call.path(coder, points or usual_width)[:, :points]


def lassoMask(
    X: MatrixLike,
    D: MatrixLike,
    B: MatrixLike,
    L: int = -1,
    lambda1: ArrayLike | None = None,
    lambda2: float = 0.0,
    mode: int = 2,
    pos: bool = False,
    numThreads: int = -1,
    verbose: bool = False,
    *,
    dense: bool = False,
) -> Any:
    """Minimise ``0.5*|b*(x - Da)|^2 + f*lambda1*|a|_1 + 0.5*lambda2*|a|^2`` for each column x.

    This is `lasso` on the observed entries. b is the column of B, and f the fraction of it that is
    true. f scales `lambda1` in mode 1 too, but not in mode 0.

    Parameters
    ----------
    B : (m, n) array of bool
        True where X is observed. The other entries of X may hold anything, NaN included.
    X, D, L, lambda1, lambda2, mode, pos, numThreads, verbose, dense
        As in `lasso`.

    Returns
    -------
    A : (p, n) scipy.sparse.csc_matrix

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.lassoMask([3.0, np.nan], np.eye(2), [True, False], lambda1=1).toarray().ravel()
    array([2.5, 0. ])
    """
    call = calls.with_mask(X, D, B)
    coder = Lasso.checked(call.signal_count, lambda1, lambda2, mode, pos, L)
    return _solve(call, coder, numThreads, verbose, dense)


def lassoWeighted(
    X: MatrixLike,
    D: MatrixLike,
    W: MatrixLike,
    L: int = -1,
    lambda1: ArrayLike | None = None,
    mode: int = 2,
    pos: bool = False,
    numThreads: int = -1,
    verbose: bool = False,
    *,
    dense: bool = False,
) -> Any:
    """Minimise ``0.5*|x - Da|^2 + lambda1*|w*a|_1`` for each column x of X and w of W.

    This is `lasso` with ``|w*a|_1`` in place of ``|a|_1``, in every mode.

    Parameters
    ----------
    W : (p, n) array
        Non-negative weights. A coefficient of weight 0 is not penalised.
    X, D, L, lambda1, mode, pos, numThreads, verbose, dense
        As in `lasso`.

    Returns
    -------
    A : (p, n) scipy.sparse.csc_matrix

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.lassoWeighted([3.0, 3.0], np.eye(2), [0, 2], lambda1=1).toarray().ravel()
    array([3., 1.])
    """
    call = calls.with_atoms(X, D)
    shape = call.shape
    weights = checks.non_negative("W", checks.shaped("W", W, shape, "like the codes"))
    call = calls.Call(
        call.inputs._replace(weights=weights), calls.in_common_precision(call, D, weights)
    )
    return _solve(
        call, Lasso.checked(shape[1], lambda1, 0.0, mode, pos, L), numThreads, verbose, dense
    )


def cd(
    X: MatrixLike,
    D: MatrixLike,
    A0: MatrixLike,
    lambda1: ArrayLike | None = None,
    mode: int = 2,
    itermax: int = 100,
    tol: float = 0.001,
    numThreads: int = -1,
) -> Any:
    """Solve the problem of `lasso`, under the name of SPAMS's coordinate descent.

    The result is the exact one of `lasso`, so the start `A0`, `itermax` and `tol`, which only
    steer an approximation in SPAMS, have no effect.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.cd([3.0, 0.2], np.eye(2), np.zeros((2, 1)), lambda1=0.5).toarray().ravel()
    array([2.5, 0. ])
    """
    call = calls.with_atoms(X, D)
    shape = call.shape
    coder = Lasso.checked(shape[1], lambda1, 0.0, mode, False)
    checks.require(checks.signals("A0", A0).shape == shape, f"A0 must have shape {shape}")
    checks.integer("itermax", itermax)
    checks.number("tol", tol)
    return _solve(call, coder, numThreads, False, False)
