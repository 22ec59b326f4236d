# The squared errors of sparse signals, without their residuals, which would be dense:
#
#     |x - D a|**2 = |x|**2 - 2 a @ (D.T @ x) + a @ G @ a.
#
# The rounding error is that of G, relative to the energy of the signal and not to the result.

from ..common.arrays cimport Sparse
from ..common.scheduler cimport OK, Status, Worker
from ..common.simd cimport real
from .dictionary cimport Dictionary, atom_entries, stored_column

cdef enum:
    SIGNALS_PER_TASK = 64  # this takes some microseconds


cdef struct SparseErrors:
    const Dictionary* dictionary  # of dense atoms, with a stored Gram matrix
    Sparse signals
    Sparse codes
    double* errors


cdef inline double sparse_error(const SparseErrors* job, Py_ssize_t column) noexcept nogil:
    cdef const Dictionary* d = job.dictionary
    cdef Sparse signals = job.signals, codes = job.codes
    cdef Py_ssize_t i, k, entry, atom
    cdef double overlap, fit, error = 0
    cdef const real* entries
    for entry in range(signals.starts[column], signals.starts[column + 1]):
        error += <double>signals.values[entry] * signals.values[entry]
    for i in range(codes.starts[column], codes.starts[column + 1]):
        atom, overlap, fit = codes.rows[i], 0, 0
        entries = atom_entries(d, atom)
        for entry in range(signals.starts[column], signals.starts[column + 1]):
            overlap += <double>signals.values[entry] * entries[signals.rows[entry]]
        entries = stored_column(d, atom)
        for k in range(codes.starts[column], codes.starts[column + 1]):
            fit += entries[codes.rows[k]] * (codes.values[k] / d.scales[codes.rows[k]])
        error += codes.values[i] * (fit / d.scales[atom] - 2 * overlap)
    return max(error, 0.0)


cdef inline Status measure_errors(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const SparseErrors* job = <SparseErrors*>context
    cdef Py_ssize_t column, first = task * SIGNALS_PER_TASK
    for column in range(first, min(first + SIGNALS_PER_TASK, job.codes.columns)):
        job.errors[column] = sparse_error(job, column)
    return OK
