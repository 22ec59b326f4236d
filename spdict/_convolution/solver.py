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

from spdict._backend.threads import SerialBlas
from spdict._base import checks
from spdict._base.checks import FLOAT32, FLOAT64
from spdict._base.constants import ByPrecision
from spdict._base.types import Array, DType
from spdict._convolution import forms, operators
from spdict._kernels import convolution_kernels
from spdict._kernels.convolution.interface import Domain, Filters, Penalties, SparseMaps

DEFAULT_TOLERANCE = 1e-4
DEFAULT_ROUNDS = 2000  # ordinary problems take 10 to 50, and very ill-conditioned ones hundreds
FLOAT32_MARGIN = 0.9  # float32 aims this far below the tolerance, so that float64 agrees
# By the number of axes. In 1-D, float64 soon takes over, because it solves windows exactly.
# For images it does so only in case rounding errors are slowing the descent.
MOST_FLOAT32_ROUNDS = {1: 4, 2: 100}
LEAST_FACTORED_CHANNELS = 4  # with fewer, the plain scan is as fast, because it shares its loads
# Unit atoms count as having rank 1 within this many rounding errors. The factors themselves are
# computed in float64, which takes a few.
RANK_ONE_EPSILONS = ByPrecision(1, 16)
PROBE_THRESHOLD = 2.0**-80  # relative to the data: far below any correlation that is not rounding


def _factors(units: Filters, dtype: DType) -> tuple[Array, Array] | tuple[None, None]:
    """Return the factors of atoms that have rank 1 in this precision, if a scan gains by them."""
    if units.atoms.shape[-1] < LEAST_FACTORED_CHANNELS:
        return None, None
    with SerialBlas():
        waveforms, weights = operators.rank_one_factors(units.atoms)
    errors = operators.atom_norms(units.atoms - waveforms * weights)
    if errors.max() > RANK_ONE_EPSILONS.of(dtype.itemsize) * np.finfo(dtype).eps:
        return None, None
    return waveforms.ravel(), weights.ravel()


def _improved(
    dtype: DType,
    residuals: Array,
    units: Filters,
    domain: Domain,
    codes: SparseMaps,
    penalties: Penalties,
    tol: float,
    rounds: Array,
    threads: int,
) -> tuple[SparseMaps, Array, Array]:
    parts, gaps, overshoots = convolution_kernels(dtype).improve_codes(
        residuals, units, domain, codes, penalties, _factors(units, dtype), tol, rounds, threads
    )
    return SparseMaps(*parts), gaps, overshoots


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
        limit = DEFAULT_ROUNDS if rounds is None else rounds
        first = min(limit, MOST_FLOAT32_ROUNDS[filters.axes])
        left, residuals = np.full(count, first, np.int64), np.empty_like(samples)
        for dtype, goal in (FLOAT32, FLOAT32_MARGIN * tol), (FLOAT64, tol):
            operators.residuals(samples, units, domain, codes, threads, residuals)
            codes, gaps, _ = _improved(
                dtype, residuals, units, domain, codes, penalties, goal, left, threads
            )
            left += limit - first if dtype == FLOAT32 else 0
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
        return _improved(FLOAT32, residuals, units, domain, codes, penalties, tol, left, threads)[0]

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
    *_, overshoots = _improved(
        FLOAT64, samples / peak, units, domain, codes, probe, 0, rounds, threads
    )
    return float(overshoots.max()) * PROBE_THRESHOLD * largest * peak
