"""The entry points of the coders that scan a large dictionary. interface.py describes them.

A task advances a block of signals together, so that one pass over the quantised atoms serves all of
them. The code of a signal does not depend on the other signals of its block.
"""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from coding_constants cimport ERROR_BOUND, FORWARD_SELECTION, LassoMode, Rule
from scanning_constants cimport LISTED_ATOMS

from ..common.arrays cimport Sparse, data_of, matrix_of, new_vector, real_type, reals, sparse_of
from ..common.int8 cimport INTEGER_LANES, has_vnni
from ..common.memory cimport Arena, allocate, allocate_zeros, release
from ..common.scheduler cimport (
    NO_MEMORY, OK, STOPPED, Scheduler, Status, ThreadPool, Worker, raise_failure, run_or_raise,
    should_stop, task_count,
)
from ..common.simd cimport real
from .basis cimport FINISHED, RUNNING, check_limits, init_basis, read_accurate_code, start_basis
from .chunk cimport Chunk, Signals, read_copy
from .dictionary cimport Dictionary
from .options cimport LASSO, PURSUIT, PerSignal, PursuitOptions, Request, value_at
from .output cimport Entries, emit
from .problem cimport Code, Problem
from .quantised cimport Quantised, quantise
from .scan cimport Query, Scanner, init_query, init_scanner, scan, submit
from .scanned_lasso cimport (
    SetSolver, WorkingSet, ask_for_violators, destroy_set_solver, extend_set, init_set_solver,
    init_working_set, start_working_set,
)
from .scanned_pursuit cimport ScannedPursuit, ask_for_best, init_scanned_pursuit, take_best
from .shortlist cimport (
    Shortlist, allow_surplus, ask_for_shortlist, eliminate, init_shortlist, start_from, take_listed,
)
from .single_calls cimport SingleCalls
from .workspace cimport Workspace, init_workspace

cnp.import_array()

products_per_instruction = 64 if has_vnni() else INTEGER_LANES


cdef class QuantisedDictionary:
    cdef Quantised atoms
    cdef Arena arena
    cdef object matrix  # `atoms` points into it
    cdef readonly bint is_in_range

    def __cinit__(self, cnp.ndarray matrix not None, cnp.ndarray directions not None, int threads):
        cdef Scheduler scheduler = Scheduler(threads)
        self.matrix = matrix
        self.is_in_range = quantise(&self.atoms, &self.arena, &scheduler.pool, matrix, directions)

    def __dealloc__(self):
        release(&self.arena)


cdef struct Block:
    # The state of one thread. It starts as zeros.
    Workspace space
    Chunk chunk  # only its copy of the signals is in use
    Scanner scanner
    ScannedPursuit* pursuits
    Shortlist shortlist
    WorkingSet* sets
    SetSolver set_solver
    char[128] padding  # keeps the states of two threads on different cache lines


cdef struct Job:
    const Quantised* atoms
    Signals signals
    Request request
    Py_ssize_t width  # of a block
    Py_ssize_t column_offset  # is added to the column in an error message
    double credit  # the exact products that a step of the exact pursuit may take, on average
    bint is_approximate
    Sparse start  # its starts are NULL without a warm start
    SetSolver set_solver  # only the settings
    Dictionary axes  # these two describe the coordinates, for `init_basis`
    Problem coordinates
    Block* blocks  # one per worker
    Entries* entries  # one per task
    int64_t* sizes
    cnp.npy_bool* is_solved


cdef void init_pursuits(const Job* job, Block* block, Arena* arena) noexcept nogil:
    cdef bint with_energies = not job.is_approximate and job.request.pursuit.rule == FORWARD_SELECTION
    cdef Py_ssize_t i
    if job.is_approximate:
        init_shortlist(&block.shortlist, job.atoms, arena)
    block.pursuits = <ScannedPursuit*>allocate_zeros(arena, job.width, sizeof(ScannedPursuit))
    for i in range(0 if arena.refused else job.width):
        init_basis(&block.pursuits[i].basis, &block.space, &job.coordinates)
        init_query(&block.pursuits[i].query, LISTED_ATOMS, arena)
        init_scanned_pursuit(block.pursuits + i, job.atoms, with_energies, arena)


cdef void init_sets(const Job* job, Block* block, Arena* arena) noexcept nogil:
    cdef Py_ssize_t i
    block.set_solver = job.set_solver
    init_set_solver(&block.set_solver, job.atoms.dictionary.m, arena)
    block.sets = <WorkingSet*>allocate_zeros(arena, job.width, sizeof(WorkingSet))
    for i in range(0 if arena.refused else job.width):
        init_working_set(block.sets + i, job.atoms, arena)


