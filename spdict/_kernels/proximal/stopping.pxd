# The stopping rule of FISTA.
#
# A problem is solved when its relative duality gap is below the tolerance, and each task (a column
# of Y) is stationary to the square root of the tolerance. Without a dual, each task must be
# stationary to the tolerance itself.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, sqrt

from proximal_constants cimport (
    DUAL_VALUE, MAX_CHECK_FACTOR, MIN_CHECK_FACTOR, MIN_OBJECTIVE, OBJECTIVE, POISSON, RELATIVE_GAP,
    ROUNDING_UNITS, SOFTMAX, STATIONARITY_PERIOD,
)

from ..common.vectors cimport dot
from .data_fit cimport weight_of
from .duality cimport dual_value, relative_gap
from .loss_terms cimport Samples
from .metric cimport along_means
from .problem cimport Regression
from .solver cimport Point, Settings, Solver, objective


cdef inline void measure_stationarity(Solver* solver, const double* start) noexcept nogil:
    """Measure the size of the step from `start` to the current point. It is zero at a solution.

    The step over its length is a subgradient of the objective. Each entry is divided by the norm of
    its column of X, and the whole by the norm of the loss's slopes. For least squares, these are
    the cosines between the residual and the columns, whatever their units. The worst task counts,
    so that a huge one cannot hide the others. The result is 0 if only rounding is left, and `noise`
    is that rounding, in the units of the slopes.
    """
    cdef const Regression* problem = &solver.problem
    cdef const Samples* samples = &problem.fit.samples
    cdef const double* w = solver.current.w
    cdef Py_ssize_t i, j, c, task, p = problem.design.p, width = problem.design.width
    cdef Py_ssize_t tasks = 1 if samples.kind == SOFTMAX or problem.design.two_sided else width
    cdef Py_ssize_t count = problem.score_count // tasks
    cdef double gradient, resolution, slopes, noise, weight, target
    cdef double unit = (ROUNDING_UNITS * DBL_EPSILON) ** 2
    solver.stationarity = solver.noise = 0
    for task in range(tasks):
        gradient = resolution = noise = 0
        for c in range(task * width // tasks, (task + 1) * width // tasks):
            gradient += (along_means(problem, w + c * p, start + c * p) / solver.step) ** 2
            for j in range(p):
                i = c * p + j
                weight = (1 if problem.diagonal == NULL else problem.diagonal[i]) / solver.step
                gradient += (weight * (w[i] - start[i])) ** 2 / problem.energies[j]
                resolution += (weight * w[i]) ** 2 / problem.energies[j]
                if problem.means != NULL:
                    noise += (problem.means[j] * w[i] / solver.step) ** 2
        for i in range(task * count, (task + 1) * count):
            target = 1 if samples.kind == POISSON else samples.targets[i]
            noise += (weight_of(&problem.fit, i) * target) ** 2 if target == target else 0
        if problem.is_matched:
            noise += resolution
        else:  # a step that is too short for a column may have been rounded to zero
            gradient += DBL_EPSILON * DBL_EPSILON * resolution
        solver.noise += unit * noise
        if not gradient <= unit * noise:
            slopes = 2 * problem.constants[task] + dot(
                solver.current.slopes + task * count, solver.current.slopes + task * count, count
            )
            solver.stationarity = max(sqrt(gradient / slopes), solver.stationarity)
    solver.noise = sqrt(solver.noise)


cdef inline void measure_gap(Solver* solver, double* report) noexcept nogil:
    cdef Regression* problem = &solver.problem
    cdef Point point = solver.current
    cdef double tolerance = max(solver.settings.tolerance, DBL_EPSILON)
    # An objective below this floor is only the rounding error of an exact fit.
    cdef double floor = max(solver.noise * solver.noise / tolerance, MIN_OBJECTIVE)
    cdef double primal = objective(problem, point)
    cdef double dual = dual_value(problem, point.scores, solver.step, solver.noise, NULL)
    dual = max(dual, solver.least_loss)
    if solver.stationarity == 0 and relative_gap(primal, dual, floor) >= tolerance:
        dual = max(dual_value(problem, point.scores, solver.step, solver.noise, point.w), dual)
    report[OBJECTIVE], report[DUAL_VALUE] = primal, dual
    report[RELATIVE_GAP] = relative_gap(primal, dual, floor)


cdef inline bint is_within_tolerance(const Solver* solver, const double* report) noexcept nogil:
    """Stationarity is also required, so that one huge term cannot hide the others in the gap."""
    cdef double tolerance = solver.settings.tolerance
    if not solver.settings.has_dual:
        return solver.stationarity < tolerance
    return report[RELATIVE_GAP] < tolerance and solver.stationarity < sqrt(tolerance)


cdef inline bint has_converged(
    Solver* solver, const double* start, Py_ssize_t iteration, bint is_last, double* report
) noexcept nogil:
    """The gap is measured when it is due, and when the steps suggest that it has closed.
    `start` is where the step to the current point began, or NULL if there was no such step."""
    cdef const Settings* settings = &solver.settings
    cdef double tolerance = settings.tolerance
    cdef bint is_due = is_last or iteration % settings.check_period == 0
    if iteration == 1:
        solver.check_below = solver.mapping_norm * sqrt(tolerance)
        is_due |= solver.is_warm and tolerance > 0
    if settings.has_dual:
        is_due |= solver.mapping_norm <= solver.check_below
    else:
        is_due |= iteration % STATIONARITY_PERIOD == 0
    if not is_due:
        return False
    solver.stationarity = INFINITY
    if start != NULL:
        measure_stationarity(solver, start)
    if not settings.has_dual:
        return is_within_tolerance(solver, report) and solver.has_met_curvature
    measure_gap(solver, report)
    # A first step that closes the gap may still be long, and then the gap is no guide.
    if iteration > 1 or report[RELATIVE_GAP] >= tolerance:
        solver.check_below = solver.mapping_norm * min(
            max(tolerance / report[RELATIVE_GAP], MIN_CHECK_FACTOR), MAX_CHECK_FACTOR
        )
    if report[RELATIVE_GAP] < tolerance:
        return is_within_tolerance(solver, report)
    return solver.stationarity == 0 < tolerance and solver.has_met_curvature
