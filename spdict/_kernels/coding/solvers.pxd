# The signal loop: read a chunk of signals, and give each signal or group to the requested solver.
# Calls from Python (rounds.pxd) and from Cython (single.pxd) both go through it.

from libc.math cimport sqrt

from coding_constants cimport ERROR_BOUND, L1_BOUND, PENALTY, LassoMode

from ..common.scheduler cimport NO_MEMORY, NOT_SOLVED, OK, Status, Worker
from ..common.simd cimport LANES, real
from .block_descent cimport BlockDescent, init_block_descent, solve_rows
from .chunk cimport Chunk, Signals, init_chunk, read_chunk, set_up_problem
from .dictionary cimport Dictionary
from .grid cimport solve_on_grid
from .group cimport Group, gather_group
from .joint_pursuit cimport JointPursuit, init_joint_pursuit, solve_jointly
from .lane_pursuit cimport Lane, LanePursuit, pursue_in_lanes, read_lane_code
from .lasso cimport Lasso, init_lasso, solve_lasso, write_inverse_factor
from .optimality cimport is_optimal
from .options cimport (
    JOINT_PURSUIT, LASSO, PURSUIT, ROW_LASSO, PursuitOptions, Request, Solver, first_column,
    value_at,
)
from .output cimport emit
from .primal_dual cimport PrimalDual, read_lane, solve_lanes
from .pursuit cimport Pursuit, init_pursuit, solve_pursuit
from .workspace cimport Workspace, has_spikes, init_workspace, scaled_penalty


cdef struct Solvers:
    # The state of one thread. It starts as zeros.
    Workspace space
    Chunk chunk
    Group group
    Lasso lasso
    PrimalDual primal_dual
    Pursuit pursuit
    LanePursuit* lane_pursuit  # NULL unless it is tried first
    JointPursuit joint_pursuit
    BlockDescent block_descent
    bint tries_primal_dual
    real* factors  # an optional output of the lasso, with `factor_size` entries per signal
    Py_ssize_t factor_size
    char[128] padding  # keeps the states of two threads on different cache lines


cdef inline void init_solvers(
    Solvers* solvers, const Dictionary* d, const Signals* signals, Py_ssize_t widest_chunk,
    Worker* worker,
) noexcept nogil:
    """Allocate what the solvers share. `init_solver` must follow for each one that will run."""
    init_workspace(&solvers.space, d, worker)
    init_chunk(&solvers.chunk, d, signals, widest_chunk, &worker.arena)


cdef inline Status init_solver(Solvers* solvers, Solver solver) noexcept nogil:
    if solver == LASSO:
        init_lasso(&solvers.lasso, &solvers.space)
    elif solver == PURSUIT:
        init_pursuit(&solvers.pursuit, &solvers.space)
    elif solver == JOINT_PURSUIT:
        init_joint_pursuit(&solvers.joint_pursuit, &solvers.space, &solvers.group)
    elif solver == ROW_LASSO:
        init_block_descent(&solvers.block_descent, &solvers.space, &solvers.group)
    return NO_MEMORY if solvers.space.worker.arena.refused else OK


cdef inline double scaled_lambda1(
    const Solvers* solvers, LassoMode mode, double lambda1, double scale
) noexcept nogil:
    """Convert the caller's lambda1 for a signal that was multiplied by `scale`."""
    cdef double unit = solvers.space.problem.weights.unit
    if mode == PENALTY:
        lambda1 = scaled_penalty(&solvers.space, lambda1, scale)
    elif mode == L1_BOUND:
        lambda1 = lambda1 * scale / unit
    elif mode == ERROR_BOUND:
        lambda1 = lambda1 * scale * scale
    return lambda1


cdef inline Py_ssize_t atom_limit(
    const Solvers* solvers, const Request* request, Py_ssize_t index
) noexcept nogil:
    return <Py_ssize_t>min(value_at(request.max_atoms, index), solvers.chunk.dictionary.p)


cdef inline bint primal_dual_succeeds(
    Solvers* solvers, const Request* request, Py_ssize_t column
) noexcept nogil:
    """Read and check this signal's code. The first signal of each vector solves for all lanes."""
    cdef const Chunk* chunk = &solvers.chunk
    cdef PrimalDual* lanes = &solvers.primal_dual
    cdef Lasso* lasso = &solvers.lasso
    cdef Py_ssize_t j, i, lane, own_lane = (column - chunk.first) & (LANES - 1)
    if own_lane == 0:
        for lane in range(LANES):
            i = min(column - chunk.first + lane, chunk.count - 1)
            lanes.limits[lane] = scaled_lambda1(
                solvers, lasso.options.mode, value_at(request.lambda1, chunk.first + i),
                chunk.scales[i],
            )
            lanes.energies[lane] = chunk.energies[i]
            for j in range(chunk.dictionary.p):
                lanes.correlations[j][lane] = chunk.correlations[i * chunk.dictionary.padded + j]
        solve_lanes(lanes, &solvers.space.problem, &lasso.options)
    read_lane(lanes, own_lane, &solvers.space.problem, &solvers.space.code)
    cdef double violation, lam = lanes.lambdas[own_lane]
    if lasso.options.mode == PENALTY:
        lam = lasso.options.lambda1
    return is_optimal(&lasso.check, &lasso.options, lam, &violation)


