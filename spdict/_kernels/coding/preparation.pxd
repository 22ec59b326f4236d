# Preparing a dictionary for the solvers: the scales of its atoms, the weights of the l1 norm, the
# transposed atoms and the Gram matrix. The solvers only read the result.

cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.string cimport memset

from coding_constants cimport LARGEST_ATOM_ENERGY, LARGEST_PENALTY

from ..common.arrays cimport Sparse, data_of, reals
from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.scheduler cimport (
    ATOM_NOT_FINITE, NO_MEMORY, OK, Status, ThreadPool, Worker, raise_failure, run_or_raise,
)
from ..common.simd cimport LANES, real, spread_stride, whole_vectors
from ..common.vectors cimport dot, transpose_tile, unit_scale
from .dictionary cimport (
    BYTES_IN_CACHE, FEW_ATOMS, Dictionary, Weights, atom_entries, correlate_atoms, entry_count,
    multiply_stored, only_entry, sparse_gram_column, transpose_atoms,
)
from .kronecker cimport copy_factors, work_of_a_product
from .panels cimport Product
from .separable cimport ATOMS, GRAM, SQUARES, TRANSPOSED, Separable

cdef enum:
    ATOMS_PER_TASK = 16  # a whole number of vectors on every instruction set
    NARROWEST_TILE = 48  # of the Gram matrix
    TILE_HEIGHT = 384  # also the largest width of a tile


cdef inline void init_weights(Weights* weights, const Dictionary* d, Arena* arena) noexcept nogil:
    weights.values = <double*>allocate(arena, d.p, sizeof(double))
    weights.padded = <real*>allocate(arena, d.padded, sizeof(real))


cdef inline void set_weights(Weights* weights, const Dictionary* d, bint are_given) noexcept nogil:
    """Scale the weights so that the smallest positive one is 1.

    They are read from `weights.padded` if they are given, and are all 1 otherwise.
    """
    cdef const double* scales = d.scales
    cdef const real* energies = d.energies
    cdef double* values = weights.values
    cdef real* padded = weights.padded
    cdef double least = INFINITY, inverse
    cdef Py_ssize_t j, free = 0
    for j in range(d.p):
        values[j] = scales[j] * padded[j] if are_given else scales[j]
        free += values[j] == 0
    for j in range(d.p):
        if values[j] < least and values[j] > 0 and energies[j] > 0:
            least = values[j]
    weights.has_free_atoms = free > 0
    weights.unit = least if least < INFINITY else 1
    inverse = 1 / weights.unit
    for j in range(d.p):
        values[j] = values[j] * inverse if energies[j] > 0 else 1
        padded[j] = min(values[j], LARGEST_PENALTY)
    for j in range(d.p, d.padded):
        padded[j] = 1


cdef inline bint is_near_one(double energy) noexcept nogil:
    return 1 / LARGEST_ATOM_ENERGY <= energy <= LARGEST_ATOM_ENERGY


