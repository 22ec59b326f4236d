"""Contestants timed in turn, in one process, and the data that they are timed on."""

import contextlib
import ctypes
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from skimage import color, data
from threadpoolctl import threadpool_info, threadpool_limits

import spdict
from benchmarks.experiments import image_data

# In seconds. A short call is repeated for this long, because the first one after a pause finds its
# data out of the caches. That would count against several threads, since only they need the pause.
SHORTEST_TURN = 0.02


class Case(NamedTuple):
    ours: Callable
    rival: Callable
    units: int = 1  # signals or steps in a call
    quality: Callable | None = None  # of a result; lower is better
    product: Callable | None = None  # D.T @ X alone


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
            sys.stdout.flush()
            ctypes.CDLL(None).fflush(None)
            os.dup2(original, 1)
            os.close(original)


def require_same_blas_kernels():
    """Print the kernels of each OpenBLAS. The one in spams-bin may choose very old ones."""
    kernels = {
        os.path.basename(library["filepath"]): library["architecture"]
        for library in threadpool_info()
        if library["internal_api"] == "openblas"
    }
    print("BLAS kernels:", kernels)
    if len(set(kernels.values())) > 1:
        sys.exit("The libraries use different kernels. Set OPENBLAS_CORETYPE to the best of them.")


def race(contestants, threads, rounds=7):
    """By name: the best time in seconds, and the last result. Slow contests have two rounds."""
    seconds, results = dict.fromkeys(contestants, np.inf), {}
    deadline = time.perf_counter() + 1.2
    with threadpool_limits(threads), silenced():
        for number in range(rounds):
            for name, call in contestants.items():
                time.sleep(0.12 * (threads > 1))  # the last contestant's threads are still spinning
                turn_ends = time.perf_counter() + SHORTEST_TURN
                while time.perf_counter() < turn_ends:
                    results.pop(name, None)
                    began = time.perf_counter()
                    results[name] = call()
                    seconds[name] = min(seconds[name], time.perf_counter() - began)
            if number and time.perf_counter() > deadline:
                break
    return seconds, results


def mean_error(X, D, A):
    return np.sum((X - D @ A) ** 2) / X.shape[1]


def lasso_cost(X, D, lambda1, A=None, **options):
    A = spdict.lasso(X, D, lambda1=lambda1, **options) if A is None else A
    return mean_error(X, D, A) / 2 + lambda1 * abs(A).sum() / X.shape[1]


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


@functools.lru_cache(4)
def gaussian(rows, columns, seed):
    matrix = np.random.default_rng(seed).standard_normal((columns, rows)).T
    return matrix / np.linalg.norm(matrix, axis=0)
