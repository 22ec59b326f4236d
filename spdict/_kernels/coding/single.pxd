# Coding one signal at a time without the GIL, for spdict.cython_api.

from libc.stdlib cimport calloc, free
from libc.string cimport memset

from ..common.arrays cimport Matrix, real_type
from ..common.memory cimport allocate, release
from ..common.scheduler cimport NO_MEMORY, OK, Status, ThreadPool, Worker
from ..common.simd cimport real
from .chunk cimport Signals
from .dictionary cimport Dictionary
from .options cimport LASSO, PURSUIT, Request
from .output cimport Entries
from .preparation cimport (
    fill_gram, gram_tasks, init_dictionary, scale_atoms, scale_tasks, set_weights,
)
from .single_calls cimport SingleCalls
from .solvers cimport Solvers, code_range, init_solver, init_solvers


cdef struct Single:
    ThreadPool pool  # it is never told to stop
    Worker worker
    Dictionary dictionary
    Signals signals
    Solvers solvers
    Entries entries
    real* gram  # its memory is kept for later dictionaries


cdef inline void destroy_single(void* handle) noexcept nogil:
    release(&(<Single*>handle).worker.arena)
    free(handle)


cdef inline void* create_single(Py_ssize_t m, Py_ssize_t p) noexcept nogil:
    cdef Single* single = <Single*>calloc(1, sizeof(Single))
    if single == NULL:
        return NULL
    single.worker.pool = &single.pool
    single.worker.number = 1  # only worker 0 takes the GIL, to look for Ctrl-C
    single.signals.values = Matrix(NULL, m, 1, sizeof(real), m * sizeof(real), real_type(), NULL)
    single.solvers.space.output.entries = &single.entries
    init_dictionary(&single.dictionary, m, p, True, &single.worker.arena)
    init_solvers(&single.solvers, &single.dictionary, &single.signals, 1, &single.worker)
    if init_solver(&single.solvers, LASSO) == OK and init_solver(&single.solvers, PURSUIT) == OK:
        return single
    destroy_single(single)
    return NULL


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
    set_weights(&d.weights, d, False)
    if with_gram:
        if single.gram == NULL:
            single.gram = <real*>allocate(&single.worker.arena, d.padded * d.p, sizeof(real))
            single.worker.arena.refused = 0  # without it, columns are computed on demand
        d.gram = single.gram
    for task in range(0 if d.gram == NULL else gram_tasks(d)):
        fill_gram(d, task, &single.worker)
    return OK


cdef inline int solve_single(
    void* handle, const Request* request, const void* signal, void* code
) noexcept nogil:
    cdef Single* single = <Single*>handle
    if single.worker.arena.refused:
        return NO_MEMORY
    single.signals.values.data = <const char*>signal
    single.solvers.space.output.dense = <real*>memset(code, 0, single.dictionary.p * sizeof(real))
    return code_range(&single.solvers, request, 0, 1)


cdef inline SingleCalls list_single_calls() noexcept:
    return SingleCalls(create_single, destroy_single, set_atoms, solve_single)
