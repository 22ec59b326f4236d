# Atoms and residuals rounded to 8-bit integers, with the norms of their rounding errors.
#
# The atoms are brought to unit norm. A few orthonormal directions V, which many atoms have in
# common, are kept unrounded: an offset or an outlying feature would otherwise use up the 8 bits.
# Each vector is split as V @ loadings + rest, and its rest is rounded to step * integers.

cimport numpy as cnp
from libc.math cimport sqrt
from libc.stdint cimport int8_t, int32_t, uint8_t, uint32_t
from libc.string cimport memcpy, memset

from scanning_constants cimport (
    LARGEST_INTEGER, LARGEST_SCALE, MOST_DIRECTIONS, SMALLEST_PEAK, SPARE_EPSILONS,
)

from ..common.arrays cimport reals
from ..common.int8 cimport GROUP_BYTES, PANEL
from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.scheduler cimport (
    OK, Status, ThreadPool, Worker, raise_failure, run_or_raise, task_count,
)
from ..common.simd cimport (
    EPSILON, LANES, lane_sum, larger, largest_lane, load, prefetch, real, splat, store, vec,
)
from ..common.vectors cimport axpy, dot, multiply
from .dictionary cimport Dictionary, atom_entries
from .preparation cimport find_scales

cdef enum:
    PADDING = 16  # a whole number of vectors on every instruction set, and of groups
    CACHE_LINE = 64
    PREFETCHED_BYTES = 2048  # The processor itself prefetches the rest of a longer atom.


cdef struct Rounding:
    real step
    real norm  # of the rest
    real error  # the norm of rest - step * integers
    int32_t total  # of the integers
    real[MOST_DIRECTIONS] loadings


cdef struct Quantised:
    Dictionary dictionary  # its scales bring the atoms to unit norm
    Py_ssize_t length  # m, with padding
    Py_ssize_t groups  # of four entries
    Py_ssize_t panels
    Py_ssize_t rank  # the number of directions
    real* directions  # length x rank
    double largest_norm  # of the atoms as they were given
    real slack  # bounds the floating-point error in the product of two unit vectors
    uint8_t* integers  # in panels, as int8.h describes
    # These have one entry per atom, and zeros up to the end of the last panel.
    real* steps
    real* errors
    real* rounded_norms  # upper bounds on the norm of step * integers
    real* relative_norms  # the given norm, divided by `largest_norm`
    real* loadings  # for each panel, PANEL x rank


cdef struct Quantising:
    Quantised* atoms
    real* scratch  # two vectors per worker


cdef inline void unit_atom(const Quantised* q, Py_ssize_t atom, real* out) noexcept nogil:
    """Write an atom at unit norm. The padding of `out` must be zero already."""
    cdef const Dictionary* d = &q.dictionary
    multiply(out, atom_entries(d, atom), d.scales[atom], d.m)


