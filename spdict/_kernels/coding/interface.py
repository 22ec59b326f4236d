"""What the compiled coders offer to Python, and the options of each."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Protocol, TypeAlias

from spdict._base.constants.coding import NO_LIMIT, LassoMode, Rule
from spdict._base.types import Array
from spdict._kernels.common.interface import SparseColumns

PerSignal: TypeAlias = float | Array  # one number, or a float64 for each signal


class LassoOptions(NamedTuple):
    lambda1: PerSignal
    lambda2: float = 0.0
    mode: LassoMode = LassoMode.PENALTY
    positive: bool = False
    max_atoms: float = math.inf
    max_segments: int = NO_LIMIT
    refit: bool = False

    @property
    def follows_whole_path(self) -> bool:
        """Whether no limit ends the homotopy early."""
        return (self.max_atoms, self.max_segments) == (math.inf, NO_LIMIT)


class OmpOptions(NamedTuple):
    max_atoms: PerSignal = math.inf
    max_error: PerSignal = 0.0
    lambda1: PerSignal = 0.0  # the price of an atom
    rule: Rule = Rule.FORWARD_SELECTION


class SompOptions(NamedTuple):
    groups: Array  # the first column of each group, and then the number of columns; int64
    max_atoms: float
    max_error: Array  # for each group


class RowLassoOptions(NamedTuple):
    groups: Array
    lambda1: Array  # for each group
    mode: LassoMode  # ERROR_BOUND or PENALTY
    max_iterations: int
    tolerance: float


Options: TypeAlias = LassoOptions | OmpOptions | SompOptions | RowLassoOptions


class CodingKernels(Protocol):
    single_calls: object  # a capsule for cython_api.pyx

    def encode(
        self,
        signals: Array,
        atoms: Array | None,
        goal: Any,
        threads: int,
        *,
        mask: Array | None = None,
        weights: Array | None = None,
        gram: Array | None = None,
        correlations: Array | None = None,
        groups: Array | None = None,
        start: Array | None = None,
        dense: Array | None = None,
        factors: Array | None = None,
        tracing: bool = False,
    ) -> tuple[Array, Array, Array, int, int]:
        """Return the codes' values, rows and column starts, the number of points traced, and that
        of the groups that did not converge.

        Whatever has a column for each signal is read in any layout and type. `gram` and
        `correlations` stand in for `atoms`. If `dense` (zeros, p x n) is given, the codes go there
        instead. Each column of `factors` receives that signal's inverse Cholesky factor. With
        `tracing` there is one signal, and the points of its path are stacked in one column.
        `groups` has the first column of each, then n; the goal's arrays then have an entry a group.
        """

    def solve_on_supports(
        self,
        atoms: Array,
        lambda2: float,
        right_sides: SparseColumns,
        factors: Array | None,
        threads: int,
    ) -> Array:
        """Solve (D[:, S].T @ D[:, S] + lambda2 * I) @ beta = b for each column b of support S."""
