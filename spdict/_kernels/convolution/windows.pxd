# Exact solves in overlapping windows of the working set of a 1-D signal.
#
# Smooth atoms are nearly equal to their own shifts, and coordinate descent then crawls. A window
# holds the entries within a few widths of an atom, and an active-set method solves its lasso
# whatever the conditioning. The windows that start in a tile may reach into the next one.

from convolution_constants cimport (
    CIRCULAR, MOST_WINDOW_ENTRIES, WINDOW_DAMPING, WINDOW_ENTRIES, WINDOW_PASSES, WINDOW_WIDTHS,
)

from ..common.memory cimport allocate
from ..common.scheduler cimport NO_MEMORY, OK, STOPPED, Status, Worker, should_stop
from ..common.simd cimport real
from .active_set cimport ActiveSet, activate, clear, take_step, worst_violator
from .bank cimport Bank, add_atom, correlate_atom, overlap
from .problem cimport Lasso, Penalty, has_done_enough, violation
from .tiles cimport Entry, Signal, Tile, load_mask, load_tile, store_tile, write_tiles

cdef enum:
    STEPS_PER_ENTRY = 4  # Only a cycle that rounding errors cause needs more active-set steps.


cdef struct Window:
    ActiveSet active
    Tile area  # for the copies to and from the buffer
    Entry* entries[MOST_WINDOW_ENTRIES]
    Py_ssize_t[MOST_WINDOW_ENTRIES] offsets  # in the buffer
    Py_ssize_t[MOST_WINDOW_ENTRIES] tiles
    Py_ssize_t count
    const real* mask
    real* masked_atom


