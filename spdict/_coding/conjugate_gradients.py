"""Conjugate gradients for many positive definite systems at once, with one system in each row.

Hestenes and Stiefel, "Methods of conjugate gradients for solving linear systems", 1952.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from spdict._base.types import Array, DType
from spdict._coding.elastic_net import TINY


def row_products(left: Array, right: Array) -> Array:
    return np.asarray(left[:, None] @ right[:, :, None])[:, 0]


def row_scales(rows: Array) -> Array:
    return np.asarray(np.maximum(np.sqrt(row_products(rows, rows)), TINY))


def solve(
    times_matrices: Callable[[Array], Array],
    right_sides: Array,
    reductions: float | Array,
    most_steps: int,
    dtype: DType,
) -> Array:
    """Iterate in `dtype`, until the norm of each residual has fallen by its factor."""
    scales, tiny = row_scales(right_sides), np.finfo(dtype).tiny
    residuals = (right_sides / scales).astype(dtype)
    solutions, directions = np.zeros_like(residuals), residuals.copy()
    energies = row_products(residuals, residuals)
    for _ in range(most_steps):
        images = times_matrices(directions)
        lengths = energies / np.maximum(row_products(directions, images), tiny)
        residuals -= np.multiply(images, lengths, out=images)
        solutions += np.multiply(directions, lengths, out=images)
        old, energies = energies, row_products(residuals, residuals)
        if not (energies[:, 0] > reductions**2).any():
            break
        directions *= energies / np.maximum(old, tiny)
        directions += residuals
    return np.asarray(solutions * scales)
