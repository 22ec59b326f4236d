# The lasso by a primal active-set method, in double precision and from any starting code.
# It repairs the codes of LARS that fail their check.
#
# For a fixed lambda, it minimises the objective on the current support by Newton steps, and drops
# each coefficient that reaches zero. Then it adds the atom that violates the optimality conditions
# most. The atoms of the support stay independent, and every step lowers the objective, so the
# method cannot cycle. For a bound, an outer search finds the lambda that meets it.
#
# Osborne, Presnell and Turlach, "A new approach to variable selection in least squares problems",
# IMA Journal of Numerical Analysis, 2000.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.string cimport memset

from coding_constants cimport (
    CAUTIOUS_DECREASE, FLOAT32_FIT_EPSILONS, INDEPENDENCE_EPSILONS, INPUT_NOISE_EPSILONS,
    INVISIBLE_SHIFT_ROUNDINGS, L1_BOUND, L1_BOUND_ANGLE, LAMBDA_NOISE, LAMBDA_SEARCH_STEPS,
    LOWEST_BRACKET, MODERATE_GROWTH, NARROWEST_BRACKET, NEGLIGIBLE_DEPENDENCE, NEWTON_SEARCH_STEPS,
    NEWTON_STEPS, PENALTY, PIVOTS_PER_ATOM, REPAIRED_BOUND_TOLERANCE, ROUNDING_EPSILONS,
    SMALLEST_LAMBDA, SPARE_PIVOTS, STALLED_ROUNDINGS,
)

from ..common.memory cimport allocate
from ..common.scheduler cimport NO_MEMORY, NOT_SOLVED, OK, STOPPED, Status, Worker, should_stop
from ..common.simd cimport EPSILON
from .cholesky cimport (
    SIGNAL, Cholesky, append, copy_code, correlate_support, correlation, form_residual,
    is_independent, project, remove, size_without_spikes, solve_gram, work_of_a_pass,
)
from .options cimport LassoOptions
from .problem cimport Code, Problem, l1_norm
from .verification cimport verify

cdef enum AtomState:
    EXCLUDED = 0  # so that `verify` can read the states as flags
    CANDIDATE
    EXAMINED  # in the support, or dependent on it and of no use


cdef struct Primal:
    const Problem* problem
    const LassoOptions* options
    Cholesky* cholesky
    Code* code  # the current code, which belongs to the Cholesky factor
    Worker* worker
    char* states  # one per atom
    double* excesses  # one per atom; they stay valid while the code does not move
    double* direction
    double lam  # the lambda that is being solved for
    double error  # of the current code, with the ridge term
    double angle  # an atom that is nearer to the span of the support counts as dependent
    double rounding  # of a correlation
    double best_lambda  # the lambda of the best code so far
    bint hit_atom_limit  # some lambda needed too many atoms


cdef inline void init_primal(Primal* primal, Cholesky* cholesky, Worker* worker) noexcept nogil:
    cdef Py_ssize_t p = cholesky.problem.dictionary.p
    primal.problem, primal.cholesky, primal.code = cholesky.problem, cholesky, &cholesky.code
    primal.worker = worker
    primal.states = <char*>allocate(&worker.arena, p, 1)
    primal.excesses = <double*>allocate(&worker.arena, p, sizeof(double))
    primal.direction = <double*>allocate(&worker.arena, p, sizeof(double))


cdef inline double weight_at(const Primal* primal, Py_ssize_t i) noexcept nogil:
    """Return the weight of the support's atom number i."""
    return primal.problem.weights.values[primal.code.atoms[i]]


cdef inline double longest_step(const Primal* primal, double limit) noexcept nogil:
    """Return the step along `direction` at which a penalised coefficient is 0, or `limit`."""
    cdef const double* values = primal.code.values
    cdef Py_ssize_t i
    for i in range(primal.code.size):
        if ((primal.options.positive or primal.lam * weight_at(primal, i) > 0)
                and (values[i] > 0) != (primal.direction[i] > 0)
                and fabs(values[i]) < limit * fabs(primal.direction[i])):
            limit = -values[i] / primal.direction[i]
    return limit


cdef inline double take_step(Primal* primal, double limit) noexcept nogil:
    """Take the longest step, drop the coefficients that reach zero, and return its length."""
    cdef double* values = primal.code.values
    cdef double before, step = longest_step(primal, limit)
    cdef Py_ssize_t i
    for i in range(primal.code.size - 1, -1, -1):
        before = values[i]
        values[i] += step * primal.direction[i]
        if fabs(values[i]) <= ROUNDING_EPSILONS * DBL_EPSILON * fabs(before):
            remove(primal.cholesky, i)
    return step


