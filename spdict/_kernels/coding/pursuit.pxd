# Greedy coding of one signal x: make |x - D a|**2 small with few atoms.
#
# Each step adds the atom with the largest correlation**2 / energy. Classical OMP divides by the
# atom's whole energy, and forward selection by its energy outside the span of the active atoms.
# After each step, the code is the least-squares fit on the active atoms. If these are too coherent
# for the working precision, the signal is coded again in double precision.
#
# Pati, Rezaiifar and Krishnaprasad, "Orthogonal matching pursuit", 1993.
# Cotter, Adler, Rao and Kreutz-Delgado, "Forward sequential algorithms for best basis selection",
# 1999.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs

from coding_constants cimport (
    CLASSICAL_OMP, CORRELATION_NOISE_EPSILONS, ENERGY_NOISE_EPSILONS, FORWARD_SELECTION,
    INDEPENDENCE_EPSILONS, INPUT_NOISE_EPSILONS, LARGEST_INVERSE_TRACE, REFINEMENT_ROUNDS,
    ROUNDING_EPSILONS, SMALLEST_ENERGY,
)

from ..common.memory cimport Arena, allocate
from ..common.scheduler cimport NO_MEMORY, NOT_SOLVED, OK, STOPPED, Status, should_stop
from ..common.simd cimport (
    EPSILON, LANES, inverse_sqrt, lane_numbers, lane_sum, larger, load, real, splat, store, vec,
    whole_vectors,
)
from ..common.vectors cimport Ratios, larger_ratios, largest_ratio, no_ratios, ratios
from .active_set cimport (
    ActiveSet, add_atom, clear, init_active_set, make_room, pivot_of, speculates, work_of_a_step,
)
from .cholesky cimport (
    SIGNAL, Cholesky, append, copy_code, correlation, energy_alone, form_projection_residual,
    form_residual, is_independent, project, refine_least_squares, size_without_spikes,
    work_of_a_pass,
)
from .dictionary cimport stored_column
from .options cimport PursuitOptions
from .output cimport emit
from .problem cimport Code, Problem, l1_norm
from .speculation cimport note_runners_up
from .workspace cimport Workspace, exact_error, has_spikes


cdef struct Pursuit:
    Workspace* space
    PursuitOptions options
    ActiveSet active
    real* correlations  # with the residual
    real* energies  # the denominators of the scores; infinite for an active atom
    real* coefficients  # one per slot
    double* exact_energies  # the energies outside the span of the support, in double precision


cdef inline void init_pursuit(Pursuit* pursuit, Workspace* space) noexcept nogil:
    cdef Arena* arena = &space.worker.arena
    cdef Py_ssize_t padded = space.problem.dictionary.padded
    pursuit.space = space
    init_active_set(&pursuit.active, &space.problem, arena)
    pursuit.correlations = <real*>allocate(arena, padded, sizeof(real))
    pursuit.energies = <real*>allocate(arena, padded, sizeof(real))
    pursuit.coefficients = <real*>allocate(arena, padded, sizeof(real))
    pursuit.exact_energies = <double*>allocate(arena, padded, sizeof(double))


cdef struct Selection:
    # correlations = old ones - z * column; for forward selection, energies = old ones - column**2
    const real* old_correlations
    const real* old_energies
    real* correlations
    real* energies
    const real* column
    vec z
    vec floor  # a smaller energy is rounding noise
    vec noise  # a smaller squared correlation is rounding noise
    vec rows  # the numbers of the rows that are scanned next


cdef inline Ratios scores(Selection* s, Py_ssize_t row, bint is_forward) noexcept nogil:
    cdef vec column = load(s.column + row), energy = load(s.old_energies + row)
    cdef vec overlap = load(s.old_correlations + row) - s.z * column
    store(s.correlations + row, overlap)
    if is_forward:
        energy = energy - column * column
        store(s.energies + row, energy)
    return ratios(overlap * overlap - s.noise, larger(energy, s.floor), &s.rows)


cdef inline Ratios scores_of_two(Selection* s, Py_ssize_t row, bint is_forward) noexcept nogil:
    cdef Ratios early = scores(s, row, is_forward)
    return larger_ratios(early, scores(s, row + LANES, is_forward))


