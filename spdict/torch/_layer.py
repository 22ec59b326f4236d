"""What the coding layers share: a weight that holds the atoms, and the penalties."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn.utils import parametrize

from spdict._base import checks


def _host_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("meta" if tensor.is_meta else "cpu", copy=True)


def given_atoms(D: ArrayLike | torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Return a copy of the atoms from which a layer starts."""
    atoms = _host_copy(D) if isinstance(D, torch.Tensor) else torch.from_numpy(np.array(D))
    checks.require(atoms.shape == shape, f"D must have shape {shape}")
    return atoms


def penalty_tensor(lambda1: Any, lambda2: object, X: torch.Tensor) -> torch.Tensor:
    """Check the penalties for the signals X, and return `lambda1` as a tensor."""
    if isinstance(lambda2, torch.Tensor):
        checks.require(not lambda2.requires_grad, "lambda2 has no gradient")
    if isinstance(lambda1, float):
        checks.require(lambda1 < math.inf, "lambda1 must be finite")
    if not isinstance(lambda1, torch.Tensor):
        return torch.tensor(lambda1, dtype=torch.float64, device="cpu")
    checks.require(X.is_meta or not lambda1.is_meta, "lambda1 is on the meta device but X is not")
    return lambda1


def types_of(X: torch.Tensor, atoms: torch.Tensor) -> tuple[torch.dtype, torch.dtype]:
    """Return the type of the codes, and the type in which they are computed."""
    dtype = torch.promote_types(X.dtype, atoms.dtype)
    if not (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.float64
    return dtype, torch.promote_types(dtype, torch.float32)


class CodingLayer(torch.nn.Module):
    """The atoms lie along `_atom_axis` of `weight`, and are scaled to unit norm before use."""

    _atom_axis: int
    lambda1: float | torch.Tensor
    # The values for `reset_parameters`. They are not buffers, because `to_empty` erases those.
    _first_weight: torch.Tensor | None = None
    _first_lambda1: torch.Tensor | None = None

    def __init__(
        self,
        weight: torch.Tensor,
        first_weight: torch.Tensor | None,
        lambda1: float | torch.Tensor,
        lambda2: float,
        pos: bool,
    ) -> None:
        super().__init__()
        self.lambda1, self.lambda2, self.pos = lambda1, lambda2, pos
        self.weight = torch.nn.Parameter(weight)
        if "lambda1" in self._buffers:
            self._buffers["lambda1"] = torch.as_tensor(lambda1, device=weight.device)
        self._first_weight = first_weight
        self._reset_weight()

    def _sample_axes(self, weight: torch.Tensor) -> list[int]:
        return [axis for axis in range(weight.ndim) if axis != self._atom_axis]

    def _reset_weight(self) -> None:
        weight = self.weight
        if self._first_weight is None:
            size = math.prod(weight.shape[axis] for axis in self._sample_axes(weight))
            torch.nn.init.normal_(weight, std=size**-0.5)
        else:
            weight.detach().copy_(self._first_weight)

    def reset_parameters(self) -> None:
        """Draw new atoms, or return to the given `D`.

        If `lambda1` is a tensor, it returns to its given value.
        """
        self._reset_weight()
        if isinstance(self.lambda1, torch.Tensor) and self._first_lambda1 is not None:
            checks.require(
                self.lambda1.is_meta or not self._first_lambda1.is_meta,
                'lambda1 was created on the meta device, so it has no value: use device="cpu"',
            )
            self.lambda1.detach().copy_(self._first_lambda1)

    def _unit_atoms(self) -> torch.Tensor:
        """An atom that is zero, as after pruning, stays zero."""
        weight = self.weight
        axes = self._sample_axes(weight)
        norms: torch.Tensor = torch.linalg.vector_norm(weight, dim=axes, keepdim=True)
        return weight / norms.where(norms != 0, 1)

    def _penalties_repr(self) -> str:
        return f"lambda1={self.lambda1}, lambda2={self.lambda2}, pos={self.pos}"

    def __setattr__(self, name: str, value: Any) -> None:
        """Keep `lambda1` as a number, a buffer or a parameter, according to its latest value."""
        if name == "lambda1" and not parametrize.is_parametrized(self, name):
            self._buffers.pop(name, None)
            is_tensor = isinstance(value, torch.Tensor)
            self.__dict__["_first_lambda1"] = _host_copy(value) if is_tensor else None
            if is_tensor and not (
                isinstance(value, torch.nn.Parameter) or name in self._parameters
            ):
                self.__dict__.pop(name, None)
                self.register_buffer(name, value)
                return
        super().__setattr__(name, value)
