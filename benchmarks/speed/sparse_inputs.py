"""Time and memory with sparse signals or atoms, beside SPAMS and scikit-learn. Linux only.

Each call runs in its own process, on one thread. The memory is the peak beyond the input. The error
is the fraction of the energy of X that the best codes for the learned atoms leave, or that the
returned codes leave.
"""

import ctypes
import multiprocessing
import time
import warnings
from pathlib import Path

import numpy as np
import spams
from scipy import sparse
from sklearn.decomposition import MiniBatchNMF
from sklearn.linear_model import Lasso
from threadpoolctl import threadpool_limits

import spdict
from benchmarks import reporting
from benchmarks.speed.scaling import megabytes
from benchmarks.speed.timing import silenced

SIZE, DENSITY = 100_000, 1e-4
BATCH = 512


def uniform(columns, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    return sparse.csc_matrix(sparse.random(SIZE, columns, DENSITY, "csc", dtype, rng))


def error(X, D, A):
    """Return the relative squared error, without a dense residual."""
    A = sparse.csc_array(A)
    if sparse.issparse(D):
        return ((X - D @ A).data ** 2).sum() / (X.data**2).sum()
    return 1 - A.multiply(2 * (X.T @ D).T - D.T @ D @ A).sum() / (X.data**2).sum()


def nmf(K, minibatches, dtype):
    X, options = uniform(SIZE, dtype), {"K": K, "iter": minibatches, "batchsize": BATCH}

    def in_sklearn():
        model, samples = MiniBatchNMF(K, init="random", random_state=0), X.T
        for first in np.arange(minibatches) % (SIZE // BATCH) * BATCH:
            model.partial_fit(samples[first : first + BATCH])
        return model.components_.T

    calls = {
        "spdict": lambda: spdict.nmf(X, numThreads=1, **options),
        "SPAMS": lambda: spams.nmf(X, numThreads=1, **options),
        "scikit-learn": in_sklearn,
    }
    return calls, lambda U: error(X, U, spdict.lasso(X, U, lambda1=0, pos=True))


def sparse_signals():
    """SPAMS's lasso and scikit-learn's sparse_encode take only dense signals."""
    X = uniform(20_000)
    D = spdict.normalize(np.random.default_rng(1).standard_normal((SIZE, 50)))
    options = {"lambda1": 1e-3, "numThreads": 1}

    def from_products():
        Q, q = np.asfortranarray(D.T @ D), np.asfortranarray((X.T @ D).T)
        return spams.lasso(np.ones((1, X.shape[1]), order="F"), Q=Q, q=q, **options)

    calls = {"spdict": lambda: spdict.lasso(X, D, **options), "SPAMS, with Q and q": from_products}
    return calls, lambda A: error(X, D, A)


def sparse_atoms():
    """SPAMS's lasso takes only dense atoms, which would need 80 GB."""
    D = uniform(SIZE)
    X = sparse.csc_array(D @ uniform(100, seed=1))
    model = Lasso(0.1 / SIZE, fit_intercept=False, tol=1e-6)
    calls = {
        "spdict": lambda: spdict.lasso(X, D, lambda1=0.1, numThreads=1),
        "scikit-learn": lambda: model.fit(D, X.toarray()).sparse_coef_.T,
    }
    return calls, lambda A: error(X, D, A)


JOBS = {
    "nmf, K=20, 220 minibatches": lambda: nmf(20, 220, np.float64),
    "nmf, K=20, 220 minibatches, float32": lambda: nmf(20, 220, np.float32),
    "nmf, K=100, 10 minibatches": lambda: nmf(100, 10, np.float64),
    "lasso, 20,000 sparse signals": sparse_signals,
    "lasso, 100,000 sparse atoms": sparse_atoms,
}


def measure(name, place):
    """Return a row for the contestant at this place, or None if there are fewer contestants."""
    calls, quality = JOBS[name]()
    if place >= len(calls):
        return None
    library, call = list(calls.items())[place]
    warnings.simplefilter("ignore")
    ctypes.CDLL(None).malloc_trim(0)  # or the job would reuse, uncounted, what the set-up freed
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, began = megabytes("VmRSS"), time.process_time()
    with threadpool_limits(1), silenced():
        result = call()
    seconds, peak = time.process_time() - began, megabytes("VmHWM") - before
    return name, library, seconds, round(peak), f"{quality(result):.5f}"


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument("words", nargs="*", default=[""], help="run the jobs whose names have one")
    words = parser.parse_args().words
    reporting.header("job", "library", "CPU seconds", "peak (MiB)", "error")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in JOBS:
            place = 0
            while any(word in name for word in words) and (
                row := pool.apply(measure, (name, place))
            ):
                reporting.row(*row)
                place += 1


if __name__ == "__main__":
    main()
