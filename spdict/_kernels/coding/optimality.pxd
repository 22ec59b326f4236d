# The optimality check of a lasso code, in the working precision.
#
# With the gradient g = D.T @ (x - D a) - lambda2 * a, the code a is optimal if
# g = lambda * weights * sign(a) on its support, and abs(g) <= lambda * weights elsewhere.
# `is_optimal` computes g from the code alone, so it does not depend on the solver's state.
#
# In float32, a small error e in g does not prove that the fit is accurate: on a set S of atoms, the
# fit can still move by sqrt(e @ inv(G[S, S]) @ e). `make_accurate` examines that.

from libc.math cimport INFINITY, NAN, copysign, fabs, sqrt

from coding_constants cimport (
    BOUND_TOLERANCE, ERROR_BOUND, GRADIENT_TOLERANCE, L1_BOUND, LARGEST_GROWTH,
    LARGEST_INVERSE_TRACE, LARGEST_REFINEMENT_REMAINDER, LARGEST_UNPENALISED_GROWTH, PENALTY,
    UNPENALISED_GRADIENT_EPSILONS,
)

from ..common.memory cimport allocate
from ..common.simd cimport (
    EPSILON, LANES, bits_and, bits_xor, larger, largest_lane, load, real, splat, store, vec,
    where_greater,
)
from ..common.vectors cimport Combination, dot, subtract
from .active_set cimport ActiveSet, inverse_trace
from .cholesky cimport correlation
from .dictionary cimport GramScratch, correlate_residual, init_gram_scratch
from .lars cimport Lars, read_code
from .options cimport LassoOptions
from .problem cimport Code, Problem, l1_norm
from .workspace cimport Workspace, exact_error, has_spikes


cdef struct Check:
    Workspace* space
    Lars* lars
    GramScratch scratch
    real* gradient  # padded
    real* step  # of the refinement


cdef inline void init_check(Check* check, Workspace* space, Lars* lars) noexcept nogil:
    cdef Py_ssize_t padded = space.problem.dictionary.padded
    check.space, check.lars = space, lars
    init_gram_scratch(&check.scratch, space.problem.dictionary, &space.worker.arena)
    check.gradient = <real*>allocate(&space.worker.arena, padded, sizeof(real))
    check.step = <real*>allocate(&space.worker.arena, padded, sizeof(real))


cdef inline vec excess_at(const Check* check, Py_ssize_t j, real lam, vec sign_bit) noexcept nogil:
    """Return a vector of abs(gradient) - lam * weights. If `sign_bit` is 0, there is no abs."""
    cdef vec value = load(check.gradient + j)
    value = bits_xor(value, bits_and(value, sign_bit))
    return value - splat(lam) * load(check.space.problem.weights.padded + j)


