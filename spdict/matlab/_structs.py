"""MATLAB structs, as Python holds them."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from spdict import _checks


def _plain(value: Any) -> Any:
    """Text as a str, whether `loadmat` made one string of it or a row of characters."""
    is_text = isinstance(value, np.ndarray) and value.dtype.kind == "U"
    if is_text and (value.size == 1 or (value.shape[0] == 1 and value.itemsize == 4)):
        return "".join(value.flat)
    return value


def fields(name: str, struct: Any, known: Collection[str] | None = None) -> dict[str, Any]:
    """Without the fields that are empty, which is how MATLAB leaves one out."""
    if isinstance(struct, np.ndarray) and struct.size == 1:
        struct = struct.flat[0]
    if struct is None:
        struct = {}
    elif isinstance(struct, np.void) and struct.dtype.names:
        struct = {field: struct[field] for field in struct.dtype.names}
    elif hasattr(struct, "_fieldnames"):
        struct = {field: getattr(struct, field) for field in struct._fieldnames}
    elif not isinstance(struct, Mapping):
        raise TypeError(f"{name} must be a dict or one struct, not {type(struct).__name__}")
    for field in struct:
        if known is not None and field not in known:
            nearest = difflib.get_close_matches(field, sorted(known), 1)
            hint = f": did you mean {nearest[0]}?" if nearest else ""
            raise ValueError(f"{name}.{field} is not a known field{hint}")
    return {
        field: _plain(value)
        for field, value in struct.items()
        if 0 not in getattr(value, "shape", ()) and not (isinstance(value, list) and not value)
    }


def outputs(results: tuple[Any, ...], nargout: object) -> Any:
    count = _checks.integer("nargout", nargout, 1, len(results))
    return results[0] if count == 1 else results[:count]
