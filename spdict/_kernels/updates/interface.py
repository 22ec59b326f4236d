"""What the compiled updates offer to Python."""

from __future__ import annotations

from typing import Protocol

from spdict._base.types import Array, Signals
from spdict._kernels.common.interface import SparseColumns
from spdict._kernels.proximal.interface import Terms


class UpdateKernels(Protocol):
    def add_atom_gradient(
        self,
        out: Array,
        base: Array,
        weight: float,
        signals: Array,
        atoms: Array,
        codes: SparseColumns,
        beta: Array,
        threads: int,
    ) -> None:
        """out = base + weight * (the gradient in the atoms). `beta` has a value per non-zero."""

    def project_atoms(self, matrix: Array, constraint: Terms, threads: int) -> None:
        """Project each column, in place, on the set where the terms add up to at most 1."""

    def add_outer(
        self, sums: Array, weight: float, codes: SparseColumns, by_atom: SparseColumns, threads: int
    ) -> None:
        """sums += weight * codes @ codes.T, where `by_atom` is codes.T"""

    def update_atoms(
        self,
        matrix: Array,
        code_sums: Array,
        data_sums: Array,
        first: int,
        constraint: Terms,
        threads: int,
    ) -> None:
        """Update consecutive atoms in place, by projected block coordinate descent.

        Both sums have only the columns of these atoms, from atom `first` on. `data_sums` is
        overwritten.
        """

    def sweep_atoms(
        self,
        signals: Array | SparseColumns,
        mask: Signals | None,
        penalties: Array | None,
        hidden_weights: Array | None,
        atoms: Array,
        codes: SparseColumns,
        by_atom: SparseColumns,
        chosen: Array,
        exact: bool,
        threads: int,
        inertias: Array | None = None,
    ) -> None:
        """Update the chosen atoms and `codes` in place. `by_atom`, their transpose, is scratch.

        Dense signals may have any layout and type, here and in `residual_directions`. An atom with
        the inertia w is also fitted to one more signal, which is sqrt(w) times its old value.
        If the mask is sparse, both functions take the residuals of its entries in place of the
        signals, and may overwrite them.
        """

    def residual_directions(
        self,
        signals: Array | SparseColumns,
        mask: Signals | None,
        atoms: Array,
        codes: SparseColumns,
        by_atom: SparseColumns,
        chosen: Array,
        threads: int,
    ) -> tuple[Array, Array]:
        """Return the principal direction, and its energy, of the residuals around each chosen atom.

        These are the residuals of the signals that use the atom.
        """
