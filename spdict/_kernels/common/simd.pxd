# The primitives of simd.h. Cython is told that `real` and `vec` are doubles, so that it passes
# arithmetic on them through to C, where each variant has its own types.

cdef extern from "simd.h" nogil:
    ctypedef double real
    ctypedef double vec
    ctypedef void unrolled "__attribute__((always_inline)) void"  # for the return type
    const int LANES
    const int REGISTERS
    const double EPSILON

    vec load(const real* source)
    void store(real* target, vec value)
    vec splat(real value)
    vec bits_and(vec a, vec b)
    vec bits_xor(vec a, vec b)
    void prefetch(const void* address)
    real inverse_sqrt(real a)
    vec in_register(vec a)
    vec interleave(vec a, vec b, int half)
    vec lane_numbers()
    vec where_greater(vec a, vec b, vec yes, vec no)
    vec larger(vec a, vec b)
    real largest_lane(vec a)
    real lane_sum(vec a)


cdef inline Py_ssize_t whole_vectors(Py_ssize_t length) noexcept nogil:
    return (length + LANES - 1) & -LANES


cdef inline Py_ssize_t spread_stride(Py_ssize_t length) noexcept nogil:
    """An odd number of cache lines, which spreads a row of a matrix over all the cache's sets."""
    cdef Py_ssize_t line = 64 // sizeof(real)
    return ((length + line - 1) // line | 1) * line


cdef inline double by_precision(double in_float32, double in_float64) noexcept nogil:
    return in_float32 if sizeof(real) == 4 else in_float64
