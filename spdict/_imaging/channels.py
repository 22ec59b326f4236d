"""The centre and the contrast of each channel of an image, which extreme pixels cannot change."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from spdict._base.scales import EXTREME_FACTOR, ordinary_limit
from spdict._base.types import Array
from spdict._imaging.pixels import row_blocks

# No value is counted for more than this fraction of the pixels. A fill value or a constant
# background is then not taken for the content of the image, however much of it is covered.
LARGEST_REPEAT = 0.01
# Distances of over this many times the median distance are extreme, even if over a tenth of the
# pixels have them.
FAR_FACTOR = 50.0
# The tails of a simulated star fall towards zero in steps that are smaller than this factor.
TAIL_STEP = 1e6
# Of a larger channel, only every 13th, 25th, ... pixel is measured. These strides are odd, so that
# the sample does not follow a few columns when the width is a power of two.
LARGEST_UNSAMPLED = 2**19
STRIDE_STEP = 12


class ChannelStatistics(NamedTuple):
    """Robust statistics of an image. Each field has one value per channel."""

    centre: Array  # a median
    contrast: Array  # the standard deviation of the ordinary pixels
    max_distance: Array  # a pixel that is further than this from the centre is extreme
    lowest: Array
    highest: Array

    @classmethod
    def of(cls, pixels: Array, observed: Array | None = None) -> ChannelStatistics:
        """Measure the observed pixels."""
        channels = (
            _measure_channel(pixels[..., c], None if observed is None else observed[..., c])
            for c in range(pixels.shape[-1])
        )
        return cls(*map(np.array, zip(*channels, strict=True)))

    def common_contrast(self, least: float = 0.0) -> tuple[float, Array]:
        """Return the contrast of the image, and a flag per channel that is in other units.

        Such a channel has a contrast far from that of the median channel, and is left out.
        Contrasts under `least` count as `least` in this comparison.
        """
        varying = self.contrast > 0
        if not varying.any():
            return 0.0, varying
        sizes = np.maximum(self.contrast, least)
        middle = np.quantile(sizes[varying], 0.5, method="lower")
        in_other_units = varying & (
            (sizes / EXTREME_FACTOR > middle) | (sizes < middle / EXTREME_FACTOR)
        )
        alike = self.contrast[varying & ~in_other_units]
        return math.hypot(*alike) / math.sqrt(len(alike)), in_other_units

    def normalised(self, pixels: Array, units: Array, max_distance: Array) -> Array:
        """Return the distances from the centre in these units, clipped to `max_distance`."""
        values = np.subtract(pixels, self.centre, dtype=float)
        values.clip(-max_distance, max_distance, out=values)
        values /= units
        return values

    def restored(self, values: Array, units: Array) -> Array:
        """Undo `normalised`, and stay within the observed range of each channel."""
        pixels: Array = self.centre + units * values
        return pixels.clip(self.lowest, self.highest, out=pixels)


def _without_tails(distances: Array) -> Array:
    """Drop the faint tails of smooth peaks, which are as small as the peaks' rounding errors."""
    distances = np.sort(distances)
    upper = distances[(len(distances) - 1) // 2 :]
    top = upper[np.append(upper[1:] / TAIL_STEP > upper[:-1], True).argmax()]
    return np.asarray(distances[distances >= np.finfo(float).eps * top])


def _measure_channel(plane: Array, observed: Array | None) -> tuple[float, ...]:
    """Return the fields of `ChannelStatistics` for one channel."""
    stride = 1 + STRIDE_STEP * (plane.size // LARGEST_UNSAMPLED)
    samples, extrema = [], []
    for rows in row_blocks(plane):
        part = plane[rows].ravel() if observed is None else plane[rows][observed[rows]]
        samples.append(part[::stride].astype(float))
        extrema += [float(part.min()), float(part.max())] if part.size else []
    values = np.concatenate(samples)
    distinct, counts = np.unique(values, return_counts=True)
    content = np.repeat(distinct, np.minimum(counts, math.ceil(LARGEST_REPEAT * len(values))))
    centre = float(content[len(content) // 2])
    distances = abs(content[content != centre] - centre)
    if not distances.size:
        return centre, 0.0, math.inf, min(extrema), max(extrema)
    distances = _without_tails(distances)
    middle = np.quantile(distances, 0.5, method="lower")
    max_distance = ordinary_limit(distances[distances / FAR_FACTOR <= middle])
    ordinary = values[abs(values - centre) <= max_distance] - centre
    peak = float(abs(ordinary).max())  # the squares must not overflow
    return centre, peak * float((ordinary / peak).std()), max_distance, min(extrema), max(extrema)
