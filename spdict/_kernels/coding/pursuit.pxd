# Greedy coding of one signal. Both rules take the atom with the largest correlation**2 / energy:
# its whole energy for classical OMP, and that outside the active span for forward selection.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs

from .accuracy cimport exact_error, has_spikes, largest_inverse_trace
from .active_set cimport (
    ActiveSet, add_atom, clear, make_room, pivot_of, uses_drafts, work_of_a_step,
)
from .lookahead cimport note_runners_up
from .output cimport emit
from .problem cimport CLASSICAL_OMP, Problem
from ..common.simd cimport (
    EPSILON, LANES, inverse_sqrt, lane_numbers, lane_sum, larger, load, real, splat, store, vec,
    whole_vectors,
)
from .support cimport (
    SIGNAL, Support, append, copy_code, correlate_support, correlation, form_residual,
    is_independent, l1_norm, project, size_without_spikes, solve_gram, work_of_a_pass,
)
from ..common.scheduler cimport NO_MEMORY, NOT_SOLVED, OK, STOPPED, Status, should_stop
from ..common.vectors cimport Ratios, larger_ratios, largest_ratio, no_ratios, ratios
from .workspace cimport Workspace


cdef struct Selection:
    # correlations = old ones - z * column; for forward selection, energies = old ones - column**2
    const real* old_correlations
    const real* old_energies
    real* correlations
    real* energies  # infinite for an atom that is chosen
    const real* column
    vec z
    vec floor  # an energy below this is rounding
    vec noise  # as is a squared correlation below this
    vec rows  # the next ones to be scanned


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
    """`is_forward` is a constant at each call."""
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


cdef inline void forecast(
    ActiveSet* active, const real* correlations, Py_ssize_t atom, real coefficient
) noexcept nogil:
    """Score the runners-up roughly as they will stand with this atom in, to waste fewer drafts."""
    cdef const real* overlaps = active.dictionary.gram + atom * active.slots
    cdef Py_ssize_t lane, row
    cdef real value
    for lane in range(LANES):
        row = <Py_ssize_t>active.ahead.rows[lane]
        value = correlations[row] - coefficient * overlaps[row]
        active.ahead.numerators[lane] = value * value


cdef inline void read_code(Workspace* space, const real* coefficients) noexcept nogil:
    cdef Py_ssize_t i
    space.code.size = space.active.size
    for i in range(space.active.size):
        space.code.atoms[i] = space.active.atoms[i]
        space.code.values[i] = coefficients[i]


