# Greedy coding of one signal x: make |x - D a|**2 small with few atoms.
#
# Each step adds the atom with the largest correlation**2 / energy. Classical OMP divides by the
# atom's whole energy, and forward selection by its energy outside the span of the active atoms.
# After each step, the code is the least-squares fit on the active atoms. If these are too coherent
# for the working precision, the signal is coded again in double precision.
#
# For non-negative codes, only atoms with a positive correlation are scored. After each step, the
# code is the non-negative least-squares fit on the active atoms, and those at zero are dropped.
#
# Pati, Rezaiifar and Krishnaprasad, "Orthogonal matching pursuit", 1993.
# Cotter, Adler, Rao and Kreutz-Delgado, "Forward sequential algorithms for best basis selection",
# 1999.
# Nguyen, Idier, Soussen and Djermoune, "Non-negative orthogonal greedy algorithms", 2019.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from coding_constants cimport (
    CLASSICAL_OMP, CORRELATION_NOISE_EPSILONS, ENERGY_NOISE_EPSILONS, FORWARD_SELECTION,
    INDEPENDENCE_EPSILONS, INPUT_NOISE_EPSILONS, LARGEST_INVERSE_TRACE, REFINEMENT_ROUNDS,
    ROUNDING_EPSILONS, SMALLEST_ENERGY, SPARE_STEPS, STEPS_PER_ATOM,
)

from ..common.memory cimport Arena, allocate
from ..common.scheduler cimport NO_MEMORY, NOT_SOLVED, OK, STOPPED, Status, should_stop
from ..common.simd cimport (
    EPSILON, LANES, inverse_sqrt, lane_numbers, lane_sum, larger, load, real, splat, store, vec,
    whole_vectors,
)
from ..common.vectors cimport Ratios, axpy, larger_ratios, no_ratios, ratios
from .active_set cimport (
    ActiveSet, add_atom, clear, drop_slot, init_active_set, isolate_slot, known_pivot, make_room,
    pivot_of, speculates, work_of_a_step,
)
from .cholesky cimport (
    SIGNAL, Cholesky, append, copy_code, correlation, energy_alone, form_projection_residual,
    form_residual, is_independent, project, refine_least_squares, remove, size_without_spikes,
    work_of_a_pass,
)
from .dictionary cimport stored_column
from .options cimport PursuitOptions
from .output cimport emit
from .primal_active_set cimport Primal, fit_non_negative, init_primal
from .problem cimport Code, Problem, l1_norm
from .speculation cimport choose_row
from .workspace cimport Workspace, exact_error, has_spikes


cdef struct Pursuit:
    Workspace* space
    PursuitOptions options
    ActiveSet active
    real* correlations  # with the residual
    real* energies  # the denominators of the scores; infinite for an active atom
    real* coefficients  # one per slot
    double* exact_energies  # the energies outside the span of the support, in double precision
    # The last three serve non-negative codes.
    real* feasible  # the last coefficients of which none was negative, one per slot
    int32_t* dropped  # the atoms that left in this step
    Primal primal


cdef inline void init_pursuit(Pursuit* pursuit, Workspace* space) noexcept nogil:
    cdef Arena* arena = &space.worker.arena
    cdef Py_ssize_t padded = space.problem.dictionary.padded
    pursuit.space = space
    init_active_set(&pursuit.active, &space.problem, arena)
    pursuit.correlations = <real*>allocate(arena, padded, sizeof(real))
    pursuit.energies = <real*>allocate(arena, padded, sizeof(real))
    pursuit.coefficients = <real*>allocate(arena, padded, sizeof(real))
    pursuit.exact_energies = <double*>allocate(arena, padded, sizeof(double))
    pursuit.feasible = <real*>allocate(arena, padded, sizeof(real))
    pursuit.dropped = <int32_t*>allocate(arena, padded, sizeof(int32_t))
    init_primal(&pursuit.primal, &space.cholesky, space.worker)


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


