"""Dense elastic-net codes beside scikit-learn, and sweeps of shapes across each change of route.

Times are processor times on one thread. scikit-learn gets the Gram matrix, whose time is included,
and the loosest tolerance that brings its relative duality gap below 1e-6. spdict meets its own
guarantee, which is much stricter. The cases with one large regression are in regressions.py.
"""

import functools
import warnings
from unittest import mock

import numpy as np
from scipy import sparse
from sklearn.linear_model import enet_path
from threadpoolctl import threadpool_limits

import spdict
from benchmarks import reporting
from benchmarks.speed.regression_cases import GAP, Problem
from benchmarks.speed.regressions import TOLERANCES, timed
from benchmarks.speed.timing import gaussian
from spdict._backend import cpu
from spdict._coding import routes

# The rows, the atoms, the signals, lambda1 and lambda2
DENSE_CODES = [
    (256, 1024, 192, 0.02, 0.1),
    (256, 1024, 192, 0.02, 1.0),
    (64, 256, 960, 0.01, 1.0),
    (500, 300, 480, 0.005, 0.1),
    (100, 2000, 1, 1e-4, 1.0),
]
SWEEPS = {
    "more atoms": [(250, p, 1, 0.1, 0.0) for p in (1500, 2500, 3500, 3950, 4050, 5000, 8000)],
    "more atoms, short codes": [(250, p, 1, 0.19, 0.0) for p in (2500, 3950, 4050, 8000)],
    "more signals": [(800, 5000, n, 0.08, 0.0) for n in (1, 4, 16, 61, 62, 106, 107, 200)],
    "denser codes": [(128, 512, 96, l1, 0.5) for l1 in (0.16, 0.12, 0.09, 0.07, 0.05, 0.03, 0.01)],
    "a larger ridge term": [(128, 512, 96, 0.02, l2) for l2 in (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)],
    "more dense codes": [(64, 256, n, 0.01, 1.0) for n in (2, 3, 4, 5, 6, 12, 48)],
    "more atoms, dense codes": [
        (100, p, 1, 0.01, 1.0) for p in (200, 460, 470, 750, 2000, 9900, 10_100, 20_000)
    ],
}
LONGEST_LARS = 1500  # LARS alone is not timed on codes with more atoms


def ours(X, D, lambda1, lambda2):
    return spdict.lasso(X, D, lambda1=lambda1, lambda2=lambda2, numThreads=1)


def by_scikit_learn(X, D, lambda1, lambda2, tolerance):
    options = {
        "l1_ratio": lambda1 / (lambda1 + lambda2),
        "alphas": [(lambda1 + lambda2) / len(D)],
        "precompute": D.T @ D if X.shape[1] > 1 else False,
        "tol": tolerance,
        "max_iter": 10**5,
        "check_input": False,
    }
    pairs = zip(X.T, X.T @ D, strict=True)
    return np.hstack([enet_path(D, x, Xy=q, **options)[1] for x, q in pairs])


def gap(X, D, lambda1, lambda2, A):
    """Return the largest relative gap. Dividing D by sqrt(lambda2) makes the ridge weight 1."""
    root, A = np.sqrt(lambda2), A.toarray() if sparse.issparse(A) else A
    atoms, lambdas = D / root, [lambda1 / root]
    pairs = zip(X.T, A.T * root, strict=True)
    return max(Problem("elastic net", atoms, x[:, None], lambdas).gap([a]) for x, a in pairs)


def draw(m, p, n, lambda1, lambda2):
    name = f"{m} x {p}, {n} signals, lambda1={lambda1}, lambda2={lambda2}"
    return name, (gaussian(m, n, 1), gaussian(m, p, 0), lambda1, lambda2)


def dense_codes():
    reporting.header("case", "non-zeros", "spdict, µs", "scikit-learn, µs", "ratio", "our gap")
    for case in DENSE_CODES:
        (name, problem), n = draw(*case), case[2]
        seconds, A = timed(functools.partial(ours, *problem))
        for tolerance in TOLERANCES[4:]:  # a looser one is far from the gap
            theirs, B = timed(functools.partial(by_scikit_learn, *problem, tolerance), 1)
            if gap(*problem, B) <= GAP:
                break
        theirs = min(theirs, timed(functools.partial(by_scikit_learn, *problem, tolerance), 2)[0])
        times = round(1e6 * seconds / n), round(1e6 * theirs / n)
        reporting.row(name, A.nnz // n, *times, theirs / seconds, f"{gap(*problem, A):.0e}")


def route_of(problem):
    """Return the name of the route that solves the problem."""
    spy = functools.partial(mock.patch.object, routes.LassoCall, autospec=True)
    with (
        spy("_run", side_effect=routes.LassoCall._run) as run,
        spy("_on_working_sets", side_effect=routes.LassoCall._on_working_sets) as working_sets,
    ):
        ours(*problem)
    return "LARS" if not run.called else "working set" if working_sets.called else "signs"


def sweep():
    """A cliff would show as a time that jumps between neighbouring rows."""
    for title, cases in SWEEPS.items():
        reporting.header(title, "non-zeros", "route", "ms", "over the row before", "LARS alone, ms")
        last = None
        for case in cases:
            name, problem = draw(*case)
            seconds, A = timed(functools.partial(ours, *problem))
            size, alone = A.nnz // case[2], ""
            if size <= LONGEST_LARS:
                with mock.patch.object(routes, "solve", cpu.encode):
                    alone = 1000 * timed(functools.partial(ours, *problem))[0]
            growth = seconds / last if last else ""
            reporting.row(name, size, route_of(problem), 1000 * seconds, growth, alone)
            last = seconds


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument("--sweep", action="store_true", help="time shapes across changes of route")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    with threadpool_limits(1):
        sweep() if arguments.sweep else dense_codes()


if __name__ == "__main__":
    main()
