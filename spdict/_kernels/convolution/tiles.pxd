# One signal, whose positions are divided into tiles. Each tile lists its own coefficients.
#
# A task copies the samples under its tile to a buffer, works there, and copies them back. Only
# those copies know about the boundary. Tiles are coloured so that two of one colour share no
# sample. The colours are visited in a fixed order, so the threads cannot change a result.

from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

from convolution_constants cimport CIRCULAR, FREE, LEAST_CURVATURE

from ..common.memory cimport Arena, allocate, allocate_zeros, release
from ..common.scheduler cimport (
    NO_MEMORY, OK, STOPPED, Status, Task, Worker, run, should_stop, task_count,
)
from ..common.simd cimport real
from .bank cimport Bank, add_atom, patch_dot

ctypedef fused sample:
    uint8_t
    real


cdef struct Entry:
    # One coefficient. Only the solvers use the fields after `value`.
    int32_t offset  # of its patch in the buffer
    int32_t atom
    double value
    double previous  # the value one sweep earlier
    double inverse_curvature
    real energy  # of the part of the atom that the mask shows
    real correlation  # with the residual at the last scan


cdef struct Tile:
    Py_ssize_t[2] corner  # its first position
    Py_ssize_t[2] shape
    bint is_masked  # Some of its samples are unknown, or lie outside the signal.
    Entry* entries  # sorted by position, and then by atom
    Py_ssize_t count
    Py_ssize_t capacity
    Py_ssize_t cursor
    Arena arena


cdef struct Axis:
    Py_ssize_t length
    Py_ssize_t origin  # the sample at which the atom at position 0 starts
    Py_ssize_t positions
    Py_ssize_t tile_size
    Py_ssize_t tiles
    Py_ssize_t first_wrapping  # From this tile on, atoms wrap around the end of the signal.


cdef struct Buffers:
    real* samples
    real* mask


cdef struct Signal:
    const Bank* bank
    Py_ssize_t number
    Py_ssize_t start  # its first sample in the batch
    Py_ssize_t size
    const uint8_t* known  # NULL if there is no mask
    Axis[2] axes
    Tile* tiles
    Py_ssize_t tile_count
    Arena arena
    Worker* owner
    bint is_shared  # All the workers help its owner.
    Buffers* buffers  # one per worker


ctypedef Status (*TileTask)(void* context, Py_ssize_t tile, Worker* worker) noexcept nogil


cdef struct Visit:
    # A grid of tiles, given by a first tile, a step and a count on each axis.
    Signal* signal
    TileTask task
    void* context
    Py_ssize_t[2] first
    Py_ssize_t step
    Py_ssize_t[2] count


cdef inline Status refused(Worker* worker, const Arena* arena) noexcept nogil:
    """Return NO_MEMORY if this arena has refused a request, and pass its size on."""
    if not arena.refused:
        return OK
    worker.arena.refused = arena.refused
    return NO_MEMORY


