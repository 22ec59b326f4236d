# A penalty laid over a matrix. Its parts are the columns, the rows or the whole, less an intercept.

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memset

from .arrays cimport Matrix, data_of, gather
from .memory cimport take_raw
from .penalties cimport Kind, Penalty, open_penalty
from .shrinkage cimport terms_of
from .threads cimport Worker


cdef struct Regulariser:
    Penalty penalty
    bint intercept  # the last row is left alone
    bint transposed
    bint whole  # the matrix is one part
    const int64_t* order  # puts a column's groups one after another; NULL if they are so already
    double* part
    double* unordered


cdef inline int describe(Regulariser* regulariser, spec) except -1:
    """From a _proximal.penalties.Penalty, which must outlive it."""
    cdef Penalty* penalty = &regulariser.penalty
    memset(regulariser, 0, sizeof(Regulariser))
    penalty.kind, penalty.terms = <Kind><int>spec.kind, terms_of(spec.terms)
    penalty.weight, penalty.row_weight = spec.weight, spec.row_weight
    penalty.size, penalty.height = spec.size, spec.height
    penalty.starts = <int64_t*>data_of(spec.starts, cnp.NPY_INT64)
    penalty.groups = 0 if spec.starts is None else len(spec.starts) - 1
    regulariser.intercept, regulariser.transposed = spec.intercept, spec.transposed
    regulariser.whole = spec.whole
    regulariser.order = <int64_t*>data_of(spec.order, cnp.NPY_INT64)
    return 0


cdef inline bint open_regulariser(Regulariser* regulariser, Worker* worker) noexcept nogil:
    cdef Py_ssize_t size = regulariser.penalty.size
    regulariser.part = <double*>take_raw(&worker.arena, size, sizeof(double))
    regulariser.unordered = <double*>take_raw(&worker.arena, size, sizeof(double))
    return size == 0 or open_penalty(&regulariser.penalty, worker)


cdef inline Matrix penalised(const Regulariser* regulariser, Matrix matrix) noexcept nogil:
    """The view whose columns the penalty acts on."""
    matrix.rows -= regulariser.intercept
    if regulariser.transposed:
        matrix.rows, matrix.columns = matrix.columns, matrix.rows
        matrix.row_step, matrix.column_step = matrix.column_step, matrix.row_step
    return matrix


cdef inline Py_ssize_t count_parts(
    const Regulariser* regulariser, const Matrix* view
) noexcept nogil:
    return 0 if regulariser.penalty.size == 0 else 1 if regulariser.whole else view.columns


cdef inline double* read_part(
    Regulariser* regulariser, const Matrix* view, Py_ssize_t index
) noexcept nogil:
    cdef Py_ssize_t i
    if regulariser.order == NULL:
        gather(view, index, view.columns if regulariser.whole else 1, regulariser.part, view.rows)
    else:
        gather(view, index, 1, regulariser.unordered, view.rows)
        for i in range(view.rows):
            regulariser.part[i] = regulariser.unordered[regulariser.order[i]]
    return regulariser.part


cdef inline void write_part(
    Regulariser* regulariser, const Matrix* view, Py_ssize_t index
) noexcept nogil:
    """`view` is of float32 or float64."""
    cdef const double* source = regulariser.part
    cdef char* target
    cdef Py_ssize_t i, j, step, rows = view.rows
    if regulariser.order != NULL:
        for i in range(rows):
            regulariser.unordered[regulariser.order[i]] = source[i]
        source = regulariser.unordered
    for j in range(view.columns if regulariser.whole else 1):
        target = <char*>view.data + (index + j) * view.column_step
        if view.type == cnp.NPY_FLOAT:
            step = view.row_step // <Py_ssize_t>sizeof(float)
            for i in range(rows):
                (<float*>target)[i * step] = <float>source[j * rows + i]
        else:
            step = view.row_step // <Py_ssize_t>sizeof(double)
            for i in range(rows):
                (<double*>target)[i * step] = source[j * rows + i]


cdef inline void apply_prox(Regulariser* regulariser, Matrix matrix, double step) noexcept nogil:
    cdef Matrix view = penalised(regulariser, matrix)
    cdef Penalty* penalty = &regulariser.penalty
    cdef Py_ssize_t index
    for index in range(count_parts(regulariser, &view)):
        penalty.prox(penalty, read_part(regulariser, &view, index), step)
        write_part(regulariser, &view, index)


cdef inline double total_value(Regulariser* regulariser, Matrix matrix) noexcept nogil:
    cdef Matrix view = penalised(regulariser, matrix)
    cdef Penalty* penalty = &regulariser.penalty
    cdef double total = 0
    cdef Py_ssize_t index
    for index in range(count_parts(regulariser, &view)):
        total += penalty.value(penalty, read_part(regulariser, &view, index))
    return total


cdef inline double total_conjugate(
    Regulariser* regulariser, Matrix matrix, double* scale
) noexcept nogil:
    """One scale serves all parts, since a conjugate that lowers it is zero."""
    cdef Matrix view = penalised(regulariser, matrix)
    cdef Penalty* penalty = &regulariser.penalty
    cdef double total = 0
    cdef Py_ssize_t index
    scale[0] = 1
    for index in range(count_parts(regulariser, &view)):
        total += penalty.conjugate(penalty, read_part(regulariser, &view, index), scale)
    return total
