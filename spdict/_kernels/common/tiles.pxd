# Several combinations of the same columns at once, so that each column is read only once.
# `targets` and `vectors` are constants at each call, so the sums stay in registers.

from .simd cimport LANES, REGISTERS, in_register, load, prefetch, real, splat, store, unrolled, vec

cdef enum:
    TILES_AHEAD = 4  # The bases are not in the cache, so they are fetched this early.


cdef struct Combinations:
    # outs[t] = bases[t] + sum(weights[t][i] * columns[i] for i in range(count))
    real* outs[4]
    const real* bases[4]  # the first is NULL if there are none
    const real* weights[4]
    const real** columns
    Py_ssize_t count
    real first_scale  # of outs[0]
    bint is_backward  # the last rows are computed first


cdef inline unrolled combine_tile(
    const Combinations* c, Py_ssize_t done, Py_ssize_t length, int targets, int vectors
) noexcept nogil:
    cdef vec sums[4][8]
    cdef vec weights[4]
    cdef vec entries
    cdef const real* column
    cdef Py_ssize_t i, row = length - done - vectors * LANES if c.is_backward else done
    cdef Py_ssize_t ahead = (-TILES_AHEAD if c.is_backward else TILES_AHEAD) * vectors
    cdef int t, v
    for t in range(targets):
        for v in range(vectors):
            sums[t][v] = splat(0)
            if targets == 2 and c.bases[0] != NULL:
                prefetch(c.bases[t] + row + (ahead + v) * LANES)
    for i in range(c.count):
        column = c.columns[i] + row
        for t in range(targets):
            weights[t] = splat(c.weights[t][i])
        for v in range(vectors):
            entries = in_register(load(column + v * LANES))
            for t in range(targets):
                sums[t][v] = sums[t][v] + weights[t] * entries
    for t in range(0 if c.bases[0] == NULL else targets):
        for v in range(vectors):
            sums[t][v] += load(c.bases[t] + row + v * LANES)
    for v in range(vectors):
        sums[0][v] = sums[0][v] * splat(c.first_scale)
    for t in range(targets):
        for v in range(vectors):
            store(c.outs[t] + row + v * LANES, sums[t][v])


cdef inline unrolled combine(const Combinations* c, Py_ssize_t length, int targets) noexcept nogil:
    """Compute the combinations. `length` must be a multiple of LANES."""
    cdef Py_ssize_t row = 0
    while 8 * targets < REGISTERS and length - row >= 8 * LANES:
        combine_tile(c, row, length, targets, 8)
        row += 8 * LANES
    while 4 * targets < REGISTERS and length - row >= 4 * LANES:
        combine_tile(c, row, length, targets, 4)
        row += 4 * LANES
    while length - row >= 2 * LANES:
        combine_tile(c, row, length, targets, 2)
        row += 2 * LANES
    if row < length:
        combine_tile(c, row, length, targets, 1)
