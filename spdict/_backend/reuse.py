"""Prepared dictionaries for objects whose atoms the user may change at any time.

The atoms are compared by value in every call, so no kind of change can leave a stale dictionary.
The dictionaries are kept outside their owners, and so are neither copied nor pickled with them.
"""

from __future__ import annotations

import weakref

import numpy as np

from spdict._backend.dictionary import Dictionary
from spdict._base.types import Array, DType

# For the identity of an owner and a precision: a copy of the last atoms, and their Dictionary.
# The copy has the type and the memory layout of the original, so that comparing them is fast.
_entries: dict[tuple[int, DType], tuple[Array, Dictionary]] = {}


def prepared(owner: object, atoms: Array, dtype: DType) -> Dictionary:
    """Return a Dictionary of these columns, which is kept until they change or `owner` is freed."""
    key = id(owner), dtype
    entry = _entries.get(key)
    if entry is not None and np.array_equal(entry[0], atoms):
        return entry[1]
    copy = atoms.copy(order="K")
    dictionary = Dictionary(copy.astype(dtype, copy=False))
    if entry is None:
        weakref.finalize(owner, _entries.pop, key, None)
    _entries[key] = copy, dictionary
    return dictionary
