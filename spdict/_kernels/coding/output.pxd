# The output of codes. They are converted to the caller's units, sorted by atom, and appended.

from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.string cimport memcpy

from ..common.memory cimport Arena, allocate
from ..common.scheduler cimport NO_MEMORY, OK, OUT_OF_RANGE, Status
from ..common.simd cimport real
from .problem cimport Code


cdef struct Entries:
    Py_ssize_t size
    Py_ssize_t capacity
    int32_t* rows
    real* values


cdef struct Output:
    Arena* arena
    Entries* entries
    Py_ssize_t p
    const double* atom_scales
    double signal_scale
    real* dense  # the next column of the dense codes, or NULL
    int64_t* sizes  # for sparse codes, where the size of the next column goes
    bint tracing  # all points of the path are written, stacked in one long column
    Py_ssize_t points  # written so far, when tracing


cdef inline Py_ssize_t sorted_position(const Code* code, Py_ssize_t i) noexcept nogil:
    """Counting has no branches, so it is faster than sorting for codes of the usual sizes."""
    cdef int32_t atom = code.atoms[i], position = 0
    cdef Py_ssize_t j
    for j in range(code.size):
        position += code.atoms[j] < atom
    return position


cdef inline bint reserve(Output* output, Py_ssize_t count) noexcept nogil:
    """Make room for this many more entries. Return False if there is no memory."""
    cdef Entries* entries = output.entries
    cdef Entries old = entries[0]
    if old.size + count <= old.capacity:
        return True
    entries.capacity = max(2 * (old.size + count), 1024)
    entries.rows = <int32_t*>allocate(output.arena, entries.capacity, sizeof(int32_t))
    entries.values = <real*>allocate(output.arena, entries.capacity, sizeof(real))
    if output.arena.refused:
        return False
    if old.size:
        memcpy(entries.rows, old.rows, old.size * sizeof(int32_t))
        memcpy(entries.values, old.values, old.size * sizeof(real))
    return True


cdef inline Status emit(Output* output, const Code* code) noexcept nogil:
    cdef Entries* entries = output.entries
    cdef Py_ssize_t i, position, first_row = output.points * output.p
    cdef real value
    if first_row + output.p > INT32_MAX:
        output.arena.refused = (first_row + output.p) * sizeof(real)
        return NO_MEMORY
    if not reserve(output, code.size):
        return NO_MEMORY
    for i in range(code.size):
        value = code.values[i] * (output.atom_scales[code.atoms[i]] / output.signal_scale)
        if not isfinite(value):
            return OUT_OF_RANGE
        position = entries.size + sorted_position(code, i)
        entries.rows[position] = <int32_t>(first_row + code.atoms[i])
        entries.values[position] = value
    if output.dense != NULL:
        for i in range(code.size):
            output.dense[entries.rows[i]] = entries.values[i]
        output.dense += output.p
        return OK
    entries.size += code.size
    output.sizes[0] = entries.size if output.tracing else code.size
    output.sizes += not output.tracing
    output.points += output.tracing
    return OK
