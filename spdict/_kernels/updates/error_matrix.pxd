# The error matrix of K-SVD, as an operator. For an atom d with the coefficients c, it is
# E = X - DA + d c^T, restricted to the signals that use d. Column k belongs to the k-th of them.
# If X is small, the whole residual X - DA is stored. Otherwise the columns of E are rebuilt from
# the signals and the codes, which is slower but needs no second matrix of the size of X.
# The columns are split into tiles that do not depend on the number of threads, and the partial
# sums of the tiles are added in a fixed order.
#
# If X is sparse, the columns of E would be dense, so they are never formed. With S the signals that
# use d, E.T @ v = X_S.T @ v - A_S.T @ (D.T @ v) and E @ c = X_S @ c - D @ (A_S @ c). That does not
# hold under a mask. Under a dense mask, each signal is made dense when its column is rebuilt.
# Under a sparse one, E has only the observed entries, and comes from their stored residuals.
#
# An atom may have an inertia w, which stands for signals that are not at hand. E then has one more
# column, sqrt(w) times the atom as it was before its update.

from libc.math cimport copysign, fabs
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset
from updates_constants cimport (
    LARGEST_SCALE, LEAST_OBSERVED_ENERGY, LEAST_UNSCALED_ENERGY, MOST_UNSCALED_ENERGY,
)

from ..common.arrays cimport Matrix, Sparse, gather, in_place
from ..common.memory cimport allocate
from ..common.simd cimport prefetch, real
from ..common.synthesis cimport subtract_synthesis
from ..common.scheduler cimport (
    OK, STOPPED, Status, ThreadPool, Worker, run, run_or_raise, should_stop, task_count,
)
from ..common.vectors cimport Combination, axpy, dot, multiply, subtract, unit_scale

cdef enum:
    MOST_TILES = 256  # bounds the memory of the partial sums
    BATCH = 64  # this many columns are combined while they are in the cache
    CACHE_BYTES = 33554432  # 32 MiB: the most memory for stored columns, and for the residual
    ROWS_PER_BAND = 4096  # of a product with the atoms; its result stays in the first-level cache

cdef enum Action:  # flags that say what a pass over the columns does
    REFIT = 1  # coefficients = the best ones for the direction
    ACCUMULATE = 2  # product = E @ coefficients
    COMMIT = 4  # write the coefficients to the codes


cdef struct ErrorMatrix:
    ThreadPool* pool
    Py_ssize_t m
    Matrix signals  # in any layout and type; its data is NULL if they are sparse
    Sparse sparse_signals
    bint has_mask
    const unsigned char* mask  # NULL if it is sparse; `sparse_signals` then holds the residuals
    const double* penalties  # of the l1 norm, for each signal; or NULL
    double hidden_weight  # of the penalty on the atom's predictions for hidden entries
    const double* inertias  # of each atom; or NULL
    real* atoms
    Sparse codes
    Sparse by_atom  # the transposed codes: their values are worked on in place

    Py_ssize_t atom
    Py_ssize_t restored_atom  # `atom`, or -1 to leave d c^T out of E
    Py_ssize_t count  # the number of signals that use the atom
    const int32_t* columns
    real* coefficients
    double scale  # of E and the coefficients, to stay within range
    Py_ssize_t tile_size
    real* cache  # the first columns of E
    Py_ssize_t cache_capacity
    bint is_cached
    real* residuals  # of every signal, or NULL
    real* scratch  # a batch of columns for each worker
    real* old_atom
    double inertia  # of this atom, in the scale of E
    real inertia_coefficient  # that of the extra column, divided by sqrt(inertia)

    int action
    const real* direction
    real* partial_sums  # 2m for each tile
    real* product
    real* row_energies  # with a mask: the sum of the squared coefficients that see each row

    # Only sparse signals need the remaining fields.
    Combination neighbours  # the atoms that E subtracts, with their part of D.T @ v or A_S @ c
    int32_t* places  # of each atom among the neighbours, or -1


cdef inline bint is_implicit(const ErrorMatrix* E) noexcept nogil:
    """Tell whether the columns of E are never formed."""
    return E.signals.data == NULL and E.mask == NULL


