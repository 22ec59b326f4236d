# The lasso by a primal active-set method, in double precision, from any start. Each move lowers
# the objective, so it cannot cycle. It finishes the signals on which the homotopy fails its check.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.string cimport memset

from ..common.memory cimport allocate
from .problem cimport ERROR_BOUND, L1_BOUND, PENALTY, Code, Problem
from ..common.simd cimport EPSILON, by_precision
from .support cimport (
    SIGNAL, Support, append, copy_code, correlate_support, correlation, form_residual,
    is_independent, l1_norm, project, remove, size_without_spikes, solve_gram, work_of_a_pass,
)
from ..common.scheduler cimport NO_MEMORY, NOT_SOLVED, OK, STOPPED, Status, Worker, should_stop
from .verification cimport verify

cdef enum Standing:
    EXCLUDED = 0  # so that the standings also tell which atoms are eligible
    CANDIDATE
    SETTLED  # in the support, or dependent on it and of no use


cdef struct Descent:
    Support* support
    Worker* worker
    char* standing  # of each atom
    double* direction
    double level  # the lambda being solved for
    double error  # of the current code, ridge included
    double angle  # atoms this near to the span of the support are not worth telling from it
    double rounding  # of a correlation
    double code_level  # the lambda of the best code so far
    bint was_capped  # some lambda needed too many atoms


cdef inline void init_descent(Descent* descent, Support* support, Worker* worker) noexcept nogil:
    cdef Py_ssize_t p = support.problem.dictionary.p
    descent.support = support
    descent.worker = worker
    descent.standing = <char*>allocate(support.arena, p, 1)
    descent.direction = <double*>allocate(support.arena, p, sizeof(double))


cdef inline double longest_step(const Descent* descent, double limit) noexcept nogil:
    """Along `direction`: to `limit`, or until a penalised coefficient reaches zero."""
    cdef const Support* support = descent.support
    cdef const Problem* problem = support.problem
    cdef Py_ssize_t i
    for i in range(support.size):
        if ((problem.positive or descent.level * problem.weights[support.atoms[i]] > 0)
                and (support.values[i] > 0) != (descent.direction[i] > 0)
                and fabs(support.values[i]) < limit * fabs(descent.direction[i])):
            limit = -support.values[i] / descent.direction[i]
    return limit


cdef inline double move(Descent* descent, double limit) noexcept nogil:
    """Take the longest step, drop the coefficients that reach zero, and return its length."""
    cdef Support* support = descent.support
    cdef double before, step = longest_step(descent, limit)
    cdef Py_ssize_t i
    for i in range(support.size - 1, -1, -1):
        before = support.values[i]
        support.values[i] += step * descent.direction[i]
        if fabs(support.values[i]) <= 4 * DBL_EPSILON * fabs(before):
            remove(support, i)
    return step


cdef inline double stationarity_gap(Descent* descent) noexcept nogil:
    """Form the residual, put the gradient on the support in `direction`, and return its peak."""
    cdef Support* support = descent.support
    cdef const Problem* problem = support.problem
    cdef double gap = 0
    cdef Py_ssize_t i
    descent.error = form_residual(support, SIGNAL, support.values, support.size)
    descent.rounding = 4 * DBL_EPSILON * (problem.norm + l1_norm(support.values, support.size))
    correlate_support(support, support.values, descent.direction)
    for i in range(support.size):
        descent.direction[i] -= copysign(
            descent.level * problem.weights[support.atoms[i]], support.values[i]
        )
        gap = max(gap, fabs(descent.direction[i]))
    return gap


cdef inline Status settle(Descent* descent) noexcept nogil:
    """Newton steps to the optimum on the support, which may shrink. Leaves the residual formed."""
    cdef Support* support = descent.support
    cdef int full_steps = 0
    cdef double gap
    while True:
        gap = stationarity_gap(descent)
        if support.size == 0 or (full_steps > 0 and gap <= descent.rounding):
            return OK
        if full_steps == 8:
            return OK if gap <= 1e4 * descent.rounding else NOT_SOLVED
        if should_stop(descent.worker, work_of_a_pass(support)):
            return STOPPED
        solve_gram(support, descent.direction)
        full_steps = full_steps + 1 if move(descent, 1) == 1 else 0