cdef inline Ratios scores(
    Selection* s, Py_ssize_t row, bint is_forward, bint positive
) noexcept nogil:
    cdef vec column = load(s.column + row), energy = load(s.old_energies + row)
    cdef vec overlap = load(s.old_correlations + row) - s.z * column
    store(s.correlations + row, overlap)
    if is_forward:
        energy = energy - column * column
        store(s.energies + row, energy)
    if positive:
        overlap = larger(overlap, splat(0))
    return ratios(overlap * overlap - s.noise, larger(energy, s.floor), &s.rows)


cdef inline Ratios scores_of_two(Selection* s, Py_ssize_t row, bint is_forward) noexcept nogil:
    cdef Ratios early = scores(s, row, is_forward, False)
    return larger_ratios(early, scores(s, row + LANES, is_forward, False))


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
        best = larger_ratios(best, scores(&s, row, is_forward, False))
        row += LANES
    return best


cdef inline Ratios update_and_score_positive(
    Selection s, Py_ssize_t rows, bint is_forward
) noexcept nogil:
    cdef Ratios early, best = no_ratios()
    cdef Py_ssize_t row = 0
    while rows - row >= 2 * LANES:
        early = scores(&s, row, is_forward, True)
        best = larger_ratios(best, larger_ratios(early, scores(&s, row + LANES, is_forward, True)))
        row += 2 * LANES
    return larger_ratios(best, scores(&s, row, is_forward, True)) if row < rows else best


cdef inline void predict_scores(Pursuit* pursuit, Py_ssize_t atom, real coefficient) noexcept nogil:
    """Estimate the scores of the runners-up after this atom enters, to choose the best of them."""
    cdef const real* overlaps = stored_column(pursuit.active.dictionary, atom)
    cdef Py_ssize_t lane, row
    cdef real value
    for lane in range(0 if overlaps == NULL else LANES):
        row = pursuit.active.speculation.rows[lane]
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


cdef inline Py_ssize_t step_to_boundary(Pursuit* pursuit) noexcept nogil:
    """Move `feasible` towards the least-squares fit. Return the first slot to reach 0, or -1."""
    cdef const real* fit = pursuit.coefficients
    cdef real* feasible = pursuit.feasible
    cdef Py_ssize_t i, slot = -1
    cdef double step = INFINITY, limit
    for i in range(pursuit.active.size):
        if not fit[i] > 0:
            limit = feasible[i] / (<double>feasible[i] - fit[i]) if feasible[i] > 0 else 0
            if limit < step:
                slot, step = i, limit
    if slot < 0:
        memcpy(feasible, fit, pursuit.active.size * sizeof(real))
        return -1
    for i in range(pursuit.active.size):
        feasible[i] += step * (fit[i] - feasible[i])
    return slot


cdef inline double drop_atom(Pursuit* pursuit, Py_ssize_t slot) noexcept nogil:
    """Undo the update of this slot's atom, as if it had entered last. Return the rise in error."""
    cdef ActiveSet* active = &pursuit.active
    cdef Py_ssize_t j, atom = active.atoms[slot], last = active.size - 1
    cdef const real* column = isolate_slot(active, slot)
    cdef real z = pursuit.coefficients[slot] / column[active.slots + slot]
    axpy(pursuit.correlations, z, column, active.slots)
    axpy(pursuit.coefficients, -z, column + active.slots, active.size)
    if pursuit.options.rule == CLASSICAL_OMP:
        pursuit.energies[atom] = active.problem.energies[atom]
    else:
        pursuit.energies[atom] = 0
        for j in range(active.slots):
            pursuit.energies[j] += column[j] * column[j]
    drop_slot(active, slot)
    pursuit.coefficients[slot], pursuit.coefficients[last] = pursuit.coefficients[last], 0
    pursuit.feasible[slot] = pursuit.feasible[last]
    return <double>z * z


