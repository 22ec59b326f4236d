"""Whether a call is for the GPU. Nothing here loads CuPy or PyTorch."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from spdict._backend.threads import thread_count
from spdict._base import checks
from spdict._kernels.coding.interface import LassoOptions, OmpOptions


def is_on_device(value: object) -> bool:
    return type(value) is not np.ndarray and (
        type(value).__module__.startswith("cupy") or getattr(value, "is_cuda", False) is True
    )


def wants_gpu(device: object, X: object, D: object) -> bool:
    is_cpu = device is not None and str(device) in ("cpu", "cpu:0")  # it may be a torch.device
    if is_on_device(X) or is_on_device(D):
        checks.require(not is_cpu, "device is 'cpu', but X or D is on a GPU: move it")
        return True
    return not (device is None or is_cpu)


def on_host(value: Any) -> Any:
    if not is_on_device(value):
        return value
    from spdict._backend.cuda import arrays

    return arrays.on_host(value)


def solve_on_gpu(
    X: object,
    D: object,
    goal_for: Callable[[int], LassoOptions | OmpOptions],
    device: object,
    numThreads: object,
    dense: object,
    **unavailable: object,
) -> Any:
    """`goal_for` is given the number of signals. `unavailable` says which such options are set."""
    for name, is_set in unavailable.items():
        checks.require(not is_set, f"{name} is not available on a GPU")
    named = re.fullmatch(r"cuda(?::(\d+))?", "cuda" if device is None else str(device))
    if named is None:
        raise ValueError(f"device must be 'cpu', 'cuda' or like 'cuda:1', not {device!r}")
    from spdict._backend import cuda

    number = None if named[1] is None else int(named[1])
    return cuda.solve(X, D, goal_for, number, thread_count(numThreads), checks.flag("dense", dense))
