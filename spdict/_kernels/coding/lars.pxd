# The LARS homotopy for the weighted elastic net, in the working precision.
#
# On a segment of the path each row of the active set has the value offset + lambda * slope: the
# correlation of an atom, or minus the magnitude of a coefficient. An event is a row reaching
# lambda * limit, where the limit is an atom's weight, or 0 for a coefficient.
# Nothing here is trusted: lasso.pxd checks each result.

from libc.math cimport INFINITY, copysign, sqrt
from libc.string cimport memcpy, memset

from .active_set cimport (
    ActiveSet, add_atom, clear, drop_slot, isolate_slot, make_room, pivot_of, rows_in_use,
)
from .lookahead cimport note_runners_up
from ..common.memory cimport allocate
from .problem cimport ERROR_BOUND, L1_BOUND, PENALTY, Code, Method, Problem
from ..common.simd cimport (
    EPSILON, LANES, bits_and, bits_xor, lane_numbers, larger, load, real, splat, store, vec,
)
from ..common.vectors cimport Ratios, larger_ratios, largest_ratio, no_ratios, ratios


cdef struct Lars:
    ActiveSet* active
    real* offsets
    real* slopes
    real* limits  # infinite for a row that can have no event
    real noise  # offsets below this are rounding, and cause no event
    bint has_blocked  # atoms that depend on the active ones
    bint is_full  # the path stopped because one more atom would be too many
    double level  # the current lambda
    Py_ssize_t event  # the row with the next event, or -1
    double event_level
    double pivot  # of the atom about to enter
    # On this segment: l1 norm = l1_offset - lambda * rate; error = least_error + lambda**2 * rate
    double l1_offset
    double least_error
    double rate


cdef struct Update:
    # offsets -= z * column; slopes += y * column
    real* offsets
    real* slopes
    const real* limits
    const real* column
    vec z
    vec y
    vec noise
    vec sign_bit  # 0 where only positive values count
    vec rows  # the next ones to be scanned


cdef inline void init_lars(Lars* lars, ActiveSet* active) noexcept nogil:
    lars.active = active
    lars.offsets = <real*>allocate(active.arena, 2 * active.slots, sizeof(real))
    lars.slopes = <real*>allocate(active.arena, 2 * active.slots, sizeof(real))
    lars.limits = <real*>allocate(active.arena, 2 * active.slots, sizeof(real))


cdef inline Ratios event_levels(Update* u, Py_ssize_t row) noexcept nogil:
    cdef vec column = load(u.column + row)
    cdef vec offset = load(u.offsets + row) - u.z * column
    cdef vec slope = load(u.slopes + row) + u.y * column
    cdef vec sign = bits_and(offset, u.sign_bit)
    store(u.offsets + row, offset)
    store(u.slopes + row, slope)
    return ratios(
        bits_xor(offset, sign) - u.noise,
        larger(load(u.limits + row) - bits_xor(slope, sign), splat(1e-20)),
        &u.rows,
    )


cdef inline void update_and_scan(Lars* lars, const real* column, real z, real y) noexcept nogil:
    """Move to the next segment and find the event that ends it, in one pass."""
    cdef Py_ssize_t row = 0, slots = lars.active.slots, rows = rows_in_use(lars.active)
    cdef Ratios early, best = no_ratios()
    cdef Update u = Update(
        lars.offsets, lars.slopes, lars.limits, column, splat(z), splat(y), splat(lars.noise),
        splat(0.0 if lars.active.problem.positive else -0.0), lane_numbers(),
    )
    while slots - row >= 2 * LANES:
        early = event_levels(&u, row)
        best = larger_ratios(best, larger_ratios(early, event_levels(&u, row + LANES)))
        row += 2 * LANES
    if row < slots:
        best = larger_ratios(best, event_levels(&u, row))
        row += LANES
    u.sign_bit = splat(0)
    while row < rows:
        best = larger_ratios(best, event_levels(&u, row))
        row += LANES
    note_runners_up(&lars.active.ahead, best)
    lars.event = largest_ratio(best, &lars.event_level)


cdef inline void start_path(Lars* lars) noexcept nogil:
    cdef const Problem* problem = lars.active.problem
    cdef size_t size = lars.active.slots * sizeof(real)
    clear(lars.active)
    memcpy(lars.offsets, problem.correlations, size)
    memcpy(lars.limits, problem.vector_weights, size)
    memset(lars.slopes, 0, size)
    lars.noise = 2 * EPSILON * problem.norm
    lars.has_blocked = False
    lars.is_full = False
    lars.level = INFINITY
    lars.l1_offset = 0
    lars.least_error = problem.energy
    lars.rate = 0
    update_and_scan(lars, lars.active.zeros, 0, 0)


cdef inline double level_at_bound(
    Method method, double bound, double l1_offset, double least_error, double rate
) noexcept nogil:
    """The lambda at which a segment, with the figures of `Lars`, meets the bound; or else 0."""
    if method == L1_BOUND:
        return max(l1_offset - bound, 0.0) / rate
    return sqrt(max(bound - least_error, 0.0) / rate)


