# The lasso and the elastic net for one signal x:
#
#     minimise |x - D a|**2 / 2 + lambda1 * sum(weights * abs(a)) + lambda2 * |a|**2 / 2,
#
# or the same with a bound on the l1 norm or on the error. LARS follows the path to the solution,
# and the optimality conditions are checked. A code that fails is repaired by the primal active-set
# method and checked again, so no unchecked code is returned. See docs/solvers.md.

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t

from coding_constants cimport (
    PENALTY, SPARE_STEPS, SPARE_TIED_STEPS, STEPS_PER_ATOM, TIE_EPSILONS, TIED_STEPS_PER_ATOM,
)

from ..common.memory cimport Arena, allocate
from ..common.scheduler cimport NO_MEMORY, NOT_SOLVED, OK, STOPPED, Status, should_stop
from ..common.simd cimport EPSILON, real
from .active_set cimport ActiveSet, work_of_a_step
from .lars cimport Lars, apply_event, go_to_event, init_lars, read_code, start_path
from .optimality cimport Check, init_check, is_optimal, make_accurate
from .options cimport LassoOptions
from .output cimport emit, sorted_position
from .primal_active_set cimport Primal, init_primal, refit, repair, repair_from_last
from .problem cimport Code
from .workspace cimport Workspace


cdef struct Lasso:
    Workspace* space
    LassoOptions options
    Lars lars
    Check check
    Primal primal
    bint code_is_active_set  # if so, the factor of the active set belongs to the code
    bint follows_repair  # on a grid, the code for the last penalty was repaired
    int32_t* positions  # these two are scratch for `write_inverse_factor`
    real* scales


cdef inline void init_lasso(Lasso* lasso, Workspace* space) noexcept nogil:
    cdef Arena* arena = &space.worker.arena
    lasso.space = space
    init_lars(&lasso.lars, &space.problem, &lasso.options, arena)
    init_check(&lasso.check, space, &lasso.lars)
    init_primal(&lasso.primal, &space.cholesky, space.worker)
    lasso.positions = <int32_t*>allocate(arena, space.problem.dictionary.p, sizeof(int32_t))
    lasso.scales = <real*>allocate(arena, space.problem.dictionary.p, sizeof(real))


cdef inline Status check_or_repair(Lasso* lasso, bint at_breakpoint) noexcept nogil:
    """Set the code to the solution of the problem, or to that of the current breakpoint."""
    cdef Code* code = &lasso.space.code
    cdef LassoOptions checked = lasso.options
    cdef double violation, lam = lasso.lars.lam
    cdef bint stopped_early = at_breakpoint or lasso.lars.is_full
    if stopped_early:
        checked.mode, checked.lambda1 = PENALTY, lam
    elif checked.mode == PENALTY:
        lam = checked.lambda1  # even if LARS did not reach it
    read_code(&lasso.lars, code)
    cdef bint has_passed = is_optimal(&lasso.check, &checked, lam, &violation)
    # In float64 the tolerance on the gradient is so small that the fit is always accurate.
    if has_passed and (
        sizeof(real) == 8 or violation < 0
        or make_accurate(&lasso.check, lam, violation, stopped_early)
    ):
        lasso.code_is_active_set = code.size == lasso.lars.active.size
        return OK
    lasso.code_is_active_set = False
    lasso.space.counts.repairs += 1
    cdef Status status
    if lasso.follows_repair:  # LARS has lost the path, so the last solution is the better start
        status = repair_from_last(&lasso.primal, code)
        if status != NOT_SOLVED:
            return status
        read_code(&lasso.lars, code)
    status = repair(&lasso.primal, &checked if at_breakpoint else &lasso.options, code, lam)
    if status == NOT_SOLVED and has_passed:  # a rounded Gram matrix may allow nothing better
        read_code(&lasso.lars, code)
        return OK
    return status


cdef inline Status follow_path(Lasso* lasso) noexcept nogil:
    """Follow the path from where LARS stands down to lambda1, and set the code to the solution."""
    cdef Workspace* space = lasso.space
    cdef Lars* lars = &lasso.lars
    cdef Py_ssize_t segments = -1, tied_steps = 0
    cdef double last_breakpoint = INFINITY
    cdef Status status = OK
    while go_to_event(lars):
        lars.steps += 1
        tied_steps += 1
        if lars.lam < last_breakpoint * (1 - TIE_EPSILONS * EPSILON):
            last_breakpoint, tied_steps = lars.lam, 0
            segments += 1
            if segments == lasso.options.max_segments:
                break
            if space.output.tracing:
                status = check_or_repair(lasso, True)
                if status == OK:
                    status = emit(&space.output, &space.code)
                if status != OK:
                    return status
        if (tied_steps > TIED_STEPS_PER_ATOM * lars.active.size + SPARE_TIED_STEPS
                or lars.steps > STEPS_PER_ATOM * space.problem.rank + SPARE_STEPS):
            break  # LARS is cycling, because of a tie or of rounding
        if should_stop(space.worker, work_of_a_step(&lars.active)):
            return STOPPED
        if not apply_event(lars):
            return NO_MEMORY
    return check_or_repair(lasso, segments == lasso.options.max_segments)


cdef inline Status solve_lasso(Lasso* lasso) noexcept nogil:
    cdef Workspace* space = lasso.space
    start_path(&lasso.lars)
    cdef Status status = follow_path(lasso)
    if status == OK and lasso.options.refit:
        lasso.code_is_active_set = False
        status = refit(&lasso.primal, &lasso.options, &space.code)
    return emit(&space.output, &space.code) if status == OK else status


cdef inline void write_inverse_factor(Lasso* lasso, real* out, Py_ssize_t capacity) noexcept nogil:
    """Write F, with F @ F.T = inv(G[S, S] + ridge) for the code's sorted support S.

    If F is not known or does not fit, write one NaN instead.
    """
    cdef const Code* code = &lasso.space.code
    cdef const ActiveSet* active = &lasso.lars.active
    cdef Py_ssize_t i, j, k = code.size
    cdef const real* column
    if not lasso.code_is_active_set or k * k > capacity:
        out[0] = NAN
        return
    for i in range(k):
        lasso.positions[i] = <int32_t>sorted_position(code, i)
        lasso.scales[i] = active.signs[i] * active.dictionary.scales[code.atoms[i]]
    for j in range(k):
        column = active.columns[j] + active.slots
        for i in range(k):
            out[j * k + lasso.positions[i]] = lasso.scales[i] * column[i]
