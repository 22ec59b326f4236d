"""SPAMS's mex functions for trees and graphs. As in SPAMS, variables and nodes count from 0."""

from __future__ import annotations

from typing import Any, Literal, cast, overload

import numpy as np
from numpy.typing import ArrayLike

import spdict
from spdict._base import checks
from spdict._base.types import Array, MatrixLike
from spdict._proximal.group_text import GroupStruct
from spdict.matlab._spams import call, call_proximal
from spdict.matlab._structs import fields, outputs, plain, wants_two_outputs


def _nodes(gstruct: Any) -> Any:
    """`loadmat` gives a cell array as an array of objects, with two axes unless it is squeezed."""
    if not (isinstance(gstruct, np.ndarray) and gstruct.dtype == object and gstruct.size):
        return gstruct
    if np.size(gstruct.flat[0]) == 1:  # the cells are the fields of the nodes
        return gstruct.reshape(-1, 4)
    return [node.ravel() if isinstance(node, np.ndarray) else node for node in gstruct.flat]


@overload
def mexProximalTree(
    U: MatrixLike, tree: object, param: object, *, nargout: Literal[1] = ...
) -> Array: ...
@overload
def mexProximalTree(
    U: MatrixLike, tree: object, param: object, *, nargout: Literal[2]
) -> tuple[Array, Array]: ...
@overload
def mexProximalTree(
    U: MatrixLike, tree: object, param: object, *, nargout: int
) -> Array | tuple[Array, Array]: ...
def mexProximalTree(
    U: MatrixLike, tree: object, param: object, *, nargout: int = 1
) -> Array | tuple[Array, Array]:
    """Apply the proximal operator of a penalty on a tree.

    The MATLAB call is ``[V, value] = mexProximalTree(U, tree, param)``.

    Parameters
    ----------
    U : array of shape (m, n)
        The vectors, one per column.
    tree : dict or struct
        The groups, with the fields that `spdict.proximalTree` describes.
    param : dict or struct
        The options of `spdict.proximalTree`, as fields. The field ``lambda`` stands for `lambda1`.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    V : array
        The result, with the shape of U.
    value : array of shape (1, n)
        Only if `nargout` is 2. The value of the penalty per column. For a penalty on the whole
        matrix, its shape is (1, 1).

    Examples
    --------
    >>> from spdict import matlab
    >>> _, tree = matlab.mexTreeOfGroupStruct(matlab.mexSimpleGroupTree([1]), nargout=2)
    >>> matlab.mexProximalTree([3.0, 0.2], tree, {"regul": "tree-linf", "lambda": 1})
    array([2., 0.])
    """
    return call_proximal(spdict.proximalTree, param, nargout, U=U, tree=tree)


@overload
def mexFistaTree(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    tree: object,
    param: object,
    *,
    nargout: Literal[1] = ...,
) -> Array: ...
@overload
def mexFistaTree(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    tree: object,
    param: object,
    *,
    nargout: Literal[2],
) -> tuple[Array, Array]: ...
@overload
def mexFistaTree(
    Y: MatrixLike, X: MatrixLike, W0: MatrixLike, tree: object, param: object, *, nargout: int
) -> Array | tuple[Array, Array]: ...
def mexFistaTree(
    Y: MatrixLike, X: MatrixLike, W0: MatrixLike, tree: object, param: object, *, nargout: int = 1
) -> Array | tuple[Array, Array]:
    """Fit a regression or a classification with a penalty on a tree.

    The MATLAB call is ``[W, info] = mexFistaTree(Y, X, W0, tree, param)``.

    Parameters
    ----------
    Y : array of shape (m, n)
        The targets, with one column per problem.
    X : array or sparse matrix of shape (m, p)
        The design matrix, with one row per observation.
    W0 : array
        The coefficients to start from, with one row per column of X.
    tree : dict or struct
        The groups, with the fields that `spdict.proximalTree` describes.
    param : dict or struct
        The options of `spdict.fistaTree`, as fields. The field ``lambda`` stands for `lambda1`.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    W : array
        The coefficients, with the shape of W0.
    info : array of shape (4, problems)
        Only if `nargout` is 2. The report on convergence that `spdict.fistaTree` describes.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> _, tree = matlab.mexTreeOfGroupStruct(matlab.mexSimpleGroupTree([1]), nargout=2)
    >>> param = {"loss": "square", "regul": "tree-linf", "lambda": 1}
    >>> matlab.mexFistaTree([3.0, 0.2], np.eye(2), [0, 0], tree, param).round(1)
    array([2., 0.])
    """
    arguments = {"Y": Y, "X": X, "W0": W0, "tree": tree}
    return cast(
        "Array | tuple[Array, Array]",
        call(spdict.fistaTree, param, return_optim_info=wants_two_outputs(nargout), **arguments),
    )


