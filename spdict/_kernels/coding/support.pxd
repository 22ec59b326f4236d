# Least squares on a changing set of atoms, in double precision and from the atoms themselves.
# Slower than the active set, but accurate on supports that are too coherent for a Gram matrix.

from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memmove, memset

from ..common.blas cimport rotate_rows, solve_upper
from .dictionary cimport Dictionary, only_entry
from ..common.memory cimport Arena, allocate
from .problem cimport Code, Problem
from ..common.simd cimport real
from ..common.vectors cimport mixed_dot

cdef enum:
    SIGNAL = -1  # in place of an atom, as the target of a fit


cdef struct Support:
    const Problem* problem
    Arena* arena
    Py_ssize_t size
    Py_ssize_t capacity
    int32_t* atoms
    double* values
    double* factor  # upper triangular: factor.T @ factor = G[atoms, atoms] + ridge
    double* residual  # m entries; without the atoms, its correlation with each of them
    double* row  # from `project`: the next column of the factor
    double* fit  # from `project`: the combination of the support that is nearest to the atom
    double* scratch
    char* is_spike  # scratch of m entries


cdef inline void init_support(
    Support* support, const Problem* problem, Arena* arena
) noexcept nogil:
    cdef const Dictionary* d = problem.dictionary
    support.problem = problem
    support.arena = arena
    support.size = 0
    support.capacity = 0
    support.atoms = <int32_t*>allocate(arena, d.p, sizeof(int32_t))
    support.values = <double*>allocate(arena, d.p, sizeof(double))
    support.residual = <double*>allocate(arena, max(d.m, d.p), sizeof(double))
    support.row = <double*>allocate(arena, d.p, sizeof(double))
    support.fit = <double*>allocate(arena, d.p, sizeof(double))
    support.scratch = <double*>allocate(arena, d.p, sizeof(double))
    support.is_spike = <char*>allocate(arena, d.m + 1, 1)


cdef inline double work_of_a_pass(const Support* support) noexcept nogil:
    cdef const Dictionary* d = support.problem.dictionary
    return 4.0 * (d.m + support.size) * (d.p + 4 * support.size) + 2000


cdef inline double form_residual(
    Support* support, Py_ssize_t target, const double* values, Py_ssize_t count
) noexcept nogil:
    """Subtract a combination of the first `count` atoms from the SIGNAL or from an atom.

    Returns the squared norm of the result, with the ridge term of the combination.
    """
    cdef const Problem* problem = support.problem
    cdef const Dictionary* d = problem.dictionary
    cdef bint has_atoms = d.atoms != NULL
    cdef const real* source = d.atoms if has_atoms else d.gram
    cdef Py_ssize_t length = d.m if has_atoms else d.p, stride = d.m if has_atoms else d.padded
    cdef const real* start = problem.signal if has_atoms else problem.correlations
    cdef const real* column
    cdef double* residual = support.residual
    cdef double weight = 1, energy = 0
    cdef Py_ssize_t i, r, atom
    if target != SIGNAL:
        start = source + target * stride
        weight = d.scales[target] if has_atoms else 1
    for r in range(length):
        residual[r] = weight * start[r]
    for i in range(count):
        atom = support.atoms[i]
        column = source + atom * stride
        weight = values[i] * d.scales[atom] if has_atoms else values[i]
        energy += d.ridges[atom] * values[i] * values[i]
        for r in range(length):
            residual[r] -= weight * column[r]
    if not has_atoms:
        energy += problem.energy if target == SIGNAL else start[target]
        for i in range(count):
            energy -= values[i] * (start[support.atoms[i]] + residual[support.atoms[i]])
        return energy
    if problem.observed != NULL:
        for r in range(length):
            residual[r] *= problem.observed[r]
    for r in range(length):
        energy += residual[r] * residual[r]
    return energy


cdef inline double correlation(const Support* support, Py_ssize_t atom) noexcept nogil:
    """Of an atom with the residual last formed."""
    cdef const Dictionary* d = support.problem.dictionary
    if d.atoms == NULL:
        return support.residual[atom]
    return d.scales[atom] * mixed_dot(d.atoms + atom * d.m, support.residual, d.m)


cdef inline void correlate_support(
    const Support* support, const double* values, double* out
) noexcept nogil:
    """The gradient on the support, after form_residual with these values."""
    cdef Py_ssize_t i, atom
    for i in range(support.size):
        atom = support.atoms[i]
        out[i] = correlation(support, atom) - support.problem.dictionary.ridges[atom] * values[i]


