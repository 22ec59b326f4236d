"""Greedy coding."""

from __future__ import annotations

from typing import Literal, TypeAlias, TypedDict, Unpack, overload

from numpy.typing import ArrayLike

from spdict._backend import devices
from spdict._backend.threads import thread_count
from spdict._base import checks
from spdict._base.types import Array, CscMatrix, MatrixLike
from spdict._coding import calls
from spdict._coding.coders import Omp

RuleName: TypeAlias = Literal["forward", "classical"]


class _Keywords(TypedDict, total=False):
    numThreads: int
    rule: RuleName
    pos: bool


class _OmpKeywords(_Keywords, total=False):
    approximate: bool
    device: str | None
    Q: MatrixLike | None
    q: MatrixLike | None


def _solve(
    call: calls.Call, coder: Omp, with_path: object, numThreads: object, dense: object
) -> CscMatrix | Array | tuple[CscMatrix | Array, Array]:
    codes = call.codes(coder, thread_count(numThreads), checks.flag("dense", dense))
    if not checks.flag("return_reg_path", with_path):
        return codes
    return codes, call.path(coder, min(call.dictionary.matrix.shape))


@overload
def omp(X: MatrixLike | None = ..., D: MatrixLike | None = ..., L: ArrayLike | None = ...,
    eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ...,
    return_reg_path: Literal[False] = ..., *, dense: Literal[False] = ...,
    **options: Unpack[_OmpKeywords]) -> CscMatrix: ...  # fmt: skip
@overload
def omp(X: MatrixLike | None = ..., D: MatrixLike | None = ..., L: ArrayLike | None = ...,
    eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ...,
    return_reg_path: Literal[False] = ..., *, dense: Literal[True],
    **options: Unpack[_OmpKeywords]) -> Array: ...  # fmt: skip
@overload
def omp(X: MatrixLike | None = ..., D: MatrixLike | None = ..., L: ArrayLike | None = ...,
    eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ..., *,
    return_reg_path: Literal[True], dense: Literal[False] = ...,
    **options: Unpack[_OmpKeywords]) -> tuple[CscMatrix, Array]: ...  # fmt: skip
@overload
def omp(X: MatrixLike | None = ..., D: MatrixLike | None = ..., L: ArrayLike | None = ...,
    eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ..., *,
    return_reg_path: Literal[True], dense: Literal[True],
    **options: Unpack[_OmpKeywords]) -> tuple[Array, Array]: ...  # fmt: skip
