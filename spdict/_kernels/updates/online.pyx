"""The dictionary update of online learning, and the projection of atoms on their constraint.

Problem: minimise tr(D^T D A)/2 - tr(D^T B) over atoms in a convex set, where A and B are the sums
of a a^T and x a^T.
Method: block coordinate descent. Atom j moves to the projection of d_j + (B_j - D A_j)/A_jj. One
matrix product gives the gradients of a block of atoms, and each gradient is then corrected for the
changes of the earlier atoms in its block.
Invariant: every atom stays in its set, and no update raises the objective.
Reference: Mairal, Bach, Ponce and Sapiro, "Online learning for matrix factorization and sparse
coding", 2010.
"""

cimport numpy as cnp
from libc.math cimport sqrt
from updates_constants cimport LEAST_USAGE

from ..common.arrays cimport Sparse, reals, sparse_of
from ..common.blas cimport gemm
from ..common.memory cimport allocate
from ..proximal.shrinkage cimport Line, Terms, init_line, project, read_line, terms_of, write_line
from ..common.simd cimport real
from ..common.scheduler cimport (
    OK, Scheduler, Status, ThreadPool, Worker, raise_failure, run, run_once, run_or_raise,
)
from ..common.vectors cimport Combination, energy_of, multiply, subtract

cnp.import_array()

cdef enum:
    ATOMS_PER_BLOCK = 32
    ROWS_PER_TASK = 64
    ATOMS_PER_TASK = 16


cdef struct Atoms:
    real* values
    Py_ssize_t m
    Py_ssize_t p
    Terms constraint
    bint is_ball
    Line* lines  # for each worker


cdef int init_atoms(Atoms* atoms, ThreadPool* pool, cnp.ndarray matrix, constraint) except -1:
    cdef int i
    atoms.values, atoms.m, atoms.p = reals(matrix), matrix.shape[0], matrix.shape[1]
    atoms.constraint = terms_of(constraint)
    atoms.is_ball = constraint.l1 == 0 and constraint.tv == 0 and constraint.l2 == 2
    atoms.lines = <Line*>allocate(&pool.arena, pool.size, sizeof(Line))
    raise_failure(pool)
    for i in range(0 if atoms.is_ball else pool.size):
        init_line(atoms.lines + i, atoms.m, constraint.tv > 0, pool.workers + i)
    return raise_failure(pool)


cdef void constrain(const Atoms* atoms, real* atom, Line* line) noexcept nogil:
    cdef Py_ssize_t i
    if not atoms.is_ball:
        read_line(line, atom, atoms.m)
        project(line, atoms.m, &atoms.constraint, 1)
        write_line(line, atom, atoms.m)
        return
    if atoms.constraint.positive:
        for i in range(atoms.m):
            atom[i] = 0 if atom[i] < 0 else atom[i]
    cdef double energy = energy_of(atom, atoms.m)
    if energy > 1:
        multiply(atom, atom, 1 / sqrt(energy), atoms.m)


