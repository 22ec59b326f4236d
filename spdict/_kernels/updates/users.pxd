# E, the residual of the signals that use one atom with that atom's part put back, as an operator.
# If X is small its whole residual is kept. Otherwise the columns of E are rebuilt from the
# signals and the codes, which is slower but needs no second X.

from libc.math cimport copysign, fabs
from libc.stdint cimport int32_t
from libc.string cimport memset

from ..common.arrays cimport Sparse
from ..common.memory cimport allocate
from ..common.simd cimport prefetch, real
from ..common.synthesis cimport subtract_synthesis
from ..common.scheduler cimport OK, Status, ThreadPool, Worker, run, run_or_raise
from ..common.vectors cimport Combination, axpy, dot, multiply, subtract, unit_scale

cdef enum:
    MOST_TILES = 256
    BATCH = 64
    CACHE_BYTES = 33554432

cdef enum Action:  # flags: what a pass over the users does
    REFIT = 1  # coefficients = the best ones for the direction
    ACCUMULATE = 2  # image = E @ coefficients
    COMMIT = 4  # write the coefficients to the codes


cdef struct Users:
    ThreadPool* pool
    Py_ssize_t m
    const real* signals
    const unsigned char* mask  # or NULL
    const double* penalties  # of the l1 norm, for each signal; or NULL
    double hidden_weight  # of the penalty on the atom's predictions for hidden entries
    real* atoms
    Sparse codes
    Sparse by_atom  # the transposed codes: their values are worked on in place

    Py_ssize_t atom
    Py_ssize_t put_back  # the atom, or -1 to work on the plain residual
    Py_ssize_t count
    const int32_t* columns
    real* coefficients
    double scale  # of E and the coefficients, to stay within range
    Py_ssize_t tile_size
    real* cache  # the first columns of E
    Py_ssize_t cache_capacity
    bint is_cached
    real* residuals  # of every signal, or NULL
    real* spare  # a batch of columns for each worker

    int action
    const real* direction
    real* partial_sums  # 2m for each tile
    real* image
    real* row_energies  # with a mask: the sum of the squared coefficients that see each row


