"""The scheduler: it distributes tasks among threads, reports failures and honours Ctrl-C.

Each worker starts on its own contiguous part of the tasks, whose data an earlier job may have left
in its cache. It then takes tasks from the other parts. The caller is one of the workers, so a job
finishes even if no helper arrives.
"""

import os

from cpython.exc cimport PyErr_CheckSignals
from libc.string cimport memset

from .memory cimport allocate_zeros, release
from .runtime cimport prepare_helper

cdef extern from "Python.h" nogil:
    ctypedef void* PyThread_type_lock
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_release_lock(PyThread_type_lock lock)
    unsigned long PyThread_get_thread_ident()

cdef extern from "Python.h":
    int Py_AddPendingCall(int (*function)(void*) noexcept, void* argument)

cdef extern from "<fenv.h>" nogil:
    ctypedef struct fenv_t:
        pass
    int fegetenv(fenv_t* environment)
    int fesetenv(const fenv_t* environment)

include "helpers.pxi"

cdef enum:  # Work is counted in multiply-adds.
    WORK_PER_THREAD = 25000  # Less work than this takes no longer than handing it over.
    LONG_JOB = 500000000  # Such a job lasts many time slices, so a busy processor still helps.

cdef struct Job:
    Task task
    void* context
    double work_each
    int parts
    fenv_t environment  # the caller's rounding mode and treatment of subnormal numbers

cdef int machine_processors = os.cpu_count() or 1
cdef unsigned long main_thread = 0  # It is 0 until it is known.
cdef Py_ssize_t forks = 0


cdef int record_main_thread(void* unused) noexcept:
    global main_thread
    main_thread = PyThread_get_thread_ident()
    return 0


Py_AddPendingCall(record_main_thread, NULL)  # Python makes this call in its main thread.


def forget_other_threads():
    """Reset the pool in a forked child, which has only the thread that forked."""
    global forks
    forks += 1
    memset(helpers, 0, sizeof(helpers))
    record_main_thread(NULL)


cdef class Scheduler:
    def __cinit__(self, int size):
        cdef int i
        cdef ThreadPool* pool = &self.pool
        self.errors = []
        pool.errors = <void*>self.errors
        pool.workers = <Worker*>allocate_zeros(&pool.arena, size, sizeof(Worker))
        if pool.workers == NULL:
            raise MemoryError("spdict could not allocate its workers")
        pool.size = size
        for i in range(size):
            pool.workers[i].pool = pool
            pool.workers[i].number = i

    def __dealloc__(self):
        cdef int i
        for i in range(self.pool.size):
            release(&self.pool.workers[i].arena)
        release(&self.pool.arena)


cdef void stop_with(ThreadPool* pool, error) noexcept:
    (<list>pool.errors).append(error)
    atomic_write(&pool.stop, 1)


cdef void run_signal_handlers(ThreadPool* pool) noexcept with gil:
    cdef Py_ssize_t forks_before = forks
    try:
        PyErr_CheckSignals()
        if forks != forks_before:
            raise RuntimeError("a process that a signal handler has forked cannot finish this call")
    except BaseException as error:
        stop_with(pool, error)
    pool.has_forked = forks != forks_before


cdef void handle_signals(ThreadPool* pool) noexcept nogil:
    # Only the main thread runs signal handlers. Another thread must not even ask for the GIL:
    # at exit, Python would end it there, while its helpers still read its stack.
    if main_thread in (0, PyThread_get_thread_ident()) and not atomic_read(&pool.stop):
        run_signal_handlers(pool)


cdef void work_through(Worker* worker) noexcept nogil:
    """Do tasks until none is left to start."""
    cdef ThreadPool* pool = worker.pool
    cdef const Job* job = <Job*>pool.job
    cdef Worker* owner
    cdef Py_ssize_t index, finished = 0
    while finished < job.parts and not atomic_read(&pool.stop):
        owner = pool.workers + (worker.number + finished) % job.parts
        index = atomic_read(&owner.next_task)
        if index < owner.end_task:
            index = atomic_add(&owner.next_task, 1)
        if index >= owner.end_task:
            finished += 1
            continue
        worker.status = job.task(job.context, index, worker)
        if worker.status != OK or should_stop(worker, job.work_each):
            atomic_write(&pool.stop, 1)


cdef void join(Worker* worker) noexcept nogil:
    """This is what a helper does with an offer that it has accepted."""
    fesetenv(&(<Job*>worker.pool.job).environment)
    work_through(worker)


