"""An image with missing pixels, in the units in which it is coded, and its smooth fill."""

from __future__ import annotations

import functools
import itertools
import math
import statistics
from collections.abc import Callable

import numpy as np

from spdict._base import checks
from spdict._base.scales import EXTREME_FACTOR
from spdict._base.types import Array
from spdict._imaging import masks, spline
from spdict._imaging.channels import ChannelStatistics
from spdict._imaging.pixels import Window, column_blocks, in_type_of, row_blocks
from spdict._imaging.restoration import progress

HOT_PIXEL_REACH = 2  # far enough to include an observed neighbour under most masks
# The following two are in units of the contrast of the image.
LARGEST_TINT = 2.0  # the spread of the channels' centres is limited, so offsets have little effect
LARGEST_VALUE = 1e13  # sums of its squares fit in float32

PHOTOGRAPH_ROUGHNESS = 1.5  # the mean square of second differences over that of first ones
LEAST_ROUGHNESS = 1e-4  # it keeps the tension and the penalty above zero


def _hot_pixels(plane: Array, known: Array, max_distance: float) -> tuple[Array, ...]:
    """Return the indices of the extreme values that are far larger than their known neighbours."""
    found, last = [], np.array(plane.shape)[:, None] - 1
    reach = range(-HOT_PIXEL_REACH, HOT_PIXEL_REACH + 1)
    for rows in row_blocks(plane):
        places = np.array(np.nonzero(abs(plane[rows]) > max_distance))
        places[0] += rows.start
        has_neighbour = np.zeros(places.shape[1], bool)
        for shift in itertools.product(reach, repeat=plane.ndim):
            others = (places + np.array(shift)[:, None]).clip(0, last)
            is_neighbour = (others != places).any(axis=0) & known[tuple(others)]
            is_alike = EXTREME_FACTOR * abs(plane[tuple(others)]) >= abs(plane[tuple(places)])
            keep = ~(is_neighbour & is_alike)
            places, has_neighbour = places[:, keep], (has_neighbour | is_neighbour)[keep]
        found.append(places[:, has_neighbour])
    return tuple(np.hstack(found))


def _map_extremes(plane: Array, limit: float, function: Callable[[Array], Array]) -> None:
    """Apply the function to the sizes of the values above the limit, in units of that limit."""
    for columns in column_blocks(plane[..., None]):
        part = plane[..., columns]
        extremes = part[where := abs(part) > limit].astype(float)
        part[where] = np.copysign(limit * function(abs(extremes) / limit), extremes)


def _expanded(size: Array, limit: float) -> Array:
    """Undo 1 + log(size). An overshoot of the spline must not exceed LARGEST_VALUE."""
    return np.asarray(np.exp(np.minimum(size - 1, math.log(LARGEST_VALUE / limit))))


class IncompleteImage:
    """`values` are the distances of the pixels from the centre of their channel, in `units`.

    `known` is True for the observed values, except for hot pixels. Those would spoil every patch
    that contains them.
    """

    def __init__(self, pixels: Array, observed: Array) -> None:
        self.pixels, self.observed = pixels, observed
        self.stats = stats = ChannelStatistics.of(pixels, observed)
        contrast, in_other_units = stats.common_contrast()
        # Colour photographs gain from counting the differences between their channels as contrast.
        centres = stats.centre[~in_other_units & (stats.contrast > 0)].tolist() or [0]
        tint = min(statistics.pstdev(centres), LARGEST_TINT * contrast)
        self.contrast = math.hypot(contrast, tint) or 1.0
        self.units = np.where(in_other_units, stats.contrast, self.contrast)
        self.values: Array = np.empty(pixels.shape, checks.FLOAT32, order="F")
        self.known: Array = np.empty(pixels.shape, bool, order="F")
        for columns in column_blocks(pixels):
            block = np.s_[..., columns, :]
            part = np.where(observed[block], pixels[block], stats.centre)
            self.values[block] = stats.normalised(part, self.units, LARGEST_VALUE * self.units)
            self.known[block] = observed[block]
        reach = np.maximum(stats.highest - stats.centre, stats.centre - stats.lowest)
        # For each channel that has extreme values, the size above which they start.
        self.limits = {
            int(c): float(stats.max_distance[c] / self.units[c])
            for c in np.flatnonzero(reach > stats.max_distance)
        }
        for channel, limit in self.limits.items():
            known = self.known[..., channel]
            known[_hot_pixels(self.values[..., channel], known, limit)] = False

    @functools.cached_property
    def roughness(self) -> float:
        """Return the square of the typical frequency of the detail, relative to a photograph.

        It is measured by the ratio of second to first differences, and is at most 1.
        """
        channel = int(np.argmax(self.stats.contrast / self.units))
        runs = masks.sample_runs(self.values[..., channel], self.known[..., channel], 3)
        runs = runs[:, abs(runs).max(axis=0) <= self.limits.get(channel, math.inf)]
        first, second = (np.square(np.diff(runs, order, axis=0)) for order in (1, 2))
        if runs.shape[1] < masks.LEAST_RUNS or not first.any():
            return 1.0
        return float(
            np.clip(second.mean() / first.mean() / PHOTOGRAPH_ROUGHNESS, LEAST_ROUGHNESS, 1)
        )

    def fill_smoothly(self, tension: float, verbose: bool) -> None:
        """Fill the values that are not known with a spline.

        Extreme values enter it on a logarithmic scale, so that their influence stays local.
        """
        missing = int(self.known.size - np.count_nonzero(self.known))
        with progress("smooth fill", missing, verbose) as advance:
            for channel in range(self.values.shape[-1]):
                plane, limit = self.values[..., channel], self.limits.get(channel)
                if limit is not None:
                    _map_extremes(plane, limit, lambda size: 1 + np.log(size))
                spline.fill(plane, self.known[..., channel], tension, advance)
                if limit is not None:
                    _map_extremes(plane, limit, functools.partial(_expanded, limit=limit))

    def write(self, whole: Array, tile: Window, group: slice, estimates: Array) -> None:
        """Put the estimates for a tile and a group of channels into the missing pixels."""
        for channel, plane in enumerate(np.moveaxis(estimates, -1, 0), group.start):
            missing = ~self.observed[..., channel][tile]
            stats = ChannelStatistics(*(field[[channel]] for field in self.stats))
            restored = stats.restored(plane[missing], self.units[[channel]])
            whole[..., channel][tile][missing] = in_type_of(restored, whole)
