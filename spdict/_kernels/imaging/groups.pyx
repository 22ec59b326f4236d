"""One pass of linear filtering on groups of similar patches.

Problem: the k columns of Z are noisy patches of n entries, and those of X are the same patches of a
guide. The mean patch is removed from both. If the guide were the clean image, and the noise in Z
had the standard deviation t, these would be the linear filters of least expected error:

    a mix of the patches:  Z F,  with F = I - r (X^T X + r I)^-1  and  r = n t^2;
    a mix of the entries:  F Z,  with F = I - r (X X^T + r I)^-1  and  r = k t^2.

Method: the filtered patches go to the next guide. The next noisy image moves towards them only so
far that `target` of the original noise is left. t is 1 minus the root mean square of what earlier
passes removed from the group. Each patch is weighted by the inverse of the noise variance that its
filter lets through.
Invariant: the padding of every matrix is zero.
References: Herbreteau and Kervrann's NL-Ridge and LIChI for the first filter and the passes, and
Lebrun, Buades and Morel's NL-Bayes for the second filter.
"""

cimport numpy as cnp
from imaging_constants cimport LEAST_NOISE_STEP, LEAST_RIDGE_ROUNDINGS
from libc.math cimport sqrt
from libc.string cimport memset

from ..common.arrays cimport data_of, reals
from ..common.memory cimport Arena, allocate_zeros, release
from ..common.simd cimport EPSILON, LANES, lane_sum, load, real, splat, store, vec, whole_vectors
from ..common.vectors cimport transpose_tile
from .small_matrices cimport PANEL, SPARE_COLUMNS, Factor, invert, multiply, with_lane

cnp.import_array()


cdef struct Group:
    const cnp.npy_intp* corners
    const cnp.npy_intp* runs
    Py_ssize_t run_count
    Py_ssize_t run_length
    Py_ssize_t k
    Py_ssize_t n
    Py_ssize_t stride  # of a patch: n in whole vectors
    bint mixes_patches
    real* is_entry  # 1 for the entries of a patch, and 0 for its padding
    real* is_in_run  # the same for a run
    real* taper  # the weight of each entry, with each run padded to whole vectors
    double* ones
    real* patches  # X, and later Z
    real* mean
    real* transposed
    real* filter
    real* filtered
    real* weights
    real* rows
    const real** pointers


cdef inline real* zeros(Arena* arena, Py_ssize_t count) noexcept:
    return <real*>allocate_zeros(arena, count, sizeof(real))


