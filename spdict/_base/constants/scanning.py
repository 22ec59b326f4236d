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

# The lasso on working sets.
NEW_ATOMS = 48  # One scan adds at most this many atoms to the set, or half the size of the code.
SET_SIZE_STEP = 32  # Sets are padded with zero atoms to a multiple of this, to reuse their memory.
LARGEST_SET = 512  # A signal that needs more atoms is left to the general solver.
UNCONFIRMED_ROUNDS = 2  # In these first rounds most candidates are violators, so all of them enter.
PRUNED_ROUNDS = 12  # After this many rounds no atom leaves the set, so the method cannot cycle.
KEPT_CORRELATION = 0.9  # An atom stays in the set if its correlation is this fraction of lambda.
