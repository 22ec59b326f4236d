"""Minibatches from arrays or from a stream. Which signals come when depends only on the seed."""

from __future__ import annotations

import abc
import collections
import enum
import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.types import Array, Signals
from spdict._learning import identity

Batch: TypeAlias = tuple[Array, ...]  # the signals, then whatever else has a column for each


class Purpose(enum.IntEnum):
    """Independent uses of one seed."""

    ORDER = 0
    SAMPLE = 1
    START = 2
    REPLACEMENT = 3
    HOLD_OUT = 4


def generator(seed: int, purpose: Purpose, count: int = 0) -> np.random.Generator:
    return np.random.default_rng([purpose, count, seed])


def is_stream(value: object) -> bool:
    """An iterable that is not a matrix, nor a nested list of numbers."""
    if isinstance(value, list | tuple):
        first = value[0] if value else None
        if isinstance(first, tuple) and first:
            first = first[0]
        return len(getattr(first, "shape", ())) == 2
    return isinstance(value, Iterable) and not (hasattr(value, "shape") or isinstance(value, str))


class Shuffled:
    """Each epoch goes through the columns in a new order."""

    def __init__(self, parts: tuple[Signals, ...], size: int) -> None:
        self.parts = parts
        self.count: int = parts[0].shape[1]
        self.size = min(size, self.count)
        self.batches_per_epoch: int | None = self.count // self.size
        self._order: tuple[object, Array] = None, np.empty(0)

    def _columns(self, columns: Array) -> Batch:
        return tuple(dense_columns(part, np.sort(columns)) for part in self.parts)

    def sample(self, seed: int, count: int) -> Batch:
        if count >= self.count:
            return tuple(dense_columns(part, slice(None)) for part in self.parts)
        return self._columns(
            generator(seed, Purpose.SAMPLE).choice(self.count, count, replace=False)
        )

    def skip(self, batches: int) -> None:
        """Nothing to do: `at` finds any batch from its number."""

    def at(self, seed: int, number: int) -> Batch:
        if self.size == self.count:
            return self.sample(seed, self.count)
        epoch, place = divmod(number, self.count // self.size)
        return self._columns(
            self._order_of(seed, epoch)[place * self.size : (place + 1) * self.size]
        )

    def _order_of(self, seed: int, epoch: int) -> Array:
        if self._order[0] != (seed, epoch):
            rng = generator(seed, Purpose.ORDER, epoch)
            self._order = (seed, epoch), rng.permutation(self.count)
        return self._order[1]


class Cycled(Shuffled):
    """One order, gone through again and again, so that any epoch's worth has each column once."""

    def __init__(self, parts: tuple[Signals, ...], size: int) -> None:
        super().__init__(parts, size)
        self.batches_per_epoch = -(-self.count // self.size)

    def at(self, seed: int, number: int) -> Batch:
        if self.size == self.count:
            return self.sample(seed, self.count)
        places = (number * self.size + np.arange(self.size)) % self.count
        return self._columns(self._order_of(seed, 0)[places])


class Stream:
    """The user's batches in their own order, cut to one size. An iterator is read once, and any
    other iterable again and again."""

    batches_per_epoch = None

    def __init__(self, source: Iterable[Any], check: Callable[[Any], Batch], size: int) -> None:
        self.size = size
        self.first_item: Any = None  # as the user gave it
        self._position = self._handed_out = 0
        self._hashes: list[Any] = []
        self._batches = self._checked(source, check)
        self._waiting: collections.deque[Batch] = collections.deque()
        self._waiting_count = 0
        self._fill(1)
        checks.require(self._waiting, "the stream X has no signals")
        self.parts: tuple[Signals, ...] = self._waiting[0]

    def _checked(self, source: Iterable[Any], check: Callable[[Any], Batch]) -> Iterator[Batch]:
        rows = None
        while True:
            count = 0
            for item in source:
                batch = check(item)
                if rows is None:
                    self.first_item = item
                rows = rows or [part.shape[0] for part in batch]
                checks.require(
                    rows == [part.shape[0] for part in batch],
                    f"the batches of the stream X differ in their rows: {rows}, then"
                    f" {[part.shape[0] for part in batch]}. Signals are columns: if yours are rows,"
                    " pass X.T of each batch",
                )
                count += batch[0].shape[1]
                if batch[0].shape[1]:
                    # A copy, since the source may refill its buffer.
                    yield tuple(np.array(part, order="F") for part in batch)
            if isinstance(source, Iterator) or count == 0:
                return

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
            running.update(identity.canonical_bytes(part[:, known:]))
        self._handed_out = max(self._handed_out, self._position + batch[0].shape[1])

    def _fill(self, count: int) -> None:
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
        return tuple(np.hstack(parts) for parts in zip(*pieces, strict=True))

    def sample(self, seed: int, count: int) -> Batch:
        """The next signals, which stay in the stream."""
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


class Remote(abc.ABC):
    """Signals that are held elsewhere, so that work must go to them."""

    parts: tuple[Signals, ...]  # stand-ins of the right shape and type
    size: int
    batches_per_epoch: int

    @abc.abstractmethod
    def description(self) -> object:
        """Describe all the signals, for a checkpoint."""

    @abc.abstractmethod
    def format_1_identity(self) -> object: ...

    @abc.abstractmethod
    def sample(self, seed: int, count: int) -> Batch: ...

    @abc.abstractmethod
    def total(self, function: Callable[[Batch], Any], seed: int, number: int) -> tuple[Any, ...]:
        """The sums of what `function` returns for the pieces of a minibatch."""


Batches: TypeAlias = Shuffled | Stream


def signals_in_job(source: Batches | Remote, mask: Array | None = None) -> object:
    """Return what identifies the signals of a source in a checkpoint."""
    return identity.Observed(source.parts[0], mask) if isinstance(source, Shuffled) else source


def of_signals(
    name: str, X: Any, size: int, mask: object = None, kind: type[Shuffled] = Shuffled
) -> Batches:
    """Batches of signals, with their masks if there are any."""

    def check(signals: Signals, mask: object) -> tuple[Signals, ...]:
        observed = None if mask is None else checks.mask("mask", mask, signals.shape)
        checks.finite(name, signals, observed)
        return (signals,) if observed is None else (signals, observed)

    if not is_stream(X):
        return kind(check(checks.training_signals(name, X), mask), size)
    checks.require(mask is None, "mask needs X as an array, not as a stream")
    return Stream(X, lambda item: check(checks.matrix(name, item), None), size)  # type: ignore[arg-type,return-value]
