"""One large regression at a time, beside the best of celer, skglm, adelie and scikit-learn.

Every solver runs on one thread until the relative duality gap is below 1e-6. This script computes
that gap itself. spdict stops by its own rule. Each peer gets the loosest tolerance, in steps of
about 3, that reaches the gap, and only that run is timed. Times are processor times, without
numba's compilation. A peer that is not installed is left out. The script needs a system with fork.
"""

import functools
import importlib.util
import json
import multiprocessing
import re
import signal
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import spdict
from benchmarks import reporting
from benchmarks.speed.regression_cases import CASES, GAP, GROUP, Problem
from benchmarks.speed.regression_peers import PEERS

TOLERANCES = 10 ** -np.arange(3, 13, 0.5)
FIRST_TOLERANCE = 6  # its index: the search starts at 1e-6
REPEAT_SECONDS = 0.5  # a solver runs up to three times, until it has had this long
RIVAL_FACTOR = 1.5  # a cached peer runs again if it was within this factor of the best
OPTIONS = {
    "lasso": {"regul": "l1"},
    "elastic net": {"regul": "elastic-net", "lambda2": 1.0},
    "groups": {"regul": "group-lasso-l2", "size_group": GROUP},
    "logistic": {"regul": "l1", "loss": "logistic"},
    "multi-task": {"regul": "l1l2"},
}
# Each sweep crosses changes of route. It gives the kind, the shapes and the penalties.
SWEEPS = {
    "from FISTA to a working set": [
        (kind, (m, 4 * m, 0.6, m // 10 + GROUP), 0.05)
        for kind in ("lasso", "groups", "logistic")
        for m in (50, 100, 150, 180, 210, 240, 300, 500)
    ],
    "from sweeps to Newton steps and back, as the support grows": [
        ("elastic net", (1000, 6000, 0.9, 100), fraction)
        for fraction in np.geomspace(0.2, 0.002, 9)
    ],
    "from the Gram matrix to a working set": [
        ("lasso", (10_000, p, 0.6, 20), 0.02) for p in (20, 30, 45, 70, 100, 150, 230, 350, 500)
    ],
}


def fista(problem, **more):
    kind, X, Y, (lambda1,) = problem
    options = {"loss": "square", "lambda1": lambda1, "numThreads": 1} | OPTIONS[kind] | more
    return [spdict.fistaFlat(Y, X, np.zeros((X.shape[1], Y.shape[1])), **options)]


def lasso(problem):
    _, X, Y, lambdas = problem
    if len(lambdas) > 1:
        return list(spdict.lasso_path(Y, X, lambdas, numThreads=1))
    return [spdict.lasso(Y, X, lambda1=lambdas[0], lambda2=problem.lambda2, numThreads=1)]


def timed(call, repeats=3):
    """Return the best time and the result."""
    times = []
    while len(times) < repeats and sum(times) < REPEAT_SECONDS:
        began = time.process_time()
        result = call()
        times.append(time.process_time() - began)
    return min(times), result


def run_peer(peer, problem, tolerance, cap, repeats):
    """Return the time and the gap. A run in a child process is stopped after `cap` seconds."""

    def run(pipe):
        signal.setitimer(signal.ITIMER_PROF, cap + REPEAT_SECONDS * (repeats > 1))
        seconds, solutions = timed(functools.partial(peer, problem, tolerance), repeats)
        signal.setitimer(signal.ITIMER_PROF, 0)
        pipe.send((seconds, problem.gap(solutions)))

    receiver, sender = multiprocessing.Pipe(False)
    child = multiprocessing.get_context("fork").Process(target=run, args=[sender])
    child.start()
    child.join()
    return receiver.recv() if receiver.poll() else (np.inf, np.inf)


def find_tolerance(peer, problem, cap):
    """Return the loosest tolerance that reaches the gap, and its time (infinite if none does)."""
    failed, passed, index, best = -1, len(TOLERANCES), FIRST_TOLERANCE, (None, np.inf)
    while passed - failed > 1:
        seconds, gap = run_peer(peer, problem, TOLERANCES[index], cap, 1)
        if gap > GAP and seconds < np.inf:
            failed = index
        else:
            passed = index
            best = (TOLERANCES[index], seconds) if gap <= GAP else best
        # The gap is roughly proportional to the tolerance.
        jump = -2 if seconds == np.inf else np.ceil(2 * np.log10(max(gap / GAP, 1e-2)))
        if seconds == np.inf and index < FIRST_TOLERANCE and best[0] is None and failed < 0:
            break
        index = int(np.clip(index + jump, failed + 1, passed - 1))
    return best


@functools.cache
def is_ready(name, kind, is_sparse, is_path):
    """Run a peer on a tiny problem, which compiles its code. Return whether it solves this kind."""
    if importlib.util.find_spec(name) is None:
        return False
    tiny = Problem.generate(kind, (60, 100, 0.5, GROUP), [0.5, 0.2] if is_path else [0.2])
    tiny = tiny._replace(X=sparse.csc_matrix(tiny.X)) if is_sparse else tiny
    try:
        return PEERS[name](tiny, 1e-6) is not None
    except Exception as error:  # a peer that does not work with this scikit-learn or NumPy
        print(f"<!-- {name} fails on {kind}: {error!r:.100} -->")
        return False


def time_peers(problem, known, cap, reruns):
    """`known` holds each peer's tolerance and time from an earlier run, and is updated."""
    form = problem.kind, sparse.issparse(problem.X), len(problem.lambdas) > 1
    for name, peer in PEERS.items():
        best = min((seconds for _, seconds in known.values()), default=np.inf)
        if name not in known and is_ready(name, *form):
            known[name] = find_tolerance(peer, problem, min(cap, 2 * best + 0.1))
    best = min((seconds for _, seconds in known.values()), default=np.inf)
    for name, (tolerance, seconds) in known.items():
        if reruns and seconds < RIVAL_FACTOR * best and is_ready(name, *form):
            again, gap = run_peer(PEERS[name], problem, tolerance, 2 * cap, 3)
            known[name] = tolerance, again if gap <= GAP else seconds
    return {name: seconds for name, (_, seconds) in known.items()}


def compare(arguments):
    cache = Path(arguments.cache) if arguments.cache else None
    known = json.loads(cache.read_text()) if cache and cache.exists() else {}
    ratios = {"fistaFlat": [], "lasso": []}
    columns = (f"{who}, {what}" for who in ratios for what in ("s", "ratio"))
    reporting.header("case", *(f"{name}, s" for name in PEERS), *columns, "XᵀX, s", "our gap")
    for name, case in CASES.items():
        if not re.search(arguments.only, name):
            continue
        problem = Problem.generate(*case)
        peers = time_peers(
            problem, known.setdefault(name, {}), arguments.cap, not arguments.reuse_times
        )
        if cache:
            cache.write_text(json.dumps(known, indent=1))
        is_path, (m, p) = len(problem.lambdas) > 1, problem.X.shape
        has_lasso = problem.kind in ("lasso", "elastic net") and hasattr(spdict, "lasso_path")
        cells, gaps = [], [0]
        for who, solver in {
            "fistaFlat": not is_path and fista,
            "lasso": has_lasso and lasso,
        }.items():
            if solver:
                seconds, solutions = timed(functools.partial(solver, problem))
                gaps.append(problem.gap(solutions))
                ratios[who].append(min(peers.values(), default=np.nan) / seconds)
            cells += [seconds, ratios[who][-1]] if solver else ["", ""]
        floor = timed(functools.partial(np.matmul, problem.X.T, problem.X))[0] if m > p else ""
        times = ("stopped" if peers.get(peer) == np.inf else peers.get(peer, "") for peer in PEERS)
        reporting.row(
            name,
            *times,
            *cells,
            floor,
            f"{max(gaps):.0e}" + " TOO LARGE" * int(max(gaps) > GAP),
            digits=3,
        )
    reporting.header("function", "cases", "best peer over ours, geometric mean", "least")
    for who, values in ratios.items():
        if finite := [value for value in values if np.isfinite(value)]:
            reporting.row(who, len(finite), gmean(finite), min(finite))


def sweep():
    """A cliff would show as a time that jumps between neighbouring rows."""
    for title, cases in SWEEPS.items():
        reporting.header(title, "penalty", "non-zeros", "fistaFlat, ms", "over the row before")
        last_kind, last = None, np.nan
        for kind, shape, fraction in cases:
            problem = Problem.generate(kind, shape, [fraction])
            seconds, (W,) = timed(functools.partial(fista, problem))
            growth = seconds / last if kind == last_kind else ""
            name = f"{kind}, {shape[0]} x {shape[1]}"
            reporting.row(name, fraction, np.count_nonzero(W), 1000 * seconds, growth, digits=3)
            last_kind, last = kind, seconds


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument(
        "--only", default="", help="a regular expression for the names of the cases"
    )
    parser.add_argument("--cap", type=float, default=10, help="the most seconds for a peer's run")
    parser.add_argument("--cache", help="a JSON file that keeps the peers' tolerances and times")
    parser.add_argument(
        "--reuse-times", action="store_true", help="run no peer that is in the cache"
    )
    parser.add_argument(
        "--sweep", action="store_true", help="time shapes across each change of route"
    )
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="|".join(PEERS))
    with threadpool_limits(1):
        sweep() if arguments.sweep else compare(arguments)


if __name__ == "__main__":
    main()
