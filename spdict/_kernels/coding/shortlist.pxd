# Shortlist pursuit, an approximation of the pursuit of pursuit.pxd.
#
# One scan lists the atoms with the largest estimated correlations. Several exact steps follow, in
# which only the listed atoms compete. After each step the code is still the least-squares fit on
# its atoms, so only the choice of the atoms is approximate. The pursuit takes a few more atoms than
# the code may have, and backward elimination then removes the least useful ones.
#
# A warm start refits the atoms of an earlier code, eliminates some of them, and continues.

from libc.math cimport INFINITY, ceil, fabs, sqrt
from libc.stdint cimport int32_t

from coding_constants cimport ENERGY_NOISE_EPSILONS, FORWARD_SELECTION, LARGEST_INVERSE_TRACE
from scanning_constants cimport (
    FEWEST_REPLACED, LARGEST_ESTIMATE_ERROR, LISTED_ATOMS, REPLACED_FRACTION, STEPS_PER_SCAN,
    SURPLUS_FRACTION,
)

from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.scheduler cimport should_stop
from ..common.simd cimport EPSILON, real
from ..common.vectors cimport dot
from .active_set cimport ActiveSet
from .basis cimport (
    GIVEN_UP, RUNNING, Basis, drop_negative, enter, error_rounding, inner_products, is_active,
    leave, normalise_column, orthogonalise, product_tile, project, squared_noise, take_step,
)
from .options cimport PursuitOptions
from .quantised cimport Quantised, prefetch_atom, unit_atom
from .scan cimport ESTIMATE, Query, keep_best
from .scanned_pursuit cimport ScannedPursuit


cdef struct Shortlist:
    # The scratch memory of one thread.
    real* atoms[LISTED_ATOMS]  # at unit norm
    real correlations[LISTED_ATOMS]  # with the residual
    real energies[LISTED_ATOMS]  # outside the span
    real* coordinates  # in the basis, with a row per listed atom and a column per slot


cdef inline void init_shortlist(Shortlist* listed, const Quantised* q, Arena* arena) noexcept nogil:
    cdef Py_ssize_t i
    listed.coordinates = <real*>allocate(arena, LISTED_ATOMS * q.length, sizeof(real))
    for i in range(LISTED_ATOMS):
        listed.atoms[i] = <real*>allocate_zeros(arena, q.length, sizeof(real))


cdef inline Query* ask_for_shortlist(ScannedPursuit* pursuit) noexcept nogil:
    cdef Query* query = &pursuit.query
    query.score, query.positive = ESTIMATE, pursuit.basis.pursuit.options.positive
    query.noise, query.threshold, query.wanted, query.reduce = 0, 0, LISTED_ATOMS, keep_best
    return query


