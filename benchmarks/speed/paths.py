"""The cost of a grid of penalties, of the Gram form, and of non-negative pursuits.

Each row compares two calls of spdict, on one thread. regressions.py compares paths with other
libraries.
"""

import copy
import functools

import numpy as np

import spdict
from benchmarks import reporting
from benchmarks.speed.regression_cases import SHAPES, Problem
from benchmarks.speed.timing import gaussian, patch_dictionary, patches, race

GRID_SIZES = 10, 20, 50, 100
SIGNALS = 4000
lasso, lasso_path, omp = (
    functools.partial(function, numThreads=1)
    for function in (spdict.lasso, spdict.lasso_path, spdict.omp)
)


def compare(name, base, *others):
    """Print the time of the first call, and the multiple of it that each other call takes."""
    seconds, _ = race(dict(enumerate([base, *others])), 1)
    first, *rest = seconds.values()
    reporting.row(name, 1e3 * first, *(time / first for time in rest))


def gradients(X, D, path):
    """Compute what the optimality check of every code needs, with two products of matrices."""
    used = np.flatnonzero(path.any(axis=1))
    return (np.tile(X, path.shape[1] // X.shape[1]) - D[:, used] @ path[used]).T @ D


def compare_grids(name, X, D, largest, smallest, **options):
    """The last column is a floor: one call of lasso, and then a copy or a check of all codes."""
    grids = [np.geomspace(largest, smallest, size) for size in GRID_SIZES]
    calls = [functools.partial(lasso_path, X, D, grid, **options) for grid in grids]
    alone, path = functools.partial(lasso, X, D, lambda1=smallest, **options), calls[-1]()
    if options:  # no two dense codes have the same signs, so each needs its own check
        rest = functools.partial(gradients, X, D, np.hstack([A.toarray() for A in path]))
    else:
        rest = functools.partial(copy.deepcopy, path)
    compare(name, alone, *calls, lambda: (alone(), rest()))


def patch_problem(dtype):
    return (np.asfortranarray(M, dtype) for M in (patches(8, SIGNALS), patch_dictionary(8, 256)))


def nearly_equal_atoms(m, p):
    times, places = np.linspace(0, 1, m), np.linspace(0, 1, p)[:, None]
    rows = {
        "bumps": np.exp(-(((times - places) / 0.1) ** 2) / 2),
        "exponentials": np.exp(-times * (0.5 + 7.5 * places)),
    }
    return {name: M.T / np.linalg.norm(M, axis=1) for name, M in rows.items()}


def grids():
    sizes = (f"{k} penalties" for k in GRID_SIZES)
    reporting.header("case", "smallest penalty alone, ms", *sizes, f"floor for {GRID_SIZES[-1]}")
    for dtype in "float64", "float32":
        for smallest in 0.15, 0.05, 0.01:
            compare_grids(f"patches to {smallest}, {dtype}", *patch_problem(dtype), 1, smallest)
    for shape in SHAPES:
        problem = Problem.generate("lasso", shape, [1, 0.01])
        compare_grids(f"{shape}, to 1/100", problem.Y, problem.X, *problem.lambdas)
    problem = Problem.generate("elastic net", "wide", [1, 0.01])
    compare_grids("elastic net, wide", problem.Y, problem.X, *problem.lambdas, lambda2=1.0)
    for name, D in nearly_equal_atoms(32, 65_536).items():
        x = D[:, :: D.shape[1] // 3].sum(axis=1, keepdims=True) + gaussian(len(D), 1, 1) / 10
        top = abs(D.T @ x).max()
        compare_grids(f"65,536 {name}", x, D, top, top / 100)


def gram_form():
    reporting.header("case", "from D, ms", "from Q and q")
    D = gaussian(100, 2000, 0)
    Q = D.T @ D
    for name, coder in {
        "lasso": functools.partial(lasso, lambda1=0.15),
        "omp": functools.partial(omp, L=10),
    }.items():
        for n in 1, 20, 1000:
            X = gaussian(100, n, 1)
            calls = functools.partial(coder, X, D), functools.partial(coder, X, Q=Q, q=D.T @ X)
            compare(f"{name}, 100 x 2,000, {n} signals", *calls)


def non_negative_pursuit():
    reporting.header("case", "omp, ms", "with pos")
    for dtype in "float64", "float32":
        X, D = patch_problem(dtype)
        for name, data in {"patches": (X, D), "their magnitudes": (abs(X), abs(D))}.items():
            calls = (functools.partial(omp, *data, L=10, pos=pos) for pos in (False, True))
            compare(f"{name}, L = 10, {dtype}", *calls)


if __name__ == "__main__":
    reporting.parser(__doc__, needs_data=False).parse_args()
    grids()
    gram_form()
    non_negative_pursuit()
