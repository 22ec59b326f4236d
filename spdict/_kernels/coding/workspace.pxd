# All that one thread needs to code one signal after another.

from libc.stdint cimport int32_t

from .active_set cimport ActiveSet, init_active_set
from .descent cimport Descent, init_descent
from .lars cimport Lars, init_lars
from ..common.memory cimport allocate
from .output cimport Output
from .problem cimport Code, Problem
from ..common.simd cimport real
from .support cimport Support, init_support
from ..common.scheduler cimport Worker


cdef struct Workspace:
    Worker* worker
    Problem problem
    Code code
    Output output
    ActiveSet active
    Lars lars  # the pursuits borrow its vectors
    Support support
    Descent descent
    real* gradient  # padded
    double* outside  # p entries: the energies of the atoms outside the support's span
    const real** row_pointers  # p entries, for block descent
    Py_ssize_t unconverged  # groups on which that ran out of iterations
    bint code_is_active_set  # so that the active set's factor is the code's


cdef inline bint init_workspace(Workspace* space, Worker* worker) noexcept nogil:
    """`space.problem.dictionary` is set. False if there is no memory."""
    cdef Py_ssize_t padded = space.problem.dictionary.padded
    space.worker = worker
    space.code.atoms = <int32_t*>allocate(&worker.arena, padded, sizeof(int32_t))
    space.code.values = <double*>allocate(&worker.arena, padded, sizeof(double))
    space.gradient = <real*>allocate(&worker.arena, padded, sizeof(real))
    space.outside = <double*>allocate(&worker.arena, padded, sizeof(double))
    space.row_pointers = <const real**>allocate(&worker.arena, padded, sizeof(real*))
    space.output.arena = &worker.arena
    space.output.p = space.problem.dictionary.p
    space.output.atom_scales = space.problem.dictionary.scales
    init_active_set(&space.active, &space.problem, &worker.arena)
    init_lars(&space.lars, &space.active)
    init_support(&space.support, &space.problem, &worker.arena)
    init_descent(&space.descent, &space.support, worker)
    return not worker.arena.refused
