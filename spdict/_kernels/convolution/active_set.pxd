# A primal active-set method for the small lasso of one window.
#
# Problem: minimise d^T G d / 2 - g^T d + sum(thresholds * |values + d|) over the move d.
# Method: take Newton steps on the active variables, with their signs fixed. A variable that reaches
# zero leaves the set. After a full step, the worst violator of the optimality conditions joins it.
# Invariant: the rows of `factor` are inv(L) G[S, :], where S is the active set and L L^T = G[S, S].

from libc.math cimport fabs, sqrt
from libc.string cimport memset

from convolution_constants cimport MOST_WINDOW_ENTRIES, WINDOW_DAMPING

from ..common.simd cimport LANES, load, real, splat, store, vec, whole_vectors
from ..common.vectors cimport Combination, axpy, dot, subtract


cdef struct ActiveSet:
    real[MOST_WINDOW_ENTRIES * MOST_WINDOW_ENTRIES] factor  # with rows of the length `stride`
    real[MOST_WINDOW_ENTRIES] values
    real[MOST_WINDOW_ENTRIES] slopes  # g - G d
    real[MOST_WINDOW_ENTRIES] thresholds
    real[MOST_WINDOW_ENTRIES] weights  # that turn a violation into a score
    real[MOST_WINDOW_ENTRIES] signs  # 0 outside the active set
    real[MOST_WINDOW_ENTRIES] column  # of G, for `activate`
    real[MOST_WINDOW_ENTRIES] direction
    real[MOST_WINDOW_ENTRIES] remainder
    real[MOST_WINDOW_ENTRIES] coordinates  # one for each row of the factor
    real[MOST_WINDOW_ENTRIES] inverse_pivots
    const real* rows[MOST_WINDOW_ENTRIES]
    Py_ssize_t[MOST_WINDOW_ENTRIES] members
    Py_ssize_t count  # of the variables
    Py_ssize_t stride
    Py_ssize_t size  # of the active set


cdef inline void clear(ActiveSet* active, Py_ssize_t count) noexcept nogil:
    """Begin with an empty set. The first `count` values, slopes and thresholds are in place."""
    cdef Py_ssize_t i
    active.count, active.stride, active.size = count, whole_vectors(count), 0
    memset(active.signs, 0, active.stride * sizeof(real))
    for i in range(count, active.stride):
        active.slopes[i] = active.thresholds[i] = active.column[i] = 0


cdef inline void activate(ActiveSet* active, Py_ssize_t variable, real sign) noexcept nogil:
    """Add a variable. Its `column` of G is needed only outside the active set."""
    cdef Py_ssize_t i, size = active.size
    cdef real* row = active.factor + size * active.stride
    cdef Combination earlier = Combination(&active.rows[0], &active.coordinates[0], size)
    for i in range(size):
        active.coordinates[i] = active.rows[i][variable]
    cdef real pivot = active.column[variable] - dot(active.coordinates, active.coordinates, size)
    pivot = sqrt(max(pivot, WINDOW_DAMPING))
    subtract(row, active.column, &earlier, 0, active.stride, 1 / pivot)
    for i in range(size):
        row[active.members[i]] = 0
    row[variable] = pivot
    active.rows[size], active.members[size], active.inverse_pivots[size] = row, variable, 1 / pivot
    active.signs[variable] = sign
    active.size += 1


cdef inline void deactivate(ActiveSet* active, Py_ssize_t place) noexcept nogil:
    """Remove a member, and make the factor triangular again by Givens rotations."""
    cdef Py_ssize_t i, j, variable = active.members[place]
    cdef real* upper
    cdef real* lower
    cdef real inverse
    cdef vec cosine, sine, above, below
    active.values[variable] = active.signs[variable] = 0
    active.size -= 1
    for i in range(place, active.size):
        variable = active.members[i] = active.members[i + 1]
        upper = active.factor + i * active.stride
        lower = upper + active.stride
        inverse = 1 / sqrt(upper[variable] * upper[variable] + lower[variable] * lower[variable])
        cosine, sine = splat(upper[variable] * inverse), splat(lower[variable] * inverse)
        for j in range(active.stride // LANES):
            above, below = load(upper + j * LANES), load(lower + j * LANES)
            store(upper + j * LANES, cosine * above + sine * below)
            store(lower + j * LANES, cosine * below - sine * above)
        lower[variable] = 0
        active.inverse_pivots[i] = inverse


cdef inline void find_direction(ActiveSet* active) noexcept nogil:
    """Solve for the Newton direction. `remainder` gets slopes - signs * thresholds after it."""
    cdef Py_ssize_t i, stride = active.stride
    for i in range(stride):
        active.remainder[i] = active.slopes[i] - active.signs[i] * active.thresholds[i]
        active.direction[i] = 0
    for i in range(active.size):
        active.coordinates[i] = active.remainder[active.members[i]] * active.inverse_pivots[i]
        axpy(active.remainder, -active.coordinates[i], active.rows[i], stride)
    for i in range(active.size - 1, -1, -1):
        active.direction[active.members[i]] = active.inverse_pivots[i] * (
            active.coordinates[i] - dot(active.rows[i], active.direction, stride)
        )


cdef inline bint take_step(ActiveSet* active) noexcept nogil:
    """Follow the Newton direction. Return False if a variable reached zero first, and left."""
    cdef Py_ssize_t i, variable, blocking = -1
    cdef real speed, length = 1
    find_direction(active)
    for i in range(active.size):
        variable = active.members[i]
        speed = -active.signs[variable] * active.direction[variable]
        if speed > 0 and length * speed > fabs(active.values[variable]):
            length, blocking = fabs(active.values[variable]) / speed, i
    for i in range(active.count):
        active.values[i] += length * active.direction[i]
        active.slopes[i] += length * (
            active.remainder[i] + active.signs[i] * active.thresholds[i] - active.slopes[i]
        )
    if blocking >= 0:
        deactivate(active, blocking)
    return blocking < 0


cdef inline Py_ssize_t worst_violator(
    const ActiveSet* active, bint is_positive, double least_score
) noexcept nogil:
    """Return the inactive variable with the highest score above `least_score`, or -1."""
    cdef Py_ssize_t i, worst = -1
    cdef double size, score
    for i in range(active.count):
        size = active.slopes[i] if is_positive else fabs(active.slopes[i])
        score = (size - active.thresholds[i]) * active.weights[i]
        if score > least_score and active.signs[i] == 0:
            worst, least_score = i, score
    return worst
