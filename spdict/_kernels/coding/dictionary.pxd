# What a dictionary offers to the solvers: it correlates signals with its atoms, it gives a column
# of its Gram matrix G, and it gives an atom. preparation.pxd builds it.
#
# The solvers see the atoms multiplied by scales that bring their norms near 1. The scales are
# powers of two, so they change no digit, and they make every tolerance relative.
#
# If the atoms or a signal are sparse, D.T @ x is a sum of the rows of D at the non-zeros of x. It
# is accumulated in double precision, because one long sum loses more digits than a blocked one.
#
# If D is a Kronecker product, separable.pxd computes these from its factors.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from coding_constants cimport FEW_SIGNALS, LARGEST_FLOAT32_SCALE

from ..common.arrays cimport Sparse
from ..common.blas cimport gemm
from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.simd cimport LANES, real, splat, store, vec, whole_vectors
from ..common.tiles cimport Combinations, combine
from ..common.vectors cimport Combination, axpy, subtract, transpose_tile
from .kronecker cimport Column, Kronecker, add_column, find_column, is_zero_at
from .panels cimport (
    PANEL_DEPTH, PANEL_VECTORS, Product, multiply_matrices, multiply_panel, panel_at,
)
from .separable cimport (
    ATOMS, Separable, SeparableScratch, combine_gram_columns, init_separable_scratch,
)

cdef enum:
    FEW_ATOMS = 32  # up to this many, a product is fast only with the transposed atoms
    BYTES_IN_CACHE = 524288  # what safely fits in the second-level cache


cdef struct Weights:
    # The weights of the l1 norm for the scaled atoms. Each is 0, or at least 1.
    double* values
    real* padded  # the same in the working precision, padded with ones
    double unit  # values * unit gives the caller's l1 norm
    bint has_free_atoms  # some weight is 0


cdef struct Dictionary:
    Py_ssize_t m
    Py_ssize_t p
    Py_ssize_t padded  # p rounded up to whole vectors; the padding holds zeros
    double lambda2
    const real* atoms  # m x p, as given; NULL if only the Gram matrix was given
    const int32_t* atom_rows  # if D is sparse, `atoms` holds its non-zeros, and these their rows
    const int64_t* atom_starts  # NULL unless D is sparse
    const Separable* separable  # if this is not NULL, `atoms` is only the first factor
    const real* given_gram  # p x p, as given, or NULL
    double* scales  # the fields below describe the atoms times these scales
    double* ridges  # lambda2 for each scaled atom
    real* energies  # padded
    Weights weights  # for the plain l1 norm
    real* rows  # padded x m: the transposed atoms; NULL if products read the atoms in place
    Py_ssize_t row_stride
    const real** row_pointers
    Sparse sparse_rows  # takes the place of `rows` if D is sparse
    real* squared_rows  # the squares of `rows`, for signals with a mask
    bint has_unit_vectors  # some atom has exactly one non-zero entry
    real* gram  # padded x p, without the ridge; NULL if columns are computed on demand
    # If this is not NULL, `gram` is filled from `given_gram` in the order of first use. It has the
    # place of each column or NULL, and then the next free place.
    real** copied_columns


cdef inline bint is_sparse(const Dictionary* d) noexcept nogil:
    return d.atom_starts != NULL


cdef inline bint is_dense(const Dictionary* d) noexcept nogil:
    return d.atom_starts == NULL and d.separable == NULL


# Correlations.

cdef inline void add_row(
    const Dictionary* d, Py_ssize_t row, double weight, double* sums
) noexcept nogil:
    """sums += weight * D[row]"""
    cdef const Sparse* rows = &d.sparse_rows
    cdef const real* entries
    cdef Py_ssize_t j
    if is_sparse(d):
        for j in range(rows.starts[row], rows.starts[row + 1]):
            sums[rows.rows[j]] += weight * rows.values[j]
    elif d.rows != NULL:
        entries = d.row_pointers[row]
        for j in range(d.padded):
            sums[j] += weight * entries[j]
    else:  # then every scale is 1
        for j in range(d.p):
            sums[j] += weight * d.atoms[j * d.m + row]