cdef Status project_block(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Atoms* atoms = <Atoms*>context
    cdef Py_ssize_t j
    for j in range(task * ATOMS_PER_BLOCK, min((task + 1) * ATOMS_PER_BLOCK, atoms.p)):
        constrain(atoms, atoms.values + j * atoms.m, atoms.lines + worker.number)
    return OK


def project_atoms(cnp.ndarray matrix, constraint, int threads):
    cdef Atoms atoms
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    init_atoms(&atoms, pool, matrix, constraint)
    run_or_raise(pool, project_block, &atoms, (atoms.p + ATOMS_PER_BLOCK - 1) // ATOMS_PER_BLOCK,
                 (3.0 if atoms.is_ball else 100.0) * ATOMS_PER_BLOCK * atoms.m)


cdef struct Outer:
    real* sums
    Sparse codes
    Sparse by_atom
    real weight


cdef Status add_outer_column(void* context, Py_ssize_t atom, Worker* worker) noexcept nogil:
    cdef const Outer* outer = <Outer*>context
    cdef Sparse codes = outer.codes, by_atom = outer.by_atom
    cdef real* target = outer.sums + atom * by_atom.columns
    cdef Py_ssize_t k, entry
    cdef real weight
    for k in range(by_atom.starts[atom], by_atom.starts[atom + 1]):
        weight = outer.weight * by_atom.values[k]
        for entry in range(codes.starts[by_atom.rows[k]], codes.starts[by_atom.rows[k] + 1]):
            target[codes.rows[entry]] += weight * codes.values[entry]
    return OK


def add_outer(cnp.ndarray sums, double weight, codes, by_atom, int threads):
    cdef Outer outer = Outer(reals(sums), sparse_of(codes), sparse_of(by_atom), weight)
    cdef double entries = len(codes.values)
    run_once(threads, add_outer_column, &outer, sums.shape[0],
             8 * entries / (outer.codes.columns + 1) * entries / sums.shape[0])


cdef struct Sweep:
    Atoms atoms
    const real* code_sums  # p x count: the block's columns of A
    Py_ssize_t first  # of the block of atoms
    Py_ssize_t count
    Py_ssize_t slices  # of ATOMS_PER_TASK atoms
    real* steps  # m x count: the block's columns of B, then its gradients, then its changes


cdef Status block_gradient(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Sweep* sweep = <Sweep*>context
    cdef Py_ssize_t m = sweep.atoms.m, p = sweep.atoms.p
    cdef Py_ssize_t row = task // sweep.slices * ROWS_PER_TASK
    cdef Py_ssize_t atom = task % sweep.slices * ATOMS_PER_TASK
    gemm(b"NN", min(m - row, ROWS_PER_TASK), min(sweep.count - atom, ATOMS_PER_TASK), p, -1,
         sweep.atoms.values + row, m, sweep.code_sums + atom * p, p, 1,
         sweep.steps + atom * m + row, m)
    return OK


cdef void update_block(const Sweep* sweep) noexcept nogil:
    """Update the atoms in order, correcting each gradient for the changes before it."""
    cdef const real* changes[ATOMS_PER_BLOCK]
    cdef Py_ssize_t i, r, m = sweep.atoms.m
    cdef const real* couplings
    cdef real* atom
    cdef real* step
    cdef real old
    cdef bint is_used
    cdef Combination earlier
    for i in range(sweep.count):
        couplings = sweep.code_sums + i * sweep.atoms.p + sweep.first
        atom = sweep.atoms.values + (sweep.first + i) * m
        step = sweep.steps + i * m
        changes[i] = step
        earlier = Combination(&changes[0], <real*>couplings, i)
        is_used = couplings[i] > LEAST_USAGE
        subtract(step, step, &earlier, 0, m, 1 / couplings[i] if is_used else 0)
        for r in range(m):
            step[r] += atom[r]
        constrain(&sweep.atoms, step, sweep.atoms.lines)
        for r in range(m):
            old, atom[r] = atom[r], step[r]
            step[r] -= old


def update_atoms(cnp.ndarray matrix, cnp.ndarray code_sums, cnp.ndarray data_sums,
                 Py_ssize_t first, constraint, int threads):
    cdef Sweep sweep
    cdef Scheduler scheduler = Scheduler(threads)
    cdef ThreadPool* pool = &scheduler.pool
    cdef Py_ssize_t m = matrix.shape[0], p = matrix.shape[1]
    cdef Py_ssize_t bands = (m + ROWS_PER_TASK - 1) // ROWS_PER_TASK
    cdef Py_ssize_t last = first + data_sums.shape[1]
    sweep.code_sums, sweep.steps, sweep.first = reals(code_sums), reals(data_sums), first
    init_atoms(&sweep.atoms, pool, matrix, constraint)
    with nogil:
        while sweep.first < last:
            sweep.count = min(last - sweep.first, ATOMS_PER_BLOCK)
            sweep.slices = (sweep.count + ATOMS_PER_TASK - 1) // ATOMS_PER_TASK
            if not run(pool, block_gradient, &sweep, bands * sweep.slices,
                       <double>ROWS_PER_TASK * ATOMS_PER_TASK * p):
                break
            update_block(&sweep)
            sweep.first += sweep.count
            sweep.steps += sweep.count * m
            sweep.code_sums += sweep.count * p
    raise_failure(pool)
