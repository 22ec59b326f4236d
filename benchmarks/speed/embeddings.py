"""How soon each learner reaches a given quality on token embeddings, on one thread.

    python -m benchmarks.speed.embeddings FOLDER --atoms 4096 --seconds 40

FOLDER has the files that `embedding_data.py` writes. Quality is the fraction of the variance of
held-out signals that the exact `omp` explains with 32 atoms. The settings of each peer are chosen
on the validation signals, and the table reports the test signals. Times are CPU seconds.
"""

import argparse
import time

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import spdict
from benchmarks.reporting import header, row
from benchmarks.speed import embedding_data
from benchmarks.speed.embedding_peers import autoencoder, db_ksvd
from benchmarks.speed.timing import require_same_blas_kernels

L = 32
DB_KSVD_BATCHES = 16_384, 65_536
LEARNING_RATES = 3e-4, 1e-3, 3e-3
OUR_FRACTION_OF_THE_TIME = 1 / 4


def explained(X, reconstruction):
    return 1 - float(np.square(X - reconstruction).sum() / np.square(X).sum())


def quality(X, D):
    return explained(X, D @ spdict.omp(X, D, L=L, numThreads=1))


def run_for(seconds, steps):
    """Return the time and the result of the first step that ends after these seconds."""
    began = time.process_time()
    result = next(result for result in steps if time.process_time() - began >= seconds)
    return time.process_time() - began, result


def ksvd_curve(X, K, seconds, **options):
    """Return pairs of a time and a dictionary. Each time is at least 1.5 times the one before."""
    curve, began = [], time.process_time()

    def record(state):
        spent = time.process_time() - began
        if spent >= min(seconds, 1.5 * curve[-1][0] if curve else 0):
            curve.append((spent, state.D))
        return spent >= seconds

    spdict.ksvd(X, K, L, iter=10**6, callback=record, compute_codes=False, numThreads=1, **options)
    return curve


def peers(X, validation, K, seconds, with_passes):
    """Yield the name, the time and the dictionary of each peer, at its best setting."""
    if with_passes:
        yield "ksvd, one update per pass", *ksvd_curve(X, K, seconds)[-1]
    runs = {batch: run_for(seconds, db_ksvd(X, K, L, batch)) for batch in DB_KSVD_BATCHES}
    best = max(runs, key=lambda batch: quality(validation, runs[batch][1]))
    yield f"DB-KSVD recipe, batches of {best:,}", *runs[best]


def report_autoencoder(X, validation, test, K, seconds):
    next(autoencoder(X, L, L, 0.0))  # PyTorch loads its optimisers at their first use
    runs = {r: run_for(seconds, autoencoder(X, K, L, r)) for r in LEARNING_RATES}
    best = max(runs, key=lambda r: explained(validation, runs[r][1].reconstruction(validation)))
    spent, model = runs[best]
    row(
        f"TopK autoencoder, rate {best}",
        f"{spent:.1f}",
        explained(test, model.reconstruction(test)),
        digits=4,
    )
    row("its decoder, with `omp`", f"{spent:.1f}", quality(test, model.decoder), digits=4)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--atoms", type=int, default=4096)
    parser.add_argument("--seconds", type=float, default=40, help="for each run of a peer")
    parser.add_argument("--held-out", type=int, default=4000, help="signals in each held-out set")
    parser.add_argument("--no-passes", action="store_true", help="leave out ksvd without batches")
    given = parser.parse_args()
    X, *held_out = embedding_data.load(given.folder)
    validation, test = (part[:, : given.held_out].astype(np.float32) for part in held_out)
    require_same_blas_kernels()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        ours = ksvd_curve(X, given.atoms, OUR_FRACTION_OF_THE_TIME * given.seconds, batchsize=-1)
        curve = [(spent, quality(test, D)) for spent, D in ours]
        header("Learner", "Seconds", "Variance explained")
        for spent, value in curve:
            row("ksvd, minibatches", f"{spent:.1f}", value, digits=4)
        report_autoencoder(X, validation, test, given.atoms, curve[-1][0])
        header("Peer", "Seconds", "Variance explained", "Seconds with minibatches", "Ratio")
        for name, spent, D in peers(X, validation, given.atoms, given.seconds, not given.no_passes):
            value = quality(test, D)
            needed = next((ours for ours, reached in curve if reached >= value), np.inf)
            row(name, f"{spent:.1f}", value, f"{needed:.1f}", f"{spent / needed:.1f}x", digits=4)


if __name__ == "__main__":
    main()
