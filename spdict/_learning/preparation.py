"""The way from a batch of the user's signals to the problem that a learner solves."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from spdict._base import checks
from spdict._base.columns import dense_columns, is_sparse, observed_entries, stays_sparse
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

    def makes_dense(self, batch: Sequence[Any]) -> bool:
        """Tell whether the signals are sparse, but must be dense to be centred or filled in."""
        return is_sparse(batch[0]) and (not stays_sparse(batch[1]) if batch[1:] else self.centre)

    def blocks(self, batch: Sequence[Any]) -> list[Sequence[Any]]:
        """Divide a batch into nearly equal blocks, whose prepared copies take little memory."""
        count = len(checks.column_blocks(batch[0].shape))
        if count == 1 or not (isinstance(batch[0], np.ndarray) or self.makes_dense(batch)):
            return [batch]
        ends = np.arange(count + 1) * batch[0].shape[1] // count
        return [[part[:, start:end] for part in batch] for start, end in itertools.pairwise(ends)]

    def __call__(self, batch: Sequence[Any], threads: int, tally: Tally | None = None) -> Problem:
        """`batch` holds the signals and perhaps their mask. Hidden entries become zero."""
        if self.makes_dense(batch):
            batch = [dense_columns(part, slice(None)) for part in batch]
        signals, mask = batch[0], batch[1] if len(batch) > 1 else None
        if is_sparse(mask):
            signals, mask = observed_entries(signals, mask, self.dtype)
        elif mask is not None:
            signals = np.where(mask, signals, 0)
        signals = checks.column_major(signals, self.dtype)
        if self.centre and is_sparse(mask):
            sizes = np.diff(mask.indptr)
            signals.data -= np.repeat(signals.sum(axis=0) / np.maximum(sizes, 1), sizes)
        elif self.centre:
            counts = len(signals) if mask is None else np.maximum(np.count_nonzero(mask, axis=0), 1)
            means = (signals.sum(axis=0) / counts).astype(signals.dtype)
            signals = np.asfortranarray(signals - (means if mask is None else means * mask))
        problem = Problem(
            signals, self.coder if mask is None else self.coder.under_mask(mask), mask
        )
        return problem if self.limiter is None else self.limiter.apply(problem, threads, tally)[0]
