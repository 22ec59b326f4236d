# Consecutive signals of a chunk that are coded together. Each keeps its own scale, and the
# group's energy and limits are in the scale of the largest.

from ..common.memory cimport Arena, allocate
from ..common.simd cimport real
from .chunk cimport Chunk


cdef struct Group:
    Chunk* chunk
    Py_ssize_t first  # within the chunk
    Py_ssize_t size
    real* correlations  # padded x size, in each signal's scale; the solvers may overwrite them
    double energy
    double scale


cdef struct Buffer:
    # Scratch memory that grows with the largest group.
    real* data
    Py_ssize_t size


cdef inline double to_group_scale(const Group* group, Py_ssize_t i) noexcept nogil:
    """Return the factor from the scale of the group's signal i to the scale of the group."""
    cdef const Chunk* chunk = group.chunk
    return group.scale / chunk.scales[group.first + i] if chunk.energies[group.first + i] > 0 else 1


cdef inline void gather_group(
    Group* group, Chunk* chunk, Py_ssize_t first, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i, padded = chunk.dictionary.padded
    group.chunk, group.first, group.size = chunk, first, size
    group.correlations = chunk.correlations + first * padded
    group.scale, group.energy = 0, 0
    for i in range(first, first + size):
        if chunk.energies[i] > 0 and (group.scale == 0 or chunk.scales[i] < group.scale):
            group.scale = chunk.scales[i]
    if group.scale == 0:
        group.scale = 1
    for i in range(size):
        group.energy += chunk.energies[first + i] * to_group_scale(group, i) ** 2


cdef inline bint reserve(Buffer* buffer, Py_ssize_t size, Arena* arena) noexcept nogil:
    """Return False if there is no memory. The old contents may be lost."""
    if size > buffer.size:
        buffer.size = max(size, 2 * buffer.size)
        buffer.data = <real*>allocate(arena, buffer.size, sizeof(real))
    return buffer.data != NULL
