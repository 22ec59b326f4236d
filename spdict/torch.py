"""A differentiable lasso for PyTorch, on the CPU or on a CUDA device."""

from __future__ import annotations

from typing import Any

import spdict
from spdict import _checks
from spdict._extras import needing

with needing("torch"):
    import torch

__all__ = ["Lasso", "lasso"]


def _array(tensor: torch.Tensor) -> Any:
    """What the flat functions take. Half precisions are computed in float32."""
    tensor = tensor.detach()
    if tensor.dtype in (torch.float16, torch.bfloat16):
        tensor = tensor.float()
    return tensor if tensor.is_cuda else tensor.numpy()


def _dense_copy(codes: Any) -> torch.Tensor:
    return codes.clone() if isinstance(codes, torch.Tensor) else torch.as_tensor(codes.toarray())


class _LassoFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, X: torch.Tensor, D: torch.Tensor, lambda1: torch.Tensor, lambda2: float, pos: bool
    ) -> torch.Tensor:
        options: dict[str, Any] = {"lambda2": lambda2, "numThreads": torch.get_num_threads()}
        needs_gradient = any(ctx.needs_input_grad)
        dense = X.is_cuda or not needs_gradient
        ctx.options = options
        ctx.codes = spdict.lasso(
            _array(X), _array(D), lambda1=_array(lambda1), pos=pos, dense=dense, **options
        )
        ctx.save_for_backward(X, D, lambda1)
        return _dense_copy(ctx.codes) if needs_gradient else torch.as_tensor(ctx.codes)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_A: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        X, D, lambda1 = ctx.saved_tensors
        gradients = spdict.lasso_grad(
            _array(X), _array(D), ctx.codes, _array(grad_A), **ctx.options
        )
        grad_X, grad_D = map(torch.as_tensor, gradients)
        grad_lambda1 = None
        if ctx.needs_input_grad[2]:  # scaling X and lambda1 together scales the codes
            each = ((grad_A * _dense_copy(ctx.codes)).sum(0) - (grad_X * X).sum(0)).to(
                lambda1.device
            )
            grad_lambda1 = (each.sum() if lambda1.numel() == 1 else each).reshape_as(lambda1)
            grad_lambda1 = grad_lambda1 / lambda1
        return grad_X, grad_D, grad_lambda1, None, None


def lasso(
    X: torch.Tensor,
    D: torch.Tensor,
    lambda1: float | torch.Tensor,
    lambda2: float = 0.0,
    pos: bool = False,
) -> torch.Tensor:
    """Minimise ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2`` for each column x of X.

    This is `spdict.lasso`, with exact first derivatives in X, D and `lambda1`.

    Parameters
    ----------
    X : (m, n) or (m,) tensor
        One signal a column.
    D : (m, p) tensor
        On the device of X.
    lambda1 : float, or tensor of one value or of one a signal
        It must be above 0 if it requires a gradient.
    lambda2 : float
        Above 0, it keeps the gradients bounded where atoms are nearly dependent.
    pos : bool
        Add the constraint ``a >= 0``.

    Returns
    -------
    A : dense (p, n) or (p,) tensor

    Examples
    --------
    >>> import torch, spdict.torch
    >>> x = torch.tensor([3.0, 0.2], requires_grad=True)
    >>> spdict.torch.lasso(x, torch.eye(2), 0.5).sum().backward()
    >>> x.grad
    tensor([1., 0.])
    """
    for name, value in (("X", X), ("D", D)):
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    _checks.require(X.device == D.device, f"X is on {X.device} but D is on {D.device}")
    _checks.require(not getattr(lambda2, "requires_grad", False), "lambda2 has no gradient")
    penalty = torch.as_tensor(lambda1, dtype=torch.float64)
    _checks.require(
        not penalty.requires_grad or bool((penalty > 0).all()),
        "lambda1 must be above 0 to have a gradient",
    )
    columns = X[:, None] if X.ndim == 1 else X
    codes: torch.Tensor = _LassoFunction.apply(columns, D, penalty, lambda2, pos)  # type: ignore[no-untyped-call]
    dtype = torch.promote_types(X.dtype, D.dtype)
    codes = codes.to(dtype) if dtype.is_floating_point else codes
    return codes[:, 0] if X.ndim == 1 else codes


class Lasso(torch.nn.Module):
    """Map each x to the a that minimises ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2``.

    As in ``torch.nn.Linear``, the input is ``(..., in_features)`` and the output
    ``(..., out_features)``. The atoms D are the columns of `weight` scaled to unit norm, so that
    training cannot escape the penalty by lengthening them.

    Parameters
    ----------
    in_features, out_features : int
        The length of a signal, and the number of atoms.
    lambda1, lambda2, pos
        As in `lasso`. A ``torch.nn.Parameter`` for `lambda1` is learned.
    D : (in_features, out_features) array or tensor
        Atoms to start from, such as those of `spdict.trainDL`. By default they are random.
    device, dtype
        Of `weight`.

    Examples
    --------
    >>> import torch, spdict.torch
    >>> network = torch.nn.Sequential(spdict.torch.Lasso(8, 16, 0.1), torch.nn.Linear(16, 2))
    >>> network(torch.ones(5, 8)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        lambda1: float | torch.Tensor,
        lambda2: float = 0.0,
        pos: bool = False,
        *,
        D: Any = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.lambda1, self.lambda2, self.pos = lambda1, lambda2, pos
        weight = torch.empty(out_features, in_features, device=device, dtype=dtype).T
        if D is None:
            weight.normal_(std=in_features**-0.5)
        else:
            start = torch.as_tensor(D).detach()
            _checks.require(start.shape == weight.shape, f"D must have shape {(*weight.shape,)}")
            weight.copy_(start)
        self.weight = torch.nn.Parameter(weight)

    @property
    def D(self) -> torch.Tensor:
        """The atoms, of unit norm."""
        return torch.nn.functional.normalize(self.weight, dim=0)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """The codes of the last dimension of x."""
        m, p = self.weight.shape
        _checks.require(x.shape[-1:] == (m,), f"the input must end in {m} features, not {x.shape}")
        codes = lasso(x.reshape(-1, m).T, self.D, self.lambda1, self.lambda2, self.pos)
        return codes.T.reshape(*x.shape[:-1], p)

    def extra_repr(self) -> str:
        m, p = self.weight.shape
        return f"{m}, {p}, lambda1={self.lambda1}, lambda2={self.lambda2}, pos={self.pos}"
