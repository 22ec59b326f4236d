"""Leaving extreme samples out of task-driven training.

The gradient of a sample grows with the square of its size, so one fill value in a signal or in a
target would outweigh all the other samples, in every default and in every step.
"""

from __future__ import annotations

import numpy as np

from spdict._base import checks
from spdict._base.scales import EXTREME_FACTOR, distances, median_column, ordinary_limit
from spdict._base.types import Array
from spdict._learning.batches import Batch

# Large targets are what the model has to predict, and not errors, if they take more different
# values than both this fraction of the samples and this count.
STRAY_FRACTION = 0.02
STRAY_COUNT = 5
# If most of a batch of at least this size looks extreme, then a stream has changed its scale.
TELLING_BATCH = 10


def _target_limit(sizes: Array) -> float:
    """Targets often have a long tail, so only a few that lie beyond a wide gap are extreme."""
    limit = ordinary_limit(sizes)
    beyond = np.unique(sizes[sizes > limit / EXTREME_FACTOR])
    for place, size in enumerate(beyond.tolist()):
        if size > limit and len(beyond) - place <= max(STRAY_FRACTION * len(sizes), STRAY_COUNT):
            break
        limit = EXTREME_FACTOR * size
    return limit


class Screen:
    """Judges samples by their distances from the medians of a reference sample.

    A signal is extreme only if it is also extreme within its group: its class, or else the samples
    whose targets are as large. A rare class of large signals is therefore kept.
    """

    def __init__(self, reference: Batch, has_classes: bool = False) -> None:
        signals, *targets = reference
        self._centre = median_column(signals)
        self._sizes = distances(signals, self._centre)
        self._limit = ordinary_limit(self._sizes)
        self._has_values = bool(targets) and not has_classes
        if self._has_values:
            self._target_centre = median_column(targets[0])
            sizes = distances(targets[0], self._target_centre)
            self._large_target, self._target_limit = ordinary_limit(sizes), _target_limit(sizes)
        self._groups, extreme = self._judged_targets(reference)
        self._sizes, self._groups = self._sizes[~extreme], self._groups[~extreme]
        self.reference = reference  # `ordinary` may read it
        self.reference = self.ordinary(reference)

    def _judged_targets(self, batch: Batch) -> tuple[Array, Array]:
        """Return the group of each sample, and whether its target is extreme."""
        if self._has_values:
            sizes = distances(batch[1], self._target_centre)
            return sizes > self._large_target, sizes > self._target_limit
        none = np.zeros(batch[0].shape[1], bool)
        return batch[1][0] if len(batch) > 1 else none, none

    def ordinary(self, batch: Batch) -> Batch:
        """Return the batch without its extreme samples. If none is left, use the reference."""
        groups, extreme = self._judged_targets(batch)
        blocks = checks.column_blocks(batch[0].shape)
        sizes = np.concatenate([distances(batch[0][:, block], self._centre) for block in blocks])
        for group in set(groups[sizes > self._limit].tolist()):
            limit = max(self._limit, ordinary_limit(self._sizes[self._groups == group]))
            extreme = extreme | ((groups == group) & (sizes > limit))
        count = np.count_nonzero(extreme)
        if not count or (2 * count > len(sizes) >= TELLING_BATCH):
            return batch
        if count == len(sizes):
            return tuple(part[:, :count] for part in self.reference)
        return tuple(part[:, ~extreme] for part in batch)
