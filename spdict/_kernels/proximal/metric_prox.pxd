# Proximal operators in a diagonal metric d > 0: each minimises sum(d * (v - u)^2) / 2 + penalty(v),
# in place. They let the solver take a different step length for each column of the design.

from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy, memmove

from proximal_constants cimport MAX_NEWTON_STEPS, MAX_SWEEPS, SWEEP_TOLERANCE, VANISHING_RATE

from ..common.blas cimport Svd, decompose, gemm
from ..common.scheduler cimport Worker, should_stop
from ..common.vectors cimport multiply
from .shrinkage cimport Terms


cdef inline void soft_threshold_in_metric(
    double* v, const double* d, Py_ssize_t n, double l1, double l2, bint positive
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double magnitude
    for i in range(n):
        magnitude = max((v[i] if positive else fabs(v[i])) - l1 / d[i], 0.0)
        v[i] = copysign(magnitude / (1 + l2 / d[i]), v[i]) + 0.0  # the sum turns -0 into 0


cdef inline double threshold_in_metric(
    const double* v, const double* d, Py_ssize_t n, double total, bint is_dual
) noexcept nogil:
    """Return the t >= 0 with sum(d * max(|v| - t, 0)) = total, by Michelot's method.
    With `is_dual`, the equation is sum(max(|v| - t / d, 0)) = total."""
    cdef double threshold = 0, mass, rate
    cdef Py_ssize_t i
    while True:
        mass = rate = 0
        for i in range(n):
            if fabs(v[i]) * (d[i] if is_dual else 1) > threshold:
                mass += fabs(v[i]) * (1 if is_dual else d[i])
                rate += 1 / d[i] if is_dual else d[i]
        if rate == 0 or not (mass - total) / rate > threshold:
            return threshold
        threshold = (mass - total) / rate


cdef inline void shrink_group_in_metric(
    double* v, const double* d, Py_ssize_t n, double weight
) noexcept nogil:
    """For the penalty weight * |v|. The norm t of the result solves |d u / (d t + weight)| = 1.
    The reciprocal of the left side is concave in t, so Newton's method rises to the root."""
    cdef double norm = 0, energy, rate, ratio, growth
    cdef Py_ssize_t i, _step
    for _step in range(MAX_NEWTON_STEPS):
        energy = rate = 0
        for i in range(n):
            ratio = v[i] / (norm + weight / d[i])
            energy += ratio * ratio
            rate += ratio * ratio / (norm + weight / d[i])
        growth = energy * (sqrt(energy) - 1) / rate
        if not norm + growth > norm:
            break
        norm += growth
    for i in range(n):
        v[i] *= norm / (norm + weight / d[i])


cdef inline void shrink_spectrum_in_metric(
    double* v, const double* d, double weight, Svd* svd, double* memory, Worker* worker
) noexcept nogil:
    """For the trace norm, with a weight d[i] for each row. `memory` holds three such matrices.

    The trace norm of V is the least (|A|^2 + |B|^2) / 2 with V = A B'. Each sweep solves for B and
    then for A, from the balanced factors that an SVD gives (Hastie et al., "Matrix completion and
    low-rank SVD via fast alternating least squares", 2015). Both are ridge regressions.
    """
    cdef Py_ssize_t rows = svd.rows, columns = svd.columns, count = svd.count
    cdef Py_ssize_t i, k, _sweep, size = rows * columns
    cdef double* given = memory
    cdef double* old = memory + size
    cdef double* work = memory + 2 * size
    cdef double change, growth, energy = 0
    cdef bint is_last = False
    memcpy(given, v, size * sizeof(double))
    for i in range(size):
        energy += d[i] * v[i] * v[i]
    for _sweep in range(MAX_SWEEPS):
        memcpy(old, v, size * sizeof(double))
        decompose(svd, v, True)
        for i in range(size):  # sqrt(d) A, padded with zeros
            v[i] = sqrt(d[i] * svd.values[i // rows]) * svd.left[i] if i < rows * count else 0
        decompose(svd, v, True)
        for i in range(size):
            v[i] = sqrt(d[i]) * given[i]
        gemm(b"TN", count, columns, rows, 1, svd.left, rows, v, rows, 0, work, count)
        for k in range(count):
            multiply(svd.left + k * rows, svd.left + k * rows,
                     1 / (1 + weight / (svd.values[k] * svd.values[k])), rows)
        gemm(b"NN", rows, columns, count, 1, svd.left, rows, work, count, 0, v, rows)
        for i in range(size):
            v[i] /= sqrt(d[i])

        decompose(svd, v, True)
        gemm(b"NT", rows, count, columns, 1, given, rows, svd.right, count, 0, work, rows)
        for k in range(count):
            growth = 0
            for i in range(k * rows, (k + 1) * rows):
                work[i] /= svd.values[k] + weight / d[i]
                growth += work[i] * work[i]
            multiply(work + k * rows, work + k * rows,
                     0 if is_last and growth < VANISHING_RATE else svd.values[k], rows)
        gemm(b"NN", rows, columns, count, 1, work, rows, svd.right, count, 0, v, rows)
        if is_last or should_stop(worker, 60.0 * size * count):
            return
        change = 0
        for i in range(size):
            change += d[i] * (v[i] - old[i]) * (v[i] - old[i])
        is_last = not change > SWEEP_TOLERANCE * SWEEP_TOLERANCE * energy


cdef struct Knot:
    double place
    double value


cdef inline double crossing(
    const Knot* knots, Py_ssize_t count, Py_ssize_t above, double outer_slope, double target
) noexcept nogil:
    """Return where a piecewise linear function meets `target`, just before the knot `above`."""
    cdef Knot near = knots[min(above, count - 1)], far = knots[max(above - 1, 0)]
    if above == 0 or above == count:
        return near.place + (target - near.value) / outer_slope
    if fabs(far.value - target) < fabs(near.value - target):
        near, far = far, near
    return near.place + (target - near.value) / (far.value - near.value) * (far.place - near.place)


cdef inline void tv_prox_in_metric(
    double* v, const double* d, Py_ssize_t n, Terms terms, double* memory, Worker* worker
) noexcept nogil:
    """The dynamic programme of `shrinkage.tv_prox`, with the l1 and l2 terms inside it.

    The knots hold values of the derivative, because sums of very unequal slopes would cancel.
    Two knots at zero hold its jump there. `memory` has 6 * n + 8 entries.
    """
    cdef double* floors = memory
    cdef double* ceilings = memory + n
    cdef Knot* knots = <Knot*>(memory + 2 * n)
    cdef Py_ssize_t i, k, low, high, count = 0
    cdef double bound, before, after
    for i in range(n):
        low = 0
        while low < count and knots[low].place < 0:
            low += 1
        high = low
        while high < count and knots[high].place == 0:
            high += 1
        if high > low:
            before, after = knots[low].value, knots[high - 1].value
        elif low == 0 or low == count:
            before = after = 0 if count == 0 else -terms.tv if low == 0 else terms.tv
        else:
            before = after = knots[low].value - knots[low].place * (
                (knots[low].value - knots[low - 1].value)
                / (knots[low].place - knots[low - 1].place)
            )
        memmove(knots + low + 2, knots + high, (count - high) * sizeof(Knot))
        knots[low], knots[low + 1] = Knot(0, before), Knot(0, after)
        count += low + 2 - high
        for k in range(count):
            knots[k].value += d[i] * (knots[k].place - v[i]) + terms.l2 * knots[k].place
            knots[k].value += terms.l1 if k > low else -terms.l1

        bound, low = terms.tv if i < n - 1 else 0, 0
        while low < count and knots[low].value <= -bound:
            low += 1
        high = low
        while high < count and knots[high].value < bound:
            high += 1
        floors[i] = crossing(knots, count, low, d[i] + terms.l2, -bound)
        ceilings[i] = crossing(knots, count, high, d[i] + terms.l2, bound)
        memmove(knots + 1, knots + low, (high - low) * sizeof(Knot))
        count = high - low + 2
        knots[0], knots[count - 1] = Knot(floors[i], -bound), Knot(ceilings[i], bound)
        if should_stop(worker, 10.0 * count):
            return
    v[n - 1] = floors[n - 1]
    for i in range(n - 2, -1, -1):
        v[i] = min(max(v[i + 1], floors[i]), ceilings[i])
    for i in range(n if terms.positive else 0):
        v[i] = max(v[i], 0.0)
