"""The state of task-driven training, and the names under which files store it."""

from __future__ import annotations

from typing import Any, NamedTuple, NotRequired, TypedDict, cast

import numpy as np

from spdict._base.types import Array
from spdict._learning.storage import Progress


class Parameters(NamedTuple):
    """One dictionary, and the linear model on its codes. The matrices are column-major."""

    D: Array
    W: Array = np.empty((0, 0))  # a bilinear W has m rows per output
    intercept: Array = np.empty(0)
    Z: Array | None = None


class Settings(TypedDict):
    """The values that stay fixed during a run. Most are options of `train_task_driven`."""

    loss: str
    outputs: int  # per predictor
    flat: bool  # whether a single output is returned as a vector
    bilinear: bool
    intercept: bool
    posAlpha: bool
    posD: bool
    lambda1: float
    lambda2: float
    constant: NotRequired[float | None]  # an automatic model appends it to each signal
    factors: NotRequired[list[list[int]]]  # the shapes of the factors of a Kronecker dictionary
    nu: float
    nu2: float
    mu: float | None  # None for a schedule
    rho: dict[str, float]
    t0: float
    average: NotRequired[bool]
    class_weight: NotRequired[str | list[float] | None]
    seed: int
    constant_loss: float  # the loss of a prediction that ignores the signal
    loss_unit: float
    start_loss: NotRequired[float]
    # By how many standard errors the trials beat a constant prediction on held-out data
    significance: NotRequired[float | None]


def settings_of(progress: Progress) -> Settings:
    return cast(Settings, progress.settings)


_PREFIXES = {"iterate": "", "mean": "mean.", "fallback": "sound.", "best": "best."}
_NUMBERS = {"best_score": "best.score", "checks_since_best": "best.checks", "backoff": "backoff"}


class TrainingState(NamedTuple):
    """Each list of parameters has one entry per predictor, or is empty if it is not kept."""

    iterate: list[Parameters]
    mean: list[Parameters] = []  # noqa: RUF012  (the running mean of the iterates)
    fallback: list[Parameters] = []  # noqa: RUF012  (where to return if a step does harm)
    best: list[Parameters] = []  # noqa: RUF012  (the best on the validation data)
    best_score: list[float] | None = None
    checks_since_best: int | None = None
    backoff: float | None = None  # the factor by which the automatic steps have been lowered
    classes: Array | None = None

    @property
    def latest(self) -> list[Parameters]:
        return self.mean or self.iterate

    @property
    def result(self) -> list[Parameters]:
        """The parameters that the user gets."""
        return self.best or self.latest

    @classmethod
    def of(cls, arrays: dict[str, Array]) -> TrainingState:
        def parameters(prefix: str) -> list[Parameters]:
            parts: list[Parameters] = []
            while f"{prefix}D.{len(parts)}" in arrays:
                keys = (f"{prefix}{name}.{len(parts)}" for name in Parameters._fields)
                parts.append(Parameters(*(arrays[key] for key in keys if key in arrays)))
            return parts

        lists: dict[str, Any] = {field: parameters(prefix) for field, prefix in _PREFIXES.items()}
        numbers = {field: arrays[key].tolist() for field, key in _NUMBERS.items() if key in arrays}
        return cls(**lists, **numbers, classes=arrays.get("classes"))

    def to_arrays(self) -> dict[str, Array]:
        arrays = {
            f"{prefix}{name}.{i}": array
            for field, prefix in _PREFIXES.items()
            for i, part in enumerate(getattr(self, field))
            for name, array in zip(Parameters._fields, part, strict=True)
            if array is not None
        }
        for field, key in (_NUMBERS | {"classes": "classes"}).items():
            if (value := getattr(self, field)) is not None:
                arrays[key] = np.asarray(value)
        return arrays
