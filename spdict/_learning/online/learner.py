"""Online dictionary learning.

Problem: minimise the expected objective of a coder, over atoms that lie in a convex set.
Method: each iteration codes a minibatch, and adds a @ a.T and x @ a.T to sums in which older
minibatches lose weight. The sums define a quadratic surrogate of the objective, which one sweep of
block coordinate descent over the atoms then lowers.
Invariant: an iteration depends only on the stored state and on its number, so a resumed run gives
the same bits as an uninterrupted one.
Reference: Mairal, Bach, Ponce and Sapiro, "Online learning for matrix factorization and sparse
coding", 2010.
"""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass, replace
from typing import assert_never

import numpy as np

from spdict._base.columns import is_sparse, norms
from spdict._base.types import Array, DType
from spdict._coding.coders import Coder, Lasso
from spdict._kernels import kernels
from spdict._learning import atoms as atom_tools
from spdict._learning import outliers
from spdict._learning.batches import Accumulation, Purpose, Source, generator
from spdict._learning.loop import Step
from spdict._learning.online.state import NO_MODEL, GivenModel, OnlineState
from spdict._learning.preparation import Preparation
from spdict._learning.sample import Sample
from spdict._learning.storage import Progress
from spdict._proximal.penalties import Terms

WARM_UP_SIGNALS = 10_000  # until this many are seen, updates are damped and atoms may stay unused
CLEANING_PERIOD = 8  # comparing all pairs of atoms costs too much for every iteration
DUPLICATE_COSINE = 0.999999  # about the closest to 1 that float32 can resolve
UNUSED_FRACTION = 1e-12  # of the largest usage; an atom's usage fades but never reaches zero
FEASIBLE_NORM = 1.001  # a model's atoms may exceed the unit norm by rounding, and are then kept
OLDEST_MODEL = 63  # a model that must converge on new data forgets as if it were no older than this
# With sparse signals, matrices of the size of D take most of the memory. The total of the sums is
# then formed in this many slices, one at a time.
SLICES_IF_SPARSE = 5
ATOMS_PER_SLICE = 512  # at most, so that the total is never one more K x K matrix for a large K
# The iterations at which convergence is tested. They grow by 30%, and the last one ends any run.
CHECKS = frozenset(round(10 * 1.3**i) for i in range(7, 27))
LAST_CHECK = max(CHECKS)
TOLERANCE = 1e-3  # the relative gain from one check to the next that is no longer worth its cost


class Forgetting(enum.IntEnum):
    """The rules by which old minibatches lose weight. The values are those of `modeParam`."""

    MAIRAL_2009 = 0
    POWER = 1
    CONSTANT = 2


@dataclass(frozen=True)
class Options:
    coder: Coder
    atom_count: int
    dtype: DType
    constraint: Terms
    centre: bool = False
    clean: bool = True
    full_batch: bool = False
    sweeps: int = 1
    damping: float = 1e-5
    forgetting: Forgetting = Forgetting.MAIRAL_2009
    rho: float = 1.0
    until_converged: bool = False
    limit_outliers: bool = True


