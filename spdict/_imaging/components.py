"""The principal components of the channels of an image.

A rotation of the channels leaves white noise white, and gathers the detail in a few components.
"""

from __future__ import annotations

import numpy as np

from spdict._base.types import Array
from spdict._imaging.pixels import column_blocks

# Detail is measured by the difference of pixels this far apart. The pixels themselves would give
# the colours of the large areas, which are not those of edges and textures.
DETAIL_DISTANCE = 2
MOST_SAMPLED_ENTRIES = 2**21
# Larger differences are shortened to this quantile, so that extreme pixels do not turn the axes.
LONGEST_QUANTILE = 0.95


def principal_axes(values: Array) -> Array:
    """Return an orthonormal basis of the channels, in the order of falling detail."""
    channels = values.shape[-1]
    if channels == 1:
        return np.ones((1, 1), values.dtype)
    flat = values.reshape(-1, channels, order="F")
    # Among the spatial axes, the longest has the fewest pairs that wrap around an edge.
    axis = int(np.argmax(values.shape[:-1]))
    distance = min(DETAIL_DISTANCE * int(np.prod(values.shape[:axis])), len(flat) - 1)
    step = (values.size // MOST_SAMPLED_ENTRIES) | 1
    differences = np.subtract(
        flat[distance::step], flat[: len(flat) - distance : step], dtype=float
    )
    lengths = np.linalg.norm(differences, axis=1, keepdims=True)
    if longest := np.quantile(lengths, LONGEST_QUANTILE):
        differences /= np.maximum(lengths / longest, 1)
    return np.linalg.eigh(differences.T @ differences)[1][:, ::-1].astype(values.dtype)


def rotate(values: Array, basis: Array) -> Array:
    """Multiply each pixel by the basis in place, and return the values."""
    for columns in column_blocks(values):
        block = values[..., columns, :]
        block[...] = np.tensordot(basis.T, block.T, 1).T
    return values
