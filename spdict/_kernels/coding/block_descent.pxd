# The group lasso on the rows of the codes A of a group of signals X:
#
#     minimise |X - D A|**2 / 2 + lambda * sum of the norms of the rows of A,
#
# or the same with a bound on the error, for which secant steps find lambda. Block coordinate
# descent minimises over one row at a time, so the objective never rises for a fixed lambda. Sweeps
# run over a working set of rows. A pass over all rows gives the duality gap and extends that set.
#
# Yuan and Lin, "Model selection and estimation in regression with grouped variables", Journal of
# the Royal Statistical Society B, 2006.

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, exp, fabs, log, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from coding_constants cimport (
    ENERGY_NOISE_EPSILONS, ERROR_BOUND, FIRST_LAMBDA_FRACTION, GAP_NOISE_EPSILONS,
    LARGEST_FLOAT32_SCALE, LARGEST_LAMBDA_FACTOR, LARGEST_SECANT_POWER, LEAST_SQUARES_EPSILONS,
    MOST_SWEEPS, SMALLEST_CHANGE_EPSILONS, SMALLEST_LAMBDA_FACTOR, SWEEP_PROGRESS, UNEVEN_RATIO,
)

from ..common.arrays cimport gather
from ..common.memory cimport Arena, allocate
from ..common.scheduler cimport NO_MEMORY, OK, STOPPED, Status, should_stop
from ..common.simd cimport EPSILON, real, whole_vectors
from ..common.vectors cimport Combination, dot, subtract
from .chunk cimport set_up_problem
from .dictionary cimport (
    Dictionary, GramScratch, gram_entries, init_gram_scratch, terms_per_column,
)
from .group cimport Buffer, Group, reserve, to_group_scale
from .options cimport RowLassoOptions
from .output cimport emit
from .workspace cimport Workspace, exact_error


cdef struct BlockDescent:
    Workspace* space
    Group* group
    RowLassoOptions options
    GramScratch scratch
    real* column  # scratch for a column of the Gram matrix or of the starting codes
    Buffer buffer  # holds the next four arrays
    real* codes  # p rows
    real* correlations  # p rows
    real* gradient  # one row
    real* inverse_norms  # of the signals; NULL unless a few signals dominate the group
    Py_ssize_t width  # of a row, rounded up to whole vectors
    int32_t* working  # the atoms of the working set
    Combination terms  # their rows
    double energy
    double error
    double lam  # the penalty on the norm of a row
    bint is_least_squares  # no atom is correlated with the residual


cdef inline void init_block_descent(
    BlockDescent* rows, Workspace* space, Group* group
) noexcept nogil:
    cdef Arena* arena = &space.worker.arena
    cdef const Dictionary* d = space.problem.dictionary
    rows.space, rows.group = space, group
    init_gram_scratch(&rows.scratch, d, arena)
    rows.column = <real*>allocate(arena, d.padded, sizeof(real))
    rows.working = <int32_t*>allocate(arena, d.p, sizeof(int32_t))
    rows.terms.columns = <const real**>allocate(arena, d.p, sizeof(real*))
    rows.terms.weights = <real*>allocate(arena, d.p, sizeof(real))


cdef inline bint is_interrupted(BlockDescent* rows) noexcept nogil:
    """Count the work on one row. Once this is true, it stays true."""
    cdef const Dictionary* d = rows.space.problem.dictionary
    cdef double column = terms_per_column(d) * d.padded
    return should_stop(rows.space.worker, 4.0 * (rows.terms.count + 4) * (rows.width + 4) + column)


cdef inline void row_gradient(BlockDescent* rows, Py_ssize_t atom) noexcept nogil:
    gram_entries(
        rows.space.problem.dictionary, &rows.scratch, atom, rows.working, rows.terms.count,
        rows.column, rows.terms.weights,
    )
    subtract(rows.gradient, rows.correlations + atom * rows.width, &rows.terms, 0, rows.width, 1)


cdef inline void set_working_row(
    BlockDescent* rows, Py_ssize_t place, Py_ssize_t atom
) noexcept nogil:
    rows.working[place] = <int32_t>atom
    rows.terms.columns[place] = rows.codes + atom * rows.width


