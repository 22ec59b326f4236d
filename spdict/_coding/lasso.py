"""The lasso and the elastic net."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spdict import _checks
from spdict._coding import devices, engine, inputs
from spdict._coding.engine import Goal, Inputs, Method
from spdict._threads import thread_count
from spdict._types import MatrixLike


def lasso_goal(
    count: int, lambda1: object, lambda2: object, mode: object, pos: object, L: object = -1
) -> Goal:
    if lambda1 is None:  # checked before L, which takes a penalty that is given by position
        raise ValueError("lambda1 is required: give it by keyword, as in lambda1=0.1")
    most_atoms = _checks.optional_count("L", _checks.unless_infinite(L), least=0)
    return Goal(
        Method(_checks.integer("mode", mode, 0, 2)),
        lambda1=_checks.per_signal("lambda1", lambda1, count),
        lambda2=_checks.number("lambda2", lambda2),
        max_atoms=math.inf if most_atoms is None else most_atoms,
        positive=_checks.flag("pos", pos),
    )


def _solve(problem: Inputs, goal: Goal, numThreads: object, verbose: object, dense: object) -> Any:
    threads = thread_count(numThreads)
    if _checks.flag("verbose", verbose):
        print(
            f"lasso: {problem.signals.shape[1]} signals, {problem.basis.shape[1]} atoms,"
            f" {problem.basis.dtype}, {threads} threads",
            file=sys.stderr,
        )
    return engine.solve(problem, goal, threads, _checks.flag("dense", dense))


def lasso(
    X: MatrixLike,
    D: MatrixLike | None = None,
    Q: MatrixLike | None = None,
    q: MatrixLike | None = None,
    return_reg_path: bool = False,
    L: int = -1,
    lambda1: ArrayLike | None = None,
    lambda2: float = 0.0,
    mode: int = 2,
    pos: bool = False,
    ols: bool = False,
    numThreads: int = -1,
    max_length_path: int = -1,
    verbose: bool = False,
    cholesky: bool = False,
    *,
    dense: bool = False,
    device: str | None = None,
) -> Any:
    """Minimise ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2`` for each column x of X.

    With ``R(a) = |x - Da|^2 + lambda2*|a|^2``, mode 0 minimises R subject to
    ``|a|_1 <= lambda1``, and mode 1 minimises ``|a|_1`` subject to ``R <= lambda1``.
    The method is the LARS homotopy. Each code is checked against the optimality conditions.

    Parameters
    ----------
    X : (m, n) array or sparse matrix
        One signal per column. A vector is one signal.
    D : (m, p) array
        One atom per column, of any norm.
    Q, q : (p, p) and (p, n) arrays
        ``D.T @ D`` and ``D.T @ X``, in place of D.
    return_reg_path : bool
        Also return the path of the first signal.
    L : int
        Stop at the point of the path where more than L atoms would be needed. -1 is no limit.
    lambda1 : float, or one value per signal
        Required. In mode 1 it bounds the *squared* error; if no code meets the bound, the result
        is the least-squares fit.
    lambda2 : float
        The weight of the ridge term.
    mode : {0, 1, 2}
    pos : bool
        Add the constraint ``a >= 0``.
    ols : bool
        Refit the chosen atoms without the l1 term. `lambda2` and `pos` still apply.
    numThreads : int
        -1 uses what the process may use. The result does not depend on it.
    max_length_path : int
        Stop every signal at this point of its path, the zero start being the first.
        -1 and 1 set no limit.
    verbose : bool
        Print the size of the job on stderr.
    cholesky : bool
        Chooses a solver in SPAMS, and has no effect here.
    dense : bool
        Return the codes as an array.
    device : {"cpu", "cuda", "cuda:1", ...}
        By default, where X and D are: CuPy arrays and CUDA tensors are coded on their GPU.
        The codes are returned where X is.

    Returns
    -------
    A : (p, n) scipy.sparse.csc_matrix
    path : (p, max_length_path) array
        With `return_reg_path`: zero, each breakpoint, the solution, then columns of zeros.
        By default it has 4L columns (4p without L), or more if the path needs them.

    References
    ----------
    Efron, Hastie, Johnstone and Tibshirani, "Least angle regression", 2004.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.lasso([3.0, 3.0, 0.2], D=np.eye(3), lambda1=0.5).toarray().ravel()
    array([2.5, 2.5, 0. ])
    """
    if D is not None and not (Q is None and q is None):
        raise ValueError(
            "give either D, or Q= and q= by keyword, but not both. The third positional argument"
            " is Q: give the penalty by keyword, as in lasso(X, D, lambda1=0.1)"
        )
    _checks.flag("cholesky", cholesky)
    points = _checks.optional_count("max_length_path", max_length_path)
    refit, with_path = _checks.flag("ols", ols), _checks.flag("return_reg_path", return_reg_path)
    if devices.wants_gpu(device, X, D):
        if _checks.flag("verbose", verbose):
            print(f"lasso: X of shape {np.shape(X)}, on the GPU", file=sys.stderr)  # type: ignore[arg-type]
        return devices.solve_on_gpu(
            X,
            D,
            lambda count: lasso_goal(count, devices.on_host(lambda1), lambda2, mode, pos, L),
            device,
            numThreads,
            dense,
            Q=Q is not None or q is not None,
            return_reg_path=with_path,
            ols=refit,
            max_length_path=points not in (None, 1),
        )
    problem = inputs.with_atoms(X, D) if Q is None and q is None else inputs.with_gram(X, Q, q)
    goal = lasso_goal(problem.signals.shape[1], lambda1, lambda2, mode, pos, L)
    if refit:
        goal = goal._replace(refit=True)
    if points is not None and points > 1:
        goal = goal._replace(max_segments=min(points - 1, engine.NO_LIMIT))
    codes = _solve(problem, goal, numThreads, verbose, dense)
    if not with_path:
        return codes
    usual_width = 4 * (
        problem.basis.shape[1] if goal.max_atoms == math.inf else int(goal.max_atoms)
    )
    return codes, engine.path_of_first_signal(problem, goal, points or usual_width)[:, :points]


def lassoMask(
    X: MatrixLike,
    D: MatrixLike,
    B: MatrixLike,
    L: int = -1,
    lambda1: ArrayLike | None = None,
    lambda2: float = 0.0,
    mode: int = 2,
    pos: bool = False,
    numThreads: int = -1,
    verbose: bool = False,
    *,
    dense: bool = False,
) -> Any:
    """Minimise ``0.5*|b*(x - Da)|^2 + f*lambda1*|a|_1 + 0.5*lambda2*|a|^2`` for each column x.

    This is `lasso` on the observed entries. b is the column of B, and f the fraction of it that is
    true. f scales `lambda1` in mode 1 too, but not in mode 0.

    Parameters
    ----------
    B : (m, n) array of bool
        True where X is observed. The other entries of X may hold anything, NaN included.
    X, D, L, lambda1, lambda2, mode, pos, numThreads, verbose, dense
        As in `lasso`.

    Returns
    -------
    A : (p, n) scipy.sparse.csc_matrix

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.lassoMask([3.0, np.nan], np.eye(2), [True, False], lambda1=1).toarray().ravel()
    array([2.5, 0. ])
    """
    problem = inputs.with_mask(X, D, B)
    goal = lasso_goal(problem.signals.shape[1], lambda1, lambda2, mode, pos, L)
    return _solve(problem, goal, numThreads, verbose, dense)


def lassoWeighted(
    X: MatrixLike,
    D: MatrixLike,
    W: MatrixLike,
    L: int = -1,
    lambda1: ArrayLike | None = None,
    mode: int = 2,
    pos: bool = False,
    numThreads: int = -1,
    verbose: bool = False,
    *,
    dense: bool = False,
) -> Any:
    """Minimise ``0.5*|x - Da|^2 + lambda1*|w*a|_1`` for each column x of X and w of W.

    This is `lasso` with ``|w*a|_1`` in place of ``|a|_1``, in every mode.

    Parameters
    ----------
    W : (p, n) array
        Non-negative weights. A coefficient of weight 0 is not penalised.
    X, D, L, lambda1, mode, pos, numThreads, verbose, dense
        As in `lasso`.

    Returns
    -------
    A : (p, n) scipy.sparse.csc_matrix

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.lassoWeighted([3.0, 3.0], np.eye(2), [0, 2], lambda1=1).toarray().ravel()
    array([3., 1.])
    """
    problem = inputs.with_atoms(X, D)
    shape = (problem.basis.shape[1], problem.signals.shape[1])
    weights = _checks.non_negative("W", _checks.shaped("W", W, shape, "like the codes"))
    problem = problem.astype(_checks.precision(problem.basis, weights))._replace(weights=weights)
    return _solve(
        problem, lasso_goal(shape[1], lambda1, 0.0, mode, pos, L), numThreads, verbose, dense
    )


def cd(
    X: MatrixLike,
    D: MatrixLike,
    A0: MatrixLike,
    lambda1: ArrayLike | None = None,
    mode: int = 2,
    itermax: int = 100,
    tol: float = 0.001,
    numThreads: int = -1,
) -> Any:
    """Solve the problem of `lasso`, under the name of SPAMS's coordinate descent.

    The result is the exact one of `lasso`, so the start `A0`, `itermax` and `tol`, which only
    steer an approximation in SPAMS, have no effect.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.cd([3.0, 0.2], np.eye(2), np.zeros((2, 1)), lambda1=0.5).toarray().ravel()
    array([2.5, 0. ])
    """
    problem = inputs.with_atoms(X, D)
    shape = problem.basis.shape[1], problem.signals.shape[1]
    goal = lasso_goal(shape[1], lambda1, 0.0, mode, False)
    _checks.require(_checks.signals("A0", A0).shape == shape, f"A0 must have shape {shape}")
    _checks.integer("itermax", itermax)
    _checks.number("tol", tol)
    return _solve(problem, goal, numThreads, False, False)
