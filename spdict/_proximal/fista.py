"""Regularised regression by proximal gradient descent."""

from __future__ import annotations

import enum
import sys
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.types import Array, MatrixLike, Signals
from spdict._kernels import proximal_kernels
from spdict._proximal import regression
from spdict._proximal.penalties import Choice


class Outcome(enum.IntEnum):
    CONVERGED = 0
    OUT_OF_ITERATIONS = 1
    NO_STEP = 2
    DIVERGED = 3
    BAD_START = 4


def _checked_data(Y: object, X: object, W0: object, loss: str) -> tuple[Array, Signals, Array]:
    targets, design, start = (
        checks.matrix("Y", Y),
        checks.signals("X", X),
        checks.matrix("W0", W0),
    )
    checks.require(design.shape[1], "X has no columns")
    checks.finite("Y", targets, ~np.isnan(targets) if loss == "square-missing" else None)
    checks.finite("X", design)
    checks.finite("W0", start)
    return targets, design, start


def _report(info: Array, outcomes: Array, tolerance: float) -> None:
    checks.require(
        Outcome.BAD_START not in outcomes,
        "the loss is not finite at W0: rescale the data, or for poisson make X @ W0 + delta > 0",
    )
    if Outcome.DIVERGED in outcomes:
        raise ArithmeticError("fistaFlat diverged with fixed_step: raise L0")
    reasons = {Outcome.NO_STEP: "found no step within max_iter_backtracking"}
    if tolerance:
        reasons[Outcome.OUT_OF_ITERATIONS] = f"did not reach tol={tolerance:g} within max_it"
    for outcome, reason in reasons.items():
        if len(gaps := info[2, outcomes == outcome]):
            gap = f"; the largest relative duality gap is {gaps.max():.2g}" * int(gaps.max() >= 0)
            message = f"fistaFlat {reason} on {len(gaps)} of {len(outcomes)} problems{gap}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)


