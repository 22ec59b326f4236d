"""What the device's solvers take and give for one signal, in scaled atoms and a scaled signal."""

from __future__ import annotations

from typing import Any, NamedTuple

from spdict._backend.cuda.block import at, inline

UNSOLVED = -1  # in place of the size of a code: the CPU takes over
OUTGROWN = -2  # a kernel with more slots takes over


class Problem(NamedTuple):
    correlations: Any  # of all signals, flat, before `scale`
    start: int  # of this signal's
    scale: Any
    atom_count: int
    atom_terms: Any  # padded; lasso: the weights of the l1 norm; pursuit: the energies
    energy: float
    epsilon: float
    method: int
    positive: bool
    lambda1: float
    max_error: float
    max_atoms: int
    rank: int
    capacity: int


class Vectors(NamedTuple):
    """A thread's rows."""

    offsets: Any
    slopes: Any
    limits: Any
    column: Any


class Slots(NamedTuple):
    """In shared memory."""

    values: Any  # the code, in the end
    drifts: Any
    signs: Any
    entrant: Any  # the offset and the slope of the atom that is chosen
    exchange: Any  # for block_best
    sums: Any  # for block_sum, in float64


@inline
def largest_inverse_trace(problem: Problem) -> float:
    """As in _kernels/accuracy.pxd."""
    return 1e4 if problem.epsilon > 1e-10 else 1e9


@inline
def correlation(problem: Problem, atom: int) -> Any:
    return problem.scale * problem.correlations[at(problem.start + atom)]
