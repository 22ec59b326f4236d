# The convolutional lasso of one signal, in units in which the atoms and the signal are near 1.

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
    int32_t* taps  # where each sample of an atom meets `planes`
    Py_ssize_t stride  # between the rows of a plane
    Py_ssize_t plane_size


cdef struct ScanBuffers:
    real* planes  # the samples of a tile, one channel after another
    real* correlations  # of each atom, at one block of positions
    real* scores  # These three describe the best atom at each position of one line.
    real* best_atoms
    real* best_correlations
    Entry* candidates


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
    bint is_stale  # Its samples have changed since its last scan.


cdef struct ChunkSums:
    double energy
    double peak


cdef struct Lasso:
    Signal* signal
    const Scanner* scanner
    ScanBuffers* scan_buffers  # one per worker
    Penalty* penalties
    bint is_positive
    double least_threshold_score  # the smallest threshold * weight
    double conjugate_weight  # sum(1 / (2 * ridge * weight^2)), which is infinite without a ridge
    real* residual  # at the last scan
    real* change  # of the residual since then
    real* previous_change  # one sweep earlier
    TileState* states
    ChunkSums* sums
    double momentum
    bint drops_zeros
    const double* tune
