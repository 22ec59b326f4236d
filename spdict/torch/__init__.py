"""The lasso and the convolutional lasso for PyTorch, with gradients."""

from __future__ import annotations

import copy
import weakref
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.dictionary import Dictionary
from spdict._base import checks
from spdict._base.extras import needing

with needing("torch"):
    import torch

from spdict.torch import _autograd
from spdict.torch._convolution import ConvLasso1d, ConvLasso2d, conv_lasso
from spdict.torch._layer import CodingLayer, given_atoms, penalty_tensor, types_of

__all__ = ["ConvLasso1d", "ConvLasso2d", "Lasso", "conv_lasso", "lasso"]

_cache_keys: weakref.WeakKeyDictionary[Dictionary, torch.Tensor] = weakref.WeakKeyDictionary()


def _new_cache_key() -> torch.Tensor:
    """Return a tensor whose identity tells the operator which prepared dictionary to look at."""
    with torch.inference_mode(False):
        return torch.zeros(1, device="cpu")


def lasso(
    X: torch.Tensor,
    D: torch.Tensor | Dictionary,
    lambda1: float | torch.Tensor,
    lambda2: float = 0.0,
    pos: bool = False,
) -> torch.Tensor:
    """Solve the lasso for each column of X, with gradients.

    For each column x, it minimises ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2``. This is
    `spdict.lasso`, with exact first derivatives in X, D and `lambda1`.

    Parameters
    ----------
    X : tensor of shape (m, n) or (m,)
        The signals, one per column. A signal that contains NaN or infinity gets a code of NaN.
    D : tensor of shape (m, p), or Dictionary
        The atoms, one per column. A tensor must be on the device of X. A `spdict.Dictionary` is
        constant, and on the CPU it is prepared only once.
    lambda1 : float, or tensor of one value or of shape (n,)
        The weight of the l1 penalty, for all signals or per signal. It must be above 0 if it
        requires a gradient.
    lambda2 : float, default=0
        The weight of the ridge term. A value above 0 keeps the gradients bounded where atoms are
        nearly dependent.
    pos : bool, default=False
        Whether to add the constraint ``a >= 0``.

    Returns
    -------
    tensor of shape (p, n) or (p,)
        The codes, as a dense tensor.

    Examples
    --------
    >>> import torch, spdict.torch
    >>> x = torch.tensor([3.0, 0.2], requires_grad=True)
    >>> spdict.torch.lasso(x, torch.eye(2), 0.5).sum().backward()
    >>> x.grad
    tensor([1., 0.])
    """
    if not isinstance(X, torch.Tensor):
        raise TypeError(f"X must be a tensor, not {type(X).__name__}")
    if isinstance(D, torch.Tensor):
        return _lasso(X, D, lambda1, lambda2, pos, None)
    if not isinstance(D, Dictionary):
        raise TypeError(f"D must be a tensor or a spdict.Dictionary, not {type(D).__name__}")
    key = None if torch.compiler.is_compiling() else _cache_keys.setdefault(D, _new_cache_key())
    atoms = torch.from_numpy(np.array(D)).to(X.device)
    return _lasso(X, atoms, lambda1, lambda2, pos, key)


def _lasso(
    X: torch.Tensor,
    D: torch.Tensor,
    lambda1: float | torch.Tensor,
    lambda2: float,
    pos: bool,
    cache_key: torch.Tensor | None,
) -> torch.Tensor:
    """Check the arguments, and call the operator in a precision and on a device that it has."""
    checks.require(X.device == D.device, f"X is on {X.device} but D is on {D.device}")
    checks.require(
        X.ndim in (1, 2) and D.ndim == 2 and X.shape[0] == D.shape[0],
        "X must have shape (m, n) or (m,) and D shape (m, p): signals and atoms are columns",
    )
    lambda1 = penalty_tensor(lambda1, lambda2, X)
    dtype, precision = types_of(X, D)
    columns = X[:, None] if X.ndim == 1 else X
    # Devices that have no solver, such as MPS, compute through the CPU.
    columns, D, lambda1 = (t if t.is_cuda or t.is_meta else t.cpu() for t in (columns, D, lambda1))
    needs_gradient = X.requires_grad or D.requires_grad or lambda1.requires_grad
    with_parts = needs_gradient and columns.is_cpu and not torch.compiler.is_compiling()
    options = float(lambda2), bool(pos), with_parts, cache_key if D.is_cpu else None
    codes: torch.Tensor = _autograd.codes(
        columns.to(precision), D.to(precision), lambda1, *options
    )[0]
    codes = codes.to(X.device, dtype)
    return codes[:, 0] if X.ndim == 1 else codes


