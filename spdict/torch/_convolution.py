"""A differentiable convolutional lasso, as a function and as layers."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._convolution.forms import BOUNDARIES, BoundaryName
from spdict.torch import _conv_operators
from spdict.torch._layer import CodingLayer, given_atoms, penalty_tensor, types_of

# The default duality gaps. With the first, the gradient is within a few percent. The second is
# small enough for finite differences, which is what float64 is mostly used for in PyTorch.
FLOAT32_TOLERANCE, FLOAT64_TOLERANCE = 1e-5, 1e-12


def _require_shapes(X: torch.Tensor, weight: torch.Tensor, thresholds: torch.Tensor) -> None:
    checks.require(
        weight.ndim in (3, 4) and weight.numel(),
        "weight must have shape (K, C, width) or (K, C, height, width)",
    )
    axes, (count, channels) = weight.ndim - 2, weight.shape[:2]
    if X.ndim - axes not in (1, 2) or X.shape[-axes - 1] != channels:
        sides = "length" if axes == 1 else "height, width"
        raise ValueError(f"the input must have shape (N, {channels}, {sides}), not {X.shape}")
    checks.require(
        thresholds.numel() == 1 or thresholds.shape == (count,),
        "lambda1 must have one value, or one value per atom",
    )


def conv_lasso(
    X: torch.Tensor,
    weight: torch.Tensor,
    lambda1: float | torch.Tensor,
    lambda2: float = 0.0,
    pos: bool = False,
    *,
    boundary: BoundaryName = "inside",
    tol: float | None = None,
) -> torch.Tensor:
    """Solve the convolutional lasso for a batch of 1-D signals or images, with gradients.

    The code a of x minimises ``0.5*|x - conv_transpose(a, weight)|^2 + lambda1*|a|_1 +
    0.5*lambda2*|a|^2``. This is `spdict.conv_lasso` in PyTorch's layout, with first derivatives in
    X, `weight` and `lambda1`. Tensors on another device are coded on the CPU.

    Parameters
    ----------
    X : tensor of shape (N, C, length) or (N, C, height, width)
        The signals. N may be left out. A signal that contains NaN or infinity gets a code of NaN.
    weight : tensor of shape (K, C, w) or (K, C, h, w)
        The K atoms, on the device of X. They need not have unit norm.
    lambda1 : float, or tensor of one value or of shape (K,)
        The weight of the l1 penalty, for all atoms or per atom. It must be above 0 unless
        `lambda2` is.
    lambda2 : float, default=0
        The weight of the ridge term. A value such as 0.1 makes both passes faster, and keeps the
        gradients bounded where shifted atoms are nearly dependent.
    pos : bool, default=False
        Whether the codes must be non-negative.
    boundary : {"inside", "free", "circular"}, default="inside"
        Whether atoms stay within the signal, hang over its ends, or wrap around. Along an axis of
        length T, there are then ``T - w + 1``, ``T + w - 1`` or T positions.
    tol : float, default=None
        The relative duality gap at which coding stops. By default it is 1e-12 in float64, and
        otherwise 1e-5.

    Returns
    -------
    tensor of shape ``(N, K, *positions)``
        The codes, as a dense tensor.

    Examples
    --------
    >>> import torch, spdict.torch
    >>> x = torch.tensor([[0.0, 3.0, 4.0, 0.0]], requires_grad=True)
    >>> spdict.torch.conv_lasso(x, torch.tensor([[[0.6, 0.8]]]), 1.0).sum().backward()
    >>> x.grad
    tensor([[0.0000, 0.6000, 0.8000, 0.0000]])
    """
    for name, value in (("X", X), ("weight", weight)):
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    checks.require(X.device == weight.device, f"X is on {X.device} but weight on {weight.device}")
    thresholds = penalty_tensor(lambda1, lambda2, X)
    _require_shapes(X, weight, thresholds)
    if boundary not in BOUNDARIES:
        checks.choice("boundary", boundary, BOUNDARIES)
    dtype, precision = types_of(X, weight)
    if tol is None:
        tol = FLOAT64_TOLERANCE if precision == torch.float64 else FLOAT32_TOLERANCE
    checks.require(tol > 0, "tol must be above 0")
    is_batch, device = X.ndim == weight.ndim, "meta" if X.is_meta else "cpu"
    codes: torch.Tensor = _conv_operators.codes(
        (X if is_batch else X[None]).to(device, precision),
        weight.to(device, precision),
        thresholds.to(device).reshape(-1).expand(weight.shape[0]),
        *(float(lambda2), bool(pos), boundary, float(tol)),
    )
    return (codes if is_batch else codes[0]).to(X.device, dtype)


class _ConvLasso(CodingLayer):
    _atom_axis = 0
    _axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        lambda1: float | torch.Tensor,
        lambda2: float = 0.0,
        pos: bool = False,
        *,
        boundary: BoundaryName = "inside",
        tol: float | None = None,
        D: ArrayLike | torch.Tensor | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        given = kernel_size if isinstance(kernel_size, Sequence) else [kernel_size] * self._axes
        sides = tuple(checks.integer("kernel_size", side, 1) for side in given)
        checks.require(len(sides) == self._axes, f"kernel_size must have the length {self._axes}")
        checks.choice("boundary", boundary, BOUNDARIES)
        first = None
        if D is not None:
            first = given_atoms(D, (*sides, in_channels, out_channels)).movedim((-1, -2), (0, 1))
        weight = torch.empty((out_channels, in_channels, *sides), device=device, dtype=dtype)
        super().__init__(weight, first, lambda1, lambda2, pos)
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, sides
        self.boundary: BoundaryName = boundary
        self.tol = tol

    @property
    def atoms(self) -> torch.Tensor:
        """The atoms of unit norm, in the layout of `weight` and of PyTorch's convolutions."""
        return self._unit_atoms()

    @property
    def D(self) -> torch.Tensor:
        """The atoms of unit norm, in the layout of `spdict.conv_lasso`."""
        return self.atoms.movedim((0, 1), (-1, -2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Compute the code of each signal.

        Parameters
        ----------
        x : tensor of shape ``(N, in_channels, *shape)`` or ``(in_channels, *shape)``
            The signals.

        Returns
        -------
        tensor of shape ``(N, out_channels, *positions)`` or ``(out_channels, *positions)``
            The codes, with one channel per atom.
        """
        return conv_lasso(
            x,
            self.atoms,
            self.lambda1,
            self.lambda2,
            self.pos,
            boundary=self.boundary,
            tol=self.tol,
        )

    def extra_repr(self) -> str:
        """Describe the options, for printing the layer.

        Returns
        -------
        str
            The sizes, the penalties and the boundary.
        """
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        return f"{sizes}, {self._penalties_repr()}, boundary={self.boundary!r}"


class ConvLasso1d(_ConvLasso):
    """A layer that maps 1-D signals to their convolutional lasso codes.

    As in ``torch.nn.Conv1d``, the input has shape ``(N, in_channels, length)`` and the output
    has `out_channels` channels, so layers can be stacked. N may be left out. The atoms are `weight`
    scaled to unit norm, so that training cannot avoid the penalty by making them longer.
    `conv_lasso` states the problem.

    Parameters
    ----------
    in_channels : int
        The number of channels of the input.
    out_channels : int
        The number of atoms.
    kernel_size : int or tuple of int
        The width of an atom.
    lambda1 : float, tensor or torch.nn.Parameter
        The weight of the l1 penalty: one value, or one per atom. A parameter is learned, and any
        other tensor becomes a buffer.
    lambda2 : float, default=0
        The weight of the ridge term. A value such as 0.1 makes both passes faster, and keeps the
        gradients bounded where shifted atoms are nearly dependent.
    pos : bool, default=False
        Whether the codes must be non-negative.
    boundary : {"inside", "free", "circular"}, default="inside"
        Whether atoms stay within the input, hang over its ends, or wrap around. With "circular",
        the output has the size of the input.
    tol : float, default=None
        The relative duality gap at which coding stops. By default it is 1e-12 in float64, and
        otherwise 1e-5.
    D : array or tensor of shape ``(*kernel_size, in_channels, out_channels)``, default=None
        The atoms to start from, in the layout of `spdict.train_conv`. By default they are random.
    device : torch.device or str, default=None
        The device of `weight`. By default, PyTorch's default device.
    dtype : torch.dtype, default=None
        The type of `weight`. By default, PyTorch's default type.

    Attributes
    ----------
    weight : torch.nn.Parameter of shape ``(out_channels, in_channels, *kernel_size)``
        The atoms, before they are scaled to unit norm.

    Examples
    --------
    >>> import torch, spdict.torch
    >>> spdict.torch.ConvLasso1d(3, 8, 5, 0.5, 0.1)(torch.ones(2, 3, 20)).shape
    torch.Size([2, 8, 16])
    """

    _axes = 1


class ConvLasso2d(_ConvLasso):
    """A layer that maps images to their convolutional lasso codes.

    As in ``torch.nn.Conv2d``, the input has shape ``(N, in_channels, H, W)`` and the output
    has `out_channels` channels, so layers can be stacked. N may be left out. The atoms are `weight`
    scaled to unit norm, so that training cannot avoid the penalty by making them longer.
    `conv_lasso` states the problem.

    Parameters
    ----------
    in_channels : int
        The number of channels of the input.
    out_channels : int
        The number of atoms.
    kernel_size : int or tuple of int
        The height and the width of an atom. One number gives a square.
    lambda1 : float, tensor or torch.nn.Parameter
        The weight of the l1 penalty: one value, or one per atom. A parameter is learned, and any
        other tensor becomes a buffer.
    lambda2 : float, default=0
        The weight of the ridge term. A value such as 0.1 makes both passes faster, and keeps the
        gradients bounded where shifted atoms are nearly dependent.
    pos : bool, default=False
        Whether the codes must be non-negative.
    boundary : {"inside", "free", "circular"}, default="inside"
        Whether atoms stay within the input, hang over its ends, or wrap around. With "circular",
        the output has the size of the input.
    tol : float, default=None
        The relative duality gap at which coding stops. By default it is 1e-12 in float64, and
        otherwise 1e-5.
    D : array or tensor of shape ``(*kernel_size, in_channels, out_channels)``, default=None
        The atoms to start from, in the layout of `spdict.train_conv`. By default they are random.
    device : torch.device or str, default=None
        The device of `weight`. By default, PyTorch's default device.
    dtype : torch.dtype, default=None
        The type of `weight`. By default, PyTorch's default type.

    Attributes
    ----------
    weight : torch.nn.Parameter of shape ``(out_channels, in_channels, *kernel_size)``
        The atoms, before they are scaled to unit norm.

    Examples
    --------
    >>> import torch, spdict.torch
    >>> spdict.torch.ConvLasso2d(3, 8, 5, 0.5, 0.1)(torch.ones(2, 3, 12, 10)).shape
    torch.Size([2, 8, 8, 6])
    """

    _axes = 2