cdef inline double stationarity_gap(Primal* primal) noexcept nogil:
    """Form the residual, put the gradient on the support in `direction`, and return its peak."""
    cdef const Code* code = primal.code
    cdef double gap = 0, size = primal.problem.norm + l1_norm(code.values, code.size)
    cdef Py_ssize_t i
    primal.error = form_residual(primal.cholesky, SIGNAL, code)
    primal.rounding = ROUNDING_EPSILONS * DBL_EPSILON * size
    correlate_support(primal.cholesky, code.values, primal.direction)
    for i in range(code.size):
        primal.direction[i] -= copysign(primal.lam * weight_at(primal, i), code.values[i])
        gap = max(gap, fabs(primal.direction[i]))
    return gap


cdef inline Status minimise_on_support(Primal* primal) noexcept nogil:
    """Take Newton steps, in which the support may shrink. The residual is formed at the end."""
    cdef int full_steps = 0
    cdef double gap
    while True:
        gap = stationarity_gap(primal)
        if primal.code.size == 0 or (full_steps > 0 and gap <= primal.rounding):
            return OK
        if full_steps == NEWTON_STEPS:
            return OK if gap <= STALLED_ROUNDINGS * primal.rounding else NOT_SOLVED
        if should_stop(primal.worker, work_of_a_pass(primal.cholesky)):
            return STOPPED
        solve_gram(primal.cholesky, primal.direction)
        full_steps = full_steps + 1 if take_step(primal, 1) == 1 else 0


cdef inline bint gain_exceeds_rounding(Primal* primal, double excess, double limit) noexcept nogil:
    """Is the step along `direction` worth taking, although its gradient is tiny?

    The squared error falls by about step * excess. That must be far more than it rises when the
    new coefficients are rounded, and on coherent atoms these coefficients can be huge.
    """
    cdef double growth = (
        ROUNDING_EPSILONS * EPSILON * (1 + l1_norm(primal.direction, primal.code.size))
    )
    return excess > longest_step(primal, limit) * growth * growth


cdef inline Status add_to_support(
    Primal* primal, Py_ssize_t atom, double sign, double excess, double tolerance, bint* moved
) noexcept nogil:
    """Add an atom whose correlation is too high by `excess`, and keep the others stationary.

    An excess below `tolerance` does not violate the optimality conditions, so then the atom is
    added only if it improves the fit.
    """
    cdef Cholesky* cholesky = primal.cholesky
    cdef double pivot, step, limit, spread, value = 0
    cdef double stalled = STALLED_ROUNDINGS * tolerance + primal.angle * primal.problem.norm
    cdef Py_ssize_t i, size
    moved[0] = False
    while True:
        if should_stop(primal.worker, work_of_a_pass(cholesky)):
            return STOPPED
        size, pivot = primal.code.size, project(cholesky, atom)
        limit = excess / pivot if pivot > 0 else INFINITY
        for i in range(size):
            primal.direction[i] = -sign * cholesky.fit[i]
        if value == 0 and excess <= tolerance and not gain_exceeds_rounding(primal, excess, limit):
            return OK
        if not is_independent(cholesky, atom, pivot, primal.angle):
            # The atom can only replace one of the atoms that it depends on. Its correlation
            # includes the rounding errors of all of them.
            spread = 1 + l1_norm(cholesky.fit, size)
            for i in range(size):
                if fabs(cholesky.fit[i]) < NEGLIGIBLE_DEPENDENCE * spread:
                    primal.direction[i] = 0
            if (value == 0
                    and excess <= min(ROUNDING_EPSILONS * spread, STALLED_ROUNDINGS) * tolerance):
                return OK
            if longest_step(primal, limit) == limit:
                if value == 0 and excess <= stalled:
                    return OK
                if pivot == 0 or size == primal.problem.rank:
                    return NOT_SOLVED
        step = take_step(primal, limit)
        moved[0] = True
        value += sign * step
        excess = max(excess - step * pivot, 0.0)
        if primal.code.size == size:
            return OK if append(cholesky, atom, pivot, value) else NO_MEMORY


cdef inline double largest_weight(const Primal* primal) noexcept nogil:
    cdef double largest = 1
    cdef Py_ssize_t i
    for i in range(primal.code.size):
        largest = max(largest, weight_at(primal, i))
    return largest


