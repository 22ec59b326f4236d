# A chunk of signals made ready for the solvers: read from any layout, masked, checked, brought
# into a safe range, and correlated with the atoms by one matrix product.

from libc.math cimport INFINITY, fabs, sqrt

from ..common.arrays cimport Matrix, gather, in_place
from ..common.blas cimport gemm
from .dictionary cimport BYTES_IN_CACHE, FEW_ATOMS, Dictionary
from ..common.memory cimport Arena, allocate_zeros, allocate
from .problem cimport L1_BOUND, PENALTY, ROW_PENALTY, Method, Problem
from ..common.simd cimport real
from ..common.scheduler cimport NO_MEMORY, OK, SIGNAL_NOT_FINITE, STOPPED, Status, Worker, should_stop
from ..common.tiles cimport Combinations, combine
from ..common.vectors cimport dot, unit_scale

cdef enum:
    SMALL_FOR_BLAS = 20000  # entries of D, up to which OpenBLAS multiplies a chunk without packing
    LONGEST_PRODUCT = 1000000000  # multiply-adds in one call of BLAS, for which Ctrl-C must wait
    FEW_SIGNALS = 4  # as in _coding.engine: a call on fewer, without a mask, makes no BLAS product


cdef struct Signals:
    Matrix values
    Matrix mask  # optional, as are the rest
    Matrix correlations  # given in place of the atoms
    Matrix weights
    Matrix start  # codes for block descent to start from


cdef struct Chunk:
    const Dictionary* dictionary
    const Signals* source
    Py_ssize_t capacity
    Py_ssize_t first
    const real* signals
    real* copy  # allocated when the signals cannot be read in place
    real* observed
    real* correlations
    real* atom_energies
    double* energies
    double* scales
    double* weights
    real* vector_weights
    double weight_unit  # weights * weight_unit is the caller's l1 norm, in scaled atoms
    bint has_free_atoms


cdef inline void set_weights(Chunk* chunk, bint given) noexcept nogil:
    """Scale the weights so that the least positive one is 1. Given ones are in vector_weights."""
    cdef const Dictionary* d = chunk.dictionary
    cdef const double* scales = d.scales
    cdef const real* energies = d.energies
    cdef double* weights = chunk.weights
    cdef real* vector_weights = chunk.vector_weights
    cdef double least = INFINITY, inverse
    cdef Py_ssize_t j, free = 0
    for j in range(d.p):
        weights[j] = scales[j] * vector_weights[j] if given else scales[j]
        free += weights[j] == 0
    for j in range(d.p):
        if weights[j] < least and weights[j] > 0 and energies[j] > 0:
            least = weights[j]
    chunk.has_free_atoms = free > 0
    chunk.weight_unit = least if least < INFINITY else 1
    inverse = 1 / chunk.weight_unit
    for j in range(d.p):
        weights[j] = weights[j] * inverse if energies[j] > 0 else 1
        vector_weights[j] = min(weights[j], 1e18)
    for j in range(d.p, d.padded):
        chunk.vector_weights[j] = 1


cdef inline bint init_chunk(
    Chunk* chunk, const Dictionary* d, const Signals* source, Py_ssize_t capacity, Arena* arena
) noexcept nogil:
    chunk.dictionary = d
    chunk.source = source
    chunk.capacity = capacity
    chunk.correlations = <real*>allocate_zeros(arena, capacity * d.padded, sizeof(real))
    chunk.energies = <double*>allocate(arena, capacity, sizeof(double))
    chunk.scales = <double*>allocate(arena, capacity, sizeof(double))
    chunk.weights = <double*>allocate(arena, d.p, sizeof(double))
    chunk.vector_weights = <real*>allocate(arena, d.padded, sizeof(real))
    if source.mask.data != NULL:
        chunk.observed = <real*>allocate(arena, capacity * d.m, sizeof(real))
        chunk.atom_energies = <real*>allocate(arena, capacity * d.padded, sizeof(real))
    if arena.refused:
        return False
    set_weights(chunk, False)
    return True


cdef inline bint is_safe(const real* signal, Py_ssize_t m, double energy) noexcept nogil:
    """Can the solvers' products of this signal neither overflow nor underflow?"""
    cdef Py_ssize_t i
    if energy != 0:
        return 1e-8 < energy < 1e12
    for i in range(m):
        if signal[i] != 0:
            return False
    return True


