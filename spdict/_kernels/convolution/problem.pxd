# The convolutional lasso of one signal, in units in which the atoms and the signal are near 1.

from libc.math cimport fabs
from libc.stdint cimport int32_t

from ..common.simd cimport real
from .tiles cimport Entry, Signal


cdef struct Penalty:
    # The penalty of an atom's coefficient a is threshold * |a| + ridge * a^2 / 2.
    double threshold
    double ridge
    double weight  # A violation of the optimality conditions, times this, is its score.


cdef struct Scanner:
    # The atoms in the order in which a scan reads them.
    real* blocks
    real* channel_weights  # of rank-1 atoms, or NULL. `blocks` then has only their waveforms.
    Py_ssize_t tap_count
    int32_t* taps  # where each sample of an atom meets `planes`
    Py_ssize_t stride  # between the rows of a plane
    Py_ssize_t plane_size


cdef struct Scratch:
    # The memory of one worker, which is allocated when it is first needed.
    real* planes  # the samples of a tile, one channel after another
    real* mixtures  # for each rank-1 atom, the weighted sum of the planes
    real* correlations  # of each atom, at one block of positions
    real* scores  # These three describe the best atom at each position of one line.
    real* best_atoms
    real* best_correlations
    Entry* candidates
    void* window


cdef struct Measures:
    # What the last scan found in a tile, or in the whole signal. Here c is a correlation with the
    # residual, and a is a coefficient. The scores are the largest ones.
    double penalty  # sum(threshold * |a|)
    double ridge  # sum(ridge * a^2)
    double alignment  # sum(a * (c - ridge * a))
    double conjugate_gap  # the duality gap at the unscaled residual
    double overshoot  # the largest |c - ridge * a| / threshold, less 1
    double listed_score
    double unlisted_score
    double largest_value


cdef struct TileState:
    Measures measures
    double descent  # the change of the objective in the last sweep, without its quadratic term
    double step_score  # the largest score that the last sweep met
    bint is_active  # The sweeps of this round visit it.
    bint has_moved  # Its coefficients have changed in this round.
    bint is_stale  # Its samples have changed since its last scan.


cdef struct ChunkSums:
    double energy
    double peak


cdef struct Lasso:
    Signal* signal
    const Scanner* scanner
    Scratch* scratch  # one per worker
    Penalty* penalties
    bint is_positive
    double least_weight
    double least_threshold_score  # the smallest threshold * weight
    double conjugate_weight  # sum(1 / (2 * ridge * weight^2)), which is infinite without a ridge
    double* given_residual  # in the caller's units
    double scale  # from those units to these
    real* residual  # at the last scan
    real* change  # of the residual since then
    real* previous_change  # one sweep earlier
    TileState* states
    ChunkSums* sums
    double enough  # A round may end when no score is above this.
    double momentum
    Py_ssize_t window_growth  # the factor by which the windows are longer than at first
    bint is_repeat  # This sweep follows another with no extrapolation between them.
    Py_ssize_t period  # the sweeps between two extrapolations
    bint drops_zeros


cdef inline double violation(
    const Lasso* lasso, const Penalty* penalty, double value, double slope
) noexcept nogil:
    """Return the distance from the optimality condition. `slope` is c - ridge * value."""
    if value == 0:
        return (slope if lasso.is_positive else fabs(slope)) - penalty.threshold
    return fabs((slope if value > 0 else -slope) - penalty.threshold)


cdef inline bint has_done_enough(const Lasso* lasso) noexcept nogil:
    """Tell whether the last sweep, or pass over the windows, met only low scores."""
    cdef Py_ssize_t i
    for i in range(lasso.signal.tile_count):
        if lasso.states[i].step_score > lasso.enough:
            return False
    return True
