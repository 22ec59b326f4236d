# All that one thread needs to code one signal after another.

from libc.stdint cimport int32_t

from .active_set cimport ActiveSet, open_active_set
from .descent cimport Descent, open_descent
from .lars cimport Lars, open_lars
from .memory cimport take_raw
from .output cimport Output
from .problem cimport Code, Problem
from .simd cimport real
from .support cimport Support, open_support
from .threads cimport Worker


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


cdef inline bint open_workspace(Workspace* space, Worker* worker) noexcept nogil:
    """`space.problem.dictionary` is set. False if there is no memory."""
    cdef Py_ssize_t padded = space.problem.dictionary.padded
    space.worker = worker
    space.code.atoms = <int32_t*>take_raw(&worker.arena, padded, sizeof(int32_t))
    space.code.values = <double*>take_raw(&worker.arena, padded, sizeof(double))
    space.gradient = <real*>take_raw(&worker.arena, padded, sizeof(real))
    space.outside = <double*>take_raw(&worker.arena, padded, sizeof(double))
    space.row_pointers = <const real**>take_raw(&worker.arena, padded, sizeof(real*))
    space.output.arena = &worker.arena
    space.output.p = space.problem.dictionary.p
    space.output.atom_scales = space.problem.dictionary.scales
    open_active_set(&space.active, &space.problem, &worker.arena)
    open_lars(&space.lars, &space.active)
    open_support(&space.support, &space.problem, &worker.arena)
    open_descent(&space.descent, &space.support, worker)
    return not worker.arena.refused
