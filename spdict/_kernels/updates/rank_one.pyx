"""The dictionary update of K-SVD.

Problem: for each atom d in turn, minimise |E - d c^T|^2 over the unit vector d and its coefficients
c, where E is the error matrix of the signals that use d (see error_matrix.pxd).
Method: d is the leading eigenvector of E E^T, which the Lanczos method finds. With a mask or an l1
penalty there is no such closed form, so d and c are minimised in turn.
Invariant: no code gains an atom, and without a mask no update raises the objective.
Reference: Aharon, Elad and Bruckstein, "K-SVD: an algorithm for designing overcomplete dictionaries
for sparse representation", 2006.
"""

cimport numpy as cnp
from libc.math cimport fabs, sin, sqrt
from libc.string cimport memcpy, memset
from updates_constants cimport (
    LEAST_ENERGY, LONGEST_BASIS, MOST_ALTERNATIONS, MOST_RESTARTS, PERTURBATION_SIZE,
    RANK_ONE_TOLERANCE, SPLIT_DIRECTION_TOLERANCE,
)

from ..common.arrays cimport data_of, matrix_of, new_matrix, new_vector, reals, sparse_of
from ..common.blas cimport blas_int, top_eigenvector
from ..common.memory cimport allocate
from ..common.simd cimport real
from ..common.scheduler cimport Scheduler, ThreadPool, raise_failure
from .error_matrix cimport (
    ACCUMULATE, COMMIT, REFIT, ErrorMatrix, choose_atom, keep_residuals_if_small, init_error_matrix,
    pass_over_columns,
)
from ..common.vectors cimport axpy, dot, energy_of, multiply

cnp.import_array()


cdef struct Sweep:
    ErrorMatrix E
    real* basis  # m x LONGEST_BASIS
    real* perturbation  # a fixed unit vector with no structure
    real* candidate


cdef bint normalise(real* vector, Py_ssize_t m) noexcept nogil:
    cdef double energy = energy_of(vector, m)
    if not energy > LEAST_ENERGY:
        return False
    multiply(vector, vector, 1 / sqrt(energy), m)
    return True


cdef double lanczos(Sweep* sweep, real* vector, double tolerance) noexcept nogil:
    """Turn the unit `vector` into the top eigenvector of E @ E.T, and return the eigenvalue."""
    cdef double[LONGEST_BASIS] diagonal, off_diagonal, weights
    cdef double[8 * LONGEST_BASIS] work
    cdef blas_int[6 * LONGEST_BASIS] integer_work
    cdef Py_ssize_t i, _restart, size = 0, m = sweep.E.m
    cdef real* product = sweep.E.product
    cdef double residual, value = 0
    cdef bint converged = False, is_last
    for _restart in range(MOST_RESTARTS):
        memcpy(sweep.basis, vector, m * sizeof(real))
        for size in range(1, LONGEST_BASIS + 1):
            if not pass_over_columns(&sweep.E, REFIT | ACCUMULATE, sweep.basis + (size - 1) * m):
                return 0
            diagonal[size - 1] = dot(product, sweep.basis + (size - 1) * m, m)
            value = max(value, diagonal[size - 1])
            axpy(product, -diagonal[size - 1], sweep.basis + (size - 1) * m, m)
            for i in range(size - 1, -1, -1):
                axpy(product, -dot(product, sweep.basis + i * m, m), sweep.basis + i * m, m)
            off_diagonal[size - 1] = sqrt(energy_of(product, m))
            is_last = size in (m, LONGEST_BASIS) or off_diagonal[size - 1] <= tolerance * value
            # The test of convergence costs as much as a small pass, so it is not made every time.
            if is_last or (size > 3 and size % 2 == 1):
                if not top_eigenvector(size, diagonal, off_diagonal, weights, work, integer_work):
                    return 0
                residual = fabs(off_diagonal[size - 1] * weights[size - 1])
                converged = size == m or residual <= tolerance * value
                if converged or is_last:
                    break
            multiply(sweep.basis + size * m, product, 1 / off_diagonal[size - 1], m)
        memset(vector, 0, m * sizeof(real))
        for i in range(size):
            axpy(vector, weights[i] if weights[0] >= 0 else -weights[i], sweep.basis + i * m, m)
        normalise(vector, m)
        if converged:
            break
    return work[2 * size]


cdef void fit_by_svd(Sweep* sweep, real* atom) noexcept nogil:
    cdef Py_ssize_t m = sweep.E.m
    # The atom alone might be a lesser singular vector, which Lanczos could never leave.
    memcpy(sweep.candidate, atom, m * sizeof(real))
    axpy(sweep.candidate, PERTURBATION_SIZE, sweep.perturbation, m)
    normalise(sweep.candidate, m)
    if lanczos(sweep, sweep.candidate, RANK_ONE_TOLERANCE) > 0:
        memcpy(atom, sweep.candidate, m * sizeof(real))


