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
from .options cimport LASSO, PURSUIT, PerSignal, Request, value_at
from .output cimport Entries, emit
from .problem cimport Code, Problem
from .quantised cimport Quantised, quantise
from .scan cimport Scanner, init_query, init_scanner, scan, submit
from .scanned_lasso cimport (
    SetSolver, WorkingSet, ask_for_violators, destroy_set_solver, extend_set, init_set_solver,
    init_working_set, start_working_set,
)
from .scanned_pursuit cimport ScannedPursuit, ask_for_best, init_scanned_pursuit, take_best
from .shortlist cimport Shortlist, ask_for_shortlist, init_shortlist, start_from, take_listed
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
    Shortlist shortlist  # only the settings; its width is 0 for the exact pursuit
    Sparse start  # its starts are NULL without a warm start
    Py_ssize_t replaced
    SetSolver set_solver  # only the settings
    Dictionary axes  # these two describe the coordinates, for `init_basis`
    Problem coordinates
    Block* blocks  # one per worker
    Entries* entries  # one per task
    int64_t* sizes
    cnp.npy_bool* is_solved


cdef void init_pursuits(const Job* job, Block* block, Arena* arena) noexcept nogil:
    cdef bint is_exact = job.shortlist.width == 0
    cdef bint with_energies = is_exact and job.request.pursuit.rule == FORWARD_SELECTION
    cdef Py_ssize_t i
    block.shortlist = job.shortlist
    init_shortlist(&block.shortlist, job.atoms, arena)
    block.pursuits = <ScannedPursuit*>allocate_zeros(arena, job.width, sizeof(ScannedPursuit))
    for i in range(0 if arena.refused else job.width):
        init_basis(&block.pursuits[i].basis, &block.space, &job.coordinates)
        init_query(&block.pursuits[i].query, job.shortlist.width, arena)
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


cdef Status write_code(
    const Job* job, Block* block, Py_ssize_t i, Code code, bint is_solved
) noexcept nogil:
    """A signal that is not solved gets an empty code."""
    block.space.worker.column = block.chunk.first + i
    job.is_solved[block.chunk.first + i] = is_solved
    block.space.output.signal_scale = block.chunk.scales[i]
    code.size *= is_solved
    return emit(&block.space.output, &code)


cdef void start_pursuit(const Job* job, Block* block, Py_ssize_t i) noexcept nogil:
    cdef ScannedPursuit* pursuit = block.pursuits + i
    cdef Py_ssize_t column = block.chunk.first + i
    cdef double scale = block.chunk.scales[i]
    cdef const Request* request = &job.request
    set_up_signal(job, &block.chunk, i, &pursuit.basis.problem)
    pursuit.basis.pursuit.options = request.pursuit
    pursuit.basis.pursuit.options.max_atoms = <Py_ssize_t>min(
        value_at(request.max_atoms, column), pursuit.basis.problem.rank
    )
    pursuit.basis.pursuit.options.max_error = value_at(request.max_error, column) * scale * scale
    pursuit.basis.pursuit.options.lambda1 = value_at(request.lambda1, column) * scale * scale
    pursuit.credit = job.credit
    start_basis(&pursuit.basis)
    if job.start.starts != NULL:
        start_from(
            pursuit, job.start.rows + job.start.starts[column],
            job.start.starts[column + 1] - job.start.starts[column], job.replaced,
        )
    check_limits(&pursuit.basis)


cdef Status pursue_block(const Job* job, Block* block, Py_ssize_t count) noexcept nogil:
    cdef Worker* worker = block.space.worker
    cdef ScannedPursuit* pursuit
    cdef Py_ssize_t i, length = job.atoms.length, listed = job.shortlist.width
    cdef bint is_solved
    cdef Status status = OK
    for i in range(count):
        start_pursuit(job, block, i)
    while True:
        for i in range(count):
            pursuit = block.pursuits + i
            if pursuit.basis.progress == RUNNING:
                if listed:
                    ask_for_shortlist(pursuit, &block.shortlist)
                else:
                    ask_for_best(pursuit)
                submit(&block.scanner, &pursuit.query)
        if block.scanner.count == 0:
            break
        if not scan(&block.scanner):
            return STOPPED
        for i in range(count):
            pursuit = block.pursuits + i
            if should_stop(worker, (listed + 4.0) * length * pursuit.basis.pursuit.active.size):
                return STOPPED
            if pursuit.basis.progress == RUNNING and listed:
                take_listed(pursuit, &block.shortlist)
            elif pursuit.basis.progress == RUNNING:
                pursuit.credit += job.credit
                take_best(pursuit)
    for i in range(count):
        if status == OK:
            is_solved = read_accurate_code(&block.pursuits[i].basis)
            status = write_code(job, block, i, block.space.code, is_solved)
    return status


cdef void start_set(const Job* job, Block* block, Py_ssize_t i) noexcept nogil:
    cdef WorkingSet* ws = block.sets + i
    cdef double scale = block.chunk.scales[i]
    set_up_signal(job, &block.chunk, i, &ws.problem)
    ws.request = job.request
    ws.request.lambda1 = PerSignal(NULL, value_at(job.request.lambda1, block.chunk.first + i) * scale)
    if job.request.lasso.mode == ERROR_BOUND:
        ws.request.lambda1.common *= scale
    start_working_set(ws)


