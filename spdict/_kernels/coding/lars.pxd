# LARS with the lasso modification, for the weighted elastic net, in the working precision.
#
# The solution is piecewise linear in lambda, and LARS follows it from a large lambda downwards.
# On a segment, each row of the active set has the value offset + lambda * slope. That value is the
# correlation of an atom with the residual, or minus the magnitude of a coefficient. An event is a
# row that reaches lambda * limit, where the limit is the atom's weight, or 0 for a coefficient.
# Ties and rounding can mislead LARS, so lasso.pxd checks each result.
#
# Efron, Hastie, Johnstone and Tibshirani, "Least angle regression", Annals of Statistics, 2004.

from libc.math cimport INFINITY, copysign, sqrt
from libc.string cimport memcpy, memset

from coding_constants cimport (
    ERROR_BOUND, L1_BOUND, LARS_NOISE_EPSILONS, PENALTY, SMALLEST_LARS_DENOMINATOR, LassoMode,
)

from ..common.memory cimport Arena, allocate
from ..common.simd cimport (
    EPSILON, LANES, bits_and, bits_xor, inverse_sqrt, lane_numbers, larger, load, real, splat,
    store, vec,
)
from ..common.vectors cimport Ratios, larger_ratios, no_ratios, ratios
from .active_set cimport (
    ActiveSet, add_atom, clear, drop_slot, init_active_set, isolate_slot, make_room, pivot_of,
    rows_in_use,
)
from .options cimport LassoOptions
from .problem cimport Code, Problem
from .speculation cimport choose_row


cdef struct Lars:
    const LassoOptions* options
    ActiveSet active
    real* offsets
    real* slopes
    real* limits  # infinite for a row that can have no event
    real noise  # a smaller offset is rounding noise, and causes no event
    bint has_blocked  # some atoms are kept out because they depend on the active ones
    bint is_full  # the path stopped because one more atom would be too many
    double lam  # the current lambda
    Py_ssize_t steps  # the events so far, which the caller counts
    Py_ssize_t event  # the row with the next event, or -1
    double event_lambda
    real pivot  # of the atom that is about to enter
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
    vec rows  # the numbers of the rows that are scanned next


cdef inline void init_lars(
    Lars* lars, const Problem* problem, const LassoOptions* options, Arena* arena
) noexcept nogil:
    cdef Py_ssize_t rows = 2 * problem.dictionary.padded
    lars.options = options
    init_active_set(&lars.active, problem, arena)
    lars.offsets = <real*>allocate(arena, rows, sizeof(real))
    lars.slopes = <real*>allocate(arena, rows, sizeof(real))
    lars.limits = <real*>allocate(arena, rows, sizeof(real))


cdef inline Ratios event_lambdas(Update* u, Py_ssize_t row) noexcept nogil:
    cdef vec column = load(u.column + row)
    cdef vec offset = load(u.offsets + row) - u.z * column
    cdef vec slope = load(u.slopes + row) + u.y * column
    cdef vec sign = bits_and(offset, u.sign_bit)
    store(u.offsets + row, offset)
    store(u.slopes + row, slope)
    return ratios(
        bits_xor(offset, sign) - u.noise,
        larger(load(u.limits + row) - bits_xor(slope, sign), splat(SMALLEST_LARS_DENOMINATOR)),
        &u.rows,
    )


cdef inline void update_and_scan(Lars* lars, const real* column, real z, real y) noexcept nogil:
    """Move to the next segment and find the event that ends it, in one pass."""
    cdef Py_ssize_t row = 0, slots = lars.active.slots, rows = rows_in_use(&lars.active)
    cdef Ratios early, best = no_ratios()
    cdef Update u = Update(
        lars.offsets, lars.slopes, lars.limits, column, splat(z), splat(y), splat(lars.noise),
        splat(0.0 if lars.options.positive else -0.0), lane_numbers(),
    )
    while slots - row >= 2 * LANES:
        early = event_lambdas(&u, row)
        best = larger_ratios(best, larger_ratios(early, event_lambdas(&u, row + LANES)))
        row += 2 * LANES
    if row < slots:
        best = larger_ratios(best, event_lambdas(&u, row))
        row += LANES
    u.sign_bit = splat(0)
    while row < rows:
        best = larger_ratios(best, event_lambdas(&u, row))
        row += LANES
    lars.event = choose_row(&lars.active.speculation, best, &lars.event_lambda)


cdef inline void start_path(Lars* lars) noexcept nogil:
    cdef const Problem* problem = lars.active.problem
    cdef size_t size = lars.active.slots * sizeof(real)
    clear(&lars.active)
    memcpy(lars.offsets, problem.correlations, size)
    memcpy(lars.limits, problem.weights.padded, size)
    memset(lars.slopes, 0, size)
    lars.noise = LARS_NOISE_EPSILONS * EPSILON * problem.norm
    lars.has_blocked = False
    lars.is_full = False
    lars.lam = INFINITY
    lars.steps = 0
    lars.l1_offset = 0
    lars.least_error = problem.energy
    lars.rate = 0
    update_and_scan(lars, lars.active.zeros, 0, 0)


