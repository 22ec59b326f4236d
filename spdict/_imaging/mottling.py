"""The last step of denoising, which smooths flat areas.

Patches leave faint blotches there, which are as wide as a patch or wider. The difference d between
the image and a blurred copy is therefore multiplied by e^2 / (e^2 + m^4), where e is the local mean
of d^2, and m is the usual size of a blotch. Anything that is a few times larger than m is kept.
"""

from __future__ import annotations

import numpy as np

from spdict._base.types import Array

# The width of each blur in patches, and the relative size of the blotches at that scale
SCALES = (1, 1.0), (2, 0.6)
PEAK_FACTOR = 3.0  # a single value of d counts for e as if it were this many times smaller
CLEAR_FACTOR = 1e3  # d is clipped to this many times m when it is measured, so it cannot overflow


def without_mottling(values: Array, patch_side: int, size: float) -> Array:
    """Return pixels, in units of sigma, without the blotches of this size."""
    from scipy.ndimage import uniform_filter  # slow to import

    def blurred(image: Array, width: int) -> Array:
        return np.asarray(uniform_filter(image.T, (1, *[width] * (image.ndim - 1))).T)

    for patches, factor in SCALES:
        width = patches * patch_side | 1
        detail = values - blurred(blurred(values, width), width)
        squares = np.square((detail / (factor * size)).clip(-CLEAR_FACTOR, CLEAR_FACTOR))
        energy = np.maximum(blurred(squares, 2 * width - 1), squares / PEAK_FACTOR**2)
        values = values - detail / (1 + np.square(energy))
    return values
