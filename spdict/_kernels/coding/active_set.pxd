# The active set of LARS and of the pursuits, in the working precision.
#
# With G the Gram matrix, S the active atoms and R @ R.T = inv(G[S, S] + ridge), it holds
#
#     [ G[:, S] @ R ]    the upper part, with one row per atom
#     [  signs * R  ]    the lower part, with one row per active atom, which is called its slot
#
# Row j of the upper part is the row that atom j would add to the Cholesky factor, so adding an atom
# needs no triangular solve. The solvers' vectors have the same rows, so that one pass updates both
# the correlations and the coefficients. docs/solvers.md derives the updates.

from libc.math cimport sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from coding_constants cimport PIVOT_EPSILONS

from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.simd cimport (
    EPSILON, LANES, lane_sum, load, real, splat, spread_stride, store, vec, whole_vectors,
)
from ..common.tiles cimport Combinations, combine
from ..common.vectors cimport Combination, subtract
from .dictionary cimport (
    Dictionary, GramScratch, column_base, gram_column, init_gram_scratch, list_column_terms,
    terms_per_column,
)
from .problem cimport Problem
from .separable cimport SeparableScratch, combine_gram_columns
from .speculation cimport (
    Speculation, discard_columns, find_column, init_speculation, next_runner_up, replace_oldest,
)

cdef enum:
    FIRST_CACHE_BYTES = 49152  # speculative columns pay once a step reads more than this


cdef struct ActiveSet:
    const Dictionary* dictionary
    const Problem* problem
    Arena* arena
    Py_ssize_t size
    Py_ssize_t capacity
    Py_ssize_t slots  # the first row of the lower part
    int32_t* atoms  # of each slot
    real* signs
    real** columns
    real* row  # the Cholesky row from the last call of `pivot_of`
    real* cosines  # these two hold the Givens rotations of a removal
    real* sines
    real* units  # zeros around one +1 and one -1, so that any unit vector is a slice of it
    const real* zeros  # padded
    bint is_backward  # the direction of the last pass over all columns
    GramScratch scratch
    Speculation speculation


cdef inline void init_active_set(
    ActiveSet* active, const Problem* problem, Arena* arena
) noexcept nogil:
    cdef const Dictionary* d = problem.dictionary
    active.dictionary = d
    active.problem = problem
    active.arena = arena
    active.capacity = 0
    active.size = 0
    active.slots = d.padded
    active.atoms = <int32_t*>allocate(arena, d.p, sizeof(int32_t))
    active.signs = <real*>allocate(arena, d.p, sizeof(real))
    active.columns = <real**>allocate(arena, d.p, sizeof(real*))
    active.row = <real*>allocate(arena, d.p, sizeof(real))
    active.cosines = <real*>allocate(arena, d.p, sizeof(real))
    active.sines = <real*>allocate(arena, d.p, sizeof(real))
    active.units = <real*>allocate_zeros(arena, 2 * d.padded + 2 * LANES, sizeof(real))
    init_gram_scratch(&active.scratch, d, arena)
    active.zeros = active.scratch.zeros
    init_speculation(&active.speculation, d.padded, arena)
    if active.units != NULL:
        active.units[d.padded] = 1
        active.units[2 * d.padded + LANES] = -1


cdef inline void clear(ActiveSet* active) noexcept nogil:
    active.size = 0
    discard_columns(&active.speculation)


cdef inline bint make_room(ActiveSet* active) noexcept nogil:
    """Make room for one more atom. Return False if there is no memory."""
    if active.size < active.capacity:
        return True
    cdef Py_ssize_t i, capacity = min(max(2 * active.capacity, 32), active.dictionary.p)
    cdef Py_ssize_t stride = spread_stride(active.slots + capacity)
    cdef real* storage = <real*>allocate(active.arena, stride * capacity, sizeof(real))
    if storage == NULL:
        return False
    for i in range(capacity):
        if i < active.size:
            memcpy(storage + i * stride, active.columns[i], rows_in_use(active) * sizeof(real))
        active.columns[i] = storage + i * stride
    active.capacity = capacity
    return True


