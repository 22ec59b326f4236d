# The penalties, each on one vector, in double precision.
# A solver sees only the three methods of a Penalty: prox, value and conjugate. To add a penalty,
# add a PenaltyKind, write its methods, and enter them in `set_methods`.

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from proximal_constants cimport (
    BALL, DUAL_SCALE_TOLERANCE, ENTRIES_BETWEEN_POLLS, GRAPH, GROUP_L2, GROUP_LINF, L0,
    MAX_NEWTON_STEPS, MAX_SUM_ROUNDS, RANK, ROW_COLUMN, SUM_TOLERANCE, TERMS, TRACE_NORM, TREE_L0,
    TREE_L2, TREE_LINF, PenaltyKind,
)

from ..common.blas cimport Svd, decompose, gemm, init_svd
from ..common.memory cimport allocate
from ..common.scheduler cimport Worker, should_stop
from ..common.vectors cimport dot, multiply
from .graphs cimport Graph, graph_norm, init_graph, shrink_graph
from .metric_prox cimport (
    shrink_group_in_metric, shrink_spectrum_in_metric, soft_threshold_in_metric,
    threshold_in_metric, tv_prox_in_metric,
)
from .shrinkage cimport Line, Terms, init_line, project, shrink, soft_threshold, sparse_multiplier
from .trees cimport (
    Tree, init_tree, shrink_tree_l0, shrink_tree_l2, shrink_tree_l2_in_metric, shrink_tree_linf,
    tree_sum,
)

ctypedef void (*Prox)(Penalty* penalty, double* v, double step) noexcept nogil


cdef struct Penalty:
    Prox prox  # applies the prox of step * penalty, in place
    double (*value)(Penalty* penalty, const double* v) noexcept nogil
    # The conjugate at scale * u. It first lowers the scale as far as needed for a finite value.
    double (*conjugate)(Penalty* penalty, const double* u, double* scale) noexcept nogil

    PenaltyKind kind
    Terms terms
    double weight  # or the radius of a ball
    double row_weight
    Py_ssize_t size
    Py_ssize_t height  # the number of rows, if the vector is folded into a matrix
    const int64_t* starts  # where each group starts, and where the last one ends
    Py_ssize_t groups
    Tree tree
    Graph graph

    const double* metric  # the weight of each entry in the prox, or NULL if all are 1
    Worker* worker
    Py_ssize_t unconverged  # the number of calls of an iterative prox that did not converge
    Line line  # this field and those below are scratch memory
    double* sum_memory
    Svd svd


cdef inline double max_abs(const double* v, Py_ssize_t n, Py_ssize_t step) noexcept nogil:
    cdef double largest = 0
    cdef Py_ssize_t i
    for i in range(n):
        largest = max(largest, fabs(v[i * step]))
    return largest


cdef inline const double* metric_at(const Penalty* penalty, Py_ssize_t first) noexcept nogil:
    if penalty.metric == NULL:
        return NULL
    return penalty.metric + first


cdef inline void linf_prox(
    Penalty* penalty, double* v, const double* metric, Py_ssize_t n, double weight
) noexcept nogil:
    """Apply the prox of weight * max(abs(v)), which is v minus its projection on an l1 ball."""
    cdef Terms l1 = Terms(1, 0, 0, False)
    cdef Py_ssize_t i
    cdef double threshold
    if weight == 0:
        return
    if metric == NULL:
        threshold = sparse_multiplier(v, n, &l1, weight, &penalty.line)
    else:
        threshold = threshold_in_metric(v, metric, n, weight, False)
    for i in range(n):
        v[i] = min(max(v[i], -threshold), threshold)


