# The least-squares fit of one signal on a changing set of unit atoms, without a Gram matrix.
#
# This is the active set of active_set.pxd, with the m coordinates in the place of the atoms. The
# upper part of its columns is then an orthonormal basis of the span of the active atoms, and the
# "correlations" of the pursuit are the residual itself. The basis grows by Gram-Schmidt, repeated
# if one pass cancels too much. The limits and the tolerances are those of pursuit.pxd.
#
# Daniel, Gragg, Kaufman and Stewart, "Reorthogonalization and stable algorithms for updating the
# Gram-Schmidt QR factorization", Mathematics of Computation, 1976.

from libc.math cimport fabs
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from coding_constants cimport (
    CORRELATION_NOISE_EPSILONS, ENERGY_NOISE_EPSILONS, LARGEST_INVERSE_TRACE, PIVOT_EPSILONS,
    SPARE_STEPS, STEPS_PER_ATOM,
)
from scanning_constants cimport SECOND_PASS_BELOW

from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.simd cimport (
    EPSILON, LANES, in_register, inverse_sqrt, lane_sum, load, real, splat, unrolled, vec,
)
from ..common.vectors cimport Combination, axpy, dot, multiply, subtract
from .active_set cimport (
    ActiveSet, add_atom, clear, drop_slot, init_active_set, inverse_trace, isolate_slot, make_room,
)
from .dictionary cimport Dictionary, atom_entries
from .problem cimport Problem
from .pursuit cimport Pursuit, read_code, step_to_boundary, update_coefficients
from .workspace cimport Workspace, exact_error, has_spikes


cdef enum Progress:
    RUNNING
    FINISHED
    GIVEN_UP  # another method must code this signal


cdef struct Basis:
    Pursuit pursuit  # only its options, active set, correlations and coefficients are in use
    Problem problem  # the signal, for the workspace that the signals of a block share
    Progress progress
    double error  # the squared norm of the residual
    double size  # norm(x) + sum(abs(a)), to which rounding errors are proportional
    Py_ssize_t steps
    real* scratch


