# The proximal operator of l1 * |v|_1 + tv * TV(v) + l2 / 2 * |v|^2, and the projection on a level
# set of it. Both work in double precision, on a vector held in a Line.
#
# The prox is that of TV, then soft thresholding, then scaling (Friedman et al., "Pathwise
# coordinate optimization", 2007). The projection is the prox whose step is the Lagrange multiplier.
# The search for that step starts at 0 and never passes it.

from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy, memset

from proximal_constants cimport (
    CERTAIN_JUMP, ENTRIES_BETWEEN_POLLS, FAR_OUTSIDE, MULTIPLIER_TOLERANCE,
)

from ..common.memory cimport allocate
from ..common.scheduler cimport Worker, should_stop
from ..common.simd cimport real


cdef struct Terms:
    double l1
    double tv
    double l2
    bint positive


cdef struct Line:  # a vector, with the scratch memory of its operators
    double* values
    double* spare
    double* knots  # 8 entries for each value, if there is a total variation
    Worker* worker  # the long loops ask it whether to stop


cdef inline bint init_line(
    Line* line, Py_ssize_t length, bint with_tv, Worker* worker
) noexcept nogil:
    line.worker = worker
    line.values = <double*>allocate(&worker.arena, length, sizeof(double))
    line.spare = <double*>allocate(&worker.arena, length, sizeof(double))
    line.knots = <double*>allocate(&worker.arena, (8 * length + 8) * with_tv, sizeof(double))
    return not worker.arena.refused


cdef inline void tv_prox(
    double* v, Py_ssize_t n, double weight, double* memory, Worker* worker
) noexcept nogil:
    """The prox of weight * TV, by dynamic programming (Johnson, 2013).

    The derivative of the least cost of v[:i + 1], as a function of v[i], is piecewise linear.
    Its knots sit in a double-ended queue, each with the change in slope and offset there.
    The queue is emptied at a certain jump, so that a huge entry does not round off later ones.
    """
    cdef double* places = memory
    cdef double* slopes = memory + 2 * n
    cdef double* offsets = memory + 4 * n
    cdef double* floors = memory + 6 * n
    cdef double* ceilings = memory + 7 * n
    cdef Py_ssize_t i, first = n, last = n - 1
    cdef double slope, offset, target
    cdef double left = 0, right = 0  # the derivative for the entries before, beyond its knots
    for i in range(n):
        if (i + 1) % ENTRIES_BETWEEN_POLLS == 0 and should_stop(
            worker, 100.0 * ENTRIES_BETWEEN_POLLS
        ):
            return
        if i > 0 and fabs(v[i] - v[i - 1]) > CERTAIN_JUMP * weight:
            first, last = n, n - 1
            left = right = copysign(weight, v[i] - v[i - 1])
        # From the left, where it is v - v[i] + left, find where the derivative reaches `target`.
        slope, offset, target = 1, left - v[i], -weight if i < n - 1 else 0
        while first <= last and slope * places[first] + offset < target:
            slope += slopes[first]
            offset += offsets[first]
            first += 1
        floors[i] = (target - offset) / slope
        if i == n - 1:
            break
        first -= 1
        places[first], slopes[first], offsets[first] = floors[i], slope, offset + weight
        slope, offset = 1, right - v[i]
        while first < last and slope * places[last] + offset > weight:
            slope -= slopes[last]
            offset -= offsets[last]
            last -= 1
        ceilings[i] = (weight - offset) / slope
        last += 1
        places[last], slopes[last], offsets[last] = ceilings[i], -slope, weight - offset
        left, right = -weight, weight
    v[n - 1] = floors[n - 1]
    for i in range(n - 2, -1, -1):
        v[i] = min(max(v[i + 1], floors[i]), ceilings[i])