cdef Status solve_block(const Job* job, Block* block, Py_ssize_t count) noexcept nogil:
    cdef WorkingSet* ws
    cdef Py_ssize_t i
    cdef Status status = OK
    for i in range(count):
        start_set(job, block, i)
    while True:
        for i in range(count):
            ws = block.sets + i
            if ws.progress == RUNNING:
                ask_for_violators(ws)
                submit(&block.scanner, &ws.query)
        if block.scanner.count == 0:
            break
        if not scan(&block.scanner):
            return STOPPED
        for i in range(count):
            ws = block.sets + i
            if ws.progress == RUNNING:
                extend_set(ws, &block.set_solver, &block.space)
                if should_stop(block.space.worker, (ws.size + 64.0)**2 * job.atoms.length):
                    return STOPPED
    for i in range(count):
        if status == OK:
            status = write_code(job, block, i, block.sets[i].code, block.sets[i].progress == FINISHED)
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
    if status == OK and job.request.solver == PURSUIT:
        status = pursue_block(job, block, count)
    elif status == OK and job.request.solver == LASSO:
        status = solve_block(job, block, count)
    if status != OK:
        worker.column += job.column_offset
    return NO_MEMORY if worker.arena.refused else status


cdef PerSignal values_of(cnp.ndarray values) except *:
    return PerSignal(<double*>data_of(values, cnp.NPY_DOUBLE), 0)


cdef tuple code_all(Job* job, inputs, QuantisedDictionary quantised, plan, ThreadPool* pool):
    job.atoms, job.width = &quantised.atoms, plan.block_width
    job.signals.values, job.column_offset = matrix_of(inputs.signals), inputs.first_column
    cdef Py_ssize_t task, done = 0, n = job.signals.values.columns, tasks = task_count(n, job.width)
    cdef cnp.ndarray starts = new_vector(n + 1, cnp.NPY_INT64), is_solved = new_vector(n, cnp.NPY_BOOL)
    cdef int i
    job.sizes = <int64_t*>cnp.PyArray_DATA(starts) + 1
    job.is_solved = <cnp.npy_bool*>cnp.PyArray_DATA(is_solved)
    job.blocks = <Block*>allocate_zeros(&pool.arena, pool.size, sizeof(Block))
    job.entries = <Entries*>allocate_zeros(&pool.arena, tasks, sizeof(Entries))
    raise_failure(pool)
    try:
        run_or_raise(
            pool, code_block, job, tasks, <double>job.width * job.atoms.length * job.atoms.dictionary.p
        )
    finally:
        for i in range(pool.size):
            destroy_set_solver(&job.blocks[i].set_solver)
    starts[0] = 0
    starts = starts.cumsum()
    cdef cnp.ndarray rows = new_vector(starts[n], cnp.NPY_INT32)
    cdef cnp.ndarray values = new_vector(starts[n], real_type())
    cdef const Entries* entries
    for task in range(tasks):
        entries = job.entries + task
        if entries.size:
            memcpy(<int32_t*>cnp.PyArray_DATA(rows) + done, entries.rows, entries.size * sizeof(int32_t))
            memcpy(reals(values) + done, entries.values, entries.size * sizeof(real))
        done += entries.size
    return (values, rows, starts), is_solved


def scan_pursuit(inputs, QuantisedDictionary quantised not None, options, plan, start, int threads):
    cdef Job job
    cdef Scheduler scheduler = Scheduler(threads)
    memset(&job, 0, sizeof(Job))
    job.request.solver = PURSUIT
    job.request.lambda1 = values_of(options.lambda1)
    job.request.max_atoms = values_of(options.max_atoms)
    job.request.max_error = values_of(options.max_error)
    job.request.pursuit.rule, job.request.pursuit.positive = <Rule><int>options.rule, options.positive
    job.credit, job.replaced = plan.exact_products, plan.replaced_atoms
    job.shortlist.width, job.shortlist.steps = plan.listed_atoms, plan.steps_per_scan
    job.shortlist.ratio = plan.ratio
    if start is not None:
        job.start = sparse_of(start)
    job.axes.p = job.axes.padded = quantised.atoms.length
    job.coordinates.dictionary = &job.axes
    return code_all(&job, inputs, quantised, plan, &scheduler.pool)


def scan_lasso(inputs, QuantisedDictionary quantised not None, options, plan, calls, int threads):
    cdef Job job
    cdef Scheduler scheduler = Scheduler(threads)
    memset(&job, 0, sizeof(Job))
    job.request.solver = LASSO
    job.request.lambda1, job.request.max_atoms = values_of(options.lambda1), PerSignal(NULL, INFINITY)
    job.request.lasso.mode, job.request.lasso.positive = <LassoMode><int>options.mode, options.positive
    job.request.lasso.max_segments = options.max_segments
    job.set_solver.calls = <SingleCalls*>PyCapsule_GetPointer(calls, NULL)
    job.set_solver.lambda2 = options.lambda2
    return code_all(&job, inputs, quantised, plan, &scheduler.pool)
