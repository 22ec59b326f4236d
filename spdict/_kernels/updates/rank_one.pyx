"""The atom sweep of K-SVD: a rank-one fit to the residual of each atom's users."""

cimport numpy as cnp
from libc.math cimport fabs, sin, sqrt
from libc.string cimport memcpy, memset

from ..common.arrays cimport data_of, new_matrix, new_vector, reals, sparse_of
from ..common.blas cimport blas_int, top_eigenvector
from ..common.memory cimport allocate
from ..common.simd cimport by_precision, real
from ..common.scheduler cimport Scheduler, ThreadPool, raise_failure
from .users cimport (
    ACCUMULATE, COMMIT, REFIT, Users, choose_atom, keep_residuals_if_small, init_users,
    pass_over_users,
)
from ..common.vectors cimport axpy, dot, energy_of, multiply

cnp.import_array()

cdef enum:
    LONGEST_BASIS = 48
    MOST_RESTARTS = 20
    MOST_ALTERNATIONS = 30


cdef struct Sweep:
    Users users
    real* basis  # m x LONGEST_BASIS
    real* jitter  # a fixed unit vector with no structure
    real* candidate


cdef bint normalise(real* vector, Py_ssize_t m) noexcept nogil:
    cdef double energy = energy_of(vector, m)
    if not energy > 1e-60:
        return False
    multiply(vector, vector, 1 / sqrt(energy), m)
    return True


cdef double lanczos(Sweep* sweep, real* vector, double tolerance) noexcept nogil:
    """Turn the unit `vector` into the top eigenvector of E @ E.T, and return the eigenvalue."""
    cdef double[LONGEST_BASIS] diagonal, beside, weights
    cdef double[8 * LONGEST_BASIS] work
    cdef blas_int[6 * LONGEST_BASIS] integer_work
    cdef Py_ssize_t i, _restart, size = 0, m = sweep.users.m
    cdef real* image = sweep.users.image
    cdef double residual, value = 0
    cdef bint converged = False, is_last
    for _restart in range(MOST_RESTARTS):
        memcpy(sweep.basis, vector, m * sizeof(real))
        for size in range(1, LONGEST_BASIS + 1):
            if not pass_over_users(&sweep.users, REFIT | ACCUMULATE, sweep.basis + (size - 1) * m):
                return 0
            diagonal[size - 1] = dot(image, sweep.basis + (size - 1) * m, m)
            value = max(value, diagonal[size - 1])
            axpy(image, -diagonal[size - 1], sweep.basis + (size - 1) * m, m)
            for i in range(size - 1, -1, -1):
                axpy(image, -dot(image, sweep.basis + i * m, m), sweep.basis + i * m, m)
            beside[size - 1] = sqrt(energy_of(image, m))
            is_last = size in (m, LONGEST_BASIS) or beside[size - 1] <= tolerance * value
            if is_last or (size > 3 and size % 2 == 1):
                if not top_eigenvector(size, diagonal, beside, weights, work, integer_work):
                    return 0
                residual = fabs(beside[size - 1] * weights[size - 1])
                converged = size == m or residual <= tolerance * value
                if converged or is_last:
                    break
            multiply(sweep.basis + size * m, image, 1 / beside[size - 1], m)
        memset(vector, 0, m * sizeof(real))
        for i in range(size):
            axpy(vector, weights[i] if weights[0] >= 0 else -weights[i], sweep.basis + i * m, m)
        normalise(vector, m)
        if converged:
            break
    return work[2 * size]


cdef void fit_by_svd(Sweep* sweep, real* atom) noexcept nogil:
    cdef Py_ssize_t m = sweep.users.m
    # The atom alone might be a lesser singular vector, which Lanczos could never leave.
    memcpy(sweep.candidate, atom, m * sizeof(real))
    axpy(sweep.candidate, 1e-2, sweep.jitter, m)
    normalise(sweep.candidate, m)
    if lanczos(sweep, sweep.candidate, by_precision(1e-6, 1e-9)) > 0:
        memcpy(atom, sweep.candidate, m * sizeof(real))


