"""The task-driven learner, with the samples, the predictor and the start of a convolution."""

from __future__ import annotations

from typing import Any

from spdict._base.types import Array
from spdict._convolution.task import start
from spdict._convolution.task.model import ConvTaskDrivenModel
from spdict._convolution.task.predictor import Architecture, ConvPredictor
from spdict._convolution.task.samples import SignalFeed
from spdict._learning.storage import Progress
from spdict._learning.task.learner import TaskLearner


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
        return start.first_progress(
            self.options, self.architecture, self.batches, self.feed, self.seed
        )