cdef void init_block(const Job* job, Block* block, Worker* worker) noexcept nogil:
    init_workspace(&block.space, &job.atoms.dictionary, worker)
    init_scanner(&block.scanner, job.atoms, job.width, worker)
    block.chunk.source, block.chunk.capacity = &job.signals, job.width
    block.chunk.energies = <double*>allocate(&worker.arena, job.width, sizeof(double))
    block.chunk.scales = <double*>allocate(&worker.arena, job.width, sizeof(double))
    if job.request.solver == PURSUIT:
        init_pursuits(job, block, &worker.arena)
    elif job.request.solver == LASSO:
        init_sets(job, block, &worker.arena)


cdef void set_up_signal(
    const Job* job, const Chunk* chunk, Py_ssize_t i, Problem* problem
) noexcept nogil:
    cdef const Dictionary* d = &job.atoms.dictionary
    problem.dictionary, problem.energies, problem.rank = d, d.energies, min(d.m, d.p)
    problem.signal = chunk.signals + i * d.m
    problem.energy, problem.norm = chunk.energies[i], sqrt(chunk.energies[i])


cdef Py_ssize_t atom_limit(const Job* job, Py_ssize_t column) noexcept nogil:
    return <Py_ssize_t>min(value_at(job.request.max_atoms, column), job.atoms.dictionary.p)


cdef void start_pursuit(const Job* job, Block* block, Py_ssize_t i) noexcept nogil:
    cdef ScannedPursuit* pursuit = block.pursuits + i
    cdef PursuitOptions* options = &pursuit.basis.pursuit.options
    cdef Py_ssize_t column = block.chunk.first + i
    cdef double scale = block.chunk.scales[i]
    cdef const int64_t* starts = job.start.starts
    set_up_signal(job, &block.chunk, i, &pursuit.basis.problem)
    options[0] = job.request.pursuit
    options.max_atoms = atom_limit(job, column)
    options.max_error = value_at(job.request.max_error, column) * scale * scale
    options.lambda1 = value_at(job.request.lambda1, column) * scale * scale
    pursuit.credit = job.credit
    start_basis(&pursuit.basis)
    if starts != NULL:
        start_from(pursuit, job.start.rows + starts[column], starts[column + 1] - starts[column])
    if job.is_approximate:
        allow_surplus(&pursuit.basis)
    check_limits(&pursuit.basis)


cdef void start_set(const Job* job, Block* block, Py_ssize_t i) noexcept nogil:
    cdef WorkingSet* ws = block.sets + i
    cdef double scale = block.chunk.scales[i]
    cdef double lambda1 = value_at(job.request.lambda1, block.chunk.first + i) * scale
    set_up_signal(job, &block.chunk, i, &ws.problem)
    ws.request = job.request
    ws.request.lambda1 = PerSignal(
        NULL, lambda1 * scale if job.request.lasso.mode == ERROR_BOUND else lambda1
    )
    start_working_set(ws)


cdef Query* next_query(const Job* job, Block* block, Py_ssize_t i) noexcept nogil:
    """Return the query of signal i for the next scan, or NULL if it needs no more scans."""
    if job.request.solver == LASSO:
        return ask_for_violators(block.sets + i) if block.sets[i].progress == RUNNING else NULL
    cdef ScannedPursuit* pursuit = block.pursuits + i
    if pursuit.basis.progress != RUNNING:
        return NULL
    pursuit.credit += job.credit
    return ask_for_shortlist(pursuit) if job.is_approximate else ask_for_best(pursuit)


cdef double advance(const Job* job, Block* block, Query* query) noexcept nogil:
    """Let the owner of a query act on the answer. Return the work, for `should_stop`."""
    cdef ScannedPursuit* pursuit = <ScannedPursuit*>query
    if job.request.solver == LASSO:
        extend_set(<WorkingSet*>query, &block.set_solver, &block.space)
        return ((<WorkingSet*>query).size + LISTED_ATOMS)**2.0 * job.atoms.length
    if job.is_approximate:
        take_listed(pursuit, &block.shortlist)
    else:
        take_best(pursuit)
    return <double>LISTED_ATOMS * job.atoms.length * pursuit.basis.pursuit.active.size


cdef Status write_code(const Job* job, Block* block, Py_ssize_t i) noexcept nogil:
    """A signal that is not solved gets an empty code."""
    cdef Py_ssize_t column = block.chunk.first + i
    cdef Code code
    if job.request.solver == LASSO:
        job.is_solved[column], code = block.sets[i].progress == FINISHED, block.sets[i].code
    else:
        if job.is_approximate:
            eliminate(&block.pursuits[i].basis, atom_limit(job, column))
        job.is_solved[column] = read_accurate_code(&block.pursuits[i].basis)
        code = block.space.code
    code.size *= job.is_solved[column]
    block.space.worker.column, block.space.output.signal_scale = column, block.chunk.scales[i]
    return emit(&block.space.output, &code)


