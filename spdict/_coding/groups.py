"""Coders for groups of signals that share their atoms."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from spdict import _checks
from spdict._coding import engine, inputs
from spdict._coding.engine import Goal, Method
from spdict._coding.omp import require_whole_atom
from spdict._threads import thread_count
from spdict._types import Array, CscMatrix, MatrixLike


def _bounds(list_groups: object, count: int) -> Array:
    starts = _checks.real_array("list_groups", list_groups)
    bounds = np.append(starts.ravel().astype(float), count)
    _checks.require(
        starts.squeeze().ndim <= 1
        and bounds[0] == 0
        and np.all(np.diff(bounds) > 0)
        and np.all(bounds % 1 == 0),
        "list_groups must hold the first column of each group: whole numbers that start at 0,"
        f" rise, and stay below {count}",
    )
    return bounds.astype(np.int64)


def somp(
    X: MatrixLike,
    D: MatrixLike,
    list_groups: ArrayLike,
    L: int | None = None,
    eps: float = 0.0,
    numThreads: int = -1,
) -> CscMatrix:
    """Make ``|X_g - D A_g|^2`` small with a few atoms that all the signals of group g share.

    Atoms are chosen by forward selection, as in `omp`.

    Parameters
    ----------
    X : (m, n) array
    D : (m, p) array
        Atoms of any norm.
    list_groups : array of int
        The first column of each run of signals, counted from 0.
    L : int
        Required. The most atoms for a group.
    eps : float
        Stop when the mean squared error of a group's signals is at most this.
    numThreads : int

    Returns
    -------
    A : (p, n) scipy.sparse.csc_matrix

    References
    ----------
    Tropp, Gilbert and Strauss, "Algorithms for simultaneous sparse approximation", 2006.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.somp([[3.0, 1.0], [2.0, 2.0]], np.eye(2), [0], L=1).toarray()
    array([[3., 1.],
           [0., 0.]])
    """
    problem = inputs.with_atoms(X, D)
    bounds = _bounds(list_groups, problem.signals.shape[1])
    goal = Goal(
        Method.JOINT_SELECTION,
        max_error=_checks.number("eps", eps) * np.diff(bounds),
        max_atoms=_checks.number("L", L),
    )
    require_whole_atom(goal.max_atoms)
    return engine.solve_groups(problem, goal, bounds, thread_count(numThreads)).to_csc()


def l1L2BCD(
    X: MatrixLike,
    D: MatrixLike,
    alpha0: MatrixLike,
    list_groups: ArrayLike,
    lambda1: float | None = None,
    mode: int = 2,
    itermax: int = 100,
    tol: float = 0.001,
    numThreads: int = -1,
) -> Array:
    """Minimise ``0.5*|X_g - D A_g|^2 + 0.5*lambda1*sqrt(n_g)*N(A_g)`` for each group g.

    It has n_g signals, and N adds up the norms of the rows. Mode 1 minimises N subject to
    ``|X_g - D A_g|^2 <= n_g*lambda1``. The method is block coordinate descent.

    Parameters
    ----------
    X, D, list_groups, numThreads
        As in `somp`.
    alpha0 : (p, n) array
        The codes to start from.
    lambda1 : float
        Required.
    mode : {1, 2}
    itermax : int
        The most passes over all the atoms. If they do not reach `tol`, there is a RuntimeWarning.
    tol : float
        Of the duality gap relative to the objective, and in mode 1 of the error's bound.

    Returns
    -------
    A : (p, n) array

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.l1L2BCD([[3.0], [0.5]], np.eye(2), np.zeros((2, 1)), [0], lambda1=2)
    array([[2.],
           [0.]])
    """
    problem = inputs.with_atoms(X, D)
    shape = problem.basis.shape[1], problem.signals.shape[1]
    start = _checks.shaped("alpha0", alpha0, shape, "like the codes")
    _checks.finite("alpha0", start)
    bounds = _bounds(list_groups, shape[1])
    sizes, weight = np.diff(bounds), _checks.number("lambda1", lambda1)
    is_bound = _checks.integer("mode", mode, 1, 2) == 1
    goal = Goal(
        Method.ROW_ERROR_BOUND if is_bound else Method.ROW_PENALTY,
        lambda1=weight * (sizes if is_bound else np.sqrt(sizes) / 2),
        max_iterations=min(_checks.integer("itermax", itermax), engine.NO_LIMIT),
        tolerance=_checks.number("tol", tol),
    )
    problem = problem.astype(_checks.precision(problem.basis, start))._replace(start=start)
    codes = np.zeros(shape, problem.basis.dtype, order="F")
    engine.solve_groups(problem, goal, bounds, thread_count(numThreads), codes)
    return codes
