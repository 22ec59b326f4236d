"""Build SPAMS's trees and graphs from group structures, which are lists of nodes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.codes import Codes
from spdict._base import checks
from spdict._base.types import Array, CscArray
from spdict._proximal.group_text import GroupStruct
from spdict._proximal.structures import incidence, parents_first


def _indices(name: str, value: object) -> list[int]:
    if type(value) is list and all(type(i) is int and 0 <= i < checks.MOST_ROWS for i in value):
        return value  # this is many times faster than the general check
    entries = checks.real_array(name, value).ravel()
    return [checks.integer(name, entry, 0, checks.MOST_ROWS - 1) for entry in entries.tolist()]


def _by_column(lists: list[list[int]], height: int) -> CscArray:
    columns = np.repeat(np.arange(len(lists)), [len(entries) for entries in lists])
    return incidence(list(itertools.chain.from_iterable(lists)), columns, (height, len(lists)))


class _Nodes(NamedTuple):
    """A checked group structure. The first three fields are indexed by id."""

    weights: Array
    variables: list[list[int]]
    children: list[list[int]]
    links: CscArray
    members: CscArray
    order: Array  # parents first

    @classmethod
    def checked(cls, gstruct: Iterable[Any]) -> _Nodes:
        if isinstance(gstruct, str):
            raise TypeError("gstruct must be a list of nodes: groupStructOfString reads text")
        given = list(gstruct)
        size = len(given)
        nodes: dict[int, tuple[float, list[int], list[int]]] = {}
        for place, node in enumerate(given):
            if not (hasattr(node, "__len__") and len(node) == 4):
                raise ValueError(f"gstruct[{place}] must be (id, weight, variables, children)")
            number = checks.integer(f"the id in gstruct[{place}]", node[0])
            checks.require(number < size, f"node {number} must have an id from 0 to {size - 1}")
            checks.require(number not in nodes, f"node {number} is defined twice")
            nodes[number] = (
                checks.number(f"the weight of node {number}", node[1]),
                _indices(f"a variable of node {number}", node[2]),
                _indices(f"a child of node {number}", node[3]),
            )
            if (last := max(nodes[number][2], default=0)) >= size:
                raise ValueError(f"node {number} has the child {last}, which is not defined")
        checks.require(size, "gstruct has no nodes")
        weights, variables, children = ([nodes[i][k] for i in range(size)] for k in range(3))
        return cls._with_matrices(np.array(weights), variables, children)

    @classmethod
    def _with_matrices(cls, weights: Array, variables: Any, children: Any) -> _Nodes:
        used = set(itertools.chain.from_iterable(variables))
        if (missing := min(set(range(len(used) + 1)) - used)) < len(used):
            raise ValueError(
                f"no node owns variable {missing}: variables count from 0, without gaps"
            )
        links = _by_column(children, len(children))
        order = parents_first("group structure", links)
        return cls(weights, variables, children, links, _by_column(variables, len(used)), order)


def _require_one_per_row(matrix: CscArray, message: str) -> None:
    counts = np.bincount(matrix.indices)
    if counts.max(initial=0) > 1:
        row = int(np.argmax(counts > 1))
        first, second = np.flatnonzero(matrix[[row]].toarray())[:2]
        raise ValueError(message.format(row, first, second) + ": use graphOfGroupStruct")


def _depth_first_variables(nodes: _Nodes) -> list[int]:
    roots = np.setdiff1d(nodes.order, nodes.links.indices)
    stack = roots[::-1].tolist()
    variables: list[int] = []
    while stack:
        node = stack.pop()
        variables += dict.fromkeys(nodes.variables[node])
        stack += reversed(dict.fromkeys(nodes.children[node]))
    return variables


def _first_variables(nodes: _Nodes, counts: Array) -> Array:
    """A node that owns nothing gets the smallest variable of its group, as SPAMS expects."""
    smallest, firsts = [0] * len(counts), np.zeros(len(counts), np.int32)
    end = nodes.members.shape[0]
    for node in nodes.order[::-1].tolist():
        owned = nodes.variables[node]
        if owned and max(owned) - min(owned) >= counts[node]:
            raise ValueError(
                f"the variables of node {node} are not consecutive, which a tree requires:"
                " renumber them, or use graphOfGroupStruct"
            )
        smallest[node] = min([end, *owned, *(smallest[child] for child in nodes.children[node])])
        firsts[node] = min(owned, default=smallest[node])
    return firsts


def simpleGroupTree(degrees: ArrayLike) -> GroupStruct:
    """Make the group structure of a regular tree, in which node i owns variable i.

    The nodes are numbered level by level, from the root 0. Each has the weight 1.

    Parameters
    ----------
    degrees : array of int of shape (depth,)
        The number of children of each node, for each level from the root down.

    Returns
    -------
    gstruct : list of tuple
        One tuple ``(id, weight, variables, children)`` per node. `treeOfGroupStruct` converts it
        for the solvers.

    Examples
    --------
    >>> import spdict
    >>> spdict.simpleGroupTree([2])
    [(0, 1.0, [0], [1, 2]), (1, 1.0, [1], []), (2, 1.0, [2], [])]
    """
    levels = [*_indices("degrees", degrees), 0]
    widths = list(itertools.accumulate(levels[:-1], lambda a, b: a * b, initial=1))
    checks.require(sum(widths) <= checks.MOST_ROWS, "degrees gives more than 2**31 nodes")
    nodes: GroupStruct = []
    child = 1
    for width, degree in zip(widths, levels, strict=True):
        for node in range(len(nodes), len(nodes) + width):
            nodes.append((node, 1.0, [node], list(range(child, child + degree))))
            child += degree
    return nodes


def graphOfGroupStruct(gstruct: Iterable[Any]) -> dict[str, Any]:
    """Convert a group structure to the graph that `proximalGraph` and `fistaGraph` take.

    Parameters
    ----------
    gstruct : list of tuple
        One tuple ``(id, weight, variables, children)`` per node, in any order. The ids and the
        variables count from 0, without gaps. A variable may have several owners and a node may have
        several parents, but there must be no cycle.

    Returns
    -------
    graph : dict
        The entries "eta_g", "groups" and "groups_var", which `proximalGraph` describes.

    Examples
    --------
    >>> import spdict
    >>> graph = spdict.graphOfGroupStruct([(0, 1, [0, 1], []), (1, 1, [1, 2], [])])
    >>> graph["groups_var"].toarray().astype(int)
    array([[1, 0],
           [1, 1],
           [0, 1]])
    """
    nodes = _Nodes.checked(gstruct)
    return {
        "eta_g": nodes.weights,
        "groups": Codes.of(nodes.links).to_csc(),
        "groups_var": Codes.of(nodes.members).to_csc(),
    }


def treeOfGroupStruct(gstruct: Iterable[Any]) -> tuple[Array, dict[str, Any], int]:
    """Convert a group structure to the tree that `proximalTree` and `fistaTree` take.

    Parameters
    ----------
    gstruct : list of tuple
        One tuple ``(id, weight, variables, children)`` per node, in any order. The ids and the
        variables count from 0, without gaps. Each variable has one owner, and each node has at most
        one parent. The variables that one node owns must be consecutive.

    Returns
    -------
    perm : array of int32 of shape (p,) or (0,)
        The variables in depth-first order. It is empty if that order is 0, 1, 2 and so on. The tree
        keeps the original numbers, so the data must not be permuted.
    tree : dict
        The entries "eta_g", "groups", "own_variables" and "N_own_variables", which `proximalTree`
        describes.
    p : int
        The number of variables.

    Examples
    --------
    >>> import spdict
    >>> perm, tree, p = spdict.treeOfGroupStruct(spdict.simpleGroupTree([2, 2]))
    >>> perm, p
    (array([0, 1, 3, 4, 2, 5, 6], dtype=int32), 7)
    """
    nodes = _Nodes.checked(gstruct)
    _require_one_per_row(nodes.links, "node {} has two parents, {} and {}")
    _require_one_per_row(nodes.members, "variable {} is owned by the nodes {} and {}")
    counts = np.diff(nodes.members.indptr).astype(np.int32)
    tree = {
        "eta_g": nodes.weights,
        "groups": Codes.of(nodes.links).to_csc(),
        "own_variables": _first_variables(nodes, counts),
        "N_own_variables": counts,
    }
    order = _depth_first_variables(nodes)
    return np.array([] if order == sorted(order) else order, np.int32), tree, len(order)
