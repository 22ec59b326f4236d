"""The fixed sample from which a learner on minibatches takes its start and its measurements."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._base.columns import is_sparse
from spdict._base.types import Array
from spdict._learning.batches import Source
from spdict._learning.fit import Problem
from spdict._learning.outliers import Limiter
from spdict._learning.preparation import Batch, Preparation

PROBE_SIGNALS = 2048  # enough to measure a relative change of 0.1% in the objective
SIGNALS_PER_ATOM = 2  # enough to draw distinct starting atoms
USUAL_STREAM_LENGTH = 10_000  # a low guess, which errs towards little weight for extreme signals


class Sample(NamedTuple):
    batch: Batch
    atom_count: int
    signal_count: int  # of the whole source

    @classmethod
    def of(cls, source: Source, seed: int, atom_count: int) -> Sample:
        batch = source.sample(seed, max(PROBE_SIGNALS, SIGNALS_PER_ATOM * atom_count))
        epoch = source.batches_per_epoch
        return cls(batch, atom_count, USUAL_STREAM_LENGTH if epoch is None else epoch * source.size)

    def prepared(self, prepare: Preparation, threads: int) -> Problem:
        """Sparse signals that will become dense are thinned to one block, if the atoms allow it.

        Those with a mask do, because the starting atoms need their hidden entries.
        """
        if not (is_sparse(self.batch[0]) and (prepare.centre or self.batch[1:])):
            return prepare(self.batch, threads)
        shape = self.batch[0].shape
        largest_step = max(shape[1] // (SIGNALS_PER_ATOM * self.atom_count), 1)
        step = min(len(checks.column_blocks(shape)), largest_step)
        return prepare([part[:, ::step] for part in self.batch], threads)

    def limiting(
        self, prepare: Preparation, threads: int, typical_norm: float = 0.0
    ) -> Preparation:
        """Return `prepare` with a limit on signals that are extreme, compared with this sample."""
        signals, _, mask = self.prepared(prepare, threads)
        limiter = Limiter.of(signals, mask, self.signal_count / self.atom_count, typical_norm)
        return replace(prepare, limiter=limiter)

    def mean_cost(self, prepare: Preparation, atoms: Array, threads: int) -> float:
        dictionary, cost = SolverDictionary(atoms), 0.0
        for block in prepare.blocks(self.batch):
            fit = prepare(block, threads).solve(dictionary, threads)
            cost += fit.codes.width / self.batch[0].shape[1] * fit.mean_cost()
        return cost