cdef void work_with_helpers(ThreadPool* pool, int parts, bint is_long) noexcept nogil:
    cdef int i, offers = 1
    cdef Worker* workers = pool.workers
    # Concurrent calls share the helpers, of which there is at most one per further processor.
    for i in range(min(max(pool.size, machine_processors) - 1, MAX_HELPERS)):
        if offer(helpers + i, workers + offers, is_long):
            workers[offers].helper = helpers + i
            offers += 1
            if offers == parts:
                break
    work_through(workers)
    for i in range(1, offers):
        if withdraw(<Helper*>workers[i].helper, workers + i):
            workers[i].helper = NULL
    for i in range(1, offers):
        if workers[i].helper != NULL and not pool.has_forked:
            wait_for(<Helper*>workers[i].helper, pool)


cdef bint run(
    ThreadPool* pool, Task task, void* context, Py_ssize_t count, double work_each
) noexcept nogil:
    """Do tasks 0 to count - 1, of about `work_each` multiply-adds. Return False if any failed."""
    cdef Job job
    cdef int i
    cdef double work = count * work_each
    job.task, job.context, job.work_each = task, context, work_each
    job.parts = <int>max(1.0, min(<double>min(pool.size, count), work / <double>WORK_PER_THREAD))
    pool.job = &job
    for i in range(job.parts):
        pool.workers[i].next_task = count * i // job.parts
        pool.workers[i].end_task = count * (i + 1) // job.parts
    if job.parts == 1:
        work_through(pool.workers)
    else:
        fegetenv(&job.environment)
        work_with_helpers(pool, job.parts, work >= LONG_JOB)
    return not pool.stop


cdef dict COLUMN_ERRORS = {
    ATOM_NOT_FINITE: (ValueError, "D has NaN or infinity in column {column}"),
    SIGNAL_NOT_FINITE: (ValueError, "X has NaN or infinity in column {column}"),
    OUT_OF_RANGE: (
        ValueError,
        "the code of column {column} of X is too large for its floating-point type: rescale X or D",
    ),
    NOT_SOLVED: (
        ArithmeticError,
        "column {column} of X has no code that meets the optimality conditions"
        " in double precision: raise lambda1 or lambda2, or check Q, q and L",
    ),
}


cdef int raise_failure(ThreadPool* pool) except -1:
    """Turn whatever stopped the pool, or a refused allocation, into an exception.

    An error about a column has the attributes `column` and `template`. Its message is
    `template.format(column=column)`, so a caller can renumber the column.
    """
    cdef size_t refused = pool.arena.refused
    cdef Worker* worker
    cdef int i
    if <list>pool.errors:
        raise (<list>pool.errors).pop(0)
    for i in range(pool.size):
        worker = pool.workers + i
        refused = max(refused, worker.arena.refused)
        if worker.status != OK and worker.status in COLUMN_ERRORS:
            kind, template = COLUMN_ERRORS[worker.status]
            error = kind(template.format(column=worker.column))
            error.column, error.template = worker.column, template
            raise error
    if refused:
        raise MemoryError(f"spdict could not allocate {refused / 1048576.0:,.1f} MiB")
    return 0


cdef int run_or_raise(
    ThreadPool* pool, Task task, void* context, Py_ssize_t count, double work_each
) except -1:
    """Check the allocations so far, and call `run`. This is for code that holds the GIL."""
    raise_failure(pool)
    with nogil:
        run(pool, task, context, count, work_each)
    return raise_failure(pool)


cdef int run_once(
    int threads, Task task, void* context, Py_ssize_t count, double work_each
) except -1:
    """Call `run_or_raise` with a pool of its own."""
    cdef Scheduler scheduler = Scheduler(threads)
    return run_or_raise(&scheduler.pool, task, context, count, work_each)


cdef Status call_python(void* context, Py_ssize_t index, Worker* worker) noexcept with gil:
    function, values = <tuple>context
    try:
        values[index] = function(values[index])
    except BaseException as error:
        stop_with(worker.pool, error)
    return OK


def parallel_map(function, items, int threads):
    """Return `list(map(function, items))`. Threads help where `function` releases the GIL."""
    values = list(items)
    context = (function, values)
    run_once(threads, call_python, <void*>context, len(values), WORK_BETWEEN_POLLS)
    return values
