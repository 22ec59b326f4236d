"""The coders on a CUDA device: CuPy for arrays and products, numba-cuda for the kernels."""

from spdict._base.extras import needing

with needing("cuda13"):
    from spdict._backend.cuda.coder import solve
    from spdict._backend.cuda.gradient import lasso_grad

__all__ = ["lasso_grad", "solve"]
