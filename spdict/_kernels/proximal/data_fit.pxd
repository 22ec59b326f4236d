# The smooth part of a regression problem, as a function of its scores: a weighted sum of losses.

from libc.math cimport isfinite

from ..common.vectors cimport dot
from .loss_terms cimport Samples, entry_conjugate, find_slopes, sample_value


cdef struct DataFit:
    Samples samples  # one per row of the scores
    const double* weights  # shaped like the targets; NULL if all are 1
    double shift  # added to the rates of the Poisson loss
    double constant


cdef inline double fit_value(const DataFit* fit, const double* scores) noexcept nogil:
    cdef Samples samples = fit.samples
    cdef double total = fit.constant
    cdef Py_ssize_t i
    for i in range(samples.count):
        total += sample_value(&samples, i, scores, fit.shift) * weight_of(fit, i)
    return total


cdef inline double weight_of(const DataFit* fit, Py_ssize_t entry) noexcept nogil:
    return 1 if fit.weights == NULL else fit.weights[entry]


cdef inline bint fit_slopes(const DataFit* fit, const double* scores, double* out) noexcept nogil:
    """Store the gradient in the scores. Return False if they lie outside the domain."""
    cdef Py_ssize_t i, size = fit.samples.count * fit.samples.outputs
    find_slopes(&fit.samples, scores, fit.shift, out)
    for i in range(0 if fit.weights == NULL else size):
        out[i] *= fit.weights[i]
    return isfinite(dot(out, out, size))


cdef inline double fit_conjugate(
    const DataFit* fit, const double* slopes, double scale
) noexcept nogil:
    cdef double weight, total = -fit.constant
    cdef Py_ssize_t i
    for i in range(fit.samples.count * fit.samples.outputs):
        weight = weight_of(fit, i)
        total += weight * entry_conjugate(
            fit.samples.kind, fit.samples.targets[i], scale * slopes[i] / weight, fit.shift
        )
    return total
