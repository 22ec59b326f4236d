# NumPy arrays as C sees them: dense in any layout and type, or compressed sparse columns.

cimport numpy as cnp
from cython cimport floating
from libc.stdint cimport int32_t, int64_t

from .half cimport Half, widened
from .simd cimport real


cdef struct Matrix:
    const char* data  # NULL for None
    Py_ssize_t rows
    Py_ssize_t columns
    Py_ssize_t row_step  # in bytes
    Py_ssize_t column_step
    int type
    const float* table  # for a type that NumPy does not define: the value of each bit pattern


cdef struct Sparse:
    real* values
    int32_t* rows
    int64_t* starts
    Py_ssize_t columns


ctypedef fused number:
    signed char
    unsigned char
    short
    unsigned short
    int
    unsigned int
    long long
    unsigned long long
    Half
    float
    double


cdef inline int real_type() noexcept nogil:
    return cnp.NPY_FLOAT if sizeof(real) == 4 else cnp.NPY_DOUBLE


cdef inline cnp.ndarray new_vector(cnp.npy_intp length, int type):
    return cnp.PyArray_EMPTY(1, &length, type, 0)


cdef inline cnp.ndarray new_matrix(cnp.npy_intp rows, cnp.npy_intp columns):
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_EMPTY(2, shape, real_type(), 1)


cdef inline void* data_of(cnp.ndarray array, int type) except? NULL:
    """Return the memory of a column-major array of the given type, or NULL for None."""
    if array is None:
        return NULL
    if not (cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), type)
            and cnp.PyArray_ISFARRAY_RO(array)):
        raise TypeError("a kernel was given an array of the wrong type or layout")
    return cnp.PyArray_DATA(array)


cdef inline real* reals(cnp.ndarray array) except? NULL:
    return <real*>data_of(array, real_type())


cdef inline Matrix matrix_of(cnp.ndarray array) except *:
    """Describe `array`, which may be None. Refuse one that `gather` cannot read."""
    if array is None:
        return Matrix(NULL, 0, 0, 0, 0, 0, NULL)
    cdef int type = cnp.PyArray_TYPE(array)
    cdef bint is_known = (type == cnp.NPY_DOUBLE or type == cnp.NPY_FLOAT or type == cnp.NPY_FLOAT16
                          or type == cnp.NPY_BOOL or cnp.PyTypeNum_ISINTEGER(type))
    cdef const float* table = NULL
    if cnp.PyTypeNum_ISUSERDEF(type):
        from spdict._base import arrays
        is_known = arrays.is_foreign(array.dtype)
        if is_known:  # The table is cached, so it outlives this call.
            table = <float*>data_of(arrays.value_table(array.dtype), cnp.NPY_FLOAT)
            type = cnp.NPY_UBYTE if cnp.PyArray_ITEMSIZE(array) == 1 else cnp.NPY_USHORT
    if not (is_known and cnp.PyArray_NDIM(array) == 2 and cnp.PyArray_ISBEHAVED_RO(array)):
        raise TypeError("a kernel was given an array of the wrong type or layout")
    return Matrix(
        cnp.PyArray_BYTES(array), array.shape[0], array.shape[1], array.strides[0],
        array.strides[1], type, table,
    )


cdef inline Sparse sparse_of(codes) except *:
    return Sparse(
        reals(codes.values), <int32_t*>data_of(codes.rows, cnp.NPY_INT32),
        <int64_t*>data_of(codes.starts, cnp.NPY_INT64), len(codes.starts) - 1,
    )


cdef inline const real* in_place(const Matrix* matrix, Py_ssize_t column) noexcept nogil:
    """Return a column's address, or NULL unless the matrix is column-major and of type `real`."""
    if (matrix.type == real_type() and matrix.row_step == sizeof(real)
            and matrix.column_step == matrix.rows * <Py_ssize_t>sizeof(real)):
        return <const real*>(matrix.data + column * matrix.column_step)
    return NULL


