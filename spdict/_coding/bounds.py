"""The elastic net under a bound (modes 0 and 1), by a search for the penalty that meets the bound.

The code for a bound is the code for some penalty lambda. Its l1 norm falls as lambda grows, and its
error |x - Da|**2 + lambda2 * |a|**2 grows. While the signs stay the same, the code and its norm are
linear in lambda, and the error is linear in lambda**2. So the secant method in that variable is
exact as soon as its last two codes have the signs of the solution. A bracket keeps it safe.

Van den Berg and Friedlander, "Probing the Pareto frontier for basis pursuit solutions", 2008.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spdict._base.constants.coding import LassoMode
from spdict._base.types import Array
from spdict._coding.conjugate_gradients import row_products
from spdict._coding.elastic_net import TOLERANCE, ElasticNets, Solver
from spdict._proximal.design import Design

USUAL_SOLVES = 6  # A search costs about this many solves without a start.
MOST_SOLVES = 40  # After these, a signal is left to LARS.
LARGEST_FALL = 0.1  # Until a penalty is too small, each is at least this fraction of the last one,
NEGLIGIBLE = 1e-4  # unless the last one is below this fraction of the largest correlation.


class _Point(NamedTuple):
    """One point on the path of each signal. The first two fields are columns."""

    lambdas: Array
    excess: Array  # by how much the bound is missed; it is positive if lambda is too large
    codes: Array

    def of_rows(self, rows: Array) -> _Point:
        return _Point(*(field[rows] for field in self))


def _excess(design: Design, problems: ElasticNets, mode: LassoMode, codes: Array) -> Array:
    if mode == LassoMode.L1_BOUND:
        return np.asarray(problems.thresholds - abs(codes).sum(axis=1, keepdims=True))
    residuals = problems.residuals(design, codes)
    errors = row_products(residuals, residuals) + problems.lambda2 * row_products(codes, codes)
    return np.asarray(errors - problems.thresholds)


def _next_lambdas(
    old: _Point, new: _Point, low: Array, high: Array, top: Array, power: int
) -> Array:
    """`low` is negative until some penalty has been too small."""
    slopes = (new.excess - old.excess) / (new.lambdas**power - old.lambdas**power)
    secant = np.fmax(new.lambdas**power - new.excess / slopes, 0) ** (1 / power)
    middle = np.where(low > 0, np.sqrt(low * high), LARGEST_FALL * high)
    lowest = np.where(low >= 0, low, LARGEST_FALL * high * (high > NEGLIGIBLE * top))
    is_inside = (secant < high) & ((secant > lowest) | ((low < 0) & (lowest == 0)))
    return np.where(is_inside, secant, middle)


def _on_line(old: _Point, new: _Point, lambdas: Array) -> Array:
    """Predict the codes at these penalties."""
    fractions = np.nan_to_num(
        (lambdas - new.lambdas) / (old.lambdas - new.lambdas), posinf=0, neginf=0
    )
    codes = new.codes + fractions * (old.codes - new.codes)
    return np.asarray(codes * (codes * new.codes > 0))


def search(
    solver: Solver, design: Design, problems: ElasticNets, mode: LassoMode
) -> tuple[Array, Array]:
    """Return the codes, and which of them are optimal. The `thresholds` are the bounds."""
    top = problems.magnitudes(design.correlate(problems.signals.T)).max(axis=0, initial=0)[:, None]
    codes, rows = np.zeros((len(top), design.shape[1])), np.arange(len(top))
    old = new = _Point(top, _excess(design, problems, mode, codes), codes.copy())
    low, high, power = -np.ones_like(top), top, 1 if mode == LassoMode.L1_BOUND else 2
    is_optimal, is_solved = np.zeros(len(top), bool), np.ones(len(top), bool)
    for count in range(MOST_SOLVES):
        is_met = abs(new.excess) <= TOLERANCE * problems.thresholds
        is_met |= np.where(new.excess > 0, new.lambdas == 0, new.lambdas == top)  # the path ends
        codes[rows], is_optimal[rows] = new.codes, is_solved & is_met[:, 0]
        left = is_solved & ~is_met[:, 0]
        if not left.any():
            break
        problems, old, new = problems.of_rows(left), old.of_rows(left), new.of_rows(left)
        rows, low, high, top = rows[left], low[left], high[left], top[left]
        lambdas = _next_lambdas(old, new, low, high, top, power)
        start = _on_line(old, new, lambdas) if count else None
        found, is_solved = solver(problems._replace(thresholds=lambdas), start)
        old, new = new, _Point(lambdas, _excess(design, problems, mode, found), found)
        low, high = np.where(new.excess > 0, (low, lambdas), (lambdas, high))
    return codes, is_optimal
