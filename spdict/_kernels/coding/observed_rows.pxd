# Coding under a sparse mask, at the cost of the observed entries.
#
# A signal with r observed entries is coded as a signal of length r, in a dictionary that has only
# those rows. That dictionary keeps the scales of the whole one, and its mask shows every row, so
# the solvers work as they do under a dense mask.

from libc.string cimport memcpy

from ..common.arrays cimport Matrix, Sparse, real_type
from ..common.memory cimport Arena, allocate
from ..common.simd cimport real
from .chunk cimport Signals
from .dictionary cimport Dictionary


cdef struct ObservedRows:
    Dictionary dictionary
    Signals signals  # each of its columns is the current signal
    real shown  # the value of every entry of the mask
    char[128] padding  # keeps the states of two threads on different cache lines


cdef inline Py_ssize_t longest_column(const Sparse* signals) noexcept nogil:
    cdef Py_ssize_t i, longest = 1
    for i in range(signals.columns):
        longest = max(longest, signals.starts[i + 1] - signals.starts[i])
    return longest


cdef inline void init_observed_rows(
    ObservedRows* part, const Dictionary* whole, Py_ssize_t most, Arena* arena
) noexcept nogil:
    """Make room for `most` rows. `whole` must be dense, and be prepared for masks."""
    cdef Dictionary* d = &part.dictionary
    d[0] = whole[0]
    d.m = most
    d.atoms = <real*>allocate(arena, most * d.p, sizeof(real))
    d.squared_rows = <real*>allocate(arena, most * d.padded, sizeof(real))
    d.row_pointers = <const real**>allocate(arena, most, sizeof(real*))
    part.signals.values = Matrix(NULL, most, 1, sizeof(real), 0, real_type(), NULL)
    part.signals.mask = Matrix(<char*>&part.shown, most, 1, 0, 0, real_type(), NULL)


cdef inline void select_rows(
    ObservedRows* part, const Dictionary* whole, const Sparse* signals, Py_ssize_t column
) noexcept nogil:
    """Describe one signal. If it has no entries, it gets the first row, which is then hidden."""
    cdef Dictionary* d = &part.dictionary
    cdef Py_ssize_t i, j, row, first = signals.starts[column]
    cdef Py_ssize_t count = signals.starts[column + 1] - first
    cdef real* atoms = <real*>d.atoms
    cdef double inverse
    part.shown = count > 0
    d.m = part.signals.values.rows = part.signals.mask.rows = max(count, 1)
    part.signals.values.data = <char*>(signals.values + first if count else &part.shown)
    for i in range(d.m):
        row = signals.rows[first + i] if count else 0
        d.row_pointers[i] = whole.row_pointers[row]
        memcpy(
            d.squared_rows + i * d.padded, whole.squared_rows + row * d.padded,
            d.padded * sizeof(real),
        )
    for j in range(d.p):  # The rows are now in the cache, unlike the atoms. The scales are exact.
        inverse = 1 / d.scales[j]
        for i in range(d.m):
            atoms[j * d.m + i] = inverse * d.row_pointers[i][j]