cdef bint best_atom(const ErrorMatrix* E, const real* atom, real* out) noexcept nogil:
    """Find the best atom for the current coefficients. Return False if it is undetermined."""
    cdef Py_ssize_t r, m = E.m
    cdef double hidden_energy
    memcpy(out, E.product, m * sizeof(real))
    if not E.has_mask:
        return normalise(out, m)
    # Each row is a least-squares problem, with a penalty on its hidden entries. It pulls them
    # towards zero or, with the lasso, whose codes are shrunk already, towards their old values.
    cdef double energy = dot(E.coefficients, E.coefficients, E.count)
    energy += E.inertia * E.inertia_coefficient * E.inertia_coefficient
    for r in range(m):
        hidden_energy = E.hidden_weight * max(energy - E.row_energies[r], 0.0)
        if E.row_energies[r] == 0:
            out[r] = atom[r]
        else:
            out[r] += 0 if E.penalties == NULL else hidden_energy * atom[r]
            out[r] /= E.row_energies[r] + hidden_energy
    return normalise(out, m)


cdef void fit_by_alternation(Sweep* sweep, real* atom, int rounds) noexcept nogil:
    cdef Py_ssize_t m = sweep.E.m
    cdef int action = ACCUMULATE, _round
    cdef double cosine
    for _round in range(rounds):
        if not (pass_over_columns(&sweep.E, action, atom)
                and best_atom(&sweep.E, atom, sweep.candidate)):
            return
        cosine = dot(atom, sweep.candidate, m)
        memcpy(atom, sweep.candidate, m * sizeof(real))
        if action & REFIT and cosine > 1 - RANK_ONE_TOLERANCE:
            return
        action = REFIT | ACCUMULATE


cdef int init_sweep(
    Sweep* sweep, ThreadPool* pool, signals, mask, cnp.ndarray atoms, codes, by_atom
) except -1:
    cdef Py_ssize_t r, m = atoms.shape[0]
    sweep.E.m = m
    if isinstance(signals, cnp.ndarray):
        sweep.E.signals = matrix_of(signals)
    else:
        sweep.E.signals, sweep.E.sparse_signals = matrix_of(None), sparse_of(signals)
    sweep.E.has_mask, sweep.E.mask = mask is not None, NULL
    if isinstance(mask, cnp.ndarray):
        sweep.E.mask = <unsigned char*>data_of(mask, cnp.NPY_BOOL)
    sweep.E.penalties = sweep.E.inertias = NULL
    sweep.E.atoms = reals(atoms)
    sweep.E.codes = sparse_of(codes)
    sweep.E.by_atom = sparse_of(by_atom)
    init_error_matrix(&sweep.E, pool)
    sweep.basis = <real*>allocate(&pool.arena, m * min(m, LONGEST_BASIS), sizeof(real))
    sweep.perturbation = <real*>allocate(&pool.arena, m, sizeof(real))
    sweep.candidate = <real*>allocate(&pool.arena, m, sizeof(real))
    raise_failure(pool)
    for r in range(m):
        sweep.perturbation[r] = sin((r + 1.0) * (r + 1.0))
    normalise(sweep.perturbation, m)
    return 0


def sweep_atoms(
    signals, mask, cnp.ndarray penalties, cnp.ndarray hidden_weights,
    cnp.ndarray atoms, codes, by_atom, cnp.ndarray chosen, bint exact, int threads,
    cnp.ndarray inertias=None,
):
    cdef Sweep sweep
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    cdef Py_ssize_t j, count = len(chosen)
    cdef const cnp.npy_intp* numbers = <cnp.npy_intp*>data_of(chosen, cnp.NPY_INTP)
    cdef const double* weights = <double*>data_of(hidden_weights, cnp.NPY_DOUBLE)
    cdef real* atom
    init_sweep(&sweep, pool, signals, mask, atoms, codes, by_atom)
    sweep.E.penalties = <double*>data_of(penalties, cnp.NPY_DOUBLE)
    sweep.E.inertias = <double*>data_of(inertias, cnp.NPY_DOUBLE)
    keep_residuals_if_small(&sweep.E)
    with nogil:
        for j in numbers[:count]:
            choose_atom(&sweep.E, j, True)
            if sweep.E.count == 0:
                continue
            atom = sweep.E.atoms + j * sweep.E.m
            sweep.E.hidden_weight = 0 if weights == NULL else weights[j]
            if exact and not sweep.E.has_mask and sweep.E.penalties == NULL:
                fit_by_svd(&sweep, atom)
            else:
                fit_by_alternation(&sweep, atom, MOST_ALTERNATIONS if exact else 1)
            if not pass_over_columns(&sweep.E, REFIT | COMMIT, atom):
                break
    raise_failure(pool)


def residual_directions(
    signals, mask, cnp.ndarray atoms, codes, by_atom, cnp.ndarray chosen, int threads
):
    cdef Sweep sweep
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    cdef Py_ssize_t j, m = atoms.shape[0], count = len(chosen)
    cdef const cnp.npy_intp* numbers = <cnp.npy_intp*>data_of(chosen, cnp.NPY_INTP)
    cdef cnp.ndarray directions = new_matrix(m, count), energies = new_vector(count, cnp.NPY_DOUBLE)
    cdef real* direction = reals(directions)
    cdef double* energy = <double*>cnp.PyArray_DATA(energies)
    init_sweep(&sweep, pool, signals, mask, atoms, codes, by_atom)
    with nogil:
        for j in range(count):
            choose_atom(&sweep.E, numbers[j], False)
            memcpy(direction + j * m, sweep.perturbation, m * sizeof(real))
            energy[j] = 0
            if sweep.E.count:
                energy[j] = lanczos(&sweep, direction + j * m, SPLIT_DIRECTION_TOLERANCE)
            energy[j] /= sweep.E.scale * sweep.E.scale
    raise_failure(pool)
    return directions, energies
