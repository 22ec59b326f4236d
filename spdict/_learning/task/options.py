"""The checked options of a task-driven run. None asks for a value that suits the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from spdict._base.types import Array, DType
from spdict._proximal.losses import Loss

Schedule: TypeAlias = Callable[[int], float]


@dataclass(frozen=True)
class Options:
    loss_name: str
    loss: Loss
    dtype: DType
    atom_count: int
    lambda1: float | None
    lambda2: float | None
    nu: float | None
    nu2: float | None
    D: Array | None
    W: Array | None
    Z: Array | int | None
    learn: tuple[str, ...]  # with "intercept", if there is one and W is learned
    bilinear: bool
    intercept: bool
    positive_codes: bool
    positive_atoms: bool
    classes: Array | None
    flat: bool  # predictions are a vector
    mu: float | tuple[float, ...] | Schedule | None
    rho: dict[str, float] | None
    t0: float | None
    average: bool | None
    patience: int | None
    threads: int
    verbose: bool
