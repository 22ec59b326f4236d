"""Compare the functions for trees and graphs with SPAMS, on one thread and in float64.

The operators are exact in both libraries. SPAMS's structTrainDL takes 100 steps for each code,
whatever its `tol`. So it is compared both with the default `tol` and with a loose one, and the
table gives the mean objective of each dictionary on patches that are coded exactly.
"""

import functools
import re

import numpy as np
import spams
from skimage import data

import spdict
from benchmarks import reporting
from benchmarks.experiments import structures
from benchmarks.speed.timing import Case, race, require_same_blas_kernels


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@functools.cache
def wavelet():
    tree, order = structures.depth_first(structures.quadtree(512))
    return structures.haar(data.camera() + 25 * normal(512, 512)).reshape(-1, 1)[order], tree


@functools.cache
def tree71():
    return structures.depth_first(spdict.simpleGroupTree([10, 2, 2]))[0]


def grid(side, blob=0):
    image = normal(side, side)
    image[side // 4 : side // 2, side // 4 : side // 2] += blob
    return image.reshape(-1, 1), structures.windows(side)


def converted(structure, dtype):
    return structure | {"eta_g": structure["eta_g"].astype(dtype)}


def operator(problem, regul, lambda1, **options):
    def build(dtype, threads):
        U, structure = problem()
        U, name = np.asfortranarray(U, dtype), "Tree" if "tree" in regul else "Graph"
        shared = {"regul": regul, "lambda1": lambda1, "numThreads": threads, **options}
        calls = (
            functools.partial(
                getattr(library, f"proximal{name}"), U, converted(structure, dtype), **shared
            )
            for library in (spdict, spams)
        )
        return Case(*calls, quality=lambda V: np.sum((U - V) ** 2, dtype=float) / U.size)

    return build


def learner(regul, iterations, tol):
    def build(dtype, threads):
        X = np.asfortranarray(structures.camera_patches(), dtype)
        kind, solve, K = ("tree", spdict.fistaTree, 71)
        if regul == "graph":
            kind, solve, K = ("graph", spdict.fistaGraph, 100)
        structure = tree71() if kind == "tree" else structures.windows(10, wraps=True)
        problem = {kind: converted(structure, dtype), "regul": regul, "lambda1": 0.05}
        start = np.asfortranarray(X[:, ::150][:, :K])
        shared = {"D": start, "batchsize": 256, "iter": iterations, "tol": tol, "verbose": False}

        def objective(D):
            Y = X[:, 7::80]
            W0 = np.zeros((K, Y.shape[1]))
            info = solve(Y, D, W0, return_optim_info=True, loss="square", tol=1e-4, **problem)[1]
            return info[0].mean()

        calls = (
            functools.partial(library.structTrainDL, X, numThreads=threads, **problem, **shared)
            for library in (spdict, spams)
        )
        return Case(*calls, quality=objective)

    return build


CASES = {
    **{
        f"{regul}, wavelets of 512 x 512": operator(wavelet, regul, lambda1)
        for regul, lambda1 in (("tree-l2", 25), ("tree-linf", 35), ("tree-l0", 2000))
    },
    **{
        f"{regul}, 71 x 20,000": operator(lambda: (normal(71, 20_000), tree71()), regul, 0.5)
        for regul in ("tree-l2", "tree-linf", "tree-l0")
    },
    "multi-task-tree, 71 x 200": operator(
        lambda: (normal(71, 200), tree71()), "multi-task-tree", 0.5, lambda2=0.5
    ),
    **{
        f"graph, grid {side}, {name}": operator(
            functools.partial(grid, side, blob), "graph", weight
        )
        for side in (100, 300)
        for name, blob, weight in (("light", 0, 0.2), ("heavy", 0, 0.7), ("blob", 3, 1.0))
    },
    "graph, torus 100 x 2,000": operator(
        lambda: (normal(100, 2000), structures.windows(10, wraps=True)), "graph", 0.5
    ),
    **{
        f"structTrainDL, {regul}, tol={tol:g}": learner(regul, iterations, tol)
        for regul, iterations in (("tree-l2", 20), ("tree-linf", 20), ("graph", 1))
        for tol in (1e-6, 1e-2)
    },
}


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument("--only", default="", help="a regular expression for the names")
    only = parser.parse_args().only
    require_same_blas_kernels()
    reporting.header("case", "spdict, ms", "SPAMS, ms", "ratio", "quality of spdict", "of SPAMS")
    for name, build in CASES.items():
        if re.search(only, name):
            case = build("float64", 1)
            seconds, results = race({"ours": case.ours, "rival": case.rival}, 1)
            ours, rival = seconds["ours"], seconds["rival"]
            qualities = (f"{case.quality(results[who]):.6g}" for who in seconds)
            reporting.row(name, 1e3 * ours, 1e3 * rival, rival / ours, *qualities, digits=1)


if __name__ == "__main__":
    main()