cdef inline bint repays_rounding(Descent* descent, double excess, double limit) noexcept nogil:
    """Is the move along `direction` worth making, though its gradient is tiny?

    The squared error falls by about step * excess. That must far exceed what it rises by when the
    new coefficients are rounded, and on coherent atoms these can be huge.
    """
    cdef double growth = 4 * EPSILON * (1 + l1_norm(descent.direction, descent.support.size))
    return excess > longest_step(descent, limit) * growth * growth


cdef inline Status admit(
    Descent* descent, Py_ssize_t atom, double sign, double excess, double tolerance, bint* moved
) noexcept nogil:
    """Let in an atom whose correlation is `excess` too high, keeping the others stationary.

    An excess under `tolerance` does not break the optimality conditions, and must earn its move.
    """
    cdef Support* support = descent.support
    cdef double pivot, step, limit, spread, value = 0
    cdef Py_ssize_t i, size
    moved[0] = False
    while True:
        if should_stop(descent.worker, work_of_a_pass(support)):
            return STOPPED
        pivot = project(support, atom)
        limit = excess / pivot if pivot > 0 else INFINITY
        for i in range(support.size):
            descent.direction[i] = -sign * support.fit[i]
        if value == 0 and excess <= tolerance and not repays_rounding(descent, excess, limit):
            return OK
        if not is_independent(support, atom, pivot, descent.angle):
            # It can only take the place of an atom that it depends on, whose rounding it inherits.
            spread = 1 + l1_norm(support.fit, support.size)
            for i in range(support.size):
                if fabs(support.fit[i]) < 1e-10 * spread:
                    descent.direction[i] = 0
            if value == 0 and excess <= min(4 * spread, 1e4) * tolerance:
                return OK
            if longest_step(descent, limit) == limit:
                if value == 0 and excess <= 1e4 * tolerance + descent.angle * support.problem.norm:
                    return OK
                if pivot == 0 or support.size == support.problem.rank:
                    return NOT_SOLVED
        size = support.size
        step = move(descent, limit)
        moved[0] = True
        value += sign * step
        excess = max(excess - step * pivot, 0.0)
        if support.size == size:
            return OK if append(support, atom, pivot, value) else NO_MEMORY


cdef inline double heaviest_weight(const Support* support) noexcept nogil:
    cdef double heaviest = 1
    cdef Py_ssize_t i
    for i in range(support.size):
        heaviest = max(heaviest, support.problem.weights[support.atoms[i]])
    return heaviest


cdef inline double deepest_level(const Support* support) noexcept nogil:
    """Below this lambda, the penalty is lost in the rounding of the input."""
    return by_precision(1e-7, 1e-9) * support.problem.norm / heaviest_weight(support)


cdef inline void reconsider(Descent* descent) noexcept nogil:
    """After a move, an atom that was of no use may be of some."""
    cdef Py_ssize_t i
    for i in range(descent.support.problem.dictionary.p):
        if descent.standing[i] == SETTLED:
            descent.standing[i] = CANDIDATE
    for i in range(descent.support.size):
        descent.standing[descent.support.atoms[i]] = SETTLED


cdef inline Py_ssize_t worst_violator(
    const Descent* descent, double tolerance, double* sign, double* excess
) noexcept nogil:
    """The candidate whose correlation with the formed residual is most in excess, or -1."""
    cdef const Problem* problem = descent.support.problem
    cdef Py_ssize_t j, worst = -1
    cdef double value, limit, over
    excess[0] = 0
    for j in range(problem.dictionary.p):
        if descent.standing[j] == CANDIDATE:
            value, limit = correlation(descent.support, j), descent.level * problem.weights[j]
            over = (value if problem.positive else fabs(value)) - limit
            if over > max(excess[0], tolerance + 1e-10 * limit):
                worst, excess[0], sign[0] = j, over, copysign(1, value)
    return worst


cdef inline double least_of_use(Descent* descent, bint last_was_of_use) noexcept nogil:
    """Without a penalty, float32 atoms could fit each other's rounding. Pass over the correlations
    that are under this, or all that the optimality conditions allow if it is infinite.
    """
    cdef Support* support = descent.support
    cdef double residual = sqrt(max(descent.error, 0.0))
    if support.problem.dictionary.atoms == NULL:  # the rounding of a Gram matrix hides the rest
        return INFINITY
    if residual <= EPSILON * size_without_spikes(
        support, support.atoms, support.values, support.size
    ):
        return INFINITY
    # Atoms of low rank all have correlations of this size. One of them is enough to tell.
    return 0 if last_was_of_use else EPSILON / 4 * residual


