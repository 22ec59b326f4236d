# The prox of a weighted sum of the largest magnitudes of overlapping groups, plus a ridge.
#
# The variables and the groups are the nodes of a network, with an arc from each group to each of
# its children. The problem is to give each node a level t >= 0, no lower than those of its
# children, that minimises the sum of rate * t^2 / 2 - mass * t. For a variable u with the weight d
# in the metric, the mass is d |u| and the rate is d plus the ridge. For a group, the mass is minus
# its weight and the rate is 0. In the dual, each group sends its weight as a flow to its variables.
#
# The method divides and conquers. It tries to clip all the variables of a piece of the network at
# one level. A maximum flow shows that this is optimal, or finds the cut between the nodes above
# that level and those below. Both sides are then solved in the same way, from the flow that they
# have. No flow ever crosses from one piece to another.
#
# Mairal, Jenatton, Obozinski and Bach, "Convex and network flow optimization for structured
# sparsity", 2011.

cimport numpy as cnp
from libc.math cimport INFINITY, copysign, fabs
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from proximal_constants cimport (
    COLD_SWEEPS, FLOW_ROUNDING, GUESS_ROUNDS, GUESS_WORK, MAX_TIES, MIN_HIGH_FRACTION, OUTSIDE,
    UNREACHED,
)

from ..common.arrays cimport data_of, reals
from ..common.memory cimport allocate
from ..common.scheduler cimport Worker, should_stop
from .branchless cimport positive_part
from .max_flow cimport Arc, Flow, Node, has_excess, maximise_flow


cdef struct Graph:
    Py_ssize_t variables
    Py_ssize_t size  # the number of nodes: the variables, and then the groups, parents first
    const double* weights  # of the groups
    Flow flow
    bint keeps_flow  # each prox starts from the flow of the last one
    double last_weight  # the factor of the weights in the stored flow, or 0 if there is none
    double* levels  # this field and those below are scratch memory
    int32_t* order  # the nodes of the unsolved pieces, one piece after another
    int32_t* ends  # where each of these pieces ends, after a first entry of 0
    Py_ssize_t pieces


cdef inline int set_up_graph(Graph* graph, network) except -1:
    """Point to an `interface.Network`, which must outlive `graph`."""
    graph.size, graph.weights = len(network.starts) - 1, reals(network.weights)
    graph.variables = graph.size - len(network.weights)
    graph.flow.starts = <int32_t*>data_of(network.starts, cnp.NPY_INT32)
    graph.flow.arcs = <Arc*>data_of(network.arcs, cnp.NPY_INT32)
    return 0


cdef inline void init_graph(Graph* graph, Worker* worker) noexcept nogil:
    cdef Flow* flow = &graph.flow
    cdef Py_ssize_t size = graph.size + 1
    flow.worker, graph.last_weight = worker, 0
    flow.capacities = <double*>allocate(&worker.arena, flow.starts[graph.size], sizeof(double))
    flow.nodes = <Node*>allocate(&worker.arena, size, sizeof(Node))
    flow.labels = <int32_t*>allocate(&worker.arena, size, sizeof(int32_t))
    flow.queue = <int32_t*>allocate(&worker.arena, size, sizeof(int32_t))
    flow.active = <int32_t*>allocate(&worker.arena, size, sizeof(int32_t))
    graph.levels = <double*>allocate(&worker.arena, size, sizeof(double))
    graph.order = <int32_t*>allocate(&worker.arena, size, sizeof(int32_t))
    graph.ends = <int32_t*>allocate(&worker.arena, size, sizeof(int32_t))


cdef inline double highest_child(const Graph* graph, Py_ssize_t group) noexcept nogil:
    """The arcs to the children are those with an even slot."""
    cdef const Arc* arcs = graph.flow.arcs
    cdef double top = 0
    cdef Py_ssize_t a
    for a in range(graph.flow.starts[group], graph.flow.starts[group + 1]):
        if not arcs[a].slot & 1:
            top = max(top, graph.levels[arcs[a].head])
    return top


cdef inline double graph_norm(Graph* graph, const double* v) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(graph.variables):
        graph.levels[i] = fabs(v[i])
    for i in range(graph.size - 1, graph.variables - 1, -1):
        graph.levels[i] = highest_child(graph, i)
        total += graph.weights[i - graph.variables] * graph.levels[i]
    return total


cdef inline void start_flow(Graph* graph, double weight) noexcept nogil:
    """Scale the stored flow to the new weights, and find the balance of each node."""
    cdef Flow* flow = &graph.flow
    cdef Py_ssize_t i, a
    cdef double amount, ratio = weight / graph.last_weight if graph.last_weight else 0
    cdef Arc arc
    for i in range(graph.variables, graph.size):
        flow.nodes[i].mass, flow.nodes[i].rate = -weight * graph.weights[i - graph.variables], 0
    for i in range(graph.size):
        flow.nodes[i].balance = -flow.nodes[i].mass
    for i in range(graph.variables, graph.size):
        for a in range(flow.starts[i], flow.starts[i + 1]):
            arc = flow.arcs[a]
            if not arc.slot & 1:
                amount = ratio * flow.capacities[arc.slot + 1] if ratio else 0
                flow.capacities[arc.slot], flow.capacities[arc.slot + 1] = INFINITY, amount
                flow.nodes[i].balance -= amount
                flow.nodes[arc.head].balance += amount
    graph.last_weight = weight if graph.keeps_flow else 0