cdef Status solve_block(const Job* job, Block* block, Py_ssize_t count) noexcept nogil:
    cdef Scanner* scanner = &block.scanner
    cdef Query* query
    cdef Py_ssize_t i
    cdef Status status = OK
    for i in range(count):
        if job.request.solver == LASSO:
            start_set(job, block, i)
        else:
            start_pursuit(job, block, i)
    while True:
        scanner.count = scanner.vector_count = 0
        for i in range(count):
            query = next_query(job, block, i)
            if query != NULL:
                submit(scanner, query)
        if scanner.count == 0:
            break
        if not scan(scanner):
            return STOPPED
        for i in range(scanner.count):
            if should_stop(scanner.worker, advance(job, block, scanner.queries[i])):
                return STOPPED
    for i in range(count):
        status = write_code(job, block, i) if status == OK else status
    return status


cdef Status code_block(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Block* block = job.blocks + worker.number
    cdef Py_ssize_t first = task * job.width
    cdef Py_ssize_t count = min(job.width, job.signals.values.columns - first)
    if block.space.worker == NULL:
        init_block(job, block, worker)
    if worker.arena.refused:
        return NO_MEMORY
    block.chunk.first = first
    block.space.output.entries, block.space.output.sizes = job.entries + task, job.sizes + first
    cdef Status status = read_copy(&block.chunk, 0, count, worker)
    if status == OK:
        status = solve_block(job, block, count)
    if status != OK:
        worker.column += job.column_offset
    return NO_MEMORY if worker.arena.refused else status


cdef PerSignal values_of(cnp.ndarray values) except *:
    return PerSignal(<double*>data_of(values, cnp.NPY_DOUBLE), 0)


cdef tuple packed(const Job* job, Py_ssize_t tasks, cnp.ndarray starts):
    """Join the entries of all tasks. Return the values, the rows and the column starts."""
    cdef cnp.ndarray rows = new_vector(starts[-1], cnp.NPY_INT32)
    cdef cnp.ndarray values = new_vector(starts[-1], real_type())
    cdef int32_t* all_rows = <int32_t*>cnp.PyArray_DATA(rows)
    cdef Py_ssize_t task, done = 0
    cdef const Entries* entries
    for task in range(tasks):
        entries = job.entries + task
        if entries.size:
            memcpy(all_rows + done, entries.rows, entries.size * sizeof(int32_t))
            memcpy(reals(values) + done, entries.values, entries.size * sizeof(real))
        done += entries.size
    return values, rows, starts


cdef tuple code_all(Job* job, inputs, QuantisedDictionary quantised, int threads):
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    job.atoms = &quantised.atoms
    job.signals.values, job.column_offset = matrix_of(inputs.signals), inputs.first_column
    cdef Py_ssize_t i, n = job.signals.values.columns, tasks = task_count(n, job.width)
    cdef cnp.ndarray sizes = new_vector(n + 1, cnp.NPY_INT64)
    cdef cnp.ndarray is_solved = new_vector(n, cnp.NPY_BOOL)
    cdef double work = <double>job.width * job.atoms.length * job.atoms.dictionary.p
    sizes[0] = 0
    job.sizes = <int64_t*>cnp.PyArray_DATA(sizes) + 1
    job.is_solved = <cnp.npy_bool*>cnp.PyArray_DATA(is_solved)
    job.blocks = <Block*>allocate_zeros(&pool.arena, threads, sizeof(Block))
    job.entries = <Entries*>allocate_zeros(&pool.arena, tasks, sizeof(Entries))
    raise_failure(pool)
    try:
        run_or_raise(pool, code_block, job, tasks, work)
    finally:
        for i in range(threads):
            destroy_set_solver(&job.blocks[i].set_solver)
    return packed(job, tasks, sizes.cumsum()), is_solved


def scan_pursuit(
    inputs, QuantisedDictionary quantised not None, options, start, Py_ssize_t width, double credit,
    int threads,
):
    cdef Job job
    memset(&job, 0, sizeof(Job))
    job.request.solver, job.width, job.credit = PURSUIT, width, credit
    job.request.lambda1 = values_of(options.lambda1)
    job.request.max_atoms = values_of(options.max_atoms)
    job.request.max_error = values_of(options.max_error)
    job.request.pursuit.rule = <Rule><int>options.rule
    job.request.pursuit.positive, job.is_approximate = options.positive, options.approximate
    if start is not None:
        job.start = sparse_of(start)
    job.axes.p = job.axes.padded = quantised.atoms.length
    job.coordinates.dictionary = &job.axes
    return code_all(&job, inputs, quantised, threads)


def scan_lasso(
    inputs, QuantisedDictionary quantised not None, options, calls, Py_ssize_t width, int threads
):
    cdef Job job
    memset(&job, 0, sizeof(Job))
    job.request.solver, job.width = LASSO, width
    job.request.lambda1 = values_of(options.lambda1)
    job.request.max_atoms = PerSignal(NULL, INFINITY)
    job.request.lasso.mode = <LassoMode><int>options.mode
    job.request.lasso.positive = options.positive
    job.request.lasso.max_segments = options.max_segments
    job.set_solver.calls = <SingleCalls*>PyCapsule_GetPointer(calls, NULL)
    job.set_solver.lambda2 = options.lambda2
    return code_all(&job, inputs, quantised, threads)
