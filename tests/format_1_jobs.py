"""One job for each kind of checkpoint, with the options that its identity depends on.

The files in data/format_1 hold these jobs after four iterations. They were written by running this
script with spdict 0.1.0 (commit 5bca4c0), and must never be written again.
"""

from pathlib import Path

import numpy as np
from scipy import sparse

import spdict

FOLDER = Path(__file__).parent / "data" / "format_1"
X = np.arange(6 * 1100).reshape(6, 1100) ** 3 % 1013 / 256 - 2  # the same bits on every machine
SEEN = np.arange(X.size).reshape(X.shape) % 7 > 0
LABELS = np.array(["a", "b", "c"])[X[:3].argmax(axis=0)]
ONLINE = {"lambda1": 0.3, "batchsize": 60, "verbose": False}
TASK = {"K": 8, "rho": 0.01, "nu": 1e-4, "batchsize": 30}


class Cosh:
    def value(self, Y, P):
        return np.cosh(P - Y).sum(axis=0)

    def gradient(self, Y, P):
        return np.sinh(P - Y)


def distributed(name, *arguments, **options):
    import dask.array

    import spdict.distributed

    blocks = dask.array.from_array(X, chunks=(6, 400))
    return getattr(spdict.distributed, name)(blocks, *arguments, **options)


def sums():
    return {"A": np.eye(6), "B": np.eye(6), "iter": 3}


JOBS = {
    "ksvd": lambda **run: spdict.ksvd(X, 8, 2, **run)[0],
    "ksvd_mask": lambda **run: spdict.ksvd(
        np.float32(X), 8, eps=2, mask=SEEN, fixed=1, rule="classical", seed=3, **run
    )[0],
    "ksvd_lasso": lambda **run: spdict.ksvd(
        X, 8, 4, lambda1=abs(X[0]) + 0.1, D=X[:, :5], coder="lasso", exact=False, **run
    )[0],
    "trainDL": lambda **run: spdict.trainDL(X, K=8, **ONLINE, **run),
    "trainDL_mask": lambda **run: spdict.trainDL(
        X, D=X[:, :8], mask=SEEN, mode=5, modeD=2, gamma1=0.1, gamma2=0.2, seed=5, **ONLINE, **run
    ),
    "trainDL_sparse": lambda **run: spdict.trainDL(
        sparse.csr_array(X.clip(0)), K=8, posD=True, posAlpha=True, batch=True, **ONLINE, **run
    ),
    "trainDL_stream": lambda **run: spdict.trainDL(
        np.split(X, 11, axis=1), K=8, modeParam=1, rho=2, whiten=True, **ONLINE, **run
    ),
    "trainDL_model": lambda **run: spdict.trainDL(X, model=sums(), D=np.eye(6), **ONLINE, **run),
    "task": lambda **run: (
        spdict.train_task_driven(
            X,
            LABELS,
            loss="logistic",
            validation=(X[:, :40], LABELS[:40]),
            patience=3,
            **TASK,
            **run,
        ).D
    ),
    "task_stream": lambda **run: (
        spdict.train_task_driven(
            [(part, part[0]) for part in np.split(X, 11, axis=1)],
            loss=Cosh(),
            Z=4,
            X_unlabelled=X[:, :300],
            mu=lambda iteration: 0.5 / (1 + iteration),
            seed=np.random.default_rng(1),
            **TASK,
            **run,
        ).D
    ),
    "task_model": lambda **run: (
        spdict.train_task_driven(
            X[:3],
            np.array(["east", "north", "west"])[X[:3].argmax(axis=0)],
            loss="multi-logistic",
            model=spdict.load(FOLDER / "model.npz"),
            rho=1e-3,
            **run,
        ).D
    ),
    "distributed_ksvd": lambda **run: distributed("ksvd", 8, 2, **run)[0],
    "distributed_trainDL": lambda **run: distributed("trainDL", K=8, **ONLINE, **run),
}

if __name__ == "__main__":
    assert spdict._learning.storage.FORMAT == 1
    for name, job in JOBS.items():
        job(iter=4, checkpoint=FOLDER / f"{name}.npz")
