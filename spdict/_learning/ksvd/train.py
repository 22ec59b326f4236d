"""The public function of K-SVD, and the checks of its arguments."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.dictionary import SolverDictionary
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import cheapest_form, dense_columns
from spdict._base.constants.coding import Rule
from spdict._base.types import Array, CscMatrix, DType, MatrixLike, Seed, Signals
from spdict._coding.coders import Lasso, Omp
from spdict._learning import atoms as atom_tools
from spdict._learning import identity, orientation, outliers
from spdict._learning.batches import Purpose, Shuffled, generator
from spdict._learning.fit import Problem
from spdict._learning.ksvd.learner import Factorisation, KsvdLearner, Options
from spdict._learning.loop import Callback, Loop
from spdict._learning.storage import FilePath

MOST_ITERATIONS = 200  # this only ends a run that converges unusually slowly
TOLERANCE = 2e-3  # a smaller relative gain in five iterations is not worth its cost
REFERENCE_SIGNALS = 2048  # the typical size of a signal is estimated from this many
START_SIGNALS_PER_ATOM = 8  # enough to find distinct starting atoms among duplicate signals

History: TypeAlias = dict[str, list[float]]


class _Keywords(TypedDict, total=False):
    D: MatrixLike | None
    iter: int | None
    tol: float | None
    exact: bool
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


def _coder(
    count: int, name: str, L: object, eps: object, lambda1: object, rule: str | None
) -> Lasso | Omp:
    coder: Lasso | Omp
    if checks.choice("coder", name, ("omp", "lasso")) == "omp":
        coder = Omp.checked(count, L, eps, lambda1, "forward" if rule is None else rule)
    else:
        checks.require(eps is None and rule is None, "eps and rule need coder='omp'")
        coder = Lasso.checked(count, lambda1, 0.0, 2, False, L)
    checks.require(np.max(coder.max_atoms) >= 1, "L must be at least 1")
    return coder


def _atom_count(K: object, given: Array | None) -> int:
    count = checks.optional_count("K", K)
    if given is None:
        return atom_tools.required_count(count)
    return checks.integer("K", count or given.shape[1], given.shape[1], checks.MOST_ATOMS)


class Plan(NamedTuple):
    """The checked arguments of a run."""

    coder: Lasso | Omp
    options: Options
    given: Array | None
    atom_count: int
    dtype: DType
    iterations: int

    @classmethod
    def checked(
        cls,
        signals: Signals,
        K: object,
        limits: tuple[object, object, object],
        D: object,
        iter: object,
        tol: object,
        exact: object,
        coder: str,
        rule: str | None,
        fixed: object,
        split: object,
    ) -> Plan:
        m, n = signals.shape
        given = None if D is None else checks.finite_atoms("D", D, m, "X", n)
        dtype, atom_count = checks.precision(signals, given), _atom_count(K, given)
        usual_tolerance = TOLERANCE if iter is None else None
        chosen = _coder(n, coder, *limits, rule)
        options = Options(
            chosen,
            exact=checks.flag("exact", exact),
            fixed=checks.integer("fixed", fixed, 0, 1 if given is None else given.shape[1]),
            split=checks.flag("split", split),
            tolerance=usual_tolerance if tol is None else checks.number("tol", tol),
        )
        if given is None and options.fixed:
            given = np.ones((m, 1))
        iterations = MOST_ITERATIONS if iter is None else checks.integer("iter", iter)
        return cls(chosen, options, given, atom_count, dtype, iterations)

    def job(
        self, X: object, mask: Array | None, seed: object, limit_outliers: bool
    ) -> identity.Job:
        coder = self.coder
        is_classical = isinstance(coder, Omp) and coder.rule == Rule.CLASSICAL_OMP
        return {
            "X": X,
            "mask": mask,
            "precision": self.dtype,
            "K": self.atom_count,
            "D": self.given,
            "coder": "omp" if isinstance(coder, Omp) else "lasso",
            "rule": "classical" if is_classical else "forward",
            "L": coder.max_atoms,
            "eps": coder.max_error if isinstance(coder, Omp) else 0.0,
            "lambda1": coder.lambda1,
            "exact": self.options.exact,
            "fixed": self.options.fixed,
            "split": self.options.split,
            "limit_outliers": limit_outliers,
            "seed": seed,
        }

    def starting_atoms(self, sample: Signals, seed: int) -> Array:
        atom_tools.typical_norm(sample, checks.FLOAT64)  # refuses data that is out of range
        with SerialBlas():
            rng = generator(seed, Purpose.START)
            return atom_tools.starting_atoms(self.given, self.atom_count, sample, self.dtype, rng)


def _limited(
    problem: Problem, atom_count: int, threads: int, tally: outliers.Tally
) -> tuple[Problem, Array | None]:
    n = problem.signals.shape[1]
    signals, _, mask = problem.of_columns(slice(None, None, -(-n // REFERENCE_SIGNALS)))
    return outliers.Limiter.of(signals, mask, n / atom_count).apply(problem, threads, tally)


def _learner(plan: Plan, problem: Problem, seed: int, threads: int) -> KsvdLearner:
    signals, coder, mask = problem
    source = Shuffled(
        (signals,) if mask is None else (signals, mask), signals.shape[1], keeps_sparse=True
    )
    sample = source.sample(seed, START_SIGNALS_PER_ATOM * plan.atom_count)
    atoms = plan.starting_atoms(sample[0] if mask is None else atom_tools.completed(*sample), seed)
    options = replace(plan.options, coder=coder)
    return KsvdLearner(Factorisation(signals, atoms, mask), options, threads)


@overload
def ksvd(
    X: MatrixLike,
    K: int | None = None,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    *,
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
    return_history: Literal[True],
    **options: Unpack[_Keywords],
) -> tuple[Array, CscMatrix, History]: ...
@overload
def ksvd(
    X: MatrixLike,
    K: int | None = None,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    *,
    return_history: bool,
    **options: Unpack[_Keywords],
) -> tuple[Array, CscMatrix] | tuple[Array, CscMatrix, History]: ...
def ksvd(
    X: MatrixLike,
    K: int | None = None,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    *,
    D: MatrixLike | None = None,
    iter: int | None = None,
    tol: float | None = None,
    exact: bool = True,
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
    return_history: bool = False,
) -> tuple[Array, CscMatrix] | tuple[Array, CscMatrix, History]:
    """Minimise ``|X - DA|^2`` over unit-norm atoms D and sparse codes A, by K-SVD.

    Each iteration codes the signals, refits each atom together with its coefficients, tries to
    split an atom that stands for two, and replaces unused atoms by the worst-represented signals.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The training signals, one per column. X is copied unless it is a column-major array of
        floats.
    K : int, default=None
        The number of atoms. By default, it is the number of columns of `D`.
    L : int or array of shape (n,), default=None
        The largest number of atoms in a code. Give at least one of `L`, `eps` and `lambda1`. With
        ``coder="omp"``, each may be an array with one value per signal.
    eps : float or array of shape (n,), default=None
        The squared error at which a code is complete. This needs ``coder="omp"``.
    lambda1 : float or array of shape (n,), default=None
        The penalty per atom or, with ``coder="lasso"``, the weight of the l1 penalty.
    D : array or Dictionary of shape (m, at most K), default=None
        The atoms to start from, of any norm. Signals drawn at random supply any others. Resuming
        from a returned D gives the same result as one longer run.
    iter : int, default=None
        The number of iterations. By default, training runs until it has converged, but for at most
        200 iterations.
    tol : float, default=None
        Training stops when five iterations lower the objective by less than this fraction. By
        default, it is 0.002 if `iter` is None, and otherwise there is no such test.
    exact : bool, default=True
        Whether to refit each atom by the best rank-one approximation. False takes one alternating
        step towards it, which is faster.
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
    return_history : bool, default=False
        Whether to return the history too.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column.
    A : scipy.sparse.csc_matrix of shape (K, n)
        The codes. If `L` is the only limit, they are as the last iteration refitted them. Otherwise
        they are computed again for the final D, so that they meet `eps` or are optimal.
    history : dict of lists
        Returned only if `return_history` is True. For each iteration, it has the means over the
        signals of the "objective", the squared "error" and the number of "atoms".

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
    """
    loop = Loop.checked(verbose, callback, checkpoint)
    signals = checks.training_signals("X", X)
    signals = cheapest_form(signals) if mask is None else dense_columns(signals, slice(None))
    m, n = signals.shape
    observed = None if mask is None else np.asfortranarray(checks.mask("mask", mask, (m, n)))
    checks.finite("X", signals, observed)
    limits = L, eps, lambda1
    plan = Plan.checked(signals, K, limits, D, iter, tol, exact, coder, rule, fixed, split)
    if D is None:
        orientation.check_matrix(X, (m, n), plan.atom_count)
    with_history = checks.flag("return_history", return_history)
    is_limited = checks.flag("limit_outliers", limit_outliers)
    threads, seed_number = thread_count(numThreads), checks.seed(seed)
    signals = checks.column_major(signals, plan.dtype)
    seed_in_job = identity.of_seed(seed, seed_number)
    job = plan.job(identity.Observed(signals, observed), observed, seed_in_job, is_limited)
    scaled_coder = plan.coder if observed is None else plan.coder.under_mask(observed)
    problem, tally = Problem(signals, scaled_coder, observed), outliers.Tally()
    with SerialBlas():
        training, factors = (
            _limited(problem, plan.atom_count, threads, tally) if is_limited else (problem, None)
        )
        learner = _learner(plan, training, seed_number, threads)
        progress = loop.run(learner, plan.iterations, job=job)
        atoms, codes = learner.dictionary(progress), learner.final_codes(progress)
        if factors is not None:  # the extreme signals get the codes for their true size
            extreme = np.flatnonzero(factors < 1)
            true_codes = problem.of_columns(extreme).encode(SolverDictionary(atoms), threads)
            codes = codes.with_columns(extreme, true_codes)
    entries = signals if isinstance(signals, np.ndarray) else signals.data
    checks.require(
        len(codes.values) or not np.any(entries, where=True if observed is None else observed),
        "every code is zero, so nothing was learned: lower eps or lambda1",
    )
    tally.warn()
    return (atoms, codes.to_csc(), progress.history) if with_history else (atoms, codes.to_csc())
