"""Code many signals on one dictionary: minimise |x - D a|^2 / 2 + ridge |a|^2 / 2 + penalty(a).

The method is ADMM with over-relaxation, in the form of Douglas and Rachford. Its state is one
vector v. Each iteration takes the prox z of the penalty at v, and the prox of the smooth part at
2 z - v, and moves v by their difference. The SVD D = U diag(S) V' makes the second prox two matrix
products for any stiffness, which all the signals of a task share. A signal leaves its task when its
relative duality gap is below the tolerance.

Boyd, Parikh, Chu, Peleato and Eckstein, "Distributed optimization and statistical learning via the
alternating direction method of multipliers", 2011.
"""

cimport numpy as cnp
from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from proximal_constants cimport (
    FIRST_STIFFNESS, MAX_ADMM_ITERATIONS, MAX_CHECK_FACTOR, MAX_STIFFNESS, MIN_CHECK_FACTOR,
    MIN_OBJECTIVE, MIN_STIFFNESS, OVER_RELAXATION, SIGNALS_PER_TASK,
)

from ..common.arrays cimport data_of, reals
from ..common.blas cimport gemm
from ..common.memory cimport allocate, allocate_zeros
from ..common.scheduler cimport (
    NO_MEMORY, OK, STOPPED, Scheduler, Status, Worker, run_or_raise, should_stop, task_count,
)
from ..common.vectors cimport axpy, dot
from .duality cimport relative_gap
from .metric cimport dot_of_changes
from .penalties cimport Penalty, init_penalty, start_problem
from .regulariser cimport Regulariser, set_up_regulariser

cnp.import_array()


cdef struct Signal:
    Py_ssize_t index
    Penalty* penalty
    double* state  # v
    double stiffness  # the prox steps have its inverse as their length
    double check_below  # the relative residual at which the gap should meet the tolerance


cdef struct Workspace:  # of one worker; the matrices have a column for each unsolved signal
    Penalty* penalties
    double* states
    double* points  # the argument of the smooth prox, and then its result
    double* inner  # coordinates in the singular vectors
    double* residuals  # x - D a at the smooth prox, in those coordinates
    double* spare


cdef struct Job:
    Regulariser regulariser
    Py_ssize_t atoms
    Py_ssize_t rank
    Py_ssize_t signals
    const double* values  # this field and the next four are those of interface.ReducedSignals
    const double* vectors
    const double* targets
    const double* constants
    double ridge
    double tolerance
    bint has_dual
    double curvature  # the mean squared norm of an atom
    double* codes
    cnp.npy_bool* is_solved
    Workspace* workspaces


cdef bint init_workspace(const Job* job, Workspace* work, Worker* worker) noexcept nogil:
    cdef Py_ssize_t i, size = min(<Py_ssize_t>SIGNALS_PER_TASK, job.signals)
    work.penalties = <Penalty*>allocate(&worker.arena, size, sizeof(Penalty))
    work.states = <double*>allocate(&worker.arena, size * job.atoms, sizeof(double))
    work.points = <double*>allocate(&worker.arena, size * job.atoms, sizeof(double))
    work.inner = <double*>allocate(&worker.arena, size * job.rank, sizeof(double))
    work.residuals = <double*>allocate(&worker.arena, size * job.rank, sizeof(double))
    work.spare = <double*>allocate(&worker.arena, job.atoms, sizeof(double))
    for i in range(0 if worker.arena.refused else size):
        work.penalties[i] = job.regulariser.penalty
        init_penalty(work.penalties + i, False, worker)
    return not worker.arena.refused


cdef void adapt_stiffness(const Job* job, Signal* signal, const double* z) noexcept nogil:
    """The best stiffness grows with the ratio of the subgradient q to the code z. The geometric
    mean of that ratio and the curvature is close to it. The new state has the same z and q."""
    cdef double* v = signal.state
    cdef double old = signal.stiffness, shrinkage = dot_of_changes(v, z, v, z, job.atoms)
    cdef double ratio = old / job.curvature * sqrt(shrinkage / dot(z, z, job.atoms))
    cdef Py_ssize_t j
    if shrinkage > 0:
        signal.stiffness = job.curvature * min(
            max(FIRST_STIFFNESS * sqrt(ratio), MIN_STIFFNESS), MAX_STIFFNESS
        )
        for j in range(job.atoms):
            v[j] = z[j] + old / signal.stiffness * (v[j] - z[j])


cdef void penalty_step(const Job* job, Signal* signal, double* point, bint adapts) noexcept nogil:
    """Store z as the code, and 2 z - v, shrunk by the ridge, in `point`."""
    cdef double* z = job.codes + signal.index * job.atoms
    cdef Py_ssize_t j
    memcpy(z, signal.state, job.atoms * sizeof(double))
    signal.penalty.prox(signal.penalty, z, 1 / signal.stiffness)
    if adapts:
        adapt_stiffness(job, signal, z)
    cdef double factor = signal.stiffness / (signal.stiffness + job.ridge)
    for j in range(job.atoms):
        point[j] = factor * (2 * z[j] - signal.state[j])