cdef inline double norm_conjugate(Penalty* penalty, const double* u, double* scale) noexcept nogil:
    """The conjugate of a norm is zero on the dual ball, and infinite outside. The prox is zero on
    exactly that ball, so Newton's method on the prox finds the scale at its boundary."""
    cdef double* v = penalty.line.values
    cdef double energy, decrease
    cdef int _round
    for _round in range(MAX_NEWTON_STEPS):
        multiply(v, u, scale[0], penalty.size)
        penalty.prox(penalty, v, 1)
        energy = dot(v, v, penalty.size)
        if energy == 0 or should_stop(penalty.worker, 20.0 * penalty.size):
            return 0
        decrease = energy / dot(u, v, penalty.size)
        if not DUAL_SCALE_TOLERANCE * scale[0] < decrease:
            return 0
        scale[0] = max(scale[0] - decrease, 0.0)
    scale[0] = 0
    return 0


cdef inline void prox_of_sum(
    Penalty* penalty, double* v, double step, Prox first, Prox second
) noexcept nogil:
    """Apply the prox of a sum of two penalties by alternating their operators. This is block
    coordinate ascent on the dual, with momentum and restarts."""
    cdef Py_ssize_t i, _round, n = penalty.size
    cdef double* given = penalty.sum_memory
    cdef double* dual = given + n  # the part of the shrinkage that the second operator makes
    cdef double* ahead = dual + n
    cdef double* halfway = ahead + n
    cdef double agreement, moved, shrinkage, streak = 0
    cdef bint is_solved
    # An SVD spreads the rounding of the largest entry over all. The other operators are local.
    cdef double rounding = 0 if penalty.kind == ROW_COLUMN else 16 * DBL_EPSILON * max_abs(v, n, 1)
    for i in range(n):
        given[i], dual[i], ahead[i], halfway[i] = v[i], 0, 0, 0
        if i % ENTRIES_BETWEEN_POLLS == 0 and should_stop(
            penalty.worker, 100.0 * min(n, <Py_ssize_t>ENTRIES_BETWEEN_POLLS)
        ):
            return
    for _round in range(MAX_SUM_ROUNDS):
        for i in range(n):
            halfway[i] = given[i] - ahead[i]
        first(penalty, halfway, step)
        if should_stop(penalty.worker, 50.0 * n):
            return
        for i in range(n):
            v[i] = halfway[i] + ahead[i]
        second(penalty, v, step)
        if should_stop(penalty.worker, 50.0 * n):
            return
        agreement = shrinkage = 0
        for i in range(n):
            moved = halfway[i] - v[i]
            shrinkage = max(shrinkage, fabs(given[i] - v[i]))
            agreement += moved * (ahead[i] + moved - dual[i]) * (
                1 if penalty.metric == NULL else penalty.metric[i]
            )
        is_solved = True
        for i in range(n):
            is_solved &= fabs(halfway[i] - v[i]) <= rounding + SUM_TOLERANCE * (
                fabs(given[i]) + (shrinkage if penalty.metric == NULL else 0)
            )
        if is_solved:
            for i in range(n):  # what either operator sets to zero is zero
                if fabs(halfway[i]) <= rounding + SUM_TOLERANCE * fabs(given[i] - v[i]):
                    v[i] = 0
            return
        streak = streak + 1 if agreement > 0 else 0
        for i in range(n):
            moved = ahead[i] + halfway[i] - v[i]
            ahead[i] = moved + streak / (streak + 3) * (moved - dual[i])
            dual[i] = moved
    penalty.unconverged += 1


# l1, total variation and squared l2: as a penalty, or bounded by `weight`

cdef inline void terms_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    cdef Line line = Line(v, penalty.line.spare, penalty.line.knots, penalty.worker)
    cdef Terms terms = penalty.terms
    if penalty.metric == NULL:
        shrink(&line, penalty.size, &terms, step)
        return
    terms = Terms(step * terms.l1, step * terms.tv, step * terms.l2, terms.positive)
    if terms.tv > 0:
        tv_prox_in_metric(v, penalty.metric, penalty.size, terms, line.knots, penalty.worker)
    else:
        soft_threshold_in_metric(
            v, penalty.metric, penalty.size, terms.l1, terms.l2, terms.positive
        )