cdef inline Status solve_at(Descent* descent, double level) noexcept nogil:
    cdef Support* support = descent.support
    cdef Py_ssize_t worst, _attempt, p = support.problem.dictionary.p
    cdef double tolerance, least, sign = 0, excess = 0
    cdef bint moved = True
    cdef Status status
    descent.level = level
    for _attempt in range(1000 + 200 * p):
        if moved:
            status = settle(descent)
            if status != OK:
                return status
            reconsider(descent)
        else:
            stationarity_gap(descent)
        tolerance = least = 2 * descent.rounding
        if level == 0 and EPSILON > DBL_EPSILON:
            tolerance *= EPSILON / DBL_EPSILON / 32
            least = min(max(least, least_of_use(descent, moved)), tolerance)
        worst = worst_violator(descent, least, &sign, &excess)
        if worst < 0:
            return OK
        descent.standing[worst] = SETTLED
        status = admit(descent, worst, sign, excess, tolerance, &moved)
        if status != OK:
            return status
    return NOT_SOLVED


cdef inline Status start_from(Descent* descent, const Code* code, bint only_these) noexcept nogil:
    cdef Support* support = descent.support
    cdef const Problem* problem = support.problem
    cdef Py_ssize_t i
    cdef double pivot
    support.size = 0
    memset(descent.standing, EXCLUDED if only_these else CANDIDATE, problem.dictionary.p)
    if not (only_these or l1_norm(code.values, code.size) <= 1e3 * problem.norm):
        return OK  # a wild start would loosen the tolerances, which follow the code's size
    for i in range(code.size):
        if should_stop(descent.worker, work_of_a_pass(support)):
            return STOPPED
        descent.standing[code.atoms[i]] = CANDIDATE
        pivot = project(support, code.atoms[i])
        if is_independent(support, code.atoms[i], pivot, max(descent.angle, 8 * EPSILON)):
            if not append(support, code.atoms[i], pivot, code.values[i]):
                return NO_MEMORY
    return OK


cdef inline double shift_to_goal(Descent* descent, const Problem* goal) noexcept nogil:
    """The change of lambda that would meet a bound if the support stayed; 0 if it is met.

    Leaves in `direction` how the code grows as lambda falls.
    """
    cdef Support* support = descent.support
    cdef double weight, surplus, l1 = 0, rate = 0, level = descent.level
    cdef Py_ssize_t i
    for i in range(support.size):
        weight = copysign(goal.weights[support.atoms[i]], support.values[i])
        descent.direction[i] = weight
        l1 += weight * support.values[i]
    solve_gram(support, descent.direction)
    for i in range(support.size):
        rate += descent.direction[i] * copysign(goal.weights[support.atoms[i]], support.values[i])
    surplus = l1 - goal.lambda1 if goal.method == L1_BOUND else goal.lambda1 - descent.error
    if fabs(surplus) <= 1e-11 * goal.lambda1 or (rate == 0 and surplus >= 0):
        return 0
    if rate == 0:
        return -level
    if goal.method == L1_BOUND:
        return max(surplus / rate, -level)
    if level * level + surplus / rate <= 0:
        return -level
    return surplus / rate / (level + sqrt(level * level + surplus / rate))


cdef inline bint slide_to_bound(Descent* descent, const Problem* goal, double shift) noexcept nogil:
    """On a very coherent support, a shift of lambda that a new solve would lose in rounding still
    moves the code. Make that move directly, and say whether it ends on a solution.
    """
    cdef double gap, tolerance, sign, excess
    cdef int _round
    cdef Py_ssize_t i
    for _round in range(8):
        for i in range(descent.support.size):
            descent.direction[i] *= -shift
        if (fabs(shift) * heaviest_weight(descent.support) > 100 * descent.rounding
                or longest_step(descent, 1) < 1):
            return False
        move(descent, 1)
        shift = shift_to_goal(descent, goal)
        if shift == 0:
            reconsider(descent)
            gap = stationarity_gap(descent)
            tolerance = 1e4 * descent.rounding + descent.angle * goal.norm
            return gap <= tolerance and worst_violator(descent, tolerance, &sign, &excess) < 0
    return False


