"""The weighted lasso and elastic net on a working set, for a grid of penalties."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spdict._backend.codes import Codes
from spdict._backend.threads import SerialBlas, in_order
from spdict._base.types import Array
from spdict._proximal import working_set
from spdict._proximal.design import Design
from spdict._proximal.quadratic import MAX_GRAM_SIZE, Accuracy, Quadratic
from spdict._proximal.separable import Coordinates, Separable
from spdict._proximal.working_set import Check

MAX_ROUNDS = 200  # for one penalty. Ordinary problems need about ten.
PASSES_PER_SIGNAL = 4  # A signal needs about this many passes over X, and one for each penalty.
# A gap below this fraction of the squared norm of the target is rounding.
GAP_ROUNDING = 4 * float(np.finfo(float).eps)


class Solutions(NamedTuple):
    codes: list[Codes]  # for each penalty, the coefficients of all the problems, in float64
    gaps: Array  # the relative duality gaps, with a row per penalty and a column per problem


def _gap(penalty: Coordinates, w: Array, gradient: Array, loss: float, energies: Array) -> float:
    """Return the duality gap, as a sum of non-negative terms. The dual point is the residual."""
    l1, l2, _ = penalty
    g = gradient[:, 0]
    if l2.all():
        conjugate = np.maximum(penalty.pulls(gradient)[0] - l1, 0) ** 2 @ (0.5 / l2)
        unscaled = l1 @ abs(w) + l2 @ w**2 / 2 + conjugate + g @ w
    else:
        unscaled = np.inf
    # The elastic net is a lasso with more rows, whose residual is scaled until it is feasible.
    g, loss = g + l2 * w, loss + l2 @ w**2 / 2
    pulls, is_free = penalty.pulls(g[:, None])[0], l1 == 0
    scale = 1 / np.max(pulls / np.where(is_free, np.inf, l1), initial=1)
    gap = (1 - scale) ** 2 * loss + l1 @ abs(w) + scale * (g @ np.where(is_free, 0, w))
    if is_free.any():  # No scale makes these feasible, so their relative gradient stands in.
        free = np.where(w == 0, np.maximum(pulls, 0), g)[is_free]
        gap += np.sqrt(loss * np.sum(free**2 / (energies + l2)[is_free]))
    return float(min(gap, unscaled))


class _Signal:
    """One column of targets. With the Gram matrix of all of X, its rounds never read X."""

    def __init__(
        self, design: Design, energies: Array, gram: Array | None, target: Array, tolerance: float
    ) -> None:
        self.design, self.energies, self.gram = design, energies, gram
        self.target, self.tolerance = np.array(target[:, None], float, order="F"), tolerance
        self.energy = float(np.vdot(self.target, self.target))
        self.quadratic = Quadratic(design)
        self.slopes, self.gradient, self.loss, self.is_measured = (
            -self.target,
            self.target,
            0.0,
            False,
        )
        if gram is not None:
            self.quadratic.adopt(gram)
            self.correlations = design.correlate(self.target)

    def solve(self, penalty: Coordinates, W: Array) -> float:
        self.penalty, self.rounds = penalty, 0
        return working_set.solve(self, penalty, W, self.tolerance).gap

    def _measure(self, W: Array) -> None:
        support = np.flatnonzero(W)
        if self.gram is None:
            self.slopes = self.design.multiply(support, W[support]) - self.target
            self.gradient = self.design.correlate(self.slopes)
            self.loss = float(np.vdot(self.slopes, self.slopes)) / 2
        else:
            self.gradient = self.gram[:, support] @ W[support] - self.correlations
            self.loss = (
                max(self.energy + float(np.vdot(W, self.gradient - self.correlations)), 0) / 2
            )
        self.is_measured = True

    def check(self, W: Array) -> Check:
        if not self.is_measured:
            self._measure(W)
        w, (l1, l2, _) = W[:, 0], self.penalty
        gap = _gap(self.penalty, w, self.gradient, self.loss, self.energies)
        objective = self.loss + l1 @ abs(w) + l2 @ w**2 / 2
        is_solved = not gap > max(self.tolerance * objective, GAP_ROUNDING * self.energy)
        return Check(self.gradient, gap / objective if objective else 0.0, is_solved)

    def improve(
        self, W: Array, check: Check, columns: Array, penalty: Separable, accuracy: Accuracy
    ) -> bool:
        self.quadratic.select(columns)
        columns = self.quadratic.columns
        W[columns] = self.quadratic.minimise(
            penalty.on(columns), W[columns], check.gradient[columns], self.slopes, accuracy
        )
        self.is_measured, self.rounds = False, self.rounds + 1
        return self.rounds < MAX_ROUNDS


def solve_lasso(
    matrix: Array | Codes,
    targets: Array | Codes,
    lambdas: Array,
    *,
    lambda2: float = 0.0,
    weights: Array | None = None,
    positive: bool = False,
    start: Array | Codes | None = None,
    tolerance: float,
    threads: int,
) -> Solutions:
    """Minimise 0.5*|y - X w|^2 + lambda1 * sum(weights * |w|) + 0.5*lambda2*|w|^2 for each y.

    All arguments must have been checked. The arithmetic is in float64, and the result does not
    depend on `threads`. A problem costs about a millisecond at least, so this suits large designs.

    Parameters
    ----------
    matrix : column-major float32 or float64 array, or Codes with float64 values, of shape (m, p)
        The design X. It is not copied. The squares of its entries must not overflow.
    targets : real array or Codes, of shape (m, n)
        One column y per problem.
    lambdas : array of shape (n_penalties, n) or (n_penalties, 1)
        The values of lambda1, which should decrease down each column. Each solve starts from the
        last solution, and reuses its gradient, working set and Gram matrix.
    lambda2 : float
        The weight of the squared norm.
    weights : array of shape (p, n) or (p, 1), or None for ones
        They are not negative. Where a weight or lambda1 is 0 and lambda2 is 0, no dual point is
        feasible. The gap then includes the cosine between that column and the residual.
    positive : bool
        Whether to require w >= 0.
    start : real array or Codes, of shape (p, n), or None for zeros
        The starting point for the first penalty.
    tolerance : float
        A solve ends when the duality gap is below this fraction of the objective.

    Returns
    -------
    Solutions
        The codes and the relative gaps. A gap is above `tolerance` if rounding errors stalled the
        solve. No warning is given, so the caller must look at the gaps or check the codes.
    """
    n = targets.width if isinstance(targets, Codes) else targets.shape[1]
    shared, each = Design(matrix, threads), Design(matrix, threads if n == 1 else 1)
    p = shared.shape[1]
    lambdas = np.broadcast_to(lambdas, (len(lambdas), n))
    weights = np.broadcast_to(1.0 if weights is None else weights, (p, n))
    l2, is_positive = np.full(p, float(lambda2)), np.full(p, positive)

    def column(source: Array | Codes, index: int) -> Array:
        if not isinstance(source, Codes):
            return np.array(source[:, index], float)
        dense, entries = np.zeros(source.height), slice(*source.starts[index : index + 2])
        dense[source.rows[entries]] = source.values[entries]
        return dense

    def solve(index: int) -> list[tuple[Codes, float]]:
        signal = _Signal(each, energies, gram, column(targets, index), tolerance)
        W = np.zeros((p, 1)) if start is None else column(start, index)[:, None]
        W = np.maximum(W, 0) if positive else W
        path = []
        for lambda1 in lambdas[:, index]:
            gap = signal.solve(
                Coordinates(lambda1 * weights[:, index].astype(float), l2, is_positive), W
            )
            rows = np.flatnonzero(W).astype(np.int32)
            path.append((Codes(W[rows, 0], rows, np.array([0, len(rows)], np.int64), p), gap))
        return path

    with SerialBlas():
        everything, gram = np.arange(p, dtype=np.int64), None
        passes = n * (PASSES_PER_SIGNAL + len(lambdas))
        if (
            p <= MAX_GRAM_SIZE
            and shared.gram_work(everything) + passes * p**2 <= passes * shared.work
        ):
            gram = shared.gram(everything)
        energies = shared.energies() if gram is None else gram.diagonal()
        energies = np.maximum(energies, np.finfo(float).tiny)
        paths = list(in_order(solve, range(n), threads)) if n > 1 else [solve(i) for i in range(n)]
    none = Codes(np.zeros(0), np.zeros(0, np.int32), np.zeros(1, np.int64), p)
    return Solutions(
        [Codes.side_by_side([none, *(path[i][0] for path in paths)]) for i in range(len(lambdas))],
        np.array([[path[i][1] for path in paths] for i in range(len(lambdas))]),
    )
