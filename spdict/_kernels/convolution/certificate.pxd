# The duality gap of the convolutional lasso, from the measures of a scan.
#
# There are two dual points. One is the residual, scaled until it is feasible, whose gap is linear
# in the violations of the optimality conditions. With a ridge, the residual itself is another.
# Its gap is quadratic, so it must meet the square of the tolerance for equally accurate codes.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memset

from convolution_constants cimport CORRELATION_EPSILONS

from ..common.simd cimport EPSILON
from .passes cimport total_sums
from .problem cimport ChunkSums, Lasso, Measures


cdef struct Certificate:
    double objective
    double gap  # relative to the objective
    double overshoot  # the largest |correlation| / threshold, less 1
    double score  # the largest one
    double unlisted_score
    double needed_score  # an estimate of the score at which the gap meets the tolerance
    double rounding_score  # what rounding errors alone can cause
    bint is_met
    bint is_code_zero


cdef inline Measures total_measures(const Lasso* lasso) noexcept nogil:
    cdef Measures total
    cdef const Measures* part
    cdef Py_ssize_t i
    memset(&total, 0, sizeof(Measures))
    for i in range(lasso.signal.tile_count):
        part = &lasso.states[i].measures
        total.penalty += part.penalty
        total.ridge += part.ridge
        total.alignment += part.alignment
        total.conjugate_gap += part.conjugate_gap
        total.overshoot = max(total.overshoot, part.overshoot)
        total.listed_score = max(total.listed_score, part.listed_score)
        total.unlisted_score = max(total.unlisted_score, part.unlisted_score)
        total.largest_value = max(total.largest_value, part.largest_value)
    return total


cdef inline Certificate certify(const Lasso* lasso, double tolerance) noexcept nogil:
    cdef Measures total = total_measures(lasso)
    cdef ChunkSums residual = total_sums(lasso)
    cdef Certificate result
    cdef double energy = residual.energy + total.ridge, objective = energy / 2 + total.penalty
    result.overshoot = total.overshoot
    if total.unlisted_score > 0:
        result.overshoot = max(total.overshoot, total.unlisted_score / lasso.least_threshold_score)
    cdef double shrink = 1 / (1 + result.overshoot)
    cdef double gap = (1 - shrink) ** 2 * energy / 2 + total.penalty - shrink * total.alignment
    cdef double reduction = tolerance * objective / fabs(gap)  # of the scores, that is still needed
    if lasso.conjugate_weight < INFINITY:
        gap = min(gap, total.conjugate_gap)
        reduction = max(reduction, tolerance * sqrt(objective / total.conjugate_gap))
    result.objective, result.gap = objective, 0 if gap <= 0 else gap / objective
    result.is_met, result.is_code_zero = gap <= 0 or reduction >= 1, total.largest_value == 0
    result.unlisted_score = total.unlisted_score
    result.score = max(total.listed_score, total.unlisted_score)
    result.rounding_score = CORRELATION_EPSILONS * lasso.least_weight * (
        EPSILON * residual.peak * sqrt(lasso.signal.bank.size) + DBL_EPSILON * total.largest_value
    )
    if result.score > 1:  # A gap never exceeds the objective, so here it is not linear.
        reduction = min(reduction, tolerance / result.score)
    result.needed_score = result.score * (reduction if reduction < 1 else 1)
    return result
