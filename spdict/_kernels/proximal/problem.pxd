# A regression problem: minimise loss(X W) + penalty(W) over W.
# The entries of X W are called scores, and the derivatives of the loss in them are called slopes.

cimport numpy as cnp

from ..common.arrays cimport Matrix, reals
from ..common.memory cimport Arena, allocate
from .data_fit cimport DataFit
from .design cimport Design, set_matrix
from .loss_terms cimport Samples, checked_loss
from .regulariser cimport Regulariser, set_up_regulariser


cdef struct Regression:
    Design design
    DataFit fit
    Regulariser regulariser
    const double* intercept_column  # the last column of X, or NULL if there is no intercept
    const double* constants  # for each task, the part of its loss that no W changes
    const double* energies  # this and the next three are those of interface.Metric
    bint is_matched
    const double* diagonal
    const double* means
    Py_ssize_t size  # the number of entries of W
    Py_ssize_t score_count
    double* scores  # this field and those below are scratch memory
    double* slopes
    double* gradient
    double* intercept_gradients  # at the current step of `fit_intercept`, and at the one before
    double* multipliers  # three for each column of W, for metric.pxd


cdef inline void init_regression(Regression* problem, Arena* arena) noexcept nogil:
    problem.scores = <double*>allocate(arena, problem.score_count, sizeof(double))
    problem.slopes = <double*>allocate(arena, problem.score_count, sizeof(double))
    problem.gradient = <double*>allocate(arena, problem.size, sizeof(double))
    problem.intercept_gradients = <double*>allocate(arena, 2 * problem.design.width, sizeof(double))
    problem.multipliers = <double*>allocate(arena, 3 * problem.design.width, sizeof(double))


cdef inline Matrix as_matrix(const Regression* problem, const double* w) noexcept nogil:
    cdef Py_ssize_t p = problem.design.p
    return Matrix(
        <const char*>w, p, problem.design.width, sizeof(double), p * sizeof(double),
        cnp.NPY_DOUBLE, NULL,
    )


cdef inline int set_up_regression(Regression* problem, regression, penalty) except -1:
    problem.design.m = regression.targets.shape[0]
    problem.design.width = regression.width
    problem.design.two_sided = regression.two_sided
    set_matrix(&problem.design, regression.design)
    problem.design.work *= regression.width
    cdef Py_ssize_t m = problem.design.m
    cdef Py_ssize_t outputs = problem.design.p if regression.two_sided else regression.width
    problem.design.work += 50.0 * (m + problem.design.p) * regression.width
    problem.size, problem.score_count = problem.design.p * regression.width, m * outputs
    problem.fit.samples = Samples(
        checked_loss(regression.loss), m, outputs, 1, m, reals(regression.targets)
    )
    if not regression.has_classes:  # each entry is a sample, with a weight of its own
        problem.fit.samples.count, problem.fit.samples.outputs = m * outputs, 1
    problem.fit.weights, problem.fit.shift = reals(regression.weights), regression.shift
    problem.intercept_column = reals(regression.intercept_column)
    metric = regression.metric
    problem.energies, problem.is_matched = reals(metric.energies), metric.is_matched
    problem.diagonal, problem.means = reals(metric.diagonal), reals(metric.means)
    return set_up_regulariser(&problem.regulariser, penalty)
