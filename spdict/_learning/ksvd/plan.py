"""The checked arguments of a run of K-SVD, and the atoms that it starts from."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from spdict._backend.threads import SerialBlas
from spdict._base import checks
from spdict._base.constants.coding import Rule
from spdict._base.types import Array, DType, Signals
from spdict._coding.coders import Lasso, Omp
from spdict._learning import atoms as atom_tools
from spdict._learning import identity
from spdict._learning.batches import Purpose, generator
from spdict._learning.fit import Problem
from spdict._learning.ksvd import offset
from spdict._learning.ksvd.learner import Options

MOST_ITERATIONS = 200  # this only ends a run that converges unusually slowly
TOLERANCE = 2e-3  # a smaller relative gain in five iterations is not worth its cost


def checked_coder(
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
    has_end: bool  # whether the user has chosen that number

    @classmethod
    def checked(
        cls,
        signals: Signals,
        K: object,
        limits: tuple[Any, ...],
        D: object,
        iter: object,
        tol: object,
        exact: object,
        coder: str,
        rule: str | None,
        fixed: object,
        split: object,
        by_minibatch: bool = False,
    ) -> Plan:
        m, n = signals.shape
        given = None if D is None else checks.finite_atoms("D", D, m, "X", n)
        dtype, atom_count = checks.precision(signals, given), _atom_count(K, given)
        usual_tolerance = TOLERANCE if iter is None else None
        checks.require(
            not by_minibatch or all(np.size(limit) == 1 for limit in limits),
            "with minibatches, L, eps and lambda1 must be single numbers",
        )
        L, eps, lambda1 = limits
        chosen = checked_coder(n, coder, L, eps, lambda1, rule)
        options = Options(
            chosen,
            exact=not by_minibatch if exact is None else checks.flag("exact", exact),
            fixed=checks.integer("fixed", fixed, 0, 1 if given is None else given.shape[1]),
            split=checks.flag("split", split),
            tolerance=usual_tolerance if tol is None else checks.number("tol", tol),
        )
        if given is None and options.fixed:
            given = np.ones((m, 1))
        iterations = MOST_ITERATIONS if iter is None else checks.integer("iter", iter)
        return cls(chosen, options, given, atom_count, dtype, iterations, iter is not None)

    def job(
        self, X: object, mask: Signals | None, seed: object, limit_outliers: bool
    ) -> identity.Job:
        coder = self.coder
        is_classical = isinstance(coder, Omp) and coder.rule == Rule.CLASSICAL_OMP
        return {
            "X": X,
            "mask": mask,
            "precision": self.dtype,
            "K": self.atom_count,
            "D": self.given,
            "coder": "omp" if isinstance(coder, Omp) else "lasso",
            "rule": "classical" if is_classical else "forward",
            "L": coder.max_atoms,
            "eps": coder.max_error if isinstance(coder, Omp) else 0.0,
            "lambda1": coder.lambda1,
            "exact": self.options.exact,
            "fixed": self.options.fixed,
            "split": self.options.split,
            "limit_outliers": limit_outliers,
            "seed": seed,
        }

    def start(
        self, problem: Problem, seed: int, threads: int, columns: slice | Array = slice(None)
    ) -> Array:
        """Return the given atoms, followed by atoms that are drawn from these columns."""
        sample = problem.of_columns(columns)
        signals = atom_tools.completed(checks.column_major(sample.signals, self.dtype), sample.mask)
        atom_tools.typical_norm(signals, checks.FLOAT64)  # refuses data that is out of range
        with SerialBlas():
            rng = generator(seed, Purpose.START)
            if is_scarce := atom_tools.is_scarcely_observed(problem.mask, self.atom_count):
                signals = atom_tools.principal_directions(
                    problem.signals, problem.mask, self.atom_count, rng
                )
            atoms = atom_tools.starting_atoms(self.given, self.atom_count, signals, self.dtype, rng)
            # The lasso pays for the mean in any atom, and a code of one atom cannot do without it.
            if is_scarce or isinstance(self.coder, Lasso) or np.max(self.coder.max_atoms) < 2:
                return atoms
            given = 0 if self.given is None else self.given.shape[1]
            return offset.better_start(problem, atoms, given, rng, threads)