cdef inline void gather_as(
    const number* source, const Matrix* matrix, Py_ssize_t count, real* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t down = matrix.row_step // <Py_ssize_t>sizeof(number)
    cdef Py_ssize_t across = matrix.column_step // <Py_ssize_t>sizeof(number)
    cdef const float* table = matrix.table
    cdef Py_ssize_t i, j, band, band_rows = matrix.rows if down == 1 else 8
    # Bands of rows read a row-major matrix one cache line after another.
    for band in range((matrix.rows + band_rows - 1) // band_rows):
        for j in range(count):
            for i in range(band * band_rows, min((band + 1) * band_rows, matrix.rows)):
                if number is Half:
                    out[j * stride + i] = widened(source[j * across + i * down])
                elif sizeof(number) <= 2 and table != NULL:
                    out[j * stride + i] = table[<Py_ssize_t>source[j * across + i * down]]
                else:
                    out[j * stride + i] = <real>source[j * across + i * down]


cdef inline void gather(
    const Matrix* matrix, Py_ssize_t first, Py_ssize_t count, real* out, Py_ssize_t stride
) noexcept nogil:
    """Copy `count` columns, as `real`, to columns that lie `stride` apart."""
    cdef const char* source = matrix.data + first * matrix.column_step
    cdef int type = matrix.type
    cdef bint long_is_int = sizeof(long) == sizeof(int)
    if type == cnp.NPY_DOUBLE:
        gather_as(<const double*>source, matrix, count, out, stride)
    elif type == cnp.NPY_FLOAT:
        gather_as(<const float*>source, matrix, count, out, stride)
    elif type == cnp.NPY_FLOAT16:
        gather_as(<const Half*>source, matrix, count, out, stride)
    elif type == cnp.NPY_BOOL or type == cnp.NPY_UBYTE:  # The input checks make each True a 1.
        gather_as(<const unsigned char*>source, matrix, count, out, stride)
    elif type == cnp.NPY_BYTE:
        gather_as(<const signed char*>source, matrix, count, out, stride)
    elif type == cnp.NPY_SHORT:
        gather_as(<const short*>source, matrix, count, out, stride)
    elif type == cnp.NPY_USHORT:
        gather_as(<const unsigned short*>source, matrix, count, out, stride)
    elif type == cnp.NPY_INT or (type == cnp.NPY_LONG and long_is_int):
        gather_as(<const int*>source, matrix, count, out, stride)
    elif type == cnp.NPY_UINT or (type == cnp.NPY_ULONG and long_is_int):
        gather_as(<const unsigned int*>source, matrix, count, out, stride)
    elif type == cnp.NPY_LONG or type == cnp.NPY_LONGLONG:
        gather_as(<const long long*>source, matrix, count, out, stride)
    elif type == cnp.NPY_ULONG or type == cnp.NPY_ULONGLONG:
        gather_as(<const unsigned long long*>source, matrix, count, out, stride)


cdef inline void scatter_as(
    floating* target, const Matrix* matrix, Py_ssize_t count, const real* source
) noexcept nogil:
    cdef Py_ssize_t down = matrix.row_step // <Py_ssize_t>sizeof(floating)
    cdef Py_ssize_t across = matrix.column_step // <Py_ssize_t>sizeof(floating)
    cdef Py_ssize_t i, j, band, rows = matrix.rows
    if down == 1:
        for j in range(count):
            for i in range(rows):
                target[j * across + i] = <floating>source[j * rows + i]
    else:
        for band in range((rows + 7) // 8):
            for j in range(count):
                for i in range(8 * band, min(8 * band + 8, rows)):
                    target[j * across + i * down] = <floating>source[j * rows + i]


cdef inline void scatter(
    const Matrix* matrix, Py_ssize_t first, Py_ssize_t count, const real* source
) noexcept nogil:
    """The reverse of `gather`, into float32 or float64."""
    cdef char* target = <char*>matrix.data + first * matrix.column_step
    if matrix.type == cnp.NPY_FLOAT:
        scatter_as(<float*>target, matrix, count, source)
    elif matrix.type == cnp.NPY_DOUBLE:
        scatter_as(<double*>target, matrix, count, source)
