# The group lasso on the rows of a group's codes, by block coordinate descent. Sweeps run over a
# working set of rows; a pass over all of them gives the duality gap and brings in new ones.

from libc.math cimport INFINITY, exp, fabs, log, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from .accuracy cimport exact_error
from .active_set cimport gram_column
from ..common.arrays cimport gather
from .chunk cimport pose
from .dictionary cimport Dictionary
from .group cimport Group, reserve, to_group_scale
from .output cimport emit
from .problem cimport ROW_ERROR_BOUND
from ..common.simd cimport EPSILON, real, whole_vectors
from ..common.scheduler cimport NO_MEMORY, OK, STOPPED, Status, should_stop
from ..common.vectors cimport Combination, dot, subtract
from .workspace cimport Workspace

cdef enum:
    MOST_SWEEPS = 40  # between passes
    UNEVEN = 100  # a group's mean energy over its geometric mean, from which a few signals dominate


cdef struct Rows:
    Workspace* space
    Group* group
    Py_ssize_t width  # of a row, in whole vectors
    real* codes  # p rows
    real* correlations  # p rows
    real* gradient  # one row
    real* inverse_norms  # of the signals; NULL unless the group is uneven
    int32_t* working
    Combination terms  # the working rows
    double energy
    double error
    double level  # the penalty on the norm of a row
    bint is_least_squares  # no atom is correlated with the residual


cdef inline bint is_interrupted(Rows* rows) noexcept nogil:
    """Count the work on one row. Once this is true, it stays true."""
    cdef const Dictionary* d = rows.space.problem.dictionary
    cdef double column = d.m * d.padded if d.gram == NULL else 0
    return should_stop(rows.space.worker, 4.0 * (rows.terms.count + 4) * (rows.width + 4) + column)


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
    """Update each working row, and drop those that end at zero. Returns the size of the move.

    In an uneven group, each signal's move is relative to its own norm.
    """
    cdef Py_ssize_t s, atom, place = 0
    cdef double energy, norm, threshold, moved = 0
    cdef real kept, change
    cdef real* row
    while place < rows.terms.count and not is_interrupted(rows):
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
        for s in range(0 if rows.inverse_norms == NULL else rows.width):
            rows.gradient[s] *= rows.inverse_norms[s]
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


cdef inline void read_code(Rows* rows, Py_ssize_t i, double scale) noexcept nogil:
    """Of the group's signal i, times `scale`."""
    cdef Py_ssize_t k
    rows.space.code.size = rows.terms.count
    for k in range(rows.terms.count):
        rows.space.code.atoms[k] = rows.working[k]
        rows.space.code.values[k] = scale * rows.terms.columns[k][i]


cdef inline double explicit_error(Rows* rows) noexcept nogil:
    """From the residuals. A difference of energies would carry the rounding of the largest."""
    cdef Workspace* space = rows.space
    cdef double ratio, error = 0
    cdef Py_ssize_t i
    for i in range(rows.group.size):
        if should_stop(space.worker, 4.0 * (rows.terms.count + 4) * space.problem.dictionary.m):
            break
        ratio = to_group_scale(rows.group, i)
        if ratio > 0:
            pose(rows.group.chunk, rows.group.first + i, &space.problem)
            read_code(rows, i, 1 / ratio)
            error += exact_error(space) * ratio * ratio
    return error


cdef inline double relative_gap(Rows* rows) noexcept nogil:
    """Also sets `error`, and adds the rows that want to leave zero to the working set."""
    cdef const double* weights = rows.space.problem.weights
    cdef Py_ssize_t atom, count = rows.terms.count
    cdef double norm, pull, worst = 0, explained = 0, work = 0, penalty = 0
    cdef double rounding = EPSILON * sqrt(rows.energy), strongest = 0
    cdef const real* row
    for atom in range(rows.space.problem.dictionary.p):
        if is_interrupted(rows):
            return INFINITY
        row = rows.codes + atom * rows.width
        row_gradient(rows, atom)
        pull = sqrt(dot(rows.gradient, rows.gradient, rows.width))
        strongest = max(strongest, pull)
        # Over the tiny weight of a huge atom, rounding alone would exceed the level.
        worst = max(worst, (pull - rounding) / weights[atom])
        norm = sqrt(dot(row, row, rows.width))
        if norm > 0:
            explained += dot(row, rows.correlations + atom * rows.width, rows.width)
            work += dot(row, rows.gradient, rows.width)
            penalty += weights[atom] * norm
        elif pull > rows.level * weights[atom] and not is_working(rows, atom):
            enlist(rows, count, atom)
            count += 1
    rows.terms.count = count
    rows.error = max(rows.energy - explained - work, 0.0)
    if rows.inverse_norms != NULL and rows.space.problem.method == ROW_ERROR_BOUND:
        rows.error = explicit_error(rows)
    rows.is_least_squares = strongest <= 16 * rounding
    if rows.is_least_squares:
        return 0 if rows.level * penalty <= 16 * EPSILON * rows.energy else INFINITY
    cdef double shrink = min(rows.level / worst, 1.0)  # makes the residual feasible for the dual
    cdef double gap = rows.level * penalty - shrink * work + (1 - shrink) ** 2 * rows.error / 2
    return max(gap - 4 * EPSILON * rows.energy, 0.0) / (rows.error / 2 + rows.level * penalty)


