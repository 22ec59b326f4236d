"""The proximal operators and the solvers for penalties on trees and graphs."""

from __future__ import annotations

from typing import Literal, Unpack, overload

from numpy.typing import ArrayLike

from spdict._base.docstrings import with_parameters_of
from spdict._base.types import Array, MatrixLike
from spdict._proximal.fista import SolverOptions, fistaFlat, fit_regression
from spdict._proximal.operators import apply_operator, proximalFlat
from spdict._proximal.penalties import (
    GraphOptions,
    GraphPenaltyName,
    PenaltyName,
    TreeOptions,
    TreePenaltyName,
)
from spdict._proximal.regression import LossName


class _FistaTreeOptions(SolverOptions, TreeOptions):
    pass


class _FistaGraphOptions(SolverOptions, GraphOptions):
    pass


@overload
def proximalTree(
    U: MatrixLike,
    tree: object,
    return_val_loss: Literal[False] = False,
    *args: object,
    **options: Unpack[TreeOptions],
) -> Array: ...
@overload
def proximalTree(
    U: MatrixLike,
    tree: object,
    return_val_loss: Literal[True],
    *args: object,
    **options: Unpack[TreeOptions],
) -> tuple[Array, Array]: ...
@overload
def proximalTree(
    U: MatrixLike,
    tree: object,
    return_val_loss: bool,
    *args: object,
    **options: Unpack[TreeOptions],
) -> Array | tuple[Array, Array]: ...
@with_parameters_of(proximalFlat)  # type: ignore[misc]  # the overloads shorten the signature
def proximalTree(
    U: MatrixLike,
    tree: object,
    return_val_loss: bool = False,
    numThreads: int = -1,
    lambda1: float = 1.0,
    lambda2: float = 0.0,
    lambda3: float = 0.0,
    intercept: bool = False,
    resetflow: bool = False,
    regul: Literal[PenaltyName, TreePenaltyName, ""] = "",
    verbose: bool = False,
    pos: bool = False,
    clever: bool = True,
    size_group: int = 1,
    transpose: bool = False,
) -> Array | tuple[Array, Array]:
    """Apply the proximal operator of a penalty on a tree of nested groups.

    The result V minimises ``0.5*|U - V|^2 + penalty(V)``. Each node of the tree has a weight eta,
    and a group: the variables that it owns and those of its descendants. These penalties set whole
    subtrees to zero. In the table, a and b are `lambda1` and `lambda2`, and each sum is over the
    groups. The first three penalties act on each column separately.

    ===============  ==========================================================================
    regul            penalty
    ===============  ==========================================================================
    tree-l0          a times the sum of eta, over the groups that are not zero
    tree-l2          a times the sum of eta times the Euclidean norm of the group
    tree-linf        a times the sum of eta times the largest absolute value in the group
    multi-task-tree  tree-linf on each column, plus b times the sum of eta times the largest
                     absolute value in the rows of the group
    ===============  ==========================================================================

    Parameters
    ----------
    tree : dict
        A tree of N nodes, such as `treeOfGroupStruct` returns. "eta_g" holds the N weights.
        "groups" is an (N, N) matrix, whose entry (i, j) is true if node i is a child of node j.
        Node j owns ``N_own_variables[j]`` consecutive rows of U, from the row ``own_variables[j]``,
        which counts from 0. The nodes may be in any order, and there may be several roots. A row
        has at most one owner, and is not penalised if it has none.
    lambda1 : float, default=1
        The weight of the penalty, which is a in the table.
    lambda2 : float, default=0
        The second weight, b. Only the penalties that show b use it.
    regul : str, default=""
        The name of the penalty, from the table of `proximalTree` or those of `proximalFlat`. It is
        required. The penalties of `proximalFlat` do not use the tree.
    size_group : int, default=1
        The size of the groups, for the penalties of `proximalFlat` that have them.
    transpose : bool, default=False
        Whether a matrix penalty of `proximalFlat` acts on the transposed matrix. As in SPAMS, it
        has no effect on the penalties that use the tree.

    Returns
    -------
    V : array with the shape of U
        The minimiser.
    value : array of shape (n,) or (1,)
        The penalty of each column of V, or of the whole matrix, divided by `lambda1`. It is
        returned only if `return_val_loss` is true.

    References
    ----------
    Jenatton, Mairal, Obozinski and Bach, "Proximal methods for hierarchical sparse coding", 2011.

    Examples
    --------
    >>> import spdict
    >>> nodes = [(0, 1, [0], [1, 2]), (1, 1, [1, 2], []), (2, 1, [3], [])]
    >>> tree = spdict.treeOfGroupStruct(nodes)[1]
    >>> spdict.proximalTree([2, 3, -4, 0.5], tree, regul="tree-linf")
    array([ 2. ,  2.5, -2.5,  0. ])
    """
    return apply_operator("proximalTree", locals())


