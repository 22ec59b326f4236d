"""Replace a file so that it is always either the old one or the whole new one."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def require_regular(path: Path) -> None:
    """Reading a pipe could wait for ever, and renaming onto a pipe or a device would destroy it."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file: it is a folder, a pipe or a device")


def _temporary_prefix(target: Path) -> str:
    """It has a fixed length, because the target's own name may be as long as the system allows."""
    return f".spdict-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"


@contextlib.contextmanager
def _temporary_beside(target: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """Open a new file that has the permissions of the target, and remove it afterwards."""
    require_regular(target)
    old = target.stat() if target.exists() else None
    if old is not None and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only", str(target))
    mode = 0o666 if old is None else stat.S_IMODE(old.st_mode)
    path = target.with_name(f"{_temporary_prefix(target)}{uuid.uuid4().hex}.tmp")
    try:
        file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from error
    try:
        with file:
            if old is not None:
                with contextlib.suppress(OSError):  # not every user or file system may do this
                    path.chmod(mode)  # the umask may have removed some bits
                    if hasattr(os, "chown"):
                        os.chown(path, -1, old.st_gid)
                        os.chown(path, old.st_uid, -1)
            yield path, file
    finally:
        path.unlink(missing_ok=True)


def require_writable(target: Path) -> None:
    with _temporary_beside(target):
        pass


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file, which then takes the place of `target`, a path without links."""
    with _temporary_beside(target) as (path, file):
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        try:
            path.replace(target)
        except FileNotFoundError:
            if not target.exists():
                raise
            return  # a concurrent save of this target has finished, and has superseded this one
    # A process that was killed during a save has left its temporary file.
    for stale in target.parent.glob(f"{_temporary_prefix(target)}*.tmp"):
        with contextlib.suppress(OSError):
            stale.unlink()
