# A chunk of signals, prepared for the solvers. The signals are read from any layout, masked,
# checked, scaled into a safe range, and correlated with the atoms in one matrix product.
#
# Sparse signals are correlated through their non-zeros. The solvers see only the current one as a
# dense vector, in which just the non-zeros are written and erased.

from libc.math cimport fabs, sqrt
from libc.string cimport memcpy, memset

from coding_constants cimport LARGEST_SIGNAL_ENERGY, SMALLEST_SIGNAL_ENERGY

from ..common.arrays cimport Matrix, Sparse, gather, in_place
from ..common.memory cimport Arena, allocate, allocate_zeros
from ..common.scheduler cimport (
    NO_MEMORY, OK, SIGNAL_NOT_FINITE, STOPPED, Status, Worker, should_stop,
)
from ..common.simd cimport real
from ..common.vectors cimport dot, unit_scale
from .dictionary cimport (
    Dictionary, Weights, add_row, correlate, correlate_by_rows, is_sparse, observed_energies,
    take_sums,
)
from .preparation cimport init_weights, set_weights
from .problem cimport Problem
from .separable cimport (
    SeparableScratch, correlate_separable, init_separable_scratch, separable_energies,
)

cdef enum:
    LONGEST_PRODUCT = 1000000000  # multiply-adds in one call of BLAS, for which Ctrl-C must wait


cdef struct Signals:
    Matrix values  # only the shape, if the signals are sparse
    Sparse non_zeros  # its starts are NULL if they are dense
    Matrix mask  # this matrix and the following ones are optional
    Matrix correlations  # given in place of the atoms
    Matrix weights
    Matrix start  # codes for block descent to start from


cdef struct Chunk:
    const Dictionary* dictionary
    const Signals* source
    Py_ssize_t capacity
    Py_ssize_t first
    Py_ssize_t count
    const real* signals
    real* copy  # allocated when the signals cannot be read in place
    real* current  # the dense form of one sparse signal, or NULL if the chunk has dense signals
    Py_ssize_t current_column  # -1 while `current` is zero
    double* sums  # for `add_row`
    SeparableScratch separable
    real* observed
    real* correlations
    real* atom_energies
    double* energies
    double* scales
    Weights weights  # of the current signal, if the caller gives weights


cdef inline void init_chunk(
    Chunk* chunk, const Dictionary* d, const Signals* source, Py_ssize_t capacity, Arena* arena
) noexcept nogil:
    chunk.dictionary = d
    chunk.source = source
    chunk.capacity = capacity
    chunk.correlations = <real*>allocate_zeros(arena, capacity * d.padded, sizeof(real))
    chunk.energies = <double*>allocate(arena, capacity, sizeof(double))
    chunk.scales = <double*>allocate(arena, capacity, sizeof(double))
    if source.weights.data != NULL:
        init_weights(&chunk.weights, d, arena)
    if source.non_zeros.starts != NULL or is_sparse(d):
        chunk.sums = <double*>allocate_zeros(arena, d.padded, sizeof(double))
    if d.separable != NULL:
        init_separable_scratch(&chunk.separable, d.separable, arena)
    elif source.non_zeros.starts != NULL and source.mask.data == NULL:
        chunk.current = <real*>allocate_zeros(arena, source.values.rows, sizeof(real))
        chunk.current_column = -1
        chunk.copy = <real*>allocate(arena, source.values.rows, sizeof(real))
    if source.mask.data != NULL:
        chunk.observed = <real*>allocate(arena, capacity * d.m, sizeof(real))
        chunk.atom_energies = <real*>allocate(arena, capacity * d.padded, sizeof(real))


cdef inline bint is_safe(const real* signal, Py_ssize_t m, double energy) noexcept nogil:
    """Is this signal in a range where the solvers' products neither overflow nor underflow?"""
    cdef Py_ssize_t i
    if energy != 0:
        return SMALLEST_SIGNAL_ENERGY < energy < LARGEST_SIGNAL_ENERGY
    for i in range(m):
        if signal[i] != 0:
            return False
    return True


