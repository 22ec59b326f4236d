"""From the user's labels or values to the targets of each predictor, and back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from spdict._backend.threads import user_code
from spdict._base import arrays, checks
from spdict._base.types import Array
from spdict._proximal.losses import LOSSES, Loss

CLASSIFICATION = ("logistic", "hinge", "multi-logistic")
CUSTOM = "custom"

LossName: TypeAlias = Literal["square", "logistic", "hinge", "multi-logistic"]


class UserLoss:
    """The user's loss, which runs without our limit on the threads of BLAS."""

    def __init__(self, loss: Loss) -> None:
        self._loss = loss
        if hasattr(loss, "outputs"):
            self.outputs = loss.outputs

    def value(self, Y: Array, P: Array) -> Array:
        with user_code():
            return self._loss.value(Y, P)

    def gradient(self, Y: Array, P: Array) -> Array:
        with user_code():
            return self._loss.gradient(Y, P)


def checked_loss(loss: object) -> tuple[str, Loss]:
    if isinstance(loss, Loss):
        return CUSTOM, UserLoss(loss)
    name = checks.choice("loss (unless it has the methods value and gradient)", loss, LOSSES)
    return name, LOSSES[name]


def checked_labels(name: str, value: object) -> Array:
    """A vector of numbers or of text."""
    labels = arrays.unwrapped(name, value)
    if labels.dtype.kind in "OT":
        items = labels.ravel().tolist()
        labels = np.array(items).reshape(labels.shape)
        checks.require(
            labels.dtype != object and labels.ravel().tolist() == items,
            f"the labels in {name} must be all numbers or all text, with none missing",
        )
    if labels.dtype.kind not in "SU":
        labels = checks.real_array(name, labels)
    checks.require(
        labels.squeeze().ndim <= 1,
        f"{name} must be a vector of labels, not of shape {labels.shape}",
    )
    checks.finite(name, labels.ravel())
    return np.ravel(labels)


def checked_targets(
    name: str, value: Any, count: int, loss_name: str, rows: int | None = None
) -> Array:
    """A column for each of `count` signals: one row of labels, or a row for each output.

    `rows` is the length of the signals, by which a transposed X is recognised.
    """
    given = arrays.unwrapped(name, value)
    if loss_name in CLASSIFICATION:
        targets = checked_labels(name, given)[None]
    else:
        targets = checks.real_array(name, given)
        if targets.ndim == 1 or targets.shape == (count, 1):
            targets = targets.reshape(1, -1)
        checks.require(targets.ndim == 2 and len(targets), f"{name} must be a vector or a matrix")
        checks.finite(name, targets)
    if targets.shape[1] != count:
        hint = ""
        if len(targets) == count > 1:
            hint = checks.transposition_hint("Y")
        elif rows in (targets.shape[1], targets.size):
            hint = checks.transposition_hint("X")
        elif rows == len(targets) > 1:
            hint = checks.transposition_hint("X", "Y")
        raise ValueError(
            f"{name} must have a column or a label for each of the {count} signals,"
            f" not shape {given.shape}{hint}"
        )
    return targets


@dataclass(frozen=True)
class Task:
    loss_name: str
    outputs: int  # of each predictor
    classes: Array | None = None  # sorted

    @classmethod
    def of_classes(cls, loss_name: str, labels: Array) -> Task:
        classes = np.unique(labels)
        checks.require(len(classes) > 1, "Y has only one class (for a stream, give classes)")
        checks.require(
            classes.dtype.kind != "f" or len(classes) < 20 or np.all(classes % 1 == 0),
            f"Y holds {len(classes)} different fractions: to predict a value, use loss='square'",
        )
        return cls(loss_name, len(classes) if loss_name == "multi-logistic" else 1, classes)

    @property
    def predictors(self) -> int:
        """One, or one for each class against all the others."""
        if self.classes is None or self.outputs > 1 or len(self.classes) == 2:
            return 1
        return len(self.classes)

    def encode(self, targets: Array) -> list[Array]:
        if self.classes is None:
            return [targets.astype(float)]
        matches = self.classes[:, None] == targets
        if not (known := matches.any(axis=0)).all():
            raise ValueError(
                f"the label {targets[0, ~known][0].item()!r} is not among the classes"
                f" {self.classes.tolist()} (for a stream, give classes)"
            )
        if self.outputs > 1:
            return [matches.astype(float, order="F")]
        return list(np.where(matches, 1.0, -1.0)[-self.predictors :, None])

    def labels(self, scores: Array) -> Array:
        assert self.classes is not None
        chosen: Array = (scores[0] > 0).astype(int) if len(scores) == 1 else scores.argmax(axis=0)
        return self.classes[chosen]
