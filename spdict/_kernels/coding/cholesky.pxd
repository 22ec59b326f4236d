# Least squares on a changing set of atoms, by a Cholesky factor in double precision.
#
# The factor is updated by Gram-Schmidt on the atoms themselves, and by Givens rotations when an
# atom leaves. This is slower than active_set.pxd, but it stays accurate on atoms that are too
# coherent for a rounded Gram matrix.

from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memmove, memset

from coding_constants cimport (
    REFINEMENT_ROUNDS, REORTHOGONALISE_BELOW, SMALLEST_ANGLE, SMALLEST_GRAM_ANGLE,
)

from ..common.blas cimport rotate_rows, solve_upper
from ..common.memory cimport Arena, allocate
from ..common.simd cimport real
from ..common.vectors cimport mixed_dot
from .dictionary cimport (
    Dictionary, add_packed_atom, atom_entries, dot_sparse_atom, is_dense, is_sparse, only_entry,
    remaining_scale, separable_atoms, sparse_energy, stored_column,
)
from .kronecker cimport Contraction, dot_column, dot_columns
from .problem cimport Code, Problem, init_code, l1_norm

cdef enum:
    SIGNAL = -1  # stands for the signal where an atom is expected


cdef struct Cholesky:
    const Problem* problem
    Arena* arena
    Code code  # the atoms of the factor, and a coefficient for each
    Py_ssize_t capacity
    double* factor  # upper triangular: factor.T @ factor = G[atoms, atoms] + ridge
    double* residual  # m entries; if only G is known, the residual's correlation with each atom
    double* row  # from `project`: the next column of the factor
    double* fit  # from `project`: the combination of the factor's atoms that is nearest to the atom
    double* scratch
    char* is_spike  # scratch, with m entries
    Contraction contraction  # of the residual, if the dictionary is separable


cdef inline void init_cholesky(
    Cholesky* cholesky, const Problem* problem, Arena* arena
) noexcept nogil:
    cdef const Dictionary* d = problem.dictionary
    cholesky.problem, cholesky.arena, cholesky.capacity = problem, arena, 0
    init_code(&cholesky.code, d.p, arena)
    cholesky.residual = <double*>allocate(arena, max(d.m, d.p), sizeof(double))
    cholesky.row = <double*>allocate(arena, d.p, sizeof(double))
    cholesky.fit = <double*>allocate(arena, d.p, sizeof(double))
    cholesky.scratch = <double*>allocate(arena, d.p, sizeof(double))
    cholesky.is_spike = <char*>allocate(arena, d.m + 1, 1)
    if d.separable != NULL:
        cholesky.contraction.run = <double*>allocate(arena, d.m, sizeof(double))


cdef inline double work_of_a_pass(const Cholesky* cholesky) noexcept nogil:
    """Estimate the multiply-adds of one pass over all atoms, for `should_stop`."""
    cdef const Dictionary* d = cholesky.problem.dictionary
    return 4.0 * (d.m + cholesky.code.size) * (d.p + 4 * cholesky.code.size) + 2000


cdef inline bint has_separable_gram(const Problem* problem) noexcept nogil:
    return problem.dictionary.separable != NULL and problem.observed == NULL


cdef inline double separable_overlap(
    const Dictionary* d, Py_ssize_t atom, Py_ssize_t other
) noexcept nogil:
    """Return G[atom, other], from the factors of the dictionary."""
    cdef double product = dot_columns(separable_atoms(d), atom, other)
    return product * remaining_scale(d, atom) * remaining_scale(d, other)


cdef inline double form_residual(
    Cholesky* cholesky, Py_ssize_t target, const Code* code
) noexcept nogil:
    """Subtract the code's combination of atoms from the SIGNAL or from an atom.

    Return the squared norm of the result, plus the ridge term of the code.
    """
    cdef const Problem* problem = cholesky.problem
    cdef const Dictionary* d = problem.dictionary
    cdef bint has_atoms = d.atoms != NULL
    cdef Py_ssize_t i, r, atom, length = d.m if has_atoms else d.p
    cdef const real* start = problem.signal if has_atoms else problem.correlations
    cdef const real* column
    cdef const double* values = code.values
    cdef double* residual = cholesky.residual
    cdef double weight = 1, energy = 0
    cholesky.contraction.first = -1
    if target != SIGNAL and not is_dense(d):
        memset(residual, 0, length * sizeof(double))
        add_packed_atom(d, target, 1, residual)
    else:
        if target != SIGNAL:
            start = atom_entries(d, target) if has_atoms else stored_column(d, target)
            weight = d.scales[target] if has_atoms else 1
        for r in range(length):
            residual[r] = weight * start[r]
    for i in range(code.size):
        atom = code.atoms[i]
        energy += d.ridges[atom] * values[i] * values[i]
        if not is_dense(d):
            add_packed_atom(d, atom, -values[i], residual)
            continue
        column = atom_entries(d, atom) if has_atoms else stored_column(d, atom)
        weight = values[i] * d.scales[atom] if has_atoms else values[i]
        for r in range(length):
            residual[r] -= weight * column[r]
    if not has_atoms:
        energy += problem.energy if target == SIGNAL else start[target]
        for i in range(code.size):
            energy -= values[i] * (start[code.atoms[i]] + residual[code.atoms[i]])
        return energy
    if problem.observed != NULL:
        for r in range(length):
            residual[r] *= problem.observed[r]
    for r in range(length):
        energy += residual[r] * residual[r]
    return energy


