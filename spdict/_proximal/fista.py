"""Regularised regression by proximal gradient descent."""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.constants.proximal import OUTCOME, RELATIVE_GAP, Outcome
from spdict._base.types import Array, MatrixLike, Signals
from spdict._kernels.proximal.interface import Penalty, Settings
from spdict._proximal import regression, routes
from spdict._proximal.operators import prox
from spdict._proximal.penalties import Choice, PenaltyName, PenaltyOptions
from spdict._proximal.regression import LossName

SAFE_ENTRY = 1e-70  # The stopping rule squares X.T @ Y, which takes the fourth power of this.
MOST_ITERATIONS = 2**62  # The kernels count in 64 bits.


class SolverOptions(TypedDict, total=False):
    """The keywords of the solvers that do not describe the penalty, for their overloads."""

    max_it: int
    L0: float
    fixed_step: bool
    gamma: float
    delta: float
    a: float
    b: float
    c: float
    tol: float
    it0: int
    max_iter_backtracking: int
    compute_gram: bool
    lin_admm: bool
    admm: bool
    loss: LossName
    log: bool
    ista: bool
    subgrad: bool
    logName: str
    is_inner_weights: bool
    inner_weights: ArrayLike | None
    sqrt_step: bool
    linesearch_mode: Literal[0, 1, 2, 3]


class FistaOptions(SolverOptions, PenaltyOptions):
    pass


def _largest(entries: Array) -> float:
    """Return the largest absolute value, or 1 if there is none. NaN is ignored."""
    extremes = (float(f.reduce(entries, None, initial=0)) for f in (np.fmin, np.fmax))
    return max(map(abs, extremes)) or 1.0


def _require_no_underflow(targets: Array, design: Signals) -> None:
    """The first entries are lower bounds, which usually spare a pass over the data."""
    Y, X = targets, design if isinstance(design, np.ndarray) else design.data
    if Y.size and X.size and not min(abs(float(Y.flat[0])), abs(float(X.flat[0]))) > SAFE_ENTRY:
        y, x = _largest(Y), _largest(X)
        checks.require(
            min(x, y, x * y) >= SAFE_ENTRY**2,
            "X or Y is so small that squares underflow: rescale it",
        )


def _checked_data(Y: object, X: object, W0: object, loss: str) -> tuple[Array, Signals, Array]:
    targets, design, start = checks.matrix("Y", Y), checks.signals("X", X), checks.matrix("W0", W0)
    checks.require(design.shape[1], "X has no columns")
    checks.finite("Y", targets, ~np.isnan(targets) if loss == "square-missing" else None)
    checks.finite("W0", start)
    _require_no_underflow(targets, design)
    return targets, design, start


def has_dual(penalty: Penalty) -> bool:
    """A tree or a graph without a ridge has a dual if each variable is in a group with a weight.
    The prox then sends a vector of ones to zero, if the weights exceed the number of variables."""
    structure = penalty.structure
    if structure is None or penalty.terms.l2 or not penalty.has_dual:
        return penalty.has_dual
    heavy = structure._replace(weights=np.sign(structure.weights))
    probe = Penalty(penalty.kind, penalty.size, penalty.terms, 2.0 * penalty.size, structure=heavy)
    return not prox(np.ones((penalty.size, 1)), probe, 1).any()


def default_settings(penalty: Penalty, tolerance: float, accelerated: bool) -> Settings:
    """Return the settings that the defaults of `fistaFlat` give, apart from these two."""
    defaults = {name: p.default for name, p in inspect.signature(fistaFlat).parameters.items()}
    return _checked_settings(defaults | {"tol": tolerance, "ista": not accelerated}, penalty)


def solve(
    loss: LossName,
    targets: Array,
    design: Signals,
    start: Array,
    width: int,
    penalty: Penalty,
    settings: Settings,
    threads: int,
    shift: float = 0.0,
) -> tuple[Array, Array]:
    """Return the solution, and a report with a column per problem. The caller holds SerialBlas."""
    problems, changes = regression.set_up(
        loss, targets, design, width, penalty, shift, settings, threads
    )
    W = np.array(start, float, order="F")
    for change in changes:
        change.enter(W)
    reports = routes.solve(problems, penalty, settings, W, threads)
    for change in reversed(changes):
        change.leave(W)
    return W, reports


def _report(name: str, reports: Array, tolerance: float, is_verbose: bool) -> None:
    """Raise or warn about the problems that did not converge."""
    if is_verbose:
        for objective, _, gap, iterations, _ in reports.T:
            print(f"objective {objective:g}, gap {gap:.2g}, {iterations:g} steps", file=sys.stderr)
    outcomes = reports[OUTCOME]
    checks.require(
        Outcome.BAD_START not in outcomes,
        "the loss is not finite at W0: rescale the data, or for poisson make X @ W0 + delta > 0",
    )
    if Outcome.DIVERGED in outcomes:
        raise ArithmeticError(f"{name} diverged with fixed_step: raise L0")
    reasons = {Outcome.NO_STEP: "found no step within max_iter_backtracking"}
    if tolerance:
        reasons[Outcome.OUT_OF_ITERATIONS] = f"did not reach tol={tolerance:g} within max_it"
    for outcome, reason in reasons.items():
        if len(gaps := reports[RELATIVE_GAP, outcomes == outcome]):
            gap = f"; the largest relative duality gap is {gaps.max():.2g}" * int(gaps.max() >= 0)
            message = f"{name} {reason} on {len(gaps)} of {len(outcomes)} problems{gap}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)