@overload
def proximalGraph(
    U: MatrixLike,
    graph: object,
    return_val_loss: Literal[False] = False,
    *args: object,
    **options: Unpack[GraphOptions],
) -> Array: ...
@overload
def proximalGraph(
    U: MatrixLike,
    graph: object,
    return_val_loss: Literal[True],
    *args: object,
    **options: Unpack[GraphOptions],
) -> tuple[Array, Array]: ...
@overload
def proximalGraph(
    U: MatrixLike,
    graph: object,
    return_val_loss: bool,
    *args: object,
    **options: Unpack[GraphOptions],
) -> Array | tuple[Array, Array]: ...
@with_parameters_of(proximalFlat)  # type: ignore[misc]  # the overloads shorten the signature
def proximalGraph(
    U: MatrixLike,
    graph: object,
    return_val_loss: bool = False,
    numThreads: int = -1,
    lambda1: float = 1.0,
    lambda2: float = 0.0,
    lambda3: float = 0.0,
    intercept: bool = False,
    resetflow: bool = False,
    regul: Literal[PenaltyName, GraphPenaltyName, ""] = "",
    verbose: bool = False,
    pos: bool = False,
    clever: bool = True,
    eval: object = None,
    size_group: int = 1,
    transpose: bool = False,
) -> Array | tuple[Array, Array]:
    """Apply the proximal operator of a penalty on groups that may overlap.

    The result V minimises ``0.5*|U - V|^2 + penalty(V)``. Each node of the graph has a weight eta,
    and a group: the variables that it owns and those of its descendants. The zeros of V are a union
    of groups. In the table, a and b are `lambda1` and `lambda2`, and each sum is over the groups.
    The first two penalties act on each column v separately.

    ================  =========================================================================
    regul             penalty
    ================  =========================================================================
    graph             a times the sum of eta times the largest absolute value in the group
    graph-ridge       graph, plus ``0.5*b*|v|^2``
    multi-task-graph  graph on each column, plus b times the sum of eta times the largest
                      absolute value in the rows of the group
    ================  =========================================================================

    Parameters
    ----------
    graph : dict
        A graph of N nodes, such as `graphOfGroupStruct` returns. "eta_g" holds the N weights.
        "groups" is an (N, N) matrix, whose entry (i, j) is true if node i is a child of node j.
        "groups_var" is an (m, N) matrix, whose entry (i, j) is true if node j owns row i of U. It
        may leave out the row of an intercept. The nodes may be in any order, but must form no
        cycle. A row may be in any number of groups, or in none.
    lambda1 : float, default=1
        The weight of the penalty, which is a in the table.
    lambda2 : float, default=0
        The second weight, b. Only the penalties that show b use it.
    eval : object, default=None
        It has no effect, as in SPAMS.
    regul : str, default=""
        The name of the penalty, from the table of `proximalGraph` or those of `proximalFlat`. It is
        required. The penalties of `proximalFlat` do not use the graph.
    size_group : int, default=1
        The size of the groups, for the penalties of `proximalFlat` that have them.
    transpose : bool, default=False
        Whether a matrix penalty of `proximalFlat` acts on the transposed matrix. As in SPAMS, it
        has no effect on the penalties that use the graph.

    Returns
    -------
    V : array with the shape of U
        The minimiser.
    value : array of shape (n,) or (1,)
        The penalty of each column of V, or of the whole matrix, divided by `lambda1`. It is
        returned only if `return_val_loss` is true.

    References
    ----------
    Mairal, Jenatton, Obozinski and Bach, "Convex and network flow optimization for structured
    sparsity", 2011.

    Examples
    --------
    >>> import spdict
    >>> graph = spdict.graphOfGroupStruct([(0, 1, [0, 1], []), (1, 1, [1, 2], [])])
    >>> spdict.proximalGraph([3, 2, -1.5], graph, regul="graph")
    array([ 2.  ,  1.25, -1.25])
    """
    return apply_operator("proximalGraph", locals())


