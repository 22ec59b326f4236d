# A softmax loss does not change when one vector is added to every column of W. Only the penalty has
# a gradient in that direction, so in the metric of a large column of X the steps would be too slow.
# This file minimises the penalty in that direction directly.

from libc.math cimport sqrt

from proximal_constants cimport BALL, SHIFT_ROUNDS

from ..common.scheduler cimport should_stop
from ..common.vectors cimport axpy
from .penalties cimport Penalty, terms_prox, terms_value
from .problem cimport Regression, as_matrix
from .regulariser cimport Regulariser, apply_prox, total
from .solver cimport Solver, evaluate


cdef inline bint find_class_shift(
    Regression* problem, const double* w, double* shift, double* split, double* dual
) noexcept nogil:
    """Find the vector whose addition to every column of W lowers the penalty most.

    The method is ADMM, in a metric that is inversely proportional to the size of each coefficient.
    The last three arrays are shaped like W, and `shift` receives the vector in each column.
    Return whether the penalty falls.
    """
    cdef Regulariser regulariser = problem.regulariser
    cdef Penalty* penalty = &regulariser.penalty
    cdef Py_ssize_t i, j, c, _round, p = problem.design.p, width = problem.design.width
    cdef double* metric = problem.gradient
    cdef double mean, weight = max(penalty.weight, penalty.row_weight, penalty.terms.tv)
    if penalty.kind == BALL:  # a smaller l1 norm leaves more room in the ball
        penalty.prox, penalty.value, weight = terms_prox, terms_value, 0
    weight = max(weight, penalty.terms.l1)
    if weight == 0:
        return False
    for i in range(problem.size):
        metric[i], shift[i], dual[i] = weight * sqrt(problem.diagonal[i] / problem.design.m), 0, 0
    for _round in range(SHIFT_ROUNDS):
        for i in range(problem.size):
            split[i] = w[i] + shift[i] + dual[i]
        apply_prox(&regulariser, as_matrix(problem, split), as_matrix(problem, metric), 1)
        for j in range(p):
            mean = 0
            for c in range(width):
                dual[c * p + j] += w[c * p + j] + shift[c * p + j] - split[c * p + j]
                mean += (split[c * p + j] - w[c * p + j] - dual[c * p + j]) / width
            for c in range(width):
                shift[c * p + j] = mean
        if should_stop(penalty.worker, 100.0 * problem.size):
            return False
    for i in range(problem.size):
        split[i] = w[i] + shift[i]
    return total(&regulariser, as_matrix(problem, split), NULL) < total(
        &regulariser, as_matrix(problem, w), NULL
    )


cdef inline void shift_classes(Solver* solver) noexcept nogil:
    """Shift the last two points by the same vector, which keeps the momentum."""
    cdef Regression* problem = &solver.problem
    if find_class_shift(
        problem, solver.current.w, solver.spare, solver.extrapolated.w, solver.gradient
    ):
        axpy(solver.current.w, 1, solver.spare, problem.size)
        axpy(solver.trial.w, 1, solver.spare, problem.size)
        evaluate(problem, solver.current)
        evaluate(problem, solver.trial)
