"""The public face of online dictionary learning."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from spdict._backend.threads import thread_count
from spdict._base import checks
from spdict._base.structs import as_mapping
from spdict._base.types import Array, MatrixLike, Seed
from spdict._coding.coders import Lasso, Omp
from spdict._learning import atoms as atom_tools
from spdict._learning import batches, identity, online, orientation
from spdict._learning.loop import Callback, Loop
from spdict._learning.online import Forgetting, OnlineLearner, Options
from spdict._learning.storage import FilePath, Progress
from spdict._proximal.penalties import Terms

BATCH_SIZE = 512
CONVERGING_RHO = 5.0


def _coder(mode: object, lambda1: object, lambda2: object, posAlpha: object) -> Lasso | Omp:
    number, limit = checks.integer("mode", mode, 0, 5), checks.number("lambda1", lambda1)
    if number <= 2:
        return Lasso.checked(1, limit, lambda2, number, posAlpha)
    checks.require(not checks.flag("posAlpha", posAlpha), "posAlpha needs mode 0, 1 or 2")
    checks.require(checks.number("lambda2", lambda2) <= 1e-9, "lambda2 needs mode 0, 1 or 2")
    checks.require(number != 3 or limit >= 1, "in mode 3, lambda1 counts atoms: give at least 1")
    L, eps, price = (limit if number == greedy_mode else None for greedy_mode in (3, 4, 5))
    return Omp.checked(1, L, eps, price, "forward")


def _constraint(modeD: object, gamma1: object, gamma2: object, posD: object) -> Terms:
    kind, positive = checks.integer("modeD", modeD, 0, 3), checks.flag("posD", posD)
    l1, tv = (
        checks.number("gamma1", gamma1, 0, 1 if kind == 3 else math.inf),
        checks.number("gamma2", gamma2),
    )
    return Terms(l1 * (kind > 0), tv * (kind == 2), 2 - 2 * l1 * (kind == 3), positive)


def _progress_of(
    model: Mapping[str, Any], given: Array | None, rows: int
) -> tuple[Progress, Array]:
    """A model from SPAMS has only A, B and iter, and so needs the atoms beside it."""
    model = as_mapping("model", model)
    checks.require({"A", "B", "iter"} <= model.keys(), "model must have the keys A, B and iter")
    checks.require(given is not None or "D" in model, "this model has no atoms: give D as well")
    atoms = checks.finite_atoms("D", model["D"], rows) if given is None else given
    arrays = {"D": atoms} | {
        name: np.asarray(model[name]) for name in online.STATE if name in model
    }
    for name, height in (("A", atoms.shape[1]), ("B", rows)):
        arrays.setdefault(f"recent_{name}", model[name])
        for key in arrays.keys() & {f"recent_{name}", f"earlier_{name}"}:
            shape = height, atoms.shape[1]
            arrays[key] = checks.shaped(f"model['{name}']", arrays[key], shape, "to match D")
            checks.finite(f"model['{name}']", arrays[key])
    history = {name: np.ravel(model[name]).tolist() for name in online.FIGURES if name in model}
    return Progress(arrays, {}, checks.integer("model['iter']", model["iter"]), history), atoms


def model_of(progress: Progress) -> dict[str, Any]:
    code_sums, data_sums = online.sums(progress.arrays)
    history = {name: np.array(values) for name, values in progress.history.items()}
    model = {"A": code_sums, "B": data_sums, "iter": np.int32(progress.iteration)}
    return model | progress.arrays | history


def trainDL(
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
) -> Any:
    """Minimise the mean of ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2`` over D and a.

    By default the atoms lie in the unit ball. Each iteration codes a minibatch, adds it to running
    sums, and updates the atoms one after another.

    Parameters
    ----------
    X : (m, n) array or sparse matrix, or an iterable of them
        One signal a column. A stream may come in batches of any sizes.
    return_model : bool
    model : dict
        From an earlier call, or from SPAMS (give `D` too). Training resumes for `iter` more
        minibatches or, without `iter`, until it has converged on this X.
    D : (m, K) array
        Atoms to start from, in place of `K` signals drawn at random.
    numThreads : int
    batchsize : int
        -1 means 512.
    K : int
        The number of atoms, if there is no `D`.
    lambda1 : float
        Required. See `mode`.
    lambda2 : float
    iter : int
        The number of minibatches. A negative value is a time in seconds. By default training
        runs until the objective on a fixed sample stops falling.
    t0 : float
        Damps the updates over the first 10,000 signals, relative to their mean energy.
    mode : int
        0, 1, 2: the modes of `lasso`. 3, 4, 5: `omp`, with `lambda1` as its L, eps or lambda1.
    posAlpha, posD : bool
        Make the codes, or the atoms, non-negative.
    expand : bool
        Has no effect, as in SPAMS.
    modeD, gamma1, gamma2
        What is at most 1 for each atom d. 0: ``|d|^2``; 1: ``|d|^2 + gamma1*|d|_1``;
        2: that plus ``gamma2*TV(d)``; 3: ``(1 - gamma1)*|d|^2 + gamma1*|d|_1``.
    whiten : bool
        Subtract from each signal its own mean.
    clean : bool
        Replace unused and duplicate atoms by signals.
    verbose : bool
        Show a progress bar on stderr.
    rho, modeParam
        The share of the sums that iteration t keeps. `modeParam` 0: the rule of Mairal et al.
        (2009); 1: ``(1 - 1/t)**rho``; 2: `rho`. Codes from before the last epoch are dropped.
        With `iter` left out, 0 stands for 1 with a `rho` of 5, which converges sooner.
    iter_updateD : int
        Sweeps over the atoms in an iteration: by default 1, or 5 with `batch`.
    batch : bool
        Use all the signals in each iteration, and keep nothing of earlier ones.
    stochastic_deprecated, log_deprecated, logName
        Not available: they raise if set. Use `callback` or `checkpoint` to keep snapshots.
    mask : (m, n) array of bool
        True where X is observed. `lambda1` is scaled as in `lassoMask` and `ompMask`.
    limit_outliers : bool, default=True
        Limit the weight of signals that lie over ten times as far out as nine tenths of the rest,
        so that a few wrong values cannot spoil the atoms.
    seed : int, Generator or None
    callback : callable
        Given a `State` after each iteration. Training stops if it returns True.
    checkpoint : path
        Progress is saved to this file. The same call goes on from there.

    Returns
    -------
    D : (m, K) array
    model : dict of arrays
        With `return_model`. "A" and "B" are the weighted sums of ``a @ a.T`` and ``x @ a.T``,
        "iter" counts the minibatches, and "objective" has the mean cost of each.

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
    checks.require(
        not checks.flag("stochastic_deprecated", stochastic_deprecated)
        and not checks.flag("log_deprecated", log_deprecated)
        and not logName,
        "stochastic_deprecated, log_deprecated and logName are not available",
    )
    full_batch = checks.flag("batch", batch)
    checks.require(not (full_batch and batches.is_stream(X)), "batch=True needs X as an array")
    size = checks.optional_count("batchsize", batchsize) or BATCH_SIZE
    size = checks.MOST_ROWS if full_batch else size
    source = (
        X
        if isinstance(X, batches.Remote)
        else batches.of_signals("X", X, size, mask, batches.Cycled)
    )
    rows, columns = source.parts[0].shape
    given = None if D is None else checks.finite_atoms("D", D, rows, "X", columns)
    earlier = None
    if model is not None:
        earlier, given = _progress_of(model, given, rows)
    if given is None:
        atom_count = atom_tools.required_count(checks.optional_count("K", K))
        if isinstance(source, batches.Stream):
            orientation.check_first_batch(source.first_item, atom_count)
        else:
            orientation.check_matrix(X, source.parts[0].shape, atom_count)
    else:
        atom_count = given.shape[1]
    forgetting = Forgetting(checks.integer("modeParam", modeParam, 0, 2))
    power = checks.number("rho", rho, 0, 1 if forgetting == Forgetting.CONSTANT else math.inf)
    named_rule: identity.Job = {"modeParam": int(forgetting), "rho": power, "iter": None}
    if iter is None and forgetting == Forgetting.MAIRAL_2009:
        forgetting, power = Forgetting.POWER, CONVERGING_RHO
        named_rule["iter"] = "left out"
    elif forgetting == Forgetting.MAIRAL_2009:
        named_rule["iter"] = "given"
    sweeps = checks.optional_count("iter_updateD", iter_updateD) or (5 if full_batch else 1)
    coder = _coder(mode, lambda1, lambda2, posAlpha)
    options = Options(
        coder,
        atom_count,
        checks.precision(source.parts[0], given),
        _constraint(modeD, gamma1, gamma2, posD),
        centre=checks.flag("whiten", whiten),
        clean=checks.flag("clean", clean),
        full_batch=full_batch,
        sweeps=sweeps,
        damping=checks.number("t0", t0),
        forgetting=forgetting,
        rho=power,
        until_converged=iter is None,
        limit_outliers=checks.flag("limit_outliers", limit_outliers),
    )
    end, seconds = None, math.inf
    if iter is not None and checks.number("iter", iter, -math.inf) < 0:
        seconds = -checks.number("iter", iter, -math.inf)
    elif iter is not None:
        end = checks.integer("iter", iter) + (earlier.iteration if earlier else 0)
    with_model = checks.flag("return_model", return_model)
    learner = OnlineLearner(
        source, options, checks.seed(seed), thread_count(numThreads), given, earlier
    )
    observed = None if mask is None else np.asarray(source.parts[1])
    job = {
        "X": batches.signals_in_job(source, observed),
        "mask": observed,
        "precision": options.dtype,
        "K": atom_count,
        "D": given,
        "model": earlier and {"arrays": earlier.arrays, "iter": earlier.iteration},
        "batchsize": source.size,
        "mode": checks.integer("mode", mode),
        "lambda1": checks.number("lambda1", lambda1),
        "lambda2": coder.lambda2 if isinstance(coder, Lasso) else 0.0,
        "posAlpha": isinstance(coder, Lasso) and coder.positive,
        "modeD": checks.integer("modeD", modeD),
        "gamma1": options.constraint.l1,
        "gamma2": options.constraint.tv,
        "posD": options.constraint.positive,
        "whiten": options.centre,
        "clean": options.clean,
        "batch": full_batch,
        "iter_updateD": sweeps,
        "t0": options.damping,
        "limit_outliers": options.limit_outliers,
        "seed": identity.of_seed(seed, learner.seed),
    }
    progress = loop.run(learner, end, seconds, job | named_rule)
    learner.tally.warn()
    if progress.iteration and not online.sums(progress.arrays)[0].any():
        warnings.warn(
            "every code is zero, so the atoms are only the start: check X and lambda1", stacklevel=2
        )
    atoms = progress.arrays["D"]
    return (atoms.copy(order="F"), model_of(progress)) if with_model else atoms
