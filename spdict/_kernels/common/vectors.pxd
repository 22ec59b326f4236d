# Vector loops for the work on one signal. BLAS would take a lock on each of these calls.

from libc.math cimport INFINITY, fabs, frexp, isfinite, ldexp

from .simd cimport (
    LANES, interleave, lane_sum, larger, largest_lane, load, real, splat, store,
    unrolled, vec, where_greater,
)

cdef extern from *:
    """
    /* A float32 sum of squares between 1 / SAFE_ENERGY and this has not left the normal range. */
    #define SAFE_ENERGY 1e30
    """
    const double SAFE_ENERGY

cdef enum:  # These keep a scale, and the numbers next to it, within the range of float64.
    MIN_PEAK_EXPONENT = -1000
    MAX_SCALE_EXPONENT = 1020

ctypedef fused stored:
    float
    real


cdef struct Combination:
    # sum(weights[i] * columns[i] for i in range(count))
    const real** columns
    real* weights
    Py_ssize_t count


cdef inline void subtract_block(
    real* out, const real* base, const Combination* terms, Py_ssize_t row, real scale, int vectors
) noexcept nogil:
    """`vectors` is a constant at each call, so the sums stay in registers."""
    cdef vec sums[8]
    cdef vec weight
    cdef const real* column
    cdef Py_ssize_t i
    cdef int v
    for v in range(vectors):
        sums[v] = load(base + v * LANES)
    for i in range(terms.count):
        weight = splat(terms.weights[i])
        column = terms.columns[i] + row
        for v in range(vectors):
            sums[v] = sums[v] - weight * load(column + v * LANES)
    for v in range(vectors):
        store(out + v * LANES, sums[v] * splat(scale))


cdef inline void subtract(
    real* out, const real* base, const Combination* terms, Py_ssize_t first, Py_ssize_t length,
    real scale,
) noexcept nogil:
    """out[:length] = scale * (base[:length] - terms[first:first + length]); out may be base."""
    cdef vec last = splat(0)
    cdef real total
    cdef Py_ssize_t i, done = 0, tail = length - LANES
    cdef bint ragged = length & (LANES - 1)
    if length < LANES:
        for done in range(length):
            total = base[done]
            for i in range(terms.count):
                total -= terms.weights[i] * terms.columns[i][first + done]
            out[done] = scale * total
        return
    if ragged:
        subtract_block(<real*>&last, base + tail, terms, first + tail, scale, 1)
    while length - done >= 8 * LANES:
        subtract_block(out + done, base + done, terms, first + done, scale, 8)
        done += 8 * LANES
    if length - done >= 4 * LANES:
        subtract_block(out + done, base + done, terms, first + done, scale, 4)
        done += 4 * LANES
    if length - done >= 2 * LANES:
        subtract_block(out + done, base + done, terms, first + done, scale, 2)
        done += 2 * LANES
    if length - done >= LANES:
        subtract_block(out + done, base + done, terms, first + done, scale, 1)
    if ragged:
        store(out + tail, last)


cdef inline real dot(const real* x, const real* y, Py_ssize_t length) noexcept nogil:
    cdef vec sums[4]
    cdef real total = 0
    cdef Py_ssize_t i = 0
    cdef int v
    if length >= LANES:
        for v in range(4):
            sums[v] = splat(0)
        while length - i >= 4 * LANES:
            for v in range(4):
                sums[v] = sums[v] + load(x + i + v * LANES) * load(y + i + v * LANES)
            i += 4 * LANES
        while length - i >= LANES:
            sums[0] = sums[0] + load(x + i) * load(y + i)
            i += LANES
        total = lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]))
    while i < length:
        total += x[i] * y[i]
        i += 1
    return total


cdef inline double mixed_dot(const stored* x, const double* y, Py_ssize_t length) noexcept nogil:
    """Return x @ y, accumulated in double precision."""
    cdef double[16] sums
    cdef double total = 0
    cdef Py_ssize_t i, block, blocks = length // 16
    for i in range(16):
        sums[i] = 0
    for block in range(blocks):
        for i in range(16):
            sums[i] += x[16 * block + i] * y[16 * block + i]
    for i in range(16 * blocks, length):
        total += x[i] * y[i]
    for i in range(8):
        sums[i] += sums[i + 8]
    for i in range(4):
        total += sums[i] + sums[i + 4]
    return total


