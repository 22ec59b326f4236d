# The structure that LARS and the pursuits share.
#
# With S the active atoms and R @ R.T = inv(G[S, S] + ridge), it keeps the columns of
#
#     [ G[:, S] @ R ]    a row for each atom
#     [  signs * R  ]    a row for each active atom: its slot
#
# Row j of the top part is the Cholesky row of atom j, so adding it needs no triangular solve.
# The solvers' vectors have the same rows: one pass updates correlations and coefficients alike.

from libc.math cimport sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from .dictionary cimport Dictionary
from .lookahead cimport (
    Lookahead, find_draft, forget_drafts, new_draft, next_runner_up, init_lookahead,
)
from ..common.memory cimport Arena, allocate_zeros, allocate
from .problem cimport Problem
from ..common.simd cimport (
    EPSILON, LANES, lane_sum, load, real, splat, spread_stride, store, vec, whole_vectors,
)
from ..common.tiles cimport Combinations, combine
from ..common.vectors cimport Combination, subtract

cdef enum:
    BYTES_WORTH_DRAFTS = 49152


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
    real* row  # the Cholesky row of the atom last looked at
    real* sines
    real* units  # zeros around one +1 and one -1: a source of unit vectors
    real* zeros
    Combination terms  # scratch for products with the Gram matrix or the atoms
    real* synthesis  # m entries
    Lookahead ahead


cdef inline void init_active_set(
    ActiveSet* active, const Problem* problem, Arena* arena
) noexcept nogil:
    cdef const Dictionary* d = problem.dictionary
    cdef Py_ssize_t longest = max(d.m, d.padded)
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
    active.sines = <real*>allocate(arena, d.p, sizeof(real))
    active.units = <real*>allocate_zeros(arena, 2 * d.padded + 2 * LANES, sizeof(real))
    active.zeros = <real*>allocate_zeros(arena, longest, sizeof(real))
    active.terms.columns = <const real**>allocate(arena, d.m + d.padded, sizeof(real*))
    active.terms.weights = <real*>allocate(arena, 2 * (d.m + d.padded), sizeof(real))
    active.synthesis = <real*>allocate(arena, d.m, sizeof(real))
    init_lookahead(&active.ahead, d.padded, arena)
    if active.units != NULL:
        active.units[d.padded] = 1
        active.units[2 * d.padded + LANES] = -1


cdef inline void clear(ActiveSet* active) noexcept nogil:
    active.size = 0
    forget_drafts(&active.ahead)


cdef inline bint make_room(ActiveSet* active) noexcept nogil:
    """For one more atom. False if there is no memory."""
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
    cdef const Dictionary* d = active.dictionary
    return <double>rows_in_use(active) * (active.size + 8 + (d.m if d.gram == NULL else 0)) + 400


