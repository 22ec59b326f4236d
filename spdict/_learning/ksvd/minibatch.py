"""K-SVD on minibatches, for data that is too large for one update per pass.

Problem: that of K-SVD, for the expected objective of a signal.
Method: each iteration codes a minibatch, and refits each atom with its coefficients as K-SVD does.
The earlier minibatches enter that fit as one more signal, which is the old atom with the energy of
its recent coefficients (its inertia). No K x K matrix is needed. The inertia grows with the number
of signals seen, so that the steps shrink like 1 / t, and the result is a running mean of the atoms.
Greedy codes start with few atoms and get more as training proceeds. Short codes are cheap, and they
give each atom a clear direction, whereas long codes fit well with any dictionary and teach little.
Invariant: an iteration depends only on the stored state and on its number.
Reference: for the running mean, Shamir and Zhang, "Stochastic gradient descent for non-smooth
optimization: convergence results and optimal averaging schemes", 2013.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spdict._backend.codes import Codes
from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._base.columns import norms
from spdict._base.types import Array
from spdict._coding.coders import Omp
from spdict._kernels import kernels
from spdict._learning import outliers
from spdict._learning.atoms import TINY_NORM
from spdict._learning.batches import Local, Stream
from spdict._learning.fit import Fit, Problem
from spdict._learning.identity import Job
from spdict._learning.ksvd import supports, updates
from spdict._learning.ksvd.learner import FIGURES, require_codes, totals
from spdict._learning.ksvd.plan import MOST_ITERATIONS, Plan
from spdict._learning.loop import Loop, Step
from spdict._learning.preparation import Preparation
from spdict._learning.sample import PROBE_SIGNALS, Sample
from spdict._learning.storage import Progress

SMALLEST_BATCH = 1024  # the default is one signal per atom, but an iteration has a fixed cost too
# The age of a run is the number of signals that it has seen per atom. The next four values were
# chosen on held-out token embeddings, and checked on image patches and on known atoms.
FIRST_CODE_SIZE = 2
AGE_PER_CODE_ATOM = 8  # the codes get one more atom whenever the age has grown by this much
REMEMBERED_FRACTION = 1 / 8  # of the signals seen so far count in the inertia
AVERAGING_POWER = 4  # the atoms of iteration t have about the weight t^4 in the running mean
MOST_MISSED_USES = 64  # an atom is dead if an average atom was used this often since its last use
# A round takes the place of a pass in ordinary K-SVD. It ends with a trial split and a test of
# convergence, which cost as much as a few minibatches.
AGE_PER_ROUND = 32
FEWEST_ITERATIONS_PER_ROUND = 8
# With this many atoms, the approximate pursuit is as fast as the exact one with its Gram matrix.
FEWEST_ATOMS_TO_SCAN = 2048
MOST_STORED_BATCHES = 128  # a longer pass is seldom repeated, and its supports take much memory


def can_start(problem: Problem, atom_count: int) -> bool:
    """Tell whether `quick_codes` uses the approximate pursuit, which can start from supports."""
    is_plain = isinstance(problem.signals, np.ndarray) and problem.mask is None
    return isinstance(problem.coder, Omp) and is_plain and atom_count >= FEWEST_ATOMS_TO_SCAN


def quick_codes(
    problem: Problem, dictionary: SolverDictionary, threads: int, start: Codes | None = None
) -> Codes:
    """Return codes that are good enough to learn from."""
    signals, coder, _ = problem
    if not (isinstance(coder, Omp) and can_start(problem, dictionary.atom_count)):
        return problem.encode(dictionary, threads)
    if start is None:  # empty supports rule out a Gram matrix
        start = supports.recalled({}, np.zeros(signals.shape[1]), dictionary.matrix)
    return coder._replace(approximate=True).encode(signals, dictionary, threads, start=start).codes


def minibatch_size(name: str, size: object, atom_count: int, least: int = SMALLEST_BATCH) -> int:
    """Check the size that the user has given, or choose one."""
    return checks.optional_count(name, size) or max(atom_count, least)


def _code_size(age: float) -> int:
    return FIRST_CODE_SIZE + int(age / AGE_PER_CODE_ATOM)


class MinibatchState(NamedTuple):
    D: Array  # the running mean of the atoms, with unit norms
    current_D: Array
    usage: Array  # of each atom: the recent mean of its squared coefficient, per signal
    missed: Array  # of each atom: the number of uses of an average atom since its own last use
    signals: Array  # the number that has been seen
    head_start: Array  # the age at which the run began
    seed: Array

    @classmethod
    def of(cls, progress: Progress) -> MinibatchState:
        return cls(*(progress.arrays[name] for name in cls._fields))

    @property
    def age(self) -> float:
        return float(self.head_start + self.signals / len(self.usage))

    def restarted(self, chosen: Array) -> MinibatchState:
        """Forget the past of some atoms, whose current values are new. This works in place."""
        self.D[:, chosen] = self.current_D[:, chosen]
        self.usage[chosen] = self.missed[chosen] = 0
        return self


class MinibatchLearner:
    name = "ksvd"

    def __init__(
        self,
        source: Local,
        plan: Plan,
        limit_outliers: bool,
        seed: int,
        threads: int,
        tally: outliers.Tally,
        earlier: Progress | None = None,
    ) -> None:
        """`earlier` is the result of a run on other signals, which this one continues."""
        self.source = source
        self.plan = plan
        self.limit_outliers = limit_outliers
        self.seed = seed
        self.threads = threads
        self.earlier = earlier
        self.free = np.arange(plan.options.fixed, plan.atom_count, dtype=np.intp)
        self.tally = tally
        self.round_length = max(
            AGE_PER_ROUND * plan.atom_count // source.size, FEWEST_ITERATIONS_PER_ROUND
        )
        self.prepare = Preparation(plan.coder, plan.dtype)

    def train(self, loop: Loop, job: Job) -> Progress:
        end = self.plan.iterations if self.plan.has_end else MOST_ITERATIONS * self.round_length
        progress = loop.run(self, end, job=job | {"batchsize": self.source.size})
        require_codes(*(sum(progress.history.get(name, [])) for name in ("atoms", "error")))
        return progress

    def dictionary(self, progress: Progress) -> Array:
        return MinibatchState.of(progress).D

    def _take_sample(self, seed: int) -> Problem:
        """Take the sample that gives the scale of the data, the starting atoms and the probe."""
        sample = Sample.of(self.source, seed, self.plan.atom_count)
        if self.limit_outliers:
            self.prepare = sample.limiting(self.prepare, self.threads)
        problem = sample.prepared(self.prepare, self.threads)
        step = -(-problem.signals.shape[1] // PROBE_SIGNALS)
        self._probe = problem.of_columns(slice(None, None, step))
        return problem

    def start(self) -> Progress:
        plan, sample = self.plan, self._take_sample(self.seed)
        if self.earlier is not None:
            arrays = self.earlier.arrays
            atoms = {
                name: np.asfortranarray(arrays[name], plan.dtype) for name in ("D", "current_D")
            }
            return replace(self.earlier, arrays=arrays | atoms)
        first, zeros = plan.start(sample, self.seed, self.threads), np.zeros(plan.atom_count)
        # Short codes and large steps would undo the training of a given dictionary.
        is_given = plan.given is not None and plan.given.shape[1] == plan.atom_count
        size = min(np.max(plan.coder.max_atoms), len(first))
        head_start = np.array(is_given * AGE_PER_CODE_ATOM * float(size))
        seed = np.array(self.seed, np.uint64)
        return Progress(
            MinibatchState(first, first, zeros, zeros, np.array(0), head_start, seed)._asdict()
        )

    def resume(self, progress: Progress) -> None:
        self._take_sample(int(MinibatchState.of(progress).seed))
        self.source.skip(progress.iteration)

    def encode(self, problem: Problem, atoms: Array, start: Codes | None = None) -> Codes:
        return quick_codes(problem, SolverDictionary(atoms), self.threads, start)

    def _next_batch(
        self, prepare: Preparation, progress: Progress
    ) -> tuple[Problem, Codes, dict[str, Array]] | None:
        """Return the next minibatch, its codes and the supports to store, if there is one."""
        state, t = MinibatchState.of(progress), progress.iteration
        if (batch := self.source.at(int(state.seed), t)) is None:
            return None
        problem = prepare(batch, self.threads, self.tally)
        if not can_start(problem, self.plan.atom_count) or not (kept := self._tables_kept()):
            return problem, self.encode(problem, state.current_D), {}
        stored = supports.tables(progress.arrays, range(t - kept, t))
        hashes = supports.hashes_of(np.asarray(problem.signals))
        start = supports.recalled(stored, hashes, state.current_D)
        codes = self.encode(problem, state.current_D, start)
        stored = supports.tables(stored, range(t + 1 - kept, t))
        return problem, codes, stored | supports.table_of(t, hashes, codes)

    def _tables_kept(self) -> int:
        """Return the number of minibatches whose supports are worth storing."""
        if isinstance(self.source, Stream):
            return MOST_STORED_BATCHES if self.source.repeats else 0
        epoch = self.source.batches_per_epoch
        return epoch if epoch is not None and epoch <= MOST_STORED_BATCHES else 0

    def _updated(
        self, state: MinibatchState, problem: Problem, codes: Codes
    ) -> tuple[MinibatchState, Fit]:
        count, size, seen = self.plan.atom_count, codes.width, int(state.signals) + codes.width
        remembered = count * (1 + REMEMBERED_FRACTION * state.age)
        energies = updates.usage(codes)
        usage = state.usage + (energies - size * state.usage) / min(remembered + size, seen)
        exact, inertias = self.plan.options.exact, remembered * usage
        fit = updates.refit(
            problem, state.current_D, codes, self.free, exact, self.threads, inertias
        )
        rate = (AVERAGING_POWER + 1) * size / (count * state.age + (AVERAGING_POWER + 1) * size)
        mean = kernels(fit.atoms.dtype).mix(state.D, 1 - rate, fit.atoms, rate, self.threads)
        mean /= np.maximum(norms(mean), TINY_NORM).astype(mean.dtype)
        mean[:, : self.plan.options.fixed] = state.D[:, : self.plan.options.fixed]
        missed = np.where(energies > 0, 0, state.missed + len(codes.values) / count)
        return MinibatchState(mean, fit.atoms, usage, missed, np.array(seen), *state[-2:]), fit

    def _probe_objective(self, atoms: Array) -> float:
        codes = self.encode(self._probe, atoms)
        return self._probe.evaluate(atoms, codes, self.threads).mean_cost()

    def _with_split(self, state: MinibatchState, fit: Fit) -> MinibatchState:
        atoms = updates.tested_split(fit, self._probe_objective, self.free, False, self.threads)
        return state._replace(current_D=atoms).restarted((atoms != fit.atoms).any(axis=0))

    def step(self, progress: Progress) -> Step | None:
        state, t, options = MinibatchState.of(progress), progress.iteration, self.plan.options
        if options.has_converged(progress.history.get("probe_objective", [])):
            return None
        coder, size = self.plan.coder, _code_size(state.age)
        if is_shortened := isinstance(coder, Omp) and size < np.max(coder.max_atoms):
            coder = coder._replace(max_atoms=float(size))
        if (coded := self._next_batch(replace(self.prepare, coder=coder), progress)) is None:
            return None
        problem, codes, stored_supports = coded
        state, fit = self._updated(state, problem, codes)
        figures = dict(zip(FIGURES, (totals(fit) / fit.codes.width).tolist(), strict=True))
        # Rounds begin when the limit on the code size no longer holds most of the codes back.
        is_growing = is_shortened and np.median(fit.codes.sizes) == size
        ends_round = (t + 1) % self.round_length == 0 and not is_growing
        if len(dead := self.free[state.missed[self.free] > MOST_MISSED_USES]):
            updates.replace_unused(fit, dead)
            state = state.restarted(dead)
        elif ends_round and options.split:
            state = self._with_split(state, fit)
        if ends_round and options.tolerance is not None:
            figures["probe_objective"] = self._probe_objective(state.D)
        return Step(state._asdict() | stored_supports, figures)
