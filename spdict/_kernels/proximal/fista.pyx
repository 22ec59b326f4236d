"""Proximal gradient descent (Beck and Teboulle, 2009), for any loss and penalty.

Its step follows the measured curvature both ways, and its momentum restarts whenever it points
uphill (O'Donoghue and Candes, 2015).
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from ..common.arrays cimport new_vector, reals
from .data_fit cimport fit_conjugate, fit_slopes, fit_value, weight_of
from .design cimport Design, adjoint, column_energy, forward, init_design, set_matrix
from .duality cimport Regression, as_matrix, dual_value, init_duality, relative_gap
from .loss_terms cimport POISSON, SOFTMAX, Samples, checked_loss
from ..common.memory cimport allocate_zeros
from .metric cimport Step, along_means, find_class_shift, metric_product, proximal_step
from .regulariser cimport describe, init_regulariser, total
from ..common.scheduler cimport (
    NO_MEMORY, OK, STOPPED, Scheduler, Status, ThreadPool, Worker, raise_failure, run_or_raise,
    should_stop,
)
from ..common.vectors cimport axpy, dot

cnp.import_array()

cdef enum Outcome:  # the values of _proximal.fista.Outcome
    CONVERGED = 0
    OUT_OF_ITERATIONS = 1
    NO_STEP = 2
    DIVERGED = 3
    BAD_START = 4
    STEPPED = -1  # of one step only, so Python never sees it

cdef enum:
    REPORT_ROWS = 5  # objective, dual value, relative gap, iterations, outcome
    STATIONARITY_PERIOD = 10  # iterations between two checks without a dual
    SHIFT_PERIOD = 50  # iterations between two calls of `shift_classes`
    ROUNDING_UNITS = 8  # the rounding error of a sum of products, in units of the last place


cdef struct Settings:
    Py_ssize_t max_iterations
    Py_ssize_t check_period
    Py_ssize_t max_backtracks
    double tolerance
    double lipschitz
    double growth
    bint fixed_step
    bint accelerated
    bint has_dual
    bint is_convex


cdef struct Point:
    double* w
    double* scores
    double* slopes


cdef struct Solver:
    Regression problem
    Settings settings
    Point current
    Point ahead  # where the gradient is taken
    Point trial
    double* gradient
    double* spare  # for `shift_classes`
    double step  # the length of the last one
    double lipschitz
    bint has_met_curvature  # until then, a short step says nothing of convergence
    double pull  # the norm of the last step times `lipschitz`: zero at a solution
    double pull_to_check  # at which the gap is expected to meet the tolerance
    double least_loss  # of any scores: a dual value that is always available
    double stationarity  # see `measure_stationarity`, as for the next one
    double noise
    char[128] padding


cdef struct Job:
    Solver template
    Solver* solvers  # for each worker
    double* coefficients
    const double* constants  # one for each column of Y
    Py_ssize_t constants_per_problem
    double* reports


cdef Point new_point(const Regression* problem, Worker* worker) noexcept nogil:
    return Point(
        <double*>allocate_zeros(&worker.arena, problem.size, sizeof(double)),
        <double*>allocate_zeros(&worker.arena, problem.score_count, sizeof(double)),
        <double*>allocate_zeros(&worker.arena, problem.score_count, sizeof(double)),
    )


cdef bint init_solver(Solver* solver, Worker* worker) noexcept nogil:
    cdef Regression* problem = &solver.problem
    solver.current = new_point(problem, worker)
    solver.ahead = new_point(problem, worker)
    solver.trial = new_point(problem, worker)
    solver.gradient = <double*>allocate_zeros(&worker.arena, problem.size, sizeof(double))
    init_design(&problem.design, &worker.arena)
    init_duality(problem, &worker.arena)
    cdef Py_ssize_t room = 16 if problem.regulariser.transposed else 1
    if problem.diagonal != NULL:
        solver.spare = <double*>allocate_zeros(&worker.arena, problem.size, sizeof(double))
        problem.regulariser.metrics = <double*>allocate_zeros(
            &worker.arena, room * problem.regulariser.penalty.size, sizeof(double)
        )
    return init_regulariser(&problem.regulariser, room, worker) and not worker.arena.refused


cdef double dot_of_changes(
    const double* a, const double* old_a, const double* b, const double* old_b, Py_ssize_t size
) noexcept nogil:
    cdef double[16] sums
    cdef double result = 0
    cdef Py_ssize_t block, i, j
    memset(sums, 0, sizeof(sums))
    for block in range(size // 16):
        for i in range(16):
            j = 16 * block + i
            sums[i] += (a[j] - old_a[j]) * (b[j] - old_b[j])
    for j in range(size // 16 * 16, size):
        result += (a[j] - old_a[j]) * (b[j] - old_b[j])
    for i in range(16):
        result += sums[i]
    return result


cdef double inner_product(
    const Regression* problem, const double* a, const double* old_a, const double* b,
    const double* old_b,
) noexcept nogil:
    if problem.diagonal == NULL:
        return dot_of_changes(a, old_a, b, old_b, problem.size)
    return metric_product(problem, a, old_a, b, old_b)


cdef double rounding_energy(const Regression* problem, const double* w) noexcept nogil:
    """Return the squared length, in the metric, of a change of W in the last place."""
    cdef double result = 0
    cdef Py_ssize_t c, j, p = problem.design.p
    if problem.diagonal == NULL:
        return DBL_EPSILON * DBL_EPSILON * dot(w, w, problem.size)
    for c in range(problem.design.width):
        for j in range(p):
            result += w[c * p + j] * w[c * p + j] * (
                problem.diagonal[c * p + j]
                + (0 if problem.means == NULL else problem.means[j] * problem.means[j])
            )
    return DBL_EPSILON * DBL_EPSILON * result


cdef void extrapolate(
    double* out, const double* new, const double* old, double momentum, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        out[i] = new[i] + momentum * (new[i] - old[i])


cdef bint evaluate(Regression* problem, Point point) noexcept nogil:
    forward(&problem.design, point.w, point.scores)
    return fit_slopes(&problem.fit, point.scores, point.slopes)


cdef double objective(Regression* problem, Point point) noexcept nogil:
    return fit_value(&problem.fit, point.scores) + total(
        &problem.regulariser, as_matrix(problem, point.w), NULL
    )


cdef void lower_lipschitz(Solver* solver, double factor) noexcept nogil:
    solver.lipschitz = max(factor * solver.lipschitz, 1e-150)
    solver.has_met_curvature |= solver.lipschitz == 1e-150


cdef bint goes_down(Solver* solver) noexcept nogil:
    """An inexact step counts only if the objective does not rise."""
    cdef double before = objective(&solver.problem, solver.current)
    return objective(&solver.problem, solver.trial) <= before + 1e-14 * fabs(before)


cdef Outcome take_step(Solver* solver, Point start, Worker* worker) noexcept nogil:
    """To `trial`, by a step that suits the curvature met on the way."""
    cdef Regression* problem = &solver.problem
    cdef Point trial = solver.trial
    cdef double distance, curvature
    cdef Py_ssize_t _attempt
    cdef bint is_exact
    adjoint(&problem.design, start.slopes, solver.gradient)
    for _attempt in range(solver.settings.max_backtracks + 1):
        if should_stop(worker, problem.design.work):
            break
        solver.step = 1 / solver.lipschitz
        is_exact = proximal_step(problem, Step(start.w, solver.gradient, solver.step, trial.w))
        distance = inner_product(problem, trial.w, start.w, trial.w, start.w)
        solver.pull = solver.lipschitz * sqrt(distance)
        curvature = NAN
        if evaluate(problem, trial) and (is_exact or goes_down(solver)):
            if distance <= rounding_energy(problem, start.w):
                if not solver.has_met_curvature:  # L0 may be so large that nothing moves
                    lower_lipschitz(solver, 1e-8)
                return STEPPED
            curvature = dot_of_changes(
                trial.slopes, start.slopes, trial.scores, start.scores, problem.score_count
            ) / distance
        elif not is_exact and start.w != solver.current.w:
            break  # try again without momentum
        solver.has_met_curvature |= not curvature < 0.01 * solver.lipschitz
        if solver.settings.fixed_step:
            return STEPPED if isfinite(curvature) else DIVERGED
        if curvature <= solver.lipschitz:
            lower_lipschitz(solver, 0.5 if curvature < 0.01 * solver.lipschitz else 0.9)
            return STEPPED
        solver.lipschitz *= solver.settings.growth
        if isfinite(curvature):
            solver.lipschitz = max(solver.lipschitz, min(curvature, 100 * solver.lipschitz))
    return NO_STEP


cdef void measure_stationarity(Solver* solver, const double* start) noexcept nogil:
    """Measure how far the step from `start` to the current point is from that of a solution, zero.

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
    cdef double gradient, grain, slopes, noise, weight, target
    cdef double unit = (ROUNDING_UNITS * DBL_EPSILON) ** 2
    solver.stationarity = solver.noise = 0
    for task in range(tasks):
        gradient = grain = noise = 0
        for c in range(task * width // tasks, (task + 1) * width // tasks):
            gradient += (along_means(problem, w + c * p, start + c * p) / solver.step) ** 2
            for j in range(p):
                i = c * p + j
                weight = (1 if problem.diagonal == NULL else problem.diagonal[i]) / solver.step
                gradient += (weight * (w[i] - start[i])) ** 2 / problem.energies[j]
                grain += (weight * w[i]) ** 2 / problem.energies[j]
                if problem.means != NULL:
                    noise += (problem.means[j] * w[i] / solver.step) ** 2
        for i in range(task * count, (task + 1) * count):
            target = 1 if samples.kind == POISSON else samples.targets[i]
            noise += (weight_of(&problem.fit, i) * target) ** 2 if target == target else 0
        if problem.is_matched:
            noise += grain
        else:  # a step that is too short for a column may have been rounded to zero
            gradient += DBL_EPSILON * DBL_EPSILON * grain
        solver.noise += unit * noise
        if not gradient <= unit * noise:
            slopes = 2 * problem.unfit[task] + dot(
                solver.current.slopes + task * count, solver.current.slopes + task * count, count
            )
            solver.stationarity = max(sqrt(gradient / slopes), solver.stationarity)
    solver.noise = sqrt(solver.noise)


cdef void measure_gap(Solver* solver, double* report) noexcept nogil:
    cdef Regression* problem = &solver.problem
    cdef Point point = solver.current
    cdef double tolerance = max(solver.settings.tolerance, DBL_EPSILON)
    # An objective under this is the rounding of an exact fit.
    cdef double floor = max(solver.noise * solver.noise / tolerance, 1e-300)
    report[0] = objective(problem, point)
    report[1] = max(
        dual_value(problem, point.scores, solver.step, solver.noise, NULL), solver.least_loss
    )
    if solver.stationarity == 0 and relative_gap(report[0], report[1], floor) >= tolerance:
        report[1] = max(
            dual_value(problem, point.scores, solver.step, solver.noise, point.w), report[1]
        )
    report[2] = relative_gap(report[0], report[1], floor)


cdef bint has_converged(
    Solver* solver, const double* start, Py_ssize_t iteration, bint is_last, double* report
) noexcept nogil:
    """The gap is measured when it is due, and when the steps suggest that it has closed.
    `start` is where the step to the current point began, or NULL if there was no such step."""
    cdef const Settings* settings = &solver.settings
    cdef double tolerance = settings.tolerance
    cdef bint is_due = is_last or iteration % settings.check_period == 0
    if iteration == 1:
        solver.pull_to_check = solver.pull * sqrt(tolerance)
    if settings.has_dual:
        is_due |= solver.pull <= solver.pull_to_check
    else:
        is_due |= iteration % STATIONARITY_PERIOD == 0
    if not is_due:
        return False
    solver.stationarity = INFINITY
    if start != NULL:
        measure_stationarity(solver, start)
    if not settings.has_dual:
        return solver.stationarity < tolerance and solver.has_met_curvature
    measure_gap(solver, report)
    solver.pull_to_check = solver.pull * min(max(tolerance / report[2], 1e-3), 0.7)
    if report[2] < tolerance:  # one huge term of the objective must not hide the others
        return solver.stationarity < sqrt(tolerance)
    return solver.stationarity == 0 < tolerance and solver.has_met_curvature


cdef void shift_classes(Solver* solver) noexcept nogil:
    """Move the last two points alike, which keeps the momentum."""
    cdef Regression* problem = &solver.problem
    if find_class_shift(problem, solver.current.w, solver.spare, solver.ahead.w, solver.gradient):
        axpy(solver.current.w, 1, solver.spare, problem.size)
        axpy(solver.trial.w, 1, solver.spare, problem.size)
        evaluate(problem, solver.current)
        evaluate(problem, solver.trial)


cdef Outcome descend(Solver* solver, Worker* worker, double* report) noexcept nogil:
    cdef Regression* problem = &solver.problem
    cdef const Settings* settings = &solver.settings
    cdef Point start = solver.current
    cdef Point new, old
    cdef double value, best = INFINITY, age = 0, momentum
    cdef Py_ssize_t iteration
    cdef Outcome outcome
    if settings.max_iterations == 0:
        has_converged(solver, NULL, 0, True, report)
    for iteration in range(1, settings.max_iterations + 1):
        outcome = take_step(solver, start, worker)
        if outcome != STEPPED and (start.w == solver.current.w or outcome == DIVERGED):
            has_converged(solver, NULL, iteration, True, report)
            return outcome
        report[3] = iteration
        if not settings.is_convex and outcome == STEPPED:  # momentum must not lose ground
            value = objective(problem, solver.trial)
            if value > best + 1e-14 * fabs(best) and start.w != solver.current.w:
                outcome = NO_STEP
            best = min(best, value)
        if outcome == STEPPED:
            solver.current, solver.trial = solver.trial, solver.current
        if has_converged(solver, start.w if outcome == STEPPED else NULL, iteration,
                         iteration == settings.max_iterations, report):
            return CONVERGED
        new, old = solver.current, solver.trial
        age += 1
        if (outcome != STEPPED or not settings.accelerated
                or inner_product(problem, start.w, new.w, new.w, old.w) > 0):
            age = 0
        if (iteration % SHIFT_PERIOD == 0 and iteration < settings.max_iterations
                and problem.fit.samples.kind == SOFTMAX and problem.diagonal != NULL
                and settings.has_dual):
            shift_classes(solver)
        start = new
        if age > 0:
            momentum = age / (age + 3)
            extrapolate(solver.ahead.w, new.w, old.w, momentum, problem.size)
            extrapolate(solver.ahead.scores, new.scores, old.scores, momentum, problem.score_count)
            if fit_slopes(&problem.fit, solver.ahead.scores, solver.ahead.slopes):
                start = solver.ahead
            else:
                age = 0
    return OUT_OF_ITERATIONS


cdef Status solve_problem(void* context, Py_ssize_t index, Worker* worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Solver* solver = job.solvers + worker.number
    cdef Regression* problem = &solver.problem
    cdef const Regression* first = &job.template.problem
    cdef double* w = job.coefficients + index * first.size
    cdef double* report = job.reports + index * REPORT_ROWS
    cdef Py_ssize_t task
    if solver.gradient == NULL:
        solver[0] = job.template
        if not init_solver(solver, worker):
            return NO_MEMORY
    problem.fit.samples.targets = first.fit.samples.targets + index * first.score_count
    if first.fit.weights != NULL:
        problem.fit.weights = first.fit.weights + index * first.score_count
    problem.unfit = job.constants + index * job.constants_per_problem
    problem.fit.constant = 0
    for task in range(job.constants_per_problem):
        problem.fit.constant += problem.unfit[task]
    solver.least_loss = problem.fit.constant
    if problem.fit.samples.kind == POISSON:
        solver.least_loss = -fit_conjugate(&problem.fit, problem.fit.samples.targets, 0)
    solver.step, solver.noise = 1 / solver.settings.lipschitz, 0
    solver.lipschitz = solver.settings.lipschitz
    solver.has_met_curvature = solver.settings.fixed_step
    memcpy(solver.current.w, w, problem.size * sizeof(double))
    report[1] = report[2] = -1
    report[4] = <int>BAD_START
    if evaluate(problem, solver.current):
        report[4] = <int>descend(solver, worker, report)
    if not solver.settings.has_dual:
        report[0] = objective(problem, solver.current)
    memcpy(w, solver.current.w, problem.size * sizeof(double))
    return STOPPED if worker.pool.stop else OK


cdef int pose_regression(Regression* problem, regression, penalty) except -1:
    problem.design.m = regression.targets.shape[0]
    problem.design.width = regression.width
    problem.design.two_sided = regression.two_sided
    set_matrix(&problem.design, regression.design)
    problem.design.work *= regression.width
    cdef Py_ssize_t m = problem.design.m
    cdef Py_ssize_t outputs = problem.design.p if regression.two_sided else regression.width
    problem.design.work += 50.0 * (m + problem.design.p) * regression.width
    problem.size, problem.score_count = problem.design.p * regression.width, m * outputs
    problem.fit.samples = Samples(
        checked_loss(regression.loss), m, outputs, 1, m, reals(regression.targets)
    )
    if not regression.has_classes:  # each entry is a sample, with a weight of its own
        problem.fit.samples.count, problem.fit.samples.outputs = m * outputs, 1
    problem.fit.weights, problem.fit.shift = reals(regression.weights), regression.shift
    problem.intercept_column = reals(regression.intercept_column)
    metric = regression.metric
    problem.energies, problem.is_matched = reals(metric.energies), metric.is_matched
    problem.diagonal, problem.means = reals(metric.diagonal), reals(metric.means)
    return describe(&problem.regulariser, penalty)


def summarise_columns(matrix, cnp.ndarray column, Py_ssize_t skipped):
    cdef Design design
    memset(&design, 0, sizeof(Design))
    set_matrix(&design, matrix)
    design.m = len(column)
    cdef cnp.ndarray result = new_vector(design.p, cnp.NPY_DOUBLE)
    cdef cnp.ndarray scratch = new_vector(design.m, cnp.NPY_DOUBLE)
    cdef double* energies = reals(result)
    cdef double* spare = reals(scratch)
    cdef const double* other = reals(column)
    cdef double product, fraction = 0, least = INFINITY, most = 0
    cdef double norm = dot(other, other, design.m)
    cdef Py_ssize_t j
    for j in range(design.p):
        PyErr_CheckSignals()
        energies[j] = column_energy(&design, j, other, spare, &product)
        if energies[j] > 0:
            least, most = min(least, energies[j]), max(most, energies[j])
            if j < design.p - skipped and norm > 0:
                fraction = max(fraction, product / norm * product / energies[j])
    for j in range(design.p):
        if energies[j] == 0:
            energies[j] = least if most > 0 else 1
    return result, most / least, fraction


def fista(regression, penalty, dict settings, cnp.ndarray coefficients, cnp.ndarray reports,
          int threads):
    cdef Job job
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    cdef Py_ssize_t count = reports.shape[1]
    memset(&job, 0, sizeof(Job))
    pose_regression(&job.template.problem, regression, penalty)
    job.template.settings = settings
    job.coefficients, job.reports = reals(coefficients), reals(reports)
    job.constants = reals(regression.constants)
    job.constants_per_problem = len(regression.constants) // max(count, 1)
    job.solvers = <Solver*>allocate_zeros(&pool.arena, threads, sizeof(Solver))
    raise_failure(pool)
    if count > 1:
        run_or_raise(pool, solve_problem, &job, count, 20 * job.template.problem.design.work)
    elif count == 1:
        job.template.problem.design.pool = pool
        with nogil:
            solve_problem(&job, 0, pool.workers)
        raise_failure(pool)
