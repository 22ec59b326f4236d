# The scan: one pass over the quantised atoms, which finds the atoms that may correlate well with
# each residual of a block of signals.
#
# Let w be the rest of a unit atom u and s the rest of a residual r (see quantised.pxd), and let w'
# and s' be their roundings. The estimate of u @ r is the product of the loadings plus w' @ s'. By
# the Cauchy-Schwarz inequality, it is wrong by at most
#
#     norm(w - w') * norm(s) + norm(w') * norm(s - s') + slack * norm(r).
#
# Forward selection divides the squared correlation by the atom's energy outside the span of the
# active atoms. A lower bound on that energy is kept for each atom. When the span gains the unit
# vector q, the bound falls by the square of the upper bound on abs(u @ q).
#
# An atom becomes a candidate if its score exceeds the threshold of the query. When there are many
# candidates, the owner of the query removes some and raises the threshold.

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int8_t, int32_t, uint64_t
from libc.string cimport memcpy

from coding_constants cimport ENERGY_NOISE_EPSILONS

from ..common.int8 cimport (
    GROUP_BYTES, PANEL, Int8Products, count_bits, greater_bits, int8_products, lowest_bit,
)
from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.scheduler cimport Worker, should_stop
from ..common.simd cimport (
    EPSILON, LANES, bits_and, bits_xor, larger, load, prefetch, real, splat, store, unrolled, vec,
    whole_vectors,
)
from ..common.vectors cimport dot
from .quantised cimport Quantised, Rounding, round_vector

cdef enum:
    SPARE_CANDIDATES = 32  # The owner is called when there are this many more than it wants.
    MOST_VECTORS = 32  # A panel has at most this many vectors, of two lanes.


cdef enum Score:
    ESTIMATE  # the estimated squared correlation with the unit atom
    BOUND  # an upper bound on that
    PROJECTED_BOUND  # the same, divided by the lower bound on the energy
    WEIGHTED_BOUND  # the same as BOUND, for the atom at its relative norm


cdef struct Query:
    Score score
    bint positive  # if so, a negative correlation counts as zero
    const real* residual  # padded
    real noise  # is subtracted from each squared correlation
    const real* direction  # for PROJECTED_BOUND: the unit vector that the span has just gained
    real* energies  # for PROJECTED_BOUND: the lower bounds
    real threshold
    Py_ssize_t wanted
    void (*reduce)(Query* query) noexcept nogil  # must leave at most `wanted` candidates
    Py_ssize_t count
    int32_t* atoms  # the candidates, in increasing order
    real* scores


cdef struct Rounded:
    Rounding rounding
    real slack  # the last term of the bound


cdef struct Scanner:
    const Quantised* atoms
    Worker* worker
    Query** queries
    Py_ssize_t count
    Py_ssize_t vector_count  # a query has one vector, or two for PROJECTED_BOUND
    int8_t* integers
    int32_t* totals
    Rounded* vectors
    real* products  # of the current panel with each vector
    real* scratch


cdef inline void init_query(Query* query, Py_ssize_t most_wanted, Arena* arena) noexcept nogil:
    cdef Py_ssize_t capacity = most_wanted + SPARE_CANDIDATES + PANEL + LANES
    query.atoms = <int32_t*>allocate(arena, capacity, sizeof(int32_t))
    query.scores = <real*>allocate(arena, capacity, sizeof(real))


cdef inline void init_scanner(
    Scanner* scanner, const Quantised* q, Py_ssize_t width, Worker* worker
) noexcept nogil:
    cdef Arena* arena = &worker.arena
    scanner.atoms, scanner.worker = q, worker
    scanner.queries = <Query**>allocate(arena, width, sizeof(Query*))
    scanner.integers = <int8_t*>allocate(arena, 2 * width * q.groups, 4)
    scanner.totals = <int32_t*>allocate(arena, 2 * width, sizeof(int32_t))
    scanner.vectors = <Rounded*>allocate(arena, 2 * width, sizeof(Rounded))
    scanner.products = <real*>allocate(arena, 2 * width * PANEL, sizeof(real))
    scanner.scratch = <real*>allocate_zeros(arena, q.length, sizeof(real))


cdef inline void add_vector(Scanner* scanner, const real* vector) noexcept nogil:
    cdef const Quantised* q = scanner.atoms
    cdef Py_ssize_t place = scanner.vector_count
    cdef Rounded* rounded = scanner.vectors + place
    rounded.slack = q.slack * sqrt(dot(vector, vector, q.length))
    memcpy(scanner.scratch, vector, q.length * sizeof(real))
    round_vector(q, scanner.scratch, scanner.integers + 4 * q.groups * place, &rounded.rounding)
    scanner.totals[place] = rounded.rounding.total
    scanner.vector_count += 1


cdef inline void submit(Scanner* scanner, Query* query) noexcept nogil:
    """Add a query to the next scan."""
    query.count = 0
    scanner.queries[scanner.count] = query
    scanner.count += 1
    add_vector(scanner, query.residual)
    if query.score == PROJECTED_BOUND:
        add_vector(scanner, query.direction)


