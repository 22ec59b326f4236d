"""Losses of a prediction. Targets and predictions have one row per output and one column
per sample."""

from __future__ import annotations

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from spdict._base.constants.proximal import LossKind
from spdict._base.types import Array
from spdict._kernels import proximal_kernels


@runtime_checkable
class Loss(Protocol):
    """The interface of a loss that you supply to `train_task_driven`.

    Any object with these two methods is a loss. It does not need to inherit from this class.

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
        """Return the loss of each sample.

        Parameters
        ----------
        Y : array of shape (n_outputs, n)
            The targets, with one column per sample.
        P : array of shape (n_outputs, n)
            The predictions, with one column per sample.

        Returns
        -------
        array of shape (n,)
            One value per sample.
        """

    def gradient(self, Y: Array, P: Array) -> Array:
        """Return the gradient of each sample's loss with respect to its prediction.

        Parameters
        ----------
        Y : array of shape (n_outputs, n)
            The targets, with one column per sample.
        P : array of shape (n_outputs, n)
            The predictions, with one column per sample.

        Returns
        -------
        array of shape (n_outputs, n)
            One gradient per column.
        """


def _for_kernel(Y: Array, P: Array) -> tuple[Array, Array]:
    return np.asfortranarray(Y, float), np.asfortranarray(P, float)


class Compiled(NamedTuple):
    """A loss that the kernels compute."""

    kind: LossKind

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
    "square": Compiled(LossKind.SQUARE),
    "logistic": Compiled(LossKind.LOGISTIC),
    "hinge": SmoothHinge(),
    "multi-logistic": Compiled(LossKind.SOFTMAX),
}
