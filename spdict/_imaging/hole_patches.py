"""Estimates of missing pixels from the sparse codes of the patches around them.

The known pixels of a patch x are coded by the lasso, under a window w that favours the centre. The
roughness of an atom is the norm of its gradient, relative to that of a typical atom:

    minimise |w * (x - D a)|^2 / 2 + lambda1 * sum_k roughness_k |a_k|.

Only patches with a missing pixel near their centre are coded. That pixel becomes a weighted mean of
these patches and of its smooth fill. The weight of a patch is the square of its known fraction, so
the smooth fill takes over where few pixels are known.

Reference: Mairal, Elad and Sapiro, "Sparse representation for color image restoration", 2008.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spdict._backend.codes import product
from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.types import Array
from spdict._coding.coders import Lasso
from spdict._imaging.dictionaries import cosine_basis
from spdict._imaging.layout import Shape, dimensions
from spdict._imaging.patches import Grid, all_corners, overlap_add, patches_at
from spdict._imaging.pixels import Window
from spdict._imaging.tiles import relative, tiles

ENTRIES_PER_TILE = 2**21  # of its patches; this is large, because all threads work on the same tile
LEAST_ROUGHNESS = 1e-3  # relative to a typical atom; it keeps the scale of constant atoms finite
LEAST_WEIGHT = 1e-15  # it avoids a division by zero at the pixels that lie in no coded patch
# The following were chosen on photographs.
STEPS_PER_SIDE = 4  # coding every patch would take four times as long, and gain nothing
MARGIN = 1 / 4  # a hole this close to the edge of a patch is left to the neighbouring patches
COLOUR_PER_GREY_ATOM = 1 / 4  # for each difference between colours, which has little detail


def _waves(shape: Shape, count: int) -> Array:
    """Return the waves of the lowest frequencies of a regular lattice. The first is constant."""
    density = max(count / math.prod(shape), 1) ** (1 / dimensions(shape))
    sizes = [math.ceil(side * density) if side > 1 else 1 for side in shape]
    frequencies = all_corners([np.arange(size) - size // 2 for size in sizes]).T / sizes
    lowest = np.argsort(np.square(frequencies).sum(axis=1), kind="stable")[:count]
    places = all_corners([np.arange(side) for side in shape]).T - (np.array(shape) - 1) / 2
    phases = 2 * np.pi * places @ frequencies[lowest].T
    # As in the Hartley transform, two opposite frequencies give the two phases of one wave.
    waves = np.cos(phases) + np.sin(phases)
    waves[:, 1:] -= waves[:, 1:].mean(axis=0)
    return np.asarray(waves)


def plane_waves(shape: Shape, count: int, is_used: Array) -> Array:
    """Return atoms that each have one direction, so that they continue an edge across a hole.

    Products of one cosine per axis have two directions, and restore photographs 0.4 dB worse.
    `is_used` has a flag for each channel. The atoms are zero in the other channels.
    """
    differences = int(np.count_nonzero(is_used)) - 1
    each = int(count / (differences + 1 / COLOUR_PER_GREY_ATOM))
    colours = np.eye(len(is_used))[:, is_used] @ cosine_basis(differences + 1)
    counts = [count - each * differences] + [each] * differences
    parts = [np.kron(colours[:, [c]], _waves(shape, n)) for c, n in enumerate(counts)]
    return unit_columns(np.hstack(parts), checks.FLOAT32)


def _favouring_smooth(atoms: Array, shape: Shape) -> Array:
    """Add a constant atom per channel, and shorten rough atoms so that their penalty is higher."""
    size = math.prod(shape)
    atoms = np.hstack([np.kron(np.eye(len(atoms) // size), np.full((size, 1), size**-0.5)), atoms])
    patches = atoms.T.reshape(atoms.shape[1], -1, *shape[::-1])
    roughness = sum(
        np.square(np.diff(patches, axis=axis)).reshape(len(patches), -1).sum(axis=1)
        for axis in range(2, patches.ndim)
    )
    typical = np.median(roughness) or 1.0
    return np.asfortranarray(atoms / np.sqrt(roughness / typical + LEAST_ROUGHNESS), checks.FLOAT32)


def _sine_window(shape: Shape, power: float) -> Array:
    """Return a window for the pixels of a patch, whose sum is 1."""
    sides = [np.sin(np.pi * (np.arange(side) + 0.5) / side) for side in shape]
    window = functools.reduce(np.multiply.outer, sides).ravel("F") ** power
    return np.asarray(window / window.sum(), checks.FLOAT32)


class Block(NamedTuple):
    """A tile with missing pixels, and the patches that estimate them."""

    tile: Window
    window: Window  # contains the tile and the patches
    starts: tuple[Array, ...]  # of the patches along each axis, relative to the window
    is_coded: Array  # one flag for each combination of starts

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.is_coded))

    @property
    def corners(self) -> Array:
        return all_corners(self.starts)[:, self.is_coded.ravel("F")]


def _steps(shape: Shape) -> Shape:
    """Return the distances between patches. Only a side of under 4 pixels has a step of 1."""
    return tuple(max(side // STEPS_PER_SIDE, min(2, side // 2), 1) for side in shape)


def _block(known: Array, grid: Grid, tile: Window) -> Block:
    """Find the patches that overlap the tile and have a missing pixel in their central part."""
    starts = [
        values[(values > part.start - side) & (values < part.stop)]
        for values, side, part in zip(grid.starts, grid.shape, tile, strict=True)
    ]
    window = tuple(slice(v[0], v[-1] + side) for v, side in zip(starts, grid.shape, strict=True))
    found: Array = ~np.asarray(known[window].all(axis=-1))
    for axis, (values, side) in enumerate(zip(starts, grid.shape, strict=True)):
        margin, last = int(MARGIN * side), grid.starts[axis][-1]
        lowest = np.where(values > 0, margin, 0)  # at an edge of the image there is no neighbour
        highest = side - 1 - np.where(values < last, margin, 0)
        places = values - values[0] + np.arange(side)[:, None].clip(lowest, highest)
        found = np.asarray(found.take(places, axis).any(axis))
    return Block(tile, window, tuple(values - values[0] for values in starts), found)


def blocks(known: Array, shape: Shape) -> Iterator[Block]:
    """Yield a block for each tile that has missing pixels."""
    spatial, steps = known.shape[:-1], _steps(shape)
    grid = Grid.over(spatial, shape, steps)
    pixels = ENTRIES_PER_TILE * math.prod(steps) / (math.prod(shape) * known.shape[-1])
    return (_block(known, grid, tile) for tile in tiles(spatial, pixels) if not known[tile].all())


class HoleCoder:
    """Estimates the missing pixels of blocks. The dictionary is prepared once for all of them."""

    def __init__(
        self, atoms: Array, shape: Shape, lambda1: float, smooth_weight: float, threads: int
    ) -> None:
        self.shape, self.lambda1, self.threads = shape, lambda1, threads
        self.importance = _sine_window(shape, 1)  # of each pixel in the squared error
        self.window = np.sqrt(self.importance * len(self.importance))
        self.atoms = _favouring_smooth(atoms, shape)
        windowed = self.atoms * np.resize(self.window, len(atoms))[:, None]
        self.dictionary = SolverDictionary(np.asfortranarray(windowed), is_reused=True)
        self.averaging = _sine_window(shape, 2)  # of each pixel in the mean of the patches
        self.smooth_weight = smooth_weight

    def _approximate(self, patches: Array, mask: Array, fractions: Array) -> Array:
        """Overwrite the patches with their approximations, and return them."""
        planes = patches.T.reshape(-1, len(self.window))  # one row per channel of each patch
        means = planes @ self.importance[:, None]
        planes -= means
        planes *= self.window
        coder = Lasso(self.lambda1 * fractions.astype(float))  # as `lassoMask` scales the penalty
        codes = coder.encode(patches, self.dictionary, self.threads, mask=mask).codes
        planes[...] = means
        return product(self.atoms, codes, self.threads, base=patches, out=patches)

    def _total(self, pixels_shape: Shape, weights: Array, corners: Array) -> Array:
        """Return, for each pixel, the sum of the weighted windows of the patches that cover it."""
        windows = np.outer(weights, self.averaging).T
        return overlap_add((*pixels_shape[:-1], 1), windows, self.shape, corners)

    def estimate(self, values: Array, known: Array, block: Block) -> Array:
        """Return the estimates for the block's tile. Missing `values` hold the smooth fill."""
        pixels, corners = np.asfortranarray(values[block.window]), block.corners
        channels = pixels.shape[-1]
        masks = patches_at(known[block.window].astype(pixels.dtype, "F"), self.shape, corners)
        fractions = np.tile(self.importance / channels, channels) @ masks
        # The smooth fill is weighted by the windows too, as they are low at the edge of the image.
        everywhere = np.full(len(fractions), self.smooth_weight, pixels.dtype)
        smooth = self._total(pixels.shape, everywhere, corners) + LEAST_WEIGHT
        useful = fractions > 0
        corners, fractions, mask = corners[:, useful], fractions[useful], (masks.T > 0)[useful].T
        patches = self._approximate(patches_at(pixels, self.shape, corners), mask, fractions)
        weights = fractions**2
        planes = patches.T.reshape(len(weights), channels, len(self.window))
        planes *= np.outer(weights, self.averaging)[:, None]
        sums = overlap_add(pixels.shape, patches, self.shape, corners) + smooth * pixels
        means = sums / (self._total(pixels.shape, weights, corners) + smooth)
        return np.asarray(means[relative(block.tile, block.window)])
