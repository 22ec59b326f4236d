"""K-SVD's problem, with atoms updated from sums that the workers send."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import spdict
from spdict._backend.codes import product
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import dense_columns, unit_columns
from spdict._base.types import Array, MatrixLike, Seed
from spdict._coding.coders import Coder
from spdict._learning import identity, outliers
from spdict._learning.ksvd import Plan
from spdict._learning.loop import Callback, Loop, Step
from spdict._learning.rank_one import Factorisation, Fit, KsvdLearner
from spdict._learning.storage import FilePath, Progress
from spdict._proximal.penalties import unit_ball
from spdict.distributed._blocks import Blocks, shared, take, total
from spdict.distributed._coding import code

SAMPLE_PER_ATOM = 32
SWEEPS = 3


class _Problem(NamedTuple):
    coder: Coder
    limiter: outliers.Limiter | None  # None if extreme signals keep their weight

    def limited(self, signals: Array) -> tuple[Array, Coder]:
        if self.limiter is None:
            return signals, self.coder
        factors = self.limiter.factors(self.limiter.sizes(signals, None))
        if factors is None:
            return signals, self.coder
        return outliers.shrunk(signals, factors), self.coder.for_scaled_signals(factors)


def _fit(signals: Array, atoms: Array, problem: _Problem, threads: int) -> Fit:
    signals, coder = problem.limited(checks.column_major(signals, atoms.dtype))
    inputs = Factorisation(signals, atoms)
    codes = inputs.codes(coder, threads)
    return Fit(inputs, coder, codes, inputs.squared_errors(codes, threads))


def _block_sums(block: Any, atoms: Array, problem: _Problem) -> tuple[Array, Array, Array]:
    """Of a @ a.T, of x @ a.T, and of the objective, the error and the number of atoms."""
    atoms = atoms.copy(order="F")  # it may have arrived unaligned
    with SerialBlas():
        fit = _fit(take(block, slice(None)), atoms, problem, 1)
    figures = fit.costs().sum(), fit.errors.sum(), len(fit.codes.values)
    by_atom = fit.codes.transposed()
    data_sums = product(np.asarray(fit.inputs.signals), by_atom, 1)
    return fit.codes.outer(by_atom), data_sums, np.array(figures)


class _Learner(KsvdLearner):
    """Its own signals are a sample, on which it proposes splits and finds replacements."""

    name = "distributed.ksvd"
    blocks: Blocks
    problem: _Problem

    def _coded(self, atoms: Array, columns: slice) -> Fit:
        signals = dense_columns(self.inputs.signals, columns)
        return _fit(signals, atoms, self.problem, self.threads)

    def _with_split(self, atoms: Array, free: Array) -> Array:
        """A split must also pay on the half of the sample that did not propose it."""
        proposal = self.split(self._coded(atoms, slice(0, None, 2)), free).inputs.atoms
        costs = [self._coded(d, slice(1, None, 2)).costs().sum() for d in (atoms, proposal)]
        return proposal if costs[1] < costs[0] else atoms

    def step(self, progress: Progress) -> Step | None:
        if self.has_converged(progress.history.get("objective", [])):
            return None
        old, fixed = progress.arrays["D"], self.options.fixed
        arguments = shared(old), shared(self.problem)
        code_sums, data_sums, figures = total(
            self.blocks.call(_block_sums, index, *arguments)
            for index in np.flatnonzero(self.blocks.widths).tolist()
        )
        checks.require(
            figures[2] or not figures[1],
            "every code is zero, so nothing was learned: lower eps or lambda1",
        )
        code_sums, data_sums = (np.array(sums, order="F") for sums in (code_sums, data_sums))
        is_free = np.arange(old.shape[1]) >= fixed
        unused = np.flatnonzero(is_free & (code_sums.diagonal() == 0))
        code_sums[range(fixed), range(fixed)] = 0  # which the sweep takes for unused, and leaves
        atoms = old.copy(order="F")
        for _ in range(SWEEPS):
            self.kernels.update_atoms(atoms, code_sums, data_sums, unit_ball(False), self.threads)
        atoms = unit_columns(atoms, atoms.dtype)
        atoms[:, :fixed] = old[:, :fixed]
        if len(unused):
            self.replace_unused(self._coded(atoms, slice(None)), unused)
        elif self.should_split(old, atoms):
            atoms = self._with_split(atoms, np.flatnonzero(is_free))
        means = (figures / self.blocks.widths.sum()).tolist()
        return Step({"D": atoms}, dict(zip(("objective", "error", "atoms"), means, strict=True)))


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
    coder: str = "omp",
    rule: str | None = None,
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
    The atoms are then refitted one after another. Unlike in `spdict.ksvd`, their coefficients wait
    for the next iteration, since refitting them with each atom would take a round trip an atom.

    Parameters
    ----------
    X : (m, n) dask array
    K, L, eps, lambda1, D, iter, tol, coder, rule, fixed, split, seed, verbose, callback, checkpoint
        As in `spdict.ksvd`. Each limit is one number.
    limit_outliers : bool, default=True
        As in `spdict.ksvd`.

    Returns
    -------
    D : (m, K) array
    A : (K, n) dask array
        The codes for that D, lazy and with sparse blocks.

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
    is_limited = checks.flag("limit_outliers", limit_outliers)
    limiter = outliers.Limiter.of(sample, None, blocks.widths.sum() / plan.atom_count)
    problem = _Problem(plan.options.coder, limiter if is_limited else None)
    atoms = plan.starting_atoms(problem.limited(sample)[0], seed_number)
    learner = _Learner(Factorisation(sample, atoms), plan.options, thread_count(-1))
    learner.blocks, learner.problem = blocks, problem
    job = plan.job(blocks, None, identity.of_seed(seed, seed_number), is_limited)
    atoms = loop.run(learner, plan.iterations, job=job).arrays["D"]
    if coder == "lasso":
        return atoms, code(spdict.lasso, X, atoms, {"lambda1": lambda1, "L": L})
    limits = {"L": L, "eps": eps, "lambda1": lambda1, "rule": rule or "forward"}
    return atoms, code(spdict.omp, X, atoms, limits)
