"""A dictionary made ready for the device, with the power-of-two scales of the CPU's."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import cupy
import numpy as np


class Dictionary(NamedTuple):
    atoms: Any  # scaled, and padded with zero columns
    gram: Any  # with the ridge
    scales: Any

    @classmethod
    def of(cls, given: Any, lambda2: float, padded: int) -> Dictionary:
        (m, p), ridge = given.shape, math.sqrt(lambda2)
        peaks = cupy.maximum(abs(given).max(axis=0).astype(float), ridge)
        units = cupy.where(peaks > 1e-300, peaks, 1)
        norms = units * cupy.sqrt(cupy.square(given / units).sum(axis=0) + (ridge / units) ** 2)
        exponents = cupy.rint(cupy.log2(cupy.where(norms > 0, norms, 1))).astype(np.int32)
        scales = cupy.ldexp(cupy.ones(p), -exponents)
        atoms = cupy.zeros((m, padded), given.dtype)
        atoms[:, :p] = given * scales
        gram = (atoms.T @ atoms).ravel()
        if lambda2:
            gram[: p * (padded + 1) : padded + 1] += (ridge * scales) ** 2
        return cls(atoms, gram, scales)
