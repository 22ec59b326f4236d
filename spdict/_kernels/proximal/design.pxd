# The linear map from the coefficients W to the scores, and its adjoint: X @ W, or X @ W @ X.

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.string cimport memset

from ..common.arrays cimport Sparse, data_of, new_vector, reals, sparse_of
from ..common.blas cimport gemm
from ..common.memory cimport Arena, allocate
from ..common.scheduler cimport OK, Status, Task, ThreadPool, Worker, run
from ..common.vectors cimport Combination, dot, mixed_dot, subtract

cdef enum:
    LONG_COLUMN = 16  # On a shorter sparse column, a second loop costs more than it saves.


cdef struct Design:
    Py_ssize_t m
    Py_ssize_t p
    Py_ssize_t width  # the number of columns of W
    const double* dense  # X is stored in one of `dense`, `single` and `sparse`
    const float* single  # used if the width is 1, where float32 halves the memory traffic
    Sparse sparse
    bint two_sided
    double work  # the estimated cost of one product
    ThreadPool* pool  # computes each product, or NULL if each thread has its own problem

    const double* source  # this field and the next two describe the current product
    double* target
    Py_ssize_t block
    Combination used  # the columns of X that a single column of W uses
    double* halfway  # m x m, if two-sided


cdef inline int set_matrix(Design* design, matrix) except -1:
    """Point to a column-major array of floats or to sparse columns, which must outlive `design`."""
    if isinstance(matrix, cnp.ndarray):
        design.p, design.work = matrix.shape[1], matrix.size
        if matrix.itemsize == sizeof(float):
            design.single = <float*>data_of(matrix, cnp.NPY_FLOAT)
        else:
            design.dense = reals(matrix)
    else:
        design.sparse, design.p = sparse_of(matrix), matrix.width
        design.work = 4.0 * len(matrix.values)
    return 0


cdef inline void init_design(Design* design, Arena* arena) noexcept nogil:
    design.used.columns = <const double**>allocate(arena, design.p, sizeof(double*))
    design.used.weights = <double*>allocate(arena, design.p, sizeof(double))
    design.halfway = <double*>allocate(arena, design.two_sided * design.m ** 2, sizeof(double))


