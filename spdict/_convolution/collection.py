"""Minibatches of signals that may differ in size, from arrays or from a stream."""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from spdict._backend.threads import user_code
from spdict._base import checks
from spdict._base.types import Array
from spdict._convolution import operators
from spdict._convolution.forms import Signals
from spdict._kernels.convolution.interface import Domain
from spdict._learning import batches, identity


class Batch(NamedTuple):
    samples: Array
    domain: Domain

    @classmethod
    def joined(cls, parts: Sequence[Batch]) -> Batch:
        shapes = np.concatenate([part.domain.shapes for part in parts])
        masks = [part.domain.known for part in parts if part.domain.known is not None]
        known = np.concatenate(masks) if masks else None
        domain = operators.domain_of(shapes, parts[0].channels, known)
        return cls(np.concatenate([part.samples for part in parts]), domain)

    @property
    def size(self) -> int:
        return len(self.domain.shapes)

    @property
    def channels(self) -> int:
        return int(self.domain.starts[1] // self.domain.shapes[0].prod())

    def signal(self, number: int) -> Batch:
        shapes, starts, known = self.domain
        own = slice(starts[number], starts[number + 1])
        bounds = starts[number : number + 2] - own.start
        mask = None if known is None else known[own]
        return Batch(self.samples[own], Domain(shapes[number : number + 1], bounds, mask))

    def description(self) -> object:
        """Identify the signals in a checkpoint."""
        return identity.describe([self.samples, self.domain.shapes, self.domain.known])


class Shuffled:
    """Each epoch goes through the signals in a new order."""

    def __init__(self, whole: Batch, size: int, seed: int) -> None:
        self.whole, self._seed = whole, seed
        self._numbers = batches.Shuffled((np.arange(whole.size)[None],), size)

    def first(self) -> Batch:
        """Return signals from which to draw the first atoms."""
        return self.whole

    def skip(self, count: int) -> None:
        """The order depends only on the seed."""

    def at(self, number: int) -> Batch:
        chosen = self._numbers.at(self._seed, number)[0].ravel()
        return Batch.joined([self.whole.signal(int(signal)) for signal in chosen])


class Stream:
    """The user's items in their own order, as they are or regrouped to `size` signals.

    An iterator is read once. Any other iterable is read again when it ends.
    """

    def __init__(
        self, source: Iterable[Any], check: Callable[[Any], Signals], size: int | None
    ) -> None:
        self._items, self._size = self._read(source, check), size
        self._waiting: collections.deque[Batch] = collections.deque()
        self._read_count = 0
        self._hash = hashlib.sha256()
        self.dtypes: list[Array] = []  # of the first item
        self._fill()
        checks.require(self._waiting, "the stream X has no signals")

    def _read(self, source: Iterable[Any], check: Callable[[Any], Signals]) -> Iterator[Batch]:
        while True:
            count = self._read_count
            for item in source:
                samples, domain, _, dtypes = check(item)
                self.dtypes = self.dtypes or dtypes
                if len(samples):
                    self._read_count += 1
                    self._hash.update(identity.canonical_bytes(domain.shapes))
                    self._hash.update(identity.canonical_bytes(samples))
                    yield Batch(samples, domain)
            if isinstance(source, Iterator) or count == self._read_count:
                return

    def _read_item(self) -> bool:
        with user_code():
            item = next(self._items, None)
        if item is not None:
            self._waiting += map(item.signal, range(item.size)) if self._size else [item]
        return item is not None

    def _fill(self) -> None:
        while len(self._waiting) < (self._size or 1) and self._read_item():
            pass

    def start_hashing(self) -> None:
        """Hashing takes little time beside coding, so it is always done."""

    def mark(self, count: int = 0) -> dict[str, Any]:
        """Return the number of items read and their hash, after reading at least `count`."""
        while self._read_count < count and self._read_item():
            pass
        return {"read": self._read_count, "sha256": self._hash.hexdigest()}

    def first(self) -> Batch:
        """Return signals from which to draw the first atoms. They stay in the stream."""
        return Batch.joined(self._waiting)

    def skip(self, count: int) -> None:
        for number in range(count):
            self.at(number)

    def at(self, number: int) -> Batch | None:
        self._fill()
        count = min(len(self._waiting), self._size or 1)
        return Batch.joined([self._waiting.popleft() for _ in range(count)]) if count else None
