# A dictionary made ready for the solvers: atoms scaled to a norm near 1, transposed, and their Gram
# matrix. The scales are powers of two, which change no digit, and make every tolerance relative.

cimport numpy as cnp
from libc.math cimport sqrt
from libc.string cimport memset

from ..common.arrays cimport reals
from ..common.blas cimport gemm
from ..common.memory cimport Arena, allocate_zeros, allocate
from ..common.simd cimport LANES, real, splat, spread_stride, store, whole_vectors
from ..common.scheduler cimport ATOM_NOT_FINITE, OK, Status, ThreadPool, Worker, run_or_raise
from ..common.vectors cimport dot, transpose_tile, unit_scale

cdef enum:
    ATOMS_PER_TASK = 16
    FEW_ATOMS = 32
    TILE_HEIGHT = 384  # no less than the widest tile
    BYTES_IN_CACHE = 524288


cdef struct Dictionary:
    Py_ssize_t m
    Py_ssize_t p
    Py_ssize_t padded  # p in whole vectors; the padding is zero
    double lambda2
    const real* atoms  # m x p, as given; NULL if only the Gram matrix was given
    const real* given_gram  # p x p, as given, or NULL
    double* scales  # what follows is of the atoms times these
    double* ridges  # lambda2 for each scaled atom
    real* energies  # squared norms, padded
    real* rows  # padded x m: the transposed atoms; NULL if BLAS reads them as they are
    Py_ssize_t row_stride
    const real** row_pointers
    real* squared_rows  # their squares, for signals with a mask
    bint has_unit_vectors  # some atom has just one entry that is not zero
    real* gram  # padded x p, without the ridge; NULL if columns are computed on demand


cdef inline void transpose_atoms(Dictionary* d, Py_ssize_t first) noexcept nogil:
    """One vector's worth, with zeros past the last atom."""
    cdef Py_ssize_t j, i = 0, count = min(d.p - first, LANES)
    cdef bint by_tiles = count == LANES
    for j in range(first, first + count):
        by_tiles &= 1e-30 < d.scales[j] < 1e30  # so that they fit in float32
    while by_tiles and d.m - i >= LANES:
        transpose_tile(
            d.rows + i * d.row_stride + first, d.row_stride, d.atoms + first * d.m + i, d.m,
            d.scales + first,
        )
        i += LANES
    for i in range(i, d.m):
        store(d.rows + i * d.row_stride + first, splat(0))
        for j in range(first, first + count):
            d.rows[i * d.row_stride + j] = d.scales[j] * d.atoms[j * d.m + i]


cdef inline Py_ssize_t only_entry(
    const Dictionary* d, Py_ssize_t atom, const real* observed
) noexcept nogil:
    """The row of an atom's one observed non-zero entry, or -1 if it has several or none."""
    cdef Py_ssize_t r, row = -1
    for r in range(d.m):
        if d.atoms[atom * d.m + r] != 0 and (observed == NULL or observed[r] != 0):
            if row >= 0:
                return -1
            row = r
    return row


cdef inline Status scale_atoms(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef Dictionary* d = <Dictionary*>context
    cdef Py_ssize_t i, j, block, first = task * ATOMS_PER_TASK, last = min(first + ATOMS_PER_TASK, d.p)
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
            atom = d.atoms + j * d.m
            if only_entry(d, j, NULL) >= 0:
                d.has_unit_vectors = True
            energy = dot(atom, atom, d.m)
            scale = 1
            if not 0.25 <= energy + d.lambda2 <= 4:
                scale = unit_scale(atom, d.m, sqrt(d.lambda2))
                energy = 0
                for i in range(d.m):
                    energy += (scale * atom[i]) * (scale * atom[i])
        if scale == 0:
            worker.column = j
            return ATOM_NOT_FINITE
        d.scales[j] = scale
        d.energies[j] = energy
        d.ridges[j] = d.lambda2 * scale * scale
    if d.rows != NULL:
        for block in range(first // LANES, whole_vectors(last) // LANES):
            transpose_atoms(d, block * LANES)
    return OK


cdef inline Py_ssize_t tile_width(const Dictionary* d) noexcept nogil:
    """BLAS repacks the atoms for each tile of the Gram matrix, so many atoms get wide ones."""
    return 48 * min(1 + d.p // 512, 8)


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
    """A tile on or under the diagonal, and its mirror image. Some tasks lie past the last row."""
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
        gemm(b"TN", bottom - top, last - first, d.m, 1, d.atoms + top * d.m, d.m,
             d.atoms + first * d.m, d.m, 0, tile, d.padded)
    else:
        gemm(b"NT", bottom - top, last - first, d.m, 1, d.rows + top, d.row_stride,
             d.rows + first, d.row_stride, 0, tile, d.padded)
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
    if transpose:
        d.rows = <real*>allocate(arena, d.row_stride * m, sizeof(real))
        d.row_pointers = <const real**>allocate(arena, m, sizeof(real*))
        for i in range(0 if arena.refused else m):
            d.row_pointers[i] = d.rows + i * d.row_stride


cdef inline int measure(
    Dictionary* d, ThreadPool* pool, cnp.ndarray atoms, cnp.ndarray gram, double lambda2, bint transpose
) except -1:
    """Start from the atoms or else from their Gram matrix, and find the scales."""
    if atoms is None:
        init_dictionary(d, 0, gram.shape[1], False, &pool.arena)
    else:
        init_dictionary(d, atoms.shape[0], atoms.shape[1], transpose, &pool.arena)
    d.lambda2, d.atoms, d.given_gram = lambda2, reals(atoms), reals(gram)
    return run_or_raise(pool, scale_atoms, d, scale_tasks(d), 3.0 * ATOMS_PER_TASK * d.m)


cdef inline bint has_unit_scales(const Dictionary* d) noexcept:
    cdef Py_ssize_t j
    for j in range(d.p):
        if d.scales[j] != 1:
            return False
    return True


cdef inline int prepare(
    Dictionary* d, ThreadPool* pool, cnp.ndarray atoms, cnp.ndarray gram, double lambda2, bint with_gram
) except -1:
    """Many atoms that need no scaling are not copied: with a Gram matrix, only BLAS reads them."""
    cdef Py_ssize_t p = (gram if atoms is None else atoms).shape[1]
    cdef real* memory = NULL
    if with_gram:
        memory = <real*>allocate(&pool.arena, whole_vectors(p) * p, sizeof(real))
    if atoms is not None:
        pool.arena.refused = 0  # columns on demand do the same job
    cdef bint in_place = (
        memory != NULL and atoms is not None and p > FEW_ATOMS and atoms.nbytes > BYTES_IN_CACHE
    )
    measure(d, pool, atoms, gram, lambda2, not in_place)
    if in_place and not has_unit_scales(d):
        measure(d, pool, atoms, gram, lambda2, True)
    d.gram = memory
    if memory == NULL:
        return 0
    return run_or_raise(
        pool, fill_gram, d, gram_tasks(d), tile_width(d) * min(d.p, TILE_HEIGHT) * (d.m / 2.0 + 4)
    )


cdef inline void add_squares(Dictionary* d, ThreadPool* pool) noexcept:
    cdef Py_ssize_t i, j
    d.squared_rows = <real*>allocate(&pool.arena, d.padded * d.m, sizeof(real))
    for i in range(0 if d.squared_rows == NULL else d.m):
        for j in range(d.padded):
            d.squared_rows[i * d.padded + j] = d.row_pointers[i][j] * d.row_pointers[i][j]
