"""Online dictionary learning, with each minibatch drawn from several blocks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import spdict
from spdict._base import checks
from spdict._base.types import Array
from spdict._learning.batches import Batch, Purpose, Remote, generator
from spdict.distributed._blocks import Blocks, shared, take, total

BATCH_SIZE = 4096
BLOCKS_PER_STEP = 8


def _on_columns(block: Any, function: Callable[[Batch], Any], columns: Array) -> Any:
    return function((take(block, columns),))


class _Batches(Remote):
    def __init__(self, blocks: Blocks, size: int, blocks_a_step: int) -> None:
        self.blocks = blocks
        self.parts = (blocks.stand_in,)
        self.size = min(size, int(blocks.widths.sum()))
        self.batches_per_epoch = -(-int(blocks.widths.sum()) // self.size)
        self.blocks_a_step = blocks_a_step

    def description(self) -> object:
        return {"blocks_a_step": self.blocks_a_step, "blocks": self.blocks.description()}

    def format_1_identity(self) -> object:
        return self.blocks.sample(0, 1000), self.blocks.widths, self.blocks_a_step

    def sample(self, seed: int, count: int) -> Batch:
        return (self.blocks.sample(seed, count),)

    def total(self, function: Callable[[Batch], Any], seed: int, number: int) -> tuple[Any, ...]:
        """Blocks take turns, in a random order, and each gives a share that follows its width."""
        widths = self.blocks.widths
        order = generator(seed, Purpose.ORDER).permutation(np.flatnonzero(widths))
        count = min(max(self.blocks_a_step, -(-len(order) // self.batches_per_epoch)), len(order))
        share = self.size * len(order) / (count * widths.sum())
        rng, task, tasks = generator(seed, Purpose.ORDER, number + 1), shared(function), []
        for index in order[(number * count + np.arange(count)) % len(order)]:
            size = min(int(np.ceil(share * widths[index])), widths[index])
            columns = np.sort(rng.choice(widths[index], size, replace=False))
            tasks.append(self.blocks.call(_on_columns, index, task, columns))
        return total(tasks)


def trainDL(
    X: Any, *, batchsize: int = BATCH_SIZE, blocks_a_step: int = BLOCKS_PER_STEP, **options: Any
) -> Any:
    """Minimise the mean of ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2`` over D and a.

    In each iteration, several blocks code their shares of a minibatch and send back the sums of
    ``a @ a.T`` and ``x @ a.T``. The result does not depend on the number of workers.

    Parameters
    ----------
    X : (m, n) dask array
    batchsize : int
    blocks_a_step : int
        So many blocks share a minibatch. Raise both to keep more threads busy.
    **options
        Those of `spdict.trainDL`, less `mask`. With ``batch=True``, every block takes part.

    Returns
    -------
    D, model
        As from `spdict.trainDL`.

    Examples
    --------
    >>> import dask.array as da, spdict.distributed
    >>> X = da.random.default_rng(0).standard_normal((8, 1000), chunks=(8, 250))
    >>> spdict.distributed.trainDL(X, K=12, lambda1=0.5, iter=5, verbose=False).shape
    (8, 12)
    """
    checks.require(options.get("mask") is None, "mask needs a local array")
    size = checks.optional_count("batchsize", batchsize) or BATCH_SIZE
    if checks.flag("batch", options.get("batch", False)):
        size = checks.MOST_ROWS
    count = checks.integer("blocks_a_step", blocks_a_step, 1)
    return spdict.trainDL(_Batches(Blocks(X), size, count), **options)  # type: ignore[arg-type]
