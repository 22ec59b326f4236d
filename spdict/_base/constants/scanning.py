"""The constants of the coders that scan a large dictionary in 8-bit integers.

docs/solvers.md explains the methods.
"""

# Quantisation.
LARGEST_INTEGER = 127  # Two products of such integers fit in 16 bits, as AVX2 requires.
LONGEST_ATOM = 2**17  # The product of two longer vectors could overflow 32 bits.
LARGEST_SCALE = 1e15  # Within this factor of 1, the norm of an atom keeps all products in range.
SMALLEST_PEAK = 1e-30  # A vector with smaller entries is rounded to zero, to avoid an overflow.
MOST_DIRECTIONS = 8  # At most this many common directions of the atoms are kept unrounded.
# A bound grows by m plus this many machine epsilons, which covers the floating-point rounding.
SPARE_EPSILONS = 32

# Gram-Schmidt is repeated if it leaves less of the squared norm. Then two passes are enough.
SECOND_PASS_BELOW = 0.5

# The shortlist pursuit. These were chosen on validation data, as the fastest settings whose error
# is within 4% of the exact pursuit's.
LISTED_ATOMS = 32  # a multiple of 4
STEPS_PER_SCAN = 6
SURPLUS_FRACTION = 0.125  # It adds this many more atoms than it needs, and then removes the worst.
REPLACED_FRACTION = 0.125  # A warm start replaces this fraction of the atoms,
FEWEST_REPLACED = 4  # and at least this many, which one scan can do with their surplus.
# A list is of no use if the errors of its estimates exceed this fraction of the correlations.
LARGEST_ESTIMATE_ERROR = 0.25

# The lasso on working sets.
NEW_ATOMS = 48  # One scan adds at most this many atoms to the set, or half the size of the code.
SET_SIZE_STEP = 32  # Sets are padded with zero atoms to a multiple of this, to reuse their memory.
SET_SIZES = 16  # A signal that needs a set of none of these sizes is left to the general solver.
LARGEST_SET = SET_SIZES * SET_SIZE_STEP
GRAM_FROM_FRACTION = 1 / 3  # The Gram matrix of a set pays if the code uses this much of the set.
UNCONFIRMED_ROUNDS = 2  # In these first rounds most candidates are violators, so all of them enter.
PRUNED_ROUNDS = 12  # After this many rounds no atom leaves the set, so the method cannot cycle.
KEPT_CORRELATION = 0.9  # An atom stays in the set if its correlation is this fraction of lambda.
