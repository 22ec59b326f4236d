# Simultaneous greedy coding, with one support for all signals of a group.
#
# This is the forward selection of pursuit.pxd, with the squared correlations summed over the group.
# After each step, every code is the least-squares fit on the active atoms. The rounding noise of
# each signal is judged by its own size, so that a huge signal does not hide the others.
#
# Tropp, Gilbert and Strauss, "Algorithms for simultaneous sparse approximation. Part I: Greedy
# pursuit", Signal Processing, 2006, describe the problem.

from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from coding_constants cimport ENERGY_NOISE_EPSILONS, LARGEST_INVERSE_TRACE, PENALTY, SMALLEST_ENERGY

from ..common.memory cimport Arena, allocate
from ..common.scheduler cimport NO_MEMORY, OK, STOPPED, Status, should_stop
from ..common.simd cimport (
    EPSILON, LANES, lane_numbers, larger, load, real, splat, store, vec, whole_vectors,
)
from ..common.vectors cimport (
    Combination, Ratios, dot, larger_ratios, largest_ratio, no_ratios, ratios, subtract,
)
from .active_set cimport (
    ActiveSet, add_atom, clear, init_active_set, make_room, pivot_of, work_of_a_step,
)
from .chunk cimport set_up_problem
from .group cimport Buffer, Group, reserve, to_group_scale
from .options cimport JointPursuitOptions, LassoOptions
from .output cimport emit
from .primal_active_set cimport Primal, init_primal, refit
from .problem cimport Problem
from .speculation cimport note_runners_up
from .workspace cimport Workspace, exact_error, has_spikes

cdef enum:
    SMALL_GROUP = 256  # with up to this many signals, Ctrl-C can wait for a pass over all atoms

cdef enum:  # the rows of the buffer, which have one entry per signal
    SIZES = 0  # approximately norm(x)**2 + norm(code)**2
    WEIGHTS = 1  # converts a square from the signal's scale to the group's scale
    STEPS = 2  # a row of zeros, and then the step along each column of the active set


cdef struct JointPursuit:
    Workspace* space
    Group* group
    JointPursuitOptions options
    ActiveSet active
    Primal primal  # refits the codes if the support is ill-conditioned
    Buffer buffer
    real* energies  # outside the span of the active atoms; infinite for an active atom
    real* steps  # these two have one entry per slot, for one signal
    real* coefficients


cdef inline void init_joint_pursuit(
    JointPursuit* pursuit, Workspace* space, Group* group
) noexcept nogil:
    cdef Arena* arena = &space.worker.arena
    cdef Py_ssize_t padded = space.problem.dictionary.padded
    pursuit.space, pursuit.group = space, group
    init_active_set(&pursuit.active, &space.problem, arena)
    init_primal(&pursuit.primal, &space.cholesky, space.worker)
    pursuit.energies = <real*>allocate(arena, padded, sizeof(real))
    pursuit.steps = <real*>allocate(arena, padded, sizeof(real))
    pursuit.coefficients = <real*>allocate(arena, padded, sizeof(real))


