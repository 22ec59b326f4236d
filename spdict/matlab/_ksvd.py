"""Rubinstein's ksvdbox and ompbox, and the toolbox of Aharon and Elad. All use classical OMP."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias, cast, overload

import numpy as np
from numpy.typing import ArrayLike

import spdict
from spdict._base import checks
from spdict._base.types import Array, CscMatrix, MatrixLike
from spdict.matlab._structs import fields, outputs

_KsvdOutputs: TypeAlias = (
    Array
    | tuple[Array, CscMatrix]
    | tuple[Array, CscMatrix, Array]
    | tuple[Array, CscMatrix, Array, Array]
)

# The defaults of ksvdbox
ITERNUM = 10
MUTHRESH = 0.99

_KSVDBOX = (
    "data",
    "Tdata",
    "Edata",
    "dictsize",
    "initdict",
    "iternum",
    "exact",
    "muthresh",
    "maxatoms",
    "testdata",
    "codemode",
    "memusage",
)
_ORIGINAL = (
    "K",
    "L",
    "numIteration",
    "errorFlag",
    "errorGoal",
    "preserveDCAtom",
    "InitializationMethod",
    "initialDictionary",
    "displayProgress",
)


def omp(D: MatrixLike, X: MatrixLike, G: object, T: ArrayLike) -> CscMatrix:
    """Code each signal with a given number of atoms, as ompbox does.

    The MATLAB call is ``Gamma = omp(D, X, G, T)``.

    Parameters
    ----------
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    X : array of shape (m, n)
        The signals, one per column.
    G : array of shape (p, p)
        The Gram matrix, or an empty array. It is not needed, and is not read.
    T : int
        The largest number of atoms in a code.

    Returns
    -------
    scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.omp(np.eye(2), [3.0, 0.2], [], 1).toarray().ravel()
    array([3., 0.])
    """
    codes: CscMatrix = spdict.omp(X, D, L=T, rule="classical")
    return codes


def omp2(
    D: MatrixLike,
    X: MatrixLike,
    G: object,
    epsilon: ArrayLike,
    *,
    maxatoms: ArrayLike | None = None,
) -> CscMatrix:
    """Code each signal to a given error, as ompbox does.

    The MATLAB call is ``Gamma = omp2(D, X, G, epsilon)``.

    Parameters
    ----------
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    X : array of shape (m, n)
        The signals, one per column.
    G : array of shape (p, p)
        The Gram matrix, or an empty array. It is not needed, and is not read.
    epsilon : float
        The bound on the Euclidean norm of each residual. It is not squared.
    maxatoms : int, default=None
        The largest number of atoms in a code. By default there is no limit.

    Returns
    -------
    scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.omp2(np.eye(2), [3.0, 0.2], [], 0.5).toarray().ravel()
    array([3., 0.])
    """
    bound = checks.number("epsilon", epsilon) ** 2
    codes: CscMatrix = spdict.omp(
        X, D, L=checks.optional_count("maxatoms", maxatoms), eps=bound, rule="classical"
    )
    return codes


def _finite_matrix(name: str, value: object) -> Array:
    """Check a matrix here, so that an error message uses the toolbox's name for it."""
    array = checks.matrix(name, value)
    checks.finite(name, array)
    return array


def _rmse(errors: Any, rows: int) -> Array:
    return np.asarray(np.sqrt(np.divide(errors, rows)))


def _coding_options(given: dict[str, Any]) -> dict[str, Any]:
    """Translate the fields of ksvdbox to the keywords of `spdict.omp`."""
    if "codemode" not in given:
        checks.require(
            ("Tdata" in given) != ("Edata" in given),
            "give one of params.Tdata and params.Edata, or params.codemode",
        )
    mode = given.get("codemode", "error" if "Edata" in given else "sparsity")
    limits: dict[str, Any] = {"rule": "classical"}
    if checks.choice("params.codemode", mode, ("sparsity", "error")) == "error":
        limits["eps"] = checks.number("params.Edata", given.get("Edata")) ** 2
        limits["L"] = checks.optional_count("params.maxatoms", given.get("maxatoms"))
    else:
        limits["L"] = checks.integer("params.Tdata", given.get("Tdata"), 1)
    return limits


