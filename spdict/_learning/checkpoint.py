"""The checkpoint file of one training job."""

from __future__ import annotations

import errno
import warnings
from pathlib import Path
from typing import Any

from spdict._base import checks
from spdict._learning import atomic_file, format_1, identity, storage
from spdict._learning.identity import Job, Sequential
from spdict._learning.storage import Record


class Checkpoint:
    def __init__(self, path: Path, learner: str, job: Job) -> None:
        self.path = path
        self.learner = learner
        self.job = job
        self.saved = storage.load(path) if path.exists() else None
        if self.saved is None:
            self.require_writable()
        self._sequences = {name: v for name, v in job.items() if isinstance(v, Sequential)}
        for sequence in self._sequences.values():
            sequence.start_hashing()
        self._fixed = {
            name: identity.describe(value)
            for name, value in job.items()
            if value is not None and name not in self._sequences
        }
        self._has_warned = False

    def require_writable(self) -> None:
        """A full disk is no reason to give up, because it may have room again later."""
        try:
            atomic_file.require_writable(self.path)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise

    def description(self) -> dict[str, Any]:
        """Describe the job, with as much of its streams as has been read."""
        return self._fixed | {name: sequence.mark() for name, sequence in self._sequences.items()}

    def _refuse(self, differences: list[str]) -> None:
        checks.require(
            not differences,
            f"the checkpoint {self.path} is from a run with other data or options:"
            f" {'; '.join(differences)}. Delete it, or give another path",
        )

    def require_same_job(self, saved: Record) -> None:
        """Compare all that is known before a stream is read."""
        if saved.learner != self.learner or not saved.job:
            kind = "checkpoint of" if saved.job else "result saved by"
            self._refuse([f"it is a {kind} {saved.learner}"])
        elif isinstance(saved.job, str):
            if saved.job != format_1.job_hash(self.learner, self.job):
                self._refuse(["it has format 1, which does not record what differs"])
        else:
            streams = {
                name: old
                for name, old in saved.job.items()
                if name in self._sequences and isinstance(old, dict) and "read" in old
            }
            self._refuse(identity.differences(saved.job, self.description() | streams))

    def require_same_streams(self, saved: Record) -> None:
        """Compare the streams, after the learner has skipped the batches that it has used."""
        if isinstance(saved.job, dict):
            for name, sequence in self._sequences.items():
                sequence.mark(saved.job[name]["read"])
            self._refuse(identity.differences(saved.job, self.description()))
        else:
            for sequence in self._sequences.values():
                if isinstance(sequence, identity.Schedule):
                    sequence.mark(saved.progress.iteration - sequence.first_iteration)

    def save(self, record: Record) -> None:
        """A failed save must not cost the user the model that is in memory."""
        try:
            storage.save(self.path, record)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"the checkpoint {self.path} could not be saved ({error}). It keeps its earlier"
                    " content, and training is not affected",
                    RuntimeWarning,
                    stacklevel=6,
                )
