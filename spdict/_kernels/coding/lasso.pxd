# The lasso for one signal: follow the homotopy, check the optimality conditions, and hand a
# code that fails them to the descent method.

from libc.math cimport INFINITY, copysign, fabs

from .accuracy cimport has_spikes, make_accurate
from .active_set cimport residual_correlations, work_of_a_step
from .descent cimport finish_lasso, refit
from .lars cimport apply_event, go_to_event, read_code, start_path
from .output cimport emit
from .problem cimport ERROR_BOUND, L1_BOUND, PENALTY, Code, Problem
from ..common.simd cimport (
    EPSILON, LANES, bits_and, bits_xor, by_precision, larger, largest_lane, load, real, splat, vec,
)
from .support cimport l1_norm
from ..common.scheduler cimport NO_MEMORY, NOT_SOLVED, OK, STOPPED, Status, should_stop
from .workspace cimport Workspace


cdef inline double largest_excess(
    const Problem* problem, const real* gradient, real level
) noexcept nogil:
    """max(abs(gradient) - level * weights), without the abs for positive codes."""
    cdef vec value, worst = splat(-INFINITY), sign_bit = splat(0.0 if problem.positive else -0.0)
    cdef Py_ssize_t block
    for block in range(problem.dictionary.padded // LANES):
        value = load(gradient + block * LANES)
        value = bits_xor(value, bits_and(value, sign_bit))
        worst = larger(value - splat(level) * load(problem.vector_weights + block * LANES), worst)
    return largest_lane(worst)


cdef inline bint is_only_fit(
    const Problem* problem, const Code* code, const real* gradient, double margin
) noexcept nogil:
    """Is every other atom clearly of no use? If not, another fit might have a lower l1 norm."""
    cdef Py_ssize_t j, possible = 0
    for j in range(problem.dictionary.p):
        possible += not problem.positive or gradient[j] >= -margin
    return possible == code.size


cdef inline bint is_optimal(
    Workspace* space, const Problem* goal, double level, double* breach
) noexcept nogil:
    """Does the code solve `goal`, with multiplier `level`, whatever the rounding of this check?

    If so, `breach` is the largest error in its gradient, or is negative if none was needed.
    """
    cdef const Code* code = &space.code
    cdef real* gradient = space.gradient
    cdef double relative = by_precision(4e-3, 1e-7), l1 = 0, error = goal.energy
    cdef double size = goal.norm + l1_norm(code.values, code.size), value, weight, slope
    cdef double margin = -EPSILON * size, off, worst = 0
    cdef Py_ssize_t i, atom
    breach[0] = -1
    if (code.size == 0 and goal.method == ERROR_BOUND and error <= goal.lambda1
            and not goal.has_free_atoms):
        return True
    if not size <= 1e6 * goal.norm:
        return False
    if level == 0 or goal.has_free_atoms:  # no penalty for the tolerance to be relative to
        margin = 4 * EPSILON * size
        if size > 100 * goal.norm:
            return False
    residual_correlations(&space.active, gradient, code.atoms, code.values, code.size)
    for i in range(code.size):
        atom, value = code.atoms[i], code.values[i]
        weight = goal.weights[atom]
        slope = gradient[atom] - goal.dictionary.ridges[atom] * value
        off = fabs(slope - copysign(level * weight, value))
        if not off <= relative * level * weight + margin:
            return False
        worst = max(worst, off)
        l1 += weight * fabs(value)
        error -= value * (goal.correlations[atom] + slope)
        if goal.dictionary.lambda2 > 0:  # or the pass below would hold its ridge against it
            gradient[atom] = 0
    off = largest_excess(goal, gradient, level)
    if not (off <= margin + relative * level and not goal.has_free_atoms
            or largest_excess(goal, gradient, (1 + relative) * level) <= margin):
        return False
    if has_spikes(space, error):
        return False
    breach[0] = max(worst, off)
    if goal.method == PENALTY:
        return True
    if level == 0 and goal.method == ERROR_BOUND:  # the bound is out of reach
        return error > goal.lambda1 + margin * size and is_only_fit(goal, code, gradient, margin)
    cdef double surplus = (l1 if goal.method == L1_BOUND else error) - goal.lambda1
    cdef double rounding = 0 if goal.method == L1_BOUND else EPSILON * size * size
    if surplus + rounding <= 0 and (level == 0 if goal.method == L1_BOUND else l1 == 0):
        return True
    return fabs(surplus) + rounding <= by_precision(1e-3, 1e-8) * goal.lambda1


cdef inline Status certify(Workspace* space, bint at_breakpoint) noexcept nogil:
    """Make `space.code` the solution of the problem, or else of the homotopy's current lambda."""
    cdef const Problem* goal = &space.problem
    cdef Problem at_level
    cdef double breach, level = space.lars.level
    if at_breakpoint or space.lars.is_full:
        at_level = space.problem
        at_level.method, at_level.lambda1, goal = PENALTY, level, &at_level
    elif goal.method == PENALTY:
        level = goal.lambda1  # even if the homotopy stopped short of it
    read_code(&space.lars, &space.code)
    cdef bint has_passed = is_optimal(space, goal, level, &breach)
    # In float64 the bound on the gradient is so tight that the fit has digits to spare.
    if has_passed and (
        sizeof(real) == 8 or breach < 0 or make_accurate(space, level, breach, goal == &at_level)
    ):
        space.code_is_active_set = space.code.size == space.active.size
        return OK
    space.code_is_active_set = False
    cdef Status status = finish_lasso(
        &space.descent, goal if at_breakpoint else &space.problem, &space.code, level
    )
    if status == NOT_SOLVED and has_passed:  # a rounded Gram matrix may allow nothing better
        read_code(&space.lars, &space.code)
        return OK
    return status


cdef inline Status solve_lasso(Workspace* space) noexcept nogil:
    cdef const Problem* problem = &space.problem
    cdef Py_ssize_t segments = -1, steps = 0, steps_in_place = 0
    cdef double level = INFINITY
    cdef Status status = OK
    start_path(&space.lars)
    while go_to_event(&space.lars):
        steps += 1
        steps_in_place += 1
        if space.lars.level < level * (1 - 16 * EPSILON):
            level, steps_in_place = space.lars.level, 0
            segments += 1
            if segments == problem.max_segments:
                break
            if space.output.tracing:
                status = certify(space, True)
                if status == OK:
                    status = emit(&space.output, &space.code)
                if status != OK:
                    return status
        if steps_in_place > 4 * space.active.size + 16 or steps > 100 * problem.rank + 1000:
            break  # cycling, on a tie or on rounding
        if should_stop(space.worker, work_of_a_step(&space.active)):
            return STOPPED
        if not apply_event(&space.lars):
            return NO_MEMORY
    status = certify(space, segments == problem.max_segments)
    if status == OK and problem.refit:
        space.code_is_active_set = False
        status = refit(&space.descent, &space.code)
    return emit(&space.output, &space.code) if status == OK else status
