"""The coders, block by block."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dask.array
import numpy as np

import spdict
from spdict import _checks
from spdict._types import MatrixLike
from spdict.distributed._blocks import shared, whole_columns


def _code_block(
    block: Any, coder: Callable[..., Any], atoms: Any, options: dict[str, Any], *limits: Any
) -> Any:
    return coder(block, atoms, **options | dict(zip(limits[::2], limits[1::2], strict=True)))


def code(coder: Callable[..., Any], X: Any, D: Any, options: dict[str, Any]) -> Any:
    signals = whole_columns(X)
    atoms = _checks.finite_atoms("D", D, signals.shape[0])
    _checks.require(not options.get("return_reg_path"), "return_reg_path needs a local array")
    options, limits = {"numThreads": 1} | options, []
    for name in ("lambda1", "eps", "L") if coder is spdict.omp else ("lambda1",):
        if np.size(options.get(name, 0)) != 1:
            values = _checks.per_signal(name, options[name], signals.shape[1])
            limits += [name, dask.array.from_array(values, (signals.chunks[1],))]
            options[name] = 0
    empty = coder(np.empty((len(atoms), 0), signals.dtype), atoms, **options)
    return signals.map_blocks(
        _code_block,
        coder,
        shared(atoms),
        shared(options),
        *limits,
        chunks=(atoms.shape[1:], signals.chunks[1]),
        meta=empty[:0],
        token=coder.__name__,
    )


def lasso(X: Any, D: MatrixLike, **options: Any) -> Any:
    """Minimise ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2`` for each column x of X.

    Parameters
    ----------
    X : (m, n) dask array
    D : (m, p) array
    **options
        Those of `spdict.lasso`. `numThreads` is for each block, and 1 by default.

    Returns
    -------
    A : (p, n) dask array
        Lazy, with a ``scipy.sparse.csc_matrix`` a block, or an array with `dense`.

    Examples
    --------
    >>> import dask.array as da, numpy as np, spdict.distributed
    >>> A = spdict.distributed.lasso(da.ones((2, 6), chunks=3), np.eye(2), lambda1=0.25)
    >>> A.compute().sum()
    np.float64(9.0)
    """
    return code(spdict.lasso, X, D, options)


def omp(X: Any, D: MatrixLike, L: Any = None, **options: Any) -> Any:
    """Make ``|x - Da|^2`` small with few atoms, for each column x of X.

    This is `spdict.omp`, with its options, in the manner of `spdict.distributed.lasso`.

    Examples
    --------
    >>> import dask.array as da, numpy as np, spdict.distributed
    >>> spdict.distributed.omp(da.ones((2, 6), chunks=3), np.eye(2), L=1).compute().nnz
    6
    """
    return code(spdict.omp, X, D, options | {"L": L})
