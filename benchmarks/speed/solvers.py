"""Cases for speed.py: the other coders and learners beside SPAMS. The unit is a call."""

import functools

import numpy as np
import spams
from scipy import sparse

import spdict
from benchmarks.speed.timing import (
    Case,
    gaussian,
    lasso_cost,
    mean_error,
    patch_dictionary,
    patches,
)

GROUPS = np.arange(0, 10_000, 10, dtype=np.int32)
STEPS = {"iter": 40, "batchsize": 512}
ONLINE = {"K": 256, "verbose": False, **STEPS}


def same_call(function, data, quality, **options):
    """`quality` is given the data and the result."""

    def build(dtype, threads):
        if function in ("archetypalAnalysis", "decompSimplex"):
            dtype = "float64"  # in float32, SPAMS's solver on the simplex may never return
        arguments = [M.astype(dtype) if M.dtype.kind == "f" else M for M in data()]
        calls = (
            functools.partial(getattr(library, function), *arguments, numThreads=threads, **options)
            for library in (spdict, spams)
        )
        return Case(*calls, quality=functools.partial(quality, *data()))

    return build


def coding(count, *rest):
    return lambda: (patches(8, count), patch_dictionary(8, 256), *rest)


def signals(count, transform=np.asarray):
    return lambda: (transform(patches(8, count)),)


def objective(lambda1, **options):
    return lambda X, D: lasso_cost(X[:, :3000], D, lambda1, **options)


def row_objective(X, D, start, groups, A):
    rows = np.linalg.norm(A.reshape(len(A), -1, 10), axis=2)
    return mean_error(X, D, A) / 2 + 0.075 * 10**0.5 * rows.sum() / X.shape[1]


def projection(mode):
    options = {"mode": mode, "thrs": 0.5, "lambda1": 0.01, "lambda2": 0.01, "pos": False}
    return same_call(
        "sparseProject",
        lambda: (gaussian(300, 1000, 0),),
        lambda U, V: np.sum((U - V) ** 2) / 1000,
        **options,
    )


CASES = {
    "trainDL, mode 3, 8 atoms": same_call(
        "trainDL",
        signals(30_000),
        lambda X, D: mean_error(X, D, spdict.omp(X, D, L=8)),
        **ONLINE | {"mode": 3, "lambda1": 8.0},
    ),
    "trainDL, modeD 1": same_call(
        "trainDL", signals(30_000), objective(0.1), lambda1=0.1, modeD=1, gamma1=0.1, **ONLINE
    ),
    "trainDL_Memory": same_call(
        "trainDL_Memory", signals(30_000), objective(0.15), K=256, lambda1=0.15, **STEPS
    ),
    "nmf, K = 49": same_call("nmf", signals(30_000, abs), objective(0, pos=True), K=49, **STEPS),
    "nnsc, K = 128": same_call(
        "nnsc", signals(30_000, abs), objective(0.05, pos=True), K=128, lambda1=0.05, **STEPS
    ),
    "archetypalAnalysis, p = 32": same_call(
        "archetypalAnalysis",
        signals(2000),
        lambda X, Z: mean_error(X, Z, spdict.decompSimplex(X, Z)),
        p=32,
        stepsAS=20,
        computeXtX=True,
    ),
    "somp, groups of 10, L = 20": same_call(
        "somp", coding(10_000, GROUPS), lambda X, D, _, A: mean_error(X, D, A), L=20
    ),
    "cd, tol = 1e-6": same_call(
        "cd",
        coding(2000, sparse.csc_matrix((256, 2000))),
        lambda X, D, _, A: lasso_cost(X, D, 0.15, A),
        lambda1=0.15,
        tol=1e-6,
    ),
    "l1L2BCD, groups of 10": same_call(
        "l1L2BCD",
        coding(600, np.zeros((256, 600), order="F"), GROUPS[:60]),
        row_objective,
        lambda1=0.15,
    ),
    "decompSimplex": same_call("decompSimplex", coding(2000), mean_error, computeXtX=True),
    **{f"sparseProject, mode {mode}": projection(mode) for mode in (1, 2, 5)},
}
