"""SPAMS's mex functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Literal, cast, overload

from numpy.typing import ArrayLike

import spdict
from spdict._base import checks
from spdict._base.types import Array, CscMatrix, MatrixLike
from spdict.matlab._structs import fields, outputs

_SPELLINGS = {
    "lambda": "lambda1",
    "length_path": "max_length_path",
    "iter_udpateD": "iter_updateD",
    "logName_deprecated": "logName",
}
# These parameters are positional arguments or outputs in MATLAB.
_NOT_FIELDS = """
    A0 Q U W0 X Y Z0 model q returnAB return_lasso return_model return_optim_info return_reg_path
""".split()  # noqa: SIM905
# One struct is often passed to several functions, so the fields of all of SPAMS are accepted.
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
_KNOWN = {
    *_SPELLINGS,
    *_OTHER_FIELDS,
    *(name for function in _FUNCTIONS for name in inspect.signature(function).parameters),
}.difference(_NOT_FIELDS)


def _call(function: Callable[..., Any], param: object, **arguments: Any) -> Any:
    """Call the function with the fields that it accepts. `arguments` take priority over them."""
    given = fields("param", param, _KNOWN)
    accepted = inspect.signature(function).parameters
    if function is spdict.sparseProject:
        given.pop("lambda", None)
    elif "lambda1" in accepted:
        is_greedy = function in (spdict.omp, spdict.ompMask)
        if is_greedy:  # mexOMP has no such field, so it is meant for another function
            given.pop("pos", None)
        is_optional = is_greedy or ("regul" in accepted and "lambda1" not in given)
        checks.require("lambda" in given or is_optional, "param.lambda is required")
        given.pop("lambda1", None)
    options = {_SPELLINGS.get(field, field): value for field, value in given.items()}
    return function(
        **{name: value for name, value in options.items() if name in accepted} | arguments
    )


def _wants_two_outputs(nargout: object) -> bool:
    return checks.integer("nargout", nargout, 1, 2) > 1


@overload
def mexLasso(X: MatrixLike, *rest: Any, nargout: Literal[1] = ...) -> CscMatrix: ...
@overload
def mexLasso(X: MatrixLike, *rest: Any, nargout: Literal[2]) -> tuple[CscMatrix, Array]: ...
@overload
def mexLasso(X: MatrixLike, *rest: Any, nargout: int) -> CscMatrix | tuple[CscMatrix, Array]: ...
def mexLasso(X: MatrixLike, *rest: Any, nargout: int = 1) -> CscMatrix | tuple[CscMatrix, Array]:
    """Solve the lasso for each signal.

    The MATLAB call is ``[A, path] = mexLasso(X, D, param)`` or ``mexLasso(X, Q, q, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    *rest : tuple
        Either ``D, param`` or ``Q, q, param``. D has one atom per column, Q is ``D.T @ D`` and q is
        ``D.T @ X``. The fields of the struct `param` are the options of `spdict.lasso`. The field
        ``lambda`` is required, and stands for `lambda1`.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.
    path : array
        Only if `nargout` is 2. The regularisation path of the first signal, one point per column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexLasso([3.0, 0.2], np.eye(2), {"lambda": 0.5}).toarray().ravel()
    array([2.5, 0. ])
    """
    checks.require(len(rest) in (2, 3), "call mexLasso(X, D, param) or mexLasso(X, Q, q, param)")
    matrices = {"D": rest[0]} if len(rest) == 2 else {"D": None, "Q": rest[0], "q": rest[1]}
    return cast(
        "CscMatrix | tuple[CscMatrix, Array]",
        _call(
            spdict.lasso,
            rest[-1],
            X=X,
            **matrices,
            verbose=False,
            return_reg_path=_wants_two_outputs(nargout),
        ),
    )


def mexLassoMask(X: MatrixLike, D: MatrixLike, B: MatrixLike, param: object) -> CscMatrix:
    """Solve the lasso on the observed entries of each signal.

    The MATLAB call is ``A = mexLassoMask(X, D, B, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    B : array of bool, of shape (m, n)
        True where X is observed.
    param : dict or struct
        The options of `spdict.lassoMask`, as fields. The field ``lambda`` is required, and stands
        for `lambda1`.

    Returns
    -------
    scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexLassoMask([3.0, 0.2], np.eye(2), [1, 0], {"lambda": 0.5}).toarray().ravel()
    array([2.75, 0.  ])
    """
    return cast("CscMatrix", _call(spdict.lassoMask, param, X=X, D=D, B=B))


def mexLassoWeighted(X: MatrixLike, D: MatrixLike, W: MatrixLike, param: object) -> CscMatrix:
    """Solve the lasso with a weight on the penalty of each coefficient.

    The MATLAB call is ``A = mexLassoWeighted(X, D, W, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    W : array of shape (p, n)
        The weight of each coefficient in the l1 norm.
    param : dict or struct
        The options of `spdict.lassoWeighted`, as fields. The field ``lambda`` is required, and
        stands for `lambda1`.

    Returns
    -------
    scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> A = matlab.mexLassoWeighted([3.0, 0.2], np.eye(2), [2, 1], {"lambda": 0.5})
    >>> A.toarray().ravel()
    array([2., 0.])
    """
    return cast("CscMatrix", _call(spdict.lassoWeighted, param, X=X, D=D, W=W, verbose=False))


@overload
def mexOMP(
    X: MatrixLike, D: MatrixLike, param: object, *, nargout: Literal[1] = ...
) -> CscMatrix: ...
@overload
def mexOMP(
    X: MatrixLike, D: MatrixLike, param: object, *, nargout: Literal[2]
) -> tuple[CscMatrix, Array]: ...
@overload
def mexOMP(
    X: MatrixLike, D: MatrixLike, param: object, *, nargout: int
) -> CscMatrix | tuple[CscMatrix, Array]: ...
def mexOMP(
    X: MatrixLike, D: MatrixLike, param: object, *, nargout: int = 1
) -> CscMatrix | tuple[CscMatrix, Array]:
    """Code each signal by orthogonal matching pursuit.

    The MATLAB call is ``[A, path] = mexOMP(X, D, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    param : dict or struct
        The options of `spdict.omp`, as fields. The field ``lambda`` stands for `lambda1`.
        As in SPAMS, ``pos`` is not among them.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.
    path : array
        Only if `nargout` is 2. The codes of the first signal with 1, 2, ... atoms, as columns.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexOMP([3.0, 0.2], np.eye(2), {"L": 1}).toarray().ravel()
    array([3., 0.])
    """
    return cast(
        "CscMatrix | tuple[CscMatrix, Array]",
        _call(spdict.omp, param, X=X, D=D, return_reg_path=_wants_two_outputs(nargout)),
    )


@overload
def mexOMPMask(
    X: MatrixLike, D: MatrixLike, B: MatrixLike, param: object, *, nargout: Literal[1] = ...
) -> CscMatrix: ...
@overload
def mexOMPMask(
    X: MatrixLike, D: MatrixLike, B: MatrixLike, param: object, *, nargout: Literal[2]
) -> tuple[CscMatrix, Array]: ...
@overload
def mexOMPMask(
    X: MatrixLike, D: MatrixLike, B: MatrixLike, param: object, *, nargout: int
) -> CscMatrix | tuple[CscMatrix, Array]: ...
def mexOMPMask(
    X: MatrixLike, D: MatrixLike, B: MatrixLike, param: object, *, nargout: int = 1
) -> CscMatrix | tuple[CscMatrix, Array]:
    """Code the observed entries of each signal by orthogonal matching pursuit.

    The MATLAB call is ``[A, path] = mexOMPMask(X, D, B, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    B : array of bool, of shape (m, n)
        True where X is observed.
    param : dict or struct
        The options of `spdict.ompMask`, as fields. The field ``lambda`` stands for `lambda1`.
        As in SPAMS, ``pos`` is not among them.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.
    path : array
        Only if `nargout` is 2. The codes of the first signal with 1, 2, ... atoms, as columns.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexOMPMask([3.0, 0.2], np.eye(2), [0, 1], {"L": 1}).toarray().ravel()
    array([0. , 0.2])
    """
    return cast(
        "CscMatrix | tuple[CscMatrix, Array]",
        _call(spdict.ompMask, param, X=X, D=D, B=B, return_reg_path=_wants_two_outputs(nargout)),
    )


def mexSOMP(X: MatrixLike, D: MatrixLike, list_groups: ArrayLike, param: object) -> CscMatrix:
    """Code each group of signals greedily, with the same atoms for the whole group.

    The MATLAB call is ``A = mexSOMP(X, D, list_groups, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    list_groups : array of int
        The first column of each group of signals, counted from 0.
    param : dict or struct
        The options of `spdict.somp`, as fields.

    Returns
    -------
    scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexSOMP([3.0, 0.2], np.eye(2), [0], {"L": 1, "eps": 0}).toarray().ravel()
    array([3., 0.])
    """
    return cast("CscMatrix", _call(spdict.somp, param, X=X, D=D, list_groups=list_groups))


def mexCD(X: MatrixLike, D: MatrixLike, A0: MatrixLike, param: object) -> CscMatrix:
    """Solve the lasso, with the arguments of SPAMS's coordinate descent.

    The MATLAB call is ``A = mexCD(X, D, A0, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    A0 : array or sparse matrix of shape (p, n)
        The initial codes, as in `spdict.cd`.
    param : dict or struct
        The options of `spdict.cd`, as fields. The field ``lambda`` is required, and stands for
        `lambda1`.

    Returns
    -------
    scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexCD([3.0, 0.2], np.eye(2), [0, 0], {"lambda": 0.5}).toarray().ravel()
    array([2.5, 0. ])
    """
    return cast("CscMatrix", _call(spdict.cd, param, X=X, D=D, A0=A0))


def mexL1L2BCD(
    X: MatrixLike, D: MatrixLike, alpha0: MatrixLike, list_groups: ArrayLike, param: object
) -> Array:
    """Solve the group lasso on the rows of the codes of each group of signals.

    The MATLAB call is ``A = mexL1L2BCD(X, D, alpha0, list_groups, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    D : array of shape (m, p), or Dictionary
        The atoms, one per column.
    alpha0 : array of shape (p, n)
        The codes to start from.
    list_groups : array of int
        The first column of each group of signals, counted from 0.
    param : dict or struct
        The options of `spdict.l1L2BCD`, as fields. The field ``lambda`` is required, and stands for
        `lambda1`.

    Returns
    -------
    array of shape (p, n)
        The codes, one per column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexL1L2BCD([3.0, 0.2], np.eye(2), [0, 0], [0], {"lambda": 1}).ravel()
    array([2.5, 0. ])
    """
    return cast(
        "Array", _call(spdict.l1L2BCD, param, X=X, D=D, alpha0=alpha0, list_groups=list_groups)
    )


def mexSparseProject(U: MatrixLike, param: object) -> Array:
    """Project each column onto a set that favours sparse vectors.

    The MATLAB call is ``V = mexSparseProject(U, param)``.

    Parameters
    ----------
    U : array of shape (m, n)
        The vectors, one per column.
    param : dict or struct
        The options of `spdict.sparseProject`, as fields. This function reads the field ``lambda1``,
        and not ``lambda``.

    Returns
    -------
    array
        The projections, with the shape of U.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexSparseProject([3.0, 0.2], {"mode": 1, "thrs": 1})
    array([1., 0.])
    """
    return cast("Array", _call(spdict.sparseProject, param, U=U))


@overload
def mexProximalFlat(U: MatrixLike, param: object, *, nargout: Literal[1] = ...) -> Array: ...
@overload
def mexProximalFlat(
    U: MatrixLike, param: object, *, nargout: Literal[2]
) -> tuple[Array, Array]: ...
@overload
def mexProximalFlat(
    U: MatrixLike, param: object, *, nargout: int
) -> Array | tuple[Array, Array]: ...
def mexProximalFlat(
    U: MatrixLike, param: object, *, nargout: int = 1
) -> Array | tuple[Array, Array]:
    """Apply the proximal operator of a penalty.

    The MATLAB call is ``[V, value] = mexProximalFlat(U, param)``.

    Parameters
    ----------
    U : array of shape (m, n)
        The vectors, one per column.
    param : dict or struct
        The options of `spdict.proximalFlat`, as fields. The field ``lambda`` stands for `lambda1`.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    V : array
        The result, with the shape of U.
    value : array
        Only if `nargout` is 2. The value of the penalty per column, or one value for a penalty on
        the whole matrix.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexProximalFlat([3.0, 0.2], {"regul": "l1", "lambda": 0.5})
    array([2.5, 0. ])
    """
    return cast(
        "Array | tuple[Array, Array]",
        _call(spdict.proximalFlat, param, U=U, return_val_loss=_wants_two_outputs(nargout)),
    )


@overload
def mexFistaFlat(
    Y: MatrixLike, X: MatrixLike, W0: MatrixLike, param: object, *, nargout: Literal[1] = ...
) -> Array: ...
@overload
def mexFistaFlat(
    Y: MatrixLike, X: MatrixLike, W0: MatrixLike, param: object, *, nargout: Literal[2]
) -> tuple[Array, Array]: ...
@overload
def mexFistaFlat(
    Y: MatrixLike, X: MatrixLike, W0: MatrixLike, param: object, *, nargout: int
) -> Array | tuple[Array, Array]: ...
def mexFistaFlat(
    Y: MatrixLike, X: MatrixLike, W0: MatrixLike, param: object, *, nargout: int = 1
) -> Array | tuple[Array, Array]:
    """Fit a penalised regression or classification by a proximal gradient method.

    The MATLAB call is ``[W, info] = mexFistaFlat(Y, X, W0, param)``.

    Parameters
    ----------
    Y : array of shape (m, n)
        The targets, with one column per problem.
    X : array or sparse matrix of shape (m, p)
        The design matrix, with one row per observation.
    W0 : array
        The coefficients to start from, with one row per column of X.
    param : dict or struct
        The options of `spdict.fistaFlat`, as fields. The field ``lambda`` stands for `lambda1`.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    W : array
        The coefficients, with the shape of W0.
    info : array of shape (4, problems)
        Only if `nargout` is 2. The report on convergence that `spdict.fistaFlat` describes.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> param = {"loss": "square", "regul": "l1", "lambda": 0.5}
    >>> matlab.mexFistaFlat([3.0, 0.2], np.eye(2), [0, 0], param).round(1)
    array([2.5, 0. ])
    """
    return cast(
        "Array | tuple[Array, Array]",
        _call(
            spdict.fistaFlat, param, Y=Y, X=X, W0=W0, return_optim_info=_wants_two_outputs(nargout)
        ),
    )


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
        _call(spdict.trainDL, param, X=X, model=earlier, return_model=_wants_two_outputs(nargout)),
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
    return cast("Array", _call(spdict.trainDL_Memory, param, X=X))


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
        The options of `spdict.nmf`, as fields.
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
    return cast(
        "Array | tuple[Array, CscMatrix]",
        _call(spdict.nmf, param, X=X, return_lasso=_wants_two_outputs(nargout)),
    )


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
        The options of `spdict.nnsc`, as fields. The field ``lambda`` is required, and stands for
        `lambda1`.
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
    return cast(
        "Array | tuple[Array, CscMatrix]",
        _call(spdict.nnsc, param, X=X, return_lasso=_wants_two_outputs(nargout)),
    )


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

    The MATLAB call is ``[Z, A, B] = mexArchetypalAnalysis(X, param)`` or
    ``mexArchetypalAnalysis(X, Z0, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    *rest : tuple
        Either ``param`` or ``Z0, param``. The columns of Z0 are the archetypes to start from. The
        fields of the struct `param` are the options of `spdict.archetypalAnalysis`. The field ``p``
        is required without Z0, and ``randominit`` is true by default.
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
    checks.require(len(rest) in (1, 2), "call mexArchetypalAnalysis(X, param) or (X, Z0, param)")
    param = {"randominit": True} | fields("param", rest[-1])
    checks.require(len(rest) == 2 or "p" in param, "param.p is required")
    start = rest[0] if len(rest) == 2 else None
    return cast(
        "Array | tuple[Array, CscMatrix] | tuple[Array, CscMatrix, CscMatrix]",
        outputs(_call(spdict.archetypalAnalysis, param, X=X, Z0=start, returnAB=True), nargout),
    )


def mexDecompSimplex(X: MatrixLike, Z: MatrixLike, param: object = None) -> CscMatrix:
    """Approximate each signal by a convex combination of the columns of Z.

    The MATLAB call is ``A = mexDecompSimplex(X, Z, param)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    Z : array of shape (m, p)
        The vertices, one per column.
    param : dict or struct, default=None
        The options of `spdict.decompSimplex`, as fields.

    Returns
    -------
    scipy.sparse.csc_matrix of shape (p, n)
        The weights. Each column is non-negative and sums to 1.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexDecompSimplex([3.0, 0.2], np.eye(2)).toarray().ravel()
    array([1., 0.])
    """
    return cast("CscMatrix", _call(spdict.decompSimplex, param, X=X, Z=Z))


def displayPatches(D: ArrayLike) -> Array:
    """Arrange square atoms in one image, clipped at 3.5 standard deviations.

    The MATLAB call is ``displayPatches(D)``. Here nothing is drawn.

    Parameters
    ----------
    D : array of shape (m, p), or Dictionary
        The atoms, one per column. Each is a square grey or RGB patch.

    Returns
    -------
    array of shape (s, s, 1) or (s, s, 3)
        The image, with values from 0 to 1, as from `spdict.displayPatches`.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.displayPatches(np.eye(4)).shape
    (7, 7, 1)
    """
    return spdict.displayPatches(D, deviations=3.5)


def mexConjGrad(A: MatrixLike, b: ArrayLike, *rest: Any) -> Array:
    """Solve ``A @ x = b`` by conjugate gradients.

    The MATLAB call is ``x = mexConjGrad(A, b, x0, tol, itermax)``.

    Parameters
    ----------
    A : array or sparse matrix of shape (n, n)
        The matrix, which must be symmetric and positive definite.
    b : array of shape (n,)
        The right-hand side.
    *rest : tuple
        Optionally the starting point, the tolerance and the largest number of steps, in that order.
        See `spdict.conjGrad`.

    Returns
    -------
    array of shape (n, 1)
        The solution, as a column.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexConjGrad(2 * np.eye(2), [1, 2]).ravel()
    array([0.5, 1. ])
    """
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
