"""The lasso and the elastic net."""

from __future__ import annotations

import math
import sys
from typing import Literal, TypeAlias, TypedDict, Unpack, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend import devices
from spdict._backend.threads import thread_count
from spdict._base import checks
from spdict._base.constants.coding import NO_LIMIT
from spdict._base.types import Array, CscMatrix, MatrixLike
from spdict._coding import calls
from spdict._coding.coders import Lasso

Mode: TypeAlias = Literal[0, 1, 2]


class _Keywords(TypedDict, total=False):
    L: int
    lambda1: ArrayLike
    mode: Mode
    pos: bool
    numThreads: int
    verbose: bool


class _RidgeKeywords(_Keywords, total=False):
    lambda2: float


class _LassoKeywords(_RidgeKeywords, total=False):
    ols: bool
    max_length_path: int
    cholesky: bool
    device: str | None


def _solve(
    call: calls.Call, coder: Lasso, numThreads: object, verbose: object, dense: object
) -> CscMatrix | Array:
    threads = thread_count(numThreads)
    if checks.flag("verbose", verbose):
        print(
            f"lasso: {call.signal_count} signals, {call.dictionary.atom_count} atoms,"
            f" {call.dictionary.dtype}, {threads} threads",
            file=sys.stderr,
        )
    return call.codes(coder, threads, checks.flag("dense", dense))


@overload
def lasso(X: MatrixLike, D: MatrixLike | None = ..., Q: MatrixLike | None = ...,
    q: MatrixLike | None = ..., return_reg_path: Literal[False] = ..., *,
    dense: Literal[False] = ..., **options: Unpack[_LassoKeywords]) -> CscMatrix: ...  # fmt: skip
@overload
def lasso(X: MatrixLike, D: MatrixLike | None = ..., Q: MatrixLike | None = ...,
    q: MatrixLike | None = ..., return_reg_path: Literal[False] = ..., *,
    dense: Literal[True], **options: Unpack[_LassoKeywords]) -> Array: ...  # fmt: skip
@overload
def lasso(X: MatrixLike, D: MatrixLike | None = ..., Q: MatrixLike | None = ...,
    q: MatrixLike | None = ..., *, return_reg_path: Literal[True],
    dense: Literal[False] = ...,
    **options: Unpack[_LassoKeywords]) -> tuple[CscMatrix, Array]: ...  # fmt: skip
