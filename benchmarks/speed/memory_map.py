"""One pass of `ksvd` over a float16 memory map that is four times larger than a memory cap.

    python -m benchmarks.speed.memory_map FOLDER

FOLDER has the files that `embedding_data.py` writes. The large file repeats their training signals,
and is removed at the end. One process learns from the first half and saves a checkpoint, and a
second one resumes from it. The cap is Linux's limit on the data of a process. It does not count the
page cache, which the system shrinks by itself when memory is short.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import spdict
from benchmarks.speed import embedding_data

K, L, BATCH = 1024, 8, 4096


def write_large_file(path, signals, size, order):
    count = -(-size // (signals[:, 0].nbytes * BATCH)) * BATCH
    rows = np.lib.format.open_memmap(path, "w+", np.float16, (count, len(signals)), order == "F")
    for first in range(0, count, signals.shape[1]):
        rows[first : first + signals.shape[1]] = signals.T[: count - first]
    rows.flush()
    return count


def train(folder, cap, iterations):
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    X, began = np.load(folder / "large.npy", mmap_mode="r").T, time.process_time()
    options = {"batchsize": BATCH, "compute_codes": False, "checkpoint": folder / "run.npz"}
    D, _ = spdict.ksvd(X, K, L, iter=iterations, numThreads=1, **options)
    return D, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--cap", type=int, default=320, help="in MiB")
    parser.add_argument("--order", choices="CF", default="C", help="of the file's rows")
    given = parser.parse_args()
    signals, _, test = embedding_data.load(given.folder)
    cap, test = given.cap * 2**20, test.astype(np.float32)
    with tempfile.TemporaryDirectory(dir=given.folder) as name:
        count = write_large_file(Path(name) / "large.npy", signals, 4 * cap, given.order)
        print(f"{count:,} signals in {4 * given.cap:,} MiB, under a cap of {given.cap} MiB")
        for iterations in (count // BATCH // 2, count // BATCH):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                D, seconds = process.submit(train, Path(name), cap, iterations).result()
            error = np.square(test - D @ spdict.omp(test, D, L=L)).sum() / np.square(test).sum()
            print(f"to minibatch {iterations}: {seconds:.1f} s, variance explained {1 - error:.4f}")


if __name__ == "__main__":
    main()
