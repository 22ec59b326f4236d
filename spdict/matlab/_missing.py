"""The functions of the toolboxes that spdict lacks. Calling one raises an error that says so."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

_PATH_CODING = "path coding. mexProximalGraph and mexFistaGraph take overlapping groups"
_STOCHASTIC = "incremental or stochastic solver. mexFistaFlat fits the same losses and penalties"
_GRAPH_TOOLS = "tools for the graphs of path coding. See scipy.sparse.csgraph"
_NON_NEGATIVE = "non-negative K-SVD. Use nnsc to learn, and mexLasso with param.pos to code"
MISSING = {
    "mexProximalPathCoding": _PATH_CODING,
    "mexFistaPathCoding": _PATH_CODING,
    "mexEvalPathCoding": _PATH_CODING,
    "mexRemoveCyclesGraph": _GRAPH_TOOLS,
    "mexCountPathsDAG": _GRAPH_TOOLS,
    "mexCountConnexComponents": _GRAPH_TOOLS,
    "mexIncrementalProx": _STOCHASTIC,
    "mexStochasticProx": _STOCHASTIC,
    "mexSvmMisoOneVsRest": "support vector machine. Use sklearn.svm.LinearSVC",
    "mexConvFista": "MATLAB form of convolutional sparse coding",
    "mexProjSplx": "such form. mexDecompSimplex(X, np.eye(len(X))) projects on the unit simplex",
    "solverPoisson": "such form. Use mexFistaFlat with param.loss = 'poisson' and param.pos",
    "KSVD_NN": _NON_NEGATIVE,
    "NN_BP": _NON_NEGATIVE,
    "gererateSyntheticDictionaryAndData": "generator of test data. Draw it with numpy.random",
}


def missing_function(name: str) -> Callable[..., NoReturn]:
    """As in MATLAB, a script fails only if it reaches the call, and not at its imports."""
    if name not in MISSING:
        raise AttributeError(f"module 'spdict.matlab' has no attribute {name!r}")

    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise NotImplementedError(f"{name} is not implemented: spdict has no {MISSING[name]}")

    return refuse