cdef inline double sweep(BlockDescent* rows) noexcept nogil:
    """Update each working row, and drop those that end at zero. Return the squared change.

    In an uneven group, the change of each signal is relative to its own norm.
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
        threshold = rows.lam * rows.space.problem.weights.values[atom]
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
            set_working_row(rows, place, rows.working[rows.terms.count])
        else:
            place += 1
    return moved


cdef inline bint is_working(const BlockDescent* rows, Py_ssize_t atom) noexcept nogil:
    cdef Py_ssize_t i
    cdef bint found = False
    for i in range(rows.terms.count):
        found |= rows.working[i] == atom
    return found


cdef inline void read_code(BlockDescent* rows, Py_ssize_t i, double scale) noexcept nogil:
    """Set the code to that of the group's signal i, times `scale`."""
    cdef Py_ssize_t k
    rows.space.code.size = rows.terms.count
    for k in range(rows.terms.count):
        rows.space.code.atoms[k] = rows.working[k]
        rows.space.code.values[k] = scale * rows.terms.columns[k][i]


cdef inline double explicit_error(BlockDescent* rows) noexcept nogil:
    """Sum the squared residuals. A difference of energies has the largest signal's rounding."""
    cdef Workspace* space = rows.space
    cdef double ratio, error = 0
    cdef Py_ssize_t i
    for i in range(rows.group.size):
        if should_stop(space.worker, 4.0 * (rows.terms.count + 4) * space.problem.dictionary.m):
            break
        ratio = to_group_scale(rows.group, i)
        if ratio > 0:
            set_up_problem(rows.group.chunk, rows.group.first + i, &space.problem)
            read_code(rows, i, 1 / ratio)
            error += exact_error(space) * ratio * ratio
    return error


cdef inline double relative_gap(BlockDescent* rows) noexcept nogil:
    """Return the relative duality gap. Also set `error`, and add violated rows to the set."""
    cdef const double* weights = rows.space.problem.weights.values
    cdef Py_ssize_t atom, count = rows.terms.count
    cdef double norm, slope, worst = 0, explained = 0, alignment = 0, penalty = 0
    cdef double rounding = EPSILON * sqrt(rows.energy), steepest = 0
    cdef const real* row
    for atom in range(rows.space.problem.dictionary.p):
        if is_interrupted(rows):
            return INFINITY
        row = rows.codes + atom * rows.width
        row_gradient(rows, atom)
        slope = sqrt(dot(rows.gradient, rows.gradient, rows.width))
        steepest = max(steepest, slope)
        # Divided by the tiny weight of a huge atom, the rounding alone would exceed lambda.
        worst = max(worst, (slope - rounding) / weights[atom])
        norm = sqrt(dot(row, row, rows.width))
        if norm > 0:
            explained += dot(row, rows.correlations + atom * rows.width, rows.width)
            alignment += dot(row, rows.gradient, rows.width)
            penalty += weights[atom] * norm
        elif slope > rows.lam * weights[atom] and not is_working(rows, atom):
            set_working_row(rows, count, atom)
            count += 1
    rows.terms.count = count
    rows.error = max(rows.energy - explained - alignment, 0.0)
    if rows.inverse_norms != NULL and rows.options.mode == ERROR_BOUND:
        rows.error = explicit_error(rows)
    rows.is_least_squares = steepest <= LEAST_SQUARES_EPSILONS * rounding
    if rows.is_least_squares:
        penalty *= rows.lam
        return 0 if penalty <= LEAST_SQUARES_EPSILONS * EPSILON * rows.energy else INFINITY
    cdef double shrink = min(rows.lam / worst, 1.0)  # makes the residual feasible for the dual
    cdef double gap = rows.lam * penalty - shrink * alignment + (1 - shrink) ** 2 * rows.error / 2
    gap -= GAP_NOISE_EPSILONS * EPSILON * rows.energy
    return max(gap, 0.0) / (rows.error / 2 + rows.lam * penalty)


cdef inline real* inverse_norms_if_uneven(const Group* group, real* out) noexcept nogil:
    cdef double norm, logarithms = 0
    cdef Py_ssize_t i, count = 0
    for i in range(group.size):
        norm = sqrt(group.chunk.energies[group.first + i]) * to_group_scale(group, i)
        if norm > 1 / LARGEST_FLOAT32_SCALE:
            out[i] = 1 / norm
            logarithms += log(norm)
            count += 1
    if count and group.energy > UNEVEN_RATIO * count * exp(2 * logarithms / count):
        return out
    return NULL


