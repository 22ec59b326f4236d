"""Apply a proximal operator or a projection to each part of a matrix (see regulariser.pxd)."""

cimport numpy as cnp
from cython cimport floating
from libc.string cimport memset

from proximal_constants cimport BALL, GROUP_L2, L0, MAX_SQUARED_NORM, TERMS

from ..common.arrays cimport Matrix, data_of, matrix_of
from ..common.memory cimport allocate_zeros
from ..common.scheduler cimport (
    NO_MEMORY, OK, STOPPED, Scheduler, Status, Task, ThreadPool, Worker, run_or_raise, should_stop,
)
from ..common.vectors cimport dot
from .penalties cimport Penalty, group_factor
from .regulariser cimport (
    PARTS_PER_READ, Regulariser, count_parts, init_regulariser, penalised, read_parts,
    set_up_regulariser, write_parts,
)

cnp.import_array()

cdef enum:
    ROWS_PER_BAND = 1024  # the sums and factors of a band stay in the first-level cache
    ENTRIES_PER_TASK = 16384  # enough work to be worth the cost of scheduling a task


cdef struct Job:
    Matrix source
    Matrix target
    double* values
    Regulariser settings
    Regulariser measure  # the penalty whose value is wanted
    Regulariser* regularisers  # two for each worker
    Py_ssize_t parts
    Py_ssize_t capacity  # the number of parts that are read at once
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
        if not (init_regulariser(regulariser, job.capacity, worker)
                and init_regulariser(regulariser + 1, 0, worker)):
            return NO_MEMORY
    while first < end:
        count = read_parts(regulariser, &job.source, first)
        for i in range(count):
            part = regulariser.parts + i * penalty.size
            if not dot(part, part, penalty.size) < MAX_SQUARED_NORM:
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
        if not energies[i] < MAX_SQUARED_NORM:
            job.is_out_of_range = True
    for j in range(job.source.rows):
        for i in range(count):
            target[j * target_step + i] = factors[i] * source[j * source_step + i]


cdef Status shrink_rows(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    """Apply the l1l2 prox to a band of rows of a column-major matrix, in two passes along the
    columns. Gathering each row, as `map_parts` does, takes several times as long."""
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
    set_up_regulariser(&job.settings, penalty)
    job.measure = job.settings
    job.measure.penalty.size = 0
    if measure is not None:
        set_up_regulariser(&job.measure, measure)
    job.source = penalised(&job.settings, matrix_of(source))
    job.target = penalised(&job.settings, matrix_of(target))
    job.values = <double*>data_of(values, cnp.NPY_DOUBLE)
    job.parts = count_parts(&job.settings, &job.source)
    cdef bint is_across = penalty.transposed or not cnp.PyArray_IS_F_CONTIGUOUS(source)
    job.capacity = max(min(job.parts, <Py_ssize_t>PARTS_PER_READ), 1) if is_across else 1
    job.parts_per_task = job.capacity * max(
        <Py_ssize_t>ENTRIES_PER_TASK // job.capacity // max(penalty.size, 1), 1
    )
    job.is_out_of_range = False
    cdef Task task = map_parts
    if (job.settings.penalty.kind == GROUP_L2 and penalty.transposed and measure is None
            and not any(penalty.terms) and job.source.type == job.target.type
            and job.source.column_step == job.target.column_step == source.itemsize):
        task, job.parts_per_task = shrink_rows, min(job.parts // 32 * 16 + 16, ROWS_PER_BAND)
    cdef bint is_light = job.settings.penalty.kind in (TERMS, BALL, L0) and penalty.terms.tv == 0
    job.regularisers = <Regulariser*>allocate_zeros(&pool.arena, 2 * threads, sizeof(Regulariser))
    run_or_raise(
        pool, task, &job, (job.parts + job.parts_per_task - 1) // job.parts_per_task,
        (20.0 if is_light else 200.0) * penalty.size * min(job.parts_per_task, job.parts),
    )
    for i in range(2 * threads):
        unconverged += job.regularisers[i].penalty.unconverged
    return not job.is_out_of_range, unconverged
