"""The public function of online dictionary learning, and the checks of its arguments."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack, overload

from spdict._backend.threads import thread_count
from spdict._base import checks
from spdict._base.types import Array, MatrixLike, Seed
from spdict._coding.coders import Coder, Lasso, Omp
from spdict._coding.proximal import Proximal
from spdict._learning import atoms as atom_tools
from spdict._learning import batches, identity, orientation
from spdict._learning.loop import Callback, Loop
from spdict._learning.online.learner import Forgetting, OnlineLearner, Options
from spdict._learning.online.state import NO_MODEL, GivenModel, OnlineState, model_of
from spdict._learning.storage import FilePath
from spdict._proximal.penalties import Terms

BATCH_SIZE = 512  # the default of SPAMS
# An update of K atoms costs as much as coding about K / 2 signals. With more atoms than this, a
# minibatch has one signal per atom, so that the updates do not take most of the time.
MOST_ATOMS_FOR_USUAL_BATCH = 1024
CONVERGING_RHO = 5.0  # forgetting this fast converges sooner than the default rule of SPAMS
DEFAULT_LAMBDA2 = 1e-9  # as in SPAMS; it counts as zero in the greedy modes
FULL_BATCH_SWEEPS = 5  # a sweep costs little next to coding all the signals


class SharedOptions(TypedDict, total=False):
    """The keywords that trainDL, nnsc and nmf have in common."""

    model: Mapping[str, Any] | None
    numThreads: int
    batchsize: int
    K: int
    iter: float | None
    t0: float
    clean: bool
    rho: float
    modeParam: int
    batch: bool
    mask: MatrixLike | None
    limit_outliers: bool
    seed: Seed
    callback: Callback | None
    checkpoint: FilePath | None


class TrainOptions(SharedOptions, total=False):
    D: MatrixLike | None
    lambda1: float | None
    lambda2: float
    mode: int
    posAlpha: bool
    posD: bool
    expand: bool
    modeD: int
    whiten: bool
    verbose: bool
    gamma1: float
    gamma2: float
    iter_updateD: int | None
    stochastic_deprecated: bool
    log_deprecated: bool
    logName: str


def _coder(mode: object, lambda1: object, lambda2: object, posAlpha: object) -> Coder:
    if isinstance(mode, Proximal):  # from structTrainDL
        return mode
    number, limit = checks.integer("mode", mode, 0, 5), checks.number("lambda1", lambda1)
    if number <= 2:
        return Lasso.checked(1, limit, lambda2, number, posAlpha)
    checks.require(not checks.flag("posAlpha", posAlpha), "posAlpha needs mode 0, 1 or 2")
    checks.require(
        checks.number("lambda2", lambda2) <= DEFAULT_LAMBDA2, "lambda2 needs mode 0, 1 or 2"
    )
    checks.require(number != 3 or limit >= 1, "in mode 3, lambda1 counts atoms: give at least 1")
    L, eps, price = (limit if number == greedy_mode else None for greedy_mode in (3, 4, 5))
    return Omp.checked(1, L, eps, price, "forward")


def _constraint(modeD: object, gamma1: object, gamma2: object, posD: object) -> Terms:
    kind, positive = checks.integer("modeD", modeD, 0, 3), checks.flag("posD", posD)
    l1 = checks.number("gamma1", gamma1, 0, 1 if kind == 3 else math.inf)
    tv = checks.number("gamma2", gamma2)
    return Terms(l1 * (kind > 0), tv * (kind == 2), 2 - 2 * l1 * (kind == 3), positive)


def _source(X: Any, full_batch: bool, mask: object) -> batches.Source:
    checks.require(not (full_batch and batches.is_stream(X)), "batch=True needs X as an array")
    if isinstance(X, batches.Source):
        return X
    return batches.of_signals("X", X, BATCH_SIZE, mask, batches.Cycled, keeps_sparse=True)


def _default_batch_size(usual: int, atom_count: int, loop: Loop) -> int:
    """A run that is resumed keeps the size with which it began."""
    match loop.saved_job():
        case {"batchsize": int(size)}:
            return size
        case str():  # in format 1, the default does not depend on K
            return usual
    return usual if atom_count <= MOST_ATOMS_FOR_USUAL_BATCH else max(atom_count, usual)


def _refuse_deprecated(stochastic: object, log: object, logName: object) -> None:
    checks.require(
        not (
            checks.flag("stochastic_deprecated", stochastic)
            or checks.flag("log_deprecated", log)
            or logName
        ),
        "stochastic_deprecated, log_deprecated and logName are not available",
    )


def _forgetting(
    modeParam: object, rho: object, iter: object
) -> tuple[Forgetting, float, identity.Job]:
    """Return the rule, its parameter, and the entries of the job that decide them."""
    rule = Forgetting(checks.integer("modeParam", modeParam, 0, 2))
    value = checks.number("rho", rho, 0, 1 if rule == Forgetting.CONSTANT else math.inf)
    job = {"modeParam": int(rule), "rho": value}
    if rule != Forgetting.MAIRAL_2009:
        return rule, value, job | {"iter": None}
    if iter is None:
        return Forgetting.POWER, CONVERGING_RHO, job | {"iter": "left out"}
    return rule, value, job | {"iter": "given"}


def _limits(iter: object, done: int) -> tuple[int | None, float]:
    """Return the last iteration and the time budget in seconds."""
    if iter is None:
        return None, math.inf
    value = checks.number("iter", iter, -math.inf)
    return (None, -value) if value < 0 else (checks.integer("iter", iter) + done, math.inf)


def _job(
    learner: OnlineLearner, mode: object, lambda1: object, modeD: object, seed: Seed
) -> identity.Job:
    source, options, coder = learner.batches, learner.options, learner.options.coder
    mask = source.parts[1] if len(source.parts) > 1 else None
    earlier = learner.model.progress
    return {
        "X": batches.signals_in_job(source, mask),
        "mask": mask,
        "precision": options.dtype,
        "K": options.atom_count,
        "D": learner.given_atoms,
        "model": {"arrays": earlier.arrays, "iter": earlier.iteration} if earlier.arrays else None,
        "batchsize": source.size,
        "mode": coder.job() if isinstance(coder, Proximal) else checks.integer("mode", mode),
        "lambda1": checks.number("lambda1", lambda1),
        "lambda2": coder.lambda2 if isinstance(coder, Lasso) else 0.0,
        "posAlpha": isinstance(coder, Lasso) and coder.positive,
        "modeD": checks.integer("modeD", modeD),
        "gamma1": options.constraint.l1,
        "gamma2": options.constraint.tv,
        "posD": options.constraint.positive,
        "whiten": options.centre,
        "clean": options.clean,
        "batch": options.full_batch,
        "iter_updateD": options.sweeps,
        "t0": options.damping,
        "limit_outliers": options.limit_outliers,
        "seed": identity.of_seed(seed, learner.seed),
    }


@overload
def trainDL(
    X: MatrixLike | Iterable[MatrixLike],
    return_model: Literal[False] = False,
    *others: Any,
    **options: Unpack[TrainOptions],
) -> Array: ...
@overload
def trainDL(
    X: MatrixLike | Iterable[MatrixLike],
    return_model: Literal[True],
    *others: Any,
    **options: Unpack[TrainOptions],
) -> tuple[Array, dict[str, Any]]: ...
@overload
def trainDL(
    X: MatrixLike | Iterable[MatrixLike],
    return_model: bool,
    *others: Any,
    **options: Unpack[TrainOptions],
) -> Array | tuple[Array, dict[str, Any]]: ...
def trainDL(  # type: ignore[misc]  # `others` stands for the later positional parameters
    X: MatrixLike | Iterable[MatrixLike],
    return_model: bool = False,
    model: Mapping[str, Any] | None = None,
    D: MatrixLike | None = None,
    numThreads: int = -1,
    batchsize: int = -1,
    K: int = -1,
    lambda1: float | None = None,
    lambda2: float = 1e-9,
    iter: float | None = None,
    t0: float = 1e-5,
    mode: int = 2,
    posAlpha: bool = False,
    posD: bool = False,
    expand: bool = False,
    modeD: int = 0,
    whiten: bool = False,
    clean: bool = True,
    verbose: bool = True,
    gamma1: float = 0.0,
    gamma2: float = 0.0,
    rho: float = 1.0,
    iter_updateD: int | None = None,
    stochastic_deprecated: bool = False,
    modeParam: int = 0,
    batch: bool = False,
    log_deprecated: bool = False,
    logName: str = "",
    *,
    mask: MatrixLike | None = None,
    limit_outliers: bool = True,
    seed: Seed = 0,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
) -> Array | tuple[Array, dict[str, Any]]:
    """Minimise the mean of ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2`` over D and a.

    This is online dictionary learning. Each iteration codes a minibatch, adds it to running sums,
    and updates the atoms one after another. By default, each atom has a norm of at most 1.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n), or an iterable of them
        The training signals, one per column. The batches of an iterable may have any sizes.
    return_model : bool, default=False
        Whether to return the model too, from which training can be resumed.
    model : dict, default=None
        A model from an earlier call of `trainDL`, or from SPAMS (then give `D` too). Training
        resumes for `iter` more minibatches or, without `iter`, until it has converged on this X.
    D : array or Dictionary of shape (m, K), default=None
        The atoms to start from. By default, `K` signals are drawn at random.
    numThreads : int, default=-1
        The number of threads. -1 uses all the available cores. The result does not depend on it.
    batchsize : int, default=-1
        The number of signals in a minibatch. -1 means 512 for up to 1,024 atoms, and otherwise one
        signal per atom.
    K : int, default=-1
        The number of atoms. It is required unless starting atoms or a model are given.
    lambda1 : float, default=None
        The weight of the l1 penalty, or the limit that `mode` selects. It is required.
    lambda2 : float, default=1e-9
        The weight of the squared l2 penalty on the codes, in modes 0, 1 and 2.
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
    posAlpha : bool, default=False
        Whether the codes must be non-negative. This needs mode 0, 1 or 2.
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
    verbose : bool, default=True
        Whether to show a progress bar on stderr.
    gamma1 : float, default=0.0
        The weight of the l1 norm in the constraint on the atoms, if `modeD` is 1, 2 or 3.
    gamma2 : float, default=0.0
        The weight of the total variation in the constraint on the atoms, if `modeD` is 2.
    rho : float, default=1.0
        The parameter of the forgetting rule, if `modeParam` is 1 or 2.
    iter_updateD : int, default=None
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
    mask : bool array of shape (m, n), default=None
        True where X is observed. Only those entries count, and the penalty or error bound of each
        signal is scaled by its observed fraction, as in `lassoMask` and `ompMask`.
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
    D : array of shape (m, K)
        The learned atoms, one per column.
    model : dict of arrays
        Returned only if `return_model` is True. "A" and "B" are the weighted sums of ``a @ a.T``
        and ``x @ a.T``, "iter" counts the minibatches, and "objective" has the mean objective of
        each minibatch.

    References
    ----------
    Mairal, Bach, Ponce and Sapiro, "Online learning for matrix factorization and sparse coding",
    2010.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> X = np.random.default_rng(0).standard_normal((8, 1000))
    >>> spdict.trainDL(X, K=12, lambda1=0.5, iter=20, verbose=False).shape
    (8, 12)
    """
    loop = Loop.checked(verbose, callback, checkpoint)
    checks.require(
        not isinstance(D, int), "D must be a matrix: give the number of atoms by keyword, as K="
    )
    checks.flag("expand", expand)
    _refuse_deprecated(stochastic_deprecated, log_deprecated, logName)
    full_batch = checks.flag("batch", batch)
    source = _source(X, full_batch, mask)
    rows, columns = source.parts[0].shape
    given = None if D is None else checks.finite_atoms("D", D, rows, "X", columns)
    earlier = NO_MODEL if model is None else GivenModel.checked(model, given, rows)
    if (given := given if model is None else earlier.atoms) is not None:
        atom_count = given.shape[1]
    else:
        atom_count = atom_tools.required_count(checks.optional_count("K", K))
        if isinstance(source, batches.Stream):
            orientation.check_first_batch(source.first_item, atom_count)
        else:
            orientation.check_matrix(X, (rows, columns), atom_count)
    size = checks.optional_count("batchsize", batchsize)
    if full_batch:
        size = checks.MOST_ROWS
    source.resize(size or _default_batch_size(source.size, atom_count, loop))
    forgetting, power, rule_in_job = _forgetting(modeParam, rho, iter)
    sweeps = checks.optional_count("iter_updateD", iter_updateD)
    options = Options(
        _coder(mode, lambda1, lambda2, posAlpha),
        atom_count,
        checks.precision(source.parts[0], given),
        _constraint(modeD, gamma1, gamma2, posD),
        centre=checks.flag("whiten", whiten),
        clean=checks.flag("clean", clean),
        full_batch=full_batch,
        sweeps=sweeps or (FULL_BATCH_SWEEPS if full_batch else 1),
        damping=checks.number("t0", t0),
        forgetting=forgetting,
        rho=power,
        until_converged=iter is None,
        limit_outliers=checks.flag("limit_outliers", limit_outliers),
    )
    end, seconds = _limits(iter, earlier.progress.iteration)
    with_model, threads = checks.flag("return_model", return_model), thread_count(numThreads)
    learner = OnlineLearner(source, options, checks.seed(seed), threads, given, earlier)
    job = _job(learner, mode, lambda1, modeD, seed) | rule_in_job
    progress = loop.run(learner, end, seconds, job)
    learner.tally.warn()
    state = OnlineState.of(progress.arrays)
    if progress.iteration and not state.has_codes():
        warnings.warn(
            "every code is zero, so the atoms are only the start: check X and lambda1", stacklevel=2
        )
    return (state.atoms.copy(order="F"), model_of(progress)) if with_model else state.atoms
