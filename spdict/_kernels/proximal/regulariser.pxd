# A penalty on a matrix is a sum over its parts, which are its columns, its rows, or all of it.
# The row of an intercept belongs to no part.

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from proximal_constants cimport GRAPH, PenaltyKind

from ..common.arrays cimport Matrix, data_of, gather, scatter
from ..common.memory cimport allocate
from ..common.scheduler cimport Worker
from .graphs cimport set_up_graph
from .penalties cimport Penalty, init_penalty, set_methods
from .shrinkage cimport terms_of
from .trees cimport set_up_tree

cdef enum:
    PARTS_PER_READ = 16  # across the layout of a matrix, this many parts use whole cache lines


cdef struct Regulariser:
    Penalty penalty
    bint intercept  # the last row is left alone
    bint transposed
    bint whole  # the matrix is one part
    const int64_t* order  # puts a column's groups one after another; NULL if they are so already
    Py_ssize_t capacity  # the number of parts that are read at once
    double* parts
    double* unordered
    double* metrics  # the metric of each part; a solver that uses one allocates this


cdef inline int set_up_regulariser(Regulariser* regulariser, spec) except -1:
    """Fill the struct from an `interface.Penalty`, which must outlive it."""
    cdef Penalty* penalty = &regulariser.penalty
    memset(regulariser, 0, sizeof(Regulariser))
    penalty.kind, penalty.terms = <PenaltyKind><int>spec.kind, terms_of(spec.terms)
    penalty.weight, penalty.row_weight = spec.weight, spec.row_weight
    penalty.size, penalty.height = spec.size, spec.height
    penalty.starts = <int64_t*>data_of(spec.starts, cnp.NPY_INT64)
    penalty.groups = 0 if spec.starts is None else len(spec.starts) - 1
    regulariser.intercept, regulariser.transposed = spec.intercept, spec.transposed
    regulariser.whole = spec.whole
    regulariser.order = <int64_t*>data_of(spec.order, cnp.NPY_INT64)
    if penalty.kind == GRAPH:
        set_up_graph(&penalty.graph, spec.structure)
    elif spec.structure is not None:
        set_up_tree(&penalty.tree, spec.structure)
    return set_methods(penalty)


cdef inline bint init_regulariser(
    Regulariser* regulariser, Py_ssize_t capacity, Worker* worker
) noexcept nogil:
    """Allocate memory for `capacity` parts. Return False if there is not enough."""
    cdef Py_ssize_t size = regulariser.penalty.size
    regulariser.capacity = 1 if regulariser.whole else capacity
    regulariser.parts = <double*>allocate(
        &worker.arena, regulariser.capacity * size, sizeof(double)
    )
    regulariser.unordered = <double*>allocate(&worker.arena, size, sizeof(double))
    return size == 0 or init_penalty(&regulariser.penalty, regulariser.metrics != NULL, worker)


cdef inline Matrix penalised(const Regulariser* regulariser, Matrix matrix) noexcept nogil:
    """Return the view of the matrix whose columns the penalty acts on."""
    matrix.rows -= regulariser.intercept
    if regulariser.transposed:
        matrix.rows, matrix.columns = matrix.columns, matrix.rows
        matrix.row_step, matrix.column_step = matrix.column_step, matrix.row_step
    return matrix


cdef inline Py_ssize_t count_parts(
    const Regulariser* regulariser, const Matrix* view
) noexcept nogil:
    return 0 if regulariser.penalty.size == 0 else 1 if regulariser.whole else view.columns


cdef inline Py_ssize_t columns_of(
    const Regulariser* regulariser, const Matrix* view, Py_ssize_t parts
) noexcept nogil:
    return view.columns if regulariser.whole else parts


cdef inline Py_ssize_t read_parts(
    Regulariser* regulariser, const Matrix* view, Py_ssize_t first
) noexcept nogil:
    """Copy as many parts as fit into `parts`, one after another, and return their number."""
    cdef Py_ssize_t i, count = min(regulariser.capacity, count_parts(regulariser, view) - first)
    if regulariser.order == NULL:
        gather(view, first, columns_of(regulariser, view, count), regulariser.parts, view.rows)
        return count
    gather(view, first, 1, regulariser.unordered, view.rows)
    for i in range(view.rows):
        regulariser.parts[i] = regulariser.unordered[regulariser.order[i]]
    return 1


cdef inline void write_parts(
    Regulariser* regulariser, const Matrix* view, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    if regulariser.order == NULL:
        scatter(view, first, columns_of(regulariser, view, count), regulariser.parts)
        return
    for i in range(view.rows):
        regulariser.unordered[regulariser.order[i]] = regulariser.parts[i]
    scatter(view, first, 1, regulariser.unordered)


cdef inline void apply_prox(
    Regulariser* regulariser, Matrix matrix, Matrix metric, double step
) noexcept nogil:
    """`metric` has a weight for each entry of the matrix, or no data if all are 1."""
    cdef Matrix view = penalised(regulariser, matrix), weights = penalised(regulariser, metric)
    cdef Penalty* penalty = &regulariser.penalty
    cdef Py_ssize_t i, count, first = 0
    while first < count_parts(regulariser, &view):
        if metric.data != NULL:
            count = read_parts(regulariser, &weights, first)
            memcpy(regulariser.metrics, regulariser.parts, count * penalty.size * sizeof(double))
        count = read_parts(regulariser, &view, first)
        for i in range(count):
            if metric.data != NULL:
                penalty.metric = regulariser.metrics + i * penalty.size
            penalty.prox(penalty, regulariser.parts + i * penalty.size, step)
        write_parts(regulariser, &view, first, count)
        first += count
    penalty.metric = NULL


cdef inline double total(Regulariser* regulariser, Matrix matrix, double* scale) noexcept nogil:
    """Return the sum of the values of the parts or, if `scale` is given, of their conjugates.
    One scale serves all the parts, because a conjugate that lowers the scale is zero."""
    cdef Matrix view = penalised(regulariser, matrix)
    cdef Penalty* penalty = &regulariser.penalty
    cdef double result = 0
    cdef const double* part
    cdef Py_ssize_t i, count, first = 0
    while first < count_parts(regulariser, &view):
        count = read_parts(regulariser, &view, first)
        for i in range(count):
            part = regulariser.parts + i * penalty.size
            if scale == NULL:
                result += penalty.value(penalty, part)
            else:
                result += penalty.conjugate(penalty, part, scale)
        first += count
    return result
