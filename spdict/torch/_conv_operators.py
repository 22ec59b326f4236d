"""The convolutional lasso and its gradient as PyTorch operators, with their rules for autograd.

The tensors are on the CPU. The signals have the shape (N, C, *shape) and the atoms (K, C, *sides),
and both are float32 or both float64. See `_autograd` for why each rule is stated twice.
"""

# The annotations are not postponed here, because PyTorch 2.4 reads the schemas from them.
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from spdict._base import checks
from spdict._base.types import Array
from spdict._convolution import forms, operators
from spdict._convolution.gradient import backward
from spdict._convolution.solver import ConvLasso
from spdict._kernels.convolution.interface import Domain, Filters
from spdict.torch._autograd import one_by_one

# The gradient is only as accurate as the codes, whose error is far above their duality gap.
GRADIENT_TOLERANCE_PER_GAP = 100
LOOSEST_GRADIENT_TOLERANCE = 1e-3  # this gives the gradient to about one percent


def _channels_last(tensor: Tensor) -> Array:
    """NaN and infinity become zero here. The callers put NaN in the results that they affect."""
    array = checks.real_array("each tensor", tensor.movedim(1, -1).numpy(force=True))
    return np.asarray(np.nan_to_num(np.array(array, float, order="C"), False, 0, 0, 0))


def _channels_first(values: Array, like: Tensor) -> Tensor:
    result = torch.empty_like(like, memory_format=torch.contiguous_format)
    view = result.movedim(1, -1)
    view.copy_(torch.from_numpy(values).reshape(view.shape))
    return result


def _is_finite(tensor: Tensor) -> Tensor:
    """Return one value for each item of the batch."""
    return tensor.isfinite().flatten(1).all(1)


def _problem(X: Tensor, weight: Tensor, boundary: str) -> tuple[Array, Filters, Domain]:
    axes, atoms = weight.ndim - 2, _channels_last(weight)
    filters = Filters(atoms if axes == 2 else atoms[:, None], axes, forms.BOUNDARIES[boundary])
    form = forms.Form([(*X.shape[2:], X.shape[1], len(X))], axes, False)
    form.require_fit("the input", atoms.shape[1:], filters.boundary)
    return _channels_last(X).ravel(), filters, form.domain(X.shape[1])


def _empty_codes(X: Tensor, weight: Tensor, boundary: str) -> Tensor:
    growth = {"inside": -1, "free": 1, "circular": 0}[boundary]
    sides = (n + growth * (w - 1) for n, w in zip(X.shape[2:], weight.shape[2:], strict=True))
    return X.new_empty((X.shape[0], weight.shape[0], *sides))


@torch.library.custom_op("spdict::conv_lasso", mutates_args=())
def conv_lasso(
    X: Tensor, weight: Tensor, lambda1: Tensor, lambda2: float, pos: bool, boundary: str, tol: float
) -> Tensor:
    """Return the dense codes."""
    samples, filters, domain = _problem(X, weight, boundary)
    thresholds = lambda1.double().nan_to_num(1, 1, 1).numpy(force=True)
    lasso = ConvLasso.checked(thresholds, lambda2, pos, len(weight))
    solution = lasso.solve(samples, filters, domain, None, tol, None, torch.get_num_threads())
    solution.warn_unless_within(tol)
    A, found = _empty_codes(X, weight, boundary).zero_(), solution.codes
    positions, atoms = np.divmod(found.rows, len(weight))
    A.flatten(2).numpy()[operators.columns_of(found), atoms, positions] = found.values
    A[~(_is_finite(X) & weight.isfinite().all() & lambda1.isfinite().all())] = torch.nan
    return A


@conv_lasso.register_fake
def _(
    X: Tensor, weight: Tensor, lambda1: Tensor, lambda2: float, pos: bool, boundary: str, tol: float
) -> Tensor:
    return _empty_codes(X, weight, boundary)


@torch.library.custom_op("spdict::conv_lasso_grad", mutates_args=())
def conv_lasso_grad(
    X: Tensor, weight: Tensor, A: Tensor, grad_A: Tensor, lambda2: float, boundary: str, tol: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients in X, in the atoms, and in the `lambda1` of each atom."""
    samples, filters, domain = _problem(X, weight, boundary)
    maps, slopes = (_channels_last(t).reshape(len(A), A.shape[1:].numel()) for t in (A, grad_A))
    found = forms.sparse_maps("A", [maps.T])
    given = slopes[operators.columns_of(found), found.rows]
    tolerance = min(GRADIENT_TOLERANCE_PER_GAP * tol, LOOSEST_GRADIENT_TOLERANCE)
    threads, count = torch.get_num_threads(), len(weight)
    gradients = backward(samples, filters, domain, found, given, lambda2, tolerance, threads)
    if not (gradients.errors <= tolerance).all():
        advice = "the atoms of a code are nearly dependent. Use a positive lambda2"
        warnings.warn(f"the gradient is not accurate, because {advice}", RuntimeWarning, 2)
    each = -np.sign(found.values) * gradients.multipliers
    grad_lambda1 = X.new_tensor(np.bincount(found.rows % count, each, count))
    grad_X = _channels_first(gradients.samples, X)
    grad_weight = _channels_first(gradients.atoms, weight)
    # Like ReLU, a coefficient that is zero passes no gradient, not even NaN.
    is_bad = ~(_is_finite(A) & _is_finite(grad_A.where(A != 0, 0)))
    grad_X[is_bad] = grad_weight[is_bad.any()] = grad_lambda1[is_bad.any()] = torch.nan
    return grad_X, grad_weight, grad_lambda1


@conv_lasso_grad.register_fake
def _(X: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    return X.new_empty(X.shape), weight.new_empty(weight.shape), X.new_empty(weight.shape[0])


class _Codes(torch.autograd.Function):
    @staticmethod
    def forward(*inputs: Any) -> Any:
        return conv_lasso(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        X, weight, _, lambda2, _, boundary, tol = inputs
        ctx.options = lambda2, boundary, tol
        if any(ctx.needs_input_grad):  # A copy is saved, so that the next layer may work in place.
            ctx.save_for_backward(X, weight, output.clone())

    @staticmethod
    def backward(ctx: Any, grad_A: Tensor) -> tuple[Tensor | None, ...]:
        return *_gradients(*ctx.saved_tensors, grad_A, *ctx.options), *[None] * 4

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], *inputs: Any) -> Any:
        return one_by_one(lambda *one: (codes(*one),), info.batch_size, dims, inputs)[0], 0


class _Gradients(torch.autograd.Function):
    """Raises on second derivatives, which `once_differentiable` would silently drop."""

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return conv_lasso_grad(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        """Nothing is saved, but `torch.func` requires this method."""

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise NotImplementedError("spdict.torch.conv_lasso has no second derivatives")

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], *inputs: Any) -> Any:
        return one_by_one(_gradients, info.batch_size, dims, inputs), (0,) * 3


conv_lasso.register_autograd(_Codes.backward, setup_context=_Codes.setup_context)
conv_lasso_grad.register_autograd(_Gradients.backward)
_gradients: Callable[..., Any] = _Gradients.apply


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def codes(*inputs: Any) -> Any:
    """Call `conv_lasso`, whose `lambda1` must have one value per atom."""
    return _Codes.apply(*inputs)  # type: ignore[no-untyped-call]