@overload
def fistaTree(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    tree: object,
    return_optim_info: Literal[False] = False,
    *args: object,
    **options: Unpack[_FistaTreeOptions],
) -> Array: ...
@overload
def fistaTree(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    tree: object,
    return_optim_info: Literal[True],
    *args: object,
    **options: Unpack[_FistaTreeOptions],
) -> tuple[Array, Array]: ...
@overload
def fistaTree(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    tree: object,
    return_optim_info: bool,
    *args: object,
    **options: Unpack[_FistaTreeOptions],
) -> Array | tuple[Array, Array]: ...
@with_parameters_of(fistaFlat)  # type: ignore[misc]  # the overloads shorten the signature
def fistaTree(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    tree: object,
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
    regul: Literal[PenaltyName, TreePenaltyName, ""] = "",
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
    sqrt_step: bool = True,
    transpose: bool = False,
    linesearch_mode: Literal[0, 1, 2, 3] = 0,
) -> Array | tuple[Array, Array]:
    """Solve a regression problem with a penalty on a tree of nested groups.

    For each column y of Y, the result w minimises ``loss(y, X w) + penalty(w)``. The penalty
    multi-task-tree makes the columns one problem. `proximalTree` lists the penalties, and
    `fistaFlat` the losses. The solver and its stopping rule are those of `fistaFlat`, so the data
    need not be standardised.

    Parameters
    ----------
    tree : dict
        The groups on the rows of W, such as `treeOfGroupStruct` returns. `proximalTree` describes
        its entries. It may include the row of an intercept or leave it out.
    lambda1 : float, default=1
        The weight of the penalty, which is a in the table of `proximalTree`.
    lambda2 : float, default=0
        The second weight of the penalty, which is b in that table.
    tol : float, default=1e-6
        The solver stops when the relative duality gap is below this. There is no dual if the
        penalty is not convex, or if it leaves a variable unpenalised, apart from the intercept. The
        solver then stops when the scaled gradient is below `tol`, as `fistaFlat` does. With 0, it
        runs all `max_it` iterations.
    loss : str, default=""
        The name of the loss, from the table of `fistaFlat`. It is required.
    regul : str, default=""
        The name of the penalty, from the table of `proximalTree` or those of `proximalFlat`. It is
        required. The penalties of `proximalFlat` do not use the tree.
    size_group : int, default=1
        The size of the groups, for the penalties of `proximalFlat` that have them.
    transpose : bool, default=False
        Whether a matrix penalty of `proximalFlat` acts on the transposed matrix. As in SPAMS, it
        has no effect on the penalties that use the tree.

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

    Examples
    --------
    >>> import numpy as np, spdict
    >>> tree = spdict.treeOfGroupStruct(spdict.simpleGroupTree([2]))[1]
    >>> y, X = [3.0, 4.0, 0.5], np.eye(3)
    >>> spdict.fistaTree(y, X, np.zeros(3), tree, loss="square", regul="tree-linf").round(2)
    array([2.5, 2.5, 0. ])
    """
    return fit_regression("fistaTree", locals())


@overload
def fistaGraph(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    graph: object,
    return_optim_info: Literal[False] = False,
    *args: object,
    **options: Unpack[_FistaGraphOptions],
) -> Array: ...
@overload
def fistaGraph(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    graph: object,
    return_optim_info: Literal[True],
    *args: object,
    **options: Unpack[_FistaGraphOptions],
) -> tuple[Array, Array]: ...
@overload
def fistaGraph(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    graph: object,
    return_optim_info: bool,
    *args: object,
    **options: Unpack[_FistaGraphOptions],
) -> Array | tuple[Array, Array]: ...
@with_parameters_of(fistaFlat)  # type: ignore[misc]  # the overloads shorten the signature
def fistaGraph(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    graph: object,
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
    regul: Literal[PenaltyName, GraphPenaltyName, ""] = "",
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
    sqrt_step: bool = True,
    transpose: bool = False,
    linesearch_mode: Literal[0, 1, 2, 3] = 0,
) -> Array | tuple[Array, Array]:
    """Solve a regression problem with a penalty on groups that may overlap.

    For each column y of Y, the result w minimises ``loss(y, X w) + penalty(w)``. The penalty
    multi-task-graph makes the columns one problem. `proximalGraph` lists the penalties, and
    `fistaFlat` the losses. The solver and its stopping rule are those of `fistaFlat`, so the data
    need not be standardised.

    Parameters
    ----------
    graph : dict
        The groups on the rows of W, such as `graphOfGroupStruct` returns. `proximalGraph` describes
        its entries. It may include the row of an intercept or leave it out.
    lambda1 : float, default=1
        The weight of the penalty, which is a in the table of `proximalGraph`.
    lambda2 : float, default=0
        The second weight of the penalty, which is b in that table.
    tol : float, default=1e-6
        The solver stops when the relative duality gap is below this. There is no dual if the
        penalty is not convex, or if it leaves a variable unpenalised, apart from the intercept. The
        solver then stops when the scaled gradient is below `tol`, as `fistaFlat` does. With 0, it
        runs all `max_it` iterations.
    loss : str, default=""
        The name of the loss, from the table of `fistaFlat`. It is required.
    regul : str, default=""
        The name of the penalty, from the table of `proximalGraph` or those of `proximalFlat`. It is
        required. The penalties of `proximalFlat` do not use the graph.
    size_group : int, default=1
        The size of the groups, for the penalties of `proximalFlat` that have them.
    transpose : bool, default=False
        Whether a matrix penalty of `proximalFlat` acts on the transposed matrix. As in SPAMS, it
        has no effect on the penalties that use the graph.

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

    Examples
    --------
    >>> import numpy as np, spdict
    >>> graph = spdict.graphOfGroupStruct([(0, 1, [0, 1], []), (1, 1, [1, 2], [])])
    >>> y, X = [3, 4, 1, -2], [[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 2]]
    >>> spdict.fistaGraph(y, X, np.zeros(3), graph, loss="square", regul="graph").round(2)
    array([ 2.38,  1.23, -0.85])
    """
    return fit_regression("fistaGraph", locals())
