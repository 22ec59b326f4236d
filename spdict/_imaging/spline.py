"""A smooth fill of missing pixels: the spline in tension.

With L the Laplacian of the grid of pixels, the missing values of x minimise

    |L x|^2 + tension * x^T L x.

Without tension this is biharmonic interpolation, which continues every slope into a hole and
therefore overshoots in rough data. With a high tension it is harmonic interpolation.

The image is first filled at half the resolution, recursively. From that start, conjugate gradients
solve for the missing pixels of one tile after another. Known pixels never change.

Reference: Smith and Wessel, "Gridding with continuous curvature splines in tension", 1990.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import scipy
from scipy import sparse

from spdict._base.types import Array
from spdict._imaging.layout import Shape
from spdict._imaging.pixels import Window
from spdict._imaging.tiles import tiles, widened

PIXELS_PER_TILE = 2**17  # one tile takes little memory, and Ctrl-C is answered quickly
OVERLAP = 8  # tiles are solved with this margin, so that no seam shows in a hole that spans several
STENCIL_REACH = 2  # of the square of the Laplacian
# The coarser level has settled the long waves, so more iterations change the result very little.
MOST_ITERATIONS = 60
RELATIVE_RESIDUAL = 1e-3


def _laplacian_rows(pixels: Array, shape: Shape) -> sparse.csr_array:
    """Return these rows of L. Pixels are numbered in column-major order."""
    columns, stride = [pixels], 1
    for length in shape:
        # Beyond an edge, a pixel is its own neighbour, which cancels that term.
        position = pixels // stride % length
        columns += [pixels - stride * (position > 0), pixels + stride * (position < length - 1)]
        stride *= length
    stencil = [len(columns) - 1.0] + [-1.0] * (len(columns) - 1)
    starts = len(columns) * np.arange(len(pixels) + 1)
    entries = np.tile(stencil, len(pixels)), np.column_stack(columns).ravel(), starts
    return sparse.csr_array(entries, (len(pixels), stride))


def _solve(values: Array, free: Array, tension: float) -> None:
    """Move the free values towards the minimum, while the others stay fixed."""
    pixels = np.flatnonzero(free.T)
    rows = _laplacian_rows(pixels, values.shape)
    laplacian = -scipy.ndimage.laplace(values.T, float, mode="nearest").ravel()
    gradient = rows @ laplacian + tension * laplacian[pixels]
    hessian = rows @ rows.T + tension * rows[:, pixels]
    values.T[free.T] -= scipy.sparse.linalg.cg(
        hessian, gradient, rtol=RELATIVE_RESIDUAL, maxiter=MOST_ITERATIONS
    )[0]


def _pair_sums(array: Array, axis: int) -> Array:
    first = np.moveaxis(array, axis, 0)
    sums = first[::2].copy("K")
    sums[: len(first) // 2] += first[1::2]
    return np.moveaxis(sums, 0, axis)


def _halved(values: Array, known: Array) -> tuple[Array, Array]:
    """Return the mean of the known values in each block of 2 x 2 ..., and where there are any."""
    shape = tuple((length + 1) // 2 for length in values.shape)
    means, any_known = np.empty(shape, values.dtype, "F"), np.empty(shape, bool, "F")
    for tile in tiles(shape, PIXELS_PER_TILE):
        fine = tuple(slice(2 * part.start, 2 * part.stop) for part in tile)
        sums, counts = (
            functools.reduce(_pair_sums, range(len(shape)), array)
            for array in (values[fine] * known[fine], known[fine].astype(values.dtype))
        )
        means[tile], any_known[tile] = sums / np.maximum(counts, 1), counts > 0
    return means, any_known


def _start_from(coarse: Array, values: Array, known: Array, tile: Window) -> None:
    """Set the missing values of a tile by linear interpolation of the coarser level."""
    missing = np.nonzero(~known[tile])
    places = [(index + part.start - 0.5) / 2 for index, part in zip(missing, tile, strict=True)]
    values[tile][missing] = scipy.ndimage.map_coordinates(coarse, places, order=1, mode="nearest")


def fill(
    values: Array, known: Array, tension: float, advance: Callable[[int], object] = lambda _: None
) -> None:
    """Overwrite the values of one channel that are not known. All values must be finite.

    `advance` receives the number of values that each step has filled.
    """
    damaged = [tile for tile in tiles(values.shape, PIXELS_PER_TILE) if not known[tile].all()]
    if not damaged:
        return
    coarse, coarse_known = _halved(values, known)
    fill(coarse, coarse_known, 4 * tension)  # the tension is per squared pixel
    for tile in damaged:
        _start_from(coarse, values, known, tile)
    for tile in damaged:
        solved, _ = widened(tile, OVERLAP, values.shape)
        window, inner = widened(solved, STENCIL_REACH, values.shape)
        free = np.zeros(values[window].shape, bool, "F")
        free[inner] = ~known[solved]
        _solve(values[window], free, tension)
        advance(int(np.count_nonzero(~known[tile])))