def _initial_atoms(given: dict[str, Any], data: Array, count: int | None) -> Array | None:
    if "initdict" not in given:
        return None
    start = checks.real_array("params.initdict", given["initdict"])
    if start.squeeze().ndim <= 1 and np.all(start % 1 == 0):  # column numbers, counted from 1
        columns = [
            checks.integer("params.initdict", i, 1, data.shape[1]) - 1 for i in start.ravel()
        ]
        start = data[:, columns]
    return _finite_matrix("params.initdict", start)[:, :count]


@overload
def ksvd(params: object, verbose: str = "", *, nargout: Literal[1] = ...) -> Array: ...
@overload
def ksvd(params: object, verbose: str = "", *, nargout: Literal[2]) -> tuple[Array, CscMatrix]: ...
@overload
def ksvd(
    params: object, verbose: str = "", *, nargout: Literal[3]
) -> tuple[Array, CscMatrix, Array]: ...
@overload
def ksvd(
    params: object, verbose: str = "", *, nargout: Literal[4]
) -> tuple[Array, CscMatrix, Array, Array]: ...
@overload
def ksvd(params: object, verbose: str = "", *, nargout: int) -> _KsvdOutputs: ...
def ksvd(params: object, verbose: str = "", *, nargout: int = 1) -> _KsvdOutputs:
    """Learn a dictionary by K-SVD, as ksvdbox does.

    The MATLAB call is ``[D, Gamma, err, gerr] = ksvd(params)``.

    Parameters
    ----------
    params : dict or struct
        ``data`` holds the signals, one per column. ``Tdata`` is the number of atoms per signal, and
        ``Edata`` is a bound on the norm of each residual, within at most ``maxatoms`` atoms. If
        both are given, ``codemode`` must be "sparsity" or "error". ``dictsize`` is the number of
        atoms, and ``initdict`` holds the first atoms or the numbers of columns of the data, counted
        from 1. ``iternum`` is the number of iterations (10 by default), ``exact`` asks for exact
        updates of the atoms, and ``testdata`` holds test signals. ``memusage`` has no effect, and
        ``muthresh`` may only be 0.99.
    verbose : str, default=""
        Any text that is not empty shows a progress bar.
    nargout : {1, 2, 3, 4}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column.
    Gamma : scipy.sparse.csc_matrix of shape (K, n)
        Only if `nargout` is at least 2. The codes.
    err : array
        Only if `nargout` is at least 3. One value per iteration: the root-mean-square error with
        ``Tdata``, or the mean number of atoms with ``Edata``.
    gerr : array
        Only if `nargout` is 4. The same measure on the test data.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> X = np.random.default_rng(0).random((8, 200))
    >>> matlab.ksvd({"data": X, "Tdata": 2, "dictsize": 12}).shape
    (8, 12)
    """
    given = fields("params", params, _KSVDBOX)
    data = _finite_matrix("params.data", given.get("data"))
    checks.require(
        checks.number("params.muthresh", given.get("muthresh", MUTHRESH)) == MUTHRESH,
        "params.muthresh is not available: similar atoms are replaced if that lowers the error",
    )
    limits = _coding_options(given)
    by_error = "eps" in limits
    test_errors = []

    def test(state: spdict.State) -> None:
        signals = _finite_matrix("params.testdata", given["testdata"])
        checks.require_rows("params.testdata", signals, len(data), "params.data has")
        codes = spdict.omp(signals, state.D, **limits)
        error = np.sum((signals - state.D @ codes) ** 2) / signals.shape[1]
        test_errors.append(codes.nnz / signals.shape[1] if by_error else _rmse(error, len(data)))

    count = checks.optional_count("params.dictsize", given.get("dictsize"))
    D, codes, history = spdict.ksvd(
        data,
        count,
        D=_initial_atoms(given, data, count),
        iter=given.get("iternum", ITERNUM),
        exact=given.get("exact", False),
        verbose=bool(verbose),
        callback=test if "testdata" in given else None,
        return_history=True,
        **limits,
    )
    errors = (
        np.array(history.get("atoms", []))
        if by_error
        else _rmse(history.get("error", []), len(data))
    )
    return cast("_KsvdOutputs", outputs((D, codes, errors, np.array(test_errors)), nargout))


