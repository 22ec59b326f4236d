# The primitives of int8.h.

from libc.stdint cimport int8_t, int32_t, uint8_t, uint64_t

from .simd cimport real, vec


cdef extern from "int8.h" nogil:
    enum:
        PANEL
        GROUP_BYTES
        INTEGER_LANES

    ctypedef struct Int8Products:
        const uint8_t* panel
        const int8_t* vectors
        const int32_t* sums
        Py_ssize_t groups
        real* out

    bint has_vnni()
    void int8_products(const Int8Products* job, Py_ssize_t count)
    uint64_t greater_bits(vec a, vec b)
    int count_bits "__builtin_popcountll"(uint64_t bits)
    int lowest_bit "__builtin_ctzll"(uint64_t bits)