cdef inline double smallest_lambda(const Primal* primal) noexcept nogil:
    """Below this lambda, the penalty is lost in the rounding of the input."""
    return SMALLEST_LAMBDA * primal.problem.norm / largest_weight(primal)


cdef inline void reset_candidates(Primal* primal) noexcept nogil:
    """After a step, an atom that was of no use may have become useful."""
    cdef Py_ssize_t i
    for i in range(primal.problem.dictionary.p):
        if primal.states[i] == EXAMINED:
            primal.states[i] = CANDIDATE
    for i in range(primal.code.size):
        primal.states[primal.code.atoms[i]] = EXAMINED


cdef inline void measure_excesses(Primal* primal) noexcept nogil:
    """Store by how much the correlation of each candidate with the residual exceeds its limit."""
    cdef Py_ssize_t j
    cdef double value
    for j in range(primal.problem.dictionary.p):
        primal.excesses[j] = -INFINITY
        if primal.states[j] == CANDIDATE:
            value = correlation(primal.cholesky, j)
            value = value if primal.options.positive else fabs(value)
            primal.excesses[j] = value - primal.lam * primal.problem.weights.values[j]


cdef inline Py_ssize_t worst_violator(const Primal* primal, double tolerance) noexcept nogil:
    """Return the candidate with the largest excess above the tolerance, or -1."""
    cdef Py_ssize_t j, worst = -1
    cdef double largest = max(tolerance, 0.0)
    for j in range(primal.problem.dictionary.p):
        if primal.excesses[j] > largest and primal.excesses[j] > (
            tolerance + LAMBDA_NOISE * (primal.lam * primal.problem.weights.values[j])
        ):
            worst, largest = j, primal.excesses[j]
    return worst


cdef inline Py_ssize_t next_candidate(
    const Primal* primal, Py_ssize_t first, double least
) noexcept nogil:
    """Return the first candidate from `first` on with an excess above `least`, or -1."""
    cdef Py_ssize_t j
    for j in range(first, primal.problem.dictionary.p):
        if primal.excesses[j] > least:
            return j
    return -1


cdef inline double smallest_useful_correlation(Primal* primal, bint last_was_useful) noexcept nogil:
    """Without a penalty, float32 atoms could fit each other's rounding errors.

    Smaller correlations than the result are ignored. If it is infinite, so are all correlations
    that the optimality conditions allow.
    """
    cdef double residual = sqrt(max(primal.error, 0.0))
    if primal.problem.dictionary.atoms == NULL:  # the rounding of a Gram matrix hides the rest
        return INFINITY
    if residual <= EPSILON * size_without_spikes(primal.cholesky, primal.code):
        return INFINITY
    # If D has low rank, all atoms have correlations of this size. Trying one of them is enough.
    return 0 if last_was_useful else INPUT_NOISE_EPSILONS * EPSILON * residual


cdef inline Status solve_at(Primal* primal, double lam) noexcept nogil:
    """Solve the problem with the penalty `lam`, starting from the current code."""
    cdef Py_ssize_t worst, _attempt, last_tried = 0
    cdef double tolerance, least, sign, excess = 0
    cdef bint moved = True
    cdef Status status
    primal.lam = lam
    for _attempt in range(SPARE_PIVOTS + PIVOTS_PER_ATOM * primal.problem.dictionary.p):
        if moved:
            status = minimise_on_support(primal)
            if status != OK:
                return status
            reset_candidates(primal)
            measure_excesses(primal)
            last_tried = 0
        else:
            stationarity_gap(primal)
        tolerance = least = 2 * primal.rounding  # that of the support and that of the new atom
        if lam == 0 and EPSILON > DBL_EPSILON:
            tolerance *= EPSILON / DBL_EPSILON * FLOAT32_FIT_EPSILONS
            least = min(max(least, smallest_useful_correlation(primal, moved)), tolerance)
        if moved or excess > tolerance or lam > 0:
            worst = worst_violator(primal, least)
        else:  # No violator is left. A search for the worst of the rest would cost p**2 in all.
            worst = last_tried = next_candidate(primal, last_tried, least)
        if worst < 0:
            return OK
        sign, excess = copysign(1, correlation(primal.cholesky, worst)), primal.excesses[worst]
        primal.states[worst], primal.excesses[worst] = EXAMINED, -INFINITY
        status = add_to_support(primal, worst, sign, excess, tolerance, &moved)
        if status != OK:
            return status
    return NOT_SOLVED


