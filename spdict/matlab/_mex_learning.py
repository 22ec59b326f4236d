"""SPAMS's dictionary learning and matrix factorisations."""

from __future__ import annotations

from typing import Any, Literal, cast, overload

import spdict
from spdict._base import checks
from spdict._base.structs import is_struct
from spdict._base.types import Array, CscMatrix, MatrixLike
from spdict.matlab._spams import call
from spdict.matlab._structs import fields, is_empty, outputs, wants_two_outputs


@overload
def mexTrainDL(
    X: MatrixLike, param: object, model: object = None, *, nargout: Literal[1] = ...
) -> Array: ...
@overload
def mexTrainDL(
    X: MatrixLike, param: object, model: object = None, *, nargout: Literal[2]
) -> tuple[Array, dict[str, Any]]: ...
@overload
def mexTrainDL(
    X: MatrixLike, param: object, model: object = None, *, nargout: int
) -> Array | tuple[Array, dict[str, Any]]: ...
def mexTrainDL(
    X: MatrixLike, param: object, model: object = None, *, nargout: int = 1
) -> Array | tuple[Array, dict[str, Any]]:
    """Learn a dictionary from minibatches.

    The MATLAB call is ``[D, model] = mexTrainDL(X, param, model)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    param : dict or struct
        The options of `spdict.trainDL`, as fields. The field ``lambda`` is required, and stands for
        `lambda1`.
    model : dict or struct, default=None
        The model of an earlier call, from which training resumes.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column.
    model : dict
        Only if `nargout` is 2. The state of training, for a later call.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> X = np.random.default_rng(0).random((8, 200))
    >>> matlab.mexTrainDL(X, {"K": 12, "lambda": 0.1, "iter": 5, "verbose": 0}).shape
    (8, 12)
    """
    earlier = fields("model", model) or None
    return cast(
        "Array | tuple[Array, dict[str, Any]]",
        call(spdict.trainDL, param, X=X, model=earlier, return_model=wants_two_outputs(nargout)),
    )


def mexTrainDL_Memory(X: MatrixLike, param: object) -> Array:
    """Learn a dictionary, with the arguments of SPAMS's variant that keeps all the codes.

    The MATLAB call is ``D = mexTrainDL_Memory(X, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    param : dict or struct
        The options of `spdict.trainDL_Memory`, as fields. The field ``lambda`` is required, and
        stands for `lambda1`.

    Returns
    -------
    array of shape (m, K)
        The learned atoms, one per column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> X = np.random.default_rng(0).random((8, 200))
    >>> matlab.mexTrainDL_Memory(X, {"K": 12, "lambda": 0.1, "iter": 5}).shape
    (8, 12)
    """
    return cast("Array", call(spdict.trainDL_Memory, param, X=X))


def _non_negative(
    X: MatrixLike, param: dict[str, Any], nargout: int
) -> Array | tuple[Array, CscMatrix]:
    """As in SPAMS, the learner and then the coder each read their fields of the whole struct."""
    with_codes = wants_two_outputs(nargout)
    param = {"lambda2": 0.0, "verbose": False} | param | {"mode": 2}
    U: Array = call(spdict.trainDL, param, X=X, posAlpha=True, posD=True, whiten=False)
    if not with_codes:
        return U
    coding = {"X": X, "D": U, "pos": True, "verbose": False}
    if "mask" in param:
        return U, call(spdict.lassoMask, param, B=param["mask"], **coding)
    return U, call(spdict.lasso, param, **coding)


@overload
def nmf(X: MatrixLike, param: object, *, nargout: Literal[1] = ...) -> Array: ...
@overload
def nmf(X: MatrixLike, param: object, *, nargout: Literal[2]) -> tuple[Array, CscMatrix]: ...
@overload
def nmf(X: MatrixLike, param: object, *, nargout: int) -> Array | tuple[Array, CscMatrix]: ...
def nmf(X: MatrixLike, param: object, *, nargout: int = 1) -> Array | tuple[Array, CscMatrix]:
    """Approximate X by a product of two non-negative matrices.

    The MATLAB call is ``[U, V] = nmf(X, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    param : dict or struct
        The fields of `mexTrainDL`, which learns U, and of `mexLasso`, which computes V. The fields
        ``lambda``, ``mode``, ``pos``, ``posAlpha``, ``posD`` and ``whiten`` are set by the problem.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    U : array of shape (m, K)
        The non-negative atoms, one per column.
    V : scipy.sparse.csc_matrix of shape (K, n)
        Only if `nargout` is 2. The non-negative codes.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> X = np.random.default_rng(0).random((8, 200))
    >>> matlab.nmf(X, {"K": 3, "iter": 5}).shape
    (8, 3)
    """
    return _non_negative(X, fields("param", param) | {"lambda": 0.0}, nargout)


