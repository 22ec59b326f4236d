"""Contestants timed in turn, in one process, and the data that they are timed on."""

import contextlib
import ctypes
import functools
import os
import sys
import time

import image_data
import numpy as np
import reporting
from skimage import color, data
from threadpoolctl import threadpool_limits

import spdict

COLUMNS = "case; quality", "threads", "spdict (ms)", "rival (ms)", "ratio", "our quality", "rival's"


@contextlib.contextmanager
def silenced():
    """SPAMS prints from compiled code."""
    sys.stdout.flush()
    original = os.dup(1)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(original, 1)
            os.close(original)


def race(contestants, threads, rounds=5):
    """By name: the best time in seconds, and the last result."""
    seconds, results = dict.fromkeys(contestants, np.inf), {}
    with threadpool_limits(threads), silenced():
        for _ in range(rounds):
            for name, call in contestants.items():
                time.sleep(0.15 * (threads > 1))  # the last contestant's threads are still spinning
                began = time.perf_counter()
                results[name] = call()
                seconds[name] = min(seconds[name], time.perf_counter() - began)
    return seconds, results


def compare(name, ours, theirs, quality, threads, units=1, rounds=3):
    seconds, results = race({"ours": ours, "theirs": theirs}, threads, rounds)
    times = (f"{1e3 * seconds[who] / units:.3g}" for who in seconds)
    ratio = f"{seconds['theirs'] / seconds['ours']:.1f}x"
    reporting.row(
        name, threads, *times, ratio, *(f"{quality(result):.4f}" for result in results.values())
    )


@functools.cache
def patches(size, count, seed=0):
    """Centred and of unit norm, from photographs that scikit-image ships."""
    images = [
        data.camera() / 255,
        *map(color.rgb2gray, (data.astronaut(), data.coffee(), data.chelsea())),
    ]
    drawn = image_data.centred_units(
        image_data.random_patches(images, size, int(1.2 * count) + 50, seed)
    )
    return np.asfortranarray(drawn[:, :count])


@functools.cache
def patch_dictionary(size, atoms):
    return spdict.trainDL(
        patches(size, 30_000, seed=1), K=atoms, lambda1=1.2 / size, iter=100, verbose=False
    )


def gaussian(rows, columns, seed):
    matrix = np.random.default_rng(seed).standard_normal((columns, rows)).T
    return matrix / np.linalg.norm(matrix, axis=0)
