"""Coding and learning on Dask arrays, whose blocks of columns stay on the workers."""

from spdict._base.extras import needing

with needing("dask"):
    from spdict.distributed._coding import lasso, omp
    from spdict.distributed._ksvd import ksvd
    from spdict.distributed._online import trainDL

__all__ = ["ksvd", "lasso", "omp", "trainDL"]