cdef inline Status run_lasso(
    Solvers* solvers, const Request* request, Py_ssize_t column, double scale
) noexcept nogil:
    cdef Lasso* lasso = &solvers.lasso
    lasso.options = request.lasso
    lasso.options.max_atoms = atom_limit(solvers, request, column)
    if request.grid.size > 0:
        return solve_on_grid(lasso, request.grid)
    lasso.options.lambda1 = scaled_lambda1(
        solvers, request.lasso.mode, value_at(request.lambda1, column), scale
    )
    if solvers.tries_primal_dual:
        if primal_dual_succeeds(solvers, request, column):
            return emit(&solvers.space.output, &solvers.space.code)
        solvers.space.counts.fallbacks += 1
    cdef Status status = solve_lasso(lasso)
    if status == OK and solvers.factors != NULL:
        write_inverse_factor(
            lasso, solvers.factors + column * solvers.factor_size, solvers.factor_size
        )
    return status


cdef inline PursuitOptions pursuit_options(
    const Solvers* solvers, const Request* request, Py_ssize_t column, double scale
) noexcept nogil:
    cdef PursuitOptions options = request.pursuit
    options.max_atoms = min(atom_limit(solvers, request, column), solvers.space.problem.rank)
    options.max_error = value_at(request.max_error, column) * scale * scale
    options.lambda1 = value_at(request.lambda1, column) * scale * scale
    return options


cdef inline bint lane_pursuit_succeeds(
    Solvers* solvers, const Request* request, Py_ssize_t column
) noexcept nogil:
    """Read this signal's code. The first signal of each vector solves for all lanes."""
    cdef const Chunk* chunk = &solvers.chunk
    cdef LanePursuit* pursuit = solvers.lane_pursuit
    cdef Lane* lane
    cdef Py_ssize_t i
    cdef int number, own = (column - chunk.first) & (LANES - 1)
    if own == 0:
        for number in range(LANES):
            i, lane = min(column - chunk.first + number, chunk.count - 1), pursuit.lanes + number
            lane.options = pursuit_options(solvers, request, chunk.first + i, chunk.scales[i])
            lane.correlations = chunk.correlations + i * chunk.dictionary.padded
            lane.error, lane.size = chunk.energies[i], sqrt(chunk.energies[i])
        pursue_in_lanes(pursuit)
    return (
        read_lane_code(pursuit, own, &solvers.space.code)
        and not has_spikes(&solvers.space, pursuit.lanes[own].error)
    )


cdef inline Status run_pursuit(
    Solvers* solvers, const Request* request, Py_ssize_t column, double scale
) noexcept nogil:
    if solvers.lane_pursuit != NULL:
        if lane_pursuit_succeeds(solvers, request, column):
            return emit(&solvers.space.output, &solvers.space.code)
        solvers.space.counts.fallbacks += 1
    solvers.pursuit.options = pursuit_options(solvers, request, column, scale)
    return solve_pursuit(&solvers.pursuit)


cdef inline Status run_joint_pursuit(
    Solvers* solvers, const Request* request, Py_ssize_t group, double scale
) noexcept nogil:
    cdef JointPursuit* pursuit = &solvers.joint_pursuit
    pursuit.options.max_atoms = atom_limit(solvers, request, group)
    pursuit.options.max_error = value_at(request.max_error, group) * scale * scale
    return solve_jointly(pursuit)


cdef inline Status run_row_lasso(
    Solvers* solvers, const Request* request, Py_ssize_t group, double scale
) noexcept nogil:
    cdef BlockDescent* descent = &solvers.block_descent
    descent.options = request.row_lasso
    descent.options.lambda1 = scaled_lambda1(
        solvers, request.row_lasso.mode, value_at(request.lambda1, group), scale
    )
    return solve_rows(descent)


cdef inline Status code_one(
    Solvers* solvers, const Request* request, Py_ssize_t index
) noexcept nogil:
    """Code the signal or the group with this index, which lies in the current chunk."""
    cdef Workspace* space = &solvers.space
    cdef Py_ssize_t column = first_column(request, index), place = column - solvers.chunk.first
    cdef double scale = solvers.chunk.scales[place]
    space.worker.column = column
    set_up_problem(&solvers.chunk, place, &space.problem)
    if request.groups != NULL:
        gather_group(&solvers.group, &solvers.chunk, place, request.groups[index + 1] - column)
        scale = solvers.group.scale
    space.output.signal_scale = scale
    if request.solver == LASSO:
        return run_lasso(solvers, request, index, scale)
    if request.solver == PURSUIT:
        return run_pursuit(solvers, request, index, scale)
    if request.solver == JOINT_PURSUIT:
        return run_joint_pursuit(solvers, request, index, scale)
    if request.solver == ROW_LASSO:
        return run_row_lasso(solvers, request, index, scale)
    return NOT_SOLVED


cdef inline Status code_range(
    Solvers* solvers, const Request* request, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    """Code the signals or the groups from `start` to `end` as one chunk."""
    cdef Py_ssize_t index = start, first = first_column(request, start)
    cdef Status status = read_chunk(
        &solvers.chunk, first, first_column(request, end) - first, solvers.space.worker
    )
    while status == OK and index < end:
        status = code_one(solvers, request, index)
        index += 1
    return status