cdef inline Axis axis_of(const Bank* bank, int number, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t overhang = bank.shape[number] - 1
    cdef Axis axis = Axis(length, 0, length - overhang, bank.tile_shape[number], 0, 0)
    if bank.boundary == FREE:
        axis.origin, axis.positions = -overhang, length + overhang
    if bank.boundary == CIRCULAR:  # A buffer must not hold one sample twice.
        axis.positions, axis.tile_size = length, min(axis.tile_size, length - overhang)
    axis.first_wrapping = axis.tiles = task_count(axis.positions, axis.tile_size)
    if bank.boundary == CIRCULAR:
        axis.first_wrapping = max(length - bank.reach[number], 0) // axis.tile_size
    return axis


cdef inline Status open_tiles(Signal* signal) noexcept nogil:
    cdef Py_ssize_t i, start
    cdef Tile* tile
    cdef Axis* axis
    cdef int a
    cdef Py_ssize_t across = signal.axes[1].tiles, count = signal.axes[0].tiles * across
    signal.tiles = <Tile*>allocate_zeros(&signal.arena, count, sizeof(Tile))
    if signal.tiles == NULL:
        return refused(signal.owner, &signal.arena)
    signal.tile_count = count
    for i in range(count):
        tile = signal.tiles + i
        tile.is_masked = signal.known != NULL
        for a in range(2):
            axis = signal.axes + a
            tile.corner[a] = (i % across if a else i // across) * axis.tile_size
            tile.shape[a] = min(axis.tile_size, axis.positions - tile.corner[a])
            start = tile.corner[a] + axis.origin
            if signal.bank.boundary == FREE:
                tile.is_masked |= start < 0 or tile.corner[a] + tile.shape[a] > axis.length
    return OK


cdef inline void close_signal(Signal* signal) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(signal.tile_count):
        release(&signal.tiles[i].arena)
    release(&signal.arena)


cdef inline Status reserve(Tile* tile, Py_ssize_t count, Worker* worker) noexcept nogil:
    """Make room for `count` entries, and keep the present ones."""
    cdef Arena arena = Arena(NULL, 0, NULL, 0)
    if count <= tile.capacity:
        return OK
    cdef Py_ssize_t capacity = count + count // 2
    cdef Entry* entries = <Entry*>allocate(&arena, capacity, sizeof(Entry))
    if entries == NULL:
        return refused(worker, &arena)
    if tile.count:
        memcpy(entries, tile.entries, tile.count * sizeof(Entry))
    release(&tile.arena)
    tile.entries, tile.capacity, tile.arena = entries, capacity, arena
    return OK


cdef inline Status open_buffers(const Signal* signal, Worker* worker) noexcept nogil:
    """The padding of an atom meets what earlier tiles left here, so that must be finite."""
    cdef Buffers* buffers = signal.buffers + worker.number
    if buffers.mask == NULL:
        buffers.samples = <real*>allocate_zeros(
            &worker.arena, 2 * signal.bank.buffer_size, sizeof(real)
        )
        if buffers.samples == NULL:
            return NO_MEMORY
        buffers.mask = buffers.samples + signal.bank.buffer_size
    return OK


cdef inline void move_run(
    sample* samples, real* buffer, Py_ssize_t count, bint is_store
) noexcept nogil:
    """Without `samples`, the buffer is filled with ones."""
    cdef Py_ssize_t i
    if sample is real:
        memcpy(samples if is_store else buffer, buffer if is_store else samples,
               count * sizeof(real))
    elif samples == NULL:
        for i in range(count):
            buffer[i] = 1
    else:
        for i in range(count):
            buffer[i] = samples[i]


cdef inline void move_tile(
    const Signal* signal, const Tile* tile, sample* samples, real* buffer, bint is_store
) noexcept nogil:
    """Copy the samples under a tile to or from a buffer, which gets zeros outside the signal."""
    cdef const Bank* bank = signal.bank
    cdef bint wraps = bank.boundary == CIRCULAR
    cdef Py_ssize_t i, y, height = signal.axes[0].length
    cdef Py_ssize_t row_size = signal.axes[1].length * bank.channels
    cdef Py_ssize_t left = (tile.corner[1] + signal.axes[1].origin) * bank.channels
    cdef Py_ssize_t size = (tile.shape[1] + bank.shape[1] - 1) * bank.channels
    cdef Py_ssize_t before = max(-left, 0), after = max(left + size - row_size, 0)
    cdef sample* row = NULL
    for i in range(tile.shape[0] + bank.shape[0] - 1):
        y = tile.corner[0] + signal.axes[0].origin + i
        if wraps and y >= height:
            y -= height
        if not (is_store or wraps) and (before or after or not 0 <= y < height):
            memset(buffer, 0, size * sizeof(real))
        if 0 <= y < height:
            if samples != NULL:
                row = samples + y * row_size
            move_run(row + left + before if row != NULL else row, buffer + before,
                     size - before - after, is_store)
            if wraps and after:
                move_run(row, buffer + size - after, after, is_store)
        buffer += bank.stride


cdef inline real* load_tile(
    const Signal* signal, const Tile* tile, const real* samples, const Worker* worker
) noexcept nogil:
    cdef real* buffer = signal.buffers[worker.number].samples
    move_tile(signal, tile, <real*>samples, buffer, False)
    return buffer


cdef inline void store_tile(
    const Signal* signal, const Tile* tile, real* samples, const Worker* worker
) noexcept nogil:
    move_tile(signal, tile, samples, signal.buffers[worker.number].samples, True)


cdef inline const real* load_mask(
    const Signal* signal, const Tile* tile, const Worker* worker
) noexcept nogil:
    """Return NULL if the tile needs no mask."""
    cdef real* buffer = signal.buffers[worker.number].mask
    if not tile.is_masked:
        return NULL
    move_tile(signal, tile, <uint8_t*>signal.known, buffer, False)
    return buffer


cdef inline void set_curvature(
    Entry* entry, const Bank* bank, const real* mask, double ridge
) noexcept nogil:
    entry.energy = <real>bank.energies[entry.atom]
    if mask != NULL:
        entry.energy = patch_dot(
            bank.layout, bank.squares + entry.atom * bank.padded_size, mask + entry.offset
        )
    entry.inverse_curvature = 1 / max(<double>entry.energy + ridge, LEAST_CURVATURE)


cdef inline Entry* interleaved(const Tile* tile, Py_ssize_t i) noexcept nogil:
    """Take turns among four distant parts of the list, so that no update waits for the last."""
    cdef Py_ssize_t quarter = tile.count >> 2
    return tile.entries + ((i & 3) * quarter + (i >> 2) if i < 4 * quarter else i)


cdef inline void add_atoms(
    const Signal* signal, const Tile* tile, real* samples, double weight, const Worker* worker
) noexcept nogil:
    """Add the atoms of a tile, times their values and `weight`, to the known samples."""
    cdef Bank bank = signal.bank[0]
    cdef const Entry* entry
    cdef Py_ssize_t i
    if tile.count == 0:
        return
    cdef real* buffer = load_tile(signal, tile, samples, worker)
    cdef const real* mask = load_mask(signal, tile, worker)
    for i in range(tile.count):
        entry = interleaved(tile, i)
        add_atom(&bank, entry.atom, buffer, mask, entry.offset, weight * entry.value)
    store_tile(signal, tile, samples, worker)


cdef inline Status for_each(
    const Signal* signal, Task task, void* context, Py_ssize_t count, double work_each
) noexcept nogil:
    """Do independent tasks of one signal, with the help of other workers if it is shared."""
    cdef Py_ssize_t i
    cdef Status status
    if signal.is_shared:
        return OK if run(signal.owner.pool, task, context, count, work_each) else STOPPED
    for i in range(count):
        status = task(context, i, signal.owner)
        if status != OK:
            return status
        if should_stop(signal.owner, work_each):
            return STOPPED
    return OK


cdef inline Status visit_tile(void* context, Py_ssize_t index, Worker* worker) noexcept nogil:
    cdef const Visit* visit = <Visit*>context
    cdef Py_ssize_t down = visit.first[0] + visit.step * (index // visit.count[1])
    cdef Py_ssize_t across = visit.first[1] + visit.step * (index % visit.count[1])
    if open_buffers(visit.signal, worker) != OK:
        return NO_MEMORY
    return visit.task(visit.context, down * visit.signal.axes[1].tiles + across, worker)


cdef inline Status read_tiles(
    Signal* signal, TileTask task, void* context, double work
) noexcept nogil:
    """Visit all the tiles, with a task that changes no sample. `work` is their total."""
    cdef Visit visit = Visit(signal, task, context, [0, 0], 1,
                             [signal.axes[0].tiles, signal.axes[1].tiles])
    return for_each(signal, visit_tile, &visit, signal.tile_count, work / signal.tile_count)


cdef inline bint choose_colour(Visit* visit, int number, Py_ssize_t colour) noexcept nogil:
    """The even and the odd tiles have colours 0 and 1. Each tile that wraps has one of its own."""
    cdef const Axis* axis = visit.signal.axes + number
    visit.first[number] = colour if colour < 2 else axis.first_wrapping + colour - 2
    visit.count[number] = (axis.first_wrapping + 1 - colour) // 2 if colour < 2 else 1
    return visit.count[number] > 0


cdef inline Status write_tiles(
    Signal* signal, TileTask task, void* context, double work
) noexcept nogil:
    """Visit all the tiles, one colour after another. `work` is their total."""
    cdef Visit visit = Visit(signal, task, context, [0, 0], 2, [0, 0])
    cdef Py_ssize_t down, across
    cdef Status status
    for down in range(2 + signal.axes[0].tiles - signal.axes[0].first_wrapping):
        for across in range(2 + signal.axes[1].tiles - signal.axes[1].first_wrapping):
            if choose_colour(&visit, 0, down) and choose_colour(&visit, 1, across):
                status = for_each(signal, visit_tile, &visit, visit.count[0] * visit.count[1],
                                  work / signal.tile_count)
                if status != OK:
                    return status
    return OK