cdef inline bint read_in_place(Chunk* chunk, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t i, m = chunk.source.values.rows
    cdef const real* signal
    if chunk.observed != NULL or chunk.source.non_zeros.starts != NULL:
        return False
    chunk.signals = in_place(&chunk.source.values, chunk.first)
    if chunk.signals == NULL:
        return False
    for i in range(start, end):
        signal = chunk.signals + i * m
        chunk.scales[i] = 1
        chunk.energies[i] = dot(signal, signal, m)
        if not is_safe(signal, m, chunk.energies[i]):
            return False
    return True


cdef inline bint scale_signal(
    Chunk* chunk, Py_ssize_t i, real* entries, Py_ssize_t count
) noexcept nogil:
    """Bring a copy of the entries of signal i into a safe range. Return False if it has none."""
    cdef Py_ssize_t r
    chunk.scales[i] = 1
    chunk.energies[i] = dot(entries, entries, count)
    if not is_safe(entries, count, chunk.energies[i]):
        chunk.scales[i] = unit_scale(entries, count, 0)
        for r in range(count):
            entries[r] *= chunk.scales[i]
        chunk.energies[i] = dot(entries, entries, count)
    return chunk.scales[i] != 0


cdef inline void write_non_zeros(
    const Sparse* signals, Py_ssize_t column, double scale, real* out
) noexcept nogil:
    cdef Py_ssize_t entry
    for entry in range(signals.starts[column], signals.starts[column + 1]):
        out[signals.rows[entry]] = scale * signals.values[entry]


cdef inline Status read_non_zeros(
    Chunk* chunk, Py_ssize_t start, Py_ssize_t end, Worker* worker
) noexcept nogil:
    """Scale and correlate sparse signals."""
    cdef const Dictionary* d = chunk.dictionary
    cdef const Sparse* signals = &chunk.source.non_zeros
    cdef Py_ssize_t i, r, first, count
    for i in range(start, end):
        first = signals.starts[chunk.first + i]
        count = signals.starts[chunk.first + i + 1] - first
        memcpy(chunk.copy, signals.values + first, count * sizeof(real))
        if not scale_signal(chunk, i, chunk.copy, count):
            worker.column = chunk.first + i
            return SIGNAL_NOT_FINITE
        if d.atoms != NULL:
            for r in range(count):
                add_row(d, signals.rows[first + r], chunk.copy[r], chunk.sums)
            take_sums(d, chunk.sums, chunk.correlations + i * d.padded)
    return OK


cdef inline Status read_copy(
    Chunk* chunk, Py_ssize_t start, Py_ssize_t end, Worker* worker
) noexcept nogil:
    cdef Py_ssize_t i, r, m = chunk.source.values.rows
    if chunk.copy == NULL:
        chunk.copy = <real*>allocate(&worker.arena, chunk.capacity * m, sizeof(real))
        if chunk.copy == NULL:
            return NO_MEMORY
    chunk.signals = chunk.copy
    if chunk.source.non_zeros.starts == NULL:
        gather(&chunk.source.values, chunk.first + start, end - start, chunk.copy + start * m, m)
    else:  # their mask or their separable dictionary needs them dense
        memset(chunk.copy + start * m, 0, (end - start) * m * sizeof(real))
        for i in range(start, end):
            write_non_zeros(&chunk.source.non_zeros, chunk.first + i, 1, chunk.copy + i * m)
    if chunk.observed != NULL:
        gather(&chunk.source.mask, chunk.first + start, end - start, chunk.observed + start * m, m)
        for r in range(start * m, end * m):
            chunk.copy[r] = chunk.copy[r] if chunk.observed[r] != 0 else 0
    for i in range(start, end):
        if not scale_signal(chunk, i, chunk.copy + i * m, m):
            worker.column = chunk.first + i
            return SIGNAL_NOT_FINITE
    return OK


cdef inline void correlate_signals(Chunk* chunk, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    """Write the correlations of these dense signals and, with a mask, the energies of the atoms."""
    cdef const Dictionary* d = chunk.dictionary
    cdef const real* signals = chunk.signals + start * d.m
    cdef real* out = chunk.correlations + start * d.padded
    cdef Py_ssize_t i
    if is_sparse(d):
        for i in range(end - start):
            correlate_by_rows(d, NULL, signals + i * d.m, chunk.sums, out + i * d.padded)
    elif d.separable != NULL:
        for i in range(end - start):
            correlate_separable(
                d.separable, signals + i * d.m, &chunk.separable, out + i * d.padded
            )
    else:
        correlate(d, signals, end - start, out)
    if chunk.observed == NULL:
        return
    signals, out = chunk.observed + start * d.m, chunk.atom_energies + start * d.padded
    if d.separable == NULL:
        observed_energies(d, signals, end - start, out)
        return
    for i in range(end - start):
        separable_energies(d.separable, signals + i * d.m, &chunk.separable, out + i * d.padded)


cdef inline Status read_chunk(
    Chunk* chunk, Py_ssize_t first, Py_ssize_t count, Worker* worker
) noexcept nogil:
    cdef const Dictionary* d = chunk.dictionary
    cdef Py_ssize_t i, j, end, start = 0
    # A chunk holds a whole group, however large. It is read in slices, so that Ctrl-C can act.
    cdef double work = (chunk.source.values.rows + 32.0) * (d.padded + 32)
    cdef Py_ssize_t width = <Py_ssize_t>(2 * LONGEST_PRODUCT / work) + 1
    cdef bint is_copied = False
    cdef Status status
    chunk.first, chunk.count = first, count
    while start < count:
        end = min(start + width, count)
        if start > 0 and should_stop(worker, width * work):
            return STOPPED
        if chunk.current != NULL:
            status, start = read_non_zeros(chunk, start, end, worker), end
            if status != OK:
                return status
            continue
        if not is_copied and not read_in_place(chunk, start, end):
            is_copied, start = True, 0  # start again, because all signals must be in one place
            continue
        if is_copied:
            status = read_copy(chunk, start, end, worker)
            if status != OK:
                return status
        if d.atoms != NULL:
            correlate_signals(chunk, start, end)
        start = end
    if d.atoms == NULL:
        gather(&chunk.source.correlations, first, count, chunk.correlations, d.padded)
        for i in range(count):
            for j in range(d.p):
                chunk.correlations[i * d.padded + j] *= chunk.scales[i] * d.scales[j]
    return OK


cdef inline const real* dense_signal(Chunk* chunk, Py_ssize_t i) noexcept nogil:
    """Return signal i, scaled. If it is sparse, the result is valid until the next call."""
    if chunk.current == NULL:
        return chunk.signals + i * chunk.dictionary.m
    if chunk.current_column >= 0:
        write_non_zeros(&chunk.source.non_zeros, chunk.current_column, 0, chunk.current)
    chunk.current_column = chunk.first + i
    write_non_zeros(&chunk.source.non_zeros, chunk.current_column, chunk.scales[i], chunk.current)
    return chunk.current


cdef inline void set_up_problem(Chunk* chunk, Py_ssize_t i, Problem* problem) noexcept nogil:
    """Point `problem` at signal i of the chunk."""
    cdef const Dictionary* d = chunk.dictionary
    cdef Py_ssize_t j, rows = d.m
    problem.signal = dense_signal(chunk, i)
    problem.correlations = chunk.correlations + i * d.padded
    problem.energies = d.energies
    problem.energy = chunk.energies[i]
    problem.norm = sqrt(problem.energy)
    if chunk.observed != NULL:
        problem.observed = chunk.observed + i * d.m
        problem.energies = chunk.atom_energies + i * d.padded
        rows = <Py_ssize_t>dot(problem.observed, problem.observed, d.m)
    if d.atoms == NULL:
        rows = d.p
        for j in range(d.p):
            problem.norm = max(problem.norm, fabs(problem.correlations[j]) / 2)
    problem.rank = d.p if d.lambda2 > 0 else min(rows, d.p)
    problem.weights = d.weights
    if chunk.source.weights.data != NULL:
        gather(&chunk.source.weights, chunk.first + i, 1, chunk.weights.padded, d.padded)
        set_weights(&chunk.weights, d, True)
        problem.weights = chunk.weights
