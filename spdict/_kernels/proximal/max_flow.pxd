# A maximum flow inside one piece of a network, by the push-relabel method.
#
# Each node has an excess, which is negative for a deficit. The method moves excess along arcs with
# spare capacity until none can reach a deficit. A node's label is always a lower bound on its
# distance to a deficit, and flow only moves to lower labels. The nodes outside the piece have the
# label OUTSIDE, so no arc has to be removed.
#
# Goldberg and Tarjan, "A new approach to the maximum-flow problem", 1988.

from libc.math cimport fabs
from libc.stdint cimport int32_t, uint32_t

from proximal_constants cimport FLOW_ROUNDING, RELABELS_PER_NODE, UNREACHED

from ..common.scheduler cimport Worker, should_stop


cdef struct Arc:
    int32_t head
    int32_t slot  # its place in `capacities`; that of the reverse arc is slot ^ 1


cdef struct Node:
    double excess  # in the current piece
    double balance  # inflow - outflow - mass, which is free of the rounding of the piece's level
    double mass  # this and `rate` are defined in graphs.pxd
    double rate


cdef struct Flow:
    const int32_t* starts  # where the arcs of each node start
    const Arc* arcs
    double* capacities  # the spare ones: infinite from a parent, and the flow in the reverse arc
    Node* nodes
    int32_t* labels
    int32_t* queue  # this and `active` have room for all the nodes, plus one
    int32_t* active
    Worker* worker


cdef inline bint has_excess(const Node* node) noexcept nogil:
    return node.excess > FLOW_ROUNDING * fabs(node.mass)


cdef inline bint has_deficit(const Node* node) noexcept nogil:
    return node.excess < -FLOW_ROUNDING * fabs(node.mass)


cdef inline Py_ssize_t label_by_distance(
    Flow* flow, const int32_t* piece, Py_ssize_t size, Py_ssize_t* deficits
) noexcept nogil:
    """Label the piece by a breadth-first search from the deficits. Return the number of nodes that
    can reach one, which `queue` lists by distance. The loops have no unpredictable branch."""
    cdef int32_t* labels = flow.labels
    cdef int32_t* queue = flow.queue
    cdef const Arc* arcs = flow.arcs
    cdef const double* capacities = flow.capacities
    cdef Py_ssize_t i, a, count = 0
    cdef int32_t node, head, drop, is_new
    cdef uint32_t slot
    for i in range(size):
        node = queue[count] = piece[i]
        is_new = has_deficit(flow.nodes + node)
        labels[node] = UNREACHED & (is_new - 1)  # 0 for a deficit
        count += is_new
    deficits[0], i = count, 0
    while i < count < size:
        node = queue[i]
        drop = UNREACHED - labels[node] - 1
        for a in range(flow.starts[node], flow.starts[node + 1]):
            head = queue[count] = arcs[a].head
            slot = arcs[a].slot  # All arcs from parents are infinite, so slot 0 stands for them.
            is_new = (labels[head] == UNREACHED) & (capacities[(slot + 1) & (slot % 2 - 1)] > 0)
            labels[head] -= drop & -is_new
            count += is_new
        i += 1
    return count


cdef struct Ring:  # the nodes that have an excess, first in and first out
    int32_t* items
    Py_ssize_t size
    Py_ssize_t first
    Py_ssize_t end


cdef inline void append(Ring* ring, int32_t node, bint is_wanted) noexcept nogil:
    ring.items[ring.end] = node
    ring.end += is_wanted
    ring.end = 0 if ring.end == ring.size else ring.end


cdef inline bint discharge(
    Flow* flow, int32_t node, Ring* ring, Py_ssize_t* deficits
) noexcept nogil:
    """Push the node's excess to lower labels. If some is left, raise its label and return True."""
    cdef int32_t* labels = flow.labels
    cdef double* capacities = flow.capacities
    cdef int32_t label = labels[node], lowest = UNREACHED - 1, other
    cdef Node* source = flow.nodes + node
    cdef Node* target
    cdef Py_ssize_t a
    cdef Arc arc
    cdef double amount
    cdef bint was_active
    for a in range(flow.starts[node], flow.starts[node + 1]):
        arc = flow.arcs[a]
        other = labels[arc.head] | (UNREACHED & -<int32_t>(capacities[arc.slot] <= 0))
        if other >= label:
            lowest = min(lowest, other)
            continue
        target = flow.nodes + arc.head
        amount, was_active = min(source.excess, capacities[arc.slot]), has_excess(target)
        if other == 0:  # A deficit takes only what it lacks, or it would have to return the rest.
            amount = min(amount, -target.excess)
        capacities[arc.slot] -= amount
        capacities[arc.slot ^ 1] += amount
        source.excess -= amount
        source.balance -= amount
        target.excess += amount
        target.balance += amount
        if other == 0 and not has_deficit(target):
            labels[arc.head] = lowest = 1
            deficits[0] -= 1
        append(ring, arc.head, has_excess(target) & ~was_active)
        if not has_excess(source):
            return False
    labels[node] = max(lowest + 1, label)
    return True


cdef inline Py_ssize_t maximise_flow(
    Flow* flow, const int32_t* piece, Py_ssize_t size
) noexcept nogil:
    """Return the number of nodes that can still reach a deficit. The others are UNREACHED."""
    cdef Ring ring
    cdef Py_ssize_t i, reached, deficits, budget
    cdef int32_t node
    while True:
        reached = label_by_distance(flow, piece, size, &deficits)
        ring = Ring(flow.active, size + 1, 0, 0)
        for i in range(reached - 1, deficits - 1, -1):  # the farthest first, to gather the others
            append(&ring, flow.queue[i], has_excess(flow.nodes + flow.queue[i]))
        if ring.end == 0 or should_stop(flow.worker, 100.0 * size):
            return reached
        budget = <Py_ssize_t>(RELABELS_PER_NODE * reached) + 1
        while ring.first != ring.end and budget > 0 and deficits > 0:
            node = ring.items[ring.first]
            ring.first = 0 if ring.first + 1 == ring.size else ring.first + 1
            if discharge(flow, node, &ring, &deficits):
                budget -= 1
                append(&ring, node, flow.labels[node] < size)
            if should_stop(flow.worker, 100.0):
                return reached
