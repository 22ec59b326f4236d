"""The elastic net without its l1 term, in closed form."""

from __future__ import annotations

import numpy as np
import scipy
from scipy import sparse

from spdict._backend.codes import Codes
from spdict._base import checks
from spdict._base.types import Array

# The rounding that docs/guarantees.md allows in the gradient, for each size of float.
_ROUNDING = {4: 1e-6, 8: 1e-10}
_ENTRIES_IN_CACHE = 2**15  # the check makes several passes over its arrays


def _are_optimal(signals: Array, atoms: Array, lambda2: float, codes: Array) -> bool:
    """The check of the other lasso codes, in double precision. An overflow fails it."""
    rounding, atoms = _ROUNDING[atoms.itemsize], atoms.astype(float, copy=False)
    norms = np.sqrt(np.einsum("ij,ij->j", atoms, atoms) + lambda2)
    width = max(_ENTRIES_IN_CACHE // max(atoms.shape), min(atoms.shape))
    for first in range(0, codes.shape[1], width):
        x, a = (part[:, first : first + width].T.astype(float) for part in (signals, codes))
        sizes = np.sqrt(np.einsum("ij,ij->i", x, x)) + abs(a) @ norms
        breaches = abs((x - a @ atoms.T) @ atoms - lambda2 * a) / norms
        if not (np.isfinite(sizes).all() and np.all(breaches.max(axis=1) <= rounding * sizes)):
            return False
    return True


def ridge_codes(signals: Array, atoms: Array, lambda2: float, dense: Array | None) -> Codes | None:
    """As from `encode`; or None, with `dense` all zeros, if a code fails the optimality check.

    QR of the stacked problem is accurate whatever the norms of the atoms.
    """
    checks.finite("X", signals)
    checks.finite("D", atoms)
    (m, p), wide = atoms.shape, atoms.shape[1] > len(atoms)
    tall = atoms.T if wide else atoms
    q, r = scipy.linalg.qr(np.vstack([tall, np.sqrt(lambda2) * np.eye(min(m, p))]), mode="economic")
    inverse = scipy.linalg.solve_triangular(r, q[: max(m, p)].T)
    parts = []
    for block in checks.column_blocks((max(m, p), signals.shape[1])):
        with np.errstate(over="ignore"):
            codes = (signals[:, block].T @ (inverse if wide else inverse.T)).T.astype(atoms.dtype)
        checks.require(np.isfinite(codes).all(), "a code is too large for its type: rescale X or D")
        with np.errstate(all="ignore"):
            are_optimal = _are_optimal(signals[:, block], atoms, lambda2, codes)
        if not are_optimal:
            if dense is not None:
                dense.fill(0)
            return None
        if dense is not None:
            dense[:, block], codes = codes, codes[:, :0]
        rows = np.tile(np.arange(p, dtype=np.int32), codes.shape[1])
        part = sparse.csc_array(
            (codes.ravel("F"), rows, p * np.arange(codes.shape[1] + 1)), codes.shape
        )
        part.eliminate_zeros()
        parts.append(Codes.of(part))
    return Codes.side_by_side(parts)
