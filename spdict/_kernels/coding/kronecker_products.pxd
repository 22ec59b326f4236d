# The product of a Kronecker product with sparse codes, on many threads.

from ..common.arrays cimport Sparse
from ..common.memory cimport allocate_zeros
from ..common.scheduler cimport (
    NO_MEMORY, OK, STOPPED, Status, ThreadPool, Worker, raise_failure, run_or_raise, should_stop,
    task_count,
)
from ..common.simd cimport real
from .kronecker cimport (
    Kronecker, KroneckerScratch, combine_columns, copy_factors, init_kronecker_scratch,
)

cdef enum:
    CODES_PER_TASK = 32  # this takes some microseconds


cdef struct Synthesis:
    Kronecker matrix
    Sparse codes
    KroneckerScratch* scratches  # one per worker
    real* out


cdef inline Status synthesise(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Synthesis* job = <Synthesis*>context
    cdef KroneckerScratch* scratch = job.scratches + worker.number
    cdef Py_ssize_t column, start, count, first = task * CODES_PER_TASK
    if scratch.last_parts == NULL:
        init_kronecker_scratch(scratch, &job.matrix, 1, &worker.arena)
    if worker.arena.refused:
        return NO_MEMORY
    for column in range(first, min(first + CODES_PER_TASK, job.codes.columns)):
        start = job.codes.starts[column]
        count = job.codes.starts[column + 1] - start
        if should_stop(worker, (count + 1.0) * job.matrix.height):
            return STOPPED
        combine_columns(
            &job.matrix, job.codes.rows + start, job.codes.values + start, count, scratch,
            job.out + column * job.matrix.height,
        )
    return OK


cdef inline int multiply_codes(factors, Sparse codes, real* out, ThreadPool* pool) except -1:
    cdef Synthesis job
    cdef double terms = (codes.starts[codes.columns] - codes.starts[0]) / (codes.columns + 1.0) + 1
    copy_factors(&job.matrix, factors, &pool.arena)
    job.codes, job.out = codes, out
    job.scratches = <KroneckerScratch*>allocate_zeros(
        &pool.arena, pool.size, sizeof(KroneckerScratch)
    )
    raise_failure(pool)
    return run_or_raise(
        pool, synthesise, &job, task_count(codes.columns, CODES_PER_TASK),
        CODES_PER_TASK * terms * job.matrix.height,
    )
