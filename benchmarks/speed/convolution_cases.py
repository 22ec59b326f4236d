"""The problems of the convolution benchmark. Signals have the shape (*shape, C, n)."""

from typing import NamedTuple

import numpy as np
from scipy import signal
from skimage import color, data, transform

import spdict


class Problem(NamedTuple):
    """Images are circular, as in SPORCO. 1-D codes are inside and non-negative, as in alphacsc."""

    X: np.ndarray
    D: np.ndarray
    lambda1: float

    @property
    def is_image(self):
        return self.D.ndim == 4

    @property
    def boundary(self):
        return "circular" if self.is_image else "inside"

    def code(self, **options):
        options = {"pos": not self.is_image, "numThreads": 1} | options
        return spdict.conv_lasso(self.X, self.D, self.lambda1, boundary=self.boundary, **options)

    def objective(self, A):
        rebuilt = spdict.conv_reconstruct(self.D, A, self.X.shape, boundary=self.boundary)
        return float(np.sum((self.X - rebuilt) ** 2) / 2 + self.lambda1 * abs(A).sum())

    def score(self, D):
        """Return the objective of other atoms, after coding afresh.

        The limit on the rounds only affects the collapsed atoms of a learner that has diverged.
        """
        other = self._replace(D=unit_atoms(np.asarray(D, float)))
        return other.objective(other.code(tol=1e-2, iter=14 if self.is_image else None))


def unit_atoms(D):
    return D / np.linalg.norm(D.reshape(-1, D.shape[-1]), axis=0)


def photograph(name, side, is_grey=True):
    """Return the details of the central square of one of scikit-image's photographs."""
    image = getattr(data, name)() / 255
    image = color.rgb2gray(image) if is_grey and image.ndim == 3 else image
    top, left = (np.array(image.shape[:2]) - (size := min(image.shape[:2]))) // 2
    square = transform.resize(image[top : top + size, left : left + size], (side, side))
    return spdict.split_lowpass(square)[1].reshape(side, side, -1, 1)


def image_problem(name, side, atoms, lambda1):
    from sporco.util import convdicts

    D = convdicts()[atoms].astype(float)
    D = unit_atoms(D.reshape(*D.shape[:2], -1, D.shape[-1]))
    return Problem(photograph(name, side, D.shape[2] == 1), D, lambda1)


def events(D, length, rate, noise, fraction, memory=0.0):
    """Random occurrences of the atoms, in autoregressive noise of a relative standard deviation."""
    rng, D = np.random.default_rng(1), unit_atoms(D)
    maps = length - len(D) + 1, D.shape[-1]
    codes = (rng.random(maps) < rate) * rng.lognormal(0, 0.4, maps)
    X = spdict.conv_reconstruct(D, codes, (length, D.shape[1], 1))
    background = signal.lfilter([1], [1, -memory], rng.standard_normal(X.shape), axis=0)
    X += noise * X.std() / background.std() * background
    return Problem(X, D, fraction * spdict.conv_lambda_max(X, D, pos=True))


def spikes(length=200_000):
    """Six neurons on one electrode: a sharp trough, and then a slower peak."""
    t, widths = np.arange(48)[:, None, None], np.linspace(1.5, 4, 6)
    peaks = np.exp(-(((t - 14 - 3 * widths) / (2.5 * widths)) ** 2)) * [
        0.7,
        0.2,
        0.5,
        0.1,
        0.6,
        0.3,
    ]
    return events(peaks - np.exp(-(((t - 14) / widths) ** 2)), length, 0.001, 0.3, 0.1)


def bursts(length=50_000):
    """Rank-1 oscillations on 16 channels in coloured noise, like EEG."""
    t = np.linspace(0, 1, 100)[:, None, None]
    waves = np.sin(np.pi * t) ** 2 * np.cos(2 * np.pi * t * np.linspace(2, 11, 10) * (1 + t / 4))
    weights = np.random.default_rng(2).standard_normal((16, 10))
    return events(waves * weights, length, 0.001, 0.7, 0.1, memory=0.9)


def sound(length=60_000):
    """Sixteen gammatones."""
    t, frequencies = np.arange(160)[:, None, None], np.geomspace(0.02, 0.3, 16)
    tones = t**3 * np.exp(-t * (0.06 + frequencies / 2)) * np.cos(2 * np.pi * frequencies * t)
    return events(tones, length, 0.002, 0.2, 0.03)


def seismic(length=100_000):
    """Four Ricker wavelets, which are smooth and nearly equal to their own shifts."""
    squares = ((np.arange(96)[:, None, None] - 47.5) / [4, 6, 9, 13]) ** 2
    return events((1 - squares) * np.exp(-squares / 2), length, 0.005, 0.2, 0.02)


CODING = {
    "astronaut, 8x8x64, 0.1": lambda: image_problem("astronaut", 192, "G:8x8x64", 0.1),
    "coffee, 8x8x32, 0.02": lambda: image_problem("coffee", 256, "G:8x8x32", 0.02),
    "gravel, 12x12x36, 0.05": lambda: image_problem("gravel", 192, "G:12x12x36", 0.05),
    "coins, 8x8x32, 0.005": lambda: image_problem("coins", 192, "G:8x8x32", 0.005),
    "cat in colour, 8x8x3x64, 0.05": lambda: image_problem("chelsea", 128, "RGB:8x8x3x64", 0.05),
    "spikes": spikes,
    "bursts, 16 channels": bursts,
    "sound": sound,
    "seismic": seismic,
}


def from_noise(X, shape, lambda1):
    return Problem(X, unit_atoms(np.random.default_rng(3).standard_normal(shape)), lambda1)


def photographs():
    names = "astronaut", "coffee", "chelsea", "coins", "rocket", "brick"
    X = np.concatenate([photograph(name, 128) for name in names], axis=3)
    return from_noise(X, (8, 8, 1, 32), 0.1)


def recording(problem):
    return from_noise(problem.X, problem.D.shape, problem.lambda1)


LEARNING = {
    "six photographs, 8x8x32": photographs,
    "spikes, learning": lambda: recording(spikes(100_000)),
    "sound, learning": lambda: recording(sound(30_000)),
}
