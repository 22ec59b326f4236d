# The data of one signal and its code, in the units of the scaled atoms and the scaled signal.
# Throughout this folder, the "energy" of a vector is its squared norm.

from libc.math cimport fabs
from libc.stdint cimport int32_t

from ..common.memory cimport Arena, allocate
from ..common.simd cimport real
from .dictionary cimport Dictionary, Weights


cdef struct Problem:
    const Dictionary* dictionary
    const real* signal  # hidden entries are zero
    const real* observed  # 1 or 0 for each entry; NULL if all are observed
    const real* correlations  # of the atoms with the signal, padded
    const real* energies  # of the atoms on the observed entries, padded
    double energy  # of the signal
    double norm  # of the signal; rounding errors are relative to it
    Py_ssize_t rank  # at most this many atoms are independent
    Weights weights


cdef struct Code:
    Py_ssize_t size
    int32_t* atoms
    double* values


cdef inline void init_code(Code* code, Py_ssize_t capacity, Arena* arena) noexcept nogil:
    code.atoms = <int32_t*>allocate(arena, capacity, sizeof(int32_t))
    code.values = <double*>allocate(arena, capacity, sizeof(double))


cdef inline double l1_norm(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += fabs(values[i])
    return total
