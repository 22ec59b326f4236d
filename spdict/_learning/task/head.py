"""The weights and intercept that are optimal for fixed features.

The problem is to minimise mean(loss(y, W f + intercept)) + nu/2 |W|^2, where the features f are
sparse codes or scaled signals. The method is L-BFGS on whitened features, which takes one or two
steps for the square loss.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from spdict._backend.codes import Codes, product
from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.types import Array, Signals
from spdict._learning.task.examples import Criterion, Targets, times
from spdict._learning.task.predictor import Predictor
from spdict._learning.task.sparse_batches import working_form
from spdict._proximal.losses import Loss

DIVERGED = 1e4  # this many loss units above a constant prediction, a model does not recover
LEAST_RIDGE = 1e-9  # relative to the mean energy per feature; it keeps the whitening invertible
MOST_WHITENED = 1000  # with more features, whitening costs more than the iterations that it saves
MOST_WHITENED_ATOMS = 2048  # the same for codes, whose products are cheaper to sum
# Limits for L-BFGS, in the units of the loss. The rough ones are enough to compare candidates.
EXACT = {"maxiter": 300, "gtol": 1e-6, "ftol": 1e-11}
ROUGH = {"maxiter": 40, "gtol": 1e-5, "ftol": 1e-4}


class Units(NamedTuple):
    """The natural sizes of a task, from which every default and step is derived."""

    constant: Array  # a prediction that ignores the signal
    constant_loss: float
    prediction: float
    loss: float

    @classmethod
    def of(
        cls, loss: Loss, targets: Targets, outputs: int, has_classes: bool, centred: bool
    ) -> Units:
        constants, spread, Y = [np.zeros((outputs, 1))], 1.0, targets.values
        if not has_classes:
            middle = Y.mean(axis=1, keepdims=True) * centred
            spread = _root_mean_square(Y - middle) or _root_mean_square(Y) or 1.0
            constants += [middle] if len(middle) == outputs else []
        shape = outputs, Y.shape[1]
        values = [loss.value(Y, np.full(shape, constant)) for constant in constants]
        best = int(np.argmin(np.nan_to_num([np.mean(value) for value in values], nan=np.inf)))
        slopes = loss.gradient(Y, np.full(shape, constants[best]))
        checks.require(
            np.shape(values[best]) == shape[1:] and np.shape(slopes) == shape,
            f"loss.value must return shape {shape[1:]} and loss.gradient {shape},"
            f" not {np.shape(values[best])} and {np.shape(slopes)}",
        )
        checks.require(
            np.isfinite(values[best]).all() and np.isfinite(slopes).all(),
            "the loss is not finite for a constant prediction",
        )
        size = spread if has_classes else spread * (_root_mean_square(slopes) or spread)
        constant_loss = targets.losses(loss, np.full(shape, constants[best])).mean()
        return cls(constants[best].ravel(), float(constant_loss), spread, size)

    @property
    def curvature(self) -> float:
        return self.loss / self.prediction**2


def has_diverged(loss: float, constant_loss: float, loss_unit: float) -> bool:
    return not loss < constant_loss + DIVERGED * loss_unit


def _root_mean_square(matrix: Signals) -> float:
    return float(np.sqrt((matrix**2).sum(axis=0).mean()))


class Design(NamedTuple):
    """The linear map from W to the predictions for some samples."""

    forward: Callable[[Array], Array]
    adjoint: Callable[[Array], Array]
    moments: Array  # the mean of f f^T, or only its diagonal
    means: Array  # the mean of f
    rows_per_output: int = 1  # of W

    @classmethod
    def of_codes(cls, predictor: Predictor, signals: Signals, codes: Codes) -> Design:
        codes = codes.astype(checks.FLOAT64)
        by_atom, count = codes.transposed(), codes.width
        means = by_atom.column_sums(by_atom.values) / count
        factors: Signals = np.empty((0, count))
        energy = 1.0
        if predictor.bilinear:
            factors = working_form(signals, checks.FLOAT64)
            means, energy = 0 * means, _root_mean_square(factors) ** 2 / factors.shape[0]
        if codes.height > MOST_WHITENED_ATOMS:
            moments = by_atom.column_sums(by_atom.values**2) * (energy / count)
        else:
            moments = codes.outer(by_atom, energy / count)
        return cls(
            lambda W: predictor.products(W, factors, codes),
            lambda G: product(predictor.product_gradient(G, factors), by_atom, predictor.threads),
            moments,
            means,
            factors.shape[0] or 1,
        )

    @classmethod
    def of_features(cls, features: Signals) -> Design:
        rows, count = features.shape
        if rows > MOST_WHITENED:
            moments = (features**2).sum(axis=1, dtype=float)
        else:
            precise: Any = features.astype(float, copy=False)
            moments = dense_columns(precise @ precise.T, slice(None))
        return cls(
            lambda W: times(W, features),
            lambda G: times(G, features.T),
            moments / count,
            features.sum(axis=1, dtype=float) / count,
        )

    @property
    def energies(self) -> Array:
        return self.moments.diagonal() if self.moments.ndim == 2 else self.moments

    @property
    def largest_moment(self) -> float:
        """The largest eigenvalue of the moments, or an upper bound from their diagonal."""
        if self.moments.ndim == 1:
            return float(self.moments.sum())
        return float(np.linalg.eigvalsh(self.moments)[-1])

    def whitening(self, ridge: float, with_intercept: bool) -> Callable[..., Array]:
        """Return the solver for a square root of the Hessian. The intercept is its last unknown."""
        p = len(self.means)
        ridge += LEAST_RIDGE * self.energies.sum() / max(p, 1) + np.finfo(float).tiny
        if self.moments.ndim == 1:
            roots = np.sqrt(np.append(self.moments + ridge, 1))[:, None]
            return lambda x, trans="N": x / roots
        hessian = np.pad(self.moments + ridge * np.eye(p), (0, 1))
        hessian[p] = hessian[:, p] = np.append(self.means * with_intercept, 1)
        root = scipy.linalg.cholesky(hessian, check_finite=False)
        return functools.partial(scipy.linalg.solve_triangular, root, check_finite=False)


class HeadProblem(NamedTuple):
    loss: Loss
    units: Units
    with_intercept: bool
    criterion: Criterion  # by which held-out samples are scored

    @np.errstate(over="ignore", invalid="ignore")  # the line search steps back from an overflow
    def solve(
        self, design: Design, targets: Targets, nu: float, limits: dict[str, float]
    ) -> tuple[Array, Array]:
        """Return W and the intercept."""
        from scipy.optimize import minimize  # slow to import

        loss, units, with_intercept, _ = self
        p, count, stride = len(design.means), targets.values.shape[1], design.rows_per_output
        rows = len(units.constant) * stride
        whiten = design.whitening(nu / units.curvature, with_intercept)

        def head_at(x: Array) -> tuple[Array, Array]:
            change = whiten(x.reshape(p + 1, rows)) * units.prediction
            shift = change[p, ::stride] * with_intercept  # on the first row of each output
            return np.asfortranarray(change[:p].T), units.constant + shift

        def objective(x: Array) -> tuple[float, Array]:
            W, intercept = head_at(x)
            predictions = design.forward(W) + intercept[:, None]
            slopes = targets.slopes(loss, predictions) / count
            gradient = np.zeros((p + 1, rows))
            gradient[:p] = (design.adjoint(slopes) + nu * W).T
            gradient[p, ::stride] = slopes.sum(axis=1) * with_intercept
            value = targets.losses(loss, predictions).mean() + nu / 2 * np.square(W).sum()
            gradient = whiten(gradient, trans="T").ravel() * units.prediction
            return (value - units.constant_loss) / units.loss, gradient / units.loss

        start = np.zeros((p + 1) * rows)
        return head_at(minimize(objective, start, jac=True, method="L-BFGS-B", options=limits).x)  # type: ignore[call-overload]
