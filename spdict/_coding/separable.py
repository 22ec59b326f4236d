"""Choose between the factors of a separable dictionary and its explicit matrix, for the lasso.

LARS on the factors is the general method. Its cost grows with the square of the size of a code, so
dense elastic-net codes are faster by the routes for an explicit matrix, if that is small enough.
"""

from __future__ import annotations

import contextlib

import numpy as np

from spdict._backend import cpu
from spdict._backend.cpu import Inputs
from spdict._backend.dictionary import SolverDictionary
from spdict._backend.kronecker import SeparableDictionary
from spdict._kernels.coding.interface import LassoOptions, for_columns

LARGEST_EXPANSION = 2**22  # entries of the explicit matrix: 32 MiB in float64
DENSE_FRACTION = 0.5  # a code is dense if it has this fraction of min(m, p) as non-zeros
SIGNALS_PER_PROBE = 100  # LARS measures the size of the codes on one signal in this many,
MOST_PROBES = 8  # and on at most this many signals.


def _has_dense_codes(
    inputs: Inputs, dictionary: SeparableDictionary, options: LassoOptions, threads: int
) -> bool:
    n, size = inputs.signals.shape[1], int(DENSE_FRACTION * min(dictionary.matrix.shape))
    count = min(1 + n // SIGNALS_PER_PROBE, MOST_PROBES, n)
    chosen = (2 * np.arange(count) + 1) * n // max(2 * count, 1)
    limited = for_columns(options, chosen)._replace(max_atoms=size)
    with contextlib.suppress(ValueError, ArithmeticError):  # the call will name the right column
        sizes = cpu.encode(inputs.of_columns(chosen), dictionary, limited, threads).codes.sizes
        return bool(2 * np.count_nonzero(sizes >= size) > count)
    return False


def for_lasso(
    inputs: Inputs, dictionary: SeparableDictionary, options: LassoOptions, threads: int
) -> SolverDictionary:
    """Return the form of the dictionary in which these signals are coded fastest."""
    m, p = dictionary.matrix.shape
    if m * p > LARGEST_EXPANSION or not (options.lambda2 > 0 and options.follows_whole_path):
        return dictionary
    if options.is_ridge_regression or _has_dense_codes(inputs, dictionary, options, threads):
        return dictionary.explicit
    return dictionary
