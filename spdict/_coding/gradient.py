"""Gradients through the solution of the lasso."""

from __future__ import annotations

from typing import overload

from spdict._backend import gradient, separable_gradient
from spdict._backend.kronecker import Kronecker
from spdict._backend.threads import thread_count
from spdict._backend.transfer import is_on_device
from spdict._base import checks
from spdict._base.types import Array, MatrixLike


@overload
def lasso_grad(
    X: MatrixLike, D: Kronecker, A: MatrixLike, grad_A: MatrixLike, *, lambda2: float = ...,
    numThreads: int = ...) -> tuple[Array, tuple[Array, ...]]: ...  # fmt: skip
@overload
def lasso_grad(X: MatrixLike, D: MatrixLike, A: MatrixLike, grad_A: MatrixLike, *,
    lambda2: float = ..., numThreads: int = ...) -> tuple[Array, Array]: ...  # fmt: skip
def lasso_grad(
    X: MatrixLike,
    D: MatrixLike,
    A: MatrixLike,
    grad_A: MatrixLike,
    *,
    lambda2: float = 0.0,
    numThreads: int = -1,
) -> tuple[Array, Array | tuple[Array, ...]]:
    """Compute the gradients of a loss in X and D, through the solution of the lasso.

    Let ``A = lasso(X, D, ...)`` in mode 2, with or without `pos`. Given the gradient of a loss in
    A, this function applies the chain rule: it returns the gradients of ``sum(grad_A * A)`` in X
    and D. They are exact wherever a small change of X or D leaves the support of the codes (the
    positions of their non-zero entries) unchanged.

    If any of the four matrices is a CuPy array or a CUDA tensor, the work is done on its GPU. The
    results stay there: they are tensors if X is a tensor, and CuPy arrays otherwise.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The signals that were given to `lasso`, one per column.
    D : array of shape (m, p), Dictionary or Kronecker
        The atoms that were given to `lasso`, one per column.
    A : sparse matrix or array of shape (p, n)
        The codes that `lasso` returned.
    grad_A : array or sparse matrix of shape (p, n)
        The gradient of the loss in the codes. Only its entries on the support of A matter.
    lambda2 : float, default=0
        The weight of the ridge penalty that was given to `lasso`.
    numThreads : int, default=-1
        The number of CPU threads, or -1 for all available cores. The result does not depend on it.

    Returns
    -------
    grad_X : array of shape (m, n)
        The gradient of the loss in the signals.
    grad_D : array of shape (m, p), or tuple of arrays
        The gradient of the loss in the atoms, summed over the signals. If D is a `Kronecker`, this
        is a tuple with the gradient in each of its factors, and no matrix may be on a GPU.

    References
    ----------
    Mairal, Bach and Ponce, "Task-driven dictionary learning", 2012.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> x, D = [3.0, 0.2], np.eye(2)
    >>> A = spdict.lasso(x, D, lambda1=0.5)
    >>> spdict.lasso_grad(x, D, A, [1.0, 1.0])[0].ravel()
    array([1., 0.])
    """
    ridge, threads = checks.number("lambda2", lambda2), thread_count(numThreads)
    matrices = X, D, A, grad_A
    is_on_gpu = any(map(is_on_device, matrices))
    if isinstance(D, Kronecker):
        checks.require(
            not is_on_gpu, "the gradient in a Kronecker needs X, A and grad_A on the CPU"
        )
        return separable_gradient.lasso_grad(X, D, A, grad_A, ridge, threads)
    if is_on_gpu:
        from spdict._backend import cuda

        return cuda.lasso_grad(matrices, ridge, threads)
    return gradient.lasso_grad(matrices, ridge, threads)