cdef inline Status start_from(Primal* primal, const Code* code, bint only_these) noexcept nogil:
    """Factor the independent atoms of a code. With `only_these`, no other atom may enter."""
    cdef Py_ssize_t i
    cdef double pivot, angle = max(primal.angle, INDEPENDENCE_EPSILONS * EPSILON)
    primal.code.size = 0
    memset(primal.states, EXCLUDED if only_these else CANDIDATE, primal.problem.dictionary.p)
    if not (only_these or l1_norm(code.values, code.size) <= MODERATE_GROWTH * primal.problem.norm):
        return OK  # a huge start would loosen the tolerances, which grow with the code
    for i in range(code.size):
        if should_stop(primal.worker, work_of_a_pass(primal.cholesky)):
            return STOPPED
        primal.states[code.atoms[i]] = CANDIDATE
        pivot = project(primal.cholesky, code.atoms[i])
        if is_independent(primal.cholesky, code.atoms[i], pivot, angle):
            if not append(primal.cholesky, code.atoms[i], pivot, code.values[i]):
                return NO_MEMORY
    return OK


cdef inline double shift_to_bound(Primal* primal) noexcept nogil:
    """Return the change of lambda that would meet the bound on this support, or 0 if it is met.

    Afterwards `direction` holds the rate at which the code grows as lambda falls.
    """
    cdef const Code* code = primal.code
    cdef double bound = primal.options.lambda1, surplus, l1 = 0, rate = 0, lam = primal.lam
    cdef bint bounds_l1 = primal.options.mode == L1_BOUND
    cdef Py_ssize_t i
    for i in range(code.size):
        primal.direction[i] = copysign(weight_at(primal, i), code.values[i])
        l1 += primal.direction[i] * code.values[i]
    solve_gram(primal.cholesky, primal.direction)
    for i in range(code.size):
        rate += primal.direction[i] * copysign(weight_at(primal, i), code.values[i])
    surplus = l1 - bound if bounds_l1 else bound - primal.error
    if fabs(surplus) <= REPAIRED_BOUND_TOLERANCE * bound or (rate == 0 and surplus >= 0):
        return 0
    if rate == 0:
        return -lam
    if bounds_l1:
        return max(surplus / rate, -lam)
    if lam * lam + surplus / rate <= 0:
        return -lam
    return surplus / rate / (lam + sqrt(lam * lam + surplus / rate))


cdef inline bint step_to_bound(Primal* primal, double shift) noexcept nogil:
    """Move the code along the path, without a new solve. Does that end at a solution?

    On a very coherent support, a change of lambda that a solve would lose in rounding still moves
    the code.
    """
    cdef double gap, tolerance
    cdef int _round
    cdef Py_ssize_t i
    for _round in range(NEWTON_STEPS):
        for i in range(primal.code.size):
            primal.direction[i] *= -shift
        if (fabs(shift) * largest_weight(primal) > INVISIBLE_SHIFT_ROUNDINGS * primal.rounding
                or longest_step(primal, 1) < 1):
            return False
        take_step(primal, 1)
        shift = shift_to_bound(primal)
        if shift == 0:
            reset_candidates(primal)
            gap = stationarity_gap(primal)
            tolerance = STALLED_ROUNDINGS * primal.rounding + primal.angle * primal.problem.norm
            measure_excesses(primal)
            return gap <= tolerance and worst_violator(primal, tolerance) < 0
    return False


cdef inline double next_lambda(
    double low, double high, double wanted, double smallest, bint limits_atoms, int attempt
) noexcept nogil:
    """Go to `wanted`. If the search has been slow, bisect the bracket at every second attempt.

    `low` is negative until some lambda has been too small.
    """
    cdef bint bisects = attempt > NEWTON_SEARCH_STEPS and attempt % 2
    if low >= 0:
        return wanted if low < wanted < high and not bisects else (low + high) / 2
    if high <= 2 * smallest:
        return 0 if bisects else wanted
    if limits_atoms:  # the first lambda that needs too many atoms is approached from above
        return max(wanted, CAUTIOUS_DECREASE * high)
    # Passing through `smallest` makes the path end at the exact fit with the smallest l1 norm.
    return max(min(wanted, high / 2) if bisects else wanted, smallest)


