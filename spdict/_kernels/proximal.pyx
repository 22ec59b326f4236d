"""Proximal operators and projections, part by part of a matrix."""

cimport numpy as cnp

from .arrays cimport Matrix, data_of, matrix_of
from .memory cimport take
from .penalties cimport COUNT, Penalty
from .regulariser cimport (
    Regulariser, count_parts, describe, open_regulariser, penalised, read_part, write_part,
)
from .threads cimport NO_MEMORY, OK, Status, Team, Worker, assemble, disband, run_or_raise
from .vectors cimport dot

cnp.import_array()


cdef struct Job:
    Matrix source
    Matrix target
    double* values
    Regulariser settings
    Regulariser measure  # the penalty whose value is wanted
    Regulariser* regularisers  # two for each worker
    Py_ssize_t parts
    Py_ssize_t parts_a_task
    bint is_out_of_range


cdef Status map_parts(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Regulariser* regulariser = job.regularisers + 2 * worker.number
    cdef Penalty* penalty = &regulariser.penalty
    cdef Penalty* measure = &regulariser[1].penalty
    cdef Py_ssize_t index, first = task * job.parts_a_task
    cdef double* part
    if regulariser.part == NULL:
        regulariser[0], regulariser[1] = job.settings, job.measure
        if not (open_regulariser(regulariser, worker)
                and open_regulariser(regulariser + 1, worker)):
            return NO_MEMORY
    for index in range(first, min(first + job.parts_a_task, job.parts)):
        part = read_part(regulariser, &job.source, index)
        if not dot(part, part, penalty.size) < 1e300:
            job.is_out_of_range = True
            break
        penalty.prox(penalty, part, 1)
        write_part(regulariser, &job.target, index)
        if job.values != NULL:
            job.values[index] = measure.value(measure, part)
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
    job.parts_a_task = max(16384 // max(penalty.size, 1), 1)
    job.is_out_of_range = False
    cdef bint is_light = job.settings.penalty.kind <= COUNT and job.settings.penalty.terms.tv == 0
    try:
        assemble(&team, threads, errors)
        job.regularisers = <Regulariser*>take(&team.arena, 2 * threads, sizeof(Regulariser))
        run_or_raise(
            &team, map_parts, &job, (job.parts + job.parts_a_task - 1) // job.parts_a_task,
            (20.0 if is_light else 200.0) * penalty.size * min(job.parts_a_task, job.parts),
        )
        for i in range(2 * threads):
            unconverged += job.regularisers[i].penalty.unconverged
    finally:
        disband(&team)
    return not job.is_out_of_range, unconverged
