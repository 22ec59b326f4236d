"""Least squares on the simplex, as a case of the lasso."""

from __future__ import annotations

import numpy as np

from spdict import _checks
from spdict._coding import engine
from spdict._coding.codes import Codes
from spdict._coding.engine import Goal, Inputs, Method
from spdict._threads import SerialBlas, thread_count
from spdict._types import Array, CscMatrix, MatrixLike, Signals

_WITHIN_SIMPLEX = Goal(Method.L1_BOUND, lambda1=1.0, positive=True)
_SAMPLED_VERTICES = 32  # enough for a median, and cheap when every signal is a vertex
_UNIT_RATIO = 16.0  # between the units of length; a unit this far off costs two or three digits


def _lengths(columns: Array) -> Array:
    """Without overflow."""
    peaks = abs(columns).max(axis=0, initial=np.finfo(float).tiny)
    lengths: Array = peaks * np.linalg.norm(columns / peaks, axis=0)
    return lengths


def _lifted_codes(signals: Array, vertices: Array, unit: float, threads: int) -> Codes:
    """One more row, which rewards the sum of a code, makes the bound of 1 bind.

    Some vertex must be within `unit` of the origin.
    """
    atoms = np.ones((len(vertices) + 1, vertices.shape[1]), order="F")
    lifted = np.empty((len(atoms), signals.shape[1]), order="F")
    np.divide(vertices, unit, out=atoms[:-1])
    np.divide(signals, unit, out=lifted[:-1])
    # The correlation of that vertex with a residual is at least -(|x| + 1).
    lifted[-1] = 2.1 + np.sqrt(np.einsum("ij,ij->j", lifted[:-1], lifted[:-1]))
    return engine.encode(Inputs(lifted, atoms), _WITHIN_SIMPLEX, threads)


def simplex_codes(signals: Signals, vertices: Array, threads: int) -> Codes:
    """In float64. The origin is the median of the vertices, which a far one does not move.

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
    for block in _checks.column_blocks(signals.shape):
        part = engine.dense_columns(signals, block) - centre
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
    """Minimise ``|x - Za|^2`` subject to ``a >= 0`` and ``sum(a) = 1``, for each column x of X.

    Parameters
    ----------
    X : (m, n) array
    Z : (m, p) array
    computeXtX : bool
        Chooses a solver in SPAMS, and has no effect here.
    numThreads : int

    Returns
    -------
    A : (p, n) scipy.sparse.csc_matrix

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.decompSimplex([1.0, 0.5], np.eye(2)).toarray().ravel()
    array([0.75, 0.25])
    """
    signals = _checks.signals("X", X)
    _checks.finite("X", signals)
    vertices = _checks.finite_atoms("Z", Z, signals.shape[0], "X", signals.shape[1])
    _checks.flag("computeXtX", computeXtX)
    with SerialBlas():
        codes = simplex_codes(signals, vertices, thread_count(numThreads))
    return codes.astype(_checks.precision(signals, vertices)).to_csc()
