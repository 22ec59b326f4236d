"""Greedy coding."""

from __future__ import annotations

import math
from typing import Any

from numpy.typing import ArrayLike

from spdict import _checks
from spdict._coding import devices, engine, inputs
from spdict._coding.engine import Goal, Inputs, Method
from spdict._threads import thread_count
from spdict._types import MatrixLike

RULES = {"forward": Method.FORWARD_SELECTION, "classical": Method.CLASSICAL_OMP}


def require_whole_atom(L: object) -> None:
    """A limit between 0 and 1 would give empty codes. It is a tolerance in the place of L."""
    if isinstance(L, float) and 0 < L < 1:
        raise ValueError(
            f"L counts atoms, so it cannot be {L:g}. Give a bound on the error by keyword, as eps="
        )


def omp_goal(count: int, L: object, eps: object, lambda1: object, rule: object) -> Goal:
    if L is None and eps is None and lambda1 is None:
        raise ValueError("give at least one of L, eps and lambda1")
    L = _checks.unless_infinite(L)
    most_atoms = math.inf if L is None else _checks.per_signal("L", L, count)
    require_whole_atom(most_atoms)
    return Goal(
        RULES[_checks.choice("rule", rule, RULES)],
        lambda1=0.0 if lambda1 is None else _checks.per_signal("lambda1", lambda1, count),
        max_error=0.0 if eps is None else _checks.per_signal("eps", eps, count),
        max_atoms=most_atoms,
    )


def _solve(
    problem: Inputs, goal: Goal, with_path: object, numThreads: object, dense: object
) -> Any:
    codes = engine.solve(problem, goal, thread_count(numThreads), _checks.flag("dense", dense))
    if not _checks.flag("return_reg_path", with_path):
        return codes
    return codes, engine.path_of_first_signal(problem, goal, min(problem.basis.shape))


def omp(
    X: MatrixLike,
    D: MatrixLike,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    return_reg_path: bool = False,
    numThreads: int = -1,
    *,
    rule: str = "forward",
    dense: bool = False,
    device: str | None = None,
) -> Any:
    """Make ``|x - Da|^2`` small with few atoms, chosen one at a time, for each column x of X.

    Give at least one of `L`, `eps` and `lambda1`. The first that is met ends the search, as does
    an exact fit. Each is a number, or one number per signal.

    Parameters
    ----------
    X : (m, n) array or sparse matrix
        One signal per column. A vector is one signal.
    D : (m, p) array
        One atom per column. The choice of atoms does not depend on their norms.
    L : int
        The most atoms in a code. A fraction is dropped.
    eps : float
        Stop when the *squared* error is at most this.
    lambda1 : float
        Stop when the next atom would lower half the squared error by no more than this.
    return_reg_path : bool
        Also return the path of the first signal.
    numThreads : int
        -1 uses what the process may use. The result does not depend on it.
    rule : {"forward", "classical"}
        "forward", the rule of SPAMS, takes the atom that leaves the least error after refitting.
        "classical", that of scikit-learn and ompbox, takes the atom most correlated with the
        residual. Ties go to the lowest index.
    dense : bool
        Return the codes as an array.
    device : {"cpu", "cuda", "cuda:1", ...}
        By default, where X and D are: CuPy arrays and CUDA tensors are coded on their GPU.
        The codes are returned where X is.

    Returns
    -------
    A : (p, n) scipy.sparse.csc_matrix
    path : (p, min(m, p)) array
        With `return_reg_path`: the codes with 1, 2, ... atoms, then columns of zeros.

    References
    ----------
    Cotter, Adler, Rao and Kreutz-Delgado, "Forward sequential algorithms for best basis
    selection", 1999.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.omp([3.0, 2.0, 1.0], np.eye(3), L=2).toarray().ravel()
    array([3., 2., 0.])
    """
    if devices.wants_gpu(device, X, D):
        L, eps, lambda1 = map(devices.on_host, (L, eps, lambda1))
        return devices.solve_on_gpu(
            X,
            D,
            lambda count: omp_goal(count, L, eps, lambda1, rule),
            device,
            numThreads,
            dense,
            return_reg_path=_checks.flag("return_reg_path", return_reg_path),
        )
    problem = inputs.with_atoms(X, D)
    goal = omp_goal(problem.signals.shape[1], L, eps, lambda1, rule)
    return _solve(problem, goal, return_reg_path, numThreads, dense)


def ompMask(
    X: MatrixLike,
    D: MatrixLike,
    B: MatrixLike,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    return_reg_path: bool = False,
    numThreads: int = -1,
    *,
    rule: str = "forward",
    dense: bool = False,
) -> Any:
    """Make ``|b*(x - Da)|^2`` small with few atoms, for each column x of X and b of B.

    This is `omp` on the observed entries. `eps` is multiplied by the fraction of b that is true.

    Parameters
    ----------
    B : (m, n) array of bool
        True where X is observed. The other entries of X may hold anything, NaN included.
    X, D, L, eps, lambda1, return_reg_path, numThreads, rule, dense
        As in `omp`.

    Returns
    -------
    A, path
        As in `omp`.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.ompMask([1, 1, np.nan, np.nan], np.full((4, 1), 0.5), [1, 1, 0, 0], L=1).toarray()
    array([[2.]])
    """
    problem = inputs.with_mask(X, D, B)
    goal = omp_goal(problem.signals.shape[1], L, eps, lambda1, rule)
    return _solve(problem, goal, return_reg_path, numThreads, dense)
