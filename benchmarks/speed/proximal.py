"""Speed cases that compare the proximal functions with SPAMS. Times are per call.

fistaFlat is timed to the same objective: each library stops by its own rule, at the loosest
tolerance that brings it within 1e-5 of the least value.
"""

import functools

import numpy as np
import spams
from scipy import sparse

import spdict
from benchmarks.speed.timing import Case, gaussian, silenced

MOST_ITERATIONS = 1500


def operator(regul, shape=(300, 3000), **options):
    def build(dtype, threads):
        U = np.asfortranarray(gaussian(*shape, 0), dtype)
        shared = {"regul": regul, "numThreads": threads, **options}
        calls = (
            functools.partial(library.proximalFlat, U, **shared) for library in (spdict, spams)
        )
        return Case(*calls, quality=lambda V: np.sum((U - V) ** 2) / U.shape[1])

    return build


def regression_data(m, p, n, loss, density):
    rng = np.random.default_rng(0)
    if density < 1:
        X = sparse.random(m, p, density, "csc", random_state=rng, data_rvs=rng.standard_normal)
        X /= np.sqrt(m * density)
    else:
        X = spdict.normalize(gaussian(m, p, 0) + 0.5 * gaussian(m, 1, 1))
    width = 5 if loss == "multi-logistic" else n
    truth = rng.standard_normal((p, width)) * (rng.random((p, 1)) < 0.05)
    Y = X @ truth + 0.3 * np.sqrt(0.05 * p / m) * rng.standard_normal((m, width))
    Y = {"square": Y, "logistic": np.sign(Y), "multi-logistic": Y.argmax(axis=1)[:, None]}[loss]
    return Y, X, np.zeros((p, width))


def regression(m, p, n, loss="square", density=1, one_by_one=False, **penalty):
    # L0 is small because SPAMS never lowers it. it0=10 lets it stop before iteration 100.
    options = {"loss": loss, "L0": 1e-4, "it0": 10, **penalty}
    exact = functools.cache(lambda: regression_data(m, p, n, loss, density))

    def objective(result):
        return spdict.fistaFlat(*exact()[:2], result[0], True, max_it=0, tol=0, **options)[1][
            0
        ].sum()

    def run(library, data, threads, **stopping):
        more = {"numThreads": threads, **stopping, **options}
        Y, X, W0 = data
        if one_by_one:
            results = [library.fistaFlat(Y[:, [j]], X, W0[:, [j]], True, **more) for j in range(n)]
            return [np.hstack(parts) for parts in zip(*results, strict=True)]
        with_gram = loss == "square" and m >= p and n > 1
        return library.fistaFlat(Y, X, W0, True, compute_gram=with_gram, **more)

    def cast(dtype):
        return [
            M.astype(dtype) if sparse.issparse(M) else np.asfortranarray(M, dtype) for M in exact()
        ]

    @functools.cache
    def stopping(library):
        data = cast(float)
        least = objective(run(spdict, data, 1, tol=1e-7))
        for tolerance in np.geomspace(1e-1, 1e-8, 15):
            with silenced():
                result = run(library, data, 1, tol=tolerance, max_it=MOST_ITERATIONS)
            if objective(result) <= least * (1 + 1e-5):
                break
        # In float32, SPAMS may never meet its rule. It then stops where it does in float64.
        iterations = int(result[1][3].max()) if library is spams else MOST_ITERATIONS
        return {"tol": tolerance, "max_it": iterations}

    def build(dtype, threads):
        calls = (
            functools.partial(run, library, cast(dtype), threads, **stopping(library))
            for library in (spdict, spams)
        )
        return Case(*calls, quality=objective)

    return build


GROUPS = {"regul": "group-lasso-l2", "size_group": 5}
CASES = {
    "fistaFlat, 1,000 x 4,000, l1": regression(1000, 4000, 1, regul="l1", lambda1=0.3),
    "fistaFlat, 4,000 x 1,000, logistic, groups": regression(
        4000, 1000, 1, "logistic", lambda1=2e-4, **GROUPS
    ),
    "fistaFlat, 10,000 x 20,000, sparse, elastic net": regression(
        10_000, 20_000, 1, density=0.002, regul="elastic-net", lambda1=0.2, lambda2=0.01
    ),
    "fistaFlat, 2,000 x 300, softmax, l1l2": regression(
        2000, 300, 1, "multi-logistic", regul="l1l2", lambda1=3e-4
    ),
    "fistaFlat, 300 x 100, 50 tasks, trace norm": regression(
        300, 100, 50, regul="trace-norm", lambda1=1.0
    ),
    "fistaFlat, 200 problems of 50 x 100, l1": regression(50, 100, 200, regul="l1", lambda1=0.1),
    "fistaFlat, the same, a call each": regression(
        50, 100, 200, one_by_one=True, regul="l1", lambda1=0.1
    ),
    "fistaFlat, 200 problems of 400 x 50, groups": regression(400, 50, 200, lambda1=0.1, **GROUPS),
    "fistaFlat, 100 problems of 100 x 50, logistic": regression(
        100, 50, 100, "logistic", regul="l1", lambda1=0.003
    ),
    "proximalFlat, l1": operator("l1", lambda1=0.05),
    "proximalFlat, groups": operator(lambda1=0.1, **GROUPS),
    "proximalFlat, linf": operator("linf", lambda1=0.5),
    "proximalFlat, l1l2, wide": operator("l1l2", lambda1=1.0),
    "proximalFlat, l1l2, tall": operator("l1l2", (30_000, 30), lambda1=0.03),
    "proximalFlat, row-column": operator("l1linf-row-column", (100, 100), lambda1=0.5, lambda2=0.5),
    "proximalFlat, trace norm": operator("trace-norm", (200, 600), lambda1=1.0),
}
