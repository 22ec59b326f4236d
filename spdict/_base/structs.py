"""MATLAB structs, as Python holds them."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np


def _mapping(struct: Any) -> Mapping[str, Any] | None:
    if isinstance(struct, np.ndarray) and struct.size == 1:
        struct = struct.flat[0]
    if isinstance(struct, np.void) and struct.dtype.names:
        return {field: struct[field] for field in struct.dtype.names}
    if hasattr(struct, "_fieldnames"):
        return {field: getattr(struct, field) for field in struct._fieldnames}
    if isinstance(struct, SimpleNamespace):
        return vars(struct)
    return struct if isinstance(struct, Mapping) else None


def is_struct(value: object) -> bool:
    return _mapping(value) is not None


def as_mapping(name: str, struct: object) -> Mapping[str, Any]:
    """Accept a mapping, a namespace, or a struct in any form that `scipy.io.loadmat` returns."""
    if (mapping := _mapping(struct)) is None:
        raise TypeError(f"{name} must be a dict or one struct, not {type(struct).__name__}")
    return mapping
