"""Time, memory and the delay of Ctrl-C on large jobs, each in its own process. Linux only."""

import ctypes
import multiprocessing
import signal
import time
from pathlib import Path

import numpy as np
import spams
from skimage import data

import spdict
from benchmarks import reporting
from benchmarks.speed.timing import gaussian, patch_dictionary, patches


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def many_patches(count):
    return np.tile(patches(8, 50_000).T, (count // 50_000, 1)).T


def coding(function, count, **options):
    X, D = many_patches(count), patch_dictionary(8, 256)
    return X, lambda library=spdict: getattr(library, function)(X, D, **options)


def online(count):
    X, options = many_patches(count), {"K": 256, "lambda1": 0.15, "iter": 50, "batchsize": 512}
    return X, lambda library=spdict: library.trainDL(X, verbose=False, **options)


def large_atoms(function, **options):
    X, D = gaussian(512, 600, 1), gaussian(512, 2048, 0)
    return X, lambda library=spdict: getattr(library, function)(X, D, **options)


def k_svd(count):
    X = many_patches(count)
    return X, lambda: spdict.ksvd(X, 256, 8, iter=2)


def photograph(function):
    image = np.tile(data.astronaut(), (8, 12, 1))[:4000, :6000]
    rng = np.random.default_rng(0)
    if function == "inpaint":
        seen = rng.random(image.shape[:2], np.float32) > 2e-4
        return image, lambda: spdict.inpaint(image, seen)
    for row in image:
        row[...] = rng.normal(row, 20).clip(0, 255)
    return image, lambda: spdict.denoise(image, 20)


def many_atoms(count):
    D, X = (np.random.default_rng(0).standard_normal((n, 64)).T / 8 for n in (count, 100))
    return D, lambda: spdict.lasso(X + 0.1, D, lambda1=0.2)


ALSO_IN_SPAMS = {
    "lasso, 100,000 patches": lambda: coding("lasso", 100_000, lambda1=0.15),
    "lasso, 1,000,000 patches": lambda: coding("lasso", 1_000_000, lambda1=0.15),
    "omp, 100,000 patches": lambda: coding("omp", 100_000, L=10),
    "omp, 1,000,000 patches": lambda: coding("omp", 1_000_000, L=10),
    "omp, 512 x 2,048, 600 signals": lambda: large_atoms("omp", L=64),
    "trainDL, 100,000 patches": lambda: online(100_000),
}
JOBS = ALSO_IN_SPAMS | {
    "lasso, 100 signals, 100,000 atoms": lambda: many_atoms(100_000),
    "ksvd, 100,000 patches, 2 iterations": lambda: k_svd(100_000),
    "ksvd, 1,000,000 patches, 2 iterations": lambda: k_svd(1_000_000),
    "denoise, 24 megapixels, colour": lambda: photograph("denoise"),
    "inpaint, 24 megapixels, colour": lambda: photograph("inpaint"),
}


def measure(name, in_spams=False):
    """Seconds, the MiB of the input and of the peak beyond it, and the longest wait."""
    given, call = JOBS[name]()
    # Python runs a signal's handler at the moments when it would raise KeyboardInterrupt.
    chances = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: chances.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    ctypes.CDLL(None).malloc_trim(0)  # or the job would reuse, uncounted, what the set-up freed
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = megabytes("VmRSS")
    call(*[spams] * in_spams)
    signal.setitimer(signal.ITIMER_REAL, 0)
    chances.append(time.perf_counter())
    sizes = (round(size) for size in (given.nbytes / 2**20, megabytes("VmHWM") - before))
    return chances[-1] - chances[0], *sizes, float(np.diff(chances).max())


def in_new_process(*arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, arguments)


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument("words", nargs="*", default=[""], help="run the jobs whose names have one")
    words = parser.parse_args().words
    reporting.header(
        "job",
        "seconds",
        "input (MiB)",
        "peak beyond it (MiB)",
        "SPAMS's",
        "longest wait for Ctrl-C (s)",
    )
    for name in JOBS:
        if any(word in name for word in words):
            seconds, size, peak, wait = in_new_process(name)
            theirs = in_new_process(name, True)[2] if name in ALSO_IN_SPAMS else ""
            reporting.row(name, seconds, size, peak, theirs, wait)


if __name__ == "__main__":
    main()
