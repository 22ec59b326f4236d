"""The supports of recent codes, from which the pursuit starts when their signals come again.

A signal is recognised by a hash of its values, so a stream may repeat its signals in any order.
Each minibatch has one table, with a row per signal. The tables are never changed, and they belong
to the state of the run, so that a resumed run starts from the same supports.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from spdict._backend.codes import Codes
from spdict._base.types import Array

PREFIX = "supports."
NO_ATOM = -1


def hashes_of(signals: Array) -> Array:
    """Return a random linear hash, modulo 2^64, of the bits of each column."""
    words = np.ascontiguousarray(signals.T).view(np.uint32)
    weights = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.asarray(np.einsum("ij,j->i", words, weights))


def _names(number: int) -> tuple[str, str]:
    return f"{PREFIX}{number}.hashes", f"{PREFIX}{number}.atoms"


def tables(arrays: Mapping[str, Array], numbers: range) -> dict[str, Array]:
    """Select the stored tables of these minibatches."""
    return {name: arrays[name] for number in numbers for name in _names(number) if name in arrays}


def table_of(number: int, hashes: Array, codes: Codes) -> dict[str, Array]:
    """Return the named arrays that store the supports of one minibatch, sorted by their hashes."""
    atoms = np.full((codes.width, codes.sizes.max()), NO_ATOM, np.int32)
    atoms[np.arange(atoms.shape[1]) < codes.sizes[:, None]] = codes.rows
    order = np.argsort(hashes, kind="stable")
    return dict(zip(_names(number), (hashes[order], atoms[order]), strict=True))


def recalled(stored: Mapping[str, Array], hashes: Array, atoms: Array) -> Codes:
    """Return the latest support of each signal, or an empty one, as codes with zero values."""
    arrays, order = list(stored.values()), np.argsort(hashes)  # sorted keys are found faster
    width = max((table.shape[1] for table in arrays[1::2]), default=0)
    found = np.full((len(hashes), width), NO_ATOM, np.int32)
    for known, table in zip(arrays[::2], arrays[1::2], strict=True):
        places = np.minimum(np.searchsorted(known, hashes[order]), len(known) - 1)
        is_known = known[places] == hashes[order]
        found[order[is_known]] = NO_ATOM
        found[order[is_known], : table.shape[1]] = table[places[is_known]]
    is_atom = found != NO_ATOM
    starts = np.append(0, np.cumsum(is_atom.sum(axis=1), dtype=np.int64))
    return Codes(np.zeros(starts[-1], atoms.dtype), found[is_atom], starts, atoms.shape[1])
