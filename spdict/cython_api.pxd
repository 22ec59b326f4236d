# The lasso, NNLS and OMP on one signal, without the GIL. The manual's page "From Cython" has more.
#
# A workspace serves one thread at a time, in one precision. Matrices are column-major.
# Each solver writes all p entries of `code`, which are valid only if it returns SOLVED.

from cython cimport floating

cdef enum Status:
    SOLVED = 0
    BAD_ARGUMENT = 1  # a NULL, a value out of range, the wrong precision, or no dictionary yet
    NO_MEMORY = 2
    DICTIONARY_NOT_FINITE = 3
    SIGNAL_NOT_FINITE = 4
    CODE_OUT_OF_RANGE = 5  # of the floating-point type
    NOT_SOLVED = 6  # no code meets the optimality conditions in double precision

ctypedef void* Workspace

# Returns a workspace for m x p dictionaries, or NULL. itemsize is sizeof(float) or sizeof(double).
cdef Workspace new_workspace(Py_ssize_t m, Py_ssize_t p, size_t itemsize) noexcept nogil
cdef void free_workspace(Workspace workspace) noexcept nogil

# D must stay alive and unchanged while it is in use.
# The Gram matrix is worth its cost from about p/80 signals on.
cdef Status set_dictionary(
    Workspace workspace, const floating* D, double lambda2, bint with_gram
) noexcept nogil

# As spdict.lasso, with the dictionary's lambda2.
cdef Status lasso(
    Workspace workspace, const floating* x, double lambda1, int mode, bint pos, floating* code
) noexcept nogil

# Least squares with code >= 0, and the dictionary's lambda2 as a ridge.
cdef Status nnls(Workspace workspace, const floating* x, floating* code) noexcept nogil

# As spdict.omp. L may be -1, and eps 0, for no such limit. The dictionary's lambda2 must be 0.
cdef Status omp(
    Workspace workspace, const floating* x, Py_ssize_t L, double eps, bint classical, floating* code
) noexcept nogil
