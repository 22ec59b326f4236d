"""SPAMS's projections, proximal operators and regressions."""

from __future__ import annotations

from typing import Any, Literal, cast, overload

import numpy as np
from numpy.typing import ArrayLike

import spdict
from spdict._base import checks
from spdict._base.columns import stays_sparse
from spdict._base.structs import is_struct
from spdict._base.types import Array, CscMatrix, MatrixLike
from spdict.matlab._spams import SPAMS_FIELDS, call, call_proximal, wants_two_outputs
from spdict.matlab._structs import fields, is_empty, outputs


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


