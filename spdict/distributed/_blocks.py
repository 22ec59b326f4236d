"""A Dask array as blocks of whole signals, and work sent to where they lie."""

from __future__ import annotations

import functools
import hashlib
import operator
from collections.abc import Callable, Iterable
from typing import Any

import dask
import dask.array
import distributed
import numpy as np

from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.types import Array
from spdict._learning import identity
from spdict._learning.batches import Purpose, generator
from spdict.distributed._sparse import for_coder, for_dask

FAN_IN = 8


def whole_columns(X: Any) -> Any:
    if not isinstance(X, dask.array.Array):
        raise TypeError(
            f"X must be a dask array, not {type(X).__name__}: see dask.array.from_array"
        )
    checks.require(X.ndim == 2, f"X must be a matrix, not of shape {X.shape}")
    checks.require(not np.isnan(X.shape).any(), "X has unknown sizes: call X.compute_chunk_sizes()")
    meta = np.empty((0, 0), X.dtype)
    if X.numblocks[0] > 1:
        X = X.map_blocks(for_dask, meta=meta).rechunk({0: -1, 1: "auto"})
    return X.map_blocks(for_coder, meta=meta)


def take(block: Any, columns: Array | slice) -> Array:
    return dense_columns(checks.signals("X", block), columns)


def _checked(block: Any) -> Any:
    signals = checks.signals("X", block)
    checks.finite("a block of X", signals)
    return signals


def _digest(block: Any) -> str:
    return identity.digest(checks.signals("X", block))


def _add(*parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(functools.reduce(operator.add, terms) for terms in zip(*parts, strict=True))


class Blocks:
    """On a cluster they are computed once and kept; Dask makes a lost one again from its graph."""

    def __init__(self, X: Any) -> None:
        X = whole_columns(X)
        self.stand_in = checks.training_signals(
            "X", np.broadcast_to(np.zeros((), X.dtype), X.shape)
        )
        X = X.map_blocks(_checked, meta=X._meta)
        # Without a cluster, memory may not hold X. An open Client need not be the chosen scheduler.
        scheduler = getattr(dask.base.get_scheduler(), "__self__", None)
        self.array = X.persist() if isinstance(scheduler, distributed.Client) else X
        self.widths = np.array(X.chunks[1])
        self._parts = self.array.to_delayed(optimize_graph=False).ravel()

    def call(self, function: Callable[..., Any], index: int, *arguments: Any) -> Any:
        return dask.delayed(function)(self._parts[index], *arguments)

    def description(self) -> object:
        """Describe all the signals for a checkpoint. Each block is hashed where it lies."""
        hashes = dask.compute(*(self.call(_digest, i) for i in range(len(self.widths))))
        return {
            "shape": list(self.stand_in.shape),
            "sha256": hashlib.sha256("".join(hashes).encode()).hexdigest(),
        }

    def sample(self, seed: int, count: int) -> Array:
        """Signals drawn at random from all the blocks."""
        ends = np.cumsum(self.widths)
        rng = generator(seed, Purpose.SAMPLE)
        columns = np.sort(rng.choice(ends[-1], min(count, ends[-1]), replace=False))
        groups = np.split(columns, np.searchsorted(columns, ends[:-1]))
        pieces = [
            self.call(take, index, group - (ends[index] - self.widths[index]))
            for index, group in enumerate(groups)
            if len(group)
        ]
        return np.asfortranarray(np.hstack(dask.compute(*pieces)))


def shared(value: object) -> Any:
    """One task for a value that many use, so that it travels once to each worker."""
    return dask.delayed(value, traverse=False)


def total(tasks: Iterable[Any]) -> tuple[Any, ...]:
    """Add up tuples on the workers, in a fixed order."""
    level = list(tasks)
    while len(level) > 1:
        starts = range(0, len(level), FAN_IN)
        level = [dask.delayed(_add)(*level[i : i + FAN_IN]) for i in starts]
    return tuple(level[0].compute())
