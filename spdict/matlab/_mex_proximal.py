"""SPAMS's projections, proximal operators and regressions."""

from __future__ import annotations

import math
from typing import Any, Literal, cast, overload

import numpy as np

import spdict
from spdict._base import checks
from spdict._base.columns import cheapest_form
from spdict._base.types import Array, CscArray, MatrixLike
from spdict._linalg import STEPS_PER_UNKNOWN
from spdict.matlab._spams import SPAMS_FIELDS, call, call_proximal
from spdict.matlab._structs import fields, finite_matrix, wants_two_outputs, warn

RIDGE_TOLERANCE = 1e-12  # ill-conditioned data can lose six more digits in the coefficients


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
    return cast("Array", call(spdict.sparseProject, param, U=U))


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
    value : array of shape (1, n)
        Only if `nargout` is 2. The value of the penalty per column. For a penalty on the whole
        matrix, its shape is (1, 1).

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexProximalFlat([3.0, 0.2], {"regul": "l1", "lambda": 0.5})
    array([2.5, 0. ])
    """
    return call_proximal(spdict.proximalFlat, param, nargout, U=U)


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
        call(
            spdict.fistaFlat, param, Y=Y, X=X, W0=W0, return_optim_info=wants_two_outputs(nargout)
        ),
    )


def _sparse_ridge(targets: Array, design: CscArray, weight: float, given: dict[str, Any]) -> Array:
    """Solve by LSMR, which needs only products with the design matrix."""
    from scipy.sparse.linalg import lsmr  # slow to import

    tol = checks.number("param.tol", given.get("tol", RIDGE_TOLERANCE))
    usual_steps = STEPS_PER_UNKNOWN * min(design.shape)
    steps = checks.integer("param.itermax", given.get("itermax", usual_steps), 1)
    W = np.empty((design.shape[1], targets.shape[1]), checks.precision(targets, design), order="F")
    matrix, most_steps = design.astype(float), 0
    for j, y in enumerate(targets.T):
        W[:, j], _, taken, *_ = lsmr(matrix, y.astype(float), math.sqrt(weight), tol, tol, 0, steps)
        most_steps = max(most_steps, taken)
    if most_steps == steps:
        warn(f"mexRidgeRegression did not reach tol={tol:g} within itermax={steps}")
    return W


def mexRidgeRegression(Y: MatrixLike, X: MatrixLike, W0: MatrixLike, param: object) -> Array:
    """Minimise ``|y - Xw|^2 + lambda*|w|^2`` for each column y of Y.

    The MATLAB call is ``W = mexRidgeRegression(Y, X, W0, param)``. A dense problem is solved
    exactly, and a large sparse one by an iterative method.

    Parameters
    ----------
    Y : array of shape (m, n)
        The targets, with one column per problem.
    X : array or sparse matrix of shape (m, p)
        The design matrix, with one row per observation.
    W0 : array of shape (p, n)
        SPAMS starts from these coefficients. The result does not depend on them.
    param : dict or struct
        ``lambda`` is the weight of the penalty, 0 by default. ``numThreads`` limits the threads of
        the exact method. ``tol``, 1e-12 by default, is the relative accuracy of the iterative
        method, and ``itermax`` limits its steps.

    Returns
    -------
    array of shape (p, n)
        The coefficients.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> matlab.mexRidgeRegression([3.0, 0.2], np.eye(2), [0, 0], {"lambda": 1}).ravel()
    array([1.5, 0.1])
    """
    given = fields("param", param, ("lambda", "tol", "itermax", "numThreads"), others=SPAMS_FIELDS)
    weight = checks.number("param.lambda", given.get("lambda", 0))
    targets, design = finite_matrix("Y", Y), cheapest_form(checks.signals("X", X))
    checks.finite("X", checks.fitting_atoms("X", design, len(targets), "Y", targets.shape[1]))
    checks.shaped("W0", W0, (design.shape[1], targets.shape[1]), "like X.T @ Y")
    if not isinstance(design, np.ndarray):
        return _sparse_ridge(targets, design, weight, given)
    threads = given.get("numThreads", -1)
    return spdict.lasso(targets, design, lambda1=0, lambda2=weight, numThreads=threads, dense=True)
