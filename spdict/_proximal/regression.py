"""Translate a loss and the data of `fistaFlat` into the `Regression` that the kernels read."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np
import scipy
from scipy import sparse

from spdict._backend.codes import Codes
from spdict._base import checks
from spdict._base.constants.proximal import LossKind
from spdict._base.types import Array, Signals
from spdict._kernels.proximal.interface import Penalty, Regression, Settings
from spdict._proximal import routes
from spdict._proximal.conditioning import Changes, condition
from spdict._proximal.design import Design
from spdict._proximal.separable import MAX_FACTOR_SIZE
from spdict._proximal.working_set import MIN_CANDIDATES

LossName = Literal[
    "square", "square-missing", "logistic", "weighted-logistic", "multi-logistic", "poisson", "cur"
]
LOSSES: dict[LossName, LossKind] = {
    "square": LossKind.SQUARE,
    "square-missing": LossKind.SQUARE,
    "logistic": LossKind.LOGISTIC,
    "weighted-logistic": LossKind.LOGISTIC,
    "multi-logistic": LossKind.SOFTMAX,
    "poisson": LossKind.POISSON,
    "cur": LossKind.SQUARE,
}
# A QR factorisation of X is worth its cost if it at least halves the rows, and if enough targets
# share it. It costs about as much as one iteration on one target for each column of X.
QR_MIN_ASPECT = 2
QR_MAX_COLUMNS_PER_TARGET = 20
# The Gram matrix gives the same triangle several times faster, but it squares the condition number.
MIN_INVERSE_CONDITION = 1e-4  # of X with unit columns; the Gram matrix then keeps eight digits
MIN_GRAM_ENTRIES = 50_000  # On a smaller X, the calls of LAPACK cost more than they save.
WORKING_SET_PASSES = 16  # A working set on a tall X costs about this many passes over X.


def unknowns_width(loss: LossName, targets: Array, design: Signals, start: Array) -> int:
    """Check the shapes. Return the number of columns of W per column of Y, or in all for cur."""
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


def _weighted_targets(loss: LossName, targets: Array, classes: int) -> tuple[Array, Array | None]:
    m = len(targets)
    if loss == "poisson":
        checks.non_negative("with the poisson loss, Y", targets)
    if LOSSES[loss] == LossKind.LOGISTIC:
        checks.require(np.all(abs(targets) == 1), f"with the {loss} loss, Y must be -1 or 1")
        positives = np.count_nonzero(targets > 0, axis=0)
        sizes = m if loss == "logistic" else np.where(targets > 0, positives, m - positives)
        return targets, np.asfortranarray(np.ones_like(targets) / sizes)
    if loss == "multi-logistic":
        one_hot = (targets.T[:, None] == np.arange(classes)[:, None]).reshape(-1, m).T
        return np.asfortranarray(one_hot, float), np.full(one_hot.shape, 1 / m, order="F")
    return targets, None


def _reduced_by_qr(design: Array, targets: Array) -> tuple[Array, Array, Array]:
    """Reduce least squares to a square X by QR. Also return the loss that no W can remove."""
    basis, triangle = scipy.linalg.qr(design, mode="economic", check_finite=False)
    inside = basis.T @ targets
    unfit = np.concatenate(
        [
            np.square(targets[:, block] - basis @ inside[:, block]).sum(axis=0) / 2
            for block in checks.column_blocks(targets.shape)
        ]
    )
    return np.asfortranarray(triangle), np.asfortranarray(inside), unfit


def _reduced_by_gram(X: Array, targets: Array, threads: int) -> tuple[Array, Array, Array] | None:
    """Do the same by a Cholesky factor of X.T @ X, or return None if that is too inaccurate."""
    design, columns = Design(X, threads), np.arange(X.shape[1], dtype=np.int64)
    gram = design.gram(columns)
    norms = np.sqrt(gram.diagonal())
    if not norms.all():
        return None
    triangle, failure = scipy.linalg.lapack.dpotrf(gram / norms / norms[:, None])
    if failure or not scipy.linalg.lapack.dtrcon(triangle)[0] >= MIN_INVERSE_CONDITION:
        return None
    triangle = np.asfortranarray(triangle * norms)
    solve = functools.partial(scipy.linalg.solve_triangular, triangle, check_finite=False)
    inside = solve(design.correlate(targets), trans="T")
    unfit = [
        np.square(design.multiply(columns, solve(inside[:, block])) - targets[:, block]).sum(axis=0)
        / 2
        for block in checks.column_blocks(targets.shape)
    ]
    return triangle, np.asfortranarray(inside), np.concatenate(unfit)


def _gram_pays(X: Array, n: int, penalty: Penalty, settings: Settings) -> bool:
    (m, p), passes = X.shape, 2 * min(settings.max_iterations, routes.FEW_ITERATIONS)
    if QR_MIN_ASPECT * p > m or p > MAX_FACTOR_SIZE or X.size < MIN_GRAM_ENTRIES:
        return False
    if settings.may_change_method and routes.is_sparse(penalty) and p > MIN_CANDIDATES:
        passes = min(passes, WORKING_SET_PASSES)
    return Design(X, 1).gram_work(np.arange(p)) <= n * (passes - 2) * X.size


def set_up(
    loss: LossName,
    Y: Array,
    X: Signals,
    width: int,
    penalty: Penalty,
    delta: float,
    settings: Settings,
    threads: int,
) -> tuple[Regression, Changes]:
    """Return the problems, and the changes of variables that lead to them."""
    (m, p), n = X.shape, Y.shape[1]
    adapts = bool(width * n and settings.max_iterations and not settings.fixed_step)
    has_classes, two_sided = loss == "multi-logistic", loss == "cur"
    targets, weights = _weighted_targets(loss, checks.column_major(Y, checks.FLOAT64), width)
    is_joint = two_sided or (penalty.couples_columns and not has_classes)
    if is_joint and not two_sided:
        width = n
    is_dense = isinstance(X, np.ndarray) or two_sided
    qr_pays = QR_MIN_ASPECT * p <= m and p <= QR_MAX_COLUMNS_PER_TARGET * n
    uses_qr = is_dense and loss == "square" and qr_pays
    design: Any
    if is_dense:
        dtype = checks.FLOAT64 if uses_qr or two_sided or width > 1 else checks.precision(X)
        design = checks.column_major(checks.matrix("X", X), dtype)
    else:
        design = sparse.csc_array(X, dtype=float)
    last_column = None
    if penalty.intercept:
        last_column = checks.matrix("X", design[:, -1:]).ravel().astype(float)
    design, targets, metric, changes = condition(
        design, targets, loss, last_column, penalty, width, adapts
    )
    constants = np.zeros(1 if two_sided else n)
    reduced = None
    uses_gram = is_dense and loss == "square" and _gram_pays(design, n, penalty, settings)
    if uses_gram and metric.energies.max() < np.inf:
        reduced = _reduced_by_gram(design, targets, threads)
    if reduced is None and uses_qr:
        reduced = _reduced_by_qr(design, targets)
    if reduced is not None:
        design, targets, constants = reduced
        last_column = design[:, -1] if penalty.intercept else None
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
    ), changes