cdef inline void take_sums(const Dictionary* d, double* sums, real* out) noexcept nogil:
    """Move the sums to `out`. They are left as zeros, which is how `add_row` must find them."""
    cdef Py_ssize_t j
    for j in range(d.padded):
        out[j], sums[j] = sums[j], 0


cdef inline void correlate_by_rows(
    const Dictionary* d, const real* observed, const real* vector, double* sums, real* out
) noexcept nogil:
    """out = D.T @ vector, on the observed rows."""
    cdef Py_ssize_t r
    for r in range(d.m):
        if vector[r] != 0 and (observed == NULL or observed[r] != 0):
            add_row(d, r, vector[r], sums)
    take_sums(d, sums, out)


cdef inline void transpose_atoms(
    const Dictionary* d, Py_ssize_t first, Py_ssize_t start, Py_ssize_t length, real* out,
    Py_ssize_t stride,
) noexcept nogil:
    """Scale and transpose `length` entries of LANES atoms, with zeros after the last atom."""
    cdef Py_ssize_t j, i = 0, count = min(d.p - first, LANES)
    cdef const real* atoms = d.atoms + first * d.m + start
    cdef const double* scales = d.scales + first
    cdef bint by_tiles = count == LANES
    for j in range(count):
        by_tiles &= 1 / LARGEST_FLOAT32_SCALE < scales[j] < LARGEST_FLOAT32_SCALE
    while by_tiles and length - i >= LANES:
        transpose_tile(out + i * stride, stride, atoms + i, d.m, scales)
        i += LANES
    for i in range(i, length):
        store(out + i * stride, splat(0))
        for j in range(count):
            out[i * stride + j] = scales[j] * atoms[j * d.m + i]