cdef inline bint read_in_place(Chunk* chunk, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t i, m = chunk.source.values.rows
    cdef const real* signal
    chunk.signals = in_place(&chunk.source.values, chunk.first)
    if chunk.signals == NULL or chunk.observed != NULL:
        return False
    for i in range(start, end):
        signal = chunk.signals + i * m
        chunk.scales[i] = 1
        chunk.energies[i] = dot(signal, signal, m)
        if not is_safe(signal, m, chunk.energies[i]):
            return False
    return True


cdef inline Status read_copy(
    Chunk* chunk, Py_ssize_t start, Py_ssize_t end, Worker* worker
) noexcept nogil:
    cdef Py_ssize_t i, r, m = chunk.source.values.rows
    cdef real* signal
    if chunk.copy == NULL:
        chunk.copy = <real*>allocate(&worker.arena, chunk.capacity * m, sizeof(real))
        if chunk.copy == NULL:
            return NO_MEMORY
    chunk.signals = chunk.copy
    gather(&chunk.source.values, chunk.first + start, end - start, chunk.copy + start * m, m)
    if chunk.observed != NULL:
        gather(&chunk.source.mask, chunk.first + start, end - start, chunk.observed + start * m, m)
        for r in range(start * m, end * m):
            chunk.copy[r] = chunk.copy[r] if chunk.observed[r] != 0 else 0
    for i in range(start, end):
        signal = chunk.copy + i * m
        chunk.scales[i] = 1
        chunk.energies[i] = dot(signal, signal, m)
        if not is_safe(signal, m, chunk.energies[i]):
            chunk.scales[i] = unit_scale(signal, m, 0)
            if chunk.scales[i] == 0:
                worker.column = chunk.first + i
                return SIGNAL_NOT_FINITE
            for r in range(m):
                signal[r] *= chunk.scales[i]
            chunk.energies[i] = dot(signal, signal, m)
    return OK


cdef inline void correlate(Chunk* chunk, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    """BLAS repacks the atoms for each product, which repays only if they outgrow the cache."""
    cdef const Dictionary* d = chunk.dictionary
    cdef Combinations products
    cdef Py_ssize_t t, first = 0, count = end - start
    cdef const real* signals = chunk.signals + start * d.m
    cdef real* out = chunk.correlations + start * d.padded
    cdef bint is_middling = SMALL_FOR_BLAS < d.m * d.p <= BYTES_IN_CACHE // <Py_ssize_t>sizeof(real)
    if d.rows == NULL:
        gemm(b"TN", d.p, count, d.m, 1, d.atoms, d.m, signals, d.m, 0, out, d.padded)
        return
    if count >= FEW_SIGNALS and d.p > FEW_ATOMS and not is_middling:
        gemm(b"NN", d.padded, count, d.m, 1, d.rows, d.row_stride, signals, d.m, 0, out, d.padded)
        return
    products.columns, products.count, products.bases[0] = d.row_pointers, d.m, NULL
    products.first_scale = 1
    while first < count:
        for t in range(min(count - first, 4)):
            products.weights[t] = signals + (first + t) * d.m
            products.outs[t] = out + (first + t) * d.padded
        if count - first >= 4:
            combine(&products, d.padded, 4)
            first += 4
        else:
            combine(&products, d.padded, 1)
            first += 1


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
    chunk.first = first
    while start < count:
        end = min(start + width, count)
        if start > 0 and should_stop(worker, width * work):
            return STOPPED
        if not is_copied and not read_in_place(chunk, start, end):
            is_copied, start = True, 0  # the signals of a chunk lie side by side
            continue
        if is_copied:
            status = read_copy(chunk, start, end, worker)
            if status != OK:
                return status
        if d.atoms != NULL:
            correlate(chunk, start, end)
        start = end
    if d.atoms == NULL:
        gather(&chunk.source.correlations, first, count, chunk.correlations, d.padded)
        for i in range(count):
            for j in range(d.p):
                chunk.correlations[i * d.padded + j] *= chunk.scales[i] * d.scales[j]
        return OK
    if chunk.observed != NULL:
        gemm(b"NN", d.padded, count, d.m, 1, d.squared_rows, d.padded, chunk.observed, d.m, 0,
             chunk.atom_energies, d.padded)
    return OK


cdef inline void pose(Chunk* chunk, Py_ssize_t i, Problem* problem) noexcept nogil:
    """Point `problem` at signal i of the chunk."""
    cdef const Dictionary* d = chunk.dictionary
    cdef Py_ssize_t j, rows = d.m
    problem.signal = chunk.signals + i * d.m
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
    if chunk.source.weights.data != NULL:
        gather(&chunk.source.weights, chunk.first + i, 1, chunk.vector_weights, d.padded)
        set_weights(chunk, True)
    problem.weights = chunk.weights
    problem.vector_weights = chunk.vector_weights
    problem.has_free_atoms = chunk.has_free_atoms


cdef inline double scaled_lambda1(
    const Chunk* chunk, Method method, double lambda1, double scale
) noexcept nogil:
    if method in (PENALTY, ROW_PENALTY):
        return min(lambda1 * scale * chunk.weight_unit, 1e18)
    return lambda1 * scale / chunk.weight_unit if method == L1_BOUND else lambda1 * scale * scale


cdef inline void set_limits(
    const Chunk* chunk, Problem* problem, double scale, double lambda1, double max_error,
    double max_atoms,
) noexcept nogil:
    """Follows `pose`. Puts the caller's limits in the units of a signal with this scale."""
    problem.lambda1 = scaled_lambda1(chunk, problem.method, lambda1, scale)
    problem.max_error = max_error * scale * scale
    problem.max_atoms = <Py_ssize_t>min(max_atoms, chunk.dictionary.p)
