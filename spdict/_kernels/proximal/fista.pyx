"""FISTA: minimise a smooth loss of X W plus a penalty of W, for any loss and penalty.

Each iteration takes a proximal gradient step (step_size.pxd) from a point that is extrapolated from
the last two, and then applies the stopping rule (stopping.pxd). The momentum restarts whenever it
points uphill. Between iterations, `current` is the last accepted point, with its scores and slopes,
and it lies in the domain of the loss.

Beck and Teboulle, "A fast iterative shrinkage-thresholding algorithm for linear inverse problems",
2009. O'Donoghue and Candes, "Adaptive restart for accelerated gradient schemes", 2015.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, isnan
from libc.string cimport memcpy, memset

from proximal_constants cimport (
    BAD_START, CONVERGED, DIVERGED, DUAL_VALUE, ITERATIONS, NO_STEP, OBJECTIVE, OBJECTIVE_ROUNDING,
    OUTCOME, OUT_OF_ITERATIONS, POISSON, RELATIVE_GAP, REPORT_ROWS, SHIFT_PERIOD, SOFTMAX, STEPPED,
    Outcome,
)

from ..common.arrays cimport Matrix, matrix_of, reals
from ..common.memory cimport allocate_zeros
from ..common.scheduler cimport (
    NO_MEMORY, OK, STOPPED, Scheduler, Status, ThreadPool, Worker, raise_failure, run_or_raise,
)
from ..common.vectors cimport dot, multiply
from .class_shift cimport shift_classes
from .data_fit cimport fit_conjugate, fit_slopes
from .design cimport adjoint, column_summary
from .metric cimport Step, metric_product, proximal_step
from .penalties cimport start_problem
from .problem cimport Regression, set_up_regression
from .regulariser cimport Regulariser, apply_prox, init_regulariser, set_up_regulariser
from .solver cimport Point, Settings, Solver, evaluate, init_solver, objective
from .step_size cimport take_step
from .stopping cimport has_converged, is_within_tolerance, measure_gap, measure_stationarity

cnp.import_array()

cdef struct Job:
    Solver template
    Solver* solvers  # for each worker
    double* coefficients
    const double* constants  # one for each column of Y
    Py_ssize_t constants_per_problem
    double* reports


cdef void extrapolate(
    double* out, const double* new, const double* old, double momentum, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        out[i] = new[i] + momentum * (new[i] - old[i])


cdef Outcome iterate(Solver* solver, Worker* worker, double* report) noexcept nogil:
    cdef Regression* problem = &solver.problem
    cdef const Settings* settings = &solver.settings
    cdef Point start = solver.current
    cdef Point new, old, ahead = solver.extrapolated
    cdef double value, momentum, best = INFINITY
    cdef double streak = 0  # the number of steps since the last restart
    cdef Py_ssize_t iteration
    cdef Outcome outcome
    if settings.max_iterations == 0:
        has_converged(solver, NULL, 0, True, report)
    for iteration in range(1, settings.max_iterations + 1):
        outcome = take_step(solver, start, worker)
        if outcome != STEPPED and (start.w == solver.current.w or outcome == DIVERGED):
            has_converged(solver, NULL, iteration, True, report)
            return outcome
        report[ITERATIONS] = iteration
        if not settings.is_convex and outcome == STEPPED:  # reject momentum that does harm
            value = objective(problem, solver.trial)
            if value > best + OBJECTIVE_ROUNDING * fabs(best) and start.w != solver.current.w:
                outcome = NO_STEP
            best = min(best, value)
        if outcome == STEPPED:
            solver.current, solver.trial = solver.trial, solver.current
        if has_converged(solver, start.w if outcome == STEPPED else NULL, iteration,
                         iteration == settings.max_iterations, report):
            return CONVERGED
        new, old = solver.current, solver.trial
        streak += 1
        if (outcome != STEPPED or not settings.accelerated
                or metric_product(problem, start.w, new.w, new.w, old.w) > 0):
            streak = 0
        if (iteration % SHIFT_PERIOD == 0 and iteration < settings.max_iterations
                and problem.fit.samples.kind == SOFTMAX and problem.diagonal != NULL
                and settings.has_dual):
            shift_classes(solver)
        start = new
        if streak > 0:
            momentum = streak / (streak + 3)
            extrapolate(ahead.w, new.w, old.w, momentum, problem.size)
            extrapolate(ahead.scores, new.scores, old.scores, momentum, problem.score_count)
            if fit_slopes(&problem.fit, ahead.scores, ahead.slopes):
                start = ahead
            else:
                streak = 0
    return OUT_OF_ITERATIONS


cdef Solver* load_problem(const Job* job, Py_ssize_t index, Worker* worker) noexcept nogil:
    """Return the worker's solver, at the start of this problem, or NULL if memory is short."""
    cdef Solver* solver = job.solvers + worker.number
    cdef Regression* problem = &solver.problem
    cdef const Regression* first = &job.template.problem
    cdef double* report = job.reports + index * REPORT_ROWS
    cdef Py_ssize_t task
    if solver.gradient == NULL:
        solver[0] = job.template
        if not init_solver(solver, worker):
            return NULL
    if problem.regulariser.whole or problem.design.width == 1:
        start_problem(&problem.regulariser.penalty)
    problem.fit.samples.targets = first.fit.samples.targets + index * first.score_count
    if first.fit.weights != NULL:
        problem.fit.weights = first.fit.weights + index * first.score_count
    problem.constants = job.constants + index * job.constants_per_problem
    problem.fit.constant = 0
    for task in range(job.constants_per_problem):
        problem.fit.constant += problem.constants[task]
    solver.least_loss = problem.fit.constant
    if problem.fit.samples.kind == POISSON:
        solver.least_loss = -fit_conjugate(&problem.fit, problem.fit.samples.targets, 0)
    solver.step, solver.noise = 1 / solver.settings.lipschitz, 0
    solver.lipschitz = solver.settings.lipschitz
    solver.has_met_curvature = solver.settings.fixed_step
    memcpy(solver.current.w, job.coefficients + index * first.size, first.size * sizeof(double))
    solver.is_warm = dot(solver.current.w, solver.current.w, first.size) > 0
    report[DUAL_VALUE] = report[RELATIVE_GAP] = -1
    report[OUTCOME] = <int>BAD_START
    return solver


