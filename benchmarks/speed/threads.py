"""Default threads beside one thread, on an idle machine and on a busy one.

Run `python -m benchmarks.speed.threads [WORD ...]`. A row is measured if its name has every word.
"""

import contextlib
import functools
import multiprocessing
import statistics
import sys
import time

import numpy as np

import spdict
from benchmarks.speed import learners
from benchmarks.speed.timing import patch_dictionary, patches
from spdict._backend.threads import thread_count

ROUNDS = 3
SECONDS = 0.25  # Each measurement spans many time slices of the operating system.


def coder(function, **options):
    X, D = patches(8, 20_000), patch_dictionary(8, 256)
    return lambda threads: functools.partial(function, X, D, numThreads=threads, **options)


def learner(build):
    return lambda threads: build(np.float64, threads).ours


def small_minibatches():
    """Its jobs last microseconds, which is the hardest case on a busy machine."""
    X = np.random.default_rng(0).standard_normal((64, 2000))
    options = {"K": 50, "lambda1": 1, "iter": 100, "verbose": False}
    return lambda threads: functools.partial(spdict.trainDL, X, numThreads=threads, **options)


CASES = {
    "lasso": lambda: coder(spdict.lasso, lambda1=0.15),
    "omp": lambda: coder(spdict.omp, L=8),
    "trainDL": lambda: learner(learners.online),
    "trainDL, small": small_minibatches,
    "ksvd": lambda: learner(functools.partial(learners.k_svd, False)),
    "train_task_driven": lambda: learner(learners.task_driven(learners.enlarged_digits)),
}


def seconds_per_call(call):
    began, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < SECONDS:
        call()
        calls += 1
    return elapsed / calls


def repeat(call, started):
    started.wait()
    while True:
        call()


@contextlib.contextmanager
def neighbours(call, count):
    """Keep `count` other processes busy with a call."""
    context = multiprocessing.get_context("fork")
    started = context.Barrier(count + 1)
    others = [context.Process(target=repeat, args=(call, started)) for _ in range(count)]
    try:
        for process in others:
            process.start()
        started.wait()
        yield
    finally:
        for process in others:
            process.kill()
            process.join()


def time_ratio(calls, count, neighbour):
    """Return the median of the time with default threads over the time with one thread."""
    ratios = []
    for _ in range(ROUNDS):
        seconds = []
        for call in calls:
            with neighbours(neighbour or call, count):
                seconds.append(seconds_per_call(call))
        ratios.append(seconds[1] / seconds[0])
    return statistics.median(ratios)


def echo(number):
    while True:
        if number.value % 2:
            number.value += 1


def round_trip_nanoseconds(trips=20_000):
    """Time a number's way to another process and back.

    It is several times as long if their cores share no cache, and a virtual machine can move its
    cores at any time. The learners pass much data between cores, so their gain depends on this.
    """
    number = multiprocessing.RawValue("q")
    with neighbours(functools.partial(echo, number), 1):
        began = time.perf_counter()
        for _ in range(trips):
            number.value += 1
            while number.value % 2:
                pass
        return 1e9 * (time.perf_counter() - began) / trips


def main(words):
    cores = thread_count(-1)
    loads = {  # the number of neighbours, and their call; None stands for the same job
        "idle": (0, None),
        "one job per core": (cores - 1, None),
        "busy neighbours": (max(cores // 2, 1), int),
    }
    print(f"| Case and load | Time with {cores} threads / time with one | Speed-up | Trip (ns) |")
    print("|---|---|---|---|")
    for case, build in CASES.items():
        rows = [load for load in loads if all(word in f"{case}: {load}" for word in words)]
        if rows:
            calls = list(map(build(), (1, -1)))
            calls[1]()
            for load in rows:
                ratio = time_ratio(calls, *loads[load])
                trip = f"{round_trip_nanoseconds():.0f}" if cores > 1 else ""
                print(f"| {case}: {load} | {ratio:.2f} | {1 / ratio:.2f} | {trip} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
