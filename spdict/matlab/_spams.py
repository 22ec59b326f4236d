"""SPAMS's mex functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import spdict
from spdict._base import checks
from spdict.matlab._structs import fields, outputs

_SPELLINGS = {
    "lambda": "lambda1",
    "length_path": "max_length_path",
    "iter_udpateD": "iter_updateD",
    "logName_deprecated": "logName",
}
_NOT_FIELDS = {
    "X",
    "Q",
    "q",
    "model",
    "return_model",
    "return_reg_path",
    "return_lasso",
    "returnAB",
    "return_optim_info",
}
# The fields of the other functions, which one struct often serves as well.
_OTHER_FIELDS = """
    accelerated averaging_mode center_shifts determineEta double_rows dual_norm epochs eta eval
    graph iters minibatches normalized optimized_solver precision random shifts strategy tau
    threads tree warm_restart weighting_mode
""".split()  # noqa: SIM905
_FUNCTIONS: list[Callable[..., Any]] = [
    spdict.lasso,
    spdict.omp,
    spdict.cd,
    spdict.sparseProject,
    spdict.trainDL,
    spdict.archetypalAnalysis,
    spdict.fistaFlat,
]
_KNOWN = (
    {
        *_SPELLINGS,
        *_OTHER_FIELDS,
        *(name for function in _FUNCTIONS for name in inspect.signature(function).parameters),
    }
    - _NOT_FIELDS
    - {"U", "A0", "Z0", "Y", "W0"}
)


def _call(function: Callable[..., Any], param: Any, **arguments: Any) -> Any:
    """`arguments` win over the fields."""
    given = fields("param", param, _KNOWN)
    accepted = inspect.signature(function).parameters
    if function is spdict.sparseProject:
        given.pop("lambda", None)
    elif "lambda1" in accepted:
        is_optional = function in (spdict.omp, spdict.ompMask) or (
            "regul" in accepted and "lambda1" not in given
        )
        checks.require("lambda" in given or is_optional, "param.lambda is required")
        given.pop("lambda1", None)
    options = {_SPELLINGS.get(field, field): value for field, value in given.items()}
    return function(
        **{name: value for name, value in options.items() if name in accepted} | arguments
    )


def _wants_more(nargout: object, most: int = 2) -> bool:
    return checks.integer("nargout", nargout, 1, most) > 1


def mexLasso(X: Any, *rest: Any, nargout: int = 1) -> Any:
    """``[A, path] = mexLasso(X, D, param)`` or ``mexLasso(X, Q, q, param)``"""
    checks.require(len(rest) in (2, 3), "call mexLasso(X, D, param) or mexLasso(X, Q, q, param)")
    matrices = {"D": rest[0]} if len(rest) == 2 else {"D": None, "Q": rest[0], "q": rest[1]}
    return _call(
        spdict.lasso, rest[-1], X=X, **matrices, verbose=False, return_reg_path=_wants_more(nargout)
    )


def mexLassoMask(X: Any, D: Any, B: Any, param: Any) -> Any:
    """``A = mexLassoMask(X, D, B, param)``"""
    return _call(spdict.lassoMask, param, X=X, D=D, B=B)


def mexLassoWeighted(X: Any, D: Any, W: Any, param: Any) -> Any:
    """``A = mexLassoWeighted(X, D, W, param)``"""
    return _call(spdict.lassoWeighted, param, X=X, D=D, W=W, verbose=False)


def mexOMP(X: Any, D: Any, param: Any, *, nargout: int = 1) -> Any:
    """``[A, path] = mexOMP(X, D, param)``"""
    return _call(spdict.omp, param, X=X, D=D, return_reg_path=_wants_more(nargout))


def mexOMPMask(X: Any, D: Any, B: Any, param: Any, *, nargout: int = 1) -> Any:
    """``[A, path] = mexOMPMask(X, D, B, param)``"""
    return _call(spdict.ompMask, param, X=X, D=D, B=B, return_reg_path=_wants_more(nargout))


def mexSOMP(X: Any, D: Any, list_groups: Any, param: Any) -> Any:
    """``A = mexSOMP(X, D, list_groups, param)``, with the groups counted from 0."""
    return _call(spdict.somp, param, X=X, D=D, list_groups=list_groups)


def mexCD(X: Any, D: Any, A0: Any, param: Any) -> Any:
    """``A = mexCD(X, D, A0, param)``"""
    return _call(spdict.cd, param, X=X, D=D, A0=A0)


def mexL1L2BCD(X: Any, D: Any, alpha0: Any, list_groups: Any, param: Any) -> Any:
    """``A = mexL1L2BCD(X, D, alpha0, list_groups, param)``"""
    return _call(spdict.l1L2BCD, param, X=X, D=D, alpha0=alpha0, list_groups=list_groups)


def mexSparseProject(U: Any, param: Any) -> Any:
    """``V = mexSparseProject(U, param)``, whose field is lambda1 and not lambda."""
    return _call(spdict.sparseProject, param, U=U)


def mexProximalFlat(U: Any, param: Any, *, nargout: int = 1) -> Any:
    """``[V, value] = mexProximalFlat(U, param)``"""
    return _call(spdict.proximalFlat, param, U=U, return_val_loss=_wants_more(nargout))


def mexFistaFlat(Y: Any, X: Any, W0: Any, param: Any, *, nargout: int = 1) -> Any:
    """``[W, info] = mexFistaFlat(Y, X, W0, param)``"""
    return _call(spdict.fistaFlat, param, Y=Y, X=X, W0=W0, return_optim_info=_wants_more(nargout))


def mexTrainDL(X: Any, param: Any, model: Any = None, *, nargout: int = 1) -> Any:
    """``[D, model] = mexTrainDL(X, param, model)``"""
    earlier = fields("model", model) or None
    return _call(spdict.trainDL, param, X=X, model=earlier, return_model=_wants_more(nargout))


def mexTrainDL_Memory(X: Any, param: Any) -> Any:
    """``D = mexTrainDL_Memory(X, param)``"""
    return _call(spdict.trainDL_Memory, param, X=X)


def nmf(X: Any, param: Any, *, nargout: int = 1) -> Any:
    """``[U, V] = nmf(X, param)``"""
    return _call(spdict.nmf, param, X=X, return_lasso=_wants_more(nargout))


def nnsc(X: Any, param: Any, *, nargout: int = 1) -> Any:
    """``[U, V] = nnsc(X, param)``"""
    return _call(spdict.nnsc, param, X=X, return_lasso=_wants_more(nargout))


def mexArchetypalAnalysis(X: Any, *rest: Any, nargout: int = 1) -> Any:
    """``[Z, A, B] = mexArchetypalAnalysis(X, param)`` or ``mexArchetypalAnalysis(X, Z0, param)``"""
    checks.require(len(rest) in (1, 2), "call mexArchetypalAnalysis(X, param) or (X, Z0, param)")
    param = {"randominit": True} | fields("param", rest[-1])
    checks.require(len(rest) == 2 or "p" in param, "param.p is required")
    start = rest[0] if len(rest) == 2 else None
    return outputs(_call(spdict.archetypalAnalysis, param, X=X, Z0=start, returnAB=True), nargout)


def mexDecompSimplex(X: Any, Z: Any, param: Any = None) -> Any:
    """``A = mexDecompSimplex(X, Z, param)``"""
    return _call(spdict.decompSimplex, param, X=X, Z=Z)


def displayPatches(D: Any) -> Any:
    """``displayPatches(D)``, which clips at 3.5 deviations. It returns the mosaic."""
    return spdict.displayPatches(D, deviations=3.5)


def mexConjGrad(A: Any, b: Any, *rest: Any) -> Any:
    """``x = mexConjGrad(A, b, x0, tol, itermax)``, as a column."""
    return spdict.conjGrad(A, b, *rest)[:, None]


mexBayer = spdict.bayer
mexCalcAAt = spdict.calcAAt
mexCalcXAt = spdict.calcXAt
mexCalcXtY = spdict.calcXtY
mexCalcXY = spdict.calcXY
mexCalcXYt = spdict.calcXYt
mexInvSym = spdict.invSym
mexNormalize = spdict.normalize
mexSort = spdict.sort