cdef inline double largest_excess(const Check* check, bint positive, real lam) noexcept nogil:
    cdef vec worst = splat(-INFINITY), sign_bit = splat(0.0 if positive else -0.0)
    cdef Py_ssize_t block
    for block in range(check.space.problem.dictionary.padded // LANES):
        worst = larger(excess_at(check, block * LANES, lam, sign_bit), worst)
    return largest_lane(worst)


cdef inline bint is_only_fit(const Check* check, bint positive, double margin) noexcept nogil:
    """Is every other atom clearly of no use? If not, another fit might have a lower l1 norm."""
    cdef Py_ssize_t j, possible = 0
    for j in range(check.space.problem.dictionary.p):
        possible += not positive or check.gradient[j] >= -margin
    return possible == check.space.code.size


cdef inline bint meets_bound(
    double value, double rounding, double bound, bint may_be_below
) noexcept nogil:
    cdef double surplus = value - bound
    if may_be_below and surplus + rounding <= 0:
        return True
    return fabs(surplus) + rounding <= BOUND_TOLERANCE * bound


cdef inline bint is_optimal(
    Check* check, const LassoOptions* options, double lam, double* violation
) noexcept nogil:
    """Is the workspace's code optimal with the multiplier `lam`, despite this check's rounding?

    If so, `violation` is the largest error in its gradient, or -1 if no gradient was needed.
    """
    cdef const Problem* problem = &check.space.problem
    cdef const Code* code = &check.space.code
    cdef real* gradient = check.gradient
    cdef bint has_free_atoms = problem.weights.has_free_atoms
    cdef double size = problem.norm + l1_norm(code.values, code.size), margin = -EPSILON * size
    cdef double value, weight, slope, excess, worst = 0, l1 = 0, error = problem.energy
    cdef Py_ssize_t i, atom
    violation[0] = -1
    if (code.size == 0 and options.mode == ERROR_BOUND and error <= options.lambda1
            and not has_free_atoms):
        return True
    if not size <= LARGEST_GROWTH * problem.norm:
        return False
    if lam == 0 or has_free_atoms:
        margin = UNPENALISED_GRADIENT_EPSILONS * EPSILON * size
        if size > LARGEST_UNPENALISED_GROWTH * problem.norm:
            return False
    correlate_residual(
        problem.dictionary, problem.observed, &check.scratch, problem.signal, problem.correlations,
        code.atoms, code.values, code.size, gradient,
    )
    for i in range(code.size):
        atom, value = code.atoms[i], code.values[i]
        weight = problem.weights.values[atom]
        slope = gradient[atom] - problem.dictionary.ridges[atom] * value
        excess = fabs(slope - copysign(lam * weight, value))
        if not excess <= GRADIENT_TOLERANCE * lam * weight + margin:
            return False
        worst = max(worst, excess)
        l1 += weight * fabs(value)
        error -= value * (problem.correlations[atom] + slope)
        if problem.dictionary.lambda2 > 0:  # the pass below does not subtract the ridge term
            gradient[atom] = 0
    excess = largest_excess(check, options.positive, lam)
    if not (excess <= margin + GRADIENT_TOLERANCE * lam and not has_free_atoms
            or largest_excess(check, options.positive, (1 + GRADIENT_TOLERANCE) * lam) <= margin):
        return False
    if has_spikes(check.space, error):
        return False
    violation[0] = max(worst, excess)
    if options.mode == L1_BOUND:
        return meets_bound(l1, 0, options.lambda1, lam == 0)
    if options.mode == ERROR_BOUND and lam == 0:  # no code reaches the bound
        return (
            error > options.lambda1 + margin * size and is_only_fit(check, options.positive, margin)
        )
    if options.mode == ERROR_BOUND:
        return meets_bound(error, EPSILON * size * size, options.lambda1, l1 == 0)
    return options.mode == PENALTY


cdef inline bint is_any_near_limit(Check* check, real lam, real drift) noexcept nogil:
    """Replace each gradient by its excess over the limit. Is any above -drift? NaN is not."""
    cdef vec excess, found = splat(0)
    cdef vec sign_bit = splat(0.0 if check.lars.options.positive else -0.0)
    cdef Py_ssize_t j, block, padded = check.space.problem.dictionary.padded
    for j in range(check.space.problem.dictionary.p, padded):
        check.gradient[j] = NAN
    for block in range(padded // LANES):
        excess = excess_at(check, block * LANES, lam, sign_bit)
        store(check.gradient + block * LANES, excess)
        found = where_greater(excess, splat(-drift), splat(1), found)
    return largest_lane(found) > 0


cdef inline bint refine(Check* check, double lam) noexcept nogil:
    """Take one Newton step on the active set, from the gradient in double precision.

    Return False if a coefficient would change its sign.
    """
    cdef Workspace* space = check.space
    cdef const ActiveSet* active = &check.lars.active
    cdef double* values = space.code.values
    cdef real* step = check.step
    cdef Py_ssize_t i, atom, k = active.size
    cdef Combination columns = Combination(
        <const real**>active.columns, check.scratch.terms.weights, k
    )
    exact_error(space)
    for i in range(k):
        atom = active.atoms[i]
        step[i] = active.signs[i] * (
            correlation(&space.cholesky, atom) - active.dictionary.ridges[atom] * values[i]
        ) - lam * space.problem.weights.values[atom]
    for i in range(k):
        columns.weights[i] = dot(active.columns[i] + active.slots, step, k)
    subtract(step, check.scratch.zeros, &columns, active.slots, k, -1)
    for i in range(k):
        values[i] += active.signs[i] * step[i]
        if not active.signs[i] * values[i] > 0:
            return False
    return True


cdef inline bint stay_inactive(Check* check, double lam, real drift, double margin) noexcept nogil:
    """Recompute the atoms within `drift` of their limit. Are all of them `margin` below it?"""
    cdef const Problem* problem = &check.space.problem
    cdef double slope, excess
    cdef Py_ssize_t j
    exact_error(check.space)
    for j in range(problem.dictionary.p):
        if check.gradient[j] > -drift:
            slope = correlation(&check.space.cholesky, j)
            excess = slope if check.lars.options.positive else fabs(slope)
            excess -= lam * problem.weights.values[j]
            # An exact zero comes from an atom that overlaps neither the signal nor the fit.
            if not (excess < -margin or (slope == 0 and problem.correlations[j] == 0)):
                return False
    return True


cdef inline bint make_accurate(
    Check* check, double lam, double violation, bint at_breakpoint
) noexcept nogil:
    """Call this after `is_optimal` has accepted the code of LARS with this `violation`.

    A well-conditioned support, with no other atom near its limit, needs nothing more. Other codes
    get one step of iterative refinement. Return False if that is not enough.
    """
    cdef const Problem* problem = &check.space.problem
    cdef Code* code = &check.space.code
    cdef Lars* lars = check.lars
    cdef double rounding = EPSILON * (problem.norm + l1_norm(code.values, code.size))
    cdef double error = max(violation, rounding), trace = inverse_trace(&lars.active)
    cdef bint is_accurate = trace * error * error <= LARGEST_INVERSE_TRACE * rounding * rounding
    cdef real drift = error * (1 + sqrt(trace))  # how far the fit, and so any gradient, may move
    cdef Py_ssize_t j
    for j in range(lars.active.size):
        check.gradient[lars.active.atoms[j]] = NAN  # fails all comparisons with `drift`
    if at_breakpoint and 0 <= lars.event < problem.dictionary.p:
        check.gradient[lars.event] = NAN  # this atom is at its limit by construction
    cdef bint is_doubtful = is_any_near_limit(check, lam, drift)
    if is_doubtful and lam == 0 and (
        lars.active.size == problem.rank
        or (is_accurate and exact_error(check.space) <= drift * drift)
    ):
        is_doubtful = False  # the fit is exact, so no atom can improve it
    if is_accurate and not is_doubtful:
        return True
    # Refinement leaves this fraction of the error. It keeps lambda fixed, so it may break a bound.
    cdef double remainder = EPSILON * trace
    cdef bint keeps_step = at_breakpoint or lars.options.mode == PENALTY
    if (code.size < lars.active.size
            or not (remainder <= LARGEST_REFINEMENT_REMAINDER and (is_accurate or keeps_step))):
        return False
    is_accurate = refine(check, lam) and (
        not is_doubtful or stay_inactive(check, lam, drift, drift * remainder)
    )
    if not (is_accurate and keeps_step):
        read_code(lars, code)
    return is_accurate
