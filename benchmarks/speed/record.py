"""Record the bits and the times of many calls, to check a change that should alter neither.

    record.py before.json              # on the old code
    record.py after.json before.json   # on the new code; prints what differs

Each time is the least CPU time of several calls on one thread. `--repeats 0` records the bits only.
"""

import argparse
import hashlib
import json
import re
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

import spdict


def digest(result):
    if isinstance(result, spdict.TaskDrivenModel):
        return digest((result.D, result.W, result.intercept, result.history))
    if isinstance(result, dict):
        return digest([result[key] for key in sorted(result)])
    if isinstance(result, tuple | list):
        return hashlib.sha256("".join(map(digest, result)).encode()).hexdigest()
    array = result.toarray() if sparse.issparse(result) else np.asarray(result)
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()


def calls(dtype):
    rng = np.random.default_rng(0)

    def gaussian(rows, columns):
        matrix = rng.standard_normal((columns, rows)).T
        return (matrix / np.linalg.norm(matrix, axis=0)).astype(dtype)

    X, D, big_X, big_D = (
        gaussian(64, 1500),
        gaussian(64, 256),
        gaussian(256, 200),
        gaussian(256, 1024),
    )
    tiny_X, tiny_D, wide_D = abs(gaussian(3, 50_000)), abs(gaussian(3, 2)), gaussian(64, 2000)
    few, seen = X[:, :200], rng.random(X.shape) < 0.7
    decays = np.exp(-np.arange(1, 33)[:, None] * 10 / np.geomspace(10, 2000, 120)).astype(dtype)
    mixtures = (decays @ (rng.random((120, 100)) < 0.03) + gaussian(32, 100) / 100).astype(dtype)
    integers = rng.integers(-1, 2, (10, 330)).astype(dtype)
    weights, zeros = rng.random((256, 1500)).astype(dtype), np.zeros((256, 200), dtype)
    groups, codes = np.arange(0, 200, 10), spdict.lasso(X, D, lambda1=0.15)
    design, targets = gaussian(200, 300), gaussian(200, 8)
    labels, small = np.sign(targets), X[:16]
    image = (np.kron(rng.random((12, 12)), np.ones((8, 8))) + rng.random((96, 96)) / 5).astype(
        dtype
    )
    one = {"numThreads": 1}
    online = {"K": 100, "iter": 6, "verbose": False} | one

    def lasso(signals=X, atoms=D, **options):
        return lambda: spdict.lasso(signals, atoms, **{"lambda1": 0.15} | options | one)

    def omp(signals=X, atoms=D, **options):
        return lambda: spdict.omp(signals, atoms, **options | one)

    def ksvd(**options):
        return lambda: spdict.ksvd(X, 100, iter=2, return_history=True, **options | one)

    def task(Y, **options):
        return lambda: spdict.train_task_driven(small, Y, 20, iter=40, **options | one)

    def fista(Y, loss, regul, **options):
        start = np.zeros((300, 8), dtype)
        options |= {"loss": loss, "regul": regul, "max_it": 60} | one
        return lambda: spdict.fistaFlat(Y, design, start, True, **options)

    def prox(regul):
        options = {"lambda1": 0.05, "lambda2": 0.02, "size_group": 8} | one
        return lambda: spdict.proximalFlat(X, regul=regul, **options)

    penalties = "l0 l1 linf fused-lasso sparse-group-lasso-l2 l1l2 l1linf-row-column trace-norm"
    return {
        "lasso": lasso(),
        "lasso, C order, dense": lasso(np.ascontiguousarray(X), dense=True),
        "lasso, mode 0": lasso(mode=0, lambda1=0.8),
        "lasso, mode 1, pos": lasso(mode=1, lambda1=0.5, pos=True),
        "lasso, elastic net, ols": lasso(few, lambda2=0.1, ols=True),
        "lasso, ridge": lasso(lambda1=0, lambda2=0.1),
        "lasso, L, path": lasso(few, L=5, return_reg_path=True),
        "lasso, Gram": lasso(atoms=None, Q=D.T @ D, q=D.T @ X),
        "lasso, large": lasso(big_X, big_D, lambda1=0.1),
        "lasso, tiny": lasso(tiny_X, tiny_D, lambda1=0.01, pos=True),
        "lasso, one signal": lasso(X[:, 0]),
        "lasso, three signals": lasso(X[:, :3], wide_D, lambda1=0.2),
        "lasso, sparse": lasso(sparse.csc_array(X * seen)),
        "lasso, coherent": lasso(mixtures, decays, lambda1=0, pos=True),
        "lasso, ties": lasso(integers[:, 30:], integers[:, :30]),
        "lassoMask": lambda: spdict.lassoMask(X, D, seen, lambda1=0.15, **one),
        "lassoWeighted": lambda: spdict.lassoWeighted(X, D, weights + 0.5, lambda1=0.15, **one),
        "lasso_grad": lambda: spdict.lasso_grad(X, D, codes, weights, **one),
        "omp": omp(L=10),
        "omp, eps, classical": omp(eps=0.3, rule="classical"),
        "omp, price, path": omp(few, lambda1=0.01, return_reg_path=True),
        "omp, large": omp(big_X, big_D, L=32),
        "omp, tiny": omp(tiny_X, tiny_D, L=2),
        "omp, one signal": omp(X[:, 0], L=10),
        "omp, coherent": omp(mixtures, decays, L=8),
        "ompMask": lambda: spdict.ompMask(X, D, seen, eps=0.3, **one),
        "somp": lambda: spdict.somp(few, D, groups, L=20, **one),
        "l1L2BCD": lambda: spdict.l1L2BCD(few, D, zeros, groups, 0.3, **one),
        "l1L2BCD, mode 1": lambda: spdict.l1L2BCD(few, D, zeros, groups, 0.7, 1, **one),
        "decompSimplex": lambda: spdict.decompSimplex(X, D[:, :40], **one),
        "ksvd": ksvd(L=5),
        "ksvd, approximate, eps": ksvd(eps=0.6, exact=False),
        "ksvd, lasso": ksvd(lambda1=0.2, coder="lasso"),
        "ksvd, mask": ksvd(L=3, mask=seen),
        "ksvd, converged": lambda: spdict.ksvd(small[:, :300], 20, 2, **one),
        "trainDL": lambda: spdict.trainDL(X, True, lambda1=0.15, **online),
        "trainDL, mode 3, modeD 2": lambda: spdict.trainDL(
            X, lambda1=5, mode=3, modeD=2, gamma1=0.1, gamma2=0.1, **online
        ),
        "trainDL, mask": lambda: spdict.trainDL(X, lambda1=0.15, mask=seen, whiten=True, **online),
        "nmf": lambda: spdict.nmf(abs(small), True, K=6, iter=20, **one),
        "archetypalAnalysis": lambda: spdict.archetypalAnalysis(
            small, 8, None, True, stepsAS=2, **one
        ),
        "task, softmax": task(small[:3].argmax(axis=0), loss="multi-logistic"),
        "task, regression": task(
            small[:2], loss="square", Z=8, X_unlabelled=small, rho=0.1, nu=1e-4
        ),
        "fistaFlat, l1": fista(targets, "square", "l1", lambda1=0.05, intercept=True),
        "fistaFlat, logistic": fista(labels, "logistic", "l1l2", lambda1=0.005),
        **{f"proximalFlat, {regul}": prox(regul) for regul in penalties.split()},
        "sparseProject, mode 1": lambda: spdict.sparseProject(X, **one),
        "sparseProject, mode 6": lambda: spdict.sparseProject(few, 1, 6, 0.5, 0.5, **one),
        "denoise": lambda: spdict.denoise(image, 0.05, iter=2, **one),
        "inpaint": lambda: spdict.inpaint(image[:48, :48], seen[:48, :48], iter=1, **one),
    }


def least_time(call, repeats):
    """Short calls are timed in runs of 10 ms."""
    times, count = [], 1
    for _ in range(repeats):
        began = time.process_time()
        for _ in range(count):
            call()
        times.append((time.process_time() - began) / count)
        count = int(0.01 / times[-1]) + 1
    return min(times, default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("earlier", type=Path, nargs="?")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--only", default="", help="a regular expression for the names")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # some calls stop at their limit of iterations
    record = {
        f"{name}, {dtype}": (digest(call()), least_time(call, arguments.repeats))
        for dtype in ("float64", "float32")
        for name, call in calls(dtype).items()
        if re.search(arguments.only, name)
    }
    arguments.output.write_text(json.dumps(record, indent=1))
    if arguments.earlier:
        earlier = json.loads(arguments.earlier.read_text())
        changed = [name for name in record if record[name][0] != earlier[name][0]]
        print(f"other bits in {len(changed)} of {len(record)} calls", *changed, sep="\n  ")
        for name, (_, seconds) in record.items():
            if seconds and earlier[name][1] and seconds > 1.05 * earlier[name][1]:
                print(f"{name}: {seconds / earlier[name][1]:.2f} times the earlier time")


if __name__ == "__main__":
    main()
