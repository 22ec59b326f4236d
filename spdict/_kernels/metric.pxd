# The proximal gradient step in the metric diag(d) + a a', for each column of W.
#
# The diagonal evens out the scales of the columns of X. The vector a holds their means, times the
# square root of the number of samples, when these are large and no intercept absorbs them.
# The step is then the diagonal one for the gradient g + a t / step, where t = a'(new - old) has an
# entry for each column of W (Becker and Fadili, "A quasi-Newton proximal splitting method", 2012).

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memset

from .duality cimport Regression, as_matrix
from .regulariser cimport apply_prox
from .threads cimport should_stop
from .vectors cimport axpy, dot

cdef extern from *:
    """
    /* The squared error of t, over the squared length of the step, that still lets it descend */
    #define MEANS_TOLERANCE 1e-6
    """
    const double MEANS_TOLERANCE

cdef enum:
    MAX_DIRECTIONS = 30  # of the search for t; one is enough if W has one column
    MAX_LINE_STEPS = 100  # enough to bisect to full precision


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


cdef inline double metric_product(
    const Regression* problem, const double* a, const double* old_a, const double* b,
    const double* old_b,
) noexcept nogil:
    """Return the inner product of two changes of W."""
    cdef double result = 0
    cdef Py_ssize_t i, c
    for i in range(problem.size):
        result += problem.diagonal[i] * (a[i] - old_a[i]) * (b[i] - old_b[i])
    for c in range(problem.design.width):
        i = c * problem.design.p
        result += along_means(problem, a + i, old_a + i) * along_means(problem, b + i, old_b + i)
    return result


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


cdef inline bint try_multipliers(
    Regression* problem, Step step, const double* t, double* errors
) noexcept nogil:
    """Take the step for t, and return whether the errors a'(new - old) - t are small enough."""
    cdef Py_ssize_t c, j, p = problem.design.p
    cdef double length, rounding
    cdef const double* new
    cdef const double* old
    cdef bint is_solved = True
    diagonal_step(problem, step, t)
    for c in range(problem.design.width):
        new, old = step.result + c * p, step.start + c * p
        errors[c] = along_means(problem, new, old) - t[c]
        length = rounding = 0
        for j in range(p):
            length += problem.diagonal[c * p + j] * (new[j] - old[j]) * (new[j] - old[j])
            rounding += DBL_EPSILON * fabs(problem.means[j] * new[j])
        is_solved &= errors[c] * errors[c] <= MEANS_TOLERANCE * length + rounding * rounding
    return is_solved or should_stop(problem.regulariser.penalty.worker, 100.0 * problem.size)


cdef inline void step_with_means(Regression* problem, Step step) noexcept nogil:
    """The errors are the gradient of a concave function of t, whose curvature is at least 1.
    Conjugate gradients maximise it, with a safeguarded secant method along each direction."""
    cdef Py_ssize_t c, j, _direction, count, width = problem.design.width, p = problem.design.p
    cdef double* t = problem.multipliers
    cdef double* errors = t + width
    cdef double* direction = errors + width
    cdef double low, high, place, move, slope, first_slope, new_slope, energy = INFINITY
    cdef double curvature = 1  # its largest possible value
    for j in range(p):
        curvature += problem.means[j] * problem.means[j] / problem.diagonal[j]
    memset(t, 0, 3 * width * sizeof(double))
    if try_multipliers(problem, step, t, errors):
        return
    for _direction in range(MAX_DIRECTIONS if width > 1 else 1):
        for c in range(width):
            direction[c] = errors[c] + dot(errors, errors, width) / energy * direction[c]
        energy = dot(errors, errors, width)
        slope = first_slope = dot(errors, direction, width)
        low, high, place = 0, 2 * slope / dot(direction, direction, width), 0
        move = high / 2 / curvature
        for count in range(MAX_LINE_STEPS):
            axpy(t, move, direction, width)
            place += move
            if try_multipliers(problem, step, t, errors):
                return
            new_slope = dot(errors, direction, width)
            if width > 1 and fabs(new_slope) <= MEANS_TOLERANCE * first_slope:
                break
            low, high = (place, high) if new_slope > 0 else (low, place)
            move *= new_slope / (slope - new_slope)
            if not low < place + move < high or count % 4 == 3:
                # The bracket may span many orders of magnitude.
                move = (sqrt(low * high) if low > 0 else high / 2) - place
            if not fabs(move) > DBL_EPSILON * place:
                break
            slope = new_slope


cdef inline void proximal_step(Regression* problem, Step step) noexcept nogil:
    cdef Py_ssize_t i
    if problem.means != NULL:
        step_with_means(problem, step)
    elif problem.diagonal != NULL:
        diagonal_step(problem, step, NULL)
    else:
        for i in range(problem.size):
            step.result[i] = step.start[i] - step.length * step.gradient[i]
        apply_prox(
            &problem.regulariser, as_matrix(problem, step.result), as_matrix(problem, NULL),
            step.length,
        )
