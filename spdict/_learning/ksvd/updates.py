"""The three ways in which K-SVD changes its atoms: a sweep, a split and a replacement."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes, for_kernels
from spdict._backend.dictionary import SolverDictionary
from spdict._base.columns import dense_columns, is_sparse, observed_fraction, unit_columns
from spdict._base.types import Array, Signals
from spdict._kernels import kernels
from spdict._learning.atoms import CANDIDATES_PER_ATOM, is_scarcely_observed, nearest_cosines
from spdict._learning.fit import Fit, Problem

SPLIT_CANDIDATES = 8  # each one costs about as much as the update of one atom
# A trial split copies the signals that use the atom. It may copy the larger of these two amounts.
LARGEST_TRIAL_FRACTION = 0.25
LARGEST_TRIAL_COUNT = 20_000
LEAST_SPLIT_GAIN = 1e-6  # a smaller relative gain may be a rounding error
DISTINCT_COSINE = 1 - 1e-5  # an atom that is closer to another one would be unused again


def usage(codes: Codes) -> Array:
    """Return, for each atom, the sum of its squared coefficients."""
    return np.bincount(codes.rows, np.square(codes.values, dtype=float), codes.height)


def _hidden_weights(fit: Fit, mask: Signals, by_atom: Codes) -> Array:
    """Return, for each atom, the weight of a penalty on what it predicts for hidden entries.

    A rank-one fit to the observed entries alone may have no minimum: it can keep improving while
    the hidden entries grow without bound. The weight is the fraction of the energy that the atom
    leaves unexplained in the signals that use it, so an exact fit is not biased. If long signals
    are scarcely observed, it is lowered so that their hidden entries cannot outweigh the others.
    """
    observed = observed_fraction(mask)
    unexplained = by_atom.column_sums(fit.errors[by_atom.rows])
    explained = by_atom.column_sums(np.square(by_atom.values, dtype=float) * observed[by_atom.rows])
    weights: Array = unexplained / np.maximum(unexplained + explained, np.finfo(float).tiny)
    return weights * observed.mean() if is_scarcely_observed(mask, len(weights)) else weights


def _for_sweeps(problem: Problem, atoms: Array, codes: Codes, threads: int) -> Array | Codes:
    """Return the signals or, under a sparse mask, their residuals."""
    signals, _, mask = problem
    if is_sparse(signals) and is_sparse(mask):
        signals = cpu.observed_residuals(signals, atoms, codes, threads)
    return for_kernels(signals)


def sweep(problem: Problem, atoms: Array, chosen: Array, exact: bool, threads: int) -> Fit:
    """Code the signals, then update a copy of the chosen atoms together with their coefficients."""
    codes = problem.encode(SolverDictionary(atoms), threads)
    return refit(problem, atoms, codes, chosen, exact, threads)


def refit(
    problem: Problem,
    atoms: Array,
    codes: Codes,
    chosen: Array,
    exact: bool,
    threads: int,
    inertias: Array | None = None,
) -> Fit:
    """Update a copy of the chosen atoms, and their coefficients in `codes` itself.

    An atom with the inertia w is also fitted to sqrt(w) times its old value.
    """
    _, coder, mask = problem
    by_atom, atoms, weights = codes.transposed(), atoms.copy(order="F"), None
    penalties = None if coder.l1_penalty is None else np.full(codes.width, coder.l1_penalty)
    if mask is not None:
        weights = _hidden_weights(problem.evaluate(atoms, codes, threads), mask, by_atom)
    kernels(atoms.dtype).sweep_atoms(
        _for_sweeps(problem, atoms, codes, threads),
        mask,
        penalties,
        weights,
        atoms,
        codes,
        by_atom,
        chosen,
        exact,
        threads,
        inertias,
    )
    return problem.evaluate(atoms, codes, threads)


def replace_unused(fit: Fit, unused: Array) -> None:
    """Overwrite the unused atoms with the worst-represented signals that differ from every atom."""
    count = min(CANDIDATES_PER_ATOM * len(unused), len(fit.errors))
    worst = np.argpartition(-fit.errors, count - 1)[:count]
    worst = worst[np.argsort(-fit.errors[worst], kind="stable")]
    atoms, signals = fit.atoms, dense_columns(fit.filled(worst), slice(None))
    candidates = unit_columns(signals, atoms.dtype)
    is_new = nearest_cosines(np.hstack([atoms, candidates]), atoms.shape[1]) < DISTINCT_COSINE
    candidates = candidates[:, is_new & (fit.errors[worst] > 0)][:, : len(unused)]
    atoms[:, unused[: candidates.shape[1]]] = candidates


def _propose_split(
    fit: Fit, by_atom: Codes, free: Array, threads: int
) -> tuple[Array, Array] | None:
    """Return the numbers of the atom to split and of the atom to give up, and their new values."""
    atoms, problem = fit.atoms, fit.problem
    used = free[by_atom.sizes[free] > 0]
    if len(used) < 2:
        return None
    energies = by_atom.column_sums(np.square(by_atom.values, dtype=float))
    distinctness = 1 - np.minimum(nearest_cosines(atoms), 1) ** 2
    least_useful = used[np.argmin((energies * distinctness)[used])]
    largest_trial = max(fit.codes.width * LARGEST_TRIAL_FRACTION, LARGEST_TRIAL_COUNT)
    others = used[(used != least_useful) & (by_atom.sizes[used] <= largest_trial)]
    if not len(others):
        return None
    errors = by_atom.column_sums(fit.errors[by_atom.rows])
    candidates = others[np.argsort(-errors[others], kind="stable")[:SPLIT_CANDIDATES]]
    signals = _for_sweeps(problem, atoms, fit.codes, threads)
    directions, gains = kernels(atoms.dtype).residual_directions(
        signals, problem.mask, atoms, fit.codes, by_atom, candidates, threads
    )
    best = np.argmax(gains)
    chosen = candidates[best]
    if not (gains[best] > 0 and energies[chosen] > 0):
        return None
    offset = np.sqrt(gains[best] / energies[chosen]) * directions[:, best]
    halves = atoms[:, [chosen]] + np.outer(offset, [1, -1])
    return np.array([chosen, least_useful], np.intp), unit_columns(halves, atoms.dtype)


def split(fit: Fit, free: Array, exact: bool, threads: int) -> Fit:
    """Try two atoms in place of one that leaves a structured residual, and of the least useful one.

    The move is kept only if it lowers the objective. It then overwrites `fit.errors`.
    """
    by_atom = fit.codes.transposed()
    if (proposal := _propose_split(fit, by_atom, free, threads)) is None:
        return fit
    atoms, (pair, halves) = fit.atoms.copy(order="F"), proposal
    atoms[:, pair] = halves
    affected = np.union1d(*(by_atom.rows[by_atom.starts[j] : by_atom.starts[j + 1]] for j in pair))
    trial = sweep(fit.problem.of_columns(affected), atoms, pair, exact, threads)
    if not trial.costs().sum() < fit.costs()[affected].sum() * (1 - LEAST_SPLIT_GAIN):
        return fit
    fit.errors[affected] = trial.errors
    return fit._replace(atoms=trial.atoms, codes=fit.codes.with_columns(affected, trial.codes))


def tested_split(
    fit: Fit, test_cost: Callable[[Array], float], free: Array, exact: bool, threads: int
) -> Array:
    """Return the atoms after a split, if that also lowers their cost on other signals."""
    atoms = split(fit, free, exact, threads).atoms
    return atoms if atoms is fit.atoms or test_cost(atoms) < test_cost(fit.atoms) else fit.atoms
