"""The elastic net without its l1 term, in closed form."""

from __future__ import annotations

import numpy as np
import scipy
from scipy import sparse

from spdict import _checks
from spdict._coding.codes import Codes
from spdict._types import Array


def ridge_codes(signals: Array, atoms: Array, lambda2: float, dense: Array | None) -> Codes:
    """As from `encode`. QR of the stacked problem is accurate whatever the norms of the atoms."""
    _checks.finite("X", signals)
    _checks.finite("D", atoms)
    (m, p), wide = atoms.shape, atoms.shape[1] > len(atoms)
    tall = atoms.T if wide else atoms
    q, r = scipy.linalg.qr(np.vstack([tall, np.sqrt(lambda2) * np.eye(min(m, p))]), mode="economic")
    inverse = scipy.linalg.solve_triangular(r, q[: max(m, p)].T)
    parts = []
    for block in _checks.column_blocks((max(m, p), signals.shape[1])):
        with np.errstate(over="ignore"):
            codes = (signals[:, block].T @ (inverse if wide else inverse.T)).T.astype(atoms.dtype)
        _checks.require(
            np.isfinite(codes).all(), "a code is too large for its type: rescale X or D"
        )
        if dense is not None:
            dense[:, block], codes = codes, codes[:, :0]
        rows = np.tile(np.arange(p, dtype=np.int32), codes.shape[1])
        part = sparse.csc_matrix(
            (codes.ravel("F"), rows, p * np.arange(codes.shape[1] + 1)), codes.shape
        )
        part.eliminate_zeros()
        parts.append(Codes.of(part))
    return Codes.side_by_side(parts)
