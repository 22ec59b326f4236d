"""SPAMS's special cases of trainDL."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spdict._base import checks
from spdict._base.types import Array, MatrixLike, Seed
from spdict._coding.lasso import lasso, lassoMask
from spdict._learning.atoms import required_count
from spdict._learning.loop import Callback
from spdict._learning.storage import FilePath
from spdict._learning.train_dl import trainDL


def trainDL_Memory(
    X: MatrixLike,
    D: MatrixLike | None = None,
    numThreads: int = -1,
    batchsize: int = -1,
    K: int = -1,
    lambda1: float | None = None,
    iter: float | None = None,
    t0: float = 1e-5,
    mode: int = 2,
    posD: bool = False,
    expand: bool = False,
    modeD: int = 0,
    whiten: bool = False,
    clean: bool = True,
    gamma1: float = 0.0,
    gamma2: float = 0.0,
    rho: float = 1.0,
    iter_updateD: int = 1,
    stochastic_deprecated: bool = False,
    modeParam: int = 0,
    batch: bool = False,
    log_deprecated: bool = False,
    logName: str = "",
    *,
    limit_outliers: bool = True,
    seed: Seed = 0,
) -> Array:
    """Solve the problem of `trainDL`, with its options and by its method.

    SPAMS keeps all the codes in memory here, to save time. There is no need to.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> X = np.random.default_rng(0).standard_normal((8, 100))
    >>> spdict.trainDL_Memory(X, K=12, lambda1=0.5, iter=5).shape
    (8, 12)
    """
    return trainDL(**locals(), lambda2=0.0, verbose=False)  # type: ignore[no-any-return]


def nnsc(
    X: MatrixLike,
    return_lasso: bool = False,
    model: Mapping[str, Any] | None = None,
    lambda1: float | None = None,
    numThreads: int = -1,
    batchsize: int = -1,
    K: int = -1,
    iter: float | None = None,
    t0: float = 1e-5,
    clean: bool = True,
    rho: float = 1.0,
    modeParam: int = 0,
    batch: bool = False,
    *,
    mask: MatrixLike | None = None,
    limit_outliers: bool = True,
    seed: Seed = 0,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
) -> Any:
    """Minimise ``0.5*|X - UV|^2 + lambda1*|V|_1`` over non-negative U and V.

    The columns of U lie in the unit ball. The options are those of `trainDL`. With `mask`, only
    the observed entries of X count, and ``U @ V`` estimates the hidden ones.

    Returns
    -------
    U : (m, K) array
    V : (K, n) scipy.sparse.csc_matrix
        With `return_lasso`.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> U, V = spdict.nnsc(np.diag([2.0, 3.0]), return_lasso=True, K=2, lambda1=0.5)
    >>> (U @ V).round(6)
    array([[1.5, 0. ],
           [0. , 2.5]])
    """
    options = dict(locals())
    del options["return_lasso"]
    if model is None:
        required_count(checks.optional_count("K", K))
    with_codes = checks.flag("return_lasso", return_lasso)
    U = trainDL(**options, lambda2=0.0, posAlpha=True, posD=True, verbose=False)
    if not with_codes:
        return U
    coding: dict[str, Any] = {"lambda1": lambda1, "pos": True, "numThreads": numThreads}
    return U, lasso(X, U, **coding) if mask is None else lassoMask(X, U, mask, **coding)


def nmf(
    X: MatrixLike,
    return_lasso: bool = False,
    model: Mapping[str, Any] | None = None,
    numThreads: int = -1,
    batchsize: int = -1,
    K: int = -1,
    iter: float | None = None,
    t0: float = 1e-5,
    clean: bool = True,
    rho: float = 1.0,
    modeParam: int = 0,
    batch: bool = False,
    *,
    mask: MatrixLike | None = None,
    limit_outliers: bool = True,
    seed: Seed = 0,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
) -> Any:
    """Minimise ``|X - UV|^2`` over non-negative U and V: `nnsc` without its penalty.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> U, V = spdict.nmf(np.outer([1, 2], [1, 2, 3]), return_lasso=True, K=1)
    >>> (U @ V).round(6)
    array([[1., 2., 3.],
           [2., 4., 6.]])
    """
    return nnsc(**locals(), lambda1=0.0)
