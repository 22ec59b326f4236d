# What all solvers of one thread share: the current problem, its code and the output.
# Each solver keeps its own options and scratch memory in a struct of its own.

from coding_constants cimport HARMLESS_SPIKE, LARGEST_PENALTY

from ..common.scheduler cimport Worker
from .cholesky cimport SIGNAL, Cholesky, form_residual, init_cholesky, size_without_spikes
from .dictionary cimport Dictionary
from .output cimport Output
from .problem cimport Code, Problem, init_code


cdef struct Counts:
    Py_ssize_t repairs  # codes that were finished in double precision
    Py_ssize_t fallbacks  # codes that a method with one signal per lane left to the general one
    Py_ssize_t unconverged  # groups on which block coordinate descent ran out of iterations


cdef struct Workspace:
    Worker* worker
    Problem problem
    Code code
    Output output
    Cholesky cholesky  # residuals and least squares in double precision
    Counts counts


cdef inline void init_workspace(
    Workspace* space, const Dictionary* d, Worker* worker
) noexcept nogil:
    space.worker = worker
    space.problem.dictionary = d
    space.output.arena, space.output.p, space.output.atom_scales = &worker.arena, d.p, d.scales
    init_code(&space.code, d.padded, &worker.arena)
    init_cholesky(&space.cholesky, &space.problem, &worker.arena)


cdef inline double scaled_penalty(
    const Workspace* space, double lambda1, double scale
) noexcept nogil:
    """Convert the caller's penalty for a signal that was multiplied by `scale`."""
    return min(lambda1 * scale * space.problem.weights.unit, LARGEST_PENALTY)


cdef inline double exact_error(Workspace* space) noexcept nogil:
    """Form the code's residual in double precision, and return the squared error."""
    return form_residual(&space.cholesky, SIGNAL, &space.code)


cdef inline bint has_spikes(Workspace* space, double error) noexcept nogil:
    """Does the rounding of huge entries, which single atoms explain, spoil the rest of the code?"""
    cdef const Problem* problem = &space.problem
    if not problem.dictionary.has_unit_vectors and problem.observed == NULL:
        return False
    if error * HARMLESS_SPIKE * HARMLESS_SPIKE >= problem.energy:
        return False
    return 0 < HARMLESS_SPIKE * size_without_spikes(&space.cholesky, &space.code) < problem.norm