cdef inline Py_ssize_t improve_group(Graph* graph, Py_ssize_t group) noexcept nogil:
    """Send the group's flow to its own variables anew, so that the highest ones fall to a common
    level, which Michelot's method finds. This is block coordinate ascent on the dual. Return the
    number of arcs that may tie the group to other nodes at a positive level."""
    cdef Node* nodes = graph.flow.nodes
    cdef const Arc* arcs = graph.flow.arcs + graph.flow.starts[group]
    cdef Py_ssize_t degree = graph.flow.starts[group + 1] - graph.flow.starts[group]
    cdef Py_ssize_t i, kept, count, n = 0
    cdef double* flows = graph.flow.capacities + 1
    cdef int32_t* above = graph.flow.queue
    cdef double supply = nodes[group].balance, level = 0, mass, rate
    while n < degree and arcs[n].head < graph.variables:
        nodes[arcs[n].head].balance -= flows[arcs[n].slot]
        supply += flows[arcs[n].slot]
        above[n] = arcs[n].head
        n += 1
    level, count, kept = 0, n + 1, n if supply > 0 else 0
    while 0 < kept < count:
        mass, rate, count, kept = -supply, 0, kept, 0
        for i in range(count):
            mass -= nodes[above[i]].balance
            rate += nodes[above[i]].rate
        level = positive_part(mass / rate)
        for i in range(count):
            above[kept] = above[i]
            kept += -nodes[above[i]].balance > level * nodes[above[i]].rate
    level = level if supply > 0 else INFINITY
    for i in range(n):
        mass = positive_part(-nodes[arcs[i].head].balance - level * nodes[arcs[i].head].rate)
        flows[arcs[i].slot] = mass
        nodes[arcs[i].head].balance += mass
        supply -= mass
    nodes[group].balance = supply
    return kept * (level > 0) + degree - n


cdef inline Py_ssize_t sweep(Graph* graph) noexcept nogil:
    cdef Py_ssize_t group, ties = 0
    for group in range(graph.size - 1, graph.variables - 1, -1):
        ties += improve_group(graph, group)
        if should_stop(graph.flow.worker, 200.0):
            break
    return ties


cdef inline void add_piece(Graph* graph, int32_t seed, int32_t mark, bint is_guess) noexcept nogil:
    """Add the connected component of `seed`, among the nodes with the label `mark`, to the unsolved
    pieces. A guess follows only the arcs with a flow, and those whose child is above its parent."""
    cdef Flow* flow = &graph.flow
    cdef int32_t* labels = flow.labels
    cdef int32_t* order = graph.order
    cdef Py_ssize_t a, i = graph.ends[graph.pieces], end = i + 1
    cdef int32_t node, is_new
    cdef double rise
    cdef Arc arc
    order[i], labels[seed] = seed, OUTSIDE
    while i < end:
        node = order[i]
        for a in range(flow.starts[node], flow.starts[node + 1]):
            arc = flow.arcs[a]
            is_new = labels[arc.head] == mark
            if is_guess:
                rise = (graph.levels[arc.head] - graph.levels[node]) * (1 - 2 * (arc.slot & 1))
                is_new &= (flow.capacities[arc.slot | 1] > 0) | (rise > 0)
            order[end] = arc.head
            labels[arc.head] += (OUTSIDE - mark) & -is_new
            end += is_new
        i += 1
    graph.pieces += 1
    graph.ends[graph.pieces] = end


cdef inline double trial_level(
    const Graph* graph, const int32_t* piece, Py_ssize_t size
) noexcept nogil:
    """Return the level at which the variables above it absorb the weight of the piece's groups.

    Michelot's method rises to it. It stops early if few variables would be left above the level,
    because the cut would then be uneven. A piece without mass or rate accepts any level.
    """
    cdef const Node* node
    cdef Py_ssize_t i, count, variables = 0
    cdef double mass, rate, is_above, level = -INFINITY
    while True:
        mass, rate, count = 0, 0, 0
        for i in range(size):
            node = graph.flow.nodes + piece[i]
            is_above = (node.mass > level * node.rate) | (node.rate == 0)
            mass += is_above * node.mass
            rate += is_above * node.rate
            count += is_above * node.rate > 0
        if not variables and not count:
            return 0 if mass else INFINITY
        variables = max(variables, count)
        if count < MIN_HIGH_FRACTION * variables or not mass / rate > level:
            return level
        level = mass / rate
        if level <= 0:
            return 0


