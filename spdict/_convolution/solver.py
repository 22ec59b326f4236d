"""The convolutional lasso on flat arrays: its units, its precisions and its stopping rule.

The kernel, conv_coder.pyx, explains the method. Most of the work is done in float32, whatever the
type of the data. The residual is then computed again in float64, and a float64 kernel confirms
the duality gap or finishes the work. The coefficients are always held in float64.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdict._base import checks
from spdict._base.checks import FLOAT32, FLOAT64
from spdict._base.types import Array, DType
from spdict._convolution import forms, operators
from spdict._kernels import convolution_kernels
from spdict._kernels.convolution.interface import Domain, Filters, Penalties, SparseMaps

DEFAULT_TOLERANCE = 1e-4
DEFAULT_ROUNDS = 2000  # ordinary problems take 10 to 50, and very ill-conditioned ones hundreds
MOST_FLOAT32_ROUNDS = 100  # float64 takes over in case rounding errors are slowing the descent
FLOAT32_MARGIN = 0.9  # float32 aims this far below the tolerance, so that float64 agrees
PROBE_THRESHOLD = 2.0**-80  # relative to the data: far below any correlation that is not rounding


class Solution(NamedTuple):
    codes: SparseMaps
    gaps: Array  # of each signal, relative to its objective
    rounds_left: Array

    def warn_unless_within(self, tol: float, stacklevel: int = 3) -> None:
        if len(failed := np.flatnonzero(~(self.gaps <= tol))):
            worst = failed[self.gaps[failed].argmax()]
            advice = "Rounding errors allow no less" if self.rounds_left[worst] else "Raise iter"
            warnings.warn(
                f"the convolutional lasso did not converge for {len(failed)} of {len(self.gaps)}"
                f" signals: signal {worst} has a relative duality gap of {self.gaps[worst]:.2g},"
                f" and tol is {tol:g}. {advice}, or raise tol, lambda1 or lambda2",
                RuntimeWarning,
                stacklevel,
            )


@dataclass(frozen=True)
class ConvLasso:
    """The checked penalties of a convolutional lasso."""

    lambda1: Array  # one per atom
    lambda2: float
    is_positive: bool

    @classmethod
    def checked(
        cls, lambda1: object, lambda2: object, pos: object, count: int, pos_name: str = "pos"
    ) -> ConvLasso:
        thresholds = forms.per_atom("lambda1", lambda1, count)
        ridge = checks.number("lambda2", lambda2)
        checks.require(
            ridge > 0 or thresholds.all(),
            "lambda1 must be above 0 unless lambda2 is: without a penalty there is no duality gap",
        )
        return cls(thresholds, ridge, checks.flag(pos_name, pos))

    @np.errstate(over="ignore")  # an infinite penalty keeps a tiny atom unused, as it should
    def _penalties(self, norms: Array) -> Penalties:
        ridges = np.minimum(self.lambda2 / norms / norms, np.finfo(np.float32).max)
        return Penalties(self.lambda1 / norms, ridges, self.is_positive)

    def solve(
        self,
        samples: Array,
        filters: Filters,
        domain: Domain,
        start: SparseMaps | None,
        tol: float,
        rounds: int | None,
        threads: int,
    ) -> Solution:
        """Code each signal until its relative duality gap is at most `tol`."""
        units, norms = operators.normalised(filters)
        count, penalties = len(domain.shapes), self._penalties(norms)
        codes = operators.scaled_by_atom(start or operators.no_codes(count), norms)

        def improve(dtype: DType, goal: float, left: Array) -> tuple[SparseMaps, Array]:
            residuals = operators.residuals(samples, units, domain, codes, threads)
            parts, gaps, _ = convolution_kernels(dtype).improve_codes(
                residuals, units, domain, codes, penalties, goal, left, True, threads
            )
            return SparseMaps(*parts), gaps

        limit = DEFAULT_ROUNDS if rounds is None else rounds
        left = np.full(count, min(limit, MOST_FLOAT32_ROUNDS), np.int64)
        codes, _ = improve(FLOAT32, FLOAT32_MARGIN * tol, left)
        left += max(limit - MOST_FLOAT32_ROUNDS, 0)
        codes, gaps = improve(FLOAT64, tol, left)
        with np.errstate(over="ignore"):
            return Solution(operators.scaled_by_atom(codes, 1 / norms), gaps, left)

    def descend(
        self,
        residuals: Array,
        units: Filters,
        domain: Domain,
        codes: SparseMaps,
        tol: float,
        rounds: int,
        threads: int,
    ) -> SparseMaps:
        """Do at most `rounds` rounds in float32, and update `residuals` in place.

        The atoms must have unit norm. The gap of the result is not measured.
        """
        penalties = self._penalties(np.ones(len(units.atoms)))
        left = np.full(len(domain.shapes), rounds, np.int64)
        parts, *_ = convolution_kernels(FLOAT32).improve_codes(
            residuals, units, domain, codes, penalties, tol, left, False, threads
        )
        return SparseMaps(*parts)

    def penalty(self, codes: SparseMaps) -> float:
        """Return the sum of the penalties of all the codes."""
        thresholds = self.lambda1[codes.rows % len(self.lambda1)]
        return float((thresholds + self.lambda2 / 2 * abs(codes.values)) @ abs(codes.values))


def largest_correlation(
    samples: Array, filters: Filters, domain: Domain, is_positive: bool, threads: int
) -> float:
    """Return the largest correlation of a shifted atom with a signal, in size unless positive.

    One scan reports how far it exceeds a threshold.
    """
    units, norms = operators.normalised(filters)
    peak, count = float(abs(samples).max(initial=0)), len(domain.shapes)
    if peak == 0:
        return 0.0
    largest = float(operators.atom_norms(filters.atoms).max()) or 1.0
    with np.errstate(over="ignore"):
        probe = Penalties(PROBE_THRESHOLD * (largest / norms), 0 * norms, is_positive)
    codes, rounds = operators.no_codes(count), np.zeros(count, np.int64)
    *_, overshoots = convolution_kernels(FLOAT64).improve_codes(
        samples / peak, units, domain, codes, probe, 0, rounds, True, threads
    )
    return float(overshoots.max()) * PROBE_THRESHOLD * largest * peak
