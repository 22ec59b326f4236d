# One signal at a time, without the GIL: what spdict.cython_api calls, in this variant.

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from ..common.arrays cimport Matrix, real_type
from .chunk cimport Chunk, Signals, init_chunk, pose, read_chunk, set_limits, set_weights
from .dictionary cimport (
    Dictionary, fill_gram, gram_tasks, init_dictionary, scale_atoms, scale_tasks,
)
from .lasso cimport solve_lasso
from ..common.memory cimport release, allocate
from .output cimport Entries
from .problem cimport Method, is_lasso, is_pursuit
from .pursuit cimport solve_pursuit
from ..common.simd cimport real
from .single_calls cimport Request, SingleCalls
from ..common.scheduler cimport NO_MEMORY, NOT_SOLVED, OK, Status, ThreadPool, Worker
from .workspace cimport Workspace, init_workspace


cdef struct Single:
    ThreadPool pool  # is never told to stop
    Worker worker
    Dictionary dictionary
    Signals signals
    Chunk chunk
    Workspace space
    Entries entries
    real* gram  # kept while the dictionary has none


cdef inline void close_single(void* handle) noexcept nogil:
    release(&(<Single*>handle).worker.arena)
    free(handle)


cdef inline void* init_single(Py_ssize_t m, Py_ssize_t p) noexcept nogil:
    cdef Single* single = <Single*>calloc(1, sizeof(Single))
    if single == NULL:
        return NULL
    single.worker.pool = &single.pool
    single.worker.number = 1  # only worker 0 takes the GIL, to look for Ctrl-C
    single.signals.values = Matrix(NULL, m, 1, sizeof(real), m * sizeof(real), real_type())
    single.space.problem.dictionary = &single.dictionary
    single.space.problem.max_segments = INT64_MAX
    single.space.output.entries = &single.entries
    init_dictionary(&single.dictionary, m, p, True, &single.worker.arena)
    if single.worker.arena.refused or not (
        init_workspace(&single.space, &single.worker)
        and init_chunk(&single.chunk, &single.dictionary, &single.signals, 1, &single.worker.arena)
    ):
        close_single(single)
        return NULL
    return single


cdef inline int set_atoms(
    void* handle, const void* atoms, double lambda2, bint with_gram
) noexcept nogil:
    cdef Single* single = <Single*>handle
    cdef Dictionary* d = &single.dictionary
    cdef Py_ssize_t task
    cdef Status status
    d.atoms, d.lambda2, d.gram, d.has_unit_vectors = <const real*>atoms, lambda2, NULL, False
    for task in range(scale_tasks(d)):
        status = scale_atoms(d, task, &single.worker)
        if status != OK:
            return status
    set_weights(&single.chunk, False)
    if with_gram:
        if single.gram == NULL:
            single.gram = <real*>allocate(&single.worker.arena, d.padded * d.p, sizeof(real))
            single.worker.arena.refused = 0  # columns on demand do the same job
        d.gram = single.gram
    for task in range(0 if d.gram == NULL else gram_tasks(d)):
        fill_gram(d, task, &single.worker)
    return OK


cdef inline int solve_single(
    void* handle, const Request* request, const void* signal, void* code
) noexcept nogil:
    cdef Single* single = <Single*>handle
    cdef Workspace* space = &single.space
    if not (is_lasso(request.method) or is_pursuit(request.method)):
        return NOT_SOLVED
    if single.worker.arena.refused:
        return NO_MEMORY
    single.signals.values.data = <const char*>signal
    cdef Status status = read_chunk(&single.chunk, 0, 1, &single.worker)
    if status != OK:
        return status
    space.problem.method, space.problem.positive = <Method>request.method, request.positive
    pose(&single.chunk, 0, &space.problem)
    space.output.signal_scale = single.chunk.scales[0]
    set_limits(
        &single.chunk, &space.problem, space.output.signal_scale, request.lambda1,
        request.max_error, INFINITY if request.max_atoms < 0 else request.max_atoms,
    )
    space.output.dense = <real*>memset(code, 0, single.dictionary.p * sizeof(real))
    return solve_pursuit(space) if is_pursuit(request.method) else solve_lasso(space)


cdef inline SingleCalls list_single_calls() noexcept:
    return SingleCalls(init_single, close_single, set_atoms, solve_single)
