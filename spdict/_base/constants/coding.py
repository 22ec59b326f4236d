"""The constants of the sparse coders, on the CPU and on the GPU.

A pair holds the value for float32 and the value for float64. A name that ends in _EPSILONS is a
multiple of the machine epsilon. The solvers work on atoms with norms near 1, so the "size" of a
signal x with code a, to which rounding errors are proportional, is norm(x) + sum(abs(a)).
docs/solvers.md explains the methods.
"""

import enum


class LassoMode(enum.IntEnum):
    """The role of lambda1. The values are those of the public option `mode`."""

    L1_BOUND = 0
    ERROR_BOUND = 1
    PENALTY = 2


class Rule(enum.IntEnum):
    """How a pursuit chooses its next atom."""

    FORWARD_SELECTION = 0
    CLASSICAL_OMP = 1


def in_precision(pair: tuple[float, float], itemsize: int) -> float:
    """Return the value of a pair for the floats that have `itemsize` bytes."""
    return pair[{4: 0, 8: 1}[itemsize]]


# A call on fewer signals, without a mask, makes no BLAS product and builds no Gram matrix.
FEW_SIGNALS = 4
NO_LIMIT = 2**62

# The guarantee of docs/guarantees.md. The gradient may be wrong by the first constant times
# lambda, plus the second constant times the size.
GUARANTEED_TOLERANCE = (1e-2, 1e-6)
GUARANTEED_ROUNDING = (1e-6, 1e-10)

# The optimality check in the working precision. It is stricter than the guarantee, to leave room
# for its own rounding. A code that fails it is repaired in double precision.
GRADIENT_TOLERANCE = (4e-3, 1e-7)  # relative to lambda
BOUND_TOLERANCE = (1e-3, 1e-8)  # relative to the bound on the error or on the l1 norm
# Without a penalty there is no lambda to compare with, so the gradient must be rounding noise.
UNPENALISED_GRADIENT_EPSILONS = 4
# If the size exceeds norm(x) by more than these factors, the check's own rounding hides too much.
LARGEST_GROWTH = 1e6
LARGEST_UNPENALISED_GROWTH = 100.0
# The largest trace of inv(G[S, S]) that counts as well conditioned. The code loses as many digits
# as this number has, and the fit loses half as many.
LARGEST_INVERSE_TRACE = (1e4, 1e9)
# A spike is an entry of x that an atom with one non-zero entry explains. If the spikes exceed the
# rest of the signal by more than this factor, their rounding spoils the rest of the code.
HARMLESS_SPIKE = (1e2, 1e4)

# An atom depends on the active atoms if its Cholesky pivot is below this, times its squared norm.
PIVOT_EPSILONS = 32
# In LARS, a correlation or a coefficient below this, times norm(x), is rounding noise.
LARS_NOISE_EPSILONS = 2
# In a pursuit, a correlation below this, times the size, is rounding noise.
CORRELATION_NOISE_EPSILONS = 4
# The rounding of a squared norm that is updated by subtraction, relative to where it started.
ENERGY_NOISE_EPSILONS = 8

# The next three keep the products in the solvers' vector passes within the range of float32.
LARGEST_PENALTY = 1e18  # also the largest weight
SMALLEST_LARS_DENOMINATOR = 1e-20
SMALLEST_ENERGY = 1e-30
