"""Proximal operators."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Mapping
from typing import Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.types import Array, MatrixLike
from spdict._kernels import proximal_kernels
from spdict._kernels.proximal.interface import Penalty
from spdict._proximal.penalties import SPECTRAL, Choice, PenaltyName, PenaltyOptions


def checked_columns(U: object) -> tuple[Array, tuple[int, ...]]:
    """Return U as a matrix, and its original shape."""
    given = checks.real_array("U", U)
    return np.asarray(checks.signals("U", given)), given.shape


def prox(
    columns: Array,
    penalty: Penalty,
    threads: int,
    measure: Penalty | None = None,
    values: Array | None = None,
) -> Array:
    """Apply the proximal operator. `values` receives the value of `measure` on each part."""
    result = np.empty(columns.shape, checks.precision(columns), order="F")
    if penalty.intercept:
        result[-1] = columns[-1]
    with SerialBlas() if penalty.kind in SPECTRAL else contextlib.nullcontext():
        in_range, unconverged = proximal_kernels().prox(
            columns, result, penalty, threads, measure, values
        )
    if not in_range or (penalty.intercept and not np.isfinite(result[-1]).all()):
        checks.finite("U", columns)
        raise ValueError("U must have norms under 1e150, so that their squares can be added")
    if unconverged:
        warnings.warn("the proximal operator did not reach full precision", RuntimeWarning, 4)
    return result


def apply_operator(name: str, options: Mapping[str, Any]) -> Array | tuple[Array, Array]:
    """Run the public function `name`, whose arguments are `options`."""
    columns, shape = checked_columns(options["U"])
    choice = Choice.checked(options, len(columns))
    checks.flag("resetflow", options["resetflow"])
    checks.flag("clever", options["clever"])
    penalty, threads = choice.on(columns.shape), thread_count(options["numThreads"])
    if checks.flag("verbose", options["verbose"]):
        print(f"{name}: {choice.name} on {columns.shape}, {threads} threads", file=sys.stderr)
    if not checks.flag("return_val_loss", options["return_val_loss"]):
        return prox(columns, penalty, threads).reshape(shape, order="F")
    values = np.zeros(max(columns.shape) if penalty.couples_columns else columns.shape[1])
    result = prox(columns, penalty, threads, choice.over_lambda1().on(columns.shape), values)
    totals = values.sum(keepdims=True) if penalty.couples_columns else values
    return result.reshape(shape, order="F"), totals.astype(result.dtype)


@overload
def proximalFlat(
    U: MatrixLike,
    return_val_loss: Literal[False] = False,
    *args: object,
    **options: Unpack[PenaltyOptions],
) -> Array: ...
@overload
def proximalFlat(
    U: MatrixLike, return_val_loss: Literal[True], *args: object, **options: Unpack[PenaltyOptions]
) -> tuple[Array, Array]: ...
@overload
def proximalFlat(
    U: MatrixLike, return_val_loss: bool, *args: object, **options: Unpack[PenaltyOptions]
) -> Array | tuple[Array, Array]: ...
def proximalFlat(  # type: ignore[misc]  # the overloads write the later parameters as *args
    U: MatrixLike,
    return_val_loss: bool = False,
    numThreads: int = -1,
    lambda1: float = 1.0,
    lambda2: float = 0.0,
    lambda3: float = 0.0,
    intercept: bool = False,
    resetflow: bool = False,
    regul: Literal[PenaltyName, ""] = "",
    verbose: bool = False,
    pos: bool = False,
    clever: bool = True,
    size_group: int = 1,
    groups: ArrayLike | None = None,
    transpose: bool = False,
) -> Array | tuple[Array, Array]:
    """Apply the proximal operator of a penalty.

    The result V minimises ``0.5*|U - V|^2 + penalty(V)``. In the tables, a, b and c are `lambda1`,
    `lambda2` and `lambda3`. ``|v|`` is the Euclidean norm, ``|v|_1`` is the sum of the absolute
    values, and the total variation ``TV(v)`` is the sum of the absolute differences of neighbours.

    These penalties act on each column v separately:

    =======================  =======================================================================
    regul                    penalty
    =======================  =======================================================================
    none                     0
    l0                       a times the number of non-zero entries
    l1                       ``a*|v|_1``
    l2                       ``0.5*a*|v|^2``
    l2-not-squared           ``a*|v|``
    linf                     ``a*max(abs(v))``
    l1-constraint            the constraint ``|v|_1 <= a``
    elastic-net              ``a*|v|_1 + 0.5*b*|v|^2``
    fused-lasso              ``a*TV(v) + b*|v|_1 + 0.5*c*|v|^2``
    group-lasso-l2           a times the sum of the Euclidean norms of the groups
    group-lasso-linf         a times the sum of the largest absolute value of each group
    sparse-group-lasso-l2    group-lasso-l2, plus ``b*|v|_1``
    sparse-group-lasso-linf  group-lasso-linf, plus ``b*|v|_1``
    trace-norm-vec           trace-norm of ``v.reshape(size_group, -1, order="F")``
    rank-vec                 rank of ``v.reshape(size_group, -1, order="F")``
    =======================  =======================================================================

    These penalties act on the whole matrix:

    =======================  =======================================================================
    regul                    penalty
    =======================  =======================================================================
    l1l2                     a times the sum of the Euclidean norms of the rows
    l1linf                   a times the sum of the largest absolute value of each row
    l1l2+l1                  l1l2, plus ``b*|V|_1``
    l1linf+l1                l1linf, plus ``b*|V|_1``
    l1linf-row-column        a times the sum of the largest absolute value of each column,
                             plus b times the same sum over the rows
    trace-norm               a times the sum of the singular values
    rank                     a times the number of non-zero singular values
    =======================  =======================================================================

    Parameters
    ----------
    U : array of shape (m, n) or (m,)
        The point at which the operator is applied.
    return_val_loss : bool, default=False
        Whether to also return the value of the penalty.
    numThreads : int, default=-1
        The number of threads, or -1 for all available cores. The result does not depend on it.
    lambda1 : float, default=1
        The first weight of the penalty, which is a in the tables.
    lambda2 : float, default=0
        The second weight, b. Only the penalties that show b use it.
    lambda3 : float, default=0
        The third weight, c. Only fused-lasso uses it.
    intercept : bool, default=False
        Whether to leave the last row unchanged. Neither the penalty nor `pos` applies to it.
    resetflow : bool, default=False
        An option of SPAMS's solver for graphs. It has no effect.
    regul : str, default=""
        The name of the penalty, from the tables. It is required.
    verbose : bool, default=False
        Whether to print the size of the problem on stderr.
    pos : bool, default=False
        Whether to add the constraint ``V >= 0``. It cannot be used with rank or rank-vec.
    clever : bool, default=True
        An option of SPAMS's solver for graphs. It has no effect.
    size_group : int, default=1
        For the group penalties, the groups are consecutive blocks of this many rows. For
        trace-norm-vec and rank-vec, it is the number of rows of the reshaped column.
    groups : array of int of shape (m,), default=None
        The group label of each row. If it is given, the group penalties ignore `size_group`.
    transpose : bool, default=False
        Whether a penalty on the whole matrix acts on ``V.T`` instead of V.

    Returns
    -------
    V : array with the shape of U
        The minimiser.
    value : array of shape (n,) or (1,)
        The penalty of each column of V, or of the whole matrix, divided by `lambda1`. It is
        returned only if `return_val_loss` is true.

    Examples
    --------
    >>> import spdict
    >>> spdict.proximalFlat([3.0, 4.0, 0.3, 0.4], regul="group-lasso-l2", size_group=2)
    array([2.4, 3.2, 0. , 0. ])
    """
    return apply_operator("proximalFlat", locals())
