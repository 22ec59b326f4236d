"""The losses of loss_terms.pxd, on matrices with one column per sample."""

cimport numpy as cnp

from ..common.arrays cimport new_matrix, new_vector, reals
from .loss_terms cimport Samples, checked_loss, find_slopes, sample_value

cnp.import_array()


cdef Samples samples_of(int kind, cnp.ndarray targets, cnp.ndarray scores) except *:
    if not cnp.PyArray_SAMESHAPE(targets, scores):
        raise ValueError("the targets and the predictions differ in shape")
    cdef Py_ssize_t outputs = targets.shape[0]
    return Samples(checked_loss(kind), targets.shape[1], outputs, outputs, 1, reals(targets))


def loss_values(int kind, cnp.ndarray targets, cnp.ndarray scores):
    cdef Samples samples = samples_of(kind, targets, scores)
    cdef cnp.ndarray values = new_vector(samples.count, cnp.NPY_DOUBLE)
    cdef double* out = reals(values)
    cdef const double* z = reals(scores)
    cdef Py_ssize_t i
    for i in range(samples.count):
        out[i] = sample_value(&samples, i, z, 0)
    return values


def loss_slopes(int kind, cnp.ndarray targets, cnp.ndarray scores):
    cdef Samples samples = samples_of(kind, targets, scores)
    cdef cnp.ndarray slopes = new_matrix(samples.outputs, samples.count)
    find_slopes(&samples, reals(scores), 0, reals(slopes))
    return slopes
