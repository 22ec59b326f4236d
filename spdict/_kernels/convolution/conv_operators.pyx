"""The sum of shifted atoms, and its adjoints in the atoms and in the coefficients."""

cimport numpy as cnp

from ..common.arrays cimport new_vector, reals
from ..common.scheduler cimport OK, Scheduler, Status, Worker, run_or_raise
from ..common.simd cimport LANES, load, real, splat, store
from .bank cimport Bank, correlate_atom
from .batch cimport (
    Batch, describe, entry_count, for_each_signal, init_batch, open_signal, write_codes,
)
from .tiles cimport (
    Signal, Tile, add_atoms, close_signal, load_tile, read_tiles, write_tiles,
)

cnp.import_array()


cdef struct Operands:
    Batch* batch
    Signal* signal
    real* samples
    double weight
    real* sums
    Py_ssize_t run  # the padded length of a row of the sums
    Py_ssize_t parts
    double* correlations


cdef Status synthesise_tile(void* context, Py_ssize_t tile, Worker* worker) noexcept nogil:
    cdef const Operands* job = <Operands*>context
    cdef const Signal* signal = job.signal
    add_atoms(signal, signal.tiles + tile, job.samples + signal.start, job.weight, worker)
    return OK


cdef Status synthesise_signal(void* context, Signal* signal) noexcept nogil:
    cdef Operands job = (<Operands*>context)[0]
    job.signal = signal
    return write_tiles(signal, synthesise_tile, &job, entry_count(signal) * signal.bank.size)


def add_convolutions(cnp.ndarray samples, double weight, filters, domain, codes, int threads):
    cdef Scheduler scheduler = Scheduler(threads)
    cdef Batch batch
    cdef Operands job
    init_batch(&batch, filters, domain, codes, &scheduler.pool)
    job.samples, job.weight = reals(samples), weight
    for_each_signal(&batch, synthesise_signal, &job, len(codes.values) * batch.bank.size)


cdef Status sum_tile(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    cdef const Operands* job = <Operands*>context
    cdef const Bank* bank = job.signal.bank
    cdef const Tile* tile = job.signal.tiles + number
    cdef Py_ssize_t i, _, j, run = job.run, height = bank.shape[0], stride = bank.stride
    cdef const real* patch
    cdef real* sums
    cdef real value
    if tile.count == 0:
        return OK
    cdef const real* buffer = load_tile(job.signal, tile, job.samples + job.signal.start, worker)
    for i in range(tile.count):
        patch, value = buffer + tile.entries[i].offset, tile.entries[i].value
        sums = job.sums + tile.entries[i].atom * height * run
        for _ in range(height):
            j = 0
            while j < run:
                store(sums + j, load(sums + j) + splat(value) * load(patch + j))
                j += LANES
            sums += run
            patch += stride
    return OK


cdef Status sum_part(void* context, Py_ssize_t part, Worker* worker) noexcept nogil:
    """Sum over one of the equal parts into which the entries of all the codes are divided."""
    cdef Operands job = (<Operands*>context)[0]
    cdef const Batch* batch = job.batch
    cdef Signal signal
    cdef Status status = OK
    cdef Py_ssize_t number, first, end, total = batch.starts[batch.count]
    job.signal = &signal
    job.sums += part * batch.bank.count * batch.bank.shape[0] * job.run
    for number in range(batch.count):
        first = max(batch.starts[number], total * part // job.parts)
        end = min(batch.starts[number + 1], total * (part + 1) // job.parts)
        if first < end and status == OK:
            describe(&signal, batch, number)
            signal.owner = worker
            status = open_signal(&signal, batch, first, end)
            if status == OK:
                status = read_tiles(&signal, sum_tile, &job, (end - first) * batch.bank.size)
            close_signal(&signal)
    return status


def sum_patches(cnp.ndarray samples, filters, domain, codes, Py_ssize_t parts, int threads):
    cdef Scheduler scheduler = Scheduler(threads)
    cdef Batch batch
    cdef Operands job
    init_batch(&batch, filters, domain, codes, &scheduler.pool)
    cdef Py_ssize_t run = batch.bank.shape[1] * batch.bank.channels
    job.batch, job.samples, job.parts = &batch, reals(samples), parts
    job.run = (run + LANES - 1) // LANES * LANES
    cdef cnp.npy_intp[4] shape = [parts, batch.bank.count, batch.bank.shape[0], job.run]
    sums = cnp.PyArray_ZEROS(4, shape, cnp.NPY_DOUBLE, 0)
    job.sums = reals(sums.T)
    run_or_raise(
        &scheduler.pool, sum_part, &job, parts, len(codes.values) * batch.bank.size / parts
    )
    return sums[..., :run]


cdef Status correlate_tile(void* context, Py_ssize_t number, Worker* worker) noexcept nogil:
    cdef const Operands* job = <Operands*>context
    cdef const Bank* bank = job.signal.bank
    cdef const Tile* tile = job.signal.tiles + number
    cdef Py_ssize_t i
    if tile.count == 0:
        return OK
    cdef const real* buffer = load_tile(job.signal, tile, job.samples + job.signal.start, worker)
    for i in range(tile.count):
        tile.entries[i].value = correlate_atom(
            bank, tile.entries[i].atom, buffer + tile.entries[i].offset
        )
    return OK


cdef Status correlate_signal(void* context, Signal* signal) noexcept nogil:
    cdef Operands job = (<Operands*>context)[0]
    job.signal = signal
    cdef Status status = read_tiles(
        signal, correlate_tile, &job, entry_count(signal) * signal.bank.size
    )
    write_codes(signal, 1, job.correlations + job.batch.starts[signal.number], NULL)
    return status


def correlate_support(cnp.ndarray samples, filters, domain, codes, int threads):
    cdef Scheduler scheduler = Scheduler(threads)
    cdef Batch batch
    cdef Operands job
    init_batch(&batch, filters, domain, codes, &scheduler.pool)
    correlations = new_vector(len(codes.values), cnp.NPY_DOUBLE)
    job.batch, job.samples = &batch, reals(samples)
    job.correlations = <double*>cnp.PyArray_DATA(correlations)
    for_each_signal(&batch, correlate_signal, &job, len(correlations) * batch.bank.size)
    return correlations