cdef Status solve_problem(void* context, Py_ssize_t index, Worker* worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Solver* solver = load_problem(job, index, worker)
    if solver == NULL:
        return NO_MEMORY
    cdef Regression* problem = &solver.problem
    cdef double* w = job.coefficients + index * problem.size
    cdef double* report = job.reports + index * REPORT_ROWS
    if evaluate(problem, solver.current):
        report[OUTCOME] = <int>iterate(solver, worker, report)
    if not solver.settings.has_dual:
        report[OBJECTIVE] = objective(problem, solver.current)
    memcpy(w, solver.current.w, problem.size * sizeof(double))
    return STOPPED if worker.pool.stop else OK


cdef Outcome assess_point(Solver* solver, double* gradient, double* report) noexcept nogil:
    """Apply the stopping rule to the current point, whose scores are set, in one pass over X."""
    cdef Regression* problem = &solver.problem
    cdef Point point = solver.current
    cdef Py_ssize_t c, m = problem.design.m, p = problem.design.p
    if not fit_slopes(&problem.fit, point.scores, point.slopes):
        return BAD_START
    if solver.settings.has_dual:
        measure_stationarity(solver, point.w)  # for its estimate of the noise
        solver.stationarity, problem.gradient[0] = INFINITY, NAN
        measure_gap(solver, report)
    else:
        report[OBJECTIVE] = objective(problem, point)
    if solver.settings.has_dual and not isnan(problem.gradient[0]):
        multiply(gradient, problem.gradient, -1, problem.size)  # that of the dual point
        for c in range(0 if problem.intercept_column == NULL else problem.design.width):
            gradient[c * p + p - 1] = dot(problem.intercept_column, point.slopes + c * m, m)
    else:
        adjoint(&problem.design, point.slopes, gradient)
    if not report[RELATIVE_GAP] < solver.settings.tolerance and problem.means == NULL:
        return OUT_OF_ITERATIONS
    proximal_step(problem, Step(point.w, gradient, solver.step, solver.trial.w))
    measure_stationarity(solver, solver.trial.w)
    if solver.stationarity == 0:  # With huge means, rounding can keep the gap open.
        if report[RELATIVE_GAP] >= solver.settings.tolerance:
            measure_gap(solver, report)
        return CONVERGED
    return CONVERGED if is_within_tolerance(solver, report) else OUT_OF_ITERATIONS


cdef int set_up_job(
    Job* job, ThreadPool* pool, regression, penalty, settings, coefficients, cnp.ndarray reports
) except -1:
    memset(job, 0, sizeof(Job))
    set_up_regression(&job.template.problem, regression, penalty)
    job.template.settings = settings._asdict()
    job.coefficients, job.reports = reals(coefficients), reals(reports)
    job.constants = reals(regression.constants)
    job.constants_per_problem = len(regression.constants) // max(reports.shape[1], 1)
    job.solvers = <Solver*>allocate_zeros(&pool.arena, pool.size, sizeof(Solver))
    return raise_failure(pool)


def assess(regression, penalty, settings, cnp.ndarray coefficients, cnp.ndarray scores,
           cnp.ndarray gradient, cnp.ndarray report, int threads):
    cdef Job job
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    cdef double* out = reals(gradient)
    set_up_job(&job, pool, regression, penalty, settings, coefficients, report)
    job.template.problem.design.pool = pool
    cdef Solver* solver = load_problem(&job, 0, pool.workers)
    raise_failure(pool)
    solver.current.scores = reals(scores)
    with nogil:
        job.reports[OUTCOME] = <int>assess_point(solver, out, job.reports)
    raise_failure(pool)


def prox_in_metric(penalty, cnp.ndarray metric, cnp.ndarray points):
    cdef Regulariser regulariser
    cdef Scheduler scheduler = Scheduler(1)
    cdef Worker* worker = scheduler.pool.workers
    cdef Matrix weights = matrix_of(metric), point = matrix_of(metric)
    cdef double* first = reals(points)
    cdef Py_ssize_t i, size = metric.size, count = points.size // metric.size
    set_up_regulariser(&regulariser, penalty)
    regulariser.metrics = <double*>allocate_zeros(&worker.arena, size, sizeof(double))
    init_regulariser(&regulariser, 1, worker)
    raise_failure(&scheduler.pool)
    with nogil:
        for i in range(count):
            point.data = <char*>(first + i * size)
            apply_prox(&regulariser, point, weights, 1)
    raise_failure(&scheduler.pool)


def summarise_columns(matrix, cnp.ndarray column, Py_ssize_t skipped):
    return column_summary(matrix, column, skipped)


def fista(regression, penalty, settings, cnp.ndarray coefficients, cnp.ndarray reports,
          int threads):
    cdef Job job
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    cdef Py_ssize_t count = reports.shape[1]
    set_up_job(&job, pool, regression, penalty, settings, coefficients, reports)
    if count > 1:
        run_or_raise(pool, solve_problem, &job, count, 20 * job.template.problem.design.work)
    elif count == 1:
        job.template.problem.design.pool = pool
        with nogil:
            solve_problem(&job, 0, pool.workers)
        raise_failure(pool)
