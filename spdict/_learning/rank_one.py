"""K-SVD (Aharon, Elad and Bruckstein, 2006): one iteration of it.

An iteration depends on nothing but the dictionary that it starts from.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes
from spdict._backend.dictionary import DenseDictionary
from spdict._base import checks
from spdict._base.columns import dense_columns, unit_columns
from spdict._base.types import Array
from spdict._coding.coders import Coder
from spdict._kernels import kernels
from spdict._learning import atoms as atom_tools
from spdict._learning.loop import Step
from spdict._learning.storage import Progress

SETTLED = 5e-4  # one less the cosine by which a typical atom turns in a sweep
SPLIT_CANDIDATES = 8
CONVERGENCE_WINDOW = 5


@dataclass(frozen=True)
class Options:
    coder: Coder  # already scaled for the mask
    exact: bool = True
    fixed: int = 0
    split: bool = True
    tolerance: float | None = None


class Factorisation(NamedTuple):
    """Column-major signals, their mask, and the atoms that are being fitted to them."""

    signals: Array
    atoms: Array
    mask: Array | None = None

    def of_columns(self, columns: slice | Array) -> Factorisation:
        mask = None if self.mask is None else self.mask[:, columns]
        return Factorisation(dense_columns(self.signals, columns), self.atoms, mask)

    def codes(self, coder: Coder, threads: int) -> Codes:
        return coder.encode(
            self.signals, DenseDictionary(self.atoms), threads, mask=self.mask
        ).codes

    def squared_errors(self, codes: Codes, threads: int) -> Array:
        return cpu.squared_errors(self.signals, self.atoms, codes, threads, self.mask)


class Fit(NamedTuple):
    inputs: Factorisation
    coder: Coder
    codes: Codes
    errors: Array

    def costs(self) -> Array:
        return self.coder.objective(self.codes, self.errors)


class KsvdLearner:
    name = "ksvd"

    def __init__(self, inputs: Factorisation, options: Options, threads: int) -> None:
        """`inputs` holds the starting atoms, and signals and a mask that are column-major."""
        self.inputs = inputs
        self.options = options
        self.threads = threads
        self.kernels = kernels(inputs.atoms.dtype)
        self.fit: Fit | None = None

    def dictionary(self, progress: Progress) -> Array:
        return progress.arrays["D"]

    def start(self) -> Progress:
        return Progress({"D": self.inputs.atoms})

    def resume(self, progress: Progress) -> None:
        """A step needs only the dictionary. The run must not have passed its end."""
        objectives = progress.history.get("objective", [])
        checks.require(
            not any(self.has_converged(objectives[:done]) for done in range(len(objectives))),
            "the checkpoint is from a run with other data or options: with this tol and iter,"
            f" training stops before its iteration {progress.iteration}",
        )

    def _hidden_weights(self, inputs: Factorisation, codes: Codes, by_atom: Codes) -> Array:
        """Return, for each atom, the weight of a penalty on what it predicts for hidden entries.

        A rank-one fit to the observed entries alone may have no minimum: it can keep improving
        while the hidden entries grow without bound. The weight is the fraction of the energy that
        the atom leaves unexplained in the signals that use it, so an exact fit is not biased.
        """
        assert inputs.mask is not None
        errors = inputs.squared_errors(codes, self.threads)
        observed = np.count_nonzero(inputs.mask, axis=0) / len(inputs.mask)
        unexplained = by_atom.column_sums(errors[by_atom.rows])
        explained = by_atom.column_sums(
            np.square(by_atom.values, dtype=float) * observed[by_atom.rows]
        )
        weights: Array = unexplained / np.maximum(unexplained + explained, np.finfo(float).tiny)
        return weights

    def _improved(self, inputs: Factorisation, coder: Coder, chosen: Array) -> Fit:
        """Code the signals, then update a copy of the chosen atoms, with their coefficients."""
        codes = inputs.codes(coder, self.threads)
        by_atom = codes.transposed()
        inputs = inputs._replace(atoms=inputs.atoms.copy(order="F"))
        penalties = None if coder.l1_penalty is None else np.full(codes.width, coder.l1_penalty)
        self.kernels.sweep_atoms(
            np.asfortranarray(inputs.signals),
            None if inputs.mask is None else np.asfortranarray(inputs.mask),
            penalties,
            None if inputs.mask is None else self._hidden_weights(inputs, codes, by_atom),
            inputs.atoms,
            codes,
            by_atom,
            chosen,
            self.options.exact,
            self.threads,
        )
        return Fit(inputs, coder, codes, inputs.squared_errors(codes, self.threads))

    def replace_unused(self, fit: Fit, unused: Array) -> None:
        """By the worst-represented signals, each unlike the atoms that there are."""
        count = min(4 * len(unused), len(fit.errors))
        worst = np.argpartition(-fit.errors, count - 1)[:count]
        worst = worst[np.argsort(-fit.errors[worst], kind="stable")]
        atoms, part = fit.inputs.atoms, fit.inputs.of_columns(worst)
        signals = np.asarray(part.signals)
        if part.mask is not None:
            signals = np.where(part.mask, signals, atoms @ fit.codes.to_array()[:, worst])
        candidates = unit_columns(signals, atoms.dtype)
        atoms_and_candidates = np.hstack([atoms, candidates])
        is_new = atom_tools.nearest_cosines(atoms_and_candidates, atoms.shape[1]) < 1 - 1e-5
        candidates = candidates[:, is_new & (fit.errors[worst] > 0)][:, : len(unused)]
        atoms[:, unused[: candidates.shape[1]]] = candidates

    def split(self, fit: Fit, free: Array) -> Fit:
        """Try two atoms where one leaves a structured residual, giving up the least useful atom."""
        atoms, by_atom = fit.inputs.atoms, fit.codes.transposed()
        used = free[by_atom.sizes[free] > 0]
        if len(used) < 2:
            return fit
        energies = by_atom.column_sums(np.square(by_atom.values, dtype=float))
        distinctness = 1 - np.minimum(atom_tools.nearest_cosines(atoms), 1) ** 2
        spare = used[np.argmin((energies * distinctness)[used])]
        # Trying an atom that most signals use would copy most of X.
        others = used[(used != spare) & (by_atom.sizes[used] <= max(fit.codes.width / 4, 20_000))]
        if not len(others):
            return fit
        burdens = by_atom.column_sums(fit.errors[by_atom.rows])
        candidates = others[np.argsort(-burdens[others], kind="stable")[:SPLIT_CANDIDATES]]
        directions, gains = self.kernels.residual_directions(
            np.asarray(fit.inputs.signals),
            fit.inputs.mask,
            atoms,
            fit.codes,
            by_atom,
            candidates,
            self.threads,
        )
        best = np.argmax(gains)
        crowded = candidates[best]
        if not (gains[best] > 0 and energies[crowded] > 0):
            return fit
        offset = np.sqrt(gains[best] / energies[crowded]) * directions[:, best]
        halves = atoms[:, [crowded]] + np.outer(offset, [1, -1])
        pair = np.array([crowded, spare], np.intp)
        affected = np.union1d(
            *(by_atom.rows[by_atom.starts[j] : by_atom.starts[j + 1]] for j in pair)
        )
        part = fit.inputs.of_columns(affected)._replace(atoms=atoms.copy(order="F"))
        part.atoms[:, pair] = unit_columns(halves, atoms.dtype)
        trial = self._improved(part, fit.coder.of_columns(affected), pair)
        if not trial.costs().sum() < fit.costs()[affected].sum() * (1 - 1e-6):
            return fit
        fit.errors[affected] = trial.errors
        return fit._replace(
            inputs=fit.inputs._replace(atoms=trial.inputs.atoms),
            codes=fit.codes.with_columns(affected, trial.codes),
        )

    def should_split(self, before: Array, after: Array) -> bool:
        """Once a sweep hardly turns the atoms."""
        turns = 1 - abs(np.einsum("ij,ij->j", before, after))
        return self.options.split and bool(np.median(turns) < SETTLED)

    def has_converged(self, objectives: list[float]) -> bool:
        earlier = objectives[:-CONVERGENCE_WINDOW]
        if self.options.tolerance is None or not earlier:
            return False
        return min(earlier) - min(objectives) <= self.options.tolerance * min(objectives)

    def final_codes(self, progress: Progress) -> Codes:
        """With L alone, return the codes as the last iteration refitted them."""
        coder, atoms = self.options.coder, progress.arrays["D"]
        if coder.minimises_error:
            if self.fit is None and "previous_D" in progress.arrays:
                self._iterate(progress.arrays["previous_D"])  # a checkpoint holds no codes
            if self.fit is not None and np.array_equal(self.fit.inputs.atoms, atoms):
                return self.fit.codes
        self.fit = None
        return self.inputs._replace(atoms=atoms).codes(coder, self.threads)

    def _iterate(self, atoms: Array) -> Fit:
        self.fit = None  # frees the last codes before the next are made
        free = np.arange(self.options.fixed, atoms.shape[1], dtype=np.intp)
        fit = self._improved(self.inputs._replace(atoms=atoms), self.options.coder, free)
        if self.should_split(atoms, fit.inputs.atoms):
            fit = self.split(fit, free)
        is_used = np.zeros(atoms.shape[1], bool)
        is_used[fit.codes.rows] = True
        if len(unused := free[~is_used[free]]):
            self.replace_unused(fit, unused)
        self.fit = fit
        return fit

    def step(self, progress: Progress) -> Step | None:
        if self.has_converged(progress.history.get("objective", [])):
            return None
        fit = self._iterate(progress.arrays["D"])
        figures = {
            "objective": float(fit.costs().mean()),
            "error": float(fit.errors.mean()),
            "atoms": len(fit.codes.values) / fit.codes.width,
        }
        return Step({"D": fit.inputs.atoms, "previous_D": progress.arrays["D"]}, figures)
