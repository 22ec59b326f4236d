"""For the gradient of lasso codes: one solve per signal with the Gram matrix of its support."""

cimport numpy as cnp
from libc.math cimport isnan
from libc.string cimport memset

from coding_constants cimport INDEPENDENCE_EPSILONS

from ..common.arrays cimport Sparse, new_vector, real_type, reals, sparse_of
from ..common.memory cimport allocate_zeros
from ..common.scheduler cimport (
    NO_MEMORY, OK, STOPPED, Scheduler, Status, ThreadPool, Worker, raise_failure, run_or_raise,
    should_stop,
)
from ..common.simd cimport EPSILON, real
from ..common.vectors cimport axpy, dot
from .cholesky cimport Cholesky, append, init_cholesky, is_independent, project, solve_gram
from .dictionary cimport Dictionary
from .preparation cimport find_scales, prepare_separable
from .problem cimport Problem

cnp.import_array()

cdef enum:
    SIGNALS_PER_TASK = 32


cdef struct Solves:
    Dictionary dictionary
    Problem problem
    Sparse right_sides
    const real* factors
    Py_ssize_t factor_size
    Cholesky* choleskys  # one per worker
    real* out


cdef void solve_with_factor(
    const real* factor, const real* right, real* out, Py_ssize_t k
) noexcept nogil:
    cdef Py_ssize_t j
    memset(out, 0, k * sizeof(real))
    for j in range(k):
        axpy(out, dot(factor + j * k, right, k), factor + j * k, k)


cdef Status factor_and_solve(const Solves* job, Py_ssize_t column, Worker* worker) noexcept nogil:
    """An atom that depends on the ones before it gets 0."""
    cdef Cholesky* cholesky = job.choleskys + worker.number
    cdef const Sparse* right = &job.right_sides
    cdef const double* scales = job.dictionary.scales
    cdef Py_ssize_t entry, atom, i = 0
    cdef double pivot
    cholesky.code.size = 0
    for entry in range(right.starts[column], right.starts[column + 1]):
        if should_stop(worker, 8.0 * (job.dictionary.m + cholesky.code.size) * cholesky.code.size):
            return STOPPED
        atom = right.rows[entry]
        pivot = project(cholesky, atom)
        if is_independent(cholesky, atom, pivot, INDEPENDENCE_EPSILONS * EPSILON):
            if not append(cholesky, atom, pivot, scales[atom] * right.values[entry]):
                return NO_MEMORY
    solve_gram(cholesky, cholesky.code.values)
    for entry in range(right.starts[column], right.starts[column + 1]):
        job.out[entry] = 0
        if i < cholesky.code.size and cholesky.code.atoms[i] == right.rows[entry]:
            job.out[entry] = scales[cholesky.code.atoms[i]] * cholesky.code.values[i]
            i += 1
    return OK


cdef Status solve_signals(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Solves* job = <Solves*>context
    cdef const Sparse* right = &job.right_sides
    cdef Py_ssize_t column, start, first = task * SIGNALS_PER_TASK
    cdef Status status
    for column in range(first, min(first + SIGNALS_PER_TASK, right.columns)):
        start = right.starts[column]
        if job.factors == NULL or isnan(job.factors[column * job.factor_size]):
            status = factor_and_solve(job, column, worker)
            if status != OK:
                return status
        else:
            solve_with_factor(
                job.factors + column * job.factor_size, right.values + start, job.out + start,
                right.starts[column + 1] - start,
            )
    return OK


def solve_on_supports(atoms, double lambda2, right_sides, cnp.ndarray factors, int threads):
    cdef Solves job
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    cdef cnp.ndarray out = new_vector(len(right_sides.values), real_type())
    cdef int i
    memset(&job, 0, sizeof(Solves))
    job.right_sides = sparse_of(right_sides)
    job.factors = reals(factors)
    job.factor_size = 0 if factors is None else factors.shape[0]
    job.out = reals(out)
    cdef double k = out.shape[0] / (job.right_sides.columns + 1.0)
    if isinstance(atoms, cnp.ndarray):
        find_scales(&job.dictionary, &pool.arena, pool, atoms, False, lambda2, False)
    else:
        prepare_separable(&job.dictionary, &pool.arena, pool, atoms, lambda2)
    job.problem.dictionary = &job.dictionary
    job.problem.energies = job.dictionary.energies
    job.problem.rank = job.dictionary.p
    job.choleskys = <Cholesky*>allocate_zeros(&pool.arena, threads, sizeof(Cholesky))
    raise_failure(pool)
    for i in range(threads):
        init_cholesky(job.choleskys + i, &job.problem, &pool.workers[i].arena)
    run_or_raise(
        pool, solve_signals, &job,
        (job.right_sides.columns + SIGNALS_PER_TASK - 1) // SIGNALS_PER_TASK,
        SIGNALS_PER_TASK * k * k * (4 if factors is not None else job.dictionary.m),
    )
    return out
