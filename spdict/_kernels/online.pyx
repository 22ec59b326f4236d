"""The dictionary update of online learning, and the projection of atoms on their constraint."""

cimport numpy as cnp
from libc.math cimport sqrt
from libc.string cimport memcpy

from .arrays cimport Sparse, reals, sparse_of
from .blas cimport gemm
from .memory cimport take_raw
from .shrinkage cimport Line, Terms, open_line, project, read_line, terms_of, write_line
from .simd cimport by_precision, real
from .threads cimport (
    OK, Status, Team, Worker, assemble, disband, raise_failure, run, run_once, run_or_raise,
)
from .vectors cimport Combination, energy_of, multiply, subtract

cnp.import_array()

cdef enum:
    ATOMS_A_BLOCK = 32
    ROWS_A_TASK = 64
    SIGNALS_A_TASK = 256


cdef struct Atoms:
    real* values
    Py_ssize_t m
    Py_ssize_t p
    Terms constraint
    bint is_ball
    Line* lines  # for each worker


cdef int open_atoms(Atoms* atoms, Team* team, cnp.ndarray matrix, constraint) except -1:
    cdef int i
    atoms.values, atoms.m, atoms.p = reals(matrix), matrix.shape[0], matrix.shape[1]
    atoms.constraint = terms_of(constraint)
    atoms.is_ball = constraint.l1 == 0 and constraint.tv == 0 and constraint.l2 == 2
    atoms.lines = <Line*>take_raw(&team.arena, team.size, sizeof(Line))
    raise_failure(team)
    for i in range(0 if atoms.is_ball else team.size):
        open_line(atoms.lines + i, atoms.m, constraint.tv > 0, &team.arena)
    return raise_failure(team)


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
    for j in range(task * ATOMS_A_BLOCK, min((task + 1) * ATOMS_A_BLOCK, atoms.p)):
        constrain(atoms, atoms.values + j * atoms.m, atoms.lines + worker.number)
    return OK


def project_atoms(cnp.ndarray matrix, constraint, int threads):
    cdef Atoms atoms
    cdef Team team
    cdef list errors = []
    try:
        assemble(&team, threads, errors)
        open_atoms(&atoms, &team, matrix, constraint)
        run_or_raise(&team, project_block, &atoms, (atoms.p + ATOMS_A_BLOCK - 1) // ATOMS_A_BLOCK,
                     (3.0 if atoms.is_ball else 100.0) * ATOMS_A_BLOCK * atoms.m)
    finally:
        disband(&team)


cdef struct Outer:
    real* sums
    Py_ssize_t p
    Sparse codes
    real weight


cdef Status add_outer_block(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Outer* outer = <Outer*>context
    cdef const Sparse* codes = &outer.codes
    cdef Py_ssize_t column, i, j
    cdef real* target
    cdef real weight
    for column in range(task * SIGNALS_A_TASK, min((task + 1) * SIGNALS_A_TASK, codes.columns)):
        for j in range(codes.starts[column], codes.starts[column + 1]):
            target = outer.sums + codes.rows[j] * outer.p
            weight = outer.weight * codes.values[j]
            for i in range(codes.starts[column], codes.starts[column + 1]):
                target[codes.rows[i]] += weight * codes.values[i]
    return OK


def add_outer(cnp.ndarray sums, double weight, codes):
    cdef Outer outer
    outer.sums, outer.p, outer.weight = reals(sums), sums.shape[0], weight
    outer.codes = sparse_of(codes)
    cdef double k = len(codes.values) / (outer.codes.columns + 1.0)
    run_once(1, add_outer_block, &outer, outer.codes.columns // SIGNALS_A_TASK + 1,
             8 * SIGNALS_A_TASK * k * k)


cdef struct Sweep:
    Atoms atoms
    const real* code_sums  # p x p
    const real* data_sums  # m x p
    Py_ssize_t first  # of the block of atoms
    Py_ssize_t count
    real* steps  # m x count: the gradient of each atom of the block, then its change


cdef Status block_gradient(void* context, Py_ssize_t task, Worker* worker) noexcept nogil:
    cdef const Sweep* sweep = <Sweep*>context
    cdef Py_ssize_t m = sweep.atoms.m, p = sweep.atoms.p, row = task * ROWS_A_TASK
    gemm(b"NN", min(m - row, ROWS_A_TASK), sweep.count, p, -1, sweep.atoms.values + row, m,
         sweep.code_sums + sweep.first * p, p, 1, sweep.steps + row, m)
    return OK


cdef void update_block(const Sweep* sweep) noexcept nogil:
    """One atom after another; each gradient is corrected for the changes before it."""
    cdef const real* changes[ATOMS_A_BLOCK]
    cdef Py_ssize_t i, r, m = sweep.atoms.m
    cdef const real* couplings
    cdef real* atom
    cdef real* step
    cdef real old
    cdef bint is_used
    cdef Combination earlier
    for i in range(sweep.count):
        couplings = sweep.code_sums + (sweep.first + i) * sweep.atoms.p + sweep.first
        atom = sweep.atoms.values + (sweep.first + i) * m
        step = sweep.steps + i * m
        changes[i] = step
        earlier = Combination(&changes[0], <real*>couplings, i)
        is_used = couplings[i] > by_precision(1e-36, 1e-300)
        subtract(step, step, &earlier, 0, m, 1 / couplings[i] if is_used else 0)
        for r in range(m):
            step[r] += atom[r]
        constrain(&sweep.atoms, step, sweep.atoms.lines)
        for r in range(m):
            old, atom[r] = atom[r], step[r]
            step[r] -= old


def update_atoms(cnp.ndarray matrix, cnp.ndarray code_sums, cnp.ndarray data_sums, constraint,
                 int threads):
    cdef Sweep sweep
    cdef Team team
    cdef list errors = []
    cdef Py_ssize_t m = matrix.shape[0], p = matrix.shape[1]
    sweep.code_sums, sweep.data_sums, sweep.first = reals(code_sums), reals(data_sums), 0
    try:
        assemble(&team, threads, errors)
        open_atoms(&sweep.atoms, &team, matrix, constraint)
        sweep.steps = <real*>take_raw(&team.arena, m * ATOMS_A_BLOCK, sizeof(real))
        raise_failure(&team)
        with nogil:
            while sweep.first < p:
                sweep.count = min(p - sweep.first, ATOMS_A_BLOCK)
                memcpy(sweep.steps, sweep.data_sums + sweep.first * m,
                       m * sweep.count * sizeof(real))
                if not run(&team, block_gradient, &sweep, (m + ROWS_A_TASK - 1) // ROWS_A_TASK,
                           <double>ROWS_A_TASK * sweep.count * p):
                    break
                update_block(&sweep)
                sweep.first += sweep.count
        raise_failure(&team)
    finally:
        disband(&team)