cdef inline Status scale_atoms(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Dictionary* d = <Dictionary*>context
    cdef Py_ssize_t i, j, block, length, first = task * ATOMS_PER_TASK
    cdef Py_ssize_t last = min(first + ATOMS_PER_TASK, d.p)
    cdef const real* atom
    cdef real norm
    cdef double energy, scale
    for j in range(first, last):
        if d.atoms == NULL:
            energy = d.given_gram[j * d.p + j]
            norm = sqrt(energy)
            scale = unit_scale(&norm, 1, sqrt(d.lambda2))
            energy = energy * scale * scale
        else:
            atom, length = atom_entries(d, j), entry_count(d, j)
            if only_entry(d, j, NULL) >= 0:
                d.has_unit_vectors = True
            energy = dot(atom, atom, length)
            scale = 1
            if not is_near_one(energy + d.lambda2):
                scale = unit_scale(atom, length, sqrt(d.lambda2))
                energy = 0
                for i in range(length):
                    energy += (scale * atom[i]) * (scale * atom[i])
        if scale == 0:
            worker.column = j
            return ATOM_NOT_FINITE
        d.scales[j] = scale
        d.energies[j] = energy
        d.ridges[j] = d.lambda2 * scale * scale
    if d.rows != NULL:
        for block in range(first // LANES, whole_vectors(last) // LANES):
            transpose_atoms(d, block * LANES, 0, d.m, d.rows + block * LANES, d.row_stride)
    return OK


cdef inline Py_ssize_t tile_width(const Dictionary* d) noexcept nogil:
    """The atoms are read again for each tile of the Gram matrix, so many atoms need wide tiles."""
    return min(NARROWEST_TILE * (1 + d.p // 512), <Py_ssize_t>TILE_HEIGHT)


cdef inline Py_ssize_t tiles_down(const Dictionary* d) noexcept nogil:
    return (d.p - 1) // TILE_HEIGHT + 1


cdef inline void mirror(
    Dictionary* d, Py_ssize_t top, Py_ssize_t bottom, Py_ssize_t first, Py_ssize_t last
) noexcept nogil:
    """Copy a block that lies under the diagonal to its place above it."""
    cdef Py_ssize_t j, i = top
    cdef double[16] ones = [1] * 16
    while bottom - i >= LANES:
        for j in range(first // LANES, last // LANES):
            transpose_tile(
                d.gram + i * d.padded + j * LANES, d.padded, d.gram + j * LANES * d.padded + i,
                d.padded, ones,
            )
        i += LANES
    for i in range(i, bottom):
        for j in range(first, last):
            d.gram[i * d.padded + j] = d.gram[j * d.padded + i]


cdef inline Status fill_gram(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    """Fill a tile on or below the diagonal, and its mirror image. Some tasks have no tile."""
    cdef Dictionary* d = <Dictionary*>context
    cdef Py_ssize_t i, j, first = task // tiles_down(d) * tile_width(d)
    cdef Py_ssize_t top = first + task % tiles_down(d) * TILE_HEIGHT
    cdef Py_ssize_t last = min(first + tile_width(d), d.p), bottom = min(top + TILE_HEIGHT, d.p)
    if top >= d.p:
        return OK
    cdef real* tile = d.gram + first * d.padded + top
    if d.atoms == NULL:
        for j in range(first, last):
            for i in range(top, bottom):
                d.gram[j * d.padded + i] = d.given_gram[j * d.p + i] * d.scales[i] * d.scales[j]
    elif d.rows == NULL:
        correlate_atoms(d, top, bottom, d.atoms + first * d.m, last - first, tile)
    else:
        multiply_stored(
            d,
            Product(
                tile, d.padded, d.rows + top, d.row_stride, d.rows + first, d.row_stride, 1,
                whole_vectors(bottom - top), last - first, d.m, False,
            ),
        )
    for j in range(first, last if bottom == d.p else first):
        memset(d.gram + j * d.padded + d.p, 0, (d.padded - d.p) * sizeof(real))
    mirror(d, max(top, last), bottom, first, last)
    return OK


cdef inline Py_ssize_t scale_tasks(const Dictionary* d) noexcept nogil:
    return (d.p + ATOMS_PER_TASK - 1) // ATOMS_PER_TASK


cdef inline Py_ssize_t gram_tasks(const Dictionary* d) noexcept nogil:
    return ((d.p - 1) // tile_width(d) + 1) * tiles_down(d)


cdef inline void init_dictionary(
    Dictionary* d, Py_ssize_t m, Py_ssize_t p, bint transpose, Arena* arena
) noexcept nogil:
    cdef Py_ssize_t i
    memset(d, 0, sizeof(Dictionary))
    d.m, d.p, d.padded = m, p, whole_vectors(p)
    d.row_stride = d.padded if p <= FEW_ATOMS else spread_stride(d.padded)
    d.scales = <double*>allocate_zeros(arena, p, sizeof(double))
    d.ridges = <double*>allocate_zeros(arena, p, sizeof(double))
    d.energies = <real*>allocate_zeros(arena, d.padded, sizeof(real))
    init_weights(&d.weights, d, arena)
    if transpose:
        d.rows = <real*>allocate(arena, d.row_stride * m, sizeof(real))
        d.row_pointers = <const real**>allocate(arena, m, sizeof(real*))
        for i in range(0 if arena.refused else m):
            d.row_pointers[i] = d.rows + i * d.row_stride


cdef inline int find_scales(
    Dictionary* d, Arena* arena, ThreadPool* pool, cnp.ndarray matrix, bint is_gram, double lambda2,
    bint transpose,
) except -1:
    """Start from the atoms or from their Gram matrix. The result lives in `arena`."""
    init_dictionary(d, 0 if is_gram else matrix.shape[0], matrix.shape[1], transpose, arena)
    d.lambda2 = lambda2
    if is_gram:
        d.given_gram = reals(matrix)
    else:
        d.atoms = reals(matrix)
    pool.arena.refused = arena.refused  # the pool raises the MemoryError
    return run_or_raise(pool, scale_atoms, d, scale_tasks(d), 3.0 * ATOMS_PER_TASK * d.m)


cdef inline bint has_unit_scales(const Dictionary* d) noexcept:
    cdef Py_ssize_t j
    for j in range(d.p):
        if d.scales[j] != 1:
            return False
    return True


cdef inline int prepare(
    Dictionary* d, Arena* arena, ThreadPool* pool, cnp.ndarray matrix, bint is_gram, double lambda2,
    bint with_gram, bint with_rows, bint reads_few_rows,
) except -1:
    """Without `with_rows`, many atoms that need no scaling are not copied if G is stored.

    With `reads_few_rows`, that holds for any number of atoms.
    """
    cdef Py_ssize_t p = matrix.shape[1]
    cdef real* gram = NULL
    if with_gram or is_gram:
        gram = <real*>allocate(arena, whole_vectors(p) * p, sizeof(real))
    if not is_gram:
        arena.refused = 0  # without it, columns are computed on demand
    cdef bint in_place = is_gram or (
        gram != NULL and not with_rows and (p > FEW_ATOMS or reads_few_rows)
        and matrix.nbytes > BYTES_IN_CACHE
    )
    find_scales(d, arena, pool, matrix, is_gram, lambda2, not in_place)
    if in_place and not (is_gram or has_unit_scales(d)):
        find_scales(d, arena, pool, matrix, is_gram, lambda2, True)
    set_weights(&d.weights, d, False)
    d.gram = gram
    if gram == NULL:
        return 0
    if not with_gram:
        d.copied_columns = <real**>allocate_zeros(arena, p + 1, sizeof(real*))
        pool.arena.refused = arena.refused
        raise_failure(pool)
        d.copied_columns[p] = gram
        return 0
    return run_or_raise(
        pool, fill_gram, d, gram_tasks(d), tile_width(d) * min(d.p, TILE_HEIGHT) * (d.m / 2.0 + 4)
    )


cdef struct SparseGram:
    Dictionary* dictionary
    double** sums  # for each worker


cdef inline Status fill_sparse_gram(void* context, Py_ssize_t atom, Worker* worker) noexcept nogil:
    cdef Dictionary* d = (<SparseGram*>context).dictionary
    cdef double** sums = (<SparseGram*>context).sums + worker.number
    if sums[0] == NULL:
        sums[0] = <double*>allocate_zeros(&worker.arena, d.padded, sizeof(double))
        if sums[0] == NULL:
            return NO_MEMORY
    sparse_gram_column(d, NULL, sums[0], atom, d.gram + atom * d.padded)
    return OK


cdef inline int prepare_sparse(
    Dictionary* d, Arena* arena, ThreadPool* pool, Sparse atoms, Sparse rows, double lambda2,
    bint with_gram,
) except -1:
    """`rows` is the transpose of `atoms`. It is scaled in place."""
    cdef Py_ssize_t entry, count = atoms.starts[atoms.columns]
    cdef double per_atom = <double>count / atoms.columns
    cdef SparseGram job = SparseGram(d, NULL)
    init_dictionary(d, rows.columns, atoms.columns, False, arena)
    d.atoms, d.atom_rows, d.atom_starts = atoms.values, atoms.rows, atoms.starts
    d.sparse_rows, d.lambda2 = rows, lambda2
    if with_gram:
        d.gram = <real*>allocate(arena, d.padded * d.p, sizeof(real))
        job.sums = <double**>allocate_zeros(arena, pool.size, sizeof(double*))
    pool.arena.refused = arena.refused  # the pool raises the MemoryError
    run_or_raise(pool, scale_atoms, d, scale_tasks(d), ATOMS_PER_TASK * (3 * per_atom + 100))
    set_weights(&d.weights, d, False)
    for entry in range(count):
        rows.values[entry] *= d.scales[rows.rows[entry]]
    if with_gram:
        run_or_raise(pool, fill_sparse_gram, &job, d.p, 16 * per_atom * count / d.m + 4 * d.p)
    return 0


cdef inline void scale_separable_atoms(
    Dictionary* d, Separable* s, const double* energies
) noexcept nogil:
    """`energies` are those of the products of the scaled factors."""
    cdef Py_ssize_t j
    cdef double correction, ridge_root
    cdef real norm
    cdef bint has_corrections = False
    for j in range(d.p):
        correction, ridge_root = 1, sqrt(d.lambda2) * s.factor_scales[j]
        if not is_near_one(energies[j] + ridge_root * ridge_root):
            norm = sqrt(energies[j])
            correction = unit_scale(&norm, 1, ridge_root)
        has_corrections |= correction != 1
        s.corrections[j] = correction
        d.scales[j] = s.factor_scales[j] * correction
        d.energies[j] = energies[j] * correction * correction
        d.ridges[j] = d.lambda2 * d.scales[j] * d.scales[j]
    if not has_corrections:
        s.corrections = NULL


cdef inline int prepare_separable(
    Dictionary* d, Arena* arena, ThreadPool* pool, factors, double lambda2
) except -1:
    """`factors` is an `interface.Factors`, which must outlive the dictionary."""
    cdef Separable* s = <Separable*>allocate_zeros(arena, 1, sizeof(Separable))
    cdef Py_ssize_t longest = 0
    pool.arena.refused = arena.refused
    raise_failure(pool)
    copy_factors(&s.forms[<int>ATOMS], factors.atoms, arena)
    copy_factors(&s.forms[<int>TRANSPOSED], [atoms.T for atoms in factors.atoms], arena)
    copy_factors(&s.forms[<int>SQUARES], [atoms.T ** 2 for atoms in factors.atoms], arena)
    copy_factors(&s.forms[<int>GRAM], factors.grams, arena)
    init_dictionary(d, s.forms[<int>ATOMS].height, s.forms[<int>ATOMS].width, False, arena)
    s.corrections = <real*>allocate(arena, d.p, sizeof(real))
    pool.arena.refused = arena.refused
    raise_failure(pool)
    d.separable, d.atoms, d.lambda2 = s, s.forms[<int>ATOMS].factors.entries, lambda2
    d.has_unit_vectors = factors.has_unit_vectors
    s.factor_scales = <double*>data_of(factors.scales, cnp.NPY_DOUBLE)
    # One more term costs p multiply-adds as a Gram column, and m as an atom.
    cdef double terms = work_of_a_product(&s.forms[<int>TRANSPOSED], &longest) / max(d.p - d.m, 1)
    s.most_gram_terms = <Py_ssize_t>min(terms, <double>d.p) if factors.grams else -1
    scale_separable_atoms(d, s, <double*>data_of(factors.energies, cnp.NPY_DOUBLE))
    set_weights(&d.weights, d, False)
    return 0


cdef inline int add_squares(Dictionary* d, Arena* arena, ThreadPool* pool) except -1:
    cdef Py_ssize_t i, j
    d.squared_rows = <real*>allocate(arena, d.padded * d.m, sizeof(real))
    pool.arena.refused = arena.refused
    raise_failure(pool)
    for i in range(d.m):
        for j in range(d.padded):
            d.squared_rows[i * d.padded + j] = d.row_pointers[i][j] * d.row_pointers[i][j]
    return 0
