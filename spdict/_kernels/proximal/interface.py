"""What the compiled proximal methods offer to Python. They compute in float64."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from spdict._base.constants.proximal import LossKind, PenaltyKind
from spdict._base.types import Array, CscArray
from spdict._kernels.common.interface import SparseColumns


class Terms(NamedTuple):
    """The function l1 * |v|_1 + tv * TV(v) + l2 / 2 * |v|^2. `positive` requires v >= 0."""

    l1: float = 0.0
    tv: float = 0.0
    l2: float = 0.0
    positive: bool = False


class Forest(NamedTuple):
    """Nested groups, numbered parents first. Each owns a range of variables. Indices are int32."""

    weights: Array
    parents: Array  # -1 for a root
    firsts: Array  # the first variable of each range
    counts: Array  # the length of each range


class Network(NamedTuple):
    """Overlapping groups. The nodes are the variables, and then the groups, parents first.

    Link k joins a group to a child. It is an arc with the slot 2k, and a reverse arc with the slot
    2k + 1. The arcs of a node are sorted by their heads. Indices are int32.
    """

    weights: Array  # of the groups
    starts: Array  # where the arcs of each node start, and where those of the last one end
    arcs: Array  # column-major, with the head and the slot of an arc in each column


class Penalty(NamedTuple):
    """A penalty on each part of a matrix. By default, the parts are the columns."""

    kind: PenaltyKind
    size: int  # the number of entries in a part
    terms: Terms
    weight: float = 0.0  # or the radius of a ball
    row_weight: float = 0.0
    height: int = 0  # the number of rows, if a part is folded into a matrix
    starts: Array | None = None  # where each group starts, and where the last one ends
    order: Array | None = None  # the permutation that puts the groups one after another
    intercept: bool = False  # the last row is not penalised
    transposed: bool = False  # the parts are the rows
    whole: bool = False  # the matrix is one part
    couples_columns: bool = False
    structure: Forest | Network | None = None  # its weights are multiplied by `weight`

    @property
    def is_convex(self) -> bool:
        return self.kind not in (PenaltyKind.L0, PenaltyKind.RANK, PenaltyKind.TREE_L0)

    @property
    def has_dual(self) -> bool:
        """If a direction is not penalised, then no scaling makes a dual point feasible."""
        if self.kind == PenaltyKind.TRACE_NORM and self.terms.positive:
            return False  # its iterative prox is too slow at the boundary of the dual ball
        weights = self.weight, self.row_weight, self.terms.l1, self.terms.l2
        return self.kind == PenaltyKind.BALL or (self.is_convex and any(weights) and self.size > 0)


class Metric(NamedTuple):
    """The metric of FISTA's steps, diag(diagonal) + means @ means.T."""

    energies: Array  # the squared norms of the centred columns, which the stopping rule uses
    is_matched: bool  # the diagonal is roughly proportional to the energies
    diagonal: Array | None = None  # shaped like the W of one problem; None is the identity
    means: Array | None = None  # None is zero


class Regression(NamedTuple):
    """Problems that share a design X. Arrays are column-major, and all except X are float64."""

    loss: LossKind
    design: Array | SparseColumns
    targets: Array  # shaped like the scores X @ W of all the problems, side by side
    weights: Array | None  # the weight of each entry's loss
    constants: Array  # added to the loss of each column of Y
    problems: int
    width: int  # the number of columns of W in one problem
    has_classes: bool  # the columns of a problem are those of one softmax
    two_sided: bool  # the scores are X @ W @ X
    shift: float  # added to the rates of the Poisson loss
    intercept_column: Array | None
    metric: Metric


class Settings(NamedTuple):
    """The options of FISTA's iteration."""

    max_iterations: int
    check_period: int  # the largest number of iterations between two convergence checks
    max_backtracks: int
    tolerance: float
    lipschitz: float  # the first estimate of the Lipschitz constant of the gradient
    growth: float  # the smallest factor by which a rejected step raises that estimate
    fixed_step: bool
    accelerated: bool
    has_dual: bool
    is_convex: bool

    @property
    def may_change_method(self) -> bool:
        """`fixed_step`, `ista` and a tolerance of zero ask for the plain iteration."""
        return self.accelerated and not self.fixed_step and self.tolerance > 0


class ReducedSignals(NamedTuple):
    """Signals X in the coordinates of the SVD U @ diag(values) @ vectors of their dictionary."""

    values: Array
    vectors: Array
    targets: Array  # U.T @ X
    constants: Array  # half the squared norm of the part of each signal that no code can fit
    ridge: float


class Model(NamedTuple):
    """The Hessian X.T @ diag(curvatures) @ X of a quadratic model, on some of the columns of X."""

    design: Array | SparseColumns
    rows: int
    columns: Array  # int64
    curvatures: Array | None  # None stands for ones
    diagonal: Array
    gram: Array | None  # holds the Hessian in its top left corner, if that is stored


