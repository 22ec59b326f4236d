"""The coders beside SPAMS and scikit-learn, in microseconds a signal."""

import functools

import numpy as np
import reporting
import spams
from sklearn.decomposition import sparse_encode
from timing import gaussian, patch_dictionary, patches, race

import spdict

OMP = {"eps": 0.0, "lambda1": 0.0}  # without these, SPAMS in float32 may return nothing
SLOW_SIGNALS = 200  # scikit-learn is timed on so many


def on_patches(size, atoms, count):
    return lambda: (patches(size, count), patch_dictionary(size, atoms))


def on_noise(m, p, count):
    return lambda: (gaussian(m, count, 1), gaussian(m, p, 0))


HEADLINE = {
    "lasso, 8x8, 256 atoms": (on_patches(8, 256, 10_000), "lasso", {"lambda1": 0.15}),
    "omp, 8x8, 256 atoms, L = 10": (on_patches(8, 256, 20_000), "omp", OMP | {"L": 10}),
}
OTHERS = {
    "lasso, dense codes": (on_patches(8, 256, 1000), "lasso", {"lambda1": 0.03}),
    "lasso, mode 0": (on_patches(8, 256, 4000), "lasso", {"lambda1": 1.0, "mode": 0}),
    "lasso, mode 1": (on_patches(8, 256, 2000), "lasso", {"lambda1": 0.2, "mode": 1}),
    "lasso, 16x16, 1,024 atoms": (on_patches(16, 1024, 500), "lasso", {"lambda1": 0.1}),
    "lasso, 3 x 2, pos": (on_noise(3, 2, 500_000), "lasso", {"lambda1": 0.01, "pos": True}),
    "lasso, 20 x 50": (on_noise(20, 50, 20_000), "lasso", {"lambda1": 0.15}),
    "lasso, 15,000 x 15": (on_noise(15_000, 15, 1000), "lasso", {"lambda1": 0.005}),
    "lassoMask": (on_patches(8, 256, 1000), "lassoMask", {"lambda1": 0.15}),
    "lassoWeighted": (on_patches(8, 256, 4000), "lassoWeighted", {"lambda1": 0.15}),
    "omp, eps": (on_patches(8, 256, 10_000), "omp", OMP | {"L": 64, "eps": 0.1}),
    "omp, 20 x 50, L = 3": (on_noise(20, 50, 100_000), "omp", OMP | {"L": 3}),
    "omp, 256 x 1,024, L = 32": (on_noise(256, 1024, 2000), "omp", OMP | {"L": 32}),
    "omp, 512 x 2,048, L = 64": (on_noise(512, 2048, 600), "omp", OMP | {"L": 64}),
}


def third_argument(function, X, D):
    rng = np.random.default_rng(0)
    if function == "lassoMask":
        return [np.asfortranarray(rng.random(X.shape) < 0.7)]
    if function == "lassoWeighted":
        return [np.asfortranarray(rng.uniform(0.5, 2, (D.shape[1], X.shape[1])), X.dtype)]
    return []


def scikit_learn(function, X, D, options):
    method = {"algorithm": "lasso_lars", "alpha": options["lambda1"]}
    if function == "omp":
        method = {"algorithm": "omp", "n_nonzero_coefs": options["L"]}
    return sparse_encode(X[:, :SLOW_SIGNALS].T, D.T, **method).T


def share_agreeing(D, ours, theirs):
    """Of the signals, by their fits."""
    return np.mean(np.linalg.norm(D @ (ours - theirs), axis=0) < 1e-3)


def report(name, case, dtype, threads, with_scikit_learn):
    data, function, options = case
    X, D = (np.asfortranarray(matrix, dtype) for matrix in data())
    arguments = X, D, *third_argument(function, X, D)
    contestants = {
        library: functools.partial(
            getattr(library, function), *arguments, numThreads=threads, **options
        )
        for library in (spdict, spams)
    }
    if with_scikit_learn:
        contestants["sklearn"] = lambda: scikit_learn(function, X, D, options)
    seconds, codes = race(contestants, threads, rounds=5 if with_scikit_learn else 3)
    ours, theirs = (1e6 * seconds[library] / X.shape[1] for library in (spdict, spams))
    agreeing = share_agreeing(D, codes[spdict], codes[spams])
    others = []
    if with_scikit_learn:
        rule = {"rule": "classical"} if function == "omp" else {}
        same_rule = getattr(spdict, function)(X[:, :SLOW_SIGNALS], D, dense=True, **options, **rule)
        agreeing = min(agreeing, share_agreeing(D, same_rule, codes["sklearn"]))
        others = [round(1e6 * seconds["sklearn"] / SLOW_SIGNALS)]
    reporting.row(
        name, dtype, threads, ours, theirs, *others, f"{theirs / ours:.1f}x", f"{agreeing:.1%}"
    )
    if agreeing < 0.95:
        raise SystemExit("the answers differ")


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument("--all", action="store_true", help="more shapes and modes, on one thread")
    arguments = parser.parse_args()
    spdict.show_config()
    reporting.header(
        "case", "type", "threads", "spdict", "SPAMS", "scikit-learn", "SPAMS / spdict", "agree"
    )
    for name, case in HEADLINE.items():
        for dtype in ("float64", "float32"):
            for threads in (1, 2):
                report(name, case, dtype, threads, True)
    if arguments.all:
        reporting.header("case", "type", "threads", "spdict", "SPAMS", "SPAMS / spdict", "agree")
        for name, case in OTHERS.items():
            for dtype in ("float64", "float32"):
                report(name, case, dtype, 1, False)


if __name__ == "__main__":
    main()
