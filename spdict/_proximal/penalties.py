"""Translate SPAMS's names of penalties into the `Penalty` that the kernels read."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypedDict, get_args

import numpy as np
from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._base.constants.proximal import PenaltyKind as Kind
from spdict._base.types import Array
from spdict._kernels.proximal.interface import Penalty
from spdict._kernels.proximal.interface import Terms as Terms
from spdict._proximal.structures import Graph, Structure, Tree


def unit_ball(positive: bool) -> Terms:
    """Return the terms that add up to |v|^2, so that a bound of 1 gives the unit ball."""
    return Terms(l2=2.0, positive=positive)


SPECTRAL = Kind.TRACE_NORM, Kind.RANK  # the only ones that call BLAS and LAPACK


class Scope(enum.Enum):
    """What one part of a matrix is, and how it is divided."""

    COLUMN = enum.auto()
    GROUPED_COLUMN = enum.auto()
    FOLDED_COLUMN = enum.auto()
    ROW = enum.auto()
    MATRIX = enum.auto()
    TASKS = enum.auto()  # the matrix, with groups in each column and across the columns


PenaltyName = Literal[
    "none", "l0", "l1", "l2", "l2-not-squared", "linf", "l1-constraint", "elastic-net",
    "fused-lasso", "group-lasso-l2", "group-lasso-linf", "sparse-group-lasso-l2",
    "sparse-group-lasso-linf", "trace-norm-vec", "rank-vec", "l1l2", "l1linf", "l1l2+l1",
    "l1linf+l1", "l1linf-row-column", "trace-norm", "rank",
]  # fmt: skip
TreePenaltyName = Literal["tree-l0", "tree-l2", "tree-linf", "multi-task-tree"]
GraphPenaltyName = Literal["graph", "graph-ridge", "multi-task-graph"]
# The last entry names the fields that lambda1, lambda2 and lambda3 go to.
PENALTIES: dict[str, tuple[Kind, Scope, str]] = {
    "none": (Kind.TERMS, Scope.COLUMN, ""),
    "l0": (Kind.L0, Scope.COLUMN, "weight"),
    "l1": (Kind.TERMS, Scope.COLUMN, "l1"),
    "l2": (Kind.TERMS, Scope.COLUMN, "l2"),
    "l2-not-squared": (Kind.GROUP_L2, Scope.COLUMN, "weight"),
    "linf": (Kind.GROUP_LINF, Scope.COLUMN, "weight"),
    "l1-constraint": (Kind.BALL, Scope.COLUMN, "weight"),
    "elastic-net": (Kind.TERMS, Scope.COLUMN, "l1 l2"),
    "fused-lasso": (Kind.TERMS, Scope.COLUMN, "tv l1 l2"),
    "group-lasso-l2": (Kind.GROUP_L2, Scope.GROUPED_COLUMN, "weight"),
    "group-lasso-linf": (Kind.GROUP_LINF, Scope.GROUPED_COLUMN, "weight"),
    "sparse-group-lasso-l2": (Kind.GROUP_L2, Scope.GROUPED_COLUMN, "weight l1"),
    "sparse-group-lasso-linf": (Kind.GROUP_LINF, Scope.GROUPED_COLUMN, "weight l1"),
    "trace-norm-vec": (Kind.TRACE_NORM, Scope.FOLDED_COLUMN, "weight"),
    "rank-vec": (Kind.RANK, Scope.FOLDED_COLUMN, "weight"),
    "l1l2": (Kind.GROUP_L2, Scope.ROW, "weight"),
    "l1linf": (Kind.GROUP_LINF, Scope.ROW, "weight"),
    "l1l2+l1": (Kind.GROUP_L2, Scope.ROW, "weight l1"),
    "l1linf+l1": (Kind.GROUP_LINF, Scope.ROW, "weight l1"),
    "l1linf-row-column": (Kind.ROW_COLUMN, Scope.MATRIX, "weight row_weight"),
    "trace-norm": (Kind.TRACE_NORM, Scope.MATRIX, "weight"),
    "rank": (Kind.RANK, Scope.MATRIX, "weight"),
    "tree-l0": (Kind.TREE_L0, Scope.COLUMN, "weight"),
    "tree-l2": (Kind.TREE_L2, Scope.COLUMN, "weight"),
    "tree-linf": (Kind.TREE_LINF, Scope.COLUMN, "weight"),
    "multi-task-tree": (Kind.GRAPH, Scope.TASKS, "weight row_weight"),
    "graph": (Kind.GRAPH, Scope.COLUMN, "weight"),
    "graph-ridge": (Kind.GRAPH, Scope.COLUMN, "weight l2"),
    "multi-task-graph": (Kind.GRAPH, Scope.TASKS, "weight row_weight"),
}
# the argument that each structured penalty needs
NEEDS = dict.fromkeys(get_args(TreePenaltyName), "tree") | dict.fromkeys(
    get_args(GraphPenaltyName), "graph"
)
# the names that a call accepts, by the structure that it is given
_NAMES = {
    given: [name for name in PENALTIES if NEEDS.get(name, given) == given]
    for given in (None, "tree", "graph")
}


class SharedOptions(TypedDict, total=False):
    """The keywords that all the proximal operators and solvers share, for their overloads."""

    numThreads: int
    lambda1: float
    lambda2: float
    lambda3: float
    intercept: bool
    resetflow: bool
    verbose: bool
    pos: bool
    clever: bool
    size_group: int
    transpose: bool


class PenaltyOptions(SharedOptions, total=False):
    regul: PenaltyName
    groups: ArrayLike | None


class TreeOptions(SharedOptions, total=False):
    regul: PenaltyName | TreePenaltyName


class GraphOptions(SharedOptions, total=False):
    regul: PenaltyName | GraphPenaltyName


def _checked_name(regul: object, given: str | None) -> str:
    """`given` is "tree" or "graph" if the call has such an argument."""
    if isinstance(regul, str) and regul == "graph-l2":
        raise NotImplementedError("regul='graph-l2' (overlapping Euclidean norms) is not available")
    if isinstance(regul, str) and (needed := NEEDS.get(regul, given)) != given:
        raise ValueError(
            f"regul={regul!r} needs a {needed}: give one to proximal{str(needed).title()},"
            f" fista{str(needed).title()} or structTrainDL"
        )
    return checks.choice("regul", regul, _NAMES[given])


class Choice(NamedTuple):
    """The checked options that choose a penalty."""

    name: str
    lambdas: tuple[float, ...]
    positive: bool
    intercept: bool
    transpose: bool
    size_group: int
    labels: Array | None
    structure: Structure | None

    @classmethod
    def checked(cls, options: Mapping[str, Any], rows: int) -> Choice:
        """`options` holds the arguments of a public function, whose variables have these rows."""
        given = "tree" if "tree" in options else "graph" if "graph" in options else None
        name = _checked_name(options["regul"], given)
        positive = checks.flag("pos", options["pos"])
        kind, _, fields = PENALTIES[name]
        checks.require(
            not (positive and kind == Kind.RANK), f"{name} with pos has no known exact solution"
        )
        weights = [checks.number(key, options[key]) for key in ("lambda1", "lambda2", "lambda3")]
        intercept, groups = checks.flag("intercept", options["intercept"]), options.get("groups")
        structure = None
        if name in NEEDS:
            read = Tree.checked if given == "tree" else Graph.checked
            structure = read(options[NEEDS[name]], rows, intercept)
        return cls(
            name,
            tuple(weights[: len(fields.split())]),
            positive,
            intercept,
            checks.flag("transpose", options["transpose"]),
            checks.integer("size_group", options["size_group"], 1),
            None if groups is None else checks.real_array("groups", groups),
            structure,
        )

    def over_lambda1(self) -> Choice:
        """Return the penalty divided by lambda1, which is the one whose value SPAMS reports."""
        first, *others = self.lambdas or [1]
        checks.require(first or not any(others), "the value is divided by lambda1, which is 0")
        return self._replace(lambdas=(1, *(weight and weight / first for weight in others)))

    def _blocks(self, rows: int) -> Array:
        checks.require(
            rows % self.size_group == 0,
            f"size_group={self.size_group} does not divide the {rows} penalised rows",
        )
        return np.arange(0, rows + 1, self.size_group, dtype=np.int64)

    def _groups(self, rows: int) -> tuple[Array, Array | None]:
        if self.labels is None:
            return self._blocks(rows), None
        checks.require(
            self.labels.squeeze().ndim <= 1 and self.labels.size in (rows, rows + self.intercept),
            f"groups must have a label for each of the {rows} rows, not shape {self.labels.shape}",
        )
        labels = self.labels.ravel()[:rows]
        checks.finite("groups", labels)
        checks.require(np.all(labels % 1 == 0), "groups must hold whole numbers")
        order = np.argsort(labels, kind="stable").astype(np.int64)
        firsts = np.unique(labels[order], return_index=True)[1]
        return np.append(firsts, rows).astype(np.int64), order

    def _structured(
        self, structure: Structure, shape: tuple[int, ...], weights: dict[str, float]
    ) -> Penalty:
        """A multi-task penalty is a graph on the whole matrix, unless its lambda2 is zero."""
        kind, scope, _ = PENALTIES[self.name]
        weight, across = weights["weight"], weights.get("row_weight", 0)
        is_joint, size = scope == Scope.TASKS, shape[0] - self.intercept
        terms = Terms(l2=weights.get("l2", 0), positive=self.positive)
        penalty = Penalty(kind, size, terms, weight, intercept=self.intercept)
        penalty = penalty._replace(couples_columns=is_joint)
        if not (weight or across) or not structure.weights.max(initial=0):
            return penalty._replace(kind=Kind.TERMS, weight=0.0)
        if across:
            most = max(weight, across)
            network = structure.graph().of_tasks(shape[1], weight / most, across / most).network()
            return penalty._replace(
                size=size * shape[1], weight=most, whole=True, structure=network
            )
        if isinstance(structure, Graph):
            return penalty._replace(structure=structure.network())
        return penalty._replace(
            kind=Kind.TREE_LINF if is_joint else kind, structure=structure.forest
        )

    def on(self, shape: tuple[int, ...]) -> Penalty:
        """Return the penalty on a matrix of this shape."""
        kind, scope, fields = PENALTIES[self.name]
        weights = {"l1": 1.0} if kind == Kind.BALL else {}
        weights |= zip(fields.split(), self.lambdas, strict=False)
        if self.structure is not None:
            return self._structured(self.structure, shape, weights)
        is_joint = scope in (Scope.ROW, Scope.MATRIX)
        transposed = is_joint and self.transpose != (scope == Scope.ROW) and kind not in SPECTRAL
        rows, columns = (shape[0] - self.intercept, shape[1])[:: -1 if transposed else 1]
        size, height, order = rows, rows, None
        starts: Array = np.array([0, rows], np.int64)
        if scope == Scope.GROUPED_COLUMN:
            starts, order = self._groups(rows)
        elif scope == Scope.FOLDED_COLUMN:
            starts, height = self._blocks(rows), self.size_group
        elif scope == Scope.MATRIX:
            size, starts = rows * columns, rows * np.arange(columns + 1, dtype=np.int64)
        if kind in SPECTRAL:
            most = math.isqrt(checks.MOST_ROWS // 5)  # LAPACK counts its workspace in 32 bits
            checks.require(
                size <= checks.MOST_ROWS // 2 and min(height, len(starts)) <= most,
                f"{self.name} takes at most 2**30 entries, with {most} on the shorter side",
            )
        return Penalty(
            kind,
            size,
            Terms(weights.get("l1", 0), weights.get("tv", 0), weights.get("l2", 0), self.positive),
            weights.get("weight", 0),
            weights.get("row_weight", 0),
            height,
            starts,
            order,
            self.intercept,
            transposed,
            scope == Scope.MATRIX,
            is_joint,
        )