class Lasso(CodingLayer):
    """A layer that maps each input to its lasso code.

    The code a of x minimises ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2``. As in
    ``torch.nn.Linear``, the input has shape ``(..., in_features)`` and the output has shape
    ``(..., out_features)``. The atoms D are the columns of `weight` scaled to unit norm, so that
    training cannot avoid the penalty by making them longer.

    During inference on the CPU, the layer keeps its prepared dictionary for as long as the atoms
    have the same values.

    Parameters
    ----------
    in_features : int
        The length of a signal.
    out_features : int
        The number of atoms.
    lambda1 : float, tensor or torch.nn.Parameter
        The weight of the l1 penalty. A parameter is learned, and any other tensor becomes a buffer.
    lambda2 : float, default=0
        The weight of the ridge term. A value above 0 keeps the gradients bounded where atoms are
        nearly dependent.
    pos : bool, default=False
        Whether to add the constraint ``a >= 0``.
    D : array, tensor or Dictionary of shape (in_features, out_features), default=None
        The atoms to start from, one per column, such as those of `spdict.trainDL`. By default they
        are random.
    device : torch.device or str, default=None
        The device of `weight`. By default, PyTorch's default device.
    dtype : torch.dtype, default=None
        The type of `weight`. By default, PyTorch's default type.

    Attributes
    ----------
    weight : torch.nn.Parameter of shape (in_features, out_features)
        The atoms, before they are scaled to unit norm.

    Examples
    --------
    >>> import torch, spdict.torch
    >>> network = torch.nn.Sequential(spdict.torch.Lasso(8, 16, 0.1), torch.nn.Linear(16, 2))
    >>> network(torch.ones(5, 8)).shape
    torch.Size([5, 2])
    """

    _version = 2  # A state_dict of version 1 has no entry for a lambda1 that is a buffer.
    _atom_axis = 1

    def __init__(
        self,
        in_features: int,
        out_features: int,
        lambda1: float | torch.Tensor,
        lambda2: float = 0.0,
        pos: bool = False,
        *,
        D: ArrayLike | torch.Tensor | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        shape = in_features, out_features
        weight = torch.empty(shape, device=device, dtype=dtype)
        first = None if D is None else given_atoms(D, shape)
        super().__init__(weight, first, lambda1, lambda2, pos)
        self.in_features, self.out_features = shape
        self._cache_key = _new_cache_key()

    @property
    def D(self) -> torch.Tensor:
        """The atoms, of unit norm. An atom that is zero, as after pruning, stays zero."""
        return self._unit_atoms()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Compute the code of each signal.

        Parameters
        ----------
        x : tensor of shape (..., in_features)
            The signals, along the last dimension.

        Returns
        -------
        tensor of shape (..., out_features)
            The codes, along the last dimension.
        """
        D = self.D
        m, p = D.shape
        if x.shape[-1:] != (m,):
            raise ValueError(f"the input must end in {m} features, not {x.shape}")
        # In training the atoms change at every step, so preparing them would only cost time.
        cache_key = None if self.training and D.requires_grad else self._cache_key
        codes = _lasso(x.reshape(-1, m).T, D, self.lambda1, self.lambda2, self.pos, cache_key)
        return codes.T.reshape(*x.shape[:-1], p)

    def extra_repr(self) -> str:
        """Describe the options, for printing the layer.

        Returns
        -------
        str
            The sizes and the penalties.
        """
        return f"{self.in_features}, {self.out_features}, {self._penalties_repr()}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of version 1 has no sizes, no buffer, and a weight that is not contiguous."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._cache_key = _new_cache_key()
        if "in_features" not in state:
            self.in_features, self.out_features = self.weight.shape
            self.weight.data = self.weight.data.contiguous()
            self.lambda1 = self.lambda1

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        if "lambda1" in self._buffers and local_metadata.get("version", 1) < 2:
            state_dict.setdefault(prefix + "lambda1", copy.deepcopy(self._first_lambda1))
        if isinstance(weight := state_dict.get(prefix + "weight"), torch.Tensor):
            state_dict[prefix + "weight"] = weight.contiguous()  # assign=True keeps the layout
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)
