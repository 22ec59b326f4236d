"""Ridge regression, which is the elastic net without its l1 term, in closed form.

The codes are M @ X, with M = inv(D.T @ D + lambda2 * I) @ D.T. They pass the same optimality check
as all lasso codes.
"""

from __future__ import annotations

import functools

import numpy as np
import scipy

from spdict._backend.codes import Codes, as_sparse
from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks, columns
from spdict._base.constants.coding import GUARANTEED_ROUNDING, in_precision
from spdict._base.types import Array

_ENTRIES_IN_CACHE = 2**15  # the check makes several passes over its arrays


class _Ridge:
    """The matrix M. QR of the stacked problem is accurate whatever the norms of the atoms."""

    def __init__(self, atoms: Array, lambda2: float) -> None:
        checks.finite("D", atoms)
        self.dtype, self.lambda2 = atoms.dtype, lambda2
        self.rounding = in_precision(GUARANTEED_ROUNDING, atoms.itemsize)
        self.atoms = atoms.astype(float, copy=False)
        is_wide = atoms.shape[1] > len(atoms)
        tall = atoms.T if is_wide else atoms
        stacked = np.vstack([tall, np.sqrt(lambda2) * np.eye(tall.shape[1])])
        q, r = scipy.linalg.qr(stacked, mode="economic")
        inverse = scipy.linalg.solve_triangular(r, q[: len(tall)].T)
        self.transposed: Array = inverse if is_wide else inverse.T  # M.T
        self.norms = np.hypot(columns.norms(self.atoms), np.sqrt(lambda2))

    @functools.cached_property
    def smallest_proven_norm(self) -> float:
        """The code of every signal above this norm is optimal, so it needs no check of its own.

        The gradient at M @ x is E @ x, with E = D.T - (D.T @ D + lambda2 * I) @ M. Relative to
        the norms of the atom and of x, it is at most `defect`. The rounding of E and of M @ x adds
        at most `noise`. Rounding the code to its type adds a small fraction of the tolerance,
        unless the code underflows. The result is infinite if these bounds prove nothing.
        """
        D, (m, p) = self.atoms, self.atoms.shape
        fitted = np.linalg.multi_dot([self.transposed, D.T, D])
        defect = columns.norms((D - fitted - self.lambda2 * self.transposed) / self.norms).max()
        growth = 1 + columns.norms(self.transposed * self.norms).sum()
        noise = (m + p) * np.finfo(float).eps * growth
        underflow = m * self.norms.sum() * float(np.finfo(self.dtype).tiny)
        return float(underflow / self.rounding) if defect + noise <= self.rounding / 2 else np.inf

    def are_optimal(self, signals: Array, codes: Array) -> bool:
        """Check the codes in double precision. An overflow fails the check."""
        D = self.atoms
        if signals.shape[1] > min(D.shape):  # then one proof costs less than a check of each code
            sizes = columns.norms(signals)
            unproven = ~((sizes > self.smallest_proven_norm) & (sizes < np.inf))
            if not unproven.all():
                signals, codes = signals[:, unproven], codes[:, unproven]
        width = max(_ENTRIES_IN_CACHE // max(D.shape), min(D.shape))
        for first in range(0, codes.shape[1], width):
            x, a = (part[:, first : first + width].T.astype(float) for part in (signals, codes))
            sizes = columns.norms(x.T) + abs(a) @ self.norms
            errors = (abs((x - a @ D.T) @ D - self.lambda2 * a) / self.norms).max(axis=1)
            if not (np.isfinite(sizes).all() and np.all(errors <= self.rounding * sizes)):
                return False
        return True


def ridge_codes(
    signals: Array, dictionary: SolverDictionary, lambda2: float, dense: Array | None
) -> Codes | None:
    """Return the codes, or write them to `dense` if it is given.

    If a code fails the optimality check, return None and leave `dense` all zeros.
    """
    checks.finite("X", signals)
    key = _Ridge, lambda2
    if (ridge := dictionary.cache.get(key)) is None:
        ridge = dictionary.remember(key, _Ridge(dictionary.matrix, lambda2))
    parts = []
    for block in checks.column_blocks((max(dictionary.matrix.shape), signals.shape[1])):
        with np.errstate(all="ignore"):
            codes = (signals[:, block].T @ ridge.transposed).T.astype(dictionary.dtype, copy=False)
            are_optimal = ridge.are_optimal(signals[:, block], codes)
        checks.require(np.isfinite(codes).all(), "a code is too large for its type: rescale X or D")
        if not are_optimal:
            if dense is not None:
                dense.fill(0)
            return None
        if dense is not None:
            dense[:, block], codes = codes, codes[:, :0]
        parts.append(as_sparse(codes))
    return Codes.side_by_side(parts)
