"""The convolutional lasso.

Problem: minimise |M (x - sum_k d_k * a_k)|^2 / 2 + sum_k (lambda1_k |a_k|_1 + lambda2_k |a_k|^2 / 2).
Method: a working set. Each round scans all the correlations, which gives the duality gap and new
members of the set, and then does sweeps of coordinate descent with momentum on the set.
Invariant: at each scan, `residual` is the masked residual of the listed coefficients.
Reference: the gap is that of Fercoq, Gramfort and Salmon, "Mind the duality gap", 2015.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, fabs, frexp, ldexp, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from convolution_constants cimport (
    CIRCULAR, CORRELATION_EPSILONS, LARGEST_SCORE_WEIGHT, LEAST_CURVATURE,
)

from ..common.arrays cimport data_of, new_vector
from ..common.memory cimport allocate, allocate_zeros
from ..common.scheduler cimport (
    NO_MEMORY, OK, Scheduler, Status, ThreadPool, Worker, raise_failure, task_count,
)
from ..common.simd cimport EPSILON, LANES, larger, largest_lane, load, real, splat, vec
from ..common.vectors cimport MIN_PEAK_EXPONENT, dot
from .bank cimport Bank
from .batch cimport Batch, entry_count, for_each_signal, init_batch, write_codes
from .problem cimport ChunkSums, Lasso, Measures, Penalty, ScanBuffers, Scanner, TileState
from .scan cimport forget_momentum, init_scanner, scan_tile
from .sweeps cimport CHUNK, descend
from .tiles cimport Entry, Signal, Tile, for_each, load_mask, read_tiles, refused, set_curvature

cnp.import_array()

import numpy as np
TUNE = np.array([1, 0.98, 0.1, 4, 1.5, 4, 3, 0.3, 0, 0.5, 0, 0, 0, 0.])
cdef double DOUBLE_EPSILON = 2.0**-52


cdef struct Code:
    double* values
    int64_t* rows
    Py_ssize_t count


cdef struct Job:
    Scanner scanner
    ScanBuffers* scan_buffers
    const double* thresholds
    const double* ridges
    bint has_thresholds  # All of them are positive.
    bint is_positive
    double tolerance
    bint ends_with_scan
    double* residuals
    int64_t* rounds
    double* gaps
    double* overshoots
    Code* codes
    const double* tune


cdef struct Certificate:
    double gap  # relative to the objective
    double overshoot
    double score  # the largest one
    double unlisted_score
    double needed_score  # an estimate of the score at which the gap meets the tolerance
    bint is_met
    bint is_at_rounding_level


cdef double scale_of(const Signal* signal, const double* residual) noexcept nogil:
    """Return the power of two that brings the largest sample or coefficient near 1."""
    cdef Py_ssize_t i, j
    cdef double[8] peaks
    cdef double peak = 0
    cdef int exponent
    memset(peaks, 0, sizeof(peaks))
    for i in range(signal.size // 8):
        for j in range(8):
            peaks[j] = max(peaks[j], fabs(residual[8 * i + j]))
    for i in range(min(signal.size, 8)):
        peak = max(peak, peaks[i], fabs(residual[signal.size - 1 - i]))
    for i in range(signal.tile_count):
        for j in range(signal.tiles[i].count):
            peak = max(peak, fabs(signal.tiles[i].entries[j].value))
    frexp(peak, &exponent)
    return ldexp(1, -max(exponent, MIN_PEAK_EXPONENT))


cdef void set_penalties(Lasso* lasso, const Job* job, double scale) noexcept nogil:
    """A score is relative to the threshold, or to the root of the ridge if a threshold is zero."""
    cdef Py_ssize_t k
    cdef Penalty* penalty
    lasso.least_threshold_score, lasso.conjugate_weight = INFINITY, 0
    for k in range(lasso.signal.bank.count):
        penalty = lasso.penalties + k
        penalty.threshold = min(scale * job.thresholds[k], LARGEST_SCORE_WEIGHT)
        penalty.ridge = job.ridges[k]
        penalty.weight = 1 / (penalty.threshold if job.has_thresholds else sqrt(penalty.ridge))
        penalty.weight = min(penalty.weight, LARGEST_SCORE_WEIGHT)
        lasso.least_threshold_score = min(
            lasso.least_threshold_score, penalty.threshold * penalty.weight
        )
        lasso.conjugate_weight += 1 / (2 * penalty.ridge * penalty.weight * penalty.weight)


cdef Status prepare_tile(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    cdef const Lasso* lasso = <Lasso*>context
    cdef Tile* tile = lasso.signal.tiles + number
    cdef const real* mask = load_mask(lasso.signal, tile, worker) if tile.count else NULL
    cdef Entry* entry
    cdef Py_ssize_t i
    lasso.states[number].is_stale = True
    for i in range(tile.count):
        entry = tile.entries + i
        set_curvature(
            entry, lasso.signal.bank, mask, lasso.penalties[entry.atom].ridge, LEAST_CURVATURE
        )
    return OK


cdef Status init_lasso(Lasso* lasso, const Job* job, Signal* signal, double scale) noexcept nogil:
    cdef Py_ssize_t i, j, chunks = task_count(signal.size, CHUNK)
    cdef const double* residual = job.residuals + signal.start
    lasso.signal, lasso.scanner, lasso.scan_buffers = signal, &job.scanner, job.scan_buffers
    lasso.is_positive, lasso.tune = job.is_positive, job.tune
    lasso.penalties = <Penalty*>allocate(&signal.arena, signal.bank.count, sizeof(Penalty))
    lasso.states = <TileState*>allocate_zeros(&signal.arena, signal.tile_count, sizeof(TileState))
    lasso.sums = <ChunkSums*>allocate(&signal.arena, chunks, sizeof(ChunkSums))
    lasso.residual = <real*>allocate(&signal.arena, signal.size, sizeof(real))
    lasso.change = <real*>allocate_zeros(&signal.arena, signal.size, sizeof(real))
    lasso.previous_change = <real*>allocate(&signal.arena, signal.size, sizeof(real))
    if refused(signal.owner, &signal.arena) != OK:
        return NO_MEMORY
    set_penalties(lasso, job, scale)
    for i in range(signal.size):
        lasso.residual[i] = <real>(scale * residual[i])
    for i in range(signal.tile_count):
        for j in range(signal.tiles[i].count):
            signal.tiles[i].entries[j].value *= scale
    return read_tiles(signal, prepare_tile, lasso, entry_count(signal) * signal.bank.size)


cdef Status absorb_change(void* context, Py_ssize_t chunk, Worker* worker) noexcept nogil:
    """Add the change of the last round to the residual, and measure the result."""
    cdef const Lasso* lasso = <Lasso*>context
    cdef Py_ssize_t i, first = chunk * CHUNK
    cdef Py_ssize_t size = min(<Py_ssize_t>CHUNK, lasso.signal.size - first)
    cdef real* residual = lasso.residual + first
    cdef real* change = lasso.change + first
    cdef vec samples, peaks = splat(0)
    cdef double peak
    for i in range(size):
        residual[i] += change[i]
    memset(change, 0, size * sizeof(real))
    memset(lasso.previous_change + first, 0, size * sizeof(real))
    for i in range(size // LANES):
        samples = load(residual + i * LANES)
        peaks = larger(peaks, larger(samples, -samples))
    peak = largest_lane(peaks)
    for i in range(size // LANES * LANES, size):
        peak = max(peak, fabs(residual[i]))
    lasso.sums[chunk] = ChunkSums(dot(residual, residual, size), peak)
    return OK


cdef Measures total_measures(const Lasso* lasso) noexcept nogil:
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


cdef Certificate certify(const Lasso* lasso, double tolerance) noexcept nogil:
    """Take the better of two dual points: the residual scaled to be feasible, and with a ridge
    the residual itself. The first gap is linear in the scores. The second is quadratic, so it must
    meet the square of the tolerance for the coefficients to be as accurate.
    """
    cdef Measures total = total_measures(lasso)
    cdef Certificate result
    cdef Py_ssize_t i
    cdef double energy = total.ridge, peak = 0, weight = 0
    for i in range(task_count(lasso.signal.size, CHUNK)):
        energy += lasso.sums[i].energy
        peak = max(peak, lasso.sums[i].peak)
    for i in range(lasso.signal.bank.count):
        weight = lasso.penalties[i].weight if i == 0 else min(weight, lasso.penalties[i].weight)
    result.overshoot = total.overshoot
    if total.unlisted_score > 0:
        result.overshoot = max(total.overshoot, total.unlisted_score / lasso.least_threshold_score)
    cdef double shrink = 1 / (1 + result.overshoot), objective = energy / 2 + total.penalty
    cdef double gap = (1 - shrink) ** 2 * energy / 2 + total.penalty - shrink * total.alignment
    cdef double reduction = tolerance * objective / fabs(gap)
    if lasso.conjugate_weight < INFINITY:
        gap = min(gap, total.conjugate_gap)
        reduction = max(reduction, tolerance * sqrt(objective / total.conjugate_gap))
    result.gap = gap / objective if gap > 0 else 0
    result.is_met = result.gap == 0 or reduction >= 1
    result.unlisted_score = total.unlisted_score
    result.score = max(total.listed_score, total.unlisted_score)
    cdef double rounding = CORRELATION_EPSILONS * weight * (
        EPSILON * peak * sqrt(lasso.signal.bank.size) + DOUBLE_EPSILON * total.largest_value
    )
    result.is_at_rounding_level = result.score <= rounding
    if result.score > 1:
        reduction = min(reduction, tolerance / result.score)
    result.needed_score = max(result.score * min(reduction, 1.0), rounding)
    return result


cdef void mark_neighbours(Lasso* lasso, Py_ssize_t number, bint activates) noexcept nogil:
    """Mark a tile and those that share samples with it, as active or as stale."""
    cdef const Signal* signal = lasso.signal
    cdef Py_ssize_t down = signal.axes[0].tiles, across = signal.axes[1].tiles, y, x
    cdef Py_ssize_t[2] reach
    cdef TileState* state
    cdef bint wraps = signal.bank.boundary == CIRCULAR
    for y in range(2):  # On a circle, an atom may reach across the last tile, which is shorter.
        reach[y] = task_count(signal.bank.shape[y] - 1, signal.axes[y].tile_size) + wraps
        reach[y] = min(reach[y], signal.axes[y].tiles - 1)
    for y in range(number // across - reach[0], number // across + reach[0] + 1):
        for x in range(number % across - reach[1], number % across + reach[1] + 1):
            if wraps or (0 <= y < down and 0 <= x < across):
                state = lasso.states + (y + down) % down * across + (x + across) % across
                if activates:
                    state.is_active = True
                else:
                    state.is_stale = True


cdef Py_ssize_t choose_tiles(Lasso* lasso, double score) noexcept nogil:
    """Activate the tiles that have a higher score than this. Return their number of entries."""
    cdef Py_ssize_t i, entries = 0, count = lasso.signal.tile_count
    cdef TileState* states = lasso.states
    for i in range(count):
        states[i].is_active = False
    for i in range(count):
        if max(states[i].measures.listed_score, states[i].measures.unlisted_score) > score:
            if lasso.tune[8]:
                mark_neighbours(lasso, i, True)
            states[i].is_active = True
    for i in range(count):
        if states[i].is_active:
            entries += lasso.signal.tiles[i].count
            mark_neighbours(lasso, i, False)
    return entries


cdef double scan_work(const Lasso* lasso) noexcept nogil:
    cdef const Signal* signal = lasso.signal
    cdef double positions = 0
    cdef Py_ssize_t i
    for i in range(signal.tile_count):
        if lasso.states[i].is_stale:
            positions += signal.tiles[i].shape[0] * signal.tiles[i].shape[1]
    return positions * signal.bank.count * signal.bank.size


cdef Status solve(Lasso* lasso, const Job* job) noexcept nogil:
    cdef Signal* signal = lasso.signal
    cdef Py_ssize_t number = signal.number, done = 0
    cdef Certificate certificate
    cdef double sweep_work, sweeps = job.tune[3]
    cdef Status status
    while True:
        status = for_each(signal, absorb_change, lasso, task_count(signal.size, CHUNK), 4 * CHUNK)
        if status != OK or not (job.rounds[number] or job.ends_with_scan):
            return status
        (<double*>lasso.tune)[12] += scan_work(lasso) / (signal.size / signal.bank.channels * signal.bank.count * signal.bank.size)
        (<double*>lasso.tune)[13] += 1
        status = read_tiles(signal, scan_tile, lasso, scan_work(lasso) / 4)
        if status != OK:
            return status
        certificate = certify(lasso, job.tolerance)
        job.gaps[number], job.overshoots[number] = certificate.gap, certificate.overshoot
        if certificate.is_at_rounding_level or job.rounds[number] == 0:
            return OK
        # A code of zeros can meet the tolerance just below the penalty at which it is optimal.
        if certificate.is_met and (
            done or not job.ends_with_scan or certificate.score == 0
            or total_measures(lasso).largest_value > 0
        ):
            return OK
        sweep_work = 2.0 * signal.bank.size * choose_tiles(lasso, job.tune[7] * certificate.needed_score)
        status = descend(
            lasso, <Py_ssize_t>sweeps,
            max(job.tune[9] * certificate.needed_score, job.tune[2] * certificate.unlisted_score),
            sweep_work,
        )
        if status != OK:
            return status
        sweeps = min(sweeps * job.tune[4], job.tune[5] * 100)
        job.rounds[number] -= 1
        done += 1


cdef Status code_signal(void* context, Signal* signal) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef double* residual = job.residuals + signal.start
    cdef double scale = scale_of(signal, residual), inverse = 1 / scale
    cdef Code* code = job.codes + signal.number
    cdef Lasso lasso
    cdef Py_ssize_t i
    cdef Status status = init_lasso(&lasso, job, signal, scale)
    if status == OK:
        status = solve(&lasso, job)
    if status != OK:
        return status
    for i in range(signal.size):
        residual[i] = inverse * lasso.residual[i]
    for i in range(signal.tile_count):
        forget_momentum(signal.tiles + i)
    code.count = entry_count(signal)
    code.values = <double*>allocate(&signal.owner.arena, code.count, sizeof(double))
    code.rows = <int64_t*>allocate(&signal.owner.arena, code.count, sizeof(int64_t))
    if signal.owner.arena.refused:
        return NO_MEMORY
    write_codes(signal, inverse, code.values, code.rows)
    return OK


cdef tuple joined(const Code* codes, Py_ssize_t count):
    cdef cnp.ndarray starts = new_vector(count + 1, cnp.NPY_INT64)
    cdef int64_t* start = <int64_t*>cnp.PyArray_DATA(starts)
    cdef Py_ssize_t i
    start[0] = 0
    for i in range(count):
        start[i + 1] = start[i] + codes[i].count
    cdef cnp.ndarray values = new_vector(start[count], cnp.NPY_DOUBLE)
    cdef cnp.ndarray rows = new_vector(start[count], cnp.NPY_INT64)
    for i in range(count):
        memcpy(<double*>cnp.PyArray_DATA(values) + start[i], codes[i].values, 8 * codes[i].count)
        memcpy(<int64_t*>cnp.PyArray_DATA(rows) + start[i], codes[i].rows, 8 * codes[i].count)
    return values, rows, starts


def improve_codes(cnp.ndarray residuals, filters, domain, codes, penalties, double tolerance,
                  cnp.ndarray rounds, bint ends_with_scan, int threads):
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    cdef Batch batch
    cdef Job job
    init_batch(&batch, filters, domain, codes, pool)
    cdef const Bank* bank = &batch.bank
    gaps = new_vector(batch.count, cnp.NPY_DOUBLE)
    overshoots = new_vector(batch.count, cnp.NPY_DOUBLE)
    gaps.fill(INFINITY)
    init_scanner(&job.scanner, bank, &pool.arena)
    job.scan_buffers = <ScanBuffers*>allocate_zeros(&pool.arena, threads, sizeof(ScanBuffers))
    job.codes = <Code*>allocate(&pool.arena, batch.count, sizeof(Code))
    raise_failure(pool)
    job.thresholds = <double*>data_of(penalties.thresholds, cnp.NPY_DOUBLE)
    job.ridges = <double*>data_of(penalties.ridges, cnp.NPY_DOUBLE)
    job.has_thresholds, job.is_positive = penalties.thresholds.all(), penalties.is_positive
    job.tolerance, job.ends_with_scan = tolerance, ends_with_scan
    job.residuals = <double*>data_of(residuals, cnp.NPY_DOUBLE)
    job.rounds = <int64_t*>data_of(rounds, cnp.NPY_INT64)
    job.gaps = <double*>data_of(gaps, cnp.NPY_DOUBLE)
    job.overshoots = <double*>data_of(overshoots, cnp.NPY_DOUBLE)
    job.tune = <double*>data_of(TUNE, cnp.NPY_DOUBLE)
    for_each_signal(
        &batch, code_signal, &job, <double>residuals.size * bank.count * bank.size / bank.channels
    )
    return joined(job.codes, batch.count), gaps, overshoots