@overload
def mexProximalGraph(
    U: MatrixLike, graph: object, param: object, *, nargout: Literal[1] = ...
) -> Array: ...
@overload
def mexProximalGraph(
    U: MatrixLike, graph: object, param: object, *, nargout: Literal[2]
) -> tuple[Array, Array]: ...
@overload
def mexProximalGraph(
    U: MatrixLike, graph: object, param: object, *, nargout: int
) -> Array | tuple[Array, Array]: ...
def mexProximalGraph(
    U: MatrixLike, graph: object, param: object, *, nargout: int = 1
) -> Array | tuple[Array, Array]:
    """Apply the proximal operator of a penalty on a graph.

    The MATLAB call is ``[V, value] = mexProximalGraph(U, graph, param)``.

    Parameters
    ----------
    U : array of shape (m, n)
        The vectors, one per column.
    graph : dict or struct
        The groups, with the fields that `spdict.proximalGraph` describes.
    param : dict or struct
        The options of `spdict.proximalGraph`, as fields. The field ``lambda`` stands for `lambda1`.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    V : array
        The result, with the shape of U.
    value : array of shape (1, n)
        Only if `nargout` is 2. The value of the penalty per column. For a penalty on the whole
        matrix, its shape is (1, 1).

    Examples
    --------
    >>> from spdict import matlab
    >>> graph = matlab.mexGraphOfGroupStruct(matlab.mexSimpleGroupTree([1]))
    >>> matlab.mexProximalGraph([3.0, 0.2], graph, {"regul": "graph", "lambda": 1})
    array([2., 0.])
    """
    return call_proximal(spdict.proximalGraph, param, nargout, U=U, graph=graph)


@overload
def mexFistaGraph(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    graph: object,
    param: object,
    *,
    nargout: Literal[1] = ...,
) -> Array: ...
@overload
def mexFistaGraph(
    Y: MatrixLike,
    X: MatrixLike,
    W0: MatrixLike,
    graph: object,
    param: object,
    *,
    nargout: Literal[2],
) -> tuple[Array, Array]: ...
@overload
def mexFistaGraph(
    Y: MatrixLike, X: MatrixLike, W0: MatrixLike, graph: object, param: object, *, nargout: int
) -> Array | tuple[Array, Array]: ...
def mexFistaGraph(
    Y: MatrixLike, X: MatrixLike, W0: MatrixLike, graph: object, param: object, *, nargout: int = 1
) -> Array | tuple[Array, Array]:
    """Fit a regression or a classification with a penalty on a graph.

    The MATLAB call is ``[W, info] = mexFistaGraph(Y, X, W0, graph, param)``.

    Parameters
    ----------
    Y : array of shape (m, n)
        The targets, with one column per problem.
    X : array or sparse matrix of shape (m, p)
        The design matrix, with one row per observation.
    W0 : array
        The coefficients to start from, with one row per column of X.
    graph : dict or struct
        The groups, with the fields that `spdict.proximalGraph` describes.
    param : dict or struct
        The options of `spdict.fistaGraph`, as fields. The field ``lambda`` stands for `lambda1`.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    W : array
        The coefficients, with the shape of W0.
    info : array of shape (4, problems)
        Only if `nargout` is 2. The report on convergence that `spdict.fistaGraph` describes.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> graph = matlab.mexGraphOfGroupStruct(matlab.mexSimpleGroupTree([1]))
    >>> param = {"loss": "square", "regul": "graph", "lambda": 1}
    >>> matlab.mexFistaGraph([3.0, 0.2], np.eye(2), [0, 0], graph, param).round(1)
    array([2., 0.])
    """
    arguments = {"Y": Y, "X": X, "W0": W0, "graph": graph}
    return cast(
        "Array | tuple[Array, Array]",
        call(spdict.fistaGraph, param, return_optim_info=wants_two_outputs(nargout), **arguments),
    )


