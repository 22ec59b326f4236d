"""The processors of this machine, and the limit on the threads of BLAS. Built for any processor.

The limit is compiled because a compiled function that holds the GIL is atomic: no other thread,
fork or Ctrl-C can come between a change of the limit and the record of that change.
"""

import threading

from .scheduler cimport atomic_read, atomic_write

cdef extern from "system.h" nogil:
    int allowed_processors()
    void allow_processors(const int* numbers, int count)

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

    /* threadpoolctl recognises this module by this symbol. */
    Py_EXPORTED_SYMBOL int spdict_thread_pool = 1;
    """
    bint has_avx2()
    bint has_avx512()

cdef enum:
    MAX_BLAS_LIBRARIES = 16  # A process rarely has more than two: NumPy's and SciPy's.
    MAX_PROCESSORS = 8192  # This is the most that Linux supports.

ctypedef int (*GetThreads)() noexcept nogil
ctypedef int (*SetThreads)(Py_ssize_t threads) noexcept nogil

cdef struct Blas:
    GetThreads get_threads  # NULL if `set_threads` returns the previous setting, as MKL's does
    SetThreads set_threads
    bint is_per_thread  # Otherwise one setting applies to the whole process.
    const int* only_if  # If this is not NULL, the setting is left alone while the flag is 0.

cdef Blas libraries[MAX_BLAS_LIBRARIES]
cdef int helper_processors[MAX_PROCESSORS]
cdef Py_ssize_t library_count = 0, helper_processor_count = 0

# The first thread that takes the limit saves the process-wide settings. The last restores them.
cdef int process_settings[MAX_BLAS_LIBRARIES]
cdef int holding_threads = 0
cdef object local = threading.local()


def instruction_sets():
    """Return the instruction sets that this processor runs, with the best one last."""
    return ["baseline"] + ["avx2"] * has_avx2() + ["avx512"] * has_avx512()


def processors():
    """Return the number of processors in the CPU affinity of this thread."""
    return allowed_processors()


def set_helper_processors(numbers):
    """Let the pool's threads run on these processors, whatever affinity they have inherited."""
    for i, number in enumerate(numbers[:MAX_PROCESSORS]):
        helper_processors[i] = number
    atomic_write(&helper_processor_count, min(len(numbers), MAX_PROCESSORS))


def set_blas_libraries(controls):
    """Record the fields of `Blas` for each library. Only the first call has an effect."""
    if library_count == 0:
        for i, (getter, setter, per_thread, flag) in enumerate(controls[:MAX_BLAS_LIBRARIES]):
            libraries[i] = Blas(
                <GetThreads><size_t>getter, <SetThreads><size_t>setter, per_thread,
                <int*><size_t>flag,
            )
        atomic_write(&library_count, min(len(controls), MAX_BLAS_LIBRARIES))


cdef void limit(bint per_thread, int* saved) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(atomic_read(&library_count)):
        if libraries[i].is_per_thread != per_thread:
            continue
        if libraries[i].only_if != NULL and not libraries[i].only_if[0]:
            saved[i] = 0
        elif libraries[i].get_threads == NULL:
            saved[i] = libraries[i].set_threads(1)
        else:
            saved[i] = libraries[i].get_threads()
            if saved[i] > 1:
                libraries[i].set_threads(1)


cdef void restore(bint per_thread, const int* saved) noexcept nogil:
    """Undo `limit`, but keep a setting that another thread has chosen in the meantime."""
    cdef Py_ssize_t i
    for i in range(library_count):
        if libraries[i].is_per_thread == per_thread and (
            libraries[i].get_threads == NULL or (saved[i] > 1 and libraries[i].get_threads() == 1)
        ):
            libraries[i].set_threads(saved[i])


cdef void prepare_helper(int* version) noexcept nogil:
    """Give a thread of the pool its limit and its affinity, unless it has the latest ones."""
    cdef int unused[MAX_BLAS_LIBRARIES]
    cdef Py_ssize_t count = atomic_read(&helper_processor_count)
    cdef int latest = count + atomic_read(&library_count)
    if version[0] != latest:
        version[0] = latest
        limit(True, unused)  # This comes first, because OpenMP may bind a thread that is new to it.
        if count:
            allow_processors(helper_processors, count)


cdef class ThreadState:
    """The limit is in force while `depth`, the number of open contexts, is positive."""

    cdef int depth
    cdef int settings[MAX_BLAS_LIBRARIES]

    cdef void set_depth(self, int depth) noexcept:
        global holding_threads
        if depth > 0 >= self.depth:
            limit(True, self.settings)
            holding_threads += 1
            if holding_threads == 1:
                limit(False, process_settings)
        elif self.depth > 0 >= depth:
            holding_threads -= 1
            if holding_threads == 0:
                restore(False, process_settings)
            restore(True, self.settings)
        self.depth = depth


cdef ThreadState this_thread():
    if not hasattr(local, "state"):
        local.state = ThreadState()
    return local.state


cdef class BlasLimit:
    """A context in which BLAS runs on one thread."""

    cdef ThreadState state

    def __enter__(self):
        self.state = this_thread()
        self.state.set_depth(self.state.depth + 1)

    def __exit__(self, *exception):
        self.state.set_depth(self.state.depth - 1)


cdef class BlasLimitLifted:
    """A context that suspends each `BlasLimit` that this thread has entered."""

    cdef ThreadState state
    cdef int depth

    def __enter__(self):
        self.state = this_thread()
        self.depth = self.state.depth
        self.state.set_depth(0)

    def __exit__(self, *exception):
        self.state.set_depth(self.state.depth + self.depth)


def forget_other_threads():
    """In a forked child, drop the limits of the threads that the child does not have."""
    global holding_threads
    cdef bint is_holding = this_thread().depth > 0
    if holding_threads and not is_holding:
        restore(False, process_settings)
    holding_threads = is_holding
