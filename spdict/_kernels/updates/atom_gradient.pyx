"""The gradient in the atoms of a loss on lasso codes: (X - D A) B^T - (D B) A^T.

A holds the codes and B the values called beta, on the same support. Each row of the result depends
only on the same rows of X and D. So a task takes a band of rows through all the signals. The band
stays in the first cache, the residuals stay in registers, and each thread writes its own rows.
"""

cimport numpy as cnp
from libc.string cimport memcpy, memset

from ..common.arrays cimport Sparse, reals, sparse_of
from ..common.memory cimport allocate, allocate_zeros
from ..common.scheduler cimport (
    NO_MEMORY, OK, STOPPED, Scheduler, Status, Worker, run_or_raise, should_stop, task_count,
)
from ..common.simd cimport LANES, load, prefetch, real, splat, store, vec

cnp.import_array()

cdef enum:
    VECTORS = 4  # per band. The residual and D @ beta then fill half of 16 registers.
    SIGNALS_AHEAD = 4  # The processor does not foresee reads that lie a whole signal apart.


cdef struct Gradient:
    const real* signals
    const real* atoms
    Py_ssize_t m
    Py_ssize_t p
    Sparse codes
    const real* beta
    const real* base
    real weight
    real* out
    real** scratch  # for each worker: a band of the atoms, of the gradient, and of one signal


cdef inline void add_signal(
    const Gradient* job, Py_ssize_t column, const real* signal, const real* atoms, real* sums
) noexcept nogil:
    cdef vec residual[VECTORS]
    cdef vec pulled[VECTORS]  # D @ beta
    cdef vec a, b, entries
    cdef Py_ssize_t entry, place, first = job.codes.starts[column]
    cdef Py_ssize_t last = job.codes.starts[column + 1]
    cdef const real* values = job.codes.values
    cdef const real* beta = job.beta
    cdef int v
    for v in range(VECTORS):
        residual[v], pulled[v] = load(signal + v * LANES), splat(0)
    for entry in range(first, last):
        a, b = splat(values[entry]), splat(beta[entry])
        place = <Py_ssize_t>job.codes.rows[entry] * VECTORS * LANES
        for v in range(VECTORS):
            entries = load(atoms + place + v * LANES)
            residual[v], pulled[v] = residual[v] - a * entries, pulled[v] + b * entries
    for entry in range(first, last):
        a, b = splat(values[entry]), splat(beta[entry])
        place = <Py_ssize_t>job.codes.rows[entry] * VECTORS * LANES
        for v in range(VECTORS):
            entries = load(sums + place + v * LANES)
            store(sums + place + v * LANES, entries + b * residual[v] - a * pulled[v])


cdef Status add_band(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Gradient job = (<Gradient*>context)[0]
    cdef Py_ssize_t i, j, band = VECTORS * LANES, top = task * band
    cdef Py_ssize_t rows = min(job.m - top, band)
    if job.scratch[worker.number] == NULL:
        job.scratch[worker.number] = <real*>allocate(
            &worker.arena, (2 * job.p + 1) * band, sizeof(real)
        )
        if worker.arena.refused:
            return NO_MEMORY
    cdef real* atoms = job.scratch[worker.number]
    cdef real* sums = atoms + job.p * band
    cdef real* padded = sums + job.p * band
    cdef const real* signal
    if rows < band:
        memset(atoms, 0, job.p * band * sizeof(real))
    memset(sums, 0, (job.p + 1) * band * sizeof(real))
    for j in range(job.p):
        memcpy(atoms + j * band, job.atoms + j * job.m + top, rows * sizeof(real))
    for j in range(job.codes.columns):
        signal = job.signals + j * job.m + top
        for i in range(VECTORS if j + SIGNALS_AHEAD < job.codes.columns and rows == band else 0):
            prefetch(signal + SIGNALS_AHEAD * job.m + i * LANES)
        if rows < band:
            signal = <real*>memcpy(padded, signal, rows * sizeof(real))
        add_signal(&job, j, signal, atoms, sums)
        if should_stop(worker, 4 * band * (job.codes.starts[j + 1] - job.codes.starts[j])):
            return STOPPED
    for j in range(job.p):
        for i in range(rows):
            job.out[j * job.m + top + i] = (
                job.base[j * job.m + top + i] + job.weight * sums[j * band + i]
            )
    return OK


def add_atom_gradient(
    cnp.ndarray out, cnp.ndarray base, double weight, cnp.ndarray signals, cnp.ndarray atoms, codes,
    cnp.ndarray beta, int threads,
):
    cdef Scheduler scheduler = Scheduler(threads)
    cdef Gradient job = Gradient(
        reals(signals), reals(atoms), atoms.shape[0], atoms.shape[1], sparse_of(codes), reals(beta),
        reals(base), weight, reals(out),
        <real**>allocate_zeros(&scheduler.pool.arena, threads, sizeof(real*)),
    )
    cdef Py_ssize_t band = VECTORS * LANES
    run_or_raise(
        &scheduler.pool, add_band, &job, task_count(job.m, band),
        4.0 * band * (beta.shape[0] + job.p),
    )
