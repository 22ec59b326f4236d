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
from spdict._base.types import Array, Signals
from spdict._learning.fit import Problem
from spdict._learning.ksvd import updates

LEAST_MEAN_ENERGY = 0.1  # of the total; a smaller mean does little harm
# If more of the variance lies along the mean, as with the brightness of image patches, then it is
# an ordinary principal direction, and the two starts are equally good.
MOST_VARIANCE_ALONG_MEAN = 0.5
SAME_COSINE = 0.99  # a given atom that is this close to the mean already stands for it
LEAST_REMAINDER = 1e-5  # less of a unit atom than this is mostly rounding error in float32
TRIAL_ATOMS = 256  # at most, which bounds the cost of the trial
TRIAL_SIGNALS_PER_ATOM = 6  # with fewer, or with fewer sweeps, the trial often chooses wrongly
TRIAL_SWEEPS = 3
TRAINING_FRACTION = 0.75  # of the sample; the rest measures the result
LEAST_GAIN = 0.03  # a smaller relative gain may be chance


def _offset_direction(signals: Signals) -> Array | None:
    """Return the unit mean, if it is large and its coefficient is nearly constant."""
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


def better_start(sample: Problem, atoms: Array, given: int, threads: int) -> Array:
    """Return `atoms` or their alternative. The first `given` of them are the user's, and stay."""
    width = sample.signals.shape[1]
    count = min(atoms.shape[1], TRIAL_ATOMS, int(TRAINING_FRACTION * width / TRIAL_SIGNALS_PER_ATOM))
    if count < given + 2 or (direction := _offset_direction(sample.signals)) is None:
        return atoms
    used = min(width, int(TRIAL_SIGNALS_PER_ATOM * TRIAL_ATOMS / TRAINING_FRACTION))
    order = np.random.default_rng(0).permutation(width)[:used]  # the signals may be sorted
    training, test = map(sample.of_columns, np.split(order, [int(TRAINING_FRACTION * used)]))
    plain, centred = (
        _trial_cost(training, test, start, given, threads)
        for start in (atoms[:, :count], _around(direction, atoms[:, :count], given))
    )
    return _around(direction, atoms, given) if centred < (1 - LEAST_GAIN) * plain else atoms
