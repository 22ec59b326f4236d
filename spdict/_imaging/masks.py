"""The mask of an incomplete image: its checks, and what the observed pixels say about the image."""

from __future__ import annotations

import math

import numpy as np

from spdict._base import checks
from spdict._base.types import Array
from spdict._imaging.layout import MOST_COLOURS, Layout, Shape
from spdict._imaging.pixels import row_blocks
from spdict._imaging.tiles import cube_sides

CONVENTION = "it must be True where pixels are observed, whereas scikit-image marks the holes"

SAMPLED_RUNS = 2**14  # of neighbouring pixels
LEAST_RUNS = 100  # a mean over fewer runs than this is not trusted
# These limits apply to the mean difference of neighbours, relative to that of distant pixels.
ROUGHEST_PICTURE = 0.85
LEAST_CLEAR_DIFFERENCE = 0.3  # sampling does not make two parts of one picture differ this much
# A box with this many marked pixels on average is rarely empty if they are scattered at random.
MARKED_PER_BOX = 6
SAMPLED_BOXES = 256
MOST_EMPTY_BOXES = 1 / 3
LARGEST_USUAL_DAMAGE = 1 / 3  # as a fraction of the image, for scratches, text and holes
LARGEST_DAMAGE = 0.95  # a mask that is True for more pixels than this is never questioned


def sample_runs(plane: Array, marked: Array, length: int) -> Array:
    """Return random runs of `length` neighbouring values that are all marked, one per column."""
    rng, runs = np.random.default_rng(0), [np.empty((length, 0))]
    axes = [axis for axis, side in enumerate(plane.shape) if side >= length]
    for axis in axes:
        count = min(SAMPLED_RUNS, plane.size) // len(axes)
        index = [
            rng.integers(side - (length - 1) * (other == axis), size=count)
            for other, side in enumerate(plane.shape)
        ]
        index[axis] = index[axis] + np.arange(length)[:, None]
        runs.append(plane[tuple(index)][:, marked[tuple(index)].all(axis=0)])
    return np.hstack(runs)


def _roughness(plane: Array, marked: Array) -> float:
    """Compare the differences of marked neighbours with those of any two marked pixels.

    The result is about 1 for noise, and lower for a picture. It is NaN if that is not known.
    """
    pairs = sample_runs(plane, marked, 2)
    first, second = np.searchsorted(np.sort(pairs, None), pairs)  # ranks resist extreme values
    distant = abs(first - np.roll(second, 1)).sum()
    is_known = len(first) >= LEAST_RUNS and distant > 0
    return float(abs(first - second).sum() / distant) if is_known else math.nan


def _is_clustered(marked: Array, fraction: float) -> bool:
    """Whether the marked pixels leave large parts of the image empty, as scratches and holes do."""
    sides = np.array(cube_sides(marked.shape, MARKED_PER_BOX / fraction))
    limits = np.array(marked.shape) - sides + 1
    corners = np.random.default_rng(0).integers(limits, size=(SAMPLED_BOXES, marked.ndim))
    empty = sum(not marked[tuple(map(slice, corner, corner + sides))].any() for corner in corners)
    return empty > MOST_EMPTY_BOXES * SAMPLED_BOXES


def _seems_to_mark_holes(plane: Array, observed: Array) -> bool:
    """Whether the hidden pixels hold a picture, while the observed ones look like damage."""
    fraction = np.count_nonzero(observed) / observed.size
    if fraction > LARGEST_DAMAGE:
        return False
    hidden = ~observed
    if not (roughness := _roughness(plane, hidden)) < ROUGHEST_PICTURE:
        return False
    if fraction < LARGEST_USUAL_DAMAGE and _is_clustered(observed, fraction):
        return True
    if fraction > 1 / 2 and _is_clustered(hidden, 1 - fraction):
        return False  # an object is removed from a flat or noisy background
    one_value = plane[np.unravel_index(observed.argmax(), observed.shape)]
    is_constant = all((plane[r] == one_value)[observed[r]].all() for r in row_blocks(plane))
    noise_limit = max(ROUGHEST_PICTURE, roughness + LEAST_CLEAR_DIFFERENCE)
    return is_constant or _roughness(plane, observed) > noise_limit


def _with_channels(mask: Array, layout: Layout) -> Array:
    """Return a view of the mask with a last axis of one channel, or of all the channels."""
    spatial = layout.spatial_shape
    if mask.shape == spatial:
        return mask[..., None]
    allowed: list[Shape] = [(*spatial, 1), (*spatial, layout.channels)]
    moved = layout.to_pixels(mask) if mask.ndim == len(layout.shape) else mask
    checks.require(
        moved.shape in allowed,
        f"mask must have shape {spatial} or that of the image, not {mask.shape}",
    )
    return moved


def read_mask(mask: object, pixels: Array, layout: Layout) -> Array:
    """Return True for each observed value, in the shape of the pixels."""
    given = _with_channels(checks.booleans("mask", checks.real_array("mask", mask)), layout)
    checks.require(
        all(plane.any() for plane in np.moveaxis(given, -1, 0)),
        f"mask hides a whole channel of the image: {CONVENTION}",
    )
    observed = np.broadcast_to(given, pixels.shape)
    try:
        checks.finite("image", pixels, observed)
    except ValueError as error:
        raise ValueError(f"{error}, where mask is True: {CONVENTION}") from None
    for channel in range(min(layout.channels, MOST_COLOURS)):
        checks.require(
            not _seems_to_mark_holes(pixels[..., channel], observed[..., channel]),
            f"mask seems to mark the holes, because the pixels that it hides hold a picture:"
            f" {CONVENTION}. Pass mask == 0 instead. If the mask is right, set the missing pixels"
            " to 0 or NaN",
        )
    return observed
