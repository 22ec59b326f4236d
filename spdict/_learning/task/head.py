"""The W and intercept that are optimal for fixed codes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from spdict._backend.codes import Codes, product
from spdict._base import checks
from spdict._base.types import Array
from spdict._learning.task.predictor import Predictor
from spdict._learning.task.state import Parameters
from spdict._proximal.losses import Loss

DIVERGED = 1e4  # this many loss units above a constant prediction, a model does not recover
LEAST_RIDGE = 1e-9  # relative to the mean energy per atom; it keeps the preconditioner invertible
SOLVER_LIMITS = {"maxiter": 300, "gtol": 1e-6, "ftol": 1e-11}  # in the units of the loss


class Units(NamedTuple):
    """The natural sizes of a task, from which every default and step is derived."""

    constant: Array  # a prediction that ignores the signal
    constant_loss: float
    prediction: float
    loss: float

    @classmethod
    def of(
        cls, loss: Loss, targets: Array, outputs: int, has_classes: bool, centred: bool
    ) -> Units:
        constants = [np.zeros((outputs, 1))]
        spread = 1.0
        if not has_classes:
            middle = targets.mean(axis=1, keepdims=True) * centred
            spread = _root_mean_square(targets - middle) or _root_mean_square(targets) or 1.0
            constants += [middle] if len(middle) == outputs else []
        shape = outputs, targets.shape[1]
        values = [loss.value(targets, np.full(shape, constant)) for constant in constants]
        best = int(np.argmin(np.nan_to_num([np.mean(value) for value in values], nan=np.inf)))
        slopes = loss.gradient(targets, np.full(shape, constants[best]))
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
        return cls(constants[best].ravel(), float(values[best].mean()), spread, size)

    @property
    def curvature(self) -> float:
        return self.loss / self.prediction**2


def has_diverged(loss: float, constant_loss: float, loss_unit: float) -> bool:
    return not loss < constant_loss + DIVERGED * loss_unit


def _root_mean_square(matrix: Array) -> float:
    return float(np.sqrt(np.square(matrix).sum(axis=0).mean()))


class HeadFit:
    """L-BFGS on whitened codes, which takes one or two steps for the square loss."""

    def __init__(
        self, predictor: Predictor, signals: Array, codes: Codes, with_intercept: bool
    ) -> None:
        self.predictor = predictor
        self.codes = codes.with_values(codes.values.astype(float))
        self.by_atom = self.codes.transposed()
        self.signals = np.asfortranarray(signals if predictor.bilinear else signals[:0], float)
        self.gain = (
            _root_mean_square(self.signals) / len(signals) ** 0.5 if predictor.bilinear else 1
        )
        self.with_intercept = with_intercept
        p, count = codes.height, codes.width
        self.moments = np.pad(self.codes.outer(self.by_atom, self.gain**2 / count), (0, 1))
        self.moments[p, p] = 1
        if with_intercept and not predictor.bilinear:
            means = self.by_atom.column_sums(self.by_atom.values) / count
            self.moments[p, :p] = self.moments[:p, p] = means

    def solve(self, loss: Loss, targets: Array, units: Units, nu: float) -> tuple[Array, Array]:
        from scipy.optimize import minimize  # slow to import

        p, count, outputs = self.codes.height, self.codes.width, len(units.constant)
        rows = outputs * len(self.signals) if self.predictor.bilinear else outputs
        stride = rows // outputs  # the intercepts sit in one more column, on the first row of each
        least = LEAST_RIDGE * self.moments[:p, :p].trace() / p
        ridge = np.append(np.full(p, nu / units.curvature + least + np.finfo(float).tiny), 0)
        root = scipy.linalg.cholesky(self.moments + np.diag(ridge)) / units.prediction

        def parameters_at(x: Array) -> Parameters:
            change = scipy.linalg.solve_triangular(root, x.reshape(p + 1, rows), check_finite=False)
            shift = change[p, ::stride] * self.with_intercept
            return Parameters(np.empty(0), np.asfortranarray(change[:p].T), units.constant + shift)

        def objective(x: Array) -> tuple[float, Array]:
            parameters = parameters_at(x)
            weights = parameters.W
            predictions = self.predictor.predictions(parameters, self.signals, self.codes)
            slopes = loss.gradient(targets, predictions) / count
            spread = self.predictor.product_gradient(slopes, self.signals)
            gradient = np.zeros((p + 1, rows))
            gradient[:p] = product(
                spread, self.by_atom, self.predictor.threads, base=nu * weights
            ).T
            gradient[p, ::stride] = slopes.sum(axis=1) * self.with_intercept
            gradient = scipy.linalg.solve_triangular(root, gradient, trans="T", check_finite=False)
            value = loss.value(targets, predictions).mean() + nu / 2 * np.square(weights).sum()
            return (value - units.constant_loss) / units.loss, gradient.ravel() / units.loss

        start = np.zeros((p + 1) * rows)
        best = minimize(objective, start, jac=True, method="L-BFGS-B", options=SOLVER_LIMITS)  # type: ignore[call-overload]
        return parameters_at(best.x)[1:3]
