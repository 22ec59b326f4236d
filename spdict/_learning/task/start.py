"""The first state and the settings of a new run."""

from __future__ import annotations

from typing import Any

from spdict._base import checks
from spdict._learning.batches import Batches, Shuffled
from spdict._learning.storage import Progress
from spdict._learning.task import automatic, plain
from spdict._learning.task.examples import Samples
from spdict._learning.task.feed import SAMPLE_ENTRIES, Feed
from spdict._learning.task.initial import Start
from spdict._learning.task.options import Options
from spdict._learning.task.state import Settings, TrainingState
from spdict._learning.task.targets import CLASSIFICATION, Task

FEWEST_SIGNALS, MOST_SIGNALS = 1000, 100_000  # in the sample from which a run starts
BILINEAR_MEMORY = 8  # the fit of a bilinear W needs about this many times as much per signal
EPOCHS, FEWEST_ITERATIONS, MOST_ITERATIONS = 30, 300, 20_000
FEWEST_AUTOMATIC = 600  # an automatic model has more atoms, and its trials guard against overfit
STREAM_EPOCH = 200  # minibatches


def usual_iterations(batches: Batches, is_automatic: bool) -> int:
    wanted = EPOCHS * (batches.batches_per_epoch or STREAM_EPOCH)
    return min(
        max(wanted, FEWEST_AUTOMATIC if is_automatic else FEWEST_ITERATIONS), MOST_ITERATIONS
    )


def _sample_size(batches: Batches, options: Options) -> int:
    signals = batches.parts[0]
    entries = signals.shape[0] * (BILINEAR_MEMORY if options.bilinear else 1)
    if options.is_automatic and not options.bilinear:  # then sparse signals stay sparse
        entries = signals.size // signals.shape[1] + 1
    return int(min(max(SAMPLE_ENTRIES // entries, FEWEST_SIGNALS), MOST_SIGNALS))


def task_of(options: Options, batches: Batches, samples: Samples) -> Task:
    """The classes of a stream are those of `samples`, unless they are given."""
    targets: Any = (batches.parts if isinstance(batches, Shuffled) else samples)[1]
    if options.loss_name in CLASSIFICATION:
        return Task.of_classes(
            options.loss_name, targets if options.classes is None else options.classes
        )
    outputs = getattr(options.loss, "outputs", len(targets))
    return Task(options.loss_name, checks.integer("loss.outputs", outputs, 1))


def first_progress(
    options: Options, batches: Batches, feed: Feed, unlabelled: Feed | None, seed: int
) -> Progress:
    count = _sample_size(batches, options)
    samples, pool = feed.sample(count), unlabelled and unlabelled.sample(count)[0]
    task = task_of(options, batches, samples)
    task.weights_of_classes(options.class_weight)  # a wrong label is refused before the trials
    module = automatic if options.is_automatic else plain
    start = module.start(options, task, samples, pool, feed.size, seed)
    iterations = usual_iterations(batches, options.is_automatic)
    return progress_of(options, task, start, iterations, seed)


def progress_of(options: Options, task: Task, start: Start, iterations: int, seed: int) -> Progress:
    """`iterations` is the default length of the run."""
    coder = start.predictor.coder
    settings: Settings = {
        "loss": task.loss_name,
        "outputs": task.outputs,
        "flat": options.flat,
        "bilinear": options.bilinear,
        "intercept": options.intercept,
        "posAlpha": coder.positive,
        "posD": options.positive_atoms,
        "lambda1": float(coder.lambda1),
        "lambda2": coder.lambda2,
        "constant": start.predictor.constant,
        "nu": start.nu,
        "nu2": options.nu2 or 0.0,
        "mu": start.mu if isinstance(start.mu, float) else None,
        "rho": start.rho,
        "t0": iterations / 3 if options.t0 is None else options.t0,
        "average": options.average is not False,
        "class_weight": task.weights_of_classes(options.class_weight),
        "seed": seed,
        "constant_loss": start.units.constant_loss,
        "loss_unit": start.units.loss,
        "significance": start.significance,
    }
    state = TrainingState(start.parameters, classes=task.classes)
    return Progress(state.to_arrays() | start.preprocessing.to_arrays(), dict(settings))
