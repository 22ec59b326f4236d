"""The one training loop: progress bar, history, callback, time budget and checkpoints."""

from __future__ import annotations

import hashlib
import itertools
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from spdict import _checks
from spdict._coding.engine import dense_columns
from spdict._learning import storage
from spdict._learning.storage import FilePath, Progress
from spdict._threads import SerialBlas
from spdict._types import Array, Seed, Signals

SECONDS_BETWEEN_CHECKPOINTS = 10.0


@dataclass(frozen=True)
class State:
    """What a callback is given after each iteration. If it returns True, training stops.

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

    def job(self) -> object:
        """The options and data that a checkpoint must share with this run."""

    def start(self) -> Progress: ...

    def resume(self, progress: Progress) -> None:
        """Take up a checkpoint in place of `start`."""

    def step(self, progress: Progress) -> Step | None:
        """Leaves `progress` as it was, so an interrupt finds it whole. None when it is done."""

    def dictionary(self, progress: Progress) -> Array: ...


def fingerprint(value: Any) -> str:
    """Large matrices are known by their shape and a thousand of their columns."""
    if isinstance(value, tuple | list):
        text = " ".join(map(fingerprint, value)).encode()
    elif getattr(value, "shape", ()):
        matrix: Signals = value if value.ndim == 2 else value.reshape(-1, value.shape[-1])
        columns = np.arange(0, matrix.shape[1], matrix.shape[1] // 1000 + 1)
        text = repr(matrix.shape).encode() + dense_columns(matrix, columns).tobytes()
    else:
        text = repr(value).encode()
    return hashlib.sha256(text).hexdigest()


@dataclass(frozen=True)
class Loop:
    verbose: bool = False
    callback: Callback | None = None
    checkpoint: FilePath | None = None
    seed: int | None = None  # if the caller named one, a checkpoint must have the same

    @classmethod
    def checked(
        cls, verbose: object, callback: Callback | None, checkpoint: FilePath | None, seed: Seed
    ) -> Loop:
        if not (callback is None or callable(callback)):
            raise TypeError(f"callback must be callable, not {type(callback).__name__}")
        if not (checkpoint is None or isinstance(checkpoint, str | os.PathLike)):
            raise TypeError(f"checkpoint must be a path, not {type(checkpoint).__name__}")
        if checkpoint is not None and not os.path.isdir(os.path.dirname(checkpoint) or "."):
            raise FileNotFoundError(f"the folder of the checkpoint {checkpoint} does not exist")
        named = (
            None if seed is None or isinstance(seed, np.random.Generator) else _checks.seed(seed)
        )
        return cls(_checks.flag("verbose", verbose), callback, checkpoint, named)

    def run(self, learner: Learner, end: int | None, seconds: float = math.inf) -> Progress:
        """Train until iteration `end`, or until the learner, the callback or the clock says so."""
        with SerialBlas():
            if self.checkpoint is None:
                return self._iterate(learner, learner.start(), end, seconds, lambda _: None)
            path, job = self.checkpoint, fingerprint((learner.job(), self.seed))
            if os.path.exists(path):
                name, progress, saved_job = storage.load(path)
                _checks.require(
                    (name, saved_job) == (learner.name, job),
                    f"the checkpoint {path} is from a run with other data or options:"
                    " delete it, or give another path",
                )
                _checks.require(
                    end is None or progress.iteration <= end,
                    f"the checkpoint {path} is at iteration {progress.iteration}, past iter",
                )
                learner.resume(progress)
            else:
                progress = learner.start()
                storage.save(path, learner.name, progress, job)
            return self._iterate(
                learner, progress, end, seconds, lambda p: storage.save(path, learner.name, p, job)
            )

    def _iterate(
        self,
        learner: Learner,
        progress: Progress,
        end: int | None,
        seconds: float,
        save: Callable[[Progress], None],
    ) -> Progress:
        history = {name: list(values) for name, values in progress.history.items()}
        progress = replace(progress, history=history)
        # One assignment commits a step, so that Ctrl-C cannot leave half of one.
        committed = progress, {name: len(values) for name, values in history.items()}
        began = saved = time.monotonic()
        bar = None
        if self.verbose:
            from tqdm import tqdm  # slow to import

            bar = tqdm(desc=learner.name, initial=progress.iteration, total=end)
        try:
            for iteration in itertools.count(progress.iteration + 1):
                step = learner.step(progress) if end is None or iteration <= end else None
                if step is None:
                    break
                for name, value in step.figures.items():
                    history.setdefault(name, []).append(value)
                progress = Progress(step.arrays, progress.settings, iteration, history)
                committed = progress, {name: len(values) for name, values in history.items()}
                if bar is not None:
                    bar.set_postfix({name: v[-1] for name, v in history.items()}, refresh=False)
                    bar.update()
                now = time.monotonic()
                if self._stopped(learner, progress) or now - began > seconds:
                    break
                if now - saved > SECONDS_BETWEEN_CHECKPOINTS:
                    save(progress)
                    saved = time.monotonic()
        finally:
            if bar is not None:
                bar.close()
            whole, lengths = committed
            save(replace(whole, history={name: history[name][:n] for name, n in lengths.items()}))
        return progress

    def _stopped(self, learner: Learner, progress: Progress) -> bool:
        if self.callback is None:
            return False
        atoms = learner.dictionary(progress).view()
        atoms.flags.writeable = False
        return bool(self.callback(State(progress.iteration, atoms, progress.history)))
