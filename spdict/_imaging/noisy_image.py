"""A noisy image in units of sigma, so that denoising does not depend on its units or offset."""

from __future__ import annotations

import numpy as np

from spdict._base import checks
from spdict._base.types import Array
from spdict._imaging.channels import ChannelStatistics
from spdict._imaging.pixels import Window, in_type_of

# The following are in units of sigma.
# Extreme pixels are clipped to this distance from the centre while patches are coded, so that
# rounding does not hide the noise beside them. They are returned unchanged.
LEAST_MAX_DISTANCE = 1000.0
FLOAT32_CONTRAST = 300.0  # under this contrast, float32 resolves the noise well


class NoisyImage:
    """Some channels of an image, which are centred and divided by sigma one window at a time.

    If `rescales`, a channel whose contrast is far above that of the others is scaled down to it.
    It then helps to restore the others, but its own result is not the best.
    """

    def __init__(
        self,
        pixels: Array,
        channels: Array,
        stats: ChannelStatistics,
        sigmas: Array,
        rescales: bool,
    ) -> None:
        self.pixels, self.channels, sigmas = pixels, channels, sigmas[channels]
        self.shape = *pixels.shape[:-1], len(channels)
        self.stats = ChannelStatistics(*(field[channels] for field in stats))
        contrasts = self.stats.contrast / sigmas
        self.contrast, in_other_units = self.stats._replace(contrast=contrasts).common_contrast(1.0)
        in_other_units &= rescales
        scales = np.where(in_other_units, contrasts / max(self.contrast, 1), 1).clip(1)
        self.in_other_units = channels[in_other_units]
        self.noisy_channels = int(np.count_nonzero(scales == 1))
        self.units = sigmas * scales
        self.max_distance = np.maximum(self.stats.max_distance, LEAST_MAX_DISTANCE * self.units)
        is_precise = (contrasts / scales).max(initial=0) >= FLOAT32_CONTRAST
        self.dtype = checks.FLOAT64 if is_precise else checks.FLOAT32

    def _given(self, window: Window) -> Array:
        pixels = self.pixels[window]
        return pixels if pixels.shape[-1] == len(self.channels) else pixels[..., self.channels]

    def read(self, window: Window) -> Array:
        values = self.stats.normalised(self._given(window), self.units, self.max_distance)
        return np.asfortranarray(values, self.dtype)

    def write(self, clean: Array, window: Window, values: Array) -> None:
        """Store restored values in `clean`, which has the units and the type of the image."""
        pixels, centre = self._given(window), self.stats.centre
        restored = in_type_of(self.stats.restored(values, self.units), pixels).astype(pixels.dtype)
        is_extreme = (pixels < centre - self.max_distance) | (pixels > centre + self.max_distance)
        np.copyto(restored, pixels, where=is_extreme)
        clean[window][..., self.channels] = restored