cdef inline Py_ssize_t cut_at(
    Flow* flow, const int32_t* piece, Py_ssize_t size, double level
) noexcept nogil:
    """Return the number of nodes that must be above the level, and label the others UNREACHED."""
    cdef Py_ssize_t i, high
    cdef Node* node
    cdef Node* heaviest = flow.nodes + piece[0]
    cdef double inflow
    cdef bint is_stuck = False
    for i in range(size):
        node = flow.nodes + piece[i]
        node.excess = node.balance + level * node.rate
    high = maximise_flow(flow, piece, size)
    if high or level == 0:
        return high
    for i in range(size):
        node = flow.nodes + piece[i]
        inflow = node.balance + node.mass  # a variable below the level should have none
        is_stuck |= has_excess(node) & ((node.rate == 0) | (inflow > FLOW_ROUNDING * node.mass))
        if node.mass > heaviest.mass:
            heaviest = node
    if not is_stuck:
        return 0
    heaviest.excess = -INFINITY  # The deficit that matches this excess is hidden by its rounding.
    return maximise_flow(flow, piece, size)


cdef inline void solve_last_piece(Graph* graph) noexcept nogil:
    """Give the last piece its level, or replace it by the pieces on both sides of its cut."""
    cdef Flow* flow = &graph.flow
    graph.pieces -= 1
    cdef int32_t* piece = graph.order + graph.ends[graph.pieces]
    cdef Py_ssize_t i, size = graph.ends[graph.pieces + 1] - graph.ends[graph.pieces]
    cdef const Node* node = flow.nodes + piece[0]
    if size == 1 and node.rate > 0:
        graph.levels[piece[0]] = node.mass / node.rate
        return
    cdef double level = trial_level(graph, piece, size)
    cdef Py_ssize_t high = cut_at(flow, piece, size, level) if level < INFINITY else 0
    if high == 0 or high == size:
        for i in range(size):
            node = flow.nodes + piece[i]
            graph.levels[piece[i]] = min(level, node.mass / node.rate) if node.rate else level
            flow.labels[piece[i]] = OUTSIDE
        return
    memcpy(flow.queue, piece, size * sizeof(int32_t))
    for i in range(size):
        graph.levels[piece[i]] = 0
        if flow.labels[piece[i]] < UNREACHED:
            flow.labels[piece[i]] = 0
        elif level == 0:  # the low side is zero
            flow.labels[piece[i]] = OUTSIDE
    for i in range(size):
        if flow.labels[flow.queue[i]] != OUTSIDE:
            add_piece(graph, flow.queue[i], flow.labels[flow.queue[i]], False)


cdef inline void solve_pieces(Graph* graph) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(graph.size):
        graph.flow.labels[i] = OUTSIDE
    while graph.pieces and not should_stop(graph.flow.worker, 100.0):
        solve_last_piece(graph)


cdef inline void find_levels(Graph* graph, bint is_guess) noexcept nogil:
    """With `is_guess`, the first pieces are the components of the starting flow, which are small.
    Where a group ends below one of its children, the pieces are joined and solved again. The last
    round takes whole components of the network, so the result is exact in any case."""
    cdef int32_t* labels = graph.flow.labels
    cdef Py_ssize_t i, count, work = 0
    cdef double top
    cdef int rounds = 0
    graph.pieces = graph.ends[0] = 0
    for i in range(graph.size):
        labels[i], graph.levels[i] = 0, 0
    for i in range(graph.size):
        if labels[i] == 0:
            add_piece(graph, i, 0, is_guess)
    solve_pieces(graph)
    while is_guess and not should_stop(graph.flow.worker, 100.0 * graph.size):
        count = 0
        for i in range(graph.size - 1, graph.variables - 1, -1):
            top = highest_child(graph, i)
            if graph.levels[i] == INFINITY:
                graph.levels[i] = top
            graph.flow.queue[count] = i
            count += top > graph.levels[i] * (1 + FLOW_ROUNDING)
        if count == 0:
            return
        rounds += 1
        is_guess = rounds < GUESS_ROUNDS and work < GUESS_WORK * graph.size
        for i in range(graph.size):
            labels[i] = 0
        for i in range(count):
            if labels[graph.flow.queue[i]] == 0:
                add_piece(graph, graph.flow.queue[i], 0, is_guess)
        work += graph.ends[graph.pieces]
        solve_pieces(graph)


cdef inline void shrink_graph(
    Graph* graph, double* v, const double* metric, double weight, double ridge
) noexcept nogil:
    """Apply the prox of weight * graph_norm(v) + ridge / 2 * |v|^2, in place."""
    cdef Node* nodes = graph.flow.nodes
    cdef Py_ssize_t i, _sweep
    cdef bint is_warm = graph.last_weight > 0
    cdef double d
    for i in range(graph.variables):
        d = 1 if metric == NULL else metric[i]
        nodes[i].mass, nodes[i].rate = d * fabs(v[i]), d + ridge
    start_flow(graph, weight)
    cdef bint is_guess = sweep(graph) < MAX_TIES * (graph.size - graph.variables) or is_warm
    for _sweep in range(COLD_SWEEPS if is_guess and not is_warm else 0):
        sweep(graph)
    find_levels(graph, is_guess)
    for i in range(graph.variables):
        v[i] = copysign(graph.levels[i], v[i]) + 0.0  # the sum turns -0 into 0
