"""Samples in the form that the optimiser takes, and the fixed maps that give them that form."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from spdict._base.columns import dense_columns, selected
from spdict._base.types import Array, Signals
from spdict._learning.task.scaling import Scaling
from spdict._learning.task.targets import Task
from spdict._proximal.losses import Loss

# The signals, their labels or values, and perhaps one row of weights. Each has a column per sample.
Samples = tuple[Any, ...]


class Criterion(Protocol):
    """A loss that needs no gradient."""

    def value(self, Y: Array, P: Array) -> Array: ...


class Targets(NamedTuple):
    """What one predictor must fit. Each array has one column per sample."""

    values: Array
    weights: Array | None = None  # one row, with a mean of about 1
    offsets: Array | None = None  # the linear term, which is added to the predictions

    def total(self, predictions: Array) -> Array:
        return predictions if self.offsets is None else predictions + self.offsets

    def losses(self, loss: Criterion, predictions: Array) -> Array:
        losses = loss.value(self.values, self.total(predictions))
        return losses if self.weights is None else losses * self.weights[0]

    def slopes(self, loss: Loss, predictions: Array) -> Array:
        slopes = loss.gradient(self.values, self.total(predictions))
        return slopes if self.weights is None else slopes * self.weights

    def take(self, columns: Array) -> Targets:
        rest = (None if part is None else dense_columns(part, columns) for part in self[1:])
        return Targets(dense_columns(self.values, columns), *rest)


class Examples(NamedTuple):
    signals: Signals
    targets: list[Targets]  # one per predictor

    @property
    def size(self) -> int:
        return int(self.signals.shape[1])

    def take(self, columns: Array) -> Examples:
        return Examples(selected(self.signals, columns), [t.take(columns) for t in self.targets])

    def with_offsets(self, offsets: Array) -> Examples:
        pairs = zip(self.targets, np.split(offsets, len(self.targets)), strict=True)
        return Examples(self.signals, [part._replace(offsets=rows) for part, rows in pairs])

    @np.errstate(over="ignore", invalid="ignore")
    def losses(self, loss: Criterion, scores: list[Array]) -> Array:
        """Return the loss of each sample, as a mean over the predictors. NaN becomes infinity."""
        pairs = zip(self.targets, scores, strict=True)
        losses = np.mean([targets.losses(loss, rows) for targets, rows in pairs], axis=0)
        return np.where(np.isfinite(losses), losses, np.inf)


def times(weights: Array, features: Any) -> Array:
    """Return ``weights @ features``, in the precision of the dense or sparse features."""
    return np.asarray(features.T @ weights.T.astype(features.dtype, copy=False), float).T


class Preprocessing(NamedTuple):
    """The parts of an automatic model that training does not change. A plain model has none."""

    scaling: Scaling | None = None
    linear_scaling: Scaling | None = None
    linear: Array | None = None  # the weights of the linear term, with one row per output
    target_centre: Array | None = None  # one row per output, like the next
    target_scale: Array | None = None

    @classmethod
    def of(cls, arrays: dict[str, Array]) -> Preprocessing:
        def scaling(name: str) -> Scaling | None:
            if f"{name}.centre" not in arrays:
                return None
            centre, scale, limit, unit_norm = (arrays[f"{name}.{key}"] for key in Scaling._fields)
            return Scaling(centre, scale, limit, bool(unit_norm))

        rest = (arrays.get(name) for name in cls._fields[2:])
        return cls(scaling("scaling"), scaling("linear_scaling"), *rest)

    def to_arrays(self) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for name, value in self._asdict().items():
            if isinstance(value, Scaling):
                arrays |= {f"{name}.{key}": np.asarray(v) for key, v in value._asdict().items()}
            elif value is not None:
                arrays[name] = value
        return arrays

    def signals(self, X: Signals) -> Signals:
        return X if self.scaling is None else self.scaling(X)

    def linear_term(self, X: Signals) -> Array | None:
        if self.linear is None or self.linear_scaling is None:
            return None
        return times(self.linear, self.linear_scaling(X))

    def targets(self, task: Task, samples: Samples) -> list[Targets]:
        values = task.encode(samples[1])
        if self.target_centre is not None:
            values = [(values[0] - self.target_centre) / self.target_scale]
        return [Targets(rows, *samples[2:]) for rows in values]

    def examples(self, task: Task, samples: Samples) -> Examples:
        result = Examples(self.signals(samples[0]), self.targets(task, samples))
        offsets = self.linear_term(samples[0])
        return result if offsets is None else result.with_offsets(offsets)

    def in_target_units(self, rows: Array, is_position: bool) -> Array:
        """Undo the scaling of the outputs, which run along the first axis of `rows`."""
        if self.target_scale is None:
            return rows
        result = rows.reshape(len(self.target_scale), -1) * self.target_scale
        result = result + self.target_centre if is_position else result
        return np.asarray(result, rows.dtype).reshape(rows.shape)
