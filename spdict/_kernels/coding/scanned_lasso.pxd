# The lasso of lasso.pxd on a working set of atoms, which scans extend.
#
# Each round solves the problem on the set with the general solver, which checks the optimality
# conditions there. A scan then bounds the correlation of every other atom with the residual, and
# those that may reach lambda are computed in double precision. If none does, the code is optimal
# for the whole dictionary. Otherwise the best atoms join the set, and the objective falls.
#
# Osborne, Presnell and Turlach, "A new approach to variable selection in least squares problems",
# IMA Journal of Numerical Analysis, 2000.

from libc.math cimport fabs
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from coding_constants cimport (
    ERROR_BOUND, GRADIENT_TOLERANCE, GUARANTEED_ROUNDING, PENALTY, SMALLEST_ENERGY,
)
from scanning_constants cimport (
    GRAM_FROM_FRACTION, KEPT_CORRELATION, LARGEST_SET, NEW_ATOMS, PRUNED_ROUNDS, SET_SIZE_STEP,
    SET_SIZES, UNCONFIRMED_ROUNDS,
)

from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.scheduler cimport OK, task_count
from ..common.simd cimport real
from ..common.vectors cimport mixed_dot
from .basis cimport FINISHED, GIVEN_UP, RUNNING, Progress, contains
from .cholesky cimport SIGNAL, form_residual
from .dictionary cimport Dictionary, atom_entries
from .options cimport Request
from .problem cimport Code, Problem, init_code, l1_norm
from .quantised cimport Quantised
from .scan cimport WEIGHTED_BOUND, Query, init_query, keep_best
from .single_calls cimport SingleCalls
from .workspace cimport Workspace


cdef struct SetSolver:
    # The general solver, for the working sets of one thread.
    const SingleCalls* calls
    double lambda2
    void* handles[SET_SIZES]  # one for each padded size, created on first use
    real* atoms
    real* code


cdef struct WorkingSet:
    Query query  # comes first, so that a pointer to it is a pointer to the whole
    const Quantised* quantised
    Problem problem
    Request request  # for the scaled signal and the atoms as they were given
    Progress progress
    Code code  # for the unit atoms
    Py_ssize_t size
    int32_t* atoms
    Py_ssize_t rounds
    Py_ssize_t filtered  # this many candidates of the scan have been examined
    double lam  # the multiplier of the code, in the units of the request
    double limit  # an atom with a larger score may belong to the solution
    double* residual
    real* rounded_residual


cdef inline void init_set_solver(SetSolver* solver, Py_ssize_t m, Arena* arena) noexcept nogil:
    solver.atoms = <real*>allocate(arena, LARGEST_SET * m, sizeof(real))
    solver.code = <real*>allocate(arena, LARGEST_SET, sizeof(real))


cdef inline void destroy_set_solver(SetSolver* solver) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(SET_SIZES):
        if solver.handles[i] != NULL:
            solver.calls.destroy(solver.handles[i])


