"""The second stage of denoising: groups of similar patches are restored jointly.

Each pass groups the patches that resemble a reference patch, and filters each group under the
guidance of the current estimate, starting from the sparse one. A pass removes only a part of the
noise, so that later passes can recover detail. Passes that mix the patches of a group alternate
with passes that mix the entries of each patch, because their errors differ. groups.pyx has the
formulas and the references. All values are in units of sigma.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from spdict._backend.threads import in_order
from spdict._base import checks
from spdict._base.constants.imaging import VECTOR_PADDING
from spdict._base.types import Array, DType
from spdict._imaging.components import principal_axes, rotate
from spdict._imaging.layout import MOST_COLOURS, Shape, dimensions
from spdict._imaging.mottling import without_mottling
from spdict._imaging.patches import all_corners, offsets_of, run_offsets
from spdict._imaging.pixels import Window, windows
from spdict._imaging.restoration import Reader, fitted, progress
from spdict._kernels import kernels


class Settings(NamedTuple):
    """What depends on the number of spatial axes. Lengths are in pixels, along each axis."""

    patch: int  # the side of a patch of one channel
    colour_patch: int  # the side of a patch that holds several channels
    growth: float  # under LOW_CONTRAST, the sides grow by this fraction
    step: float  # the distance between reference patches, as a fraction of their side
    search: int  # the side of the box of positions in which similar patches are sought
    mottling: float  # the size of what the passes leave of the noise in a flat area
    tile: int  # larger arrays are restored in overlapping tiles, which bounds the memory


# The settings for up to three axes and the next constants were chosen on validation data.
SETTINGS = {
    1: Settings(48, 24, 1 / 6, 1 / 2, 4096, 0.18, 2**19),
    2: Settings(6, 4, 1 / 6, 7 / 8, 48, 0.08, 768),
    3: Settings(4, 3, 0, 3 / 4, 11, 0.05, 128),
}
MANY_AXES_SETTINGS = Settings(2, 2, 0, 1, 5, 0.05, 32)
LOW_CONTRAST = 2.0  # under it, larger patches are used, which average more of the noise
PASSES = 6
FIRST_NOISE = 0.8  # the noise that the passes leave falls linearly from this to 0
PATCH_MIX_GROUP, ENTRY_MIX_GROUP = 32, 64  # patches per group
ENTRY_MIX_RIDGE = 0.85  # the guide is smoother than the clean image, so less is shrunk
TAPER = 2.0  # the parameter of the Kaiser window that weights the entries of a patch

COMPONENTS_AT_ONCE = 3  # of an image with many channels
MOST_TILE_ENTRIES = 2**24  # tiles with many channels are smaller
LEAST_TILE_MARGINS = 4  # but their sides are at least this many margins, which limits the waste
REFERENCES_PER_BLOCK = 400  # a thread's block takes some tens of milliseconds
FLOAT32_RANGE = 100.0  # over a larger range of values, float32 cannot invert the Gram matrices
# A pixel keeps its value with this weight, which counts only if rounding hides the noise in all of
# its groups. The weight of a filtered patch is about 1 or more.
RESTING_WEIGHT = 1e-9
GUIDE, NOISY, REMOVED = range(3)  # the last axis of the state, as `filter_groups` reads it


def _padded(images: Array, dtype: DType) -> Array:
    """Return one column per index of the last axis, with the padding that the kernels need."""
    size = math.prod(images.shape[:-1])
    columns = np.zeros((size + VECTOR_PADDING, images.shape[-1]), dtype, order="F")
    _unpadded(columns, images.shape)[...] = images
    return columns


def _unpadded(columns: Array, shape: Shape) -> Array:
    return columns[:-VECTOR_PADDING].reshape(shape, order="F")


class Pass(NamedTuple):
    """One round of grouping and filtering."""

    mixes_patches: bool  # otherwise it mixes the entries of each patch
    shape: Shape  # of a patch
    steps: Shape  # between the reference patches
    search: Shape  # the sides of the search box
    is_joint: bool  # whether a patch holds all the channels, or each channel is filtered alone
    number: int  # from 0 to PASSES - 1

    def blocks(self, spatial_shape: Shape) -> Iterator[tuple[Window, Array]]:
        """Yield reference patches, with a window that holds their search boxes."""
        starts = []
        for last, step in zip(np.subtract(spatial_shape, self.shape), self.steps, strict=True):
            shifted = np.arange(self.number * max(step // PASSES, 1) % step, last, step)
            starts.append(np.union1d(shifted, [0, last]))  # each pass has its own references
        counts = tuple(map(len, starts))
        for positions in windows(counts, _even_sides(counts, REFERENCES_PER_BLOCK)):
            references = all_corners([s[part] for s, part in zip(starts, positions, strict=True)])
            first, last = self.origins(references[:, [0, -1]], spatial_shape).T
            ends = last + self.search + self.shape - 1
            yield tuple(map(slice, first, ends)), references - first[:, None]

    def origins(self, references: Array, spatial_shape: Shape) -> Array:
        """Return the first position of each search box, which is moved to lie inside the image."""
        latest = np.subtract(spatial_shape, self.shape) + 1 - self.search
        return np.asarray((references.T - np.array(self.search) // 2).clip(0, latest).T)

    def match(self, image: Array, references: Array, dtype: DType) -> Array:
        """Return the corners of each group, as offsets in memory."""
        shape, spatial = image.shape, image.shape[:-1]
        group_size = PATCH_MIX_GROUP if self.mixes_patches else ENTRY_MIX_GROUP
        return kernels(dtype).match_patches(
            _padded(image[..., None], dtype),
            np.add.outer(run_offsets(shape, self.shape), np.arange(self.shape[0])).ravel(),
            offsets_of(references, spatial),
            offsets_of(self.origins(references, spatial), spatial),
            run_offsets((*spatial, 1), self.search),
            self.search[0],
            min(group_size, math.prod(self.search)),
        )

    def filter(self, state: Array, members: Array, dtype: DType) -> Array:
        """Return the weighted sums of the filtered groups, in the shape of the state."""
        images = _padded(state, dtype)
        sums, channels = np.zeros_like(images), state.shape[-2]
        runs = run_offsets(state.shape[:-1], self.shape).reshape(
            1 if self.is_joint else channels, -1
        )
        kaiser = functools.reduce(np.multiply.outer, [np.kaiser(n, TAPER) for n in self.shape])
        taper = np.resize(kaiser.T, (runs.shape[1], self.shape[0])).T.astype(dtype, order="F")
        ridge = 1.0 if self.mixes_patches else ENTRY_MIX_RIDGE
        target = FIRST_NOISE * (1 - (self.number + 1) / PASSES)
        for part in runs:
            kernels(dtype).filter_groups(
                images, sums, members, part, taper, self.mixes_patches, ridge, target
            )
        return _unpadded(sums, state.shape)

    def run(self, state: Array, matched: Array, threads: int) -> None:
        """Update the state. Patches are compared in `matched`."""

        def restore(block: tuple[Window, Array]) -> tuple[Window, Array]:
            window, references = block
            spread = np.ptp(matched[window], axis=tuple(range(len(window)))).max()
            dtype = checks.FLOAT32 if spread < FLOAT32_RANGE else checks.FLOAT64
            members = self.match(matched[window], references, dtype)
            return window, self.filter(state[window], members, dtype)

        sums = state * state.dtype.type(RESTING_WEIGHT)
        weights = sums[..., REMOVED]
        weights[...] = RESTING_WEIGHT
        for window, part in in_order(restore, self.blocks(state.shape[:-2]), threads):
            sums[window] += part
        state[..., REMOVED] += state[..., NOISY]
        np.divide(sums[..., :REMOVED], weights[..., None], out=state[..., :REMOVED])
        state[..., REMOVED] -= state[..., NOISY]


def _even_sides(shape: Shape, size: float) -> Shape:
    """Return the sides of equal windows, which are near to cubes with at most `size` entries."""
    sides = list(shape)
    for done, axis in enumerate(np.argsort(shape)):
        longest = max(int(size ** (1 / (len(shape) - done))), 1)
        sides[axis] = math.ceil(shape[axis] / math.ceil(shape[axis] / longest))
        size /= sides[axis]
    return tuple(sides)


def _passes(settings: Settings, pixels_shape: Shape, contrast: float) -> Iterator[Pass]:
    spatial, channels = pixels_shape[:-1], pixels_shape[-1]
    growth = 1 + settings.growth * (contrast < LOW_CONTRAST)
    for number in range(PASSES):
        mixes_patches = number % 2 == 0
        is_joint = channels > 1 and not mixes_patches
        side = round(growth * (settings.colour_patch if is_joint else settings.patch))
        # In a small image, a patch leaves room for its neighbours.
        shape = fitted(side, tuple((length + 1) // 2 for length in spatial))
        search = fitted(settings.search, tuple(np.subtract(spatial, shape) + 1))
        steps = tuple(max(round(settings.step * length), 1) for length in shape)
        yield Pass(mixes_patches, shape, steps, search, is_joint, number)


def _restore_tile(
    noisy: Array,
    guide: Array,
    settings: Settings,
    contrast: float,
    threads: int,
    advance: Callable[[int], object],
) -> Array:
    """Return the restored tile. Both arrays are overwritten."""
    channels, basis = noisy.shape[-1], principal_axes(guide)
    rotate(noisy, basis)
    rotate(guide, basis)
    at_once = channels if channels <= MOST_COLOURS else COMPONENTS_AT_ONCE
    for first in range(0, channels, at_once):
        part = np.s_[..., first : first + at_once]
        state = np.zeros((*guide[part].shape, 3), guide.dtype, order="F")
        state[..., GUIDE], state[..., NOISY] = guide[part], noisy[part]
        for one in _passes(settings, state.shape[:-1], contrast):
            matched = state[..., NOISY if one.number else GUIDE]
            if first:  # weak components are matched with the help of the strongest, which are done
                matched = np.concatenate([guide[..., :at_once].T, matched.T]).T
            one.run(state, matched, threads)
            advance(state.shape[-2])
        guide[part] = without_mottling(state[..., GUIDE], settings.patch, settings.mottling)
    return rotate(guide, basis.T)


def restored_tiles(
    read: Reader, estimate: Array, contrast: float, threads: int, verbose: bool
) -> Iterator[tuple[Window, Array]]:
    """Yield the result tile by tile. `read` gives the noisy image. The caller holds SerialBlas."""
    spatial, channels = estimate.shape[:-1], estimate.shape[-1]
    axes = dimensions(spatial)
    settings = SETTINGS.get(axes, MANY_AXES_SETTINGS)
    margin = settings.search // 2 + settings.patch
    size = max(
        min(settings.tile**axes, MOST_TILE_ENTRIES // channels),
        (LEAST_TILE_MARGINS * margin) ** axes,
    )
    tiles = list(windows(spatial, _even_sides(spatial, size)))
    with progress("groups", len(tiles) * channels * PASSES, verbose) as advance:
        for tile in tiles:
            wider = tuple(slice(max(part.start - margin, 0), part.stop + margin) for part in tile)
            guide = estimate[wider].copy(order="F")
            values = _restore_tile(read(wider), guide, settings, contrast, threads, advance)
            inner = tuple(
                slice(part.start - outer.start, part.stop - outer.start)
                for part, outer in zip(tile, wider, strict=True)
            )
            yield tile, values[inner]