cdef bint best_atom(const Users* users, const real* atom, real* out) noexcept nogil:
    """For the accumulated coefficients. False if they leave it undetermined."""
    cdef Py_ssize_t r, m = users.m
    cdef double held
    memcpy(out, users.image, m * sizeof(real))
    if users.mask == NULL:
        return normalise(out, m)
    # Each row is a least-squares problem, with a penalty on its hidden entries. It pulls them
    # towards zero or, with the lasso, whose codes are shrunk already, towards their old values.
    cdef double energy = dot(users.coefficients, users.coefficients, users.count)
    for r in range(m):
        held = users.hidden_weight * max(energy - users.row_energies[r], 0.0)
        if users.row_energies[r] == 0:
            out[r] = atom[r]
        else:
            out[r] += 0 if users.penalties == NULL else held * atom[r]
            out[r] /= users.row_energies[r] + held
    return normalise(out, m)


cdef void fit_by_alternation(Sweep* sweep, real* atom, int rounds) noexcept nogil:
    cdef Py_ssize_t m = sweep.users.m
    cdef int action = ACCUMULATE, _round
    cdef double cosine
    for _round in range(rounds):
        if not (pass_over_users(&sweep.users, action, atom)
                and best_atom(&sweep.users, atom, sweep.candidate)):
            return
        cosine = dot(atom, sweep.candidate, m)
        memcpy(atom, sweep.candidate, m * sizeof(real))
        if action & REFIT and cosine > 1 - by_precision(1e-6, 1e-9):
            return
        action = REFIT | ACCUMULATE


cdef int init_sweep(
    Sweep* sweep, ThreadPool* pool, cnp.ndarray signals, cnp.ndarray mask, cnp.ndarray atoms, codes,
    by_atom,
) except -1:
    cdef Py_ssize_t r, m = atoms.shape[0]
    sweep.users.m = m
    sweep.users.signals = reals(signals)
    sweep.users.mask = <unsigned char*>data_of(mask, cnp.NPY_BOOL)
    sweep.users.penalties = NULL
    sweep.users.atoms = reals(atoms)
    sweep.users.codes = sparse_of(codes)
    sweep.users.by_atom = sparse_of(by_atom)
    init_users(&sweep.users, pool)
    sweep.basis = <real*>allocate(&pool.arena, m * min(m, LONGEST_BASIS), sizeof(real))
    sweep.jitter = <real*>allocate(&pool.arena, m, sizeof(real))
    sweep.candidate = <real*>allocate(&pool.arena, m, sizeof(real))
    raise_failure(pool)
    for r in range(m):
        sweep.jitter[r] = sin((r + 1.0) * (r + 1.0))
    normalise(sweep.jitter, m)
    return 0


def sweep_atoms(
    cnp.ndarray signals, cnp.ndarray mask, cnp.ndarray penalties, cnp.ndarray hidden_weights,
    cnp.ndarray atoms, codes, by_atom, cnp.ndarray chosen, bint exact, int threads,
):
    cdef Sweep sweep
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    cdef Py_ssize_t j, count = len(chosen)
    cdef const cnp.npy_intp* numbers = <cnp.npy_intp*>data_of(chosen, cnp.NPY_INTP)
    cdef const double* weights = <double*>data_of(hidden_weights, cnp.NPY_DOUBLE)
    cdef real* atom
    init_sweep(&sweep, pool, signals, mask, atoms, codes, by_atom)
    sweep.users.penalties = <double*>data_of(penalties, cnp.NPY_DOUBLE)
    keep_residuals_if_small(&sweep.users)
    with nogil:
        for j in numbers[:count]:
            choose_atom(&sweep.users, j, True)
            if sweep.users.count == 0:
                continue
            atom = sweep.users.atoms + j * sweep.users.m
            sweep.users.hidden_weight = 0 if weights == NULL else weights[j]
            if exact and sweep.users.mask == NULL and sweep.users.penalties == NULL:
                fit_by_svd(&sweep, atom)
            else:
                fit_by_alternation(&sweep, atom, MOST_ALTERNATIONS if exact else 1)
            if not pass_over_users(&sweep.users, REFIT | COMMIT, atom):
                break
    raise_failure(pool)


def residual_directions(
    cnp.ndarray signals, cnp.ndarray mask, cnp.ndarray atoms, codes, by_atom,
    cnp.ndarray chosen, int threads,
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
            choose_atom(&sweep.users, numbers[j], False)
            memcpy(direction + j * m, sweep.jitter, m * sizeof(real))
            energy[j] = lanczos(&sweep, direction + j * m, 1e-2) if sweep.users.count else 0
            energy[j] /= sweep.users.scale * sweep.users.scale
    raise_failure(pool)
    return directions, energies