cdef inline Ratios update_and_score(Selection s, Py_ssize_t rows, bint is_forward) noexcept nogil:
    """`is_forward` is a constant at each call, so the compiler removes the branch on it."""
    cdef Ratios early, best = no_ratios()
    cdef Py_ssize_t row = 0
    while rows - row >= 4 * LANES:
        early = scores_of_two(&s, row, is_forward)
        early = larger_ratios(early, scores_of_two(&s, row + 2 * LANES, is_forward))
        best = larger_ratios(best, early)
        row += 4 * LANES
    while row < rows:
        best = larger_ratios(best, scores(&s, row, is_forward))
        row += LANES
    return best


cdef inline void predict_scores(Pursuit* pursuit, Py_ssize_t atom, real coefficient) noexcept nogil:
    """Estimate the scores of the runners-up after this atom enters, to choose the best of them."""
    cdef const real* overlaps = stored_column(pursuit.active.dictionary, atom)
    cdef Py_ssize_t lane, row
    cdef real value
    for lane in range(0 if overlaps == NULL else LANES):
        row = <Py_ssize_t>pursuit.active.speculation.rows[lane]
        value = pursuit.correlations[row] - coefficient * overlaps[row]
        pursuit.active.speculation.numerators[lane] = value * value


cdef inline void read_code(Pursuit* pursuit) noexcept nogil:
    cdef Code* code = &pursuit.space.code
    cdef Py_ssize_t i
    code.size = pursuit.active.size
    for i in range(code.size):
        code.atoms[i], code.values[i] = pursuit.active.atoms[i], pursuit.coefficients[i]


