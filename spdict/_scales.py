"""Typical sizes of data, which a few extreme values cannot change."""

from __future__ import annotations

import numpy as np

from spdict._types import Array

# A value is extreme if it is over EXTREME_FACTOR times this quantile of the non-zero values. Up to
# a tenth of the data may then be extreme. The norms of natural image patches, whose tails are
# heavy, stay under the limit.
ORDINARY_QUANTILE = 0.9
EXTREME_FACTOR = 10.0


def ordinary_limit(magnitudes: Array) -> float:
    """Return the size above which one of these non-negative values counts as extreme."""
    nonzero = magnitudes[magnitudes > 0]
    if not nonzero.size:
        return np.inf
    return EXTREME_FACTOR * float(np.quantile(nonzero, ORDINARY_QUANTILE, method="lower"))


def ordinary_rms(magnitudes: Array) -> float:
    """Return the root mean square of these non-negative values, without the extreme ones."""
    ordinary = magnitudes[magnitudes <= ordinary_limit(magnitudes)]
    return float(np.sqrt(np.mean(np.square(ordinary, dtype=float))))
