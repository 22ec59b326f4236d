"""Small synthetic pictures for the tests of patches, denoising and inpainting."""

import numpy as np
from scipy.ndimage import gaussian_filter


def discs(height, width, channels):
    """Overlapping blurred discs, which have flat regions and edges as a photograph does."""
    rng, (rows, columns) = np.random.default_rng(0), np.indices((height, width))
    image = np.full((height, width, channels), 128.0)
    for row, column, radius in rng.uniform([0, 0, 5], [height, width, 20], (40, 3)):
        colour = rng.uniform(30, 225) + rng.uniform(-20, 20, channels)
        image[np.hypot(rows - row, columns - column) < radius] = colour
    return gaussian_filter(image, (1, 1, 0)).astype(np.uint8).squeeze()


GREY, COLOUR = discs(80, 90, 1), discs(60, 70, 3)
QUICK = {"iter": 2}


def rmse(a, b):
    return np.sqrt(np.mean(np.subtract(a, b, dtype=float) ** 2))
