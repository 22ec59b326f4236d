"""The compiled kernels, in the best variant that this processor runs.

Each module is built from one source for each instruction set and precision. The kernels trust their
arguments. Unless an interface says otherwise, arrays are column-major and have the variant's type.
"""

import functools
import importlib
import os
from typing import Protocol, cast

from spdict._base.types import DType
from spdict._kernels.coding.interface import CodingKernels
from spdict._kernels.common.interface import CommonKernels
from spdict._kernels.convolution.interface import ConvolutionKernels
from spdict._kernels.proximal.interface import ProximalKernels
from spdict._kernels.updates.interface import UpdateKernels

try:
    import spdict._kernels.common.runtime as runtime
except ModuleNotFoundError as error:
    raise ImportError(
        f"spdict was imported from {os.path.dirname(__path__[0])}, which has no compiled kernels"
        " for this Python. If that is the source directory, run `pip install .` in the checkout,"
        " then leave it and start Python from another directory."
    ) from error

__all__ = ["convolution_kernels", "instruction_set", "kernels", "proximal_kernels", "runtime"]


def _choose_instruction_set() -> str:
    available = runtime.instruction_sets()
    wanted = os.environ.get("SPDICT_INSTRUCTION_SET") or available[-1]
    if wanted not in available:
        raise ImportError(
            f"SPDICT_INSTRUCTION_SET is {wanted!r}, but this processor runs only {available}"
        )
    return wanted


instruction_set = _choose_instruction_set()


class Kernels(CommonKernels, CodingKernels, UpdateKernels, Protocol):
    """The kernels that are compiled for each precision."""


class _Variant:
    """Loads a module when one of its functions is first asked for."""

    def __init__(self, modules: tuple[str, ...], suffix: str) -> None:
        self._modules = [f"{__name__}.{name}_{suffix}" for name in modules]

    def __getattr__(self, name: str) -> object:
        for module in map(importlib.import_module, self._modules):
            if hasattr(module, name):
                setattr(self, name, getattr(module, name))
                return getattr(module, name)
        raise AttributeError(name)


@functools.cache
def _variant(instructions: str, dtype: DType) -> Kernels:
    modules = (
        "coding.coder",
        "common.products",
        "updates.online",
        "coding.sensitivity",
        "updates.rank_one",
        "common.overlap",
    )
    return cast(Kernels, _Variant(modules, f"{instructions}_{dtype.name}"))


@functools.cache
def _proximal_variant(instructions: str) -> ProximalKernels:
    return cast(
        ProximalKernels,
        _Variant(
            ("proximal.losses", "proximal.operators", "proximal.fista", "proximal.descent"),
            f"{instructions}_float64",
        ),
    )


@functools.cache
def _convolution_variant(instructions: str, dtype: DType) -> ConvolutionKernels:
    modules = "convolution.conv_coder", "convolution.conv_support", "convolution.conv_operators"
    return cast(ConvolutionKernels, _Variant(modules, f"{instructions}_{dtype.name}"))


def convolution_kernels(dtype: DType) -> ConvolutionKernels:
    return _convolution_variant(instruction_set, dtype)


def kernels(dtype: DType) -> Kernels:
    return _variant(instruction_set, dtype)


def proximal_kernels() -> ProximalKernels:
    return _proximal_variant(instruction_set)
