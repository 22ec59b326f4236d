"""What the compiled coders offer to Python, and the options of each."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from spdict._base.constants.coding import NO_LIMIT, LassoMode, Rule
from spdict._base.types import Array
from spdict._kernels.common.interface import SparseColumns

PerSignal: TypeAlias = float | Array  # one number, or one float64 per signal


class LassoOptions(NamedTuple):
    lambda1: PerSignal
    lambda2: float = 0.0
    mode: LassoMode = LassoMode.PENALTY
    positive: bool = False
    max_atoms: float = math.inf
    max_segments: int = NO_LIMIT
    refit: bool = False
    # Strictly decreasing float64 penalties, in place of lambda1. Each signal then gets one sparse
    # code per penalty, in adjacent columns.
    grid: Array | None = None

    @property
    def follows_whole_path(self) -> bool:
        """Whether no limit ends the homotopy early."""
        return (self.max_atoms, self.max_segments) == (math.inf, NO_LIMIT)

    @property
    def is_ridge_regression(self) -> bool:
        """If so, every atom is active, and a closed form is much faster than the homotopy."""
        return (
            self.lambda2 > 0
            and self.mode == LassoMode.PENALTY
            and not (self.lambda1.any() if isinstance(self.lambda1, np.ndarray) else self.lambda1)
            and not self.positive
            and self.follows_whole_path
        )


class OmpOptions(NamedTuple):
    max_atoms: PerSignal = math.inf
    max_error: PerSignal = 0.0
    lambda1: PerSignal = 0.0  # the price of an atom
    rule: Rule = Rule.FORWARD_SELECTION
    positive: bool = False
    approximate: bool = False  # allows the shortlist pursuit, where that is faster


T = TypeVar("T", bound=LassoOptions | OmpOptions)


def for_columns(options: T, columns: slice | Array) -> T:
    """Return the options of some of the signals. Each array among them has a value per signal."""
    fields: list[Any] = [v[columns] if isinstance(v, np.ndarray) else v for v in options]
    return type(options)(*fields)


class SompOptions(NamedTuple):
    groups: Array  # the first column of each group, and then the number of columns; int64
    max_atoms: float
    max_error: Array  # one value per group


class RowLassoOptions(NamedTuple):
    groups: Array
    lambda1: Array  # one value per group
    mode: LassoMode  # ERROR_BOUND or PENALTY
    max_iterations: int
    tolerance: float


Options: TypeAlias = LassoOptions | OmpOptions | SompOptions | RowLassoOptions


class Factors(NamedTuple):
    """The factors of a separable dictionary. There are at least two, of any layout and type."""

    atoms: list[Array]  # each column is scaled by a power of two to a norm near 1
    grams: list[Array]  # the Gram matrix of each of them, or an empty list
    scales: Array  # for each atom, the product of the scales of its columns; float64
    energies: Array  # for each atom, its squared norm after that scaling; float64
    has_unit_vectors: bool  # some atom has exactly one non-zero entry


class Prepared(Protocol):
    """The scales, the transposed atoms and the Gram matrix of a dictionary. It never changes."""

    def serves(self, with_gram: bool) -> bool:
        """Whether `encode` can take this object with that value of `with_gram`."""

    def sparse_errors(
        self, signals: SparseColumns, codes: SparseColumns, threads: int
    ) -> Array | None:
        """Return the squared errors for dense atoms, or None if the Gram matrix is not stored."""


class Quantised(Protocol):
    """The atoms of a dictionary in 8-bit integers. It never changes."""

    @property
    def is_in_range(self) -> bool:
        """Whether the norms of the atoms allow scans. If not, this object must not be used."""


# The values, rows and column starts of the codes, and whether each signal was solved.
Scanned: TypeAlias = tuple[tuple[Array, Array, Array], Array]


class CodingKernels(Protocol):
    single_calls: object  # a capsule for cython_api.pyx and `scan_lasso`
    products_per_instruction: int  # of 8-bit integers, in a scan on this processor

    def PreparedDictionary(
        self,
        matrix: Array | SparseColumns | Factors,
        is_gram: bool,
        lambda2: float,
        with_gram: bool,
        with_rows: bool,
        with_squares: bool,
        threads: int,
        reads_few_rows: bool = False,
    ) -> Prepared:
        """Prepare the atoms, or their Gram matrix if `is_gram`. The matrix must stay unchanged.

        `with_gram` stores the Gram matrix if the memory is available. `with_rows` stores the
        transposed atoms even if BLAS could do without them. Masks need `with_squares`.
        `reads_few_rows` says that the signals have too few non-zeros for that copy to be of use.

        With `is_gram` but without `with_gram`, each column of the Gram matrix is read only when a
        solver needs it. Only one thread may then use the result.
        """

    def encode(
        self,
        inputs: tuple[Any, ...],
        prepared: Prepared,
        with_gram: bool,
        options: Options,
        threads: int,
        dense: Array | None,
        factors: Array | None,
        tracing: bool,
    ) -> tuple[tuple[Array, Array, Array], tuple[int, int, int, int]]:
        """Return the values, rows and column starts of the codes, and the counts of a `Result`.

        `inputs` is an `Inputs`. Its dense matrices may have any layout and type. Sparse signals
        are given as `Codes`, in the type of the dictionary. A sparse mask needs dense atoms, and
        says that the stored entries of the signals are the observed ones.
        If `dense` (p x n zeros) is given, the codes are written there instead. Each column of
        `factors` receives the inverse Cholesky factor of that signal's support. With `tracing`
        there is one signal, and the points of its path are stacked in one column.
        """

    def QuantisedDictionary(self, matrix: Array, directions: Array, threads: int) -> Quantised:
        """Round the atoms, apart from their parts along the orthonormal columns of `directions`."""

    def scan_pursuit(
        self,
        inputs: tuple[Any, ...],
        quantised: Quantised,
        options: OmpOptions,
        start: SparseColumns | None,
        width: int,
        credit: float,
        threads: int,
    ) -> Scanned:
        """Code dense signals. Those that are not solved get empty codes.

        Each limit in `options` must be an array. The approximate pursuit starts from the atoms of
        `start`. `width` signals share each scan, and no result depends on that number. The exact
        pursuit gives a signal up if it needs more than `credit` exact products per step.
        """

    def scan_lasso(
        self,
        inputs: tuple[Any, ...],
        quantised: Quantised,
        options: LassoOptions,
        calls: object,
        width: int,
        threads: int,
    ) -> Scanned:
        """The same for a lasso that follows its whole path. `calls` is `single_calls`."""

    def deal(self, codes: SparseColumns, count: int, threads: int) -> tuple[Array, Array, Array]:
        """Reorder the columns of the codes, so that ``codes[:, k::count]`` are adjacent for each k.

        Return the values, the rows, and the column starts of each part as a row of a matrix. Each
        row of starts begins at 0.
        """

    def kronecker_product(
        self, out: Array, factors: list[Array], codes: SparseColumns, threads: int
    ) -> None:
        """Set `out` to kron(*factors) @ codes, for at least two factors."""

    def solve_on_supports(
        self,
        atoms: Array | Factors,
        lambda2: float,
        right_sides: SparseColumns,
        factors: Array | None,
        threads: int,
    ) -> Array:
        """Solve (D[:, S].T @ D[:, S] + lambda2 * I) @ beta = b for each column b of support S."""
