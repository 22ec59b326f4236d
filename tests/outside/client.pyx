# cython: boundscheck=False
"""A package of someone else's, which solves one signal after another without the GIL."""

from cython cimport floating
from spdict cimport cython_api as sp


def solve(
    str solver, const floating[::1, :] X, const floating[::1, :] D, floating[::1, :] A,
    double lambda1=0, double lambda2=0, int mode=2, bint pos=False, Py_ssize_t L=-1, double eps=0,
    bint classical=False, bint with_gram=False, bint new_dictionary=False, size_t itemsize=0,
):
    cdef bint is_lasso = solver == "lasso", is_omp = solver == "omp"
    cdef sp.Workspace workspace
    cdef sp.Status status = sp.SOLVED
    cdef Py_ssize_t i
    with nogil:
        workspace = sp.new_workspace(D.shape[0], D.shape[1], itemsize or sizeof(floating))
        for i in range(X.shape[1]):
            if i == 0 or new_dictionary:
                status = sp.set_dictionary(workspace, &D[0, 0], lambda2, with_gram)
            if status != sp.SOLVED:
                break
            if is_lasso:
                status = sp.lasso(workspace, &X[0, i], lambda1, mode, pos, &A[0, i])
            elif is_omp:
                status = sp.omp(workspace, &X[0, i], L, eps, classical, &A[0, i])
            else:
                status = sp.nnls(workspace, &X[0, i], &A[0, i])
        sp.free_workspace(workspace)
    return status
