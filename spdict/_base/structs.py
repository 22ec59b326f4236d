"""MATLAB structs, as Python holds them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np


def as_mapping(name: str, struct: Any) -> Mapping[str, Any]:
    """Accept a mapping, or a struct in any of the forms that `scipy.io.loadmat` returns."""
    if isinstance(struct, np.ndarray) and struct.size == 1:
        struct = struct.flat[0]
    if isinstance(struct, np.void) and struct.dtype.names:
        return {field: struct[field] for field in struct.dtype.names}
    if hasattr(struct, "_fieldnames"):
        return {field: getattr(struct, field) for field in struct._fieldnames}
    if not isinstance(struct, Mapping):
        raise TypeError(f"{name} must be a dict or one struct, not {type(struct).__name__}")
    return struct
