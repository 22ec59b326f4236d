"""Block matching: the patches nearest to a reference patch, within a search box around it.

Method: each lane of a vector sums the squared distance of one candidate. Bisection then finds a
distance under which the wanted number of candidates lie, so that nothing is sorted.
Invariant of the bisection: at most `count` distances are under `low`, and at least `count` are
under `high`.
"""

cimport numpy as cnp
from imaging_constants cimport BISECTION_DESCENT, MOST_BISECTIONS

import numpy as np

from ..common.arrays cimport data_of, reals
from ..common.simd cimport (
    LANES, lane_sum, larger, largest_lane, load, real, splat, store, vec, where_greater,
    whole_vectors,
)

cnp.import_array()

cdef enum:
    VECTORS = 8  # this many sums stay in registers, and hide the latency of each other


cdef struct Search:
    const cnp.npy_intp* entries  # of a patch, relative to its corner
    Py_ssize_t size
    const cnp.npy_intp* candidates  # relative to the origin of the box; adjacent within a vector
    const real* penalties  # infinite for the candidates that only fill up a vector, otherwise 0
    Py_ssize_t length  # of the candidates, the penalties and the distances
    real* distances
    cnp.npy_intp* chosen


cdef real measure(const Search* s, const real* origin, const real* patch) noexcept nogil:
    """Compute the distance of each candidate from the patch, and return a bound on them."""
    cdef vec sums[VECTORS]
    cdef const real* corners[VECTORS]
    cdef vec value, difference, top = splat(0)
    cdef Py_ssize_t i, first = 0
    cdef int v
    while first < s.length:
        for v in range(VECTORS):
            sums[v], corners[v] = splat(0), origin + s.candidates[first + v * LANES]
        for i in range(s.size):
            value = splat(patch[s.entries[i]])
            for v in range(VECTORS):
                difference = load(corners[v] + s.entries[i]) - value
                sums[v] = sums[v] + difference * difference
        for v in range(VECTORS):
            top = larger(top, sums[v])
            store(s.distances + first, sums[v] + load(s.penalties + first))
            first += LANES
    return 2 * largest_lane(top) + 1


cdef Py_ssize_t count_under(const Search* s, real limit) noexcept nogil:
    cdef vec counts = splat(0)
    cdef Py_ssize_t i
    for i in range(s.length // LANES):
        counts = counts + where_greater(
            splat(limit), load(s.distances + i * LANES), splat(1), splat(0)
        )
    return <Py_ssize_t>lane_sum(counts)


cdef void choose_nearest(const Search* s, Py_ssize_t count, real high) noexcept nogil:
    """Write the numbers of the `count` nearest candidates to `chosen`. The first of ties win."""
    cdef real middle, low = 0
    cdef Py_ssize_t i, found, _
    for _ in range(MOST_BISECTIONS):
        middle = (low + high) / 2 if low > 0 else high / <real>BISECTION_DESCENT
        found = count_under(s, middle)
        if found <= count:
            low = middle
        if found >= count:
            high = middle
        if found == count:
            break
    found = 0
    for i in range(s.length):
        s.chosen[found] = i
        found += s.distances[i] < low
    i = 0
    while found < count:
        s.chosen[found] = i
        found += low <= s.distances[i] < high
        i += 1


def match_patches(cnp.ndarray image, cnp.ndarray entries, cnp.ndarray references,
                  cnp.ndarray origins, cnp.ndarray lines, Py_ssize_t width, Py_ssize_t count):
    along = np.arange(whole_vectors(width))
    length = -(-len(lines) * len(along) // <object>(VECTORS * LANES)) * VECTORS * LANES
    candidates = np.resize(np.add.outer(lines, along), length)
    penalties = np.full(length, np.inf, image.dtype)
    penalties[: len(lines) * len(along)].reshape(len(lines), -1)[:, :width] = 0
    distances, chosen = np.empty_like(penalties), np.empty(count + 1, np.intp)
    members = np.empty((count, len(references)), np.intp, order="F")
    cdef Search s = Search(
        <cnp.npy_intp*>data_of(entries, cnp.NPY_INTP), len(entries),
        <cnp.npy_intp*>data_of(candidates, cnp.NPY_INTP), reals(penalties), length,
        reals(distances), <cnp.npy_intp*>data_of(chosen, cnp.NPY_INTP),
    )
    cdef const real* pixels = reals(image)
    cdef const cnp.npy_intp* reference = <cnp.npy_intp*>data_of(references, cnp.NPY_INTP)
    cdef const cnp.npy_intp* origin = <cnp.npy_intp*>data_of(origins, cnp.NPY_INTP)
    cdef cnp.npy_intp* member = <cnp.npy_intp*>data_of(members, cnp.NPY_INTP)
    cdef Py_ssize_t group, i, own
    cdef real bound
    with nogil:
        for group in range(references.shape[0]):
            bound = measure(&s, pixels + origin[group], pixels + reference[group])
            choose_nearest(&s, count, bound)
            own = 0
            for i in range(count):
                member[i] = origin[group] + s.candidates[s.chosen[i]]
                if member[i] == reference[group]:
                    own = i
            member[own] = reference[group]  # it may have lost a tie
            member += count
    return members