cdef inline double terms_value(Penalty* penalty, const double* v) noexcept nogil:
    cdef const Terms* terms = &penalty.terms
    cdef double l1 = 0, tv = 0
    cdef Py_ssize_t i
    for i in range(penalty.size if terms.l1 > 0 else 0):
        l1 += fabs(v[i])
    for i in range(1, penalty.size if terms.tv > 0 else 0):
        tv += fabs(v[i] - v[i - 1])
    return terms.l1 * l1 + terms.tv * tv + terms.l2 / 2 * dot(v, v, penalty.size)


cdef inline double ridge_conjugate(Penalty* penalty, const double* u, double* scale) noexcept nogil:
    """The conjugate of a norm plus a ridge is the squared distance to the norm's dual ball, over
    twice the ridge. That distance is the length of the norm's prox."""
    cdef double ridge = penalty.terms.l2
    multiply(penalty.line.values, u, scale[0], penalty.size)
    penalty.terms.l2 = 0
    penalty.prox(penalty, penalty.line.values, 1)
    penalty.terms.l2 = ridge
    return dot(penalty.line.values, penalty.line.values, penalty.size) / (2 * ridge)


cdef inline void ball_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    cdef Line line = Line(v, penalty.line.spare, penalty.line.knots, penalty.worker)
    cdef double threshold
    if penalty.metric == NULL or penalty.weight == 0:
        project(&line, penalty.size, &penalty.terms, penalty.weight)
        return
    # Only the l1 ball is used with a metric.
    soft_threshold(v, penalty.size, 0, 1, penalty.terms.positive)
    threshold = threshold_in_metric(v, penalty.metric, penalty.size, penalty.weight, True)
    soft_threshold_in_metric(v, penalty.metric, penalty.size, threshold, 0, False)


cdef inline double no_value(Penalty* penalty, const double* v) noexcept nogil:
    return 0


cdef inline double ball_conjugate(Penalty* penalty, const double* u, double* scale) noexcept nogil:
    """Only the l1 ball is used in regression, so this is its conjugate."""
    memcpy(penalty.line.values, u, penalty.size * sizeof(double))
    soft_threshold(penalty.line.values, penalty.size, 0, scale[0], penalty.terms.positive)
    return penalty.weight * max_abs(penalty.line.values, penalty.size, 1)


# The number of non-zeros

cdef inline void l0_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    cdef double threshold = sqrt(2 * step * penalty.weight)
    cdef Py_ssize_t i
    terms_prox(penalty, v, step)
    for i in range(penalty.size):
        if penalty.metric != NULL:
            threshold = sqrt(2 * step * penalty.weight / penalty.metric[i])
        v[i] = v[i] if fabs(v[i]) > threshold else 0


cdef inline double l0_value(Penalty* penalty, const double* v) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    for i in range(penalty.size):
        count += v[i] != 0
    return penalty.weight * count


# The norms of disjoint groups, plus the l1 term

cdef inline double group_factor(double energy, double weight) noexcept nogil:
    return max(1 - weight / sqrt(energy), 0.0) if weight > 0 else 1


cdef inline void group_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    cdef double weight = step * penalty.weight
    cdef double* group
    cdef Py_ssize_t g, n
    terms_prox(penalty, v, step)
    for g in range(penalty.groups if weight > 0 else 0):
        if g % 4096 == 4095 and should_stop(penalty.worker, 1e5 * penalty.size / penalty.groups):
            return
        group, n = v + penalty.starts[g], penalty.starts[g + 1] - penalty.starts[g]
        if penalty.kind == GROUP_LINF:
            linf_prox(penalty, group, metric_at(penalty, penalty.starts[g]), n, weight)
        elif penalty.metric != NULL:
            shrink_group_in_metric(group, penalty.metric + penalty.starts[g], n, weight)
        else:
            multiply(group, group, group_factor(dot(group, group, n), weight), n)


cdef inline double group_value(Penalty* penalty, const double* v) noexcept nogil:
    cdef double total = 0
    cdef const double* group
    cdef Py_ssize_t g, n
    for g in range(penalty.groups):
        group, n = v + penalty.starts[g], penalty.starts[g + 1] - penalty.starts[g]
        total += sqrt(dot(group, group, n)) if penalty.kind == GROUP_L2 else max_abs(group, n, 1)
    return penalty.weight * total + terms_value(penalty, v)


