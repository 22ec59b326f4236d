# The penalties on a tree of nested groups, with or without a diagonal metric.
#
# Each prox is a pass from the leaves to the roots, and one back. For the two norms, the prox is the
# composition of the operators of the groups, children first. The nodes are numbered parents first,
# so both passes are plain loops at any depth. The arrays on the nodes have a spare entry at the
# index -1, which is the parent of the roots.
#
# Jenatton, Mairal, Obozinski and Bach, "Proximal methods for hierarchical sparse coding", 2011.

cimport numpy as cnp
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from proximal_constants cimport (
    MAX_NEWTON_STEPS, TREE_L0, TREE_L2, TREE_LINF, TREE_TOLERANCE, PenaltyKind,
)

from ..common.arrays cimport data_of, reals
from ..common.memory cimport allocate
from ..common.scheduler cimport Worker, should_stop
from .branchless cimport positive_part


cdef struct Item:  # of a pairing heap, whose root has the largest value; the index 0 means none
    double value
    double count  # the total metric of the variables that have been lowered to this value
    int32_t child
    int32_t sibling


cdef struct Pole:  # see `shrink_tree_l2_in_metric`
    double multiplier
    double numerator
    double offset
    double energy
    double slope
    double moment


cdef struct Tree:
    Py_ssize_t size  # the number of nodes
    const double* weights  # this field and the next three are those of interface.Forest
    const int32_t* parents
    const int32_t* firsts
    const int32_t* counts
    Worker* worker
    double* sums  # this field and those below are scratch memory
    int32_t* heaps
    Item* items
    Pole* poles


cdef inline int set_up_tree(Tree* tree, forest) except -1:
    """Point to an `interface.Forest`, which must outlive `tree`."""
    tree.size, tree.weights = len(forest.weights), reals(forest.weights)
    tree.parents = <int32_t*>data_of(forest.parents, cnp.NPY_INT32)
    tree.firsts = <int32_t*>data_of(forest.firsts, cnp.NPY_INT32)
    tree.counts = <int32_t*>data_of(forest.counts, cnp.NPY_INT32)
    return 0


cdef inline void init_tree(
    Tree* tree, PenaltyKind kind, Py_ssize_t variables, bint has_metric, Worker* worker
) noexcept nogil:
    cdef Py_ssize_t size = tree.size + 1
    tree.worker = worker
    tree.sums = <double*>allocate(&worker.arena, size, sizeof(double)) + 1
    if kind == TREE_LINF:
        tree.heaps = <int32_t*>allocate(&worker.arena, size, sizeof(int32_t)) + 1
        tree.items = <Item*>allocate(&worker.arena, variables + 2, sizeof(Item))
    if kind == TREE_L2 and has_metric:
        tree.poles = <Pole*>allocate(&worker.arena, size, sizeof(Pole)) + 1


cdef inline double* cleared_sums(Tree* tree) noexcept nogil:
    return <double*>memset(tree.sums - 1, 0, (tree.size + 1) * sizeof(double)) + 1


cdef inline double tree_sum(Tree* tree, PenaltyKind kind, const double* v) noexcept nogil:
    """Return the weighted sum over the groups of the function that `kind` names."""
    cdef double* sums = cleared_sums(tree)
    cdef double own, total = 0
    cdef Py_ssize_t g, j
    for g in range(tree.size - 1, -1, -1):
        own = sums[g]
        for j in range(tree.firsts[g], tree.firsts[g] + tree.counts[g]):
            own = own + v[j] * v[j] if kind == TREE_L2 else max(own, fabs(v[j]))
        j = tree.parents[g]
        sums[j] = sums[j] + own if kind == TREE_L2 else max(sums[j], own)
        total += tree.weights[g] * (
            sqrt(own) if kind == TREE_L2 else <double>(own > 0) if kind == TREE_L0 else own
        )
    return total


cdef inline void multiply_down(Tree* tree, double* v) noexcept nogil:
    """Multiply each variable by the factors in `sums` of all the groups that contain it."""
    cdef double* factors = tree.sums
    cdef double factor
    cdef Py_ssize_t g, j
    factors[-1] = 1
    for g in range(tree.size):
        factor = factors[g] = factors[g] * factors[tree.parents[g]]
        j = tree.firsts[g]
        if tree.counts[g] == 1:  # the usual case, for which a vector loop is slow
            v[j] = factor * v[j] + 0.0  # the sum turns -0 into 0
            continue
        for j in range(j, j + tree.counts[g]):
            v[j] = factor * v[j] + 0.0