cdef inline Py_ssize_t update_and_select(
    JointPursuit* pursuit, const real* column, const real* steps
) noexcept nogil:
    """Update the correlations and the energies, and return the best atom, or -1."""
    cdef Workspace* space = pursuit.space
    cdef Group* group = pursuit.group
    cdef Py_ssize_t i, block, row, padded = pursuit.active.slots, count = group.size
    cdef real* correlations = group.correlations
    cdef real* outside = pursuit.energies
    cdef const real* sizes = pursuit.buffer.data + SIZES * group.size
    cdef const real* weights = pursuit.buffer.data + WEIGHTS * group.size
    cdef Ratios best = no_ratios()
    cdef vec entries, correlation, total, energy, noise, rows = lane_numbers()
    cdef double score, rounding = ENERGY_NOISE_EPSILONS * EPSILON
    for block in range(padded // LANES):
        if count > SMALL_GROUP and should_stop(space.worker, 8.0 * LANES * count):
            return -1
        row = block * LANES
        entries, energy = load(column + row), load(space.problem.energies + row)
        total, noise = splat(0), splat(rounding * rounding) * energy
        for i in range(count):
            correlation = load(correlations + i * padded + row) - splat(steps[i]) * entries
            store(correlations + i * padded + row, correlation)
            correlation = correlation * correlation - splat(sizes[i]) * noise
            total = total + splat(weights[i]) * larger(correlation, splat(0))
        entries = load(outside + row) - entries * entries
        store(outside + row, entries)
        energy = splat(rounding) * energy + splat(SMALLEST_ENERGY)
        best = larger_ratios(best, ratios(total, larger(entries, energy), &rows))
    note_runners_up(&pursuit.active.speculation, best)
    return largest_ratio(best, &score)


cdef inline double read_code(JointPursuit* pursuit, Py_ssize_t i) noexcept nogil:
    """Set the problem and the code to the group's signal i. Return its approximate error."""
    cdef Workspace* space = pursuit.space
    cdef Group* group = pursuit.group
    cdef ActiveSet* active = &pursuit.active
    cdef Combination columns = Combination(
        <const real**>active.columns, pursuit.steps, active.size
    )
    cdef Py_ssize_t k
    set_up_problem(group.chunk, group.first + i, &space.problem)
    for k in range(active.size):
        pursuit.steps[k] = pursuit.buffer.data[(STEPS + k + 1) * group.size + i]
    subtract(
        pursuit.coefficients, active.zeros, &columns, active.slots, whole_vectors(active.size), -1
    )
    space.code.size = 0
    for k in range(active.size):
        space.code.atoms[space.code.size] = active.atoms[k]
        space.code.values[space.code.size] = pursuit.coefficients[k]
        space.code.size += pursuit.coefficients[k] != 0
    return space.problem.energy - dot(pursuit.steps, pursuit.steps, active.size)


cdef inline double work_of_a_code(const ActiveSet* active) noexcept nogil:
    return 4.0 * (active.size + 8) * (active.size + active.dictionary.m)


cdef inline double exact_group_error(JointPursuit* pursuit) noexcept nogil:
    cdef Workspace* space = pursuit.space
    cdef Group* group = pursuit.group
    cdef double error = 0
    cdef Py_ssize_t i
    for i in range(group.size):
        if should_stop(space.worker, work_of_a_code(&pursuit.active)):
            break
        read_code(pursuit, i)
        error += exact_error(space) * to_group_scale(group, i) ** 2
    return error


cdef inline Status choose_support(JointPursuit* pursuit, double* inverse_trace) noexcept nogil:
    cdef Workspace* space = pursuit.space
    cdef Group* group = pursuit.group
    cdef const Problem* problem = &space.problem
    cdef ActiveSet* active = &pursuit.active
    cdef Py_ssize_t i, atom, most = min(pursuit.options.max_atoms, problem.rank)
    cdef double pivot, gain, error = group.energy, size = sqrt(group.energy)
    cdef double max_error = pursuit.options.max_error
    cdef real inverse_root
    cdef const real* column = active.zeros
    if not reserve(&pursuit.buffer, (STEPS + most + 1) * group.size, active.arena):
        return NO_MEMORY
    cdef real* sizes = pursuit.buffer.data + SIZES * group.size
    cdef real* weights = pursuit.buffer.data + WEIGHTS * group.size
    cdef real* steps = pursuit.buffer.data + STEPS * group.size
    for i in range(group.size):
        sizes[i] = group.chunk.energies[group.first + i]
        weights[i], steps[i] = to_group_scale(group, i) ** 2, 0
    clear(active)
    memcpy(pursuit.energies, problem.energies, active.slots * sizeof(real))
    while active.size < most and (error > max_error or max_error == 0):
        atom = update_and_select(pursuit, column, steps)
        if should_stop(space.worker, work_of_a_step(active) + 4.0 * group.size * active.slots):
            return STOPPED
        if atom < 0:
            break
        pursuit.energies[atom] = INFINITY
        pivot = pivot_of(active, atom)
        if pivot == 0:
            column = active.zeros
            continue
        if not make_room(active):
            return NO_MEMORY
        inverse_root = 1 / sqrt(pivot)
        steps += group.size
        gain = 0
        for i in range(group.size):
            steps[i] = group.correlations[i * active.slots + atom] * inverse_root
            sizes[i] += (steps[i] * inverse_root) * (steps[i] * inverse_root)
            gain += weights[i] * steps[i] * steps[i]
        error -= gain
        size += sqrt(gain) * inverse_root
        column = add_atom(active, atom, 1, inverse_root, active.size + 1 < most)
        inverse_trace[0] += dot(column + active.slots, column + active.slots, active.size)
        if max_error > 0 and active.size < most and (
            fabs(error - max_error) < ENERGY_NOISE_EPSILONS * EPSILON * size * size
        ):
            error = exact_group_error(pursuit)
    return OK


cdef inline Status solve_jointly(JointPursuit* pursuit) noexcept nogil:
    cdef Workspace* space = pursuit.space
    cdef Group* group = pursuit.group
    cdef Py_ssize_t i
    cdef double error, inverse_trace = 0
    cdef LassoOptions least_squares = LassoOptions(PENALTY, 0, 0, 0, False, True)
    cdef Status status = choose_support(pursuit, &inverse_trace)
    for i in range(group.size):
        if status != OK:
            break
        if should_stop(space.worker, work_of_a_code(&pursuit.active)):
            return STOPPED
        error = read_code(pursuit, i)
        space.output.signal_scale = group.chunk.scales[group.first + i]
        if inverse_trace > LARGEST_INVERSE_TRACE or has_spikes(space, error):
            space.counts.repairs += 1
            status = refit(&pursuit.primal, &least_squares, &space.code)
        if status == OK:
            status = emit(&space.output, &space.code)
    return status
