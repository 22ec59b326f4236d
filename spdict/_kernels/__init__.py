"""The compiled kernels, in the best variant that this processor runs.

Each module is built from one source for each instruction set and precision.
"""

import functools
import importlib
import os
from types import SimpleNamespace
from typing import cast

from spdict._kernels import runtime
from spdict._kernels.interface import Kernels
from spdict._types import DType


def _choose_instruction_set() -> str:
    available = runtime.instruction_sets()
    wanted = os.environ.get("SPDICT_INSTRUCTION_SET") or available[-1]
    if wanted not in available:
        raise ImportError(
            f"SPDICT_INSTRUCTION_SET is {wanted!r}, but this processor runs only {available}"
        )
    return wanted


instruction_set = _choose_instruction_set()


_MODULES = ("coder", "products", "sensitivity", "online", "rank_one", "overlap", "proximal")


@functools.cache
def _variant(instructions: str, dtype: DType) -> Kernels:
    functions: dict[str, object] = {}
    for name in _MODULES:
        functions |= vars(importlib.import_module(f"{__name__}.{name}_{instructions}_{dtype.name}"))
    return cast(Kernels, SimpleNamespace(**functions))


def kernels(dtype: DType) -> Kernels:
    return _variant(instruction_set, dtype)
