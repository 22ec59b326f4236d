"""Convolutional dictionary learning.

Problem: minimise the objective of the convolutional lasso over the codes and atoms of unit norm.
Method: each iteration improves the codes without solving for them, and then updates the atoms.
With all the signals at once, the codes are kept and the atoms have momentum. Once the objective has
settled, the learner tries to replace a redundant atom, and keeps the result only if it is better.
With minibatches, the codes start from zero, and the earlier minibatches hold the atoms back.
Invariant: the atoms of a state meet the constraints.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdict._base.types import Array, DType
from spdict._convolution import atoms as atom_tools
from spdict._convolution import forms, operators
from spdict._convolution.atoms import Constraint, Update
from spdict._convolution.collection import Batch, Shuffled, Stream
from spdict._convolution.solver import ConvLasso
from spdict._kernels.convolution.interface import Filters, SparseMaps
from spdict._learning.batches import Purpose, generator
from spdict._learning.loop import Step
from spdict._learning.storage import Progress

CODING_TOLERANCE = 1e-6  # The number of rounds ends the coding; a loose gap would stall learning.
WARM_ROUNDS = 1  # of the working set in an iteration that starts from the previous codes
COLD_ROUNDS = 4  # and in one that starts from zero
MOST_MOMENTUM = 0.9
MOMENTUM_DELAY = 3  # After i iterations that lowered the objective, the momentum is i / (i + this).
RECENTRING_PERIOD = 10  # iterations; a search for shifts costs about as much as one
FIRST_DRAWS = 3  # A first atom is the strongest of few patches, so that the atoms differ.
REVIVAL_DRAWS = 32  # A later one is the strongest of many, so that it will be used.

# The objective has settled when SETTLING_ITERATIONS lowered it by less than this fraction of
# itself, and of what the codes gain over codes of zeros.
SETTLED_DECREASE = 1e-4
SETTLING_ITERATIONS = 10
TRIAL_ITERATIONS = 15  # a replaced atom has this long to lower the objective
MOST_FAILED_TRIALS = 4  # in a row, after which training is complete

MEMORY_FRACTION = 0.05  # The atoms remember about this fraction of the minibatches so far.
IDLE_BATCHES = 10  # An atom that this many minibatches in a row did not use is dead.


@dataclass
class _Learner:
    """What the two learners share. The atoms of `filters` are the ones to start from."""

    filters: Filters
    lasso: ConvLasso
    constraint: Constraint
    dtype: DType
    seed: int
    threads: int

    name = "train_conv"

    def dictionary(self, progress: Progress) -> Array:
        return progress.arrays["D"].astype(self.dtype)

    def _atoms(self, progress: Progress) -> Array:
        return forms.filters_of(progress.arrays["D"], self.filters.boundary).atoms

    def _stored(self, atoms: Array) -> Array:
        return forms.atoms_for_user(atoms, self.filters.axes, atoms.dtype)

    def _alternate(
        self,
        batch: Batch,
        atoms: Array,
        codes: SparseMaps,
        step_size: float,
        memory: Array,
    ) -> tuple[Update, SparseMaps, float]:
        """Improve the codes and then the atoms. Return them with the mean objective."""
        filters, (samples, domain) = self.filters._replace(atoms=atoms), batch
        residuals = operators.residuals(samples, filters, domain, codes, self.threads)
        rounds = WARM_ROUNDS if len(codes.values) else COLD_ROUNDS
        codes = self.lasso.descend(
            residuals, filters, domain, codes, CODING_TOLERANCE, rounds, self.threads
        )
        start = Update(atoms, residuals, step_size)
        new = atom_tools.updated(
            batch, filters, codes, start, memory, self.constraint, self.threads
        )
        objective = new.residuals @ new.residuals / 2 + self.lasso.penalty(codes)
        return new, codes, float(objective) / batch.size

    def _revived(self, atoms: Array, dead: Array, residuals: Batch, iteration: int) -> Array:
        """Replace the chosen atoms by patches that the codes fit badly."""
        rng = generator(self.seed, Purpose.REPLACEMENT, iteration)
        shape, atoms = atoms[dead].shape, atoms.copy()
        atoms[dead] = atom_tools.excerpts(residuals, shape, REVIVAL_DRAWS, self.constraint, rng)
        return atoms

    def _recentred(
        self, atoms: Array, codes: SparseMaps, residuals: Batch, memory: Array, iteration: int
    ) -> tuple[Array, SparseMaps] | None:
        if (iteration + 1) % RECENTRING_PERIOD:
            return None
        filters = self.filters._replace(atoms=atoms)
        shifted = atom_tools.recentred(residuals, filters, codes, memory, self.threads)
        return shifted and (self.constraint.project(shifted[0], atoms), shifted[1])


class _State(NamedTuple):
    atoms: Array
    velocity: Array  # the last move of the atoms
    codes: SparseMaps
    objective: float
    step_size: float
    streak: int  # the iterations in a row that lowered the objective


@dataclass
class BatchLearner(_Learner):
    """Uses all the signals in each iteration."""

    batch: Batch
    stops_when_settled: bool

    def _arrays(self, state: _State, failed_trials: int) -> dict[str, Array]:
        numbers = state.objective, state.step_size, state.streak, failed_trials
        arrays = {"D": self._stored(state.atoms), "velocity": state.velocity}
        return arrays | state.codes._asdict() | {"numbers": np.array(numbers)}

    def codes(self, progress: Progress) -> SparseMaps:
        return SparseMaps(*(progress.arrays[name] for name in SparseMaps._fields))

    def uses_atoms(self, progress: Progress) -> bool:
        return len(self.codes(progress).values) > 0

    def start(self) -> Progress:
        atoms, codes = self.filters.atoms, operators.no_codes(self.batch.size)
        state = _State(atoms, 0 * atoms, codes, np.inf, atom_tools.LONGEST_STEP, 0)
        return Progress(self._arrays(state, 0))

    def resume(self, progress: Progress) -> None:
        """A step needs only the arrays."""

    def _residuals(self, state: _State) -> Batch:
        filters, (samples, domain) = self.filters._replace(atoms=state.atoms), self.batch
        residuals = operators.residuals(samples, filters, domain, state.codes, self.threads)
        return Batch(residuals, domain)

    def _advanced(self, state: _State, iteration: int) -> _State:
        """Do one iteration. The objective of the result is that before any atom was replaced."""
        momentum = min(state.streak / (state.streak + MOMENTUM_DELAY), MOST_MOMENTUM)
        ahead = self.constraint.project(state.atoms + momentum * state.velocity, state.atoms)
        memory = np.zeros(len(ahead))
        new, codes, objective = self._alternate(
            self.batch, ahead, state.codes, state.step_size, memory
        )
        atoms, residuals = new.atoms, Batch(new.residuals, self.batch.domain)
        velocity = atoms - state.atoms
        streak = state.streak + 1 if objective <= state.objective else 0
        if (dead := atom_tools.usage(codes, len(atoms)) == 0).any():
            atoms, velocity[dead] = self._revived(atoms, dead, residuals, iteration), 0
        if shifted := self._recentred(atoms, codes, residuals, memory, iteration):
            velocity[~np.isclose(shifted[0], atoms).all(axis=(1, 2, 3))] = 0
            atoms, codes = shifted
        return _State(atoms, velocity, codes, objective, new.step_size, streak)

    def _redundant_atom(self, state: _State, attempt: int) -> int:
        """Rank the atoms by the energy that the most similar other atom could not take over."""
        similarities = atom_tools.coherences(state.atoms).max(axis=1)
        losses = atom_tools.usage(state.codes, len(state.atoms)) * (1 - similarities**2)
        return int(np.argsort(losses, kind="stable")[attempt % len(losses)])

    def _trial(self, state: _State, attempt: int, iteration: int) -> _State:
        count = len(state.atoms)
        dead = np.arange(count) == self._redundant_atom(state, attempt)
        atoms = self._revived(state.atoms, dead, self._residuals(state), iteration)
        codes = operators.kept_entries(state.codes, ~dead[state.codes.rows % count])
        state = state._replace(atoms=atoms, codes=codes, objective=np.inf, streak=0)
        for inner in range(TRIAL_ITERATIONS):
            state = self._advanced(state, inner)
        return state

    def step(self, progress: Progress) -> Step | None:
        objective, step_size, streak, failures = progress.arrays["numbers"].tolist()
        atoms, velocity = self._atoms(progress), progress.arrays["velocity"]
        state = _State(atoms, velocity, self.codes(progress), objective, step_size, int(streak))
        samples, past = self.batch.samples, progress.history.get("objective", [])
        gain = max(samples @ samples / (2 * self.batch.size) - objective, 0)
        margin = SETTLED_DECREASE * min(gain, objective)
        has_settled = len(past) > SETTLING_ITERATIONS and (
            past[-1 - SETTLING_ITERATIONS] - objective <= margin
        )
        if has_settled and failures < MOST_FAILED_TRIALS:
            trial = self._trial(state, int(failures), progress.iteration)
            is_better = trial.objective < objective - 2 * margin
            failures = 0 if is_better else failures + 1
            state = trial if is_better else state
        elif has_settled and self.stops_when_settled:
            return None
        else:
            state = self._advanced(state, progress.iteration)
        return Step(self._arrays(state, failures), {"objective": state.objective})


@dataclass
class MinibatchLearner(_Learner):
    """Each update stays close to the atoms, in proportion to their usage in earlier minibatches."""

    source: Shuffled | Stream

    def _arrays(self, atoms: Array, memory: Array, idle: Array, size: float) -> dict[str, Array]:
        return {"D": self._stored(atoms), "memory": memory, "idle": idle, "size": np.array(size)}

    def uses_atoms(self, progress: Progress) -> bool:
        return bool(progress.arrays["memory"].any())

    def start(self) -> Progress:
        zeros = np.zeros(len(self.filters.atoms))
        return Progress(self._arrays(self.filters.atoms, zeros, zeros, atom_tools.LONGEST_STEP))

    def resume(self, progress: Progress) -> None:
        self.source.skip(progress.iteration)

    def step(self, progress: Progress) -> Step | None:
        iteration, arrays = progress.iteration, progress.arrays
        if (batch := self.source.at(iteration)) is None:
            return None
        memory = arrays["memory"] * (1 - 1 / (1 + MEMORY_FRACTION * iteration))
        new, codes, objective = self._alternate(
            batch,
            self._atoms(progress),
            operators.no_codes(batch.size),
            float(arrays["size"]),
            memory,
        )
        atoms, residuals = new.atoms, Batch(new.residuals, batch.domain)
        if shifted := self._recentred(atoms, codes, residuals, memory, iteration):
            atoms = shifted[0]
        usage = atom_tools.usage(codes, len(atoms))
        idle = np.where(usage > 0, 0, arrays["idle"] + usage.any())
        if (dead := (idle >= IDLE_BATCHES) | (memory + usage == 0)).any():
            atoms = self._revived(atoms, dead, residuals, iteration)
        memory, idle = np.where(dead, 0, memory + usage), np.where(dead, 0, idle)
        return Step(self._arrays(atoms, memory, idle, new.step_size), {"objective": objective})
