"""What identifies a task-driven run in a checkpoint."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from spdict._base.types import Seed
from spdict._learning import identity
from spdict._learning.batches import Shuffled, signals_in_job
from spdict._learning.task.learner import TaskLearner
from spdict._learning.task.options import Options
from spdict._learning.task.targets import CUSTOM

LOSS_SAMPLES = 64
# The sizes of the predictions at which a user's loss is sampled, relative to the targets
LOSS_SCALES = 0.0, 0.01, 0.1, 1.0, 10.0


def _loss_values(learner: TaskLearner) -> list[float]:
    """Sample a user's loss around zero and, where the shapes allow it, around the targets."""
    loss = learner.options.loss
    targets = learner.batches.sample(0, LOSS_SAMPLES)[1].astype(float)
    shape = getattr(loss, "outputs", len(targets)), targets.shape[1]
    waves = np.sin(np.arange(np.prod(shape))).reshape(shape)
    centres = [(0.0, 1.0)]
    if shape == targets.shape:
        centres.append((targets, targets.std() or 1.0))  # type: ignore[arg-type]
    values = []
    with np.errstate(all="ignore"):
        for centre, spread in centres:
            for scale in LOSS_SCALES:
                P = centre + scale * spread * waves
                values += [loss.value(targets, P), loss.gradient(targets, P)]
        return [float(np.abs(value).mean()) for value in values]


def _automatic_options(options: Options) -> list[str] | None:
    """Leaving these out asks for a choice, which differs from the default of the plain model."""
    given = {"K": options.has_atom_count, "posAlpha": options.positive_codes is not None}
    return [name for name in given if not given[name]] if options.is_automatic else None


def _class_weight(options: Options) -> object:
    given = options.class_weight
    return {str(label): given[label] for label in given} if isinstance(given, Mapping) else given


def of(learner: TaskLearner, seed: Seed) -> identity.Job:
    options, source, earlier = learner.options, learner.batches, learner.earlier
    custom_loss = identity.Sampled(functools.partial(_loss_values, learner))
    unchanged = "lambda1 lambda2 nu nu2 D W Z learn bilinear intercept classes mu rho t0 average"
    return {
        "X": signals_in_job(source),
        "Y": source.parts[1] if isinstance(source, Shuffled) else None,
        "Y.ndim": 1 if options.flat else 2,
        "X_unlabelled": learner.unlabelled and signals_in_job(learner.unlabelled),
        "validation": learner.validation,
        "precision": options.dtype,
        "loss": custom_loss if options.loss_name == CUSTOM else options.loss_name,
        "K": options.atom_count,
        **{name: getattr(options, name) for name in unchanged.split()},
        "the factors of D": options.factorisation,
        "posAlpha": bool(options.positive_codes),
        "the list of automatic options": _automatic_options(options),
        "sample_weight": source.parts[2:] or None if isinstance(source, Shuffled) else None,
        "class_weight": _class_weight(options),
        "posD": options.positive_atoms,
        "patience": options.patience,
        "batchsize": source.size,
        "iter": learner.iterations if isinstance(options.mu, tuple) else None,  # it sets the stages
        "model": earlier and {"arrays": earlier.arrays, "settings": earlier.settings},
        "seed": identity.of_seed(seed, learner.seed),
    }
