"""Rubinstein's ompbox: classical OMP, from the signals or from their correlations."""

from __future__ import annotations

import math
import time
from typing import Any, cast, overload

import numpy as np
from numpy.typing import ArrayLike

import spdict
from spdict._base import arrays, checks
from spdict._base.columns import norms
from spdict._base.types import Array, CscMatrix, MatrixLike
from spdict.matlab._structs import finite_matrix, is_empty, named_options, option, plain

UNIT_TOLERANCE = 1e-2  # on a squared norm; it admits atoms that were saved with a few digits
GRAM_TOLERANCE = 1e-3  # relative; it admits a Gram matrix that was computed in float32
_OPTIONS = "gammamode", "checkdict", "messages", "profile"


def atom_limit(name: str, maxatoms: object) -> int | None:
    """Read the option `maxatoms`, for which a negative value means no limit."""
    limit = checks.unless_infinite(maxatoms, name)
    if limit is None or checks.number(name, limit, -np.inf) < 0:
        return None
    return int(checks.number(name, limit, 1))


def has_messages(name: str, seconds: object) -> bool:
    """Read the time between progress messages. If it is not positive, there are none."""
    return checks.number(name, seconds, -np.inf) > 0


def _is_on(options: dict[str, Any], name: str) -> bool:
    return option(name, options.get(name, "off"), ("on", "off")) == "on"


def _require_unit_atoms(problem: dict[str, Any]) -> None:
    has_atoms = "D" in problem
    energies = norms(checks.matrix("D", problem["D"])) ** 2 if has_atoms else np.diag(problem["Q"])
    checks.require(
        np.all(abs(energies - 1) <= UNIT_TOLERANCE),
        "checkdict is 'on', and the atoms do not have unit norm: use normcols(D)",
    )


def _solve(problem: dict[str, Any], options: dict[str, Any], **limits: Any) -> CscMatrix | Array:
    is_full = option("gammamode", options.get("gammamode", "sparse"), ("sparse", "full")) == "full"
    reports = _is_on(options, "profile") | has_messages("messages", options.get("messages", -1))
    if _is_on(options, "checkdict"):
        _require_unit_atoms(problem)
    began = time.perf_counter()
    codes = cast(
        "CscMatrix | Array", spdict.omp(**problem | limits, rule="classical", dense=is_full)
    )
    if reports:
        print(f"omp: {codes.shape[1]} signals coded in {time.perf_counter() - began:.3g} seconds")
    return codes


def _from_correlations(DtX: object, G: object) -> dict[str, Any]:
    checks.require(not is_empty(G), "G is required with DtX, and must be D.T @ D")
    correlations, gram = finite_matrix("DtX", DtX), checks.matrix("G", G)
    checks.shaped("G", gram, (len(correlations),) * 2, "with one row and column per row of DtX")
    return {"Q": gram, "q": correlations}


def _shape(name: str, value: Any) -> tuple[int, ...]:
    return tuple((value if hasattr(value, "shape") else arrays.unwrapped(name, value)).shape)


def _are_energies(first: object, second: object, G: object) -> bool:
    """Tell whether the arguments are ``DtX, XtX, G`` and not ``D, X, G``.

    In MATLAB, XtX is the argument with one row. A NumPy vector may be XtX or one signal, so the
    shapes decide. If all three are square, D is recognised by its Gram matrix.
    """
    shape = _shape("X", second)
    if len(shape) > 1 and shape[:-1] != (1,):
        return False
    rows, columns = (*_shape("D", first), 1, 1)[:2]
    if len(shape) != 1 and rows > 1:
        return True
    if is_empty(G) or _shape("G", G) != (rows, rows) or math.prod(shape) != columns:
        return False
    if rows != columns:
        return True
    matrix, gram = checks.matrix("D", first), checks.matrix("G", G)
    return bool(abs(matrix.T @ matrix - gram).max() > GRAM_TOLERANCE * abs(gram).max())