cdef inline void multiply_transposing(
    const Dictionary* d, Py_ssize_t first, Product whole
) noexcept nogil:
    """Take the left matrix from the atoms, from atom `first` on, one panel at a time."""
    cdef vec entries[PANEL_VECTORS * PANEL_DEPTH]
    cdef Product panel
    cdef Py_ssize_t v, start, top = 0
    whole.left = <real*>entries
    while top < whole.height:
        start = 0
        while start < d.m:
            panel = panel_at(&whole, top, start)
            panel.left, panel.left_stride = <real*>entries, panel.height
            for v in range(panel.height // LANES):
                transpose_atoms(
                    d, first + top + v * LANES, start, panel.depth, <real*>(entries + v),
                    panel.height,
                )
            multiply_panel(panel)
            start += PANEL_DEPTH
        top += panel.height


cdef inline bint prefers_blas(const Dictionary* d) noexcept nogil:
    """Where our vectors are narrow, BLAS may have wider ones, or a matrix unit."""
    return LANES * sizeof(real) < 32 and d.m * d.p * sizeof(real) > BYTES_IN_CACHE


cdef inline void multiply_stored(const Dictionary* d, Product p) noexcept nogil:
    """Compute a product whose left matrix is stored. One step of the right matrix must be 1."""
    if not prefers_blas(d):
        multiply_matrices(p)
    elif p.right_down == 1:
        gemm(b"NN", p.height, p.width, p.depth, 1, p.left, p.left_stride, p.right, p.right_across,
             0, p.out, p.out_stride)
    else:
        gemm(b"NT", p.height, p.width, p.depth, 1, p.left, p.left_stride, p.right, p.right_down, 0,
             p.out, p.out_stride)


cdef inline void correlate_atoms(
    const Dictionary* d, Py_ssize_t first, Py_ssize_t last, const real* signals, Py_ssize_t count,
    real* out,
) noexcept nogil:
    """out = D[:, first:last].T @ signals, where `first` is a multiple of LANES."""
    cdef Product product = Product(
        out, d.padded, NULL, d.row_stride, signals, 1, d.m, whole_vectors(last - first), count, d.m,
        False,
    )
    if d.rows != NULL:
        product.left = d.rows + first
        multiply_stored(d, product)
    elif prefers_blas(d):  # then every scale is 1
        gemm(b"TN", last - first, count, d.m, 1, d.atoms + first * d.m, d.m, signals, d.m, 0, out,
             d.padded)
    else:
        multiply_transposing(d, first, product)


cdef inline void correlate(
    const Dictionary* d, const real* signals, Py_ssize_t count, real* out
) noexcept nogil:
    """out = D.T @ signals"""
    cdef Combinations products
    cdef Py_ssize_t i
    if count >= FEW_SIGNALS or d.rows == NULL:
        correlate_atoms(d, 0, d.p, signals, count, out)
        return
    products.columns, products.count, products.bases[0] = d.row_pointers, d.m, NULL
    products.first_scale, products.is_backward = 1, False
    for i in range(count):
        products.weights[0], products.outs[0] = signals + i * d.m, out + i * d.padded
        combine(&products, d.padded, 1)


cdef inline double sparse_energy(
    const Dictionary* d, const real* observed, Py_ssize_t atom
) noexcept nogil:
    """Return the energy of a sparse atom on the observed entries."""
    cdef Py_ssize_t entry
    cdef double value, energy = 0
    for entry in range(d.atom_starts[atom], d.atom_starts[atom + 1]):
        if observed == NULL or observed[d.atom_rows[entry]] != 0:
            value = d.scales[atom] * d.atoms[entry]
            energy += value * value
    return energy


cdef inline void observed_energies(
    const Dictionary* d, const real* masks, Py_ssize_t count, real* out
) noexcept nogil:
    """For each mask, write the energy of each atom on the observed entries."""
    cdef Py_ssize_t i, j
    if not is_sparse(d):
        multiply_stored(
            d,
            Product(
                out, d.padded, d.squared_rows, d.padded, masks, 1, d.m, d.padded, count, d.m, False
            ),
        )
        return
    for i in range(count):
        for j in range(d.padded):
            out[i * d.padded + j] = sparse_energy(d, masks + i * d.m, j) if j < d.p else 0


# Atoms.

cdef inline const real* atom_entries(const Dictionary* d, Py_ssize_t atom) noexcept nogil:
    """Return the stored entries of an atom. They must still be multiplied by its scale."""
    return d.atoms + (d.atom_starts[atom] if is_sparse(d) else atom * d.m)


cdef inline Py_ssize_t entry_count(const Dictionary* d, Py_ssize_t atom) noexcept nogil:
    return d.atom_starts[atom + 1] - d.atom_starts[atom] if is_sparse(d) else d.m


cdef inline const Kronecker* separable_atoms(const Dictionary* d) noexcept nogil:
    """Return the atoms, each multiplied by its factor scale."""
    return &d.separable.forms[<int>ATOMS]


cdef inline double remaining_scale(const Dictionary* d, Py_ssize_t atom) noexcept nogil:
    """Return the factor from a column of `separable_atoms` to the scaled atom."""
    return d.scales[atom] / d.separable.factor_scales[atom]


cdef inline void add_packed_atom(
    const Dictionary* d, Py_ssize_t atom, double weight, double* vector
) noexcept nogil:
    """vector += weight * the scaled atom, for a dictionary that is not dense"""
    cdef Py_ssize_t entry
    if d.separable != NULL:
        add_column(separable_atoms(d), atom, weight * remaining_scale(d, atom), vector)
        return
    weight *= d.scales[atom]
    for entry in range(d.atom_starts[atom], d.atom_starts[atom + 1]):
        vector[d.atom_rows[entry]] += weight * d.atoms[entry]


cdef inline double dot_sparse_atom(
    const Dictionary* d, Py_ssize_t atom, const double* vector
) noexcept nogil:
    """Return the product of a vector with the atom, without its scale."""
    cdef Py_ssize_t entry
    cdef double total = 0
    for entry in range(d.atom_starts[atom], d.atom_starts[atom + 1]):
        total += d.atoms[entry] * vector[d.atom_rows[entry]]
    return total


cdef inline Py_ssize_t only_entry(
    const Dictionary* d, Py_ssize_t atom, const real* observed
) noexcept nogil:
    """Return the row of an atom's only observed non-zero entry, or -1 if it has several or none."""
    cdef const real* entries = NULL
    cdef Column column
    cdef Py_ssize_t i, r, row = -1
    cdef bint is_zero
    if d.separable == NULL:
        entries = atom_entries(d, atom)
    else:
        find_column(separable_atoms(d), atom, &column)
    for i in range(entry_count(d, atom)):
        r = d.atom_rows[d.atom_starts[atom] + i] if is_sparse(d) else i
        is_zero = is_zero_at(separable_atoms(d), &column, i) if entries == NULL else entries[i] == 0
        if not is_zero and (observed == NULL or observed[r] != 0):
            if row >= 0:
                return -1
            row = r
    return row


# Columns of the Gram matrix. With a mask, they are those of the observed rows of D.

cdef struct GramScratch:
    Combination terms  # has room for two sets of m + padded weights
    real* residual  # m entries
    real* zeros  # padded
    double* sums  # for `add_row`, if D is sparse
    SeparableScratch separable


cdef inline void init_gram_scratch(
    GramScratch* scratch, const Dictionary* d, Arena* arena
) noexcept nogil:
    scratch.terms.columns = <const real**>allocate(arena, d.m + d.padded, sizeof(real*))
    scratch.terms.weights = <real*>allocate(arena, 2 * (d.m + d.padded), sizeof(real))
    scratch.residual = <real*>allocate(arena, d.m, sizeof(real))
    scratch.zeros = <real*>allocate_zeros(arena, d.padded, sizeof(real))
    if is_sparse(d):
        scratch.sums = <double*>allocate_zeros(arena, d.padded, sizeof(double))
    if d.separable != NULL:
        init_separable_scratch(&scratch.separable, d.separable, arena)


cdef inline const real* copied_column(const Dictionary* d, Py_ssize_t atom) noexcept nogil:
    cdef real* column = d.copied_columns[atom]
    cdef Py_ssize_t i
    if column == NULL:
        column = d.copied_columns[atom] = d.copied_columns[d.p]
        d.copied_columns[d.p] += d.padded
        for i in range(d.p):
            column[i] = d.given_gram[atom * d.p + i] * d.scales[i] * d.scales[atom]
        for i in range(d.p, d.padded):
            column[i] = 0
    return column


cdef inline const real* stored_column(const Dictionary* d, Py_ssize_t atom) noexcept nogil:
    """Return G[:, atom], or NULL if the Gram matrix is not stored."""
    if d.copied_columns != NULL:
        return copied_column(d, atom)
    return NULL if d.gram == NULL else d.gram + atom * d.padded


cdef inline Py_ssize_t terms_per_column(const Dictionary* d) noexcept nogil:
    """Return how many dense rows of D must be combined to get a column of G."""
    return d.m if d.gram == NULL and is_dense(d) else 0


cdef inline const real* sparse_gram_column(
    const Dictionary* d, const real* observed, double* sums, Py_ssize_t atom, real* out
) noexcept nogil:
    cdef Py_ssize_t entry
    for entry in range(d.atom_starts[atom], d.atom_starts[atom + 1]):
        if observed == NULL or observed[d.atom_rows[entry]] != 0:
            add_row(d, d.atom_rows[entry], d.scales[atom] * d.atoms[entry], sums)
    take_sums(d, sums, out)
    return out


cdef inline const real* column_base(
    const Dictionary* d, const real* observed, GramScratch* scratch, Py_ssize_t atom, real* spare
) noexcept nogil:
    """Return G[:, atom], or NULL if `list_column_terms` gives it. It may be put in `spare`."""
    if d.gram == NULL and is_sparse(d):
        return sparse_gram_column(d, observed, scratch.sums, atom, spare)
    return stored_column(d, atom)


cdef inline Py_ssize_t list_rows(
    const Dictionary* d, const real* observed, const real* vector, double scale,
    const real** rows, real* weights,
) noexcept nogil:
    """Write scale * D.T @ vector as a combination of the observed rows, and return their number."""
    cdef Py_ssize_t i, count = 0
    for i in range(d.m):
        rows[count], weights[count] = d.row_pointers[i], scale * vector[i]
        count += observed == NULL or observed[i] != 0
    return count


cdef inline Py_ssize_t list_column_terms(
    const Dictionary* d, const real* observed, Py_ssize_t atom, const real** rows, real* weights
) noexcept nogil:
    """Write G[:, atom] as a combination of rows, if it has no base. Return their number."""
    if terms_per_column(d) == 0:
        return 0
    return list_rows(d, observed, atom_entries(d, atom), d.scales[atom], rows, weights)


cdef inline const real* gram_column(
    const Dictionary* d, const real* observed, GramScratch* scratch, Py_ssize_t atom, real* spare
) noexcept nogil:
    """Return G[:, atom]. If it is not stored, it is computed in `spare`."""
    cdef Combination* terms = &scratch.terms
    cdef int32_t index = <int32_t>atom
    if d.gram != NULL:
        return stored_column(d, atom)
    if d.separable != NULL:
        scratch.separable.weights[0] = 1
        combine_gram_columns(d.separable, observed, &index, 1, &scratch.separable, spare)
        return spare
    if is_sparse(d):
        return sparse_gram_column(d, observed, scratch.sums, atom, spare)
    terms.count = list_column_terms(d, observed, atom, terms.columns, terms.weights)
    subtract(spare, scratch.zeros, terms, 0, d.padded, -1)
    return spare


cdef inline void gram_entries(
    const Dictionary* d, GramScratch* scratch, Py_ssize_t atom, const int32_t* others,
    Py_ssize_t count, real* spare, real* out,
) noexcept nogil:
    """out = G[others, atom]. For sparse atoms, this takes no pass over a whole column."""
    cdef const real* column
    cdef Py_ssize_t i, entry, row
    if d.gram != NULL or not is_sparse(d):
        column = gram_column(d, NULL, scratch, atom, spare)
        for i in range(count):
            out[i] = column[others[i]]
        return
    for entry in range(d.atom_starts[atom], d.atom_starts[atom + 1]):
        add_row(d, d.atom_rows[entry], d.scales[atom] * d.atoms[entry], scratch.sums)
    for i in range(count):
        out[i] = scratch.sums[others[i]]
    for entry in range(d.atom_starts[atom], d.atom_starts[atom + 1]):
        row = d.atom_rows[entry]
        for i in range(d.sparse_rows.starts[row], d.sparse_rows.starts[row + 1]):
            scratch.sums[d.sparse_rows.rows[i]] = 0


cdef inline void correlate_residual(
    const Dictionary* d, const real* observed, GramScratch* scratch, const real* signal,
    const real* correlations, const int32_t* atoms, const double* values, Py_ssize_t count,
    real* out,
) noexcept nogil:
    """out = D.T @ (signal - D[:, atoms] @ values), where `correlations` is D.T @ signal."""
    cdef Combination* terms = &scratch.terms
    cdef Py_ssize_t i, entry
    terms.count = count
    if d.gram != NULL:
        for i in range(count):
            terms.columns[i], terms.weights[i] = stored_column(d, atoms[i]), values[i]
        subtract(out, correlations, terms, 0, d.padded, 1)
        return
    if d.separable != NULL:
        for i in range(count):
            scratch.separable.weights[i] = -values[i]
        combine_gram_columns(d.separable, observed, atoms, count, &scratch.separable, out)
        axpy(out, 1, correlations, d.padded)
        return
    if is_sparse(d):
        memcpy(scratch.residual, signal, d.m * sizeof(real))
        for i in range(count):
            for entry in range(d.atom_starts[atoms[i]], d.atom_starts[atoms[i] + 1]):
                scratch.residual[d.atom_rows[entry]] -= (
                    values[i] * (d.scales[atoms[i]] * d.atoms[entry])
                )
        correlate_by_rows(d, observed, scratch.residual, scratch.sums, out)
        return
    for i in range(count):
        terms.columns[i] = atom_entries(d, atoms[i])
        terms.weights[i] = values[i] * d.scales[atoms[i]]
    subtract(scratch.residual, signal, terms, 0, d.m, 1)
    terms.count = list_rows(d, observed, scratch.residual, 1, terms.columns, terms.weights)
    subtract(out, scratch.zeros, terms, 0, d.padded, -1)
