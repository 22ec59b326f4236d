# Coordinate descent with momentum on the working set.
#
# The sweeps of a round update only the change of the residual since the last scan. Their rounding
# errors therefore shrink with the steps, even in float32.

from libc.math cimport fabs

from ..common.scheduler cimport OK, Status, Worker, task_count
from ..common.simd cimport real
from ..common.vectors cimport dot
from .bank cimport Bank, patch_add, patch_dot
from .problem cimport Lasso, Penalty, TileState
from .scan cimport drop_zeros
from .tiles cimport (
    Entry, Tile, for_each, interleaved, load_mask, load_tile, store_tile, write_tiles,
)

cdef enum:
    CHUNK = 4096  # the samples in one task of a pass over the whole signal


cdef inline Status sweep_tile(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    """The values are extrapolated here, after `extrapolate` has done that for the residual."""
    cdef const Lasso* lasso = <Lasso*>context
    cdef Bank bank = lasso.signal.bank[0]
    cdef Tile* tile = lasso.signal.tiles + number
    cdef TileState* state = lasso.states + number
    cdef const Penalty* penalty
    cdef const real* atom
    cdef Entry* entry
    cdef Py_ssize_t i
    cdef double start, target, new, old, descent = 0, score = 0, momentum = lasso.momentum
    cdef bint is_positive = lasso.is_positive
    state.descent = state.step_score = 0
    if not (state.is_active and tile.count):
        return OK
    cdef real* buffer = load_tile(lasso.signal, tile, lasso.change, worker)
    cdef const real* mask = load_mask(lasso.signal, tile, worker)
    for i in range(tile.count):
        entry = interleaved(tile, i)
        atom, penalty = bank.packed + entry.atom * bank.padded_size, lasso.penalties + entry.atom
        old = entry.value
        start = old + momentum * (old - entry.previous)
        target = start * entry.energy + entry.correlation
        target += patch_dot(bank.layout, atom, buffer + entry.offset)
        if is_positive:
            new = max(target - penalty.threshold, 0.0)
        else:
            new = target - max(min(target, penalty.threshold), -penalty.threshold)
        new *= entry.inverse_curvature
        patch_add(bank.layout, atom, buffer + entry.offset,
                  mask + entry.offset if mask != NULL else mask, <real>(start - new))
        entry.previous, entry.value = old, new
        score = max(score, fabs(new - start) * (entry.energy + penalty.ridge) * penalty.weight)
        descent += ((penalty.ridge * (new + old) / 2 - entry.correlation) * (new - old)
                    + penalty.threshold * (fabs(new) - fabs(old)))
    store_tile(lasso.signal, tile, lasso.change, worker)
    state.descent, state.step_score = descent, score
    if lasso.drops_zeros:
        drop_zeros(tile)
    return OK


cdef inline Status extrapolate(void* context, Py_ssize_t chunk, Worker* worker) noexcept nogil:
    """Measure the energy of the change of the residual, and then move it on by the momentum."""
    cdef const Lasso* lasso = <Lasso*>context
    cdef Py_ssize_t i, size = min(<Py_ssize_t>CHUNK, lasso.signal.size - chunk * CHUNK)
    cdef real* change = lasso.change + chunk * CHUNK
    cdef real* previous = lasso.previous_change + chunk * CHUNK
    cdef real sample, momentum = <real>lasso.momentum
    lasso.sums[chunk].energy = dot(change, change, size)
    for i in range(size):
        sample = change[i]
        change[i] = sample + momentum * (sample - previous[i])
        previous[i] = sample
    return OK


cdef inline Status descend(
    Lasso* lasso, Py_ssize_t most_sweeps, double enough, double work
) noexcept nogil:
    """Sweep until no score is above `enough`. The momentum restarts if the objective rises."""
    cdef Py_ssize_t sweep = 0, i, streak = 0, chunks = task_count(lasso.signal.size, CHUNK)
    cdef double descent, score, energy, last_energy = 0
    cdef Status status
    lasso.momentum = 0
    while True:
        sweep += 1
        lasso.drops_zeros = sweep >= 2 and sweep & (sweep - 1) == 0
        status = write_tiles(lasso.signal, sweep_tile, lasso, work)
        descent = score = energy = 0
        for i in range(lasso.signal.tile_count):
            descent += lasso.states[i].descent
            score = max(score, lasso.states[i].step_score)
        (<double*>lasso.tune)[10] += 1
        (<double*>lasso.tune)[11] += work / (2 * lasso.signal.bank.size)
        if status != OK or sweep == most_sweeps or not score > enough:
            return status
        lasso.momentum = min(streak / (streak + lasso.tune[6]), lasso.tune[1])
        status = for_each(lasso.signal, extrapolate, lasso, chunks, 4 * CHUNK)
        if status != OK:
            return status
        for i in range(chunks):
            energy += lasso.sums[i].energy
        streak = 0 if descent + (energy - last_energy) / 2 > 0 else streak + 1
        last_energy = energy