cdef inline vec update_coefficients(
    real* coefficients, const real* column, Py_ssize_t k, vec z, vec squares
) noexcept nogil:
    """Add z times the lower part of the new column k. Return `squares` plus its squared entries."""
    cdef Py_ssize_t block
    cdef vec entries
    if k % LANES == 0:
        store(coefficients + k, splat(0))
    for block in range(whole_vectors(k + 1) // LANES):
        entries = load(column + block * LANES)
        store(coefficients + block * LANES, load(coefficients + block * LANES) + z * entries)
        squares = squares + entries * entries
    return squares


cdef inline Status pursue(Pursuit* pursuit) noexcept nogil:
    """Code in the working precision. Return NOT_SOLVED if that is not accurate enough."""
    cdef Workspace* space = pursuit.space
    cdef const Problem* problem = &space.problem
    cdef ActiveSet* active = &pursuit.active
    cdef Py_ssize_t atom, k, slots = active.slots
    cdef Py_ssize_t most = min(pursuit.options.max_atoms, problem.rank)
    cdef double max_error = pursuit.options.max_error, rounding = ENERGY_NOISE_EPSILONS * EPSILON
    cdef double score, noise, error = problem.energy, size = problem.norm
    cdef Ratios best
    cdef real z, pivot, inverse_root
    cdef bint is_last
    cdef vec inverse_trace = splat(0)  # of G[S, S], which bounds the loss of digits
    cdef Selection s = Selection(
        problem.correlations, problem.energies, pursuit.correlations, pursuit.energies,
        active.zeros, splat(0), splat(rounding if problem.observed == NULL else SMALLEST_ENERGY),
        splat(0), lane_numbers(),
    )
    clear(active)
    for k in range(most):
        if max_error > 0 and k > 0 and fabs(error - max_error) < rounding * size * size:
            read_code(pursuit)
            error = exact_error(space)
        if error <= max_error and (max_error > 0 or k == 0):
            break
        noise = CORRELATION_NOISE_EPSILONS * EPSILON * size
        s.noise = splat(noise * noise)
        if pursuit.options.rule == CLASSICAL_OMP and k > 0:  # the first pass copies the energies
            best = update_and_score(s, slots, False)
        else:
            best = update_and_score(s, slots, True)
        s.old_correlations, s.old_energies = s.correlations, s.energies
        note_runners_up(&active.speculation, best)
        atom = largest_ratio(best, &score)
        if atom < 0:
            break
        pivot = pivot_of(active, atom)
        if pivot == 0:
            return NOT_SOLVED
        inverse_root = inverse_sqrt(pivot)
        z = s.correlations[atom] * inverse_root
        if <double>z * z <= 2 * pursuit.options.lambda1:
            break
        if should_stop(space.worker, work_of_a_step(active)):
            return STOPPED
        if not make_room(active):
            return NO_MEMORY
        error -= <double>z * z
        size += fabs(z * inverse_root)
        s.energies[atom] = INFINITY
        s.z = splat(z)
        # The last atom needs only its coefficients, and no new correlations.
        is_last = k + 1 == most or max(error, 0.0) + rounding * size * size < max_error
        if not is_last and speculates(active):
            predict_scores(pursuit, atom, z * inverse_root)
        s.column = add_atom(active, atom, 1, inverse_root, not is_last)
        inverse_trace = update_coefficients(
            pursuit.coefficients, s.column + slots, k, s.z, inverse_trace
        )
    read_code(pursuit)
    if lane_sum(inverse_trace) <= LARGEST_INVERSE_TRACE and not has_spikes(space, error):
        return OK
    return NOT_SOLVED


cdef inline Py_ssize_t select_in_double(Pursuit* pursuit, double* best_value) noexcept nogil:
    """Return the best atom for the residual that was formed last, or -1, and its correlation."""
    cdef const Problem* problem = &pursuit.space.problem
    cdef Cholesky* cholesky = &pursuit.space.cholesky
    cdef double value, score, best_score = 0
    cdef double floor = (
        1 if pursuit.options.rule == CLASSICAL_OMP else ENERGY_NOISE_EPSILONS * DBL_EPSILON
    )
    cdef double size = problem.norm + l1_norm(cholesky.code.values, cholesky.code.size)
    cdef double noise = max(
        INPUT_NOISE_EPSILONS * EPSILON * size_without_spikes(cholesky, &cholesky.code),
        ROUNDING_EPSILONS * DBL_EPSILON * size,
    )
    cdef Py_ssize_t j, best = -1
    for j in range(problem.dictionary.p):
        if pursuit.exact_energies[j] < INFINITY and problem.energies[j] > 0:
            value = correlation(cholesky, j)
            score = value * value - noise * noise * problem.energies[j]
            score /= max(pursuit.exact_energies[j], floor * problem.energies[j])
            if score > best_score:
                best, best_score, best_value[0] = j, score, value
    return best


cdef inline Status pursue_in_double(Pursuit* pursuit) noexcept nogil:
    """Code in double precision, with explicit residuals."""
    cdef Workspace* space = pursuit.space
    cdef Cholesky* cholesky = &space.cholesky
    cdef Py_ssize_t j, atom, _round, p = space.problem.dictionary.p
    cdef double pivot, value = 0
    cdef Status status
    cholesky.code.size = 0
    for j in range(p):
        pursuit.exact_energies[j] = energy_alone(cholesky, j)
    while cholesky.code.size < min(pursuit.options.max_atoms, space.problem.rank):
        if should_stop(space.worker, 2 * work_of_a_pass(cholesky)):
            return STOPPED
        if form_residual(cholesky, SIGNAL, &cholesky.code) <= pursuit.options.max_error:
            break
        atom = select_in_double(pursuit, &value)
        if atom < 0:
            break
        pursuit.exact_energies[atom] = INFINITY
        pivot = project(cholesky, atom)
        if not is_independent(cholesky, atom, pivot, INDEPENDENCE_EPSILONS * EPSILON):
            continue
        if value * value <= 2 * pursuit.options.lambda1 * pivot:
            break
        if pursuit.options.rule == FORWARD_SELECTION:
            form_projection_residual(cholesky, atom)
            for j in range(p):
                value = correlation(cholesky, j)
                pursuit.exact_energies[j] -= value * value / pivot
        if not append(cholesky, atom, pivot, 0):
            return NO_MEMORY
        for _round in range(REFINEMENT_ROUNDS):
            refine_least_squares(cholesky)
        if space.output.tracing:
            status = emit(&space.output, &cholesky.code)
            if status != OK:
                return status
    copy_code(cholesky, &space.code)
    return OK


cdef inline Status solve_pursuit(Pursuit* pursuit) noexcept nogil:
    cdef Workspace* space = pursuit.space
    if space.output.tracing:
        return pursue_in_double(pursuit)
    cdef Status status = pursue(pursuit)
    if status == NOT_SOLVED:
        space.counts.repairs += 1
        status = pursue_in_double(pursuit)
    return emit(&space.output, &space.code) if status == OK else status