@overload
def omp(D: MatrixLike, X: MatrixLike, G: object, T: ArrayLike | None = ...) -> CscMatrix: ...
@overload
def omp(
    D: MatrixLike, X: MatrixLike, G: object, T: ArrayLike | None = ..., *pairs: Any, **options: Any
) -> CscMatrix | Array: ...
def omp(
    D: MatrixLike, X: MatrixLike, G: object, T: ArrayLike | None = None, *pairs: Any, **options: Any
) -> CscMatrix | Array:
    """Code each signal with a given number of atoms, as ompbox does.

    The MATLAB calls are ``Gamma = omp(D, X, G, T, ...)`` and ``Gamma = omp(DtX, G, T, ...)``. In
    the second, DtX is ``D.T @ X`` and G is ``D.T @ D``. The parameters are named after the first.

    Parameters
    ----------
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    X : array of shape (m, n)
        The signals, one per column.
    G : array of shape (p, p)
        The Gram matrix, or an empty array. It is not read when the atoms are given.
    T : int, default=None
        The largest number of atoms in a code.
    *pairs : tuple
        Names and values of options in turn, in any letter case. "gammamode" is "sparse" or "full",
        the form of the result. "checkdict" set to "on" refuses atoms that do not have unit norm. It
        is "off" by default, because the codes are right for any norms. A positive "messages", or
        "profile" set to "on", prints the number of signals and the time that they took.
    **options : dict
        The same options, as keywords.

    Returns
    -------
    scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column. They are an array if "gammamode" is "full".

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.omp(np.eye(2), [3.0, 0.2], [], 1).toarray().ravel()
    array([3., 0.])
    """
    count: Any
    if T is None or isinstance(plain(T), str):
        problem, count, pairs = _from_correlations(D, X), G, pairs if T is None else (T, *pairs)
    else:
        problem, count = {"D": D, "X": X}, T
    checks.require(not is_empty(count), "call omp(D, X, G, T) or omp(DtX, G, T): T is missing")
    return _solve(problem, named_options(pairs, options, _OPTIONS), L=count)


@overload
def omp2(
    D: MatrixLike,
    X: MatrixLike,
    G: object,
    epsilon: ArrayLike,
    *,
    maxatoms: ArrayLike | None = ...,
) -> CscMatrix: ...
@overload
def omp2(
    D: MatrixLike, X: MatrixLike, G: object, epsilon: ArrayLike, *pairs: Any, **options: Any
) -> CscMatrix | Array: ...
def omp2(
    D: MatrixLike, X: MatrixLike, G: object, epsilon: ArrayLike, *pairs: Any, **options: Any
) -> CscMatrix | Array:
    """Code each signal to a given error, as ompbox does.

    The MATLAB calls are ``Gamma = omp2(D, X, G, epsilon, ...)`` and
    ``Gamma = omp2(DtX, XtX, G, epsilon, ...)``. In the second, DtX is ``D.T @ X``, XtX is the row
    or vector ``(X * X).sum(axis=0)`` and G is ``D.T @ D``. The parameters are named after the
    first.

    Parameters
    ----------
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    X : array of shape (m, n)
        The signals, one per column.
    G : array of shape (p, p)
        The Gram matrix, or an empty array. It is not needed when the atoms are given.
    epsilon : float
        The bound on the Euclidean norm of each residual. It is not squared.
    *pairs : tuple
        Names and values of options in turn, in any letter case. "maxatoms" is the largest number of
        atoms in a code. If it is negative, as by default, there is no limit. The other options are
        "gammamode", "checkdict", "messages" and "profile", which `omp` describes.
    **options : dict
        The same options, as keywords.

    Returns
    -------
    scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column. They are an array if "gammamode" is "full".

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.omp2(np.eye(2), [3.0, 0.2], [], 0.5).toarray().ravel()
    array([3., 0.])
    """
    given = named_options(pairs, options, (*_OPTIONS, "maxatoms"))
    problem: dict[str, Any] = {"D": D, "X": X}
    if _are_energies(D, X, G):
        problem = _from_correlations(D, G)
        energies = checks.real_array("XtX", X).reshape(1, -1)
        checks.shaped("XtX", energies, (1, problem["q"].shape[1]), "like a row of DtX")
        # The Gram form reads only the norms of the signals.
        problem["X"] = np.sqrt(checks.non_negative("XtX", energies))
    limit = atom_limit("maxatoms", given.get("maxatoms"))
    return _solve(problem, given, L=limit, eps=checks.number("epsilon", epsilon) ** 2)
