"""The file format of models and checkpoints, described in docs/files.md."""

from __future__ import annotations

import json
import os
import uuid
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from spdict._types import Array

FORMAT = 1
FilePath: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Progress:
    """All that a learner needs to go on."""

    arrays: dict[str, Array]
    settings: dict[str, Any] = field(default_factory=dict)  # plain JSON values
    iteration: int = 0
    history: dict[str, list[float]] = field(default_factory=dict)


def save(path: FilePath, learner: str, progress: Progress, job: str = "") -> None:
    """The file at `path` is at every moment either the old one or the whole new one."""
    header = {
        "format": FORMAT,
        "learner": learner,
        "job": job,
        "iteration": progress.iteration,
        "settings": progress.settings,
        "arrays": list(progress.arrays),
        "history": list(progress.history),
    }
    members: dict[str, Any] = {"spdict": json.dumps(header), **progress.arrays}
    members |= {f"history.{name}": values for name, values in progress.history.items()}
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            np.savez(file, **members)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _members(path: FilePath) -> dict[str, Array]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return dict(archive)
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError) as error:
            raise ValueError(f"{path} is truncated, damaged or not an .npz file") from error
        except ValueError as error:
            raise ValueError(f"{path} is not a spdict file: {error}") from error


def load(path: FilePath) -> tuple[str, Progress, str]:
    """The learner that wrote the file, its progress, and the fingerprint of its job."""
    members = _members(path)
    if "spdict" not in members:
        raise ValueError(f"{path} is not a spdict file: it has no 'spdict' header")
    try:
        header = json.loads(str(members["spdict"]))
        if header["format"] > FORMAT:
            raise ValueError(
                f"{path} has format {header['format']}, from a newer spdict:"
                f" this one reads up to format {FORMAT}"
            )
        arrays = {name: members[name] for name in header["arrays"]}
        history = {name: members[f"history.{name}"].tolist() for name in header["history"]}
        progress = Progress(arrays, header["settings"], header["iteration"], history)
        return header["learner"], progress, header["job"]
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged: {error} is missing or wrong") from error
