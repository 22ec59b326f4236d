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


def _centre_and_radius(vertices: Array) -> tuple[Array, float]:
    """Medians, which a far vertex does not move. Some vertex lies within the radius."""
    sample = vertices[:, :: max(vertices.shape[1] // _SAMPLED_VERTICES, 1)].astype(float)
    middle = sample.shape[1] // 2
    centre = np.sort(sample, axis=1)[:, middle, None]
    distances = np.hypot.reduce(sample - centre, axis=0, initial=0.0)
    if not distances.any():
        distances = abs(vertices - centre).max(axis=0)
    distances = np.sort(distances[distances > 0])
    return centre, distances[(len(distances) - 1) // 2] if len(distances) else 1.0


def simplex_codes(signals: Signals, vertices: Array, threads: int) -> Codes:
    """In float64. One more row, which rewards the sum of a code, makes the bound of 1 bind."""
    centre, radius = _centre_and_radius(vertices)
    atoms = np.ones((len(vertices) + 1, vertices.shape[1]), order="F")
    np.divide(vertices - centre, radius, out=atoms[:-1])
    parts = []
    for block in _checks.column_blocks(signals.shape):
        part = engine.dense_columns(signals, block)
        lifted = np.empty((len(atoms), part.shape[1]), order="F")
        np.subtract(part, centre, out=lifted[:-1])
        lifted[:-1] /= radius
        # For a vertex within the radius, the correlation with a residual is at least -(|x| + 1).
        lifted[-1] = 2.1 + np.sqrt(np.einsum("ij,ij->j", lifted[:-1], lifted[:-1]))
        parts.append(engine.encode(Inputs(lifted, atoms), _WITHIN_SIMPLEX, threads))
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
    vertices = _checks.finite_atoms("Z", Z, signals.shape[0])
    _checks.flag("computeXtX", computeXtX)
    with SerialBlas():
        codes = simplex_codes(signals, vertices, thread_count(numThreads))
    return codes.with_values(
        codes.values.astype(_checks.precision(signals, vertices), copy=False)
    ).to_csc()
