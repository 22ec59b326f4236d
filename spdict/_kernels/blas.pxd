# The one file that knows BLAS and LAPACK, called through SciPy's bindings. All column-major.

from scipy.linalg.cython_blas cimport dgemm, drot, dtrsv, sgemm
from scipy.linalg.cython_lapack cimport dlartg, dstevx

from .simd cimport real

ctypedef int blas_int


cdef inline void gemm(
    bint transpose_b, blas_int rows, blas_int columns, blas_int depth, double alpha,
    const real* a, blas_int lda, const real* b, blas_int ldb, double beta, real* c, blas_int ldc,
) noexcept nogil:
    """c = alpha * a @ b + beta * c, with b.T in place of b on request."""
    cdef char plain = c'N', form = c'T' if transpose_b else c'N'
    cdef float alpha32 = <float>alpha, beta32 = <float>beta
    if sizeof(real) == 4:
        sgemm(&plain, &form, &rows, &columns, &depth, &alpha32, <float*>a, &lda, <float*>b, &ldb,
              &beta32, <float*>c, &ldc)
    else:
        dgemm(&plain, &form, &rows, &columns, &depth, &alpha, <double*>a, &lda, <double*>b, &ldb,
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
    blas_int size, const double* diagonal, const double* beside, double* vector, double* work,
    blas_int* integer_work,
) noexcept nogil:
    """Of a symmetric tridiagonal matrix. The work arrays hold 8 * size and 6 * size entries."""
    cdef char job = c'V', selection = c'I'
    cdef double unused = 0
    cdef blas_int found, info, i
    for i in range(size):
        work[i] = diagonal[i]
        work[size + i] = beside[i]
    dstevx(&job, &selection, &size, work, work + size, &unused, &unused, &size, &size, &unused,
           &found, work + 2 * size, vector, &size, work + 3 * size, integer_work,
           integer_work + 5 * size, &info)
    return info == 0