def fistaFlat(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    return_optim_info: bool = False,
    numThreads: int = -1,
    max_it: int = 1000,
    L0: float = 1.0,
    fixed_step: bool = False,
    gamma: float = 1.5,
    lambda1: float = 1.0,
    delta: float = 1.0,
    lambda2: float = 0.0,
    lambda3: float = 0.0,
    a: float = 1.0,
    b: float = 0.0,
    c: float = 1.0,
    tol: float = 1e-6,
    it0: int = 100,
    max_iter_backtracking: int = 1000,
    compute_gram: bool = False,
    lin_admm: bool = False,
    admm: bool = False,
    intercept: bool = False,
    resetflow: bool = False,
    regul: str = "",
    loss: str = "",
    verbose: bool = False,
    pos: bool = False,
    clever: bool = False,
    log: bool = False,
    ista: bool = False,
    subgrad: bool = False,
    logName: str = "",
    is_inner_weights: bool = False,
    inner_weights: ArrayLike | None = None,
    size_group: int = 1,
    groups: ArrayLike | None = None,
    sqrt_step: bool = True,
    transpose: bool = False,
    linesearch_mode: int = 0,
) -> Any:
    """Minimise ``loss(y, X w) + penalty(w)`` for each column y of Y, by FISTA.

    A penalty on the whole matrix makes the columns one problem, whose loss is the sum of theirs.
    With ``z = X w``:

    =================  =====================================================================
    loss               value
    =================  =====================================================================
    square             ``0.5*|y - z|^2``
    square-missing     the same, without the entries of y that are NaN
    logistic           the mean of ``log(1 + exp(-y*z))``, for y of -1 or 1
    weighted-logistic  the sum of the same terms, each divided by the size of its class
    multi-logistic     the mean softmax cross-entropy, for labels from 0 to N - 1
    poisson            the sum of ``z + delta - y*log(z + delta)``; it implies `pos`, as in SPAMS
    cur                ``0.5*|Y - X W X|^2``
    =================  =====================================================================

    Parameters
    ----------
    Y : (m, n) array
    X : (m, p) array or sparse matrix
        The design: one sample a *row*.
    W0 : (p, n) array
        The start. It is (p, N*n) for multi-logistic, where each column of Y is a problem of its
        own, and (p, m) for cur.
    return_optim_info : bool
    numThreads : int
    max_it : int
    L0, gamma, max_iter_backtracking
        The first estimate of the curvature; the least factor by which it grows when a step was
        too long; and how often it may do so in one iteration. It also falls where it can.
    fixed_step : bool
        Always take the step ``1/L0``.
    regul, lambda1, lambda2, lambda3, pos, size_group, groups, transpose
        The penalty, as in `proximalFlat`. `regul` is required.
    delta : float
        See the poisson loss.
    tol : float
        Stop at this relative duality gap. Where there is no dual (l0, rank, the trace norm
        with `pos`, cur with `intercept`, and penalties that leave a direction free), stop when
        the gradient, scaled by the norms of the columns and of the residual, is this small.
        With 0, run all `max_it` iterations.
    it0 : int
        The most iterations between two such checks.
    intercept : bool
        Leave the last row of W free. The last column of X is usually ones.
    loss : str
        Required.
    verbose : bool
        Print the outcome of each problem on stderr.
    ista : bool
        Use no momentum.
    compute_gram, linesearch_mode, resetflow, clever
        Tune SPAMS's solvers, and have no effect.
    admm, lin_admm, subgrad, log, is_inner_weights
        Not available: they raise if set.
    a, b, c, sqrt_step, logName, inner_weights
        Count only with those.

    Returns
    -------
    W : array, shaped like W0
    info : (4, problems) array
        With `return_optim_info`: the objective, the dual value, their relative gap, and the
        number of iterations. The middle two are -1 where there is no dual.

    Warns
    -----
    RuntimeWarning
        If a problem stops short of `tol`.

    References
    ----------
    Beck and Teboulle, "A fast iterative shrinkage-thresholding algorithm for linear inverse
    problems", 2009.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.fistaFlat([3.0, 0.2], np.eye(2), np.zeros(2), loss="square", regul="l1").round(2)
    array([2., 0.])
    """
    unbuilt = {"admm": admm, "lin_admm": lin_admm, "subgrad": subgrad, "log": log}
    for name, value in (unbuilt | {"is_inner_weights": is_inner_weights}).items():
        checks.require(not checks.flag(name, value), f"{name} is not available")
    for name, value in {
        "compute_gram": compute_gram,
        "resetflow": resetflow,
        "clever": clever,
    }.items():
        checks.flag(name, value)
    checks.integer("linesearch_mode", linesearch_mode, 0, 3)
    loss = checks.choice("loss", loss, regression.LOSSES)
    lambdas = lambda1, lambda2, lambda3
    pos = checks.flag("pos", pos) or loss == "poisson"
    choice = Choice.checked(regul, lambdas, pos, intercept, transpose, size_group, groups)
    targets, design, start = _checked_data(Y, X, W0, loss)
    width = regression.unknowns_width(loss, targets, design, start)
    penalty = choice.on((len(start), width if loss == "multi-logistic" else start.shape[1]))
    settings = {
        "max_iterations": checks.integer("max_it", max_it, 0, 2**62),
        "check_period": checks.integer("it0", it0, 1, 2**62),
        "max_backtracks": checks.integer("max_iter_backtracking", max_iter_backtracking, 0, 2**62),
        "tolerance": checks.number("tol", tol),
        "lipschitz": checks.positive("L0", L0),
        "growth": checks.number("gamma", gamma, 1),
        "fixed_step": checks.flag("fixed_step", fixed_step),
        "accelerated": not checks.flag("ista", ista),
        "has_dual": penalty.has_dual and not (loss == "cur" and choice.intercept),
        "is_convex": penalty.is_convex,
    }
    with_info = checks.flag("return_optim_info", return_optim_info)
    is_verbose, threads = checks.flag("verbose", verbose), thread_count(numThreads)
    shift = checks.number("delta", delta)

    coefficients = np.array(start, float, order="F")
    with SerialBlas():
        adapts = bool(start.size and settings["max_iterations"] and not settings["fixed_step"])
        problems = regression.pose(loss, targets, design, width, penalty, shift, adapts)
        reports = np.zeros((5, problems.problems if start.size else 0), order="F")
        for change in problems.changes:
            change.enter(coefficients)
        proximal_kernels().fista(problems, penalty, settings, coefficients, reports, threads)
        for change in reversed(problems.changes):
            change.leave(coefficients)
    if is_verbose:
        for objective, _, gap, iterations, _ in reports.T:
            print(f"objective {objective:g}, gap {gap:.2g}, {iterations:g} steps", file=sys.stderr)
    _report(reports[:4], reports[4], settings["tolerance"])
    dtype = checks.precision(targets, design, start)
    checks.require(
        abs(coefficients).max(initial=0) <= np.finfo(dtype).max, f"W is too large for {dtype}"
    )
    result = coefficients.astype(dtype, copy=False)
    result = result[:, 0] if checks.real_array("W0", W0).ndim == 1 else result
    return (result, reports[:4].astype(dtype)) if with_info else result
