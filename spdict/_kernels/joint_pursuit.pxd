# Forward selection of one support for a group of signals.

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy

from .active_set cimport ActiveSet, add_atom, clear, make_room, pivot_of, work_of_a_step
from .chunk cimport pose
from .descent cimport refit
from .group cimport Group, reserve
from .lookahead cimport note_runners_up
from .output cimport emit
from .problem cimport Problem
from .simd cimport (
    EPSILON, LANES, by_precision, lane_numbers, larger, load, real, splat, store, vec,
    whole_vectors,
)
from .threads cimport NO_MEMORY, OK, STOPPED, Status, should_stop
from .vectors cimport (
    Combination, Ratios, dot, larger_ratios, largest_ratio, no_ratios, ratios, subtract,
)
from .workspace cimport Workspace


cdef inline Py_ssize_t update_and_select(
    Workspace* space, Group* group, const real* column, const real* steps, real noise
) noexcept nogil:
    """As in pursuit.pxd, with the squared correlations summed over the group."""
    cdef Py_ssize_t i, block, row, padded = space.active.slots
    cdef real* outside = space.lars.slopes
    cdef Ratios best = no_ratios()
    cdef vec entries, correlation, total, energy, rows = lane_numbers()
    cdef double score
    for block in range(padded // LANES):
        row = block * LANES
        entries, energy = load(column + row), load(space.problem.energies + row)
        total = splat(-noise) * energy
        for i in range(group.size):
            correlation = load(group.correlations + i * padded + row) - splat(steps[i]) * entries
            store(group.correlations + i * padded + row, correlation)
            total = total + correlation * correlation
        entries = load(outside + row) - entries * entries
        store(outside + row, entries)
        energy = splat(8 * EPSILON) * energy + splat(1e-30)
        best = larger_ratios(best, ratios(total, larger(entries, energy), &rows))
    note_runners_up(&space.active.ahead, best)
    return largest_ratio(best, &score)


cdef inline Status choose_support(Workspace* space, Group* group, double* loss) noexcept nogil:
    """Row k + 1 of the scratch gets each signal's step along column k of the active set."""
    cdef const Problem* problem = &space.problem
    cdef ActiveSet* active = &space.active
    cdef Py_ssize_t i, atom, most = min(problem.max_atoms, problem.rank)
    cdef double pivot, gain, error = group.energy, size = sqrt(group.energy)
    cdef real inverse_root
    cdef const real* column = active.zeros
    if not reserve(group, (most + 1) * group.size, active.arena):
        return NO_MEMORY
    cdef real* steps = group.scratch
    for i in range(group.size):
        steps[i] = 0
    clear(active)
    memcpy(space.lars.slopes, problem.energies, active.slots * sizeof(real))
    while active.size < most and (error > problem.max_error or problem.max_error == 0):
        if should_stop(space.worker, work_of_a_step(active) + 4.0 * group.size * active.slots):
            return STOPPED
        atom = update_and_select(space, group, column, steps, 16 * (EPSILON * size) ** 2)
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
        for i in range(group.size):
            steps[i] = group.correlations[i * active.slots + atom] * inverse_root
        gain = dot(steps, steps, group.size)
        error -= gain
        size += sqrt(gain) * inverse_root
        column = add_atom(active, atom, 1, inverse_root, active.size + 1 < most)
        loss[0] += dot(column + active.slots, column + active.slots, active.size)
    return OK


cdef inline Status solve_jointly(Workspace* space, Group* group) noexcept nogil:
    cdef ActiveSet* active = &space.active
    cdef Py_ssize_t i, k
    cdef double inverse_trace = 0, own_scale
    cdef Status status = choose_support(space, group, &inverse_trace)
    cdef Combination columns = Combination(<const real**>active.columns, active.row, active.size)
    cdef Py_ssize_t length = whole_vectors(active.size)
    for i in range(group.size):
        if status != OK:
            break
        for k in range(active.size):
            active.row[k] = group.scratch[(k + 1) * group.size + i]
        subtract(space.gradient, active.zeros, &columns, active.slots, length, -1)
        own_scale = group.chunk.scales[group.first + i]
        space.output.signal_scale = own_scale
        space.code.size = 0
        for k in range(active.size):
            space.code.atoms[space.code.size] = active.atoms[k]
            space.code.values[space.code.size] = space.gradient[k] * (own_scale / group.scale)
            space.code.size += space.gradient[k] != 0
        if inverse_trace > by_precision(1e4, 1e9):
            pose(group.chunk, group.first + i, &space.problem)
            status = refit(&space.descent, &space.code)
        if status == OK:
            status = emit(&space.output, &space.code)
    return status
