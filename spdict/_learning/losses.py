"""Losses of a prediction. Targets and predictions have a row an output and a column a sample."""

from __future__ import annotations

from typing import Protocol, runtime_checkable

import numpy as np

from spdict._types import Array


@runtime_checkable
class Loss(Protocol):
    """What `train_task_driven` needs of a loss that you supply."""

    def value(self, Y: Array, P: Array) -> Array:
        """The loss of each sample, of shape (n,), for targets Y and predictions P."""

    def gradient(self, Y: Array, P: Array) -> Array:
        """The gradient of each sample's loss in its prediction, shaped like P."""


def sigmoid(scores: Array) -> Array:
    return np.exp(-np.logaddexp(0, -scores))


def log_softmax(scores: Array) -> Array:
    shifted: Array = scores - scores.max(axis=0)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=0)))


class Square:
    def value(self, Y: Array, P: Array) -> Array:
        return np.asarray(np.square(P - Y).sum(axis=0) / 2)

    def gradient(self, Y: Array, P: Array) -> Array:
        return P - Y


class Logistic:
    """Targets are -1 or 1."""

    def value(self, Y: Array, P: Array) -> Array:
        return np.asarray(np.logaddexp(0, -Y * P).sum(axis=0))

    def gradient(self, Y: Array, P: Array) -> Array:
        return -Y * sigmoid(-Y * P)


class SmoothHinge:
    """Quadratic for margins from 0 to 1, and linear below. Targets are -1 or 1."""

    def value(self, Y: Array, P: Array) -> Array:
        shortfall = 1 - Y * P
        slope = np.clip(shortfall, 0, 1)
        return np.asarray((slope * (shortfall - slope / 2)).sum(axis=0))

    def gradient(self, Y: Array, P: Array) -> Array:
        return np.asarray(-Y * np.clip(1 - Y * P, 0, 1))


class Softmax:
    """Targets are one-hot."""

    def value(self, Y: Array, P: Array) -> Array:
        return np.asarray(-(Y * log_softmax(P)).sum(axis=0))

    def gradient(self, Y: Array, P: Array) -> Array:
        return np.exp(log_softmax(P)) - Y


LOSSES: dict[str, Loss] = {
    "square": Square(),
    "logistic": Logistic(),
    "hinge": SmoothHinge(),
    "multi-logistic": Softmax(),
}
