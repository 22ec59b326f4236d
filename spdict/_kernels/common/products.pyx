"""Products of dense and sparse matrices with sparse codes."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from .arrays cimport (
    Matrix, Sparse, data_of, gather, matrix_of, new_matrix, new_vector, real_type, reals, sparse_of,
)
from .memory cimport allocate_zeros, allocate
from .simd cimport LANES, load, prefetch, real, store
from .synthesis cimport subtract_synthesis
from .scheduler cimport (
    NO_MEMORY, OK, WORK_BETWEEN_POLLS, Scheduler, Status, ThreadPool, Worker, run_once,
    run_or_raise, task_count,
)
from .vectors cimport dot, energy_of

cnp.import_array()

cdef enum:
    COLUMNS_PER_TASK = 16  # Tasks of a few microseconds keep the threads balanced on a minibatch.
    ENTRIES_PER_MIX = 4096  # This also takes a few microseconds.
    COLUMNS_PER_TRANSPOSITION = 65536  # This takes a few milliseconds.
    COLUMNS_AHEAD = 2  # The processor does not foresee reads of scattered columns.
    OVERHEAD_PER_TERM = 16  # Fetching a column costs about as much as this many more rows.


cdef struct Product:
    const real* matrix
    Py_ssize_t rows
    Sparse codes
    real weight
    const real* base
    real* out
    # Only `squared_errors` uses the remaining fields.
    Matrix signals
    Matrix mask
    real** scratch
    double* errors


cdef Product product_of(cnp.ndarray matrix, codes) except *:
    cdef Product product
    product.matrix = reals(matrix)
    product.rows = matrix.shape[0]
    product.codes = sparse_of(codes)
    return product


cdef Py_ssize_t tasks(const Product* product) noexcept:
    return task_count(product.codes.columns, COLUMNS_PER_TASK)


cdef double work_each(const Product* product) noexcept:
    cdef double terms = product.codes.starts[product.codes.columns] + product.codes.columns
    return 2 * (product.rows + OVERHEAD_PER_TERM) * terms / max(tasks(product), 1)


cdef Py_ssize_t end_of(const Product* product, Py_ssize_t task) noexcept nogil:
    return min((task + 1) * COLUMNS_PER_TASK, product.codes.columns)


cdef Status add_columns(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Product* product = <Product*>context
    cdef Py_ssize_t column, rows = product.rows
    cdef const real* base
    cdef real* out
    for column in range(task * COLUMNS_PER_TASK, end_of(product, task)):
        out = product.out + column * rows
        if product.base == NULL:
            base = <real*>memset(out, 0, rows * sizeof(real))
        else:
            base = product.base + column * rows
        subtract_synthesis(
            out, base, product.matrix, rows, &product.codes, column, -product.weight, -1
        )
    return OK


def add_product(cnp.ndarray out, cnp.ndarray base, double weight, cnp.ndarray matrix, codes,
                int threads):
    cdef Product product = product_of(matrix, codes)
    product.out, product.base, product.weight = reals(out), reals(base), weight
    run_once(threads, add_columns, &product, tasks(&product), work_each(&product))


cdef struct SparseProduct:
    Sparse matrix
    Py_ssize_t rows
    Sparse codes
    real weight
    real* out


cdef Status add_sparse_column(void* context, Py_ssize_t column, Worker* worker) noexcept nogil:
    cdef SparseProduct job = (<SparseProduct*>context)[0]
    cdef real* out = job.out + column * job.rows
    cdef Py_ssize_t k, entry, term
    cdef real weight
    for k in range(job.codes.starts[column], job.codes.starts[column + 1]):
        term, weight = job.codes.rows[k], job.weight * job.codes.values[k]
        for entry in range(job.matrix.starts[term], job.matrix.starts[term + 1]):
            out[job.matrix.rows[entry]] += weight * job.matrix.values[entry]
    return OK


def add_sparse_product(cnp.ndarray out, double weight, matrix, codes, int threads):
    cdef SparseProduct job = SparseProduct(
        sparse_of(matrix), out.shape[0], sparse_of(codes), weight, reals(out)
    )
    cdef double per_term = len(matrix.values) / (job.matrix.columns + 1.0) + 1
    run_once(threads, add_sparse_column, &job, job.codes.columns,
             OVERHEAD_PER_TERM * per_term * len(codes.values) / (job.codes.columns + 1.0))


cdef Status sample_columns(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Product* product = <Product*>context
    cdef Py_ssize_t column, entry, rows = product.rows
    cdef const real* left
    for column in range(task * COLUMNS_PER_TASK, end_of(product, task)):
        for entry in range(product.codes.starts[column], product.codes.starts[column + 1]):
            left = product.matrix + product.codes.rows[entry] * rows
            product.out[entry] = dot(left, product.base + column * rows, rows)
    return OK


def sample_product(cnp.ndarray left, cnp.ndarray right, codes, int threads):
    cdef Product product = product_of(left, codes)
    cdef cnp.ndarray values = new_vector(len(codes.values), real_type())
    product.out, product.base = reals(values), reals(right)
    run_once(threads, sample_columns, &product, tasks(&product), work_each(&product))
    return values


cdef Status measure_columns(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Product* product = <Product*>context
    cdef Py_ssize_t i, r, rows = product.rows, first = task * COLUMNS_PER_TASK
    cdef Py_ssize_t count = end_of(product, task) - first
    if product.scratch[worker.number] == NULL:
        product.scratch[worker.number] = <real*>allocate(
            &worker.arena, (COLUMNS_PER_TASK + 1) * rows, sizeof(real)
        )
        if worker.arena.refused:
            return NO_MEMORY
    cdef real* observed = product.scratch[worker.number]
    cdef real* residual = observed + rows
    gather(&product.signals, first, count, residual, rows)
    for i in range(first, first + count):
        subtract_synthesis(residual, residual, product.matrix, rows, &product.codes, i, 1, -1)
        if product.mask.data != NULL:
            gather(&product.mask, i, 1, observed, rows)
            for r in range(rows):
                residual[r] = residual[r] if observed[r] != 0 else 0
        product.errors[i] = energy_of(residual, rows)
        residual += rows
    return OK


def squared_errors(cnp.ndarray signals, cnp.ndarray mask, cnp.ndarray atoms, codes, int threads):
    cdef Product product = product_of(atoms, codes)
    cdef cnp.ndarray errors = new_vector(product.codes.columns, cnp.NPY_DOUBLE)
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    product.signals, product.mask = matrix_of(signals), matrix_of(mask)
    product.errors = <double*>cnp.PyArray_DATA(errors)
    product.scratch = <real**>allocate_zeros(&pool.arena, threads, sizeof(real*))
    run_or_raise(pool, measure_columns, &product, tasks(&product), work_each(&product))
    return errors


cdef struct Mix:
    const real* first
    const real* second
    real weight
    real other_weight
    real* out
    Py_ssize_t size


cdef Status mix_block(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Mix job = (<Mix*>context)[0]
    cdef Py_ssize_t i
    for i in range(task * ENTRIES_PER_MIX, min((task + 1) * ENTRIES_PER_MIX, job.size)):
        job.out[i] = job.weight * job.first[i] + job.other_weight * job.second[i]
    return OK


def mix(cnp.ndarray first, double weight, cnp.ndarray second, double other_weight, int threads):
    out = cnp.PyArray_EMPTY(first.ndim, first.shape, real_type(), 1)
    cdef Mix job = Mix(
        reals(first), reals(second), weight, other_weight, reals(out), cnp.PyArray_SIZE(first)
    )
    run_once(threads, mix_block, &job, task_count(job.size, ENTRIES_PER_MIX), 4 * ENTRIES_PER_MIX)
    return out


cdef struct Taking:
    const real* source
    Py_ssize_t rows
    const cnp.npy_intp* columns
    Py_ssize_t count
    real* out


cdef Status take_block(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Taking job = (<Taking*>context)[0]
    cdef Py_ssize_t i, r, first = task * COLUMNS_PER_TASK
    cdef const real* column
    cdef const real* later
    for i in range(first, min(first + COLUMNS_PER_TASK, job.count)):
        column = job.source + job.columns[i] * job.rows
        later = job.source + job.columns[min(i + COLUMNS_AHEAD, job.count - 1)] * job.rows
        for r in range(job.rows // LANES):
            prefetch(later + r * LANES)
            store(job.out + i * job.rows + r * LANES, load(column + r * LANES))
        for r in range(job.rows & -LANES, job.rows):
            job.out[i * job.rows + r] = column[r]
    return OK


def take_columns(cnp.ndarray matrix, cnp.ndarray columns, int threads):
    cdef cnp.ndarray out = new_matrix(matrix.shape[0], len(columns))
    cdef Taking job = Taking(
        reals(matrix), matrix.shape[0], <cnp.npy_intp*>data_of(columns, cnp.NPY_INTP),
        len(columns), reals(out),
    )
    run_once(threads, take_block, &job, task_count(job.count, COLUMNS_PER_TASK),
             8.0 * COLUMNS_PER_TASK * job.rows)
    return out


cdef struct Transposition:
    Sparse source
    Sparse target


cdef Status scatter_columns(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    """Move entries into the transpose. The next one of a row goes to target.starts[row + 1]."""
    cdef const Sparse* source = &(<Transposition*>context).source
    cdef const Sparse* target = &(<Transposition*>context).target
    cdef Py_ssize_t column, entry, place, first = task * COLUMNS_PER_TRANSPOSITION
    for column in range(first, min(first + COLUMNS_PER_TRANSPOSITION, source.columns)):
        for entry in range(source.starts[column], source.starts[column + 1]):
            place = target.starts[source.rows[entry] + 1]
            target.starts[source.rows[entry] + 1] = place + 1
            target.rows[place] = <int32_t>column
            target.values[place] = source.values[entry]
    return OK


def transpose(codes, Py_ssize_t row_count):
    cdef Transposition both
    both.source = sparse_of(codes)
    cdef Py_ssize_t entry, row, total = both.source.starts[both.source.columns]
    cdef cnp.ndarray values = new_vector(total, real_type())
    cdef cnp.ndarray rows = new_vector(total, cnp.NPY_INT32)
    cdef cnp.ndarray starts = new_vector(row_count + 2, cnp.NPY_INT64)
    cdef int64_t* counts = <int64_t*>cnp.PyArray_DATA(starts)
    memset(counts, 0, (row_count + 2) * sizeof(int64_t))
    for entry in range(total):
        counts[both.source.rows[entry] + 2] += 1
    for row in range(row_count):
        counts[row + 2] += counts[row + 1]
    both.target = Sparse(reals(values), <int32_t*>cnp.PyArray_DATA(rows), counts, row_count)
    # The tasks must run in order, on one thread. They exist so that Ctrl-C can act between them.
    run_once(1, scatter_columns, &both, task_count(both.source.columns, COLUMNS_PER_TRANSPOSITION),
             WORK_BETWEEN_POLLS)
    return values, rows, starts[:row_count + 1]
