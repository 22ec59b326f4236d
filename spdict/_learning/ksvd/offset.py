"""Starting atoms for signals that share a large mean.

Such signals all point the same way, and so do atoms that are drawn from them. K-SVD does not leave
that state: two atoms are then needed to form one direction of the variation. The alternative is one
atom for the mean, with the others orthogonal to it. That is worse if the mean is only the result of
positive coefficients, so a short run on a small dictionary decides between the two.
"""

from __future__ import annotations

import numpy as np

from spdict._backend.dictionary import SolverDictionary
from spdict._base.columns import norms, unit_columns
from spdict._base.types import Array
from spdict._learning.atoms import completed
from spdict._learning.fit import Problem
from spdict._learning.ksvd import updates

LEAST_MEAN_ENERGY = 0.1  # of the total; a smaller mean does little harm
# If more of the variance lies along the mean, as with the brightness of image patches, then it is
# an ordinary principal direction, and the two starts are equally good.
MOST_VARIANCE_ALONG_MEAN = 0.5
MASKED_SIGNALS = 128  # are enough to estimate a large mean
SAME_COSINE = 0.99  # a given atom that is this close to the mean already stands for it
LEAST_REMAINDER = 1e-5  # less of a unit atom than this is mostly rounding error in float32
TRIAL_SIGNALS = 2048  # at most, which bounds the cost of the trial
TRIAL_SIGNALS_PER_ATOM = 6  # with fewer, or with fewer sweeps, the trial often chooses wrongly
TRIAL_SWEEPS = 3
TRAINING_FRACTION = 0.75  # of the trial's signals; the others measure the result


def _offset_direction(sample: Problem) -> Array | None:
    """Return the unit mean, if it is large and its coefficient is nearly constant."""
    if sample.mask is not None:  # the hidden entries are filled in, which takes a dense copy
        sample = sample.of_columns(slice(MASKED_SIGNALS))
    signals = completed(sample.signals, sample.mask)
    mean = np.asarray(signals.mean(axis=1, dtype=float))
    energy, mean_energy = np.mean(np.square(norms(signals))), mean @ mean
    if not mean_energy > LEAST_MEAN_ENERGY * energy:
        return None
    direction: Array = mean / np.sqrt(mean_energy)
    is_steady = np.var(direction @ signals) < MOST_VARIANCE_ALONG_MEAN * (energy - mean_energy)
    return direction if is_steady else None


def _around(direction: Array, atoms: Array, given: int) -> Array:
    """Make the drawn atoms orthogonal to the direction, and make sure that one atom has it."""
    result, drawn = atoms.copy(order="F"), atoms[:, given:]
    remainders = drawn - np.outer(direction, direction @ drawn)
    is_kept = norms(remainders) < LEAST_REMAINDER
    result[:, given:] = np.where(is_kept, drawn, unit_columns(remainders, atoms.dtype))
    if not np.any(abs(direction @ atoms[:, :given]) > SAME_COSINE):
        result[:, given] = direction
    return result


def _trial_cost(training: Problem, test: Problem, atoms: Array, given: int, threads: int) -> float:
    free = np.arange(given, atoms.shape[1], dtype=np.intp)
    for _ in range(TRIAL_SWEEPS):
        atoms = updates.sweep(training, atoms, free, False, threads).atoms
    return test.solve(SolverDictionary(atoms), threads).mean_cost()


def better_start(
    problem: Problem, atoms: Array, given: int, rng: np.random.Generator, threads: int
) -> Array:
    """Return `atoms` or their alternative. The first `given` of them are the user's, and stay."""
    width = problem.signals.shape[1]
    training_count = int(TRAINING_FRACTION * min(width, TRIAL_SIGNALS))
    count = min(atoms.shape[1], training_count // TRIAL_SIGNALS_PER_ATOM)
    if count < given + 2:
        return atoms
    sample = problem.of_columns(rng.choice(width, min(width, TRIAL_SIGNALS), replace=False))
    if (direction := _offset_direction(sample)) is None:
        return atoms
    training = sample.of_columns(slice(training_count))
    test = sample.of_columns(slice(training_count, None))
    plain, centred = (
        _trial_cost(training, test, start, given, threads)
        for start in (atoms[:, :count], _around(direction, atoms[:, :count], given))
    )
    return _around(direction, atoms, given) if centred < plain else atoms
