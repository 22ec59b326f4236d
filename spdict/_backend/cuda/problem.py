"""The inputs and the working memory of the device's solvers, for one signal.

The atoms and the signal are scaled by powers of two, so that their norms are near 1.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from spdict._backend.cuda.block import at, inline
from spdict._base.constants.coding import LassoMode, Rule

# The kernels receive the kind of problem as a plain integer.
L1_BOUND, ERROR_BOUND = int(LassoMode.L1_BOUND), int(LassoMode.ERROR_BOUND)
PENALTY, CLASSICAL_OMP = int(LassoMode.PENALTY), int(Rule.CLASSICAL_OMP)

# A solver returns the number of atoms in the code, or one of these.
UNSOLVED = -1  # the CPU must code this signal
OUTGROWN = -2  # a kernel with more slots must code this signal


class Problem(NamedTuple):
    correlations: Any  # D.T @ X for all signals, flat, and not yet multiplied by `scale`
    start: int  # where this signal's correlations begin
    scale: Any
    atom_count: int
    atom_terms: Any  # padded: the weights of the l1 norm, or in a pursuit the squared norms
    energy: float  # the squared norm of the signal
    epsilon: float  # the machine epsilon
    is_single: bool  # whether the working precision is float32
    kind: int  # a LassoMode, or in a pursuit a Rule
    positive: bool
    lambda1: float
    max_error: float
    max_atoms: int
    rank: int  # an upper bound on the rank of the Gram matrix
    capacity: int  # the number of slots


class Vectors(NamedTuple):
    """One thread's rows of four vectors of length p. Each solver says what the first three hold."""

    offsets: Any
    slopes: Any
    limits: Any
    column: Any  # the result of `combine`


class Slots(NamedTuple):
    """Arrays in shared memory. The first three have one entry per slot."""

    values: Any  # the coefficients, when the solver has finished
    drifts: Any
    signs: Any
    entrant: Any  # the offset and the slope of the atom that enters
    exchange: Any  # for block_best
    sums: Any  # for block_sum, in float64


@inline
def by_precision(problem: Problem, pair: tuple[float, float]) -> float:
    """Return the value of a constant for the working precision."""
    return pair[0] if problem.is_single else pair[1]


@inline
def correlation(problem: Problem, atom: int) -> Any:
    return problem.scale * problem.correlations[at(problem.start + atom)]
