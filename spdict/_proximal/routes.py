"""Choose the methods for the problems of `fistaFlat`, from the shapes and the work done so far.

A problem goes through the stages that apply to it, and ends at the first that meets the stopping
rule. Each stage starts from the result of the last.

1. A working set, if the problem is large and its penalty gives a sparse solution.
2. FISTA, until it has cost more than the overhead of a working set, or has proved slow.
3. A working set, if the penalty is separable. It may now use costly Newton steps.
4. FISTA until it has cost as much as the method of multipliers, and then that method. For a tree or
   a graph with many unknowns, a Newton method on the dual takes its place.
5. FISTA to the end.
"""

from __future__ import annotations

import numpy as np

from spdict._backend.threads import in_order
from spdict._base.constants.proximal import ITERATIONS, OUTCOME, REPORT_ROWS, Outcome, PenaltyKind
from spdict._base.types import Array
from spdict._kernels import proximal_kernels
from spdict._kernels.proximal.interface import Penalty, Regression, Settings
from spdict._proximal import dual_newton, multipliers, working_set
from spdict._proximal.design import SPARSE_ENTRY_WORK
from spdict._proximal.newton import Fit, is_separable, separable

WORKING_SET_WORK = 1e7  # the cost of the Python code of a working-set solve, in units of design.py
SERIAL_FACTOR = 4  # That code cannot run on several threads, as FISTA does on several problems.
ROW_WORK = 20  # An iteration costs this for each row of X and of W, beside its products.
FEW_ITERATIONS = 50  # FISTA seldom needs fewer than these.
MANY_ITERATIONS = 300  # If FISTA needs more, the problem is ill-conditioned.
# With this few unknowns, the method of multipliers is cheaper than inexact steps on a working set.
FEW_UNKNOWNS = 100


def is_sparse(penalty: Penalty) -> bool:
    """Return whether the penalty is separable, and tends to set whole rows of W to zero."""
    if penalty.kind == PenaltyKind.TERMS:
        return penalty.terms.l1 > 0 and is_separable(penalty)
    has_groups = penalty.starts is not None and len(penalty.starts) > 2
    return (penalty.transposed or has_groups) and is_separable(penalty)


def _iteration_work(problems: Regression) -> float:
    m, p, X = len(problems.targets), len(problems.metric.energies), problems.design
    entries = X.size if isinstance(X, np.ndarray) else SPARSE_ENTRY_WORK * len(X[0])
    return (entries + ROW_WORK * (m + p)) * problems.width


def _multipliers_start(problems: Regression, penalty: Penalty, limit: int) -> int:
    """Return the iteration at which that method takes over, or `limit` if it never does."""
    unknowns = len(problems.metric.energies) * problems.width
    latest = limit - len(multipliers.STIFFNESSES)
    if not penalty.is_convex or latest < MANY_ITERATIONS:
        return limit
    if unknowns > multipliers.MAX_UNKNOWNS:
        return latest if dual_newton.applies(problems, penalty) else limit
    work = multipliers.usual_work(len(problems.targets), unknowns)
    return min(max(int(work / _iteration_work(problems)), MANY_ITERATIONS), latest)


def _first_iterations(problems: Regression, penalty: Penalty, limit: int) -> int:
    """Return the number of FISTA's steps before the first change of method."""
    if is_sparse(penalty):
        overhead = WORKING_SET_WORK * (SERIAL_FACTOR if problems.problems > 1 else 1)
        iterations = overhead / _iteration_work(problems)
        return 0 if iterations < FEW_ITERATIONS else min(int(2 * iterations), MANY_ITERATIONS)
    return (
        MANY_ITERATIONS if is_separable(penalty) else _multipliers_start(problems, penalty, limit)
    )


def _one(problems: Regression, index: int) -> Regression:
    if problems.problems == 1:
        return problems
    columns = slice(index * problems.width, (index + 1) * problems.width)
    return problems._replace(
        targets=problems.targets[:, columns],
        weights=None if problems.weights is None else problems.weights[:, columns],
        constants=problems.constants[index : index + 1],
        problems=1,
    )


def _finish(fit: Fit, w: Array) -> None:
    """Take one unsolved problem through its remaining stages."""
    problem, penalty, limit = fit.problem, fit.penalty, fit.settings.max_iterations

    def fista_until(end: int) -> None:
        if fit.is_open and fit.iterations < end:
            settings = fit.settings._replace(max_iterations=min(end, limit) - fit.iterations)
            fit.report[:] = 0
            proximal_kernels().fista(problem, penalty, settings, w, fit.report, fit.design.threads)
            fit.iterations += int(fit.report[ITERATIONS, 0])

    if not fit.energies.max() < np.inf:  # the squares of X overflow, which FISTA reports
        fista_until(limit)
        return
    start = _multipliers_start(problem, penalty, limit)
    if is_separable(penalty):
        units, has_tried = separable(penalty, len(w)), not fit.iterations
        if has_tried:
            working_set.solve(fit, units, w, fit.settings.tolerance)
            fista_until(MANY_ITERATIONS if problem.has_classes else 0)
        fit.is_slow = True
        if w.size <= FEW_UNKNOWNS and start < limit and not fit.has_exact_steps(units):
            start = MANY_ITERATIONS
        elif fit.is_open and (problem.has_classes or not has_tried):
            working_set.solve(fit, units, w, fit.settings.tolerance)
    fista_until(start)
    if fit.is_open:
        (multipliers if w.size <= multipliers.MAX_UNKNOWNS else dual_newton).solve(fit, w)
    fista_until(limit)


def solve(
    problems: Regression, penalty: Penalty, settings: Settings, W: Array, threads: int
) -> Array:
    """Solve the problems in place in W. Return a report with one column per problem."""
    first = limit = settings.max_iterations
    reports = np.zeros((REPORT_ROWS, problems.problems if W.size else 0), order="F")
    if settings.may_change_method and not problems.two_sided and W.size:
        first = min(_first_iterations(problems, penalty, limit), limit)
    if first == 0 < limit:
        reports[OUTCOME] = Outcome.OUT_OF_ITERATIONS
    else:
        shortened = Settings(first, *settings[1:])
        proximal_kernels().fista(problems, penalty, shortened, W, reports, threads)
    outcomes = reports[OUTCOME].tolist()
    if first == limit or Outcome.OUT_OF_ITERATIONS not in outcomes:
        return reports
    unsolved = [i for i, outcome in enumerate(outcomes) if outcome == Outcome.OUT_OF_ITERATIONS]

    def finish(index: int) -> Array:
        each = threads if problems.problems == 1 else 1
        fit = Fit(_one(problems, index), penalty, settings, each, first)
        _finish(fit, W[:, index * problems.width : (index + 1) * problems.width])
        fit.report[ITERATIONS] = fit.iterations
        return fit.report[:, 0]

    results = [finish(0)] if problems.problems == 1 else in_order(finish, unsolved, threads)
    for index, report in zip(unsolved, results, strict=True):
        reports[:, index] = report
    return reports
