# The persistent threads that help a caller with its tasks. scheduler.pyx includes this file.
#
# A caller offers a Worker to a helper by writing its address into the helper's `state`. The helper
# accepts the offer, or the caller withdraws it, each with one compare-and-swap. Only one of them
# can succeed. So a caller waits only for helpers that have joined, and a late helper never reads
# a job that has finished.
#
#     ABSENT or IDLE --caller--> offer --helper--> WORKING --helper--> DONE --caller--> IDLE
#                                offer --caller--> IDLE
#
# Between jobs a helper spins, so that it joins the next one at once. It yields if it shares its
# caller's processor. If it loses the processor for long, another thread needs it. The helper would
# then be pre-empted in the middle of tasks while its caller waits, so it backs off: it ignores
# offers for a time that grows while the contention lasts.

cdef extern from "system.h" nogil:
    double microseconds()
    double time_off_processor()
    int current_processor()
    void yield_processor()
    void spin_hint()

cdef extern from "pythread.h" nogil:
    bint PyThread_acquire_lock_timed(PyThread_type_lock lock, long long timeout, int interruptible)
    unsigned long start_thread "PyThread_start_new_thread"(void (*main)(void*) noexcept, void*)
    const unsigned long PYTHREAD_INVALID_THREAD_ID

cdef enum:  # All times are in microseconds.
    HELPER_SPIN = 1000  # This covers the Python code between two jobs of a learner.
    CALLER_SPIN = 200  # After this, the cost of being woken is a small part of the wait.
    LATE = 250  # An interrupt takes less time than this, and another thread's time slice more.
    MIN_BACK_OFF = 500  # A single interruption costs little.
    MAX_BACK_OFF = 128000  # Each new attempt may cost a time slice, which is about 3% of this.
    BACK_OFF_GROWTH = 4
    QUIET = 20000  # After several time slices without contention, the back-off starts again.
    SIGNAL_INTERVAL = 20000  # A sleeping caller looks for Ctrl-C this often.
    FOREVER = -1

cdef enum:
    MAX_HELPERS = 1023

cdef enum:  # The values of Helper.state. Any other value is an offer.
    ABSENT = 0  # The thread has not been started.
    IDLE
    WORKING
    AWAITED  # It is working, and its caller sleeps on `finished`.
    DONE
    DISMISSED  # The thread is asked to end.

cdef enum:  # The values of Helper.sleep
    AWAKE = 0
    ASLEEP
    BACKING_OFF

cdef struct Helper:
    Py_ssize_t state
    Py_ssize_t sleep  # Whoever else sets this to AWAKE must release `alarm`.
    Py_ssize_t caller_processor  # where the last offer came from
    PyThread_type_lock alarm  # Both locks serve as semaphores: they are released to wake a thread.
    PyThread_type_lock finished
    char[128] padding  # This keeps each helper on cache lines of its own.

cdef Helper helpers[MAX_HELPERS]


cdef inline bint is_wanted(Py_ssize_t state) noexcept nogil:
    return <size_t>state >= <size_t>DISMISSED


cdef void wake(Helper* helper, Py_ssize_t sleep) noexcept nogil:
    """Wake the helper if it is in this kind of sleep."""
    if atomic_read(&helper.sleep) == sleep and compare_and_swap(&helper.sleep, sleep, AWAKE):
        PyThread_release_lock(helper.alarm)


cdef void go_to_sleep(Helper* helper, Py_ssize_t sleep, long long timeout) noexcept nogil:
    atomic_write(&helper.sleep, sleep)
    cdef Py_ssize_t state = atomic_read(&helper.state)  # A request may have come just before.
    if state == DISMISSED or (sleep == ASLEEP and is_wanted(state)):
        timeout = 0
    if not (PyThread_acquire_lock_timed(helper.alarm, timeout, 0)
            or compare_and_swap(&helper.sleep, sleep, AWAKE)):
        PyThread_acquire_lock_timed(helper.alarm, FOREVER, 0)  # Someone is about to release it.