cdef inline void read_shortlist(ScannedPursuit* pursuit, Shortlist* listed) noexcept nogil:
    """Compute the correlations, the coordinates and the energies of the listed atoms."""
    cdef const Query* query = &pursuit.query
    cdef const ActiveSet* active = &pursuit.basis.pursuit.active
    cdef Py_ssize_t i, j, count = query.count, k = active.size
    cdef real* column
    for i in range(count):
        prefetch_atom(pursuit.atoms, query.atoms[min(i + 2, count - 1)])
        unit_atom(pursuit.atoms, query.atoms[i], listed.atoms[i])
        listed.energies[i] = 1
    inner_products(listed.atoms, count, query.residual, active.slots, listed.correlations)
    for j in range(k // 4):
        for i in range((count + 3) // 4):
            product_tile(
                <const real**>listed.atoms + 4 * i, <const real**>active.columns + 4 * j,
                active.slots, listed.coordinates + 4 * (j * LISTED_ATOMS + i), LISTED_ATOMS, 4, 4,
            )
    for j in range(k):
        column = listed.coordinates + j * LISTED_ATOMS
        if j >= k & -4:
            inner_products(listed.atoms, count, active.columns[j], active.slots, column)
        for i in range(count):
            listed.energies[i] -= column[i] * column[i]
    for i in range(count):
        if is_active(&pursuit.basis, query.atoms[i]):
            listed.energies[i] = -INFINITY


cdef inline Py_ssize_t best_listed(
    const ScannedPursuit* pursuit, const Shortlist* listed
) noexcept nogil:
    """Return the place of the best atom in the list, or -1 if none is of use."""
    cdef bint is_forward = pursuit.basis.pursuit.options.rule == FORWARD_SELECTION
    cdef real value, score, best_score = 0, noise = squared_noise(&pursuit.basis)
    cdef Py_ssize_t i, best = -1
    for i in range(pursuit.query.count):
        value = max(listed.correlations[i], 0) if pursuit.query.positive else listed.correlations[i]
        score = (value * value - noise) / (listed.energies[i] if is_forward else 1)
        if score > best_score and listed.energies[i] > ENERGY_NOISE_EPSILONS * EPSILON:
            best, best_score = i, score
    return best


cdef inline bint is_informative(
    const ScannedPursuit* pursuit, const Shortlist* listed
) noexcept nogil:
    """Are the errors of the estimates in the list small, compared with the correlations?"""
    cdef real error, errors = 0
    cdef Py_ssize_t i, count = pursuit.query.count
    for i in range(count):
        error = sqrt(pursuit.query.scores[i]) - fabs(listed.correlations[i])
        errors += error * error
    return errors <= LARGEST_ESTIMATE_ERROR**2 * dot(listed.correlations, listed.correlations, count)


cdef inline void take_listed(ScannedPursuit* pursuit, Shortlist* listed) noexcept nogil:
    """Take steps among the atoms that the scan has listed."""
    cdef Basis* basis = &pursuit.basis
    cdef ActiveSet* active = &basis.pursuit.active
    cdef Py_ssize_t step, i, best, count = pursuit.query.count
    cdef real z
    cdef real* column
    read_shortlist(pursuit, listed)
    if not is_informative(pursuit, listed) or best_listed(pursuit, listed) < 0:
        basis.progress = GIVEN_UP
        return
    for step in range(STEPS_PER_SCAN):
        best = best_listed(pursuit, listed)
        if best < 0:
            return
        z = listed.correlations[best] / sqrt(listed.energies[best])
        if step > 0 and <double>z * z <= 2 * basis.pursuit.options.lambda1:
            return  # only a fresh list can show that no atom is worth its price
        for i in range(active.size):
            active.row[i] = listed.coordinates[i * LISTED_ATOMS + best]
        # When an atom leaves, the basis rotates and the coordinates are out of date.
        if (take_step(basis, pursuit.query.atoms[best], listed.atoms[best], pursuit.direction) > 0
                or basis.progress != RUNNING or step == STEPS_PER_SCAN - 1):
            return
        column = listed.coordinates + (active.size - 1) * LISTED_ATOMS
        inner_products(listed.atoms, count, pursuit.direction, active.slots, column)
        for i in range(count):
            listed.correlations[i] -= z * column[i]
            listed.energies[i] -= column[i] * column[i]
        listed.energies[best] = -INFINITY


cdef inline Py_ssize_t least_useful(Basis* basis, double* rise) noexcept nogil:
    """Return the slot whose removal raises the squared error least, by a**2 / diag(inv(G))."""
    cdef const ActiveSet* active = &basis.pursuit.active
    cdef real* diagonal = basis.scratch
    cdef const real* column
    cdef Py_ssize_t i, j, slot = 0, k = active.size
    cdef double value
    for i in range(k):
        diagonal[i] = 0
    for j in range(k):
        column = active.columns[j] + active.slots
        for i in range(k):
            diagonal[i] += column[i] * column[i]
    rise[0] = INFINITY
    for i in range(k):
        value = <double>basis.pursuit.coefficients[i] * basis.pursuit.coefficients[i] / diagonal[i]
        if value < rise[0]:
            slot, rise[0] = i, value
    return slot


cdef inline void eliminate(Basis* basis, Py_ssize_t most) noexcept nogil:
    """Remove atoms until at most `most` are left, and none that the other limits can spare."""
    cdef const ActiveSet* active = &basis.pursuit.active
    cdef const PursuitOptions* options = &basis.pursuit.options
    cdef Py_ssize_t slot
    cdef double rise
    while active.size > 0:
        if should_stop(basis.pursuit.space.worker, 4.0 * active.slots * active.size):
            return
        slot = least_useful(basis, &rise)
        if (active.size <= most and basis.error + rise + error_rounding(basis) > options.max_error
                and rise > max(2 * options.lambda1, squared_noise(basis))):
            return
        leave(basis, slot)
        if options.positive:
            drop_negative(basis)


cdef inline void start_from(
    ScannedPursuit* pursuit, const int32_t* atoms, Py_ssize_t count
) noexcept nogil:
    """Fit the signal with these atoms, and then remove those that are to be replaced."""
    cdef Basis* basis = &pursuit.basis
    cdef const ActiveSet* active = &basis.pursuit.active
    cdef Py_ssize_t i
    cdef real pivot, z
    count = min(count, basis.problem.rank)
    for i in range(count):
        if should_stop(basis.pursuit.space.worker, 4.0 * active.slots * active.size):
            return
        unit_atom(pursuit.atoms, atoms[i], pursuit.atom)
        project(basis, pursuit.atom)
        pivot = orthogonalise(basis, pursuit.atom)
        if pivot * LARGEST_INVERSE_TRACE > count:  # otherwise the atom adds almost nothing new
            z = normalise_column(basis, pivot)
            if z > 0 or not basis.pursuit.options.positive:
                enter(basis, atoms[i], pivot, z)
                if basis.pursuit.options.positive:
                    drop_negative(basis)
    count = min(active.size, basis.pursuit.options.max_atoms)
    eliminate(basis, count - max(<Py_ssize_t>(REPLACED_FRACTION * count), FEWEST_REPLACED))


cdef inline void allow_surplus(Basis* basis) noexcept nogil:
    """Raise the limit on the atoms, so that the last scan is used to the full."""
    cdef Py_ssize_t k = basis.pursuit.active.size, most = basis.pursuit.options.max_atoms
    cdef Py_ssize_t scans = <Py_ssize_t>ceil((most - k) * (1 + SURPLUS_FRACTION) / STEPS_PER_SCAN)
    # In a short code, a larger surplus would replace the greedy choice rather than improve it.
    basis.pursuit.options.max_atoms = min(k + scans * STEPS_PER_SCAN, most + most // 2)
