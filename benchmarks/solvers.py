"""The rest of the decomposition and learning toolboxes beside SPAMS. A lower quality is better."""

import functools

import numpy as np
import reporting
import spams
from scipy import sparse
from timing import COLUMNS, compare, gaussian, patch_dictionary, patches

import spdict


def mean_error(X, D, A):
    return np.sum((X - D @ A) ** 2) / X.shape[1]


def lasso_cost(X, D, A, lambda1):
    return mean_error(X, D, A) / 2 + lambda1 * abs(A).sum() / X.shape[1]


def coding_cases():
    X, D = patches(8, 10_000), patch_dictionary(8, 256)
    few, groups = X[:, :2000], np.arange(0, 10_000, 10, dtype=np.int32)
    error = functools.partial(mean_error, X, D)
    yield "somp, groups of 10, L = 20; error", (X, D, groups), {"L": 20}, error
    yield (
        "cd, tol = 1e-6; objective",
        (few, D, sparse.csc_matrix((256, 2000))),
        {"lambda1": 0.15, "tol": 1e-6},
        lambda A: lasso_cost(few, D, A, 0.15),
    )
    yield (
        "l1L2BCD, groups of 10; objective",
        (few, D, np.zeros((256, 2000), order="F"), groups[:200]),
        {"lambda1": 0.15},
        lambda A: (
            mean_error(few, D, A) / 2
            + 0.075 * 10**0.5 * np.linalg.norm(A.reshape(256, 200, 10), axis=2).sum() / 2000
        ),
    )
    yield (
        "decompSimplex; error",
        (few, D),
        {"computeXtX": True},
        functools.partial(mean_error, few, D),
    )
    U = gaussian(300, 1000, 0)
    for mode in (1, 2, 5):
        options = {"mode": mode, "thrs": 0.5, "lambda1": 0.01, "lambda2": 0.01, "pos": False}
        yield (
            f"sparseProject, mode {mode}; distance",
            (U,),
            options,
            lambda V: np.sum((U - V) ** 2) / 1000,
        )


def learning_cases():
    X = patches(8, 30_000)
    positive, few = np.asfortranarray(abs(X)), X[:, :3000]
    steps = {"iter": 60, "batchsize": 512}
    online = {"K": 256, "verbose": False, **steps}

    def penalised(signals, lambda1, pos=False):
        return lambda D: lasso_cost(
            signals[:, :3000],
            D,
            spdict.lasso(signals[:, :3000], D, lambda1=lambda1, pos=pos),
            lambda1,
        )

    yield (
        "trainDL, mode 3, 8 atoms; error",
        (X,),
        {"mode": 3, "lambda1": 8.0, **online},
        lambda D: mean_error(few, D, spdict.omp(few, D, L=8)),
    )
    yield (
        "trainDL, modeD 1; objective",
        (X,),
        {"lambda1": 0.1, "modeD": 1, "gamma1": 0.1, **online},
        penalised(X, 0.1),
    )
    yield (
        "trainDL_Memory; objective",
        (X,),
        {"K": 256, "lambda1": 0.15, **steps},
        penalised(X, 0.15),
    )
    yield "nmf, K = 49; objective", (positive,), {"K": 49, **steps}, penalised(positive, 0, True)
    yield (
        "nnsc, K = 128; objective",
        (positive,),
        {"K": 128, "lambda1": 0.05, **steps},
        penalised(positive, 0.05, True),
    )
    yield (
        "archetypalAnalysis, p = 32; error",
        (few,),
        {"p": 32, "stepsAS": 20, "computeXtX": True},
        lambda Z: mean_error(few, Z, spdict.decompSimplex(few, Z)),
    )


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument("words", nargs="*", default=[""], help="run the cases whose names have one")
    words = parser.parse_args().words
    reporting.header(*COLUMNS)
    for name, arguments, options, quality in (*coding_cases(), *learning_cases()):
        if any(word in name for word in words):
            functions = (
                getattr(library, name.replace(";", ",").split(",")[0])
                for library in (spdict, spams)
            )
            calls = (functools.partial(f, *arguments, numThreads=1, **options) for f in functions)
            compare(name, *calls, quality, threads=1, rounds=2)


if __name__ == "__main__":
    main()