cdef inline Status search_lambda(Primal* primal, Code* code, double lam) noexcept nogil:
    """Solve the problem by a bracketed search on lambda, starting from `code` and `lam`."""
    cdef const Problem* problem = primal.problem
    cdef const LassoOptions* options = primal.options
    cdef double top = 2 * problem.norm  # no penalised atom is active here, as norms are at most 2
    cdef double low = -1, high = top, shift, wanted, smallest, floor = INFINITY
    cdef bint limits_atoms = options.max_atoms < problem.rank, too_many, has_code = False
    cdef bint is_penalty = options.mode == PENALTY
    cdef int attempt
    if limits_atoms:
        code.size = 0
    cdef Status status = start_from(primal, code, False)
    if limits_atoms or not lam <= top:
        lam = top
    elif is_penalty:
        lam = min(options.lambda1, top)
    elif lam == 0:
        lam = smallest_lambda(primal)
    for attempt in range(LAMBDA_SEARCH_STEPS):
        if status == OK:
            status = solve_at(primal, lam)
        if status != OK:
            return status
        shift = options.lambda1 - lam if is_penalty else shift_to_bound(primal)
        wanted = options.lambda1 if is_penalty else lam + shift
        too_many = primal.code.size > options.max_atoms
        primal.hit_atom_limit |= too_many
        if too_many or (shift > 0 and lam < top):
            low = lam
        else:
            copy_code(primal.cholesky, code)
            primal.best_lambda = lam
            if shift >= 0:
                return OK
            high, has_code = lam, True
        if options.mode == L1_BOUND and not too_many and step_to_bound(primal, shift):
            copy_code(primal.cholesky, code)
            primal.best_lambda = lam
            return OK
        smallest = smallest_lambda(primal)
        # An atom that entered at a lower lambda may have a far larger weight than the support.
        floor = min(floor, smallest)
        if high - low > NARROWEST_BRACKET * high and (low < 0 or high > LOWEST_BRACKET * floor):
            wanted = -1 if too_many else wanted
            lam = next_lambda(low, high, wanted, smallest, limits_atoms, attempt)
        elif has_code:
            return OK
        elif lam == top:
            break  # the atoms of weight 0 alone are too many
        else:
            lam = top
    return NOT_SOLVED


cdef inline Status verified(
    Primal* primal, const Code* code, double lam, bint with_bound
) noexcept nogil:
    return OK if verify(
        primal.cholesky, primal.options, code, lam, with_bound, primal.states, primal.direction
    ) else NOT_SOLVED


cdef inline Status repair(
    Primal* primal, const LassoOptions* options, Code* code, double lam
) noexcept nogil:
    """Solve the problem, starting from `code` and its multiplier `lam`, and check the result."""
    primal.options, primal.angle, primal.hit_atom_limit = options, 0, False
    # A bound on the l1 norm forbids the huge coefficients that would make a small angle matter.
    if (options.mode == L1_BOUND and options.lambda1 < MODERATE_GROWTH * primal.problem.norm
            and not primal.problem.weights.has_free_atoms):
        primal.angle = L1_BOUND_ANGLE
    cdef Status status = search_lambda(primal, code, lam)
    if status != OK:
        return status
    if options.mode == PENALTY and not primal.hit_atom_limit:
        return verified(primal, code, options.lambda1, False)
    return verified(primal, code, primal.best_lambda, not primal.hit_atom_limit)


cdef inline Status repair_from_last(Primal* primal, Code* code) noexcept nogil:
    """Solve for a new penalty in the options, from the code and the factor of the last repair."""
    cdef Status status = solve_at(primal, primal.options.lambda1)
    copy_code(primal.cholesky, code)
    return verified(primal, code, primal.options.lambda1, False) if status == OK else status


cdef inline Status fit_non_negative(Primal* primal, Py_ssize_t atom) noexcept nogil:
    """Solve non-negative least squares on the factor's atoms and one more, from its code."""
    cdef LassoOptions options = LassoOptions(PENALTY, 0, primal.problem.rank, 0, True, False)
    cdef Py_ssize_t i
    primal.options, primal.angle = &options, 0
    memset(primal.states, EXCLUDED, primal.problem.dictionary.p)
    primal.states[atom] = CANDIDATE
    for i in range(primal.code.size):
        primal.states[primal.code.atoms[i]] = CANDIDATE
    return solve_at(primal, 0)


cdef inline Status refit(Primal* primal, const LassoOptions* options, Code* code) noexcept nogil:
    """Solve least squares on the atoms of a code, with the problem's ridge term and signs."""
    primal.options, primal.angle = options, 0
    cdef Status status = start_from(primal, code, True)
    if status == OK:
        status = solve_at(primal, 0)
    copy_code(primal.cholesky, code)
    return verified(primal, code, 0, False) if status == OK else status
