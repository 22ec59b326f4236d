# The one file that knows threads: it shares out tasks, carries failures back and honours Ctrl-C.
# Tasks are cut without regard to the number of threads, so that results do not depend on it.

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    PyThread_allocate_lock, PyThread_free_lock, PyThread_type_lock,
)
from cython.parallel cimport parallel, threadid

from .memory cimport Arena, release, take

cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interrupt)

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
    Team* team
    int number
    double work  # done since the last poll
    Py_ssize_t column  # the one being worked on, for messages
    Status status
    Arena arena
    char[128] padding  # keeps what others write on cache lines of its own
    Py_ssize_t next_task  # of its own share
    Py_ssize_t end_task
    char[128] more_padding


cdef struct Team:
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


cdef inline int assemble(Team* team, int size, list errors) except -1:
    """Pair with `disband`, which is safe even if this fails."""
    cdef int i
    team.size = 0
    team.stop = 0
    team.arena = Arena(NULL, 0, NULL, 0)
    team.errors = <void*>errors
    team.pillow = PyThread_allocate_lock()
    team.workers = <Worker*>take(&team.arena, size, sizeof(Worker))
    if team.pillow == NULL or team.workers == NULL:
        raise MemoryError("spdict could not allocate its workers")
    PyThread_acquire_lock_timed(team.pillow, 0, 0)
    team.size = size
    for i in range(size):
        team.workers[i].team = team
        team.workers[i].number = i
    return 0


cdef inline void disband(Team* team) noexcept:
    cdef int i
    for i in range(team.size):
        release(&team.workers[i].arena)
    release(&team.arena)
    if team.pillow != NULL:
        PyThread_free_lock(team.pillow)


cdef inline void handle_signals(Team* team) noexcept with gil:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        (<list>team.errors).append(error)
        atomic_write(&team.stop, 1)


cdef inline bint should_stop(Worker* worker, double work) noexcept nogil:
    """Count `work` multiply-adds. Every long loop asks this."""
    worker.work += work
    if worker.work < WORK_BETWEEN_POLLS:
        return False
    if worker.number == 0 and not atomic_read(&worker.team.stop):
        handle_signals(worker.team)
    if atomic_read(&worker.team.stop):
        return True  # and again at once, so that nested loops all end
    worker.work = 0
    return False


cdef inline void work_through(
    Worker* worker, Task task, void* context, double work_each
) noexcept nogil:
    """Its own share, whose data an earlier job may have left in its cache; then the others'."""
    cdef Team* team = worker.team
    cdef Worker* owner
    cdef Py_ssize_t index, spins = 0, finished = 0
    atomic_add(&team.busy, 1)
    while finished < team.sharers and not atomic_read(&team.stop):
        owner = team.workers + (worker.number + finished) % team.sharers
        index = atomic_read(&owner.next_task)
        if index < owner.end_task:
            index = atomic_add(&owner.next_task, 1)
        if index >= owner.end_task:
            finished += 1
            continue
        worker.status = task(context, index, worker)
        if worker.status != OK or should_stop(worker, work_each):
            atomic_write(&team.stop, 1)
    atomic_add(&team.busy, -1)
    # Only the calling thread can see Ctrl-C, so it keeps looking until the others finish.
    while worker.number == 0 and atomic_read(&team.busy) and not atomic_read(&team.stop):
        spins += 1
        if spins > SPINS_BEFORE_SLEEP:
            PyThread_acquire_lock_timed(team.pillow, 200, 0)
            should_stop(worker, WORK_BETWEEN_POLLS / 100.0)


cdef inline bint run(
    Team* team, Task task, void* context, Py_ssize_t count, double work_each
) noexcept nogil:
    """Do tasks 0 to count - 1, of about `work_each` multiply-adds. False if any failed."""
    cdef int i, sharers = team.size if count >= 2 and count * work_each >= WORK_WORTH_THREADS else 1
    team.sharers, team.busy = sharers, 0
    for i in range(sharers):
        team.workers[i].next_task = count * i // sharers
        team.workers[i].end_task = count * (i + 1) // sharers
    if sharers == 1:
        work_through(team.workers, task, context, work_each)
    else:
        with parallel(num_threads=sharers):
            work_through(team.workers + threadid(), task, context, work_each)
    return not team.stop


cdef inline int raise_failure(Team* team) except -1:
    """Turn whatever stopped the team, or a refused allocation, into an exception."""
    cdef size_t refused = team.arena.refused
    cdef Worker* worker
    cdef int i
    if <list>team.errors:
        raise (<list>team.errors).pop()
    for i in range(team.size):
        worker = team.workers + i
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


cdef inline int run_or_raise(
    Team* team, Task task, void* context, Py_ssize_t count, double work_each
) except -1:
    """As `run`, from code that holds the GIL. It first checks the allocations made so far."""
    raise_failure(team)
    with nogil:
        run(team, task, context, count, work_each)
    return raise_failure(team)


cdef inline int run_once(
    int threads, Task task, void* context, Py_ssize_t count, double work_each
) except -1:
    """With a team of its own."""
    cdef Team team
    cdef list errors = []
    try:
        assemble(&team, threads, errors)
        return run_or_raise(&team, task, context, count, work_each)
    finally:
        disband(&team)