cdef inline Status forward_rows(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Design* d = <Design*>context
    cdef Py_ssize_t first = task * d.block, count = min(d.block, d.m - first)
    cdef double* out = d.target + first
    cdef Py_ssize_t i, j
    if d.single != NULL:
        memset(out, 0, count * sizeof(double))
        for j in range(d.p):
            if d.source[j] != 0:
                for i in range(count):
                    out[i] += d.source[j] * d.single[j * d.m + first + i]
    elif d.width > 1:
        gemm(b"NN", count, d.width, d.p, 1, d.dense + first, d.m, d.source, d.p, 0, out, d.m)
    else:
        subtract(out, <double*>memset(out, 0, count * sizeof(double)), &d.used, first, count, -1)
    return OK


cdef inline double sparse_dot(const Sparse* x, Py_ssize_t column, const double* y) noexcept nogil:
    """In a long column, four separate sums let the additions overlap."""
    cdef Py_ssize_t entry = x.starts[column], end = x.starts[column + 1]
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef bint is_long = end - entry >= LONG_COLUMN
    while is_long and entry + 4 <= end:
        a += x.values[entry] * y[x.rows[entry]]
        b += x.values[entry + 1] * y[x.rows[entry + 1]]
        c += x.values[entry + 2] * y[x.rows[entry + 2]]
        d += x.values[entry + 3] * y[x.rows[entry + 3]]
        entry += 4
    for entry in range(entry, end):
        a += x.values[entry] * y[x.rows[entry]]
    return (a + b) + (c + d)


cdef inline double column_energy(
    const Design* d, Py_ssize_t j, const double* other, double* scratch, double* product
) noexcept nogil:
    """Return the squared norm of a column of X, and store its inner product with `other`."""
    cdef const double* values = scratch
    cdef Py_ssize_t i
    if d.sparse.starts != NULL:
        values, product[0] = d.sparse.values + d.sparse.starts[j], sparse_dot(&d.sparse, j, other)
        return dot(values, values, d.sparse.starts[j + 1] - d.sparse.starts[j])
    if d.single == NULL:
        values = d.dense + j * d.m
    for i in range(0 if d.single == NULL else d.m):
        scratch[i] = d.single[j * d.m + i]
    product[0] = dot(values, other, d.m)
    return dot(values, values, d.m)


cdef inline Status adjoint_rows(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Design* d = <Design*>context
    cdef Py_ssize_t c, j, first = task * d.block, last = min(first + d.block, d.p)
    if d.single != NULL:
        for j in range(first, last):
            d.target[j] = mixed_dot(d.single + j * d.m, d.source, d.m)
    elif d.dense != NULL and d.width > 1:
        gemm(b"TN", last - first, d.width, d.m, 1, d.dense + first * d.m, d.m, d.source, d.m, 0,
             d.target + first, d.p)
    elif d.dense != NULL:
        for j in range(first, last):
            d.target[j] = dot(d.dense + j * d.m, d.source, d.m)
    else:
        for c in range(d.width):
            for j in range(first, last):
                d.target[c * d.p + j] = sparse_dot(&d.sparse, j, d.source + c * d.m)
    return OK


cdef inline void in_blocks(
    Design* design, Task task, Py_ssize_t rows, Py_ssize_t least, const double* source,
    double* target,
) noexcept nogil:
    """Run a product in blocks of rows. They depend only on the shapes, and not on the threads."""
    cdef Py_ssize_t blocks = 1
    while design.pool != NULL and blocks < 16 and rows >= 2 * blocks * least:
        blocks *= 2
    design.source, design.target = source, target
    design.block = (rows + 8 * blocks - 1) // (8 * blocks) * 8
    if design.pool == NULL:
        task(design, 0, NULL)
    else:
        run(design.pool, task, design, (rows + design.block - 1) // design.block,
            design.work / blocks)


cdef inline void sparse_forward(const Design* d, const double* w, double* out) noexcept nogil:
    cdef Py_ssize_t c, j, entry
    cdef double weight
    memset(out, 0, d.m * d.width * sizeof(double))
    for c in range(d.width):
        for j in range(d.p):
            weight = w[c * d.p + j]
            if weight != 0:
                for entry in range(d.sparse.starts[j], d.sparse.starts[j + 1]):
                    out[c * d.m + d.sparse.rows[entry]] += weight * d.sparse.values[entry]


cdef inline void forward(Design* d, const double* w, double* scores) noexcept nogil:
    cdef Py_ssize_t j, count = 0, m = d.m
    cdef Combination used = d.used  # local copies, so that the loop need not load them again
    cdef const double* dense = d.dense
    if d.sparse.starts != NULL:
        sparse_forward(d, w, scores)
        return
    for j in range(d.p if d.width == 1 and d.dense != NULL else 0):
        used.columns[count], used.weights[count] = dense + j * m, w[j]
        count += w[j] != 0
    d.used.count = count
    in_blocks(d, forward_rows, d.m, 256, w, d.halfway if d.two_sided else scores)
    if d.two_sided:
        gemm(b"NN", d.m, d.p, d.m, 1, d.halfway, d.m, d.dense, d.m, 0, scores, d.m)


cdef inline void adjoint(Design* d, const double* slopes, double* gradient) noexcept nogil:
    if d.two_sided:
        gemm(b"NT", d.m, d.m, d.p, 1, slopes, d.m, d.dense, d.m, 0, d.halfway, d.m)
        slopes = d.halfway
    in_blocks(d, adjoint_rows, d.p, 128, slopes, gradient)


cdef inline tuple column_summary(matrix, cnp.ndarray column, Py_ssize_t skipped):
    """See `summarise_columns` in interface.py."""
    cdef Design design
    memset(&design, 0, sizeof(Design))
    set_matrix(&design, matrix)
    design.m = len(column)
    cdef cnp.ndarray result = new_vector(design.p, cnp.NPY_DOUBLE)
    cdef cnp.ndarray scratch = new_vector(design.m, cnp.NPY_DOUBLE)
    cdef double* energies = reals(result)
    cdef double* spare = reals(scratch)
    cdef const double* other = reals(column)
    cdef double product, fraction = 0, least = INFINITY, most = 0
    cdef double norm = dot(other, other, design.m)
    cdef Py_ssize_t j
    for j in range(design.p):
        PyErr_CheckSignals()
        energies[j] = column_energy(&design, j, other, spare, &product)
        if energies[j] > 0:
            least, most = min(least, energies[j]), max(most, energies[j])
            if j < design.p - skipped and norm > 0:
                fraction = max(fraction, product / norm * product / energies[j])
    for j in range(design.p):
        if energies[j] == 0:
            energies[j] = least if most > 0 else 1
    return result, most / least, fraction
