"""K-SVD and MOD as their authors published them, for use as baselines.

Problem: minimise |X - DA|^2 with at most L atoms per signal, or the number of atoms for a given
error, over unit-norm atoms D and codes A.
Method: each iteration codes the signals by OMP, updates the atoms, and then replaces each atom that
few signals use, or that nearly repeats another, by one of the worst-represented signals. Unlike
`KsvdLearner`, it never splits an atom, and it does not test whether a replacement helps.
Invariant: an iteration depends only on its number, the seed and the dictionary that it starts from.
References: Aharon, Elad and Bruckstein, "K-SVD: an algorithm for designing overcomplete
dictionaries for sparse representation", 2006. Rubinstein, Zibulevsky and Elad, "Efficient
implementation of the K-SVD algorithm using batch orthogonal matching pursuit", 2008. Engan, Aase
and Husoy, "Method of optimal directions for frame design", 1999.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import scipy

from spdict._backend.codes import Codes
from spdict._backend.dictionary import SolverDictionary
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import norms, unit_columns
from spdict._base.types import Array
from spdict._coding.coders import Omp
from spdict._kernels import kernels
from spdict._learning.atoms import nearest_cosines, starting_atoms, typical_norm
from spdict._learning.fit import Fit, Problem
from spdict._learning.loop import Loop, Step
from spdict._learning.storage import Progress

# The toolboxes replace an atom that fewer signals use, or whose cosine with another is larger.
FEWEST_USES = 4
LARGEST_COSINE = 0.99
CONSTANT_ROUNDINGS = 16  # a column that varies by fewer rounding errors than this is constant


class Method(NamedTuple):
    """`update` is a rank-one SVD per atom, one alternating step towards it, or MOD's."""

    coder: Omp
    update: Literal["exact", "approximate", "least squares"]
    largest_cosine: float = LARGEST_COSINE
    constant_atom: bool = False  # the first atom is constant, and the others have mean zero


def without_means(columns: Array) -> Array:
    """Subtract from each column its mean. A constant column becomes exactly zero."""
    centred: Array = np.asfortranarray(columns - columns.mean(axis=0, dtype=float), columns.dtype)
    noise = CONSTANT_ROUNDINGS * np.finfo(columns.dtype).eps * norms(columns)
    centred[:, norms(centred) <= noise] = 0
    return centred