cdef inline bint reaches_goal(Lars* lars, double end) noexcept nogil:
    """If the solution lies on this segment, which runs down to `end`, go to it."""
    cdef const Problem* problem = lars.active.problem
    cdef double goal = end
    if lars.rate == 0 and 0 <= lars.event < lars.active.slots and lars.limits[lars.event] == 0:
        return False  # free atoms come in before the path begins
    if problem.method == L1_BOUND:
        if lars.rate <= 0 or lars.l1_offset - end * lars.rate < problem.lambda1:
            return False
    elif problem.method == ERROR_BOUND:
        if lars.least_error + end * end * lars.rate > problem.lambda1:
            return False
    elif end > problem.lambda1:
        return False
    else:
        goal = problem.lambda1
    if problem.method != PENALTY and lars.rate > 0:
        goal = level_at_bound(
            problem.method, problem.lambda1, lars.l1_offset, lars.least_error, lars.rate
        )
    lars.level = min(lars.level, goal)
    return True


cdef inline bint go_to_event(Lars* lars) noexcept nogil:
    """Follow the segment to its end. False if the path stops on the way or there."""
    cdef ActiveSet* active = lars.active
    cdef double end
    while True:
        end = min(lars.event_level, lars.level)
        if reaches_goal(lars, end):
            return False
        if not 0 <= lars.event < active.slots:
            lars.level = end
            return lars.event >= 0
        if active.size == active.problem.rank:  # the fit is exact: every offset is rounding
            memset(lars.offsets, 0, active.slots * sizeof(real))
        else:
            lars.pivot = pivot_of(active, lars.event)
            if lars.pivot > 0:
                lars.level = end
                lars.is_full = active.size >= active.problem.max_atoms
                return not lars.is_full
            lars.limits[lars.event] = INFINITY
            lars.has_blocked = True
        update_and_scan(lars, active.zeros if active.size == 0 else active.columns[0], 0, 0)


cdef inline void account(Lars* lars, double z, double y, double direction) noexcept nogil:
    lars.l1_offset += direction * z * y
    lars.least_error -= direction * z * z
    lars.rate += direction * y * y


cdef inline bint enter(Lars* lars, Py_ssize_t atom) noexcept nogil:
    cdef ActiveSet* active = lars.active
    cdef Py_ssize_t slot = active.slots + active.size
    cdef real weight = active.problem.vector_weights[atom]
    cdef real sign = copysign(1, lars.offsets[atom])
    cdef real inverse_root = 1 / sqrt(lars.pivot)
    cdef real z = lars.offsets[atom] * inverse_root
    cdef real y = (sign * weight - lars.slopes[atom]) * inverse_root
    if not make_room(active):
        return False
    if active.size % LANES == 0:
        store(lars.offsets + slot, splat(0))
        store(lars.slopes + slot, splat(0))
        store(lars.limits + slot, splat(0))
    lars.limits[atom] = INFINITY
    if weight == 0 and not active.problem.positive:  # a free coefficient may change sign
        lars.limits[slot] = INFINITY
    account(lars, z, y, 1)
    update_and_scan(lars, add_atom(active, atom, sign, inverse_root, True), z, y)
    return True


cdef inline void leave(Lars* lars, Py_ssize_t slot) noexcept nogil:
    cdef ActiveSet* active = lars.active
    cdef const real* weights = active.problem.vector_weights
    cdef Py_ssize_t i, row = active.slots + slot, last = active.slots + active.size - 1
    cdef const real* column = isolate_slot(active, slot)
    cdef real z = -lars.offsets[row] / column[row], y = lars.slopes[row] / column[row]
    lars.limits[active.atoms[slot]] = weights[active.atoms[slot]]
    drop_slot(active, slot)
    lars.offsets[row], lars.offsets[last] = lars.offsets[last], 0
    lars.slopes[row], lars.slopes[last] = lars.slopes[last], 0
    lars.limits[row], lars.limits[last] = lars.limits[last], 0
    if lars.has_blocked:
        lars.has_blocked = False
        memcpy(lars.limits, weights, active.slots * sizeof(real))
        for i in range(active.size):
            lars.limits[active.atoms[i]] = INFINITY
    account(lars, z, y, -1)
    update_and_scan(lars, column, -z, -y)


cdef inline bint apply_event(Lars* lars) noexcept nogil:
    """False if there is no memory."""
    if lars.event < lars.active.slots:
        return enter(lars, lars.event)
    leave(lars, lars.event - lars.active.slots)
    return True


cdef inline void read_code(const Lars* lars, Code* code) noexcept nogil:
    """The coefficients at the current level, less those that are rounding."""
    cdef const ActiveSet* active = lars.active
    cdef Py_ssize_t i, row
    cdef double magnitude
    code.size = 0
    for i in range(active.size):
        row = active.slots + i
        magnitude = -(lars.offsets[row] + lars.level * lars.slopes[row])
        if magnitude > lars.noise or (magnitude < -lars.noise and lars.limits[row] != 0):
            code.atoms[code.size] = active.atoms[i]
            code.values[code.size] = active.signs[i] * magnitude
            code.size += 1
