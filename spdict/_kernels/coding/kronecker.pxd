# Products with K = kron(F1, ..., FN) that never form K.
#
# A row or a column of K has one index per factor, and the last index runs fastest. A column of K is
# the outer product of one column of each factor. K @ x takes one small matrix product per factor.
#
# Van Loan, "The ubiquitous Kronecker product", 2000.

cimport numpy as cnp
from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcpy, memset

from coding_constants cimport MOST_FACTORS

from ..common.arrays cimport Matrix, gather, matrix_of
from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.simd cimport LANES, load, real, splat, store, whole_vectors
from ..common.vectors cimport mixed_dot
from .panels cimport Product, multiply_matrices

cdef enum:
    TERMS_PER_PRODUCT = 64  # `combine_columns` takes this many at a time, to bound its memory


cdef struct Factor:
    const real* entries  # column-major
    Py_ssize_t height
    Py_ssize_t width
    Py_ssize_t stride  # the height in whole vectors; the padding holds zeros


cdef struct Kronecker:
    Factor* factors
    int count  # 0 if there is no such matrix
    Py_ssize_t height
    Py_ssize_t width


cdef struct Column:
    const real* parts[MOST_FACTORS]  # the column of each factor


cdef struct KroneckerScratch:
    real* buffers[2]
    real* last_parts  # for each term, the column of the last factor
    real* other_parts  # for each term, its weight times the outer product of the other columns


cdef inline int copy_factors(Kronecker* matrix, factors, Arena* arena) except -1:
    """Copy a sequence of arrays of any layout and type into the arena."""
    cdef Factor* factor
    cdef Matrix given
    cdef real* entries
    cdef cnp.ndarray array
    matrix[0] = Kronecker(<Factor*>allocate(arena, len(factors), sizeof(Factor)), 0, 1, 1)
    for array in factors:
        given = matrix_of(array)
        entries = <real*>allocate_zeros(
            arena, whole_vectors(given.rows) * given.columns, sizeof(real)
        )
        if arena.refused:
            raise MemoryError("there is not enough memory for the factors of the dictionary")
        factor = matrix.factors + matrix.count
        factor[0] = Factor(entries, given.rows, given.columns, whole_vectors(given.rows))
        gather(&given, 0, given.columns, entries, factor.stride)
        matrix.count += 1
        matrix.height *= given.rows
        matrix.width *= given.columns
    return 0


cdef inline const Factor* last_factor(const Kronecker* matrix) noexcept nogil:
    return matrix.factors + matrix.count - 1


cdef inline Py_ssize_t run_count(const Kronecker* matrix) noexcept nogil:
    """A column of K consists of this many runs, each a multiple of a column of the last factor."""
    return matrix.height // last_factor(matrix).height


cdef inline double work_of_a_product(const Kronecker* matrix, Py_ssize_t* longest) noexcept nogil:
    """Return the multiply-adds of K @ x, and raise `longest` to its longest intermediate vector."""
    cdef const Factor* factor
    cdef Py_ssize_t length = matrix.width
    cdef double work = 0
    cdef int axis
    for axis in range(matrix.count - 1, -1, -1):
        factor = matrix.factors + axis
        length = length // factor.width * (
            factor.stride if axis == matrix.count - 1 else factor.height
        )
        work += <double>length * factor.width
        longest[0] = max(longest[0], length)
    return work


cdef inline void init_kronecker_scratch(
    KroneckerScratch* scratch, const Kronecker* matrices, int count, Arena* arena
) noexcept nogil:
    """Make room for products with any of these matrices."""
    cdef Py_ssize_t longest = 0, stride = 0, runs = 0
    cdef int i
    for i in range(count):
        if matrices[i].count > 0:
            work_of_a_product(matrices + i, &longest)
            stride = max(stride, last_factor(matrices + i).stride)
            runs = max(runs, run_count(matrices + i))
    for i in range(2):
        scratch.buffers[i] = <real*>allocate_zeros(arena, longest + LANES, sizeof(real))
    scratch.last_parts = <real*>allocate(arena, TERMS_PER_PRODUCT * stride, sizeof(real))
    scratch.other_parts = <real*>allocate_zeros(
        arena, TERMS_PER_PRODUCT * (whole_vectors(runs) + LANES), sizeof(real)
    )


