"""The chunk driver: every coder and learner gets its codes here."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from ..common.arrays cimport data_of, matrix_of, new_vector, real_type, reals
from .block_descent cimport solve_rows
from .chunk cimport (
    FEW_SIGNALS, LONGEST_PRODUCT, SMALL_FOR_BLAS, Chunk, Signals, init_chunk, pose, read_chunk,
    scaled_lambda1, set_limits,
)
from .dictionary cimport Dictionary, add_squares, prepare
from .group cimport Group, gather_group
from .guesses cimport Guesses, guesses_are_accurate, make_guesses, most_guessed_atoms, read_guess
from .joint_pursuit cimport solve_jointly
from .lasso cimport is_optimal, solve_lasso
from ..common.memory cimport allocate_zeros
from .output cimport Entries, emit, sorted_position
from .problem cimport (
    JOINT_SELECTION, PENALTY, Method, Problem, is_lasso, is_pursuit, is_row_lasso,
)
from .pursuit cimport solve_pursuit
from ..common.simd cimport EPSILON, LANES, real
from .single cimport list_single_calls
from .single_calls cimport SingleCalls
from ..common.scheduler cimport (
    NO_MEMORY, OK, Scheduler, Status, ThreadPool, Worker, raise_failure, run_or_raise,
)
from .workspace cimport Workspace, init_workspace

cnp.import_array()

cdef SingleCalls calls = list_single_calls()
single_calls = PyCapsule_New(&calls, NULL, NULL)

cdef enum:
    CHUNKS_PER_ROUND = 64  # for each thread: bounds the codes that wait to be packed
    LARGEST_GRAM = 1073741824  # bytes


cdef struct PerSignal:
    const double* values
    Py_ssize_t step  # 0 where one value serves all signals


cdef struct Scratch:
    Workspace space
    Chunk chunk
    Group group
    Guesses guesses
    bint is_open
    char[128] padding


cdef struct Job:
    Dictionary dictionary
    Signals signals
    Problem settings  # the fields that are the same for all signals
    PerSignal lambda1
    PerSignal max_error
    PerSignal max_atoms
    bint tracing
    bint guessing
    const int64_t* groups  # their first columns, then the end; NULL if signals are coded alone
    int64_t* chunks  # their first signals or groups, then the end
    Py_ssize_t chunk_count
    Py_ssize_t widest_chunk
    Py_ssize_t first_chunk  # of this round
    Scratch* scratch  # for each worker
    Entries* waiting  # for each chunk of the round
    real* dense
    int64_t* starts
    int32_t* rows
    real* values
    real* factors
    Py_ssize_t factor_size


cdef PerSignal per_signal(value, double* scalar) except *:
    if isinstance(value, cnp.ndarray):
        return PerSignal(<double*>data_of(value, cnp.NPY_DOUBLE), 1)
    scalar[0] = value
    return PerSignal(scalar, 0)


cdef void take_limits(
    const Job* job, Scratch* scratch, Py_ssize_t index, double scale
) noexcept nogil:
    """Of a signal, or of a group."""
    scratch.space.output.signal_scale = scale
    set_limits(
        &scratch.chunk, &scratch.space.problem, scale, job.lambda1.values[index * job.lambda1.step],
        job.max_error.values[index * job.max_error.step],
        job.max_atoms.values[index * job.max_atoms.step],
    )


cdef void keep_factor(Workspace* space, real* factor, Py_ssize_t room) noexcept nogil:
    """Write F, with F @ F.T = inv(G[S, S] + ridge) for the sorted S; NaN if it is not at hand."""
    cdef Py_ssize_t i, j, k = space.code.size
    cdef int32_t* positions = space.support.atoms  # both are free until the next signal
    cdef real* scales = space.gradient
    cdef const real* column
    if not space.code_is_active_set or k * k > room:
        factor[0] = NAN
        return
    for i in range(k):
        positions[i] = <int32_t>sorted_position(&space.code, i)
        scales[i] = space.active.signs[i] * space.problem.dictionary.scales[space.code.atoms[i]]
    for j in range(k):
        column = space.active.columns[j] + space.active.slots
        for i in range(k):
            factor[j * k + positions[i]] = scales[i] * column[i]


cdef bint guess_is_right(
    const Job* job, Scratch* scratch, Py_ssize_t column, Py_ssize_t end
) noexcept nogil:
    """At the first of each vector's worth of signals, guess them all."""
    cdef const Dictionary* d = &job.dictionary
    cdef const Chunk* chunk = &scratch.chunk
    cdef const Problem* problem = &scratch.space.problem
    cdef Py_ssize_t j, i, lane, own_lane = (column - chunk.first) & (LANES - 1)
    if own_lane == 0:
        for lane in range(LANES):
            i = min(column + lane, end - 1)
            scratch.guesses.limits[lane] = scaled_lambda1(
                chunk, problem.method, job.lambda1.values[i * job.lambda1.step],
                chunk.scales[i - chunk.first],
            )
            scratch.guesses.energies[lane] = chunk.energies[i - chunk.first]
            for j in range(d.p):
                scratch.guesses.correlations[j][lane] = chunk.correlations[
                    (i - chunk.first) * d.padded + j
                ]
        make_guesses(&scratch.guesses, problem)
    read_guess(&scratch.guesses, own_lane, d.p, 2 * EPSILON * problem.norm, &scratch.space.code)
    cdef double breach, level = scratch.guesses.levels[own_lane]
    return is_optimal(
        &scratch.space, problem, problem.lambda1 if problem.method == PENALTY else level, &breach
    )


