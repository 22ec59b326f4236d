"""The kernels of the working-set solvers: sweeps of coordinate descent, and products with X."""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memset

from ..common.arrays cimport data_of, new_matrix, new_vector, reals
from ..common.memory cimport allocate, allocate_zeros
from ..common.scheduler cimport (
    OK, Scheduler, Status, Task, Worker, raise_failure, run_once, should_stop, task_count,
)
from ..common.vectors cimport stored
from .design cimport Design, set_matrix
from .group_sweeps cimport GroupNorms, Tile, fill_tile_hessians, sweep_tile, sweep_tiles
from .sweeps cimport (
    Model, Visit, add_column, column_dot, column_work, set_up_model, sweep_coordinates,
)

cnp.import_array()

cdef enum:
    COLUMNS_PER_TASK = 32


cdef struct Products:
    Design design
    const int64_t* columns  # NULL for all
    Py_ssize_t count
    const double* vectors
    const double* weights
    double* out


cdef Products products_of(matrix, cnp.ndarray columns, Py_ssize_t rows) except *:
    cdef Products job
    memset(&job, 0, sizeof(Products))
    set_matrix(&job.design, matrix)
    job.design.m, job.count = rows, job.design.p if columns is None else len(columns)
    job.columns = <int64_t*>data_of(columns, cnp.NPY_INT64)
    return job


