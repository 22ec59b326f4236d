"""Limit the weight of signals that are far larger than the rest.

Under a squared loss, a signal weighs as much as its energy, so one wrong value can outweigh all the
other data. Such a signal is multiplied by a factor s < 1, and the limits of its coding problem are
scaled to match. Its code is then s times the original one, and its cost has the weight s^2.
"""

from __future__ import annotations

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from spdict._backend.codes import Codes
from spdict._base import checks
from spdict._base.arrays import is_foreign
from spdict._base.columns import dense_columns, is_sparse, scaled, selected
from spdict._base.scales import (
    EXTREME_FACTOR,
    distances,
    median_column,
    ordinary_limit,
    ordinary_rms,
)
from spdict._base.types import Array, Signals
from spdict._learning.atoms import completed
from spdict._learning.fit import Problem

# An extreme signal keeps this fraction of the energy that a typical atom represents. One such
# signal then cannot capture an atom, but many similar ones still can.
FRACTION_OF_AN_ATOM = 0.05
FEWEST_FOR_A_QUANTILE = 8  # fewer signals do not show what is ordinary
REFERENCE_SIGNALS = 2048  # the typical size of a signal is estimated from this many
SIGNALS_FOR_A_MEDIAN = 128  # the centre need not be precise
ROUNDING_MARGIN = 1.01  # far above the relative error of a distance in float32
RARE = 0.02  # extreme signals that are more common than this may be a feature of the data


def _distances(signals: Signals, centre: Array, mask: Any) -> Array:
    """Like `distances`, but in blocks, so that no temporary matrix is as large as the signals."""
    if is_sparse(signals) and not isinstance(mask, np.ndarray):
        return distances(signals, centre, mask)
    return np.concatenate(
        [
            distances(
                dense_columns(signals, block), centre, None if mask is None else mask[:, block]
            )
            for block in checks.column_blocks((16, *signals.shape))
        ]
    )


class Limiter(NamedTuple):
    """The size of a signal is its distance from `centre`, so that an offset hides no outlier."""

    centre: Array
    typical_size: float
    signals_per_atom: float

    @classmethod
    def of(
        cls, sample: Signals, mask: Any, signals_per_atom: float, typical_norm: float = 0.0
    ) -> Limiter:
        """`typical_norm` is that of earlier data. It is used if the sample is too small."""
        origin = np.zeros((sample.shape[0], 1))
        if sample.shape[1] < FEWEST_FOR_A_QUANTILE:
            return cls(origin, typical_norm or math.inf, signals_per_atom)
        some = slice(None, None, -(-sample.shape[1] // SIGNALS_FOR_A_MEDIAN))
        few = completed(selected(sample, some), None if mask is None else mask[:, some])
        centre = median_column(few)
        sizes = _distances(sample, centre, mask)
        # Signals that stand out from a nearly constant background are the data, and not errors.
        if np.count_nonzero(sizes > ordinary_limit(sizes)) > max(RARE * len(sizes), 1) or (
            np.count_nonzero(sizes) < len(sizes) / 2
        ):
            centre, sizes = origin, _distances(sample, origin, mask)
        return cls(centre, ordinary_rms(sizes), signals_per_atom)

    def _sizes(self, problem: Problem, threads: int) -> Array:
        """Return the sizes, in double precision if any of them may be extreme."""
        signals, _, mask = problem
        if not isinstance(signals, np.ndarray):
            return _distances(signals, self.centre, mask)
        # A distance is the error of a fit whose only atom is the centre, with the coefficient 1.
        # That kernel is parallel and makes no temporary matrix.
        n, dtype = signals.shape[1], checks.precision(signals)
        ones = Codes(np.ones(n, dtype), np.zeros(n, np.int32), np.arange(n + 1, dtype=np.int64), 1)
        sizes: Array = np.sqrt(problem.evaluate(self.centre.astype(dtype), ones, threads).errors)
        if sizes.max() * ROUNDING_MARGIN <= EXTREME_FACTOR * self.typical_size:
            return sizes
        return _distances(signals, self.centre, mask)

    def _factors(self, sizes: Array) -> Array | None:
        typical, limit = self.typical_size, EXTREME_FACTOR * self.typical_size
        if sizes.max() <= limit:
            return None
        if len(sizes) >= FEWEST_FOR_A_QUANTILE:  # a stream may have changed its scale
            limit, typical = max(limit, ordinary_limit(sizes)), max(typical, ordinary_rms(sizes))
        if not (typical and (is_extreme := sizes > limit).any()):
            return None
        kept = min(typical * math.sqrt(max(FRACTION_OF_AN_ATOM * self.signals_per_atom, 1)), limit)
        return np.divide(kept, sizes, out=np.ones(len(sizes)), where=is_extreme)

    def apply(
        self, problem: Problem, threads: int, tally: Tally | None = None
    ) -> tuple[Problem, Array | None]:
        """Return the limited problem and the factors s, which are None if no signal is extreme."""
        sizes = self._sizes(problem, threads)
        factors = self._factors(sizes)
        if tally is not None:
            tally.add(sizes, factors)
        if factors is None:
            return problem, None
        signals, coder, mask = problem
        shrunk: Signals
        if isinstance(signals, np.ndarray):
            least = np.float32 if is_foreign(signals.dtype) else np.float16
            dtype = np.promote_types(signals.dtype, least)
            out = np.zeros(signals.shape, dtype, order="F")
            is_visible = True if mask is None else mask
            shrunk = np.multiply(signals, factors, out=out, where=is_visible, casting="same_kind")
        else:
            shrunk = scaled(signals, factors, signals.dtype)
        return Problem(shrunk, coder.for_scaled_signals(factors), mask), factors


class Tally:
    """Counts extreme signals, to tell the user if a few of them held most of the energy."""

    def __init__(self) -> None:
        self.count = self.extreme_count = 0
        self.energy = self.extreme_energy = self.largest = 0.0

    @np.errstate(over="ignore")
    def add(self, sizes: Array, factors: Array | None) -> None:
        self.count += len(sizes)
        self.energy += float(sizes @ sizes)
        if factors is not None:
            extreme = sizes[factors < 1]
            self.extreme_count += len(extreme)
            self.extreme_energy += float(extreme @ extreme)
            self.largest = max(self.largest, extreme.max())

    def warn(self) -> None:
        if 0 < self.extreme_count <= RARE * self.count and self.extreme_energy >= self.energy / 2:
            warnings.warn(
                f"a few signals in X, with sizes up to {self.largest:.3g}, hold most of its energy."
                " Their weight was limited, so that the atoms suit the other signals. If they are"
                " not errors, limit_outliers=False gives them their full weight",
                stacklevel=3,
            )


def limited(
    problem: Problem, atom_count: int, threads: int, tally: Tally
) -> tuple[Problem, Array | None]:
    """Limit signals that are all at hand, by the sizes in an even sample of them."""
    n = problem.signals.shape[1]
    signals, _, mask = problem.of_columns(slice(None, None, -(-n // REFERENCE_SIGNALS)))
    signals = checks.column_major(signals, checks.precision(signals))
    return Limiter.of(signals, mask, n / atom_count).apply(problem, threads, tally)
