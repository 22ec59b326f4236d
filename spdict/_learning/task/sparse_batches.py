"""The parts of a step whose cost must follow the non-zeros if the signals are sparse."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from spdict._backend.codes import Codes
from spdict._base import checks
from spdict._base.columns import cheapest_form, scaled
from spdict._base.types import Array, CscArray, DType, Signals


def working_form(signals: Signals, dtype: DType) -> Signals:
    """Return a column-major array, or a sparse matrix if that saves time."""
    return checks.column_major(cheapest_form(signals), dtype)


def entries_per_signal(signals: Signals) -> int:
    """Return the mean number of stored entries, rounded up."""
    return max(-(-int(signals.size) // max(signals.shape[1], 1)), 1)


def blocks_of(signals: Signals, height: int = 1) -> list[slice]:
    """Divide the columns so that neither a block nor `height` numbers per column take much room."""
    return checks.column_blocks((max(entries_per_signal(signals), height), signals.shape[1]))


def at_codes(W: Array, signals: CscArray, codes: Codes) -> Array:
    """Return the entries of W.T @ signals at the non-zeros of the codes."""
    return np.asarray(signals.T @ W, W.dtype)[codes.columns, codes.rows]


def bilinear_forms(W: Array, signals: CscArray, codes: Codes) -> Array:
    """Return x.T @ form @ a for each signal x and its code a. W stacks one form per output."""
    terms = (at_codes(form, signals, codes) for form in np.split(W, len(W) // signals.shape[0]))
    return np.array([codes.column_sums(codes.values * term) for term in terms])


def outer_products(slopes: Array, signals: CscArray) -> CscArray:
    """Return the matrix whose columns are kron(slopes[:, i], signals[:, i])."""
    return sparse.vstack([scaled(signals, row, signals.dtype) for row in slopes], format="csc")
