"""What the compiled proximal methods offer to Python. They compute in float64."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

from spdict._base.types import Array
from spdict._kernels.common.interface import SparseColumns

if TYPE_CHECKING:
    from spdict._proximal.penalties import Penalty
    from spdict._proximal.regression import Regression


class Terms(NamedTuple):
    """l1 * |v|_1 + tv * TV(v) + l2 / 2 * |v|^2, with v >= 0 on request."""

    l1: float = 0.0
    tv: float = 0.0
    l2: float = 0.0
    positive: bool = False


class ProximalKernels(Protocol):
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
        settings: dict[str, float],
        coefficients: Array,
        reports: Array,
        threads: int,
    ) -> None:
        """Solve in place a problem for each column of `reports`, which is zeros at first."""
