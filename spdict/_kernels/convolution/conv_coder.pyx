"""The convolutional lasso.

Problem: minimise |M (x - sum_k d_k * a_k)|^2 / 2 + lambda1 |a|_1 + lambda2 |a|^2 / 2.
Method: a working set. Each round scans all the correlations, which gives the duality gap and new
members of the set, and then descends on the set. The descent is by sweeps of coordinate descent, or
for a 1-D signal in float64 by exact solves in windows.
Invariant: at each scan, `residual` is the masked residual of the listed coefficients.
Reference: Massias, Gramfort and Salmon, "Celer: a fast solver for the lasso with dual
extrapolation", 2018, for working sets that stop on a duality gap.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, fabs, frexp, ldexp, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from convolution_constants cimport (
    CIRCULAR, FIRST_CAUTION, FIRST_SWEEPS, IDLE_FRACTION, LARGEST_SCORE_WEIGHT, MOMENTUM_DELAY,
    MOST_SWEEPS, MOST_WINDOW_DOUBLINGS, PLAIN_WINDOW_ROUNDS, SWEEP_GROWTH, SWEEP_REDUCTION,
    SWEEPS_PER_WINDOW_PASS, WINDOW_REDUCTION,
)

from ..common.arrays cimport data_of, new_vector
from ..common.memory cimport allocate, allocate_zeros
from ..common.scheduler cimport (
    NO_MEMORY, OK, Scheduler, Status, ThreadPool, Worker, raise_failure, task_count,
)
from ..common.simd cimport real
from ..common.vectors cimport MIN_PEAK_EXPONENT
from .bank cimport Bank
from .batch cimport Batch, entry_count, for_each_signal, init_batch, write_codes
from .certificate cimport Certificate, certify
from .passes cimport CHUNK, absorb_change, for_each_chunk, read_residual, write_residual
from .problem cimport ChunkSums, Lasso, Penalty, Scanner, Scratch, TileState, has_done_enough
from .scan cimport drop_zeros, init_scanner, scan_tile
from .sweeps cimport descend
from .tiles cimport Entry, Signal, Tile, load_mask, read_tiles, refused, set_curvature
from .windows cimport solve_windows

cnp.import_array()


cdef struct Code:
    double* values
    int64_t* rows
    Py_ssize_t count


cdef struct Job:
    Scanner scanner
    Scratch* scratch
    const double* thresholds
    const double* ridges
    bint has_thresholds  # All of them are positive.
    bint is_positive
    double tolerance
    bint uses_windows
    double* residuals
    int64_t* rounds
    double* gaps
    double* overshoots
    Code* codes


cdef struct Schedule:
    bint uses_windows
    Py_ssize_t rounds  # so far
    double sweeps  # the most in the next round
    double caution  # A round aims at this fraction of the needed score.
    Py_ssize_t streak  # the rounds in a row that lowered the objective
    double objective


cdef inline bint is_float64() noexcept nogil:
    return sizeof(real) == sizeof(double)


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
    lasso.least_threshold_score = lasso.least_weight = INFINITY
    lasso.conjugate_weight = 0
    for k in range(lasso.signal.bank.count):
        penalty = lasso.penalties + k
        penalty.threshold = min(scale * job.thresholds[k], LARGEST_SCORE_WEIGHT)
        penalty.ridge = job.ridges[k]
        penalty.weight = 1 / (penalty.threshold if job.has_thresholds else sqrt(penalty.ridge))
        penalty.weight = min(penalty.weight, LARGEST_SCORE_WEIGHT)
        lasso.least_weight = min(lasso.least_weight, penalty.weight)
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
        entry.previous = entry.value
        set_curvature(entry, lasso.signal.bank, mask, lasso.penalties[entry.atom].ridge)
    return OK


cdef Status init_lasso(Lasso* lasso, const Job* job, Signal* signal, double scale) noexcept nogil:
    cdef Py_ssize_t i, j, chunks = task_count(signal.size, CHUNK)
    lasso.given_residual, lasso.scale = job.residuals + signal.start, scale
    lasso.signal, lasso.scanner, lasso.scratch = signal, &job.scanner, job.scratch
    lasso.is_positive, lasso.period = job.is_positive, 1
    lasso.penalties = <Penalty*>allocate(&signal.arena, signal.bank.count, sizeof(Penalty))
    lasso.states = <TileState*>allocate_zeros(&signal.arena, signal.tile_count, sizeof(TileState))
    lasso.sums = <ChunkSums*>allocate(&signal.arena, chunks, sizeof(ChunkSums))
    lasso.residual, lasso.previous_change = <real*>lasso.given_residual, NULL
    if not is_float64():
        lasso.residual = <real*>allocate(&signal.arena, signal.size, sizeof(real))
    lasso.change = <real*>allocate(&signal.arena, signal.size, sizeof(real))
    if not job.uses_windows:
        lasso.previous_change = <real*>allocate(&signal.arena, signal.size, sizeof(real))
    if refused(signal.owner, &signal.arena) != OK:
        return NO_MEMORY
    set_penalties(lasso, job, scale)
    for i in range(signal.tile_count):
        for j in range(signal.tiles[i].count):
            signal.tiles[i].entries[j].value *= scale
    return (read_tiles(signal, prepare_tile, lasso, entry_count(signal) * signal.bank.size)
            or for_each_chunk(lasso, read_residual))


cdef void mark_neighbours(Lasso* lasso, Py_ssize_t number) noexcept nogil:
    """Mark a tile and those that share samples with it, as stale."""
    cdef const Signal* signal = lasso.signal
    cdef Py_ssize_t down = signal.axes[0].tiles, across = signal.axes[1].tiles, y, x
    cdef Py_ssize_t[2] reach
    cdef bint wraps = signal.bank.boundary == CIRCULAR
    for y in range(2):  # On a circle, an atom may reach across the last tile, which is shorter.
        reach[y] = task_count(signal.bank.shape[y] - 1, signal.axes[y].tile_size) + wraps
        reach[y] = min(reach[y], signal.axes[y].tiles - 1)
    for y in range(number // across - reach[0], number // across + reach[0] + 1):
        for x in range(number % across - reach[1], number % across + reach[1] + 1):
            if wraps or (0 <= y < down and 0 <= x < across):
                lasso.states[(y + down) % down * across + (x + across) % across].is_stale = True


cdef Py_ssize_t choose_tiles(Lasso* lasso, double score) noexcept nogil:
    """Activate the tiles that have a higher score than this. Return their number of entries."""
    cdef Py_ssize_t i, entries = 0, count = lasso.signal.tile_count
    cdef TileState* states = lasso.states
    for i in range(count):
        states[i].has_moved = False
        states[i].is_active = (
            max(states[i].measures.listed_score, states[i].measures.unlisted_score) > score
        )
        entries += states[i].is_active * lasso.signal.tiles[i].count
    return entries


cdef double scan_work(const Lasso* lasso) noexcept nogil:
    cdef const Signal* signal = lasso.signal
    cdef double positions = 0
    cdef Py_ssize_t i
    for i in range(signal.tile_count):
        if lasso.states[i].is_stale:
            positions += signal.tiles[i].shape[0] * signal.tiles[i].shape[1]
    return positions * signal.bank.count * signal.bank.size


cdef Status improve(Lasso* lasso, Schedule* schedule, const Certificate* now) noexcept nogil:
    """Do the descent of one round."""
    cdef Signal* signal = lasso.signal
    cdef Py_ssize_t i
    cdef Status status
    cdef double goal = max(schedule.caution * now.needed_score, now.rounding_score / 2)
    cdef double work = 2.0 * signal.bank.size * choose_tiles(lasso, IDLE_FRACTION * goal)
    if schedule.uses_windows:
        schedule.streak += 1
        if schedule.rounds <= PLAIN_WINDOW_ROUNDS or now.objective >= schedule.objective:
            schedule.streak = 0
        lasso.momentum = schedule.streak / (schedule.streak + MOMENTUM_DELAY)
        lasso.window_growth = 1 << min(
            schedule.rounds // PLAIN_WINDOW_ROUNDS, MOST_WINDOW_DOUBLINGS
        )
        lasso.enough = max(goal, WINDOW_REDUCTION * now.unlisted_score)
        status = solve_windows(lasso, SWEEPS_PER_WINDOW_PASS * work)
    else:
        lasso.enough = max(goal, SWEEP_REDUCTION * now.unlisted_score)
        status = descend(lasso, <Py_ssize_t>schedule.sweeps, work)
        if lasso.enough == goal and has_done_enough(lasso):  # A further round means it was not.
            schedule.caution /= 2
    schedule.sweeps = min(schedule.sweeps * SWEEP_GROWTH, <double>MOST_SWEEPS)
    schedule.objective = now.objective
    schedule.rounds += 1
    for i in range(signal.tile_count):
        if lasso.states[i].has_moved:
            mark_neighbours(lasso, i)
    return status or for_each_chunk(lasso, absorb_change)


cdef Status solve(Lasso* lasso, const Job* job) noexcept nogil:
    """Only float64 measures the gap after its last round."""
    cdef Py_ssize_t number = lasso.signal.number
    cdef Schedule schedule = Schedule(job.uses_windows, 0, FIRST_SWEEPS, FIRST_CAUTION, 0, INFINITY)
    cdef Certificate now
    cdef Status status = OK
    while status == OK and (job.rounds[number] or is_float64()):
        status = read_tiles(lasso.signal, scan_tile, lasso, scan_work(lasso))
        if status != OK:
            break
        now = certify(lasso, job.tolerance)
        job.gaps[number], job.overshoots[number] = now.gap, now.overshoot
        # Just below the penalty at which a code of zeros is optimal, it would meet the tolerance.
        if now.is_met and not (now.is_code_zero and schedule.rounds == 0):
            break
        if job.rounds[number] == 0 or not now.score > now.rounding_score:
            break
        status = improve(lasso, &schedule, &now)
        job.rounds[number] -= 1
    return status


cdef Status code_signal(void* context, Signal* signal) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef double scale = scale_of(signal, job.residuals + signal.start)
    cdef Code* code = job.codes + signal.number
    cdef Lasso lasso
    cdef Py_ssize_t i
    cdef Status status = init_lasso(&lasso, job, signal, scale)
    if status == OK:
        status = solve(&lasso, job)
    if status == OK and not is_float64():
        status = for_each_chunk(&lasso, write_residual)
    if status != OK:
        return status
    for i in range(signal.tile_count):
        drop_zeros(signal.tiles + i, False)
    code.count = entry_count(signal)
    code.values = <double*>allocate(&signal.owner.arena, code.count, sizeof(double))
    code.rows = <int64_t*>allocate(&signal.owner.arena, code.count, sizeof(int64_t))
    if signal.owner.arena.refused:
        return NO_MEMORY
    write_codes(signal, 1 / scale, code.values, code.rows)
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


def improve_codes(cnp.ndarray residuals, filters, domain, codes, penalties, factors,
                  double tolerance, cnp.ndarray rounds, int threads):
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    cdef Batch batch
    cdef Job job
    init_batch(&batch, filters, domain, codes, pool)
    cdef const Bank* bank = &batch.bank
    gaps = new_vector(batch.count, cnp.NPY_DOUBLE)
    overshoots = new_vector(batch.count, cnp.NPY_DOUBLE)
    init_scanner(
        &job.scanner, bank, <double*>data_of(factors[0], cnp.NPY_DOUBLE),
        <double*>data_of(factors[1], cnp.NPY_DOUBLE), &pool.arena,
    )
    job.uses_windows = filters.axes == 1 and is_float64()
    job.scratch = <Scratch*>allocate_zeros(&pool.arena, threads, sizeof(Scratch))
    job.codes = <Code*>allocate(&pool.arena, batch.count, sizeof(Code))
    raise_failure(pool)
    job.thresholds = <double*>data_of(penalties.thresholds, cnp.NPY_DOUBLE)
    job.ridges = <double*>data_of(penalties.ridges, cnp.NPY_DOUBLE)
    job.has_thresholds, job.is_positive = penalties.thresholds.all(), penalties.is_positive
    job.tolerance = tolerance
    job.residuals = <double*>data_of(residuals, cnp.NPY_DOUBLE)
    job.rounds = <int64_t*>data_of(rounds, cnp.NPY_INT64)
    job.gaps = <double*>data_of(gaps, cnp.NPY_DOUBLE)
    job.overshoots = <double*>data_of(overshoots, cnp.NPY_DOUBLE)
    for_each_signal(
        &batch, code_signal, &job, <double>residuals.size * bank.count * bank.size / bank.channels
    )
    return joined(job.codes, batch.count), gaps, overshoots