class OnlineLearner:
    name = "trainDL"

    def __init__(
        self,
        batches: Source,
        options: Options,
        seed: int,
        threads: int,
        given_atoms: Array | None = None,
        model: GivenModel = NO_MODEL,
    ) -> None:
        self.batches = batches
        self.options = options
        self.seed = seed
        self.threads = threads
        self.given_atoms = given_atoms
        self.model = model
        self.kernels = kernels(options.dtype)
        self.tally = outliers.Tally()
        self._first_iteration = model.progress.iteration
        self._prepare = Preparation(options.coder, options.dtype, options.centre)

    def dictionary(self, progress: Progress) -> Array:
        return OnlineState.of(progress.arrays).atoms

    def _take_probe(self, seed: int) -> None:
        """Take the fixed sample that gives the scale of the data and measures convergence."""
        self._sample = sample = Sample.of(self.batches, seed, self.options.atom_count)
        if self.options.limit_outliers:
            self._prepare = sample.limiting(self._prepare, self.threads, self.model.energy**0.5)
        self._probe = sample.prepared(self._prepare, self.threads)

    def _starting_atoms(self, seed: int) -> Array:
        options, (signals, _, mask) = self.options, self._probe
        if self.model.atoms is not None and np.all(norms(self.model.atoms) < FEASIBLE_NORM):
            return np.array(self.model.atoms, options.dtype, order="F")
        rng, count = generator(seed, Purpose.START), options.atom_count
        has_signed_codes = not (isinstance(options.coder, Lasso) and options.coder.positive)
        is_signed = has_signed_codes and not options.constraint.positive
        if is_signed and mask is not None and atom_tools.is_scarcely_observed(mask, count):
            signals = atom_tools.principal_directions(signals, mask, count, rng)
        else:
            signals = atom_tools.completed(signals, mask)
        atoms = atom_tools.starting_atoms(
            self.given_atoms, count, signals, options.dtype, rng, options.constraint.positive
        )
        self.kernels.project_atoms(atoms, options.constraint, self.threads)
        return atoms

    def start(self) -> Progress:
        self._take_probe(seed := self.model.seed(self.seed))
        atoms = self._starting_atoms(seed)
        energy = atom_tools.typical_norm(self._probe.signals, self.options.dtype) ** 2
        state = self.model.completed(atoms, seed, energy)
        if self.options.until_converged:  # convergence on new data is judged by its own energy
            state = state._replace(energy=energy)
        return replace(self.model.progress, arrays=state.arrays(), settings={})

    def resume(self, progress: Progress) -> None:
        self._take_probe(OnlineState.of(progress.arrays).seed)
        self.batches.skip(progress.iteration - self._first_iteration)

    def _has_converged(self, progress: Progress, energy: float) -> bool:
        """Only the checks of this call count: a given model may have converged on other data."""
        done = progress.iteration - self._first_iteration
        if done not in CHECKS or done == LAST_CHECK:
            return done >= LAST_CHECK
        earlier_checks = len(self.model.progress.history.get("probe_objective", []))
        costs = progress.history.get("probe_objective", [])[earlier_checks:]
        if len(costs) < 3:
            return False
        # Under a heavy penalty, no dictionary can remove most of the cost. The gain is therefore
        # compared with the part that the dictionary does remove, if that is smaller.
        is_penalised = self.options.coder.l1_penalty is not None
        scale = min(costs[-1], abs(energy / 2 - costs[-1])) if is_penalised else costs[-1]
        return costs[-3] - costs[-1] <= 2 * TOLERANCE * scale

    def _forgetting_factor(self, t: int) -> float:
        """Return the fraction of the sums that iteration t keeps."""
        options, size, epoch = self.options, self.batches.size, self.batches.batches_per_epoch
        if options.full_batch:
            return 0.0
        if options.until_converged:
            t -= max(self._first_iteration - OLDEST_MODEL, 0)
        match options.forgetting:
            case Forgetting.CONSTANT:
                return options.rho
            case Forgetting.POWER:
                return float((t / (t + 1)) ** options.rho) if t else 0.0
            case Forgetting.MAIRAL_2009:
                theta = t * size if t < size else size * size + t - size
                theta = theta if epoch is None else min(theta, 2 * epoch * size)
                return max((theta + 1 - size) / (theta + 1), 0.0)
        assert_never(options.forgetting)

    def _forget(self, state: OnlineState, t: int) -> tuple[OnlineState, float]:
        """Lower the weight of the earlier sums, and return the factor for the recent ones."""
        kept, epoch = self._forgetting_factor(t), self.batches.batches_per_epoch
        if epoch is not None and t % epoch == 0 and state.recent.A.diagonal().any():
            return OnlineState(*state[:4], earlier=state.recent, earlier_weight=kept), 0.0
        return state._replace(earlier_weight=state.earlier_weight * kept), kept

    def _updated_atoms(
        self, state: OnlineState, t: int, has_sparse_signals: bool
    ) -> tuple[Array, Array]:
        """Return new atoms, and the usage of each: the weighted sum of its squared coefficients."""
        options, atoms = self.options, state.atoms.copy(order="F")
        count = atoms.shape[1]
        usage, damping = np.empty(count, atoms.dtype), 0.0
        if not options.full_batch and t * self.batches.size < WARM_UP_SIGNALS:
            damping = options.damping * state.energy
        width = min(-(-count // SLICES_IF_SPARSE) if has_sparse_signals else count, ATOMS_PER_SLICE)
        for first in [*range(0, count, width)] * options.sweeps:
            some = slice(first, first + width)
            A, B = state.sums(self.threads, some)
            usage[some] = A[some].diagonal()
            if damping:
                np.fill_diagonal(A[some], usage[some] + damping)
                B += damping * state.atoms[:, some]
            self.kernels.update_atoms(atoms, A, B, first, options.constraint, self.threads)
            del A, B
        return atoms, usage

    def _is_useless(self, atoms: Array, usage: Array, t: int) -> Array:
        """Mark the atoms that are zero and, from time to time, the duplicate and unused ones."""
        useless: Array = norms(atoms) == 0
        if self.options.clean and (self.options.full_batch or t % CLEANING_PERIOD == 0):
            useless |= atom_tools.nearest_cosines(atoms) > DUPLICATE_COSINE
            epoch = self.batches.batches_per_epoch or np.inf
            if (t + 1) * self.batches.size >= WARM_UP_SIGNALS or t + 1 >= epoch:
                useless |= usage <= UNUSED_FRACTION * usage.max()
        return useless

    def step(self, progress: Progress) -> Step | None:
        options, t, state = self.options, progress.iteration, OnlineState.of(progress.arrays)
        if options.until_converged and self._has_converged(progress, state.energy):
            return None
        state, kept = self._forget(state, t)
        new_sums = functools.partial(state.recent.mixed, kept, state.recent, 0, self.threads)
        weight = 1.0 if options.full_batch else 1 / self.batches.size
        work = Accumulation(self._prepare, state.atoms, new_sums, weight, self.threads, self.tally)
        if (coded := self.batches.accumulate(work, state.seed, t)) is None:
            return None
        state = state._replace(recent=(recent := work.sums))
        fit = coded.fit
        atoms, usage = self._updated_atoms(
            state, t, fit is not None and is_sparse(fit.problem.signals)
        )
        if (useless := self._is_useless(atoms, usage, t)).any():
            signals = self._probe.signals if fit is None else fit.problem.signals
            rng = generator(state.seed, Purpose.REPLACEMENT, t)
            atoms[:, useless] = 0
            atom_tools.fill_blanks(atoms, signals, rng, options.constraint.positive, fit)
            self.kernels.project_atoms(atoms, options.constraint, self.threads)
            recent.A[useless] = recent.A[:, useless] = recent.B[:, useless] = 0  # they are new
            state = state._replace(replaced=np.union1d(state.replaced, np.flatnonzero(useless)))
        figures = {"objective": coded.mean_cost}
        if options.until_converged and t + 1 - self._first_iteration in CHECKS:
            figures["probe_objective"] = self._sample.mean_cost(self._prepare, atoms, self.threads)
        return Step(state._replace(atoms=atoms).arrays(), figures)
