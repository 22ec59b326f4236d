"""Vector primitives, BLAS, memory and the scheduler, which all the kernels use."""