cdef inline double lambda_at_bound(
    LassoMode mode, double bound, double l1_offset, double least_error, double rate
) noexcept nogil:
    """Return the lambda at which a segment meets the bound, or 0 if it never does."""
    if mode == L1_BOUND:
        return max(l1_offset - bound, 0.0) / rate
    return sqrt(max(bound - least_error, 0.0) / rate) if mode == ERROR_BOUND else bound


cdef inline bint reaches_solution(Lars* lars, double end) noexcept nogil:
    """If the solution lies on this segment, which ends at lambda = `end`, move to it."""
    cdef LassoMode mode = lars.options.mode
    cdef double lambda1 = lars.options.lambda1
    if lars.rate == 0 and 0 <= lars.event < lars.active.slots and lars.limits[lars.event] == 0:
        return False  # the atoms of weight 0 enter before the path begins
    if (mode == PENALTY and end > lambda1
            or mode == L1_BOUND and (lars.rate <= 0 or lars.l1_offset - end * lars.rate < lambda1)
            or mode == ERROR_BOUND and lars.least_error + end * end * lars.rate > lambda1):
        return False
    if mode == PENALTY or lars.rate > 0:
        end = lambda_at_bound(mode, lambda1, lars.l1_offset, lars.least_error, lars.rate)
    lars.lam = min(lars.lam, end)
    return True


cdef inline bint go_to_event(Lars* lars) noexcept nogil:
    """Follow the segment to its end. Return False if the path stops before or at that point."""
    cdef ActiveSet* active = &lars.active
    cdef double end
    while True:
        end = min(lars.event_lambda, lars.lam)
        if reaches_solution(lars, end):
            return False
        if not 0 <= lars.event < active.slots:
            lars.lam = end
            return lars.event >= 0
        if active.size == active.problem.rank:  # the fit is exact: every offset is rounding noise
            memset(lars.offsets, 0, active.slots * sizeof(real))
        else:
            lars.pivot = pivot_of(active, lars.event)
            if lars.pivot > 0:
                lars.lam = end
                lars.is_full = active.size >= lars.options.max_atoms
                return not lars.is_full
            lars.limits[lars.event] = INFINITY
            lars.has_blocked = True
        update_and_scan(lars, active.zeros if active.size == 0 else active.columns[0], 0, 0)


cdef inline void update_segment(Lars* lars, double z, double y, double direction) noexcept nogil:
    lars.l1_offset += direction * z * y
    lars.least_error -= direction * z * z
    lars.rate += direction * y * y


cdef inline bint enter(Lars* lars, Py_ssize_t atom) noexcept nogil:
    cdef ActiveSet* active = &lars.active
    cdef Py_ssize_t slot = active.slots + active.size
    cdef real weight = active.problem.weights.padded[atom]
    cdef real sign = copysign(1, lars.offsets[atom])
    cdef real inverse_root = inverse_sqrt(lars.pivot)
    cdef real z = lars.offsets[atom] * inverse_root
    cdef real y = (sign * weight - lars.slopes[atom]) * inverse_root
    if not make_room(active):
        return False
    if active.size % LANES == 0:
        store(lars.offsets + slot, splat(0))
        store(lars.slopes + slot, splat(0))
        store(lars.limits + slot, splat(0))
    lars.limits[atom] = INFINITY
    if weight == 0 and not lars.options.positive:  # a free coefficient may change sign
        lars.limits[slot] = INFINITY
    update_segment(lars, z, y, 1)
    update_and_scan(lars, add_atom(active, atom, sign, inverse_root, True), z, y)
    return True


cdef inline void leave(Lars* lars, Py_ssize_t slot) noexcept nogil:
    cdef ActiveSet* active = &lars.active
    cdef const real* weights = active.problem.weights.padded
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
    update_segment(lars, z, y, -1)
    update_and_scan(lars, column, -z, -y)


cdef inline bint apply_event(Lars* lars) noexcept nogil:
    """Return False if there is no memory."""
    if lars.event < lars.active.slots:
        return enter(lars, lars.event)
    leave(lars, lars.event - lars.active.slots)
    return True


cdef inline void read_code(const Lars* lars, Code* code) noexcept nogil:
    """Read the coefficients at the current lambda, without those that are rounding noise."""
    cdef const ActiveSet* active = &lars.active
    cdef Py_ssize_t i, row
    cdef double magnitude
    code.size = 0
    for i in range(active.size):
        row = active.slots + i
        magnitude = -(lars.offsets[row] + lars.lam * lars.slopes[row])
        if magnitude > lars.noise or (magnitude < -lars.noise and lars.limits[row] != 0):
            code.atoms[code.size] = active.atoms[i]
            code.values[code.size] = active.signs[i] * magnitude
            code.size += 1