cdef inline void prefetch_atom(const Quantised* q, Py_ssize_t atom) noexcept nogil:
    cdef const char* entries = <const char*>atom_entries(&q.dictionary, atom)
    cdef Py_ssize_t line, size = min(q.dictionary.m * sizeof(real), <size_t>PREFETCHED_BYTES)
    for line in range(size // CACHE_LINE):
        prefetch(entries + line * CACHE_LINE)


cdef inline void round_vector(
    const Quantised* q, real* vector, int8_t* integers, Rounding* rounding
) noexcept nogil:
    """Round a padded vector, which is overwritten."""
    # Adding and subtracting this number rounds to the nearest integer.
    cdef vec shift = splat(1.5 / EPSILON)
    cdef vec entries, whole, peaks = splat(0), energies = splat(0), errors = splat(0)
    cdef Py_ssize_t i, count = 4 * q.groups
    cdef int32_t total = 0
    for i in range(q.rank):
        rounding.loadings[i] = dot(q.directions + i * q.length, vector, q.length)
        axpy(vector, -rounding.loadings[i], q.directions + i * q.length, q.length)
    for i in range(q.length // LANES):
        entries = load(vector + i * LANES)
        peaks = larger(peaks, larger(entries, -entries))
        energies = energies + entries * entries
    cdef real step = max(largest_lane(peaks), <real>SMALLEST_PEAK) / LARGEST_INTEGER
    cdef vec inverse = splat(1 / step)
    for i in range(q.length // LANES):
        entries = load(vector + i * LANES)
        whole = (entries * inverse + shift) - shift
        store(vector + i * LANES, whole)
        entries = entries - splat(step) * whole
        errors = errors + entries * entries
    for i in range(count):
        integers[i] = <int8_t><int32_t>vector[i]
    for i in range(count):
        total += integers[i]
    rounding.step, rounding.total = step, total
    rounding.norm, rounding.error = sqrt(lane_sum(energies)), sqrt(lane_sum(errors))


cdef inline Status round_panel(void* context, Py_ssize_t panel, Worker* worker) noexcept nogil:
    cdef Quantised* q = (<Quantising*>context).atoms
    cdef real* vector = (<Quantising*>context).scratch + 2 * worker.number * q.length
    cdef int8_t* integers = <int8_t*>(vector + q.length)
    cdef uint32_t* out = <uint32_t*>(q.integers + panel * q.groups * GROUP_BYTES)
    cdef Rounding rounding
    cdef uint32_t group
    cdef Py_ssize_t i, place, atom, groups = q.groups
    for place in range(PANEL):
        atom = panel * PANEL + place
        memset(vector, 0, q.length * sizeof(real))
        if atom < q.dictionary.p:
            unit_atom(q, atom, vector)
        round_vector(q, vector, integers, &rounding)
        for i in range(groups):
            memcpy(&group, integers + 4 * i, 4)
            out[i * PANEL + place] = group ^ 0x80808080U  # adds 128 to each byte
        q.steps[atom] = rounding.step if rounding.norm > 0 else 0
        q.errors[atom], q.rounded_norms[atom] = rounding.error, rounding.norm + rounding.error
        for i in range(q.rank):
            q.loadings[(panel * q.rank + i) * PANEL + place] = rounding.loadings[i]
    return OK


cdef inline bint normalise(Quantised* q) noexcept nogil:
    """Change the scales so that the atoms have unit norm. Return False if one is out of range."""
    cdef Dictionary* d = &q.dictionary
    cdef Py_ssize_t j
    cdef double norm
    for j in range(d.p):
        norm = sqrt(d.energies[j]) / d.scales[j]
        if d.energies[j] > 0 and not 1 / LARGEST_SCALE < norm < LARGEST_SCALE:
            return False
        q.relative_norms[j], q.largest_norm = norm, max(q.largest_norm, norm)
        if norm > 0:
            d.scales[j], d.energies[j] = <real>(1 / norm), 1
    if q.largest_norm > 0:
        multiply(q.relative_norms, q.relative_norms, 1 / q.largest_norm, d.p)
    return q.largest_norm > 0


cdef inline int quantise(
    Quantised* q, Arena* arena, ThreadPool* pool, cnp.ndarray atoms, cnp.ndarray directions
) except -1:
    """Return 0 if the norms of the atoms are out of range, and 1 otherwise."""
    cdef Py_ssize_t i, m = atoms.shape[0]
    find_scales(&q.dictionary, arena, pool, atoms, False, 0, False)
    q.length, q.groups = PADDING * task_count(m, PADDING), task_count(m, 4)
    q.panels, q.rank = task_count(atoms.shape[1], PANEL), directions.shape[1]
    q.slack = (m + SPARE_EPSILONS) * EPSILON
    cdef Py_ssize_t padded = q.panels * PANEL
    q.directions = <real*>allocate_zeros(arena, q.rank * q.length, sizeof(real))
    q.integers = <uint8_t*>allocate(arena, q.panels * q.groups, GROUP_BYTES)
    q.steps = <real*>allocate(arena, padded, sizeof(real))
    q.errors = <real*>allocate(arena, padded, sizeof(real))
    q.rounded_norms = <real*>allocate(arena, padded, sizeof(real))
    q.relative_norms = <real*>allocate_zeros(arena, padded, sizeof(real))
    q.loadings = <real*>allocate(arena, q.rank * padded, sizeof(real))
    pool.arena.refused = arena.refused  # the pool raises the MemoryError
    cdef Quantising job = Quantising(
        q, <real*>allocate(&pool.arena, 2 * pool.size * q.length, sizeof(real))
    )
    raise_failure(pool)
    if not normalise(q):
        return 0
    for i in range(q.rank):
        memcpy(q.directions + i * q.length, reals(directions) + i * m, m * sizeof(real))
    run_or_raise(pool, round_panel, &job, q.panels, 16.0 * PANEL * m)
    return 1
