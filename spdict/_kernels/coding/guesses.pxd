# With a handful of atoms, the homotopy spends its time waiting on one short vector. So codes are
# first guessed, with a signal in each lane: solve on a set of signs, correct the signs, and repeat.
# That may cycle or be singular, and so each guess is checked like any other code.

from libc.math cimport fabs
from libc.stdint cimport int32_t

from .accuracy cimport largest_inverse_trace
from .dictionary cimport Dictionary
from .lars cimport level_at_bound
from .problem cimport PENALTY, Code, Method, Problem
from ..common.simd cimport LANES, larger, largest_lane, load, real, splat, store, vec, where_greater

cdef enum:
    MOST_GUESSED_ATOMS = 8


cdef struct Guesses:
    real limits[16]  # lambda1, for each lane
    real levels[16]  # the penalty, or else the multiplier of the bound
    real energies[16]
    real correlations[MOST_GUESSED_ATOMS][16]
    real values[MOST_GUESSED_ATOMS][16]


cdef inline Py_ssize_t most_guessed_atoms(Method method) noexcept nogil:
    """A bound takes two solves a round."""
    return MOST_GUESSED_ATOMS if method == PENALTY else MOST_GUESSED_ATOMS - 2


cdef inline void solve_on_signs(
    const Dictionary* d, const vec* signs, const vec* targets, vec* values
) noexcept nogil:
    """Gaussian elimination, with a row of the identity for each atom whose sign is 0."""
    cdef vec lower[MOST_GUESSED_ATOMS][MOST_GUESSED_ATOMS]
    cdef vec is_in, factor
    cdef Py_ssize_t i, j, k
    for i in range(d.p):
        is_in = signs[i] * signs[i]
        values[i] = is_in * targets[i]
        for j in range(i):
            lower[i][j] = is_in * (signs[j] * signs[j]) * splat(d.gram[i * d.padded + j])
        lower[i][i] = splat(d.energies[i] + d.ridges[i]) * is_in + (splat(1) - is_in)
    for j in range(d.p):
        lower[j][j] = splat(1) / lower[j][j]
        for i in range(j + 1, d.p):
            factor = lower[i][j] * lower[j][j]
            values[i] = values[i] - factor * values[j]
            for k in range(j + 1, i + 1):
                lower[i][k] = lower[i][k] - factor * lower[k][j]
    for j in range(d.p - 1, -1, -1):
        for i in range(j + 1, d.p):
            values[j] = values[j] - lower[i][j] * values[i]
        values[j] = values[j] * lower[j][j]


cdef inline bint guesses_are_accurate(const Dictionary* d) noexcept nogil:
    """If the whole Gram matrix is well conditioned, a small gradient proves a good fit."""
    cdef vec signs[MOST_GUESSED_ATOMS]
    cdef vec unit[MOST_GUESSED_ATOMS]
    cdef vec column[MOST_GUESSED_ATOMS]
    cdef double trace = 0
    cdef Py_ssize_t i, j
    for j in range(d.p):
        for i in range(d.p):
            signs[i], unit[i] = splat(1), splat(i == j)
        solve_on_signs(d, signs, unit, column)
        trace += fabs((<real*>&column[j])[0])
    return trace <= largest_inverse_trace()


cdef inline void solve_to_bound(
    Guesses* guesses, const Problem* problem, const vec* signs, vec* values
) noexcept nogil:
    """Along the segment of the path that has these signs, find the level that meets the bound."""
    cdef const Dictionary* d = problem.dictionary
    cdef vec correlations[MOST_GUESSED_ATOMS]
    cdef vec pulls[MOST_GUESSED_ATOMS]
    cdef vec slopes[MOST_GUESSED_ATOMS]
    cdef vec l1_offset = splat(0), least_error = load(guesses.energies), rate = splat(0)
    cdef Py_ssize_t j, lane
    for j in range(d.p):
        correlations[j] = load(guesses.correlations[j])
        pulls[j] = signs[j] * splat(problem.vector_weights[j])
    solve_on_signs(d, signs, correlations, values)
    solve_on_signs(d, signs, pulls, slopes)
    for j in range(d.p):
        l1_offset = l1_offset + pulls[j] * values[j]
        least_error = least_error - correlations[j] * values[j]
        rate = rate + pulls[j] * slopes[j]
    for lane in range(LANES):
        if (<real*>&rate)[lane] > 0:
            guesses.levels[lane] = level_at_bound(
                problem.method, guesses.limits[lane], (<real*>&l1_offset)[lane],
                (<real*>&least_error)[lane], (<real*>&rate)[lane],
            )
    for j in range(d.p):
        values[j] = values[j] - load(guesses.levels) * slopes[j]


cdef inline void make_guesses(Guesses* guesses, const Problem* problem) noexcept nogil:
    cdef const Dictionary* d = problem.dictionary
    cdef vec signs[MOST_GUESSED_ATOMS]
    cdef vec targets[MOST_GUESSED_ATOMS]
    cdef vec values[MOST_GUESSED_ATOMS]
    cdef vec pull, limit, sign, changes, zero = splat(0)
    cdef Py_ssize_t i, j, _round
    for j in range(d.p):
        signs[j] = values[j] = zero
    store(guesses.levels, load(guesses.limits) if problem.method == PENALTY else zero)
    for _round in range(d.p + 3):
        changes = zero
        for j in range(d.p):
            pull = targets[j] = load(guesses.correlations[j])
            for i in range(d.p):
                if i != j:
                    pull = pull - splat(d.gram[j * d.padded + i]) * values[i]
            limit = load(guesses.levels) * splat(problem.vector_weights[j])
            sign = where_greater(pull, limit, splat(1), zero)
            sign = where_greater(-limit, pull, splat(0 if problem.positive else -1), sign)
            sign = where_greater(zero, sign * signs[j], zero, sign)  # by way of zero
            changes = larger((sign - signs[j]) * (sign - signs[j]), changes)
            signs[j], targets[j] = sign, targets[j] - sign * limit
        if largest_lane(changes) == 0:
            break
        if problem.method == PENALTY:
            solve_on_signs(d, signs, targets, values)
        else:
            solve_to_bound(guesses, problem, signs, values)
    for j in range(d.p):
        store(guesses.values[j], where_greater(signs[j] * values[j], zero, values[j], zero))


cdef inline void read_guess(
    const Guesses* guesses, Py_ssize_t lane, Py_ssize_t p, double noise, Code* code
) noexcept nogil:
    cdef Py_ssize_t j, size = 0
    for j in range(p):
        code.atoms[size], code.values[size] = <int32_t>j, guesses.values[j][lane]
        size += fabs(guesses.values[j][lane]) > noise
    code.size = size
