# A lower bound on a regression problem, from the slopes of its loss at the current scores.

cimport numpy as cnp
from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy

from .arrays cimport Matrix
from .data_fit cimport DataFit, fit_conjugate, fit_slopes
from .design cimport Design, adjoint
from .memory cimport Arena, take_raw
from .regulariser cimport Regulariser, total
from .vectors cimport axpy, dot, multiply


cdef struct Regression:
    Design design
    DataFit fit
    Regulariser regulariser
    const double* intercept_column  # of X, dense; NULL if there is no intercept
    Py_ssize_t size  # of W
    Py_ssize_t score_count
    double* scores  # the rest is scratch
    double* slopes
    double* gradient
    double* pulls  # of the loss on each intercept: now, and one step before


cdef inline void open_duality(Regression* problem, Arena* arena) noexcept nogil:
    problem.scores = <double*>take_raw(arena, problem.score_count, sizeof(double))
    problem.slopes = <double*>take_raw(arena, problem.score_count, sizeof(double))
    problem.gradient = <double*>take_raw(arena, problem.size, sizeof(double))
    problem.pulls = <double*>take_raw(arena, 2 * problem.design.width, sizeof(double))


cdef inline Matrix as_matrix(const Regression* problem, const double* w) noexcept nogil:
    cdef Py_ssize_t p = problem.design.p
    return Matrix(
        <const char*>w, p, problem.design.width, sizeof(double), p * sizeof(double), cnp.NPY_DOUBLE
    )


cdef inline bint balance_intercept(Regression* problem, double step) noexcept nogil:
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
        if dot(pulls, pulls, width) <= 1e-24 * column_energy * dot(
            problem.slopes, problem.slopes, problem.score_count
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
    Regression* problem, const double* scores, double step
) noexcept nogil:
    """`step` is a safe one for the gradient method."""
    cdef double conjugate, scale = 1
    memcpy(problem.scores, scores, problem.score_count * sizeof(double))
    fit_slopes(&problem.fit, scores, problem.slopes)
    if problem.intercept_column != NULL and not balance_intercept(problem, step):
        return -INFINITY
    adjoint(&problem.design, problem.slopes, problem.gradient)
    multiply(problem.gradient, problem.gradient, -1, problem.size)
    conjugate = total(&problem.regulariser, as_matrix(problem, problem.gradient), &scale)
    return -conjugate - fit_conjugate(&problem.fit, problem.slopes, scale)


cdef inline double relative_gap(double primal, double dual, double floor) noexcept nogil:
    return max(primal - dual, 0.0) / max(fabs(primal), floor)
