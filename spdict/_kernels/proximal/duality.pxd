# A lower bound on the objective, by Fenchel duality. The dual point is the vector of the slopes of
# the loss at the current scores, scaled until the conjugate of the penalty is finite.

from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.string cimport memcpy

from proximal_constants cimport MAX_INTERCEPT_STEPS, MAX_STEP_GROWTH, ORTHOGONALITY_TOLERANCE

from ..common.vectors cimport axpy, dot, multiply
from .data_fit cimport fit_conjugate, fit_slopes
from .design cimport adjoint
from .problem cimport Regression, as_matrix
from .regulariser cimport total


cdef inline bint fit_intercept(Regression* problem, double step, double noise) noexcept nogil:
    """Move the scores along the intercept's column until the slopes are orthogonal to it, as a
    dual point must be. The steps are Barzilai and Borwein's."""
    cdef const double* column = problem.intercept_column
    cdef Py_ssize_t c, _round, m = problem.design.m, width = problem.design.width
    cdef double* gradient = problem.intercept_gradients
    cdef double* before = gradient + width
    cdef double fall, energy = 0, column_energy = dot(column, column, m)
    for _round in range(MAX_INTERCEPT_STEPS):
        for c in range(width):
            gradient[c] = dot(column, problem.slopes + c * m, m)
        if dot(gradient, gradient, width) <= column_energy * (
            ORTHOGONALITY_TOLERANCE * dot(problem.slopes, problem.slopes, problem.score_count)
            + noise * noise
        ):
            return True
        if energy > 0:
            fall = energy - dot(before, gradient, width)
            step *= energy / fall if fall > 1 / MAX_STEP_GROWTH * energy else MAX_STEP_GROWTH
        energy = dot(gradient, gradient, width)
        memcpy(before, gradient, width * sizeof(double))
        for c in range(width):
            axpy(problem.scores + c * m, -step * gradient[c], column, m)
        if not fit_slopes(&problem.fit, problem.scores, problem.slopes):
            break
    return False


cdef inline double dual_value(
    Regression* problem, const double* scores, double step, double noise, const double* w
) noexcept nogil:
    """Return the bound. `step` is a safe step length, and `noise` the rounding of the slopes.

    For a huge column, the rounding of the gradient alone can make the dual point infeasible. If the
    solution `w` is given, that much is removed from the gradient, and its effect from the bound.
    """
    cdef double conjugate, slack, lost = 0, scale = 1
    cdef double* gradient = problem.gradient
    cdef Py_ssize_t i, j
    memcpy(problem.scores, scores, problem.score_count * sizeof(double))
    fit_slopes(&problem.fit, scores, problem.slopes)
    if problem.diagonal != NULL:
        step /= problem.diagonal[problem.design.p - 1]
    if problem.intercept_column != NULL and not fit_intercept(problem, step, noise):
        return -INFINITY
    adjoint(&problem.design, problem.slopes, gradient)
    multiply(gradient, gradient, -1, problem.size)
    for i in range(0 if w == NULL else problem.size):
        j = i % problem.design.p
        slack = sqrt(problem.energies[j]) + (0 if problem.means == NULL else fabs(problem.means[j]))
        slack = min(noise * slack, fabs(gradient[i]))
        gradient[i] -= copysign(slack, gradient[i])
        lost += slack * fabs(w[i])
    conjugate = total(&problem.regulariser, as_matrix(problem, gradient), &scale)
    return -conjugate - lost - fit_conjugate(&problem.fit, problem.slopes, scale)


cdef inline double relative_gap(double primal, double dual, double floor) noexcept nogil:
    return max(primal - dual, 0.0) / max(fabs(primal), floor)
