"""What the compiled convolutions offer to Python.

In both precisions, all the arrays of numbers here are float64 or int64, and in C order.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from spdict._base.constants.convolution import Boundary
from spdict._base.types import Array


class Filters(NamedTuple):
    """Atoms, and the way in which they are shifted."""

    atoms: Array  # of shape (K, height, width, channels); a 1-D atom has the height 1
    axes: int  # 1 for signals and 2 for images
    boundary: Boundary


class Domain(NamedTuple):
    """The layout of several signals in one flat array of samples."""

    shapes: Array  # of shape (n, 2): the height and the width of each signal
    starts: Array  # the first sample of each signal, and then the number of samples
    known: Array | None  # a flat boolean mask


class SparseMaps(NamedTuple):
    """Codes as compressed sparse columns. Row `position * K + k` is atom k, and rows are sorted."""

    values: Array
    rows: Array
    starts: Array


class Penalties(NamedTuple):
    """For each atom, the weights of |a| and of a^2 / 2. They are not both zero."""

    thresholds: Array
    ridges: Array
    is_positive: bool


class ConvolutionKernels(Protocol):
    def add_convolutions(
        self,
        samples: Array,
        weight: float,
        filters: Filters,
        domain: Domain,
        codes: SparseMaps,
        threads: int,
    ) -> None:
        """Add `weight` times the shifted atoms to the known samples. Only in float64."""

    def sum_patches(
        self,
        samples: Array,
        filters: Filters,
        domain: Domain,
        codes: SparseMaps,
        parts: int,
        threads: int,
    ) -> Array:
        """Sum, for each atom, its coefficients times the patches under them. Only in float64.

        The result has the shape (parts, K, height, width * channels), and its parts must be added.
        """

    def correlate_support(
        self, samples: Array, filters: Filters, domain: Domain, codes: SparseMaps, threads: int
    ) -> Array:
        """Return the inner product of each entry's atom with its patch. Only in float64."""

    def improve_codes(
        self,
        residuals: Array,
        filters: Filters,
        domain: Domain,
        codes: SparseMaps,
        penalties: Penalties,
        factors: tuple[Array, Array] | tuple[None, None],
        tolerance: float,
        rounds: Array,
        threads: int,
    ) -> tuple[tuple[Array, Array, Array], Array, Array]:
        """Work on the lasso until the relative gap meets `tolerance`, or rounding errors stop it.

        The atoms have the norm 1 or 0. If they have rank 1, `factors` may hold their flat waveforms
        and channel weights, which make a scan faster. `residuals` belong to `codes`. The number of
        `rounds` that each signal has left is updated in place.

        The results are the new codes, and for each signal the gap and the largest
        |correlation| / threshold - 1. Those two are valid only in float64, which uses `residuals`
        as scratch. In float32, `residuals` become those of the new codes.
        """

    def solve_on_support(
        self,
        filters: Filters,
        domain: Domain,
        right_sides: SparseMaps,
        ridges: Array,
        tolerances: Array,
        most_steps: int,
        threads: int,
    ) -> tuple[Array, Array]:
        """Solve with the Gram matrix of the listed atoms, to a relative residual for each signal.

        Return the solutions, and the relative residuals that were reached.
        """
