"""SPAMS's sparse coders."""

from __future__ import annotations

from typing import Any, Literal, cast, overload

from numpy.typing import ArrayLike

import spdict
from spdict._base import checks
from spdict._base.types import Array, CscMatrix, MatrixLike
from spdict.matlab._spams import call
from spdict.matlab._structs import wants_two_outputs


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
        call(
            spdict.lasso,
            rest[-1],
            X=X,
            **matrices,
            verbose=False,
            return_reg_path=wants_two_outputs(nargout),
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
    return cast("CscMatrix", call(spdict.lassoMask, param, X=X, D=D, B=B))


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
    return cast("CscMatrix", call(spdict.lassoWeighted, param, X=X, D=D, W=W, verbose=False))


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
        call(spdict.omp, param, X=X, D=D, return_reg_path=wants_two_outputs(nargout)),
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
        call(spdict.ompMask, param, X=X, D=D, B=B, return_reg_path=wants_two_outputs(nargout)),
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
    return cast("CscMatrix", call(spdict.somp, param, X=X, D=D, list_groups=list_groups))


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
    return cast("CscMatrix", call(spdict.cd, param, X=X, D=D, A0=A0))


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
        "Array", call(spdict.l1L2BCD, param, X=X, D=D, alpha0=alpha0, list_groups=list_groups)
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
    return cast("CscMatrix", call(spdict.decompSimplex, param, X=X, Z=Z))
