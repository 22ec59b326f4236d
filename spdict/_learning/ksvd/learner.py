"""K-SVD.

Problem: minimise the objective of a coder, such as |X - DA|^2 with at most L atoms per signal, over
unit-norm atoms D and codes A.
Method: each iteration codes the signals, refits each atom together with its coefficients by a
rank-one approximation, perhaps splits an atom, and replaces the unused atoms.
Invariant: an iteration depends only on the dictionary that it starts from.
Reference: Aharon, Elad and Bruckstein, "K-SVD: an algorithm for designing overcomplete dictionaries
for sparse representation", 2006.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdict._backend.codes import Codes
from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._base.types import Array, Signals
from spdict._coding.coders import Coder
from spdict._learning.fit import Fit, Problem
from spdict._learning.ksvd import updates
from spdict._learning.loop import Step, has_levelled_off
from spdict._learning.storage import Progress

# Splits begin when the median atom turns by less than 1.8 degrees in a sweep. This is one minus
# the cosine of that angle. Before then, the sweeps themselves still make progress.
SMALL_TURN = 5e-4
CONVERGENCE_WINDOW = 5  # greedy coding can raise the objective for a few iterations
FIGURES = "objective", "error", "atoms"


@dataclass(frozen=True)
class Options:
    coder: Coder  # already scaled for the mask
    exact: bool = True
    fixed: int = 0
    split: bool = True
    tolerance: float | None = None

    def has_converged(self, objectives: list[float]) -> bool:
        return has_levelled_off(objectives, CONVERGENCE_WINDOW, self.tolerance)


class Factorisation(NamedTuple):
    """The signals, the starting atoms and the mask, as a `Problem` holds them."""

    signals: Signals
    atoms: Array
    mask: Signals | None = None


class KsvdState(NamedTuple):
    atoms: Array
    previous_atoms: Array | None = None  # the last codes can be computed again from these

    @classmethod
    def of(cls, progress: Progress) -> KsvdState:
        return cls(progress.arrays["D"], progress.arrays.get("previous_D"))

    def arrays(self) -> dict[str, Array]:
        previous = {} if self.previous_atoms is None else {"previous_D": self.previous_atoms}
        return {"D": self.atoms} | previous


def totals(fit: Fit) -> Array:
    """Return the sums of the FIGURES over the signals."""
    return np.array([fit.costs().sum(), fit.errors.sum(), len(fit.codes.values)])


def require_codes(atoms: float, error: float) -> None:
    """Refuse a run whose codes have no atoms, unless its signals are zero too."""
    checks.require(
        atoms or not error, "every code is zero, so nothing was learned: lower eps or lambda1"
    )


class KsvdLearner:
    name = "ksvd"

    def __init__(self, inputs: Factorisation, options: Options, threads: int) -> None:
        signals = checks.column_major(inputs.signals, inputs.signals.dtype)
        self.problem = Problem(signals, options.coder, inputs.mask)
        self.first_atoms = inputs.atoms
        self.options = options
        self.threads = threads
        self.free = np.arange(options.fixed, inputs.atoms.shape[1], dtype=np.intp)
        self._last_fit: Fit | None = None

    def dictionary(self, progress: Progress) -> Array:
        return KsvdState.of(progress).atoms

    def start(self) -> Progress:
        return Progress(KsvdState(self.first_atoms).arrays())

    def resume(self, progress: Progress) -> None:
        """Check that the run has not passed its end. A step needs only the dictionary."""
        objectives = progress.history.get("objective", [])
        checks.require(
            not any(
                self.options.has_converged(objectives[:done]) for done in range(len(objectives))
            ),
            "the checkpoint is from a run with other data or options: with this tol and iter,"
            f" training stops before its iteration {progress.iteration}",
        )

    def should_split(self, before: Array, after: Array) -> bool:
        turns = 1 - abs(np.einsum("ij,ij->j", before, after))
        return self.options.split and bool(np.median(turns) < SMALL_TURN)

    def final_codes(self, progress: Progress) -> Codes:
        """With L alone, return the codes as the last iteration refitted them. Else code again."""
        atoms, previous_atoms = KsvdState.of(progress)
        if self.options.coder.minimises_error:
            if self._last_fit is None and previous_atoms is not None:
                self.iterate(previous_atoms)  # a checkpoint holds no codes
            if self._last_fit is not None and np.array_equal(self._last_fit.atoms, atoms):
                return self._last_fit.codes
        self._last_fit = None
        return self.problem.encode(SolverDictionary(atoms), self.threads)

    def iterate(self, atoms: Array) -> tuple[KsvdState, Array]:
        """Return the next state, and the means of the FIGURES."""
        self._last_fit = None  # this frees the last codes before the next ones are made
        fit = updates.sweep(self.problem, atoms, self.free, self.options.exact, self.threads)
        if self.should_split(atoms, fit.atoms):
            fit = updates.split(fit, self.free, self.options.exact, self.threads)
        is_used = np.zeros(atoms.shape[1], bool)
        is_used[fit.codes.rows] = True
        if len(unused := self.free[~is_used[self.free]]):
            updates.replace_unused(fit, unused)
        self._last_fit = fit
        return KsvdState(fit.atoms, atoms), totals(fit) / fit.codes.width

    def step(self, progress: Progress) -> Step | None:
        if self.options.has_converged(progress.history.get("objective", [])):
            return None
        state, means = self.iterate(self.dictionary(progress))
        return Step(state.arrays(), dict(zip(FIGURES, means.tolist(), strict=True)))