cdef inline void init_working_set(WorkingSet* ws, const Quantised* q, Arena* arena) noexcept nogil:
    ws.quantised = q
    init_query(&ws.query, LARGEST_SET // 2, arena)
    init_code(&ws.code, LARGEST_SET, arena)
    ws.atoms = <int32_t*>allocate(arena, LARGEST_SET, sizeof(int32_t))
    ws.residual = <double*>allocate(arena, q.dictionary.m, sizeof(double))
    ws.query.residual = ws.rounded_residual = <real*>allocate_zeros(arena, q.length, sizeof(real))


cdef inline void start_working_set(WorkingSet* ws) noexcept nogil:
    """Start from the empty set. Set the problem and the request first."""
    cdef Py_ssize_t r
    cdef double lambda1 = ws.request.lambda1.common
    ws.size = ws.code.size = ws.rounds = 0
    ws.lam = lambda1 if ws.request.lasso.mode == PENALTY else 0
    for r in range(ws.quantised.dictionary.m):
        ws.residual[r] = ws.rounded_residual[r] = ws.problem.signal[r]
    cdef double allowed_error = lambda1 if ws.request.lasso.mode == ERROR_BOUND else 0
    ws.progress = FINISHED if ws.problem.energy <= allowed_error else RUNNING


cdef inline double magnitude_of(const WorkingSet* ws, Py_ssize_t atom, double ridge) noexcept nogil:
    """Return the gradient of a given atom as the optimality conditions compare it with lambda."""
    cdef const Dictionary* d = &ws.quantised.dictionary
    cdef double slope = mixed_dot(atom_entries(d, atom), ws.residual, d.m) - ridge
    return max(slope, 0.0) if ws.request.lasso.positive else fabs(slope)


cdef inline void filter_candidates(Query* query) noexcept nogil:
    """Drop the members of the set, and score exactly the atoms that may reach the limit."""
    cdef WorkingSet* ws = <WorkingSet*>query
    cdef Py_ssize_t i, kept = ws.filtered
    cdef real score
    for i in range(ws.filtered, query.count):
        score = query.scores[i]
        if contains(ws.atoms, ws.size, query.atoms[i]):
            continue
        if score >= ws.limit and ws.rounds >= UNCONFIRMED_ROUNDS:
            score = (magnitude_of(ws, query.atoms[i], 0) / ws.quantised.largest_norm)**2
        query.atoms[kept], query.scores[kept] = query.atoms[i], score
        kept += score > query.threshold
    query.count = kept
    keep_best(query)
    ws.filtered = query.count


cdef inline Query* ask_for_violators(WorkingSet* ws) noexcept nogil:
    """An atom within the tolerances of the check counts as a violator, so the check decides."""
    cdef Query* query = &ws.query
    cdef double lam = ws.lam / ws.quantised.largest_norm
    ws.limit, ws.filtered = (lam * (1 - GRADIENT_TOLERANCE))**2, 0
    query.score, query.positive = WEIGHTED_BOUND, ws.request.lasso.positive
    query.noise, query.threshold = 0, (KEPT_CORRELATION * lam)**2
    query.wanted, query.reduce = max(ws.code.size // 2, <Py_ssize_t>NEW_ATOMS), filter_candidates
    return query


cdef inline bint solve_on_set(WorkingSet* ws, SetSolver* solver) noexcept nogil:
    """Put the solution on the set into `solver.code`. Return False if the general solver fails."""
    cdef const Dictionary* d = &ws.quantised.dictionary
    cdef Py_ssize_t i, padded = SET_SIZE_STEP * task_count(ws.size, SET_SIZE_STEP)
    cdef void** handle = solver.handles + padded // SET_SIZE_STEP - 1
    cdef bint with_gram = ws.code.size > GRAM_FROM_FRACTION * ws.size
    if handle[0] == NULL:
        handle[0] = solver.calls.create(d.m, padded)
    for i in range(ws.size):
        memcpy(solver.atoms + i * d.m, atom_entries(d, ws.atoms[i]), d.m * sizeof(real))
    memset(solver.atoms + ws.size * d.m, 0, (padded - ws.size) * d.m * sizeof(real))
    return (
        handle[0] != NULL
        and solver.calls.set_atoms(handle[0], solver.atoms, solver.lambda2, with_gram) == OK
        and solver.calls.solve(handle[0], &ws.request, ws.problem.signal, solver.code) == OK
    )


cdef inline void read_solution(WorkingSet* ws, SetSolver* solver, Workspace* space) noexcept nogil:
    """Set the code, the residual and lambda, and drop the atoms that are far from entering."""
    cdef const Dictionary* d = &ws.quantised.dictionary
    cdef Code* code = &ws.code
    cdef real* magnitudes = solver.atoms  # which are of no more use
    cdef Py_ssize_t i, kept = 0
    cdef double magnitude, largest = 0
    code.size = 0
    for i in range(ws.size):
        if solver.code[i] != 0:
            code.atoms[code.size] = ws.atoms[i]
            code.values[code.size] = solver.code[i] / d.scales[ws.atoms[i]]
            code.size += 1
    space.problem = ws.problem
    form_residual(&space.cholesky, SIGNAL, code)
    for i in range(d.m):
        ws.residual[i] = ws.rounded_residual[i] = space.cholesky.residual[i]
    for i in range(ws.size):
        magnitudes[i] = magnitude = magnitude_of(ws, ws.atoms[i], solver.lambda2 * solver.code[i])
        largest = max(largest, magnitude)
    if ws.request.lasso.mode != PENALTY:
        ws.lam = largest
    for i in range(ws.size):
        ws.atoms[kept] = ws.atoms[i]
        kept += (
            solver.code[i] != 0 or magnitudes[i] >= KEPT_CORRELATION * ws.lam
            or ws.rounds >= PRUNED_ROUNDS
        )
    ws.size = kept


cdef inline bint is_clear_of_rounding(const WorkingSet* ws) noexcept nogil:
    """Is lambda so large that the scan's answer about it cannot be due to rounding?"""
    cdef double size = ws.problem.norm + l1_norm(ws.code.values, ws.code.size)
    return ws.limit > max(SMALLEST_ENERGY, (GUARANTEED_ROUNDING * size)**2)


cdef inline void extend_set(WorkingSet* ws, SetSolver* solver, Workspace* space) noexcept nogil:
    """Act on the answer of the scan."""
    cdef const Query* query = &ws.query
    cdef Py_ssize_t i, violators = 0
    for i in range(query.count):
        violators += query.scores[i] >= ws.limit
    if violators == 0:
        ws.progress = FINISHED if is_clear_of_rounding(ws) else GIVEN_UP
        return
    ws.progress = GIVEN_UP
    if ws.size + query.count > LARGEST_SET:
        return
    memcpy(ws.atoms + ws.size, query.atoms, query.count * sizeof(int32_t))
    ws.size += query.count
    ws.rounds += 1
    if solve_on_set(ws, solver):
        read_solution(ws, solver, space)
        ws.progress = RUNNING