cdef inline unrolled product_tile(
    const real** left, const real** right, Py_ssize_t length, real* out, Py_ssize_t stride,
    int rows, int columns,
) noexcept nogil:
    """`rows` and `columns` are constants at each call, so the sums stay in registers."""
    cdef vec sums[4][4]
    cdef vec others[4]
    cdef vec entries
    cdef Py_ssize_t block
    cdef int i, j
    for i in range(rows):
        for j in range(columns):
            sums[i][j] = splat(0)
    for block in range(length // LANES):
        for j in range(columns):
            others[j] = in_register(load(right[j] + block * LANES))
        for i in range(rows):
            entries = in_register(load(left[i] + block * LANES))
            for j in range(columns):
                sums[i][j] = sums[i][j] + entries * others[j]
    for i in range(rows):
        for j in range(columns):
            out[j * stride + i] = lane_sum(sums[i][j])


cdef inline void inner_products(
    real** left, Py_ssize_t count, const real* vector, Py_ssize_t length, real* out
) noexcept nogil:
    """out[i] = left[i] @ vector, for padded vectors."""
    cdef Py_ssize_t i
    for i in range(count // 4):
        product_tile(<const real**>left + 4 * i, &vector, length, out + 4 * i, 0, 4, 1)
    for i in range(count & -4, count):
        out[i] = dot(left[i], vector, length)


cdef inline void init_basis(
    Basis* basis, Workspace* space, const Problem* coordinates
) noexcept nogil:
    """`coordinates` has a dictionary with one atom for each entry of a padded signal."""
    cdef Arena* arena = &space.worker.arena
    cdef Pursuit* pursuit = &basis.pursuit
    cdef Py_ssize_t length = coordinates.dictionary.padded
    pursuit.space = space
    init_active_set(&pursuit.active, coordinates, arena)
    pursuit.correlations = <real*>allocate_zeros(arena, length, sizeof(real))
    pursuit.coefficients = <real*>allocate(arena, length, sizeof(real))
    pursuit.feasible = <real*>allocate(arena, length, sizeof(real))
    pursuit.dropped = <int32_t*>allocate(arena, length, sizeof(int32_t))
    basis.scratch = <real*>allocate(arena, length, sizeof(real))


cdef inline void load_code(Basis* basis) noexcept nogil:
    """Put this signal and its code into the shared workspace."""
    basis.pursuit.space.problem = basis.problem
    read_code(&basis.pursuit)


cdef inline double error_rounding(const Basis* basis) noexcept nogil:
    return ENERGY_NOISE_EPSILONS * EPSILON * basis.size * basis.size


cdef inline void check_limits(Basis* basis) noexcept nogil:
    """Finish if the code has enough atoms, or if its error is small enough."""
    cdef Pursuit* pursuit = &basis.pursuit
    cdef Py_ssize_t k = pursuit.active.size
    cdef double error = basis.error, max_error = pursuit.options.max_error
    if max_error > 0 and k > 0 and fabs(error - max_error) < error_rounding(basis):
        load_code(basis)
        error = exact_error(pursuit.space)
    if (k >= min(pursuit.options.max_atoms, basis.problem.rank)
            or error <= max(max_error, squared_noise(basis))):
        basis.progress = FINISHED


cdef inline void start_basis(Basis* basis) noexcept nogil:
    """Start from the empty code. Set the problem and the options first."""
    cdef const Problem* problem = &basis.problem
    clear(&basis.pursuit.active)
    memcpy(basis.pursuit.correlations, problem.signal, problem.dictionary.m * sizeof(real))
    basis.progress, basis.error, basis.size, basis.steps = RUNNING, problem.energy, problem.norm, 0


cdef inline real squared_noise(const Basis* basis) noexcept nogil:
    """A smaller squared correlation is rounding noise."""
    cdef double noise = CORRELATION_NOISE_EPSILONS * EPSILON * basis.size
    return noise * noise


cdef inline real correlation_of(const Basis* basis, Py_ssize_t atom) noexcept nogil:
    cdef const Dictionary* d = basis.problem.dictionary
    return d.scales[atom] * dot(atom_entries(d, atom), basis.pursuit.correlations, d.m)


cdef inline bint contains(const int32_t* atoms, Py_ssize_t count, int32_t atom) noexcept nogil:
    cdef int32_t matches = 0
    cdef Py_ssize_t i
    for i in range(count):
        matches += atoms[i] == atom
    return matches > 0


cdef inline bint is_active(const Basis* basis, int32_t atom) noexcept nogil:
    return contains(basis.pursuit.active.atoms, basis.pursuit.active.size, atom)


cdef inline real project(Basis* basis, const real* atom) noexcept nogil:
    """Put a unit atom's coordinates in the basis into `active.row`. Return its energy outside."""
    cdef ActiveSet* active = &basis.pursuit.active
    inner_products(active.columns, active.size, atom, active.slots, active.row)
    return 1 - dot(active.row, active.row, active.size)


cdef inline real orthogonalise(Basis* basis, const real* atom) noexcept nogil:
    """Write the atom's part outside the span as the next column, and return its energy.

    `active.row` must hold the atom's coordinates. Return 0 if there is no memory.
    """
    cdef ActiveSet* active = &basis.pursuit.active
    if not make_room(active):
        return 0
    cdef real* column = active.columns[active.size]
    cdef Combination terms = Combination(<const real**>active.columns, active.row, active.size)
    subtract(column, atom, &terms, 0, active.slots, 1)
    cdef real pivot = dot(column, column, active.slots)
    if pivot >= SECOND_PASS_BELOW:
        return pivot
    terms.weights = basis.scratch
    inner_products(active.columns, active.size, column, active.slots, terms.weights)
    subtract(column, column, &terms, 0, active.slots, 1)
    axpy(active.row, 1, terms.weights, active.size)
    return dot(column, column, active.slots)


cdef inline real normalise_column(Basis* basis, real pivot) noexcept nogil:
    """Call `orthogonalise` first. Return the product of the new unit vector with the residual."""
    cdef ActiveSet* active = &basis.pursuit.active
    cdef real* column = active.columns[active.size]
    multiply(column, column, inverse_sqrt(pivot), active.slots)
    return dot(column, basis.pursuit.correlations, active.slots)


cdef inline void enter(Basis* basis, Py_ssize_t atom, real pivot, real z) noexcept nogil:
    """Add the atom and refit the code. `z` comes from `normalise_column`."""
    cdef Pursuit* pursuit = &basis.pursuit
    cdef Py_ssize_t k = pursuit.active.size, slots = pursuit.active.slots
    cdef real inverse_root = inverse_sqrt(pivot)
    cdef const real* column = add_atom(&pursuit.active, atom, 1, inverse_root, False)
    update_coefficients(pursuit.coefficients, column + slots, k, splat(z), splat(0))
    axpy(pursuit.correlations, -z, column, slots)
    basis.error = dot(pursuit.correlations, pursuit.correlations, slots)
    basis.size += fabs(z * inverse_root)
    pursuit.feasible[k] = 0


cdef inline void leave(Basis* basis, Py_ssize_t slot) noexcept nogil:
    """Remove the atom in this slot and refit the code."""
    cdef Pursuit* pursuit = &basis.pursuit
    cdef ActiveSet* active = &pursuit.active
    cdef Py_ssize_t last = active.size - 1
    cdef const real* column = isolate_slot(active, slot)
    cdef real z = pursuit.coefficients[slot] / column[active.slots + slot]
    axpy(pursuit.correlations, z, column, active.slots)
    axpy(pursuit.coefficients, -z, column + active.slots, active.size)
    drop_slot(active, slot)
    pursuit.coefficients[slot], pursuit.coefficients[last] = pursuit.coefficients[last], 0
    pursuit.feasible[slot] = pursuit.feasible[last]
    basis.error = dot(pursuit.correlations, pursuit.correlations, active.slots)


cdef inline Py_ssize_t drop_negative(Basis* basis) noexcept nogil:
    """Drop atoms until the fit is positive, as in pursuit.pxd. Return their number."""
    cdef Pursuit* pursuit = &basis.pursuit
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t slot = step_to_boundary(pursuit)
    while slot >= 0:
        pursuit.dropped[count] = pursuit.active.atoms[slot]
        count += 1
        leave(basis, slot)
        slot = step_to_boundary(pursuit)
    return count


cdef inline Py_ssize_t take_step(
    Basis* basis, Py_ssize_t atom, const real* entries, real* direction
) noexcept nogil:
    """Add the chosen atom if it is worth its price, and return how many atoms then leave.

    `active.row` must hold its coordinates. `direction` receives the unit vector that it adds.
    """
    cdef Pursuit* pursuit = &basis.pursuit
    cdef ActiveSet* active = &pursuit.active
    cdef Py_ssize_t most = min(pursuit.options.max_atoms, basis.problem.rank)
    cdef real pivot = orthogonalise(basis, entries)
    basis.steps += 1  # only rounding can make the pursuit cycle
    if not pivot > PIVOT_EPSILONS * EPSILON or basis.steps > STEPS_PER_ATOM * most + SPARE_STEPS:
        basis.progress = GIVEN_UP
        return 0
    cdef real z = normalise_column(basis, pivot)
    if <double>z * z <= 2 * pursuit.options.lambda1:
        basis.progress = FINISHED
        return 0
    memcpy(direction, active.columns[active.size], active.slots * sizeof(real))
    enter(basis, atom, pivot, z)
    cdef Py_ssize_t dropped = drop_negative(basis) if pursuit.options.positive else 0
    check_limits(basis)
    return dropped


cdef inline bint read_accurate_code(Basis* basis) noexcept nogil:
    """Put the code into the workspace. Return False if it needs double precision."""
    load_code(basis)
    return (
        basis.progress == FINISHED
        and inverse_trace(&basis.pursuit.active) <= LARGEST_INVERSE_TRACE
        and not has_spikes(basis.pursuit.space, basis.error)
    )
