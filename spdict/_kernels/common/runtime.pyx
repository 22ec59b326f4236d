"""What the processor and the OpenMP runtime offer. Built once, for any processor."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #define has(feature) __builtin_cpu_supports(feature)
    #define has_avx2() (has("avx2") && has("fma"))
    #define has_avx512() (has("avx512f") && has("avx512dq") && has("avx512vl") && has("avx512bw"))
    #else
    #define has_avx2() 0
    #define has_avx512() 0
    #endif

    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #define pause_openmp() omp_pause_resource_all(omp_pause_soft)
    #else
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #define omp_get_num_procs() 1
    #define pause_openmp() ((void)0)
    #endif
    """
    const bint HAS_OPENMP
    bint has_avx2()
    bint has_avx512()
    int omp_get_max_threads()
    int omp_get_num_procs()
    void pause_openmp()


def instruction_sets():
    """Those that this processor runs, best last."""
    return ["baseline"] + ["avx2"] * has_avx2() + ["avx512"] * has_avx512()


def has_openmp():
    return HAS_OPENMP


def thread_limit():
    return omp_get_max_threads()


def processors():
    return omp_get_num_procs()


def release_threads():
    pause_openmp()
