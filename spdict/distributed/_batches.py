"""Minibatches that are drawn from several blocks of a Dask array."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from spdict._base.types import Array
from spdict._learning.batches import Accumulation, Batch, Coded, Local, Purpose, generator
from spdict._learning.fit import Fit
from spdict.distributed._blocks import Blocks, Piece

BATCH_SIZE = 4096  # larger than the local default, because each task has a fixed cost
BLOCKS_PER_STEP = 8  # each block then codes as many signals as a local minibatch has


def _cost_and_count(fit: Fit) -> Array:
    return np.array([fit.mean_cost() * fit.codes.width, fit.codes.width])


class BlockBatches(Local):
    """`at` fetches a minibatch from the workers, whereas `accumulate` leaves it there."""

    batches_per_epoch: int

    def __init__(self, blocks: Blocks, blocks_a_step: int = BLOCKS_PER_STEP) -> None:
        self.blocks = blocks
        self.parts = (blocks.stand_in,)
        self.blocks_a_step = blocks_a_step
        self.resize(BATCH_SIZE)

    def resize(self, size: int) -> None:
        self.size = min(size, int(self.blocks.widths.sum()))
        self.batches_per_epoch = -(-int(self.blocks.widths.sum()) // self.size)

    def description(self) -> object:
        return {"blocks_a_step": self.blocks_a_step, "blocks": self.blocks.description()}

    def format_1_identity(self) -> object:
        return self.blocks.sample(0, 1000), self.blocks.widths, self.blocks_a_step

    def sample(self, seed: int, count: int) -> Batch:
        return (self.blocks.sample(seed, count),)

    def _pieces(self, seed: int, number: int) -> Iterator[Piece]:
        """The blocks take turns in a random order. Each gives the same fraction of its columns."""
        widths = self.blocks.widths
        order = generator(seed, Purpose.ORDER).permutation(np.flatnonzero(widths))
        count = min(max(self.blocks_a_step, -(-len(order) // self.batches_per_epoch)), len(order))
        fraction = self.size * len(order) / (count * widths.sum())
        rng = generator(seed, Purpose.ORDER, number + 1)
        for index in order[(number * count + np.arange(count)) % len(order)]:
            size = min(int(np.ceil(fraction * widths[index])), widths[index])
            yield index, np.sort(rng.choice(widths[index], size, replace=False))

    def at(self, seed: int, number: int) -> Batch:
        return (self.blocks.fetch(self._pieces(seed, number)),)

    def accumulate(self, work: Accumulation, seed: int, number: int) -> Coded:
        pieces = self._pieces(seed, number)
        A, B, (cost, count) = self.blocks.sums(pieces, work.prepare, work.atoms, _cost_and_count)
        for sums, new in zip(work.sums, (A, B), strict=True):
            new *= work.weight
            sums += new
        return Coded(float(cost / count))
