"""A progress bar that changes nothing else in the user's process."""

from __future__ import annotations

import functools
import sys
import warnings
from typing import Any


@functools.cache
def _bar_class() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a notebook without widgets silently gets a text bar
        from tqdm import auto, std  # slow to import

    class Bar(auto.tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # the monitor is a thread that outlives the bar

    # The default lock includes one from multiprocessing, whose creation fixes the start method.
    Bar.set_lock(std.TqdmDefaultWriteLock.th_lock)  # type: ignore[attr-defined]
    return Bar


def open_bar(name: str, initial: int, total: int | None) -> Any:
    """Return None if the process has no stderr, as under pythonw."""
    if sys.stderr is None:
        return None
    return _bar_class()(desc=name, initial=initial, total=total, miniters=1)