@overload
def omp(X: MatrixLike | None = ..., D: MatrixLike | None = ..., L: ArrayLike | None = ...,
    eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ...,
    return_reg_path: bool = ..., numThreads: int = ..., *, rule: RuleName = ...,
    dense: bool = ..., device: str | None = ..., Q: MatrixLike | None = ...,
    q: MatrixLike | None = ..., pos: bool = ..., approximate: bool = ...
) -> CscMatrix | Array | tuple[CscMatrix | Array, Array]: ...  # fmt: skip
def omp(
    X: MatrixLike | None = None,
    D: MatrixLike | None = None,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    return_reg_path: bool = False,
    numThreads: int = -1,
    *,
    rule: RuleName = "forward",
    dense: bool = False,
    device: str | None = None,
    Q: MatrixLike | None = None,
    q: MatrixLike | None = None,
    pos: bool = False,
    approximate: bool = False,
) -> CscMatrix | Array | tuple[CscMatrix | Array, Array]:
    """Find sparse codes greedily, by orthogonal matching pursuit.

    For each column x of X, atoms are added one at a time to lower ``|x - Da|^2``. Give at least one
    of the limits `L`, `eps` and `lambda1`. Each is one number, or one number per signal. The search
    ends at the first limit that is met, or at an exact fit.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n), default=None
        The signals, one per column. A vector is one signal. With `Q` and `q`, only their norms are
        used, and X may be left out unless `eps` is given.
    D : array or sparse matrix of shape (m, p), or Dictionary, default=None
        The atoms, one per column. The choice of atoms does not depend on their norms. It is
        required unless `Q` and `q` are given.
    L : int or array of shape (n,), default=None
        The largest number of atoms in a code. A fractional part is dropped.
    eps : float or array of shape (n,), default=None
        The search stops when the *squared* error is at most this value.
    lambda1 : float or array of shape (n,), default=None
        The price of an atom. The search stops when the next atom would lower half the squared error
        by no more than this value.
    return_reg_path : bool, default=False
        Whether to return the path of the first signal as well.
    numThreads : int, default=-1
        The number of threads. -1 uses all that the process may use. The result does not depend on
        it.
    rule : {"forward", "classical"}, default="forward"
        How the next atom is chosen. "forward", the rule of SPAMS, takes the atom that leaves the
        least error after all coefficients are refitted. "classical", the rule of scikit-learn and
        ompbox, takes the atom that is most correlated with the residual. Ties go to the lowest
        index.
    dense : bool, default=False
        Whether to return the codes as an array instead of a sparse matrix.
    device : str, default=None
        Where to compute: "cpu", "cuda", or a numbered GPU such as "cuda:1". By default, CuPy arrays
        and CUDA tensors are coded on their GPU, and other input on the CPU. The codes are returned
        on the device of X.
    Q : array of shape (p, p), default=None
        The Gram matrix ``D.T @ D``. With `q`, it takes the place of D.
    q : array of shape (p, n), default=None
        The correlations ``D.T @ X``.
    pos : bool, default=False
        Whether the coefficients must be non-negative. Only atoms whose correlation with the
        residual is positive can then enter. After each step, the code is the non-negative
        least-squares fit on the chosen atoms, and atoms whose coefficient is zero leave.
    approximate : bool, default=False
        Whether the atoms may be chosen from short lists of the most correlated ones. With many
        thousands of atoms this is several times faster, and the squared error is typically a few
        percent larger. The limits hold as usual, and each code is the least-squares fit on its
        atoms. The exact method is used wherever it is faster, on a GPU, and with `return_reg_path`.

    Returns
    -------
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column. With `dense`, an array.
    path : array of shape (p, min(m, p))
        Only with `return_reg_path`. Its columns are the codes after 1, 2, ... steps, and then
        zeros. With `pos`, there may be more steps and so more columns. If the path would have more
        than 2**24 entries, the zeros at the end are left out.

    References
    ----------
    Cotter, Adler, Rao and Kreutz-Delgado, "Forward sequential algorithms for best basis
    selection", 1999.

    Nguyen, Idier, Soussen and Djermoune, "Non-negative orthogonal greedy algorithms", 2019.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.omp([3.0, 2.0, 1.0], np.eye(3), L=2).toarray().ravel()
    array([3., 2., 0.])
    """
    has_gram = Q is not None or q is not None
    if has_gram and D is not None:
        raise ValueError("give either D, or Q and q, but not both")
    if checks.flag("approximate", approximate):  # the path must end at the code
        approximate = not checks.flag("return_reg_path", return_reg_path)
    if devices.wants_gpu(device, X, D):
        L, eps, lambda1 = map(devices.on_host, (L, eps, lambda1))
        on_gpu: CscMatrix | Array = devices.solve_on_gpu(
            X,
            D,
            lambda count: Omp.checked(count, L, eps, lambda1, rule),
            device,
            numThreads,
            dense,
            return_reg_path=checks.flag("return_reg_path", return_reg_path),
            Q=has_gram,
            pos=checks.flag("pos", pos),
        )
        return on_gpu
    if X is None and eps is not None:
        raise ValueError("eps needs X, because the error depends on the norms of the signals")
    call = calls.with_gram(X, Q, q) if has_gram else calls.with_atoms(X, D)
    coder = Omp.checked(call.signal_count, L, eps, lambda1, rule, pos, approximate)
    return _solve(call, coder, return_reg_path, numThreads, dense)


@overload
def ompMask(X: MatrixLike, D: MatrixLike, B: MatrixLike, L: ArrayLike | None = ...,
    eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ...,
    return_reg_path: Literal[False] = ..., *, dense: Literal[False] = ...,
    **options: Unpack[_Keywords]) -> CscMatrix: ...  # fmt: skip
