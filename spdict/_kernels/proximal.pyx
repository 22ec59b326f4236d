"""Proximal operators and projections, part by part of a matrix."""

cimport numpy as cnp
from libc.string cimport memset

from .arrays cimport Matrix, data_of, gather, matrix_of, scatter
from .memory cimport take
from .penalties cimport COUNT, GROUP_L2, Penalty, group_factor
from .regulariser cimport (
    Regulariser, count_parts, describe, open_regulariser, penalised, read_parts, write_parts,
)
from .threads cimport NO_MEMORY, OK, Status, Task, Team, Worker, assemble, disband, run_or_raise
from .vectors cimport dot

cnp.import_array()

cdef enum:
    ROWS_A_BAND = 1024


cdef struct Job:
    Matrix source
    Matrix target
    double* values
    Regulariser settings
    Regulariser measure  # the penalty whose value is wanted
    Regulariser* regularisers  # two for each worker
    Py_ssize_t parts
    Py_ssize_t room  # for the parts that are read at once
    Py_ssize_t parts_a_task
    bint is_out_of_range


cdef Matrix band_of(Matrix view, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    """Some columns of a view, as rows."""
    return Matrix(
        view.data + first * view.column_step, count, view.rows, view.column_step, view.row_step,
        view.type,
    )


cdef Status map_parts(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Regulariser* regulariser = job.regularisers + 2 * worker.number
    cdef Penalty* penalty = &regulariser.penalty
    cdef Penalty* measure = &regulariser[1].penalty
    cdef Py_ssize_t i, count, first = task * job.parts_a_task
    cdef Py_ssize_t end = min(first + job.parts_a_task, job.parts)
    cdef double* part
    if regulariser.parts == NULL:
        regulariser[0], regulariser[1] = job.settings, job.measure
        if not (open_regulariser(regulariser, job.room, worker)
                and open_regulariser(regulariser + 1, 0, worker)):
            return NO_MEMORY
    while first < end:
        count = read_parts(regulariser, &job.source, first)
        for i in range(count):
            part = regulariser.parts + i * penalty.size
            if not dot(part, part, penalty.size) < 1e300:
                job.is_out_of_range = True
                return OK
            penalty.prox(penalty, part, 1)
            if job.values != NULL:
                job.values[first + i] = measure.value(measure, part)
        write_parts(regulariser, &job.target, first, count)
        first += count
    return OK


cdef Status shrink_rows(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    """The 2-norms of a band of rows, in two passes along the columns. Gathering each row, as
    map_parts would, takes three times as long."""
    cdef Job* job = <Job*>context
    cdef const Penalty* penalty = &job.settings.penalty
    cdef double[ROWS_A_BAND] factors, piece
    cdef Py_ssize_t i, j, count = min(job.parts - task * ROWS_A_BAND, <Py_ssize_t>ROWS_A_BAND)
    cdef Matrix source = band_of(job.source, task * ROWS_A_BAND, count)
    cdef Matrix target = band_of(job.target, task * ROWS_A_BAND, count)
    memset(factors, 0, count * sizeof(double))
    for j in range(source.columns):
        gather(&source, j, 1, piece, count)
        for i in range(count):
            factors[i] += piece[i] * piece[i]
    for i in range(count):
        if not factors[i] < 1e300:
            job.is_out_of_range = True
        factors[i] = group_factor(factors[i], penalty.weight)
    for j in range(source.columns):
        gather(&source, j, 1, piece, count)
        for i in range(count):
            piece[i] *= factors[i]
        scatter(&target, j, 1, piece)
    return OK


def prox(cnp.ndarray source, cnp.ndarray target, penalty, int threads, measure=None,
         cnp.ndarray values=None):
    cdef Job job
    cdef Team team
    cdef list errors = []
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
    job.parts_a_task = job.room * max(16384 // job.room // max(penalty.size, 1), 1)
    job.is_out_of_range = False
    cdef Task task = map_parts
    if (job.settings.penalty.kind == GROUP_L2 and penalty.transposed and measure is None
            and not any(penalty.terms)):
        task, job.parts_a_task = shrink_rows, ROWS_A_BAND
    cdef bint is_light = job.settings.penalty.kind <= COUNT and job.settings.penalty.terms.tv == 0
    try:
        assemble(&team, threads, errors)
        job.regularisers = <Regulariser*>take(&team.arena, 2 * threads, sizeof(Regulariser))
        run_or_raise(
            &team, task, &job, (job.parts + job.parts_a_task - 1) // job.parts_a_task,
            (20.0 if is_light else 200.0) * penalty.size * min(job.parts_a_task, job.parts),
        )
        for i in range(2 * threads):
            unconverged += job.regularisers[i].penalty.unconverged
    finally:
        disband(&team)
    return not job.is_out_of_range, unconverged
