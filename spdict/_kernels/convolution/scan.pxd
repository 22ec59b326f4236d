# The scan: correlate the residual with every atom at every position, to measure the duality gap
# and to add violators of the optimality conditions to the working set.

from libc.math cimport fabs
from libc.stdint cimport int32_t
from libc.string cimport memset

from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.scheduler cimport NO_MEMORY, OK, STOPPED, Status, Worker, should_stop, task_count
from ..common.simd cimport (
    LANES, REGISTERS, in_register, larger, largest_lane, load, real, splat, spread_stride, store,
    unrolled, vec, where_greater,
)
from .bank cimport Bank
from .problem cimport Lasso, Measures, Penalty, Scanner, Scratch, violation
from .tiles cimport Entry, Tile, load_mask, load_tile, reserve, set_curvature

cdef enum:
    BLOCK_VECTORS = 3  # The sums of a block fill three quarters of the registers.


cdef inline int block_atoms() noexcept nogil:
    return REGISTERS // 4


cdef inline void init_scanner(
    Scanner* scanner, const Bank* bank, const double* waveforms, const double* channel_weights,
    Arena* arena,
) noexcept nogil:
    """The two factors of rank-1 atoms may be NULL."""
    cdef const double* source = bank.atoms if waveforms == NULL else waveforms
    cdef Py_ssize_t channels = bank.channels if waveforms == NULL else 1
    cdef Py_ssize_t k, j, atoms = block_atoms(), width = bank.shape[1]
    cdef Py_ssize_t taps = bank.shape[0] * width * channels
    scanner.tap_count, scanner.channel_weights = taps, NULL
    scanner.stride = spread_stride(bank.tile_shape[1] + width - 1)
    scanner.plane_size = (bank.tile_shape[0] + bank.shape[0] - 1) * scanner.stride
    scanner.taps = <int32_t*>allocate(arena, taps, sizeof(int32_t))
    scanner.blocks = <real*>allocate_zeros(
        arena, task_count(bank.count, atoms) * atoms * taps, sizeof(real)
    )
    if waveforms != NULL:
        scanner.channel_weights = <real*>allocate(arena, bank.count * bank.channels, sizeof(real))
    if arena.refused:
        return
    for j in range(taps):
        scanner.taps[j] = (j % channels * scanner.plane_size + j // channels % width
                           + j // (channels * width) * scanner.stride)
    for k in range(bank.count):
        for j in range(taps):
            scanner.blocks[(k // atoms * taps + j) * atoms + k % atoms] = source[k * taps + j]
    for j in range(0 if waveforms == NULL else bank.count * bank.channels):
        scanner.channel_weights[j] = channel_weights[j]


cdef inline Scratch* scan_buffers(const Lasso* lasso, Worker* worker) noexcept nogil:
    """Return the buffers of a worker, or NULL if there is no memory for them."""
    cdef Scratch* buffers = lasso.scratch + worker.number
    cdef const Bank* bank = lasso.signal.bank
    cdef Arena* arena = &worker.arena
    cdef Py_ssize_t width = bank.tile_shape[1]
    if buffers.planes == NULL:
        buffers.planes = <real*>allocate_zeros(
            arena, bank.channels * lasso.scanner.plane_size, sizeof(real)
        )
        if lasso.scanner.channel_weights != NULL:
            buffers.mixtures = <real*>allocate(
                arena, bank.count * lasso.scanner.plane_size, sizeof(real)
            )
        buffers.correlations = <real*>allocate(
            arena, (bank.count + block_atoms()) * BLOCK_VECTORS * LANES, sizeof(real)
        )
        buffers.scores = <real*>allocate(arena, width, sizeof(real))
        buffers.best_atoms = <real*>allocate(arena, width, sizeof(real))
        buffers.best_correlations = <real*>allocate(arena, width, sizeof(real))
        buffers.candidates = <Entry*>allocate(arena, bank.tile_shape[0] * width, sizeof(Entry))
    return NULL if arena.refused else buffers


cdef inline void separate_channels(
    const Lasso* lasso, const Tile* tile, const real* buffer, real* planes
) noexcept nogil:
    cdef const Bank* bank = lasso.signal.bank
    cdef Py_ssize_t y, c, x, channels = bank.channels
    cdef real* out
    cdef const real* row
    for y in range(tile.shape[0] + bank.shape[0] - 1):
        for c in range(channels):
            out = planes + c * lasso.scanner.plane_size + y * lasso.scanner.stride
            row = buffer + y * bank.stride + c
            for x in range(tile.shape[1] + bank.shape[1] - 1):
                out[x] = row[x * channels]


cdef inline void mix_channels(const Lasso* lasso, Scratch* buffers) noexcept nogil:
    cdef const Scanner* scanner = lasso.scanner
    cdef Py_ssize_t k, c, part, channels = lasso.signal.bank.channels, size = scanner.plane_size
    cdef const real* weights
    cdef vec total
    for part in range(size // LANES):
        for k in range(lasso.signal.bank.count):
            total, weights = splat(0), scanner.channel_weights + k * channels
            for c in range(channels):
                total = total + splat(weights[c]) * load(buffers.planes + c * size + part * LANES)
            store(buffers.mixtures + k * size + part * LANES, total)


cdef inline unrolled correlate_block(
    const Scanner* scanner, const real* atoms, const real* planes, real* out, int vectors
) noexcept nogil:
    """`vectors` is a constant at each call, so the sums stay in registers."""
    cdef vec sums[8][BLOCK_VECTORS]
    cdef vec samples[BLOCK_VECTORS]
    cdef vec weight
    cdef Py_ssize_t j
    cdef int k, v
    for k in range(block_atoms()):
        for v in range(vectors):
            sums[k][v] = splat(0)
    for j in range(scanner.tap_count):
        for v in range(vectors):
            samples[v] = in_register(load(planes + scanner.taps[j] + v * LANES))
        for k in range(block_atoms()):
            weight = splat(atoms[j * block_atoms() + k])
            for v in range(vectors):
                sums[k][v] = sums[k][v] + weight * samples[v]
    for k in range(block_atoms()):
        for v in range(vectors):
            store(out + (k * BLOCK_VECTORS + v) * LANES, sums[k][v])


cdef inline void correlate(
    const Lasso* lasso, const real* planes, real* out, Py_ssize_t vectors
) noexcept nogil:
    cdef const real* atoms = lasso.scanner.blocks
    cdef Py_ssize_t _
    for _ in range(task_count(lasso.signal.bank.count, block_atoms())):
        if vectors == 3:
            correlate_block(lasso.scanner, atoms, planes, out, 3)
        elif vectors == 2:
            correlate_block(lasso.scanner, atoms, planes, out, 2)
        else:
            correlate_block(lasso.scanner, atoms, planes, out, 1)
        atoms += lasso.scanner.tap_count * block_atoms()
        out += block_atoms() * BLOCK_VECTORS * LANES


cdef inline void correlate_mixtures(
    const Lasso* lasso, const real* mixtures, real* out
) noexcept nogil:
    """Correlate the waveform of each rank-1 atom with its own mixture of the channels."""
    cdef const Scanner* scanner = lasso.scanner
    cdef vec sums[BLOCK_VECTORS]
    cdef const real* waveform
    cdef Py_ssize_t k, j, atoms = block_atoms()
    cdef int v
    for k in range(lasso.signal.bank.count):
        waveform = scanner.blocks + k // atoms * atoms * scanner.tap_count + k % atoms
        for v in range(BLOCK_VECTORS):
            sums[v] = splat(0)
        for j in range(scanner.tap_count):
            for v in range(BLOCK_VECTORS):
                sums[v] = sums[v] + splat(waveform[j * atoms]) * load(
                    mixtures + scanner.taps[j] + v * LANES
                )
        for v in range(BLOCK_VECTORS):
            store(out + (k * BLOCK_VECTORS + v) * LANES, sums[v])
        mixtures += scanner.plane_size


cdef inline void find_best_atoms(
    const Lasso* lasso, Scratch* buffers, Py_ssize_t x
) noexcept nogil:
    """Score the block of correlations that starts at position x of a line."""
    cdef vec scores[BLOCK_VECTORS]
    cdef vec atoms[BLOCK_VECTORS]
    cdef vec correlations[BLOCK_VECTORS]
    cdef vec correlation, score, threshold, weight, flip = splat(1 if lasso.is_positive else -1)
    cdef Py_ssize_t k
    cdef int v
    for v in range(BLOCK_VECTORS):
        scores[v] = atoms[v] = correlations[v] = splat(0)
    for k in range(lasso.signal.bank.count):
        threshold = splat(<real>lasso.penalties[k].threshold)
        weight = splat(<real>lasso.penalties[k].weight)
        for v in range(BLOCK_VECTORS):
            correlation = load(buffers.correlations + (k * BLOCK_VECTORS + v) * LANES)
            score = (larger(correlation, flip * correlation) - threshold) * weight
            atoms[v] = where_greater(score, scores[v], splat(k), atoms[v])
            correlations[v] = where_greater(score, scores[v], correlation, correlations[v])
            scores[v] = where_greater(score, scores[v], score, scores[v])
    for v in range(BLOCK_VECTORS):
        store(buffers.scores + x + v * LANES, scores[v])
        store(buffers.best_atoms + x + v * LANES, atoms[v])
        store(buffers.best_correlations + x + v * LANES, correlations[v])


cdef inline void measure(const Lasso* lasso, const Entry* entry, Measures* measures) noexcept nogil:
    cdef const Penalty* penalty = lasso.penalties + entry.atom
    cdef double a = entry.value, c = entry.correlation, slope = c - penalty.ridge * a
    cdef double bound = max(c if lasso.is_positive else fabs(c), penalty.threshold)
    cdef double excess = bound - penalty.threshold
    cdef double size = slope if lasso.is_positive else fabs(slope)
    cdef double score = penalty.weight * violation(lasso, penalty, a, slope)
    measures.penalty += penalty.threshold * fabs(a)
    measures.ridge += penalty.ridge * a * a
    measures.alignment += a * slope
    measures.listed_score = max(measures.listed_score, score)
    measures.largest_value = max(measures.largest_value, fabs(a))
    if size > penalty.threshold * (1 + measures.overshoot):
        measures.overshoot = size / penalty.threshold - 1
    if penalty.ridge > 0:
        measures.conjugate_gap += (penalty.ridge * fabs(a) - excess) ** 2 / (2 * penalty.ridge)
        measures.conjugate_gap += fabs(a) * (bound - (c if a > 0 else -c))


cdef inline Py_ssize_t scan_line(
    const Lasso* lasso, const Tile* tile, Scratch* buffers, Py_ssize_t line, Py_ssize_t listed
) noexcept nogil:
    """Score a line, without the entries from `listed` on. Return the next line's first entry."""
    cdef const Bank* bank = lasso.signal.bank
    cdef Py_ssize_t x = 0, start, end, block = BLOCK_VECTORS * LANES, base = line * bank.stride
    cdef real* slot
    cdef Entry* entry
    while x < tile.shape[1]:
        end = min(x + block, tile.shape[1])
        start = line * lasso.scanner.stride + x
        if buffers.mixtures == NULL:
            correlate(
                lasso, buffers.planes + start, buffers.correlations, task_count(end - x, LANES)
            )
        else:
            correlate_mixtures(lasso, buffers.mixtures + start, buffers.correlations)
        while listed < tile.count and tile.entries[listed].offset < base + end * bank.channels:
            entry = tile.entries + listed
            slot = buffers.correlations + entry.atom * block + (
                (entry.offset - base) // bank.channels - x
            )
            entry.correlation = slot[0]
            slot[0] = 0
            listed += 1
        find_best_atoms(lasso, buffers, x)
        x = end
    return listed


cdef inline Py_ssize_t choose_candidates(
    const Lasso* lasso, const Tile* tile, const Scratch* buffers, Py_ssize_t line,
    Entry* out, Measures* measures,
) noexcept nogil:
    """Take the best violator at each position of a line, and return their number.

    A 1-D atom is usually close to its own shifts, so there only the peaks of the scores count.
    """
    cdef const Bank* bank = lasso.signal.bank
    cdef const real* scores = buffers.scores
    cdef Py_ssize_t vector, x, count = 0, width = tile.shape[1]
    cdef double score, squares = 0
    cdef bint takes_all = bank.tile_shape[0] > 1
    for vector in range(task_count(width, LANES)):
        if not largest_lane(load(scores + vector * LANES)) > 0:
            continue
        for x in range(vector * LANES, min((vector + 1) * LANES, width)):
            score = scores[x]
            squares += score * score
            measures.unlisted_score = max(measures.unlisted_score, score)
            out[count].offset = line * bank.stride + x * bank.channels
            out[count].atom = <int32_t>buffers.best_atoms[x]
            out[count].correlation = buffers.best_correlations[x]
            count += (score > 0) & (takes_all | (
                (score >= scores[max(x - 1, 0)]) & (score >= scores[min(x + 1, width - 1)])))
    if squares > 0:  # No atom has a higher score than the best one at its position.
        measures.conjugate_gap += squares * lasso.conjugate_weight
    return count


cdef inline void merge(Tile* tile, const Entry* new, Py_ssize_t count) noexcept nogil:
    """Merge sorted entries into the list of a tile, which has room for them."""
    cdef Entry* entries = tile.entries
    cdef Py_ssize_t old = tile.count - 1
    tile.count += count
    while count:
        if old >= 0 and (entries[old].offset > new[count - 1].offset or (
            entries[old].offset == new[count - 1].offset and entries[old].atom > new[count - 1].atom
        )):
            entries[old + count] = entries[old]
            old -= 1
        else:
            count -= 1
            entries[old + count + 1] = new[count]


cdef inline void drop_zeros(Tile* tile, bint keeps_moving) noexcept nogil:
    """Remove the entries that are zero. `keeps_moving` spares those that still have momentum."""
    cdef Py_ssize_t i, kept = 0
    for i in range(tile.count):
        tile.entries[kept] = tile.entries[i]
        kept += (tile.entries[i].value != 0) | (keeps_moving & (tile.entries[i].previous != 0))
    tile.count = kept


cdef inline Status scan_tile(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    cdef const Lasso* lasso = <Lasso*>context
    cdef const Bank* bank = lasso.signal.bank
    cdef Tile* tile = lasso.signal.tiles + number
    cdef Measures measures
    cdef Py_ssize_t line, i, listed = 0, count = 0
    if not lasso.states[number].is_stale:
        return OK
    cdef Scratch* buffers = scan_buffers(lasso, worker)
    if buffers == NULL:
        return NO_MEMORY
    memset(&measures, 0, sizeof(Measures))
    drop_zeros(tile, False)
    separate_channels(
        lasso, tile, load_tile(lasso.signal, tile, lasso.residual, worker), buffers.planes
    )
    if buffers.mixtures != NULL:
        mix_channels(lasso, buffers)
    for line in range(tile.shape[0]):
        listed = scan_line(lasso, tile, buffers, line, listed)
        count += choose_candidates(
            lasso, tile, buffers, line, buffers.candidates + count, &measures
        )
        if should_stop(worker, <double>tile.shape[1] * bank.count * bank.size / LANES):
            return STOPPED
    for i in range(tile.count):
        measure(lasso, tile.entries + i, &measures)
    lasso.states[number].measures = measures
    lasso.states[number].is_stale = False
    cdef const real* mask = load_mask(lasso.signal, tile, worker)
    cdef Entry* entry
    for i in range(count):
        entry = buffers.candidates + i
        entry.value = entry.previous = 0
        set_curvature(entry, bank, mask, lasso.penalties[entry.atom].ridge)
    if reserve(tile, tile.count + count, worker) != OK:
        return NO_MEMORY
    merge(tile, buffers.candidates, count)
    return OK
