"""SPAMS's special cases of trainDL."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Unpack, overload

from spdict._base import checks
from spdict._base.types import Array, CscMatrix, MatrixLike, Seed
from spdict._coding.lasso import lasso, lassoMask
from spdict._learning.atoms import required_count
from spdict._learning.loop import Callback
from spdict._learning.online.train_dl import SharedOptions, trainDL
from spdict._learning.storage import FilePath


class _NnscOptions(SharedOptions, total=False):
    lambda1: float | None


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

    SPAMS keeps all the codes in memory in this variant, to save time. Here that is not needed, so
    this is `trainDL` with ``lambda2=0`` and without a progress bar.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The training signals, one per column.
    D : array or Dictionary of shape (m, K), default=None
        The atoms to start from. By default, `K` signals are drawn at random.
    numThreads : int, default=-1
        The number of threads. -1 uses all the available cores. The result does not depend on it.
    batchsize : int, default=-1
        The number of signals in a minibatch. -1 means 512 for up to 1,024 atoms, and otherwise one
        signal per atom.
    K : int, default=-1
        The number of atoms. It is required unless `D` is given.
    lambda1 : float, default=None
        The weight of the l1 penalty, or the limit that `mode` selects. It is required.
    iter : int or float, default=None
        The number of minibatches. A negative value is a time in seconds. By default, training runs
        until the objective on a fixed sample stops falling.
    t0 : float, default=1e-5
        The damping of the updates during the first 10,000 signals, relative to the mean squared
        norm of a signal.
    mode : {0, 1, 2, 3, 4, 5}, default=2
        The coding problem. Modes 0, 1 and 2 use `lasso`, and `lambda1` is a bound on the l1 norm, a
        bound on the squared error, or the weight of the l1 penalty. Modes 3, 4 and 5 use `omp`, and
        `lambda1` is the largest number of atoms, a bound on the squared error, or the penalty per
        atom.
    posD : bool, default=False
        Whether the atoms must be non-negative.
    expand : bool, default=False
        Has no effect, as in SPAMS.
    modeD : {0, 1, 2, 3}, default=0
        The function of each atom d that must be at most 1. For 0 it is ``|d|^2``, for 1 it is
        ``|d|^2 + gamma1*|d|_1``, for 2 it is ``|d|^2 + gamma1*|d|_1 + gamma2*TV(d)``, and for 3 it
        is ``(1 - gamma1)*|d|^2 + gamma1*|d|_1``.
    whiten : bool, default=False
        Whether to subtract from each signal its own mean.
    clean : bool, default=True
        Whether to replace unused and duplicate atoms by signals.
    gamma1 : float, default=0.0
        The weight of the l1 norm in the constraint on the atoms, if `modeD` is 1, 2 or 3.
    gamma2 : float, default=0.0
        The weight of the total variation in the constraint on the atoms, if `modeD` is 2.
    rho : float, default=1.0
        The parameter of the forgetting rule, if `modeParam` is 1 or 2.
    iter_updateD : int, default=1
        The number of sweeps over the atoms in each iteration. None means 1, or 5 with `batch`.
    stochastic_deprecated : bool, default=False
        This option of SPAMS is not available. True raises an error.
    modeParam : {0, 1, 2}, default=0
        The forgetting rule, which sets the fraction of the running sums that iteration t keeps. 0
        is the rule of Mairal et al. (2009), 1 keeps ``(1 - 1/t)**rho``, and 2 keeps `rho`. Codes
        from before the last epoch are always dropped. If `iter` is None, rule 0 is replaced by rule
        1 with ``rho=5``, which converges sooner.
    batch : bool, default=False
        Whether each iteration uses all the signals, and keeps nothing from earlier iterations.
    log_deprecated : bool, default=False
        This option of SPAMS is not available. True raises an error. Use a callback or a checkpoint
        of `trainDL` to keep intermediate dictionaries.
    logName : str, default=""
        This option of SPAMS is not available. Any other value raises an error.
    limit_outliers : bool, default=True
        Whether to limit the weight of extreme signals, so that a few wrong values cannot spoil the
        atoms. A signal is extreme if it is over ten times as far from the median signal as 90% of
        the signals are.
    seed : int, numpy.random.Generator or None, default=0
        The source of all random choices. None gives a different result in each call.

    Returns
    -------
    array of shape (m, K)
        The learned atoms, one per column.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> X = np.random.default_rng(0).standard_normal((8, 100))
    >>> spdict.trainDL_Memory(X, K=12, lambda1=0.5, iter=5).shape
    (8, 12)
    """
    return trainDL(**locals(), lambda2=0.0, verbose=False)  # type: ignore[no-any-return]


