# The interface to the threads. It distributes tasks, reports failures and honours Ctrl-C.
# Work is divided into tasks without regard to the number of threads, so that results do not
# depend on that number.

from .memory cimport Arena

cdef extern from * nogil:
    """
    #define atomic_add(target, amount) __atomic_fetch_add(target, amount, __ATOMIC_SEQ_CST)
    #define atomic_read(source) __atomic_load_n(source, __ATOMIC_SEQ_CST)
    #define atomic_write(target, value) __atomic_store_n(target, value, __ATOMIC_SEQ_CST)
    #define compare_and_swap(target, old, value) __sync_bool_compare_and_swap(target, old, value)
    """
    Py_ssize_t atomic_add(Py_ssize_t* target, Py_ssize_t amount)
    Py_ssize_t atomic_read(Py_ssize_t* source)
    void atomic_write(Py_ssize_t* target, Py_ssize_t value)
    bint compare_and_swap(Py_ssize_t* target, Py_ssize_t old, Py_ssize_t value)

cdef enum Status:  # cython_api.pxd makes these values public.
    OK = 0
    STOPPED  # by a signal, or by another worker's failure
    NO_MEMORY
    ATOM_NOT_FINITE
    SIGNAL_NOT_FINITE
    OUT_OF_RANGE
    NOT_SOLVED

cdef enum:
    WORK_BETWEEN_POLLS = 40000000  # These multiply-adds take some tens of milliseconds at most.


cdef struct Worker:
    # The state of one thread during one call. Worker 0 is the calling thread.
    ThreadPool* pool
    int number
    double work  # multiply-adds since the last poll
    Py_ssize_t column  # the column in progress, for error messages
    Status status
    Arena arena
    char[128] padding  # This keeps what other threads write on cache lines of its own.
    Py_ssize_t next_task  # The tasks from here to `end_task` remain of this worker's part.
    Py_ssize_t end_task
    void* helper  # the thread to which this worker is offered, or NULL
    char[128] more_padding


cdef struct ThreadPool:
    # The workers of one call. The threads themselves belong to the process.
    int size
    Worker* workers
    Arena arena  # memory that the workers share
    void* errors  # a Python list of the exceptions that stopped the call
    void* job  # what `run` is doing
    bint has_forked  # This is a child that a signal handler has forked during the call.
    Py_ssize_t stop


ctypedef Status (*Task)(void* context, Py_ssize_t index, Worker* worker) noexcept nogil


cdef class Scheduler:
    # It owns a pool and the memory of its arenas, until the function that made it returns.
    cdef ThreadPool pool
    cdef list errors


cdef void handle_signals(ThreadPool* pool) noexcept nogil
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


cdef inline Py_ssize_t task_count(Py_ssize_t items, Py_ssize_t per_task) noexcept nogil:
    """Return items / per_task, rounded up."""
    return (items + per_task - 1) // per_task


cdef inline bint should_stop(Worker* worker, double work) noexcept nogil:
    """Count `work` multiply-adds, and tell whether to stop. Every long loop calls this."""
    worker.work += work
    if worker.work < WORK_BETWEEN_POLLS:
        return False
    if worker.number == 0:
        handle_signals(worker.pool)
    if atomic_read(&worker.pool.stop):
        return True  # `work` is not reset, so that all the enclosing loops end too.
    worker.work = 0
    return False
