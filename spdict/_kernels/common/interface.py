"""What the compiled modules of this folder offer to Python."""

from __future__ import annotations

from typing import Protocol, TypeAlias

from spdict._base.types import Array

# The values, their int32 rows, the int64 start of each column, and the number of rows
SparseColumns: TypeAlias = tuple[Array, Array, Array, int]


class CommonKernels(Protocol):
    def add_product(
        self,
        out: Array,
        base: Array | None,
        weight: float,
        matrix: Array,
        codes: SparseColumns,
        threads: int,
    ) -> None:
        """out = base + weight * matrix @ codes. `base` may be `out`."""

    def add_sparse_product(
        self, out: Array, weight: float, matrix: SparseColumns, codes: SparseColumns, threads: int
    ) -> None:
        """out += weight * matrix @ codes"""

    def mix(
        self, first: Array, weight: float, second: Array, other_weight: float, threads: int
    ) -> Array:
        """weight * first + other_weight * second, in one pass, as a new array."""

    def sample_product(
        self, left: Array, right: Array, codes: SparseColumns, threads: int
    ) -> Array:
        """The entries of left.T @ right where the codes have theirs."""

    def squared_errors(
        self, signals: Array, mask: Array | None, atoms: Array, codes: SparseColumns, threads: int
    ) -> Array:
        """Return one float64 per signal. `signals` and `mask` may have any layout and type."""

    def take_columns(self, matrix: Array, columns: Array, threads: int) -> Array:
        """matrix[:, columns], for numbers that are in range and not negative."""

    def transpose(self, codes: SparseColumns, row_count: int) -> tuple[Array, Array, Array]: ...

    def move_patches(
        self, image: Array, patches: Array, corners: Array, runs: Array, length: int, adding: bool
    ) -> None:
        """Add each column of `patches` to the image, or cut it out of the image.

        A patch consists of runs of `length` adjacent values. In the memory of the image, run j of
        patch i starts at index corners[i] + runs[j].
        """
