# The pursuit of pursuit.pxd for short codes in a small dictionary, with one signal in each lane.
#
# With a few vectors of atoms, a step for one signal mostly waits for the search across the lanes
# and for a square root. Here no search crosses the lanes, and the roots of all signals overlap.
# A signal that needs anything but plain steps is left to pursuit.pxd.

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t

from coding_constants cimport (
    CORRELATION_NOISE_EPSILONS, ENERGY_NOISE_EPSILONS, FORWARD_SELECTION, LARGEST_INVERSE_TRACE,
    PIVOT_EPSILONS,
)

from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.simd cimport (
    EPSILON, LANES, inverse_sqrt, larger, load, real, splat, store, unrolled, vec,
)
from ..common.vectors cimport Ratios, larger_ratios, no_ratios, transpose_in_place
from .dictionary cimport Dictionary
from .options cimport PursuitOptions, Request
from .problem cimport Code

cdef enum:
    GROUP = 4  # atoms are compared in groups, so that few comparisons wait for each other
    # Beyond these limits, the state of all the lanes leaves the cache, and pursuit.pxd is as fast.
    MOST_ATOMS = 128
    MOST_STEPS = 16
    MOST_ATOM_STEPS = 1100


cdef struct Lane:
    PursuitOptions options
    const real* correlations  # of the atoms with the signal
    double error  # the squared norm of the residual
    double size  # norm(x) + sum(abs(a)), to which rounding errors are proportional
    Py_ssize_t count  # of the atoms
    int32_t atoms[MOST_STEPS]
    bint is_running
    bint is_doubtful


cdef struct LanePursuit:
    # The last index of each array of reals is the lane.
    real row[MOST_STEPS][16]  # of the atom that enters
    real lower[MOST_STEPS][MOST_STEPS][16]  # column i of the lower part has i + 1 entries
    real coefficients[MOST_STEPS][16]
    real inverse_trace[16]
    real* state  # for each atom: its correlation, its energy and its row of the upper part
    Py_ssize_t stride  # of `state`, from one atom to the next
    const Dictionary* dictionary
    Lane lanes[16]


cdef struct Step:
    # What the next pass needs from the atoms that enter. A lane that has ended has zeros.
    const real* columns[16]  # of the Gram matrix; before the first step, the correlations
    real inverse_root[16]
    real z[16]
    real noise[16]


cdef inline Py_ssize_t most_steps(const Dictionary* d, const Request* request) noexcept nogil:
    cdef double limit = request.max_atoms.common if request.max_atoms.values == NULL else INFINITY
    return <Py_ssize_t>min(limit, <double>min(d.m, d.p))


cdef inline bint lane_pursuit_applies(const Dictionary* d, const Request* request) noexcept nogil:
    cdef Py_ssize_t steps = most_steps(d, request)
    return (
        d.gram != NULL and d.atoms != NULL and not request.pursuit.positive
        and d.p <= MOST_ATOMS and steps <= MOST_STEPS and d.p * steps <= MOST_ATOM_STEPS
    )


cdef inline LanePursuit* new_lane_pursuit(
    const Dictionary* d, const Request* request, Arena* arena
) noexcept nogil:
    cdef LanePursuit* pursuit = <LanePursuit*>allocate_zeros(arena, 1, sizeof(LanePursuit))
    if pursuit == NULL:
        return NULL
    pursuit.dictionary = d
    pursuit.stride = (most_steps(d, request) + 2) * LANES
    pursuit.state = <real*>allocate(arena, d.padded * pursuit.stride, sizeof(real))
    return pursuit


