# Is a code from the working precision close to the solution? A small gradient g does not prove it:
# on a set S of atoms the fit can still move by sqrt(g @ inv(G[S, S]) @ g). For one atom, the
# squared error falls by g**2 / pivot. Codes that fail these tests are redone in double precision.

from libc.math cimport NAN, fabs, sqrt
from libc.string cimport memcpy

from .active_set cimport ActiveSet, inverse_trace
from .lars cimport read_code
from .problem cimport PENALTY, Code, Problem
from ..common.simd cimport (
    EPSILON, LANES, bits_and, bits_xor, by_precision, largest_lane, load, real, splat, store, vec,
    where_greater,
)
from .support cimport SIGNAL, correlation, form_residual, l1_norm, size_without_spikes
from ..common.vectors cimport Combination, dot, subtract
from .workspace cimport Workspace


cdef inline double largest_inverse_trace() noexcept nogil:
    """Of G[S, S]. The fit loses the digits of its square root, and the code those of itself."""
    return by_precision(1e4, 1e9)


cdef inline double exact_error(Workspace* space) noexcept nogil:
    memcpy(space.support.atoms, space.code.atoms, space.code.size * sizeof(space.code.atoms[0]))
    return form_residual(&space.support, SIGNAL, space.code.values, space.code.size)


cdef inline bint has_spikes(Workspace* space, double error) noexcept nogil:
    """Does the rounding of huge entries, which single atoms explain, spoil the rest of the code?"""
    cdef const Problem* problem = &space.problem
    cdef double harmless = by_precision(1e2, 1e4)  # a spike may cost the rest this factor
    if not problem.dictionary.has_unit_vectors and problem.observed == NULL:
        return False
    if error * harmless * harmless >= problem.energy:
        return False
    cdef double rest = size_without_spikes(
        &space.support, space.code.atoms, space.code.values, space.code.size
    )
    return 0 < harmless * rest < problem.norm


cdef inline bint is_any_near_limit(
    const Problem* problem, real* gradient, real level, real drift
) noexcept nogil:
    """Replace each gradient by its excess over the limit. Is one above -drift? NaN is not."""
    cdef vec value, found = splat(0), sign_bit = splat(0.0 if problem.positive else -0.0)
    cdef const real* weights = problem.vector_weights
    cdef Py_ssize_t j, block, padded = problem.dictionary.padded
    for j in range(problem.dictionary.p, padded):
        gradient[j] = NAN
    for block in range(padded // LANES):
        j = block * LANES
        value = load(gradient + j)
        value = bits_xor(value, bits_and(value, sign_bit)) - splat(level) * load(weights + j)
        store(gradient + j, value)
        found = where_greater(value, splat(-drift), splat(1), found)
    return largest_lane(found) > 0


cdef inline bint refine(Workspace* space, double level) noexcept nogil:
    """One Newton step on the code of the active set, from its gradient in double precision.

    False if a coefficient would have to leave the support.
    """
    cdef const Problem* problem = &space.problem
    cdef ActiveSet* active = &space.active
    cdef double* values = space.code.values
    cdef real* step = active.sines
    cdef Py_ssize_t i, atom, k = active.size
    cdef Combination columns = Combination(<const real**>active.columns, active.terms.weights, k)
    exact_error(space)
    for i in range(k):
        atom = active.atoms[i]
        step[i] = active.signs[i] * (
            correlation(&space.support, atom) - problem.dictionary.ridges[atom] * values[i]
        ) - level * problem.weights[atom]
    for i in range(k):
        columns.weights[i] = dot(active.columns[i] + active.slots, step, k)
    subtract(step, active.zeros, &columns, active.slots, k, -1)
    for i in range(k):
        values[i] += active.signs[i] * step[i]
        if not active.signs[i] * values[i] > 0:
            return False
    return True


cdef inline bint stay_out(Workspace* space, double level, real drift, double margin) noexcept nogil:
    """In double precision, are the atoms within `drift` of their limit under it by `margin`?"""
    cdef const Problem* problem = &space.problem
    cdef double slope, excess
    cdef Py_ssize_t j
    exact_error(space)
    for j in range(problem.dictionary.p):
        if space.gradient[j] > -drift:
            slope = correlation(&space.support, j)
            excess = (slope if problem.positive else fabs(slope)) - level * problem.weights[j]
            # Exact zeros come from an atom that does not overlap the signal or the fit.
            if not (excess < -margin or (slope == 0 and problem.correlations[j] == 0)):
                return False
    return True


cdef inline bint make_accurate(
    Workspace* space, double level, double breach, bint at_breakpoint
) noexcept nogil:
    """Follows the check of the active set's code, whose `space.gradient` is off by `breach`.

    A well-conditioned support, with no other atom near its limit, needs nothing more. Others get
    one step of refinement. False if that is not enough, and the descent method must take over.
    """
    cdef const Problem* problem = &space.problem
    cdef Code* code = &space.code
    cdef real* gradient = space.gradient
    cdef double rounding = EPSILON * (problem.norm + l1_norm(code.values, code.size))
    cdef double off = max(breach, rounding), trace = inverse_trace(&space.active)
    cdef bint is_accurate = trace * off * off <= largest_inverse_trace() * rounding * rounding
    cdef real drift = off * (1 + sqrt(trace))  # of the fit, and so of any atom's gradient
    cdef Py_ssize_t j
    for j in range(space.active.size):
        gradient[space.active.atoms[j]] = NAN  # fails the comparisons with `drift`
    if at_breakpoint and 0 <= space.lars.event < problem.dictionary.p:
        gradient[space.lars.event] = NAN  # it is at its limit by construction
    cdef bint doubtful = is_any_near_limit(problem, gradient, level, drift)
    if doubtful and level == 0 and (
        space.active.size == problem.rank or (is_accurate and exact_error(space) <= drift * drift)
    ):
        doubtful = False  # the fit is exact, and no atom has anything to gain
    if is_accurate and not doubtful:
        return True
    # A step of refinement leaves this fraction of the error. It keeps the level, and not a bound.
    cdef double left = EPSILON * trace
    cdef bint keeps_step = at_breakpoint or problem.method == PENALTY
    if code.size < space.active.size or not (left <= 0.02 and (is_accurate or keeps_step)):
        return False
    is_accurate = refine(space, level) and (
        not doubtful or stay_out(space, level, drift, drift * left)
    )
    if not (is_accurate and keeps_step):
        read_code(&space.lars, code)
    return is_accurate
