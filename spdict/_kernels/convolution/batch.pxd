# The signals of one call, and their codes on the way into the tiles and out again.

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from ..common.arrays cimport data_of
from ..common.memory cimport allocate_zeros
from ..common.scheduler cimport (
    OK, Status, ThreadPool, Worker, raise_failure, run, task_count,
)
from .bank cimport Bank, init_bank
from .tiles cimport Buffers, Entry, Signal, Tile, axis_of, close_signal, open_tiles, reserve

cdef enum:
    # The workers share a signal that has this many tiles for each of them, or one per colour.
    SHARED_TILES_PER_WORKER = 4

ctypedef Status (*SignalTask)(void* context, Signal* signal) noexcept nogil


cdef struct Batch:
    Bank bank
    ThreadPool* pool
    Py_ssize_t count
    const int64_t* shapes  # the height and the width of each signal
    const int64_t* sample_starts
    const uint8_t* known
    const double* values  # the codes, as compressed sparse columns
    const int64_t* rows
    const int64_t* starts
    Buffers* buffers
    SignalTask task
    void* context


cdef inline int init_batch(Batch* batch, filters, domain, codes, ThreadPool* pool) except -1:
    """Read objects with the fields of `Filters`, `Domain` and `SparseMaps` in interface.py."""
    init_bank(&batch.bank, filters, pool)
    batch.pool, batch.count = pool, len(domain.shapes)
    batch.shapes = <int64_t*>data_of(domain.shapes.T, cnp.NPY_INT64)
    batch.sample_starts = <int64_t*>data_of(domain.starts, cnp.NPY_INT64)
    batch.known = <uint8_t*>data_of(domain.known, cnp.NPY_BOOL)
    batch.values = <double*>data_of(codes.values, cnp.NPY_DOUBLE)
    batch.rows = <int64_t*>data_of(codes.rows, cnp.NPY_INT64)
    batch.starts = <int64_t*>data_of(codes.starts, cnp.NPY_INT64)
    batch.buffers = <Buffers*>allocate_zeros(&pool.arena, pool.size, sizeof(Buffers))
    return raise_failure(pool)


cdef inline void describe(Signal* signal, const Batch* batch, Py_ssize_t number) noexcept nogil:
    cdef int a
    memset(signal, 0, sizeof(Signal))
    signal.bank, signal.buffers, signal.number = &batch.bank, batch.buffers, number
    signal.start = batch.sample_starts[number]
    signal.size = batch.sample_starts[number + 1] - signal.start
    if batch.known != NULL:
        signal.known = batch.known + signal.start
    for a in range(2):
        signal.axes[a] = axis_of(&batch.bank, a, batch.shapes[2 * number + a])


cdef inline Py_ssize_t next_run(
    const Signal* signal, const int64_t* rows, Py_ssize_t first, Py_ssize_t end, Tile** tile,
    Py_ssize_t* line,
) noexcept nogil:
    """Find the tile and its line that hold rows[first]. Return the end of their entries."""
    cdef Py_ssize_t width = signal.axes[1].positions, atoms = signal.bank.count
    cdef Py_ssize_t y = rows[first] // (width * atoms), x = rows[first] // atoms - y * width
    tile[0] = signal.tiles + (
        y // signal.axes[0].tile_size * signal.axes[1].tiles + x // signal.axes[1].tile_size
    )
    line[0] = y - tile[0].corner[0]
    cdef int64_t limit = (y * width + tile[0].corner[1] + tile[0].shape[1]) * atoms
    while first < end and rows[first] < limit:
        first += 1
    return first


cdef inline int64_t first_row(
    const Signal* signal, const Tile* tile, Py_ssize_t line
) noexcept nogil:
    """Return the row of the codes at which a line of a tile starts."""
    cdef int64_t position = (tile.corner[0] + line) * signal.axes[1].positions + tile.corner[1]
    return position * signal.bank.count


cdef inline Status open_signal(
    Signal* signal, const Batch* batch, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    """Make the tiles, and hand out to them the entries of the codes from `first` to `end`."""
    cdef const Bank* bank = &batch.bank
    cdef Tile* tile
    cdef Entry* entry
    cdef Py_ssize_t i, line, stop, place, base
    cdef Status status = open_tiles(signal)
    while status == OK and first < end:
        stop = next_run(signal, batch.rows, first, end, &tile, &line)
        status = reserve(tile, tile.count + stop - first, signal.owner)
        base = first_row(signal, tile, line)
        for i in range(first, stop if status == OK else first):
            entry, place = tile.entries + tile.count, batch.rows[i] - base
            entry.offset = line * bank.stride + place // bank.count * bank.channels
            entry.atom, entry.value = place % bank.count, batch.values[i]
            tile.count += 1
        first = stop
    return status


cdef inline Py_ssize_t entry_count(const Signal* signal) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    for i in range(signal.tile_count):
        count += signal.tiles[i].count
    return count


cdef inline void write_codes(
    const Signal* signal, double scale, double* values, int64_t* rows
) noexcept nogil:
    """Write the entries in the order of their rows, times `scale`. `rows` may be NULL."""
    cdef const Bank* bank = signal.bank
    cdef Py_ssize_t y, i, line, base, across = signal.axes[1].tiles, written = 0
    cdef Tile* tile
    cdef const Entry* entry
    for y in range(signal.axes[0].positions):
        for i in range(across):
            tile = signal.tiles + y // signal.axes[0].tile_size * across + i
            line = y - tile.corner[0]
            base = first_row(signal, tile, line)
            if line == 0:
                tile.cursor = 0
            while tile.cursor < tile.count:
                entry = tile.entries + tile.cursor
                if entry.offset >= (line + 1) * bank.stride:
                    break
                values[written] = scale * entry.value
                if rows != NULL:
                    rows[written] = base + entry.atom + (
                        (entry.offset - line * bank.stride) // bank.channels * bank.count
                    )
                written += 1
                tile.cursor += 1


cdef inline bint is_shared(const Batch* batch, const Signal* signal) noexcept nogil:
    """Share a large signal, unless it is one of so many that each worker has several."""
    cdef Py_ssize_t workers = batch.pool.size
    cdef Py_ssize_t tiles = signal.axes[0].tiles * signal.axes[1].tiles
    cdef Py_ssize_t part = task_count(batch.sample_starts[batch.count], 2 * workers)
    return workers > 1 and signal.size > part and (
        batch.count == 1 or tiles >= SHARED_TILES_PER_WORKER * workers
    )


cdef inline Status work_on(
    Batch* batch, Py_ssize_t number, Worker* worker, bint shared
) noexcept nogil:
    cdef Signal signal
    describe(&signal, batch, number)
    if is_shared(batch, &signal) != shared:
        return OK
    signal.owner, signal.is_shared = worker, shared
    cdef Status status = open_signal(&signal, batch, batch.starts[number], batch.starts[number + 1])
    if status == OK:
        status = batch.task(batch.context, &signal)
    close_signal(&signal)
    return status


cdef inline Status work_alone(void* batch, Py_ssize_t number, Worker* worker) noexcept nogil:
    return work_on(<Batch*>batch, number, worker, False)


cdef inline int for_each_signal(
    Batch* batch, SignalTask task, void* context, double work
) except -1:
    """Run a task on each signal. `work` estimates their total in multiply-adds."""
    cdef Py_ssize_t number
    cdef ThreadPool* pool = batch.pool
    batch.task, batch.context = task, context
    with nogil:
        if run(pool, work_alone, batch, batch.count, work / max(batch.count, 1)):
            for number in range(batch.count):
                if work_on(batch, number, pool.workers, True) != OK:
                    break
    return raise_failure(pool)