cdef Status code_signal(
    const Job* job, Scratch* scratch, Py_ssize_t column, Py_ssize_t end
) noexcept nogil:
    cdef Workspace* space = &scratch.space
    cdef Status status
    take_limits(job, scratch, column, scratch.chunk.scales[column - scratch.chunk.first])
    if is_pursuit(space.problem.method):
        return solve_pursuit(space)
    if job.guessing and guess_is_right(job, scratch, column, end):
        return emit(&space.output, &space.code)
    status = solve_lasso(space)
    if status == OK and job.factors != NULL:
        keep_factor(space, job.factors + column * job.factor_size, job.factor_size)
    return status


cdef Status code_group(const Job* job, Scratch* scratch, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t first = job.groups[index]
    gather_group(
        &scratch.group, &scratch.chunk, first - scratch.chunk.first, job.groups[index + 1] - first
    )
    take_limits(job, scratch, index, scratch.group.scale)
    if scratch.space.problem.method == JOINT_SELECTION:
        return solve_jointly(&scratch.space, &scratch.group)
    return solve_rows(&scratch.space, &scratch.group)


cdef Py_ssize_t first_column(const Job* job, Py_ssize_t index) noexcept nogil:
    """Of a signal, or of a group."""
    return index if job.groups == NULL else job.groups[index]


cdef Status code_chunk(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Scratch* scratch = job.scratch + worker.number
    cdef Workspace* space = &scratch.space
    cdef const int64_t* bounds = job.chunks + job.first_chunk + task
    cdef Py_ssize_t index, first = first_column(job, bounds[0]), last = first_column(job, bounds[1])
    cdef Entries entries = job.waiting[task]
    if not scratch.is_open:
        space.problem = job.settings
        space.output.tracing = job.tracing
        scratch.is_open = init_workspace(space, worker) and init_chunk(
            &scratch.chunk, &job.dictionary, &job.signals, job.widest_chunk, &worker.arena
        )
        if not scratch.is_open:
            return NO_MEMORY
    entries.size = 0
    space.output.entries = &entries
    if job.dense == NULL:
        space.output.sizes = job.starts + first + 1
        space.output.sizes[0] = 0  # a path may have no points
    else:
        space.output.dense = job.dense + first * job.dictionary.p
    cdef Status status = read_chunk(&scratch.chunk, first, last - first, worker)
    for index in range(bounds[0], bounds[1]):
        if status != OK:
            break
        worker.column = first_column(job, index)
        pose(&scratch.chunk, worker.column - first, &space.problem)
        if job.groups == NULL:
            status = code_signal(job, scratch, index, last)
        else:
            status = code_group(job, scratch, index)
    job.waiting[task] = entries
    return status


cdef Status pack_chunk(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef const Entries* entries = job.waiting + task
    cdef int64_t start = job.starts[first_column(job, job.chunks[job.first_chunk + task])]
    if entries.size:
        memcpy(job.rows + start, entries.rows, entries.size * sizeof(int32_t))
        memcpy(job.values + start, entries.values, entries.size * sizeof(real))
    return OK


cdef Py_ssize_t choose_chunk_size(Py_ssize_t m, Py_ssize_t p, Py_ssize_t n) noexcept:
    """Large enough for an efficient product, small enough to share out and to stay in cache."""
    cdef Py_ssize_t repays_packing = 48 if m * p <= SMALL_FOR_BLAS else 64 if m * p < 1e5 else 192
    cdef Py_ssize_t fits_cache = max(16384 // (m + p), repays_packing)
    if m + p >= 8192:
        fits_cache = 8
    cdef Py_ssize_t prompt = max(<Py_ssize_t>(<double>LONGEST_PRODUCT / m / p), 1)
    # BLAS repacks a large dictionary for each product, which only a wider chunk repays.
    cdef Py_ssize_t least = 16 if m * p <= 16384 else 48
    cdef Py_ssize_t shares = 1
    while shares < 16 and n >= 2 * shares * least:
        shares *= 2
    return max(min(fits_cache, prompt, (n + shares - 1) // shares, 1024), 1)


cdef int cut_chunks(Job* job, ThreadPool* pool, Py_ssize_t count) except -1:
    """Of `count` signals, or of as many groups, which are kept whole."""
    cdef Py_ssize_t n = job.signals.values.columns, start = 0, end
    cdef Py_ssize_t size = choose_chunk_size(job.signals.values.rows, job.dictionary.p, n)
    job.chunks = <int64_t*>allocate_zeros(&pool.arena, n // size + 2, sizeof(int64_t))
    raise_failure(pool)
    while start < count:
        end = min(start + size, count) if job.groups == NULL else start + 1
        while end < count and first_column(job, end) - first_column(job, start) < size:
            end += 1
        job.widest_chunk = max(job.widest_chunk, first_column(job, end) - first_column(job, start))
        job.chunk_count += 1
        job.chunks[job.chunk_count] = start = end
    return 0


cdef bint gram_pays(const Signals* signals, Py_ssize_t p) noexcept:
    """A Gram matrix costs about as much as computing p / 8 of its columns one at a time."""
    cdef bint has_many = signals.values.columns >= max(p // 80, <Py_ssize_t>FEW_SIGNALS)
    return (
        signals.mask.data == NULL
        and (has_many or signals.start.data != NULL)
        and p * p * sizeof(real) <= LARGEST_GRAM
    )


cdef void resize(cnp.ndarray array, Py_ssize_t length) except *:
    array.resize(length, refcheck=False)


cdef code_in_rounds(Job* job, ThreadPool* pool):
    cdef Py_ssize_t m = job.signals.values.rows, n = job.signals.values.columns
    cdef Py_ssize_t round_size = min(CHUNKS_PER_ROUND * pool.size, job.chunk_count)
    cdef double work_per_signal = (m + 20.0) * job.dictionary.p + 2000
    cdef Py_ssize_t count, column, done = 0, last, total = 0, expected
    cdef cnp.ndarray starts = new_vector(n + 1 if job.dense == NULL else 1, cnp.NPY_INT64)
    cdef cnp.ndarray rows = new_vector(0, cnp.NPY_INT32), values = new_vector(0, real_type())
    job.starts = <int64_t*>cnp.PyArray_DATA(starts)
    job.starts[0] = 0
    job.scratch = <Scratch*>allocate_zeros(&pool.arena, pool.size, sizeof(Scratch))
    job.waiting = <Entries*>allocate_zeros(&pool.arena, round_size, sizeof(Entries))
    raise_failure(pool)
    while done < n:
        count = min(round_size, job.chunk_count - job.first_chunk)
        last = first_column(job, job.chunks[job.first_chunk + count])
        run_or_raise(pool, code_chunk, job, count, work_per_signal * (last - done) / count)
        if job.dense == NULL:
            for column in range(done, last):
                total += job.starts[column + 1]
                job.starts[column + 1] = total
            # Pages that are never written cost nothing, so a generous first guess is free.
            expected = total if last == n else <Py_ssize_t>(1.25 * total * n / last)
            if done == 0:
                rows = new_vector(expected, cnp.NPY_INT32)
                values = new_vector(expected, real_type())
            elif total > rows.shape[0]:
                resize(rows, min(expected, total + total // 4))
                resize(values, rows.shape[0])
            job.rows, job.values = <int32_t*>cnp.PyArray_DATA(rows), reals(values)
            run_or_raise(pool, pack_chunk, job, count, 8.0 * (total - job.starts[done]) / count)
        job.first_chunk += count
        done = last
    if total < rows.shape[0]:
        resize(rows, total)
        resize(values, total)
    return values, rows, starts


cdef Method known_method(int method, bint has_groups) except *:
    """The solvers tell the methods apart by elimination, so no other may reach them."""
    if has_groups and (method == JOINT_SELECTION or is_row_lasso(method)):
        return <Method>method
    if not has_groups and (is_lasso(method) or is_pursuit(method)):
        return <Method>method
    raise ValueError(f"{method} is not a method for {'groups' if has_groups else 'single signals'}")


def encode(
    cnp.ndarray signals, cnp.ndarray atoms, goal, int threads, *, cnp.ndarray mask=None,
    cnp.ndarray weights=None, cnp.ndarray gram=None, cnp.ndarray correlations=None,
    cnp.ndarray groups=None, cnp.ndarray start=None, cnp.ndarray dense=None,
    cnp.ndarray factors=None, bint tracing=False,
):
    cdef Job job
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    cdef double[3] scalars
    cdef Py_ssize_t i, unconverged = 0
    memset(&job, 0, sizeof(Job))
    job.signals.values = matrix_of(signals)
    job.signals.mask = matrix_of(mask)
    job.signals.correlations = matrix_of(correlations)
    job.signals.weights = matrix_of(weights)
    job.signals.start = matrix_of(start)
    job.groups = <int64_t*>data_of(groups, cnp.NPY_INT64)
    job.settings.max_iterations = goal.max_iterations
    job.settings.tolerance = goal.tolerance
    job.settings.dictionary = &job.dictionary
    job.settings.method = known_method(goal.method, groups is not None)
    job.settings.max_segments = goal.max_segments
    job.settings.positive = goal.positive
    job.settings.refit = goal.refit
    job.lambda1 = per_signal(goal.lambda1, scalars)
    job.max_error = per_signal(goal.max_error, scalars + 1)
    job.max_atoms = per_signal(goal.max_atoms, scalars + 2)
    job.tracing = tracing
    job.dense = reals(dense)
    job.factors = reals(factors)
    job.factor_size = 0 if factors is None else factors.shape[0]
    prepare(
        &job.dictionary, pool, atoms, gram, goal.lambda2,
        atoms is None or gram_pays(&job.signals, atoms.shape[1]),
    )
    job.guessing = (
        job.dictionary.p <= min(most_guessed_atoms(job.settings.method), signals.shape[0])
        and job.dictionary.gram != NULL and is_lasso(job.settings.method)
        and weights is None and factors is None and not (tracing or goal.refit)
        and goal.follows_whole_path
        and (sizeof(real) == 8 or guesses_are_accurate(&job.dictionary))
    )
    if mask is not None:
        add_squares(&job.dictionary, pool)
    cut_chunks(&job, pool, signals.shape[1] if groups is None else len(groups) - 1)
    values, rows, starts = code_in_rounds(&job, pool)
    for i in range(threads):
        unconverged += job.scratch[i].space.unconverged
    return values, rows, starts, job.scratch.space.output.points, unconverged
