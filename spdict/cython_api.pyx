"""The solvers for one signal, for other Cython modules. cython_api.pxd describes them."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY
from libc.stdlib cimport free, malloc

from ._kernels.coding.single_calls cimport Request, SingleCalls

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
cdef int PENALTY = 2
cdef int FORWARD_SELECTION = 3, CLASSICAL_OMP = 4


cdef const SingleCalls* calls_for(size_t itemsize) noexcept nogil:
    return FLOAT_CALLS if itemsize == 4 else DOUBLE_CALLS if itemsize == 8 else NULL


cdef Workspace new_workspace(Py_ssize_t m, Py_ssize_t p, size_t itemsize) noexcept nogil:
    cdef const SingleCalls* calls = calls_for(itemsize)
    if calls == NULL or not (0 < m <= MOST_ROWS and 0 < p <= MOST_ATOMS):
        return NULL
    cdef Handle* handle = <Handle*>malloc(sizeof(Handle))
    if handle != NULL:
        handle[0] = Handle(calls, calls.open(m, p), False, False)
        if handle.single != NULL:
            return handle
    free(handle)
    return NULL


cdef void free_workspace(Workspace workspace) noexcept nogil:
    cdef Handle* handle = <Handle*>workspace
    if handle != NULL:
        handle.calls.close(handle.single)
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
    Handle* handle, Request request, const floating* x, floating* code
) noexcept nogil:
    if (handle == NULL or x == NULL or code == NULL or not handle.has_atoms
            or handle.calls != calls_for(sizeof(floating))
            or not (0 <= request.lambda1 < INFINITY and 0 <= request.max_error < INFINITY)
            or (handle.has_ridge and request.method >= FORWARD_SELECTION)):
        return BAD_ARGUMENT
    return <Status>handle.calls.solve(handle.single, &request, x, code)


cdef Status lasso(
    Workspace workspace, const floating* x, double lambda1, int mode, bint pos, floating* code
) noexcept nogil:
    if not 0 <= mode <= PENALTY:
        return BAD_ARGUMENT
    return solve(<Handle*>workspace, Request(mode, lambda1, 0, -1, pos), x, code)


cdef Status nnls(Workspace workspace, const floating* x, floating* code) noexcept nogil:
    return lasso(workspace, x, 0, PENALTY, True, code)


cdef Status omp(
    Workspace workspace, const floating* x, Py_ssize_t L, double eps, bint classical, floating* code
) noexcept nogil:
    cdef int method = CLASSICAL_OMP if classical else FORWARD_SELECTION
    if L < -1:
        return BAD_ARGUMENT
    return solve(<Handle*>workspace, Request(method, 0, eps, L, False), x, code)
