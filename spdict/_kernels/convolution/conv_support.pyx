"""The linear system of the shifted atoms in the support of a convolutional code.

Problem: solve (F^T M F + diag(ridges)) b = g, where the columns of F are those shifted atoms.
Method: conjugate gradients, preconditioned by the diagonal. For a 1-D signal the preconditioner is
a Cholesky factor, with which one step is usually enough.
Invariant: the value of each entry is its component of the search direction.
"""

cimport numpy as cnp
from libc.math cimport fabs, sqrt
from libc.string cimport memset

from convolution_constants cimport LEAST_CURVATURE

from ..common.arrays cimport data_of, new_vector
from ..common.memory cimport allocate
from ..common.scheduler cimport NO_MEMORY, OK, Scheduler, Status, Worker
from ..common.simd cimport real
from .bank cimport Bank, correlate_atom
from .batch cimport Batch, entry_count, for_each_signal, init_batch, write_codes
from .envelope cimport Envelope, factorise, solve_factored
from .tiles cimport (
    Entry, Signal, Tile, add_atoms, load_mask, load_tile, read_tiles, refused, set_curvature,
    write_tiles,
)

cnp.import_array()


cdef struct Unknown:
    double solution
    double residual
    double product  # of the matrix and the search direction


cdef struct Part:
    # The unknowns of one tile, and its terms of the inner products.
    Unknown* unknowns
    real* directions  # the preconditioned residuals
    double curvature
    double energy


cdef struct System:
    const Batch* batch
    const double* ridges
    const double* tolerances
    Py_ssize_t most_steps
    double* solutions
    double* errors
    Signal* signal
    Part* parts
    bint is_flat
    Envelope factor
    real* samples  # F times the search direction
    double step
    double carry  # the weight of the last direction in the next


