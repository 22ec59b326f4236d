# One sweep of block coordinate descent on the model of sweeps.pxd, for the l2 norms of groups.
#
# If W has one column, a group is a range of its entries. Otherwise a group is a row. If the Hessian
# is not stored, the sweep takes a tile of a few groups at a time. It computes the tile's gradient,
# updates its groups with the tile's own small Hessian, and then updates the slopes.

from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from proximal_constants cimport GROUP_PASSES

from ..common.blas cimport gemm
from ..common.scheduler cimport Worker, should_stop, task_count
from ..common.vectors cimport axpy, dot, multiply
from .design cimport Design
from .sweeps cimport Model, Visit, add_column, column_dot, column_work, shrunk, unit_at


cdef struct GroupNorms:  # see interface.py
    const int64_t* starts
    Py_ssize_t count
    Py_ssize_t first_free
    Py_ssize_t end_free
    double weight
    double l1
    bint positive


cdef struct Tile:
    # The groups from `first` to `last`. The arrays begin at the first of their rows.
    Py_ssize_t first
    Py_ssize_t last
    const double* hessian
    Py_ssize_t stride  # of the Hessian
    double* w
    Py_ssize_t w_stride
    Py_ssize_t width
    double* gradient  # this and `steps` have the tile's own number of rows
    double* steps
    double* scratch  # for two vectors as long as a group


cdef inline void fit_length(
    const GroupNorms* norms, const double* hessian, Py_ssize_t stride, const double* target,
    double* v, Py_ssize_t n,
) noexcept nogil:
    """Multiply v by the best factor that is not negative."""
    cdef double curvature = 0, slope = dot(target, v, n) - norms.weight * sqrt(dot(v, v, n))
    cdef Py_ssize_t i
    for i in range(n):
        slope -= norms.l1 * fabs(v[i])
        curvature += v[i] * dot(hessian + i * stride, v, n)
    multiply(v, v, slope / curvature if slope > 0 and curvature > 0 else 0, n)


cdef inline void solve_group(
    const GroupNorms* norms, const double* hessian, Py_ssize_t stride, const double* target,
    double* v, Py_ssize_t n,
) noexcept nogil:
    """Lower v' H v / 2 - target' v + penalty(v), in place.

    The norm is at most (|v|^2 / r + r) / 2, with equality at the current norm r. A pass of
    coordinate descent on that bound improves the direction, and `fit_length` the length.
    """
    cdef double pull, ridge, energy = 0
    cdef Py_ssize_t i, _pass
    for i in range(n):
        energy += shrunk(target[i], norms.l1, norms.positive) ** 2
    if energy <= norms.weight * norms.weight:
        memset(v, 0, n * sizeof(double))
        return
    fit_length(norms, hessian, stride, target, v, n)
    if dot(v, v, n) == 0:  # start along the steepest direction
        for i in range(n):
            v[i] = shrunk(target[i], norms.l1, norms.positive) / sqrt(energy)
        fit_length(norms, hessian, stride, target, v, n)
    for _pass in range(GROUP_PASSES):
        energy = dot(v, v, n)
        if energy == 0:
            return
        ridge = norms.weight / sqrt(energy)
        for i in range(n):
            v[i] = 0
            pull = target[i] - dot(hessian + i * stride, v, n)
            v[i] = shrunk(pull, norms.l1, norms.positive) / (hessian[i * stride + i] + ridge)
        fit_length(norms, hessian, stride, target, v, n)


cdef inline void solve_row(
    const GroupNorms* norms, double curvature, const double* target, double* v, Py_ssize_t n,
    bint is_free,
) noexcept nogil:
    """The Hessian of a row is a multiple of the identity, so the minimum has a closed form."""
    cdef double factor = 1, length
    cdef Py_ssize_t i
    for i in range(n):
        v[i] = target[i] if is_free else shrunk(target[i], norms.l1, norms.positive)
    if not is_free:
        length = sqrt(dot(v, v, n))
        factor = 1 - norms.weight / length if length > norms.weight else 0
    multiply(v, v, factor / curvature if curvature > 0 else 0, n)


