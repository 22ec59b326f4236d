# Coding many signals on many threads. The signals are cut into chunks, by the shapes alone. Each
# round codes some chunks in parallel, and then packs their codes into one sparse matrix.

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from ..common.arrays cimport new_vector, real_type, reals
from ..common.memory cimport allocate, allocate_zeros
from ..common.scheduler cimport OK, Status, ThreadPool, Worker, raise_failure, run_or_raise
from ..common.simd cimport real
from .chunk cimport LONGEST_PRODUCT, Signals
from .dictionary cimport Dictionary
from .lane_pursuit cimport new_lane_pursuit
from .observed_rows cimport ObservedRows, init_observed_rows, select_rows
from .options cimport Request, codes_per_signal, first_column
from .output cimport Entries, Output
from .solvers cimport Solvers, code_range, init_solver, init_solvers

cdef enum:
    CHUNKS_PER_ROUND = 64  # per thread; this limits the codes that wait to be packed
    SHORTEST_ROUND = 4  # chunks per thread, if each signal has many codes
    ENTRIES_IN_CACHE = 16384  # the signals and correlations of a chunk should not exceed this
    LARGE_DICTIONARY = 100000  # from this many entries of D on, reading it needs wide chunks
    TILE_WIDTH = 8  # the product of panels.pxd takes up to this many signals at once
    HUGE_COLUMN = 8192  # from this m + p on, memory matters more than the cost of reading D
    WIDEST_CHUNK = 1024
    FEWEST_CHUNKS = 16  # if there are enough signals, so that all threads get work


cdef struct Job:
    Dictionary dictionary
    Signals signals
    Request request
    Py_ssize_t column_offset  # is added to the column in an error message
    bint tracing
    bint tries_primal_dual
    bint tries_lane_pursuit
    real* factors
    Py_ssize_t factor_size
    real* dense  # the dense codes; if NULL, the next three hold sparse codes
    int64_t* starts
    int32_t* rows
    real* values
    int64_t* chunks  # the first signal or group of each chunk, then the end
    Py_ssize_t chunk_count
    Py_ssize_t widest_chunk
    Py_ssize_t first_chunk  # of this round
    Solvers* solvers  # one per worker
    # One per worker if the stored entries of sparse signals are the observed ones, and else NULL.
    # The signals then count as having the length of the longest one.
    ObservedRows* observed_rows
    Entries* waiting  # one per chunk of the round


cdef inline Status start_worker(Job* job, Solvers* solvers, Worker* worker) noexcept nogil:
    solvers.tries_primal_dual, solvers.space.output.tracing = job.tries_primal_dual, job.tracing
    solvers.factors, solvers.factor_size = job.factors, job.factor_size
    cdef ObservedRows* part
    if job.observed_rows == NULL:
        init_solvers(solvers, &job.dictionary, &job.signals, job.widest_chunk, worker)
    else:
        part = job.observed_rows + worker.number
        init_observed_rows(part, &job.dictionary, job.signals.values.rows, &worker.arena)
        init_solvers(solvers, &part.dictionary, &part.signals, 1, worker)
        solvers.chunk.copy = <real*>allocate(&worker.arena, part.dictionary.m, sizeof(real))
    if job.tries_lane_pursuit:
        solvers.lane_pursuit = new_lane_pursuit(&job.dictionary, &job.request, &worker.arena)
    return init_solver(solvers, job.request.solver)


cdef inline Status code_on_observed_rows(
    Job* job, Py_ssize_t start, Py_ssize_t end, Worker* worker
) noexcept nogil:
    cdef ObservedRows* part = job.observed_rows + worker.number
    cdef Status status = OK
    while status == OK and start < end:
        select_rows(part, &job.dictionary, &job.signals.non_zeros, start)
        status = code_range(job.solvers + worker.number, &job.request, start, start + 1)
        start += 1
    return status


