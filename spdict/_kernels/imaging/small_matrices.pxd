# Products and inverses of matrices with a few dozen rows, for which BLAS and LAPACK are slow.
# All are column-major. Their columns are padded with zeros to whole vectors, and each matrix is
# followed by SPARE_COLUMNS more columns, which a product may overwrite.

from ..common.simd cimport (
    LANES, lane_numbers, load, real, splat, store, vec, where_greater, whole_vectors,
)
from ..common.tiles cimport Combinations, combine

cdef enum:
    SPARE_COLUMNS = 4  # a product is computed this many columns at a time
    PANEL = 8  # pivots that are eliminated together; a multiple of SPARE_COLUMNS


cdef struct Factor:
    const real* values
    Py_ssize_t stride
    Py_ssize_t columns


cdef inline void multiply(
    real* out, Factor left, Factor right, bint adding, const real** pointers
) noexcept nogil:
    """Set `out` to left @ right, or add that to it. `pointers` has room for the columns of left."""
    cdef Combinations c
    cdef Py_ssize_t i, j = 0
    for i in range(left.columns):
        pointers[i] = left.values + i * left.stride
    c.columns, c.count, c.first_scale, c.is_backward = pointers, left.columns, 1, False
    while j < right.columns:
        for i in range(SPARE_COLUMNS):
            c.outs[i] = out + (j + i) * left.stride
            c.bases[i] = c.outs[i] if adding else NULL
            c.weights[i] = right.values + (j + i) * right.stride
        combine(&c, left.stride, SPARE_COLUMNS)
        j += SPARE_COLUMNS


cdef inline vec with_lane(vec values, Py_ssize_t lane, real value) noexcept nogil:
    """Replace one lane. A number that is out of range changes nothing."""
    cdef vec distances = lane_numbers() - splat(lane)
    return where_greater(distances * distances, splat(0), values, splat(value))


cdef inline void eliminate_in_panel(
    real* panel, Py_ssize_t stride, Py_ssize_t columns, Py_ssize_t pivot, Py_ssize_t row
) noexcept nogil:
    """Do one step of Gauss-Jordan inversion in place, on these columns only."""
    cdef real factors[PANEL]
    cdef real* part
    cdef vec multipliers, scale = splat(1 / panel[pivot * stride + row])
    cdef Py_ssize_t i, j, lane
    for j in range(columns):
        factors[j] = panel[j * stride + row]
    for i in range(stride // LANES):
        part, lane = panel + i * LANES, row - i * LANES
        multipliers = with_lane(-load(part + pivot * stride), lane, 1) * scale
        for j in range(columns):
            store(
                part + j * stride,
                with_lane(load(part + j * stride), lane, 0) + multipliers * splat(factors[j]),
            )
        store(part + pivot * stride, multipliers)


cdef inline void invert(
    real* matrix, Py_ssize_t size, real* rows, const real** pointers
) noexcept nogil:
    """Invert a positive definite matrix in place, by Gauss-Jordan elimination in panels.

    `rows` has room for PANEL rows of the matrix, with its spare columns.
    """
    cdef Py_ssize_t first, i, j, last = 0, stride = whole_vectors(size)
    cdef Factor panel
    while last < size:
        first, last = last, min(last + PANEL, size)
        for i in range(first, last):
            eliminate_in_panel(matrix + first * stride, stride, last - first, i - first, i)
        # Every other column replaces its entries in the pivots' rows by that mix of the panel.
        for j in range(size):
            if not first <= j < last:
                for i in range(last - first):
                    rows[j * PANEL + i] = matrix[j * stride + first + i]
                    matrix[j * stride + first + i] = 0
        panel = Factor(matrix + first * stride, stride, last - first)
        multiply(matrix, panel, Factor(rows, PANEL, first), True, pointers)
        multiply(
            matrix + last * stride, panel, Factor(rows + last * PANEL, PANEL, size - last), True,
            pointers,
        )