cdef inline double inverse_trace(const ActiveSet* active) noexcept nogil:
    """trace(inv(G[S, S] + ridge))"""
    cdef vec entries, total = splat(0)
    cdef Py_ssize_t i, block
    for i in range(active.size):
        for block in range(whole_vectors(active.size) // LANES):
            entries = load(active.columns[i] + active.slots + block * LANES)
            total = total + entries * entries
    return lane_sum(total)


cdef inline void subtract_correlations(
    ActiveSet* active, real* out, const real* base, const real* vector, real scale
) noexcept nogil:
    """out = scale * (base - atoms.T @ vector), on the observed entries."""
    cdef const Dictionary* d = active.dictionary
    cdef const real* observed = active.problem.observed
    cdef Py_ssize_t i, count = 0
    for i in range(d.m):
        active.terms.columns[count] = d.row_pointers[i]
        active.terms.weights[count] = vector[i]
        count += observed == NULL or observed[i] != 0
    active.terms.count = count
    subtract(out, base, &active.terms, 0, d.padded, scale)


cdef inline void residual_correlations(
    ActiveSet* active, real* out, const int32_t* atoms, const double* values, Py_ssize_t count
) noexcept nogil:
    """out = correlations - G[:, atoms] @ values, afresh."""
    cdef const Dictionary* d = active.dictionary
    cdef Py_ssize_t i
    active.terms.count = count
    if d.gram != NULL:
        for i in range(count):
            active.terms.columns[i] = d.gram + atoms[i] * d.padded
            active.terms.weights[i] = values[i]
        subtract(out, active.problem.correlations, &active.terms, 0, d.padded, 1)
        return
    for i in range(count):
        active.terms.columns[i] = d.atoms + atoms[i] * d.m
        active.terms.weights[i] = values[i] * d.scales[atoms[i]]
    subtract(active.synthesis, active.problem.signal, &active.terms, 0, d.m, 1)
    subtract_correlations(active, out, active.zeros, active.synthesis, -1)


cdef inline const real* gram_column(ActiveSet* active, Py_ssize_t atom, real* spare) noexcept nogil:
    cdef const Dictionary* d = active.dictionary
    cdef Py_ssize_t i
    if d.gram != NULL:
        return d.gram + atom * d.padded
    for i in range(d.m):
        active.synthesis[i] = d.scales[atom] * d.atoms[atom * d.m + i]
    subtract_correlations(active, spare, active.zeros, active.synthesis, -1)
    return spare


cdef inline real pivot_of(ActiveSet* active, Py_ssize_t atom) noexcept nogil:
    """The energy of an atom outside the span of the active ones, or 0 if rounding hides it."""
    cdef real energy = active.problem.energies[atom] + active.dictionary.ridges[atom]
    cdef real entry, pivot = energy
    cdef Py_ssize_t i
    for i in range(active.size):
        entry = active.columns[i][atom]
        active.row[i] = entry
        pivot -= entry * entry
    return pivot if pivot > 32 * EPSILON * energy else 0


cdef inline void write_with_draft(
    ActiveSet* active, Py_ssize_t atom, real* column, real scale
) noexcept nogil:
    """The top of this atom's column, and in the same pass a draft of the runner-up's."""
    cdef const Dictionary* d = active.dictionary
    cdef const real* observed = active.problem.observed
    cdef Py_ssize_t i, t, count, k = active.size
    cdef Py_ssize_t[2] pair = [atom, next_runner_up(&active.ahead, atom, d.p)]
    cdef real* weights
    cdef Combinations products
    products.columns, products.first_scale = active.terms.columns, scale
    products.outs[0], products.outs[1] = column, new_draft(&active.ahead, pair[1], k)
    for t in range(2):
        products.weights[t] = weights = active.terms.weights + t * (d.m + d.padded)
        products.bases[t] = NULL if d.gram == NULL else d.gram + pair[t] * d.padded
        for i in range(k):
            products.columns[i], weights[i] = active.columns[i], -active.columns[i][pair[t]]
        count = k
        for i in range(d.m if d.gram == NULL else 0):
            products.columns[count] = d.row_pointers[i]
            weights[count] = d.scales[pair[t]] * d.atoms[pair[t] * d.m + i]
            count += observed == NULL or observed[i] != 0
    products.count = count
    combine(&products, d.padded, 2)


cdef inline void write_from_draft(
    ActiveSet* active, Py_ssize_t draft, real* column, real scale
) noexcept nogil:
    cdef Py_ssize_t first = active.ahead.included[draft]
    cdef Combination later = Combination(
        <const real**>active.columns + first, active.row + first, active.size - first
    )
    subtract(column, active.ahead.drafts[draft], &later, 0, active.slots, scale)


cdef inline bint uses_drafts(const ActiveSet* active) noexcept nogil:
    cdef const Dictionary* d = active.dictionary
    cdef Py_ssize_t terms = active.size + (d.m if d.gram == NULL else 0)
    return terms * active.slots * sizeof(real) > BYTES_WORTH_DRAFTS


cdef inline const real* add_atom(
    ActiveSet* active, Py_ssize_t atom, real sign, real inverse_root, bint with_top
) noexcept nogil:
    """Follows make_room and pivot_of; inverse_root is pivot ** -0.5. Returns the new column."""
    cdef Py_ssize_t i, draft, k = active.size, slots = active.slots
    cdef real* column = active.columns[k]
    cdef const real* unit = active.units + (slots if sign > 0 else 2 * slots + LANES) - k
    cdef Combination earlier = Combination(<const real**>active.columns, active.row, k)
    if k % LANES == 0:
        for i in range(k):
            store(active.columns[i] + slots + k, splat(0))
    if with_top and uses_drafts(active):
        draft = find_draft(&active.ahead, atom)
        if draft < 0:
            write_with_draft(active, atom, column, inverse_root)
        else:
            write_from_draft(active, draft, column, inverse_root)
    elif with_top:
        subtract(column, gram_column(active, atom, column), &earlier, 0, slots, inverse_root)
    subtract(column + slots, unit, &earlier, slots, whole_vectors(k + 1), inverse_root)
    active.atoms[k] = <int32_t>atom
    active.signs[k] = sign
    active.size = k + 1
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
        cosine = splat(active.row[i])
        sine = splat(active.sines[i])
        for v in range(vectors):
            following = load(active.columns[i + 1] + row + v * LANES)
            store(active.columns[i] + row + v * LANES, cosine * carried[v] - sine * following)
            carried[v] = sine * carried[v] + cosine * following
    for v in range(vectors):
        store(active.columns[active.size - 1] + row + v * LANES, carried[v])


cdef inline const real* isolate_slot(ActiveSet* active, Py_ssize_t slot) noexcept nogil:
    """Rotate the columns until only the last, which is returned, involves this slot."""
    cdef Py_ssize_t i, first = 0, row = active.slots + slot, done = 0, rows = rows_in_use(active)
    while first < active.size - 1 and active.columns[first][row] == 0:
        first += 1
    cdef double carried = active.columns[first][row], energy = carried * carried, entry, length
    for i in range(first, active.size - 1):
        entry = active.columns[i + 1][row]
        energy += entry * entry
        length = sqrt(energy)
        active.row[i] = entry / length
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
    """Follows isolate_slot. The last slot takes this one's place, in the isolated column too."""
    cdef Py_ssize_t i, last = active.size - 1
    cdef real* lower
    for i in range(active.size):
        lower = active.columns[i] + active.slots
        lower[slot] = lower[last]
        lower[last] = 0
    active.atoms[slot] = active.atoms[last]
    active.signs[slot] = active.signs[last]
    active.size = last
    forget_drafts(&active.ahead)