cdef Status correlate_columns(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Products* job = <Products*>context
    cdef const Design* d = &job.design
    cdef Py_ssize_t i, c
    for i in range(task * COLUMNS_PER_TASK, min((task + 1) * COLUMNS_PER_TASK, job.count)):
        for c in range(d.width):
            job.out[c * job.count + i] = column_dot(
                d, i if job.columns == NULL else job.columns[i], job.vectors + c * d.m
            )
    return OK


cdef inline double weighted_energy(
    const stored* x, const double* weights, Py_ssize_t m
) noexcept nogil:
    cdef double[16] sums
    cdef double total = 0
    cdef Py_ssize_t i, block
    memset(sums, 0, sizeof(sums))
    for block in range(m // 16):
        for i in range(16):
            sums[i] += weights[16 * block + i] * x[16 * block + i] * x[16 * block + i]
    for i in range(m // 16 * 16, m):
        total += weights[i] * x[i] * x[i]
    for i in range(16):
        total += sums[i]
    return total


cdef Status weigh_columns(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Products* job = <Products*>context
    cdef const Design* d = &job.design
    cdef const double* weights = job.weights
    cdef Py_ssize_t i, j, entry
    cdef double total
    for i in range(task * COLUMNS_PER_TASK, min((task + 1) * COLUMNS_PER_TASK, job.count)):
        j = i if job.columns == NULL else job.columns[i]
        if d.dense != NULL:
            job.out[i] = weighted_energy(d.dense + j * d.m, weights, d.m)
        elif d.single != NULL:
            job.out[i] = weighted_energy(d.single + j * d.m, weights, d.m)
        else:
            total = 0
            for entry in range(d.sparse.starts[j], d.sparse.starts[j + 1]):
                total += d.sparse.values[entry] ** 2 * weights[d.sparse.rows[entry]]
            job.out[i] = total
    return OK


cdef int run_on_columns(Products* job, Task task, int threads) except -1:
    cdef double work = job.design.work * job.design.width * COLUMNS_PER_TASK / job.design.p
    return run_once(threads, task, job, task_count(job.count, COLUMNS_PER_TASK), work)


def correlate(matrix, cnp.ndarray columns, cnp.ndarray vectors, int threads):
    cdef Products job = products_of(matrix, columns, len(vectors))
    job.design.width, job.vectors = vectors.shape[1], reals(vectors)
    cdef cnp.ndarray out = new_matrix(job.count, job.design.width)
    job.out = reals(out)
    run_on_columns(&job, correlate_columns, threads)
    return out


def weighted_energies(matrix, cnp.ndarray columns, cnp.ndarray weights, int threads):
    cdef Products job = products_of(matrix, columns, len(weights))
    cdef cnp.ndarray out = new_vector(job.count, cnp.NPY_DOUBLE)
    job.design.width, job.weights, job.out = 1, reals(weights), reals(out)
    run_on_columns(&job, weigh_columns, threads)
    return out


def add_columns(matrix, cnp.ndarray columns, cnp.ndarray coefficients, cnp.ndarray out):
    cdef Products job = products_of(matrix, columns, len(out))
    cdef Scheduler scheduler = Scheduler(1)
    cdef Worker* worker = scheduler.pool.workers
    cdef const double* w = reals(coefficients)
    cdef Py_ssize_t i, c, width = out.shape[1]
    job.out = reals(out)
    with nogil:
        for i in range(job.count):
            for c in range(width):
                if w[c * job.count + i] != 0:
                    add_column(job.out + c * job.design.m, w[c * job.count + i], &job.design,
                               job.columns[i], NULL)
            if should_stop(worker, width * column_work(&job.design, job.columns[i])):
                break
    raise_failure(&scheduler.pool)


def sweep(spec, cnp.ndarray l1, cnp.ndarray l2, cnp.ndarray positive, cnp.ndarray coefficients,
          cnp.ndarray state, bint skips_zeros, cnp.ndarray order):
    cdef Visit visit = Visit(<int64_t*>data_of(order, cnp.NPY_INT64), skips_zeros)
    cdef Model model
    cdef Scheduler scheduler = Scheduler(1)
    cdef const double* weights = reals(l1)
    cdef const double* ridge = reals(l2)
    cdef const cnp.npy_bool* signs = <cnp.npy_bool*>data_of(positive, cnp.NPY_BOOL)
    cdef double* w = reals(coefficients)
    cdef double* u = reals(state)
    cdef double largest
    set_up_model(&model, spec)
    with nogil:
        largest = sweep_coordinates(
            &model, weights, ridge, signs, w, u, visit, scheduler.pool.workers
        )
    raise_failure(&scheduler.pool)
    return largest


cdef GroupNorms norms_of(spec) except *:
    return GroupNorms(
        <int64_t*>data_of(spec.starts, cnp.NPY_INT64), len(spec.starts) - 1, spec.first_free,
        spec.end_free, spec.weight, spec.l1, spec.positive,
    )


def tile_hessians(spec, groups, Py_ssize_t per_tile, cnp.ndarray out):
    cdef Model model
    cdef GroupNorms norms = norms_of(groups)
    cdef Scheduler scheduler = Scheduler(1)
    cdef double* hessians = reals(out)
    cdef Py_ssize_t stride = len(out)
    set_up_model(&model, spec)
    cdef double* zeros = <double*>allocate_zeros(
        &scheduler.pool.arena, model.design.m, sizeof(double)
    )
    raise_failure(&scheduler.pool)
    with nogil:
        fill_tile_hessians(
            &model, &norms, per_tile, hessians, stride, zeros, scheduler.pool.workers
        )
    raise_failure(&scheduler.pool)


def sweep_groups(spec, groups, Py_ssize_t per_tile, cnp.ndarray hessians, cnp.ndarray coefficients,
                 cnp.ndarray state, bint skips_zeros, cnp.ndarray order):
    cdef Visit visit = Visit(<int64_t*>data_of(order, cnp.NPY_INT64), skips_zeros)
    cdef Model model
    cdef GroupNorms norms = norms_of(groups)
    cdef Scheduler scheduler = Scheduler(1)
    cdef Worker* worker = scheduler.pool.workers
    cdef Py_ssize_t size = coefficients.size, width = coefficients.shape[1]
    cdef double* u = reals(state)
    cdef double* packed = NULL
    cdef double largest
    set_up_model(&model, spec)
    cdef double* memory = <double*>allocate(&worker.arena, 4 * size, sizeof(double))
    if model.gram == NULL and per_tile > 1:
        packed = <double*>allocate(&worker.arena, per_tile * model.design.m, sizeof(double))
    raise_failure(&scheduler.pool)
    cdef Tile tile = Tile(
        0, norms.count, model.gram, model.stride, reals(coefficients), model.size, width, u,
        memory + size, memory + 2 * size,
    )
    if model.gram == NULL:
        tile.hessian, tile.stride, tile.gradient = reals(hessians), len(hessians), memory
    with nogil:
        if model.gram == NULL:
            largest = sweep_tiles(&model, &norms, tile, per_tile, u, packed, visit, worker)
        else:
            largest = sweep_tile(&norms, &tile, visit, worker)
    raise_failure(&scheduler.pool)
    return largest
