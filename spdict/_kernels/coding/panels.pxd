# The matrix product behind D.T @ X and the Gram matrix.
#
# BLAS packs both matrices in every call, which is a large part of the time for a chunk of signals.
# Here the left matrix is read as it is stored, in panels that are three vectors high. A tile of the
# result stays in registers. Each entry is summed in the same order, wherever it lies in the result.
#
# Goto and van de Geijn, "Anatomy of high-performance matrix multiplication", 2008.

from ..common.simd cimport LANES, REGISTERS, load, real, splat, store, unrolled, vec

cdef enum:
    PANEL_VECTORS = 3  # with REGISTERS / 4 columns, the sums take three quarters of the registers
    PANEL_DEPTH = 256  # a panel then takes at most 48 KiB, and its sums lose few digits


cdef struct Product:
    # out = left @ right. `out` and `left` are column-major, and their height is whole vectors.
    real* out
    Py_ssize_t out_stride
    const real* left
    Py_ssize_t left_stride
    const real* right
    Py_ssize_t right_down  # from one entry of a column to the next
    Py_ssize_t right_across  # from one column to the next
    Py_ssize_t height
    Py_ssize_t width
    Py_ssize_t depth
    bint adds  # the product is added to `out`


cdef inline unrolled multiply_tile(
    const Product* p, Py_ssize_t first, int columns, int vectors
) noexcept nogil:
    """`columns` and `vectors` are constants at each call, so the sums stay in registers."""
    cdef vec sums[8 * PANEL_VECTORS]
    cdef vec entries[PANEL_VECTORS]
    cdef const real* left = p.left
    cdef const real* right = p.right + first * p.right_across
    cdef real* out = p.out + first * p.out_stride
    cdef Py_ssize_t _i
    cdef int t, v
    for t in range(columns * vectors):
        sums[t] = splat(0)
    for _i in range(p.depth):
        for v in range(vectors):
            entries[v] = load(left + v * LANES)
        for t in range(columns):
            for v in range(vectors):
                sums[t * vectors + v] += splat(right[t * p.right_across]) * entries[v]
        left += p.left_stride
        right += p.right_down
    for t in range(columns):
        for v in range(vectors):
            if p.adds:
                sums[t * vectors + v] += load(out + v * LANES)
            store(out + v * LANES, sums[t * vectors + v])
        out += p.out_stride


cdef inline unrolled multiply_tiles(const Product* p, int vectors) noexcept nogil:
    cdef Py_ssize_t first = 0
    while REGISTERS >= 32 and p.width - first >= 8:
        multiply_tile(p, first, 8, vectors)
        first += 8
    while p.width - first >= 4:
        multiply_tile(p, first, 4, vectors)
        first += 4
    if p.width - first >= 2:
        multiply_tile(p, first, 2, vectors)
        first += 2
    if first < p.width:
        multiply_tile(p, first, 1, vectors)


cdef inline void multiply_panel(Product panel) noexcept nogil:
    """Compute a product that has at most PANEL_VECTORS vectors in a column."""
    if panel.height == 3 * LANES:
        multiply_tiles(&panel, 3)
    elif panel.height == 2 * LANES:
        multiply_tiles(&panel, 2)
    else:
        multiply_tiles(&panel, 1)


cdef inline Product panel_at(const Product* whole, Py_ssize_t top, Py_ssize_t start) noexcept nogil:
    """Return the panel whose left matrix begins at row `top` and column `start`."""
    cdef Product panel = whole[0]
    cdef Py_ssize_t rest = whole.height - top
    panel.out += top
    panel.left += top + start * whole.left_stride
    panel.right += start * whole.right_down
    # Two panels of two vectors are faster than one of three and one of one.
    panel.height = 2 * LANES if rest == 4 * LANES else min(rest, PANEL_VECTORS * LANES)
    panel.depth = min(whole.depth - start, <Py_ssize_t>PANEL_DEPTH)
    panel.adds = whole.adds or start > 0
    return panel


cdef inline void multiply_matrices(Product whole) noexcept nogil:
    cdef Product panel
    cdef Py_ssize_t start, top = 0
    while top < whole.height:
        start = 0
        while True:  # without any terms, the product is zero
            panel = panel_at(&whole, top, start)
            multiply_panel(panel)
            start += PANEL_DEPTH
            if start >= whole.depth:
                break
        top += panel.height
