"""The way from a batch of the user's signals to the problem that a learner solves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.types import Array, DType
from spdict._coding.coders import Coder
from spdict._learning.fit import Problem
from spdict._learning.outliers import Limiter, Tally

Batch: TypeAlias = tuple[Array, ...]  # the signals, then any other matrix with a column per signal


@dataclass(frozen=True)
class Preparation:
    """Converts, centres and limits the signals. It can be sent to other processes."""

    coder: Coder
    dtype: DType
    centre: bool = False
    limiter: Limiter | None = None  # None if extreme signals keep their weight

    def __call__(self, batch: Sequence[Any], threads: int, tally: Tally | None = None) -> Problem:
        """`batch` holds the signals and perhaps their mask. Hidden entries become zero."""
        signals, mask = batch[0], batch[1] if len(batch) > 1 else None
        if (
            mask is not None or self.centre
        ):  # with either, sparse signals cost as much as dense ones
            signals = dense_columns(signals, slice(None))
        signals = signals if mask is None else np.where(mask, signals, 0)
        signals = checks.column_major(signals, self.dtype)
        if self.centre:
            counts = len(signals) if mask is None else np.maximum(np.count_nonzero(mask, axis=0), 1)
            means = (signals.sum(axis=0) / counts).astype(signals.dtype)
            signals = np.asfortranarray(signals - (means if mask is None else means * mask))
        problem = Problem(
            signals, self.coder if mask is None else self.coder.under_mask(mask), mask
        )
        return problem if self.limiter is None else self.limiter.apply(problem, threads, tally)[0]
