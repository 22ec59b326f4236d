# Coordinate descent with momentum on the working set.
#
# The sweeps of a round update only the change of the residual since the last scan. Their rounding
# errors therefore shrink with the steps, even in float32.

from libc.math cimport INFINITY, fabs

from convolution_constants cimport LONGEST_PERIOD, MOMENTUM_DELAY, MOST_MOMENTUM, STABLE_STREAK

from ..common.scheduler cimport OK, Status, Worker
from ..common.simd cimport real
from .bank cimport Bank, add_atom, correlate_atom
from .passes cimport extrapolate, for_each_chunk, total_sums
from .problem cimport Lasso, Penalty, TileState, has_done_enough
from .scan cimport drop_zeros
from .tiles cimport Entry, Tile, load_mask, load_tile, store_tile, write_tiles


cdef struct Sweep:
    double momentum
    bint is_repeat
    bint is_positive
    double descent
    double score


cdef inline double update(
    Sweep* sweep, Entry* entry, const Penalty* penalty, double change
) noexcept nogil:
    """Extrapolate a value, and then minimise over it. Return the decrease of the value.

    `change` is the correlation with the change of the residual, which is extrapolated already.
    """
    cdef double energy = entry.energy, correlation = entry.correlation, old = entry.value
    cdef double start = old + sweep.momentum * (old - entry.previous)
    cdef double target = start * energy + correlation + change
    cdef double floor = -INFINITY if sweep.is_positive else -penalty.threshold
    cdef double new = entry.inverse_curvature * (
        target - max(min(target, penalty.threshold), floor)
    )
    entry.previous, entry.value = entry.previous if sweep.is_repeat else old, new
    sweep.score = max(sweep.score, fabs(new - start) * (energy + penalty.ridge) * penalty.weight)
    sweep.descent += ((penalty.ridge * (new + old) / 2 - correlation) * (new - old)
                      + penalty.threshold * (fabs(new) - fabs(old)))
    return start - new


cdef inline Py_ssize_t group_step(
    const Entry* first, Py_ssize_t quarter, Py_ssize_t span
) noexcept nogil:
    """Return how many quarters of the list apart these four entries must be, not to overlap."""
    cdef Py_ssize_t a = first[0].offset, b = first[quarter].offset
    cdef Py_ssize_t c = first[2 * quarter].offset, d = first[3 * quarter].offset
    return 1 if min(b - a, c - b, d - c) >= span else 2 if min(c - a, d - b) >= span else 4


cdef inline Status sweep_tile(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    """Up to four distant entries are updated together, so that none waits for another."""
    cdef const Lasso* lasso = <Lasso*>context
    cdef Bank bank = lasso.signal.bank[0]
    cdef Tile* tile = lasso.signal.tiles + number
    cdef TileState* state = lasso.states + number
    cdef Sweep sweep = Sweep(
        0 if lasso.is_repeat else lasso.momentum, lasso.is_repeat, lasso.is_positive, 0, 0
    )
    cdef Py_ssize_t i, j, g, step, size, quarter = tile.count // 4
    cdef Py_ssize_t span = (bank.shape[0] - 1) * bank.stride + bank.shape[1] * bank.channels
    cdef Entry* first
    cdef Entry* entry
    cdef double[4] gains
    state.descent = state.step_score = 0
    if not (state.is_active and tile.count):
        return OK
    cdef real* buffer = load_tile(lasso.signal, tile, lasso.change, worker)
    cdef const real* mask = load_mask(lasso.signal, tile, worker)
    for i in range(tile.count - 3 * quarter):
        first = tile.entries + (i if i < quarter else i + 3 * quarter)
        step = group_step(first, quarter, span) if i < quarter else 1
        size = 4 >> (step >> 1) if i < quarter else 1
        for j in range(step):
            for g in range(size):
                entry = first + (j + g * step) * quarter
                gains[g] = update(&sweep, entry, lasso.penalties + entry.atom,
                                  correlate_atom(&bank, entry.atom, buffer + entry.offset))
            for g in range(size):
                entry = first + (j + g * step) * quarter
                add_atom(&bank, entry.atom, buffer, mask, entry.offset, gains[g])
    store_tile(lasso.signal, tile, lasso.change, worker)
    state.descent, state.step_score, state.has_moved = sweep.descent, sweep.score, True
    if lasso.drops_zeros:
        drop_zeros(tile, True)
    return OK


cdef inline Status descend(Lasso* lasso, Py_ssize_t most_sweeps, double work) noexcept nogil:
    """Sweep until no score is above `lasso.enough`.

    The momentum restarts if the objective rises. A sweep is not symmetric, so among coherent atoms
    momentum can make it unstable. After an early rise, more sweeps separate the extrapolations.
    """
    cdef Py_ssize_t sweep, i, streak = 0, repeats = 0
    cdef double descent = 0, energy, last_energy = 0
    cdef Status status = OK
    lasso.momentum = 0
    for sweep in range(1, most_sweeps + 1):
        lasso.drops_zeros = sweep >= 2 and sweep & (sweep - 1) == 0
        lasso.is_repeat = repeats > 0
        status = write_tiles(lasso.signal, sweep_tile, lasso, work)
        if status != OK or sweep == most_sweeps or has_done_enough(lasso):
            break
        for i in range(lasso.signal.tile_count):
            descent += lasso.states[i].descent
        repeats += 1
        if repeats < lasso.period:
            continue
        lasso.momentum = min(streak / (streak + MOMENTUM_DELAY), MOST_MOMENTUM)
        status = for_each_chunk(lasso, extrapolate)
        if status != OK:
            break
        energy = total_sums(lasso).energy
        if descent + (energy - last_energy) / 2 > 0:
            lasso.period += 0 < streak < STABLE_STREAK and lasso.period < LONGEST_PERIOD
            streak = 0
        else:
            streak += 1
        last_energy, descent, repeats = energy, 0, 0
    return status
