"""How many threads a call uses, and the limit of one thread on BLAS while the call runs."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import threadpoolctl

from spdict._backend import processors
from spdict._base import checks
from spdict._kernels.common import runtime, scheduler

T = TypeVar("T")
R = TypeVar("R")

# `in_order` keeps this many results per thread in memory. At the end of each batch a thread is idle
# for half an item on average, which is 3% of this.
ITEMS_PER_THREAD = 16


class _Limit(threading.local):
    """The limit on the default count. As in OpenMP, each thread has its own."""

    threads = processors.omp_num_threads(os.environ.get("OMP_NUM_THREADS", ""))


_limit = _Limit()


def thread_count(numThreads: object) -> int:
    """Return the number of threads for a call. docs/threads.md gives the rules."""
    wanted = checks.optional_count("numThreads", numThreads)
    if (wanted or _limit.threads) == 1:
        return 1
    most = processors.available()
    return min(most, wanted or min(_limit.threads or most, processors.quota() or most))


class _PoolController(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets threadpoolctl limit the default count, together with the OpenMP libraries."""

    user_api = "openmp"
    internal_api = "spdict"
    filename_prefixes = (os.path.basename(runtime.__file__).lower(),)
    check_symbols = ("spdict_thread_pool",)

    def get_num_threads(self) -> int:
        return _limit.threads or thread_count(-1)

    def set_num_threads(self, num_threads: int) -> None:
        _limit.threads = max(int(num_threads), 1)

    def get_version(self) -> None:
        return None


class _WindowsOpenBlas(threadpoolctl.OpenBLASController):  # type: ignore[misc]
    """threadpoolctl 3.8 does not know the name of NumPy 2.6's BLAS on Windows."""

    filename_prefixes = ("scipy_openblas",)


threadpoolctl.register(_PoolController)
threadpoolctl.register(_WindowsOpenBlas)


@functools.cache
def blas_libraries() -> list[Any]:
    """Return threadpoolctl's description of each BLAS in this process."""
    import scipy.linalg  # noqa: F401  (loads the BLAS that the kernels call)

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def _controls(library: Any) -> list[tuple[int, int, bool, int]]:
    """Return the functions that limit a library, as the fields of `Blas` in runtime.pyx.

    They are called directly, because threadpoolctl may ignore a thread that is not the first to
    set a limit, and because it cannot remove a thread's own limit from MKL.
    """

    def address(name: str) -> int:
        return ctypes.cast(getattr(library.dynlib, name, 0), ctypes.c_void_p).value or 0

    if library.internal_api == "mkl":
        return [(0, address("MKL_Set_Num_Threads_Local"), True, 0)]
    getters = (name for name in library.check_symbols if "get_num_threads" in name)
    getter = next(filter(address, getters), "")
    own = address(getter), address(getter.replace("get_num", "set_num")), False
    uses_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    if not (uses_openmp and address("omp_set_num_threads")):
        return [(*own, 0)]
    openmp = address("omp_get_max_threads"), address("omp_set_num_threads"), True, 0
    # Once its own setter has been called, OpenBLAS 0.3.34 hangs under a lower OpenMP limit.
    # So that setter is needed if someone has called it, and must be avoided otherwise.
    flag = address("blas_is_num_threads_set_explicitly")
    return [openmp, (*own, flag)] if flag else [openmp]


@functools.cache
def _register_blas() -> None:
    controls = [control for library in blas_libraries() for control in _controls(library)]
    runtime.set_blas_libraries([control for control in controls if control[1]])


class SerialBlas(runtime.BlasLimit):
    """A context in which BLAS starts no threads, so its results do not depend on their number."""

    def __init__(self) -> None:
        _register_blas()


@contextlib.contextmanager
def user_code() -> Iterator[None]:
    """Lift this thread's limit on BLAS while the user's callback, loss or generator runs."""
    with runtime.BlasLimitLifted():
        yield


def in_order(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`, but compute in batches on the thread pool. The caller holds SerialBlas."""
    remaining, size = iter(items), ITEMS_PER_THREAD * threads if threads > 1 else 1
    while batch := list(itertools.islice(remaining, size)):
        yield from scheduler.parallel_map(function, batch, threads)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=scheduler.end_idle_helpers, after_in_child=scheduler.forget_other_threads
    )
    os.register_at_fork(after_in_child=runtime.forget_other_threads)