cdef Status prepare_tile(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    cdef const System* system = <System*>context
    cdef const Tile* tile = system.signal.tiles + number
    cdef const real* mask = load_mask(system.signal, tile, worker)
    cdef Entry* entry
    cdef Py_ssize_t i
    for i in range(tile.count):
        entry = tile.entries + i
        set_curvature(entry, system.signal.bank, mask, system.ridges[entry.atom])
        if entry.energy + system.ridges[entry.atom] <= LEAST_CURVATURE:  # The mask hides this atom.
            entry.inverse_curvature = 0
        system.parts[number].unknowns[i] = Unknown(0, system.step * entry.value, 0)
        entry.value = 0
    return OK


cdef Status synthesise(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    """Find the next search direction, and add its atoms to the samples."""
    cdef const System* system = <System*>context
    cdef const Tile* tile = system.signal.tiles + number
    cdef const real* directions = system.parts[number].directions
    cdef Py_ssize_t i
    for i in range(tile.count):
        tile.entries[i].value = directions[i] + system.carry * tile.entries[i].value
    add_atoms(system.signal, tile, system.samples, 1, worker)
    return OK


cdef Status correlate(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    cdef const System* system = <System*>context
    cdef Bank bank = system.signal.bank[0]
    cdef const Tile* tile = system.signal.tiles + number
    cdef Unknown* unknowns = system.parts[number].unknowns
    cdef const Entry* entry
    cdef Py_ssize_t i
    cdef double product, curvature = 0
    if tile.count == 0:
        return OK
    cdef const real* buffer = load_tile(system.signal, tile, system.samples, worker)
    for i in range(tile.count):
        entry = tile.entries + i
        product = system.ridges[entry.atom] * entry.value + correlate_atom(
            &bank, entry.atom, buffer + entry.offset
        )
        unknowns[i].product = product
        curvature += product * entry.value
    system.parts[number].curvature = curvature
    return OK


cdef Status advance(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    cdef const System* system = <System*>context
    cdef const Tile* tile = system.signal.tiles + number
    cdef Unknown* unknowns = system.parts[number].unknowns
    cdef Py_ssize_t i
    cdef real* directions = system.parts[number].directions
    cdef double energy = 0, step = system.step
    for i in range(tile.count):
        unknowns[i].solution += step * tile.entries[i].value
        unknowns[i].residual -= step * unknowns[i].product
        directions[i] = <real>(tile.entries[i].inverse_curvature * unknowns[i].residual)
        energy += directions[i] * unknowns[i].residual
    system.parts[number].energy = energy
    return OK


cdef Part total_of(const System* system) noexcept nogil:
    cdef Part total = Part(NULL, NULL, 0, 0)
    cdef Py_ssize_t i
    for i in range(system.signal.tile_count):
        total.curvature += system.parts[i].curvature
        total.energy += system.parts[i].energy
    return total


cdef double preconditioned_energy(const System* system) noexcept nogil:
    """`advance` has applied the diagonal. A factor replaces that, on all the tiles at once."""
    cdef const Unknown* unknowns = system.parts[0].unknowns
    cdef real* directions = system.parts[0].directions
    cdef Py_ssize_t i
    cdef double energy = 0
    if system.factor.entries == NULL:
        return total_of(system).energy
    for i in range(system.factor.count):
        directions[i] = <real>unknowns[i].residual
    solve_factored(&system.factor, directions)
    for i in range(system.factor.count):
        energy += directions[i] * unknowns[i].residual
    return max(energy, 0.0)


cdef Status iterate(System* system) noexcept nogil:
    cdef Signal* signal = system.signal
    cdef double entries = entry_count(signal), work = entries * signal.bank.size
    cdef double energy = 0, first_energy = 0, last_energy, curvature
    cdef Py_ssize_t step
    cdef Status status = read_tiles(signal, prepare_tile, system, work)
    for step in range(system.most_steps + 1):
        status = status or read_tiles(signal, advance, system, 4 * entries)
        if status != OK:
            break
        last_energy, energy = energy, preconditioned_energy(system)
        first_energy = first_energy if step else energy
        system.errors[signal.number] = sqrt(energy / first_energy) if energy else 0
        if not system.errors[signal.number] > system.tolerances[signal.number]:
            break
        system.carry = energy / last_energy if step else 0
        memset(system.samples, 0, signal.size * sizeof(real))
        status = (write_tiles(signal, synthesise, system, work)
                  or read_tiles(signal, correlate, system, work))
        curvature = total_of(system).curvature
        if not curvature > 0:
            break
        system.step = energy / curvature
    return status


cdef Status solve_signal(void* context, Signal* signal) noexcept nogil:
    cdef System system = (<System*>context)[0]
    cdef Py_ssize_t i, j, first = system.batch.starts[signal.number], count = entry_count(signal)
    cdef Unknown* unknowns = <Unknown*>allocate(&signal.arena, count, sizeof(Unknown))
    cdef real* directions = <real*>allocate(&signal.arena, count, sizeof(real))
    cdef double peak = 0
    system.signal = signal
    system.parts = <Part*>allocate(&signal.arena, signal.tile_count, sizeof(Part))
    system.samples = <real*>allocate(&signal.arena, signal.size, sizeof(real))
    if refused(signal.owner, &signal.arena) != OK:
        return NO_MEMORY
    for i in range(signal.tile_count):
        system.parts[i] = Part(unknowns, directions, 0, 0)
        unknowns += signal.tiles[i].count
        directions += signal.tiles[i].count
    for i in range(count):
        peak = max(peak, fabs(system.batch.values[first + i]))
    system.step = 1 / peak if peak else 0  # This brings the right side into the range of float32.
    cdef Status status = OK
    if system.is_flat:
        status = factorise(&system.factor, signal, system.batch.rows + first, system.ridges, count)
    status = status or iterate(&system)
    if status != OK:
        return status
    for i in range(signal.tile_count):
        for j in range(signal.tiles[i].count):
            signal.tiles[i].entries[j].value = system.parts[i].unknowns[j].solution
    write_codes(signal, peak, system.solutions + first, NULL)
    return OK


def solve_on_support(filters, domain, right_sides, cnp.ndarray ridges, cnp.ndarray tolerances,
                     Py_ssize_t most_steps, int threads):
    cdef Scheduler scheduler = Scheduler(threads)
    cdef Batch batch
    cdef System system
    init_batch(&batch, filters, domain, right_sides, &scheduler.pool)
    solutions = new_vector(len(right_sides.values), cnp.NPY_DOUBLE)
    errors = new_vector(batch.count, cnp.NPY_DOUBLE)
    system.batch, system.most_steps = &batch, most_steps
    system.tolerances = <double*>data_of(tolerances, cnp.NPY_DOUBLE)
    system.is_flat, system.factor.entries = filters.axes == 1, NULL
    system.ridges = <double*>data_of(ridges, cnp.NPY_DOUBLE)
    system.solutions = <double*>data_of(solutions, cnp.NPY_DOUBLE)
    system.errors = <double*>data_of(errors, cnp.NPY_DOUBLE)
    for_each_signal(&batch, solve_signal, &system, 100.0 * len(solutions) * batch.bank.size)
    return solutions, errors
