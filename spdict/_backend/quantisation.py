"""Round the atoms of a dictionary to 8-bit integers, for the coders that scan them."""

from __future__ import annotations

import numpy as np

from spdict._backend.threads import SerialBlas
from spdict._base.constants.scanning import MOST_DIRECTIONS
from spdict._base.types import Array
from spdict._kernels import kernels
from spdict._kernels.coding.interface import Quantised

SAMPLED_ATOMS = 64  # The error of a direction from this sample adds under 2% to what is rounded.


def _common_directions(atoms: Array) -> Array:
    """Return the leading principal directions of the unit atoms, if they dominate the others.

    A direction dominates if it holds 1 / MOST_DIRECTIONS of the energy that the stronger ones
    leave. The choice affects only the speed: the bounds hold for any orthonormal directions.
    """
    sample = atoms[:, :: 1 + atoms.shape[1] // SAMPLED_ATOMS].astype(float)
    with np.errstate(all="ignore"):  # the kernel reports atoms that are not finite
        sample = np.nan_to_num(sample / np.linalg.norm(sample, axis=0), posinf=0, neginf=0)
    energies, mixtures = np.linalg.eigh(sample.T @ sample)
    dominates = (MOST_DIRECTIONS * energies > np.cumsum(energies))[::-1][:MOST_DIRECTIONS]
    count = np.flatnonzero(dominates).max(initial=-1) + 1
    directions = np.linalg.qr(sample @ mixtures[:, ::-1][:, :count])[0]
    return np.asfortranarray(directions, atoms.dtype)


def quantise(atoms: Array, threads: int) -> Quantised:
    with SerialBlas():
        directions = _common_directions(atoms)
    return kernels(atoms.dtype).QuantisedDictionary(atoms, directions, threads)
