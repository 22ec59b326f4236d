"""A problem of `fistaFlat` for the solver of working_set.py.

On each working set, the square and logistic losses take proximal Newton steps: they minimise a
quadratic model of the loss plus the penalty (quadratic.py), and then search along that step. Where
that does not apply, FISTA solves the problem on a copy of the set's columns. The stopping rule is
FISTA's own.

Lee, Sun and Saunders, "Proximal Newton-type methods for minimizing composite functions", 2014.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from spdict._base.constants.proximal import (
    OBJECTIVE_ROUNDING,
    OUTCOME,
    RELATIVE_GAP,
    REPORT_ROWS,
    LossKind,
    Outcome,
    PenaltyKind,
)
from spdict._base.types import Array
from spdict._kernels import proximal_kernels
from spdict._kernels.proximal.interface import Metric, Penalty, Regression, Settings
from spdict._proximal.data_fit import DataFit
from spdict._proximal.design import Design
from spdict._proximal.groups import Groups
from spdict._proximal.quadratic import Accuracy, Quadratic
from spdict._proximal.separable import Coordinates, Separable, submatrix
from spdict._proximal.working_set import Check

MAX_GROUP_SIZE = 64  # The Hessian of a larger group costs more than FISTA's extra steps.
MAX_NEWTON_STEPS = 30  # on one working set; after these, the whole gradient is measured again
NEWTON_ACCURACY = 0.1  # A model is solved at least this accurately, but far more would be wasted.
MAX_HALVINGS = 50  # of a step, which is then lost in rounding
SUFFICIENT_DECREASE = 1e-4  # the usual fraction of the predicted decrease in Armijo's rule
# The Hessian of a softmax costs the square of its size per sample, and FISTA's step costs the size.
# Newton's method is used up to this size, which is where it costs as much as FISTA's usual steps.
MAX_SOFTMAX_SIZE = 100
MAX_SLOW_SOFTMAX_SIZE = 1500  # the limit once FISTA has proved slow
MAX_INNER_ITERATIONS = 200  # of FISTA on one working set
MAX_COPIED_FRACTION = 0.7  # FISTA gains too little on a copy of more of the columns than this.


def is_separable(penalty: Penalty) -> bool:
    """Return whether the penalty is a sum over units, and has a dual to measure the progress."""
    if penalty.kind == PenaltyKind.TERMS:
        return not penalty.terms.tv and penalty.has_dual
    is_grouped = penalty.kind in (PenaltyKind.GROUP_L2, PenaltyKind.GROUP_LINF)
    on_columns = penalty.couples_columns and not penalty.transposed
    return is_grouped and penalty.weight > 0 and penalty.size > 0 and not on_columns


def separable(penalty: Penalty, p: int) -> Separable:
    if penalty.kind != PenaltyKind.TERMS:
        return Groups.of(penalty, p)
    is_penalised = np.arange(p) < p - penalty.intercept
    l1, _, l2, positive = penalty.terms
    return Coordinates(float(l1) * is_penalised, float(l2) * is_penalised, positive & is_penalised)


class Fit:
    """One problem, with its current scores X @ W and the report of its last check."""

    def __init__(
        self,
        problem: Regression,
        penalty: Penalty,
        settings: Settings,
        threads: int,
        iterations: int,
    ) -> None:
        self.problem, self.penalty, self.settings = problem, penalty, settings
        self.iterations, self.is_slow = iterations, False  # whether FISTA has proved slow
        self.design, self.energies = Design(problem.design, threads), problem.metric.energies
        self.loss = DataFit(problem)
        self.report = np.zeros((REPORT_ROWS, 1), order="F")
        self.report[OUTCOME] = Outcome.OUT_OF_ITERATIONS
        # the largest curvature of the loss along one column, in the metric of FISTA's steps
        self.curvature = float(self.loss.weights.max())
        self.curvature *= self.energies.max() if problem.metric.diagonal is None else 1
        self.quadratic = Quadratic(self.design, 1 if problem.has_classes else problem.width)
        if problem.loss == LossKind.SQUARE and not self.loss.is_plain:
            self.quadratic.curvatures = self.loss.curvatures(problem.targets)[:, 0]

    @property
    def is_open(self) -> bool:
        """Whether the problem is unsolved, with iterations left."""
        is_unsolved = self.report[OUTCOME, 0] == Outcome.OUT_OF_ITERATIONS
        return bool(is_unsolved) and self.iterations < self.settings.max_iterations

    def check(self, W: Array) -> Check:
        support = np.flatnonzero(W.any(axis=1))
        self.scores = self.design.multiply(support, W[support])
        gradient = np.empty_like(W)
        settings = self.settings._replace(lipschitz=self.curvature)
        proximal_kernels().assess(
            self.problem, self.penalty, settings, W, self.scores, gradient, self.report,
            self.design.threads,
        )  # fmt: skip
        outcome = self.report[OUTCOME, 0]
        return Check(gradient, self.report[RELATIVE_GAP, 0], outcome != Outcome.OUT_OF_ITERATIONS)

    def improve(
        self, W: Array, check: Check, columns: Array, penalty: Separable, accuracy: Accuracy
    ) -> bool:
        self.iterations += 1
        goes_on = self._method(penalty, len(columns))(W, check, columns, penalty, accuracy)
        return goes_on and self.iterations < self.settings.max_iterations

    def has_exact_steps(self, penalty: Separable) -> bool:
        """Return whether the working-set solver copes with any conditioning."""
        return isinstance(penalty, Coordinates) and self._method(penalty, 1) != self._fista

    def _method(self, penalty: Separable, size: int) -> Callable[..., bool]:
        problem = self.problem
        if isinstance(penalty, Groups) and (
            penalty.spec.kind != PenaltyKind.GROUP_L2 or penalty.sizes.max() > MAX_GROUP_SIZE
        ):
            return self._fista
        if self.loss.is_plain or (problem.loss == LossKind.SQUARE and problem.width == 1):
            return self._least_squares
        if problem.loss == LossKind.LOGISTIC and problem.width == 1:
            return self._newton
        limit = MAX_SLOW_SOFTMAX_SIZE if self.is_slow else MAX_SOFTMAX_SIZE
        return (
            self._newton if problem.has_classes and size * problem.width <= limit else self._fista
        )

    def _least_squares(
        self, W: Array, check: Check, columns: Array, penalty: Separable, accuracy: Accuracy
    ) -> bool:
        self.quadratic.select(columns)
        columns, slopes = self.quadratic.columns, self.loss.slopes(self.scores)
        if self.penalty.intercept and self.quadratic.gram is not None:
            gradient = self.design.correlate(slopes, columns)
        else:
            gradient = check.gradient[columns]
        W[columns] = self.quadratic.minimise(
            penalty.on(columns), W[columns], gradient, slopes, accuracy
        )
        return True

    def _model_minimum(self, penalty: Separable, columns: Array, w: Array, slopes: Array) -> Array:
        quadratic, accuracy = self.quadratic, Accuracy(NEWTON_ACCURACY, NEWTON_ACCURACY, 0)
        if not self.problem.has_classes:
            quadratic.renew(self.loss.curvatures(self.scores)[:, 0], columns)
            return quadratic.minimise(penalty, w, None, slopes, accuracy)
        flat, places = penalty.flattened(w.shape[1])
        quadratic.adopt(submatrix(self.loss.hessian(self.design, columns, self.scores), places))
        gradient = self.design.correlate(slopes, columns).ravel()[places, None]
        point = np.empty((w.size, 1))
        point[places] = quadratic.minimise(
            flat, w.ravel()[places, None], gradient, slopes, accuracy
        )
        return point.reshape(w.shape)

    def _newton(
        self, W: Array, check: Check, columns: Array, penalty: Separable, accuracy: Accuracy
    ) -> bool:
        penalty, w = penalty.on(columns), W[columns]
        value, first, work = self.loss.value(self.scores), 0.0, 0.0
        for _ in range(MAX_NEWTON_STEPS):
            slopes = self.loss.slopes(self.scores)
            step = self._model_minimum(penalty, columns, w, slopes) - w
            moved = self.design.multiply(columns, step)
            slope = min(float(np.vdot(slopes, moved)) + penalty.change(w + step, w), 0)
            for length in 0.5 ** np.arange(MAX_HALVINGS):
                scores = self.scores + length * moved
                new = self.loss.value(scores)
                rise = new - value + penalty.change(w + length * step, w)
                if rise <= SUFFICIENT_DECREASE * length * slope + OBJECTIVE_ROUNDING * value:
                    break
            else:
                return False
            w, self.scores, value = w + length * step, scores, new
            W[columns] = w
            # The next step will be shorter than this one by about the accuracy of the model.
            first = first or self.quadratic.first_step
            work += self.quadratic.work + 2 * self.design.column_work[columns].sum()
            expected = self.quadratic.first_step * (NEWTON_ACCURACY**2 if length == 1 else 1)
            if expected <= accuracy.after(work) ** 2 * first or self.quadratic.is_at_rounding:
                break
        return True

    def _fista(
        self, W: Array, check: Check, columns: Array, penalty: Separable, accuracy: Accuracy
    ) -> bool:
        if len(columns) > MAX_COPIED_FRACTION * len(W):
            return False
        energies, is_matched, diagonal, means = self.problem.metric
        metric = Metric(
            energies[columns],
            is_matched,
            None if diagonal is None else np.asfortranarray(diagonal[columns]),
            None if means is None else means[columns],
        )
        problem = self.problem._replace(design=self.design.copy_of(columns), metric=metric)
        part = penalty.on(columns)
        if isinstance(part, Groups):
            spec = part.as_penalty()
        else:
            assert isinstance(part, Coordinates)
            terms = self.penalty.terms._replace(l1=float(part.l1[0]))
            spec = self.penalty._replace(size=len(columns) - self.penalty.intercept, terms=terms)
        settings = self.settings._replace(
            max_iterations=MAX_INNER_ITERATIONS, tolerance=accuracy.rough * min(check.gap, 1) / 3
        )
        w, report = np.asfortranarray(W[columns]), np.zeros_like(self.report)
        proximal_kernels().fista(problem, spec, settings, w, report, self.design.threads)
        W[columns] = w
        return bool(report[OUTCOME, 0] == Outcome.CONVERGED)
