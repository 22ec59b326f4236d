# The atoms, packed for the buffers in which the tiles of a signal are worked on.
#
# A signal has the shape (height, width, channels) in C order, and a 1-D signal has one row. A row
# of an atom is therefore a run of width * channels consecutive samples.

cimport numpy as cnp
from libc.stdint cimport int32_t

from convolution_constants cimport TILE_LENGTH, TILE_SIDE, WINDOW_WIDTHS, Boundary

from ..common.arrays cimport data_of
from ..common.memory cimport allocate, allocate_zeros
from ..common.scheduler cimport ThreadPool, raise_failure, task_count
from ..common.simd cimport LANES, real, spread_stride, unrolled
from ..common.vectors cimport dot

cdef extern from "../convolution/patches.h" nogil:
    const int NARROW_LANES
    const int SMALL_ROWS
    const int SMALL_STRIDE

    ctypedef struct PatchLayout:
        const int32_t* offsets
        int vectors
        int lanes

    real patch_dot(PatchLayout layout, const real* atom, const real* patch)
    void patch_add(PatchLayout layout, const real* atom, real* patch, const real* mask, real weight)


cdef struct Bank:
    Py_ssize_t count
    Py_ssize_t[2] shape  # the height and the width of an atom
    Py_ssize_t channels
    Py_ssize_t size  # the number of samples in an atom
    Boundary boundary
    Py_ssize_t[2] tile_shape  # in positions
    Py_ssize_t[2] reach  # how far beyond the positions of its tile a task may change samples
    Py_ssize_t stride  # between the rows of a buffer
    Py_ssize_t buffer_size
    PatchLayout layout
    Py_ssize_t padded_size
    const double* atoms  # as given, one after another
    real* packed  # with padded rows
    real* squares  # of `packed`
    double* energies


cdef inline void choose_tiles(Bank* bank, bint is_flat) noexcept nogil:
    """A tile is no smaller than its reach, so it overlaps only the tiles next to it."""
    cdef Py_ssize_t width = TILE_LENGTH // bank.channels if is_flat else TILE_SIDE
    cdef Py_ssize_t least_width = bank.shape[1] * (1 + is_flat * WINDOW_WIDTHS)
    bank.tile_shape[0] = 1 if is_flat else max(<Py_ssize_t>TILE_SIDE, bank.shape[0])
    bank.tile_shape[1] = TILE_SIDE * task_count(max(width, least_width), TILE_SIDE)
    bank.reach = [bank.shape[0] - 1, bank.tile_shape[1] if is_flat else bank.shape[1] - 1]
    bank.stride = spread_stride((bank.tile_shape[1] + bank.shape[1] - 1) * bank.channels + LANES)
    bank.stride = max(bank.stride, SMALL_STRIDE)
    bank.buffer_size = (bank.tile_shape[0] + bank.shape[0] - 1) * bank.stride


cdef inline int init_bank(Bank* bank, filters, ThreadPool* pool) except -1:
    """Read an object with the fields of `Filters` in interface.py."""
    cdef Py_ssize_t k, row, j, place, run, per_row, lanes
    cdef double sample
    bank.count, bank.shape[0], bank.shape[1], bank.channels = filters.atoms.shape
    bank.atoms = <double*>data_of(filters.atoms.T, cnp.NPY_DOUBLE)
    bank.boundary = <Boundary><int>filters.boundary
    choose_tiles(bank, filters.axes == 1)
    run = bank.shape[1] * bank.channels
    bank.size = bank.shape[0] * run
    lanes = NARROW_LANES if run <= NARROW_LANES else LANES
    per_row = task_count(run, lanes)
    bank.padded_size = bank.shape[0] * per_row * lanes
    cdef int32_t* offsets = <int32_t*>allocate(&pool.arena, bank.shape[0] * per_row, 4)
    bank.layout = PatchLayout(offsets, bank.shape[0] * per_row, lanes)
    if per_row == 1 and bank.shape[0] <= SMALL_ROWS and bank.stride == SMALL_STRIDE:
        bank.layout.offsets = NULL
    bank.packed = <real*>allocate_zeros(&pool.arena, bank.count * bank.padded_size, sizeof(real))
    bank.squares = <real*>allocate_zeros(&pool.arena, bank.count * bank.padded_size, sizeof(real))
    bank.energies = <double*>allocate_zeros(&pool.arena, bank.count, sizeof(double))
    raise_failure(pool)
    for j in range(bank.layout.vectors):
        offsets[j] = j // per_row * bank.stride + j % per_row * lanes
    for k in range(bank.count):
        for row in range(bank.shape[0]):
            for j in range(run):
                sample = bank.atoms[k * bank.size + row * run + j]
                place = k * bank.padded_size + row * per_row * lanes + j
                bank.packed[place], bank.squares[place] = <real>sample, <real>(sample * sample)
                bank.energies[k] += sample * sample
    return 0


cdef inline real correlate_atom(
    const Bank* bank, Py_ssize_t atom, const real* patch
) noexcept nogil:
    return patch_dot(bank.layout, bank.packed + atom * bank.padded_size, patch)


cdef inline unrolled add_atom(
    const Bank* bank, Py_ssize_t atom, real* buffer, const real* mask, Py_ssize_t offset,
    real weight,
) noexcept nogil:
    """Add a multiple of an atom to the known samples of a buffer. `mask` may be NULL."""
    patch_add(bank.layout, bank.packed + atom * bank.padded_size, buffer + offset,
              mask + offset if mask != NULL else mask, weight)


cdef inline real overlap(
    const Bank* bank, const real* samples, Py_ssize_t atom, Py_ssize_t lag
) noexcept nogil:
    """Return the inner product of one 1-D atom's samples with an atom that starts `lag` later."""
    cdef const real* other = bank.packed + atom * bank.padded_size
    return dot(samples + max(lag, 0), other + max(-lag, 0), bank.size - max(lag, -lag))
