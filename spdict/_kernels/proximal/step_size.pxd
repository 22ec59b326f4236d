# One proximal gradient step, with backtracking.
#
# A step of length 1 / L is accepted if the curvature of the loss along it is at most L. The
# curvature is measured from the change of the gradient, because a difference of two losses would
# lose its digits near the solution. L also falls after each accepted step.

from libc.math cimport NAN, fabs, isfinite, sqrt

from proximal_constants cimport (
    DIVERGED, FAST_DECREASE, FLAT_FRACTION, MAX_INCREASE, MIN_LIPSCHITZ, NO_STEP,
    OBJECTIVE_ROUNDING, SLOW_DECREASE, STALLED_DECREASE, STEPPED, Outcome,
)

from ..common.scheduler cimport Worker, should_stop
from .design cimport adjoint
from .metric cimport Step, dot_of_changes, metric_product, proximal_step, rounding_energy
from .problem cimport Regression
from .solver cimport Point, Solver, evaluate, objective


cdef inline void lower_lipschitz(Solver* solver, double factor) noexcept nogil:
    solver.lipschitz = max(factor * solver.lipschitz, MIN_LIPSCHITZ)
    solver.has_met_curvature |= solver.lipschitz == MIN_LIPSCHITZ


cdef inline bint is_descent(Solver* solver) noexcept nogil:
    """An inexact step counts only if the objective does not rise."""
    cdef double before = objective(&solver.problem, solver.current)
    return objective(&solver.problem, solver.trial) <= before + OBJECTIVE_ROUNDING * fabs(before)


cdef inline Outcome take_step(Solver* solver, Point start, Worker* worker) noexcept nogil:
    """Step from `start`, and store the result in `solver.trial`."""
    cdef Regression* problem = &solver.problem
    cdef Point trial = solver.trial
    cdef double distance, curvature
    cdef Py_ssize_t _attempt
    cdef bint is_exact, is_flat
    adjoint(&problem.design, start.slopes, solver.gradient)
    for _attempt in range(solver.settings.max_backtracks + 1):
        if should_stop(worker, problem.design.work):
            break
        solver.step = 1 / solver.lipschitz
        is_exact = proximal_step(problem, Step(start.w, solver.gradient, solver.step, trial.w))
        distance = metric_product(problem, trial.w, start.w, trial.w, start.w)
        solver.mapping_norm = solver.lipschitz * sqrt(distance)
        curvature = NAN
        if evaluate(problem, trial) and (is_exact or is_descent(solver)):
            if distance <= rounding_energy(problem, start.w):
                if not solver.has_met_curvature:  # L0 may be so large that nothing moves
                    lower_lipschitz(solver, STALLED_DECREASE)
                return STEPPED
            curvature = dot_of_changes(
                trial.slopes, start.slopes, trial.scores, start.scores, problem.score_count
            ) / distance
        elif not is_exact and start.w != solver.current.w:
            break  # try again without momentum
        is_flat = curvature < FLAT_FRACTION * solver.lipschitz
        solver.has_met_curvature |= not is_flat
        if solver.settings.fixed_step:
            return STEPPED if isfinite(curvature) else DIVERGED
        if curvature <= solver.lipschitz:
            lower_lipschitz(solver, FAST_DECREASE if is_flat else SLOW_DECREASE)
            return STEPPED
        solver.lipschitz *= solver.settings.growth
        if isfinite(curvature):
            curvature = min(curvature, MAX_INCREASE * solver.lipschitz)
            solver.lipschitz = max(solver.lipschitz, curvature)
    return NO_STEP
