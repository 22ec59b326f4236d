"""The one training loop: progress bar, history, callback, time budget and checkpoints."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

from spdict._backend.threads import SerialBlas
from spdict._base import checks
from spdict._base.types import Array
from spdict._learning import atomic_file
from spdict._learning.checkpoint import Checkpoint
from spdict._learning.identity import Job
from spdict._learning.progress_bar import open_bar
from spdict._learning.storage import FilePath, Progress, Record

SECONDS_BETWEEN_CHECKPOINTS = 10.0


@dataclass(frozen=True)
class State:
    """What a callback is given after each iteration. If it returns True, training stops.

    Any other value is ignored, even a number that is not zero.

    Attributes
    ----------
    iteration : int
        The number of iterations done.
    D : array
        The dictionary. It is read-only, and later iterations do not change it.
    history : dict of lists
        The figures so far.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> _ = spdict.ksvd(np.eye(4), K=4, L=1, iter=2, callback=lambda state: print(state.iteration))
    1
    2
    """

    iteration: int
    D: Array
    history: dict[str, list[float]]


Callback: TypeAlias = Callable[[State], object]


class Step(NamedTuple):
    arrays: dict[str, Array]
    figures: dict[str, float]


class Learner(Protocol):
    name: str

    def start(self) -> Progress: ...

    def resume(self, progress: Progress) -> None:
        """Take up a checkpoint in place of `start`."""

    def step(self, progress: Progress) -> Step | None:
        """Leaves `progress` as it was, so an interrupt finds it whole. None when it is done."""

    def dictionary(self, progress: Progress) -> Array: ...


def _is_true(value: Any) -> bool:
    """Accept the booleans of NumPy and PyTorch too, but not a count or another object."""
    is_boolean = str(getattr(value, "dtype", "")).endswith("bool") and math.prod(value.shape) == 1
    return value is True or (is_boolean and bool(value))


@dataclass(frozen=True)
class Loop:
    verbose: bool = False
    callback: Callback | None = None
    checkpoint: Path | None = None  # absolute, so that a change of folder does not affect it

    @classmethod
    def checked(
        cls, verbose: object, callback: Callback | None, checkpoint: FilePath | None
    ) -> Loop:
        if not (callback is None or callable(callback)):
            raise TypeError(f"callback must be callable, not {type(callback).__name__}")
        if not (checkpoint is None or isinstance(checkpoint, str | os.PathLike)):
            raise TypeError(f"checkpoint must be a path, not {type(checkpoint).__name__}")
        path = None if checkpoint is None else Path(checkpoint).resolve()
        if path is not None:
            if not path.parent.is_dir():
                raise FileNotFoundError(f"the folder of the checkpoint {checkpoint} does not exist")
            atomic_file.require_regular(path)
        return cls(checks.flag("verbose", verbose), callback, path)

    def run(
        self, learner: Learner, end: int | None, seconds: float = math.inf, job: Job | None = None
    ) -> Progress:
        """Train until iteration `end`, or until the learner, the callback or the clock stops it.

        `job` has the data and the options that a checkpoint must share with this run.
        """
        with SerialBlas():
            if self.checkpoint is None:
                return self._iterate(learner, Record(learner.name, learner.start()), end, seconds)
            assert job is not None
            checkpoint = Checkpoint(self.checkpoint, learner.name, job)
            if (record := checkpoint.saved) is None:
                record = Record(learner.name, learner.start(), checkpoint.description())
                checkpoint.save(record)
                return self._iterate(learner, record, end, seconds, checkpoint)
            checkpoint.require_same_job(record)
            checks.require(
                end is None or record.progress.iteration <= end,
                f"the checkpoint {self.checkpoint} is at iteration {record.progress.iteration},"
                " past iter",
            )
            learner.resume(record.progress)
            checkpoint.require_same_streams(record)
            # A callback that ended the run is asked again: one that watches a deadline goes on.
            if record.stopped_by_callback and self._callback_stops(learner, record.progress):
                return record.progress
            return self._iterate(learner, record, end, seconds, checkpoint)

    def _iterate(
        self,
        learner: Learner,
        first: Record,
        end: int | None,
        seconds: float,
        checkpoint: Checkpoint | None = None,
    ) -> Progress:
        history = {name: list(values) for name, values in first.progress.history.items()}
        record = first._replace(progress=replace(first.progress, history=history))
        # One assignment commits a step, so that Ctrl-C cannot leave half of one.
        committed: tuple[Record, dict[str, int]] = record, {}
        last_save = time.monotonic()
        began = last_save - first.seconds
        bar = open_bar(learner.name, record.progress.iteration, end) if self.verbose else None
        try:
            while record.progress.iteration != end and record.seconds <= seconds:
                if (step := learner.step(record.progress)) is None:
                    break
                if checkpoint is not None and record.progress.iteration == first.progress.iteration:
                    checkpoint.require_writable()  # a finished run may lie in a read-only folder
                for name, value in step.figures.items():
                    history.setdefault(name, []).append(value)
                record = Record(
                    learner.name,
                    Progress(
                        step.arrays, first.progress.settings, record.progress.iteration + 1, history
                    ),
                    None if checkpoint is None else checkpoint.description(),
                    time.monotonic() - began,
                )
                committed = record, {name: len(values) for name, values in history.items()}
                if bar is not None:
                    bar.set_postfix({name: v[-1] for name, v in history.items()}, refresh=False)
                    bar.update()
                if self._callback_stops(learner, record.progress):
                    committed = record._replace(stopped_by_callback=True), committed[1]
                    break
                if checkpoint and time.monotonic() - last_save > SECONDS_BETWEEN_CHECKPOINTS:
                    checkpoint.save(record)
                    last_save = time.monotonic()
        finally:
            if bar is not None:
                bar.close()
            whole, lengths = committed
            if checkpoint is not None and whole.progress.iteration > first.progress.iteration:
                kept = {name: history[name][:length] for name, length in lengths.items()}
                checkpoint.save(whole._replace(progress=replace(whole.progress, history=kept)))
        return record.progress

    def _callback_stops(self, learner: Learner, progress: Progress) -> bool:
        if self.callback is None:
            return False
        atoms = learner.dictionary(progress).view()
        atoms.flags.writeable = False
        return _is_true(self.callback(State(progress.iteration, atoms, progress.history)))