cdef inline void solve_gram(const Support* support, double* x) noexcept nogil:
    solve_upper(True, support.size, support.factor, support.capacity, x)
    solve_upper(False, support.size, support.factor, support.capacity, x)


cdef inline double project(Support* support, Py_ssize_t atom) noexcept nogil:
    """Set `row` and `fit`, and return the atom's energy outside the span of the support.

    This is Gram-Schmidt, repeated on the residual where one round would lose the digits.
    """
    cdef Py_ssize_t i, _round, k = support.size
    cdef double ridge = support.problem.dictionary.ridges[atom]
    cdef double energy = form_residual(support, atom, NULL, 0) + ridge, pivot = energy
    for i in range(k):
        support.row[i] = 0
        support.fit[i] = 0
    for _round in range(3):
        correlate_support(support, support.fit, support.scratch)
        solve_upper(True, k, support.factor, support.capacity, support.scratch)
        for i in range(k):
            support.row[i] += support.scratch[i]
            pivot -= support.scratch[i] * support.scratch[i]
        solve_upper(False, k, support.factor, support.capacity, support.scratch)
        for i in range(k):
            support.fit[i] += support.scratch[i]
        if pivot >= 0.01 * energy:
            break
        energy = form_residual(support, atom, support.fit, k) + ridge
        pivot = energy
    return max(pivot, 0.0)


cdef inline double l1_norm(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += fabs(values[i])
    return total


cdef inline double size_without_spikes(
    Support* support, const int32_t* atoms, const double* values, Py_ssize_t count
) noexcept nogil:
    """norm(x) + l1 norm of the code: the size to which the rounding of the input is relative.

    An atom with one entry absorbs that entry of x and its rounding, so both are left out.
    """
    cdef const Problem* problem = support.problem
    cdef double l1 = 0, energy = 0
    cdef Py_ssize_t i, row, spikes = 0, m = problem.dictionary.m
    for i in range(count):
        row = only_entry(problem.dictionary, atoms[i], problem.observed)
        if row < 0:
            l1 += fabs(values[i])
            continue
        if spikes == 0:
            memset(support.is_spike, 0, m)
        support.is_spike[row] = True
        spikes += 1
    if spikes == 0:
        return problem.norm + l1
    for row in range(m):
        energy += 0 if support.is_spike[row] else <double>problem.signal[row] * problem.signal[row]
    return sqrt(energy) + l1


cdef inline bint is_independent(
    const Support* support, Py_ssize_t atom, double pivot, double angle
) noexcept nogil:
    """After `project`: is the atom further than `angle` from the span, and than rounding?"""
    cdef const Problem* problem = support.problem
    cdef double spread = l1_norm(support.fit, support.size)
    spread += sqrt(problem.energies[atom] + problem.dictionary.ridges[atom])
    angle = max(angle, 1e-11 if problem.dictionary.atoms != NULL else 2e-8)
    return support.size < problem.rank and sqrt(pivot) > angle * spread


cdef inline bint append(
    Support* support, Py_ssize_t atom, double pivot, double value
) noexcept nogil:
    """Follows `project`. False if there is no memory."""
    cdef Py_ssize_t i, k = support.size
    cdef Py_ssize_t capacity = min(max(2 * k, 32), support.problem.dictionary.p)
    cdef double* factor
    if k == support.capacity:
        factor = <double*>allocate(support.arena, capacity * capacity, sizeof(double))
        if factor == NULL:
            return False
        for i in range(k):
            memcpy(factor + i * capacity, support.factor + i * k, (i + 1) * sizeof(double))
        support.factor = factor
        support.capacity = capacity
    memcpy(support.factor + k * support.capacity, support.row, k * sizeof(double))
    support.factor[k * support.capacity + k] = sqrt(pivot)
    support.atoms[k] = <int32_t>atom
    support.values[k] = value
    support.size = k + 1
    return True


cdef inline void remove(Support* support, Py_ssize_t position) noexcept nogil:
    cdef Py_ssize_t i, stride = support.capacity
    support.size -= 1
    for i in range(position, support.size):
        support.atoms[i] = support.atoms[i + 1]
        support.values[i] = support.values[i + 1]
        memmove(
            support.factor + i * stride, support.factor + (i + 1) * stride,
            (i + 2) * sizeof(double),
        )
    for i in range(position, support.size):
        rotate_rows(support.factor + i * stride + i, support.size - i, stride)


cdef inline void copy_code(const Support* support, Code* code) noexcept nogil:
    code.size = support.size
    memcpy(code.atoms, support.atoms, support.size * sizeof(int32_t))
    memcpy(code.values, support.values, support.size * sizeof(double))
