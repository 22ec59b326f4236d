"""The checked options of a task-driven run. None asks for a value that suits the data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from spdict._base.types import Array, DType
from spdict._learning.task.factors import Factorisation
from spdict._proximal.losses import Loss

Schedule: TypeAlias = Callable[[int], float]
ClassWeight: TypeAlias = Literal["balanced"] | Mapping[Any, float]


@dataclass(frozen=True)
class Options:
    loss_name: str
    loss: Loss
    dtype: DType
    atom_count: int  # as given, or else the default of the plain model
    has_atom_count: bool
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
    positive_codes: bool | None
    positive_atoms: bool
    classes: Array | None
    class_weight: ClassWeight | None
    flat: bool  # predictions are a vector
    mu: float | tuple[float, ...] | Schedule | None
    rho: dict[str, float] | None
    t0: float | None
    average: bool | None
    patience: int | None
    threads: int
    verbose: bool
    factorisation: Factorisation | None = None  # if D holds the factors of a Kronecker dictionary

    @property
    def is_automatic(self) -> bool:
        """lambda1, D and W are in the units of X, so giving any of them rules out a scaling."""
        return self.lambda1 is None and self.D is None and self.W is None
