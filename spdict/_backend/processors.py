"""How many processors this process may use: its CPU affinity, its quota and OMP_NUM_THREADS."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from threadpoolctl import ThreadpoolController

from spdict._kernels.common import runtime

# With one of these set, an OpenMP library may bind the main thread to a single core.
_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_MAY_BE_BOUND = hasattr(os, "sched_setaffinity") and any(map(os.environ.get, _BINDING_VARIABLES))


def available() -> int:
    """Return the size of the CPU affinity, as it was before any OpenMP library narrowed it."""
    count = runtime.processors()
    return _with_openmp_places(count) if _MAY_BE_BOUND else count


@functools.cache
def _with_openmp_places(count: int) -> int:
    """Spread the pool over OpenMP's places. A new `count` shows that a library has bound us."""
    numbers: set[int] = set()
    for library in ThreadpoolController().select(internal_api="openmp").lib_controllers:
        openmp = library.dynlib
        for place in range(getattr(openmp, "omp_get_num_places", int)()):  # since OpenMP 4.5
            members = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, members)
            numbers.update(members)
    runtime.set_helper_processors(sorted(numbers))
    return max(count, len(numbers))


def omp_num_threads(text: str) -> int | None:
    """Return the first of a list of positive integers. Like OpenMP, ignore any other text."""
    number = r"\s*\+?0*[1-9][0-9]{0,17}\s*"
    return int(text.split(",")[0]) if re.fullmatch(f"{number}(,{number})*", text) else None


@functools.cache
def quota(process: Path = Path("/proc/self")) -> int | None:
    """Return the smallest CPU quota of the enclosing control groups, in processors, rounded up."""
    return min(filter(None, map(_quota_of, _control_groups(process))), default=None)


def _read(path: Path) -> str:
    """Return the text of a file of the kernel, or nothing if this system does not offer it."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _control_groups(process: Path) -> Iterator[Path]:
    """Yield the folders of the process's CPU control group and of its visible ancestors.

    The manual pages cgroups(7) and proc_pid_mountinfo(5) describe the two files.
    """
    groups = {}
    for controllers, path in re.findall(r"(?m)^\d+:([^:]*):(.*)$", _read(process / "cgroup")):
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    mount = r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) "
    for fields in re.findall(mount, _read(process / "mountinfo")):
        root, folder, version = (
            re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field) for field in fields
        )
        if version in groups and groups[version].is_relative_to(root):
            group = groups[version].relative_to(root)
            yield from (Path(folder, ancestor) for ancestor in (group, *group.parents))


def _quota_of(group: Path) -> int | None:
    """Version 2 has one file, and version 1 has two. "max" and "-1" mean that there is no quota."""
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    match " ".join(_read(group / name) for name in names).split():
        case [time, period] if time.isdecimal() and period.isdecimal() and int(period):
            return math.ceil(int(time) / int(period))
    return None
