# The proximal operator of l1 * |v|_1 + tv * TV(v) + l2 / 2 * |v|^2, and the projection on a level
# set of it. Both work in double precision, on a vector held in a Line.

from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy, memset

from .memory cimport Arena, take_raw
from .simd cimport real


cdef struct Terms:
    double l1
    double tv
    double l2
    bint positive


cdef struct Line:
    double* values
    double* spare
    double* knots  # 8 entries for each value, if there is a total variation


cdef inline bint open_line(
    Line* line, Py_ssize_t length, bint with_tv, Arena* arena
) noexcept nogil:
    line.values = <double*>take_raw(arena, length, sizeof(double))
    line.spare = <double*>take_raw(arena, length, sizeof(double))
    line.knots = <double*>take_raw(arena, 8 * length * with_tv, sizeof(double))
    return not arena.refused


cdef inline void fuse(double* v, Py_ssize_t n, double weight, double* memory) noexcept nogil:
    """The prox of weight * TV, by dynamic programming (Johnson, 2013).

    The derivative of the least cost of v[:i + 1], as a function of v[i], is piecewise linear.
    Its knots sit in a double-ended queue, each with the change in slope and offset there.
    """
    cdef double* places = memory
    cdef double* slopes = memory + 2 * n
    cdef double* offsets = memory + 4 * n
    cdef double* floors = memory + 6 * n
    cdef double* ceilings = memory + 7 * n
    cdef Py_ssize_t i, first = n, last = n - 1
    cdef double slope, offset, clip = 0, target
    for i in range(n):
        # From the left, where it is v - v[i] - clip, find where the derivative reaches `target`.
        slope, offset, target = 1, -v[i] - clip, -weight if i < n - 1 else 0
        while first <= last and slope * places[first] + offset < target:
            slope += slopes[first]
            offset += offsets[first]
            first += 1
        floors[i] = (target - offset) / slope
        if i == n - 1:
            break
        first -= 1
        places[first], slopes[first], offsets[first] = floors[i], slope, offset + weight
        slope, offset = 1, -v[i] + clip
        while first < last and slope * places[last] + offset > weight:
            slope -= slopes[last]
            offset -= offsets[last]
            last -= 1
        ceilings[i] = (weight - offset) / slope
        last += 1
        places[last], slopes[last], offsets[last] = ceilings[i], -slope, weight - offset
        clip = weight
    v[n - 1] = floors[n - 1]
    for i in range(n - 2, -1, -1):
        v[i] = min(max(v[i + 1], floors[i]), ceilings[i])


cdef inline void soften(
    double* v, Py_ssize_t n, double threshold, double scale, bint positive
) noexcept nogil:
    cdef Py_ssize_t i
    if positive:
        for i in range(n):
            v[i] = scale * max(v[i] - threshold, 0.0)
    else:
        for i in range(n):
            v[i] = scale * (v[i] - min(max(v[i], -threshold), threshold))


cdef inline void shrink(
    Line* line, Py_ssize_t n, const Terms* terms, double step
) noexcept nogil:
    if step * terms.tv > 0 and n > 1:
        fuse(line.values, n, step * terms.tv, line.knots)
    soften(line.values, n, step * terms.l1, 1 / (1 + step * terms.l2), terms.positive)


cdef struct Slope:
    # Of w, the prox of step * (l1 and TV terms), while its pattern of signs and ties holds
    double value  # of those terms
    double energy  # |w|^2
    double rate  # at which `value` falls as the step grows


cdef inline double step_to_radius(Slope at, double step, double l2, double radius) noexcept nogil:
    """How much further the step must grow if the pattern holds. It is never too far."""
    cdef double damping = 1 + step * l2
    cdef double excess = at.value * damping + l2 / 2 * at.energy - radius * damping * damping
    cdef double linear = damping * (2 * radius * l2 + at.rate)
    if excess <= 0 or linear == 0:
        return 0
    return 2 * excess / linear / (
        1 + sqrt(1 + 4 * (excess / linear) * l2 * (radius * l2 + at.rate / 2) / linear)
    )


