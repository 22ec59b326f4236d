"""A convolutional dictionary with the linear model on its codes: predictions, and a gradient step.

A signal is split into a smooth part and details, and the details are coded. The prediction is
W f + intercept, where f are the standardised features of `features.py`. Without pooling, a fixed
mixture of the channels of the smooth part is added. The gradient passes through the codes by one
linear solve on their support. After each step, every atom that is learned lies in the unit ball.

Here D is a matrix with one flattened atom per column, as the task-driven learner expects.

Reference: Mairal, Bach and Ponce, "Task-driven dictionary learning", 2012, algorithm 1.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spdict._base.types import Array, DType, Signals
from spdict._convolution import forms, operators, solver
from spdict._convolution.collection import Batch
from spdict._convolution.gradient import backward
from spdict._convolution.lowpass import split_lowpass
from spdict._convolution.task.features import Coded, Features, Local, Pool, Pooled, Standardisation
from spdict._convolution.task.samples import arrays_of
from spdict._kernels import kernels
from spdict._kernels.convolution.interface import Filters
from spdict._learning.task.examples import Targets
from spdict._learning.task.predictor import Predictor, ProjectedGradient
from spdict._learning.task.state import Parameters, Settings
from spdict._proximal.losses import Loss
from spdict._proximal.penalties import unit_ball

# The duality gap of the codes and the relative residual of the backward pass, during training.
# Their errors are far below the noise of a minibatch.
TRAINING_GAP, TRAINING_RESIDUAL = 1e-3, 1e-2
BLOCK_SAMPLES = 2**21  # Predictions take the signals in blocks of this size, to bound the memory.


class Architecture(NamedTuple):
    """The fixed parts of a model, as plain values that a file stores among the settings."""

    sides: list[int]  # of an atom: its width, or its height and width
    channels: int
    boundary: forms.BoundaryName
    pool: Pool
    lowpass: float | None
    crop: list[int] | None  # the height and the width of the crops in training
    dtype: str  # of the results
    scale: list[float] = []  # noqa: RUF012  (the divisor of each channel)
    centre: list[float] = []  # noqa: RUF012  (this and the next are the `Standardisation`)
    factor: list[float] = []  # noqa: RUF012
    mixing: list[list[float]] | None = None  # the fixed weights of the smooth part

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Architecture:
        return cls(**settings["architecture"])

    @property
    def standardisation(self) -> Standardisation:
        return Standardisation(np.array(self.centre), np.array(self.factor))

    def filters(self, D: Array) -> Filters:
        atoms = np.ascontiguousarray(D.T).reshape(-1, *(1, *self.sides)[-2:], self.channels)
        return Filters(atoms, len(self.sides), forms.BOUNDARIES[self.boundary])

    def split(self, signals: Any) -> tuple[Array, Batch]:
        """Return the smooth part and the details of the scaled signals."""
        arrays, smooth, details = arrays_of(signals), [], []
        for _, alike in itertools.groupby(arrays, np.shape):
            stack = np.moveaxis(np.array(list(alike)) / self.scale, 0, -1)
            parts = 0 * stack, stack
            if self.lowpass is not None:
                parts = split_lowpass(stack, self.lowpass, ndim=2)
            smooth.append(np.moveaxis(parts[0], -1, 0).ravel())
            details.append(np.moveaxis(parts[1], -1, 0).ravel())
        domain = operators.domain_of(np.array([a.shape[:2] for a in arrays]), self.channels)
        return np.concatenate(smooth), Batch(np.concatenate(details), domain)


def by_sample(columns: Array, outputs: int) -> Array:
    """Turn one column per crop into one column per sample. Pooled outputs stay as they are."""
    return columns.reshape(outputs, -1, order="F")


def by_signal(columns: Array, count: int) -> Array:
    """Undo `by_sample`, for this many signals."""
    return columns.reshape(-1, count, order="F")


class MeanOverSamples(NamedTuple):
    """The loss of a crop, which is the mean of a loss over its samples."""

    loss: Loss
    channels: int

    def value(self, Y: Array, P: Array) -> Array:
        values = self.loss.value(by_sample(Y, self.channels), by_sample(P, self.channels))
        return np.asarray(by_signal(values, Y.shape[1]).mean(axis=0))

    def gradient(self, Y: Array, P: Array) -> Array:
        slopes = self.loss.gradient(by_sample(Y, self.channels), by_sample(P, self.channels))
        return by_signal(slopes, Y.shape[1]) * (self.channels / len(Y))


def blocks_of(signals: Any) -> Iterator[Array]:
    ends = np.cumsum([array.size for array in arrays_of(signals)]) // BLOCK_SAMPLES
    if signals.size:
        yield from np.split(signals, np.flatnonzero(np.diff(ends)) + 1, axis=1)


@dataclass(frozen=True)
class ConvPredictor(Predictor):
    """Its signals are a row of `Signal` objects, and `coder` only holds the penalties."""

    architecture: Architecture = field(kw_only=True)
    gap: float = TRAINING_GAP
    residual: float = TRAINING_RESIDUAL

    @classmethod
    def of(cls, settings: Settings, threads: int) -> ConvPredictor:
        coder = Predictor.of(settings, threads).coder
        return cls(coder, False, threads, architecture=Architecture.of(settings))

    def optimiser(self, loss: Loss, nu: float, nu2: float, positive_atoms: bool) -> ConvGradient:
        return ConvGradient(self, loss, nu, nu2, positive_atoms)

    def prepared(self, signals: Any, dtype: DType) -> Any:
        return signals

    def largest_correlation(self, part: Parameters, signals: Signals) -> float:
        filters, (samples, domain) = (
            self.architecture.filters(part.D),
            self.architecture.split(signals)[1],
        )
        return solver.largest_correlation(
            samples, filters, domain, self.coder.positive, self.threads
        )

    def coded(self, D: Array, signals: Signals) -> Coded:
        coder, filters = self.coder, self.architecture.filters(D)
        smooth, details = self.architecture.split(signals)
        lasso = solver.ConvLasso.checked(coder.lambda1, coder.lambda2, coder.positive, D.shape[1])
        solution = lasso.solve(
            details.samples, filters, details.domain, None, self.gap, None, self.threads
        )
        if self.gap < TRAINING_GAP:  # A step tolerates a rough code, but a prediction does not.
            solution.warn_unless_within(self.gap)
        return Coded(smooth, details, filters, solution.codes, 1 if coder.positive else 2)

    def has_codes(self, part: Parameters, signals: Signals) -> bool:
        return any(self.coded(part.D, some).codes.values.size for some in (signals[:, :3], signals))

    def features(self, D: Array, signals: Signals) -> Features:
        coded, pool = self.coded(D, signals), self.architecture.pool
        return Local(coded, self.threads) if pool is None else Pooled(coded, pool, self.threads)

    def smooth_term(self, features: Features) -> Array | float:
        mixing = self.architecture.mixing
        return 0.0 if mixing is None else mixing @ features.direct[: self.architecture.channels]

    def outputs(self, part: Parameters, features: Features) -> Array:
        """Return the predictions, with one column per signal or, without pooling, per sample."""
        outputs = self.architecture.standardisation.outputs(features, part.W)
        return np.asarray(outputs + part.intercept[:, None] + self.smooth_term(features))

    def all_outputs(self, part: Parameters, signals: Signals) -> Array:
        blocks = (self.outputs(part, self.features(part.D, some)) for some in blocks_of(signals))
        return np.hstack([np.empty((len(part.W), 0)), *blocks])

    def scores(
        self, parameters: list[Parameters], signals: Signals, dictionaries: object = None
    ) -> list[Array]:
        return [by_signal(self.all_outputs(part, signals), signals.shape[1]) for part in parameters]


@dataclass(frozen=True)
class ConvGradient(ProjectedGradient):
    predictor: ConvPredictor

    def _atom_gradient(self, W: Array, features: Features, slopes: Array) -> Array:
        predictor, (_, details, filters, codes, _) = self.predictor, features.coded
        weights = predictor.architecture.standardisation.unfolded(W)[0]
        in_codes = np.sign(codes.values) * features.size_gradient(weights, slopes)
        options = predictor.coder.lambda2, predictor.residual, predictor.threads
        gradients = backward(details.samples, filters, details.domain, codes, in_codes, *options)
        return gradients.atoms.reshape(len(filters.atoms), -1).T

    @np.errstate(over="ignore", invalid="ignore")  # divergence shows in the loss
    def step(
        self,
        part: Parameters,
        signals: Signals,
        targets: Targets,
        unlabelled: Signals | None,
        mu: float,
        rates: Mapping[str, float],
    ) -> tuple[Parameters, float]:
        predictor, count, (D, W, intercept, _) = self.predictor, signals.shape[1], part
        features = predictor.features(D, signals)
        predictions = by_signal(predictor.outputs(part, features), count)
        loss = float(targets.losses(self.loss, predictions).mean())
        slopes = by_sample(targets.slopes(self.loss, predictions), len(W)) / count
        if not np.isfinite(slopes).all():
            return part, math.inf
        if "D" in rates:
            D = np.asfortranarray(D - rates["D"] * self._atom_gradient(W, features, slopes))
            kernels(D.dtype).project_atoms(D, unit_ball(self.positive_atoms), predictor.threads)
        if "W" in rates:
            gradient = predictor.architecture.standardisation.gradient(features, slopes)
            W = np.asfortranarray(W - rates["W"] * (gradient + self.nu * W))
        if "intercept" in rates:
            intercept = intercept - rates["intercept"] * slopes.sum(axis=1)
        is_finite = math.isfinite(D.sum() + W.sum() + intercept.sum())
        return (Parameters(D, W, intercept), loss) if is_finite else (part, math.inf)
