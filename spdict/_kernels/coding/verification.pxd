# The check of a repaired code, in double precision and from the atoms themselves. Its tolerances
# are those of docs/guarantees.md. If a code fails here, the call raises an error.

from libc.float cimport DBL_EPSILON
from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memset

from coding_constants cimport (
    ERROR_BOUND, GRAM_ERROR_EPSILONS, GUARANTEED_ROUNDING, GUARANTEED_TOLERANCE, L1_BOUND,
    L1_BOUND_ANGLE,
)

from .cholesky cimport SIGNAL, Cholesky, correlation, form_residual
from .options cimport LassoOptions
from .problem cimport Code, Problem


cdef inline double norm_of_atom(const Problem* problem, Py_ssize_t atom) noexcept nogil:
    return sqrt(problem.dictionary.energies[atom] + problem.dictionary.ridges[atom])


cdef inline bint verify(
    Cholesky* cholesky, const LassoOptions* options, const Code* code, double lam,
    bint with_bound, const char* eligible, double* values,
) noexcept nogil:
    """Is the code optimal among the `eligible` atoms, with the multiplier `lam`?

    With `with_bound`, the bound in `options` must also be met, unless the path ends before it.
    `values` is scratch with p entries.
    """
    cdef const Problem* problem = cholesky.problem
    cdef const double* weights = problem.weights.values
    cdef double size = problem.norm, l1 = 0, l1_per_noise = 0, slope, magnitude, limit, allowed
    cdef bint is_path_end = True
    cdef Py_ssize_t i, j
    memset(values, 0, problem.dictionary.p * sizeof(double))
    for i in range(code.size):
        j = code.atoms[i]
        values[j] = code.values[i]
        size += norm_of_atom(problem, j) * fabs(values[j])
        l1 += weights[j] * fabs(values[j])
        l1_per_noise += weights[j] / norm_of_atom(problem, j)
    cdef double error = form_residual(cholesky, SIGNAL, code), noise = GUARANTEED_ROUNDING * size
    if options.mode == L1_BOUND:
        noise += L1_BOUND_ANGLE * problem.norm
    for j in range(problem.dictionary.p):
        if not eligible[j]:
            continue
        slope = correlation(cholesky, j) - problem.dictionary.ridges[j] * values[j]
        magnitude = slope if options.positive else fabs(slope)
        limit, allowed = lam * weights[j], noise * norm_of_atom(problem, j)
        is_path_end &= magnitude <= allowed
        slope = magnitude - limit if values[j] == 0 else fabs(slope - copysign(limit, values[j]))
        if (not slope <= GUARANTEED_TOLERANCE * limit + allowed
                or (options.positive and values[j] < 0)):
            return False
    if not with_bound:
        return True
    cdef double surplus = (error if options.mode == ERROR_BOUND else l1) - options.lambda1
    allowed = GUARANTEED_TOLERANCE * options.lambda1
    if options.mode == L1_BOUND:
        # If the l1 norm is below its bound, the objective can fall by at most -surplus * lam.
        return fabs(surplus) <= allowed + GUARANTEED_ROUNDING * size * l1_per_noise or (
            surplus < 0 and (is_path_end or -surplus * lam <= DBL_EPSILON * size * size)
        )
    allowed += noise * (sqrt(max(error, 0.0)) + noise)
    if problem.dictionary.atoms == NULL:  # the error is then a difference of energies
        allowed += GRAM_ERROR_EPSILONS * DBL_EPSILON * size * size
    return fabs(surplus) <= allowed or (l1 == 0 if surplus < 0 else is_path_end)
