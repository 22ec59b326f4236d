"""The coders, block by block."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import dask.array
import numpy as np

import spdict
from spdict._backend.dictionary import Dictionary
from spdict._base import checks
from spdict._base.types import MatrixLike
from spdict.distributed._blocks import whole_columns
from spdict.distributed._sparse import for_dask


def _code_block(block: Any, coder: Callable[..., Any], names: tuple[str, ...], *values: Any) -> Any:
    return for_dask(coder(block, **dict(zip(names, values, strict=True))))


def code(coder: Callable[..., Any], X: Any, D: Any, options: dict[str, Any]) -> Any:
    signals = whole_columns(X)
    # These are copies, because the caller may change D or an option before the codes are computed.
    # Each worker receives the Dictionary once, and prepares it once for all of its blocks.
    dictionary = Dictionary(D)
    atoms = checks.fitting_atoms("D", dictionary.atoms, signals.shape[0], "X", None)
    checks.require(not options.get("return_reg_path"), "return_reg_path needs a local array")
    options, limits = {"numThreads": 1} | copy.deepcopy(options), {}
    for name in ("lambda1", "eps", "L") if coder is spdict.omp else ("lambda1",):
        if np.size(options.get(name, 0)) != 1:
            values = checks.per_signal(name, options[name], signals.shape[1])
            limits[name] = dask.array.from_array(values, (signals.chunks[1],))
            options[name] = 0
    bound = functools.partial(coder, D=dictionary, **options)
    empty = coder(np.empty((atoms.shape[0], 0), signals.dtype), D=atoms, **options)
    token = dask.base.tokenize(signals, atoms, options, limits)
    return signals.map_blocks(
        _code_block,
        dask.delayed(bound, name=f"{coder.__name__}-coder-{token}", traverse=False),
        tuple(limits),
        *limits.values(),
        chunks=(atoms.shape[1:], signals.chunks[1]),
        meta=for_dask(empty[:0]),
        name=f"{coder.__name__}-{token}",
    )


def lasso(X: Any, D: MatrixLike, **options: Any) -> Any:
    """Minimise ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2`` for each column x of X.

    This applies `spdict.lasso` to each block of a Dask array.

    Parameters
    ----------
    X : dask array of shape (m, n)
        The signals, one per column.
    D : array or Dictionary of shape (m, p)
        The atoms, one per column.
    **options
        Any other keyword of `spdict.lasso`. `numThreads` applies to each block, and is 1 by
        default.

    Returns
    -------
    dask array of shape (p, n)
        The codes, computed lazily. Each block is a ``sparse.COO`` array, or a NumPy array with
        ``dense=True``.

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

    This applies `spdict.omp` to each block of a Dask array.

    Parameters
    ----------
    X : dask array of shape (m, n)
        The signals, one per column.
    D : array or Dictionary of shape (m, p)
        The atoms, one per column.
    L : int or array of shape (n,), default=None
        The largest number of atoms in a code. An array has one value per signal.
    **options
        Any other keyword of `spdict.omp`. `numThreads` applies to each block, and is 1 by default.

    Returns
    -------
    dask array of shape (p, n)
        The codes, computed lazily. Each block is a ``sparse.COO`` array, or a NumPy array with
        ``dense=True``.

    Examples
    --------
    >>> import dask.array as da, numpy as np, spdict.distributed
    >>> spdict.distributed.omp(da.ones((2, 6), chunks=3), np.eye(2), L=1).compute().nnz
    6
    """
    return code(spdict.omp, X, D, options | {"L": L})