cdef inline Py_ssize_t rows_in_use(const ActiveSet* active) noexcept nogil:
    return active.slots + whole_vectors(active.size)


cdef inline double work_of_a_step(const ActiveSet* active) noexcept nogil:
    """Estimate the multiply-adds of one step, for `should_stop`."""
    cdef Py_ssize_t terms = active.size + terms_per_column(active.dictionary)
    return <double>rows_in_use(active) * (terms + 8) + 400


cdef inline double inverse_trace(const ActiveSet* active) noexcept nogil:
    """trace(inv(G[S, S] + ridge))"""
    cdef vec entries, total = splat(0)
    cdef Py_ssize_t i, block
    for i in range(active.size):
        for block in range(whole_vectors(active.size) // LANES):
            entries = load(active.columns[i] + active.slots + block * LANES)
            total = total + entries * entries
    return lane_sum(total)


cdef inline real pivot_of(ActiveSet* active, Py_ssize_t atom) noexcept nogil:
    """Return an atom's energy outside the span of the active atoms, or 0 if that is only noise."""
    cdef real energy = active.problem.energies[atom] + <real>active.dictionary.ridges[atom]
    cdef real entry, pivot = energy
    cdef Py_ssize_t i
    for i in range(active.size):
        entry = active.columns[i][atom]
        active.row[i] = entry
        pivot -= entry * entry
    return pivot if pivot > PIVOT_EPSILONS * EPSILON * energy else 0


cdef inline real known_pivot(ActiveSet* active, Py_ssize_t atom, real pivot) noexcept nogil:
    """Do what `pivot_of` does, without a ridge, for a caller that has already computed the sum."""
    cdef Py_ssize_t i
    for i in range(active.size):
        active.row[i] = active.columns[i][atom]
    return pivot if pivot > PIVOT_EPSILONS * EPSILON * active.problem.energies[atom] else 0


cdef inline void write_and_speculate(
    ActiveSet* active, Py_ssize_t atom, real* column, real scale
) noexcept nogil:
    """Write the upper part of this atom's column, and that of the runner-up in the same pass."""
    cdef const Dictionary* d = active.dictionary
    cdef Py_ssize_t i, t, k = active.size
    cdef Py_ssize_t[2] pair = [atom, next_runner_up(&active.speculation, atom, d.p)]
    cdef real* weights
    cdef Combinations products
    products.columns, products.first_scale = active.scratch.terms.columns, scale
    products.outs[0], products.outs[1] = column, replace_oldest(&active.speculation, pair[1], k)
    for t in range(2):
        products.weights[t] = weights = active.scratch.terms.weights + t * (d.m + d.padded)
        products.bases[t] = column_base(
            d, active.problem.observed, &active.scratch, pair[t], products.outs[t]
        )
        for i in range(k):
            products.columns[i], weights[i] = active.columns[i], -active.columns[i][pair[t]]
        products.count = k + list_column_terms(
            d, active.problem.observed, pair[t], products.columns + k, weights + k
        )
    # The pass starts with the rows that the last one left in the cache. No sum depends on this.
    products.is_backward = active.is_backward = not active.is_backward
    combine(&products, d.padded, 2)


cdef inline bint speculates(const ActiveSet* active) noexcept nogil:
    cdef Py_ssize_t terms = active.size + terms_per_column(active.dictionary)
    cdef bint is_large = terms * active.slots * sizeof(real) > FIRST_CACHE_BYTES
    return is_large and active.dictionary.separable == NULL


cdef inline void write_upper_part(
    ActiveSet* active, Py_ssize_t atom, real* column, real scale
) noexcept nogil:
    """column = scale * (G[:, atom] - upper part @ row)"""
    cdef Py_ssize_t place, first = 0
    cdef const real* base
    if speculates(active):
        place = find_column(&active.speculation, atom)
        if place < 0:
            write_and_speculate(active, atom, column, scale)
            return
        base, first = active.speculation.columns[place], active.speculation.included[place]
    else:
        base = gram_column(
            active.dictionary, active.problem.observed, &active.scratch, atom, column
        )
    cdef Combination terms = Combination(
        <const real**>active.columns + first, active.row + first, active.size - first
    )
    subtract(column, base, &terms, 0, active.slots, scale)


cdef inline void derive_upper_part(ActiveSet* active, real* column) noexcept nogil:
    """Write the upper part of a column from its lower part, for a separable dictionary.

    Its Gram columns are so cheap that this is faster than reading the other columns.
    """
    cdef SeparableScratch* scratch = &active.scratch.separable
    cdef Py_ssize_t i
    for i in range(active.size):
        scratch.weights[i] = active.signs[i] * column[active.slots + i]
    combine_gram_columns(
        active.dictionary.separable, active.problem.observed, active.atoms, active.size, scratch,
        column,
    )


cdef inline const real* add_atom(
    ActiveSet* active, Py_ssize_t atom, real sign, real inverse_root, bint with_upper_part
) noexcept nogil:
    """Return the new column. Call `make_room` and `pivot_of` first; inverse_root = pivot**-0.5."""
    cdef Py_ssize_t i, k = active.size, slots = active.slots
    cdef real* column = active.columns[k]
    cdef const real* unit = active.units + (slots if sign > 0 else 2 * slots + LANES) - k
    cdef Combination earlier = Combination(<const real**>active.columns, active.row, k)
    if k % LANES == 0:
        for i in range(k):
            store(active.columns[i] + slots + k, splat(0))
    if with_upper_part and active.dictionary.separable == NULL:
        write_upper_part(active, atom, column, inverse_root)
    subtract(column + slots, unit, &earlier, slots, whole_vectors(k + 1), inverse_root)
    active.atoms[k] = <int32_t>atom
    active.signs[k] = sign
    active.size = k + 1
    if with_upper_part and active.dictionary.separable != NULL:
        derive_upper_part(active, column)
    return column


cdef inline void rotate_block(
    ActiveSet* active, Py_ssize_t first, Py_ssize_t row, int vectors
) noexcept nogil:
    cdef vec carried[4]
    cdef vec cosine, sine, following
    cdef Py_ssize_t i
    cdef int v
    for v in range(vectors):
        carried[v] = load(active.columns[first] + row + v * LANES)
    for i in range(first, active.size - 1):
        cosine = splat(active.cosines[i])
        sine = splat(active.sines[i])
        for v in range(vectors):
            following = load(active.columns[i + 1] + row + v * LANES)
            store(active.columns[i] + row + v * LANES, cosine * carried[v] - sine * following)
            carried[v] = sine * carried[v] + cosine * following
    for v in range(vectors):
        store(active.columns[active.size - 1] + row + v * LANES, carried[v])


cdef inline const real* isolate_slot(ActiveSet* active, Py_ssize_t slot) noexcept nogil:
    """Rotate the columns until only the last one involves this slot, and return that column."""
    cdef Py_ssize_t i, first = 0, row = active.slots + slot, done = 0, rows = rows_in_use(active)
    while first < active.size - 1 and active.columns[first][row] == 0:
        first += 1
    cdef double carried = active.columns[first][row], energy = carried * carried, entry, length
    for i in range(first, active.size - 1):
        entry = active.columns[i + 1][row]
        energy += entry * entry
        length = sqrt(energy)
        active.cosines[i] = entry / length
        active.sines[i] = carried / length
        carried = length
    while rows - done >= 4 * LANES:
        rotate_block(active, first, done, 4)
        done += 4 * LANES
    while done < rows:
        rotate_block(active, first, done, 1)
        done += LANES
    return active.columns[active.size - 1]


cdef inline void drop_slot(ActiveSet* active, Py_ssize_t slot) noexcept nogil:
    """Call `isolate_slot` first. The last slot moves here, in the isolated column too."""
    cdef Py_ssize_t i, last = active.size - 1
    cdef real* lower
    for i in range(active.size):
        lower = active.columns[i] + active.slots
        lower[slot] = lower[last]
        lower[last] = 0
    active.atoms[slot] = active.atoms[last]
    active.signs[slot] = active.signs[last]
    active.size = last
    discard_columns(&active.speculation)
