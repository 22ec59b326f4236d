# The state of FISTA on one problem, which the iteration, the step-size search and the stopping rule
# all use. Each worker has one Solver.

from ..common.memory cimport allocate_zeros
from ..common.scheduler cimport Worker
from .data_fit cimport fit_slopes, fit_value
from .design cimport forward, init_design
from .problem cimport Regression, as_matrix, init_regression
from .regulariser cimport PARTS_PER_READ, init_regulariser, total


cdef struct Settings:  # see interface.py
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
    Point extrapolated  # where the gradient is taken
    Point trial
    double* gradient
    double* spare  # for `shift_classes`
    double step  # the length of the last step
    double lipschitz  # the estimate of the Lipschitz constant of the gradient
    bint is_warm  # the start is not zero, so it may already be the solution
    bint has_met_curvature  # until then, a short step says nothing of convergence
    double mapping_norm  # the norm of the gradient mapping, which is zero at a solution
    double check_below  # the `mapping_norm` at which the gap should meet the tolerance
    double least_loss  # the minimum over all scores, which is always a valid dual value
    double stationarity  # `measure_stationarity` sets this and `noise`
    double noise
    char[128] padding  # keeps two workers' solvers off the same cache line


cdef inline Point new_point(const Regression* problem, Worker* worker) noexcept nogil:
    return Point(
        <double*>allocate_zeros(&worker.arena, problem.size, sizeof(double)),
        <double*>allocate_zeros(&worker.arena, problem.score_count, sizeof(double)),
        <double*>allocate_zeros(&worker.arena, problem.score_count, sizeof(double)),
    )


cdef inline bint init_solver(Solver* solver, Worker* worker) noexcept nogil:
    cdef Regression* problem = &solver.problem
    solver.current = new_point(problem, worker)
    solver.extrapolated = new_point(problem, worker)
    solver.trial = new_point(problem, worker)
    solver.gradient = <double*>allocate_zeros(&worker.arena, problem.size, sizeof(double))
    init_design(&problem.design, &worker.arena)
    init_regression(problem, &worker.arena)
    cdef Py_ssize_t capacity = PARTS_PER_READ if problem.regulariser.transposed else 1
    if problem.diagonal != NULL:
        solver.spare = <double*>allocate_zeros(&worker.arena, problem.size, sizeof(double))
        problem.regulariser.metrics = <double*>allocate_zeros(
            &worker.arena, capacity * problem.regulariser.penalty.size, sizeof(double)
        )
    return init_regulariser(&problem.regulariser, capacity, worker) and not worker.arena.refused


cdef inline bint evaluate(Regression* problem, Point point) noexcept nogil:
    forward(&problem.design, point.w, point.scores)
    return fit_slopes(&problem.fit, point.scores, point.slopes)


cdef inline double objective(Regression* problem, Point point) noexcept nogil:
    return fit_value(&problem.fit, point.scores) + total(
        &problem.regulariser, as_matrix(problem, point.w), NULL
    )