def _checked_settings(options: Mapping[str, Any], penalty: Penalty) -> Settings:
    for name in "log", "is_inner_weights":
        checks.require(not checks.flag(name, options[name]), f"{name} is not available")
    for name in "admm", "lin_admm", "subgrad", "compute_gram", "resetflow", "clever":
        checks.flag(name, options[name])
    checks.integer("linesearch_mode", options["linesearch_mode"], 0, 3)
    backtracks = options["max_iter_backtracking"]
    return Settings(
        max_iterations=checks.integer("max_it", options["max_it"], 0, MOST_ITERATIONS),
        check_period=checks.integer("it0", options["it0"], 1, MOST_ITERATIONS),
        max_backtracks=checks.integer("max_iter_backtracking", backtracks, 0, MOST_ITERATIONS),
        tolerance=checks.number("tol", options["tol"]),
        lipschitz=checks.positive("L0", options["L0"]),
        growth=checks.number("gamma", options["gamma"], 1),
        fixed_step=checks.flag("fixed_step", options["fixed_step"]),
        accelerated=not checks.flag("ista", options["ista"]),
        has_dual=has_dual(penalty) and not (options["loss"] == "cur" and penalty.intercept),
        is_convex=penalty.is_convex,
    )


def fit_regression(name: str, options: Mapping[str, Any]) -> Array | tuple[Array, Array]:
    """Run the public function `name`, whose arguments are `options`."""
    loss = checks.choice("loss", options["loss"], regression.LOSSES)
    targets, design, start = _checked_data(options["Y"], options["X"], options["W0"], loss)
    width = regression.unknowns_width(loss, targets, design, start)
    pos = checks.flag("pos", options["pos"]) or loss == "poisson"
    choice = Choice.checked({**options, "pos": pos}, len(start))
    penalty = choice.on((len(start), width if loss == "multi-logistic" else start.shape[1]))
    settings = _checked_settings(options, penalty)
    with_info = checks.flag("return_optim_info", options["return_optim_info"])
    is_verbose = checks.flag("verbose", options["verbose"])
    shift, threads = checks.number("delta", options["delta"]), thread_count(options["numThreads"])

    with SerialBlas():
        coefficients, reports = solve(
            loss, targets, design, start, width, penalty, settings, threads, shift
        )
    _report(name, reports, settings.tolerance, is_verbose)
    dtype = checks.precision(targets, design, start)
    checks.require(
        abs(coefficients).max(initial=0) <= np.finfo(dtype).max, f"W is too large for {dtype}"
    )
    result = coefficients.astype(dtype, copy=False)
    result = result[:, 0] if checks.real_array("W0", options["W0"]).ndim == 1 else result
    return (result, reports[:OUTCOME].astype(dtype)) if with_info else result


