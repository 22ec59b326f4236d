"""Least squares on the simplex, as a case of the lasso.

The problem is to minimise |x - Za|^2 subject to a >= 0 and sum(a) = 1. The non-negative lasso with
the bound |a|_1 <= 1 solves it if that bound is active. So each atom gets one more entry of 1, and
each signal one more entry t, which adds (t - sum(a))^2 to the error. If t is large enough, the sum
is pushed to its bound, and the new term is constant.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from spdict._backend.codes import Codes
from spdict._backend.dictionary import for_solvers, stored_atoms
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import (
    cheapest_form,
    dense_columns,
    is_mostly_non_zero,
    norms,
    scaled,
    stays_sparse,
)
from spdict._base.constants.coding import LassoMode
from spdict._base.scales import median_column
from spdict._base.types import Array, CscMatrix, MatrixLike, Signals
from spdict._coding.coders import Lasso

_WITHIN_SIMPLEX = Lasso(1.0, mode=LassoMode.L1_BOUND, positive=True)
_SUFFICIENT_LIFT = 2.1  # t = |x| + 2 would do, and the rest is a margin
_SAMPLED_VERTICES = 32  # enough for a median, and cheap when every signal is a vertex
_UNIT_RATIO = 16.0  # between the units of length; a unit this far off costs two or three digits


def _lengths(columns: Any) -> Array:
    """Return the norms of the columns, even where their squares would overflow."""
    if not isinstance(columns, np.ndarray):
        peaks = np.maximum(abs(columns).max(axis=0).toarray().ravel(), np.finfo(float).tiny)
        return np.asarray(peaks * norms(scaled(columns, 1 / peaks, checks.FLOAT64)))
    peaks = abs(columns).max(axis=0, initial=np.finfo(float).tiny)
    lengths: Array = peaks * np.linalg.norm(columns / peaks, axis=0)
    return lengths


def _shifted(columns: Any, centre: Array) -> Any:
    if not isinstance(columns, np.ndarray):
        return columns - sparse.csc_array(centre) @ sparse.csc_array(np.ones((1, columns.shape[1])))
    return columns - centre


def _lifted(columns: Any, unit: float, last_row: Callable[[Any], Array]) -> Signals:
    """Divide the columns by `unit`, and append the row that `last_row` computes from the result."""
    if not isinstance(columns, np.ndarray):
        columns = columns / unit
        row = sparse.csc_array(last_row(columns)[None])
        return checks.signals("X", sparse.vstack([columns, row], format="csc"))
    lifted = np.empty((len(columns) + 1, columns.shape[1]), order="F")
    lifted[-1] = last_row(np.divide(columns, unit, out=lifted[:-1]))
    return lifted


def _lifted_codes(signals: Signals, vertices: Signals, unit: float, threads: int) -> Codes:
    """Code with the extra row. Some vertex must be within `unit` of the origin."""
    atoms = _lifted(vertices, unit, lambda columns: np.ones(columns.shape[1]))
    # The correlation of that vertex with a residual is at least -(|x| + 1), so the bound is active
    # if t - 1 exceeds |x| + 1.
    lifted = _lifted(signals, unit, lambda columns: _SUFFICIENT_LIFT + norms(columns))
    return _WITHIN_SIMPLEX.encode(lifted, for_solvers(None, atoms, checks.FLOAT64), threads).codes


def _centre(signals: Any, vertices: Any) -> tuple[Array, bool]:
    """Return the new origin, and whether the signals stay sparse when they are moved to it."""
    sample = vertices[:, :: max(vertices.shape[1] // _SAMPLED_VERTICES, 1)].astype(float)
    if not isinstance(sample, np.ndarray):
        centre = median_column(sample)
    else:
        centre = np.sort(sample, axis=1)[:, sample.shape[1] // 2, None]
    if not stays_sparse(signals):
        return centre, False
    # Only rows that are full anyway are moved, unless that leaves the vertices far from the origin.
    partial = centre * is_mostly_non_zero(signals)[:, None]
    spread = np.median(_lengths(_shifted(sample, centre)))
    if sample.shape[1] == 1 or _lengths(centre - partial)[0] <= _UNIT_RATIO * spread:
        return partial, True
    return centre, False


def simplex_codes(signals: Any, vertices: Signals, threads: int) -> Codes:
    """Return the codes in float64.

    The origin is moved to the median of the vertices, which one distant vertex does not affect.
    The unit of length is the distance of the farthest vertex, unless most vertices and the signal
    are much nearer than that.
    """
    vertices = cheapest_form(vertices)
    centre, is_sparse = _centre(signals, vertices)
    offsets = _shifted(vertices, centre)
    distances = np.sort(_lengths(offsets))
    distances = distances[distances > 0] if distances.any() else np.ones(1)
    typical, farthest = distances[(len(distances) - 1) // 2], distances[-1]
    parts = []
    for block in [slice(None)] if is_sparse else checks.column_blocks(signals.shape):
        part = _shifted(signals if is_sparse else dense_columns(signals, block), centre)
        if farthest <= _UNIT_RATIO * typical or part.shape[1] == 0:
            parts.append(_lifted_codes(part, offsets, farthest, threads))
            continue
        powers = np.ceil(np.log(np.maximum(_lengths(part), typical)) / np.log(_UNIT_RATIO))
        units = np.minimum(_UNIT_RATIO**powers, farthest)
        by_unit = [
            _lifted_codes(part[:, units == unit], offsets, unit, threads)
            for unit in np.unique(units)
        ]
        places = np.argsort(np.argsort(units, kind="stable"))
        parts.append(Codes.of(Codes.side_by_side(by_unit).to_array()[:, places]))
    return parts[0] if len(parts) == 1 else Codes.side_by_side(parts)


def decompSimplex(
    X: MatrixLike, Z: MatrixLike, computeXtX: bool = False, numThreads: int = -1
) -> CscMatrix:
    """Write each signal as the nearest convex combination of the atoms.

    For each column x of X, this minimises ``|x - Za|^2`` subject to ``a >= 0`` and ``sum(a) = 1``.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The signals, one per column. A vector is one signal.
    Z : array or sparse matrix of shape (m, p), or Dictionary
        The atoms, one per column. They are the vertices of the convex hull.
    computeXtX : bool, default=False
        This option selects a solver in SPAMS. It has no effect here.
    numThreads : int, default=-1
        The number of threads. -1 uses all that the process may use. The result does not depend on
        it.

    Returns
    -------
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes, one per column.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.decompSimplex([1.0, 0.5], np.eye(2)).toarray().ravel()
    array([0.75, 0.25])
    """
    signals = checks.signals("X", X)
    checks.finite("X", signals)
    vertices = stored_atoms(Z, "Z")
    checks.finite("Z", checks.fitting_atoms("Z", vertices, signals.shape[0], "X", signals.shape[1]))
    checks.flag("computeXtX", computeXtX)
    with SerialBlas():
        codes = simplex_codes(signals, vertices, thread_count(numThreads))
    return codes.astype(checks.precision(signals, vertices)).to_csc()
