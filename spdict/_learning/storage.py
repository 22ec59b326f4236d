"""The file format of models and checkpoints, which docs/files.md describes."""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from spdict._base.types import Array
from spdict._learning import atomic_file

FORMAT = 2
LARGEST_HEADER_BYTES = 2**26  # far above any real header; a foreign member is not inflated
FilePath: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Progress:
    """All that a learner needs in order to resume."""

    arrays: dict[str, Array]
    settings: dict[str, Any] = field(default_factory=dict)  # plain JSON values
    iteration: int = 0
    history: dict[str, list[float]] = field(default_factory=dict)


class Record(NamedTuple):
    """The content of a file."""

    learner: str
    progress: Progress
    job: dict[str, Any] | str | None = None  # only in a checkpoint; a hash in format 1
    seconds: float = 0.0  # spent on the iterations so far
    stopped_by_callback: bool = False


def write(file: IO[bytes], record: Record) -> None:
    progress = record.progress
    header = {
        "format": FORMAT,
        "learner": record.learner,
        "job": record.job,
        "seconds": record.seconds,
        "stopped_by_callback": record.stopped_by_callback,
        "iteration": progress.iteration,
        "settings": progress.settings,
        "arrays": list(progress.arrays),
        "history": list(progress.history),
    }
    members: dict[str, Any] = {"spdict": json.dumps(header), **progress.arrays}
    members |= {f"history.{name}": values for name, values in progress.history.items()}
    np.savez(file, **members)


def save(path: FilePath, record: Record) -> None:
    with atomic_file.replacing(Path(path).resolve()) as file:
        write(file, record)


def _header(archive: Any, name: object) -> dict[str, Any]:
    sizes = {member.filename: member.file_size for member in archive.zip.infolist()}
    if not 0 < sizes.get("spdict.npy", 0) <= LARGEST_HEADER_BYTES:
        raise ValueError(f"{name} is not a spdict file: it has no 'spdict' header")
    try:
        header: dict[str, Any] = json.loads(str(archive["spdict"]))
    except ValueError as error:
        raise ValueError(f"{name} is not a spdict file: {error}") from error
    if header["format"] > FORMAT:
        raise ValueError(
            f"{name} has format {header['format']}, from a newer spdict:"
            f" this one reads up to format {FORMAT}"
        )
    return header


def read(file: IO[bytes], name: object, with_arrays: bool = True) -> Record:
    """Read the header, and then only the members that it lists. `name` is for messages."""
    try:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            header = _header(archive, name)
            arrays = {key: archive[key] for key in header["arrays"] if with_arrays}
            history = {key: archive[f"history.{key}"].tolist() for key in header["history"]}
        return Record(
            header["learner"],
            Progress(arrays, header["settings"], header["iteration"], history),
            header["job"],
            header.get("seconds", 0.0),
            header.get("stopped_by_callback", False),
        )
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError) as error:
        raise ValueError(f"{name} is truncated, damaged or not an .npz file") from error
    except (KeyError, TypeError) as error:
        raise ValueError(f"{name} is damaged: an entry is missing or wrong ({error})") from error


def load(path: FilePath, with_arrays: bool = True) -> Record:
    atomic_file.require_regular(Path(path))
    with open(path, "rb") as file:
        return read(file, path, with_arrays)
