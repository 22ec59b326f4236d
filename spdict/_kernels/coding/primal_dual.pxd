# The lasso on a few atoms, by a primal-dual active-set method, with one signal per vector lane.
#
# With so few atoms, LARS would spend its time waiting for the result of one short vector. This
# method solves the optimality conditions for a fixed set of signs, corrects the signs, and repeats.
# It may cycle or meet a singular system, so each code is checked, and LARS solves those that fail.
#
# Hintermüller, Ito and Kunisch, "The primal-dual active set strategy as a semismooth Newton
# method", SIAM Journal on Optimization, 2002.

from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t

from coding_constants cimport (
    L1_BOUND, LARGEST_INVERSE_TRACE, LARS_NOISE_EPSILONS, PENALTY, LassoMode,
)

from ..common.simd cimport (
    EPSILON, LANES, larger, largest_lane, load, real, splat, store, unrolled, vec, where_greater,
)
from .dictionary cimport Dictionary
from .options cimport LassoOptions
from .problem cimport Code, Problem

cdef enum:
    MOST_ATOMS = 8  # with more atoms, LARS is faster
    MOST_ATOMS_UNDER_BOUND = 6  # a bound needs two solves per round
    SPARE_ROUNDS = 3  # in addition to one round per atom


cdef struct PrimalDual:
    # The last index is the lane.
    real limits[16]  # lambda1
    real lambdas[16]  # the penalty, or the multiplier of the bound
    real energies[16]
    real correlations[MOST_ATOMS][16]
    real values[MOST_ATOMS][16]


cdef inline unrolled solve_on_signs(
    const Dictionary* d, Py_ssize_t p, const vec* signs, vec[MOST_ATOMS]* sides, int count
) noexcept nogil:
    """Replace `count` right sides by the solutions, by Gaussian elimination.

    The matrix is the Gram matrix, with a row of the identity for each atom whose sign is 0.
    """
    cdef vec lower[MOST_ATOMS][MOST_ATOMS]
    cdef vec is_in, factor
    cdef Py_ssize_t i, j, k
    cdef int s
    for i in range(p):
        is_in = signs[i] * signs[i]
        for s in range(count):
            sides[s][i] = is_in * sides[s][i]
        for j in range(i):
            lower[i][j] = is_in * (signs[j] * signs[j]) * splat(d.gram[i * d.padded + j])
        lower[i][i] = splat(d.energies[i] + d.ridges[i]) * is_in + (splat(1) - is_in)
    for j in range(p):
        lower[j][j] = splat(1) / lower[j][j]
        for i in range(j + 1, p):
            factor = lower[i][j] * lower[j][j]
            for s in range(count):
                sides[s][i] = sides[s][i] - factor * sides[s][j]
            for k in range(j + 1, i + 1):
                lower[i][k] = lower[i][k] - factor * lower[k][j]
    for j in range(p - 1, -1, -1):
        for s in range(count):
            for i in range(j + 1, p):
                sides[s][j] = sides[s][j] - lower[i][j] * sides[s][i]
            sides[s][j] = sides[s][j] * lower[j][j]


cdef inline bint is_well_conditioned(const Dictionary* d) noexcept nogil:
    """If the whole Gram matrix is well conditioned, a small gradient proves a good fit."""
    cdef vec signs[MOST_ATOMS]
    cdef vec column[MOST_ATOMS]
    cdef double trace = 0
    cdef Py_ssize_t i, j
    for j in range(d.p):
        for i in range(d.p):
            signs[i], column[i] = splat(1), splat(i == j)
        solve_on_signs(d, d.p, signs, &column, 1)
        trace += fabs((<real*>&column[j])[0])
    return trace <= LARGEST_INVERSE_TRACE


cdef inline bint primal_dual_applies(
    const Dictionary* d, Py_ssize_t signal_length, LassoMode mode
) noexcept nogil:
    cdef Py_ssize_t most = MOST_ATOMS if mode == PENALTY else MOST_ATOMS_UNDER_BOUND
    return (
        d.p <= min(most, signal_length) and d.gram != NULL and d.copied_columns == NULL
        and (sizeof(real) == 8 or is_well_conditioned(d))
    )