cdef inline Status code_chunk(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Solvers* solvers = job.solvers + worker.number
    cdef Output* output = &solvers.space.output
    cdef const int64_t* bounds = job.chunks + job.first_chunk + task
    cdef Py_ssize_t first = first_column(&job.request, bounds[0])
    cdef Entries entries = job.waiting[task]  # a copy, since its neighbours belong to other threads
    cdef Status status = start_worker(job, solvers, worker) if solvers.space.worker == NULL else OK
    if status != OK:
        return status
    entries.size = 0
    output.entries = &entries
    if job.dense == NULL:
        output.sizes = job.starts + first * codes_per_signal(&job.request) + 1
        output.sizes[0] = 0  # a path may have no points
    else:
        output.dense = job.dense + first * job.dictionary.p
    if job.observed_rows == NULL:
        status = code_range(solvers, &job.request, bounds[0], bounds[1])
    else:
        status = code_on_observed_rows(job, bounds[0], bounds[1], worker)
    if status != OK:
        worker.column += job.column_offset
    job.waiting[task] = entries
    return status


cdef inline Status pack_chunk(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef const Entries* entries = job.waiting + task
    cdef Py_ssize_t first = first_column(&job.request, job.chunks[job.first_chunk + task])
    cdef int64_t start = job.starts[first * codes_per_signal(&job.request)]
    if entries.size:
        memcpy(job.rows + start, entries.rows, entries.size * sizeof(int32_t))
        memcpy(job.values + start, entries.values, entries.size * sizeof(real))
    return OK


cdef inline Py_ssize_t choose_chunk_size(Py_ssize_t m, Py_ssize_t p, Py_ssize_t n) noexcept:
    """A chunk should give an efficient product, stay in cache, and leave work for all threads.

    Each product reads the whole dictionary, so a larger dictionary needs wider chunks.
    """
    cdef Py_ssize_t entries = m * p, chunks = 1
    cdef Py_ssize_t efficient = 48 if entries < LARGE_DICTIONARY else 192
    cdef Py_ssize_t narrowest = 16 if entries <= ENTRIES_IN_CACHE else 48
    cdef Py_ssize_t size = TILE_WIDTH if m + p >= HUGE_COLUMN else ENTRIES_IN_CACHE // (m + p)
    cdef Py_ssize_t interruptible = <Py_ssize_t>(<double>LONGEST_PRODUCT / m / p)
    if m + p < HUGE_COLUMN:
        size = max(size, efficient)
    while chunks < FEWEST_CHUNKS and n >= 2 * chunks * narrowest:
        chunks *= 2
    size = min(size, (n + chunks - 1) // chunks, <Py_ssize_t>WIDEST_CHUNK)
    return max(min((size + TILE_WIDTH - 1) // TILE_WIDTH * TILE_WIDTH, interruptible), 1)


cdef inline int cut_chunks(Job* job, ThreadPool* pool, Py_ssize_t count) except -1:
    """Cut `count` signals or groups into chunks. A group is never divided."""
    cdef const Request* request = &job.request
    cdef Py_ssize_t n = job.signals.values.columns, start = 0, end, first
    cdef Py_ssize_t size = choose_chunk_size(job.signals.values.rows, job.dictionary.p, n)
    if job.dictionary.separable != NULL:  # its products take one signal at a time
        size = max(ENTRIES_IN_CACHE // (job.dictionary.m + job.dictionary.p), 1)
        size = min(size, <Py_ssize_t>TILE_WIDTH)
    job.chunks = <int64_t*>allocate_zeros(&pool.arena, n // size + 2, sizeof(int64_t))
    raise_failure(pool)
    while start < count:
        first = first_column(request, start)
        end = min(start + size, count) if request.groups == NULL else start + 1
        while end < count and first_column(request, end) - first < size:
            end += 1
        job.widest_chunk = max(job.widest_chunk, first_column(request, end) - first)
        job.chunk_count += 1
        job.chunks[job.chunk_count] = start = end
    return 0


cdef inline void resize(cnp.ndarray array, Py_ssize_t length) except *:
    array.resize(length, refcheck=False)


cdef inline tuple code_in_rounds(Job* job, ThreadPool* pool):
    """Return the values, the rows and the column starts of the codes."""
    cdef Py_ssize_t m = job.signals.values.rows, n = job.signals.values.columns
    cdef Py_ssize_t width = codes_per_signal(&job.request)
    cdef Py_ssize_t per_thread = max(CHUNKS_PER_ROUND // width, <Py_ssize_t>SHORTEST_ROUND)
    cdef Py_ssize_t round_size = min(per_thread * pool.size, job.chunk_count)
    cdef double work_per_signal = (m + 20.0) * job.dictionary.p + 2000
    cdef Py_ssize_t count, column, done = 0, last, total = 0, expected, added
    cdef cnp.ndarray starts = new_vector(n * width + 1 if job.dense == NULL else 1, cnp.NPY_INT64)
    cdef cnp.ndarray rows = new_vector(0, cnp.NPY_INT32), values = new_vector(0, real_type())
    job.starts = <int64_t*>cnp.PyArray_DATA(starts)
    job.starts[0] = 0
    job.solvers = <Solvers*>allocate_zeros(&pool.arena, pool.size, sizeof(Solvers))
    job.waiting = <Entries*>allocate_zeros(&pool.arena, round_size, sizeof(Entries))
    raise_failure(pool)
    while done < n:
        count = min(round_size, job.chunk_count - job.first_chunk)
        last = first_column(&job.request, job.chunks[job.first_chunk + count])
        run_or_raise(pool, code_chunk, job, count, work_per_signal * (last - done) / count)
        if job.dense == NULL:
            for column in range(done * width, last * width):
                total += job.starts[column + 1]
                job.starts[column + 1] = total
            # Pages that are never written cost nothing, so the estimate can be a quarter too high.
            expected = total if last == n else <Py_ssize_t>(1.25 * total * n / last)
            if done == 0:
                rows = new_vector(expected, cnp.NPY_INT32)
                values = new_vector(expected, real_type())
            elif total > rows.shape[0]:
                resize(rows, min(expected, total + total // 4))
                resize(values, rows.shape[0])
            job.rows, job.values = <int32_t*>cnp.PyArray_DATA(rows), reals(values)
            added = total - job.starts[done * width]
            run_or_raise(pool, pack_chunk, job, count, 8.0 * added / count)
        job.first_chunk += count
        done = last
    if total < rows.shape[0]:
        resize(rows, total)
        resize(values, total)
    return values, rows, starts
