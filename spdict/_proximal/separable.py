"""Penalties that are sums over units, as the working-set solvers see them.

A unit is a coefficient or a group. It consists of whole rows of W, and so of columns of X.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from spdict._base.types import Array
from spdict._kernels import proximal_kernels
from spdict._kernels.proximal.interface import Model
from spdict._proximal.design import BLAS_SPEEDUP, CALL_WORK

# The diagonal of a Hessian is raised by this fraction, so that dependent columns can be factorised.
DAMPING = 1e-13
MAX_FACTOR_SIZE = 2500  # A larger Cholesky factorisation would delay Ctrl-C by over 0.1 s.


def factor_work(size: int) -> float:
    return CALL_WORK * 4 + size**2 * (10 + size / 6 / BLAS_SPEEDUP)


def damped_factor(hessian: Array) -> Array | None:
    """Return the Cholesky factor in place of `hessian`, or None if rounding made it indefinite."""
    np.einsum("ii->i", hessian)[:] *= 1 + DAMPING
    factor, failure = scipy.linalg.lapack.dpotrf(hessian, lower=1, clean=0, overwrite_a=1)
    return None if failure else factor


def solve_factored(factor: Array, vector: Array) -> Array:
    halfway = scipy.linalg.blas.dtrsv(factor, vector, lower=1)
    return scipy.linalg.blas.dtrsv(factor, halfway, lower=1, trans=1)


def submatrix(gram: Array, kept: Array) -> Array:
    """Return gram[kept][:, kept] of a symmetric column-major matrix, as such a matrix."""
    return gram.T[kept].take(kept, axis=1).T


class Coordinates(NamedTuple):
    """The sum over j of l1[j] * |w[j]| + l2[j] / 2 * w[j]^2, where w[j] >= 0 if positive[j]."""

    l1: Array
    l2: Array
    positive: Array

    def on(self, columns: Array) -> Coordinates:
        return Coordinates(self.l1[columns], self.l2[columns], self.positive[columns])

    def times(self, level: float) -> Coordinates:
        """Return the penalty with the weights that cause zeros multiplied by `level`."""
        return self._replace(l1=level * self.l1)

    def change(self, new: Array, old: Array) -> float:
        """Return the value at `new` minus that at `old`, without cancellation."""
        new, old = new.ravel(), old.ravel()
        if (self.positive & (new < 0)).any():
            return np.inf
        return float(self.l1 @ (abs(new) - abs(old)) + self.l2 @ ((new - old) * (new + old)) / 2)

    def sweep(self, model: Model, w: Array, state: Array, skips_zeros: bool) -> float:
        return proximal_kernels().sweep(model, *self, w, state, skips_zeros)

    def newton_point(self, gram: Array, w: Array, gradient: Array) -> tuple[Array, float]:
        """Minimise the model without changing any sign. Return the point and the work.

        With fixed signs the problem is quadratic. The point moves towards its minimum until a
        coefficient reaches zero. That one is then held at zero, by a rank-one correction of the
        inverse Hessian, and the point moves on. Every move lowers the objective.
        """
        support = np.flatnonzero(w)
        size, (l1, l2, positive) = len(support), self.on(support)
        hessian, values = submatrix(gram, support), w[support, 0]
        np.einsum("ii->i", hessian)[:] += l2
        if (factor := damped_factor(hessian)) is None:
            return w, factor_work(size)
        step = -solve_factored(factor, gradient[support, 0] + l1 * np.sign(values) + l2 * values)
        has_kink = (l1 > 0) | positive
        # The corrections may cost a few times as much as the factorisation.
        corrections = np.zeros((size // 8 + 32, size))
        for count in range(len(corrections)):
            crossing = np.flatnonzero(has_kink & (values * (values + step) < 0))
            if not len(crossing):
                values += step
                break
            fractions = -values[crossing] / step[crossing]
            j, fraction = crossing[fractions.argmin()], fractions.min()
            values += fraction * step
            step *= 1 - fraction
            values[j] = 0
            column = solve_factored(factor, np.eye(1, size, j)[0])
            column -= corrections[:count, j] @ corrections[:count]
            if not column[j] > 0:
                break
            corrections[count] = column / np.sqrt(column[j])
            step -= step[j] / column[j] * column
            step[values == 0] = 0
        point = np.zeros_like(w)
        point[support, 0] = np.where(positive, np.maximum(values, 0), values)
        return point, factor_work(size) + count * (2 * CALL_WORK + size**2)

    def pulls(self, gradient: Array) -> tuple[Array, Array]:
        """Return the force that pulls each unit away from zero, and the force that holds it."""
        return np.where(self.positive, -gradient[:, 0], abs(gradient[:, 0])), self.l1

    def unit_sums(self, values: Array) -> Array:
        """Sum a number for each column of X over each unit."""
        return values

    def columns_of(self, is_chosen: Array) -> Array:
        """Return the columns of the chosen units, with those of each unit next to each other."""
        return np.flatnonzero(is_chosen)


Separable = Coordinates