@overload
def fistaFlat(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    return_optim_info: Literal[False] = False,
    *args: object,
    **options: Unpack[FistaOptions],
) -> Array: ...
@overload
def fistaFlat(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    return_optim_info: Literal[True],
    *args: object,
    **options: Unpack[FistaOptions],
) -> tuple[Array, Array]: ...
@overload
def fistaFlat(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    return_optim_info: bool,
    *args: object,
    **options: Unpack[FistaOptions],
) -> Array | tuple[Array, Array]: ...
def fistaFlat(  # type: ignore[misc]  # the overloads write the later parameters as *args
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
    regul: Literal[PenaltyName, ""] = "",
    loss: Literal[LossName, ""] = "",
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
    linesearch_mode: Literal[0, 1, 2, 3] = 0,
) -> Array | tuple[Array, Array]:
    """Solve a regularised regression problem by proximal methods.

    For each column y of Y, the result w minimises ``loss(y, X w) + penalty(w)``. A penalty on the
    whole matrix makes the columns one problem, whose loss is the sum of their losses. The method
    is FISTA, an accelerated proximal gradient method. Large sparse problems and ill-conditioned
    ones are solved by faster methods, with the same stopping rule, unless `fixed_step`, `ista` or
    ``tol=0`` asks for the plain iteration.
    `proximalFlat` lists the penalties. With ``z = X w``, the losses are:

    =================  =============================================================================
    loss               value
    =================  =============================================================================
    square             ``0.5*|y - z|^2``
    square-missing     the square loss, without the entries of y that are NaN
    logistic           the mean of ``log(1 + exp(-y*z))``, for labels y of -1 or 1
    weighted-logistic  the sum of the same terms, each divided by the size of its class
    multi-logistic     the mean softmax cross-entropy, for labels from 0 to N - 1
    poisson            the sum of ``z + delta - y*log(z + delta)``; it implies `pos`, as in SPAMS
    cur                ``0.5*|Y - X W X|^2``
    =================  =============================================================================

    Parameters
    ----------
    Y : array of shape (m, n) or (m,)
        The targets. For the cur loss, Y has the shape of X.
    X : array or sparse matrix of shape (m, p)
        The design matrix, with one sample per *row*.
    W0 : array of shape (p, n) or (p,)
        The starting point. Its shape is (p, m) for cur, and (p, N*n) for multi-logistic, where
        each column of Y is a separate problem with N columns of W. A start near the solution,
        such as the result for a similar `lambda1`, saves time.
    return_optim_info : bool, default=False
        Whether to also return `optim_info`.
    numThreads : int, default=-1
        The number of threads, or -1 for all available cores. The result does not depend on it.
    max_it : int, default=1000
        The largest number of iterations. An iteration is one step of FISTA, or one round of a
        faster method. Each computes the gradient on all of X.
    L0 : float, default=1
        The first estimate of the Lipschitz constant of the gradient. The step length is its
        inverse. The solver raises and lowers the estimate as needed.
    fixed_step : bool, default=False
        Whether to always use the step length ``1/L0``.
    gamma : float, default=1.5
        The smallest factor by which the Lipschitz estimate grows after a step that was too long.
    lambda1 : float, default=1
        The first weight of the penalty, which is a in the tables of `proximalFlat`.
    delta : float, default=1
        The constant that the poisson loss adds to each rate.
    lambda2 : float, default=0
        The second weight of the penalty, such as that of the squared norm in elastic-net.
    lambda3 : float, default=0
        The third weight of the penalty. Only fused-lasso uses it.
    a : float, default=1
        A step-size option of SPAMS's subgradient solver. It has no effect.
    b : float, default=0
        A step-size option of SPAMS's subgradient solver. It has no effect.
    c : float, default=1
        An option of SPAMS's ADMM solver. It has no effect.
    tol : float, default=1e-6
        The solver stops when the relative duality gap is below this. Some problems have no dual:
        l0, rank, the trace norm with `pos`, cur with `intercept`, and penalties that leave a
        direction unpenalised. There it stops when the gradient, divided by the norms of the
        columns of X and of the residual, is below `tol`. With 0, it runs all `max_it` iterations.
    it0 : int, default=100
        The largest number of FISTA's steps between two convergence checks.
    max_iter_backtracking : int, default=1000
        The largest number of times that one iteration may shorten its step.
    compute_gram : bool, default=False
        It has no effect, because the solver computes ``X.T @ X`` whenever that saves time.
    lin_admm : bool, default=False
        In SPAMS, this selects linearised ADMM. It has no effect: spdict chooses the method.
    admm : bool, default=False
        In SPAMS, this selects ADMM. It has no effect: spdict chooses the method.
    intercept : bool, default=False
        Whether to leave the last row of W unpenalised. The last column of X is then usually ones.
    resetflow : bool, default=False
        An option of SPAMS's solver for graphs. It has no effect.
    regul : str, default=""
        The name of the penalty, such as "l1", from the tables of `proximalFlat`. It is required.
    loss : str, default=""
        The name of the loss, from the table above. It is required.
    verbose : bool, default=False
        Whether to print the objective, gap and number of iterations of each problem on stderr.
    pos : bool, default=False
        Whether to add the constraint ``W >= 0``. It does not apply to the intercept, and it cannot
        be used with rank or rank-vec.
    clever : bool, default=False
        An option of SPAMS's solver for graphs. It has no effect.
    log : bool, default=False
        SPAMS's log file is not available, so True raises an error.
    ista : bool, default=False
        Whether to take plain proximal gradient steps, without momentum.
    subgrad : bool, default=False
        In SPAMS, this selects subgradient descent. It has no effect: spdict chooses the method.
    logName : str, default=""
        The file name for `log`, which is not available. It has no effect.
    is_inner_weights : bool, default=False
        SPAMS's inner weights are not available, so True raises an error.
    inner_weights : array, default=None
        The weights for `is_inner_weights`, which is not available. They have no effect.
    size_group : int, default=1
        For the group penalties, the groups are consecutive blocks of this many rows of W. For
        trace-norm-vec and rank-vec, it is the number of rows of the reshaped column.
    groups : array of int of shape (p,), default=None
        The group label of each row of W. If it is given, the group penalties ignore `size_group`.
    sqrt_step : bool, default=True
        A step-size option of SPAMS's subgradient solver. It has no effect.
    transpose : bool, default=False
        Whether a penalty on the whole matrix acts on ``W.T`` instead of W.
    linesearch_mode : {0, 1, 2, 3}, default=0
        An option of SPAMS's solver. It has no effect.

    Returns
    -------
    W : array with the shape of W0
        The coefficients.
    optim_info : array of shape (4, n_problems)
        For each problem: the objective, the dual value, the relative duality gap and the number
        of iterations. The dual value and the gap are -1 if there is no dual. It is returned only
        if `return_optim_info` is true.

    Warns
    -----
    RuntimeWarning
        If a problem stops before it reaches `tol`.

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
    return fit_regression("fistaFlat", locals())
