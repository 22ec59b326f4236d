"""Make the solver of `fistaFlat` independent of the offsets and the units of the data.

An intercept absorbs the means of X and Y by an exact change of variables. The scales of the columns
of X, and means that no intercept absorbs, go into the metric of the steps (see metric.pxd).
Without a penalty, any change of variables is allowed, and X is made orthonormal.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy import sparse

from spdict._backend.codes import Codes
from spdict._base import checks
from spdict._base.constants.proximal import PenaltyKind
from spdict._base.types import Array
from spdict._kernels import proximal_kernels
from spdict._kernels.proximal.interface import Metric, Penalty
from spdict._proximal.design import Design
from spdict._proximal.penalties import SPECTRAL

# Plain steps are cheaper, so they are used while the squared norms of the columns are within this
# ratio, and the means hold at most this fraction of them.
MAX_ENERGY_RATIO = 100.0
MAX_MEAN_FRACTION = 0.9
# A step of the trace norm in a metric costs many SVDs, so plain steps are cheaper up to this ratio.
MAX_SPECTRAL_RATIO = 1000.0
# A sparse column whose mean holds this fraction of its squared norm is at least this dense, so
# centring it needs little more memory. The other columns gain little from centring.
DENSE_FRACTION = 0.25
# A column is constant if centring leaves less than this fraction of its squared norm.
CONSTANT_FRACTION = (4 * np.finfo(float).eps) ** 2
# The diagonal metric of a constant column, as a fraction of its squared norm. It must be positive.
CONSTANT_WEIGHT = 1e-4
# The SVD of an X with p columns costs about p iterations. Beyond this p, it is not worth its cost.
MAX_WHITENED_COLUMNS = 2000


class Offsets(NamedTuple):
    """The multiples of the intercept's column that were subtracted from X and from Y."""

    design: Array
    targets: Array | None
    remaining: Array  # the means that stay in X

    def enter(self, W: Array) -> None:
        """Change the variables in place. For least squares, start from the best intercept."""
        W[-1] = W[-1] + self.design @ W if self.targets is None else -self.remaining @ W

    def leave(self, W: Array) -> None:
        W[-1] += (0 if self.targets is None else self.targets) - self.design @ W


class Whitening(NamedTuple):
    """The variables are `values * (rotation @ (norms * W))`, from an SVD of the scaled X."""

    norms: Array
    rotation: Array
    values: Array

    def enter(self, W: Array) -> None:
        W[:] = self.values * (self.rotation @ (self.norms * W))

    def leave(self, W: Array) -> None:
        W[:] = self.rotation.T @ (W / self.values) / self.norms


Changes = tuple[Offsets | Whitening, ...]


def _energies(X: Any) -> Array:
    if isinstance(X, np.ndarray):
        return np.asarray(np.einsum("ij,ij->j", X, X), float)
    return Design(Codes.of(X), 1).energies()


def _means(X: Any, column: Array) -> Array:
    """Return the least-squares coefficient of `column` in each column of X."""
    return np.asarray(column @ X / (column @ column or 1), float)


def _centred(X: Any, column: Array, energies: Array, free: int) -> tuple[Any, Array]:
    """Subtract multiples of `column` from all but the last `free` columns, and return them too."""
    means = _means(X, column)
    means[len(means) - free :] = 0
    if isinstance(X, np.ndarray):
        X = X - np.outer(means, column).T
        correction = _means(X, column) * (means != 0)  # the rounding error of the first pass
        X -= np.outer(correction, column).T
        X *= _energies(X) > CONSTANT_FRACTION * energies
        return np.asfortranarray(X), means + correction
    is_dense = means**2 * (column @ column) > DENSE_FRACTION * energies
    if is_dense.any():
        part, means[is_dense] = _centred(X[:, is_dense].toarray(), column, energies[is_dense], 0)
        order = np.argsort(np.argsort(is_dense, kind="stable"))
        X = sparse.hstack([X[:, ~is_dense], sparse.csc_array(part)], "csc")[:, order]
    return X, means * is_dense


def _positive(energies: Array) -> Array:
    """Replace each zero by the smallest other value. Any weight suits a column of zeros."""
    is_used = energies > 0
    return np.where(is_used, energies, energies[is_used].min() if is_used.any() else 1)


def _whitened(X: Array) -> tuple[Array, Whitening]:
    """Directions that X sends to zero become columns of zeros, so W keeps its start there."""
    norms = np.sqrt(_positive(_energies(X)))
    basis, values, rotation = scipy.linalg.svd(X / norms, full_matrices=False, check_finite=False)
    is_used = values > np.finfo(float).eps * len(X) * values[0]
    change = Whitening(norms[:, None], rotation, np.where(is_used, values, 1)[:, None])
    return np.asfortranarray(basis * is_used), change


