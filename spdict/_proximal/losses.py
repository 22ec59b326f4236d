"""Losses of a prediction. Targets and predictions have a row an output and a column a sample."""

from __future__ import annotations

import enum
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from spdict._base.types import Array
from spdict._kernels import proximal_kernels


@runtime_checkable
class Loss(Protocol):
    """What `train_task_driven` needs of a loss that you supply.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> class LogCosh:
    ...     def value(self, Y, P):
    ...         return np.logaddexp(P - Y, Y - P).sum(axis=0)
    ...
    ...     def gradient(self, Y, P):
    ...         return np.tanh(P - Y)
    >>> isinstance(LogCosh(), spdict.Loss)
    True
    """

    def value(self, Y: Array, P: Array) -> Array:
        """The loss of each sample, of shape (n,), for targets Y and predictions P."""

    def gradient(self, Y: Array, P: Array) -> Array:
        """The gradient of each sample's loss in its prediction, shaped like P."""


class Kind(enum.IntEnum):
    """The losses of loss_terms.pxd."""

    SQUARE = 0
    LOGISTIC = 1
    SOFTMAX = 2
    POISSON = 3


def _for_kernel(Y: Array, P: Array) -> tuple[Array, Array]:
    return np.asfortranarray(Y, float), np.asfortranarray(P, float)


class Compiled(NamedTuple):
    kind: Kind

    def value(self, Y: Array, P: Array) -> Array:
        return proximal_kernels().loss_values(self.kind, *_for_kernel(Y, P))

    def gradient(self, Y: Array, P: Array) -> Array:
        return proximal_kernels().loss_slopes(self.kind, *_for_kernel(Y, P))


class SmoothHinge:
    """Quadratic for margins from 0 to 1, and linear below. Targets are -1 or 1."""

    def value(self, Y: Array, P: Array) -> Array:
        shortfall = 1 - Y * P
        slope = np.clip(shortfall, 0, 1)
        return np.asarray((slope * (shortfall - slope / 2)).sum(axis=0))

    def gradient(self, Y: Array, P: Array) -> Array:
        return np.asarray(-Y * np.clip(1 - Y * P, 0, 1))


LOSSES: dict[str, Loss] = {
    "square": Compiled(Kind.SQUARE),
    "logistic": Compiled(Kind.LOGISTIC),
    "hinge": SmoothHinge(),
    "multi-logistic": Compiled(Kind.SOFTMAX),
}