@overload
def mexStructTrainDL(
    X: MatrixLike, param: object, model: object = None, *, nargout: Literal[1] = ...
) -> Array: ...
@overload
def mexStructTrainDL(
    X: MatrixLike, param: object, model: object = None, *, nargout: Literal[2]
) -> tuple[Array, dict[str, Any]]: ...
@overload
def mexStructTrainDL(
    X: MatrixLike, param: object, model: object = None, *, nargout: int
) -> Array | tuple[Array, dict[str, Any]]: ...
def mexStructTrainDL(
    X: MatrixLike, param: object, model: object = None, *, nargout: int = 1
) -> Array | tuple[Array, dict[str, Any]]:
    """Learn a dictionary with a structured penalty on the codes.

    The MATLAB call is ``[D, model] = mexStructTrainDL(X, param, model)``.

    Parameters
    ----------
    X : array of shape (m, n)
        The signals, one per column.
    param : dict or struct
        The options of `spdict.structTrainDL`, as fields, including ``tree`` or ``graph``. The field
        ``lambda`` is required, and stands for `lambda1`.
    model : dict or struct, default=None
        The model of an earlier call, from which training resumes.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column.
    model : dict
        Only if `nargout` is 2. The state of training, for a later call.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> _, tree = matlab.mexTreeOfGroupStruct(matlab.mexSimpleGroupTree([3]), nargout=2)
    >>> param = {"K": 4, "tree": tree, "regul": "tree-l2", "lambda": 0.1, "iter": 5, "verbose": 0}
    >>> matlab.mexStructTrainDL(np.random.default_rng(0).random((8, 200)), param).shape
    (8, 4)
    """
    checks.require("lambda" in fields("param", param), "param.lambda is required")
    arguments = {"X": X, "model": fields("model", model) or None}
    return cast(
        "Array | tuple[Array, dict[str, Any]]",
        call(spdict.structTrainDL, param, return_model=wants_two_outputs(nargout), **arguments),
    )


def mexSimpleGroupTree(degrees: ArrayLike) -> GroupStruct:
    """Make the group structure of a regular tree, as `spdict.simpleGroupTree` does.

    Parameters
    ----------
    degrees : array of int
        The number of children of each node, for each level from the root down.

    Returns
    -------
    gstruct : list of tuple
        One entry ``(id, weight, variables, children)`` per node.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.mexSimpleGroupTree([1])
    [(0, 1.0, [0], [1]), (1, 1.0, [1], [])]
    """
    return spdict.simpleGroupTree(degrees)


def mexGroupStructOfString(s: object) -> GroupStruct:
    """Read a group structure from text, as `spdict.groupStructOfString` does.

    Parameters
    ----------
    s : str
        The text, with one line ``id weight [variables] -> children`` per node.

    Returns
    -------
    gstruct : list of tuple
        One entry ``(id, weight, variables, children)`` per node.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.mexGroupStructOfString("0 2 [0 1]")
    [(0, 2.0, [0, 1], [])]
    """
    return spdict.groupStructOfString(plain(s))


def mexReadGroupStruct(file: object) -> GroupStruct:
    """Read a group structure from a text file, as `spdict.readGroupStruct` does.

    Parameters
    ----------
    file : str or path
        The name of a file with one line ``id weight [variables] -> children`` per node.

    Returns
    -------
    gstruct : list of tuple
        One entry ``(id, weight, variables, children)`` per node.

    Examples
    --------
    >>> import pathlib
    >>> from spdict import matlab
    >>> _ = pathlib.Path("groups.txt").write_text("0 2 [0 1]")
    >>> matlab.mexReadGroupStruct("groups.txt")
    [(0, 2.0, [0, 1], [])]
    """
    return spdict.readGroupStruct(plain(file))


def mexGraphOfGroupStruct(gstruct: object) -> dict[str, Any]:
    """Convert a group structure to a graph, as `spdict.graphOfGroupStruct` does.

    Parameters
    ----------
    gstruct : list or cell array
        One entry ``(id, weight, variables, children)`` per node.

    Returns
    -------
    graph : dict
        The fields ``eta_g``, ``groups`` and ``groups_var``.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.mexGraphOfGroupStruct([(0, 2, [0, 1], [])])["eta_g"]
    array([2.])
    """
    return spdict.graphOfGroupStruct(_nodes(gstruct))


def mexTreeOfGroupStruct(gstruct: object, *, nargout: int = 1) -> Any:
    """Convert a group structure to a tree, as `spdict.treeOfGroupStruct` does.

    The MATLAB call is ``[perm, tree, p] = mexTreeOfGroupStruct(gstruct)``.

    Parameters
    ----------
    gstruct : list or cell array
        One entry ``(id, weight, variables, children)`` per node.
    nargout : {1, 2, 3}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    perm : array of int
        The variables in depth-first order, from 0. It is empty if they are in that order already.
    tree : dict
        Only if `nargout` is 2 or 3. The fields ``eta_g``, ``groups``, ``own_variables`` and
        ``N_own_variables``.
    p : int
        Only if `nargout` is 3. The number of variables.

    Examples
    --------
    >>> from spdict import matlab
    >>> perm, tree, p = matlab.mexTreeOfGroupStruct(matlab.mexSimpleGroupTree([2]), nargout=3)
    >>> p
    3
    """
    return outputs(spdict.treeOfGroupStruct(_nodes(gstruct)), nargout)
