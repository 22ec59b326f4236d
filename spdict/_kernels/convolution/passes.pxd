# Passes over all the samples of the residual and of its change, in chunks that threads can share.

from libc.math cimport fabs
from libc.string cimport memset

from ..common.scheduler cimport OK, Status, Task, Worker, task_count
from ..common.simd cimport LANES, larger, largest_lane, load, real, splat, vec
from ..common.vectors cimport dot
from .problem cimport ChunkSums, Lasso
from .tiles cimport for_each

cdef enum:
    CHUNK = 4096  # samples, which stay in the first-level cache during a task
    WORK_PER_SAMPLE = 4  # A pass over memory costs about this many multiply-adds.


cdef inline Status for_each_chunk(Lasso* lasso, Task task) noexcept nogil:
    cdef Py_ssize_t size = lasso.signal.size
    return for_each(lasso.signal, task, lasso, task_count(size, CHUNK), WORK_PER_SAMPLE * CHUNK)


cdef inline Py_ssize_t chunk_size(const Lasso* lasso, Py_ssize_t chunk) noexcept nogil:
    return min(<Py_ssize_t>CHUNK, lasso.signal.size - chunk * CHUNK)


cdef inline ChunkSums total_sums(const Lasso* lasso) noexcept nogil:
    cdef ChunkSums total = ChunkSums(0, 0)
    cdef Py_ssize_t i
    for i in range(task_count(lasso.signal.size, CHUNK)):
        total.energy += lasso.sums[i].energy
        total.peak = max(total.peak, lasso.sums[i].peak)
    return total


cdef inline Status begin_round(const Lasso* lasso, Py_ssize_t chunk) noexcept nogil:
    """Clear the change, and measure the residual."""
    cdef Py_ssize_t i, size = chunk_size(lasso, chunk)
    cdef const real* residual = lasso.residual + chunk * CHUNK
    cdef vec samples, peaks = splat(0)
    memset(lasso.change + chunk * CHUNK, 0, size * sizeof(real))
    if lasso.previous_change != NULL:
        memset(lasso.previous_change + chunk * CHUNK, 0, size * sizeof(real))
    for i in range(size // LANES):
        samples = load(residual + i * LANES)
        peaks = larger(peaks, larger(samples, -samples))
    cdef double peak = largest_lane(peaks)
    for i in range(size // LANES * LANES, size):
        peak = max(peak, fabs(residual[i]))
    lasso.sums[chunk] = ChunkSums(dot(residual, residual, size), peak)
    return OK


cdef inline Status read_residual(void* context, Py_ssize_t chunk, Worker* worker) noexcept nogil:
    cdef const Lasso* lasso = <Lasso*>context
    cdef double scale = lasso.scale
    cdef Py_ssize_t i
    for i in range(chunk * CHUNK, chunk * CHUNK + chunk_size(lasso, chunk)):
        lasso.residual[i] = <real>(scale * lasso.given_residual[i])
    return begin_round(lasso, chunk)


cdef inline Status write_residual(void* context, Py_ssize_t chunk, Worker* worker) noexcept nogil:
    cdef const Lasso* lasso = <Lasso*>context
    cdef double scale = 1 / lasso.scale
    cdef Py_ssize_t i
    for i in range(chunk * CHUNK, chunk * CHUNK + chunk_size(lasso, chunk)):
        lasso.given_residual[i] = scale * lasso.residual[i]
    return OK


cdef inline Status absorb_change(void* context, Py_ssize_t chunk, Worker* worker) noexcept nogil:
    cdef const Lasso* lasso = <Lasso*>context
    cdef Py_ssize_t i
    for i in range(chunk * CHUNK, chunk * CHUNK + chunk_size(lasso, chunk)):
        lasso.residual[i] += lasso.change[i]
    return begin_round(lasso, chunk)


cdef inline Status extrapolate(void* context, Py_ssize_t chunk, Worker* worker) noexcept nogil:
    """Measure the energy of the change, and then move it on by the momentum."""
    cdef const Lasso* lasso = <Lasso*>context
    cdef Py_ssize_t i, size = chunk_size(lasso, chunk)
    cdef real* change = lasso.change + chunk * CHUNK
    cdef real* previous = lasso.previous_change + chunk * CHUNK
    cdef real sample, momentum = <real>lasso.momentum
    lasso.sums[chunk].energy = dot(change, change, size)
    for i in range(size):
        sample = change[i]
        change[i] = sample + momentum * (sample - previous[i])
        previous[i] = sample
    return OK
