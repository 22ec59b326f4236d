"""K-SVD's problem, with atoms updated from sums that the workers send."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

import numpy as np

import spdict
from spdict._backend.dictionary import SolverDictionary
from spdict._backend.threads import thread_count
from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.types import Array, MatrixLike, Seed
from spdict._kernels import kernels
from spdict._learning import identity, outliers
from spdict._learning.fit import Fit
from spdict._learning.ksvd import updates
from spdict._learning.ksvd.learner import Factorisation, KsvdLearner, KsvdState, Options, totals
from spdict._learning.ksvd.train import Plan
from spdict._learning.loop import Callback, Loop
from spdict._learning.preparation import Preparation
from spdict._learning.storage import FilePath
from spdict._proximal.penalties import unit_ball
from spdict.distributed._blocks import Blocks
from spdict.distributed._coding import code

SAMPLE_PER_ATOM = 32  # enough signals to propose a split on one half and to test it on the other
SWEEPS = 3  # a sweep over the atoms costs little next to coding all the blocks


class _Learner(KsvdLearner):
    """Its own signals are a sample, on which it proposes splits and finds replacements."""

    name = "distributed.ksvd"

    def __init__(
        self, sample: Factorisation, options: Options, blocks: Blocks, prepare: Preparation
    ) -> None:
        super().__init__(sample, options, thread_count(-1))
        self.blocks = blocks
        self.prepare = prepare

    def _fit_sample(self, atoms: Array, columns: slice) -> Fit:
        problem = self.prepare((self.problem.signals[:, columns],), self.threads)
        return problem.solve(SolverDictionary(atoms), self.threads)

    def _with_split(self, atoms: Array) -> Array:
        """A split must also lower the cost on the half of the sample that did not propose it."""
        fit = self._fit_sample(atoms, slice(0, None, 2))
        proposal = updates.split(fit, self.free, self.options.exact, self.threads).atoms
        old, new = (self._fit_sample(d, slice(1, None, 2)).costs().sum() for d in (atoms, proposal))
        return proposal if new < old else atoms

    def iterate(self, atoms: Array) -> tuple[KsvdState, Array]:
        pieces = [(index, slice(None)) for index in np.flatnonzero(self.blocks.widths).tolist()]
        A, B, figures = self.blocks.sums(pieces, self.prepare, atoms, totals)
        _, error, nonzeros = figures
        checks.require(
            nonzeros or not error,
            "every code is zero, so nothing was learned: lower eps or lambda1",
        )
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
        The number of iterations. By default, training runs until it has converged, but for at most
        200 iterations.
    tol : float, default=None
        Training stops when five iterations lower the objective by less than this fraction. By
        default, it is 0.002 if `iter` is None, and otherwise there is no such test.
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
    plan = Plan.checked(
        blocks.stand_in[:, :1], K, (L, eps, lambda1), D, iter, tol, True, coder, rule, fixed, split
    )
    loop, seed_number = Loop.checked(verbose, callback, checkpoint), checks.seed(seed)
    sample = blocks.sample(seed_number, SAMPLE_PER_ATOM * plan.atom_count)
    sample = checks.column_major(sample, plan.dtype)
    prepare = Preparation(plan.coder, plan.dtype)
    if is_limited := checks.flag("limit_outliers", limit_outliers):
        limiter = outliers.Limiter.of(sample, None, blocks.widths.sum() / plan.atom_count)
        prepare = replace(prepare, limiter=limiter)
    atoms = plan.starting_atoms(prepare((sample,), 1).signals, seed_number)
    learner = _Learner(Factorisation(sample, atoms), plan.options, blocks, prepare)
    job = plan.job(blocks, None, identity.of_seed(seed, seed_number), is_limited)
    atoms = learner.dictionary(loop.run(learner, plan.iterations, job=job))
    if coder == "lasso":
        return atoms, code(spdict.lasso, X, atoms, {"lambda1": lambda1, "L": L})
    limits = {"L": L, "eps": eps, "lambda1": lambda1, "rule": rule or "forward"}
    return atoms, code(spdict.omp, X, atoms, limits)
