"""Projections and proximal operators, column by column."""

cimport numpy as cnp

from .arrays cimport Matrix, gather, in_place, matrix_of, new_matrix, reals
from .memory cimport take
from .shrinkage cimport Line, Penalty, open_line, penalty_of, project, read_line, shrink, write_line
from .simd cimport real
from .threads cimport (
    NO_MEMORY, OK, Status, Team, Worker, assemble, disband, run_or_raise,
)

cnp.import_array()


cdef struct Job:
    Matrix source
    real* out
    Penalty penalty
    double radius  # negative for the prox
    Py_ssize_t columns_a_task
    Line* lines  # for each worker


cdef Status map_columns(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Line* line = job.lines + worker.number
    cdef Py_ssize_t j, m = job.source.rows, first = task * job.columns_a_task
    cdef Py_ssize_t count = min(job.columns_a_task, job.source.columns - first)
    cdef real* out = job.out + first * m
    cdef const real* source = in_place(&job.source, first)
    if line.values == NULL and not open_line(line, m, job.penalty.tv > 0, &worker.arena):
        return NO_MEMORY
    if source == NULL:
        gather(&job.source, first, count, out, m)
        source = out
    for j in range(count):
        read_line(line, source + j * m, m)
        if job.radius < 0:
            shrink(line, m, &job.penalty, 1)
        else:
            project(line, m, &job.penalty, job.radius)
        write_line(line, out + j * m, m)
    return OK


def shrink_columns(cnp.ndarray matrix, terms, radius, int threads):
    cdef Job job
    cdef Team team
    cdef list errors = []
    cdef Py_ssize_t m = matrix.shape[0], n = matrix.shape[1]
    cdef cnp.ndarray out = new_matrix(m, n)
    job.source = matrix_of(matrix)
    job.out = reals(out)
    job.penalty = penalty_of(terms)
    job.radius = -1 if radius is None else radius
    job.columns_a_task = max(16384 // m, 1)
    try:
        assemble(&team, threads, errors)
        job.lines = <Line*>take(&team.arena, threads, sizeof(Line))
        run_or_raise(
            &team, map_columns, &job, (n + job.columns_a_task - 1) // job.columns_a_task,
            (200.0 if job.penalty.tv > 0 else 20.0) * m * min(job.columns_a_task, n),
        )
    finally:
        disband(&team)
    return out