cdef inline bint keep_non_negative(Pursuit* pursuit, Selection* s, double* error) noexcept nogil:
    """Drop atoms until the fit is positive, as in the inner loop of Lawson and Hanson's method.

    Return False if a dropped atom is of use again, so that the fit is not the non-negative one.
    """
    cdef ActiveSet* active = &pursuit.active
    cdef Py_ssize_t i, count = 0
    pursuit.feasible[active.size - 1] = 0
    cdef Py_ssize_t slot = step_to_boundary(pursuit)
    if slot >= 0:  # the update of the atom that has just entered is still due
        update_and_score_positive(s[0], active.slots, pursuit.options.rule == FORWARD_SELECTION)
        s.column, s.z = active.zeros, splat(0)
    while slot >= 0:
        pursuit.dropped[count] = active.atoms[slot]
        count += 1
        error[0] += drop_atom(pursuit, slot)
        slot = step_to_boundary(pursuit)
    for i in range(count):
        if not pursuit.correlations[pursuit.dropped[i]] <= 0:
            return False
    return True


cdef inline Status pursue(Pursuit* pursuit) noexcept nogil:
    """Code in the working precision. Return NOT_SOLVED if that is not accurate enough."""
    cdef Workspace* space = pursuit.space
    cdef const Problem* problem = &space.problem
    cdef ActiveSet* active = &pursuit.active
    cdef Py_ssize_t atom, k, steps = 0, slots = active.slots
    cdef Py_ssize_t most = min(pursuit.options.max_atoms, problem.rank)
    cdef double max_error = pursuit.options.max_error, rounding = ENERGY_NOISE_EPSILONS * EPSILON
    cdef double score, noise, error = problem.energy, size = problem.norm
    cdef Ratios best
    cdef real z, pivot, inverse_root
    cdef bint is_last, is_forward, positive = pursuit.options.positive
    cdef vec inverse_trace = splat(0)  # of G[S, S], which bounds the loss of digits
    cdef Selection s = Selection(
        problem.correlations, problem.energies, pursuit.correlations, pursuit.energies,
        active.zeros, splat(0), splat(rounding if problem.observed == NULL else SMALLEST_ENERGY),
        splat(0), lane_numbers(),
    )
    clear(active)
    while active.size < most:
        k = active.size
        if max_error > 0 and k > 0 and fabs(error - max_error) < rounding * size * size:
            read_code(pursuit)
            error = exact_error(space)
        if error <= max_error and (max_error > 0 or k == 0):
            break
        noise = CORRELATION_NOISE_EPSILONS * EPSILON * size
        s.noise = splat(noise * noise)
        is_forward = pursuit.options.rule == FORWARD_SELECTION or k == 0  # to copy the energies
        if positive:
            best = update_and_score_positive(s, slots, is_forward)
        elif is_forward:
            best = update_and_score(s, slots, True)
        else:
            best = update_and_score(s, slots, False)
        s.old_correlations, s.old_energies = s.correlations, s.energies
        atom = choose_row(&active.speculation, best, &score)
        if atom < 0:
            break
        if is_forward and not positive:
            pivot = known_pivot(active, atom, s.energies[atom])
        else:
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
        is_last = not positive and (
            k + 1 == most or max(error, 0.0) + rounding * size * size < max_error
        )
        if not is_last and speculates(active):
            predict_scores(pursuit, atom, z * inverse_root)
        s.column = add_atom(active, atom, 1, inverse_root, not is_last)
        inverse_trace = update_coefficients(
            pursuit.coefficients, s.column + slots, k, s.z, inverse_trace
        )
        if positive:
            steps += 1  # only rounding can make the pursuit cycle
            if (steps > STEPS_PER_ATOM * most + SPARE_STEPS
                    or not keep_non_negative(pursuit, &s, &error)):
                return NOT_SOLVED
    read_code(pursuit)
    if lane_sum(inverse_trace) <= LARGEST_INVERSE_TRACE and not has_spikes(space, error):
        return OK
    return NOT_SOLVED