cdef inline Status load_group(BlockDescent* rows) noexcept nogil:
    """Transpose the group's correlations and starting codes, so that each row is contiguous."""
    cdef Workspace* space = rows.space
    cdef Group* group = rows.group
    cdef Py_ssize_t i, atom, p = space.problem.dictionary.p, width = whole_vectors(group.size)
    cdef real* start = rows.column
    cdef double ratio, work = 64.0 * p  # a transposed copy misses the cache
    if not reserve(&rows.buffer, (2 * p + 2) * width, &space.worker.arena):
        return NO_MEMORY
    for i in range(2 * p + 2):
        if should_stop(space.worker, 16.0 * width):
            return STOPPED
        memset(rows.buffer.data + i * width, 0, width * sizeof(real))
    rows.width, rows.energy, rows.terms.count = width, group.energy, 0
    rows.codes = rows.buffer.data
    rows.correlations = rows.buffer.data + p * width
    rows.gradient = rows.buffer.data + 2 * p * width
    rows.inverse_norms = inverse_norms_if_uneven(group, rows.gradient + width)
    for i in range(group.size):
        if should_stop(space.worker, work):
            return STOPPED
        ratio = to_group_scale(group, i)
        gather(&group.chunk.source.start, group.chunk.first + group.first + i, 1, start, p)
        for atom in range(p):
            rows.correlations[atom * width + i] = (
                ratio * group.correlations[i * space.problem.dictionary.padded + atom]
            )
            if space.problem.energies[atom] > 0:
                rows.codes[atom * width + i] = (
                    start[atom] * (group.scale / space.problem.dictionary.scales[atom])
                )
    for atom in range(p):
        if should_stop(space.worker, 4.0 * width):
            return STOPPED
        if dot(rows.codes + atom * width, rows.codes + atom * width, width) > 0:
            set_working_row(rows, rows.terms.count, atom)
            rows.terms.count += 1
    return OK


cdef inline Status minimise(BlockDescent* rows) noexcept nogil:
    cdef Workspace* space = rows.space
    cdef bint is_bound = rows.options.mode == ERROR_BOUND, is_met = True
    cdef double gap, moved, first_move = INFINITY, bound = rows.options.lambda1
    cdef double tolerance = max(rows.options.tolerance, ENERGY_NOISE_EPSILONS * EPSILON)
    cdef double power = 0.5, least_change = max(tolerance, SMALLEST_CHANGE_EPSILONS * EPSILON)
    cdef double last_error = 0, last_factor = 1, largest_weight = 1
    cdef bint is_even = rows.inverse_norms == NULL
    cdef double rounding = (ENERGY_NOISE_EPSILONS if is_even else EPSILON) * EPSILON * rows.energy
    cdef Py_ssize_t iteration, i
    for i in range(space.problem.dictionary.p):
        largest_weight = max(largest_weight, space.problem.weights.values[i])
    rows.lam = FIRST_LAMBDA_FRACTION * sqrt(bound) if is_bound else bound
    for iteration in range(rows.options.max_iterations + 1):
        gap = relative_gap(rows)
        if is_interrupted(rows):
            return STOPPED
        if is_bound:
            is_met = fabs(rows.error - bound) <= tolerance * bound + rounding or (
                rows.error > bound
                and rows.lam * (1 if rows.is_least_squares and is_even else largest_weight)
                <= EPSILON * sqrt(rows.energy if is_even else rows.error)
            )
        # The gap of an uneven group hides its small signals, so these must stop changing too.
        if gap <= tolerance and is_met and (
            is_even or first_move <= least_change ** 2 * rows.group.size
        ):
            return OK
        if iteration == rows.options.max_iterations:
            break
        if not is_met and iteration > 0:
            # A secant step on log(lambda) against log(error), whose slope is at most 2.
            if last_factor != 1 and last_error > 0 and rows.error > 0:
                power = log(last_factor) / log(rows.error / last_error)
                power = min(power, LARGEST_SECANT_POWER) if power > 0.5 else 0.5
            last_factor = (bound / max(rows.error, DBL_MIN)) ** power
            last_factor = min(max(last_factor, SMALLEST_LAMBDA_FACTOR), LARGEST_LAMBDA_FACTOR)
            last_error = rows.error
            rows.lam *= last_factor
        else:
            last_factor = 1
        for i in range(MOST_SWEEPS):
            moved = sweep(rows)
            first_move = moved if i == 0 else first_move
            if moved <= SWEEP_PROGRESS * first_move:
                break
    space.counts.unconverged += 1
    return OK


cdef inline Status solve_rows(BlockDescent* rows) noexcept nogil:
    cdef Workspace* space = rows.space
    cdef Group* group = rows.group
    cdef Py_ssize_t i
    cdef Status status = load_group(rows)
    if status != OK:
        return status
    if group.energy <= (rows.options.lambda1 if rows.options.mode == ERROR_BOUND else 0):
        rows.terms.count = 0
    else:
        status = minimise(rows)
    for i in range(group.size):
        if status != OK:
            break
        if should_stop(space.worker, (rows.terms.count + 64.0) * rows.terms.count):
            return STOPPED
        read_code(rows, i, 1)
        status = emit(&space.output, &space.code)
    return status
