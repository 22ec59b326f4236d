# Losses, one sample at a time, for the proximal solver and the task-driven trainer alike.
# A sample has `outputs` targets y and scores z, which lie `output_step` apart.

from libc.math cimport INFINITY, NAN, exp, fabs, isnan, log, log1p

from proximal_constants cimport LOGISTIC, POISSON, PROBABILITY_ROUNDING, SOFTMAX, SQUARE, LossKind


cdef struct Samples:
    LossKind kind
    Py_ssize_t count
    Py_ssize_t outputs
    Py_ssize_t sample_step
    Py_ssize_t output_step
    const double* targets


cdef inline LossKind checked_loss(int kind) except *:
    if kind not in (SQUARE, LOGISTIC, SOFTMAX, POISSON):
        raise ValueError(f"unknown kind of loss: {kind}")
    return <LossKind>kind


cdef inline double x_log_x(double x) noexcept nogil:
    return x * log(x) if x > 0 else 0 if x > -PROBABILITY_ROUNDING else INFINITY


cdef inline double top_score(const Samples* samples, const double* z) noexcept nogil:
    cdef double top = z[0]
    cdef Py_ssize_t c
    for c in range(1, samples.outputs):
        top = max(top, z[c * samples.output_step])
    return top


cdef inline double sample_value(
    const Samples* samples, Py_ssize_t sample, const double* scores, double shift
) noexcept nogil:
    """Return the loss of one sample. `shift` is added to the rate of the Poisson loss."""
    cdef const double* z = scores + sample * samples.sample_step
    cdef const double* y = samples.targets + sample * samples.sample_step
    cdef double total = 0, mass = 0, top = top_score(samples, z), score, target
    cdef Py_ssize_t c
    for c in range(samples.outputs):
        score, target = z[c * samples.output_step], y[c * samples.output_step]
        if samples.kind == SQUARE:
            total += 0 if isnan(target) else (score - target) * (score - target) / 2
        elif samples.kind == LOGISTIC:
            total += log1p(exp(-fabs(score))) + max(-target * score, 0.0)
        elif samples.kind == SOFTMAX:
            total -= target * (score - top)
            mass += exp(score - top)
        elif samples.kind == POISSON:
            if score + shift < 0:
                return INFINITY
            total += score + shift - (target * log(score + shift) if target > 0 else 0)
    return total + log(mass) if samples.kind == SOFTMAX else total


cdef inline void find_slopes(
    const Samples* samples, const double* z, double shift, double* slopes
) noexcept nogil:
    """Store the gradient of each sample's loss in its scores, or NaN where the loss is infinite."""
    cdef const double* y = samples.targets
    cdef Py_ssize_t i, c, place, size = samples.count * samples.outputs
    cdef double top, mass, rate
    if samples.kind == SQUARE:
        for i in range(size):
            slopes[i] = z[i] - y[i] if y[i] == y[i] else 0
    elif samples.kind == LOGISTIC:
        for i in range(size):
            slopes[i] = -y[i] / (1 + exp(y[i] * z[i]))
    elif samples.kind == POISSON:
        for i in range(size):
            rate = z[i] + shift
            slopes[i] = 1 - y[i] / rate if rate > 0 else 1 if rate == 0 == y[i] else NAN
    elif samples.kind == SOFTMAX:
        for i in range(samples.count):
            top, mass = top_score(samples, z + i * samples.sample_step), 0
            for c in range(samples.outputs):
                place = i * samples.sample_step + c * samples.output_step
                slopes[place] = exp(z[place] - top)
                mass += slopes[place]
            for c in range(samples.outputs):
                place = i * samples.sample_step + c * samples.output_step
                slopes[place] = slopes[place] * (1 / mass) - y[place]


cdef inline double entry_conjugate(
    LossKind kind, double y, double slope, double shift
) noexcept nogil:
    """A sample's conjugate is the sum of this over its outputs."""
    if kind == SQUARE:
        return 0 if isnan(y) else slope * (slope / 2 + y)
    if kind == LOGISTIC:
        return x_log_x(-y * slope) + x_log_x(1 + y * slope)
    if kind == SOFTMAX:
        return x_log_x(y + slope)
    if kind == POISSON:
        return -shift * slope + (y * (log(y / (1 - slope)) - 1) if y > 0 else 0)
    return NAN
