"""`spdict.lasso` and `spdict.lasso_grad` as PyTorch operators, which compilers treat as opaque.

X and D are both float32 or both float64, on the CPU or a CUDA device. The codes and the gradient in
X are column-major, and the gradient in D is row-major, so that a layer's results are contiguous.
"""

# The annotations are not postponed here, because PyTorch 2.4 reads the schemas from them.
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

import spdict
from spdict._backend.reuse import prepared
from spdict._base import checks


def _array(tensor: Tensor) -> Any:
    """Return the tensor in a form that `spdict.lasso` accepts, without a copy."""
    return tensor.detach().resolve_neg() if tensor.is_cuda else tensor.numpy(force=True)


def _tensor(matrix: Any, like: Tensor) -> Tensor:
    """Return a column-major tensor. It is detached, so that the next layer may work in place."""
    dense = matrix.toarray() if sparse.issparse(matrix) else matrix  # type: ignore[attr-defined]
    return torch.as_tensor(dense, device=like.device).T.contiguous().T.detach()


def _column_major(like: Tensor, rows: int, columns: int) -> Tensor:
    return like.new_empty_strided((rows, columns), (1, rows))


def _no_parts(X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return empty tensors in place of the three parts of a CSC matrix."""
    return X.new_empty(0), X.new_empty(0), X.new_empty(0)


@torch.library.custom_op("spdict::lasso", mutates_args=())
def lasso(
    X: Tensor,
    D: Tensor,
    lambda1: Tensor,
    lambda2: float,
    pos: bool,
    with_parts: bool,
    cache_key: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the dense codes, and then the values, rows and column starts of their CSC form.

    These three parts spare the backward pass a copy and a search of the dense codes. They are
    empty unless `with_parts` is set, which needs X on the CPU, and all the input is finite.

    With `cache_key`, which needs D on the CPU, the prepared dictionary is kept for later calls with
    the same key and equal atoms. Only the identity of the key matters. It is a tensor so that
    compiled and exported programs can pass it.
    """

    def solve(X: Tensor, atoms: Any, lambda1: Tensor, dense: bool) -> Any:
        return spdict.lasso(
            _array(X),
            atoms,
            lambda1=lambda1.cpu().double().numpy(force=True),
            lambda2=lambda2,
            pos=pos,
            numThreads=torch.get_num_threads(),
            dense=dense,
        )

    try:
        atoms = _array(D)
        if cache_key is not None:
            atoms = prepared(cache_key, atoms, atoms.dtype)
        codes = solve(X, atoms, lambda1, dense=not with_parts)
    except ValueError:
        # NaN and infinity must propagate. `spdict.lasso` looks for them, so finite input needs
        # no second search. An error with any other cause is raised again by this call.
        finite = X.nan_to_num(0, 0, 0), _array(D.nan_to_num(0, 0, 0)), lambda1.nan_to_num(0, 0, 0)
        A = _tensor(solve(*finite, dense=True), X)
        good = X.isfinite().all(0) & D.isfinite().all() & lambda1.isfinite().ravel().to(X.device)
        return A.masked_fill_(~good, torch.nan), *_no_parts(X)
    if not with_parts:
        return _tensor(codes, X), *_no_parts(X)
    values, rows, starts = map(torch.from_numpy, (codes.data, codes.indices, codes.indptr))
    return _tensor(codes, X), values, rows, starts


@lasso.register_fake
def _(X: Tensor, D: Tensor, *options: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A traced graph does without the CSC parts, because their sizes depend on the data."""
    return _column_major(X, D.shape[1], X.shape[1]), *_no_parts(X)


def _csc(A: Tensor) -> Any:
    """Convert dense codes to CSC. A search of flat booleans is much faster than SciPy's way."""
    p, n = A.shape
    entries = A.numpy(force=True).ravel(order="F")
    places = (entries != 0).nonzero()[0]
    starts = places.searchsorted(p * np.arange(n + 1))
    return sparse.csc_array((entries[places], places % p, starts), shape=(p, n))


@torch.library.custom_op("spdict::lasso_grad", mutates_args=())
def lasso_grad(
    X: Tensor,
    D: Tensor,
    lambda1: Tensor | None,
    A: Tensor,
    rows: Tensor | None,
    starts: Tensor | None,
    grad_A: Tensor,
    lambda2: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients in X, D and `lambda1`. The last is empty if `lambda1` is None.

    A is the dense codes or, with `rows` and `starts`, the values of their CSC form.
    """

    def differentiate(X: Tensor, D: Tensor, codes: Any, grad_A: Tensor) -> tuple[Tensor, Tensor]:
        threads = torch.get_num_threads()
        grad_X, grad_D = spdict.lasso_grad(
            _array(X), _array(D), codes, _array(grad_A), lambda2=lambda2, numThreads=threads
        )
        return _tensor(grad_X, X), _tensor(grad_D, X).contiguous()

    if rows is None or starts is None:
        codes = _array(A) if A.is_cuda else _csc(A)
    else:
        p, n = grad_A.shape
        codes = sparse.csc_array((_array(A), _array(rows), _array(starts)), shape=(p, n))
    try:
        grad_X, grad_D = differentiate(X, D, codes, grad_A)
    except ValueError:
        # As in `lasso`. Like ReLU, a coefficient that is zero passes no gradient, not even NaN.
        A = _tensor(codes, X)
        grad_A = grad_A.where(A != 0, 0)
        good = A.isfinite().all(0) & grad_A.isfinite().all(0)
        grad_X, grad_D = differentiate(
            X.where(good, 0), D.nan_to_num(0, 0, 0), _array(A.where(good, 0)), grad_A.where(good, 0)
        )
        grad_X.masked_fill_(~good, torch.nan)
        grad_D.masked_fill_(~good.all(), torch.nan)
    if lambda1 is None:
        return grad_X, grad_D, X.new_empty(0)

    # Scaling x and lambda1 together scales the code: a = (da/dx) x + (da/dlambda1) lambda1.
    checks.require(not (lambda1 <= 0).any(), "lambda1 must be above 0 to have a gradient")
    each = ((grad_A * _tensor(codes, X)).sum(0) - (grad_X * X).sum(0)).to(lambda1.device)
    total = each.sum_to_size(lambda1.numel()) / lambda1.ravel()
    return grad_X, grad_D, total.to(lambda1.dtype).reshape(lambda1.shape)


@lasso_grad.register_fake
def _(X: Tensor, D: Tensor, lambda1: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    grad_lambda1 = X.new_empty(0) if lambda1 is None else lambda1.new_empty(lambda1.shape)
    return _column_major(X, *X.shape), D.new_empty(D.shape), grad_lambda1