@overload
def nnsc(X: MatrixLike, param: object, *, nargout: Literal[1] = ...) -> Array: ...
@overload
def nnsc(X: MatrixLike, param: object, *, nargout: Literal[2]) -> tuple[Array, CscMatrix]: ...
@overload
def nnsc(X: MatrixLike, param: object, *, nargout: int) -> Array | tuple[Array, CscMatrix]: ...
def nnsc(X: MatrixLike, param: object, *, nargout: int = 1) -> Array | tuple[Array, CscMatrix]:
    """Learn non-negative atoms with sparse non-negative codes.

    The MATLAB call is ``[U, V] = nnsc(X, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    param : dict or struct
        The fields of `mexTrainDL`, which learns U, and of `mexLasso`, which computes V. The field
        ``lambda``, the weight of the l1 penalty, is required. The fields ``mode``, ``pos``,
        ``posAlpha``, ``posD`` and ``whiten`` are set by the problem.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    U : array of shape (m, K)
        The non-negative atoms, one per column.
    V : scipy.sparse.csc_matrix of shape (K, n)
        Only if `nargout` is 2. The non-negative codes.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> X = np.random.default_rng(0).random((8, 200))
    >>> matlab.nnsc(X, {"K": 12, "lambda": 0.1, "iter": 5}).shape
    (8, 12)
    """
    return _non_negative(X, fields("param", param), nargout)


@overload
def mexArchetypalAnalysis(X: MatrixLike, *rest: Any, nargout: Literal[1] = ...) -> Array: ...
@overload
def mexArchetypalAnalysis(
    X: MatrixLike, *rest: Any, nargout: Literal[2]
) -> tuple[Array, CscMatrix]: ...
@overload
def mexArchetypalAnalysis(
    X: MatrixLike, *rest: Any, nargout: Literal[3]
) -> tuple[Array, CscMatrix, CscMatrix]: ...
@overload
def mexArchetypalAnalysis(
    X: MatrixLike, *rest: Any, nargout: int
) -> Array | tuple[Array, CscMatrix] | tuple[Array, CscMatrix, CscMatrix]: ...
def mexArchetypalAnalysis(
    X: MatrixLike, *rest: Any, nargout: int = 1
) -> Array | tuple[Array, CscMatrix] | tuple[Array, CscMatrix, CscMatrix]:
    """Find archetypes: mixtures of the signals whose own mixtures approximate the signals.

    The MATLAB call is ``[Z, A, B] = mexArchetypalAnalysis(X, param, Z0)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    *rest : tuple
        The struct `param` and optionally Z0, in either order. The columns of Z0 are the archetypes
        to start from. The fields of `param` are the options of `spdict.archetypalAnalysis`. The
        field ``p`` is required without Z0, and ``randominit`` is true by default.
    nargout : {1, 2, 3}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    Z : array of shape (m, p)
        The archetypes, one per column.
    A : scipy.sparse.csc_matrix of shape (p, n)
        Only if `nargout` is 2 or 3. The weights for which ``Z @ A`` approximates X.
    B : scipy.sparse.csc_matrix of shape (n, p)
        Only if `nargout` is 3. The weights for which Z is ``X @ B``.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> X = np.random.default_rng(0).random((8, 200))
    >>> matlab.mexArchetypalAnalysis(X, {"p": 3}).shape
    (8, 3)
    """
    checks.require(len(rest) in (1, 2), "call mexArchetypalAnalysis(X, param) or (X, param, Z0)")
    struct, *others = rest if is_struct(rest[0]) else rest[::-1]
    start = others[0] if others and not is_empty(others[0]) else None
    param = {"randominit": True} | fields("param", struct)
    checks.require(start is not None or "p" in param, "param.p is required")
    return cast(
        "Array | tuple[Array, CscMatrix] | tuple[Array, CscMatrix, CscMatrix]",
        outputs(call(spdict.archetypalAnalysis, param, X=X, Z0=start, returnAB=True), nargout),
    )