cdef inline real* inverse_norms_if_uneven(const Group* group, real* out) noexcept nogil:
    cdef double norm, logarithms = 0
    cdef Py_ssize_t i, count = 0
    for i in range(group.size):
        norm = sqrt(group.chunk.energies[group.first + i]) * to_group_scale(group, i)
        if norm > 1e-30:  # so that its inverse fits in float32
            out[i] = 1 / norm
            logarithms += log(norm)
            count += 1
    return out if count and group.energy > UNEVEN * count * exp(2 * logarithms / count) else NULL


cdef inline Status init_rows(Rows* rows, Workspace* space, Group* group) noexcept nogil:
    cdef Py_ssize_t i, atom, p = space.problem.dictionary.p, width = whole_vectors(group.size)
    cdef real* start = space.gradient
    cdef double ratio, work = 64.0 * p  # of a transposed copy, which misses the cache
    if not reserve(group, (2 * p + 2) * width, space.active.arena):
        return NO_MEMORY
    for i in range(2 * p + 2):
        if should_stop(space.worker, 16.0 * width):
            return STOPPED
        memset(group.scratch + i * width, 0, width * sizeof(real))
    rows.space, rows.group, rows.width, rows.energy = space, group, width, group.energy
    rows.codes = group.scratch
    rows.correlations = group.scratch + p * width
    rows.gradient = group.scratch + 2 * p * width
    rows.inverse_norms = inverse_norms_if_uneven(group, rows.gradient + width)
    rows.working = space.active.atoms
    rows.terms = Combination(space.row_pointers, space.active.row, 0)
    for i in range(group.size):
        if should_stop(space.worker, work):
            return STOPPED
        ratio = to_group_scale(group, i)
        gather(&group.chunk.source.start, group.chunk.first + group.first + i, 1, start, p)
        for atom in range(p):
            rows.correlations[atom * width + i] = (
                ratio * group.correlations[i * space.active.slots + atom]
            )
            if space.problem.energies[atom] > 0:
                rows.codes[atom * width + i] = (
                    start[atom] * (group.scale / space.problem.dictionary.scales[atom])
                )
    for atom in range(p):
        if should_stop(space.worker, 4.0 * width):
            return STOPPED
        if dot(rows.codes + atom * width, rows.codes + atom * width, width) > 0:
            enlist(rows, rows.terms.count, atom)
            rows.terms.count += 1
    return OK


cdef inline Status descend(Rows* rows) noexcept nogil:
    cdef Workspace* space = rows.space
    cdef bint is_bound = space.problem.method == ROW_ERROR_BOUND, is_met = True
    cdef double gap, moved, first_move = INFINITY, bound = space.problem.lambda1
    cdef double tolerance = max(space.problem.tolerance, 8 * EPSILON), power = 0.5
    cdef double last_error = 0, last_factor = 1, heaviest = 1
    cdef bint is_even = rows.inverse_norms == NULL
    cdef double rounding = (8 * EPSILON if is_even else EPSILON * EPSILON) * rows.energy
    cdef Py_ssize_t iteration, i
    for i in range(space.problem.dictionary.p):
        heaviest = max(heaviest, space.problem.weights[i])
    rows.level = 0.3 * sqrt(bound) if is_bound else bound
    for iteration in range(space.problem.max_iterations + 1):
        gap = relative_gap(rows)
        if is_interrupted(rows):
            return STOPPED
        if is_bound:
            is_met = fabs(rows.error - bound) <= tolerance * bound + rounding or (
                rows.error > bound
                and rows.level * (1 if rows.is_least_squares and is_even else heaviest)
                <= EPSILON * sqrt(rows.energy if is_even else rows.error)
            )
        # The gap of an uneven group says nothing of its small signals, so these must also settle.
        if gap <= tolerance and is_met and (
            is_even or first_move <= max(tolerance, 64 * EPSILON) ** 2 * rows.group.size
        ):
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
            moved = sweep(rows)
            first_move = moved if i == 0 else first_move
            if moved <= 1e-3 * first_move:
                break
    space.unconverged += 1
    return OK


cdef inline Status solve_rows(Workspace* space, Group* group) noexcept nogil:
    cdef Rows rows
    cdef Py_ssize_t i
    cdef Status status = init_rows(&rows, space, group)
    if status != OK:
        return status
    if group.energy <= (space.problem.lambda1 if space.problem.method == ROW_ERROR_BOUND else 0):
        rows.terms.count = 0
    else:
        status = descend(&rows)
    space.output.signal_scale = group.scale
    for i in range(group.size):
        if status != OK:
            break
        if should_stop(space.worker, (rows.terms.count + 64.0) * rows.terms.count):
            return STOPPED
        read_code(&rows, i, 1)
        status = emit(&space.output, &space.code)
    return status