# The largest magnitudes of the columns, which are the groups, and of the rows

cdef inline void row_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    cdef Py_ssize_t i, j, height = penalty.height, width = penalty.groups
    cdef double* row = penalty.sum_memory + 4 * penalty.size
    cdef double* metric = NULL if penalty.metric == NULL else penalty.line.values
    for i in range(height):
        for j in range(width):
            row[j] = v[j * height + i]
        for j in range(0 if metric == NULL else width):
            metric[j] = penalty.metric[j * height + i]
        linf_prox(penalty, row, metric, width, step * penalty.row_weight)
        if should_stop(penalty.worker, 20.0 * width):
            return
        for j in range(width):
            v[j * height + i] = row[j]


cdef inline void column_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    cdef Py_ssize_t j, height = penalty.height
    for j in range(penalty.groups):
        linf_prox(
            penalty, v + j * height, metric_at(penalty, j * height), height, step * penalty.weight
        )
        if should_stop(penalty.worker, 20.0 * height):
            return


cdef inline void row_column_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    terms_prox(penalty, v, step)
    prox_of_sum(penalty, v, step, column_prox, row_prox)
    terms_prox(penalty, v, step)


cdef inline double row_column_value(Penalty* penalty, const double* v) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(penalty.groups):
        total += penalty.weight * max_abs(v + i * penalty.height, penalty.height, 1)
    for i in range(penalty.height):
        total += penalty.row_weight * max_abs(v + i, penalty.groups, penalty.height)
    return total


# Singular values

cdef inline void spectral_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    """A metric must be constant along each row."""
    cdef Svd* svd = &penalty.svd
    cdef double kept, weight = step * penalty.weight
    cdef Py_ssize_t i, rank = 0
    cdef bint is_scaled = penalty.metric != NULL and penalty.kind == RANK
    if penalty.metric != NULL and not is_scaled:
        for i in range(svd.rows if weight > 0 else 0):
            if penalty.metric[i] != penalty.metric[0]:
                shrink_spectrum_in_metric(
                    v, penalty.metric, weight, svd, penalty.sum_memory, penalty.worker
                )
                return
        weight /= penalty.metric[0]
    cdef double threshold = weight if penalty.kind == TRACE_NORM else sqrt(2 * weight)
    for i in range(penalty.size if is_scaled else 0):
        v[i] *= sqrt(penalty.metric[i])
    penalty.unconverged += not decompose(svd, v, True)
    should_stop(penalty.worker, 20.0 * penalty.size * svd.count)
    while rank < svd.count and svd.values[rank] > threshold:
        kept = svd.values[rank] - (weight if penalty.kind == TRACE_NORM else 0)
        multiply(svd.left + rank * svd.rows, svd.left + rank * svd.rows, kept, svd.rows)
        rank += 1
    gemm(b"NN", svd.rows, svd.columns, rank, 1, svd.left, svd.rows, svd.right, svd.count, 0, v,
         svd.rows)
    for i in range(penalty.size if is_scaled else 0):
        v[i] /= sqrt(penalty.metric[i])


cdef inline void positive_spectral_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    prox_of_sum(penalty, v, step, spectral_prox, terms_prox)


cdef inline double spectral_value(Penalty* penalty, const double* v) noexcept nogil:
    cdef const double* values = penalty.svd.values
    cdef double total = 0
    cdef Py_ssize_t i
    penalty.unconverged += not decompose(&penalty.svd, v, False)
    for i in range(penalty.svd.count):
        if penalty.kind == TRACE_NORM:
            total += values[i]
        else:  # the usual numerical rank: smaller values are the rounding of the largest
            total += values[i] > DBL_EPSILON * (penalty.height + penalty.groups + 4) * values[0]
    return penalty.weight * total


# Trees and graphs

cdef inline void clip_if_positive(Penalty* penalty, double* v) noexcept nogil:
    if penalty.terms.positive:
        soft_threshold(v, penalty.size, 0, 1, True)


