# Compilers turn max(a, 0) into a branch, which is slow when the sign of `a` is unpredictable.

cdef extern from *:
    """
    #if defined(__x86_64__)
    #include <emmintrin.h>
    #define positive_part(a) _mm_cvtsd_f64(_mm_max_sd(_mm_set_sd(a), _mm_setzero_pd()))
    #else
    #define positive_part(a) __builtin_fmax(a, 0)
    #endif
    """
    double positive_part(double a) nogil  # it is 0 for NaN