cdef inline Status pursue(Workspace* space) noexcept nogil:
    """In the working precision. NOT_SOLVED if that is too coarse for the signal or its support."""
    cdef const Problem* problem = &space.problem
    cdef ActiveSet* active = &space.active
    cdef Py_ssize_t atom, k, row, block, slots = active.slots
    cdef Py_ssize_t most = min(problem.max_atoms, problem.rank)
    cdef real* coefficients = space.lars.offsets + slots
    cdef Ratios best
    cdef double score, error = problem.energy, size = problem.norm
    cdef real z, pivot, inverse_root
    cdef bint is_last
    cdef vec entries, inverse_trace = splat(0)  # of G[S, S]: it bounds the loss of digits
    cdef Selection s = Selection(
        problem.correlations, problem.energies, space.lars.offsets, space.lars.slopes, active.zeros,
        splat(0), splat(8 * EPSILON if problem.observed == NULL else 1e-30), splat(0),
        lane_numbers(),
    )
    clear(active)
    for k in range(most):
        if problem.max_error > 0 and k > 0 and (
            fabs(error - problem.max_error) < 8 * EPSILON * size * size
        ):
            read_code(space, coefficients)
            error = exact_error(space)
        if error <= problem.max_error and (problem.max_error > 0 or k == 0):
            break
        s.noise = splat((4 * EPSILON * size) * (4 * EPSILON * size))
        if problem.method == CLASSICAL_OMP and k > 0:  # the first pass also copies the energies
            best = update_and_score(s, slots, False)
        else:
            best = update_and_score(s, slots, True)
        s.old_correlations, s.old_energies = s.correlations, s.energies
        note_runners_up(&active.ahead, best)
        atom = largest_ratio(best, &score)
        if atom < 0:
            break
        pivot = pivot_of(active, atom)
        if pivot == 0:
            return NOT_SOLVED
        inverse_root = inverse_sqrt(pivot)
        z = s.correlations[atom] * inverse_root
        if <double>z * z <= 2 * problem.lambda1:
            break
        if should_stop(space.worker, work_of_a_step(active)):
            return STOPPED
        if not make_room(active):
            return NO_MEMORY
        error -= <double>z * z
        size += fabs(z * inverse_root)
        s.energies[atom] = INFINITY
        s.z = splat(z)
        # The last atom needs its coefficients only, and no new correlations.
        is_last = k + 1 == most or max(error, 0.0) + 8 * EPSILON * size * size < problem.max_error
        if not is_last and uses_drafts(active) and problem.dictionary.gram != NULL:
            forecast(active, s.correlations, atom, z * inverse_root)
        s.column = add_atom(active, atom, 1, inverse_root, not is_last)
        if k % LANES == 0:
            store(coefficients + k, splat(0))
        for block in range(whole_vectors(k + 1) // LANES):
            row = block * LANES
            entries = load(s.column + slots + row)
            store(coefficients + row, load(coefficients + row) + s.z * entries)
            inverse_trace = inverse_trace + entries * entries
    read_code(space, coefficients)
    if lane_sum(inverse_trace) <= largest_inverse_trace() and not has_spikes(space, error):
        return OK
    return NOT_SOLVED


cdef inline Py_ssize_t select_carefully(Workspace* space, double* best_value) noexcept nogil:
    """From the residual last formed."""
    cdef const Problem* problem = &space.problem
    cdef double floor = 1 if problem.method == CLASSICAL_OMP else 8 * DBL_EPSILON
    cdef Support* support = &space.support
    cdef double value, score, best_score = 0
    cdef double noise = max(  # of the input, and of this arithmetic
        EPSILON / 4 * size_without_spikes(support, support.atoms, support.values, support.size),
        4 * DBL_EPSILON * (problem.norm + l1_norm(support.values, support.size)),
    )
    cdef Py_ssize_t j, best = -1
    for j in range(problem.dictionary.p):
        if space.outside[j] < INFINITY and problem.energies[j] > 0:
            value = correlation(support, j)
            score = value * value - noise * noise * problem.energies[j]
            score /= max(space.outside[j], floor * problem.energies[j])
            if score > best_score:
                best, best_score, best_value[0] = j, score, value
    return best


cdef inline Status pursue_carefully(Workspace* space) noexcept nogil:
    """In double precision, on explicit residuals."""
    cdef const Problem* problem = &space.problem
    cdef Support* support = &space.support
    cdef Py_ssize_t i, j, atom, _round, p = problem.dictionary.p
    cdef double pivot, value = 0
    cdef Status status
    support.size = 0
    for j in range(p):
        space.outside[j] = form_residual(support, j, NULL, 0)
    while support.size < min(problem.max_atoms, problem.rank):
        if should_stop(space.worker, 2 * work_of_a_pass(support)):
            return STOPPED
        if form_residual(support, SIGNAL, support.values, support.size) <= problem.max_error:
            break
        atom = select_carefully(space, &value)
        if atom < 0:
            break
        space.outside[atom] = INFINITY
        pivot = project(support, atom)
        if not is_independent(support, atom, pivot, 8 * EPSILON):
            continue
        if value * value <= 2 * problem.lambda1 * pivot:
            break
        if problem.method != CLASSICAL_OMP:
            form_residual(support, atom, support.fit, support.size)
            for j in range(p):
                value = correlation(support, j)
                space.outside[j] -= value * value / pivot
        if not append(support, atom, pivot, 0):
            return NO_MEMORY
        for _round in range(3):  # least squares, then iterative refinement
            form_residual(support, SIGNAL, support.values, support.size)
            correlate_support(support, support.values, support.scratch)
            solve_gram(support, support.scratch)
            for i in range(support.size):
                support.values[i] += support.scratch[i]
        if space.output.tracing:
            copy_code(support, &space.code)
            status = emit(&space.output, &space.code)
            if status != OK:
                return status
    copy_code(support, &space.code)
    return OK


cdef inline Status solve_pursuit(Workspace* space) noexcept nogil:
    if space.output.tracing:
        return pursue_carefully(space)
    cdef Status status = pursue(space)
    if status == NOT_SOLVED:
        status = pursue_carefully(space)
    return emit(&space.output, &space.code) if status == OK else status