cdef inline unrolled update_and_score(
    LanePursuit* pursuit, const Step* step, Py_ssize_t k, bint is_forward, Ratios* best
) noexcept nogil:
    """Add column k of the upper part, and find each lane's best atom. With k = -1, start."""
    cdef const real* energies = pursuit.dictionary.energies
    cdef vec tile[16]
    cdef Ratios early = no_ratios(), late
    cdef vec weight, column, overlap, energy, atom = splat(0)
    cdef vec z = load(step.z), inverse_root = load(step.inverse_root), noise = load(step.noise)
    cdef Py_ssize_t i, block, stride = pursuit.stride
    cdef real* state = pursuit.state
    cdef int j
    best[0] = no_ratios()
    for block in range(pursuit.dictionary.padded // LANES):
        for j in range(LANES):
            tile[j] = load(step.columns[j] + block * LANES)
        transpose_in_place(tile)
        for i in range(k):
            weight = load(pursuit.row[i])
            for j in range(LANES):
                tile[j] = tile[j] - weight * load(state + j * stride + (i + 2) * LANES)
        for j in range(LANES):
            if k < 0:
                overlap, energy = tile[j], splat(energies[block * LANES + j])
            else:
                column = tile[j] * inverse_root
                store(state + (k + 2) * LANES, column)
                overlap, energy = load(state) - z * column, load(state + LANES)
                energy = energy - column * column if is_forward else energy
            store(state, overlap)
            store(state + LANES, energy)
            energy = larger(energy, splat(ENERGY_NOISE_EPSILONS * EPSILON))
            late = Ratios(overlap * overlap - noise, energy, atom)
            early = larger_ratios(early, late) if j % GROUP else late
            if (j + 1) % GROUP == 0 or j + 1 == LANES:
                best[0] = larger_ratios(best[0], early)
            state, atom = state + stride, atom + splat(1)


cdef inline bint goes_on(Lane* lane) noexcept nogil:
    """Check the limits. Only pursuit.pxd can decide on an error that is near its bound."""
    cdef double max_error = lane.options.max_error
    cdef double rounding = ENERGY_NOISE_EPSILONS * EPSILON * lane.size * lane.size
    if lane.count >= lane.options.max_atoms:
        return False
    lane.is_doubtful = max_error > 0 and lane.count > 0 and fabs(lane.error - max_error) < rounding
    return not (lane.is_doubtful or lane.error <= max_error and (max_error > 0 or lane.count == 0))


cdef inline bint enter(
    LanePursuit* pursuit, int number, Py_ssize_t atom, Step* step
) noexcept nogil:
    """Add an atom to the code of one lane, if it is worth its price."""
    cdef const Dictionary* d = pursuit.dictionary
    cdef Lane* lane = pursuit.lanes + number
    cdef real* state = pursuit.state + atom * pursuit.stride + number
    cdef real entry, pivot = d.energies[atom]
    cdef Py_ssize_t i
    for i in range(lane.count):
        pursuit.row[i][number] = entry = state[(i + 2) * LANES]
        pivot -= entry * entry
    lane.is_doubtful = not pivot > PIVOT_EPSILONS * EPSILON * d.energies[atom]
    if lane.is_doubtful:
        return False
    cdef real inverse_root = inverse_sqrt(pivot), z = state[0] * inverse_root
    if <double>z * z <= 2 * lane.options.lambda1:
        return False
    state[LANES] = INFINITY
    lane.error -= <double>z * z
    lane.size += fabs(z * inverse_root)
    lane.atoms[lane.count] = <int32_t>atom
    lane.count += 1
    step.columns[number] = d.gram + atom * d.padded
    step.inverse_root[number], step.z[number] = inverse_root, z
    return True


cdef inline void update_coefficients(
    LanePursuit* pursuit, const Step* step, Py_ssize_t k
) noexcept nogil:
    """Add column k of the lower part, and z times that column to the coefficients."""
    cdef vec entries, squares = load(pursuit.inverse_trace)
    cdef Py_ssize_t i, slot
    store(pursuit.coefficients[k], splat(0))
    for slot in range(k + 1):
        entries = splat(slot == k)
        for i in range(slot, k):
            entries = entries - load(pursuit.row[i]) * load(pursuit.lower[i][slot])
        entries = entries * load(step.inverse_root)
        store(pursuit.lower[k][slot], entries)
        store(pursuit.coefficients[slot], load(pursuit.coefficients[slot]) + load(step.z) * entries)
        squares = squares + entries * entries
    store(pursuit.inverse_trace, squares)


cdef inline void pursue_in_lanes(LanePursuit* pursuit) noexcept nogil:
    """Set the options, the correlations, the error and the size of each lane first."""
    cdef Step step
    cdef Ratios best
    cdef real numerators[16]
    cdef real atoms[16]
    cdef Lane* lane
    cdef Py_ssize_t k = -1
    cdef double noise
    cdef int number
    cdef bint is_any_running = False
    store(pursuit.inverse_trace, splat(0))
    for number in range(LANES):
        lane = pursuit.lanes + number
        lane.count, lane.is_doubtful, step.columns[number] = 0, False, lane.correlations
        lane.is_running = goes_on(lane)
        is_any_running |= lane.is_running
    while is_any_running:
        for number in range(LANES):
            noise = CORRELATION_NOISE_EPSILONS * EPSILON * pursuit.lanes[number].size
            step.noise[number] = noise * noise
        if k < 0:
            update_and_score(pursuit, &step, -1, False, &best)
        elif pursuit.lanes[0].options.rule == FORWARD_SELECTION:
            update_and_score(pursuit, &step, k, True, &best)
        else:
            update_and_score(pursuit, &step, k, False, &best)
        store(numerators, best.numerator)
        store(atoms, best.index)
        store(step.inverse_root, splat(0))
        store(step.z, splat(0))
        k, is_any_running = k + 1, False
        for number in range(LANES):
            lane = pursuit.lanes + number
            lane.is_running = (
                lane.is_running and numerators[number] > 0
                and enter(pursuit, number, <Py_ssize_t>atoms[number], &step) and goes_on(lane)
            )
            is_any_running |= lane.is_running
        update_coefficients(pursuit, &step, k)


cdef inline bint read_lane_code(const LanePursuit* pursuit, int number, Code* code) noexcept nogil:
    """Return False if the code must be computed again."""
    cdef const Lane* lane = pursuit.lanes + number
    cdef Py_ssize_t i
    code.size = lane.count
    for i in range(code.size):
        code.atoms[i], code.values[i] = lane.atoms[i], pursuit.coefficients[i][number]
    return not lane.is_doubtful and pursuit.inverse_trace[number] <= LARGEST_INVERSE_TRACE