@overload
def nnsc(
    X: MatrixLike,
    return_lasso: Literal[False] = False,
    *others: Any,
    **options: Unpack[_NnscOptions],
) -> Array: ...
@overload
def nnsc(
    X: MatrixLike, return_lasso: Literal[True], *others: Any, **options: Unpack[_NnscOptions]
) -> tuple[Array, CscMatrix]: ...
@overload
def nnsc(
    X: MatrixLike, return_lasso: bool, *others: Any, **options: Unpack[_NnscOptions]
) -> Array | tuple[Array, CscMatrix]: ...
def nnsc(  # type: ignore[misc]  # `others` stands for the later positional parameters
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
) -> Array | tuple[Array, CscMatrix]:
    """Minimise ``0.5*|X - UV|^2 + lambda1*|V|_1`` over non-negative U and V.

    This is non-negative sparse coding, by the method of `trainDL`. Each column of U has a norm of
    at most 1.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The training signals, one per column.
    return_lasso : bool, default=False
        Whether to return the codes V too.
    model : dict, default=None
        A model from `trainDL` that holds its atoms. Training resumes from it.
    lambda1 : float, default=None
        The weight of the l1 penalty on V. It is required.
    numThreads : int, default=-1
        The number of threads. -1 uses all the available cores. The result does not depend on it.
    batchsize : int, default=-1
        The number of signals in a minibatch. -1 means 512 for up to 1,024 atoms, and otherwise one
        signal per atom.
    K : int, default=-1
        The number of columns of U. It is required unless `model` is given.
    iter : int or float, default=None
        The number of minibatches. A negative value is a time in seconds. By default, training runs
        until the objective on a fixed sample stops falling.
    t0 : float, default=1e-5
        The damping of the updates during the first 10,000 signals, relative to the mean squared
        norm of a signal.
    clean : bool, default=True
        Whether to replace unused and duplicate atoms by signals.
    rho : float, default=1.0
        The parameter of the forgetting rule, if `modeParam` is 1 or 2.
    modeParam : {0, 1, 2}, default=0
        The forgetting rule, which sets the fraction of the running sums that iteration t keeps. 0
        is the rule of Mairal et al. (2009), 1 keeps ``(1 - 1/t)**rho``, and 2 keeps `rho`. Codes
        from before the last epoch are always dropped. If `iter` is None, rule 0 is replaced by rule
        1 with ``rho=5``, which converges sooner.
    batch : bool, default=False
        Whether each iteration uses all the signals, and keeps nothing from earlier iterations.
    mask : bool array of shape (m, n), default=None
        True where X is observed. Only those entries count, and ``U @ V`` estimates the others.
    limit_outliers : bool, default=True
        Whether to limit the weight of extreme signals, so that a few wrong values cannot spoil the
        atoms. A signal is extreme if it is over ten times as far from the median signal as 90% of
        the signals are.
    seed : int, numpy.random.Generator or None, default=0
        The source of all random choices. None gives a different result in each call.
    callback : callable, default=None
        A function that is called with a `State` after each iteration. Training stops if it returns
        True.
    checkpoint : str or path, default=None
        A file to which progress is saved. If it exists, the same call resumes from it.

    Returns
    -------
    U : array of shape (m, K)
        The non-negative atoms.
    V : scipy.sparse.csc_matrix of shape (K, n)
        The non-negative codes, which are optimal for U. Returned only if `return_lasso` is True.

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
    U: Array = trainDL(**options, lambda2=0.0, posAlpha=True, posD=True, verbose=False)
    if not with_codes:
        return U
    coding: dict[str, Any] = {"lambda1": lambda1, "pos": True, "numThreads": numThreads}
    return U, lasso(X, U, **coding) if mask is None else lassoMask(X, U, mask, **coding)


@overload
def nmf(
    X: MatrixLike,
    return_lasso: Literal[False] = False,
    *others: Any,
    **options: Unpack[SharedOptions],
) -> Array: ...
@overload
def nmf(
    X: MatrixLike, return_lasso: Literal[True], *others: Any, **options: Unpack[SharedOptions]
) -> tuple[Array, CscMatrix]: ...
@overload
def nmf(
    X: MatrixLike, return_lasso: bool, *others: Any, **options: Unpack[SharedOptions]
) -> Array | tuple[Array, CscMatrix]: ...
def nmf(  # type: ignore[misc]  # `others` stands for the later positional parameters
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
) -> Array | tuple[Array, CscMatrix]:
    """Minimise ``|X - UV|^2`` over non-negative U and V: `nnsc` without its penalty.

    This is non-negative matrix factorisation, by the method of `trainDL`. Each column of U has a
    norm of at most 1.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The training signals, one per column.
    return_lasso : bool, default=False
        Whether to return the codes V too.
    model : dict, default=None
        A model from `trainDL` that holds its atoms. Training resumes from it.
    numThreads : int, default=-1
        The number of threads. -1 uses all the available cores. The result does not depend on it.
    batchsize : int, default=-1
        The number of signals in a minibatch. -1 means 512 for up to 1,024 atoms, and otherwise one
        signal per atom.
    K : int, default=-1
        The number of columns of U. It is required unless `model` is given.
    iter : int or float, default=None
        The number of minibatches. A negative value is a time in seconds. By default, training runs
        until the objective on a fixed sample stops falling.
    t0 : float, default=1e-5
        The damping of the updates during the first 10,000 signals, relative to the mean squared
        norm of a signal.
    clean : bool, default=True
        Whether to replace unused and duplicate atoms by signals.
    rho : float, default=1.0
        The parameter of the forgetting rule, if `modeParam` is 1 or 2.
    modeParam : {0, 1, 2}, default=0
        The forgetting rule, which sets the fraction of the running sums that iteration t keeps. 0
        is the rule of Mairal et al. (2009), 1 keeps ``(1 - 1/t)**rho``, and 2 keeps `rho`. Codes
        from before the last epoch are always dropped. If `iter` is None, rule 0 is replaced by rule
        1 with ``rho=5``, which converges sooner.
    batch : bool, default=False
        Whether each iteration uses all the signals, and keeps nothing from earlier iterations.
    mask : bool array of shape (m, n), default=None
        True where X is observed. Only those entries count, and ``U @ V`` estimates the others.
    limit_outliers : bool, default=True
        Whether to limit the weight of extreme signals, so that a few wrong values cannot spoil the
        atoms. A signal is extreme if it is over ten times as far from the median signal as 90% of
        the signals are.
    seed : int, numpy.random.Generator or None, default=0
        The source of all random choices. None gives a different result in each call.
    callback : callable, default=None
        A function that is called with a `State` after each iteration. Training stops if it returns
        True.
    checkpoint : str or path, default=None
        A file to which progress is saved. If it exists, the same call resumes from it.

    Returns
    -------
    U : array of shape (m, K)
        The non-negative atoms.
    V : scipy.sparse.csc_matrix of shape (K, n)
        The non-negative codes, which are optimal for U. Returned only if `return_lasso` is True.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> U, V = spdict.nmf(np.outer([1, 2], [1, 2, 3]), return_lasso=True, K=1)
    >>> (U @ V).round(6)
    array([[1., 2., 3.],
           [2., 4., 6.]])
    """
    return nnsc(**locals(), lambda1=0.0)  # type: ignore[no-any-return]
