# The one file that knows threads: it shares out tasks, carries failures back and honours Ctrl-C.
# Tasks are cut without regard to the number of threads, so that results do not depend on it.

from cpython.pythread cimport PyThread_type_lock

from .memory cimport Arena

cdef extern from * nogil:
    """
    #define atomic_add(target, amount) __atomic_fetch_add(target, amount, __ATOMIC_SEQ_CST)
    #define atomic_read(source) __atomic_load_n(source, __ATOMIC_ACQUIRE)
    #define atomic_write(target, value) __atomic_store_n(target, value, __ATOMIC_RELEASE)
    """
    Py_ssize_t atomic_add(Py_ssize_t* target, Py_ssize_t amount)
    Py_ssize_t atomic_read(Py_ssize_t* source)
    void atomic_write(Py_ssize_t* target, Py_ssize_t value)

cdef enum Status:  # cython_api.pxd makes these values public
    OK = 0
    STOPPED  # by a signal, or by another worker's failure
    NO_MEMORY
    ATOM_NOT_FINITE
    SIGNAL_NOT_FINITE
    OUT_OF_RANGE
    NOT_SOLVED

cdef enum:
    WORK_BETWEEN_POLLS = 40000000  # multiply-adds: some tens of milliseconds at most
    WORK_WORTH_THREADS = 50000
    SPINS_BEFORE_SLEEP = 2000000


cdef struct Worker:
    ThreadPool* pool
    int number
    double work  # done since the last poll
    Py_ssize_t column  # the one being worked on, for messages
    Status status
    Arena arena
    char[128] padding  # keeps what others write on cache lines of its own
    Py_ssize_t next_task  # of its own share
    Py_ssize_t end_task
    char[128] more_padding


cdef struct ThreadPool:
    int size
    Worker* workers
    Arena arena  # memory that the workers share
    void* errors  # a Python list: what a signal handler raised
    PyThread_type_lock pillow  # never released: a timed wait on it is a portable sleep
    Py_ssize_t stop
    char[128] padding
    int sharers
    Py_ssize_t busy


ctypedef Status (*Task)(void* context, Py_ssize_t index, Worker* worker) noexcept nogil


cdef class Scheduler:
    # Owns a pool and all the memory of its arenas, until the function that made it returns.
    cdef ThreadPool pool
    cdef list errors


cdef void handle_signals(ThreadPool* pool) noexcept with gil
cdef bint run(
    ThreadPool* pool, Task task, void* context, Py_ssize_t count, double work_each
) noexcept nogil
cdef int raise_failure(ThreadPool* pool) except -1
cdef int run_or_raise(
    ThreadPool* pool, Task task, void* context, Py_ssize_t count, double work_each
) except -1
cdef int run_once(
    int threads, Task task, void* context, Py_ssize_t count, double work_each
) except -1


cdef inline bint should_stop(Worker* worker, double work) noexcept nogil:
    """Count `work` multiply-adds. Every long loop asks this."""
    worker.work += work
    if worker.work < WORK_BETWEEN_POLLS:
        return False
    if worker.number == 0 and not atomic_read(&worker.pool.stop):
        handle_signals(worker.pool)
    if atomic_read(&worker.pool.stop):
        return True  # and again at once, so that nested loops all end
    worker.work = 0
    return False
