"""Failures of the optimality conditions on the tests' hard problems, ours and the peers'."""

import collections
import math
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import spams
from sklearn.linear_model import lars_path

from benchmarks import reporting
from spdict import _kernels
from spdict._coding import routes

sys.path.append(str(Path(__file__).parents[2] / "tests"))
import hard_problems
from oracles import lasso_violation

CODERS = {
    "lasso": (hard_problems.lasso_case, hard_problems.lasso_result),
    "omp": (hard_problems.omp_case, hard_problems.omp_result),
}
ROUTES = {
    "lasso, large dictionaries": (hard_problems.working_set_case, hard_problems.lasso_result),
    "lasso, large sparse dictionaries": (hard_problems.sparse_case, hard_problems.lasso_result),
    "lasso, dense codes": (hard_problems.dense_code_case, hard_problems.lasso_result),
    "lasso, dense codes under a bound": (hard_problems.bounded_case, hard_problems.lasso_result),
    "lassoMask, dense codes": (hard_problems.masked_case, hard_problems.lasso_result),
    "lasso_path, large dictionaries": (hard_problems.working_set_case, hard_problems.path_result),
    "lasso_path, large sparse dictionaries": (hard_problems.sparse_case, hard_problems.path_result),
    "lasso_path, dense codes": (hard_problems.long_code_case, hard_problems.path_result),
}
LARGE = {"n": 300, "large": True}  # several chunks of signals, and hundreds of atoms
SMALL_CALLS_PER_LARGE = 500


def count_failures(coder, dtype, cases, **size):
    """The instruction sets take turns. The last two counts are those of the routes of lasso."""
    make, solve = (CODERS | ROUTES)[coder]
    variants, counts = _kernels.runtime.instruction_sets(), collections.Counter()

    def counting(call, *arguments, run=routes.LassoCall._run):
        result = run(call, *arguments)
        counts.update(routed=call.signal_count, fallbacks=result.fallbacks)
        return result

    for seed in range(cases):
        _kernels.instruction_set = variants[seed % len(variants)]
        case = make(seed, dtype, **size)
        counts["signals"] += case.X.shape[1]
        try:
            with mock.patch.object(routes.LassoCall, "_run", counting):
                wrong = np.count_nonzero(~(solve(case) <= 1))
            counts["wrong"] += wrong
        except ArithmeticError:
            wrong = 1
            counts["refused"] += 1
        if wrong:
            print(f"seed {seed}: {case.kind}, {case.options}", file=sys.stderr)
    return [counts[key] for key in ("signals", "wrong", "refused", "routed", "fallbacks")]


def check(coders, cases, **size):
    names = "dictionaries", "signals", "wrong codes", "calls refused"
    reporting.header("problems", "type", *names, "signals on a route", "codes left to LARS")
    for coder in coders:
        for dtype in ("float64", "float32"):
            reporting.row(coder, dtype, cases, *count_failures(coder, dtype, cases, **size))


def by_scikit_learn(X, D, lambda1, pos):
    with warnings.catch_warnings(action="ignore"):
        options = {
            "method": "lasso",
            "alpha_min": lambda1 / len(D),
            "positive": pos,
            "return_path": False,
        }
        return np.transpose([lars_path(D, x, max_iter=5000, **options)[2] for x in X.T])


def by_spams(X, D, lambda1, pos):
    return spams.lasso(np.asfortranarray(X), np.asfortranarray(D), lambda1=lambda1, pos=pos)


def compare_with_peers(cases):
    """On what all three offer: the plain lasso with a positive penalty, in float64."""
    counts = collections.Counter()
    for seed in range(cases):
        case = hard_problems.lasso_case(seed, np.float64)
        options = case.options
        if (
            case.B is None
            and options.get("lambda2") == 0
            and options["mode"] == 2
            and options["lambda1"]
        ):
            counts["signals"] += case.X.shape[1]
            counts["spdict"] += np.count_nonzero(~(hard_problems.lasso_result(case) <= 1))
            for name, solve in (("SPAMS", by_spams), ("scikit-learn", by_scikit_learn)):
                try:
                    A = solve(case.X, case.D, options["lambda1"], options["pos"])
                    violations = lasso_violation(case.X, case.D, A, **options)
                except ValueError:
                    violations = np.full(case.X.shape[1], np.inf)
                counts[name] += np.count_nonzero(~(violations <= 1))
    reporting.header(*counts)
    reporting.row(*counts.values())


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument("--cases", type=int, default=250_000, help="for each coder and precision")
    parser.add_argument("--large", type=int, help="run only large calls, this many of each kind")
    arguments = parser.parse_args()
    cases, large = arguments.cases, arguments.large
    check(CODERS, large or math.ceil(cases / SMALL_CALLS_PER_LARGE), **LARGE)
    check(ROUTES, large or math.ceil(cases / SMALL_CALLS_PER_LARGE))
    if large:
        return
    check(CODERS, cases)
    with np.errstate(all="ignore"):
        compare_with_peers(min(cases, 10_000))


if __name__ == "__main__":
    main()
