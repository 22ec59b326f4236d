"""Minibatches from arrays or from a stream. Their order depends only on the seed."""

from __future__ import annotations

import abc
import collections
import enum
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from spdict._backend.dictionary import SolverDictionary
from spdict._backend.threads import user_code
from spdict._base import checks
from spdict._base.columns import cheapest_form, dense_columns, selected, side_by_side, stays_sparse
from spdict._base.types import Array, Signals
from spdict._learning import identity
from spdict._learning.file_order import FileOrder, is_large_map
from spdict._learning.fit import Fit, Sums
from spdict._learning.outliers import Tally
from spdict._learning.preparation import Batch as Batch
from spdict._learning.preparation import Preparation


class Purpose(enum.IntEnum):
    """Independent uses of one seed."""

    ORDER = 0
    SAMPLE = 1
    START = 2
    REPLACEMENT = 3
    HOLD_OUT = 4


def generator(seed: int, purpose: Purpose, count: int = 0) -> np.random.Generator:
    return np.random.default_rng([purpose, count, seed])


def sampled_columns(seed: int, width: int, count: int) -> slice | Array:
    """Choose up to `count` out of `width` columns at random, in rising order."""
    if count >= width:
        return slice(None)
    return np.sort(generator(seed, Purpose.SAMPLE).choice(width, count, replace=False))


def is_stream(value: object) -> bool:
    """Tell whether this is an iterable other than a matrix or a nested list of numbers."""
    if isinstance(value, list | tuple):
        first = value[0] if value else None
        if isinstance(first, tuple) and first:
            first = first[0]
        return len(getattr(first, "shape", ())) == 2
    return isinstance(value, Iterable) and not (hasattr(value, "shape") or isinstance(value, str))


class Coded(NamedTuple):
    mean_cost: float
    fit: Fit | None = None  # of the last block; None if the signals are not in this process


@dataclass
class Accumulation:
    """A request to code a minibatch with `atoms`, and to add its products to `sums` in place."""

    prepare: Preparation
    atoms: Array
    new_sums: Callable[[], Sums]
    weight: float
    threads: int
    tally: Tally

    @functools.cached_property
    def sums(self) -> Sums:
        """The sums, which are made at their first use."""
        return self.new_sums()


class Source(abc.ABC):
    """A source of minibatches. It computes their sums itself, wherever its signals are held."""

    parts: tuple[Signals, ...]  # all the data, or a stand-in with the same rows and type
    size: int
    batches_per_epoch: int | None

    @abc.abstractmethod
    def sample(self, seed: int, count: int) -> Batch:
        """Return up to `count` signals, without changing the later minibatches."""

    @abc.abstractmethod
    def accumulate(self, work: Accumulation, seed: int, number: int) -> Coded | None:
        """Do the work on the minibatch with this number. Return None if the source has ended."""

    def resize(self, size: int) -> None:
        """Set the number of signals in a minibatch, before any is drawn."""
        self.size = size

    def skip(self, batches: int) -> None:  # noqa: B027
        """Pass over some minibatches. Only a source that is read in order needs to."""

    def format_1_identity(self) -> object:
        """Return what identifies this source in a checkpoint of format 1."""
        return self.parts


class Local(Source):
    """A source that can bring its minibatches into this process."""

    @abc.abstractmethod
    def at(self, seed: int, number: int) -> Batch | None: ...

    def accumulate(self, work: Accumulation, seed: int, number: int) -> Coded | None:
        if (batch := self.at(seed, number)) is None:
            return None
        dictionary, blocks, cost = SolverDictionary(work.atoms), work.prepare.blocks(batch), 0.0
        for block in blocks:
            fit = work.prepare(block, work.threads, work.tally).solve(dictionary, work.threads)
            if block is blocks[-1]:
                dictionary.cache = {}  # this frees the Gram matrix before the sums are made
            fit.add_to(work.sums, work.weight, work.threads)
            cost += fit.codes.width / batch[0].shape[1] * fit.mean_cost()
        return Coded(cost, fit)


