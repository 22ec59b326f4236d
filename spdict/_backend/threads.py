"""How many threads to use, and BLAS held to one thread while ours run."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from spdict._base import checks
from spdict._kernels.common import runtime

T = TypeVar("T")
R = TypeVar("R")


def thread_count(numThreads: object) -> int:
    """-1 follows the CPU affinity, OMP_NUM_THREADS and threadpoolctl's limits."""
    wanted = checks.optional_count("numThreads", numThreads) or runtime.thread_limit()
    return 1 if wanted == 1 else min(wanted, runtime.processors())


@functools.cache
def blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (loads the BLAS that the kernels call)

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@functools.cache
def _libraries_with_limit(for_each_thread: bool) -> list[Any]:
    return [
        library
        for library in blas_libraries()
        if for_each_thread
        == (library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp")
    ]


def _set_limit(library: Any, threads: int) -> None:
    library.set_num_threads(threads)
    # threadpoolctl 3.8 would ignore a later change that came from another thread.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


def _limit(for_each_thread: bool) -> list[tuple[Any, int]]:
    changed = []
    for library in _libraries_with_limit(for_each_thread):
        if (threads := library.get_num_threads()) > 1:
            changed.append((library, threads))
            _set_limit(library, 1)
    return changed


def _restore(changed: list[tuple[Any, int]]) -> None:
    while changed:
        _set_limit(*changed.pop())


class SerialBlas:
    """A context in which BLAS starts no threads, so its results do not depend on their number.

    Where a library has one limit for the process, the first thread in sets it and the last one
    out restores it.
    """

    _lock = threading.RLock()
    _holders: set[SerialBlas] = set()  # noqa: RUF012
    _changed_for_process: list[tuple[Any, int]] = []  # noqa: RUF012

    def __enter__(self) -> None:
        self.owner = threading.get_ident()
        self._changed_for_thread = _limit(for_each_thread=True)
        with SerialBlas._lock:
            if not SerialBlas._holders:
                SerialBlas._changed_for_process += _limit(for_each_thread=False)
            SerialBlas._holders.add(self)

    def __exit__(self, *exception: object) -> None:
        with SerialBlas._lock:
            SerialBlas._holders.discard(self)
            if not SerialBlas._holders:
                _restore(SerialBlas._changed_for_process)
        _restore(self._changed_for_thread)

    @classmethod
    def forget_other_threads(cls) -> None:
        cls._lock = threading.RLock()
        cls._holders.clear()
        _restore(cls._changed_for_process)


@contextlib.contextmanager
def user_code() -> Iterator[None]:
    """Lift this thread's limit on BLAS while the user's callback, loss or generator runs."""
    held = [holder for holder in list(SerialBlas._holders) if holder.owner == threading.get_ident()]
    for holder in held:
        holder.__exit__()
    try:
        yield
    finally:
        for holder in held:
            holder.__enter__()


def in_order(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map`, with a few items worked on ahead. The caller holds SerialBlas."""
    if threads == 1:
        yield from map(function, items)
        return
    waiting: collections.deque[Future[R]] = collections.deque()
    with ThreadPoolExecutor(threads, initializer=_limit, initargs=(True,)) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


if hasattr(os, "register_at_fork"):
    # A child would hang waiting for the OpenMP threads of its parent.
    os.register_at_fork(
        before=runtime.release_threads, after_in_child=SerialBlas.forget_other_threads
    )
