# The Cholesky factor of the Gram matrix of a 1-D support.
#
# An atom overlaps only its neighbours in the list, so each row of the matrix, and of its factor, is
# zero before its first such neighbour. Only the rest of the row, its envelope, is stored. The
# overlaps around the end of a circular signal are left out, so the factor is then approximate.

from libc.math cimport sqrt
from libc.stdint cimport int64_t

from convolution_constants cimport CIRCULAR, LEAST_PIVOT, MOST_MEAN_ENVELOPE

from ..common.memory cimport allocate
from ..common.scheduler cimport NO_MEMORY, OK, STOPPED, Status, should_stop
from ..common.simd cimport real
from ..common.vectors cimport axpy, dot
from .bank cimport Bank, overlap
from .tiles cimport Signal, refused


cdef struct Envelope:
    Py_ssize_t count
    Py_ssize_t* starts  # Row i has starts[i + 1] - starts[i] entries to the left of its diagonal.
    real* entries  # NULL if there is no factor
    real* inverse_pivots  # 0 for an atom that depends on earlier ones


cdef inline const real* shown_atom(
    const Signal* signal, int64_t row, real* masked
) noexcept nogil:
    """Return the atom of a row of the code, with zeros at the samples that are not known."""
    cdef const Bank* bank = signal.bank
    cdef const real* atom = bank.packed + row % bank.count * bank.padded_size
    cdef Py_ssize_t i, sample, first = (row // bank.count + signal.axes[1].origin) * bank.channels
    if signal.known == NULL and 0 <= first <= signal.size - bank.size:
        return atom
    for i in range(bank.size):
        sample = (first + i) % signal.size if bank.boundary == CIRCULAR else first + i
        masked[i] = atom[i] * (
            0 <= sample < signal.size and (signal.known == NULL or signal.known[sample] != 0)
        )
    return masked


cdef inline void factor_row(
    Envelope* factor, const Signal* signal, const int64_t* rows, const double* ridges,
    Py_ssize_t i, real* masked,
) noexcept nogil:
    cdef const Bank* bank = signal.bank
    cdef const real* atom = shown_atom(signal, rows[i], masked)
    cdef real* row = factor.entries + factor.starts[i]
    cdef Py_ssize_t j, other, lag, length = factor.starts[i + 1] - factor.starts[i]
    for j in range(length):
        other = i - length + j
        lag = (rows[other] // bank.count - rows[i] // bank.count) * bank.channels
        row[j] = factor.inverse_pivots[other] * (
            overlap(bank, atom, rows[other] % bank.count, lag)
            - dot(row, factor.entries + factor.starts[other + 1] - j, j)
        )
    cdef real diagonal = dot(atom, atom, bank.size) + ridges[rows[i] % bank.count]
    cdef real pivot = diagonal - dot(row, row, length)
    factor.inverse_pivots[i] = 1 / sqrt(pivot) if pivot > LEAST_PIVOT * diagonal else 0


cdef inline Status factorise(
    Envelope* factor, Signal* signal, const int64_t* rows, const double* ridges, Py_ssize_t count
) noexcept nogil:
    """Leave `factor.entries` NULL if the code is so dense that the factor would be too large."""
    cdef const Bank* bank = signal.bank
    cdef Py_ssize_t i, first = 0
    factor.count, factor.entries = count, NULL
    factor.starts = <Py_ssize_t*>allocate(&signal.arena, count + 1, sizeof(Py_ssize_t))
    if refused(signal.owner, &signal.arena) != OK:
        return NO_MEMORY
    factor.starts[0] = 0
    for i in range(count):
        while rows[first] // bank.count <= rows[i] // bank.count - bank.shape[1]:
            first += 1
        factor.starts[i + 1] = factor.starts[i] + i - first
    if factor.starts[count] > MOST_MEAN_ENVELOPE * count:
        return OK
    factor.entries = <real*>allocate(&signal.arena, factor.starts[count], sizeof(real))
    factor.inverse_pivots = <real*>allocate(&signal.arena, count, sizeof(real))
    cdef real* masked = <real*>allocate(&signal.arena, bank.size, sizeof(real))
    if refused(signal.owner, &signal.arena) != OK:
        return NO_MEMORY
    for i in range(count):
        factor_row(factor, signal, rows, ridges, i, masked)
        first = factor.starts[i + 1] - factor.starts[i]
        if should_stop(signal.owner, (first + 1.0) * (first + bank.size)):
            return STOPPED
    return OK


cdef inline void solve_factored(const Envelope* factor, real* x) noexcept nogil:
    """Multiply x in place by the inverse of the matrix."""
    cdef Py_ssize_t i, length
    for i in range(factor.count):
        length = factor.starts[i + 1] - factor.starts[i]
        x[i] -= dot(factor.entries + factor.starts[i], x + i - length, length)
        x[i] *= factor.inverse_pivots[i]
    for i in range(factor.count - 1, -1, -1):
        length = factor.starts[i + 1] - factor.starts[i]
        x[i] *= factor.inverse_pivots[i]
        axpy(x + i - length, -x[i], factor.entries + factor.starts[i], length)
