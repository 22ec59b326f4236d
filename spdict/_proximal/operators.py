"""Proximal operators."""

from __future__ import annotations

import contextlib
import sys
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.types import Array, MatrixLike
from spdict._kernels import proximal_kernels
from spdict._proximal.penalties import SPECTRAL, Choice, Penalty


def checked_columns(U: object) -> tuple[Array, tuple[int, ...]]:
    """U as a matrix, and the shape that it came in."""
    given = checks.real_array("U", U)
    return np.asarray(checks.signals("U", given)), given.shape


def prox(
    columns: Array,
    penalty: Penalty,
    threads: int,
    measure: Penalty | None = None,
    values: Array | None = None,
) -> Array:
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
        warnings.warn("the proximal operator did not reach full precision", RuntimeWarning, 3)
    return result


def proximalFlat(
    U: MatrixLike,
    return_val_loss: bool = False,
    numThreads: int = -1,
    lambda1: float = 1.0,
    lambda2: float = 0.0,
    lambda3: float = 0.0,
    intercept: bool = False,
    resetflow: bool = False,
    regul: str = "",
    verbose: bool = False,
    pos: bool = False,
    clever: bool = True,
    size_group: int = 1,
    groups: ArrayLike | None = None,
    transpose: bool = False,
) -> Any:
    """Minimise ``0.5*|U - V|^2 + penalty(V)`` over V.

    These act on each column v, with a, b, c for `lambda1`, `lambda2`, `lambda3`:

    =====================================  ==================================================
    regul                                  penalty
    =====================================  ==================================================
    none, l0, l1                           0; ``a*|v|_0``; ``a*|v|_1``
    l2, l2-not-squared, linf               ``0.5*a*|v|^2``; ``a*|v|``; ``a*max(abs(v))``
    l1-constraint                          the constraint ``|v|_1 <= a``
    elastic-net                            ``a*|v|_1 + 0.5*b*|v|^2``
    fused-lasso                            ``a*TV(v) + b*|v|_1 + 0.5*c*|v|^2``
    group-lasso-l2, group-lasso-linf       a times the sum of the groups' 2- or infinity-norms
    sparse-group-lasso-l2 or -linf         the same, plus ``b*|v|_1``
    trace-norm-vec, rank-vec               as below, on v folded into `size_group` rows
    =====================================  ==================================================

    These act on the whole matrix:

    =====================================  ==================================================
    l1l2, l1linf                           a times the sum of the rows' 2- or infinity-norms
    l1l2+l1, l1linf+l1                     the same, plus ``b*|V|_1``
    l1linf-row-column                      a times the columns' infinity-norms, plus b the rows'
    trace-norm, rank                       a times the sum, or the number, of singular values
    =====================================  ==================================================

    Parameters
    ----------
    U : (m, n) array
    return_val_loss : bool
        Also return the value of the penalty.
    numThreads : int
    lambda1, lambda2, lambda3 : float
    intercept : bool
        Leave the last row free of the penalty, and of `pos`.
    resetflow, clever
        Tune SPAMS's solver for graphs, and have no effect.
    regul : str
        Required.
    verbose : bool
        Print the size of the job on stderr.
    pos : bool
        Add the constraint ``V >= 0``. Not with rank or rank-vec.
    size_group : int
        The groups are consecutive blocks of this size.
    groups : (m,) array of int
        The group of each row, in place of `size_group`.
    transpose : bool
        Apply a penalty on the whole matrix to ``V.T``.

    Returns
    -------
    V : array, shaped like U
    value : (n,) array, or (1,) for a penalty on the whole matrix
        With `return_val_loss`: the penalty of V, divided by `lambda1`.

    Examples
    --------
    >>> import spdict
    >>> spdict.proximalFlat([3.0, 4.0, 0.3, 0.4], regul="group-lasso-l2", size_group=2)
    array([2.4, 3.2, 0. , 0. ])
    """
    columns, shape = checked_columns(U)
    lambdas = lambda1, lambda2, lambda3
    choice = Choice.checked(regul, lambdas, pos, intercept, transpose, size_group, groups)
    checks.flag("resetflow", resetflow)
    checks.flag("clever", clever)
    penalty, threads = choice.on(columns.shape), thread_count(numThreads)
    if checks.flag("verbose", verbose):
        print(f"proximalFlat: {regul} on {columns.shape}, {threads} threads", file=sys.stderr)
    if not checks.flag("return_val_loss", return_val_loss):
        return prox(columns, penalty, threads).reshape(shape, order="F")
    values = np.zeros(max(columns.shape) if penalty.couples_columns else columns.shape[1])
    result = prox(columns, penalty, threads, choice.over_lambda1().on(columns.shape), values)
    totals = values.sum(keepdims=True) if penalty.couples_columns else values
    return result.reshape(shape, order="F"), totals.astype(result.dtype)