cdef inline Slope sparse_slope(const double* magnitudes, Py_ssize_t n, double l1) noexcept nogil:
    cdef double[8] totals, energies
    cdef Slope at = Slope(0, 0, n * l1 * l1)
    cdef Py_ssize_t block, i
    for i in range(8):
        totals[i] = energies[i] = 0
    for block in range(n // 8):
        for i in range(8):
            totals[i] += magnitudes[8 * block + i]
            energies[i] += magnitudes[8 * block + i] * magnitudes[8 * block + i]
    for i in range(n // 8 * 8, n):
        totals[0] += magnitudes[i]
        energies[0] += magnitudes[i] * magnitudes[i]
    for i in range(8):
        at.value += l1 * totals[i]
        at.energy += energies[i]
    return at


cdef inline double sparse_multiplier(
    const double* v, Py_ssize_t n, const Terms* terms, double radius, double* kept
) noexcept nogil:
    """Each round drops the magnitudes that the step so far would zero (Michelot, 1986)."""
    cdef Py_ssize_t i, count = n, before
    cdef double step = 0, growth, cut, magnitude
    for i in range(n):
        kept[i] = max(v[i], 0.0) if terms.positive else fabs(v[i])
    while True:
        growth = step_to_radius(sparse_slope(kept, count, terms.l1), step, terms.l2, radius)
        step += growth
        before, count, cut = count, 0, growth * terms.l1
        if cut == 0:
            return step
        for i in range(before):
            magnitude = kept[i] - cut
            kept[count] = magnitude
            count += magnitude > 0
        if count == before:
            return step


cdef inline Slope fused_slope(const double* w, Py_ssize_t n, const Terms* terms) noexcept nogil:
    cdef Slope at = Slope(0, 0, 0)
    cdef Py_ssize_t end, start = 0
    cdef double pull
    while start < n:
        end = start + 1
        while end < n and w[end] == w[start]:
            end += 1
        pull = (end - start) * copysign(terms.l1, w[start])
        if start > 0:
            pull += copysign(terms.tv, w[start] - w[start - 1])
        if end < n:
            pull += copysign(terms.tv, w[start] - w[end])
        at.value += pull * w[start]
        at.energy += (end - start) * w[start] * w[start]
        if w[start] != 0 or not (terms.l1 > 0 or terms.positive):
            at.rate += pull * pull / (end - start)
        start = end
    return at


cdef inline double fused_multiplier(
    Line* line, Py_ssize_t n, const Terms* terms, double radius
) noexcept nogil:
    cdef Line trial = Line(line.spare, NULL, line.knots)
    cdef Terms homogeneous = Terms(terms.l1, terms.tv, 0, terms.positive)
    cdef double growth, step = 0
    cdef Py_ssize_t _round
    for _round in range(2 * n + 20):
        memcpy(trial.values, line.values, n * sizeof(double))
        shrink(&trial, n, &homogeneous, step)
        growth = step_to_radius(fused_slope(trial.values, n, terms), step, terms.l2, radius)
        step += growth
        if growth <= 1e-14 * step:
            break
    return step


cdef inline void project(
    Line* line, Py_ssize_t n, const Terms* terms, double radius
) noexcept nogil:
    """On the set where the terms add up to at most `radius`: the prox, for the right step."""
    if radius == 0 and (terms.l1 > 0 or terms.l2 > 0):
        memset(line.values, 0, n * sizeof(double))
    elif terms.tv > 0:
        shrink(line, n, terms, fused_multiplier(line, n, terms, radius))
    else:
        shrink(line, n, terms, sparse_multiplier(line.values, n, terms, radius, line.spare))


cdef inline void read_line(Line* line, const real* source, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        line.values[i] = source[i]


cdef inline void write_line(const Line* line, real* target, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        target[i] = line.values[i]


cdef inline Terms terms_of(terms) except *:
    return Terms(terms.l1, terms.tv, terms.l2, terms.positive)
