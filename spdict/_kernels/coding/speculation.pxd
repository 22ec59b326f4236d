# Speculative columns: work that is done early for the atoms that are likely to enter next.
#
# Once the active set outgrows the first-level cache, the cost of a new column is that of reading
# the old ones. So the same pass also computes the column of the runner-up. If that atom enters
# later, only the columns that were added in between must be read.

from libc.stdint cimport int32_t

from ..common.memory cimport Arena, allocate
from ..common.simd cimport LANES, larger, largest_lane, real, splat, store, vec
from ..common.vectors cimport Ratios, largest_ratio

cdef extern from *:
    """
    PRIMITIVE unsigned equal_lanes(vec a, vec b) {
    #if VECTOR_BYTES == 64 && defined(SPDICT_FLOAT32)
        return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ);
    #elif VECTOR_BYTES == 64
        return _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ);
    #elif VECTOR_BYTES == 32
        return TYPED(_mm256_movemask)((vec)(a == b));
    #else
        unsigned bits = 0;
        for (int i = 0; i < LANES; i++) bits |= (unsigned)(a[i] == b[i]) << i;
        return bits;
    #endif
    }
    """
    unsigned equal_lanes(vec a, vec b) nogil  # one bit per lane
    int lowest_bit "__builtin_ctz"(unsigned bits) nogil

cdef enum:
    SPECULATIVE_COLUMNS = 8


cdef struct Speculation:
    # In each lane, the row with the best score in the last scan, and that score as a fraction.
    int32_t rows[16]
    real numerators[16]
    real denominators[16]
    real* columns[SPECULATIVE_COLUMNS]
    Py_ssize_t atoms[SPECULATIVE_COLUMNS]  # -1 where a column is unused
    Py_ssize_t included[SPECULATIVE_COLUMNS]  # the size of the active set when it was computed
    Py_ssize_t oldest


cdef inline void init_speculation(
    Speculation* speculation, Py_ssize_t padded, Arena* arena
) noexcept nogil:
    cdef int i
    cdef real* memory = <real*>allocate(arena, SPECULATIVE_COLUMNS * padded, sizeof(real))
    for i in range(0 if memory == NULL else SPECULATIVE_COLUMNS):
        speculation.columns[i] = memory + i * padded


cdef inline void discard_columns(Speculation* speculation) noexcept nogil:
    cdef int i
    speculation.oldest = 0
    for i in range(SPECULATIVE_COLUMNS):
        speculation.atoms[i] = -1


cdef inline void note_runners_up(Speculation* speculation, Ratios best) noexcept nogil:
    cdef int lane
    store(speculation.numerators, best.numerator)
    store(speculation.denominators, best.denominator)
    for lane in range(LANES):
        speculation.rows[lane] = <int32_t>(<real*>&best.index)[lane]


cdef inline Py_ssize_t choose_row(
    Speculation* speculation, Ratios best, double* value
) noexcept nogil:
    """Note the runners-up, and return `largest_ratio`.

    The whole next step waits for this result, so the slower search runs only if lanes are tied.
    """
    cdef vec quotient = larger(best.numerator / best.denominator, splat(0))
    cdef real top = largest_lane(quotient)
    cdef unsigned winners = equal_lanes(quotient, splat(top))
    note_runners_up(speculation, best)
    if not top > 0 or winners & (winners - 1):
        return largest_ratio(best, value)
    value[0] = top
    return speculation.rows[lowest_bit(winners)]


cdef inline Py_ssize_t find_column(const Speculation* speculation, Py_ssize_t atom) noexcept nogil:
    """Return the place of this atom's speculative column, or -1."""
    cdef Py_ssize_t i, found = -1
    for i in range(SPECULATIVE_COLUMNS):
        found = i if speculation.atoms[i] == atom else found
    return found


cdef inline Py_ssize_t next_runner_up(
    const Speculation* speculation, Py_ssize_t winner, Py_ssize_t p
) noexcept nogil:
    """Return the best other atom that has no speculative column, or else the winner."""
    cdef Py_ssize_t lane, row, best = winner
    cdef real score, top = 0
    for lane in range(LANES):
        score = speculation.numerators[lane] / speculation.denominators[lane]
        row = speculation.rows[lane]
        if score > top and row < p and row != winner and find_column(speculation, row) < 0:
            top, best = score, row
    return best


cdef inline real* replace_oldest(
    Speculation* speculation, Py_ssize_t atom, Py_ssize_t included
) noexcept nogil:
    """Give the oldest column to this atom, and return its memory."""
    cdef Py_ssize_t place = speculation.oldest
    speculation.oldest = (place + 1) % SPECULATIVE_COLUMNS
    speculation.atoms[place], speculation.included[place] = atom, included
    return speculation.columns[place]