cdef inline void soft_threshold(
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
    """Apply the prox of step * terms, in place."""
    if step * terms.tv > 0 and n > 1 and not should_stop(line.worker, 10.0 * n):
        tv_prox(line.values, n, step * terms.tv, line.knots, line.worker)
    soft_threshold(line.values, n, step * terms.l1, 1 / (1 + step * terms.l2), terms.positive)


cdef struct Segment:
    # Describes w, the prox of step * (l1 and TV terms), while its signs and ties stay the same.
    double value  # the l1 and TV terms at w
    double energy  # |w|^2
    double rate  # the rate at which `value` falls as the step grows


cdef inline double step_to_radius(Segment at, double step, double l2, double radius) noexcept nogil:
    """Return how much the step must grow if the signs and ties stay. It never overshoots."""
    cdef double damping = 1 + step * l2
    cdef double excess = at.value * damping + l2 / 2 * at.energy - radius * damping * damping
    cdef double linear = damping * (2 * radius * l2 + at.rate)
    if excess <= 0 or linear == 0:
        return 0
    return 2 * excess / linear / (
        1 + sqrt(1 + 4 * (excess / linear) * l2 * (radius * l2 + at.rate / 2) / linear)
    )


cdef inline Segment sparse_segment(
    const double* magnitudes, Py_ssize_t n, double l1
) noexcept nogil:
    cdef double[8] totals, energies
    cdef Segment at = Segment(0, 0, n * l1 * l1)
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
    const double* v, Py_ssize_t n, const Terms* terms, double radius, const Line* line
) noexcept nogil:
    """Return the projection's multiplier, for terms without TV. Each round drops the magnitudes
    that the current step sets to zero (Michelot, 1986)."""
    cdef double* kept = line.spare
    cdef Py_ssize_t i, count = n, before
    cdef double step = 0, growth, cut, magnitude
    for i in range(n):
        kept[i] = max(v[i], 0.0) if terms.positive else fabs(v[i])
    while True:
        growth = step_to_radius(sparse_segment(kept, count, terms.l1), step, terms.l2, radius)
        step += growth
        before, count, cut = count, 0, growth * terms.l1
        if cut == 0 or (n > ENTRIES_BETWEEN_POLLS and should_stop(line.worker, 10.0 * before)):
            return step
        for i in range(before):
            magnitude = kept[i] - cut
            kept[count] = magnitude
            count += magnitude > 0
        if count == before:
            return step


cdef inline Segment fused_segment(const double* w, Py_ssize_t n, const Terms* terms) noexcept nogil:
    cdef Segment at = Segment(0, 0, 0)
    cdef Py_ssize_t end, start = 0
    cdef double subgradient
    while start < n:
        end = start + 1
        while end < n and w[end] == w[start]:
            end += 1
        subgradient = (end - start) * copysign(terms.l1, w[start])
        if start > 0:
            subgradient += copysign(terms.tv, w[start] - w[start - 1])
        if end < n:
            subgradient += copysign(terms.tv, w[start] - w[end])
        at.value += subgradient * w[start]
        at.energy += (end - start) * w[start] * w[start]
        if w[start] != 0 or not (terms.l1 > 0 or terms.positive):
            at.rate += subgradient * subgradient / (end - start)
        start = end
    return at


cdef inline double fused_multiplier(
    Line* line, Py_ssize_t n, const Terms* terms, double radius
) noexcept nogil:
    cdef Line trial = Line(line.spare, NULL, line.knots, line.worker)
    cdef Terms homogeneous = Terms(terms.l1, terms.tv, 0, terms.positive)
    cdef double growth, step = 0
    cdef Py_ssize_t _round
    for _round in range(2 * n + 20):
        if should_stop(line.worker, 10.0 * n):
            break
        memcpy(trial.values, line.values, n * sizeof(double))
        shrink(&trial, n, &homogeneous, step)
        if should_stop(line.worker, 50.0 * n):
            break
        growth = step_to_radius(fused_segment(trial.values, n, terms), step, terms.l2, radius)
        step += growth
        if growth <= MULTIPLIER_TOLERANCE * step:
            break
    return step


cdef inline void remove_rounding(
    Line* line, Py_ssize_t n, const Terms* terms, double radius
) noexcept nogil:
    """Before a projection on an l1 ball, lower all magnitudes until the largest equals the radius.
    The result is the same, but a peak far above the radius cannot round it away."""
    cdef double* v = line.values
    cdef double top = 0, reach = radius / terms.l1
    cdef Py_ssize_t i
    for i in range(n):
        top = max(top, v[i] if terms.positive else fabs(v[i]))
    for i in range(n if top > reach else 0):
        v[i] = copysign(max((v[i] if terms.positive else fabs(v[i])) - top + reach, 0.0), v[i])


cdef inline void project(
    Line* line, Py_ssize_t n, const Terms* terms, double radius
) noexcept nogil:
    """Project on the set where the terms add up to at most `radius`."""
    cdef double step
    if radius == 0 and (terms.l1 > 0 or terms.l2 > 0):
        memset(line.values, 0, n * sizeof(double))
    elif terms.tv > 0:
        step = fused_multiplier(line, n, terms, radius)
        shrink(line, n, terms, step)
        if terms.l2 == 0 and step * terms.l1 * terms.l1 > FAR_OUTSIDE * radius:
            # The result is a difference of huge numbers, whose rounding may leave the set.
            soft_threshold(line.values, n, 0,
                           radius / max(fused_segment(line.values, n, terms).value, radius), False)
    else:
        step = sparse_multiplier(line.values, n, terms, radius, line)
        if terms.l2 == 0 and step * terms.l1 * terms.l1 > FAR_OUTSIDE * radius:
            remove_rounding(line, n, terms, radius)
            step = sparse_multiplier(line.values, n, terms, radius, line)
        shrink(line, n, terms, step)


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
