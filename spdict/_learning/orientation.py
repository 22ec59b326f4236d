"""Detect training data whose signals are rows. No other argument of a learner reveals this."""

from __future__ import annotations

import contextlib
import contextvars
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from spdict._base import checks

# Fewer rows than this are plausible as the length of a signal, whatever the number of columns.
MANY_ROWS = 100
SUSPECT_RATIO = 4  # this many times more rows than columns gives a warning
IMPLAUSIBLE_RATIO = 20  # and this many gives an error
ADVICE = "spdict takes one signal per column. If your signals are rows, pass"

_is_known = contextvars.ContextVar("orientation_is_known", default=False)


@contextlib.contextmanager
def known() -> Iterator[None]:
    """Skip the checks, for a caller that has transposed the user's data itself."""
    token = _is_known.set(True)
    try:
        yield
    finally:
        _is_known.reset(token)


def _is_table_of_samples(X: Any) -> bool:
    """Tell whether X is a DataFrame whose columns have names and whose rows do not."""
    axes = getattr(X, "columns", None), getattr(X, "index", None)
    return [getattr(axis, "inferred_type", "") == "string" for axis in axes] == [True, False]


def check_matrix(X: object, shape: tuple[int, ...], atom_count: int) -> None:
    rows, count = shape
    if _is_known.get() or rows < MANY_ROWS:
        return
    found = f"X has {count} signals of {rows} entries, for {atom_count} atoms. {ADVICE} X.T"
    # With more atoms than signals, each signal becomes an atom and nothing is learned.
    if count < atom_count <= rows and rows >= IMPLAUSIBLE_RATIO * count:
        raise ValueError(f"{found}. If X is right, lower K or give the starting atoms as D")
    if rows >= SUSPECT_RATIO * count and (count <= atom_count or _is_table_of_samples(X)):
        warnings.warn(found, stacklevel=3)


def check_first_batch(batch: Any, atom_count: int) -> None:
    """Warn about a tall batch in C order, which is what data loaders yield.

    Neither the transpose of such a batch nor a slice of columns is in C order.
    """
    if _is_known.get() or len(getattr(batch, "shape", ())) != 2:
        return
    rows, count = batch.shape
    if rows < max(MANY_ROWS, SUSPECT_RATIO * count) or not 1 < count <= atom_count:
        return
    signals = checks.signals("X", batch)
    is_c_order = isinstance(signals, np.ndarray) and signals.flags.c_contiguous
    if (
        is_c_order
        or getattr(batch, "format", None) in ("csr", "coo")
        or _is_table_of_samples(batch)
    ):
        warnings.warn(
            f"the first batch of X has {count} signals of {rows} entries."
            f" {ADVICE} X.T of each batch",
            stacklevel=3,
        )
