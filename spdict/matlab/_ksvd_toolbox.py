"""The learners and the coders of the original K-SVD toolbox, by Aharon and Elad."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

import spdict
from spdict._base import checks
from spdict._base.types import Array, CscMatrix, MatrixLike, Seed
from spdict._coding.coders import Omp
from spdict._learning.ksvd.published import Method, PublishedLearner
from spdict._learning.loop import Loop
from spdict.matlab._dictionaries import dictdist
from spdict.matlab._ksvdbox import training_data, warn_if_untrained
from spdict.matlab._structs import fields, option, wants_two_outputs

_Outputs: TypeAlias = Array | tuple[Array, dict[str, Any]]

_FIELDS = (
    *("K", "L", "numIteration", "errorFlag", "errorGoal", "preserveDCAtom", "displayProgress"),
    *("InitializationMethod", "initialDictionary", "TrueDictionary"),
)


def error_coder(name: str, errorGoal: object, rows: int) -> Omp:
    """Translate an error per entry. The toolbox gives a code at most half as many atoms as rows."""
    bound = rows * checks.number(name, errorGoal) ** 2
    return Omp.checked(1, math.ceil(rows / 2), bound, None, "classical")


def OMP(D: MatrixLike, X: MatrixLike, L: ArrayLike) -> CscMatrix:
    """Code each signal with a given number of atoms, by classical OMP.

    The MATLAB call is ``A = OMP(D, X, L)``.

    Parameters
    ----------
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    X : array of shape (m, n)
        The signals, one per column.
    L : int
        The largest number of atoms in a code.

    Returns
    -------
    scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.OMP(np.eye(2), [3.0, 0.2], 1).toarray().ravel()
    array([3., 0.])
    """
    return spdict.omp(X, D, L, rule="classical")


def OMPerr(D: MatrixLike, X: MatrixLike, errorGoal: ArrayLike) -> CscMatrix:
    """Code each signal to a given error per entry, by classical OMP.

    The MATLAB call is ``A = OMPerr(D, X, errorGoal)``. A code has at most ``ceil(m / 2)`` atoms.

    Parameters
    ----------
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    X : array of shape (m, n)
        The signals, one per column.
    errorGoal : float
        The bound on the root mean square of the entries of each residual.

    Returns
    -------
    scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.OMPerr(np.eye(4), [3.0, 2.0, 0.2, 0.1], 0.5).toarray().ravel()
    array([3., 2., 0., 0.])
    """
    signals = checks.signals("X", X)
    coder = error_coder("errorGoal", errorGoal, signals.shape[0])
    return spdict.omp(signals, D, coder.max_atoms, coder.max_error, rule="classical")


def _method(given: dict[str, Any], rows: int, update: Literal["exact", "least squares"]) -> Method:
    if checks.flag("param.errorFlag", given.get("errorFlag", False)):
        coder = error_coder("param.errorGoal", given.get("errorGoal"), rows)
    else:
        coder = Omp.checked(
            1, checks.integer("param.L", given.get("L"), 1), None, None, "classical"
        )
    has_constant = checks.flag("param.preserveDCAtom", given.get("preserveDCAtom", False))
    checks.require(rows > 1 or not has_constant, "param.preserveDCAtom needs two rows or more")
    return Method(coder, update, constant_atom=has_constant)


def _start(given: dict[str, Any], data: Array, free_count: int) -> Array:
    method = given.get("InitializationMethod", "DataElements")
    method = option("param.InitializationMethod", method, ("DataElements", "GivenMatrix"))
    if method == "DataElements":
        return data
    name = "param.initialDictionary"
    start = checks.finite_atoms(name, given.get("initialDictionary"), len(data), "Data")
    checks.require(
        start.shape[1] >= free_count,
        f"{name} has {start.shape[1]} columns, but param.K asks for {free_count}",
    )
    return start


def _train(
    Data: object, param: object, update: Literal["exact", "least squares"], nargout: int, seed: Seed
) -> _Outputs:
    given, data = fields("param", param, _FIELDS), training_data("Data", Data)
    count = checks.integer("param.K", given.get("K"), 1, checks.MOST_ATOMS)
    iterations = checks.integer("param.numIteration", given.get("numIteration"), 1)
    method, wants_output = _method(given, len(data), update), wants_two_outputs(nargout)
    start = _start(given, data, count - method.constant_atom)
    truth, ratios = given.get("TrueDictionary"), []
    if truth is not None:
        truth = checks.finite_atoms("param.TrueDictionary", truth, len(data), "Data")

    def compare(state: spdict.State) -> None:
        if truth is not None:
            ratios.append(100 * dictdist(state.D, truth, nargout=2)[1])

    learner = PublishedLearner(data, method, count, start, checks.seed(seed))
    verbose = checks.flag("param.displayProgress", given.get("displayProgress", False))
    D, history = learner.train(iterations, Loop(verbose, compare))
    warn_if_untrained(data, history, "param.errorGoal")
    if not wants_output:
        return D
    output = {
        "CoefMatrix": learner.final_codes(D).to_csc(),
        "totalerr": np.array(history["rmse"][1:]),
        "numCoef": np.array(history["atoms"]),
    }
    return D, output if truth is None else output | {"ratio": np.array(ratios)}


@overload
def KSVD(
    Data: MatrixLike, param: object, *, nargout: Literal[1] = ..., seed: Seed = ...
) -> Array: ...
@overload
def KSVD(
    Data: MatrixLike, param: object, *, nargout: Literal[2], seed: Seed = ...
) -> tuple[Array, dict[str, Any]]: ...
@overload
def KSVD(Data: MatrixLike, param: object, *, nargout: int, seed: Seed = ...) -> _Outputs: ...
def KSVD(Data: MatrixLike, param: object, *, nargout: int = 1, seed: Seed = 0) -> _Outputs:
    """Learn a dictionary by the K-SVD algorithm of Aharon, Elad and Bruckstein.

    The MATLAB call is ``[D, output] = KSVD(Data, param)``. Each iteration codes the signals by
    classical OMP and updates the atoms by an SVD, in random order. It then replaces the atoms that
    fewer than four signals use, or whose absolute cosine with another is above 0.99, by the
    worst-represented signals. `spdict.ksvd` usually finds a better dictionary.

    Parameters
    ----------
    Data : array of shape (m, n)
        The signals, one per column.
    param : dict or struct
        The problem, in these fields:

        - ``K``: the number of atoms.
        - ``numIteration``: the number of iterations.
        - ``L``: the number of atoms per signal.
        - ``errorFlag``: if it is 1, ``L`` is not used. The signals are instead coded to a
          root-mean-square error of ``errorGoal`` per entry, with at most ``ceil(m / 2)`` atoms.
        - ``preserveDCAtom``: if it is 1, the first atom is constant and the others have mean zero.
        - ``InitializationMethod``: "DataElements", the default, starts from the first signals.
          "GivenMatrix" starts from the first columns of ``initialDictionary``.
        - ``TrueDictionary``: the atoms that generated the data, for the output "ratio".
        - ``displayProgress``: if it is 1, a progress bar is shown.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.
    seed : int, numpy.random.Generator or None, default=0
        The source of all random choices. None gives a different result in each call, as in MATLAB.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column.
    output : dict
        Only if `nargout` is 2. "CoefMatrix" holds the codes for the final atoms. "totalerr" holds
        the root-mean-square error of each iteration but the first, and "numCoef" the mean number of
        atoms in each iteration. With ``TrueDictionary``, "ratio" holds for each iteration the
        percentage of its atoms that have an absolute cosine above 0.99 with a learned atom.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> X = np.random.default_rng(0).random((8, 200))
    >>> matlab.KSVD(X, {"K": 12, "L": 2, "numIteration": 3}).shape
    (8, 12)
    """
    return _train(Data, param, "exact", nargout, seed)


@overload
def MOD(
    Data: MatrixLike, param: object, *, nargout: Literal[1] = ..., seed: Seed = ...
) -> Array: ...
@overload
def MOD(
    Data: MatrixLike, param: object, *, nargout: Literal[2], seed: Seed = ...
) -> tuple[Array, dict[str, Any]]: ...
@overload
def MOD(Data: MatrixLike, param: object, *, nargout: int, seed: Seed = ...) -> _Outputs: ...
def MOD(Data: MatrixLike, param: object, *, nargout: int = 1, seed: Seed = 0) -> _Outputs:
    """Learn a dictionary by the method of optimal directions.

    The MATLAB call is ``[D, output] = MOD(Data, param)``. It differs from `KSVD` only in the update
    of the atoms, which are fitted all at once by least squares while the codes are fixed.

    Parameters
    ----------
    Data : array of shape (m, n)
        The signals, one per column.
    param : dict or struct
        The problem. It needs the number of atoms ``K``, the number of iterations ``numIteration``
        and the number of atoms per signal ``L``. `KSVD` describes all the fields.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.
    seed : int, numpy.random.Generator or None, default=0
        The source of the starting atoms that are drawn if the given ones are too few.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column.
    output : dict
        Only if `nargout` is 2. The codes and the figures of each iteration, as from `KSVD`.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> X = np.random.default_rng(0).random((8, 200))
    >>> matlab.MOD(X, {"K": 12, "L": 2, "numIteration": 3}).shape
    (8, 12)
    """
    return _train(Data, param, "least squares", nargout, seed)
