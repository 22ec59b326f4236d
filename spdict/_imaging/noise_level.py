"""An estimate of the standard deviation of white noise, from the noisy image alone.

White noise has independent cosine coefficients of equal variance. The patches whose lower
frequencies hold no more than noise are flat, and their highest frequencies measure the noise. The
choice of these patches does not bias the measurement, because it uses other coefficients. The idea
is that of Ponomarenko, Lukin, Zriakhov, Kaarna and Astola (2007).
"""

from __future__ import annotations

import math

import numpy as np
import scipy

from spdict._base import checks
from spdict._base.types import Array
from spdict._imaging.layout import dimensions
from spdict._imaging.patches import Grid
from spdict._imaging.pixels import Window
from spdict._imaging.restoration import fitted, read_patches

PATCH_PIXELS = 64
LEAST_PATCH_PIXELS = 8  # fewer cannot tell noise from detail
MOST_PATCHES = 30_000
# These were chosen on the training pictures.
HIGH_FRACTION = 0.25  # of the frequencies, which measure the noise
FLAT_QUANTILE = 0.5  # this fraction of the patches of pure noise counts as flat
LEAST_FLAT = 0.02  # this fraction of the patches is used, however much texture there is
LEAST_FLAT_PATCHES = 500  # they overlap, so fewer would give an unsteady estimate
ROUNDS = 5  # the choice of the flat patches and the estimate depend on each other
# A patch is left out if more than these fractions of it have the highest or the lowest value, or
# equal their neighbour. It is saturated or filled with a constant, and so has less noise.
MOST_SATURATED, MOST_REPEATED = 0.05, 0.4


def _spectra(plane: Array, centre: float, unit: float) -> Array:
    """Return the squared cosine coefficients of some patches, in rows of rising frequency."""
    spatial = plane.shape[:-1]
    shape = fitted(round(PATCH_PIXELS ** (1 / dimensions(spatial))), spatial)
    checks.require(
        math.prod(shape) >= LEAST_PATCH_PIXELS, "the image is too small to estimate sigma: pass it"
    )
    corners = Grid.over(spatial, shape).sample(MOST_PATCHES, np.random.default_rng(0))

    def read(window: Window) -> Array:
        return np.asfortranarray(np.subtract(plane[window], centre, dtype=float) / unit)

    patches = read_patches(read, plane, shape, corners, checks.FLOAT64)
    saturated = ((patches == patches.min()) | (patches == patches.max())).mean(axis=0)
    repeated = (patches[1:] == patches[:-1]).mean(axis=0)
    is_noisy = (saturated <= MOST_SATURATED) & (repeated <= MOST_REPEATED)
    if is_noisy.mean() >= LEAST_FLAT:
        patches = patches.T[is_noisy].T
    spectra = scipy.fft.dctn(
        patches.T.reshape(-1, *shape[::-1]), axes=range(1, len(shape) + 1), norm="ortho"
    )
    frequencies = (np.indices(shape).T / shape).sum(axis=-1).ravel()
    return np.asarray(
        spectra.reshape(len(spectra), -1)[:, np.argsort(frequencies, kind="stable")].T ** 2
    )


def noise_level(plane: Array, centre: float, contrast: float) -> float:
    """Estimate sigma in pixels that have one channel, with this centre and contrast."""
    if not contrast:
        return 0.0
    with np.errstate(over="ignore", invalid="ignore"):  # a patch with an extreme pixel is not flat
        spectra = _spectra(plane, centre, contrast)[1:]
        high = round(HIGH_FRACTION * len(spectra))
        texture, noise = spectra[:-high].mean(axis=0), spectra[-high:].mean(axis=0)
    order = np.argsort(texture, kind="stable")
    texture, noise, low = texture[order], noise[order], len(spectra) - high
    count = len(order)
    least = min(max(math.ceil(LEAST_FLAT * count), LEAST_FLAT_PATCHES), (count + 1) // 2)
    for _ in range(ROUNDS):
        variance = np.median(noise[:count]) * high / scipy.special.chdtri(high, 0.5)
        limit = variance * scipy.special.chdtri(low, 1 - FLAT_QUANTILE) / low
        count = max(int(np.searchsorted(texture, limit)), least)
    return contrast * math.sqrt(variance)
