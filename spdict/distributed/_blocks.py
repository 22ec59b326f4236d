"""A Dask array as blocks of whole signals, and the tasks that work on those blocks."""

from __future__ import annotations

import functools
import hashlib
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import dask
import dask.array
import distributed
import numpy as np

from spdict._backend.dictionary import Dictionary, SolverDictionary, for_solvers
from spdict._backend.threads import SerialBlas
from spdict._base import checks
from spdict._base.columns import dense_columns, selected, side_by_side, stays_sparse
from spdict._base.types import Array, Signals
from spdict._learning import identity
from spdict._learning.batches import sampled_columns
from spdict._learning.fit import Fit, Sums
from spdict._learning.preparation import Preparation
from spdict.distributed._sparse import for_coder, for_dask

Piece: TypeAlias = tuple[int, Array | slice]  # the index of a block, and some of its columns

FAN_IN = 8  # one task adds this many results, which bounds what one worker receives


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


def take(block: Any, columns: Array | slice) -> Signals:
    signals = checks.signals("X", block)
    return (selected if stays_sparse(signals) else dense_columns)(signals, columns)


def _checked(block: Any) -> Any:
    signals = checks.signals("X", block)
    checks.finite("a block of X", signals)
    return signals


def _digest(block: Any) -> str:
    return identity.digest(checks.signals("X", block))


def prepared_atoms(dictionary: Dictionary) -> SolverDictionary:
    return for_solvers(dictionary, dictionary.atoms, dictionary.dtype)


def _block_sums(
    block: Any,
    columns: Array | slice,
    prepare: Preparation,
    dictionary: Dictionary,
    figures: Callable[[Fit], Array],
) -> tuple[Array, ...]:
    atoms, totals = prepared_atoms(dictionary), []
    sums = Sums.zeros_for(atoms.matrix)
    with SerialBlas():
        for part in prepare.blocks((take(block, columns),)):
            fit = prepare(part, 1).solve(atoms, 1)
            fit.add_to(sums, 1.0, 1)
            totals.append(figures(fit))
    return *sums, np.sum(totals, axis=0)


def shared(value: object) -> Any:
    """As a task of its own, a value travels to each worker once, and is prepared there once."""
    return dask.delayed(value, traverse=False)


def _add(*parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(functools.reduce(operator.add, terms) for terms in zip(*parts, strict=True))


class Blocks:
    """The blocks of X. On a cluster, they are computed once and kept on the workers.

    Dask computes a lost block again from its graph.
    """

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

    def sample(self, seed: int, count: int) -> Any:
        """Return signals drawn at random from all the blocks."""
        ends = np.cumsum(self.widths)
        columns = sampled_columns(seed, ends[-1], count)
        columns = np.arange(ends[-1]) if isinstance(columns, slice) else columns
        groups = np.split(columns, np.searchsorted(columns, ends[:-1]))
        pieces = [
            (index, group - (ends[index] - self.widths[index]))
            for index, group in enumerate(groups)
            if len(group)
        ]
        return self.fetch(pieces)

    def fetch(self, pieces: Iterable[Piece]) -> Any:
        """Return the signals of these pieces. They are sparse if some block is."""
        signals = side_by_side(dask.compute(*(self.call(take, *piece) for piece in pieces)))
        return checks.column_major(signals, signals.dtype)

    def sums(
        self,
        pieces: Iterable[Piece],
        prepare: Preparation,
        atoms: Array,
        figures: Callable[[Fit], Array],
    ) -> tuple[Array, Array, Array]:
        """Code the pieces, and return the sums of a @ a.T, of x @ a.T and of the figures.

        The workers add their results in a fixed order.
        """
        arguments = shared(prepare), shared(Dictionary(atoms)), figures
        level = [self.call(_block_sums, *piece, *arguments) for piece in pieces]
        while len(level) > 1:
            starts = range(0, len(level), FAN_IN)
            level = [dask.delayed(_add)(*level[i : i + FAN_IN]) for i in starts]
        # The copies are aligned and writable, which arrays from the network may not be.
        A, B, totals = (np.array(part, order="F") for part in level[0].compute())
        return A, B, totals
