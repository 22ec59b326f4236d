"""How the operators are differentiated and batched.

`torch.func` accepts only a `torch.autograd.Function`, whereas an exported program holds the bare
operators. So each derivative is written as a Function, and also registered with its operator.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from spdict.torch import _operators


def one_by_one(
    function: Callable[..., Any], size: int, dims: tuple[int | None, ...], inputs: tuple[Any, ...]
) -> tuple[Tensor, ...]:
    """Do the work of `vmap` in a loop. The batch is the first dimension of each result."""
    pairs = list(zip(inputs, dims, strict=True))
    results = (
        function(*(value if dim is None else value.select(dim, i) for value, dim in pairs))
        for i in range(size)
    )
    return tuple(map(torch.stack, zip(*results, strict=True)))


def _batch_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


class _Codes(torch.autograd.Function):
    @staticmethod
    def forward(*inputs: Any) -> Any:
        return _operators.lasso(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        X, D, lambda1, ctx.lambda2 = inputs[:4]
        A, values, rows, starts = output
        ctx.mark_non_differentiable(values, rows, starts)
        if any(ctx.needs_input_grad):
            # A itself is not saved, so that the next layer may change it in place.
            codes = (values, rows, starts) if starts.numel() else (A.clone(), None, None)
            ctx.save_for_backward(X, D, lambda1 if ctx.needs_input_grad[2] else None, *codes)

    @staticmethod
    def backward(ctx: Any, grad_A: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
        grad_X, grad_D, grad_lambda1 = _gradients(*ctx.saved_tensors, grad_A, ctx.lambda2)
        return grad_X, grad_D, grad_lambda1 if ctx.needs_input_grad[2] else None, *[None] * 4

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], *inputs: Any) -> Any:
        X, D, lambda1, lambda2, pos, _, cache_key = inputs
        size = info.batch_size
        if dims[1] is not None:
            inputs = X, D, lambda1, lambda2, pos, False, None
            return one_by_one(codes, size, dims, inputs), (0,) * 4
        # With one dictionary, all the signals of the batch are coded in one call.
        X = _batch_first(X, dims[0], size)
        n = X.shape[2]
        lambda1 = _batch_first(lambda1, dims[2], size)[..., None].flatten(1).expand(size, n)
        A, *parts = codes(
            X.mT.flatten(0, 1).T, D, lambda1.flatten(), lambda2, pos, False, cache_key
        )
        return (A.unflatten(1, (size, n)), *parts), (1, None, None, None)


class _Gradients(torch.autograd.Function):
    """Raises on second derivatives, which `once_differentiable` would silently drop."""

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return _operators.lasso_grad(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        """Nothing is saved, but `torch.func` requires this method."""

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise NotImplementedError("spdict.torch.lasso has no second derivatives")

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], *inputs: Any) -> Any:
        """Loop over the batch, because one call would add up the gradients in D."""
        return one_by_one(_gradients, info.batch_size, dims, inputs), (0,) * 3


_operators.lasso.register_autograd(_Codes.backward, setup_context=_Codes.setup_context)
_operators.lasso_grad.register_autograd(_Gradients.backward)
_gradients: Callable[..., Any] = _Gradients.apply


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def codes(*inputs: Any) -> Any:
    """Call `_operators.lasso`. Dynamo must not trace into this, or it loses the rule for `vmap`."""
    return _Codes.apply(*inputs)  # type: ignore[no-untyped-call]
