# Sorting the codes of a grid by penalty. The coder writes the codes of each signal side by side,
# and the user gets one matrix for each penalty. Column i * count + k becomes column i of part k.

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from ..common.arrays cimport Sparse, new_vector, real_type, reals, sparse_of
from ..common.memory cimport allocate_zeros
from ..common.scheduler cimport (
    OK, Status, ThreadPool, Worker, raise_failure, run_or_raise, task_count,
)
from ..common.simd cimport real

cdef enum:
    SIGNALS_PER_TASK = 64  # their codes stay in cache while each part reads its share of them


cdef struct Dealing:
    Sparse codes
    Py_ssize_t count  # of the parts
    Py_ssize_t signals
    int64_t* offsets  # for each task and part, the number of entries, and later their place
    int64_t* origins  # the place of the first entry of each part
    int64_t* starts
    int32_t* rows
    real* values


cdef inline Status count_entries(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Dealing* job = <Dealing*>context
    cdef Py_ssize_t i, k, count = job.count, first = task * SIGNALS_PER_TASK
    cdef int64_t* sizes = job.offsets + task * count
    cdef const int64_t* starts
    for i in range(first, min(first + SIGNALS_PER_TASK, job.signals)):
        starts = job.codes.starts + i * count
        for k in range(count):
            sizes[k] += starts[k + 1] - starts[k]
    return OK


cdef inline Status copy_entries(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Dealing job = (<Dealing*>context)[0]
    cdef Py_ssize_t i, k, entry, place, first = task * SIGNALS_PER_TASK
    cdef int64_t* places = job.offsets + task * job.count
    cdef const int64_t* start
    # Successive codes of one signal mostly have one size, so the processor foresees each length.
    for i in range(first, min(first + SIGNALS_PER_TASK, job.signals)):
        for k in range(job.count):
            start, place = job.codes.starts + i * job.count + k, places[k]
            for entry in range(start[0], start[1]):
                job.rows[place], job.values[place] = job.codes.rows[entry], job.codes.values[entry]
                place += 1
            places[k], job.starts[k * (job.signals + 1) + i + 1] = place, place - job.origins[k]
    return OK


cdef inline tuple deal_columns(codes, Py_ssize_t count, ThreadPool* pool):
    cdef Dealing job
    job.codes, job.count, job.signals = sparse_of(codes), count, (len(codes.starts) - 1) // count
    cdef Py_ssize_t k, task, size, total = 0, tasks = task_count(job.signals, SIGNALS_PER_TASK)
    cdef cnp.ndarray starts = new_vector(count * (job.signals + 1), cnp.NPY_INT64)
    cdef cnp.ndarray rows = new_vector(len(codes.rows), cnp.NPY_INT32)
    cdef cnp.ndarray values = new_vector(len(codes.rows), real_type())
    job.starts, job.rows = <int64_t*>cnp.PyArray_DATA(starts), <int32_t*>cnp.PyArray_DATA(rows)
    job.values = reals(values)
    job.offsets = <int64_t*>allocate_zeros(&pool.arena, tasks * count, sizeof(int64_t))
    job.origins = <int64_t*>allocate_zeros(&pool.arena, count, sizeof(int64_t))
    raise_failure(pool)
    run_or_raise(pool, count_entries, &job, tasks, 4.0 * SIGNALS_PER_TASK * count)
    for k in range(count):
        job.origins[k], job.starts[k * (job.signals + 1)] = total, 0
        for task in range(tasks):
            size, job.offsets[task * count + k] = job.offsets[task * count + k], total
            total += size
    run_or_raise(pool, copy_entries, &job, tasks, 16.0 * (total + len(starts)) / max(tasks, 1))
    return values, rows, starts.reshape(count, job.signals + 1)
