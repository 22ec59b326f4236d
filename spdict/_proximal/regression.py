"""From SPAMS's names of losses, and the data, to the problems that the solver takes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy import sparse

from spdict._backend.codes import Codes
from spdict._base import checks
from spdict._base.types import Array, Signals
from spdict._proximal.conditioning import Changes, Metric, condition
from spdict._proximal.losses import Kind
from spdict._proximal.penalties import Penalty

LOSSES = {
    "square": Kind.SQUARE,
    "square-missing": Kind.SQUARE,
    "logistic": Kind.LOGISTIC,
    "weighted-logistic": Kind.LOGISTIC,
    "multi-logistic": Kind.SOFTMAX,
    "poisson": Kind.POISSON,
    "cur": Kind.SQUARE,
}


class Regression(NamedTuple):
    """Problems that share a design. Arrays are column-major, and all but a design float64."""

    loss: Kind
    design: Array | Codes
    targets: Array  # shaped like the scores of all the problems, side by side
    weights: Array | None  # of each entry's loss
    constants: Array  # added to the loss of each column of Y
    problems: int
    width: int  # the columns of W in one problem
    has_classes: bool  # the columns of a problem are those of one softmax
    two_sided: bool  # the scores are X @ W @ X
    shift: float
    intercept_column: Array | None
    metric: Metric
    changes: Changes


def unknowns_width(loss: str, targets: Array, design: Signals, start: Array) -> int:
    """The columns of W that go with one column of Y, or with the whole of it for cur."""
    (m, p), n = design.shape, targets.shape[1]
    checks.require(len(targets) == m, f"Y has {len(targets)} rows but X has {m}")
    if loss == "cur":
        checks.require(n == p, f"with the cur loss, Y must have the shape of X, {design.shape}")
        checks.shaped("W0", start, (p, m), "like X.T")
        return int(m)
    width = 1
    if loss == "multi-logistic" and n:
        checks.require(
            np.all((targets >= 0) & (targets % 1 == 0)), "the labels in Y must be 0, 1, 2, ..."
        )
        width = int(targets.max()) + 1
    meaning = f"a row for each column of X, and {width} column(s) for each of Y"
    if loss == "multi-logistic":
        meaning += f" (the labels run from 0 to {width - 1})"
    checks.shaped("W0", start, (p, width * n), meaning)
    return width


def _weighted_targets(loss: str, targets: Array, classes: int) -> tuple[Array, Array | None]:
    m = len(targets)
    if loss == "poisson":
        checks.non_negative("with the poisson loss, Y", targets)
    if LOSSES[loss] == Kind.LOGISTIC:
        checks.require(np.all(abs(targets) == 1), f"with the {loss} loss, Y must be -1 or 1")
        positives = np.count_nonzero(targets > 0, axis=0)
        sizes = m if loss == "logistic" else np.where(targets > 0, positives, m - positives)
        return targets, np.asfortranarray(np.ones_like(targets) / sizes)
    if loss == "multi-logistic":
        one_hot = (targets.T[:, None] == np.arange(classes)[:, None]).reshape(-1, m).T
        return np.asfortranarray(one_hot, float), np.full(one_hot.shape, 1 / m, order="F")
    return targets, None


def _shortened(design: Array, targets: Array) -> tuple[Array, Array, Array]:
    """The same least squares with as many rows as X has columns, and what no W can fit."""
    basis, triangle = scipy.linalg.qr(design, mode="economic", check_finite=False)
    inside = basis.T @ targets
    unfit = np.concatenate(
        [
            np.square(targets[:, block] - basis @ inside[:, block]).sum(axis=0) / 2
            for block in checks.column_blocks(targets.shape)
        ]
    )
    return np.asfortranarray(triangle), np.asfortranarray(inside), unfit


def pose(
    loss: str, Y: Array, X: Signals, width: int, penalty: Penalty, delta: float, adapts: bool
) -> Regression:
    """With `adapts`, the solver may change the variables and the metric of its steps."""
    (m, p), n = X.shape, Y.shape[1]
    has_classes, two_sided = loss == "multi-logistic", loss == "cur"
    targets, weights = _weighted_targets(loss, checks.column_major(Y, checks.FLOAT64), width)
    is_joint = two_sided or (penalty.couples_columns and not has_classes)
    if is_joint and not two_sided:
        width = n
    is_dense = isinstance(X, np.ndarray) or two_sided
    shortens = is_dense and loss == "square" and 2 * p <= m and p <= 20 * n
    design: Any
    if is_dense:
        dtype = checks.FLOAT64 if shortens or two_sided or width > 1 else checks.precision(X)
        design = checks.column_major(checks.matrix("X", X), dtype)
    else:
        design = sparse.csc_array(X, dtype=float)
    last_column = None
    if penalty.intercept:
        last_column = checks.matrix("X", design[:, -1:]).ravel().astype(float)
    design, targets, metric, changes = condition(
        design, targets, loss, last_column, penalty, width, adapts
    )
    constants = np.zeros(n)
    if shortens:
        design, targets, constants = _shortened(design, targets)
        last_column = design[:, -1] if penalty.intercept else None
    if two_sided:
        constants = np.zeros(1)
    return Regression(
        LOSSES[loss],
        design if is_dense else Codes.of(design),
        targets,
        weights,
        constants,
        1 if is_joint else n,
        width,
        has_classes,
        two_sided,
        delta,
        last_column,
        metric,
        changes,
    )