@overload
def lasso(X: MatrixLike, D: MatrixLike | None = ..., Q: MatrixLike | None = ...,
    q: MatrixLike | None = ..., *, return_reg_path: Literal[True],
    dense: Literal[True], **options: Unpack[_LassoKeywords]
) -> tuple[Array, Array]: ...  # fmt: skip
@overload
def lasso(X: MatrixLike, D: MatrixLike | None = ..., Q: MatrixLike | None = ...,
    q: MatrixLike | None = ..., return_reg_path: bool = ..., L: int = ...,
    lambda1: ArrayLike | None = ..., lambda2: float = ..., mode: Mode = ...,
    pos: bool = ..., ols: bool = ..., numThreads: int = ...,
    max_length_path: int = ..., verbose: bool = ..., cholesky: bool = ..., *,
    dense: bool = ..., device: str | None = ...
) -> CscMatrix | Array | tuple[CscMatrix | Array, Array]: ...  # fmt: skip
def lasso(
    X: MatrixLike,
    D: MatrixLike | None = None,
    Q: MatrixLike | None = None,
    q: MatrixLike | None = None,
    return_reg_path: bool = False,
    L: int = -1,
    lambda1: ArrayLike | None = None,
    lambda2: float = 0.0,
    mode: Mode = 2,
    pos: bool = False,
    ols: bool = False,
    numThreads: int = -1,
    max_length_path: int = -1,
    verbose: bool = False,
    cholesky: bool = False,
    *,
    dense: bool = False,
    device: str | None = None,
) -> CscMatrix | Array | tuple[CscMatrix | Array, Array]:
    """Find sparse codes by the lasso or the elastic net.

    For each column x of X, the default mode minimises ``0.5*|x - Da|^2 + lambda1*|a|_1 +
    0.5*lambda2*|a|^2`` over the code a. With ``R(a) = |x - Da|^2 + lambda2*|a|^2``, mode 0
    minimises R subject to ``|a|_1 <= lambda1``, and mode 1 minimises ``|a|_1`` subject to ``R(a) <=
    lambda1``.

    The method is the LARS homotopy, which follows the path of solutions as the penalty falls. Each
    code is checked against the optimality conditions.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The signals, one per column. A vector is one signal.
    D : array or sparse matrix of shape (m, p), or Dictionary, default=None
        The atoms, one per column, of any norm. It is required unless `Q` and `q` are given.
    Q : array of shape (p, p), default=None
        The Gram matrix ``D.T @ D``. With `q`, it takes the place of D.
    q : array of shape (p, n), default=None
        The correlations ``D.T @ X``.
    return_reg_path : bool, default=False
        Whether to return the path of the first signal as well.
    L : int, default=-1
        The largest number of atoms in a code. The path stops where it would need more, so the code
        is then optimal for a larger penalty. -1 sets no limit.
    lambda1 : float or array of shape (n,)
        The penalty in mode 2, and the bound in modes 0 and 1. It is required, and may be one value
        per signal. Mode 1 bounds the *squared* error; if no code meets the bound, the result is the
        least-squares fit.
    lambda2 : float, default=0
        The weight of the ridge term.
    mode : {0, 1, 2}, default=2
        The role of `lambda1`: 0 bounds the l1 norm, 1 bounds the squared error, and 2 penalises the
        l1 norm.
    pos : bool, default=False
        Whether the coefficients must be non-negative.
    ols : bool, default=False
        Whether to refit the chosen atoms without the l1 term. `lambda2` and `pos` still apply.
    numThreads : int, default=-1
        The number of threads. -1 uses all that the process may use. The result does not depend on
        it.
    max_length_path : int, default=-1
        The number of points of the path after which every signal stops. The zero code is the first
        point. -1 and 1 set no limit.
    verbose : bool, default=False
        Whether to print the size of the job on stderr.
    cholesky : bool, default=False
        This option selects a solver in SPAMS. It has no effect here.
    dense : bool, default=False
        Whether to return the codes as an array instead of a sparse matrix.
    device : str, default=None
        Where to compute: "cpu", "cuda", or a numbered GPU such as "cuda:1". By default, CuPy arrays
        and CUDA tensors are coded on their GPU, and other input on the CPU. The codes are returned
        on the device of X.

    Returns
    -------
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column. With `dense`, an array.
    path : array of shape (p, max_length_path)
        Only with `return_reg_path`. Its columns are the zero code, each breakpoint, the solution,
        and then zeros. By default it has 4*L columns (4*p without `L`), or more if the path needs
        them. If that would be more than 2**24 entries, the zeros at the end are left out.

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
        on_gpu: CscMatrix | Array = devices.solve_on_gpu(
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
        return on_gpu
    if Q is None and q is None:
        call = calls.with_atoms(X, D)
    else:
        call = calls.with_gram(checks.signals("X", X), Q, q)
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
    return codes, call.path(coder, usual_width, points)[:, :points]


@overload
def lassoMask(X: MatrixLike, D: MatrixLike, B: MatrixLike, *,
    dense: Literal[False] = ..., **options: Unpack[_RidgeKeywords]) -> CscMatrix: ...  # fmt: skip
@overload
def lassoMask(X: MatrixLike, D: MatrixLike, B: MatrixLike, *, dense: Literal[True],
    **options: Unpack[_RidgeKeywords]) -> Array: ...  # fmt: skip
@overload
def lassoMask(X: MatrixLike, D: MatrixLike, B: MatrixLike, L: int = ...,
    lambda1: ArrayLike | None = ..., lambda2: float = ..., mode: Mode = ...,
    pos: bool = ..., numThreads: int = ..., verbose: bool = ..., *, dense: bool = ...
) -> CscMatrix | Array: ...  # fmt: skip
def lassoMask(
    X: MatrixLike,
    D: MatrixLike,
    B: MatrixLike,
    L: int = -1,
    lambda1: ArrayLike | None = None,
    lambda2: float = 0.0,
    mode: Mode = 2,
    pos: bool = False,
    numThreads: int = -1,
    verbose: bool = False,
    *,
    dense: bool = False,
) -> CscMatrix | Array:
    """Find sparse codes by the lasso, from the observed entries of each signal.

    For each column x of X and b of B, the default mode minimises ``0.5*|b*(x - Da)|^2 +
    f*lambda1*|a|_1 + 0.5*lambda2*|a|^2``, where f is the observed fraction of the signal. The modes
    are those of `lasso`. The factor f scales `lambda1` in mode 1 too, but not in mode 0.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The signals, one per column. A vector is one signal.
    D : array or sparse matrix of shape (m, p), or Dictionary
        The atoms, one per column, of any norm.
    B : array of bool, of shape (m, n)
        The mask, which is True where X is observed. The other entries of X may hold anything,
        including NaN.
    L : int, default=-1
        The largest number of atoms in a code. The path stops where it would need more, so the code
        is then optimal for a larger penalty. -1 sets no limit.
    lambda1 : float or array of shape (n,)
        The penalty in mode 2, and the bound in modes 0 and 1. It is required, and may be one value
        per signal. Mode 1 bounds the *squared* error; if no code meets the bound, the result is the
        least-squares fit.
    lambda2 : float, default=0
        The weight of the ridge term.
    mode : {0, 1, 2}, default=2
        The role of `lambda1`: 0 bounds the l1 norm, 1 bounds the squared error, and 2 penalises the
        l1 norm.
    pos : bool, default=False
        Whether the coefficients must be non-negative.
    numThreads : int, default=-1
        The number of threads. -1 uses all that the process may use. The result does not depend on
        it.
    verbose : bool, default=False
        Whether to print the size of the job on stderr.
    dense : bool, default=False
        Whether to return the codes as an array instead of a sparse matrix.

    Returns
    -------
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column. With `dense`, an array.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.lassoMask([3.0, np.nan], np.eye(2), [True, False], lambda1=1).toarray().ravel()
    array([2.5, 0. ])
    """
    call = calls.with_mask(X, D, B)
    coder = Lasso.checked(call.signal_count, lambda1, lambda2, mode, pos, L)
    return _solve(call, coder, numThreads, verbose, dense)


@overload
def lassoWeighted(X: MatrixLike, D: MatrixLike, W: MatrixLike, *,
    dense: Literal[False] = ..., **options: Unpack[_Keywords]) -> CscMatrix: ...  # fmt: skip
@overload
def lassoWeighted(X: MatrixLike, D: MatrixLike, W: MatrixLike, *,
    dense: Literal[True], **options: Unpack[_Keywords]) -> Array: ...  # fmt: skip
@overload
def lassoWeighted(X: MatrixLike, D: MatrixLike, W: MatrixLike, L: int = ...,
    lambda1: ArrayLike | None = ..., mode: Mode = ..., pos: bool = ...,
    numThreads: int = ..., verbose: bool = ..., *, dense: bool = ...
) -> CscMatrix | Array: ...  # fmt: skip
def lassoWeighted(
    X: MatrixLike,
    D: MatrixLike,
    W: MatrixLike,
    L: int = -1,
    lambda1: ArrayLike | None = None,
    mode: Mode = 2,
    pos: bool = False,
    numThreads: int = -1,
    verbose: bool = False,
    *,
    dense: bool = False,
) -> CscMatrix | Array:
    """Find sparse codes by the lasso, with a weight for each coefficient.

    For each column x of X and w of W, the default mode minimises ``0.5*|x - Da|^2 +
    lambda1*|w*a|_1``. The other modes are those of `lasso`, with ``|w*a|_1`` in place of ``|a|_1``.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The signals, one per column. A vector is one signal.
    D : array or sparse matrix of shape (m, p), or Dictionary
        The atoms, one per column, of any norm.
    W : array of shape (p, n)
        The non-negative weights. A coefficient whose weight is 0 is not penalised.
    L : int, default=-1
        The largest number of atoms in a code. The path stops where it would need more, so the code
        is then optimal for a larger penalty. -1 sets no limit.
    lambda1 : float or array of shape (n,)
        The penalty in mode 2, and the bound in modes 0 and 1. It is required, and may be one value
        per signal. Mode 1 bounds the *squared* error; if no code meets the bound, the result is the
        least-squares fit.
    mode : {0, 1, 2}, default=2
        The role of `lambda1`: 0 bounds the l1 norm, 1 bounds the squared error, and 2 penalises the
        l1 norm.
    pos : bool, default=False
        Whether the coefficients must be non-negative.
    numThreads : int, default=-1
        The number of threads. -1 uses all that the process may use. The result does not depend on
        it.
    verbose : bool, default=False
        Whether to print the size of the job on stderr.
    dense : bool, default=False
        Whether to return the codes as an array instead of a sparse matrix.

    Returns
    -------
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column. With `dense`, an array.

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
    mode: Mode = 2,
    itermax: int = 100,
    tol: float = 0.001,
    numThreads: int = -1,
) -> CscMatrix:
    """Solve the problem of `lasso`, under the name of SPAMS's coordinate descent.

    The result is the exact solution. SPAMS approximates it, and needs `A0`, `itermax` and `tol` for
    that. Here they are checked, but they have no effect.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The signals, one per column. A vector is one signal.
    D : array or sparse matrix of shape (m, p), or Dictionary
        The atoms, one per column, of any norm.
    A0 : array or sparse matrix of shape (p, n)
        The codes from which SPAMS would start.
    lambda1 : float or array of shape (n,)
        The penalty in mode 2, and the bound in modes 0 and 1. It is required, and may be one value
        per signal. Mode 1 bounds the *squared* error; if no code meets the bound, the result is the
        least-squares fit.
    mode : {0, 1, 2}, default=2
        The role of `lambda1`: 0 bounds the l1 norm, 1 bounds the squared error, and 2 penalises the
        l1 norm.
    itermax : int, default=100
        The largest number of passes that SPAMS would make.
    tol : float, default=0.001
        The tolerance at which SPAMS would stop.
    numThreads : int, default=-1
        The number of threads. -1 uses all that the process may use. The result does not depend on
        it.

    Returns
    -------
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.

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
    return cast(CscMatrix, _solve(call, coder, numThreads, False, False))
