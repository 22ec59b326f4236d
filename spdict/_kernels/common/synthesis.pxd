# A dense matrix times one sparse column.

from .arrays cimport Sparse
from .simd cimport real
from .vectors cimport Combination, subtract

cdef enum:
    TERMS_AT_ONCE = 64


cdef inline void subtract_synthesis(
    real* out, const real* base, const real* matrix, Py_ssize_t rows, const Sparse* codes,
    Py_ssize_t column, real weight, Py_ssize_t skipped_row,
) noexcept nogil:
    """out = base - weight * matrix @ codes[:, column], leaving one row of the codes out (or -1)."""
    cdef const real* columns[TERMS_AT_ONCE]
    cdef real weights[TERMS_AT_ONCE]
    cdef Combination terms = Combination(&columns[0], &weights[0], 0)
    cdef Py_ssize_t entry
    for entry in range(codes.starts[column], codes.starts[column + 1]):
        if terms.count == TERMS_AT_ONCE:
            subtract(out, base, &terms, 0, rows, 1)
            base, terms.count = out, 0
        columns[terms.count] = matrix + codes.rows[entry] * rows
        weights[terms.count] = weight * codes.values[entry]
        terms.count += codes.rows[entry] != skipped_row
    subtract(out, base, &terms, 0, rows, 1)
