# A lower bound on a regression problem, from the slopes of its loss at the current scores.

cimport numpy as cnp
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.string cimport memcpy

from ..common.arrays cimport Matrix
from .data_fit cimport DataFit, fit_conjugate, fit_slopes
from .design cimport Design, adjoint
from ..common.memory cimport Arena, allocate
from .regulariser cimport Regulariser, total
from ..common.vectors cimport axpy, dot, multiply


cdef struct Regression:
    Design design
    DataFit fit
    Regulariser regulariser
    const double* intercept_column  # of X, dense; NULL if there is no intercept
    const double* unfit  # for each task, the part of its loss that no W changes
    const double* energies  # this and the next three are those of _proximal.conditioning.Metric
    bint is_matched
    const double* diagonal
    const double* means
    Py_ssize_t size  # of W
    Py_ssize_t score_count
    double* scores  # the rest is scratch
    double* slopes
    double* gradient
    double* pulls  # of the loss on each intercept: now, and one step before
    double* multipliers  # three for each column of W, for metric.pxd


cdef inline void init_duality(Regression* problem, Arena* arena) noexcept nogil:
    problem.scores = <double*>allocate(arena, problem.score_count, sizeof(double))
    problem.slopes = <double*>allocate(arena, problem.score_count, sizeof(double))
    problem.gradient = <double*>allocate(arena, problem.size, sizeof(double))
    problem.pulls = <double*>allocate(arena, 2 * problem.design.width, sizeof(double))
    problem.multipliers = <double*>allocate(arena, 3 * problem.design.width, sizeof(double))


cdef inline Matrix as_matrix(const Regression* problem, const double* w) noexcept nogil:
    cdef Py_ssize_t p = problem.design.p
    return Matrix(
        <const char*>w, p, problem.design.width, sizeof(double), p * sizeof(double), cnp.NPY_DOUBLE
    )


cdef inline bint balance_intercept(Regression* problem, double step, double noise) noexcept nogil:
    """Move the scores along the intercept's column until the slopes are orthogonal to it, as a
    dual point must be. The steps are Barzilai and Borwein's."""
    cdef const double* column = problem.intercept_column
    cdef Py_ssize_t c, _round, m = problem.design.m, width = problem.design.width
    cdef double* pulls = problem.pulls
    cdef double* before = pulls + width
    cdef double fall, energy = 0, column_energy = dot(column, column, m)
    for _round in range(100):
        for c in range(width):
            pulls[c] = dot(column, problem.slopes + c * m, m)
        if dot(pulls, pulls, width) <= column_energy * (
            1e-24 * dot(problem.slopes, problem.slopes, problem.score_count) + noise * noise
        ):
            return True
        if energy > 0:
            fall = energy - dot(before, pulls, width)
            step *= energy / fall if fall > 0.1 * energy else 10
        energy = dot(pulls, pulls, width)
        memcpy(before, pulls, width * sizeof(double))
        for c in range(width):
            axpy(problem.scores + c * m, -step * pulls[c], column, m)
        if not fit_slopes(&problem.fit, problem.scores, problem.slopes):
            break
    return False


cdef inline double dual_value(
    Regression* problem, const double* scores, double step, double noise, const double* w
) noexcept nogil:
    """`step` is a safe one for the gradient method, and `noise` is the rounding of the slopes.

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
    if problem.intercept_column != NULL and not balance_intercept(problem, step, noise):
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
