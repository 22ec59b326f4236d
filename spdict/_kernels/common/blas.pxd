# The one file that knows BLAS and LAPACK, called through SciPy's bindings. All column-major.

from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemm, drot, dtrsv, sgemm
from scipy.linalg.cython_lapack cimport dgesdd, dlartg, dstevx

from .memory cimport Arena, allocate
from .simd cimport real

include "blas_int.pxi"  # written by meson.build, for the SciPy of this build


cdef inline void gemm(
    const char* forms, blas_int rows, blas_int columns, blas_int depth, double alpha,
    const real* a, blas_int lda, const real* b, blas_int ldb, double beta, real* c, blas_int ldc,
) noexcept nogil:
    """c = alpha * a @ b + beta * c. `forms` has a letter for each of a and b: T transposes it."""
    cdef char a_form = forms[0], b_form = forms[1]
    cdef float alpha32 = <float>alpha, beta32 = <float>beta
    if sizeof(real) == 4:
        sgemm(&a_form, &b_form, &rows, &columns, &depth, &alpha32, <float*>a, &lda, <float*>b, &ldb,
              &beta32, <float*>c, &ldc)
    else:
        dgemm(&a_form, &b_form, &rows, &columns, &depth, &alpha, <double*>a, &lda, <double*>b, &ldb,
              &beta, <double*>c, &ldc)


cdef inline void solve_upper(
    bint transpose, blas_int size, const double* upper, blas_int stride, double* x
) noexcept nogil:
    """x = inv(upper) @ x, or inv(upper).T @ x."""
    cdef char part = c'U', form = c'T' if transpose else c'N', diagonal = c'N'
    cdef blas_int step = 1
    if size > 0:
        dtrsv(&part, &form, &diagonal, &size, <double*>upper, &stride, x, &step)


cdef inline void rotate_rows(double* corner, blas_int columns, blas_int stride) noexcept nogil:
    """Zero corner[1] by a Givens rotation of the two rows that start at `corner`."""
    cdef double cosine, sine, length
    dlartg(corner, corner + 1, &cosine, &sine, &length)
    drot(&columns, corner, &stride, corner + 1, &stride, &cosine, &sine)


cdef inline bint top_eigenvector(
    blas_int size, const double* diagonal, const double* off_diagonal, double* vector,
    double* work, blas_int* integer_work,
) noexcept nogil:
    """Find the eigenvector of the largest eigenvalue of a symmetric tridiagonal matrix.

    The work arrays hold 8 * size and 6 * size entries. Return False if LAPACK fails.
    """
    cdef char job = c'V', selection = c'I'
    cdef double unused = 0
    cdef blas_int found, info, i
    for i in range(size):
        work[i] = diagonal[i]
        work[size + i] = off_diagonal[i]
    dstevx(&job, &selection, &size, work, work + size, &unused, &unused, &size, &size, &unused,
           &found, work + 2 * size, vector, &size, work + 3 * size, integer_work,
           integer_work + 5 * size, &info)
    return info == 0


cdef struct Svd:
    blas_int rows
    blas_int columns
    blas_int count  # the number of singular values
    double* values
    double* left  # rows x count
    double* right  # count x columns
    double* copy
    double* work
    blas_int work_size
    blas_int* integer_work


cdef inline blas_int run_svd(Svd* svd, bint with_vectors) noexcept nogil:
    cdef char job = c'S' if with_vectors else c'N'
    cdef blas_int info
    dgesdd(&job, &svd.rows, &svd.columns, svd.copy, &svd.rows, svd.values, svd.left, &svd.rows,
           svd.right, &svd.count, svd.work, &svd.work_size, svd.integer_work, &info)
    return info


cdef inline void init_svd(Svd* svd, blas_int rows, blas_int columns, Arena* arena) noexcept nogil:
    cdef double[2] wanted
    cdef int with_vectors
    svd.rows, svd.columns, svd.count = rows, columns, min(rows, columns)
    svd.values = <double*>allocate(arena, svd.count, sizeof(double))
    svd.left = <double*>allocate(arena, <Py_ssize_t>rows * svd.count, sizeof(double))
    svd.right = <double*>allocate(arena, <Py_ssize_t>columns * svd.count, sizeof(double))
    svd.copy = <double*>allocate(arena, <Py_ssize_t>rows * columns, sizeof(double))
    svd.integer_work = <blas_int*>allocate(arena, 8 * svd.count, sizeof(blas_int))
    for with_vectors in range(2):
        svd.work, svd.work_size = wanted + with_vectors, -1
        run_svd(svd, with_vectors)
    svd.work_size = <blas_int>max(wanted[0], wanted[1])
    svd.work = <double*>allocate(arena, svd.work_size, sizeof(double))


cdef inline bint decompose(Svd* svd, const double* matrix, bint with_vectors) noexcept nogil:
    memcpy(svd.copy, matrix, <Py_ssize_t>svd.rows * svd.columns * sizeof(double))
    return run_svd(svd, with_vectors) == 0