cdef inline double owned_energy(
    const Tree* tree, Py_ssize_t g, const double* v, const double* metric
) noexcept nogil:
    cdef double energy = 0
    cdef Py_ssize_t j = tree.firsts[g]
    if tree.counts[g] == 1 and metric == NULL:
        return v[j] * v[j]
    for j in range(j, j + tree.counts[g]):
        energy += v[j] * v[j] * (1 if metric == NULL else metric[j])
    return energy


cdef inline void shrink_tree_l0(
    Tree* tree, double* v, const double* metric, double weight
) noexcept nogil:
    """A group is kept if that lowers the objective, given the best choice in its subtree."""
    cdef double* gains = cleared_sums(tree)
    cdef double gain
    cdef Py_ssize_t g
    for g in range(tree.size - 1, -1, -1):
        gain = gains[g] + owned_energy(tree, g, v, metric) / 2 - weight * tree.weights[g]
        gains[tree.parents[g]] += positive_part(gain)
        gains[g] = (gain > 0) | (tree.weights[g] == 0)
    multiply_down(tree, v)


cdef inline void shrink_tree_l2(Tree* tree, double* v, double weight) noexcept nogil:
    cdef double* energies = cleared_sums(tree)
    cdef double norm, kept
    cdef Py_ssize_t g
    for g in range(tree.size - 1, -1, -1):
        norm = sqrt(energies[g] + owned_energy(tree, g, v, NULL))
        kept = positive_part(norm - weight * tree.weights[g])
        energies[tree.parents[g]] += kept * kept
        energies[g] = positive_part(kept / norm) if tree.weights[g] else 1
    multiply_down(tree, v)


cdef inline void add_pole(
    Pole* pole, double numerator, double offset, bint is_first
) noexcept nogil:
    cdef double inverse = 1 if is_first else 1 / (offset + pole.multiplier)
    cdef double energy = (numerator * inverse) ** 2
    pole.energy += energy
    pole.slope += energy * inverse
    pole.moment += energy * inverse * offset


cdef inline void fit_poles(
    Tree* tree, const double* v, const double* d, double weight, bint is_first
) noexcept nogil:
    """Fit each group's model at its multiplier, or in the first round at infinity."""
    cdef Pole* pole
    cdef Py_ssize_t g, j
    for g in range(tree.size - 1, -1, -1):
        pole = tree.poles + g
        for j in range(tree.firsts[g], tree.firsts[g] + tree.counts[g]):
            add_pole(pole, d[j] * v[j], d[j], is_first)
        pole.numerator = 0
        if pole.slope > 0:
            pole.offset = pole.moment / pole.slope
            pole.numerator = (
                sqrt(pole.energy) * (pole.energy / pole.slope) - weight * tree.weights[g]
            )
        if pole.numerator > 0:
            add_pole(tree.poles + tree.parents[g], pole.numerator, pole.offset, is_first)
        pole.energy = pole.slope = pole.moment = 0


cdef inline void shrink_tree_l2_in_metric(
    Tree* tree, double* v, const double* d, double weight
) noexcept nogil:
    """The operators do not compose in a metric. The result is d u / (d + t), where the multiplier t
    is the sum of weight / norm over the groups that contain the variable.

    The norm of a group is a function of its parent's multiplier t. Each round replaces it by the
    tangent model numerator / (offset + t), which is exact if d is constant, and then solves the
    models from the roots down. This is Newton's method on the reciprocals of the norms. They are
    concave, so the multipliers fall from infinity to the solution. The first round finds the zeros.
    """
    cdef Pole* poles = <Pole*>memset(tree.poles - 1, 0, (tree.size + 1) * sizeof(Pole)) + 1
    cdef Py_ssize_t g, j, step
    cdef double t
    cdef bint has_moved
    for step in range(MAX_NEWTON_STEPS):
        fit_poles(tree, v, d, weight, step == 0)
        has_moved = step == 0
        for g in range(tree.size):
            t = poles[tree.parents[g]].multiplier
            if tree.weights[g] > 0:
                t = INFINITY if not poles[g].numerator > 0 else (
                    t + weight * tree.weights[g] / poles[g].numerator * (poles[g].offset + t)
                )
            has_moved |= t < (1 - TREE_TOLERANCE) * poles[g].multiplier
            poles[g].multiplier = t if step == 0 else min(t, poles[g].multiplier)
        if not has_moved or should_stop(tree.worker, 50.0 * tree.size):
            break
    for g in range(tree.size):
        for j in range(tree.firsts[g], tree.firsts[g] + tree.counts[g]):
            v[j] = v[j] / (1 + poles[g].multiplier / d[j]) + 0.0