@overload
def KSVD(Data: MatrixLike, param: object, *, nargout: Literal[1] = ...) -> Array: ...
@overload
def KSVD(
    Data: MatrixLike, param: object, *, nargout: Literal[2]
) -> tuple[Array, dict[str, Any]]: ...
@overload
def KSVD(
    Data: MatrixLike, param: object, *, nargout: int
) -> Array | tuple[Array, dict[str, Any]]: ...
def KSVD(
    Data: MatrixLike, param: object, *, nargout: int = 1
) -> Array | tuple[Array, dict[str, Any]]:
    """Learn a dictionary by K-SVD, as the toolbox of Aharon and Elad does.

    The MATLAB call is ``[D, output] = KSVD(Data, param)``.

    Parameters
    ----------
    Data : array of shape (m, n)
        The signals, one per column.
    param : dict or struct
        ``K`` is the number of atoms, and ``numIteration`` the number of iterations. ``L`` is the
        number of atoms per signal. With ``errorFlag``, signals are instead coded to a
        root-mean-square error of ``errorGoal`` per entry, with at most m / 2 atoms.
        ``preserveDCAtom`` keeps the first atom constant. ``InitializationMethod`` is
        "DataElements", or "GivenMatrix" to start from ``initialDictionary``. ``displayProgress``
        shows a progress bar.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column.
    output : dict
        Only if `nargout` is 2. "CoefMatrix" holds the codes. "totalerr" holds the root-mean-square
        error, and "numCoef" the mean number of atoms, after each iteration.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> X = np.random.default_rng(0).random((8, 200))
    >>> matlab.KSVD(X, {"K": 12, "L": 2, "numIteration": 3}).shape
    (8, 12)
    """
    given, data = fields("param", param, _ORIGINAL), _finite_matrix("Data", Data)
    count = checks.integer("param.K", given.get("K"), 1)
    limits: dict[str, Any]
    if checks.flag("param.errorFlag", given.get("errorFlag", False)):
        goal = checks.number("param.errorGoal", given.get("errorGoal"))
        limits = {"eps": len(data) * goal**2, "L": max(len(data) // 2, 1)}
    else:
        limits = {"L": checks.integer("param.L", given.get("L"), 1)}
    method = given.get("InitializationMethod", "DataElements")
    start = data
    if (
        checks.choice("param.InitializationMethod", method, ("DataElements", "GivenMatrix"))
        == "GivenMatrix"
    ):
        start = checks.finite_atoms(
            "param.initialDictionary", given.get("initialDictionary"), len(data), "Data"
        )
    fixed = int(checks.flag("param.preserveDCAtom", given.get("preserveDCAtom", False)))
    D, codes, history = spdict.ksvd(
        data,
        count,
        D=np.hstack([np.ones((len(data), fixed), start.dtype), start[:, : count - fixed]]),
        iter=checks.integer("param.numIteration", given.get("numIteration"), 1),
        fixed=fixed,
        rule="classical",
        verbose=given.get("displayProgress", False),
        return_history=True,
        **limits,
    )
    output = {
        "CoefMatrix": codes,
        "totalerr": _rmse(history["error"], len(data)),
        "numCoef": np.array(history["atoms"]),
    }
    return cast("Array | tuple[Array, dict[str, Any]]", outputs((D, output), nargout))
