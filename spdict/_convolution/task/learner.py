"""The task-driven learner, with the samples, the predictor and the start of a convolution."""

from __future__ import annotations

from typing import Any

from spdict._base.types import Array
from spdict._convolution.task import start
from spdict._convolution.task.model import ConvTaskDrivenModel
from spdict._convolution.task.predictor import Architecture, ConvPredictor
from spdict._convolution.task.samples import SignalFeed
from spdict._learning.batches import Batches
from spdict._learning.storage import Progress
from spdict._learning.task.learner import TaskLearner
from spdict._learning.task.start import progress_of, task_of

EPOCHS, FEWEST_ITERATIONS, MOST_ITERATIONS = 10, 300, 3000


def usual_iterations(batches: Batches) -> int:
    wanted = EPOCHS * (batches.batches_per_epoch or MOST_ITERATIONS)
    return min(max(wanted, FEWEST_ITERATIONS), MOST_ITERATIONS)


class ConvTaskLearner(TaskLearner):
    name = ConvTaskDrivenModel._learner
    predictor_type = ConvPredictor

    def __init__(self, architecture: Architecture, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.architecture = architecture

    def dictionary(self, progress: Progress) -> Array:
        return ConvTaskDrivenModel(progress).D

    def _open_feeds(self, progress: Progress | None) -> None:
        seed = self.seed if progress is None else progress.settings["seed"]
        self.feed, self.unlabelled_feed = SignalFeed(self.batches, self.options, seed, False), None

    def _first_progress(self) -> Progress:
        options, feed, architecture = self.options, self.feed, self.architecture
        samples = feed.sample(start.signal_count(start.HEAD_SAMPLES, architecture, feed.probe[0]))
        task = task_of(options, self.batches, samples)
        task.weights_of_classes(options.class_weight)  # a wrong label is refused before the trials
        first = start.start(options, architecture, task, samples, feed.size, self.seed)
        assert isinstance(first.predictor, ConvPredictor)
        progress = progress_of(options, task, first, usual_iterations(self.batches), self.seed)
        progress.settings["architecture"] = first.predictor.architecture._asdict()
        return progress
