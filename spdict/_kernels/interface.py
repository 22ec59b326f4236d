"""What the compiled modules offer. They trust their arguments.

Unless a docstring says otherwise, arrays are column-major and of the variant's precision.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from spdict._coding.codes import Codes
    from spdict._coding.engine import Goal
    from spdict._proximal.penalties import Penalty, Terms
    from spdict._proximal.regression import Regression
    from spdict._types import Array


class Kernels(Protocol):
    single_calls: object  # a capsule for cython_api.pyx

    def encode(
        self,
        signals: Array,
        atoms: Array | None,
        goal: Goal,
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

    def add_product(
        self,
        out: Array,
        base: Array | None,
        weight: float,
        matrix: Array,
        codes: Codes,
        threads: int,
    ) -> None:
        """out = base + weight * matrix @ codes. `base` may be `out`."""

    def mix(
        self, first: Array, weight: float, second: Array, other_weight: float, threads: int
    ) -> Array:
        """weight * first + other_weight * second, in one pass, as a new array."""

    def sample_product(self, left: Array, right: Array, codes: Codes, threads: int) -> Array:
        """The entries of left.T @ right where the codes have theirs."""

    def squared_errors(
        self, signals: Array, mask: Array | None, atoms: Array, codes: Codes, threads: int
    ) -> Array:
        """One float64 a signal. `signals` and `mask` may have any layout and type."""

    def transpose(self, codes: Codes, row_count: int) -> tuple[Array, Array, Array]: ...

    def solve_on_supports(
        self, atoms: Array, lambda2: float, right_sides: Codes, factors: Array | None, threads: int
    ) -> Array:
        """Solve (D[:, S].T @ D[:, S] + lambda2 * I) @ beta = b for each column b of support S."""

    def project_atoms(self, matrix: Array, constraint: Terms, threads: int) -> None:
        """Project each column, in place, on the set where the terms add up to at most 1."""

    def add_outer(
        self, sums: Array, weight: float, codes: Codes, by_atom: Codes, threads: int
    ) -> None:
        """sums += weight * codes @ codes.T, where `by_atom` is codes.T"""

    def update_atoms(
        self, matrix: Array, code_sums: Array, data_sums: Array, constraint: Terms, threads: int
    ) -> None:
        """One sweep of projected block coordinate descent, in place."""

    def sweep_atoms(
        self,
        signals: Array,
        mask: Array | None,
        penalties: Array | None,
        hidden_weights: Array | None,
        atoms: Array,
        codes: Codes,
        by_atom: Codes,
        chosen: Array,
        exact: bool,
        threads: int,
    ) -> None:
        """Update the chosen atoms and `codes` in place. `by_atom`, their transpose, is used up."""

    def residual_directions(
        self,
        signals: Array,
        mask: Array | None,
        atoms: Array,
        codes: Codes,
        by_atom: Codes,
        chosen: Array,
        threads: int,
    ) -> tuple[Array, Array]:
        """For each chosen atom, the main direction of its users' residuals, and its energy."""

    def move_patches(
        self,
        image: Array,
        patches: Array,
        tops: Array,
        lefts: Array,
        height: int,
        width: int,
        adding: bool,
    ) -> None:
        """Add each column to the (rows, columns, channels) image at its corner, or cut it out."""


class ProximalKernels(Protocol):
    """These compute in float64."""

    def loss_values(self, kind: int, targets: Array, scores: Array) -> Array:
        """One for each column."""

    def loss_slopes(self, kind: int, targets: Array, scores: Array) -> Array: ...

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
        self, matrix: Array | Codes, column: Array, skipped: int
    ) -> tuple[Array, float, float]:
        """Return the squared norms of the columns, their largest ratio, and the largest fraction
        of one that lies along `column`, apart from the last `skipped`.

        A column of zeros counts as the smallest of the others. `matrix` may be float32.
        """

    def fista(
        self,
        regression: Regression,
        penalty: Penalty,
        settings: dict[str, float],
        coefficients: Array,
        reports: Array,
        threads: int,
    ) -> None:
        """Solve in place a problem for each column of `reports`, which is zeros at first."""