cdef inline void init_users(Users* users, ThreadPool* pool) noexcept nogil:
    cdef Py_ssize_t j, most = 0, m = users.m
    for j in range(users.by_atom.columns):
        most = max(most, users.by_atom.starts[j + 1] - users.by_atom.starts[j])
    users.pool = pool
    users.residuals = NULL
    users.cache_capacity = min(most, CACHE_BYTES // (m * <Py_ssize_t>sizeof(real)))
    users.cache = <real*>allocate(&pool.arena, users.cache_capacity * m, sizeof(real))
    users.spare = <real*>allocate(&pool.arena, pool.size * (BATCH + 2) * m, sizeof(real))
    users.partial_sums = <real*>allocate(
        &pool.arena, min(most // BATCH + 2, MOST_TILES) * 2 * m, sizeof(real)
    )
    users.image = users.partial_sums
    users.row_energies = users.partial_sums + m


cdef inline Status form_residuals(void* context, Py_ssize_t tile, Worker* worker) noexcept nogil:
    cdef const Users* users = <Users*>context
    cdef Py_ssize_t column, m = users.m, first = tile * BATCH
    for column in range(first, min(first + BATCH, users.codes.columns)):
        subtract_synthesis(
            users.residuals + column * m, users.signals + column * m, users.atoms, m, &users.codes,
            column, 1, -1,
        )
    return OK


cdef inline int keep_residuals_if_small(Users* users) except -1:
    cdef Py_ssize_t n = users.codes.columns
    if n * users.m * sizeof(real) > CACHE_BYTES:
        return 0
    users.residuals = <real*>allocate(&users.pool.arena, n * users.m, sizeof(real))
    return run_or_raise(
        users.pool, form_residuals, users, n // BATCH + 1,
        2.0 * BATCH * users.m * (1 + users.codes.starts[n] // n),
    )


cdef inline void choose_atom(Users* users, Py_ssize_t atom, bint put_back) noexcept nogil:
    cdef Py_ssize_t start = users.by_atom.starts[atom]
    users.atom = atom
    users.put_back = atom if put_back else -1
    users.count = users.by_atom.starts[atom + 1] - start
    users.columns = users.by_atom.rows + start
    users.coefficients = users.by_atom.values + start
    users.scale = 1
    if not 1e-4 < dot(users.coefficients, users.coefficients, users.count) < 1e12:
        users.scale = min(unit_scale(users.coefficients, users.count, 0), 1e37)
        multiply(users.coefficients, users.coefficients, users.scale, users.count)
    cdef Py_ssize_t pairs = min(users.count // (2 * BATCH) + 1, MOST_TILES // 2)
    users.tile_size = users.count // (2 * pairs) + 1  # equal shares for two threads
    users.is_cached = False


cdef inline void prefetch_column(const real* column, Py_ssize_t m) noexcept nogil:
    """The users of an atom lie all over memory."""
    cdef Py_ssize_t line
    for line in range(min(m * <Py_ssize_t>sizeof(real), 1024) // 64 + 1):
        prefetch(<const char*>column + 64 * line)


cdef inline void prefetch_code(const Sparse* codes, Py_ssize_t column) noexcept nogil:
    prefetch(codes.rows + codes.starts[column])
    prefetch(codes.values + codes.starts[column])


cdef inline void rebuild(const Users* users, Py_ssize_t user, real* out) noexcept nogil:
    cdef Py_ssize_t ahead, m = users.m, column = users.columns[user]
    if user + 4 < users.count:
        prefetch(users.codes.starts + users.columns[user + 4])
        ahead = users.columns[user + 2]
        prefetch_code(&users.codes, ahead)
        prefetch_column(users.signals + ahead * m, m)
    subtract_synthesis(
        out, users.signals + column * m, users.atoms, m, &users.codes, column, 1, users.put_back
    )
    if users.scale != 1:
        multiply(out, out, users.scale, m)


cdef inline const real* residual_of(const Users* users, Py_ssize_t user, real* out) noexcept nogil:
    cdef Py_ssize_t r, m = users.m, column = users.columns[user]
    cdef const real* atom = users.atoms + users.atom * m
    cdef real weight = 0
    cdef Combination own_part = Combination(&atom, &weight, 1)
    if user < users.cache_capacity:
        out = users.cache + user * m
        if users.is_cached:
            return out
    if users.residuals != NULL:
        prefetch_column(users.residuals + users.columns[min(user + 4, users.count - 1)] * m, m)
        weight = -users.coefficients[user] / users.scale
        subtract(out, users.residuals + column * m, &own_part, 0, m, users.scale)
    else:
        rebuild(users, user, out)
    if users.mask != NULL:
        for r in range(m):
            out[r] = out[r] if users.mask[column * m + r] else 0
    return out


cdef inline real best_coefficient(
    const Users* users, Py_ssize_t column, const real* residual, real* observed
) noexcept nogil:
    cdef Py_ssize_t r, m = users.m
    cdef real value = dot(residual, users.direction, m), energy
    if users.penalties != NULL:
        value = copysign(max(fabs(value) - users.scale * users.penalties[column], 0.0), value)
    if users.mask == NULL or users.put_back < 0:
        return value
    for r in range(m):
        observed[r] = users.direction[r] * users.mask[column * m + r]
    energy = dot(observed, observed, m)
    if users.penalties == NULL:  # otherwise the l1 penalty bounds the coefficient
        energy += users.hidden_weight * (1 - energy)
    return value / energy if energy > 1e-12 else 0


cdef inline void commit(
    const Users* users, Py_ssize_t column, real value, const real* residual
) noexcept nogil:
    cdef Py_ssize_t entry, m = users.m, place = users.codes.starts[column]
    cdef const real* atom = users.direction
    cdef Combination own_part = Combination(&atom, &value, 1)
    if users.residuals != NULL:
        subtract(users.residuals + column * m, residual, &own_part, 0, m, 1 / users.scale)
    for entry in range(place, users.codes.starts[column + 1]):
        place += users.codes.rows[entry] < users.atom
    users.codes.values[place] = value if users.scale == 1 else value / users.scale


cdef inline Status pass_over_tile(void* context, Py_ssize_t tile, Worker* worker) noexcept nogil:
    cdef const Users* users = <Users*>context
    cdef Py_ssize_t i, column, r, m = users.m, first = tile * users.tile_size
    cdef Py_ssize_t last = min(first + users.tile_size, users.count)
    cdef real* image = users.partial_sums + 2 * tile * m
    cdef real* spare = users.spare + worker.number * (BATCH + 2) * m
    cdef const real* residuals[BATCH]
    cdef Combination batch = Combination(&residuals[0], NULL, 0)
    memset(image, 0, 2 * m * sizeof(real))
    while first < last:
        batch.weights, batch.count = users.coefficients + first, min(last - first, BATCH)
        for i in range(batch.count):
            residuals[i] = residual_of(users, first + i, spare + (i + 1) * m)
            if users.action & COMMIT:
                prefetch_code(&users.codes, users.columns[first + i])
        for i in range(batch.count):
            column = users.columns[first + i]
            if users.action & REFIT:
                batch.weights[i] = best_coefficient(users, column, residuals[i], spare)
            if users.action & COMMIT:
                commit(users, column, batch.weights[i], residuals[i])
            if users.action & ACCUMULATE and users.mask != NULL:
                for r in range(m):
                    image[m + r] += batch.weights[i] * batch.weights[i] * users.mask[column * m + r]
        first += batch.count
        if users.action & ACCUMULATE:  # the sum is kept negated until the last batch
            subtract(image, image, &batch, 0, m, 1 if first < last else -1)
    return OK


cdef inline bint pass_over_users(Users* users, int action, const real* direction) noexcept nogil:
    """False if interrupted."""
    cdef Py_ssize_t tile, m = users.m
    cdef Py_ssize_t tiles = (users.count + users.tile_size - 1) // users.tile_size
    cdef double terms = users.codes.starts[users.codes.columns] / <double>users.codes.columns
    if users.is_cached and users.count <= users.cache_capacity:
        terms = 0
    elif users.residuals != NULL:
        terms = 1
    users.action = action
    users.direction = direction
    cdef double work_each = users.tile_size * (m + 32) * (2 + 2 * terms)
    if not run(users.pool, pass_over_tile, users, tiles, work_each):
        return False
    users.is_cached = True
    for tile in range(1, tiles):
        axpy(users.partial_sums, 1, users.partial_sums + 2 * tile * m, 2 * m)
    return True
