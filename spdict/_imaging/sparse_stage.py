"""The first stage of denoising: sparse approximation of overlapping patches (Elad and Aharon).

Each patch gets the sparsest code, found by OMP, whose error the noise can explain. Each pixel is
then a weighted mean of its noisy value and of the patches that cover it. All values are in units of
sigma.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from spdict._base.types import Array
from spdict._coding.coders import Omp
from spdict._imaging.channels import ChannelStatistics
from spdict._imaging.components import principal_axes, rotate
from spdict._imaging.layout import MOST_COLOURS, Shape, dimensions
from spdict._imaging.noisy_image import NoisyImage
from spdict._imaging.patches import Grid
from spdict._imaging.pixels import column_blocks
from spdict._imaging.restoration import (
    PatchCoder,
    Reader,
    Training,
    average_patches,
    fitted,
    read_patches,
    with_progress,
)

LARGEST_TRAINING_RMS = 2.0  # in units of the contrast; the patches of photographs stay under it
CLEAR_RMS = 10.0  # training patches are not scaled under this, so that they stand out from noise
LOW_CONTRAST = 1.4  # up to this contrast, larger patches are used, which average more of the noise

# The default side of a patch at high and at low contrast, by the number of spatial axes
PATCH_SIDES = {1: (64, 64), 2: (8, 10), 3: (4, 5)}
MANY_AXES_SIDES = 2, 3
# The norm of the noise in a patch of n entries has a relative spread of 1 / sqrt(2n). A gain of
# 1 + GAIN_MARGIN / sqrt(n) is above that norm in about nine patches of ten.
GAIN_MARGIN = 0.9
NOISY_WEIGHT_FACTOR = 0.6  # Elad and Aharon's weight of 30 / sigma, at a contrast of 50


def usual_patch(spatial_shape: Shape, contrast: float) -> Shape:
    sides = PATCH_SIDES.get(dimensions(spatial_shape), MANY_AXES_SIDES)
    return fitted(sides[contrast <= LOW_CONTRAST], spatial_shape)


@dataclass(frozen=True)
class SparseStage:
    """The checked options. A gain or a weight of None follows the data."""

    iterations: int
    gain: float | None
    noisy_weight: float | None
    training_patches: int
    rule: Literal["forward", "classical"]
    exact: bool
    rng: np.random.Generator
    threads: int
    verbose: bool

    def estimate(self, image: NoisyImage, atoms: Array, shape: Shape) -> tuple[Array, Array]:
        """Return the estimate and the atoms, which are for all the channels or for only one."""
        grid, channels = Grid.over(image.shape[:-1], shape), len(atoms) // math.prod(shape)
        if channels < image.shape[-1]:
            return self._estimate_components(image, atoms, grid)
        pursuit = self._pursuit(len(atoms), math.prod(shape) * image.noisy_channels)
        atoms = self._learn(atoms, pursuit, image.read, image.pixels, grid, image.contrast)
        coder, weight = (
            PatchCoder(atoms, pursuit, channels, threads=1),
            self._weight(image.contrast),
        )
        return average_patches(image.read, grid, coder, weight, self.threads, self.verbose), atoms

    def _estimate_components(
        self, image: NoisyImage, atoms: Array, grid: Grid
    ) -> tuple[Array, Array]:
        """Code each principal component alone, so that the time is linear in the channels."""
        values = np.empty(image.shape, image.dtype, order="F")
        for columns in column_blocks(values):
            window = *[slice(None)] * (len(grid.shape) - 1), columns
            values[window] = image.read(window)
        basis, pursuit = principal_axes(values), self._pursuit(len(atoms), len(atoms))
        contrasts = ChannelStatistics.of(rotate(values, basis)).contrast
        # The strongest components are the slices of one volume, whose patches are one slice thick.
        strongest = values[..., :MOST_COLOURS, None]
        slices = Grid.over(strongest.shape[:-1], (*grid.shape, 1))
        atoms = self._learn(atoms, pursuit, _reader(strongest), strongest, slices, contrasts[0])
        coder, count = PatchCoder(atoms, pursuit, 1, threads=1), len(contrasts)
        for c in with_progress(range(count), lambda _: 1, count, "components", self.verbose):
            plane, weight = values[..., c : c + 1], self._weight(contrasts[c])
            plane[...] = average_patches(_reader(plane), grid, coder, weight, self.threads, False)
        return rotate(values, basis.T), atoms

    def _pursuit(self, entries: int, noisy_entries: int) -> Omp:
        gain = self.gain or 1 + GAIN_MARGIN / math.sqrt(entries)
        return Omp.checked(1, None, noisy_entries * gain**2, None, self.rule)

    def _weight(self, contrast: float) -> float:
        return NOISY_WEIGHT_FACTOR * contrast if self.noisy_weight is None else self.noisy_weight

    def _learn(
        self, atoms: Array, pursuit: Omp, read: Reader, pixels: Array, grid: Grid, contrast: float
    ) -> Array:
        if not self.iterations:
            return atoms
        corners, channels = (
            grid.sample(self.training_patches, self.rng),
            len(atoms) // math.prod(grid.shape),
        )
        patches = read_patches(read, pixels, grid.shape, corners, atoms.dtype)
        training = Training(pursuit, self.iterations, self.exact, self.verbose, self.threads)
        return training.learn(
            atoms, patches, channels, max(LARGEST_TRAINING_RMS * contrast, CLEAR_RMS)
        )


def _reader(values: Array) -> Reader:
    return lambda window: np.asfortranarray(values[window])
