# The group lasso on the rows of a group's codes, by block coordinate descent. Sweeps run over a
# working set of rows; a pass over all of them gives the duality gap and brings in new ones.

from libc.math cimport INFINITY, fabs, log, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from .active_set cimport gram_column
from .arrays cimport gather
from .group cimport Group, reserve
from .output cimport emit
from .problem cimport ROW_ERROR_BOUND
from .simd cimport EPSILON, real, whole_vectors
from .threads cimport NO_MEMORY, OK, STOPPED, Status, should_stop
from .vectors cimport Combination, dot, subtract
from .workspace cimport Workspace

cdef enum:
    MOST_SWEEPS = 40  # between passes


cdef struct Rows:
    Workspace* space
    Py_ssize_t width  # of a row, in whole vectors
    real* codes  # p rows
    real* correlations  # p rows
    real* gradient  # one row
    int32_t* working
    Combination terms  # the working rows
    double energy
    double error
    double level  # the penalty on the norm of a row


cdef inline void row_gradient(Rows* rows, Py_ssize_t atom) noexcept nogil:
    cdef const real* column = gram_column(&rows.space.active, atom, rows.space.gradient)
    cdef Py_ssize_t i
    for i in range(rows.terms.count):
        rows.terms.weights[i] = column[rows.working[i]]
    subtract(rows.gradient, rows.correlations + atom * rows.width, &rows.terms, 0, rows.width, 1)


cdef inline void enlist(Rows* rows, Py_ssize_t place, Py_ssize_t atom) noexcept nogil:
    rows.working[place] = <int32_t>atom
    rows.terms.columns[place] = rows.codes + atom * rows.width


cdef inline double sweep(Rows* rows) noexcept nogil:
    """Update each working row, and drop those that end at zero. Returns the size of the move."""
    cdef Py_ssize_t s, atom, place = 0
    cdef double energy, norm, threshold, moved = 0
    cdef real kept, change
    cdef real* row
    while place < rows.terms.count:
        atom = rows.working[place]
        row, energy = rows.codes + atom * rows.width, rows.space.problem.energies[atom]
        row_gradient(rows, atom)
        for s in range(rows.width):
            rows.gradient[s] += <real>energy * row[s]
        norm = sqrt(dot(rows.gradient, rows.gradient, rows.width))
        threshold = rows.level * rows.space.problem.weights[atom]
        kept = (1 - threshold / norm) / energy if norm > threshold else 0
        for s in range(rows.width):
            change = kept * rows.gradient[s] - row[s]
            row[s] = kept * rows.gradient[s]
            rows.gradient[s] = change
        moved += energy * dot(rows.gradient, rows.gradient, rows.width)
        if kept == 0:
            rows.terms.count -= 1
            enlist(rows, place, rows.working[rows.terms.count])
        else:
            place += 1
    return moved


cdef inline bint is_working(const Rows* rows, Py_ssize_t atom) noexcept nogil:
    cdef Py_ssize_t i
    cdef bint found = False
    for i in range(rows.terms.count):
        found |= rows.working[i] == atom
    return found


cdef inline double relative_gap(Rows* rows) noexcept nogil:
    """Also sets `error`, and adds the rows that want to leave zero to the working set."""
    cdef const double* weights = rows.space.problem.weights
    cdef Py_ssize_t atom, count = rows.terms.count
    cdef double norm, pull, worst = 0, explained = 0, work = 0, penalty = 0
    cdef const real* row
    for atom in range(rows.space.problem.dictionary.p):
        row = rows.codes + atom * rows.width
        row_gradient(rows, atom)
        pull = sqrt(dot(rows.gradient, rows.gradient, rows.width)) / weights[atom]
        worst = max(worst, pull)
        norm = sqrt(dot(row, row, rows.width))
        if norm > 0:
            explained += dot(row, rows.correlations + atom * rows.width, rows.width)
            work += dot(row, rows.gradient, rows.width)
            penalty += weights[atom] * norm
        elif pull > rows.level and not is_working(rows, atom):
            enlist(rows, count, atom)
            count += 1
    rows.terms.count = count
    rows.error = max(rows.energy - explained - work, 0.0)
    if worst <= 16 * EPSILON * sqrt(rows.energy):  # a least-squares fit
        return 0 if rows.level * penalty <= 16 * EPSILON * rows.energy else INFINITY
    cdef double shrink = min(rows.level / worst, 1.0)  # makes the residual feasible for the dual
    cdef double gap = rows.level * penalty - shrink * work + (1 - shrink) ** 2 * rows.error / 2
    return max(gap - 4 * EPSILON * rows.energy, 0.0) / (rows.error / 2 + rows.level * penalty)