cdef inline const real* signal_of(
    const ErrorMatrix* E, Py_ssize_t column, real* out
) noexcept nogil:
    """Return a signal where it lies or, if it must be converted, in `out`."""
    cdef const Sparse* non_zeros = &E.sparse_signals
    cdef Py_ssize_t entry
    if E.signals.data == NULL:
        memset(out, 0, E.m * sizeof(real))
        for entry in range(non_zeros.starts[column], non_zeros.starts[column + 1]):
            out[non_zeros.rows[entry]] = non_zeros.values[entry]
        return out
    cdef const real* signal = in_place(&E.signals, column)
    if signal != NULL:
        return signal
    gather(&E.signals, column, 1, out, E.m)
    return out


cdef inline void init_error_matrix(ErrorMatrix* E, ThreadPool* pool) noexcept nogil:
    cdef Py_ssize_t j, most = 0, m = E.m, p = E.by_atom.columns
    E.pool = pool
    E.residuals = NULL
    E.old_atom = <real*>allocate(&pool.arena, m, sizeof(real))
    if is_implicit(E):
        E.neighbours.columns = <const real**>allocate(&pool.arena, p, sizeof(real*))
        E.neighbours.weights = <real*>allocate(&pool.arena, p, sizeof(real))
        E.places = <int32_t*>allocate(&pool.arena, p, sizeof(int32_t))
        E.product = <real*>allocate(&pool.arena, 2 * m, sizeof(real))
        E.row_energies = E.product + m
        return
    for j in range(p):
        most = max(most, E.by_atom.starts[j + 1] - E.by_atom.starts[j])
    E.cache_capacity = min(most, CACHE_BYTES // (m * <Py_ssize_t>sizeof(real)))
    E.cache = <real*>allocate(&pool.arena, E.cache_capacity * m, sizeof(real))
    E.scratch = <real*>allocate(&pool.arena, pool.size * (BATCH + 2) * m, sizeof(real))
    E.partial_sums = <real*>allocate(
        &pool.arena, min(most // BATCH + 2, MOST_TILES) * 2 * m, sizeof(real)
    )
    E.product = E.partial_sums
    E.row_energies = E.partial_sums + m


cdef inline Status form_residuals(void* context, Py_ssize_t tile, Worker* worker) noexcept nogil:
    cdef const ErrorMatrix* E = <ErrorMatrix*>context
    cdef Py_ssize_t column, m = E.m, first = tile * BATCH
    cdef real* out
    for column in range(first, min(first + BATCH, E.codes.columns)):
        out = E.residuals + column * m
        subtract_synthesis(out, signal_of(E, column, out), E.atoms, m, &E.codes, column, 1, -1)
    return OK


cdef inline int keep_residuals_if_small(ErrorMatrix* E) except -1:
    cdef Py_ssize_t n = E.codes.columns
    if is_implicit(E) or n * E.m * sizeof(real) > CACHE_BYTES:
        return 0
    E.residuals = <real*>allocate(&E.pool.arena, n * E.m, sizeof(real))
    return run_or_raise(
        E.pool, form_residuals, E, n // BATCH + 1,
        2.0 * BATCH * E.m * (1 + E.codes.starts[n] // n),
    )


cdef inline void choose_atom(ErrorMatrix* E, Py_ssize_t atom, bint restore) noexcept nogil:
    cdef Py_ssize_t start = E.by_atom.starts[atom]
    E.atom = atom
    E.restored_atom = atom if restore else -1
    E.count = E.by_atom.starts[atom + 1] - start
    E.columns = E.by_atom.rows + start
    E.coefficients = E.by_atom.values + start
    E.scale = 1
    cdef double energy = dot(E.coefficients, E.coefficients, E.count)
    if not LEAST_UNSCALED_ENERGY < energy < MOST_UNSCALED_ENERGY:
        E.scale = min(unit_scale(E.coefficients, E.count, 0), LARGEST_SCALE)
        multiply(E.coefficients, E.coefficients, E.scale, E.count)
    E.inertia = 0 if E.inertias == NULL else E.inertias[atom] * E.scale * E.scale
    E.inertia_coefficient = 1
    if E.inertia > 0:
        memcpy(E.old_atom, E.atoms + atom * E.m, E.m * sizeof(real))
    cdef Py_ssize_t pairs = min(E.count // (2 * BATCH) + 1, MOST_TILES // 2)
    E.tile_size = E.count // (2 * pairs) + 1  # an even number of tiles suits two threads
    E.is_cached = False


cdef inline void prefetch_column(const void* column, Py_ssize_t size) noexcept nogil:
    """The signals that use an atom are scattered in memory."""
    cdef Py_ssize_t line
    for line in range(min(size, 1024) // 64 + 1):
        prefetch(<const char*>column + 64 * line)


cdef inline void prefetch_code(const Sparse* codes, Py_ssize_t column) noexcept nogil:
    prefetch(codes.rows + codes.starts[column])
    prefetch(codes.values + codes.starts[column])


cdef inline void rebuild(const ErrorMatrix* E, Py_ssize_t k, real* out) noexcept nogil:
    cdef Py_ssize_t ahead, m = E.m, column = E.columns[k]
    if k + 4 < E.count:
        prefetch(E.codes.starts + E.columns[k + 4])
        ahead = E.columns[k + 2]
        prefetch_code(&E.codes, ahead)
        if E.signals.data != NULL:
            prefetch_column(E.signals.data + ahead * E.signals.column_step, m * E.signals.row_step)
    subtract_synthesis(
        out, signal_of(E, column, out), E.atoms, m, &E.codes, column, 1, E.restored_atom
    )
    if E.scale != 1:
        multiply(out, out, E.scale, m)


cdef inline const real* residual_of(const ErrorMatrix* E, Py_ssize_t k, real* out) noexcept nogil:
    cdef Py_ssize_t r, m = E.m, column = E.columns[k]
    cdef const real* atom = E.atoms + E.atom * m
    cdef real weight = 0
    cdef Combination own_part = Combination(&atom, &weight, 1)
    if k < E.cache_capacity:
        out = E.cache + k * m
        if E.is_cached:
            return out
    if E.residuals != NULL:
        prefetch_column(E.residuals + E.columns[min(k + 4, E.count - 1)] * m, m * sizeof(real))
        weight = -E.coefficients[k] / E.scale
        subtract(out, E.residuals + column * m, &own_part, 0, m, E.scale)
    else:
        rebuild(E, k, out)
    if E.mask != NULL:
        for r in range(m):
            out[r] = out[r] if E.mask[column * m + r] else 0
    return out


cdef inline real shrunk(const ErrorMatrix* E, Py_ssize_t column, real value) noexcept nogil:
    if E.penalties == NULL:
        return value
    return copysign(max(fabs(value) - E.scale * E.penalties[column], 0.0), value)


cdef inline real masked_coefficient(const ErrorMatrix* E, real value, real energy) noexcept nogil:
    """`value` and `energy` are the correlation and the energy of the observed direction."""
    if E.restored_atom < 0:
        return value
    if E.penalties == NULL:  # otherwise the l1 penalty bounds the coefficient
        energy += E.hidden_weight * (1 - energy)
    return value / energy if energy > LEAST_OBSERVED_ENERGY else 0


cdef inline real best_coefficient(
    const ErrorMatrix* E, Py_ssize_t column, const real* residual, real* observed
) noexcept nogil:
    cdef Py_ssize_t r, m = E.m
    cdef real value = shrunk(E, column, dot(residual, E.direction, m))
    if E.mask == NULL:
        return value
    for r in range(m):
        observed[r] = E.direction[r] * E.mask[column * m + r]
    return masked_coefficient(E, value, dot(observed, observed, m))


cdef inline void commit(
    const ErrorMatrix* E, Py_ssize_t column, real value, const real* residual
) noexcept nogil:
    cdef Py_ssize_t entry, m = E.m, place = E.codes.starts[column]
    cdef const real* atom = E.direction
    cdef Combination own_part = Combination(&atom, &value, 1)
    if E.residuals != NULL:
        subtract(E.residuals + column * m, residual, &own_part, 0, m, 1 / E.scale)
    for entry in range(place, E.codes.starts[column + 1]):
        place += E.codes.rows[entry] < E.atom
    E.codes.values[place] = value if E.scale == 1 else value / E.scale


cdef inline Status pass_over_tile(void* context, Py_ssize_t tile, Worker* worker) noexcept nogil:
    cdef const ErrorMatrix* E = <ErrorMatrix*>context
    cdef Py_ssize_t i, column, r, m = E.m, first = tile * E.tile_size
    cdef Py_ssize_t last = min(first + E.tile_size, E.count)
    cdef real* product = E.partial_sums + 2 * tile * m
    cdef real* scratch = E.scratch + worker.number * (BATCH + 2) * m
    cdef const real* residuals[BATCH]
    cdef Combination batch = Combination(&residuals[0], NULL, 0)
    memset(product, 0, 2 * m * sizeof(real))
    while first < last:
        batch.weights, batch.count = E.coefficients + first, min(last - first, BATCH)
        for i in range(batch.count):
            residuals[i] = residual_of(E, first + i, scratch + (i + 1) * m)
            if E.action & COMMIT:
                prefetch_code(&E.codes, E.columns[first + i])
        for i in range(batch.count):
            column = E.columns[first + i]
            if E.action & REFIT:
                batch.weights[i] = best_coefficient(E, column, residuals[i], scratch)
            if E.action & COMMIT:
                commit(E, column, batch.weights[i], residuals[i])
            if E.action & ACCUMULATE and E.mask != NULL:
                for r in range(m):
                    product[m + r] += batch.weights[i] * batch.weights[i] * E.mask[column * m + r]
        first += batch.count
        if E.action & ACCUMULATE:  # the sum is kept negated until the last batch
            subtract(product, product, &batch, 0, m, 1 if first < last else -1)
    return OK


cdef inline void find_neighbours(ErrorMatrix* E) noexcept nogil:
    cdef Py_ssize_t k, entry, atom
    memset(E.places, -1, E.by_atom.columns * sizeof(int32_t))
    E.neighbours.count = 0
    for k in range(E.count):
        for entry in range(E.codes.starts[E.columns[k]], E.codes.starts[E.columns[k] + 1]):
            atom = E.codes.rows[entry]
            if E.places[atom] < 0 and atom != E.restored_atom:
                E.places[atom] = <int32_t>E.neighbours.count
                E.neighbours.columns[E.neighbours.count] = E.atoms + atom * E.m
                E.neighbours.count += 1


cdef inline Status correlate_neighbour(void* context, Py_ssize_t i, Worker* worker) noexcept nogil:
    cdef const ErrorMatrix* E = <ErrorMatrix*>context
    E.neighbours.weights[i] = dot(E.neighbours.columns[i], E.direction, E.m)
    return OK


cdef inline Status subtract_neighbours(
    void* context, Py_ssize_t band, Worker* worker
) noexcept nogil:
    cdef const ErrorMatrix* E = <ErrorMatrix*>context
    cdef Py_ssize_t first = band * ROWS_PER_BAND
    cdef real* product = E.product + first
    subtract(product, product, &E.neighbours, first, min(E.m - first, ROWS_PER_BAND), 1)
    return OK


cdef inline bint refit_sparse(ErrorMatrix* E) noexcept nogil:
    """coefficients = E.T @ direction, shrunk by the penalties"""
    cdef Sparse signals = E.sparse_signals, codes = E.codes
    cdef Py_ssize_t k, entry, column
    cdef double value
    if not run(E.pool, correlate_neighbour, E, E.neighbours.count, 4.0 * E.m):
        return False
    for k in range(E.count):
        column, value = E.columns[k], 0
        for entry in range(signals.starts[column], signals.starts[column + 1]):
            value += <double>signals.values[entry] * E.direction[signals.rows[entry]]
        for entry in range(codes.starts[column], codes.starts[column + 1]):
            if E.places[codes.rows[entry]] >= 0:
                value -= codes.values[entry] * E.neighbours.weights[E.places[codes.rows[entry]]]
        E.coefficients[k] = shrunk(E, column, E.scale * value)
        if E.action & COMMIT:
            commit(E, column, E.coefficients[k], NULL)
    return True


cdef inline bint accumulate_sparse(ErrorMatrix* E) noexcept nogil:
    """product = E @ coefficients"""
    cdef Sparse signals = E.sparse_signals, codes = E.codes
    cdef Py_ssize_t k, entry, column
    cdef double weight
    memset(E.product, 0, E.m * sizeof(real))
    memset(E.neighbours.weights, 0, E.neighbours.count * sizeof(real))
    for k in range(E.count):
        column, weight = E.columns[k], E.scale * E.coefficients[k]
        for entry in range(signals.starts[column], signals.starts[column + 1]):
            E.product[signals.rows[entry]] += weight * signals.values[entry]
        for entry in range(codes.starts[column], codes.starts[column + 1]):
            if E.places[codes.rows[entry]] >= 0:
                E.neighbours.weights[E.places[codes.rows[entry]]] += weight * codes.values[entry]
    return run(
        E.pool, subtract_neighbours, E, task_count(E.m, ROWS_PER_BAND),
        4.0 * min(E.m, ROWS_PER_BAND) * (E.neighbours.count + 1),
    )


cdef inline void add_to_residual(
    const ErrorMatrix* E, Py_ssize_t column, real weight, const real* atom
) noexcept nogil:
    cdef Sparse residuals = E.sparse_signals
    cdef Py_ssize_t entry
    for entry in range(residuals.starts[column], residuals.starts[column + 1]):
        residuals.values[entry] += weight / E.scale * atom[residuals.rows[entry]]


cdef inline Status pass_over_observed(void* context, Py_ssize_t _, Worker* worker) noexcept nogil:
    """Under a sparse mask, the residuals are the columns of E from the first pass to the commit."""
    cdef ErrorMatrix* E = <ErrorMatrix*>context
    cdef Sparse residuals = E.sparse_signals
    cdef Py_ssize_t k, entry, column, first, last
    cdef double overlap, energy, weight
    memset(E.product, 0, 2 * E.m * sizeof(real))
    for k in range(E.count):
        column, overlap, energy = E.columns[k], 0, 0
        first, last = residuals.starts[column], residuals.starts[column + 1]
        if should_stop(worker, 8.0 * (last - first)):
            return STOPPED
        if not E.is_cached and E.restored_atom >= 0:
            add_to_residual(E, column, E.coefficients[k], E.atoms + E.atom * E.m)
        if E.action & REFIT:
            for entry in range(first, last):
                weight = E.direction[residuals.rows[entry]]
                overlap += weight * residuals.values[entry]
                energy += weight * weight
            E.coefficients[k] = masked_coefficient(E, shrunk(E, column, E.scale * overlap), energy)
        weight = E.coefficients[k]
        for entry in range(first, last if E.action & ACCUMULATE else first):
            E.product[residuals.rows[entry]] += weight * E.scale * residuals.values[entry]
            E.row_energies[residuals.rows[entry]] += weight * weight
        if E.action & COMMIT:
            add_to_residual(E, column, -weight, E.direction)
            commit(E, column, weight, NULL)
    E.is_cached = True
    return OK


cdef inline bint pass_over_sparse_columns(ErrorMatrix* E) noexcept nogil:
    if E.has_mask:
        return run(E.pool, pass_over_observed, E, 1, 4.0 * E.m)
    if not E.is_cached:
        find_neighbours(E)
        E.is_cached = True
    if E.action & REFIT and not refit_sparse(E):
        return False
    return accumulate_sparse(E) if E.action & ACCUMULATE else True


cdef inline bint pass_over_dense_columns(ErrorMatrix* E) noexcept nogil:
    cdef Py_ssize_t tile, m = E.m
    cdef Py_ssize_t tiles = (E.count + E.tile_size - 1) // E.tile_size
    cdef double terms = E.codes.starts[E.codes.columns] / <double>E.codes.columns
    if E.is_cached and E.count <= E.cache_capacity:
        terms = 0
    elif E.residuals != NULL:
        terms = 1
    cdef double work_each = E.tile_size * (m + 32) * (2 + 2 * terms)
    if not run(E.pool, pass_over_tile, E, tiles, work_each):
        return False
    E.is_cached = True
    for tile in range(1, tiles):
        axpy(E.partial_sums, 1, E.partial_sums + 2 * tile * m, 2 * m)
    return True


cdef inline void pass_over_extra_column(ErrorMatrix* E) noexcept nogil:
    cdef Py_ssize_t r
    if E.action & REFIT:
        E.inertia_coefficient = dot(E.old_atom, E.direction, E.m)
    axpy(E.product, E.inertia * E.inertia_coefficient, E.old_atom, E.m)
    for r in range(E.m if E.has_mask else 0):
        E.row_energies[r] += E.inertia * E.inertia_coefficient * E.inertia_coefficient


cdef inline bint pass_over_columns(
    ErrorMatrix* E, int action, const real* direction
) noexcept nogil:
    """Return False if the pass was interrupted."""
    E.action = action
    E.direction = direction
    if not (pass_over_sparse_columns(E) if is_implicit(E) else pass_over_dense_columns(E)):
        return False
    if E.inertia > 0 and action & ACCUMULATE:
        pass_over_extra_column(E)
    return True
