"""A Kronecker dictionary as a parameter of task-driven learning.

Its factors lie on the diagonal of one block-diagonal matrix. So the running mean, the projection of
each column on the unit ball and the saved files treat them like any other dictionary.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from spdict._backend.codes import Codes
from spdict._backend.kronecker import Kronecker, synthesis
from spdict._backend.separable_gradient import SeparableBackward
from spdict._base.types import Array


def block_diagonal(factors: Sequence[Array]) -> Array:
    return np.asfortranarray(scipy.linalg.block_diag(*factors))


class Factorisation(NamedTuple):
    shapes: Sequence[Sequence[int]]  # of the factors

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the dictionary that the factors stand for."""
        rows, columns = map(math.prod, zip(*self.shapes, strict=True))
        return rows, columns

    def factors(self, matrix: Array) -> list[Array]:
        """Return views of the blocks."""
        ends = np.cumsum(self.shapes, axis=0)
        pairs = zip(ends - self.shapes, ends, strict=True)
        return [matrix[..., top:bottom, left:right] for (top, left), (bottom, right) in pairs]

    def dictionary(self, matrix: Array) -> Kronecker:
        return Kronecker(*self.factors(matrix))

    def add_gradient(self, backward: SeparableBackward, weight: float, out: Array) -> None:
        for axis, factor in enumerate(self.factors(out)):
            factor += weight * backward.factor_gradient(axis)

    def of_fit(
        self, matrix: Array, signals: Array, codes: Codes, threads: int
    ) -> SeparableBackward:
        """Return the backward pass of -|X - D A|^2 / 2, whose gradient in D is (X - D A) A^T."""
        factors = tuple(self.factors(matrix))
        residuals = signals - synthesis(factors, codes, threads)
        return SeparableBackward(factors, codes, codes, residuals, 0 * residuals, threads)
