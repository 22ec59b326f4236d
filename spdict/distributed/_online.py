"""Online dictionary learning, with each minibatch drawn from several blocks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, overload

import numpy as np

import spdict
from spdict._base import checks
from spdict._base.types import Array
from spdict._learning.batches import Accumulation, Batch, Coded, Purpose, Source, generator
from spdict._learning.fit import Fit
from spdict.distributed._blocks import Blocks

BATCH_SIZE = 4096  # larger than the local default, because each task has a fixed cost
BLOCKS_PER_STEP = 8  # each block then codes as many signals as a local minibatch has


def _cost_and_count(fit: Fit) -> Array:
    return np.array([fit.mean_cost() * fit.codes.width, fit.codes.width])


class _Batches(Source):
    batches_per_epoch: int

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

    def _pieces(self, seed: int, number: int) -> Iterator[tuple[int, Array]]:
        """The blocks take turns in a random order. Each gives the same fraction of its columns."""
        widths = self.blocks.widths
        order = generator(seed, Purpose.ORDER).permutation(np.flatnonzero(widths))
        count = min(max(self.blocks_a_step, -(-len(order) // self.batches_per_epoch)), len(order))
        fraction = self.size * len(order) / (count * widths.sum())
        rng = generator(seed, Purpose.ORDER, number + 1)
        for index in order[(number * count + np.arange(count)) % len(order)]:
            size = min(int(np.ceil(fraction * widths[index])), widths[index])
            yield index, np.sort(rng.choice(widths[index], size, replace=False))

    def accumulate(self, work: Accumulation, seed: int, number: int) -> Coded:
        pieces = self._pieces(seed, number)
        A, B, (cost, count) = self.blocks.sums(pieces, work.prepare, work.atoms, _cost_and_count)
        work.sums.A[...] += work.weight * A
        work.sums.B[...] += work.weight * B
        return Coded(float(cost / count))


@overload
def trainDL(X: Any, *, return_model: Literal[False] = False, **options: Any) -> Array: ...
@overload
def trainDL(
    X: Any, *, return_model: Literal[True], **options: Any
) -> tuple[Array, dict[str, Any]]: ...
@overload
def trainDL(
    X: Any, *, return_model: bool, **options: Any
) -> Array | tuple[Array, dict[str, Any]]: ...
def trainDL(
    X: Any, *, batchsize: int = BATCH_SIZE, blocks_a_step: int = BLOCKS_PER_STEP, **options: Any
) -> Array | tuple[Array, dict[str, Any]]:
    """Minimise the mean of ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2`` over D and a.

    This is `spdict.trainDL` for a Dask array. In each iteration, several blocks code their parts of
    a minibatch and send back the sums of ``a @ a.T`` and ``x @ a.T``. The result does not depend on
    the number of workers.

    Parameters
    ----------
    X : dask array of shape (m, n)
        The signals, one per column.
    batchsize : int, default=4096
        The number of signals in a minibatch.
    blocks_a_step : int, default=8
        The number of blocks that contribute to each minibatch. Raise it together with `batchsize`
        to keep more threads busy.
    **options
        Any other keyword of `spdict.trainDL`, except `mask`. With ``batch=True``, every block takes
        part in each iteration.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column.
    model : dict of arrays
        Returned only if `return_model` is True. "A" and "B" are the weighted sums of ``a @ a.T``
        and ``x @ a.T``, "iter" counts the minibatches, and "objective" has the mean objective of
        each minibatch.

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
    source: Any = _Batches(Blocks(X), size, count)  # the public signature does not offer sources
    return spdict.trainDL(source, **options)  # type: ignore[no-any-return]
