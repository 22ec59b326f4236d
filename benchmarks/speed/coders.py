"""Cases for speed.py: the coders on batches, beside SPAMS. The unit is a signal."""

import functools

import numpy as np
import spams

import spdict
from benchmarks.speed.timing import Case, gaussian, mean_error, patch_dictionary, patches

OMP = {"eps": 0.0, "lambda1": 0.0}  # without these, SPAMS in float32 may return nothing


def on_patches(size, atoms, count):
    return lambda: (patches(size, count), patch_dictionary(size, atoms))


def on_noise(m, p, count):
    return lambda: (gaussian(m, count, 1), gaussian(m, p, 0))


def third_argument(function, X, D):
    rng = np.random.default_rng(0)
    if function == "lassoMask":
        return [np.asfortranarray(rng.random(X.shape) < 0.7)]
    if function == "lassoWeighted":
        return [np.asfortranarray(rng.uniform(0.5, 2, (D.shape[1], X.shape[1])), X.dtype)]
    return []


def coding(function, data, order="F", rule=None, **options):
    """SPAMS has only its own rule, and must copy input that is not column-major."""

    def build(dtype, threads):
        X, D = (np.asarray(matrix, dtype, order) for matrix in data())
        rest = third_argument(function, X, D)
        shared = (OMP if function == "omp" else {}) | options | {"numThreads": threads}
        ours = shared | ({"rule": rule} if rule else {})
        products = np.empty((X.shape[1], D.shape[1]), dtype)
        return Case(
            functools.partial(getattr(spdict, function), X, D, *rest, **ours),
            lambda: getattr(spams, function)(*map(np.asfortranarray, (X, D)), *rest, **shared),
            X.shape[1],
            functools.partial(mean_error, X, D),
            functools.partial(np.matmul, X.T, D, products),
        )

    return build


small, middling, big = (
    on_patches(8, 256, 20_000),
    on_patches(12, 512, 6000),
    on_patches(16, 1024, 2000),
)
CASES = {
    "lasso, 8x8, 256 atoms": coding("lasso", small, lambda1=0.15),
    "lasso, 8x8, C order": coding("lasso", small, order="C", lambda1=0.15),
    "lasso, 8x8, dense codes": coding("lasso", on_patches(8, 256, 3000), lambda1=0.03),
    "lasso, 8x8, mode 0": coding("lasso", small, lambda1=1.0, mode=0),
    "lasso, 8x8, mode 1": coding("lasso", on_patches(8, 256, 8000), lambda1=0.2, mode=1),
    "lasso, 12x12, 512 atoms": coding("lasso", middling, lambda1=0.1),
    "lasso, 16x16, 1,024 atoms": coding("lasso", big, lambda1=0.1),
    "lasso, 16x16, dense codes": coding("lasso", on_patches(16, 1024, 300), lambda1=0.04),
    "lasso, 256 x 1,024": coding("lasso", on_noise(256, 1024, 1500), lambda1=0.12),
    "lasso, 512 x 2,048": coding("lasso", on_noise(512, 2048, 400), lambda1=0.085),
    "lasso, 3 x 2, pos": coding("lasso", on_noise(3, 2, 1_000_000), lambda1=0.01, pos=True),
    "lasso, 3 x 2, pos, mode 0": coding(
        "lasso", on_noise(3, 2, 1_000_000), lambda1=0.5, mode=0, pos=True
    ),
    "lasso, 20 x 50": coding("lasso", on_noise(20, 50, 40_000), lambda1=0.15),
    "lasso, 15,000 x 15": coding("lasso", on_noise(15_000, 15, 2000), lambda1=0.005),
    "lassoMask, 8x8": coding("lassoMask", on_patches(8, 256, 4000), lambda1=0.15),
    "lassoWeighted, 8x8": coding("lassoWeighted", on_patches(8, 256, 10_000), lambda1=0.15),
    "omp, 8x8, 256 atoms, L = 10": coding("omp", small, L=10),
    "omp, 8x8, classical": coding("omp", small, rule="classical", L=10),
    "omp, 8x8, L = 24": coding("omp", on_patches(8, 256, 8000), L=24),
    "omp, 8x8, eps": coding("omp", small, L=64, eps=0.1),
    "omp, 8x8, eps, classical": coding("omp", small, rule="classical", L=64, eps=0.1),
    "omp, 12x12, 512 atoms, L = 15": coding("omp", middling, L=15),
    "omp, 16x16, 1,024 atoms, L = 20": coding("omp", big, L=20),
    "omp, 256 x 1,024, L = 32": coding("omp", on_noise(256, 1024, 2000), L=32),
    "omp, 512 x 2,048, L = 64": coding("omp", on_noise(512, 2048, 600), L=64),
    "omp, 20 x 50, L = 3": coding("omp", on_noise(20, 50, 200_000), L=3),
}