cdef void smooth_steps(
    const Job* job, Workspace* work, const Signal* signals, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i, k, r = job.rank, p = job.atoms
    cdef const double* s = job.values
    cdef const double* target
    cdef double* inner
    cdef double* residual
    cdef double damping, part
    gemm(b"NN", r, count, p, 1, job.vectors, r, work.points, p, 0, work.inner, r)
    for i in range(count):
        target, damping = job.targets + signals[i].index * r, signals[i].stiffness + job.ridge
        inner, residual = work.inner + i * r, work.residuals + i * r
        for k in range(r):
            part = (target[k] - s[k] * inner[k]) / (damping + s[k] * s[k])
            residual[k], inner[k] = damping * part, s[k] * part
    gemm(b"TN", p, count, r, 1, job.vectors, r, work.inner, r, 1, work.points, p)


cdef double duality_gap(
    const Job* job, Workspace* work, const Signal* signal, Py_ssize_t place
) noexcept nogil:
    """The dual point is the residual at the smooth prox a, with the ridge as further rows of D.
    Its correlations with the atoms are stiffness * (a - 2 z + v), because a is that prox."""
    cdef Py_ssize_t j, r = job.rank, p = job.atoms
    cdef const double* z = job.codes + signal.index * p
    cdef const double* target = job.targets + signal.index * r
    cdef const double* a = work.points + place * p
    cdef const double* residual = work.residuals + place * r
    cdef double* spare = work.spare
    cdef double scale = 1, primal = job.constants[signal.index], dual = primal
    memset(spare, 0, r * sizeof(double))
    for j in range(p):
        if z[j] != 0:
            axpy(spare, z[j], job.vectors + j * r, r)
    for j in range(r):
        spare[j] *= job.values[j]
    primal += (dot_of_changes(spare, target, spare, target, r) + job.ridge * dot(z, z, p)) / 2
    primal += signal.penalty.value(signal.penalty, z)
    for j in range(p):
        spare[j] = signal.stiffness * (a[j] - 2 * z[j] + signal.state[j])
    dual -= signal.penalty.conjugate(signal.penalty, spare, &scale)
    dual += scale * dot(residual, target, r)
    dual -= scale * scale / 2 * (dot(residual, residual, r) + job.ridge * dot(a, a, p))
    return relative_gap(primal, dual, MIN_OBJECTIVE)


cdef bint finish_step(
    const Job* job, Workspace* work, Signal* signal, Py_ssize_t place
) noexcept nogil:
    """Move the state, unless the signal needs no more steps. Return whether it needs more."""
    cdef Py_ssize_t j, p = job.atoms
    cdef const double* z = job.codes + signal.index * p
    cdef const double* a = work.points + place * p
    cdef double* v = signal.state
    cdef double gap, error = dot_of_changes(a, z, a, z, p), size = dot_of_changes(v, z, v, z, p)
    if error <= signal.check_below * signal.check_below * size:
        if not job.has_dual:
            return False
        gap = duality_gap(job, work, signal, place)
        job.is_solved[signal.index] = gap < job.tolerance
        if gap < job.tolerance or error == 0:
            return False
        signal.check_below = sqrt(error / size) * min(
            max(MAX_CHECK_FACTOR * job.tolerance / gap, MIN_CHECK_FACTOR), MAX_CHECK_FACTOR
        )
    for j in range(p):
        v[j] += OVER_RELAXATION * (a[j] - z[j])
    return True


cdef Status code_signals(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Workspace* work = job.workspaces + worker.number
    cdef Signal[SIGNALS_PER_TASK] signals
    cdef Py_ssize_t i, kept, iteration, p = job.atoms, first = task * SIGNALS_PER_TASK
    cdef Py_ssize_t count = min(job.signals - first, <Py_ssize_t>SIGNALS_PER_TASK)
    cdef bint adapts
    if work.penalties == NULL and not init_workspace(job, work, worker):
        return NO_MEMORY
    memset(work.states, 0, count * p * sizeof(double))
    for i in range(count):
        signals[i] = Signal(
            first + i, work.penalties + i, work.states + i * p, FIRST_STIFFNESS * job.curvature,
            job.tolerance,
        )
        start_problem(work.penalties + i)
    for iteration in range(MAX_ADMM_ITERATIONS):
        adapts = iteration & (iteration - 1) == 0  # ever more rarely, so that ADMM converges
        for i in range(count):
            penalty_step(job, signals + i, work.points + i * p, adapts)
        smooth_steps(job, work, signals, count)
        kept = 0
        for i in range(count):
            if finish_step(job, work, signals + i, i):
                signals[kept], kept = signals[i], kept + 1
        if should_stop(worker, 2.0 * count * p * job.rank):
            return STOPPED
        count = kept
        if count == 0:
            break
    return OK


def admm(reduced, penalty, settings, cnp.ndarray codes, cnp.ndarray is_solved, int threads):
    cdef Job job
    cdef Scheduler scheduler = Scheduler(threads)
    set_up_regulariser(&job.regulariser, penalty)
    job.rank, job.atoms = reduced.vectors.shape
    job.values, job.vectors = reals(reduced.values), reals(reduced.vectors)
    job.targets, job.constants = reals(reduced.targets), reals(reduced.constants)
    job.ridge, job.tolerance, job.has_dual = reduced.ridge, settings.tolerance, settings.has_dual
    job.curvature = dot(job.values, job.values, job.rank) / job.atoms or 1
    job.signals, job.codes = codes.shape[1], reals(codes)
    job.is_solved = <cnp.npy_bool*>data_of(is_solved, cnp.NPY_BOOL)
    job.workspaces = <Workspace*>allocate_zeros(&scheduler.pool.arena, threads, sizeof(Workspace))
    run_or_raise(
        &scheduler.pool, code_signals, &job, task_count(job.signals, SIGNALS_PER_TASK),
        100.0 * SIGNALS_PER_TASK * job.atoms * job.rank,
    )
