"""Leaving extreme samples out of task-driven training.

The gradient of a sample grows with the square of its size, so one fill value in a signal or in a
target would outweigh all the other samples, in every default and in every step.
"""

from __future__ import annotations

import math

import numpy as np

from spdict._base.columns import with_entries
from spdict._base.scales import EXTREME_FACTOR, distances, median_column, ordinary_limit
from spdict._base.types import Array, Signals
from spdict._learning.task.examples import Samples
from spdict._learning.task.scaling import Statistics, largest_ordinary
from spdict._learning.task.sparse_batches import blocks_of, entries_per_signal

# If most of a batch of at least this size looks extreme, then a stream has changed its scale.
TELLING_BATCH = 10


class _Distance:
    """The distance from the median of a reference sample."""

    def __init__(self, reference: Signals, standardises: bool) -> None:
        if standardises:
            statistics = Statistics.of(reference)
            self._centre, self._scales = statistics.centre[:, None], statistics.own_scales[:, None]
        else:
            self._centre = median_column(reference)
        self._standardises = standardises

    @np.errstate(over="ignore")
    def _of_block(self, block: Signals) -> Array:
        if not self._standardises:
            return distances(block, self._centre)
        if isinstance(block, np.ndarray):
            block = block / self._scales
        else:
            block = with_entries(block, block.data / self._scales[block.indices, 0])
        return distances(block, self._centre / self._scales)

    def __call__(self, columns: Signals) -> Array:
        blocks = blocks_of(columns, 16 * entries_per_signal(columns))  # these stay in the cache
        return np.concatenate([self._of_block(columns[:, block]) for block in blocks])


class Screen:
    """Judges samples by their distances from the medians of a reference sample.

    A signal is extreme only if it is also extreme within its group: its class, or else the samples
    whose targets are as large. A rare class of large signals is therefore kept. With
    `standardises`, each feature and each output is measured in its own standard deviations.
    """

    def __init__(self, reference: Samples, has_classes: bool, standardises: bool) -> None:
        self._distance = _Distance(reference[0], standardises)
        sizes = self._distance(reference[0])
        self._limit = ordinary_limit(sizes)
        self._has_values = len(reference) > 1 and not has_classes
        if self._has_values:
            self._target_distance = _Distance(reference[1], standardises)
            target_sizes = self._target_distance(reference[1])
            self._large_target = ordinary_limit(target_sizes)
            largest = largest_ordinary(np.sort(target_sizes)[None], len(target_sizes))[0].item()
            self._target_limit = EXTREME_FACTOR * largest or math.inf
        groups, extreme = self._judged_targets(reference)
        self._sizes, self._groups = sizes[~extreme], groups[~extreme]

    def _judged_targets(self, samples: Samples) -> tuple[Array, Array]:
        """Return the group of each sample, and whether its target is extreme."""
        if self._has_values:
            sizes = self._target_distance(samples[1])
            return sizes > self._large_target, sizes > self._target_limit
        none = np.zeros(samples[0].shape[1], bool)
        return samples[1][0] if len(samples) > 1 else none, none

    def is_ordinary(self, samples: Samples) -> Array:
        groups, extreme = self._judged_targets(samples)
        sizes = self._distance(samples[0])
        for group in set(groups[sizes > self._limit].tolist()):
            limit = max(self._limit, ordinary_limit(self._sizes[self._groups == group]))
            extreme = extreme | ((groups == group) & (sizes > limit))
        has_new_scale = 2 * np.count_nonzero(extreme) > len(sizes) >= TELLING_BATCH
        return np.asarray(~extreme | has_new_scale)
