"""The constants of convolutional coding."""

import enum


class Boundary(enum.IntEnum):
    INSIDE = 0  # Atoms lie wholly inside the signal.
    FREE = 1  # Atoms may hang over the ends.
    CIRCULAR = 2  # The signal is periodic.


# The positions in a tile. Its samples fit the first-level cache, and a side is a whole number of
# the blocks of a scan on every instruction set.
TILE_SIDE = 48
TILE_LENGTH = 3072  # for a 1-D signal with one channel

# A round has at most this many sweeps. The first rounds are short, because the working set is still
# wrong. Later ones are long, because each scan resets the momentum.
FIRST_SWEEPS = 4
SWEEP_GROWTH = 1.4
MOST_SWEEPS = 1000
# A round also ends when the scores on the working set are this fraction of the highest one outside
# it, or FIRST_CAUTION of the score that should meet the tolerance.
SWEEP_REDUCTION = 0.1
WINDOW_REDUCTION = 0.01
FIRST_CAUTION = 0.5
IDLE_FRACTION = 0.6  # The sweeps skip a tile whose scores are below this fraction of their goal.

MOMENTUM_DELAY = 3.0  # After j steps that lowered the objective, the momentum is j / (j + this).
MOST_MOMENTUM = 0.99  # More would amplify the rounding errors of float32.
STABLE_STREAK = 12  # A rise of the objective before this many steps is taken for an instability.
LONGEST_PERIOD = 8  # sweeps between two extrapolations

# A window of a 1-D signal spans this many widths of an atom, or holds this many entries. Longer
# windows need fewer passes, but each costs more. They grow only if the solver needs many rounds.
WINDOW_WIDTHS = 3
WINDOW_ENTRIES = 256
MOST_WINDOW_ENTRIES = 640  # a whole number of vectors, with which the factor takes 3 MB
MOST_WINDOW_DOUBLINGS = 4
WINDOW_PASSES = 2  # in a round; more gain less than a new working set does
# Ordinary signals are finished in this many rounds. Later rounds have momentum and longer windows.
PLAIN_WINDOW_ROUNDS = 15
SWEEPS_PER_WINDOW_PASS = 50  # their usual ratio of costs, for the scheduler
# The weight of a proximal term, which keeps the Gram matrix of dependent unit atoms invertible.
WINDOW_DAMPING = 1e-11

# The gradient factors the Gram matrix of a 1-D support if an atom overlaps at most this many
# earlier ones on average. Beyond that, it costs more than the conjugate gradients that it saves.
MOST_MEAN_ENVELOPE = 256
LEAST_PIVOT = 1e-12  # relative to the diagonal; with a smaller one, an atom counts as dependent

# A scan and a sweep know a correlation to about this many rounding errors of the largest patch.
CORRELATION_EPSILONS = 4.0
# A shifted unit atom of which the mask shows less energy than this counts as having this much.
LEAST_CURVATURE = 1e-30
LARGEST_SCORE_WEIGHT = 1e30  # keeps the scores of a scan within the range of float32