cdef inline int32_t meld(Item* items, int32_t a, int32_t b) noexcept nogil:
    """Join two heaps without a branch. Item 0 has a negative value, and its links are unused."""
    cdef int32_t swap = (a ^ b) & -<int32_t>(items[a].value < items[b].value)
    cdef int32_t top = a ^ swap, other = b ^ swap, child = items[top].child
    items[other].sibling = child
    items[top].child = other | (child & -<int32_t>(other == 0))
    return top


cdef inline int32_t meld_children(Item* items, int32_t top) noexcept nogil:
    """Return the heap without its root: meld the children in pairs, and then the pairs."""
    cdef int32_t a = items[top].child, b, following, pairs = 0, heap
    while a and items[a].sibling:
        b = items[a].sibling
        following = items[b].sibling
        a = meld(items, a, b)
        items[a].sibling, pairs, a = pairs, a, following
    heap = a
    while pairs:
        following = items[pairs].sibling
        heap, pairs = meld(items, pairs, heap), following
    return heap


cdef inline int32_t remove_mass(Tree* tree, int32_t top, double mass) noexcept nogil:
    """Lower the largest values to a common one, which becomes the root. Return 0 if it is zero."""
    cdef Item* items = tree.items
    cdef int32_t rest
    cdef double count = items[top].count, total = count * items[top].value - mass
    while True:
        rest = meld_children(items, top)
        if total >= count * items[rest].value or rest == 0 or should_stop(tree.worker, 300.0):
            break
        top = rest
        count += items[top].count
        total += items[top].count * items[top].value
    items[rest].sibling = 0
    items[top] = Item(total / count, count, rest, 0)
    return top & -<int32_t>(total > 0)


cdef inline void shrink_tree_linf(
    Tree* tree, double* v, const double* metric, double weight
) noexcept nogil:
    """Each group clips its entries at the level that takes its weight from their sum. A heap holds
    the magnitudes of a subtree, with the clipped ones as one item, so the cost is O(p log p)."""
    cdef int32_t* heaps = <int32_t*>memset(tree.heaps - 1, 0, (tree.size + 1) * sizeof(int32_t)) + 1
    cdef Item* items = tree.items
    cdef double* levels = tree.sums
    cdef int32_t heap, used = 1
    cdef Py_ssize_t g, j
    cdef double level, mass, count
    items[0] = Item(-1, 0, 0, 0)
    for g in range(tree.size - 1, -1, -1):
        heap, mass, j = heaps[g], weight * tree.weights[g], tree.firsts[g]
        if heap == 0 and tree.counts[g] == 1:  # a single entry needs no search
            count = 1 if metric == NULL else metric[j]
            level = positive_part(fabs(v[j]) - (mass if metric == NULL else mass / count))
            levels[g] = level
            items[used] = Item(level, count, 0, 0)
            heap = used & -<int32_t>(level > 0)
            used += level > 0
        else:
            for j in range(j, j + tree.counts[g]):
                items[used] = Item(fabs(v[j]), 1 if metric == NULL else metric[j], 0, 0)
                heap = meld(items, used, heap)
                used += 1
            if heap and mass > 0:
                heap = remove_mass(tree, heap, mass)
            levels[g] = positive_part(items[heap].value)
        heaps[tree.parents[g]] = meld(items, heap, heaps[tree.parents[g]])
    levels[-1] = INFINITY
    for g in range(tree.size):
        level = levels[g] = min(levels[g], levels[tree.parents[g]])
        j = tree.firsts[g]
        if tree.counts[g] == 1:
            v[j] = min(max(v[j], -level), level) + 0.0
            continue
        for j in range(j, j + tree.counts[g]):
            v[j] = min(max(v[j], -level), level) + 0.0
