"""A block of elastic-net problems in double precision, and the check that ends every route.

With g = D.T @ (x - D a) - lambda2 * a, the code a is optimal if g = thresholds * sign(a) on its
support, and abs(g) <= thresholds elsewhere. The tolerances are those that LARS meets in float64
(optimality.pxd), also for float32 input. They are stricter than those of docs/guarantees.md.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from spdict._backend.cpu import Inputs
from spdict._base.constants.coding import (
    GRADIENT_TOLERANCE,
    GUARANTEED_ROUNDING,
    UNPENALISED_GRADIENT_EPSILONS,
    in_precision,
)
from spdict._base.types import Array
from spdict._kernels.coding.interface import LassoOptions
from spdict._proximal.design import Design

TOLERANCE = in_precision(GRADIENT_TOLERANCE, 8)
EPSILON, TINY = float(np.finfo(float).eps), float(np.finfo(float).tiny)
# Without a penalty, the gradient must be rounding noise. With a ridge term a small gradient proves
# an accurate code, so the noise of an iterative method is accepted.
NOISE_EPSILONS = 1 + UNPENALISED_GRADIENT_EPSILONS
RIDGE_NOISE_EPSILONS = in_precision(GUARANTEED_ROUNDING, 8) / 100 / EPSILON
# Below this fraction of an atom's squared norm, the ridge term does little for the conditioning.
SMALLEST_RIDGE = 1e-3
SMALLEST_DUAL_RIDGE = 1e-6  # dual_newton.py divides by lambda2, and needs at least this fraction.


class ElasticNets(NamedTuple):
    """Here signals, codes and gradients are rows, so that each is contiguous."""

    signals: Array
    thresholds: Array  # lambda1 times the weights. Without weights, it has one column.
    lambda2: float
    positive: bool
    norms: Array  # of the atoms, with their ridge term

    @classmethod
    def of(cls, inputs: Inputs, options: LassoOptions, norms: Array, block: slice) -> ElasticNets:
        lambda1 = np.broadcast_to(options.lambda1, inputs.signals.shape[1])[block, None]
        part = inputs.of_columns(block)
        thresholds = lambda1 if part.weights is None else lambda1 * part.weights.T
        signals = np.ascontiguousarray(part.signals.T, float)
        return cls(signals, thresholds, options.lambda2, options.positive, norms)

    def ridge_exceeds(self, fraction: float) -> bool:
        """Compare lambda2 with the mean squared norm of the atoms."""
        return bool(self.lambda2 * len(self.norms) > fraction * (self.norms @ self.norms))

    @property
    def has_ridge(self) -> bool:
        return self.ridge_exceeds(SMALLEST_RIDGE)

    @property
    def allows_dual(self) -> bool:
        return self.ridge_exceeds(SMALLEST_DUAL_RIDGE)

    def at(self, lambda1: float) -> ElasticNets:
        return self._replace(thresholds=np.full((len(self.signals), 1), lambda1))

    def of_rows(self, rows: Array) -> ElasticNets:
        return self._replace(signals=self.signals[rows], thresholds=self.thresholds[rows])

    def magnitudes(self, gradients: Array) -> Array:
        """Return what must stay below the thresholds for an atom outside the support."""
        return gradients if self.positive else abs(gradients)

    def residuals(self, design: Design, codes: Array) -> Array:
        used = np.flatnonzero(codes.any(axis=0))
        return np.asarray(self.signals - design.multiply(used, codes.T[used]).T)

    def gradients(self, design: Design, codes: Array, residuals: Array) -> Array:
        return np.asarray(design.correlate(residuals.T).T - self.lambda2 * codes)

    def violations(self, codes: Array, gradients: Array) -> Array:
        """Return each code's largest error in g over its tolerance. At most 1 is optimal.

        The result is infinite or NaN if the rounding of g could hide an error, or if g overflowed.
        """
        errors = self.magnitudes(gradients) - self.thresholds
        rows, atoms = np.divmod(np.flatnonzero(codes != 0), codes.shape[1])
        values, thresholds = codes[rows, atoms], np.broadcast_to(self.thresholds, codes.shape)
        wanted = np.copysign(thresholds[rows, atoms], values)
        is_allowed = (values > 0) | (not self.positive)
        errors[rows, atoms] = np.where(is_allowed, abs(gradients[rows, atoms] - wanted), np.inf)
        sizes = np.linalg.norm(self.signals, axis=1) + abs(codes) @ self.norms
        rounding = np.outer(EPSILON * sizes, self.norms)
        errors += rounding
        allowed = TOLERANCE * self.thresholds
        if not allowed.all():
            noise = (RIDGE_NOISE_EPSILONS if self.lambda2 else NOISE_EPSILONS) * rounding + TINY
            allowed = np.where(allowed > 0, allowed, noise)
        errors /= allowed
        return np.asarray(errors.max(axis=1, initial=0))


# It takes the problems, and None or codes to start from. It returns codes, and which are optimal.
Solver: TypeAlias = Callable[[ElasticNets, Array | None], tuple[Array, Array]]