cdef inline double energy_of(const real* x, Py_ssize_t length) noexcept nogil:
    """Return the squared norm, even where it is beyond the range of float32."""
    cdef double energy = dot(x, x, length)
    cdef Py_ssize_t i
    if not 1 / SAFE_ENERGY < energy < SAFE_ENERGY:
        energy = 0
        for i in range(length):
            energy += <double>x[i] * x[i]
    return energy


cdef inline void axpy(real* y, real weight, const real* x, Py_ssize_t length) noexcept nogil:
    """y += weight * x"""
    cdef Py_ssize_t i = 0
    while length - i >= LANES:
        store(y + i, load(y + i) + splat(weight) * load(x + i))
        i += LANES
    while i < length:
        y[i] += weight * x[i]
        i += 1


cdef inline void multiply(real* out, const real* x, real weight, Py_ssize_t length) noexcept nogil:
    """out = weight * x"""
    cdef Py_ssize_t i
    for i in range(length):
        out[i] = weight * x[i]


cdef inline unrolled shuffle_perfectly(vec* tile, int least_lanes) noexcept nogil:
    cdef vec before[16]
    cdef int i
    for i in range(LANES):
        before[i] = tile[i]
    for i in range(LANES // 2 if LANES >= least_lanes else 0):
        tile[2 * i] = interleave(before[i], before[i + LANES // 2], 0)
        tile[2 * i + 1] = interleave(before[i], before[i + LANES // 2], 1)


cdef inline unrolled transpose_in_place(vec* tile) noexcept nogil:
    """Transpose LANES vectors, by log2(LANES) perfect shuffles."""
    shuffle_perfectly(tile, 2)
    shuffle_perfectly(tile, 4)
    shuffle_perfectly(tile, 8)
    shuffle_perfectly(tile, 16)


cdef inline void transpose_tile(
    real* out, Py_ssize_t out_stride, const real* source, Py_ssize_t stride, const double* scales
) noexcept nogil:
    """Scale LANES vectors and transpose them."""
    cdef vec tile[16]
    cdef int i
    for i in range(LANES):
        tile[i] = load(source + i * stride) * splat(scales[i])
    transpose_in_place(tile)
    for i in range(LANES):
        store(out + i * out_stride, tile[i])


cdef inline double unit_scale(const real* x, Py_ssize_t length, double least) noexcept nogil:
    """Return the power of two that brings max(norm(x), least) near 1, or 0 if x is not finite."""
    cdef double peak = least, energy = 0, scale
    cdef int exponent
    cdef Py_ssize_t i
    for i in range(length):
        if not isfinite(x[i]):
            return 0
        peak = max(peak, fabs(x[i]))
    frexp(peak, &exponent)
    scale = ldexp(1, -max(exponent, MIN_PEAK_EXPONENT))
    for i in range(length):
        energy += (scale * x[i]) * (scale * x[i])
    frexp(max(energy, (scale * least) * (scale * least)), &exponent)
    return min(ldexp(scale, -exponent // 2), ldexp(1, MAX_SCALE_EXPONENT))


# The search for a largest ratio compares cross products, which is faster than dividing.

cdef struct Ratios:
    vec numerator
    vec denominator
    vec index


cdef inline Ratios ratios(vec numerator, vec denominator, vec* rows) noexcept nogil:
    """`rows` starts at lane_numbers(), and is moved on to the next vector."""
    cdef Ratios result = Ratios(numerator, denominator, rows[0])
    rows[0] = rows[0] + splat(LANES)
    return result


cdef inline Ratios no_ratios() noexcept nogil:
    return Ratios(splat(0), splat(1), splat(0))


cdef inline Ratios larger_ratios(Ratios early, Ratios late) noexcept nogil:
    """Keep the larger ratio in each lane. Ties go to `early`."""
    cdef vec left = late.numerator * early.denominator
    cdef vec right = early.numerator * late.denominator
    early.numerator = where_greater(left, right, late.numerator, early.numerator)
    early.denominator = where_greater(left, right, late.denominator, early.denominator)
    early.index = where_greater(left, right, late.index, early.index)
    return early


cdef inline Py_ssize_t largest_ratio(Ratios best, double* value) noexcept nogil:
    """Return the lowest index that has the largest ratio, or -1 if no ratio is positive."""
    cdef vec quotient = larger(best.numerator / best.denominator, splat(0))
    cdef real top = largest_lane(quotient)
    value[0] = top
    if not top > 0:
        return -1
    return -<Py_ssize_t>largest_lane(
        where_greater(splat(top), quotient, splat(-INFINITY), -best.index)
    )
