"""The scheduler: it shares out tasks, carries failures back and honours Ctrl-C."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_allocate_lock, PyThread_free_lock
from cython.parallel cimport parallel, threadid

from .memory cimport release, allocate_zeros

cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interrupt)


cdef class Scheduler:
    def __cinit__(self, int size):
        cdef int i
        cdef ThreadPool* pool = &self.pool
        self.errors = []
        pool.errors = <void*>self.errors
        pool.pillow = PyThread_allocate_lock()
        pool.workers = <Worker*>allocate_zeros(&pool.arena, size, sizeof(Worker))
        if pool.pillow == NULL or pool.workers == NULL:
            raise MemoryError("spdict could not allocate its workers")
        PyThread_acquire_lock_timed(pool.pillow, 0, 0)
        pool.size = size
        for i in range(size):
            pool.workers[i].pool = pool
            pool.workers[i].number = i

    def __dealloc__(self):
        cdef int i
        for i in range(self.pool.size):
            release(&self.pool.workers[i].arena)
        release(&self.pool.arena)
        if self.pool.pillow != NULL:
            PyThread_free_lock(self.pool.pillow)


cdef void handle_signals(ThreadPool* pool) noexcept with gil:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        (<list>pool.errors).append(error)
        atomic_write(&pool.stop, 1)


cdef void work_through(
    Worker* worker, Task task, void* context, double work_each
) noexcept nogil:
    """Its own share, whose data an earlier job may have left in its cache; then the others'."""
    cdef ThreadPool* pool = worker.pool
    cdef Worker* owner
    cdef Py_ssize_t index, spins = 0, finished = 0
    atomic_add(&pool.busy, 1)
    while finished < pool.sharers and not atomic_read(&pool.stop):
        owner = pool.workers + (worker.number + finished) % pool.sharers
        index = atomic_read(&owner.next_task)
        if index < owner.end_task:
            index = atomic_add(&owner.next_task, 1)
        if index >= owner.end_task:
            finished += 1
            continue
        worker.status = task(context, index, worker)
        if worker.status != OK or should_stop(worker, work_each):
            atomic_write(&pool.stop, 1)
    atomic_add(&pool.busy, -1)
    # Only the calling thread can see Ctrl-C, so it keeps looking until the others finish.
    while worker.number == 0 and atomic_read(&pool.busy) and not atomic_read(&pool.stop):
        spins += 1
        if spins > SPINS_BEFORE_SLEEP:
            PyThread_acquire_lock_timed(pool.pillow, 200, 0)
            should_stop(worker, WORK_BETWEEN_POLLS / 100.0)


cdef bint run(
    ThreadPool* pool, Task task, void* context, Py_ssize_t count, double work_each
) noexcept nogil:
    """Do tasks 0 to count - 1, of about `work_each` multiply-adds. False if any failed."""
    cdef int i, sharers = pool.size if count >= 2 and count * work_each >= WORK_WORTH_THREADS else 1
    pool.sharers, pool.busy = sharers, 0
    for i in range(sharers):
        pool.workers[i].next_task = count * i // sharers
        pool.workers[i].end_task = count * (i + 1) // sharers
    if sharers == 1:
        work_through(pool.workers, task, context, work_each)
    else:
        with parallel(num_threads=sharers):
            work_through(pool.workers + threadid(), task, context, work_each)
    return not pool.stop


cdef int raise_failure(ThreadPool* pool) except -1:
    """Turn whatever stopped the pool, or a refused allocation, into an exception."""
    cdef size_t refused = pool.arena.refused
    cdef Worker* worker
    cdef int i
    if <list>pool.errors:
        raise (<list>pool.errors).pop()
    for i in range(pool.size):
        worker = pool.workers + i
        refused = max(refused, worker.arena.refused)
        if worker.status == ATOM_NOT_FINITE:
            raise ValueError(f"D has NaN or infinity in column {worker.column}")
        if worker.status == SIGNAL_NOT_FINITE:
            raise ValueError(f"X has NaN or infinity in column {worker.column}")
        if worker.status == OUT_OF_RANGE:
            raise ValueError(
                f"the code of column {worker.column} of X is too large for its floating-point"
                " type: rescale X or D"
            )
        if worker.status == NOT_SOLVED:
            raise ArithmeticError(
                f"column {worker.column} of X has no code that meets the optimality conditions"
                " in double precision: raise lambda1 or lambda2, or check Q, q and L"
            )
    if refused:
        raise MemoryError(f"spdict could not allocate {refused / 1048576.0:,.1f} MiB")
    return 0


cdef int run_or_raise(
    ThreadPool* pool, Task task, void* context, Py_ssize_t count, double work_each
) except -1:
    """As `run`, from code that holds the GIL. It first checks the allocations made so far."""
    raise_failure(pool)
    with nogil:
        run(pool, task, context, count, work_each)
    return raise_failure(pool)


cdef int run_once(
    int threads, Task task, void* context, Py_ssize_t count, double work_each
) except -1:
    """With a pool of its own."""
    cdef Scheduler scheduler = Scheduler(threads)
    return run_or_raise(&scheduler.pool, task, context, count, work_each)
