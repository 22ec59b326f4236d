"""A dictionary prepared for the device, with scales that are powers of two as on the CPU."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
import numpy as np

from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._base.types import Array

MOST_ATOMS = 8192  # the threads of one block keep vectors of this length in their registers
# Beyond these, the CPU codes every signal: the weights or the scales could leave the float range.
LARGEST_NORM_RATIO = 1e12
EXTREME_NORM = 1e100
# Each form holds a Gram matrix on a device, so a sweep over lambda2 must not keep them all.
FORMS_PER_DICTIONARY = 4


class DeviceDictionary(NamedTuple):
    scales: Array  # on the host
    spike_rows: Array  # on the host: the rows in which some atom has its only non-zero entry
    atoms: Any  # scaled, and padded with zero columns
    gram: Any  # flat, with the ridge


_FORMS: weakref.WeakKeyDictionary[SolverDictionary, Callable[..., DeviceDictionary | None]]
_FORMS = weakref.WeakKeyDictionary()


def require_few_atoms(p: int) -> None:
    checks.require(p <= MOST_ATOMS, f"on a GPU, D may have at most {MOST_ATOMS} atoms, not {p}")


def _prepare(given: Array, device: int, lambda2: float, padded: int) -> DeviceDictionary | None:
    """`device` is the number of the current device. It is here as a part of the cache's key."""
    checks.finite("D", given)
    m, p = given.shape
    norms = np.sqrt(np.einsum("ij,ij->j", given, given, dtype=float) + lambda2)
    is_blank = norms == 0
    norms[is_blank] = norms.max() or 1
    least, most = float(norms.min()), float(norms.max())
    is_in_range = 1 / EXTREME_NORM < least <= most < min(EXTREME_NORM, LARGEST_NORM_RATIO * least)
    if not is_in_range or given[:, is_blank].any():
        return None
    scales = 2 ** -np.rint(np.log2(norms))
    rows = np.zeros((padded, m), given.dtype)
    np.multiply(given.T, scales[:, None], out=rows[:p], casting="same_kind")
    atoms = cupy.asarray(rows).T
    gram = (atoms.T @ atoms).ravel()
    if lambda2:
        gram[: p * (padded + 1) : padded + 1] += cupy.asarray(lambda2 * scales**2)
    spike_rows = np.asarray(given[:, np.count_nonzero(given, axis=0) == 1].any(axis=1))
    cupy.cuda.get_current_stream().synchronize()  # another call may read it on another stream
    return DeviceDictionary(scales, spike_rows, atoms, gram)


def on_device(dictionary: SolverDictionary, lambda2: float, padded: int) -> DeviceDictionary | None:
    """Return the form for the current device, or None if the norms of the atoms are out of range.

    A dictionary that is reused keeps its most recent forms for as long as it exists.
    """
    prepare: Callable[..., DeviceDictionary | None] = functools.partial(_prepare, dictionary.matrix)
    if dictionary.is_reused:
        prepare = _FORMS.setdefault(dictionary, functools.lru_cache(FORMS_PER_DICTIONARY)(prepare))
    return prepare(cupy.cuda.runtime.getDevice(), lambda2, padded)