cdef int init_group(Group* g, const real* taper, Arena* arena) except -1:
    cdef Py_ssize_t i, run_stride = whole_vectors(g.run_length)
    cdef Py_ssize_t side = max(g.stride, whole_vectors(g.k)) + SPARE_COLUMNS
    g.is_entry, g.is_in_run = zeros(arena, g.stride), zeros(arena, run_stride)
    g.taper, g.mean = zeros(arena, g.run_count * run_stride), zeros(arena, g.stride + LANES)
    g.patches, g.transposed = zeros(arena, side * side), zeros(arena, side * side)
    g.filter, g.filtered = zeros(arena, side * side), zeros(arena, side * side)
    g.weights, g.rows = zeros(arena, side), zeros(arena, side * PANEL)
    g.ones = <double*>allocate_zeros(arena, LANES, sizeof(double))
    g.pointers = <const real**>allocate_zeros(arena, side, sizeof(real*))
    if arena.refused:
        raise MemoryError("spdict could not allocate a group of patches")
    for i in range(g.n):
        g.is_entry[i] = g.is_in_run[i % g.run_length] = 1
        g.taper[i // g.run_length * run_stride + i % g.run_length] = taper[i]
    for i in range(LANES):
        g.ones[i] = 1
    return 0


cdef void gather_centred(const Group* g, const real* image) noexcept nogil:
    """Copy the patches of the group, and subtract the mean patch."""
    cdef Py_ssize_t i, j, run, k = g.k, stride = g.stride, length = g.run_length
    cdef real* out
    cdef const real* patch
    cdef vec mean, is_entry
    for j in range(k):  # a vector that overruns its run is overwritten by the next run
        patch, out = image + g.corners[j], g.patches + j * stride
        for run in range(g.run_count):
            i = 0
            while i < length:
                store(out + i, load(patch + g.runs[run] + i))
                i += LANES
            out += length
    memset(g.patches + k * stride, 0, LANES * sizeof(real))
    for i in range(stride // LANES):
        out, mean, is_entry = g.patches + i * LANES, splat(0), load(g.is_entry + i * LANES)
        for j in range(k):
            mean = mean + load(out + j * stride)
        mean = mean * splat(<real>1 / k)
        store(g.mean + i * LANES, mean)
        for j in range(k):
            store(out + j * stride, (load(out + j * stride) - mean) * is_entry)


cdef real root_mean_square(const Group* g, const real* image) noexcept nogil:
    cdef Py_ssize_t i, j, run
    cdef vec values, of_patch, of_part, total = splat(0)
    for i in range(whole_vectors(g.run_length) // LANES):
        of_part = splat(0)
        for j in range(g.k):
            of_patch = splat(0)
            for run in range(g.run_count):
                values = load(image + g.corners[j] + g.runs[run] + i * LANES)
                of_patch = of_patch + values * values
            of_part = of_part + of_patch
        total = total + of_part * load(g.is_in_run + i * LANES)
    return sqrt(lane_sum(total) / (g.k * g.n))


cdef void set_gram_matrix(const Group* g) noexcept nogil:
    """Write X^T X or X X^T to `filter`."""
    cdef Py_ssize_t i, j, k_stride = whole_vectors(g.k)
    cdef Factor patches = Factor(g.patches, g.stride, g.k)
    cdef Factor transposed = Factor(g.transposed, k_stride, g.n)
    for j in range(k_stride // LANES):
        for i in range(g.stride // LANES):
            transpose_tile(
                g.transposed + (i * k_stride + j) * LANES, k_stride,
                g.patches + (j * g.stride + i) * LANES, g.stride, g.ones,
            )
    if g.mixes_patches:
        multiply(g.filter, transposed, patches, False, g.pointers)
    else:
        multiply(g.filter, patches, transposed, False, g.pointers)


cdef bint set_filter(const Group* g, real variance) noexcept nogil:
    """Turn the Gram matrix into F, and set the weights. Fail if rounding hides the noise."""
    cdef Py_ssize_t i, j, size = g.k if g.mixes_patches else g.n, stride = whole_vectors(size)
    cdef real ridge, least = 0, total = 0, samples = g.n if g.mixes_patches else g.k
    cdef real* part
    cdef vec values, squares
    for j in range(size):
        least += <real>(LEAST_RIDGE_ROUNDINGS * EPSILON) * g.filter[j * stride + j]
    if least > samples:
        return False
    ridge = max(samples * variance, least)
    for j in range(size):
        g.filter[j * stride + j] += ridge
    invert(g.filter, size, g.rows, g.pointers)
    for j in range(size):
        squares = splat(0)
        for i in range(stride // LANES):
            part = g.filter + j * stride + i * LANES
            values = with_lane(splat(0), j - i * LANES, 1) - splat(ridge) * load(part)
            store(part, values)
            squares = squares + values * values
        g.weights[j] = lane_sum(squares)
        total += g.weights[j]
    for j in range(g.k):  # the mean patch lets through a variance of 1 / k
        g.weights[j] = 1 / ((g.weights[j] if g.mixes_patches else total / size) + <real>1 / g.k)
    return True


cdef void apply_filter(const Group* g) noexcept nogil:
    cdef Factor patches = Factor(g.patches, g.stride, g.k)
    if g.mixes_patches:
        multiply(g.filtered, patches, Factor(g.filter, whole_vectors(g.k), g.k), False, g.pointers)
    else:
        multiply(g.filtered, Factor(g.filter, g.stride, g.n), patches, False, g.pointers)


cdef inline void add(real* target, vec values) noexcept nogil:
    store(target, load(target) + values)


cdef void aggregate(const Group* g, real* sums, Py_ssize_t size, real kept) noexcept nogil:
    """Add the group to the three images of `sums`. The second keeps a fraction of the noise."""
    cdef Py_ssize_t i, j, run, entry, length = g.run_length, run_stride = whole_vectors(length)
    cdef real* target
    cdef vec weights, estimate, noise
    for j in range(g.k):
        for run in range(g.run_count):
            for i in range(run_stride // LANES):
                entry = run * length + i * LANES
                target = sums + g.corners[j] + g.runs[run] + i * LANES
                weights = splat(g.weights[j]) * load(g.taper + run * run_stride + i * LANES)
                estimate = load(g.filtered + j * g.stride + entry)
                noise = load(g.patches + j * g.stride + entry) - estimate
                estimate = estimate + load(g.mean + entry)
                add(target, weights * estimate)
                add(target + size, weights * (estimate + splat(kept) * noise))
                add(target + 2 * size, weights)


def filter_groups(cnp.ndarray images, cnp.ndarray sums, cnp.ndarray members, cnp.ndarray runs,
                  cnp.ndarray taper, bint mixes_patches, double ridge, double target):
    cdef const real* guide = reals(images)
    cdef real* totals = reals(sums)
    cdef const cnp.npy_intp* corners = <cnp.npy_intp*>data_of(members, cnp.NPY_INTP)
    cdef Py_ssize_t group, size = images.shape[0]
    cdef real noise
    cdef Arena arena = Arena(NULL, 0, NULL, 0)
    cdef Group g
    g.runs = <cnp.npy_intp*>data_of(runs, cnp.NPY_INTP)
    g.run_length, g.run_count, g.k = taper.shape[0], taper.shape[1], members.shape[0]
    g.n, g.mixes_patches = g.run_length * g.run_count, mixes_patches
    g.stride = whole_vectors(g.n)
    try:
        init_group(&g, reals(taper), &arena)
        with nogil:
            for group in range(members.shape[1]):
                g.corners = corners + group * g.k
                noise = max(1 - root_mean_square(&g, guide + 2 * size), target + LEAST_NOISE_STEP)
                gather_centred(&g, guide)
                set_gram_matrix(&g)
                if set_filter(&g, ridge * noise * noise):
                    gather_centred(&g, guide + size)
                    apply_filter(&g)
                    aggregate(&g, totals, size, target / noise)
    finally:
        release(&arena)
