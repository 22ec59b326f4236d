"""The coders on a CUDA device: CuPy for arrays and products, numba-cuda for the kernels."""

from spdict._extras import needing

with needing("cuda13"):
    from spdict._gpu.coder import solve
    from spdict._gpu.gradient import lasso_grad

__all__ = ["lasso_grad", "solve"]