class PublishedLearner:
    name = "ksvd"

    def __init__(self, signals: Array, method: Method, count: int, given: Array | None, seed: int):
        """Start from the first non-zero columns of `given`, and then from random signals."""
        dtype = checks.precision(signals, given)
        signals = checks.column_major(signals, dtype)
        typical_norm(signals, dtype)  # refuses data that is out of range
        self.problem = Problem(signals, method.coder)
        self.method, self.seed, self.threads = method, seed, thread_count(-1)
        self.fixed = int(method.constant_atom)
        # An atom of mean zero can only fit the centred signals, so those are what it learns from.
        self.targets = without_means(signals) if self.fixed else signals
        if given is not None:
            given = without_means(given.astype(dtype, copy=False)) if self.fixed else given
            given = given[:, np.flatnonzero(given.any(axis=0))[: count - self.fixed]]
        with SerialBlas():
            free = starting_atoms(given, count - self.fixed, self.targets, dtype, self._rng(0))
        self.first_atoms = self._with_constant(free)
        self._last_fit: Fit | None = None

    def _rng(self, iteration: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, iteration])

    def _with_constant(self, free: Array) -> Array:
        if not self.fixed:
            return free
        constant = np.ones((len(free), 1))
        return unit_columns(np.hstack([constant, without_means(free)]), free.dtype)

    def dictionary(self, progress: Progress) -> Array:
        return progress.arrays["D"]

    def start(self) -> Progress:
        return Progress({"D": self.first_atoms})

    def resume(self, progress: Progress) -> None:
        """A step needs only the dictionary."""

    def _sweep(self, atoms: Array, codes: Codes, iteration: int) -> None:
        """Update each free atom together with its coefficients, in random order and in place."""
        order = self.fixed + self._rng(iteration).permutation(atoms.shape[1] - self.fixed)
        kernels(atoms.dtype).sweep_atoms(
            self.targets,
            None,
            None,
            None,
            atoms,
            codes,
            codes.transposed(),
            order.astype(np.intp),
            self.method.update == "exact",
            self.threads,
        )

    def _least_squares(self, atoms: Array, codes: Codes) -> None:
        """Fit all the free atoms at once, and move their norms into the codes, in place."""
        precise = codes.astype(checks.FLOAT64).to_array()[self.fixed :]
        free = atoms[:, self.fixed :]
        gram = (precise @ precise.T).toarray()
        # The smallest change is taken, so an atom that the codes do not determine stays as it is.
        fitted = free + scipy.linalg.lstsq(gram, precise @ self.targets.T - gram @ free.T)[0].T
        lengths = norms(fitted)
        np.divide(fitted, lengths, out=free, where=lengths > 0, casting="same_kind")
        codes.values[:] *= np.concatenate([np.ones(self.fixed), lengths])[codes.rows]

    def _updated(self, atoms: Array, iteration: int) -> Fit:
        codes = self.problem.encode(SolverDictionary(atoms), self.threads)
        atoms = atoms.copy(order="F")
        atoms[:, : self.fixed] = 0  # the constant atom has no part in the centred signals
        if self.method.update == "least squares":
            self._least_squares(atoms, codes)
        else:
            self._sweep(atoms, codes, iteration)
        atoms = self._with_constant(atoms[:, self.fixed :])
        return self.problem.evaluate(atoms, codes, self.threads)

    def _worst_signals(self, fit: Fit) -> Iterator[Array]:
        """Yield the non-zero signals as unit atoms, the worst-represented first."""
        for column in np.argsort(-fit.errors, kind="stable"):
            if self.targets[:, column].any():
                yield unit_columns(self.targets[:, [column]], fit.atoms.dtype)[:, 0]

    def _cleaned(self, fit: Fit) -> Array:
        """Replace the rarely used atoms, and the first of each pair of similar ones."""
        atoms, worst = fit.atoms.copy(order="F"), self._worst_signals(fit)
        limit = self.method.largest_cosine if self.method.largest_cosine < 1 else math.inf
        is_due = np.bincount(fit.codes.rows, minlength=atoms.shape[1]) < FEWEST_USES
        is_due |= nearest_cosines(np.asfortranarray(atoms[:, ::-1]))[::-1] > limit
        for j in range(self.fixed, atoms.shape[1]):
            if is_due[j] and (signal := next(worst, None)) is not None:
                atoms[:, j] = signal
                is_due |= abs(signal @ atoms) > limit  # a later atom may repeat the new one
        return atoms

    def step(self, progress: Progress) -> Step:
        self._last_fit = None  # this frees the last codes before the next ones are made
        fit = self._last_fit = self._updated(self.dictionary(progress), progress.iteration + 1)
        atoms = self._cleaned(fit)
        figures = {
            "rmse": math.sqrt(fit.errors.mean() / len(atoms)),
            "atoms": len(fit.codes.values) / fit.codes.width,
            "replaced": float(np.count_nonzero((atoms != fit.atoms).any(axis=0))),
        }
        return Step({"D": atoms}, figures)

    def train(self, iterations: int, loop: Loop) -> tuple[Array, dict[str, list[float]]]:
        """Return the atoms, and the figures of each iteration from before its replacements."""
        progress = loop.run(self, iterations)
        return self.dictionary(progress), progress.history

    def final_codes(self, atoms: Array) -> Codes:
        """Return the codes as the last iteration refitted them, wherever they still hold.

        A signal that used a replaced atom is coded again. With a bound on the error all the signals
        are, because a refit can raise the error of a single signal above the bound.
        """
        fit, dictionary = self._last_fit, SolverDictionary(atoms)
        with SerialBlas():
            if fit is None or not self.method.coder.minimises_error:
                return self.problem.encode(dictionary, self.threads)
            is_replaced = (atoms != fit.atoms).any(axis=0)
            if not len(stale := np.unique(fit.codes.columns[is_replaced[fit.codes.rows]])):
                return fit.codes
            fresh = self.problem.of_columns(stale).encode(dictionary, self.threads)
        return fit.codes.with_columns(stale, fresh)
