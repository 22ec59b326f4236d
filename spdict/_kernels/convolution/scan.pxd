# The scan: correlate the residual with every atom at every position, to measure the duality gap
# and to add violators of the optimality conditions to the working set.

from libc.math cimport fabs
from libc.stdint cimport int32_t
from libc.string cimport memset

from convolution_constants cimport LEAST_CURVATURE

from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.scheduler cimport NO_MEMORY, OK, STOPPED, Status, Worker, should_stop, task_count
from ..common.simd cimport (
    LANES, REGISTERS, in_register, larger, largest_lane, load, real, splat, store, unrolled, vec,
    where_greater, whole_vectors,
)
from .bank cimport Bank
from .problem cimport Lasso, Measures, Penalty, ScanBuffers, Scanner
from .tiles cimport Entry, Tile, load_mask, load_tile, reserve, set_curvature

cdef enum:
    BLOCK_VECTORS = 3  # With `block_atoms()` atoms, their sums fill three quarters of the registers.


cdef inline int block_atoms() noexcept nogil:
    return REGISTERS // 4


cdef inline void init_scanner(Scanner* scanner, const Bank* bank, Arena* arena) noexcept nogil:
    cdef Py_ssize_t k, j, atoms = block_atoms(), width = bank.shape[1], channels = bank.channels
    scanner.stride = whole_vectors(bank.tile_shape[1] + width - 1)
    scanner.plane_size = (bank.tile_shape[0] + bank.shape[0] - 1) * scanner.stride
    scanner.taps = <int32_t*>allocate(arena, bank.size, sizeof(int32_t))
    scanner.blocks = <real*>allocate_zeros(
        arena, task_count(bank.count, atoms) * atoms * bank.size, sizeof(real)
    )
    if arena.refused:
        return
    for j in range(bank.size):
        scanner.taps[j] = (j % channels * scanner.plane_size + j // channels % width
                           + j // (channels * width) * scanner.stride)
    for k in range(bank.count):
        for j in range(bank.size):
            scanner.blocks[(k // atoms * bank.size + j) * atoms + k % atoms] = (
                <real>bank.atoms[k * bank.size + j]
            )


cdef inline ScanBuffers* scan_buffers(const Lasso* lasso, Worker* worker) noexcept nogil:
    """Return the buffers of a worker, or NULL if there is no memory for them."""
    cdef ScanBuffers* buffers = lasso.scan_buffers + worker.number
    cdef const Bank* bank = lasso.signal.bank
    cdef Arena* arena = &worker.arena
    cdef Py_ssize_t width = bank.tile_shape[1]
    if buffers.planes == NULL:
        buffers.planes = <real*>allocate_zeros(
            arena, bank.channels * lasso.scanner.plane_size, sizeof(real)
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


cdef inline unrolled correlate_block(
    const Scanner* scanner, Py_ssize_t size, const real* atoms, const real* planes, real* out,
    int vectors,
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
    for j in range(size):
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
    cdef Py_ssize_t block, size = lasso.signal.bank.size
    cdef const real* atoms = lasso.scanner.blocks
    for block in range(task_count(lasso.signal.bank.count, block_atoms())):
        if vectors == 3:
            correlate_block(lasso.scanner, size, atoms, planes, out, 3)
        elif vectors == 2:
            correlate_block(lasso.scanner, size, atoms, planes, out, 2)
        else:
            correlate_block(lasso.scanner, size, atoms, planes, out, 1)
        atoms += size * block_atoms()
        out += block_atoms() * BLOCK_VECTORS * LANES


cdef inline void find_best_atoms(
    const Lasso* lasso, ScanBuffers* buffers, Py_ssize_t x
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
    cdef double violation = fabs((slope if a > 0 else -slope) - penalty.threshold)
    measures.penalty += penalty.threshold * fabs(a)
    measures.ridge += penalty.ridge * a * a
    measures.alignment += a * slope
    measures.listed_score = max(measures.listed_score, violation * penalty.weight)
    measures.largest_value = max(measures.largest_value, fabs(a))
    if size > penalty.threshold * (1 + measures.overshoot):
        measures.overshoot = size / penalty.threshold - 1
    if penalty.ridge > 0:
        measures.conjugate_gap += (penalty.ridge * fabs(a) - excess) ** 2 / (2 * penalty.ridge)
        measures.conjugate_gap += fabs(a) * (bound - (c if a > 0 else -c))


cdef inline Py_ssize_t scan_line(
    const Lasso* lasso, const Tile* tile, ScanBuffers* buffers, Py_ssize_t line, Py_ssize_t listed
) noexcept nogil:
    """Score a line, without the entries from `listed` on. Return the next line's first entry."""
    cdef const Bank* bank = lasso.signal.bank
    cdef Py_ssize_t x = 0, end, block = BLOCK_VECTORS * LANES, base = line * bank.stride
    cdef real* slot
    cdef Entry* entry
    while x < tile.shape[1]:
        end = min(x + block, tile.shape[1])
        correlate(lasso, buffers.planes + line * lasso.scanner.stride + x, buffers.correlations,
                  task_count(end - x, LANES))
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
    const Lasso* lasso, const Tile* tile, const ScanBuffers* buffers, Py_ssize_t line,
    Entry* out, Measures* measures,
) noexcept nogil:
    """Take the violators at which the scores of a line peak. Return their number."""
    cdef const Bank* bank = lasso.signal.bank
    cdef const real* scores = buffers.scores
    cdef Py_ssize_t vector, x, count = 0, width = tile.shape[1]
    cdef double score, squares = 0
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
            count += (score > 0) & ((lasso.tune[0] == 0) | (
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


cdef inline void drop_zeros(Tile* tile) noexcept nogil:
    """Remove the entries that are zero, and that were zero one sweep earlier."""
    cdef Py_ssize_t i, kept = 0
    for i in range(tile.count):
        tile.entries[kept] = tile.entries[i]
        kept += (tile.entries[kept].value != 0) | (tile.entries[kept].previous != 0)
    tile.count = kept


cdef inline void forget_momentum(Tile* tile) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(tile.count):
        tile.entries[i].previous = tile.entries[i].value
    drop_zeros(tile)


cdef inline Status scan_tile(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    cdef const Lasso* lasso = <Lasso*>context
    cdef const Bank* bank = lasso.signal.bank
    cdef Tile* tile = lasso.signal.tiles + number
    cdef Measures measures
    cdef Py_ssize_t line, i, listed = 0, count = 0
    if not lasso.states[number].is_stale:
        return OK
    cdef ScanBuffers* buffers = scan_buffers(lasso, worker)
    if buffers == NULL:
        return NO_MEMORY
    memset(&measures, 0, sizeof(Measures))
    forget_momentum(tile)
    separate_channels(
        lasso, tile, load_tile(lasso.signal, tile, lasso.residual, worker), buffers.planes
    )
    for line in range(tile.shape[0]):
        listed = scan_line(lasso, tile, buffers, line, listed)
        count += choose_candidates(lasso, tile, buffers, line, buffers.candidates + count, &measures)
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
        set_curvature(entry, bank, mask, lasso.penalties[entry.atom].ridge, LEAST_CURVATURE)
    if reserve(tile, tile.count + count, worker) != OK:
        return NO_MEMORY
    merge(tile, buffers.candidates, count)
    return OK
