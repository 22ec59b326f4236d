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

# A scan and a sweep know a correlation to about this many rounding errors of the largest patch.
CORRELATION_EPSILONS = 4.0
# A shifted unit atom of which the mask shows less energy than this counts as having this much.
LEAST_CURVATURE = 1e-30
LARGEST_SCORE_WEIGHT = 1e30  # keeps the scores of a scan within the range of float32
