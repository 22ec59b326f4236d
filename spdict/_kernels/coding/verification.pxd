# The check of a code from the descent method, in double precision and from the atoms themselves.
# The tolerances are those of docs/guarantees.md. Nothing can repair a code that fails here.

from libc.float cimport DBL_EPSILON
from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy, memset

from .problem cimport ERROR_BOUND, L1_BOUND, Code, Problem
from ..common.simd cimport by_precision
from .support cimport SIGNAL, Support, correlation, form_residual


cdef inline double norm_of_atom(const Problem* problem, Py_ssize_t atom) noexcept nogil:
    return sqrt(problem.dictionary.energies[atom] + problem.dictionary.ridges[atom])


cdef inline bint verify(
    Support* support, const Problem* goal, const Code* code, double level, bint meets_bound,
    const char* eligible,
) noexcept nogil:
    """Is the code optimal among the `eligible` atoms, with multiplier `level`?

    With `meets_bound`, the bound of `goal` must also hold, unless the path ends before it.
    """
    cdef const double* ridges = goal.dictionary.ridges
    cdef double* values = support.scratch
    cdef double relative = by_precision(1e-2, 1e-6), rounding = by_precision(1e-6, 1e-10)
    cdef double size = goal.norm, l1 = 0, l1_per_noise = 0, slope, pull, limit, allowed
    cdef bint is_path_end = True
    cdef Py_ssize_t i, j
    memset(values, 0, goal.dictionary.p * sizeof(double))
    for i in range(code.size):
        j = code.atoms[i]
        values[j] = code.values[i]
        size += norm_of_atom(goal, j) * fabs(values[j])
        l1 += goal.weights[j] * fabs(values[j])
        l1_per_noise += goal.weights[j] / norm_of_atom(goal, j)
    memcpy(support.atoms, code.atoms, code.size * sizeof(code.atoms[0]))
    cdef double error = form_residual(support, SIGNAL, code.values, code.size)
    cdef double noise = rounding * size + (1e-7 * goal.norm if goal.method == L1_BOUND else 0)
    for j in range(goal.dictionary.p):
        if not eligible[j]:
            continue
        slope, limit = correlation(support, j) - ridges[j] * values[j], level * goal.weights[j]
        pull, allowed = slope if goal.positive else fabs(slope), noise * norm_of_atom(goal, j)
        is_path_end &= pull <= allowed
        slope = pull - limit if values[j] == 0 else fabs(slope - copysign(limit, values[j]))
        if not slope <= relative * limit + allowed or (goal.positive and values[j] < 0):
            return False
    if not meets_bound:
        return True
    cdef double surplus = (error if goal.method == ERROR_BOUND else l1) - goal.lambda1
    allowed = relative * goal.lambda1
    if goal.method == L1_BOUND:
        # Room that is left under the bound could lower the objective by level * room at most.
        return fabs(surplus) <= allowed + rounding * size * l1_per_noise or (
            surplus < 0 and (is_path_end or -surplus * level <= DBL_EPSILON * size * size)
        )
    allowed += noise * (sqrt(max(error, 0.0)) + noise)
    if goal.dictionary.atoms == NULL:  # the error is then a difference of energies
        allowed += 16 * DBL_EPSILON * size * size
    return fabs(surplus) <= allowed or (l1 == 0 if surplus < 0 else is_path_end)