cdef inline bint is_zero(const Tile* tile, Py_ssize_t top, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t i, c
    for c in range(tile.width):
        for i in range(top, top + rows):
            if tile.w[c * tile.w_stride + i] != 0:
                return False
    return True


cdef inline double sweep_tile(
    const GroupNorms* norms, const Tile* tile, Visit visit, Worker* worker
) noexcept nogil:
    """Return the largest squared step of an entry, in the norm of the Hessian."""
    cdef Py_ssize_t turn, g, i, c, top, n, width = tile.width, stride = tile.stride
    cdef Py_ssize_t rows = norms.starts[tile.last] - norms.starts[tile.first]
    cdef const double* block
    cdef double* v = tile.scratch
    cdef double* target
    cdef double step, largest = 0
    for turn in range(tile.last - tile.first):
        g = tile.first + unit_at(visit, turn)
        top, n = norms.starts[g] - norms.starts[tile.first], norms.starts[g + 1] - norms.starts[g]
        if visit.skips_zeros and is_zero(tile, top, n):
            continue
        block, target = tile.hessian + top * stride + top, v + n * width
        for c in range(width):
            memcpy(v + c * n, tile.w + c * tile.w_stride + top, n * sizeof(double))
            for i in range(n):
                target[c * n + i] = (
                    dot(block + i * stride, v + c * n, n) - tile.gradient[c * rows + top + i]
                )
        if n == 1:
            solve_row(norms, block[0], target, v, width, norms.first_free <= g < norms.end_free)
        else:
            solve_group(norms, block, stride, target, v, n)
        for c in range(width):
            for i in range(top, top + n):
                step = v[c * n + i - top] - tile.w[c * tile.w_stride + i]
                if step != 0:
                    tile.w[c * tile.w_stride + i] = v[c * n + i - top]
                    tile.steps[c * rows + i] = step
                    largest = max(largest, tile.hessian[i * stride + i] * step * step)
                    axpy(tile.gradient + c * rows, step, tile.hessian + i * stride, rows)
        if should_stop(worker, n * width * rows):
            break
    return largest


cdef inline double sweep_tiles(
    const Model* model, const GroupNorms* norms, Tile tile, Py_ssize_t per_tile, double* slopes,
    double* packed, Visit visit, Worker* worker,
) noexcept nogil:
    """`tile` points to all the tiles' Hessians and to all of W. `packed` is scratch memory for the
    columns of a tile, or NULL if they are used one by one."""
    cdef const Design* d = &model.design
    cdef const double* hessians = tile.hessian
    cdef const int64_t* columns
    cdef double* w = tile.w
    cdef double moved, largest = 0
    cdef Py_ssize_t turn, i, c, top, rows, m = d.m, width = tile.width
    for turn in range(task_count(norms.count, per_tile)):
        tile.first = per_tile * unit_at(visit, turn)
        tile.last = min(tile.first + per_tile, norms.count)
        top = norms.starts[tile.first]
        rows, columns = norms.starts[tile.last] - top, model.columns + top
        tile.hessian, tile.w = hessians + top * tile.stride, w + top
        if visit.skips_zeros and is_zero(&tile, 0, rows):
            continue
        if packed != NULL:
            for i in range(rows):
                memcpy(packed + i * m, d.dense + columns[i] * m, m * sizeof(double))
            gemm(b"TN", rows, width, m, 1, packed, m, slopes, m, 0, tile.gradient, rows)
        for c in range(width if packed == NULL else 0):
            for i in range(rows):
                tile.gradient[c * rows + i] = column_dot(d, columns[i], slopes + c * m)
        memset(tile.steps, 0, rows * width * sizeof(double))
        moved = sweep_tile(norms, &tile, Visit(NULL, visit.skips_zeros), worker)
        largest = max(largest, moved)
        if packed != NULL and moved > 0:
            gemm(b"NN", m, width, rows, 1, packed, m, tile.steps, rows, 1, slopes, m)
        for c in range(width if packed == NULL else 0):
            for i in range(rows):
                if tile.steps[c * rows + i] != 0:
                    add_column(
                        slopes + c * m, tile.steps[c * rows + i], d, columns[i], model.curvatures
                    )
        if should_stop(worker, 2 * rows * width * column_work(d, columns[0])):
            break
    return largest


cdef inline void fill_tile_hessians(
    const Model* model, const GroupNorms* norms, Py_ssize_t per_tile, double* hessians,
    Py_ssize_t stride, double* zeros, Worker* worker,
) noexcept nogil:
    """Column j of `hessians` receives the products of column j with the columns of its tile."""
    cdef const Design* d = &model.design
    cdef Py_ssize_t i, j, entry, top, end, first = 0
    while first < norms.count:
        top, end = norms.starts[first], norms.starts[min(first + per_tile, norms.count)]
        first += per_tile
        for j in range(top, end):
            add_column(zeros, 1, d, model.columns[j], model.curvatures)
            for i in range(top, j + 1):
                hessians[j * stride + i - top] = column_dot(d, model.columns[i], zeros)
                hessians[i * stride + j - top] = hessians[j * stride + i - top]
            if d.sparse.starts == NULL:
                memset(zeros, 0, d.m * sizeof(double))
            else:
                for entry in range(
                    d.sparse.starts[model.columns[j]], d.sparse.starts[model.columns[j] + 1]
                ):
                    zeros[d.sparse.rows[entry]] = 0
            if should_stop(worker, (j - top + 2) * column_work(d, model.columns[j])):
                return
