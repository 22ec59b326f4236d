"""What the plain and the automatic model share at the start: the first Z and D, and the result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from spdict._base import checks
from spdict._base.columns import cheapest_form, dense_columns, side_by_side
from spdict._base.types import Array, Signals
from spdict._coding.coders import Coder
from spdict._learning import online
from spdict._learning.atoms import typical_norm
from spdict._learning.batches import Shuffled
from spdict._learning.loop import Loop
from spdict._learning.task.examples import Preprocessing
from spdict._learning.task.head import Units
from spdict._learning.task.options import Options, Schedule
from spdict._learning.task.predictor import Predictor
from spdict._learning.task.state import Parameters
from spdict._proximal.penalties import unit_ball

UNSUPERVISED_BATCH = 512
# The mean code overlaps with the intercept, so the intercept takes only part of a Newton step.
INTERCEPT_STEP = 0.1


class Start(NamedTuple):
    """The first parameters, and the settings that were chosen with them."""

    parameters: list[Parameters]
    predictor: Predictor
    units: Units
    nu: float
    mu: float | tuple[float, ...] | Schedule
    rho: dict[str, float]
    significance: float | None  # of the gain over a constant, if a trial has measured it
    preprocessing: Preprocessing = Preprocessing()


def require_non_zero(signals: Signals) -> None:
    checks.require(
        signals.min() or signals.max(),
        "every signal in X is zero, so there is nothing to learn from",
    )


def sample(signals: Signals, seed: int, count: int) -> Signals:
    return Shuffled((signals,), 1, keeps_sparse=True).sample(seed, count)[0]


def pooled(parts: Sequence[Signals]) -> Signals:
    """Join signals. Dense ones stay column-major."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.vstack([np.asarray(part).T for part in parts]).T
    return cheapest_form(side_by_side(parts))


def one_per_predictor(name: str, given: Array, shape: tuple[int, int], count: int) -> list[Array]:
    """`given` is one matrix for all the predictors, or has one for each, as a model has."""
    whole = given.size == count * math.prod(shape) and given.shape[-1] == shape[1]
    checks.require(
        whole or given.shape == shape, f"{name} must have shape {shape}, not {given.shape}"
    )
    parts = given.reshape(count, *shape) if whole else [given] * count
    return [np.array(part, order="F") for part in parts]


def _principal_directions(signals: Signals, count: int) -> Array:
    scaled = signals / signals.dtype.type(typical_norm(signals, signals.dtype))
    if not isinstance(scaled, np.ndarray) and count < min(scaled.shape):
        start = np.cos(np.arange(min(scaled.shape)))  # any fixed vector without structure
        return np.asarray(scipy.sparse.linalg.svds(scaled, count, v0=start)[0].T[::-1])
    scaled = dense_columns(scaled, slice(None))
    if count <= signals.shape[1] < signals.shape[0]:
        return np.asarray(scipy.linalg.svd(scaled, full_matrices=False)[0][:, :count].T)
    return np.asarray(np.linalg.eigh(scaled @ scaled.T)[1][:, : -count - 1 : -1].T)


def first_maps(options: Options, signals: Signals, count: int) -> Sequence[Array | None]:
    if options.Z is None:
        return [None] * count
    given = _principal_directions(signals, options.Z) if isinstance(options.Z, int) else options.Z
    shape = given.shape[-2], signals.shape[0]
    return one_per_predictor("Z", given.astype(options.dtype), shape, count)


def unsupervised_atoms(
    signals: Signals, coder: Coder, count: int, options: Options, seed: int, steps: int | None
) -> Array:
    """Learn atoms without the targets, for this many steps or until they converge."""
    constraint = unit_ball(options.positive_atoms)
    settings = online.Options(coder, count, options.dtype, constraint, until_converged=not steps)
    source = Shuffled((signals,), UNSUPERVISED_BATCH, keeps_sparse=True)
    learner = online.OnlineLearner(source, settings, seed, options.threads)
    return Loop(options.verbose and not steps).run(learner, steps).arrays["D"]


def chosen_mu(
    options: Options, has_unlabelled: bool, units: Units, input_norm: float
) -> tuple[float | tuple[float, ...] | Schedule, float]:
    """Return mu, and the one value at which it is tried. By default, the costs get equal sizes."""
    balanced = has_unlabelled * units.loss / (units.loss + input_norm**2)
    mu = balanced if options.mu is None else options.mu
    return mu, 0.5 if callable(mu) else float(np.median(mu))
