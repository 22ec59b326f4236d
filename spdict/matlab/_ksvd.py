"""Rubinstein's ksvdbox and ompbox, and the toolbox of Aharon and Elad. All use classical OMP."""

from __future__ import annotations

from typing import Any

import numpy as np

import spdict
from spdict._base import checks
from spdict._base.types import Array
from spdict.matlab._structs import fields, outputs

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


def omp(D: Any, X: Any, G: Any, T: Any) -> Any:
    """``Gamma = omp(D, X, G, T)``: T atoms for each signal. G, the Gram matrix, is not needed."""
    return spdict.omp(X, D, L=T, rule="classical")


def omp2(D: Any, X: Any, G: Any, epsilon: Any, *, maxatoms: Any = None) -> Any:
    """``Gamma = omp2(D, X, G, epsilon)``, where epsilon bounds the residual's plain norm."""
    bound = checks.number("epsilon", epsilon) ** 2
    return spdict.omp(
        X, D, L=checks.optional_count("maxatoms", maxatoms), eps=bound, rule="classical"
    )


def _finite_matrix(name: str, value: object) -> Array:
    """Checked here, so that a message has the toolbox's name for it."""
    array = checks.matrix(name, value)
    checks.finite(name, array)
    return array


def _rmse(errors: Any, rows: int) -> Array:
    return np.sqrt(np.divide(errors, rows))  # type: ignore[no-any-return]


def _initial_atoms(given: dict[str, Any], data: Array, count: int | None) -> Array | None:
    if "initdict" not in given:
        return None
    start = checks.real_array("params.initdict", given["initdict"])
    if start.squeeze().ndim <= 1 and np.all(start % 1 == 0):  # columns of the data, from 1
        columns = [
            checks.integer("params.initdict", i, 1, data.shape[1]) - 1 for i in start.ravel()
        ]
        start = data[:, columns]
    return _finite_matrix("params.initdict", start)[:, :count]


def ksvd(params: Any, verbose: str = "", *, nargout: int = 1) -> Any:
    """``[D, Gamma, err, gerr] = ksvd(params)``

    `err` and `gerr` have a value for each iteration, on the data and on the test data: the RMSE
    with Tdata, and the mean number of atoms with Edata. `memusage` has no effect.
    """
    given = fields("params", params, _KSVDBOX)
    data = _finite_matrix("params.data", given.get("data"))
    checks.require(
        checks.number("params.muthresh", given.get("muthresh", 0.99)) == 0.99,
        "params.muthresh is not available: similar atoms are replaced if that lowers the error",
    )
    if "codemode" not in given:
        checks.require(
            ("Tdata" in given) != ("Edata" in given),
            "give one of params.Tdata and params.Edata, or params.codemode",
        )
    mode = given.get("codemode", "error" if "Edata" in given else "sparsity")
    by_error = checks.choice("params.codemode", mode, ("sparsity", "error")) == "error"
    limits: dict[str, Any] = {"rule": "classical"}
    if by_error:
        limits["eps"] = checks.number("params.Edata", given.get("Edata")) ** 2
        limits["L"] = checks.optional_count("params.maxatoms", given.get("maxatoms"))
    else:
        limits["L"] = checks.integer("params.Tdata", given.get("Tdata"), 1)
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
        iter=given.get("iternum", 10),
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
    return outputs((D, codes, errors, np.array(test_errors)), nargout)


def KSVD(Data: Any, param: Any, *, nargout: int = 1) -> Any:
    """``[D, output] = KSVD(Data, param)``, where errorGoal is an error for each entry.

    `output` has CoefMatrix and, for each iteration, totalerr (the RMSE) and numCoef.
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
    return outputs((D, output), nargout)
