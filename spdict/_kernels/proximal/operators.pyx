"""Proximal operators and projections, part by part of a matrix."""

cimport numpy as cnp
from cython cimport floating
from libc.string cimport memset

from ..common.arrays cimport Matrix, data_of, matrix_of
from ..common.memory cimport allocate_zeros
from .penalties cimport COUNT, GROUP_L2, Penalty, group_factor
from .regulariser cimport (
    Regulariser, count_parts, describe, init_regulariser, penalised, read_parts, write_parts,
)
from ..common.scheduler cimport (
    NO_MEMORY, OK, STOPPED, Scheduler, Status, Task, ThreadPool, Worker, run_or_raise,
    should_stop,
)
from ..common.vectors cimport dot

cnp.import_array()

cdef enum:
    ROWS_PER_BAND = 1024


cdef struct Job:
    Matrix source
    Matrix target
    double* values
    Regulariser settings
    Regulariser measure  # the penalty whose value is wanted
    Regulariser* regularisers  # two for each worker
    Py_ssize_t parts
    Py_ssize_t room  # for the parts that are read at once
    Py_ssize_t parts_per_task
    bint is_out_of_range


cdef Status map_parts(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Regulariser* regulariser = job.regularisers + 2 * worker.number
    cdef Penalty* penalty = &regulariser.penalty
    cdef Penalty* measure = &regulariser[1].penalty
    cdef Py_ssize_t i, count, first = task * job.parts_per_task
    cdef Py_ssize_t end = min(first + job.parts_per_task, job.parts)
    cdef double* part
    if regulariser.parts == NULL:
        regulariser[0], regulariser[1] = job.settings, job.measure
        if not (init_regulariser(regulariser, job.room, worker)
                and init_regulariser(regulariser + 1, 0, worker)):
            return NO_MEMORY
    while first < end:
        count = read_parts(regulariser, &job.source, first)
        for i in range(count):
            part = regulariser.parts + i * penalty.size
            if not dot(part, part, penalty.size) < 1e300:
                job.is_out_of_range = True
                return OK
            if should_stop(worker, 5.0 * penalty.size):
                return STOPPED
            penalty.prox(penalty, part, 1)
            if should_stop(worker, 5.0 * penalty.size):
                return STOPPED
            if job.values != NULL:
                job.values[first + i] = measure.value(measure, part)
        write_parts(regulariser, &job.target, first, count)
        first += count
    return OK


cdef void shrink_band(
    Job* job, const floating* source, floating* target, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i, j, source_step = job.source.row_step // <Py_ssize_t>sizeof(floating)
    cdef Py_ssize_t target_step = job.target.row_step // <Py_ssize_t>sizeof(floating)
    cdef double[ROWS_PER_BAND] energies
    cdef floating[ROWS_PER_BAND] factors
    memset(energies, 0, count * sizeof(double))
    for j in range(job.source.rows):
        for i in range(count):
            energies[i] += <double>source[j * source_step + i] * source[j * source_step + i]
    for i in range(count):
        factors[i] = <floating>group_factor(energies[i], job.settings.penalty.weight)
    for i in range(count):
        if not energies[i] < 1e300:
            job.is_out_of_range = True
    for j in range(job.source.rows):
        for i in range(count):
            target[j * target_step + i] = factors[i] * source[j * source_step + i]


cdef Status shrink_rows(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    """The 2-norms of a band of rows of column-major floats, in two passes along the columns.
    Gathering each row, as map_parts would, takes several times as long."""
    cdef Job* job = <Job*>context
    cdef Py_ssize_t first = task * job.parts_per_task
    cdef Py_ssize_t count = min(job.parts - first, job.parts_per_task)
    cdef const char* source = job.source.data + first * job.source.column_step
    cdef const char* target = job.target.data + first * job.target.column_step
    if job.source.type == cnp.NPY_FLOAT:
        shrink_band(job, <const float*>source, <float*>target, count)
    else:
        shrink_band(job, <const double*>source, <double*>target, count)
    return OK


def prox(cnp.ndarray source, cnp.ndarray target, penalty, int threads, measure=None,
         cnp.ndarray values=None):
    cdef Job job
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    cdef Py_ssize_t i, unconverged = 0
    describe(&job.settings, penalty)
    job.measure = job.settings
    job.measure.penalty.size = 0
    if measure is not None:
        describe(&job.measure, measure)
    job.source = penalised(&job.settings, matrix_of(source))
    job.target = penalised(&job.settings, matrix_of(target))
    job.values = <double*>data_of(values, cnp.NPY_DOUBLE)
    job.parts = count_parts(&job.settings, &job.source)
    cdef bint is_across = penalty.transposed or not cnp.PyArray_IS_F_CONTIGUOUS(source)
    job.room = max(min(job.parts, 16), 1) if is_across else 1
    job.parts_per_task = job.room * max(16384 // job.room // max(penalty.size, 1), 1)
    job.is_out_of_range = False
    cdef Task task = map_parts
    if (job.settings.penalty.kind == GROUP_L2 and penalty.transposed and measure is None
            and not any(penalty.terms) and job.source.type == job.target.type
            and job.source.column_step == job.target.column_step == source.itemsize):
        task, job.parts_per_task = shrink_rows, min(job.parts // 32 * 16 + 16, ROWS_PER_BAND)
    cdef bint is_light = job.settings.penalty.kind <= COUNT and job.settings.penalty.terms.tv == 0
    job.regularisers = <Regulariser*>allocate_zeros(&pool.arena, 2 * threads, sizeof(Regulariser))
    run_or_raise(
        pool, task, &job, (job.parts + job.parts_per_task - 1) // job.parts_per_task,
        (20.0 if is_light else 200.0) * penalty.size * min(job.parts_per_task, job.parts),
    )
    for i in range(2 * threads):
        unconverged += job.regularisers[i].penalty.unconverged
    return not job.is_out_of_range, unconverged
