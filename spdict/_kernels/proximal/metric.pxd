# The proximal gradient step in the metric diag(d) + a a', for each column of W.
#
# The diagonal evens out the scales of the columns of X. The vector a holds their means, times the
# square root of the number of samples, when these are large and no intercept absorbs them.
# The step is then the diagonal one for the gradient g + a t / step, where t = a'(new - old) has an
# entry for each column of W (Becker and Fadili, "A quasi-Newton proximal splitting method", 2012).

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memset

from proximal_constants cimport L0, MAX_CYCLES, MAX_LINE_STEPS, MEANS_TOLERANCE, RANK, TREE_L0

from ..common.scheduler cimport should_stop
from ..common.vectors cimport axpy, dot
from .problem cimport Regression, as_matrix
from .regulariser cimport apply_prox


cdef struct Step:
    const double* start
    const double* gradient
    double length
    double* result


cdef inline double along_means(
    const Regression* problem, const double* a, const double* b
) noexcept nogil:
    """Return means'(a - b) for one column."""
    cdef double result = 0
    cdef Py_ssize_t j
    for j in range(0 if problem.means == NULL else problem.design.p):
        result += problem.means[j] * (a[j] - b[j])
    return result


cdef inline double dot_of_changes(
    const double* a, const double* old_a, const double* b, const double* old_b, Py_ssize_t size
) noexcept nogil:
    """Return (a - old_a)'(b - old_b). The separate sums let the compiler vectorise the loop."""
    cdef double[16] sums
    cdef double result = 0
    cdef Py_ssize_t block, i, j
    memset(sums, 0, sizeof(sums))
    for block in range(size // 16):
        for i in range(16):
            j = 16 * block + i
            sums[i] += (a[j] - old_a[j]) * (b[j] - old_b[j])
    for j in range(size // 16 * 16, size):
        result += (a[j] - old_a[j]) * (b[j] - old_b[j])
    for i in range(16):
        result += sums[i]
    return result


cdef inline double metric_product(
    const Regression* problem, const double* a, const double* old_a, const double* b,
    const double* old_b,
) noexcept nogil:
    """Return the inner product, in the metric, of two changes of W."""
    if problem.diagonal == NULL:
        return dot_of_changes(a, old_a, b, old_b, problem.size)
    cdef double result = 0
    cdef Py_ssize_t i, c
    for i in range(problem.size):
        result += problem.diagonal[i] * (a[i] - old_a[i]) * (b[i] - old_b[i])
    for c in range(problem.design.width):
        i = c * problem.design.p
        result += along_means(problem, a + i, old_a + i) * along_means(problem, b + i, old_b + i)
    return result


cdef inline double rounding_energy(const Regression* problem, const double* w) noexcept nogil:
    """Return the squared length, in the metric, of a change of W in the last place."""
    cdef double result = 0
    cdef Py_ssize_t c, j, p = problem.design.p
    if problem.diagonal == NULL:
        return DBL_EPSILON * DBL_EPSILON * dot(w, w, problem.size)
    for c in range(problem.design.width):
        for j in range(p):
            result += w[c * p + j] * w[c * p + j] * (
                problem.diagonal[c * p + j]
                + (0 if problem.means == NULL else problem.means[j] * problem.means[j])
            )
    return DBL_EPSILON * DBL_EPSILON * result


cdef inline void diagonal_step(Regression* problem, Step step, const double* t) noexcept nogil:
    cdef Py_ssize_t i, j, c, p = problem.design.p
    for c in range(problem.design.width):
        for j in range(p):
            i = c * p + j
            step.result[i] = step.start[i] - (
                step.length * step.gradient[i] + (0 if t == NULL else t[c] * problem.means[j])
            ) / problem.diagonal[i]
    apply_prox(
        &problem.regulariser, as_matrix(problem, step.result),
        as_matrix(problem, problem.diagonal), step.length,
    )


cdef inline double try_multipliers(Regression* problem, Step step) noexcept nogil:
    """Take the step for t. Store the errors a'(new - old) - t, with 0 for those that are small
    enough, and return their squared norm."""
    cdef Py_ssize_t c, j, p = problem.design.p, width = problem.design.width
    cdef const double* t = problem.multipliers
    cdef double* errors = problem.multipliers + width
    cdef double length, rounding
    cdef const double* new
    cdef const double* old
    diagonal_step(problem, step, t)
    for c in range(width):
        new, old = step.result + c * p, step.start + c * p
        errors[c] = along_means(problem, new, old) - t[c]
        length, rounding = t[c] * t[c], 0
        for j in range(p):
            length += problem.diagonal[c * p + j] * (new[j] - old[j]) * (new[j] - old[j])
            rounding += DBL_EPSILON * fabs(problem.means[j] * new[j])
        if errors[c] * errors[c] <= MEANS_TOLERANCE * length + rounding * rounding:
            errors[c] = 0
    if should_stop(problem.regulariser.penalty.worker, 100.0 * problem.size):
        memset(errors, 0, width * sizeof(double))
    return dot(errors, errors, width)


cdef inline void search_line(Regression* problem, Step step, double curvature) noexcept nogil:
    """Move t along the direction until the errors are orthogonal to it, by a safeguarded secant
    method. Their slope along it is between 1 and `curvature`."""
    cdef Py_ssize_t count, width = problem.design.width
    cdef double* t = problem.multipliers
    cdef const double* errors = t + width
    cdef const double* direction = errors + width
    cdef double new_slope, slope = dot(errors, direction, width), first_slope = slope
    cdef double low = 0, place = 0, high = 2 * slope / dot(direction, direction, width)
    cdef double move = high / 2 / curvature
    for count in range(MAX_LINE_STEPS if slope > 0 else 0):
        axpy(t, move, direction, width)
        place += move
        try_multipliers(problem, step)
        new_slope = dot(errors, direction, width)
        if not fabs(new_slope) > MEANS_TOLERANCE * first_slope * (width > 1):
            return
        low, high = (place, high) if new_slope > 0 else (low, place)
        move *= new_slope / (slope - new_slope)
        if not low < place + move < high or count % 4 == 3:
            move = (sqrt(low * high) if low > 0 else high / 2) - place  # it spans many decades
        if not fabs(move) > DBL_EPSILON * place:
            return
        slope = new_slope


cdef inline bint step_with_means(Regression* problem, Step step) noexcept nogil:
    """The errors are the gradient of a concave function of t. Conjugate gradients maximise it if
    the penalty ties the columns of W together, and coordinate ascent if it treats them apart, so
    the two alternate. Return whether they found t."""
    cdef Py_ssize_t c, j, k, _cycle, width = problem.design.width
    cdef double* errors = problem.multipliers + width
    cdef double* direction = errors + width
    cdef double energy, old_energy, curvature = 1
    for j in range(problem.design.p):
        curvature += problem.means[j] * problem.means[j] / problem.diagonal[j]
    memset(problem.multipliers, 0, 3 * width * sizeof(double))
    try_multipliers(problem, step)
    # If the penalty is not convex, the errors can jump over zero, and more cycles do not help.
    cdef bint can_jump = problem.regulariser.penalty.kind in (L0, RANK, TREE_L0)
    for _cycle in range(1 if can_jump else MAX_CYCLES):
        old_energy = INFINITY
        for k in range(2 * width):
            energy = dot(errors, errors, width)
            if energy == 0:
                return True
            for c in range(width):
                if k < width:
                    direction[c] = errors[c] + energy / old_energy * direction[c]
                else:
                    direction[c] = errors[c] if c == k - width else 0
            search_line(problem, step, curvature)
            old_energy = energy
    return dot(errors, errors, width) == 0


cdef inline bint proximal_step(Regression* problem, Step step) noexcept nogil:
    """Return whether the step is exact."""
    cdef Py_ssize_t i
    if problem.means != NULL:
        return step_with_means(problem, step)
    if problem.diagonal != NULL:
        diagonal_step(problem, step, NULL)
        return True
    for i in range(problem.size):
        step.result[i] = step.start[i] - step.length * step.gradient[i]
    apply_prox(
        &problem.regulariser, as_matrix(problem, step.result), as_matrix(problem, NULL), step.length
    )
    return True
