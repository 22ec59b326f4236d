"""The constants of the sparse coders, on the CPU and on the GPU."""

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


# A call on fewer signals, without a mask, makes no BLAS product and builds no Gram matrix.
FEW_SIGNALS = 4
NO_LIMIT = 2**62