cdef inline Py_ssize_t gather(
    Window* window, const Lasso* lasso, Py_ssize_t number, Py_ssize_t first
) noexcept nogil:
    """Collect the entries from one of a tile on. Return how many to pass for the next window."""
    cdef const Signal* signal = lasso.signal
    cdef const Bank* bank = signal.bank
    cdef const Tile* tile = signal.tiles + number
    cdef Py_ssize_t most = min(lasso.window_growth * WINDOW_ENTRIES, MOST_WINDOW_ENTRIES)
    cdef Py_ssize_t span = bank.channels * min(
        lasso.window_growth * WINDOW_WIDTHS * bank.shape[1], bank.reach[1] - bank.shape[1],
        signal.axes[1].tile_size,
    )
    cdef Py_ssize_t shift = -tile.entries[first].offset, count = 0, half = 0, offset = 0
    window.area.corner = [0, tile.corner[1] - shift // bank.channels]
    window.area.is_masked = tile.is_masked
    while count < most and shift < span:
        if first == tile.count:
            if number + 1 == signal.tile_count and bank.boundary != CIRCULAR:
                break
            shift += tile.shape[1] * bank.channels
            number, first = (number + 1) % signal.tile_count, 0
            tile = signal.tiles + number
            window.area.is_masked |= tile.is_masked
            continue
        if tile.entries[first].offset + shift >= offset + bank.size:
            half = count  # No atom of this window overlaps a later one.
            break
        if tile.entries[first].offset + shift >= span:
            break
        offset = window.offsets[count] = tile.entries[first].offset + shift
        window.entries[count], window.tiles[count] = tile.entries + first, number
        half += 2 * offset < span and 2 * count < most
        count += 1
        first += 1
    window.count, window.area.shape = count, [1, offset // bank.channels + 1]
    return half


cdef inline double read_slopes(
    Window* window, const Lasso* lasso, const real* change
) noexcept nogil:
    """Set up the lasso of the window, and return its highest score."""
    cdef const Bank* bank = lasso.signal.bank
    cdef ActiveSet* active = &window.active
    cdef const Entry* entry
    cdef const Penalty* penalty
    cdef Py_ssize_t i
    cdef double slope, score = 0
    for i in range(window.count):
        entry = window.entries[i]
        penalty = lasso.penalties + entry.atom
        slope = entry.correlation - penalty.ridge * entry.value + correlate_atom(
            bank, entry.atom, change + window.offsets[i]
        )
        active.values[i], active.slopes[i] = entry.value, slope
        active.thresholds[i], active.weights[i] = penalty.threshold, penalty.weight
        score = max(score, penalty.weight * violation(lasso, penalty, entry.value, slope))
    clear(active, window.count)
    return score


cdef inline void add_member(
    Window* window, const Lasso* lasso, Py_ssize_t variable, double direction
) noexcept nogil:
    """Compute a column of the Gram matrix from the overlaps of the atoms, and activate it."""
    cdef const Bank* bank = lasso.signal.bank
    cdef const Entry* entry = window.entries[variable]
    cdef const real* atom = bank.packed + entry.atom * bank.padded_size
    cdef real* column = window.active.column
    cdef Py_ssize_t i, lag, offset = window.offsets[variable]
    if window.mask != NULL:
        for i in range(bank.size):
            window.masked_atom[i] = atom[i] * window.mask[offset + i]
        atom = window.masked_atom
    for i in range(window.count):
        lag, column[i] = window.offsets[i] - offset, 0
        if -bank.size < lag < bank.size and window.active.signs[i] == 0:
            column[i] = overlap(bank, atom, window.entries[i].atom, lag)
    column[variable] += lasso.penalties[entry.atom].ridge + WINDOW_DAMPING
    activate(&window.active, variable, 1 if direction > 0 else -1)


cdef inline Status solve_window(Window* window, const Lasso* lasso, Worker* worker) noexcept nogil:
    cdef ActiveSet* active = &window.active
    cdef Py_ssize_t i, _
    cdef double work = window.count * (window.count + lasso.signal.bank.size)  # of one step
    for i in range(window.count):
        if active.values[i] != 0:
            add_member(window, lasso, i, active.values[i])
        if should_stop(worker, work):
            return STOPPED
    for _ in range(STEPS_PER_ENTRY * window.count):
        if take_step(active):
            i = worst_violator(active, lasso.is_positive, lasso.enough)
            if i < 0:
                break
            add_member(window, lasso, i, active.slopes[i])
        if should_stop(worker, work):
            return STOPPED
    return OK


cdef inline void apply_solution(Window* window, const Lasso* lasso, real* change) noexcept nogil:
    cdef const Bank* bank = lasso.signal.bank
    cdef Entry* entry
    cdef Py_ssize_t i, offset
    cdef double new
    for i in range(window.count):
        entry, offset, new = window.entries[i], window.offsets[i], window.active.values[i]
        if new * window.active.signs[i] < 0:  # by a rounding error
            new = 0
        if new != entry.value:
            add_atom(bank, entry.atom, change, window.mask, offset, entry.value - new)
            entry.value = new
            lasso.states[window.tiles[i]].has_moved = True


cdef inline Window* window_of(const Lasso* lasso, Worker* worker) noexcept nogil:
    """Return the window of a worker, or NULL if there is no memory for it."""
    cdef Window* window = <Window*>lasso.scratch[worker.number].window
    if window == NULL:
        window = <Window*>allocate(&worker.arena, 1, sizeof(Window))
        if window != NULL:
            window.masked_atom = <real*>allocate(
                &worker.arena, lasso.signal.bank.size, sizeof(real)
            )
        lasso.scratch[worker.number].window = window
    return NULL if worker.arena.refused else window


cdef inline Status solve_tile(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    cdef const Lasso* lasso = <Lasso*>context
    cdef const Signal* signal = lasso.signal
    cdef Window* window = window_of(lasso, worker)
    cdef Py_ssize_t first = 0
    cdef real* change
    cdef double score, highest = 0
    if window == NULL:
        return NO_MEMORY
    while first < signal.tiles[number].count:
        first += gather(window, lasso, number, first)
        change = load_tile(signal, &window.area, lasso.change, worker)
        score = read_slopes(window, lasso, change)
        highest = max(highest, score)
        if score > lasso.enough:
            window.mask = load_mask(signal, &window.area, worker)
            if solve_window(window, lasso, worker) != OK:
                return STOPPED
            apply_solution(window, lasso, change)
            store_tile(signal, &window.area, lasso.change, worker)
    lasso.states[number].step_score = highest
    return OK


cdef inline Status push_tile(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    """Continue the last round's move by the momentum, but let no coefficient cross zero."""
    cdef const Lasso* lasso = <Lasso*>context
    cdef const Tile* tile = lasso.signal.tiles + number
    cdef real* change = load_tile(lasso.signal, tile, lasso.change, worker)
    cdef const real* mask = load_mask(lasso.signal, tile, worker)
    cdef Entry* entry
    cdef Py_ssize_t i
    cdef double new
    for i in range(tile.count):
        entry = tile.entries + i
        new = entry.value + lasso.momentum * (entry.value - entry.previous)
        entry.previous, entry.value = entry.value, new if new * entry.value > 0 else 0
        if entry.value != entry.previous:
            add_atom(
                lasso.signal.bank, entry.atom, change, mask, entry.offset,
                entry.previous - entry.value,
            )
            lasso.states[number].has_moved = True
    store_tile(lasso.signal, tile, lasso.change, worker)
    return OK


cdef inline Status solve_windows(Lasso* lasso, double work) noexcept nogil:
    """Pass over the windows until no score is above `lasso.enough`."""
    cdef Py_ssize_t _
    cdef Status status = write_tiles(lasso.signal, push_tile, lasso, lasso.signal.size)
    for _ in range(WINDOW_PASSES):
        status = status or write_tiles(lasso.signal, solve_tile, lasso, work)
        if status != OK or has_done_enough(lasso):
            break
    return status
