"""The passes over a tree or a graph that would be slow in NumPy.

The links are compressed sparse columns with 32-bit indices. Column j lists the children of node j.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memset

from ..common.arrays cimport data_of, new_vector

cnp.import_array()


cdef inline int32_t* integers(cnp.ndarray array) except? NULL:
    return <int32_t*>data_of(array, cnp.NPY_INT32)


def last_parents(links):
    cdef Py_ssize_t size = links.shape[0], a, node
    cdef cnp.ndarray result = new_vector(size, cnp.NPY_INT32)
    cdef int32_t* parents = integers(result)
    cdef const int32_t* starts = integers(links.indptr)
    cdef const int32_t* children = integers(links.indices)
    cdef bint is_ordered = True
    with nogil:
        memset(parents, -1, size * sizeof(int32_t))
        for node in range(size):
            for a in range(starts[node], starts[node + 1]):
                if node < children[a] < size:
                    parents[children[a]] = node
                else:
                    is_ordered = False
    return result if is_ordered else None


def parents_first(links):
    cdef Py_ssize_t size = links.shape[0], a, node, done = 0, count = 0
    cdef cnp.ndarray result = new_vector(size, cnp.NPY_INT32)
    cdef cnp.ndarray scratch = new_vector(size, cnp.NPY_INT32)
    cdef int32_t* order = integers(result)
    cdef int32_t* waiting = integers(scratch)  # the number of a node's parents that are not done
    cdef const int32_t* starts = integers(links.indptr)
    cdef const int32_t* children = integers(links.indices)
    with nogil:
        memset(waiting, 0, size * sizeof(int32_t))
        for a in range(starts[size]):
            waiting[children[a]] += 1
        for node in range(size):
            if waiting[node] == 0:
                order[count], count = node, count + 1
        while done < count:
            for a in range(starts[order[done]], starts[order[done] + 1]):
                waiting[children[a]] -= 1
                if waiting[children[a]] == 0:
                    order[count], count = children[a], count + 1
            done += 1
    return result[:count]


def first_bad_range(cnp.ndarray firsts, cnp.ndarray counts, Py_ssize_t variables):
    cdef cnp.ndarray scratch = new_vector(variables, cnp.NPY_UINT8)
    cdef uint8_t* is_owned = <uint8_t*>data_of(scratch, cnp.NPY_UINT8)
    cdef const int32_t* first = integers(firsts)
    cdef const int32_t* count = integers(counts)
    cdef Py_ssize_t node, j, size = len(firsts)
    cdef int32_t disorder = 0
    for node in range(size - 1):  # Ranges that follow one another need no record of the owners.
        disorder |= first[node] | count[node] | -<int32_t>(
            <uint32_t>first[node] + <uint32_t>count[node] != <uint32_t>first[node + 1]
        )
    memset(is_owned, 0, variables)
    cdef bint skips = size > 0 and disorder >= 0 and count[size - 1] > 0
    for node in range(size - 1 if skips else 0, size):
        if count[node] < 0:
            return node
        for j in range(first[node], <int64_t>first[node] + count[node]):
            if not 0 <= j < variables or is_owned[j]:
                return node
            is_owned[j] = True
    return None
