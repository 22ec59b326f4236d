"""Choose between FISTA and the working-set solver, from the shapes and the work done so far.

A problem goes through up to three stages, and ends at the first that meets the stopping rule:

1. FISTA, for as long as it is cheaper than the overhead of a working set. A large problem with a
   sparse solution skips this stage.
2. The working-set solver, if the penalty is separable.
3. FISTA again, which also finishes where rounding errors stall the second stage.
"""

from __future__ import annotations

import numpy as np

from spdict._backend.threads import in_order
from spdict._base.constants.proximal import ITERATIONS, OUTCOME, REPORT_ROWS, Outcome, PenaltyKind
from spdict._base.types import Array
from spdict._kernels import proximal_kernels
from spdict._kernels.proximal.interface import Penalty, Regression, Settings
from spdict._proximal import multipliers, working_set
from spdict._proximal.design import SPARSE_ENTRY_WORK
from spdict._proximal.newton import Fit, separable

WORKING_SET_WORK = 1e7  # the cost of the Python code of a working-set solve, in units of design.py
SERIAL_FACTOR = 4  # That code cannot run on several threads, as FISTA does on several problems.
ROW_WORK = 20  # An iteration costs this for each row of X and of W, beside its products.
FEW_ITERATIONS = 50  # FISTA seldom needs fewer than these.
MANY_ITERATIONS = 300  # If FISTA needs more, the problem is ill-conditioned.


def is_sparse(penalty: Penalty) -> bool:
    """Return whether the penalty is separable, and tends to set whole rows of W to zero."""
    if penalty.kind == PenaltyKind.TERMS:
        return penalty.terms.l1 > 0 and not penalty.terms.tv
    has_groups = penalty.starts is not None and len(penalty.starts) > 2
    is_norm = penalty.kind in (PenaltyKind.GROUP_L2, PenaltyKind.GROUP_LINF)
    return is_norm and penalty.weight > 0 and (penalty.transposed or has_groups)


def _first_iterations(problems: Regression, penalty: Penalty) -> int:
    m, p, X = len(problems.targets), len(problems.metric.energies), problems.design
    entries = X.size if isinstance(X, np.ndarray) else SPARSE_ENTRY_WORK * len(X[0])
    overhead = WORKING_SET_WORK * (SERIAL_FACTOR if problems.problems > 1 else 1)
    iterations = overhead / ((entries + ROW_WORK * (m + p)) * max(problems.width, 1))
    if not is_sparse(penalty):
        return MANY_ITERATIONS
    return 0 if iterations < FEW_ITERATIONS else min(int(2 * iterations), MANY_ITERATIONS)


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


def solve(
    problems: Regression, penalty: Penalty, settings: Settings, W: Array, threads: int
) -> Array:
    """Solve the problems in place in W. Return a report with one column per problem."""
    fista, limit = proximal_kernels().fista, settings.max_iterations
    reports = np.zeros((REPORT_ROWS, problems.problems if W.size else 0), order="F")
    first = limit
    if settings.may_change_method and not problems.two_sided and W.size:
        first = min(_first_iterations(problems, penalty), limit)
    units = separable(penalty, len(W)) if first == 0 < limit else None
    if first == limit or (first == 0 and units is None):
        fista(problems, penalty, settings, W, reports, threads)
        return reports
    if first:
        fista(problems, penalty, settings._replace(max_iterations=first), W, reports, threads)
    else:
        reports[OUTCOME] = Outcome.OUT_OF_ITERATIONS
    unsolved = [i for i, each in enumerate(reports[OUTCOME]) if each == Outcome.OUT_OF_ITERATIONS]
    if not unsolved:
        return reports
    units = units or separable(penalty, len(W))
    each = threads if problems.problems == 1 else 1

    def finish(index: int) -> Array:
        problem = _one(problems, index)
        w = W[:, index * problems.width : (index + 1) * problems.width]
        report = np.zeros((REPORT_ROWS, 1), order="F")
        fit = Fit(
            problem, penalty, settings._replace(max_iterations=limit - first), each, first > 0
        )
        is_small = penalty.is_convex and w.size <= multipliers.MAX_UNKNOWNS
        is_solved = False
        if units is not None and (not (is_small and first) or fit.has_exact_steps(units)):
            is_solved = working_set.solve(fit, units, w, settings.tolerance).is_solved
        if is_small and not is_solved and first + fit.rounds < limit:
            is_solved = multipliers.solve(fit, w)
        used = first + fit.rounds
        if is_solved or used == limit:
            fit.report[ITERATIONS] = used
            return fit.report[:, 0]
        fista(problem, penalty, settings._replace(max_iterations=limit - used), w, report, each)
        report[ITERATIONS] += used
        return report[:, 0]

    results = [finish(0)] if problems.problems == 1 else in_order(finish, unsolved, threads)
    for index, report in zip(unsolved, results, strict=True):
        reports[:, index] = report
    return reports