cdef inline void find_column(const Kronecker* matrix, uint32_t index, Column* out) noexcept nogil:
    cdef const Factor* factor
    cdef int axis
    for axis in range(matrix.count - 1, 0, -1):
        factor = matrix.factors + axis
        out.parts[axis] = factor.entries + index % <uint32_t>factor.width * factor.stride
        index //= <uint32_t>factor.width
    out.parts[0] = matrix.factors.entries + index * matrix.factors.stride


# Products in the working precision. They pad each run to whole vectors.

cdef inline bint has_padding(const Kronecker* matrix) noexcept nogil:
    return last_factor(matrix).stride != last_factor(matrix).height


cdef inline void scale_vectors(
    real* out, const real* x, real weight, Py_ssize_t length
) noexcept nogil:
    """out = weight * x. It reads and writes on to the end of the last vector."""
    cdef Py_ssize_t block
    for block in range(whole_vectors(length) // LANES):
        store(out + block * LANES, splat(weight) * load(x + block * LANES))


cdef inline void remove_padding(
    const Kronecker* matrix, const real* runs, real* out
) noexcept nogil:
    cdef Py_ssize_t i, height = last_factor(matrix).height, stride = last_factor(matrix).stride
    for i in range(run_count(matrix)):
        if i * height + stride <= matrix.height:
            scale_vectors(out + i * height, runs + i * stride, 1, height)
        else:
            memcpy(out + i * height, runs + i * stride, height * sizeof(real))


cdef inline void multiply_vector(
    const Kronecker* matrix, const real* x, KroneckerScratch* scratch, real* out
) noexcept nogil:
    """out = K @ x, for at least two factors."""
    cdef const Factor* factor = last_factor(matrix)
    cdef Py_ssize_t i, inner = factor.stride, outer = matrix.width // factor.width
    cdef real* target = scratch.buffers[(matrix.count - 1) & 1]
    cdef int axis
    multiply_matrices(Product(
        target, inner, factor.entries, inner, x, 1, factor.width, inner, outer, factor.width, False
    ))
    for axis in range(matrix.count - 2, -1, -1):
        factor, x = matrix.factors + axis, target
        target = scratch.buffers[axis & 1] if axis > 0 or has_padding(matrix) else out
        outer //= factor.width
        for i in range(outer):
            multiply_matrices(Product(
                target + i * factor.height * inner, inner, x + i * factor.width * inner, inner,
                factor.entries, factor.stride, 1, inner, factor.height, factor.width, False,
            ))
        inner *= factor.height
    if has_padding(matrix):
        remove_padding(matrix, target, out)


cdef inline void write_other_parts(
    const Kronecker* matrix, const Column* column, real weight, real* spare, real* out
) noexcept nogil:
    """out = weight * the outer product of all parts of the column but the last."""
    cdef int axis = matrix.count - 2
    cdef Py_ssize_t i, length = matrix.factors[axis].height
    cdef real* target = spare if axis & 1 else out
    cdef const real* source
    scale_vectors(target, column.parts[axis], weight, length)
    for axis in range(matrix.count - 3, -1, -1):
        source, target = target, spare if axis & 1 else out
        for i in range(matrix.factors[axis].height):
            scale_vectors(target + i * length, source, column.parts[axis][i], length)
        length *= matrix.factors[axis].height


cdef inline void combine_columns(
    const Kronecker* matrix, const int32_t* indices, const real* weights, Py_ssize_t count,
    KroneckerScratch* scratch, real* out,
) noexcept nogil:
    """out = K[:, indices] @ weights, for at least two factors.

    With one run per column, the result is the matrix product of the last parts and the other parts.
    """
    cdef Py_ssize_t i, first = 0, stride = last_factor(matrix).stride, runs = run_count(matrix)
    cdef Column column
    cdef Product product = Product(
        out, stride, scratch.last_parts, stride, scratch.other_parts, whole_vectors(runs) + LANES,
        1, stride, runs, 0, False,
    )
    if has_padding(matrix):
        product.out = scratch.buffers[0]
    while first < count or not product.adds:
        product.depth = min(count - first, <Py_ssize_t>TERMS_PER_PRODUCT)
        for i in range(product.depth):
            find_column(matrix, indices[first + i], &column)
            scale_vectors(
                scratch.last_parts + i * stride, column.parts[matrix.count - 1], 1, stride
            )
            write_other_parts(
                matrix, &column, weights[first + i], scratch.buffers[1],
                scratch.other_parts + i * product.right_down,
            )
        multiply_matrices(product)
        product.adds = True
        first += product.depth
    if has_padding(matrix):
        remove_padding(matrix, product.out, out)


# Single columns in double precision.

cdef struct Contraction:
    # A vector, multiplied along all axes but the last by the parts of a column. Adjacent columns
    # have these parts in common, so their products with that vector can reuse it.
    double* run
    Py_ssize_t first  # the first of those columns, or -1 after the vector has changed


cdef inline void visit_runs(
    const Kronecker* matrix, const Column* column, int axis, Py_ssize_t length, double weight,
    double* vector, double* sums,
) noexcept nogil:
    """Visit the runs of a vector of this length, with weights from the parts from `axis` on.

    Add each weighted run to `sums`. Without `sums`, add the weighted last part to each run.
    """
    cdef Py_ssize_t i, r, height = last_factor(matrix).height
    cdef const real* last_part = column.parts[matrix.count - 1]
    cdef double* run
    cdef double product
    length //= matrix.factors[axis].height
    for i in range(matrix.factors[axis].height):
        product = weight * column.parts[axis][i]
        run = vector + i * length
        if axis < matrix.count - 2:
            visit_runs(matrix, column, axis + 1, length, product, run, sums)
        elif sums == NULL:
            for r in range(height):
                run[r] += product * last_part[r]
        else:
            for r in range(height):
                sums[r] += product * run[r]


cdef inline void add_column(
    const Kronecker* matrix, Py_ssize_t index, double weight, double* vector
) noexcept nogil:
    """vector += weight * K[:, index]"""
    cdef Column column
    find_column(matrix, index, &column)
    visit_runs(matrix, &column, 0, matrix.height, weight, vector, NULL)


cdef inline double dot_column(
    const Kronecker* matrix, Py_ssize_t index, const double* vector, Contraction* known
) noexcept nogil:
    """Return K[:, index] @ vector."""
    cdef const Factor* last = last_factor(matrix)
    cdef Column column
    if known.first < 0 or not 0 <= index - known.first < last.width:
        known.first = index - index % last.width
        find_column(matrix, index, &column)
        memset(known.run, 0, last.height * sizeof(double))
        visit_runs(matrix, &column, 0, matrix.height, 1, <double*>vector, known.run)
    return mixed_dot(last.entries + (index - known.first) * last.stride, known.run, last.height)


cdef inline double dot_columns(
    const Kronecker* matrix, Py_ssize_t index, Py_ssize_t other_index
) noexcept nogil:
    """Return K[:, index] @ K[:, other_index]."""
    cdef Column column, other
    cdef const real* left
    cdef const real* right
    cdef double even, odd, product = 1
    cdef Py_ssize_t i
    cdef int axis
    find_column(matrix, index, &column)
    find_column(matrix, other_index, &other)
    for axis in range(matrix.count):
        left, right = column.parts[axis], other.parts[axis]
        even = odd = 0  # two sums do not wait for each other; the padding completes the last pair
        for i in range((matrix.factors[axis].height + 1) // 2):
            even += <double>left[2 * i] * right[2 * i]
            odd += <double>left[2 * i + 1] * right[2 * i + 1]
        product *= even + odd
    return product


cdef inline bint is_zero_at(
    const Kronecker* matrix, const Column* column, Py_ssize_t row
) noexcept nogil:
    cdef int axis
    for axis in range(matrix.count - 1, -1, -1):
        if column.parts[axis][row % matrix.factors[axis].height] == 0:
            return True
        row //= matrix.factors[axis].height
    return False