cdef void helper_main(void* argument) noexcept nogil:
    cdef Helper* helper = <Helper*>argument
    cdef Py_ssize_t state
    cdef int version = 0
    cdef long long back_off = MIN_BACK_OFF
    cdef double now, lost, idle_since = microseconds(), resumed = idle_since - QUIET
    cdef double time_off = time_off_processor()
    while True:
        prepare_helper(&version)
        state = atomic_read(&helper.state)
        if state == DISMISSED:
            atomic_write(&helper.state, ABSENT)
            return
        if is_wanted(state) and compare_and_swap(&helper.state, state, WORKING):
            prepare_helper(&version)
            join(<Worker*>state)
            if not compare_and_swap(&helper.state, WORKING, DONE):
                atomic_write(&helper.state, DONE)
                PyThread_release_lock(helper.finished)
            idle_since = microseconds()
        now = microseconds()
        if current_processor() == atomic_read(&helper.caller_processor):
            yield_processor()
        lost = time_off_processor() - time_off
        time_off += lost
        if max(lost, microseconds() - now) > LATE:
            back_off = back_off * BACK_OFF_GROWTH if now - lost - resumed < QUIET else MIN_BACK_OFF
            back_off = min(back_off, MAX_BACK_OFF)
            go_to_sleep(helper, BACKING_OFF, back_off)
            resumed = microseconds()
        elif now - idle_since > HELPER_SPIN:
            go_to_sleep(helper, ASLEEP, FOREVER)
        else:
            spin_hint()
            continue
        idle_since, time_off = microseconds(), time_off_processor()


cdef bint init_semaphore(PyThread_type_lock* lock) noexcept nogil:
    if lock[0] == NULL:
        lock[0] = PyThread_allocate_lock()
        return lock[0] != NULL and PyThread_acquire_lock_timed(lock[0], 0, 0)
    return True


cdef bint offer(Helper* helper, Worker* worker, bint is_long) noexcept nogil:
    """Offer a share of a job. Return False if the helper is taken or cannot be started."""
    if compare_and_swap(&helper.state, IDLE, <Py_ssize_t>worker):
        atomic_write(&helper.caller_processor, current_processor())
        wake(helper, ASLEEP)
        if is_long:
            wake(helper, BACKING_OFF)
        return True
    if compare_and_swap(&helper.state, ABSENT, <Py_ssize_t>worker):
        if (init_semaphore(&helper.alarm) and init_semaphore(&helper.finished)
                and start_thread(helper_main, helper) != PYTHREAD_INVALID_THREAD_ID):
            return True
        atomic_write(&helper.state, ABSENT)
    return False


cdef bint withdraw(Helper* helper, Worker* worker) noexcept nogil:
    """Take an offer back. Return False if the helper has accepted it."""
    return compare_and_swap(&helper.state, <Py_ssize_t>worker, IDLE)


cdef void wait_for(Helper* helper, ThreadPool* pool) noexcept nogil:
    """Wait until a helper that has accepted an offer is done, and look for Ctrl-C meanwhile."""
    cdef double began = microseconds()
    while atomic_read(&helper.state) == WORKING and microseconds() - began < CALLER_SPIN:
        spin_hint()
    if compare_and_swap(&helper.state, WORKING, AWAITED):
        while not PyThread_acquire_lock_timed(helper.finished, SIGNAL_INTERVAL, 0):
            handle_signals(pool)
            if pool.has_forked:
                return
    atomic_write(&helper.state, IDLE)


def end_idle_helpers():
    """End the threads before a fork, since Python warns if a process with threads forks."""
    cdef int i
    with nogil:
        for i in range(MAX_HELPERS):
            if compare_and_swap(&helpers[i].state, IDLE, DISMISSED):
                wake(helpers + i, ASLEEP)
                wake(helpers + i, BACKING_OFF)
        for i in range(MAX_HELPERS):
            while atomic_read(&helpers[i].state) == DISMISSED:
                yield_processor()
