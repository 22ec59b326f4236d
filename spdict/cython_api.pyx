"""The solvers for one signal, for other Cython modules. cython_api.pxd describes them."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from coding_constants cimport (
    CLASSICAL_OMP, ERROR_BOUND, FORWARD_SELECTION, L1_BOUND, NO_LIMIT, PENALTY, LassoMode,
)

from ._kernels.coding.options cimport LASSO, PURSUIT, Request
from ._kernels.coding.single_calls cimport SingleCalls

from spdict import _kernels
from spdict._base import checks


cdef struct Handle:
    const SingleCalls* calls
    void* single
    bint has_atoms
    bint has_ridge


cdef const SingleCalls* calls_in(dtype) except NULL:
    return <SingleCalls*>PyCapsule_GetPointer(_kernels.kernels(dtype).single_calls, NULL)


cdef const SingleCalls* FLOAT_CALLS = calls_in(checks.FLOAT32)
cdef const SingleCalls* DOUBLE_CALLS = calls_in(checks.FLOAT64)
cdef Py_ssize_t MOST_ROWS = checks.MOST_ROWS, MOST_ATOMS = checks.MOST_ATOMS


cdef const SingleCalls* calls_for(size_t itemsize) noexcept nogil:
    return FLOAT_CALLS if itemsize == 4 else DOUBLE_CALLS if itemsize == 8 else NULL


cdef Workspace new_workspace(Py_ssize_t m, Py_ssize_t p, size_t itemsize) noexcept nogil:
    cdef const SingleCalls* calls = calls_for(itemsize)
    if calls == NULL or not (0 < m <= MOST_ROWS and 0 < p <= MOST_ATOMS):
        return NULL
    cdef Handle* handle = <Handle*>malloc(sizeof(Handle))
    if handle != NULL:
        handle[0] = Handle(calls, calls.create(m, p), False, False)
        if handle.single != NULL:
            return handle
    free(handle)
    return NULL


cdef void free_workspace(Workspace workspace) noexcept nogil:
    cdef Handle* handle = <Handle*>workspace
    if handle != NULL:
        handle.calls.destroy(handle.single)
        free(handle)


cdef Status set_dictionary(
    Workspace workspace, const floating* D, double lambda2, bint with_gram
) noexcept nogil:
    cdef Handle* handle = <Handle*>workspace
    cdef Status status = BAD_ARGUMENT
    if handle == NULL:
        return status
    if handle.calls == calls_for(sizeof(floating)) and D != NULL and 0 <= lambda2 < INFINITY:
        status = <Status>handle.calls.set_atoms(handle.single, D, lambda2, with_gram)
    handle.has_atoms, handle.has_ridge = status == SOLVED, lambda2 > 0
    return status


cdef Status solve(
    Handle* handle, const Request* request, const floating* x, floating* code
) noexcept nogil:
    if (handle == NULL or x == NULL or code == NULL or not handle.has_atoms
            or handle.calls != calls_for(sizeof(floating))
            or (handle.has_ridge and request.solver == PURSUIT)):
        return BAD_ARGUMENT
    return <Status>handle.calls.solve(handle.single, request, x, code)


cdef Status lasso(
    Workspace workspace, const floating* x, double lambda1, int mode, bint pos, floating* code
) noexcept nogil:
    cdef Request request
    if mode not in (L1_BOUND, ERROR_BOUND, PENALTY) or not 0 <= lambda1 < INFINITY:
        return BAD_ARGUMENT
    memset(&request, 0, sizeof(Request))
    request.solver, request.lambda1.common, request.max_atoms.common = LASSO, lambda1, INFINITY
    request.lasso.mode, request.lasso.positive = <LassoMode>mode, pos
    request.lasso.max_segments = NO_LIMIT
    return solve(<Handle*>workspace, &request, x, code)


cdef Status nnls(Workspace workspace, const floating* x, floating* code) noexcept nogil:
    return lasso(workspace, x, 0, PENALTY, True, code)


cdef Status omp(
    Workspace workspace, const floating* x, Py_ssize_t L, double eps, bint classical, floating* code
) noexcept nogil:
    cdef Request request
    if L < -1 or not 0 <= eps < INFINITY:
        return BAD_ARGUMENT
    memset(&request, 0, sizeof(Request))
    request.solver, request.max_error.common = PURSUIT, eps
    request.max_atoms.common = INFINITY if L == -1 else L
    request.pursuit.rule = CLASSICAL_OMP if classical else FORWARD_SELECTION
    return solve(<Handle*>workspace, &request, x, code)
