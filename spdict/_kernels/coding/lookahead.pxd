# Work done early for the atoms that are likely to enter next.
#
# Once the active set outgrows the first cache, a new column costs what it takes to read the old
# ones. So that pass also serves the runners-up, and one that enters needs only what came since.

from ..common.memory cimport Arena, allocate
from ..common.simd cimport LANES, real, store
from ..common.vectors cimport Ratios

cdef enum:
    DRAFTS = 8


cdef struct Lookahead:
    real numerators[16]  # the last scan's best row in each lane
    real denominators[16]
    real rows[16]
    real* drafts[DRAFTS]
    Py_ssize_t atoms[DRAFTS]  # -1 where a draft is free
    Py_ssize_t included[DRAFTS]  # active columns
    Py_ssize_t oldest


cdef inline void init_lookahead(Lookahead* ahead, Py_ssize_t padded, Arena* arena) noexcept nogil:
    cdef int i
    cdef real* memory = <real*>allocate(arena, DRAFTS * padded, sizeof(real))
    for i in range(0 if memory == NULL else DRAFTS):
        ahead.drafts[i] = memory + i * padded


cdef inline void forget_drafts(Lookahead* ahead) noexcept nogil:
    cdef int i
    ahead.oldest = 0
    for i in range(DRAFTS):
        ahead.atoms[i] = -1


cdef inline void note_runners_up(Lookahead* ahead, Ratios best) noexcept nogil:
    store(ahead.numerators, best.numerator)
    store(ahead.denominators, best.denominator)
    store(ahead.rows, best.index)


cdef inline Py_ssize_t find_draft(const Lookahead* ahead, Py_ssize_t atom) noexcept nogil:
    cdef Py_ssize_t i, found = -1
    for i in range(DRAFTS):
        found = i if ahead.atoms[i] == atom else found
    return found


cdef inline Py_ssize_t next_runner_up(
    Lookahead* ahead, Py_ssize_t winner, Py_ssize_t p
) noexcept nogil:
    """The best other atom that has no draft, or else the winner."""
    cdef Py_ssize_t lane, row, best = winner
    cdef real ratio, top = 0
    for lane in range(LANES):
        ratio, row = ahead.numerators[lane] / ahead.denominators[lane], <Py_ssize_t>ahead.rows[lane]
        if ratio > top and row < p and row != winner and find_draft(ahead, row) < 0:
            top, best = ratio, row
    return best


cdef inline real* new_draft(Lookahead* ahead, Py_ssize_t atom, Py_ssize_t included) noexcept nogil:
    cdef Py_ssize_t draft = ahead.oldest
    ahead.oldest = (draft + 1) % DRAFTS
    ahead.atoms[draft], ahead.included[draft] = atom, included
    return ahead.drafts[draft]
