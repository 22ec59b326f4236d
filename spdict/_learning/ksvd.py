"""The public face of K-SVD."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.constants.coding import Rule
from spdict._base.types import Array, DType, MatrixLike, Seed, Signals
from spdict._coding.coders import Lasso, Omp
from spdict._learning import atoms as atom_tools
from spdict._learning import identity, orientation, outliers
from spdict._learning.batches import Purpose, Shuffled, generator
from spdict._learning.loop import Callback, Loop
from spdict._learning.rank_one import Factorisation, KsvdLearner, Options
from spdict._learning.storage import FilePath

MOST_ITERATIONS = 200
TOLERANCE = 2e-3
REFERENCE_SIGNALS = 2048  # from which the typical size of a signal is estimated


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
        return {
            "X": X,
            "mask": mask,
            "precision": self.dtype,
            "K": self.atom_count,
            "D": self.given,
            "coder": "omp" if isinstance(coder, Omp) else "lasso",
            "rule": "classical"
            if isinstance(coder, Omp) and coder.rule == Rule.CLASSICAL_OMP
            else "forward",
            "L": coder.max_atoms,
            "eps": coder.max_error if isinstance(coder, Omp) else 0.0,
            "lambda1": coder.lambda1,
            "exact": self.options.exact,
            "fixed": self.options.fixed,
            "split": self.options.split,
            "limit_outliers": limit_outliers,
            "seed": seed,
        }

    def starting_atoms(self, sample: Array, seed: int) -> Array:
        atom_tools.typical_norm(sample, checks.FLOAT64)
        with SerialBlas():
            rng = generator(seed, Purpose.START)
            return atom_tools.starting_atoms(self.given, self.atom_count, sample, self.dtype, rng)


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
    coder: str = "omp",
    rule: str | None = None,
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
) -> Any:
    """Minimise ``|X - DA|^2`` over unit-norm atoms D and sparse codes A, by K-SVD.

    Each iteration codes the signals, refits each atom along with its coefficients, tries to split
    an atom that covers two, and puts the worst-represented signals in place of unused atoms.

    Parameters
    ----------
    X : (m, n) array
        One signal a column. It is copied unless it is column-major floats.
    K : int
        The number of atoms. By default, that of D.
    L, eps, lambda1 : number, or one a signal
        What makes a code sparse, as in `omp`. With ``coder="lasso"``, `lambda1` weighs the l1 norm.
    D : (m, at most K) array
        Atoms to start from, of any norm. Signals drawn at random make up the rest. Training on
        from a returned D gives what one longer run would have given.
    iter : int
        The number of iterations. By default, until converged, and at most 200.
    tol : float
        Stop when five iterations lower the objective by less than this share of it.
        By default 0.002 if `iter` is left out, and otherwise no such stop.
    exact : bool
        Refit by the best rank-one approximation, or else by one alternating step towards it.
    coder : {"omp", "lasso"}
    rule : {"forward", "classical"}
        As in `omp`.
    mask : (m, n) array of bool
        True where X is observed. `eps` and the lasso's `lambda1` are scaled as in `ompMask` and
        `lassoMask`.
    fixed : int
        So many leading atoms of D are never changed. Without D, 1 fixes a constant atom.
    split : bool
        Try to split the atom with the most structured residual, in place of the least useful or
        most nearly duplicate atom. The move is kept only if it lowers the objective.
    limit_outliers : bool, default=True
        Limit the weight of signals that lie over ten times as far out as nine tenths of the rest,
        so that a few wrong values cannot spoil the atoms. Such signals still get their codes.
    seed : int, Generator or None
    numThreads : int
    verbose : bool
        Show a progress bar on stderr.
    callback : callable
        Given a `State` after each iteration. Training stops if it returns True.
    checkpoint : path
        Progress is saved to this file. The same call goes on from there.
    return_history : bool

    Returns
    -------
    D : (m, K) array
    A : (K, n) scipy.sparse.csc_matrix
        With `L` alone, the codes as last refitted. Otherwise those of the coder for the final D,
        so that they meet `eps`, or are optimal.
    history : dict of lists
        With `return_history`. For each iteration, the mean over the signals of the "objective",
        the squared "error" and the number of "atoms".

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
    signals = dense_columns(checks.training_signals("X", X), slice(None))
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
    job = plan.job(
        identity.Observed(signals, observed),
        observed,
        identity.of_seed(seed, seed_number),
        is_limited,
    )

    chosen = plan.coder if observed is None else plan.coder.under_mask(observed)
    training, options = signals, replace(plan.options, coder=chosen)
    factors, tally = None, outliers.Tally()
    if is_limited:
        some = np.s_[:, :: -(-n // REFERENCE_SIGNALS)]
        reference = signals[some], None if observed is None else observed[some]
        limiter = outliers.Limiter.of(*reference, n / plan.atom_count)
        sizes = limiter.sizes(signals, observed)
        factors = limiter.factors(sizes)
        tally.add(sizes, factors)
    if factors is not None:
        training = outliers.shrunk(
            signals if observed is None else np.where(observed, signals, 0), factors
        )
        options = replace(options, coder=chosen.for_scaled_signals(factors))

    parts = (training,) if observed is None else (training, observed)
    sample = Shuffled(parts, n).sample(seed_number, 8 * plan.atom_count)
    with SerialBlas():
        atoms = plan.starting_atoms(
            sample[0] if observed is None else atom_tools.completed(*sample), seed_number
        )
        learner = KsvdLearner(Factorisation(training, atoms, mask=observed), options, threads)
        progress = loop.run(learner, plan.iterations, job=job)
        atoms, codes = progress.arrays["D"], learner.final_codes(progress)
        if factors is not None:
            extreme = np.flatnonzero(factors < 1)
            inputs = Factorisation(signals, atoms, mask=observed).of_columns(extreme)
            codes = codes.with_columns(extreme, inputs.codes(chosen.of_columns(extreme), threads))
    checks.require(
        len(codes.values) or not np.any(signals, where=True if observed is None else observed),
        "every code is zero, so nothing was learned: lower eps or lambda1",
    )
    tally.warn()
    return (atoms, codes.to_csc(), progress.history) if with_history else (atoms, codes.to_csc())
