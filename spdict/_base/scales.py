"""Typical sizes of data, which a few extreme values cannot change."""

from __future__ import annotations

from typing import Any

import numpy as np

from spdict._base.columns import is_mostly_non_zero, sums
from spdict._base.types import Array, Signals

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


def median_column(columns: Signals) -> Array:
    if not isinstance(columns, np.ndarray):  # a row that is mostly zero has the median zero
        rows, median = np.flatnonzero(is_mostly_non_zero(columns)), np.zeros((columns.shape[0], 1))
        median[rows] = median_column(columns.tocsr()[rows].toarray())
        return median
    rows, middle = np.array(columns, float, order="C"), (columns.shape[1] - 1) // 2
    rows.partition(middle)  # several times faster than np.quantile, which also looks for NaN
    return rows[:, [middle]]


@np.errstate(over="ignore")  # an infinite distance is extreme too
def distances(columns: Signals, centre: Array, mask: Any = None) -> Array:
    """Return the distance of each column from `centre`, on the entries that `mask` shows."""
    if not isinstance(columns, np.ndarray):  # a mask then shows the stored entries
        opposite = centre[columns.indices, 0]
        energies = sums(columns, np.square(columns.data - opposite))
        if mask is None:
            energies += np.maximum(np.square(centre).sum() - sums(columns, np.square(opposite)), 0)
        return np.asarray(np.sqrt(energies))
    differences = columns - centre if mask is None else np.where(mask, columns - centre, 0)
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", differences, differences)))