cdef inline double atom_energy(Cholesky* cholesky, Py_ssize_t atom) noexcept nogil:
    """Make an atom the residual, and return its energy on the observed entries."""
    cdef Code empty = Code(0, NULL, NULL)
    return form_residual(cholesky, atom, &empty)


cdef inline double energy_alone(Cholesky* cholesky, Py_ssize_t atom) noexcept nogil:
    """Return `atom_energy` for a caller that needs no residual, which has m entries."""
    cdef const Problem* problem = cholesky.problem
    if is_sparse(problem.dictionary):
        return sparse_energy(problem.dictionary, problem.observed, atom)
    if has_separable_gram(problem):
        return separable_overlap(problem.dictionary, atom, atom)
    return atom_energy(cholesky, atom)


cdef inline double form_projection_residual(Cholesky* cholesky, Py_ssize_t atom) noexcept nogil:
    """Make the atom minus `fit` the residual, and return its energy."""
    cdef Code fit = Code(cholesky.code.size, cholesky.code.atoms, cholesky.fit)
    return form_residual(cholesky, atom, &fit)


cdef inline double correlation(const Cholesky* cholesky, Py_ssize_t atom) noexcept nogil:
    """Return the correlation of an atom with the residual that was formed last."""
    cdef const Dictionary* d = cholesky.problem.dictionary
    if d.atoms == NULL:
        return cholesky.residual[atom]
    if is_sparse(d):
        return d.scales[atom] * dot_sparse_atom(d, atom, cholesky.residual)
    if d.separable != NULL:
        return remaining_scale(d, atom) * dot_column(
            separable_atoms(d), atom, cholesky.residual, <Contraction*>&cholesky.contraction
        )
    return d.scales[atom] * mixed_dot(atom_entries(d, atom), cholesky.residual, d.m)


cdef inline void correlate_support(
    const Cholesky* cholesky, const double* values, double* out
) noexcept nogil:
    """Write the gradient on the factor's atoms. Call `form_residual` with these values first."""
    cdef Py_ssize_t i, atom
    for i in range(cholesky.code.size):
        atom = cholesky.code.atoms[i]
        out[i] = correlation(cholesky, atom) - cholesky.problem.dictionary.ridges[atom] * values[i]


cdef inline void solve_gram(const Cholesky* cholesky, double* x) noexcept nogil:
    solve_upper(True, cholesky.code.size, cholesky.factor, cholesky.capacity, x)
    solve_upper(False, cholesky.code.size, cholesky.factor, cholesky.capacity, x)


cdef inline void refine_least_squares(Cholesky* cholesky) noexcept nogil:
    """Take one Newton step from the factor's code towards the least-squares fit of the signal."""
    cdef Py_ssize_t i
    form_residual(cholesky, SIGNAL, &cholesky.code)
    correlate_support(cholesky, cholesky.code.values, cholesky.scratch)
    solve_gram(cholesky, cholesky.scratch)
    for i in range(cholesky.code.size):
        cholesky.code.values[i] += cholesky.scratch[i]


