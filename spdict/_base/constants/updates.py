"""The constants of the dictionary updates. A pair gives the values for float32 and for float64."""

# Online learning: dividing by a smaller sum of squared coefficients could overflow.
LEAST_USAGE = 1e-36, 1e-300

# K-SVD: the relative residual of Lanczos, or one minus the cosine between two successive atoms.
# It lies well above the rounding error, so that it can be reached.
RANK_ONE_TOLERANCE = 1e-6, 1e-9
SPLIT_DIRECTION_TOLERANCE = 1e-2  # a split only needs a rough direction
LONGEST_BASIS = 48  # Lanczos restarts here, which bounds the cost of reorthogonalisation
MOST_RESTARTS = 20  # this only ends a run whose leading singular values are nearly equal
MOST_ALTERNATIONS = 30  # every alternation lowers the objective, so it is safe to stop early
PERTURBATION_SIZE = 1e-2  # far above the tolerance, but small enough to keep a good start
LEAST_ENERGY = 1e-60  # the reciprocal of a smaller norm is near the limit of float32
LEAST_OBSERVED_ENERGY = 1e-12  # if the mask shows less of a unit atom, its coefficient is noise
# Coefficients with an energy outside this range are rescaled, so that E E^T fits in float32.
LEAST_UNSCALED_ENERGY = 1e-4
MOST_UNSCALED_ENERGY = 1e12
LARGEST_SCALE = 1e37  # the scale itself must fit in float32