class Shuffled(Local):
    """Each epoch goes through the columns in a new order.

    The minibatches are arrays, unless the learner has asked to keep sparse signals sparse.
    """

    def __init__(self, parts: tuple[Signals, ...], size: int, keeps_sparse: bool = False) -> None:
        self.parts = parts
        self._select: Any = selected if keeps_sparse and stays_sparse(parts[0]) else dense_columns
        self.count: int = parts[0].shape[1]
        self._order: tuple[object, Callable[[Array], Array]] = None, np.asarray
        self.resize(size)

    def resize(self, size: int) -> None:
        self.size = min(size, self.count)
        self.batches_per_epoch = self.count // self.size

    def _columns(self, columns: Array) -> Batch:
        return tuple(self._select(part, np.sort(columns)) for part in self.parts)

    def sample(self, seed: int, count: int) -> Batch:
        columns = sampled_columns(seed, self.count, count)
        return tuple(self._select(part, columns) for part in self.parts)

    def at(self, seed: int, number: int) -> Batch:
        if self.size == self.count:
            return self.sample(seed, self.count)
        epoch, place = divmod(number, self.count // self.size)
        return self._in_order(seed, epoch, place * self.size + np.arange(self.size))

    def _in_order(self, seed: int, epoch: int, places: Array) -> Batch:
        """Return the columns that have these places in the order of an epoch."""
        if self._order[0] != (seed, epoch):
            rng, signals = generator(seed, Purpose.ORDER, epoch), self.parts[0]
            if isinstance(signals, np.ndarray) and is_large_map(signals):
                self._order = (seed, epoch), FileOrder.of(signals, rng).columns
            else:
                self._order = (seed, epoch), rng.permutation(self.count).take
        return self._columns(self._order[1](places))


class Cycled(Shuffled):
    """Every epoch repeats one order, so any n successive signals include each column once."""

    def resize(self, size: int) -> None:
        super().resize(size)
        self.batches_per_epoch = -(-self.count // self.size)

    def at(self, seed: int, number: int) -> Batch:
        if self.size == self.count:
            return self.sample(seed, self.count)
        places = (number * self.size + np.arange(self.size)) % self.count
        return self._in_order(seed, 0, places)


def _copies(batch: Any) -> Iterator[Batch]:
    """Copy a batch, since its source may refill its buffer. It may be a large memory map too."""
    is_dense = isinstance(batch[0], np.ndarray)
    for block in checks.column_blocks(batch[0].shape) if is_dense else [slice(None)]:
        yield tuple(
            np.array(part[:, block], order="F")
            if isinstance(part, np.ndarray)
            else part[:, block].copy()
            for part in batch
        )


class Stream(Local):
    """The user's batches in their own order, cut to one size.

    An iterator is read once. Any other iterable is read again when it ends.
    """

    batches_per_epoch = None

    def __init__(self, source: Iterable[Any], check: Callable[[Any], Batch], size: int) -> None:
        self.size = size
        self.repeats = not isinstance(source, Iterator)
        self.first_item: Any = None  # as the user gave it
        self._position = self._handed_out = 0
        self._hashes: list[Any] = []
        self._batches = self._checked(source, check)
        self._waiting: collections.deque[Batch] = collections.deque()
        self._waiting_count = 0
        self._fill(1)
        checks.require(self._waiting, "the stream X has no signals")
        self.parts = self._waiting[0]

    def _checked(self, source: Iterable[Any], check: Callable[[Any], Batch]) -> Iterator[Batch]:
        rows = None
        while True:
            count = 0
            for item in source:
                batch = check(item)
                if rows is None:
                    self.first_item, self._first_batch = item, batch
                rows = rows or [part.shape[0] for part in batch]
                checks.require(
                    rows == [part.shape[0] for part in batch],
                    f"the batches of the stream X differ in their rows: {rows}, then"
                    f" {[part.shape[0] for part in batch]}. Signals are columns: if yours are rows,"
                    " pass X.T of each batch",
                )
                count += batch[0].shape[1]
                if batch[0].shape[1]:
                    yield from _copies(batch)
            if not self.repeats or count == 0:
                return

    def format_1_identity(self) -> object:
        return self._first_batch if self._first_batch[0].shape[1] else self.parts

    def start_hashing(self) -> None:
        self._hashes = [hashlib.sha256() for _ in self.parts]

    def mark(self, count: int = 0) -> dict[str, Any]:
        """Return the number of signals handed out and their hash, after at least `count`."""
        if count > self._handed_out:
            self.sample(0, count - self._position)
        digests = [running.hexdigest() for running in self._hashes]
        return {"read": self._handed_out, "sha256": digests}

    def _hash_new_signals(self, batch: Batch) -> None:
        """A sample stays in the stream, so the start of a batch may have been hashed already."""
        known = self._handed_out - self._position
        for running, part in zip(self._hashes, batch, strict=False):
            new = part[:, known:]
            for block in checks.column_blocks(new.shape):  # sparse and dense batches hash alike
                running.update(identity.canonical_bytes(dense_columns(new, block)))
        self._handed_out = max(self._handed_out, self._position + batch[0].shape[1])

    def _fill(self, count: int) -> None:
        if self._waiting_count >= count:
            return
        with user_code():
            while self._waiting_count < count and (batch := next(self._batches, None)):
                self._waiting.append(batch)
                self._waiting_count += batch[0].shape[1]

    def _take(self, count: int) -> Batch:
        pieces = []
        while count and self._waiting:
            batch = self._waiting.popleft()
            pieces.append([part[:, :count] for part in batch])
            if batch[0].shape[1] > count:
                self._waiting.appendleft(tuple(part[:, count:] for part in batch))
            self._waiting_count -= pieces[-1][0].shape[1]
            count -= pieces[-1][0].shape[1]
        return tuple(side_by_side(parts) for parts in zip(*pieces, strict=True))

    def sample(self, seed: int, count: int) -> Batch:
        """Return the next signals, which stay in the stream."""
        self._fill(count)
        if batch := self._take(count):
            self._hash_new_signals(batch)
            self._waiting.appendleft(batch)
            self._waiting_count += batch[0].shape[1]
        return batch

    def skip(self, batches: int) -> None:
        for number in range(batches):
            self.at(0, number)

    def at(self, seed: int, number: int) -> Batch | None:
        self._fill(self.size)
        if not (batch := self._take(self.size)):
            return None
        self._hash_new_signals(batch)
        self._position += batch[0].shape[1]
        return batch


Batches: TypeAlias = Shuffled | Stream


def signals_in_job(source: Source, mask: Signals | None = None) -> object:
    """Return what identifies the signals of a source in a checkpoint."""
    return identity.Observed(source.parts[0], mask) if isinstance(source, Shuffled) else source


def of_signals(
    name: str,
    X: Any,
    size: int,
    mask: object = None,
    kind: type[Shuffled] = Shuffled,
    keeps_sparse: bool = False,
) -> Batches:
    """Check the user's signals and mask, and return their minibatches."""

    def check(signals: Signals, mask: object) -> tuple[Signals, ...]:
        check_mask = checks.sparse_mask if keeps_sparse and stays_sparse(signals) else checks.mask
        observed: Any = None if mask is None else check_mask("mask", mask, signals.shape)
        checks.finite(name, signals, observed)
        return (signals,) if observed is None else (signals, observed)

    if not is_stream(X):
        return kind(check(checks.training_signals(name, X), mask), size, keeps_sparse)
    checks.require(mask is None, "mask needs X as an array, not as a stream")

    def check_item(item: object) -> Any:
        if keeps_sparse:
            return check(cheapest_form(checks.signals(name, item)), None)
        return check(checks.matrix(name, item, keeps_half=True), None)

    return Stream(X, check_item, size)