cdef inline double next_level(
    double low, double high, double wanted, double deepest, bint capped, int attempt
) noexcept nogil:
    """Follow `wanted`, but halve the bracket every other time once that is seen to be slow.

    `low` is negative until some lambda has been too small.
    """
    cdef bint impatient = attempt > 8 and attempt % 2
    if low >= 0:
        return wanted if low < wanted < high and not impatient else (low + high) / 2
    if high <= 2 * deepest:
        return 0 if impatient else wanted
    if capped:  # the first lambda to need too many atoms is found from above
        return max(wanted, 0.8 * high)
    # By way of `deepest`, the path ends at the exact fit of least l1 norm.
    return max(min(wanted, high / 2) if impatient else wanted, deepest)


cdef inline Status search_levels(
    Descent* descent, const Problem* goal, Code* code, double level
) noexcept nogil:
    """Solve `goal` from the guesses `code` and `level`, by a bracketed search on lambda."""
    cdef Support* support = descent.support
    cdef double top = 2 * goal.norm  # no penalised atom is active here: their norms are at most 2
    cdef double low = -1, high = top, shift, wanted, deepest, floor = INFINITY
    cdef bint capped = goal.max_atoms < goal.rank, too_many, have_high = False
    cdef int attempt
    # A bound on the l1 norm forbids the huge coefficients that would make a small angle matter.
    descent.angle = 0
    descent.was_capped = False
    if goal.method == L1_BOUND and goal.lambda1 < 1e3 * goal.norm and not goal.has_free_atoms:
        descent.angle = 1e-7
    if capped:
        code.size = 0
    cdef Status status = start_from(descent, code, False)
    if capped or not level <= top:
        level = top
    elif goal.method == PENALTY:
        level = min(goal.lambda1, top)
    elif level == 0:
        level = deepest_level(support)
    for attempt in range(2000):
        if status == OK:
            status = solve_at(descent, level)
        if status != OK:
            return status
        shift = goal.lambda1 - level if goal.method == PENALTY else shift_to_goal(descent, goal)
        wanted = goal.lambda1 if goal.method == PENALTY else level + shift
        too_many = support.size > goal.max_atoms
        descent.was_capped |= too_many
        if too_many or (shift > 0 and level < top):
            low = level
        else:
            copy_code(support, code)
            descent.code_level = level
            if shift >= 0:
                return OK
            high, have_high = level, True
        if goal.method == L1_BOUND and not too_many and slide_to_bound(descent, goal, shift):
            copy_code(support, code)
            descent.code_level = level
            return OK
        deepest = deepest_level(support)
        # An atom that came in at a lower level may be far heavier than those of the support.
        floor = min(floor, deepest)
        if high - low > 1e-13 * high and (low < 0 or high > 1e-6 * floor):
            level = next_level(low, high, -1 if too_many else wanted, deepest, capped, attempt)
        elif have_high:
            return OK
        elif level == top:
            break  # the free atoms alone are too many
        else:
            level = top
    return NOT_SOLVED


cdef inline Status finish_lasso(
    Descent* descent, const Problem* goal, Code* code, double level
) noexcept nogil:
    """Solve `goal` from the guesses `code` and `level`, and check the result."""
    cdef Status status = search_levels(descent, goal, code, level)
    if status != OK:
        return status
    level = descent.code_level
    if goal.method == PENALTY and not descent.was_capped:
        level = goal.lambda1
    cdef bint meets_bound = goal.method != PENALTY and not descent.was_capped
    if verify(descent.support, goal, code, level, meets_bound, descent.standing):
        return OK
    return NOT_SOLVED


cdef inline Status refit(Descent* descent, Code* code) noexcept nogil:
    """Least squares on the atoms of a code: ridge or non-negative, as the problem is."""
    descent.angle = 0
    cdef Status status = start_from(descent, code, True)
    if status == OK:
        status = solve_at(descent, 0)
    copy_code(descent.support, code)
    if status != OK:
        return status
    if verify(descent.support, descent.support.problem, code, 0, False, descent.standing):
        return OK
    return NOT_SOLVED
