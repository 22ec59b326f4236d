"""The choice between the CPU and the GPU. CuPy is loaded only when a call needs the GPU."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from spdict._backend.dictionary import Dictionary
from spdict._backend.threads import thread_count
from spdict._backend.transfer import is_on_device
from spdict._backend.transfer import on_host as on_host
from spdict._base import checks
from spdict._kernels.coding.interface import LassoOptions, OmpOptions

_USUAL_TYPES = frozenset({np.ndarray, Dictionary})


def wants_gpu(device: object, X: object, D: object) -> bool:
    if device is None and type(X) is np.ndarray and type(D) in _USUAL_TYPES:
        return False  # a call on one signal takes microseconds, so this case must be quick
    is_cpu = str(device) in ("cpu", "cpu:0")  # it may be a torch.device
    if is_on_device(X) or is_on_device(D):
        checks.require(not is_cpu, "device is 'cpu', but X or D is on a GPU: move it")
        return True
    return not (device is None or is_cpu)


def solve_on_gpu(
    X: object,
    D: object,
    options_for: Callable[[int], LassoOptions | OmpOptions],
    device: object,
    numThreads: object,
    dense: object,
    **unavailable: object,
) -> Any:
    """Return the codes, as the public functions do.

    `options_for` checks the options for a given number of signals. `unavailable` has the options
    that the GPU lacks, with a true value for each that the user has set.
    """
    for name, is_set in unavailable.items():
        checks.require(not is_set, f"{name} is not available on a GPU")
    named = re.fullmatch(r"cuda(?::(\d+))?", "cuda" if device is None else str(device))
    if named is None:
        raise ValueError(f"device must be 'cpu', 'cuda' or like 'cuda:1', not {device!r}")
    from spdict._backend import cuda

    number = None if named[1] is None else int(named[1])
    threads = thread_count(numThreads)
    return cuda.solve(X, D, options_for, number, threads, checks.flag("dense", dense))