cdef inline void tree_l0_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    clip_if_positive(penalty, v)
    shrink_tree_l0(&penalty.tree, v, penalty.metric, step * penalty.weight)


cdef inline void tree_l2_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    clip_if_positive(penalty, v)
    if penalty.metric == NULL:
        shrink_tree_l2(&penalty.tree, v, step * penalty.weight)
    else:
        shrink_tree_l2_in_metric(&penalty.tree, v, penalty.metric, step * penalty.weight)


cdef inline void tree_linf_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    clip_if_positive(penalty, v)
    shrink_tree_linf(&penalty.tree, v, penalty.metric, step * penalty.weight)


cdef inline double tree_value(Penalty* penalty, const double* v) noexcept nogil:
    return penalty.weight * tree_sum(&penalty.tree, penalty.kind, v)


cdef inline void graph_prox(Penalty* penalty, double* v, double step) noexcept nogil:
    clip_if_positive(penalty, v)
    shrink_graph(&penalty.graph, v, penalty.metric, step * penalty.weight, step * penalty.terms.l2)


cdef inline double graph_value(Penalty* penalty, const double* v) noexcept nogil:
    return penalty.weight * graph_norm(&penalty.graph, v) + terms_value(penalty, v)


cdef inline void start_problem(Penalty* penalty) noexcept nogil:
    """Until the next call of this, each prox may start from what the last one found. It must not
    start from another problem, because that would depend on the number of threads."""
    penalty.graph.keeps_flow, penalty.graph.last_weight = True, 0


cdef inline int set_methods(Penalty* penalty) except -1:
    """The table of penalties. A penalty that is not convex has no use for its conjugate."""
    cdef PenaltyKind kind = penalty.kind
    penalty.conjugate = ridge_conjugate if penalty.terms.l2 > 0 else norm_conjugate
    if kind == TERMS:
        penalty.prox, penalty.value = terms_prox, terms_value
    elif kind == BALL:
        penalty.prox, penalty.value, penalty.conjugate = ball_prox, no_value, ball_conjugate
    elif kind == L0:
        penalty.prox, penalty.value = l0_prox, l0_value
    elif kind in (GROUP_L2, GROUP_LINF):
        penalty.prox, penalty.value = group_prox, group_value
    elif kind == ROW_COLUMN:
        penalty.prox, penalty.value = row_column_prox, row_column_value
    elif kind in (TRACE_NORM, RANK):
        penalty.prox, penalty.value = spectral_prox, spectral_value
        if penalty.terms.positive:
            penalty.prox = positive_spectral_prox
    elif kind == TREE_L0:
        penalty.prox, penalty.value = tree_l0_prox, tree_value
    elif kind == TREE_L2:
        penalty.prox, penalty.value = tree_l2_prox, tree_value
    elif kind == TREE_LINF:
        penalty.prox, penalty.value = tree_linf_prox, tree_value
    elif kind == GRAPH:
        penalty.prox, penalty.value = graph_prox, graph_value
    else:
        raise ValueError(f"unknown kind of penalty: {<int>kind}")
    return 0


cdef inline bint init_penalty(Penalty* penalty, bint has_metric, Worker* worker) noexcept nogil:
    """Allocate the scratch memory. Return False if there is not enough."""
    cdef bint iterates = penalty.kind in (ROW_COLUMN, TRACE_NORM)
    penalty.worker = worker
    if penalty.kind in (TRACE_NORM, RANK):
        init_svd(&penalty.svd, penalty.height, penalty.size // penalty.height, &worker.arena)
    if penalty.kind in (TREE_L0, TREE_L2, TREE_LINF):
        init_tree(&penalty.tree, penalty.kind, penalty.size, has_metric, worker)
    if penalty.kind == GRAPH:
        init_graph(&penalty.graph, worker)
    penalty.sum_memory = <double*>allocate(
        &worker.arena, 5 * penalty.size * iterates, sizeof(double)
    )
    return init_line(&penalty.line, penalty.size, penalty.terms.tv > 0, worker)