def _metric(
    energies: Array, weights: Array, means: Array | None, penalty: Penalty, width: int
) -> Metric:
    """`weights` is the best diagonal, with a column for each column of W or one for all."""
    diagonal = np.array(np.broadcast_to(weights, (len(weights), width)), order="F")
    if penalty.kind in SPECTRAL and penalty.size and penalty.weight:
        penalised = diagonal[: len(diagonal) - penalty.intercept]
        is_worthwhile = penalised.max() > MAX_SPECTRAL_RATIO * penalised.min()
        if penalty.whole and is_worthwhile and not penalty.terms.positive:
            penalised[:] = penalised.max(axis=1, keepdims=True)
        else:  # these operators take at most a weight for each row
            penalised[:] = penalised.max()
    ratios = diagonal[:, 0] / energies
    return Metric(energies, ratios.max() <= MAX_ENERGY_RATIO * ratios.min(), diagonal, means)


def _without_intercept(X: Any, column: Array, penalty: Penalty, width: int) -> Metric:
    raw = _energies(X)
    centred, means = _centred(X, column, raw, 0)
    energies = _energies(centred)
    needs_means = np.any((energies > 0) & (energies < (1 - MAX_MEAN_FRACTION) * raw))
    energies = _positive(np.where(energies > 0, energies, CONSTANT_WEIGHT * raw))
    if needs_means:
        return _metric(energies, energies[:, None], means * len(column) ** 0.5, penalty, width)
    raw = _positive(raw)
    return _metric(raw, raw[:, None], None, penalty, width)


def _with_intercept(X: Any, Y: Array, column: Array, fits_mean: bool) -> tuple[Any, Array, Offsets]:
    X, means = _centred(X, column, _energies(X), 1)
    target_means = None
    if fits_mean:
        target_means = column @ np.nan_to_num(Y) / _positive(column**2 @ ~np.isnan(Y))
        Y = np.asfortranarray(Y - np.outer(target_means, column).T)
    remaining = _means(X, column)
    remaining[-1] = 0
    return X, Y, Offsets(means, target_means, remaining)


def condition(
    X: Any, Y: Array, loss: str, column: Array | None, penalty: Penalty, width: int, adapts: bool
) -> tuple[Any, Array, Metric, Changes]:
    """Return X and Y in the new variables, the metric, and the changes in the order of their use.

    X is column-major or a sparse array of doubles, and `column` is that of the intercept. Without
    `adapts`, the steps must be plain ones in the given variables.
    """
    summarise, is_dense = proximal_kernels().summarise_columns, isinstance(X, np.ndarray)
    fits_mean = penalty.intercept and loss in ("square", "square-missing")
    column = np.ones(len(Y)) if column is None else column
    energies, ratio, fraction = summarise(X if is_dense else Codes.of(X), column, penalty.intercept)
    if not energies.max() < np.inf:  # this spares a pass over X
        checks.finite("X", X)
    is_even = ratio <= MAX_ENERGY_RATIO and fraction <= MAX_MEAN_FRACTION
    has_offset = fits_mean and (loss != "square" or summarise(Y, column, 0)[2] > MAX_MEAN_FRACTION)
    overflows = not ratio < np.inf  # the solver reports this
    if overflows or (is_even and not (has_offset and adapts)):
        return X, Y, Metric(energies, is_even), ()

    is_free = penalty.kind == PenaltyKind.TERMS and not any(penalty.terms)
    if (
        adapts
        and loss != "cur"
        and not (penalty.intercept or is_free)
        and fraction <= MAX_MEAN_FRACTION
    ):
        return X, Y, _metric(energies, energies[:, None], None, penalty, width), ()
    given, X = X, X.astype(float, copy=False)
    if not adapts or loss == "cur":  # for cur, X is also the right factor, which must not change
        spread = _positive(_energies(_centred(X, column, energies, penalty.intercept)[0]))
        if not adapts:
            return given, Y, Metric(spread, False), ()
        weights = np.outer(energies, _positive(_energies(X.T)))
        return X, Y, _metric(spread, weights, None, penalty, width), ()
    changes: Changes = ()
    if penalty.intercept:
        X, Y, offsets = _with_intercept(X, Y, column, fits_mean)
        changes = (offsets,)
    if is_free and is_dense and X.shape[1] <= min(len(X), MAX_WHITENED_COLUMNS):
        X, whitening = _whitened(X)
        return X, Y, Metric(np.ones(X.shape[1]), True), (*changes, whitening)
    if not penalty.intercept:
        return given, Y, _without_intercept(X, column, penalty, width), ()
    energies = _positive(_energies(X))
    return X, Y, _metric(energies, energies[:, None], None, penalty, width), changes
