"""Check SPAMS's dicts for trees and graphs, and translate them into what the kernels read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from spdict._base import arrays, checks
from spdict._base.constants.proximal import UNREACHED
from spdict._base.structs import as_mapping
from spdict._base.types import Array, CscArray
from spdict._kernels import proximal_kernels
from spdict._kernels.proximal.interface import Forest, Network

TREE_FIELDS = "eta_g", "groups", "own_variables", "N_own_variables"
GRAPH_FIELDS = "eta_g", "groups", "groups_var"


def incidence(rows: Any, columns: Any, shape: tuple[int, int]) -> CscArray:
    """Return the boolean matrix with these entries. It has 32-bit indices if they are enough."""
    places = np.asarray(rows, np.int32), np.asarray(columns, np.int32)
    return sparse.csc_array((np.ones(len(rows), bool), places), shape)


def _fields(name: str, struct: object, wanted: tuple[str, ...]) -> Mapping[str, Any]:
    fields = as_mapping(name, struct)
    missing = [field for field in wanted if field not in fields]
    checks.require(not missing, f"{name} lacks {', '.join(missing)}: it needs {', '.join(wanted)}")
    return fields


def _vector(name: str, value: object, size: int | None = None) -> Array:
    array = checks.real_array(name, value)
    checks.require(
        array.squeeze().ndim <= 1 or not array.size,
        f"{name} must be a vector, not of shape {array.shape}",
    )
    checks.require(
        size in (None, array.size), f"{name} has {array.size} entries, but eta_g has {size}"
    )
    return array.ravel()


def _weights(name: str, value: object) -> Array:
    weights = _vector(f"{name}['eta_g']", value).astype(float, copy=False)
    if not (weights.min(initial=0) >= 0 and weights.max(initial=0) < np.inf):
        node = np.argmin(np.isfinite(weights) & (weights >= 0))
        raise ValueError(
            f"node {node} of the {name} has the weight {weights[node]:g}:"
            " eta_g must be finite and non-negative"
        )
    return weights


def _integers(field: str, value: object, size: int) -> Array:
    given = _vector(f"tree[{field!r}]", value, size)
    with np.errstate(invalid="ignore"):
        integers = given.astype(np.int32, copy=False)
    if integers is not given and len(wrong := np.flatnonzero(integers != given)):
        raise ValueError(
            f"node {wrong[0]} of the tree has {field} = {given[wrong[0]]:g},"
            " which is not a whole number below 2**31"
        )
    return integers


def _pattern(name: str, value: Any, rows: set[int], columns: int) -> CscArray:
    """Return a matrix with 32-bit indices, whose stored entries are the non-zeros of `value`."""
    value = arrays.unwrapped(name, value)
    given: Any = value if sparse.issparse(value) else checks.matrix(name, np.atleast_1d(value))
    checks.require(
        given.ndim == 2 and given.shape[0] in rows and given.shape[1] == columns,
        f"{name} must have shape {(max(rows), columns)}, not {given.shape}",
    )
    matrix = sparse.csc_array(given)
    if matrix.dtype != bool:
        checks.require(np.isfinite(matrix.data).all(), f"{name} has NaN or infinity")
    if matrix.indices.dtype == matrix.indptr.dtype == np.int32 and matrix.data.all():
        return matrix
    return incidence(*matrix.nonzero(), matrix.shape)


def parents_first(name: str, links: CscArray) -> Array:
    """Return an order of the nodes in which each one follows all its parents."""
    links.check_format()  # the kernel trusts the indices
    order = proximal_kernels().parents_first(links)
    if len(order) < links.shape[0]:
        labels = sparse.csgraph.connected_components(links.astype(bool), connection="strong")[1]
        node = np.argmax((np.bincount(labels)[labels] > 1) | (links.diagonal() != 0))
        raise ValueError(f"the {name} has a cycle: node {node} is its own descendant")
    return order


def _renumbered(links: CscArray, order: Array) -> CscArray:
    places = np.argsort(order)
    children, parents = links.nonzero()
    return incidence(places[children], places[parents], links.shape)


def _require_one_parent(links: CscArray, parents: Array, order: Array) -> None:
    """A node may also be linked to its other ancestors, as a matrix of inclusions does."""
    nodes, others = links.nonzero()
    is_extra = others != parents[nodes]
    nodes, others = nodes[is_extra], others[is_extra]
    if len(nodes) and len(wrong := np.flatnonzero(links[parents[nodes], others] == 0)):
        node, other = nodes[wrong[0]], others[wrong[0]]
        raise ValueError(
            f"node {order[node]} of the tree has two parents, {order[other]} and"
            f" {order[parents[node]]}: use a graph for groups that overlap"
        )


def _require_disjoint_ranges(firsts: Array, counts: Array, rows: int) -> None:
    node = proximal_kernels().first_bad_range(firsts, counts, rows)
    if node is None:
        return
    first, end = int(firsts[node]), int(firsts[node]) + int(counts[node])
    checks.require(first < end, f"node {node} of the tree has a negative N_own_variables")
    checks.require(
        first >= 0 and end <= rows,
        f"node {node} of the tree owns the variables {first} to {end - 1}, but there are {rows},"
        " and own_variables counts from 0",
    )
    other = np.argmax((firsts < end) & (firsts + counts > first) & (counts > 0))
    raise ValueError(
        f"nodes {other} and {node} of the tree both own variable {max(first, firsts[other])}:"
        " use a graph for groups that overlap"
    )


def _without_last_row(firsts: Array, counts: Array, rows: int) -> Array:
    """Return the counts without the intercept, which the tree may or may not include."""
    owns_last = (counts > 0) & (firsts + counts == rows)
    if owns_last.any() and firsts[counts > 0].min() == 1:
        raise ValueError(
            f"node {owns_last.argmax()} of the tree owns the intercept, and no node owns"
            " variable 0: own_variables counts from 0"
        )
    return np.asarray(counts - owns_last)


class Graph(NamedTuple):
    """Groups that may overlap, numbered parents first. Both matrices have a column per group."""

    weights: Array
    links: CscArray  # the children of each group
    members: CscArray  # the variables that it owns

    @classmethod
    def checked(cls, graph: object, rows: int, intercept: bool) -> Graph:
        fields = _fields("graph", graph, GRAPH_FIELDS)
        weights = _weights("graph", fields["eta_g"])
        size, variables = len(weights), rows - intercept
        links = _pattern("graph['groups']", fields["groups"], {size}, size)
        members = _pattern("graph['groups_var']", fields["groups_var"], {rows, variables}, size)
        members.check_format()
        order = parents_first("graph", links)
        return cls(weights[order], _renumbered(links, order), members[:variables, order])

    def graph(self) -> Graph:
        return self

    def of_tasks(self, tasks: int, within: float, across: float) -> Graph:
        """Return the groups on a column-major matrix: those in each column, and those across them.

        A group across the columns reaches a row through a group without weight, which saves links.
        """
        rows, size = self.members.shape
        each = sparse.eye_array(tasks, dtype=bool)
        shared: Any = sparse.vstack([self.links.astype(bool), self.members.astype(bool)], "csc")
        shared.resize(size + rows, size + rows)
        entries = np.arange(rows * tasks)
        by_row = incidence(entries, size + entries % rows, (rows * tasks, size + rows))
        return Graph(
            np.r_[across * self.weights, np.zeros(rows), np.tile(within * self.weights, tasks)],
            sparse.block_diag([shared, sparse.kron(each, self.links, "coo")], "csc"),
            sparse.hstack([by_row, sparse.kron(each, self.members, "coo")], "csc"),
        )

    def network(self) -> Network:
        variables, groups = self.members.shape
        size = variables + groups
        children = sparse.vstack([self.members.astype(bool), self.links.astype(bool)], "csc")
        children.sum_duplicates()
        checks.require(
            max(size, children.nnz) < UNREACHED - 1, "a graph takes under 2**30 nodes and links"
        )
        starts = np.r_[np.zeros(variables, np.int32), children.indptr]
        slots = 2 * np.arange(children.nnz, dtype=np.int32)
        down = sparse.csr_array((slots + 1, children.indices, starts), (size, size))
        up = sparse.csc_array((slots + 2, children.indices, starts), (size, size))
        both = down + up  # this holds each slot plus one, because a sum drops zeros
        arcs = np.array([both.indices, both.data - 1], np.int32, order="F")
        return Network(self.weights, both.indptr.astype(np.int32), arcs)


class Tree(NamedTuple):
    """Groups that are nested or disjoint. There may be several roots."""

    forest: Forest
    variables: int

    @classmethod
    def checked(cls, tree: object, rows: int, intercept: bool) -> Tree:
        fields = _fields("tree", tree, TREE_FIELDS)
        weights = _weights("tree", fields["eta_g"])
        size, kernels = len(weights), proximal_kernels()
        links = _pattern("tree['groups']", fields["groups"], {size}, size)
        firsts, counts = (_integers(field, fields[field], size) for field in TREE_FIELDS[2:])
        _require_disjoint_ranges(firsts, counts, rows)
        counts = _without_last_row(firsts, counts, rows) if intercept else counts
        order = None
        while (parents := kernels.last_parents(links)) is None:  # one renumbering is enough
            order = parents_first("tree", links)
            links = _renumbered(links, order)
            weights, firsts, counts = weights[order], firsts[order], counts[order]
        if links.nnz > np.count_nonzero(parents >= 0):
            _require_one_parent(links, parents, np.arange(size) if order is None else order)
        return cls(Forest(weights, parents, firsts, counts), rows - intercept)

    @property
    def weights(self) -> Array:
        return self.forest.weights

    def graph(self) -> Graph:
        weights, parents, firsts, counts = self.forest
        size, children = len(weights), np.flatnonzero(parents >= 0)
        owners = np.repeat(np.arange(size), counts)
        variables = np.arange(len(owners)) + (firsts + counts - np.cumsum(counts))[owners]
        return Graph(
            weights,
            incidence(children, parents[children], (size, size)),
            incidence(variables, owners, (self.variables, size)),
        )


Structure: TypeAlias = Tree | Graph
