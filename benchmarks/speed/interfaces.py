"""Cases for the speed benchmark: single signals, and the other interfaces."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import spams
import torch
from sklearn.decomposition import sparse_encode

import spdict
import spdict.torch
from benchmarks.speed.coders import OMP
from benchmarks.speed.timing import Case, patch_dictionary, patches
from spdict import estimators

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from outside_build import build_client

CALLS = 300


def data(count, dtype):
    return (np.asfortranarray(M, dtype) for M in (patches(8, count), patch_dictionary(8, 256)))


@functools.cache
def cython_client():
    with tempfile.TemporaryDirectory() as folder:
        return build_client(Path(folder))


def one_by_one(function, new_atoms, from_cython=False, **options):
    """With `new_atoms`, Python's calls go through 32 copies of D, and Cython's set D each time."""

    def build(dtype, threads):
        X, D = data(CALLS, dtype)
        copies = [D.copy(order="F") for _ in range(32 if new_atoms else 1)]
        pairs = [(X[:, i : i + 1], copies[i % len(copies)]) for i in range(CALLS)]
        shared = (OMP if function == "omp" else {}) | options | {"numThreads": threads}
        ours, rival = (
            lambda coder=getattr(library, function): [coder(*pair, **shared) for pair in pairs]  # noqa: B008
            for library in (spdict, spams)
        )
        if from_cython:
            codes = np.empty((D.shape[1], CALLS), dtype, order="F")
            how = {"new_dictionary": new_atoms, "with_gram": not new_atoms}
            ours = functools.partial(cython_client().solve, function, X, D, codes, **how, **options)
        return Case(ours, rival, CALLS)

    return build


def prepared(function, atom_count=256, width=1, **options):
    """Each call has `width` signals. spdict is given a Dictionary, and SPAMS the array."""

    def build(dtype, threads):
        calls = CALLS if atom_count <= 256 else 5  # SPAMS builds a Gram matrix in every call
        X = np.asfortranarray(patches(8, calls * width), dtype)
        D = np.asfortranarray(patch_dictionary(8, atom_count), dtype)
        shared = (OMP if function == "omp" else {}) | options | {"numThreads": threads}
        blocks = np.split(X, calls, axis=1)

        def run(coder, atoms):
            return lambda: [coder(x, atoms, **shared) for x in blocks]

        ours = run(getattr(spdict, function), spdict.Dictionary(D))
        return Case(ours, run(getattr(spams, function), D), calls * width)

    return build


def beside_scikit_learn(dtype, threads):
    X, D = data(300, dtype)
    coder = estimators.SparseCoder(D.T, lambda1=0.15, n_jobs=threads).fit(X.T)
    rival = functools.partial(sparse_encode, X.T, D.T, algorithm="lasso_lars", alpha=0.15)
    return Case(functools.partial(coder.transform, X.T), rival, 300)


def sparse_coder(dtype, threads):
    X, D = data(20_000, dtype)
    coder = estimators.SparseCoder(D.T, lambda1=0.15, n_jobs=threads).fit(X.T)
    flat = functools.partial(spdict.lasso, X, D, lambda1=0.15, dense=True, numThreads=threads)
    return Case(functools.partial(coder.transform, X.T), flat, 20_000)


def fitting(estimator, flat, count, targets=lambda X: ()):
    def build(dtype, threads):
        X, _ = data(count, dtype)
        return Case(
            functools.partial(estimator.set_params(n_jobs=threads).fit, X.T, *targets(X)),
            functools.partial(flat, X, *targets(X), numThreads=threads),
        )

    return build


def layer(dtype, threads):
    X, D = data(10_000, dtype)
    slopes = np.ones((256, 10_000), dtype, order="F")
    x, module = torch.tensor(X.T, requires_grad=True), spdict.torch.Lasso(64, 256, 0.15, D=D)
    module.to(x.dtype)
    torch.set_num_threads(threads)

    def flat():
        A = spdict.lasso(X, D, lambda1=0.15, numThreads=threads)
        return A.toarray(), spdict.lasso_grad(X, D, A, slopes, numThreads=threads)

    def ours():
        return torch.autograd.grad(module(x), [x, module.weight], torch.from_numpy(slopes.T))

    return Case(ours, flat, 10_000)


def importing(dtype, threads):
    commands = ([sys.executable, "-P", "-c", f"import {name}"] for name in ("spdict", "spams"))
    return Case(*(functools.partial(subprocess.run, command, check=True) for command in commands))


STEPS = {"lambda1": 0.15, "rho": 1, "nu": 1e-5}
CASES = {
    "one lasso a call, same D": one_by_one("lasso", False, lambda1=0.15),
    "one lasso a call, new D": one_by_one("lasso", True, lambda1=0.15),
    "one omp a call, same D": one_by_one("omp", False, L=10),
    "one omp a call, new D": one_by_one("omp", True, L=10),
    "one lasso a call, prepared D": prepared("lasso", lambda1=0.15),
    "one omp a call, prepared D": prepared("omp", L=10),
    "three lassos a call, 2,000 prepared atoms": prepared("lasso", 2000, 3, lambda1=0.15),
    "one lasso from Cython, same D": one_by_one("lasso", False, True, lambda1=0.15),
    "one lasso from Cython, new D": one_by_one("lasso", True, True, lambda1=0.15),
    "SparseCoder, against scikit-learn": beside_scikit_learn,
    "SparseCoder, against lasso": sparse_coder,
    "KSVD, against ksvd": fitting(
        estimators.KSVD(256, L=8, max_iter=4),
        functools.partial(spdict.ksvd, K=256, L=8, iter=4),
        10_000,
    ),
    "OnlineDictionaryLearning, against trainDL": fitting(
        estimators.OnlineDictionaryLearning(256, lambda1=0.15, max_iter=40),
        functools.partial(spdict.trainDL, K=256, lambda1=0.15, lambda2=0, iter=40, verbose=False),
        20_000,
    ),
    "TaskDrivenClassifier, against train_task_driven": fitting(
        estimators.TaskDrivenClassifier(50, max_iter=200, **STEPS),
        functools.partial(spdict.train_task_driven, K=50, iter=200, loss="multi-logistic", **STEPS),
        5000,
        lambda X: (X[:4].argmax(axis=0),),
    ),
    "torch layer, against lasso and lasso_grad": layer,
    "import spdict": importing,
}
