"""The samples that training sees: weighted, and without those that are extreme or weigh nothing."""

from __future__ import annotations

import numpy as np

from spdict._base import checks
from spdict._base.columns import dense_columns, selected
from spdict._base.types import Array
from spdict._kernels import kernels
from spdict._learning.batches import Batches, Shuffled
from spdict._learning.task.examples import Samples
from spdict._learning.task.options import ClassWeight, Options
from spdict._learning.task.screen import Screen
from spdict._learning.task.sparse_batches import entries_per_signal
from spdict._learning.task.targets import CLASSIFICATION

PROBE_SIGNALS = 2000  # enough for medians and mean losses to a few percent
SAMPLE_ENTRIES = 2**25  # this bounds the memory of a sample
# With more samples, repeats are evidence that new samples will be repeats too, so they stay apart.
SMALL_TABLE = 60


def _take(samples: Samples, columns: Array, threads: int = 1) -> Samples:
    signals, *others = samples
    if (
        isinstance(signals, np.ndarray)
        and signals.flags.f_contiguous
        and signals.dtype in (checks.FLOAT32, checks.FLOAT64)
    ):
        # Each thread copies about the signals that it codes next, so they are in its cache.
        signals = kernels(signals.dtype).take_columns(signals, columns, threads)
    else:
        signals = selected(signals, columns)
    return signals, *(selected(part, columns) for part in others)


def _weights(samples: Samples) -> Array:
    return np.asarray(samples[2][0] if len(samples) > 2 else np.ones(samples[0].shape[1]))


def _merged(samples: Samples) -> Samples:
    """Sort the samples, and replace equal ones by one sample with the sum of their weights.

    The order of a small table, and whether it has repeats or weights, would otherwise change the
    few samples that are held out, and a copy of a held-out sample could be trained on.
    """
    ranks = np.unique(samples[1], return_inverse=True)[1].reshape(samples[1].shape)
    table = np.vstack([dense_columns(samples[0], slice(None)), ranks])
    _, first, groups = np.unique(table, axis=1, return_index=True, return_inverse=True)
    return (*_take(samples[:2], first), np.bincount(groups.ravel(), _weights(samples))[None])


class _Weighting:
    """Multiplies the weights of samples by those of their classes, and scales them to mean 1."""

    def __init__(self, class_weight: ClassWeight | None, reference: Samples) -> None:
        if isinstance(class_weight, str):
            labels, places = np.unique(reference[1][0], return_inverse=True)
            totals = np.bincount(places, _weights(reference))
            factors = totals.mean() / np.where(totals > 0, totals, totals.mean())
            class_weight = dict(zip(labels.tolist(), factors.tolist(), strict=True))
        self._of_class, self._mean = class_weight, 1.0
        if len(weighted := self(reference)) > 2:
            checks.require(weighted[2].any(), "the weights of all the samples are zero")
            self._mean = float(weighted[2].mean(where=weighted[2] > 0))  # the others are left out

    def __call__(self, samples: Samples) -> Samples:
        if len(samples) < 3 and not self._of_class:
            return samples
        weights = _weights(samples) / self._mean
        if self._of_class:
            weights *= [self._of_class.get(label, 1.0) for label in samples[1][0].tolist()]
        return (*samples[:2], weights[None])


class Feed:
    """Arrays are screened once, and streams batch by batch. Sparse signals stay sparse."""

    screen_type = Screen
    most_probed = PROBE_SIGNALS

    def __init__(self, source: Batches, options: Options, seed: int, is_automatic: bool) -> None:
        self._source, self._seed = source, seed
        self._threads = options.threads
        class_weight = options.class_weight if len(source.parts) > 1 else None
        entries = entries_per_signal(source.parts[0])
        probe_count = min(self.most_probed, max(SAMPLE_ENTRIES // entries, 500))
        has_classes = options.loss_name in CLASSIFICATION
        if not isinstance(source, Shuffled):
            reference = source.sample(seed, probe_count)
            self._weighted = _Weighting(class_weight, reference)
            self._screen = self.screen_type(reference, has_classes, is_automatic)
            self.size, self.probe = source.size, self.ordinary(reference)
            return
        self._all: Samples = source.parts
        columns = np.flatnonzero(_weights(self._all))
        if is_automatic and len(self._all) > 1 and 0 < len(columns) <= SMALL_TABLE:
            self._all = _merged(_take(self._all, columns))
        self._weighted = _Weighting(class_weight, self._all)
        self._all = self._weighted(self._all)
        columns = np.flatnonzero(_weights(self._all))
        self._order = Shuffled((columns[None],), source.size)
        self._screen = self.screen_type(self.sample(probe_count), has_classes, is_automatic)
        columns = columns[self._screen.is_ordinary(self._all)[columns]]
        self._order = Shuffled((columns[None],), source.size)
        self.size, self.probe = self._order.size, self.sample(probe_count)

    def ordinary(self, samples: Samples) -> Samples:
        """Screen and weight samples that are not part of the training arrays."""
        samples = self._weighted(samples)
        kept = np.flatnonzero(self._screen.is_ordinary(samples) & (_weights(samples) > 0))
        return samples if len(kept) == samples[0].shape[1] else _take(samples, kept)

    def sample(self, count: int) -> Samples:
        if not isinstance(self._source, Shuffled):
            return self.ordinary(self._source.sample(self._seed, count))
        columns = self._order.sample(self._seed, count)[0][0]
        return self._all if len(columns) == self._all[0].shape[1] else _take(self._all, columns)

    def at(self, number: int) -> Samples | None:
        """Return a minibatch, or None at the end of a stream."""
        if isinstance(self._source, Shuffled):
            return _take(self._all, self._order.at(self._seed, number)[0][0], self._threads)
        if (batch := self._source.at(self._seed, number)) is None:
            return None
        samples = self.ordinary(batch)
        return samples if samples[0].shape[1] else _take(self.probe, np.arange(1))