cdef inline Py_ssize_t count_above(const real* scores, Py_ssize_t count, real bar) noexcept nogil:
    cdef Py_ssize_t block, above = 0
    for block in range(whole_vectors(count) // LANES):
        above += count_bits(greater_bits(load(scores + block * LANES), splat(bar)))
    return above


cdef inline void keep_best(Query* query) noexcept nogil:
    """Keep the wanted number of candidates, and raise the threshold to where they were cut off.

    The cut is found by bisection on the scores themselves. Ties go to the lowest index.
    """
    cdef real* scores = query.scores
    cdef real score, low = -INFINITY, high = INFINITY
    cdef Py_ssize_t i, block, above, ties, count = query.count, kept = 0
    cdef uint64_t between
    if count <= query.wanted:
        return
    store(scores + count, splat(-INFINITY))
    for block in range(whole_vectors(count) // LANES):
        while True:
            between = greater_bits(load(scores + block * LANES), splat(low))
            between &= greater_bits(splat(high), load(scores + block * LANES))
            if not between:
                break
            score = scores[block * LANES + lowest_bit(between)]
            above = count_above(scores, count, score)
            low = score if above > query.wanted else low
            high = high if above > query.wanted else score
    ties = query.wanted - count_above(scores, count, high)
    for i in range(count):
        score = scores[i]
        query.atoms[kept], scores[kept] = query.atoms[i], score
        ties -= score == high
        kept += (score > high) | ((score == high) & (ties >= 0))
    query.count, query.threshold = kept, high


cdef inline unrolled estimate(
    const Quantised* q, Py_ssize_t panel, const Rounded* vector, const real* products,
    bint positive, bint with_bound, vec* out,
) noexcept nogil:
    """Write the magnitudes of the correlations with a panel, or upper bounds on them."""
    cdef const Rounding* rounding = &vector.rounding
    cdef const real* loadings = q.loadings + panel * q.rank * PANEL
    cdef vec sign_bit = splat(0.0 if positive else -0.0)
    cdef Py_ssize_t i, v, first = panel * PANEL
    for v in range(PANEL // LANES):
        out[v] = load(products + v * LANES) * load(q.steps + first + v * LANES)
        out[v] = out[v] * splat(rounding.step)
    for i in range(q.rank):
        for v in range(PANEL // LANES):
            out[v] = out[v] + load(loadings + i * PANEL + v * LANES) * splat(rounding.loadings[i])
    for v in range(PANEL // LANES):
        out[v] = bits_xor(out[v], bits_and(out[v], sign_bit))
        if with_bound:
            out[v] = out[v] + (
                splat(vector.slack) + load(q.errors + first + v * LANES) * splat(rounding.norm)
                + load(q.rounded_norms + first + v * LANES) * splat(rounding.error)
            )
        out[v] = larger(out[v], splat(0))


cdef inline unrolled score_panel(
    const Quantised* q, Py_ssize_t panel, Query* query, const Rounded* vectors, real* products,
    Score score,
) noexcept nogil:
    """`score` is a constant at each call, so the compiler removes the branches on it."""
    cdef vec values[MOST_VECTORS]
    cdef vec overlaps[MOST_VECTORS]
    cdef vec value, energy, noise = splat(query.noise), threshold = splat(query.threshold)
    cdef real* energies = query.energies + panel * PANEL if score == PROJECTED_BOUND else NULL
    cdef Py_ssize_t v, place, count = query.count, first = panel * PANEL
    cdef uint64_t bits = 0
    estimate(q, panel, vectors, products, query.positive, score != ESTIMATE, values)
    if score == PROJECTED_BOUND:
        estimate(q, panel, vectors + 1, products + PANEL, False, True, overlaps)
    for v in range(PANEL // LANES):
        value = values[v]
        if score == WEIGHTED_BOUND:
            value = value * load(q.relative_norms + first + v * LANES)
        value = value * value - noise
        if score == PROJECTED_BOUND:
            prefetch(energies + PANEL + v * LANES)
            energy = load(energies + v * LANES) - overlaps[v] * overlaps[v]
            store(energies + v * LANES, energy)
            value = value / larger(energy, splat(ENERGY_NOISE_EPSILONS * EPSILON))
        store(products + v * LANES, value)
        bits |= greater_bits(value, threshold) << (v * LANES)
    while bits:
        place = lowest_bit(bits)
        bits &= bits - 1
        query.atoms[count], query.scores[count] = <int32_t>(first + place), products[place]
        count += first + place < q.dictionary.p
    query.count = count


cdef inline bint scan(Scanner* scanner) noexcept nogil:
    """Answer the submitted queries. Return False if the call must stop."""
    cdef const Quantised* q = scanner.atoms
    cdef Int8Products job = Int8Products(
        NULL, scanner.integers, scanner.totals, q.groups, scanner.products
    )
    cdef Py_ssize_t panel, i, place, count = scanner.count, vector_count = scanner.vector_count
    cdef Query* query
    cdef real* products
    for panel in range(q.panels):
        if should_stop(scanner.worker, <double>PANEL * q.length * vector_count):
            return False
        job.panel = q.integers + panel * q.groups * GROUP_BYTES
        int8_products(&job, vector_count)
        place = 0
        for i in range(count):
            query, products = scanner.queries[i], scanner.products + place * PANEL
            if query.score == ESTIMATE:
                score_panel(q, panel, query, scanner.vectors + place, products, ESTIMATE)
            elif query.score == BOUND:
                score_panel(q, panel, query, scanner.vectors + place, products, BOUND)
            elif query.score == WEIGHTED_BOUND:
                score_panel(q, panel, query, scanner.vectors + place, products, WEIGHTED_BOUND)
            elif query.score == PROJECTED_BOUND:
                score_panel(q, panel, query, scanner.vectors + place, products, PROJECTED_BOUND)
                place += 1
            place += 1
            if query.count >= query.wanted + SPARE_CANDIDATES or panel == q.panels - 1:
                query.reduce(query)
    return True
