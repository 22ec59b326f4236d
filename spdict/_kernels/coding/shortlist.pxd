# Shortlist pursuit, an approximation of the pursuit of pursuit.pxd.
#
# One scan lists the atoms with the largest estimated correlations. Several exact steps follow, in
# which only the listed atoms compete. After each step the code is still the least-squares fit on
# its atoms, so only the choice of the atoms is approximate.
#
# A warm start refits the atoms of an earlier code, removes the least useful of them by backward
# elimination, and replaces these in the same way.

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t

from coding_constants cimport ENERGY_NOISE_EPSILONS, FORWARD_SELECTION, LARGEST_INVERSE_TRACE

from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.scheduler cimport should_stop
from ..common.simd cimport EPSILON, real
from ..common.vectors cimport dot
from .active_set cimport ActiveSet
from .basis cimport (
    FINISHED, GIVEN_UP, RUNNING, Basis, drop_negative, enter, inner_products, is_active, leave,
    normalise_column, orthogonalise, product_tile, project, squared_noise, take_step,
)
from .quantised cimport Quantised, unit_atom
from .scan cimport ESTIMATE, Query, keep_best
from .scanned_pursuit cimport ScannedPursuit


cdef struct Shortlist:
    # The scratch memory of one thread. Each array has `width` entries, or `width` rows.
    Py_ssize_t width  # a multiple of 4
    Py_ssize_t steps  # per scan
    double ratio
    real** atoms  # at unit norm
    real* correlations  # with the residual
    real* energies  # outside the span
    real* coordinates  # in the basis, with one column per slot


cdef inline void init_shortlist(Shortlist* listed, const Quantised* q, Arena* arena) noexcept nogil:
    """Set the width first."""
    cdef Py_ssize_t i, width = listed.width
    cdef real* storage = <real*>allocate_zeros(arena, width * q.length, sizeof(real))
    listed.atoms = <real**>allocate(arena, width, sizeof(real*))
    listed.correlations = <real*>allocate(arena, width, sizeof(real))
    listed.energies = <real*>allocate(arena, width, sizeof(real))
    listed.coordinates = <real*>allocate(arena, width * q.length, sizeof(real))
    for i in range(0 if arena.refused else width):
        listed.atoms[i] = storage + i * q.length


cdef inline void ask_for_shortlist(ScannedPursuit* pursuit, const Shortlist* listed) noexcept nogil:
    cdef Query* query = &pursuit.query
    query.score, query.positive = ESTIMATE, pursuit.basis.pursuit.options.positive
    query.noise, query.threshold, query.wanted, query.reduce = 0, 0, listed.width, keep_best


cdef inline void read_shortlist(ScannedPursuit* pursuit, Shortlist* listed) noexcept nogil:
    """Compute the correlations, the coordinates and the energies of the listed atoms."""
    cdef const Query* query = &pursuit.query
    cdef const ActiveSet* active = &pursuit.basis.pursuit.active
    cdef Py_ssize_t i, j, count = query.count, width = listed.width, k = active.size
    cdef real* column
    for i in range(count):
        unit_atom(pursuit.atoms, query.atoms[i], listed.atoms[i])
        listed.energies[i] = 1
    inner_products(listed.atoms, count, query.residual, active.slots, listed.correlations)
    for j in range(k // 4):
        for i in range((count + 3) // 4):
            product_tile(
                <const real**>listed.atoms + 4 * i, <const real**>active.columns + 4 * j,
                active.slots, listed.coordinates + 4 * (j * width + i), width, 4, 4,
            )
    for j in range(k):
        column = listed.coordinates + j * width
        if j >= k & -4:
            inner_products(listed.atoms, count, active.columns[j], active.slots, column)
        for i in range(count):
            listed.energies[i] -= column[i] * column[i]
    for i in range(count):
        if is_active(&pursuit.basis, query.atoms[i]):
            listed.energies[i] = -INFINITY


cdef inline Py_ssize_t best_listed(
    const ScannedPursuit* pursuit, const Shortlist* listed, real* best_score
) noexcept nogil:
    """Return the place of the best atom in the list, or -1 if none is of use."""
    cdef bint is_forward = pursuit.basis.pursuit.options.rule == FORWARD_SELECTION
    cdef real value, score, noise = squared_noise(&pursuit.basis)
    cdef Py_ssize_t i, best = -1
    best_score[0] = 0
    for i in range(pursuit.query.count):
        value = max(listed.correlations[i], 0) if pursuit.query.positive else listed.correlations[i]
        score = (value * value - noise) / (listed.energies[i] if is_forward else 1)
        if score > best_score[0] and listed.energies[i] > ENERGY_NOISE_EPSILONS * EPSILON:
            best, best_score[0] = i, score
    return best


cdef inline bint is_informative(
    const ScannedPursuit* pursuit, const Shortlist* listed
) noexcept nogil:
    """Are the errors of the estimates in the list small, compared with the correlations?"""
    cdef real error, errors = 0
    cdef Py_ssize_t i, count = pursuit.query.count
    for i in range(count):
        error = sqrt(pursuit.query.scores[i]) - abs(listed.correlations[i])
        errors += error * error
    return 16 * errors <= dot(listed.correlations, listed.correlations, count)


cdef inline void take_listed(ScannedPursuit* pursuit, Shortlist* listed) noexcept nogil:
    """Take steps among the atoms that the scan has listed."""
    cdef Basis* basis = &pursuit.basis
    cdef ActiveSet* active = &basis.pursuit.active
    cdef Py_ssize_t step, i, best, count = pursuit.query.count
    cdef real z, score
    cdef real* column
    cdef double cut = pursuit.query.threshold / basis.error
    read_shortlist(pursuit, listed)
    if not is_informative(pursuit, listed):
        basis.progress = GIVEN_UP
        return
    for step in range(listed.steps):
        best = best_listed(pursuit, listed, &score)
        if best < 0:
            basis.progress = RUNNING if step > 0 else FINISHED
            return
        if step > 0 and (
            score < listed.ratio * cut * basis.error
            or listed.correlations[best]**2 <= 2 * basis.pursuit.options.lambda1 * listed.energies[best]
        ):
            return  # an atom outside the list is probably better
        for i in range(active.size):
            active.row[i] = listed.coordinates[i * listed.width + best]
        z = listed.correlations[best] / sqrt(listed.energies[best])
        # When an atom leaves, the basis rotates and the coordinates are out of date.
        if (take_step(basis, pursuit.query.atoms[best], listed.atoms[best], pursuit.direction) > 0
                or basis.progress != RUNNING or step == listed.steps - 1):
            return
        column = listed.coordinates + (active.size - 1) * listed.width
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


cdef inline void start_from(
    ScannedPursuit* pursuit, const int32_t* atoms, Py_ssize_t count, Py_ssize_t replaced
) noexcept nogil:
    """Fit the signal with these atoms, and then remove at least `replaced` of them."""
    cdef Basis* basis = &pursuit.basis
    cdef const ActiveSet* active = &basis.pursuit.active
    cdef Py_ssize_t i, slot, kept
    cdef real pivot, z
    cdef double rise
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
    kept = min(active.size, basis.pursuit.options.max_atoms) - replaced
    while active.size > 0:
        if should_stop(basis.pursuit.space.worker, 4.0 * active.slots * active.size):
            return
        slot = least_useful(basis, &rise)
        if (active.size <= kept and basis.error + rise > basis.pursuit.options.max_error
                and rise > max(2 * basis.pursuit.options.lambda1, squared_noise(basis))):
            return
        leave(basis, slot)
        if basis.pursuit.options.positive and active.size > 0:
            drop_negative(basis)