@overload
def ompMask(X: MatrixLike, D: MatrixLike, B: MatrixLike, L: ArrayLike | None = ...,
    eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ...,
    return_reg_path: Literal[False] = ..., *, dense: Literal[True],
    **options: Unpack[_Keywords]) -> Array: ...  # fmt: skip
@overload
def ompMask(X: MatrixLike, D: MatrixLike, B: MatrixLike, L: ArrayLike | None = ...,
    eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ..., *,
    return_reg_path: Literal[True], dense: Literal[False] = ...,
    **options: Unpack[_Keywords]) -> tuple[CscMatrix, Array]: ...  # fmt: skip
@overload
def ompMask(X: MatrixLike, D: MatrixLike, B: MatrixLike, L: ArrayLike | None = ...,
    eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ..., *,
    return_reg_path: Literal[True], dense: Literal[True],
    **options: Unpack[_Keywords]) -> tuple[Array, Array]: ...  # fmt: skip
@overload
def ompMask(X: MatrixLike, D: MatrixLike, B: MatrixLike, L: ArrayLike | None = ...,
    eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ...,
    return_reg_path: bool = ..., numThreads: int = ..., *, rule: RuleName = ...,
    dense: bool = ..., pos: bool = ...
) -> CscMatrix | Array | tuple[CscMatrix | Array, Array]: ...  # fmt: skip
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
    rule: RuleName = "forward",
    dense: bool = False,
    pos: bool = False,
) -> CscMatrix | Array | tuple[CscMatrix | Array, Array]:
    """Find sparse codes greedily, from the observed entries of each signal.

    For each column x of X and b of B, atoms are added as in `omp` to lower ``|b*(x - Da)|^2``. Give
    at least one of the limits `L`, `eps` and `lambda1`.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The signals, one per column. A vector is one signal.
    D : array or sparse matrix of shape (m, p), or Dictionary
        The atoms, one per column, of any norm.
    B : array of bool, of shape (m, n)
        The mask, which is True where X is observed. The other entries of X may hold anything,
        including NaN.
    L : int or array of shape (n,), default=None
        The largest number of atoms in a code. A fractional part is dropped.
    eps : float or array of shape (n,), default=None
        The search stops when the *squared* error is at most this value times the observed fraction
        of the signal.
    lambda1 : float or array of shape (n,), default=None
        The price of an atom. The search stops when the next atom would lower half the squared error
        by no more than this value.
    return_reg_path : bool, default=False
        Whether to return the path of the first signal as well.
    numThreads : int, default=-1
        The number of threads. -1 uses all that the process may use. The result does not depend on
        it.
    rule : {"forward", "classical"}, default="forward"
        How the next atom is chosen. "forward", the rule of SPAMS, takes the atom that leaves the
        least error after all coefficients are refitted. "classical", the rule of scikit-learn and
        ompbox, takes the atom that is most correlated with the residual. Ties go to the lowest
        index.
    dense : bool, default=False
        Whether to return the codes as an array instead of a sparse matrix.
    pos : bool, default=False
        Whether the coefficients must be non-negative. Only atoms whose correlation with the
        residual is positive can then enter. After each step, the code is the non-negative
        least-squares fit on the chosen atoms, and atoms whose coefficient is zero leave.

    Returns
    -------
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column. With `dense`, an array.
    path : array of shape (p, min(m, p))
        Only with `return_reg_path`. Its columns are the codes after 1, 2, ... steps, and then
        zeros. With `pos`, there may be more steps and so more columns. If the path would have more
        than 2**24 entries, the zeros at the end are left out.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.ompMask([1, 1, np.nan, np.nan], np.full((4, 1), 0.5), [1, 1, 0, 0], L=1).toarray()
    array([[2.]])
    """
    call = calls.with_mask(X, D, B)
    coder = Omp.checked(call.signal_count, L, eps, lambda1, rule, pos)
    return _solve(call, coder, return_reg_path, numThreads, dense)
