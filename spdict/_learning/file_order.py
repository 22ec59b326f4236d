"""A random order of the columns of a memory map, which reads each part of the file once.

A uniformly random order would fetch a whole page, or one page per row, for every signal, and would
fetch it again for each of its neighbours. Here the columns are divided into runs, and only the runs
are shuffled. Consecutive runs of the new order form a window, which the page cache can hold, and
the minibatches take columns from all the runs of one window in turn.
"""

from __future__ import annotations

import mmap
from typing import NamedTuple

import numpy as np

from spdict._base.types import Array

WINDOW_BYTES = 2**28  # the page cache of a small machine holds this much
READ_AHEAD_BYTES = 2**17  # Linux reads at least this much around a missing page
PAGE_BYTES = 2**12
FEWEST_RUNS = 64  # in a window; fewer would not represent signals that are sorted by kind
SCATTER = 2654435761  # a prime; multiplying by it permutes a run and separates neighbours


def is_large_map(array: object) -> bool:
    """Tell whether this array is a view of a file, and larger than a window."""
    owner = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    owner = owner.obj if isinstance(owner, memoryview) else owner
    return (
        isinstance(array, np.ndarray)
        and isinstance(owner, mmap.mmap)
        and (array.nbytes > WINDOW_BYTES)
    )


class FileOrder(NamedTuple):
    runs: Array  # in their shuffled order
    run_length: int
    runs_per_window: int

    @classmethod
    def of(cls, signals: Array, rng: np.random.Generator) -> FileOrder:
        signal_bytes, count = len(signals) * signals.itemsize, signals.shape[1]
        if abs(signals.strides[0]) <= abs(signals.strides[1]):
            length = max(READ_AHEAD_BYTES // signal_bytes, 1)
        else:  # a run is one stretch of each row
            length = max(
                WINDOW_BYTES // FEWEST_RUNS // signal_bytes, PAGE_BYTES // signals.itemsize
            )
        length = min(length, max(count // FEWEST_RUNS, 1))
        per_window = max(WINDOW_BYTES // (length * signal_bytes), FEWEST_RUNS)
        return cls(rng.permutation(count // length), length, per_window)

    def columns(self, places: Array) -> Array:
        """Return the columns at these places of the order. Those that fill no run come last."""
        columns, is_in_run = places.copy(), places < len(self.runs) * self.run_length
        window, place = np.divmod(places[is_in_run], self.runs_per_window * self.run_length)
        first = window * self.runs_per_window
        turn, run = np.divmod(place, np.minimum(len(self.runs) - first, self.runs_per_window))
        offset = turn * SCATTER % self.run_length
        columns[is_in_run] = self.runs[first + run] * self.run_length + offset
        return columns