class GroupNorms(NamedTuple):
    """The sum over groups of weight * |v|_2 + l1 * |v|_1. `positive` requires v >= 0."""

    starts: Array  # the first row of each group, and the end of the last one
    first_free: int  # The groups from this one to `end_free` have one row and no penalty.
    end_free: int
    weight: float
    l1: float
    positive: bool


class ProximalKernels(Protocol):
    def correlate(
        self, matrix: Array | SparseColumns, columns: Array | None, vectors: Array, threads: int
    ) -> Array:
        """Return matrix[:, columns].T @ vectors. None stands for all the columns."""

    def weighted_energies(
        self, matrix: Array | SparseColumns, columns: Array | None, weights: Array, threads: int
    ) -> Array:
        """Return weights @ matrix[:, columns] ** 2."""

    def add_columns(
        self, matrix: Array | SparseColumns, columns: Array, coefficients: Array, out: Array
    ) -> None:
        """Add matrix[:, columns] @ coefficients to `out`."""

    def sweep(
        self,
        model: Model,
        l1: Array,
        l2: Array,
        positive: Array,
        coefficients: Array,
        state: Array,
        skips_zeros: bool,
        order: Array | None,
    ) -> float:
        """Do one sweep of sweeps.pxd in place, and return the largest squared step."""

    def tile_hessians(self, model: Model, groups: GroupNorms, per_tile: int, out: Array) -> None:
        """Store the Hessians of the tiles side by side. A tile has `per_tile` groups."""

    def sweep_groups(
        self,
        model: Model,
        groups: GroupNorms,
        per_tile: int,
        hessians: Array | None,
        coefficients: Array,
        state: Array,
        skips_zeros: bool,
        order: Array | None,
    ) -> float:
        """Do one sweep of group_sweeps.pxd in place, and return the largest squared step.

        `hessians` are those of the tiles, unless the model has a Gram matrix. A tile of several
        groups needs a dense X of doubles, groups of one row, and no curvatures. `order`
        permutes the tiles, or the groups if there is a Gram matrix.
        """

    def assess(
        self,
        regression: Regression,
        penalty: Penalty,
        settings: Settings,
        coefficients: Array,
        scores: Array,
        gradient: Array,
        report: Array,
        threads: int,
    ) -> None:
        """Apply FISTA's stopping rule to one problem, and fill `gradient` and `report`.

        `scores` is X @ coefficients, and `settings.lipschitz` is the curvature along one column.
        With a dual, the gradient is taken at the best intercept, apart from the intercept's own.
        """

    def prox_in_metric(self, penalty: Penalty, metric: Array, points: Array) -> None:
        """Apply the prox in a diagonal metric, in place, to matrices that lie side by side.

        `metric` is column-major, and has the shape of one matrix.
        """

    def admm(
        self,
        reduced: ReducedSignals,
        penalty: Penalty,
        settings: Settings,
        codes: Array,
        is_solved: Array,
        threads: int,
    ) -> None:
        """Fill `codes`, and mark those whose duality gap is below the tolerance."""

    def last_parents(self, links: CscArray) -> Array | None:
        """Return the last parent of each node, or -1. Return None unless parents come first."""

    def parents_first(self, links: CscArray) -> Array:
        """Return the nodes in topological order, without those in or below a cycle."""

    def first_bad_range(self, firsts: Array, counts: Array, variables: int) -> int | None:
        """Return the first node whose range is invalid, or overlaps that of an earlier node."""

    def loss_values(self, kind: LossKind, targets: Array, scores: Array) -> Array:
        """Return the loss of each column."""

    def loss_slopes(self, kind: LossKind, targets: Array, scores: Array) -> Array:
        """Return the gradient of each column's loss in its scores."""

    def prox(
        self,
        source: Array,
        target: Array,
        penalty: Penalty,
        threads: int,
        measure: Penalty | None = None,
        values: Array | None = None,
    ) -> tuple[bool, int]:
        """Return whether `source` was in range, and how many parts did not converge.

        `source` has any layout and type, and `target` any layout and either precision.
        `values` receives the value of `measure` on each part of the result.
        """

    def summarise_columns(
        self, matrix: Array | SparseColumns, column: Array, skipped: int
    ) -> tuple[Array, float, float]:
        """Return the squared norms of the columns, their largest ratio, and the largest fraction
        of one that lies along `column`, apart from the last `skipped`.

        A column of zeros counts as the smallest of the others. `matrix` may be float32.
        """

    def fista(
        self,
        regression: Regression,
        penalty: Penalty,
        settings: Settings,
        coefficients: Array,
        reports: Array,
        threads: int,
    ) -> None:
        """Solve the problems in place in `coefficients`, which holds their starting points.

        `reports` is zeros at first. It has `REPORT_ROWS` rows and one column per problem.
        """
