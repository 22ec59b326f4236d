"""MATLAB's structs and multiple outputs, in Python."""

from __future__ import annotations

import difflib
from collections.abc import Collection
from typing import Any

import numpy as np

from spdict._base import checks
from spdict._base.structs import as_mapping


def _plain(value: Any) -> Any:
    """Return text as a str, whether `loadmat` made one string of it or a row of characters."""
    is_text = isinstance(value, np.ndarray) and value.dtype.kind == "U"
    if is_text and (value.size == 1 or (value.shape[0] == 1 and value.itemsize == 4)):
        return "".join(value.flat)
    return value


def fields(name: str, struct: Any, known: Collection[str] | None = None) -> dict[str, Any]:
    """Return the fields of a struct. An empty field counts as left out, as in MATLAB."""
    struct = {} if struct is None else as_mapping(name, struct)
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
    """Return the first `nargout` results. A single result is not put in a tuple."""
    count = checks.integer("nargout", nargout, 1, len(results))
    return results[0] if count == 1 else results[:count]