cdef inline unrolled solve_to_bound(
    PrimalDual* lanes, const Problem* problem, Py_ssize_t p, LassoMode mode, const vec* signs,
    vec* values,
) noexcept nogil:
    """Along the segment of the path that has these signs, find the lambda that meets the bound."""
    cdef const Dictionary* d = problem.dictionary
    cdef vec subgradient[MOST_ATOMS]
    cdef vec segment[2][MOST_ATOMS]  # the code is segment[0] - lambda * segment[1]
    cdef vec lambdas, bounds = load(lanes.limits)
    cdef vec l1_offset = splat(0), least_error = load(lanes.energies), rate = splat(0)
    cdef Py_ssize_t j, lane
    for j in range(p):
        segment[0][j] = load(lanes.correlations[j])
        segment[1][j] = subgradient[j] = signs[j] * splat(problem.weights.padded[j])
    solve_on_signs(d, p, signs, segment, 2)
    for j in range(p):
        l1_offset = l1_offset + subgradient[j] * segment[0][j]
        least_error = least_error - load(lanes.correlations[j]) * segment[0][j]
        rate = rate + subgradient[j] * segment[1][j]
    lambdas = l1_offset - bounds if mode == L1_BOUND else bounds - least_error
    lambdas = larger(lambdas, splat(0)) / rate
    for lane in range(0 if mode == L1_BOUND else LANES):
        (<real*>&lambdas)[lane] = sqrt((<real*>&lambdas)[lane])
    store(lanes.lambdas, where_greater(rate, splat(0), lambdas, load(lanes.lambdas)))
    for j in range(p):
        values[j] = segment[0][j] - load(lanes.lambdas) * segment[1][j]


cdef inline unrolled find_signs(
    PrimalDual* lanes, const Problem* problem, Py_ssize_t p, const LassoOptions* options
) noexcept nogil:
    cdef const Dictionary* d = problem.dictionary
    cdef vec signs[MOST_ATOMS]
    cdef vec targets[MOST_ATOMS]
    cdef vec values[MOST_ATOMS]
    cdef vec correlation, limit, sign, changes, zero = splat(0)
    cdef Py_ssize_t i, j, _round
    for j in range(p):
        signs[j] = values[j] = zero
    store(lanes.lambdas, load(lanes.limits) if options.mode == PENALTY else zero)
    for _round in range(p + SPARE_ROUNDS):
        changes = zero
        for j in range(p):
            correlation = targets[j] = load(lanes.correlations[j])
            for i in range(p):
                if i != j:
                    correlation = correlation - splat(d.gram[j * d.padded + i]) * values[i]
            limit = load(lanes.lambdas) * splat(problem.weights.padded[j])
            sign = where_greater(correlation, limit, splat(1), zero)
            sign = where_greater(-limit, correlation, splat(0 if options.positive else -1), sign)
            sign = where_greater(zero, sign * signs[j], zero, sign)  # a sign flips through zero
            changes = larger((sign - signs[j]) * (sign - signs[j]), changes)
            signs[j], targets[j] = sign, targets[j] - sign * limit
        if largest_lane(changes) == 0:
            break
        if options.mode == PENALTY:
            solve_on_signs(d, p, signs, &targets, 1)
            for j in range(p):
                values[j] = targets[j]
        else:
            solve_to_bound(lanes, problem, p, options.mode, signs, values)
    for j in range(p):
        store(lanes.values[j], where_greater(signs[j] * values[j], zero, values[j], zero))


cdef inline void solve_lanes(
    PrimalDual* lanes, const Problem* problem, const LassoOptions* options
) noexcept nogil:
    """With a constant number of atoms, the smallest systems stay in registers."""
    if problem.dictionary.p == 2:
        find_signs(lanes, problem, 2, options)
    elif problem.dictionary.p == 3:
        find_signs(lanes, problem, 3, options)
    elif problem.dictionary.p == 4:
        find_signs(lanes, problem, 4, options)
    else:
        find_signs(lanes, problem, problem.dictionary.p, options)


cdef inline void read_lane(
    const PrimalDual* lanes, Py_ssize_t lane, const Problem* problem, Code* code
) noexcept nogil:
    cdef double noise = LARS_NOISE_EPSILONS * EPSILON * problem.norm
    cdef Py_ssize_t j, size = 0
    for j in range(problem.dictionary.p):
        code.atoms[size], code.values[size] = <int32_t>j, lanes.values[j][lane]
        size += fabs(lanes.values[j][lane]) > noise
    code.size = size
