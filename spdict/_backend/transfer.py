"""Recognise an array that is on a GPU, and copy it to the host. Nothing here loads its library."""

from __future__ import annotations

from typing import Any

import numpy as np

from spdict._base.arrays import is_instance


def is_on_device(value: object) -> bool:
    return type(value) is not np.ndarray and (
        type(value).__module__.startswith("cupy") or getattr(value, "is_cuda", False) is True
    )


def is_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def on_host(value: Any) -> Any:
    """Return a copy of an array on a GPU that the checks can read, and any other value as it is."""
    if not is_on_device(value):
        return value
    if is_tensor(value):
        return value.detach().cpu()
    return value.get(order="A") if is_instance(value, "cupy", "ndarray") else value.get()
