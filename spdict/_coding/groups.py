"""Coders for groups of signals that share their atoms."""

from __future__ import annotations

import warnings
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.constants.coding import NO_LIMIT, LassoMode
from spdict._base.types import Array, CscMatrix, MatrixLike
from spdict._coding import calls
from spdict._coding.coders import RowLasso, Somp, require_whole_atom


def _bounds(list_groups: object, count: int) -> Array:
    """Return the first column of each group, and then the number of columns."""
    starts = checks.real_array("list_groups", list_groups)
    bounds = np.append(starts.ravel().astype(float), count)
    checks.require(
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
    """Find sparse codes greedily, with one set of atoms for each group of signals.

    For each group g, atoms are added one at a time to lower ``|X_g - D A_g|^2``. They are chosen by
    forward selection, as in `omp`.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The signals, one per column. A vector is one signal.
    D : array or sparse matrix of shape (m, p), or Dictionary
        The atoms, one per column, of any norm.
    list_groups : array of int
        The first column of each group, counted from 0. A group consists of consecutive columns.
    L : int
        The largest number of atoms for a group. It is required.
    eps : float, default=0
        The search stops when the mean squared error of the signals of a group is at most this
        value.
    numThreads : int, default=-1
        The number of threads. -1 uses all that the process may use. The result does not depend on
        it.

    Returns
    -------
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.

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
    call = calls.with_atoms(X, D)
    bounds = _bounds(list_groups, call.signal_count)
    max_error = checks.number("eps", eps) * np.diff(bounds)
    coder = Somp(bounds, checks.number("L", L), max_error)
    require_whole_atom(coder.max_atoms)
    with SerialBlas():
        return coder.encode(
            call.inputs.signals, call.dictionary, thread_count(numThreads)
        ).codes.to_csc()


def l1L2BCD(
    X: MatrixLike,
    D: MatrixLike,
    alpha0: MatrixLike,
    list_groups: ArrayLike,
    lambda1: float | None = None,
    mode: Literal[1, 2] = 2,
    itermax: int = 100,
    tol: float = 0.001,
    numThreads: int = -1,
) -> Array:
    """Find codes whose rows are sparse within each group of signals, by the group lasso.

    For a group g of n_g signals, let ``N(A_g)`` be the sum of the norms of the rows of its codes.
    Mode 2 minimises ``0.5*|X_g - D A_g|^2 + 0.5*lambda1*sqrt(n_g)*N(A_g)``. Mode 1 minimises
    ``N(A_g)`` subject to ``|X_g - D A_g|^2 <= n_g*lambda1``. The method is block coordinate
    descent.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The signals, one per column. A vector is one signal.
    D : array or sparse matrix of shape (m, p), or Dictionary
        The atoms, one per column, of any norm.
    alpha0 : array of shape (p, n)
        The codes to start from.
    list_groups : array of int
        The first column of each group, counted from 0. A group consists of consecutive columns.
    lambda1 : float
        The penalty in mode 2, and the bound on the squared error per signal in mode 1. It is
        required.
    mode : {1, 2}, default=2
        The role of `lambda1`: 1 bounds the squared error, and 2 penalises the norms of the rows.
    itermax : int, default=100
        The largest number of passes over all the atoms.
    tol : float, default=0.001
        The tolerance on the duality gap, relative to the objective. In mode 1 it is also the
        relative tolerance on the bound.
    numThreads : int, default=-1
        The number of threads. -1 uses all that the process may use. The result does not depend on
        it.

    Returns
    -------
    A : array of shape (p, n)
        The codes, one per column.

    Warns
    -----
    RuntimeWarning
        If a group does not reach `tol` within `itermax` passes.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.l1L2BCD([[3.0], [0.5]], np.eye(2), np.zeros((2, 1)), [0], lambda1=2)
    array([[2.],
           [0.]])
    """
    call = calls.with_atoms(X, D)
    shape = call.shape
    start = checks.shaped("alpha0", alpha0, shape, "like the codes")
    checks.finite("alpha0", start)
    bounds = _bounds(list_groups, shape[1])
    sizes, weight = np.diff(bounds), checks.number("lambda1", lambda1)
    is_bound = checks.integer("mode", mode, 1, 2) == 1
    coder = RowLasso(
        bounds,
        weight * (sizes if is_bound else np.sqrt(sizes) / 2),
        LassoMode.ERROR_BOUND if is_bound else LassoMode.PENALTY,
        max_iterations=min(checks.integer("itermax", itermax), NO_LIMIT),
        tolerance=checks.number("tol", tol),
    )
    dictionary, threads = calls.in_common_precision(call, D, start), thread_count(numThreads)
    codes = np.zeros(shape, dictionary.dtype, order="F")
    with SerialBlas():
        result = coder.encode(call.inputs.signals, dictionary, threads, start=start, dense=codes)
    if result.unconverged:
        message = f"{result.unconverged} groups did not reach tol within itermax: raise it"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return codes
