# The exact pursuit of pursuit.pxd, with one scan per step in the place of a Gram matrix.
#
# The scan gives an upper bound on each atom's score. An atom whose bound exceeds the best exact
# score so far is scored exactly, so the atom that is chosen is the best of all.

from libc.stdint cimport int32_t

from coding_constants cimport ENERGY_NOISE_EPSILONS, FORWARD_SELECTION

from ..common.int8 cimport PANEL
from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.simd cimport EPSILON, real
from .basis cimport (
    FINISHED, GIVEN_UP, Basis, correlation_of, is_active, project, squared_noise, take_step,
)
from .quantised cimport Quantised, unit_atom
from .scan cimport BOUND, PROJECTED_BOUND, Query


cdef struct ScannedPursuit:
    Query query  # comes first, so that a pointer to it is a pointer to the whole
    Basis basis
    const Quantised* atoms
    int32_t best  # the atom whose exact score is the threshold of the query, or -1
    double credit  # the signal is given up after this many more exact products
    real* atom
    real* direction


cdef inline void init_scanned_pursuit(
    ScannedPursuit* pursuit, const Quantised* q, bint with_energies, Arena* arena
) noexcept nogil:
    pursuit.atoms = q
    pursuit.atom = <real*>allocate_zeros(arena, q.length, sizeof(real))
    pursuit.direction = <real*>allocate(arena, q.length, sizeof(real))
    pursuit.query.residual = pursuit.basis.pursuit.correlations
    pursuit.query.direction = pursuit.direction
    if with_energies:  # The scan prefetches one panel ahead.
        pursuit.query.energies = <real*>allocate(arena, (q.panels + 1) * PANEL, sizeof(real))


cdef inline void confirm(ScannedPursuit* pursuit, Py_ssize_t place) noexcept nogil:
    """Score a candidate exactly, unless it is clear that it cannot win."""
    cdef Query* query = &pursuit.query
    cdef int32_t atom = query.atoms[place]
    cdef real energy, floor = ENERGY_NOISE_EPSILONS * EPSILON
    if query.scores[place] < query.threshold or is_active(&pursuit.basis, atom):
        return
    cdef real value = correlation_of(&pursuit.basis, atom), score = value * value - query.noise
    pursuit.credit -= 1
    if score <= 0 or (query.positive and value < 0):
        return
    if query.score == PROJECTED_BOUND:
        if score / max(query.energies[atom], floor) < query.threshold:
            return
        unit_atom(pursuit.atoms, atom, pursuit.atom)
        energy = project(&pursuit.basis, pursuit.atom)
        pursuit.credit -= pursuit.basis.pursuit.active.size
        query.energies[atom] = energy - pursuit.atoms.slack
        score /= max(energy, floor)
    if score > query.threshold or (score == query.threshold and atom < pursuit.best):
        query.threshold, pursuit.best = score, atom


cdef inline void confirm_candidates(Query* query) noexcept nogil:
    """The most promising candidate comes first, because it rules out most of the others."""
    cdef ScannedPursuit* pursuit = <ScannedPursuit*>query
    cdef Py_ssize_t i, top = 0
    cdef double credit = pursuit.credit
    for i in range(query.count):
        top = i if query.scores[i] > query.scores[top] else top
    if query.count > 0:
        confirm(pursuit, top)
    for i in range(query.count):
        if i != top:
            confirm(pursuit, i)
    query.count = 0
    pursuit.basis.pursuit.space.worker.work += (credit - pursuit.credit) * pursuit.atoms.length


cdef inline Query* ask_for_best(ScannedPursuit* pursuit) noexcept nogil:
    """Prepare the query of the next step."""
    cdef Query* query = &pursuit.query
    cdef const Basis* basis = &pursuit.basis
    cdef bint is_forward = basis.pursuit.options.rule == FORWARD_SELECTION
    cdef real whole = 1 - pursuit.atoms.slack
    cdef Py_ssize_t j
    if is_forward and basis.steps == 0:
        for j in range(pursuit.atoms.panels * PANEL):
            query.energies[j] = whole
    # When an atom leaves a non-negative code, the energies rise, so their bounds still hold.
    query.score = PROJECTED_BOUND if is_forward and basis.steps > 0 else BOUND
    query.positive, query.noise = basis.pursuit.options.positive, squared_noise(basis)
    query.threshold, query.wanted, query.reduce, pursuit.best = 0, 0, confirm_candidates, -1
    return query


cdef inline void take_best(ScannedPursuit* pursuit) noexcept nogil:
    """Take the step that the scan has found."""
    cdef Basis* basis = &pursuit.basis
    cdef Py_ssize_t i
    if pursuit.best < 0:
        basis.progress = FINISHED
        return
    unit_atom(pursuit.atoms, pursuit.best, pursuit.atom)
    project(basis, pursuit.atom)
    for i in range(take_step(basis, pursuit.best, pursuit.atom, pursuit.direction)):
        if not correlation_of(basis, basis.pursuit.dropped[i]) <= 0:
            basis.progress = GIVEN_UP  # the fit is not the non-negative one on the chosen atoms
    if pursuit.credit < 0 and basis.progress != FINISHED:
        basis.progress = GIVEN_UP
