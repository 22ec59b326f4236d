"""A dictionary made ready for the device, with power-of-two scales as on the CPU."""

from __future__ import annotations

from typing import Any, NamedTuple

import cupy
import numpy as np

from spdict._base import checks
from spdict._base.types import Array

MOST_ATOMS = 8192
WIDEST_NORMS = 1e12
EXTREME_NORM = 1e100


def require_few_atoms(p: int) -> None:
    checks.require(p <= MOST_ATOMS, f"on a GPU, D may have at most {MOST_ATOMS} atoms, not {p}")


class Dictionary(NamedTuple):
    scales: Array  # on the host
    is_in_range: bool  # if not, the rest is None
    atoms: Any = None  # scaled, and padded with zero columns
    gram: Any = None  # flat, with the ridge

    @classmethod
    def of(cls, given: Array, lambda2: float, padded: int) -> Dictionary:
        m, p = given.shape
        norms = np.sqrt(np.einsum("ij,ij->j", given, given, dtype=float) + lambda2)
        is_blank = norms == 0
        norms[is_blank] = norms.max() or 1
        least, most = float(norms.min()), float(norms.max())
        is_extreme = not 1 / EXTREME_NORM < least <= most < min(EXTREME_NORM, WIDEST_NORMS * least)
        if is_extreme or given[:, is_blank].any():
            return cls(np.ones(p), False)
        scales = 2 ** -np.rint(np.log2(norms))
        rows = np.zeros((padded, m), given.dtype)
        np.multiply(given.T, scales[:, None], out=rows[:p], casting="same_kind")
        atoms = cupy.asarray(rows).T
        gram = (atoms.T @ atoms).ravel()
        if lambda2:
            gram[: p * (padded + 1) : padded + 1] += cupy.asarray(lambda2 * scales**2)
        return cls(scales, True, atoms, gram)
