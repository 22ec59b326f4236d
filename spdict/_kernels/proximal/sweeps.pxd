# One sweep of coordinate descent on a quadratic model plus a separable penalty.
#
# The model's Hessian is H = X' diag(curvatures) X, on some of the columns of X. A sweep minimises
# over each coefficient in turn, and keeps a state that gives the model's gradient. If H is stored,
# the state is that gradient. Otherwise it is the vector of slopes u, and the gradient is X' u.

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memset

from ..common.arrays cimport data_of, reals
from ..common.scheduler cimport Worker, should_stop
from ..common.simd cimport LANES, lane_sum, load, splat, store, vec
from ..common.vectors cimport axpy, dot, mixed_dot, stored
from .design cimport Design, set_matrix, sparse_dot


cdef struct Model:  # see interface.py
    Design design
    const int64_t* columns
    Py_ssize_t size
    const double* curvatures
    const double* diagonal
    const double* gram
    Py_ssize_t stride


cdef struct Visit:
    # How a sweep goes through its units
    const int64_t* order  # NULL for their own order
    bint skips_zeros


cdef inline Py_ssize_t unit_at(Visit visit, Py_ssize_t turn) noexcept nogil:
    return turn if visit.order == NULL else visit.order[turn]


cdef inline int set_up_model(Model* model, spec) except -1:
    memset(model, 0, sizeof(Model))
    set_matrix(&model.design, spec.design)
    model.design.m, model.size = spec.rows, len(spec.columns)
    model.columns = <int64_t*>data_of(spec.columns, cnp.NPY_INT64)
    model.curvatures, model.diagonal = reals(spec.curvatures), reals(spec.diagonal)
    if spec.gram is not None:
        model.gram, model.stride = reals(spec.gram), len(spec.gram)
    return 0


cdef inline double column_dot(const Design* d, Py_ssize_t j, const double* u) noexcept nogil:
    if d.dense != NULL:
        return dot(d.dense + j * d.m, u, d.m)
    if d.single != NULL:
        return mixed_dot(d.single + j * d.m, u, d.m)
    return sparse_dot(&d.sparse, j, u)


cdef inline void add_dense(
    double* u, double step, const stored* x, const double* weights, Py_ssize_t m
) noexcept nogil:
    cdef Py_ssize_t i
    if weights == NULL:
        for i in range(m):
            u[i] += step * x[i]
    else:
        for i in range(m):
            u[i] += step * x[i] * weights[i]


cdef inline void add_column(
    double* u, double step, const Design* d, Py_ssize_t j, const double* weights
) noexcept nogil:
    """u += step * weights * X[:, j], where NULL stands for weights of 1."""
    cdef Py_ssize_t entry, row
    if d.dense != NULL:
        add_dense(u, step, d.dense + j * d.m, weights, d.m)
    elif d.single != NULL:
        add_dense(u, step, d.single + j * d.m, weights, d.m)
    else:
        for entry in range(d.sparse.starts[j], d.sparse.starts[j + 1]):
            row = d.sparse.rows[entry]
            u[row] += step * d.sparse.values[entry] * (1 if weights == NULL else weights[row])


cdef inline double add_then_dot(
    double* u, double step, const double* x, const double* following, Py_ssize_t m
) noexcept nogil:
    """u += step * x, and return following @ u. One loop keeps the memory busy all the time."""
    cdef vec sums[2]
    cdef vec updated
    cdef Py_ssize_t i = 0
    cdef int v
    sums[0], sums[1] = splat(0), splat(0)
    while m - i >= 2 * LANES:
        for v in range(2):
            updated = load(u + i) + splat(step) * load(x + i)
            store(u + i, updated)
            sums[v] = sums[v] + updated * load(following + i)
            i += LANES
    axpy(u + i, step, x + i, m - i)
    return lane_sum(sums[0] + sums[1]) + dot(following + i, u + i, m - i)


cdef inline double column_work(const Design* d, Py_ssize_t j) noexcept nogil:
    return d.m if d.sparse.starts == NULL else 4 * (d.sparse.starts[j + 1] - d.sparse.starts[j])


cdef inline double shrunk(double target, double threshold, bint positive) noexcept nogil:
    if target > threshold:
        return target - threshold
    return target + threshold if target < -threshold and not positive else 0


cdef inline double sweep_coordinates(
    const Model* model, const double* l1, const double* l2, const cnp.npy_bool* positive, double* w,
    double* state, Visit visit, Worker* worker,
) noexcept nogil:
    """Return the largest squared step, in the norm of the Hessian."""
    cdef const Design* design = &model.design
    cdef double gradient = 0, target, new, step, curvature, largest = 0
    cdef Py_ssize_t turn, later, j, following = -1
    for turn in range(model.size):
        j = unit_at(visit, turn)
        curvature = model.diagonal[j] + l2[j]
        if visit.skips_zeros and w[j] == 0:
            continue
        if model.gram != NULL:
            gradient = state[j]
        elif j != following:  # otherwise the last update has computed it
            gradient = column_dot(design, model.columns[j], state)
        target = model.diagonal[j] * w[j] - gradient
        new = shrunk(target, l1[j], positive[j]) / curvature if curvature > 0 else 0
        step, w[j] = new - w[j], new
        largest = max(largest, curvature * step * step)
        if model.gram == NULL:
            if step != 0 and design.dense != NULL and model.curvatures == NULL:
                following = j
                for later in range(turn + 1, model.size):
                    following = unit_at(visit, later)
                    if not visit.skips_zeros or w[following] != 0:
                        break
                gradient = add_then_dot(
                    state, step, design.dense + model.columns[j] * design.m,
                    design.dense + model.columns[following] * design.m, design.m,
                )
            elif step != 0:
                add_column(state, step, design, model.columns[j], model.curvatures)
            if should_stop(worker, 2 * column_work(design, model.columns[j])):
                break
        elif step != 0:
            axpy(state, step, model.gram + j * model.stride, model.size)
    return largest