cdef inline double project(Cholesky* cholesky, Py_ssize_t atom) noexcept nogil:
    """Set `row` and `fit`, and return the atom's energy outside the span of the factor's atoms.

    This is Gram-Schmidt, repeated on the residual if one round would lose too many digits.
    """
    cdef const Problem* problem = cholesky.problem
    cdef Py_ssize_t i, done, k = cholesky.code.size
    cdef double ridge = problem.dictionary.ridges[atom]
    cdef bint has_gram = has_separable_gram(problem)  # then the first round needs no residual
    cdef double energy = energy_alone(cholesky, atom) if has_gram else atom_energy(cholesky, atom)
    energy += ridge
    cdef double pivot = energy
    for i in range(k):
        cholesky.row[i] = 0
        cholesky.fit[i] = 0
    for done in range(REFINEMENT_ROUNDS):
        if done == 0 and has_gram:
            for i in range(k):
                cholesky.scratch[i] = separable_overlap(
                    problem.dictionary, atom, cholesky.code.atoms[i]
                )
        else:
            correlate_support(cholesky, cholesky.fit, cholesky.scratch)
        solve_upper(True, k, cholesky.factor, cholesky.capacity, cholesky.scratch)
        for i in range(k):
            cholesky.row[i] += cholesky.scratch[i]
            pivot -= cholesky.scratch[i] * cholesky.scratch[i]
        solve_upper(False, k, cholesky.factor, cholesky.capacity, cholesky.scratch)
        for i in range(k):
            cholesky.fit[i] += cholesky.scratch[i]
        if pivot >= REORTHOGONALISE_BELOW * energy:
            break
        energy = form_projection_residual(cholesky, atom) + ridge
        pivot = energy
    return max(pivot, 0.0)


cdef inline double size_without_spikes(Cholesky* cholesky, const Code* code) noexcept nogil:
    """Return norm(x) plus the l1 norm of the code. The input's rounding is proportional to it.

    An atom with one non-zero entry absorbs that entry of x and its rounding, so both are left out.
    """
    cdef const Problem* problem = cholesky.problem
    cdef double l1 = 0, energy = 0
    cdef Py_ssize_t i, row, spikes = 0, m = problem.dictionary.m
    for i in range(code.size):
        row = only_entry(problem.dictionary, code.atoms[i], problem.observed)
        if row < 0:
            l1 += fabs(code.values[i])
            continue
        if spikes == 0:
            memset(cholesky.is_spike, 0, m)
        cholesky.is_spike[row] = True
        spikes += 1
    if spikes == 0:
        return problem.norm + l1
    for row in range(m):
        if not cholesky.is_spike[row]:
            energy += <double>problem.signal[row] * problem.signal[row]
    return sqrt(energy) + l1


cdef inline bint is_independent(
    const Cholesky* cholesky, Py_ssize_t atom, double pivot, double angle
) noexcept nogil:
    """Does the atom's angle to the span exceed `angle` and the rounding? Call `project` first."""
    cdef const Problem* problem = cholesky.problem
    cdef double spread = l1_norm(cholesky.fit, cholesky.code.size)
    spread += sqrt(problem.energies[atom] + problem.dictionary.ridges[atom])
    angle = max(angle, SMALLEST_ANGLE if problem.dictionary.atoms != NULL else SMALLEST_GRAM_ANGLE)
    return cholesky.code.size < problem.rank and sqrt(pivot) > angle * spread


cdef inline bint append(
    Cholesky* cholesky, Py_ssize_t atom, double pivot, double value
) noexcept nogil:
    """Add an atom. Call `project` first. Return False if there is no memory."""
    cdef Py_ssize_t i, k = cholesky.code.size
    cdef Py_ssize_t capacity = min(max(2 * k, 32), cholesky.problem.dictionary.p)
    cdef double* factor
    if k == cholesky.capacity:
        factor = <double*>allocate(cholesky.arena, capacity * capacity, sizeof(double))
        if factor == NULL:
            return False
        for i in range(k):
            memcpy(factor + i * capacity, cholesky.factor + i * k, (i + 1) * sizeof(double))
        cholesky.factor = factor
        cholesky.capacity = capacity
    memcpy(cholesky.factor + k * cholesky.capacity, cholesky.row, k * sizeof(double))
    cholesky.factor[k * cholesky.capacity + k] = sqrt(pivot)
    cholesky.code.atoms[k] = <int32_t>atom
    cholesky.code.values[k] = value
    cholesky.code.size = k + 1
    return True


cdef inline void remove(Cholesky* cholesky, Py_ssize_t position) noexcept nogil:
    cdef Py_ssize_t i, stride = cholesky.capacity
    cholesky.code.size -= 1
    for i in range(position, cholesky.code.size):
        cholesky.code.atoms[i] = cholesky.code.atoms[i + 1]
        cholesky.code.values[i] = cholesky.code.values[i + 1]
        memmove(
            cholesky.factor + i * stride, cholesky.factor + (i + 1) * stride,
            (i + 2) * sizeof(double),
        )
    for i in range(position, cholesky.code.size):
        rotate_rows(cholesky.factor + i * stride + i, cholesky.code.size - i, stride)


cdef inline void copy_code(const Cholesky* cholesky, Code* code) noexcept nogil:
    code.size = cholesky.code.size
    memcpy(code.atoms, cholesky.code.atoms, cholesky.code.size * sizeof(int32_t))
    memcpy(code.values, cholesky.code.values, cholesky.code.size * sizeof(double))
