"""The one training loop: progress bar, history, callback, time budget and checkpoints."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from spdict._backend.threads import SerialBlas, user_code
from spdict._base import checks
from spdict._base.types import Array
from spdict._learning import atomic_file, storage
from spdict._learning.checkpoint import Checkpoint
from spdict._learning.identity import Job
from spdict._learning.progress_bar import open_bar
from spdict._learning.storage import FilePath, Progress, Record

SECONDS_BETWEEN_CHECKPOINTS = 10.0  # little work is lost, and saving takes little of the time


@dataclass(frozen=True)
class State:
    """The state of training, which a callback receives after each iteration.

    Training stops if the callback returns True. Any other value is ignored, even a number that is
    not zero.

    Parameters
    ----------
    iteration : int
        The number of iterations that are complete.
    D : array of shape (m, K), or Kronecker
        The dictionary. It is read-only, and later iterations do not change it.
    history : dict of lists
        The figures of the iterations so far, such as the "objective", by name.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> _ = spdict.ksvd(np.eye(4), K=4, L=1, iter=2, callback=lambda state: print(state.iteration))
    1
    2
    """

    iteration: int
    D: Any
    history: dict[str, list[float]]


Callback: TypeAlias = Callable[[State], object]


class Step(NamedTuple):
    arrays: dict[str, Array]
    figures: dict[str, float]


class Learner(Protocol):
    name: str

    def start(self) -> Progress: ...

    def resume(self, progress: Progress) -> None:
        """Prepare to continue from a checkpoint. This is called instead of `start`."""

    def step(self, progress: Progress) -> Step | None:
        """Do one iteration, or return None if training is complete.

        It must not change `progress`, which is saved if the iteration is interrupted.
        """

    def dictionary(self, progress: Progress) -> Array: ...


def has_levelled_off(objectives: list[float], window: int, tolerance: float | None) -> bool:
    """Tell whether the last `window` iterations lowered the best objective by a small fraction."""
    earlier = objectives[:-window]
    if tolerance is None or not earlier:
        return False
    return min(earlier) - min(objectives) <= tolerance * min(objectives)


def _is_true(value: Any) -> bool:
    """Accept the booleans of NumPy and PyTorch too, but not a count or another object."""
    is_boolean = str(getattr(value, "dtype", "")).endswith("bool") and math.prod(value.shape) == 1
    return value is True or (is_boolean and bool(value))


class _Commit(NamedTuple):
    """A complete iteration. Its history is shared with later ones, so its lengths are noted."""

    record: Record
    lengths: dict[str, int]

    def save(self, checkpoint: Checkpoint) -> None:
        progress = self.record.progress
        history = {name: progress.history[name][:length] for name, length in self.lengths.items()}
        checkpoint.save(self.record._replace(progress=replace(progress, history=history)))


def _iterations(
    learner: Learner, first: Record, end: int | None, seconds: float, checkpoint: Checkpoint | None
) -> Iterator[_Commit]:
    """Step until iteration `end`, until the time is used up, or until the learner is done."""
    progress, spent = first.progress, first.seconds
    del first  # its arrays may be large, and only the first step needs them
    history = {name: list(values) for name, values in progress.history.items()}
    began = time.monotonic() - spent
    while progress.iteration != end and spent <= seconds and (step := learner.step(progress)):
        for name, value in step.figures.items():
            history.setdefault(name, []).append(value)
        progress = Progress(step.arrays, progress.settings, progress.iteration + 1, history)
        job = None if checkpoint is None else checkpoint.description()
        spent = time.monotonic() - began
        lengths = {name: len(values) for name, values in history.items()}
        yield _Commit(Record(learner.name, progress, job, spent), lengths)


def _first_record(learner: Learner, checkpoint: Checkpoint, end: int | None) -> Record:
    """Start a run and save its state, or check the saved run and prepare to resume it."""
    record, checkpoint.saved = checkpoint.saved, None
    if record is None:
        record = Record(learner.name, learner.start(), checkpoint.description())
        checkpoint.save(record)
        return record
    checkpoint.require_same_job(record)
    checks.require(
        end is None or record.progress.iteration <= end,
        f"the checkpoint {checkpoint.path} is at iteration {record.progress.iteration}, past iter",
    )
    learner.resume(record.progress)
    checkpoint.require_same_streams(record)
    return record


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
            # No name here refers to the first record, so that its arrays are freed after one step.
            return self._iterate(
                learner, _first_record(learner, checkpoint, end), end, seconds, checkpoint
            )

    def saved_job(self) -> dict[str, Any] | str | None:
        """Return the job that the checkpoint describes, if there is one."""
        if self.checkpoint is None or not self.checkpoint.exists():
            return None
        return storage.load(self.checkpoint, with_arrays=False).job

    def _iterate(
        self,
        learner: Learner,
        record: Record,
        end: int | None,
        seconds: float,
        checkpoint: Checkpoint | None = None,
    ) -> Progress:
        # A callback that ended the run is asked again, because it may watch a deadline.
        if record.stopped_by_callback and self._callback_stops(learner, record.progress):
            return record.progress
        last: _Commit | None = None  # one assignment sets it, so Ctrl-C cannot leave half a step
        last_save = time.monotonic()
        bar = open_bar(learner.name, record.progress.iteration, end) if self.verbose else None
        try:
            for commit in _iterations(learner, record, end, seconds, checkpoint):
                if checkpoint and last is None:
                    checkpoint.require_writable()  # a finished run may lie in a read-only folder
                last, record, progress = commit, commit.record, commit.record.progress
                if bar is not None:
                    bar.set_postfix({k: v[-1] for k, v in progress.history.items()}, refresh=False)
                    bar.update()
                if self._callback_stops(learner, progress):
                    last = last._replace(record=last.record._replace(stopped_by_callback=True))
                    break
                if checkpoint and time.monotonic() - last_save > SECONDS_BETWEEN_CHECKPOINTS:
                    last.save(checkpoint)
                    last_save = time.monotonic()
        finally:
            if bar is not None:
                bar.close()
            if checkpoint and last:
                last.save(checkpoint)
        return record.progress

    def _callback_stops(self, learner: Learner, progress: Progress) -> bool:
        if self.callback is None:
            return False
        atoms = learner.dictionary(progress)
        if isinstance(atoms, np.ndarray):  # a Kronecker dictionary is read-only already
            atoms = atoms.view()
            atoms.flags.writeable = False
        with user_code():
            return _is_true(self.callback(State(progress.iteration, atoms, progress.history)))
