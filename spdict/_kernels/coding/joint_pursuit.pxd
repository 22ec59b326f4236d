# Forward selection of one support for a group of signals. Rounding is judged for each signal by
# its own size, so that a huge one does not hide the others.

from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from .accuracy cimport exact_error, has_spikes, largest_inverse_trace
from .active_set cimport ActiveSet, add_atom, clear, make_room, pivot_of, work_of_a_step
from .chunk cimport pose
from .descent cimport refit
from .group cimport Group, reserve, to_group_scale
from .lookahead cimport note_runners_up
from .output cimport emit
from .problem cimport Problem
from ..common.simd cimport (
    EPSILON, LANES, lane_numbers, larger, load, real, splat, store, vec, whole_vectors,
)
from ..common.scheduler cimport NO_MEMORY, OK, STOPPED, Status, should_stop
from ..common.vectors cimport (
    Combination, Ratios, dot, larger_ratios, largest_ratio, no_ratios, ratios, subtract,
)
from .workspace cimport Workspace

cdef enum:
    SMALL_GROUP = 256  # signals, up to which Ctrl-C can wait for a pass over all the atoms

cdef enum:  # the rows of the group's scratch, which have an entry for each signal
    SIZES = 0  # norm(x)**2 + norm(code)**2, roughly
    WEIGHTS = 1  # from the squares of its own scale to those of the group's
    STEPS = 2  # zeros, and then the step along each column of the active set


cdef inline Py_ssize_t update_and_select(
    Workspace* space, Group* group, const real* column, const real* steps
) noexcept nogil:
    """As in pursuit.pxd, with the squared correlations summed over the group."""
    cdef Py_ssize_t i, block, row, padded = space.active.slots, count = group.size
    cdef real* correlations = group.correlations
    cdef real* outside = space.lars.slopes
    cdef const real* sizes = group.scratch + SIZES * group.size
    cdef const real* weights = group.scratch + WEIGHTS * group.size
    cdef Ratios best = no_ratios()
    cdef vec entries, correlation, total, energy, noise, rows = lane_numbers()
    cdef double score
    for block in range(padded // LANES):
        if count > SMALL_GROUP and should_stop(space.worker, 8.0 * LANES * count):
            return -1
        row = block * LANES
        entries, energy = load(column + row), load(space.problem.energies + row)
        total, noise = splat(0), splat(64 * EPSILON * EPSILON) * energy
        for i in range(count):
            correlation = load(correlations + i * padded + row) - splat(steps[i]) * entries
            store(correlations + i * padded + row, correlation)
            correlation = correlation * correlation - splat(sizes[i]) * noise
            total = total + splat(weights[i]) * larger(correlation, splat(0))
        entries = load(outside + row) - entries * entries
        store(outside + row, entries)
        energy = splat(8 * EPSILON) * energy + splat(1e-30)
        best = larger_ratios(best, ratios(total, larger(entries, energy), &rows))
    note_runners_up(&space.active.ahead, best)
    return largest_ratio(best, &score)


cdef inline double read_code(Workspace* space, Group* group, Py_ssize_t i) noexcept nogil:
    """Pose the group's signal i, and set its code. Returns its squared error, roughly."""
    cdef ActiveSet* active = &space.active
    cdef Combination columns = Combination(<const real**>active.columns, active.row, active.size)
    cdef Py_ssize_t k
    pose(group.chunk, group.first + i, &space.problem)
    for k in range(active.size):
        active.row[k] = group.scratch[(STEPS + k + 1) * group.size + i]
    subtract(space.gradient, active.zeros, &columns, active.slots, whole_vectors(active.size), -1)
    space.code.size = 0
    for k in range(active.size):
        space.code.atoms[space.code.size] = active.atoms[k]
        space.code.values[space.code.size] = space.gradient[k]
        space.code.size += space.gradient[k] != 0
    return space.problem.energy - dot(active.row, active.row, active.size)


cdef inline double work_of_a_code(const ActiveSet* active) noexcept nogil:
    return 4.0 * (active.size + 8) * (active.size + active.dictionary.m)


cdef inline double exact_group_error(Workspace* space, Group* group) noexcept nogil:
    cdef double error = 0
    cdef Py_ssize_t i
    for i in range(group.size):
        if should_stop(space.worker, work_of_a_code(&space.active)):
            break
        read_code(space, group, i)
        error += exact_error(space) * to_group_scale(group, i) ** 2
    return error


cdef inline Status choose_support(Workspace* space, Group* group, double* loss) noexcept nogil:
    cdef const Problem* problem = &space.problem
    cdef ActiveSet* active = &space.active
    cdef Py_ssize_t i, atom, most = min(problem.max_atoms, problem.rank)
    cdef double pivot, gain, error = group.energy, size = sqrt(group.energy)
    cdef real inverse_root
    cdef const real* column = active.zeros
    if not reserve(group, (STEPS + most + 1) * group.size, active.arena):
        return NO_MEMORY
    cdef real* sizes = group.scratch + SIZES * group.size
    cdef real* weights = group.scratch + WEIGHTS * group.size
    cdef real* steps = group.scratch + STEPS * group.size
    for i in range(group.size):
        sizes[i] = group.chunk.energies[group.first + i]
        weights[i], steps[i] = to_group_scale(group, i) ** 2, 0
    clear(active)
    memcpy(space.lars.slopes, problem.energies, active.slots * sizeof(real))
    while active.size < most and (error > problem.max_error or problem.max_error == 0):
        atom = update_and_select(space, group, column, steps)
        if should_stop(space.worker, work_of_a_step(active) + 4.0 * group.size * active.slots):
            return STOPPED
        if atom < 0:
            break
        space.lars.slopes[atom] = INFINITY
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
        loss[0] += dot(column + active.slots, column + active.slots, active.size)
        if problem.max_error > 0 and active.size < most and (
            fabs(error - problem.max_error) < 8 * EPSILON * size * size
        ):
            error = exact_group_error(space, group)
    return OK


cdef inline Status solve_jointly(Workspace* space, Group* group) noexcept nogil:
    cdef Py_ssize_t i
    cdef double error, inverse_trace = 0
    cdef Status status = choose_support(space, group, &inverse_trace)
    for i in range(group.size):
        if status != OK:
            break
        if should_stop(space.worker, work_of_a_code(&space.active)):
            return STOPPED
        error = read_code(space, group, i)
        space.output.signal_scale = group.chunk.scales[group.first + i]
        if inverse_trace > largest_inverse_trace() or has_spikes(space, error):
            status = refit(&space.descent, &space.code)
        if status == OK:
            status = emit(&space.output, &space.code)
    return status
