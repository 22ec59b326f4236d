"""Least squares on the simplex, as a case of the lasso.

The problem is to minimise |x - Za|^2 subject to a >= 0 and sum(a) = 1. The non-negative lasso with
the bound |a|_1 <= 1 solves it if that bound is active. So each atom gets one more entry of 1, and
each signal one more entry t, which adds (t - sum(a))^2 to the error. If t is large enough, the sum
is pushed to its bound, and the new term is constant.
"""

from __future__ import annotations

import numpy as np

from spdict._backend.codes import Codes
from spdict._backend.dictionary import DenseDictionary
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.constants.coding import LassoMode
from spdict._base.types import Array, CscMatrix, MatrixLike, Signals
from spdict._coding.coders import Lasso

_WITHIN_SIMPLEX = Lasso(1.0, mode=LassoMode.L1_BOUND, positive=True)
_SUFFICIENT_LIFT = 2.1  # t = |x| + 2 would do, and the rest is a margin
_SAMPLED_VERTICES = 32  # enough for a median, and cheap when every signal is a vertex
_UNIT_RATIO = 16.0  # between the units of length; a unit this far off costs two or three digits


def _lengths(columns: Array) -> Array:
    """Return the norms of the columns, even where their squares would overflow."""
    peaks = abs(columns).max(axis=0, initial=np.finfo(float).tiny)
    lengths: Array = peaks * np.linalg.norm(columns / peaks, axis=0)
    return lengths


def _lifted_codes(signals: Array, vertices: Array, unit: float, threads: int) -> Codes:
    """Code with the extra row. Some vertex must be within `unit` of the origin."""
    atoms = np.ones((len(vertices) + 1, vertices.shape[1]), order="F")
    lifted = np.empty((len(atoms), signals.shape[1]), order="F")
    np.divide(vertices, unit, out=atoms[:-1])
    np.divide(signals, unit, out=lifted[:-1])
    # The correlation of that vertex with a residual is at least -(|x| + 1), so the bound is active
    # if t - 1 exceeds |x| + 1.
    lifted[-1] = _SUFFICIENT_LIFT + np.sqrt(np.einsum("ij,ij->j", lifted[:-1], lifted[:-1]))
    return _WITHIN_SIMPLEX.encode(lifted, DenseDictionary(atoms), threads).codes


def simplex_codes(signals: Signals, vertices: Array, threads: int) -> Codes:
    """Return the codes in float64.

    The origin is moved to the median of the vertices, which one distant vertex does not affect.
    The unit of length is the distance of the farthest vertex, unless most vertices and the signal
    are much nearer than that.
    """
    sample = vertices[:, :: max(vertices.shape[1] // _SAMPLED_VERTICES, 1)].astype(float)
    centre = np.sort(sample, axis=1)[:, sample.shape[1] // 2, None]
    offsets = vertices - centre
    distances = np.sort(_lengths(offsets))
    distances = distances[distances > 0] if distances.any() else np.ones(1)
    typical, farthest = distances[(len(distances) - 1) // 2], distances[-1]
    parts = []
    for block in checks.column_blocks(signals.shape):
        part = dense_columns(signals, block) - centre
        if farthest <= _UNIT_RATIO * typical or part.size == 0:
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
    Z : array of shape (m, p), or Dictionary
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
    vertices = checks.finite_atoms("Z", Z, signals.shape[0], "X", signals.shape[1])
    checks.flag("computeXtX", computeXtX)
    with SerialBlas():
        codes = simplex_codes(signals, vertices, thread_count(numThreads))
    return codes.astype(checks.precision(signals, vertices)).to_csc()