cdef inline Py_ssize_t select_in_double(Pursuit* pursuit, double* best_value) noexcept nogil:
    """Return the best atom for the residual that was formed last, or -1, and its correlation."""
    cdef const Problem* problem = &pursuit.space.problem
    cdef Cholesky* cholesky = &pursuit.space.cholesky
    cdef double value, score, best_score = 0
    cdef double epsilon = EPSILON if problem.dictionary.atoms == NULL else DBL_EPSILON
    cdef double floor = (
        1 if pursuit.options.rule == CLASSICAL_OMP else ENERGY_NOISE_EPSILONS * epsilon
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
            if score > best_score and (value > 0 or not pursuit.options.positive):
                best, best_score, best_value[0] = j, score, value
    return best


cdef inline void reset_energies(Pursuit* pursuit) noexcept nogil:
    """Compute the denominators of the scores afresh, for the current support."""
    cdef Cholesky* cholesky = &pursuit.space.cholesky
    cdef bint projects = pursuit.options.rule == FORWARD_SELECTION and cholesky.code.size > 0
    cdef Py_ssize_t j
    for j in range(pursuit.space.problem.dictionary.p):
        pursuit.exact_energies[j] = project(cholesky, j) if projects else energy_alone(cholesky, j)
    for j in range(cholesky.code.size):
        pursuit.exact_energies[cholesky.code.atoms[j]] = INFINITY


cdef inline Status add_in_double(Pursuit* pursuit, Py_ssize_t atom, double pivot) noexcept nogil:
    """Add an atom, and fit the code by least squares. Call `project` first."""
    cdef Cholesky* cholesky = &pursuit.space.cholesky
    cdef Py_ssize_t j, _round
    cdef double value
    if pursuit.options.rule == FORWARD_SELECTION:
        form_projection_residual(cholesky, atom)
        for j in range(pursuit.space.problem.dictionary.p):
            value = correlation(cholesky, j)
            pursuit.exact_energies[j] -= value * value / pivot
    if not append(cholesky, atom, pivot, 0):
        return NO_MEMORY
    for _round in range(REFINEMENT_ROUNDS):
        refine_least_squares(cholesky)
    return OK


cdef inline bint is_positive(const Code* code) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(code.size):
        if not code.values[i] > 0:
            return False
    return True


cdef inline Status add_non_negative(Pursuit* pursuit, Py_ssize_t atom, double pivot) noexcept nogil:
    """Add an atom, and fit the code by non-negative least squares. Call `project` first."""
    cdef Cholesky* cholesky = &pursuit.space.cholesky
    cdef Code* before = &pursuit.space.code
    copy_code(cholesky, before)
    cdef Status status = add_in_double(pursuit, atom, pivot)
    if status != OK or is_positive(&cholesky.code):
        return status
    remove(cholesky, before.size)
    memcpy(cholesky.code.values, before.values, before.size * sizeof(double))
    status = fit_non_negative(&pursuit.primal, atom)
    reset_energies(pursuit)
    return status


cdef inline Status pursue_in_double(Pursuit* pursuit) noexcept nogil:
    """Code in double precision, with explicit residuals."""
    cdef Workspace* space = pursuit.space
    cdef Cholesky* cholesky = &space.cholesky
    cdef Py_ssize_t atom, size
    cdef double pivot, error, error_before_drop = INFINITY, value = 0
    cdef double angle = INDEPENDENCE_EPSILONS * EPSILON
    cdef Status status = OK
    if space.problem.dictionary.atoms == NULL:  # a Gram matrix holds half of the digits
        angle = sqrt(EPSILON)
    cholesky.code.size = 0
    reset_energies(pursuit)
    while cholesky.code.size < min(pursuit.options.max_atoms, space.problem.rank):
        if should_stop(space.worker, 2 * work_of_a_pass(cholesky)):
            return STOPPED
        size, error = cholesky.code.size, form_residual(cholesky, SIGNAL, &cholesky.code)
        if error <= pursuit.options.max_error and (pursuit.options.max_error > 0 or size == 0):
            break
        atom = select_in_double(pursuit, &value)
        if atom < 0:
            break
        pursuit.exact_energies[atom] = INFINITY
        pivot = project(cholesky, atom)
        if not is_independent(cholesky, atom, pivot, angle):
            continue
        if value * value <= 2 * pursuit.options.lambda1 * pivot:
            break
        if pursuit.options.positive:
            status = add_non_negative(pursuit, atom, pivot)
        else:
            status = add_in_double(pursuit, atom, pivot)
        if status == OK and space.output.tracing:
            status = emit(&space.output, &cholesky.code)
        if status != OK:
            return status
        if cholesky.code.size <= size:
            if not error < error_before_drop:
                break  # the gains are lost in rounding, so the pursuit could cycle
            error_before_drop = error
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
