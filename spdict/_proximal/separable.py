"""Penalties that are sums over units, as the working-set solvers see them.

A unit is a coefficient or a group. It consists of whole rows of W, and so of columns of X.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import scipy

from spdict._base.types import Array
from spdict._kernels import proximal_kernels
from spdict._kernels.proximal.interface import Model
from spdict._proximal.design import BLAS_SPEEDUP, CALL_WORK

# A Hessian's diagonal is raised by the first of these fractions that makes it positive definite.
DAMPINGS = 1e-14, 1e-11, 1e-8, 1e-5
MAX_FACTOR_SIZE = 2500  # A larger Cholesky factorisation would delay Ctrl-C by over 0.1 s.


class Sweep(NamedTuple):
    """`run` takes W, the state, whether to skip the units at zero, and None or a permutation of the
    parts that it visits. It returns the largest squared step."""

    run: Callable[[Array, Array, bool, Array | None], float]
    parts: int


def factor_work(size: int) -> float:
    return CALL_WORK * 4 + size**2 * (10 + size / 6 / BLAS_SPEEDUP)


def damped_factor(hessian: Array) -> Array | None:
    """Return the Cholesky factor in place of `hessian`, or None if it is not positive definite."""
    diagonal = hessian.diagonal().copy()
    for damping in DAMPINGS:
        np.fill_diagonal(hessian, np.where(diagonal > 0, diagonal * (1 + damping), 1))
        factor, failure = scipy.linalg.lapack.dpotrf(hessian, lower=1, clean=0, overwrite_a=1)
        if not failure:
            return np.asarray(factor)
        hessian = np.triu(factor) + np.triu(factor, 1).T  # LAPACK leaves this triangle alone
    return None


def solve_factored(factor: Array, vector: Array) -> Array:
    halfway = scipy.linalg.blas.dtrsv(factor, vector, lower=1)
    return scipy.linalg.blas.dtrsv(factor, halfway, lower=1, trans=1)


def signed_newton_point(
    hessian: Array, slope: Array, start: Array, has_kink: Array
) -> tuple[Array, float]:
    """Lower a quadratic without changing the marked signs. Return the point and the work.

    The point moves towards the minimum until a marked entry reaches zero. That entry is then held
    at zero, by a rank-one correction of the inverse Hessian, and the point moves on. Every move
    lowers the quadratic. `hessian` is overwritten.
    """
    size, point = len(start), start.copy()
    if (factor := damped_factor(hessian)) is None:
        return point, factor_work(size)
    step = -solve_factored(factor, slope)
    corrections = np.zeros((size // 8 + 32, size))  # these cost a few factorisations at most
    for count in range(len(corrections)):
        crossing = np.flatnonzero(has_kink & (point * (point + step) < 0))
        if not len(crossing):
            point += step
            break
        fractions = -point[crossing] / step[crossing]
        j, fraction = crossing[fractions.argmin()], fractions.min()
        point += fraction * step
        step *= 1 - fraction
        point[j] = 0
        column = solve_factored(factor, np.eye(1, size, j)[0])
        column -= corrections[:count, j] @ corrections[:count]
        if not column[j] > 0:
            break
        corrections[count] = column / np.sqrt(column[j])
        step -= step[j] / column[j] * column
        step[point == 0] = 0
    point[has_kink & (point * start < 0)] = 0  # the rounding of a tie
    return point, factor_work(size) + count * (2 * CALL_WORK + size**2)


def submatrix(gram: Array, kept: Array) -> Array:
    """Return gram[kept][:, kept] of a symmetric column-major matrix, as such a matrix."""
    return gram.T[kept].take(kept, axis=1).T


class Separable(Protocol):
    """The first three methods see all of W. The later ones see the rows of a working set."""

    @property
    def ridge(self) -> float:
        """The weight of the squared norm."""

    def pulls(self, gradient: Array) -> tuple[Array, Array]:
        """Return, for each unit, the dual norm of the gradient and the weight of the penalty.

        A unit at zero is optimal unless the first exceeds the second.
        """

    def unit_sums(self, values: Array) -> Array:
        """Sum a number for each row of W over each unit."""

    def columns_of(self, is_chosen: Array) -> Array:
        """Return the columns of X of the chosen units, with those of a unit next to each other."""

    def times(self, level: float) -> Separable:
        """Return the penalty with the weights that cause zeros multiplied by `level`."""

    def on(self, columns: Array) -> Separable:
        """Return the penalty on a working set."""

    def flattened(self, width: int) -> tuple[Separable, Array]:
        """Return the same penalty on the vector W.ravel()[places], and those places."""

    def change(self, new: Array, old: Array) -> float:
        """Return the value at `new` minus that at `old`."""

    def sweeper(self, model: Model, width: int) -> Sweep: ...

    def newton_point(self, gram: Array, w: Array, gradient: Array) -> tuple[Array, float]:
        """Take a Newton step on the support of one column. Return the point and the work."""


class Coordinates(NamedTuple):
    """The sum over j of l1[j] * |w[j]| + l2[j] / 2 * w[j]^2, where w[j] >= 0 if positive[j]."""

    l1: Array
    l2: Array
    positive: Array

    @property
    def ridge(self) -> float:
        return float(self.l2[0])

    def pulls(self, gradient: Array) -> tuple[Array, Array]:
        pulls = abs(gradient)
        if self.positive.any():
            pulls = np.where(self.positive[:, None], -gradient, pulls)
        return pulls.max(axis=1), self.l1

    def unit_sums(self, values: Array) -> Array:
        return values

    def columns_of(self, is_chosen: Array) -> Array:
        return np.flatnonzero(is_chosen)

    def times(self, level: float) -> Coordinates:
        return self._replace(l1=level * self.l1)

    def on(self, columns: Array) -> Coordinates:
        return Coordinates(self.l1[columns], self.l2[columns], self.positive[columns])

    def flattened(self, width: int) -> tuple[Coordinates, Array]:
        places = np.arange(len(self.l1) * width)
        return self.on(places // width), places

    def change(self, new: Array, old: Array) -> float:
        if (new[self.positive] < 0).any():
            return np.inf
        return float(
            np.sum(self.l1 @ (abs(new) - abs(old)) + self.l2 @ ((new - old) * (new + old)) / 2)
        )

    def sweeper(self, model: Model, width: int) -> Sweep:
        return Sweep(functools.partial(proximal_kernels().sweep, model, *self), len(self.l1))

    def newton_point(self, gram: Array, w: Array, gradient: Array) -> tuple[Array, float]:
        """With fixed signs the penalty is quadratic, so the step is exact."""
        support = np.flatnonzero(w)
        (l1, l2, positive), values = self.on(support), w[support, 0]
        hessian, point = submatrix(gram, support), np.zeros_like(w)
        np.einsum("ii->i", hessian)[:] += l2
        slope = gradient[support, 0] + l1 * np.sign(values) + l2 * values
        point[support, 0], work = signed_newton_point(hessian, slope, values, (l1 > 0) | positive)
        return point, work
