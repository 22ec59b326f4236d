# Reading IEEE half precision, for which C has no portable type.

from libc.stdint cimport int32_t, uint16_t, uint32_t

cdef enum:
    SIGN = 0x8000
    SMALLEST_NORMAL = 0x0400
    INFINITE = 0x7C00  # a larger magnitude is NaN
    EXTRA_DIGITS = 13  # of the significand of a float
    EXTRA_BIAS = 112 << 23  # of the exponent of a float, in its place
    SUBNORMALS_IN_ONE = 1 << 24


cdef struct Half:
    uint16_t bits


cdef union Float:
    float value
    uint32_t bits


cdef inline float widened(Half half) noexcept nogil:
    """Return the exact value. Every case is computed, so that a loop can use vectors."""
    cdef int32_t magnitude = half.bits & (SIGN - 1)
    cdef Float normal, subnormal
    normal.bits = (magnitude << EXTRA_DIGITS) + EXTRA_BIAS
    normal.bits += EXTRA_BIAS if magnitude >= INFINITE else 0  # this gives the largest exponent
    subnormal.value = <float>magnitude / <float>SUBNORMALS_IN_ONE
    normal.bits = subnormal.bits if magnitude < SMALLEST_NORMAL else normal.bits
    normal.bits |= <uint32_t>(half.bits & SIGN) << 16
    return normal.value
