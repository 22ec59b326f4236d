"""The public function of K-SVD, and the checks of its arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.codes import Codes
from spdict._backend.dictionary import SolverDictionary
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import cheapest_form, is_sparse, observed_entries
from spdict._base.types import Array, CscMatrix, MatrixLike, Seed
from spdict._learning import batches, identity, orientation, outliers
from spdict._learning.batches import Batches, sampled_columns, signals_in_job
from spdict._learning.fit import Problem
from spdict._learning.ksvd.learner import Factorisation, KsvdLearner, require_codes
from spdict._learning.ksvd.minibatch import MinibatchLearner, minibatch_size
from spdict._learning.ksvd.plan import Plan
from spdict._learning.loop import Callback, Loop
from spdict._learning.preparation import Preparation
from spdict._learning.storage import FilePath

START_SIGNALS_PER_ATOM = 8  # enough to find distinct starting atoms among duplicate signals

History: TypeAlias = dict[str, list[float]]


class _Keywords(TypedDict, total=False):
    D: MatrixLike | None
    iter: int | None
    tol: float | None
    exact: bool | None
    batchsize: int | None
    coder: Literal["omp", "lasso"]
    rule: Literal["forward", "classical"] | None
    mask: MatrixLike | None
    fixed: int
    split: bool
    limit_outliers: bool
    seed: Seed
    numThreads: int
    verbose: bool
    callback: Callback | None
    checkpoint: FilePath | None


class _Run(NamedTuple):
    """The checked arguments that do not concern the problem."""

    loop: Loop
    seed: int
    seed_in_job: object
    threads: int
    limit_outliers: bool
    tally: outliers.Tally


def _learner(problem: Problem, plan: Plan, run: _Run) -> KsvdLearner:
    signals, coder, mask = problem
    sample = sampled_columns(run.seed, signals.shape[1], START_SIGNALS_PER_ATOM * plan.atom_count)
    atoms = plan.start(problem, run.seed, run.threads, sample)
    options = replace(plan.options, coder=coder)
    return KsvdLearner(Factorisation(signals, atoms, mask), options, run.threads)


def _on_all_signals(parts: Sequence[Any], plan: Plan, run: _Run) -> tuple[Array, Codes, History]:
    """Run K-SVD with one update per pass. `parts` holds the signals and perhaps their mask."""
    signals = cheapest_form(parts[0])
    mask = checks.column_major(cheapest_form(parts[1]), parts[1].dtype) if parts[1:] else None
    is_narrow = isinstance(signals, np.ndarray) and signals.itemsize < plan.dtype.itemsize
    signals = checks.column_major(signals, signals.dtype if is_narrow else plan.dtype)
    job = plan.job(identity.Observed(signals, mask), mask, run.seed_in_job, run.limit_outliers)
    if is_sparse(mask):
        signals, mask = observed_entries(signals, mask, plan.dtype)
    problem = Problem(signals, plan.coder if mask is None else plan.coder.under_mask(mask), mask)
    training, factors = problem, None
    if run.limit_outliers:
        training, factors = outliers.limited(problem, plan.atom_count, run.threads, run.tally)
    learner = _learner(training, plan, run)
    progress = run.loop.run(learner, plan.iterations, job=job)
    atoms, codes = learner.dictionary(progress), learner.final_codes(progress)
    if factors is not None:  # the extreme signals get the codes for their true size
        extreme = np.flatnonzero(factors < 1)
        true_codes = problem.of_columns(extreme).encode(SolverDictionary(atoms), run.threads)
        codes = codes.with_columns(extreme, true_codes)
    if not len(codes.values):
        require_codes(0, problem.evaluate(atoms, codes, run.threads).errors.sum())
    return atoms, codes, progress.history


def _on_minibatches(source: Batches, plan: Plan, run: _Run) -> tuple[Array, History]:
    mask = source.parts[1] if len(source.parts) > 1 else None
    job = plan.job(signals_in_job(source, mask), mask, run.seed_in_job, run.limit_outliers)
    learner = MinibatchLearner(source, plan, run.limit_outliers, run.seed, run.threads, run.tally)
    progress = learner.train(run.loop, job)
    return learner.dictionary(progress), progress.history


def _codes(parts: Sequence[Any], plan: Plan, atoms: Array, threads: int) -> Codes:
    prepare, dictionary = Preparation(plan.coder, plan.dtype), SolverDictionary(atoms)
    return Codes.side_by_side(
        [prepare(block, threads).encode(dictionary, threads) for block in prepare.blocks(parts)]
    )


@overload
def ksvd(
    X: MatrixLike,
    K: int | None = None,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    *,
    compute_codes: Literal[True] = True,
    return_history: Literal[False] = False,
    **options: Unpack[_Keywords],
) -> tuple[Array, CscMatrix]: ...
@overload
def ksvd(
    X: MatrixLike,
    K: int | None = None,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    *,
    compute_codes: Literal[True] = True,
    return_history: Literal[True],
    **options: Unpack[_Keywords],
) -> tuple[Array, CscMatrix, History]: ...
@overload
def ksvd(  # type: ignore[overload-overlap]
    X: MatrixLike,
    K: int | None = None,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    *,
    compute_codes: Literal[True] = True,
    return_history: bool,
    **options: Unpack[_Keywords],
) -> tuple[Array, CscMatrix] | tuple[Array, CscMatrix, History]: ...
@overload
def ksvd(
    X: MatrixLike | Iterable[MatrixLike],
    K: int | None = None,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    *,
    compute_codes: bool = True,
    return_history: Literal[False] = False,
    **options: Unpack[_Keywords],
) -> tuple[Array, CscMatrix | None]: ...
@overload
def ksvd(
    X: MatrixLike | Iterable[MatrixLike],
    K: int | None = None,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    *,
    compute_codes: bool = True,
    return_history: Literal[True],
    **options: Unpack[_Keywords],
) -> tuple[Array, CscMatrix | None, History]: ...
@overload
def ksvd(
    X: MatrixLike | Iterable[MatrixLike],
    K: int | None = None,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    *,
    compute_codes: bool = True,
    return_history: bool,
    **options: Unpack[_Keywords],
) -> tuple[Array, CscMatrix | None] | tuple[Array, CscMatrix | None, History]: ...
def ksvd(
    X: MatrixLike | Iterable[MatrixLike],
    K: int | None = None,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    *,
    D: MatrixLike | None = None,
    iter: int | None = None,
    tol: float | None = None,
    exact: bool | None = None,
    batchsize: int | None = None,
    coder: Literal["omp", "lasso"] = "omp",
    rule: Literal["forward", "classical"] | None = None,
    mask: MatrixLike | None = None,
    fixed: int = 0,
    split: bool = True,
    limit_outliers: bool = True,
    seed: Seed = 0,
    numThreads: int = -1,
    verbose: bool = False,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
    compute_codes: bool = True,
    return_history: bool = False,
) -> tuple[Array, CscMatrix | None] | tuple[Array, CscMatrix | None, History]:
    """Minimise ``|X - DA|^2`` over unit-norm atoms D and sparse codes A, by K-SVD.

    Each iteration codes the signals, refits each atom together with its coefficients, tries to
    split an atom that stands for two, and replaces unused atoms by the worst-represented signals.

    With `batchsize` or a stream, each iteration uses one minibatch, which is far faster for large
    data sets and dictionaries. The codes of `omp` then start with two atoms, and grow as training
    proceeds, unless `D` gives all the atoms.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n), or an iterable of them
        The training signals, one per column. The batches of an iterable (a stream) may have any
        sizes. Without minibatches, X is copied once, unless it is column-major.
    K : int, default=None
        The number of atoms. By default, it is the number of columns of `D`.
    L : int or array of shape (n,), default=None
        The largest number of atoms in a code. Give at least one of `L`, `eps` and `lambda1`. With
        ``coder="omp"`` and no minibatches, each may be an array with one value per signal.
    eps : float or array of shape (n,), default=None
        The squared error at which a code is complete. This needs ``coder="omp"``.
    lambda1 : float or array of shape (n,), default=None
        The penalty per atom or, with ``coder="lasso"``, the weight of the l1 penalty.
    D : array or Dictionary of shape (m, at most K), default=None
        The atoms to start from, of any norm. Signals drawn at random supply any others. Without
        minibatches, resuming from a returned D gives the same result as one longer run.
    iter : int, default=None
        The number of iterations, which are passes over X or minibatches. By default, training runs
        until it has converged, but for at most 200 passes or rounds (see `tol`). It also ends when
        an iterator runs out.
    tol : float, default=None
        Training stops when five iterations lower the objective by less than this fraction. By
        default, it is 0.002 if `iter` is None, and otherwise there is no such test. With
        minibatches, the test compares five rounds, on a fixed sample. A round has 32 signals per
        atom, and at least 8 minibatches.
    exact : bool, default=None
        Whether to refit each atom by the best rank-one approximation. False takes one alternating
        step towards it, which is faster. None means True for passes, and False for minibatches.
    batchsize : int, default=None
        The number of signals in a minibatch. -1 means one per atom, and at least 1,024. None means
        the same for a stream, but for a matrix it means that each iteration uses all the signals.
    coder : {"omp", "lasso"}, default="omp"
        The method that computes the codes.
    rule : {"forward", "classical"}, default=None
        How `omp` chooses its next atom: by the largest decrease of the error, or by the largest
        correlation with the residual. None means "forward".
    mask : bool array of shape (m, n), default=None
        True where X is observed. Only those entries count, and the penalty or error bound of each
        signal is scaled by its observed fraction, as in `lassoMask` and `ompMask`.
    fixed : int, default=0
        The number of leading atoms of `D` that are never changed. Without `D`, the value 1 fixes a
        constant atom.
    split : bool, default=True
        Whether to try to split the atom with the most structured residual in two, in place of the
        least useful or most nearly duplicate atom. A split is kept only if it lowers the objective.
    limit_outliers : bool, default=True
        Whether to limit the weight of extreme signals, so that a few wrong values cannot spoil the
        atoms. A signal is extreme if it is over ten times as far from the median signal as 90% of
        the signals are. Such signals still get their codes.
    seed : int, numpy.random.Generator or None, default=0
        The source of all random choices. None gives a different result in each call.
    numThreads : int, default=-1
        The number of threads. -1 uses all the available cores. The result does not depend on it.
    verbose : bool, default=False
        Whether to show a progress bar on stderr.
    callback : callable, default=None
        A function that is called with a `State` after each iteration. Training stops if it returns
        True.
    checkpoint : str or path, default=None
        A file to which progress is saved. If it exists, the same call resumes from it.
    compute_codes : bool, default=True
        Whether to return the codes of X. With minibatches, they take one more pass over X.
    return_history : bool, default=False
        Whether to return the history too.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column.
    A : scipy.sparse.csc_matrix of shape (K, n), or None
        The codes. If `L` is the only limit and there are no minibatches, they are as the last
        iteration refitted them. Otherwise they are computed again for the final D, so that they
        meet `eps` or are optimal. A is None for a stream, and if `compute_codes` is False.
    history : dict of lists
        Returned only if `return_history` is True. For each iteration, it has the means over the
        signals of the "objective", the squared "error" and the number of "atoms". With minibatches,
        "probe_objective" has the value that the test of convergence found in each round.

    References
    ----------
    Aharon, Elad and Bruckstein, "K-SVD: an algorithm for designing overcomplete dictionaries for
    sparse representation", 2006.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> X = np.random.default_rng(0).standard_normal((8, 200))
    >>> D, A = spdict.ksvd(X, K=12, L=2, iter=5)
    >>> D.shape, A.shape, A.nnz
    ((8, 12), (12, 200), 400)
    >>> stream = (X[:, first : first + 50] for first in range(0, 200, 50))
    >>> D, _ = spdict.ksvd(stream, K=12, L=2, batchsize=100)
    """
    loop = Loop.checked(verbose, callback, checkpoint)
    source = batches.of_signals("X", X, 1, mask, batches.Cycled, keeps_sparse=True)
    is_stream = isinstance(source, batches.Stream)
    by_minibatch = is_stream or batchsize is not None
    limits = L, eps, lambda1
    plan = Plan.checked(
        source.parts[0], K, limits, D, iter, tol, exact, coder, rule, fixed, split, by_minibatch
    )
    if D is None and isinstance(source, batches.Stream):
        orientation.check_first_batch(source.first_item, plan.atom_count)
    elif D is None:
        orientation.check_matrix(X, source.parts[0].shape, plan.atom_count)
    with_history = checks.flag("return_history", return_history)
    with_codes = checks.flag("compute_codes", compute_codes) and not is_stream
    is_limited, seed_number = checks.flag("limit_outliers", limit_outliers), checks.seed(seed)
    seed_in_job, threads = identity.of_seed(seed, seed_number), thread_count(numThreads)
    run = _Run(loop, seed_number, seed_in_job, threads, is_limited, outliers.Tally())
    codes: Codes | None
    with SerialBlas():
        if by_minibatch:
            source.resize(minibatch_size("batchsize", batchsize, plan.atom_count))
            atoms, history = _on_minibatches(source, plan, run)
            codes = _codes(source.parts, plan, atoms, threads) if with_codes else None
        else:
            atoms, codes, history = _on_all_signals(source.parts, plan, run)
    run.tally.warn()
    A = codes.to_csc() if codes is not None and with_codes else None
    return (atoms, A, history) if with_history else (atoms, A)
