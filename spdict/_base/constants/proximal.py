"""The constants of the proximal operators and of FISTA."""

import enum


class PenaltyKind(enum.IntEnum):
    """Each kind has one entry in `set_methods`, in penalties.pxd."""

    TERMS = 0  # a sum of the l1 norm, the total variation and the squared l2 norm
    BALL = 1  # a bound on that sum
    L0 = 2
    GROUP_L2 = 3
    GROUP_LINF = 4
    ROW_COLUMN = 5
    TRACE_NORM = 6
    RANK = 7
    TREE_L0 = 8
    TREE_L2 = 9
    TREE_LINF = 10
    GRAPH = 11  # the largest magnitudes of overlapping groups, plus the squared l2 term


class LossKind(enum.IntEnum):
    """The losses of loss_terms.pxd."""

    SQUARE = 0  # a target of NaN is left out
    LOGISTIC = 1  # the targets are -1 or 1
    SOFTMAX = 2  # the targets are one-hot
    POISSON = 3  # the score is the rate


class Outcome(enum.IntEnum):
    """How FISTA ended on one problem."""

    CONVERGED = 0
    OUT_OF_ITERATIONS = 1
    NO_STEP = 2
    DIVERGED = 3
    BAD_START = 4
    STEPPED = -1  # one step succeeded; this is never the outcome of a whole problem


# The rows of FISTA's report. Those before OUTCOME are the public `optim_info`.
REPORT_ROWS = 5
OBJECTIVE, DUAL_VALUE, RELATIVE_GAP, ITERATIONS, OUTCOME = range(REPORT_ROWS)

# Proximal operators and projections

# Below this squared norm, sums of squares cannot overflow.
MAX_SQUARED_NORM = 1e300
# A long loop checks for Ctrl-C after this many entries, which take about a millisecond.
ENTRIES_BETWEEN_POLLS = 65536
# A difference of neighbours over 4 times the weight of TV is sure to stay a jump. `tv_prox` cuts
# only at much larger ones, which are rare enough for the branch to be predictable.
CERTAIN_JUMP = 1024
# A threshold this many times the radius costs a projection three digits, so it is then corrected.
FAR_OUTSIDE = 1024
# The search for a projection's multiplier stops at this relative change, which is near rounding.
MULTIPLIER_TOLERANCE = 1e-14
# Newton's method converges monotonically wherever it is used here, usually in under ten steps.
MAX_NEWTON_STEPS = 100
# The relative error of a dual point's scale. It is far below any useful duality gap.
DUAL_SCALE_TOLERANCE = 1e-12
# An iterated prox stops at this error in each entry, relative to the entry or to its shrinkage.
SUM_TOLERANCE = 1e-12
MAX_SUM_ROUNDS = 50_000  # after this many, the caller gets a warning
# The trace norm's sweeps stop at this change, relative to the argument's norm in the metric.
SWEEP_TOLERANCE = 1e-13
MAX_SWEEPS = 1000  # reached only by a singular value at the threshold, which matters little
# A singular value that one sweep multiplies by less than this is on its way to zero.
VANISHING_RATE = 0.9
# A probability that is this little below zero is the rounding of zero.
PROBABILITY_ROUNDING = 1e-15

# Trees and graphs

# Newton's method on a tree stops at this relative change, whose square is below rounding.
TREE_TOLERANCE = 1e-9
FLOW_ROUNDING = 1e-14  # an excess under this fraction of a node's mass is rounding
# The labels of a node that cannot reach a deficit, and of one outside the piece. The first is a
# single bit, above every distance.
UNREACHED = 2**30
OUTSIDE = UNREACHED + 1
# All labels are computed anew after this many relabels per node, which cost as much as that search.
RELABELS_PER_NODE = 0.35
# A trial level keeps at least this fraction of a piece's variables above it, so cuts stay balanced.
MIN_HIGH_FRACTION = 0.3
# If the first sweep ties each group to more nodes than this, the pieces of the solution are large,
# and guessing them does not help. It is near the threshold at which ties percolate on a grid.
MAX_TIES = 2.3
COLD_SWEEPS = 3  # further sweeps before a guess without a stored flow; more cost what they save
# Guessing ends after this many rounds, or when they have solved each node this many times again.
# These limits bound the time that a bad guess can lose.
GUESS_ROUNDS = 10
GUESS_WORK = 2

# The step-size search. L is the estimate of the Lipschitz constant of the gradient.

MIN_LIPSCHITZ = 1e-150  # the square of the step 1 / L must be finite
SLOW_DECREASE = 0.9  # of L after a good step: it follows the curvature, and few steps are rejected
FLAT_FRACTION = 0.01  # a curvature under this fraction of L shows that L is much too large
FAST_DECREASE = 0.5  # of L in that case
STALLED_DECREASE = 1e-8  # of L, if it is so large that W changes only by rounding
MAX_INCREASE = 100.0  # of L at once: the curvature far along a bad step can be misleading
OBJECTIVE_ROUNDING = 1e-14  # a smaller relative rise of the objective is rounding

# Steps in a metric

# The squared error of t (see metric.pxd), over the squared length of the step, that still descends.
MEANS_TOLERANCE = 1e-6
MAX_CYCLES = 30  # of the search for t; one is enough unless the penalty couples the columns
MAX_LINE_STEPS = 100  # enough to bisect to full precision
SHIFT_PERIOD = 50  # iterations between two shifts of the classes, which spreads out their cost
SHIFT_ROUNDS = 200  # of the search for that shift; the solver's steps correct what is left

# ADMM for many signals. A stiffness is relative to the mean squared norm of an atom.

SIGNALS_PER_TASK = 32  # enough for fast matrix products, and few enough to stay in the cache
OVER_RELAXATION = 1.8  # the top of the usual range, which nearly halves the number of iterations
FIRST_STIFFNESS = 0.6  # the best for image patches whose codes are as large as their subgradients
MIN_STIFFNESS = 1e-4  # these two bound the estimate, which is infinite for a code of zero
MAX_STIFFNESS = 3.0
MAX_ADMM_ITERATIONS = 500  # ten times the usual number; FISTA then takes over

# Block coordinate descent

GROUP_PASSES = 2  # over the entries of one group; more of them save few sweeps

# The stopping rule

STATIONARITY_PERIOD = 10  # iterations between two checks without a dual, which are cheap
ROUNDING_UNITS = 8  # the rounding error of a sum of products, in units of the last place
MIN_OBJECTIVE = 1e-300  # keeps the relative gap defined when the objective is zero
# The gap is measured again when the gradient mapping has fallen by a factor between these two.
# They keep the next check from coming much too late, or at once.
MIN_CHECK_FACTOR = 1e-3
MAX_CHECK_FACTOR = 0.7
# The squared cosine between a dual point and the intercept's column that counts as zero.
ORTHOGONALITY_TOLERANCE = 1e-24
MAX_INTERCEPT_STEPS = 100  # if these do not reach it, this check gives no dual value
MAX_STEP_GROWTH = 10.0  # of one such step over the last, where the curvature is near zero