cdef inline bint open_rows(Rows* rows, Workspace* space, Group* group) noexcept nogil:
    cdef Py_ssize_t i, atom, p = space.problem.dictionary.p, width = whole_vectors(group.size)
    cdef real* start = space.gradient
    if not reserve(group, (2 * p + 1) * width, space.active.arena):
        return False
    memset(group.scratch, 0, (2 * p + 1) * width * sizeof(real))
    rows.space, rows.width, rows.energy = space, width, group.energy
    rows.codes = group.scratch
    rows.correlations = group.scratch + p * width
    rows.gradient = group.scratch + 2 * p * width
    rows.working = space.active.atoms
    rows.terms = Combination(space.row_pointers, space.active.row, 0)
    for i in range(group.size):
        gather(&group.chunk.source.start, group.chunk.first + group.first + i, 1, start, p)
        for atom in range(p):
            rows.correlations[atom * width + i] = group.correlations[i * space.active.slots + atom]
            if space.problem.energies[atom] > 0:
                rows.codes[atom * width + i] = (
                    start[atom] * (group.scale / space.problem.dictionary.scales[atom])
                )
    for atom in range(p):
        if dot(rows.codes + atom * width, rows.codes + atom * width, width) > 0:
            enlist(rows, rows.terms.count, atom)
            rows.terms.count += 1
    return True


cdef inline Status descend(Rows* rows) noexcept nogil:
    cdef Workspace* space = rows.space
    cdef bint is_bound = space.problem.method == ROW_ERROR_BOUND, is_met = True
    cdef double gap, moved, first_move = 0, bound = space.problem.lambda1
    cdef double tolerance = max(space.problem.tolerance, 8 * EPSILON), power = 0.5
    cdef double last_error = 0, last_factor = 1
    cdef Py_ssize_t iteration, i, visits, p = space.problem.dictionary.p
    rows.level = 0.3 * sqrt(bound) if is_bound else bound
    for iteration in range(space.problem.max_iterations + 1):
        gap = relative_gap(rows)
        if is_bound:
            is_met = fabs(rows.error - bound) <= tolerance * bound + 8 * EPSILON * rows.energy or (
                rows.error > bound and rows.level <= EPSILON * sqrt(rows.energy)
            )
        if gap <= tolerance and is_met:
            return OK
        if iteration == space.problem.max_iterations:
            break
        if not is_met and iteration > 0:
            # A secant step on log(level) against log(error), whose slope is at most 2.
            if last_factor != 1 and last_error > 0 and rows.error > 0:
                power = log(last_factor) / log(rows.error / last_error)
                power = min(power, 4.0) if power > 0.5 else 0.5
            last_factor = min(max((bound / max(rows.error, 1e-300)) ** power, 0.1), 4.0)
            last_error = rows.error
            rows.level *= last_factor
        else:
            last_factor = 1
        for i in range(MOST_SWEEPS):
            visits = rows.terms.count + (p if i == 0 else 0)
            if should_stop(space.worker, 4.0 * visits * (rows.terms.count + 4) * rows.width):
                return STOPPED
            moved = sweep(rows)
            first_move = moved if i == 0 else first_move
            if moved <= 1e-3 * first_move:
                break
    space.unconverged += 1
    return OK


cdef inline Status solve_rows(Workspace* space, Group* group) noexcept nogil:
    cdef Rows rows
    cdef Py_ssize_t i, k
    cdef Status status = OK
    if not open_rows(&rows, space, group):
        return NO_MEMORY
    if group.energy <= (space.problem.lambda1 if space.problem.method == ROW_ERROR_BOUND else 0):
        rows.terms.count = 0
    else:
        status = descend(&rows)
    space.output.signal_scale = group.scale
    space.code.size = rows.terms.count
    for i in range(group.size):
        for k in range(rows.terms.count):
            space.code.atoms[k] = rows.working[k]
            space.code.values[k] = rows.terms.columns[k][i]
        if status == OK:
            status = emit(&space.output, &space.code)
    return status
