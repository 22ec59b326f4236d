"""Convolutional coding and learning, beside the better of SPORCO and alphacsc.

Times are processor times on one thread. spdict gets float64 and stops by its own rule. SPORCO gets
float32, and its FFT plans are not counted. Each peer runs in several settings, and the best counts.

Coding: a peer is stopped as soon as its objective is within 1e-4 of the minimum, which is what
spdict guarantees, and again within 1e-5. The column "excess" shows how close spdict really is.
Learning: all start from the same atoms, which are scored by coding afresh. spdict gets the fewest
iterations with which it matches the best score that any peer reaches in its time.
"""

import contextlib
import json
import re
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import spdict
from benchmarks import reporting
from benchmarks.speed.convolution_cases import CODING, LEARNING

ACCURACIES = 1e-4, 1e-5
CODING_SECONDS = 15  # a peer that needs longer is charged only this
SCREENING_SECONDS = 3  # Each setting of a learner runs this long, and then the best one runs again.
LEARNING_SECONDS = 15


def best_time(call, repeats=3):
    seconds = []
    for _ in range(repeats):
        began = time.process_time()
        result = call()
        seconds.append(time.process_time() - began)
    return min(seconds), result


def traced(peer, problem, goal, limit, spacing):
    from benchmarks.speed.convolution_peers import Finished, Trace

    trace = Trace(goal, limit, spacing)
    with contextlib.suppress(Finished), warnings.catch_warnings(action="ignore"):
        peer(problem, trace)
    return trace.points


def time_to(points, goal):
    return min((seconds for seconds, value in points if value <= goal), default=CODING_SECONDS)


def coding_traces(problem, minimum):
    """A setting is abandoned when it has taken longer than the best one so far."""
    from benchmarks.speed.convolution_peers import coders

    traces, limit, goal = {}, CODING_SECONDS, minimum * (1 + ACCURACIES[-1])
    for name, peer in coders(problem).items():
        traces[name] = traced(peer, problem, goal, limit, 1.07)
        limit = min(limit, time_to(traces[name], goal))
    return traces


def learning_traces(problem):
    from benchmarks.speed.convolution_peers import learners

    peers = learners(problem)
    traces = {name: traced(peer, problem, 0, SCREENING_SECONDS, 2) for name, peer in peers.items()}
    best = min(traces, key=lambda name: traces[name][-1][1])
    return traces | {best: traced(peers[best], problem, 0, LEARNING_SECONDS, 1.3)}


def race_coding(name, problem, saved):
    minimum = problem.objective(problem.code(tol=1e-6))
    traces = saved(name, lambda: coding_traces(problem, minimum))
    seconds, A = best_time(problem.code)
    weights = A.copy()
    weights.data = np.random.default_rng(0).standard_normal(A.nnz)
    options = {"boundary": problem.boundary, "numThreads": 1}
    backward, _ = best_time(lambda: spdict.conv_lasso_grad(*problem[:2], A, weights, **options))
    times = [
        min((time_to(points, minimum * (1 + accuracy)), peer) for peer, points in traces.items())
        for accuracy in ACCURACIES
    ]
    ratios = [peer_seconds / seconds for peer_seconds, _ in times]
    density, excess = A.nnz * problem.D.shape[-1] / A.shape[0], problem.objective(A) / minimum - 1
    reporting.row(
        name, density, f"{1e3 * seconds:.0f}", f"{excess:.0e}", times[0][1], times[0][0],
        *(f"{ratio:.0f}" for ratio in ratios), backward / seconds,
    )  # fmt: skip
    return ratios


def race_learning(name, problem, saved):
    traces = saved(name, lambda: learning_traces(problem))
    goal, peer_seconds, peer = min(
        (value, seconds, peer) for peer, points in traces.items() for seconds, value in points
    )

    def train(iterations):
        *sides, _, count = problem.D.shape
        return spdict.train_conv(
            problem.X, count, sides, problem.lambda1, D=problem.D, posAlpha=not problem.is_image,
            boundary=problem.boundary, iter=iterations, numThreads=1,
        )  # fmt: skip

    for iterations in np.geomspace(5, 500, 15).round():
        seconds, D = best_time(lambda iterations=iterations: train(iterations), 1)
        if matched := problem.score(D) <= goal:
            break
    default_seconds, D = best_time(lambda: train(None), 1)
    ratio = f"{peer_seconds / seconds:.0f}" if matched else "not matched"
    reporting.row(name, peer, goal, peer_seconds, seconds, ratio, problem.score(D), default_seconds)


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument("--only", default="", help="a regular expression for the names")
    parser.add_argument("--traces", type=Path, help="a JSON file that keeps the peers' runs")
    arguments = parser.parse_args()
    path = arguments.traces
    kept = json.loads(path.read_text()) if path and path.exists() else {}

    def saved(name, run):
        if name not in kept:
            kept[name] = run()
            if path:
                path.write_text(json.dumps(kept))
        return kept[name]

    def chosen(cases):
        return ((name, case()) for name, case in cases.items() if re.search(arguments.only, name))

    reporting.header(
        "coding", "non-zeros per position", "spdict, ms", "excess", "best peer", "its seconds",
        *(f"ratio at {accuracy:.0e}" for accuracy in ACCURACIES), "gradient / coding",
    )  # fmt: skip
    if ratios := [race_coding(name, problem, saved) for name, problem in chosen(CODING)]:
        reporting.row("geometric mean", *[""] * 5, *gmean(ratios), "", digits=0)
    reporting.header(
        "learning", "best peer", "its score", "its seconds", "spdict to that score", "ratio",
        "spdict's default: score", "seconds",
    )  # fmt: skip
    for name, problem in chosen(LEARNING):
        race_learning(name, problem, saved)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
