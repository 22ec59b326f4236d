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
MOST_FACTORS = 32  # of a Kronecker product, so that the kernels can use arrays of a fixed size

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

# Scaling. A signal or an atom is used as it is if its squared norm is within its range. The range
# for signals keeps the fourth powers in the vector passes within float32.
SMALLEST_SIGNAL_ENERGY = 1e-8
LARGEST_SIGNAL_ENERGY = 1e12
LARGEST_ATOM_ENERGY = 4.0  # and the smallest is its inverse
LARGEST_FLOAT32_SCALE = 1e30  # a factor that is safe to hold in float32, as is its inverse

# LARS. Two breakpoints this close, relative to lambda, are one breakpoint with a tie.
TIE_EPSILONS = 16
# LARS is taken to cycle after far more steps than any real path has, at one lambda or in all.
TIED_STEPS_PER_ATOM = 4
SPARE_TIED_STEPS = 16
STEPS_PER_ATOM = 100
SPARE_STEPS = 1000
# One step of iterative refinement is trusted if it leaves at most this fraction of the error.
LARGEST_REFINEMENT_REMAINDER = 0.02

# Least squares in double precision.
ROUNDING_EPSILONS = 4  # the rounding of a correlation, relative to the size
# The correlations that the rounding of the input itself causes, relative to the size.
INPUT_NOISE_EPSILONS = 0.25
INDEPENDENCE_EPSILONS = 8  # an atom nearer than this to a span differs from it only by rounding
SMALLEST_ANGLE = 1e-11  # the smallest angle to a span that Gram-Schmidt can measure
SMALLEST_GRAM_ANGLE = 2e-8  # the same from a Gram matrix, which holds half of the digits
REORTHOGONALISE_BELOW = 0.01  # Gram-Schmidt is repeated if it leaves less of the squared norm
REFINEMENT_ROUNDS = 3  # two rounds are enough unless the atoms are nearly dependent
GRAM_ERROR_EPSILONS = 16  # the rounding of a squared error that is computed from a Gram matrix

# The primal active-set method, which repairs codes.
NEWTON_STEPS = 8  # a well-conditioned support needs one or two
STALLED_ROUNDINGS = 1e4  # where it cannot improve a gradient, it accepts this many roundings
LAMBDA_NOISE = 1e-10  # an excess below this fraction of lambda is far within the guarantee
NEGLIGIBLE_DEPENDENCE = 1e-10  # a smaller relative term of a linear dependence is rounding noise
FLOAT32_FIT_EPSILONS = 1 / 32  # without a penalty, it fits float32 input to this accuracy only
SMALLEST_LAMBDA = (1e-7, 1e-9)  # relative to norm(x); a smaller one is lost in the input's rounding
MODERATE_GROWTH = 1e3  # a code whose l1 norm is below this, times norm(x), has no huge entries
L1_BOUND_ANGLE = 1e-7  # under such a bound on the l1 norm, atoms that are closer count as equal
PIVOTS_PER_ATOM = 200  # this and the next two limits only end a loop that rounding keeps alive
SPARE_PIVOTS = 1000
LAMBDA_SEARCH_STEPS = 2000
# The search for the lambda that meets a bound.
REPAIRED_BOUND_TOLERANCE = 1e-11  # relative to the bound
NEWTON_SEARCH_STEPS = 8  # after this many steps, every second step is a bisection
NARROWEST_BRACKET = 1e-13  # relative to lambda: a few hundred times the machine epsilon
LOWEST_BRACKET = 1e-6  # relative to the smallest useful lambda
CAUTIOUS_DECREASE = 0.8  # under a limit on the atoms, a larger step could jump past that limit
INVISIBLE_SHIFT_ROUNDINGS = 100  # a new solve would not notice a smaller change of lambda

# Block coordinate descent.
MOST_SWEEPS = 40  # over the working set, between two passes over all rows
SWEEP_PROGRESS = 1e-3  # the sweeps also end when their squared change has fallen by this factor
UNEVEN_RATIO = 100  # of the mean energy to the geometric mean; above it, a few signals dominate
GAP_NOISE_EPSILONS = 4  # the rounding of the duality gap, relative to the group's energy
LEAST_SQUARES_EPSILONS = 16  # a smaller gradient, relative to the group's norm, counts as zero
SMALLEST_CHANGE_EPSILONS = 64  # a sweep changes a converged code by about this much
# Under a bound on the error, lambda starts at this fraction of the residual's norm. The secant
# steps that follow are limited, because the error is only known approximately.
FIRST_LAMBDA_FRACTION = 0.3
SMALLEST_LAMBDA_FACTOR = 0.1
LARGEST_LAMBDA_FACTOR = 4.0
LARGEST_SECANT_POWER = 4.0
