"""K-SVD with the signals on the workers: by passes over all the blocks, or by minibatches."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any, Literal

import dask
import numpy as np

import spdict
from spdict._backend.codes import Codes
from spdict._backend.dictionary import Dictionary, SolverDictionary
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.types import Array, MatrixLike, Seed
from spdict._kernels import kernels
from spdict._learning import identity, outliers
from spdict._learning.fit import Fit, Problem
from spdict._learning.ksvd import updates
from spdict._learning.ksvd.learner import (
    Factorisation,
    KsvdLearner,
    KsvdState,
    require_codes,
    totals,
)
from spdict._learning.ksvd.minibatch import MinibatchLearner, minibatch_size, quick_codes
from spdict._learning.ksvd.plan import Plan
from spdict._learning.loop import Callback, Loop
from spdict._learning.preparation import Preparation
from spdict._learning.storage import FilePath
from spdict._proximal.penalties import unit_ball
from spdict.distributed._batches import BlockBatches
from spdict.distributed._blocks import Blocks, prepared_atoms, shared
from spdict.distributed._coding import code

NAME = "distributed.ksvd"
SAMPLE_PER_ATOM = 32  # enough signals to propose a split on one half and to test it on the other
SWEEPS = 3  # a sweep over the atoms costs little next to coding all the blocks
SIGNALS_PER_TASK = 512  # with fewer, Dask's cost of a task would exceed that of the coding


class _Learner(KsvdLearner):
    """Its own signals are a sample, on which it proposes splits and finds replacements."""

    name = NAME

    def __init__(self, blocks: Blocks, plan: Plan, limit_outliers: bool, seed: int) -> None:
        sample = blocks.sample(seed, SAMPLE_PER_ATOM * plan.atom_count)
        sample, threads = checks.column_major(sample, plan.dtype), thread_count(-1)
        self.blocks = blocks
        self.prepare = Preparation(plan.coder, plan.dtype)
        if limit_outliers:
            limiter = outliers.Limiter.of(sample, None, blocks.widths.sum() / plan.atom_count)
            self.prepare = replace(self.prepare, limiter=limiter)
        atoms = plan.start(self.prepare((sample,), threads), seed, threads)
        super().__init__(Factorisation(sample, atoms), plan.options, threads)

    def _fit_sample(self, atoms: Array, columns: slice) -> Fit:
        problem = self.prepare((self.problem.signals[:, columns],), self.threads)
        return problem.solve(SolverDictionary(atoms), self.threads)

    def _with_split(self, atoms: Array) -> Array:
        """A split must also lower the cost on the half of the sample that did not propose it."""
        return updates.tested_split(
            self._fit_sample(atoms, slice(0, None, 2)),
            lambda proposal: self._fit_sample(proposal, slice(1, None, 2)).mean_cost(),
            self.free,
            self.options.exact,
            self.threads,
        )

    def iterate(self, atoms: Array) -> tuple[KsvdState, Array]:
        pieces = [(index, slice(None)) for index in np.flatnonzero(self.blocks.widths).tolist()]
        A, B, figures = self.blocks.sums(pieces, self.prepare, atoms, totals)
        _, error, nonzeros = figures
        require_codes(nonzeros, error)
        fixed, new = self.options.fixed, atoms.copy(order="F")
        A[range(fixed), range(fixed)] = 0  # the sweep leaves an atom alone if it seems unused
        for _ in range(SWEEPS):
            scratch = B.copy(order="F")
            kernels(new.dtype).update_atoms(new, A, scratch, 0, unit_ball(False), self.threads)
        new = unit_columns(new, new.dtype)
        new[:, :fixed] = atoms[:, :fixed]
        if len(unused := self.free[A.diagonal()[self.free] == 0]):
            updates.replace_unused(self._fit_sample(new, slice(None)), unused)
        elif self.should_split(atoms, new):
            new = self._with_split(new)
        return KsvdState(new), figures / self.blocks.widths.sum()


def _piece_codes(problem: Problem, dictionary: Dictionary, start: Codes | None) -> Codes:
    problem, start = copy.deepcopy((problem, start))  # arrays from the network may be unaligned
    with SerialBlas():
        return quick_codes(problem, prepared_atoms(dictionary), 1, start)


class _MinibatchLearner(MinibatchLearner):
    """The workers code each minibatch, which takes most of the time, and the client refits."""

    name = NAME

    def encode(self, problem: Problem, atoms: Array, start: Codes | None = None) -> Codes:
        dictionary, tasks = shared(Dictionary(atoms)), []
        for first in range(0, problem.signals.shape[1], SIGNALS_PER_TASK):
            some = slice(first, first + SIGNALS_PER_TASK)
            supports = None if start is None else Codes.of(start.to_array()[:, some])
            piece = shared(problem.of_columns(some))
            tasks.append(dask.delayed(_piece_codes)(piece, dictionary, shared(supports)))
        return Codes.side_by_side(dask.compute(*tasks))


def ksvd(
    X: Any,
    K: int | None = None,
    L: int | None = None,
    eps: float | None = None,
    lambda1: float | None = None,
    *,
    D: MatrixLike | None = None,
    iter: int | None = None,
    tol: float | None = None,
    batchsize: int | None = None,
    coder: Literal["omp", "lasso"] = "omp",
    rule: Literal["forward", "classical"] | None = None,
    fixed: int = 0,
    split: bool = True,
    limit_outliers: bool = True,
    seed: Seed = 0,
    verbose: bool = False,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
) -> tuple[Array, Any]:
    """Minimise ``|X - DA|^2`` over unit-norm atoms D and sparse codes A.

    In each iteration every block is coded, and sends back the sums of ``a @ a.T`` and ``x @ a.T``.
    The atoms are then refitted one after another. Unlike in `spdict.ksvd`, the coefficients change
    only in the next iteration, because refitting them would take one round trip per atom.

    With `batchsize`, the method is that of `spdict.ksvd` for minibatches, which needs no K x K
    matrix. The workers code each minibatch, and the client updates the atoms.

    Parameters
    ----------
    X : dask array of shape (m, n)
        The signals, one per column.
    K : int, default=None
        The number of atoms. By default, it is the number of columns of `D`.
    L : int, default=None
        The largest number of atoms in a code. Give at least one of `L`, `eps` and `lambda1`.
    eps : float, default=None
        The squared error at which a code is complete. This needs ``coder="omp"``.
    lambda1 : float, default=None
        The penalty per atom or, with ``coder="lasso"``, the weight of the l1 penalty.
    D : array or Dictionary of shape (m, at most K), default=None
        The atoms to start from, of any norm. Signals drawn at random supply any others.
    iter : int, default=None
        The number of iterations, which are passes or minibatches. By default, training runs until
        it has converged, as in `spdict.ksvd`.
    tol : float, default=None
        Training stops when five iterations lower the objective by less than this fraction. By
        default, it is 0.002 if `iter` is None, and otherwise there is no such test. With
        minibatches, rounds of 32 signals per atom take the place of these iterations.
    batchsize : int, default=None
        The number of signals in a minibatch, which is far faster for large dictionaries. -1 means
        4,096, or one signal per atom if that is more. By default, each iteration uses all of X.
    coder : {"omp", "lasso"}, default="omp"
        The method that computes the codes.
    rule : {"forward", "classical"}, default=None
        How `omp` chooses its next atom: by the largest decrease of the error, or by the largest
        correlation with the residual. None means "forward".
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
    verbose : bool, default=False
        Whether to show a progress bar on stderr.
    callback : callable, default=None
        A function that is called with a `State` after each iteration. Training stops if it returns
        True.
    checkpoint : str or path, default=None
        A file to which progress is saved. If it exists, the same call resumes from it.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column.
    A : dask array of shape (K, n)
        The codes for that D. They are computed lazily, and their blocks are sparse.

    Examples
    --------
    >>> import dask.array as da, spdict.distributed
    >>> X = da.random.default_rng(0).standard_normal((8, 1000), chunks=(8, 250))
    >>> D, A = spdict.distributed.ksvd(X, K=12, L=2, iter=5)
    >>> D.shape, A.compute().nnz
    ((8, 12), 2000)
    """
    blocks = Blocks(X)
    limits, by_minibatch = (L, eps, lambda1), batchsize is not None
    plan = Plan.checked(
        blocks.stand_in[:, :1],
        K,
        limits,
        D,
        iter,
        tol,
        None,
        coder,
        rule,
        fixed,
        split,
        by_minibatch,
    )
    loop, seed_number = Loop.checked(verbose, callback, checkpoint), checks.seed(seed)
    is_limited = checks.flag("limit_outliers", limit_outliers)
    job = plan.job(blocks, None, identity.of_seed(seed, seed_number), is_limited)
    if by_minibatch:
        source, tally = BlockBatches(blocks), outliers.Tally()
        source.resize(minibatch_size("batchsize", batchsize, plan.atom_count, source.size))
        online = _MinibatchLearner(source, plan, is_limited, seed_number, thread_count(-1), tally)
        atoms = online.dictionary(online.train(loop, job))
        tally.warn()
    else:
        learner = _Learner(blocks, plan, is_limited, seed_number)
        atoms = learner.dictionary(loop.run(learner, plan.iterations, job=job))
    if coder == "lasso":
        return atoms, code(spdict.lasso, X, atoms, {"lambda1": lambda1, "L": L})
    options = {"L": L, "eps": eps, "lambda1": lambda1, "rule": rule or "forward"}
    return atoms, code(spdict.omp, X, atoms, options)
