"""A checkpoint serves only its own job, and trouble with its file costs no work."""

import errno
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import spdict
from spdict._learning import atomic_file

X = np.random.default_rng(0).standard_normal((4, 5000))
SEEN = np.random.default_rng(1).random(X.shape) < 0.8
LABELS = np.where(X[0] > 0, "up", "down")


def changed(array, place, value):
    copy = array.copy()
    copy[place] = value
    return copy


class Expectile:
    def __init__(self, level):
        self.level = level

    def value(self, Y, P):
        return (np.where(Y > P, self.level, 1 - self.level) * (Y - P) ** 2).sum(axis=0)

    def gradient(self, Y, P):
        return -2 * np.where(Y > P, self.level, 1 - self.level) * (Y - P)


def ksvd(**options):
    return spdict.ksvd(**{"X": X, "K": 6, "L": 2, "iter": 3} | options)[0]


def online(**options):
    return spdict.trainDL(**{"X": X, "K": 6, "lambda1": 0.3, "iter": 8, "verbose": False} | options)


def task(**options):
    usual = {"X": X, "Y": LABELS, "D": np.eye(4), "loss": "logistic", "rho": 0.01, "nu": 1e-3}
    return spdict.train_task_driven(**usual | {"iter": 3} | options).W


ONE_VALUE = changed(X, (3, 777), 0.5)
MODEL = {"A": np.eye(4), "B": np.eye(4), "iter": 3, "D": np.eye(4)}
REGRESSION, SEMI = {"Y": X[0]}, {"X_unlabelled": X[:, :300]}
CHANGES = [
    (ksvd, {}, {"X": ONE_VALUE}, "X has other values"),
    (ksvd, {}, {"X": X[:, 1:]}, r"X had shape \(4, 5000\), and now has \(4, 4999\)"),
    (ksvd, {}, {"L": 3}, "L was 2.0, and is now 3.0"),
    (ksvd, {}, {"mask": SEEN}, "mask was not given then, and is now"),
    (ksvd, {"mask": SEEN}, {"mask": changed(SEEN, (1, 7), ~SEEN[1, 7])}, "mask has other"),
    (ksvd, {"iter": 12}, {"tol": 0.5}, "with this tol and iter"),
    (online, {}, {"X": ONE_VALUE}, "X has other values"),
    (online, {}, {"X": np.float32(X)}, "precision was 'float64'"),
    (online, {"X": sparse.csr_array(X)}, {"X": sparse.csr_array(ONE_VALUE)}, "X has other values"),
    (online, {"X": [X]}, {"X": [changed(X, (0, 3001), 1)]}, "X has other values"),
    (online, {"X": [X], "iter": 1}, {"X": [changed(X, (0, 2001), 1)]}, "X has other values"),
    (online, {}, {"X": [X]}, "X has other values"),
    (online, {}, {"lambda1": 0.4, "posD": True}, "lambda1 was 0.3, and is now 0.4; posD was False"),
    (online, {}, {"iter": None}, "iter was 'given', and is now 'left out'"),
    (online, {"model": MODEL}, {"model": MODEL | {"B": 2 * np.eye(4)}}, "model has other values"),
    (online, {"seed": np.random.default_rng(1)}, {"seed": np.random.default_rng(2)}, "seed was"),
    (task, {}, {"Y": changed(LABELS, LABELS.argmin(), "up")}, "Y has other values"),
    (task, {}, {"loss": "hinge"}, "loss was 'logistic'"),
    (task, REGRESSION | {"loss": Expectile(0.1)}, {"loss": Expectile(0.9)}, "loss is another"),
    (task, SEMI | {"mu": lambda t: 0.5}, {"mu": lambda t: 0.5 / (1 + t)}, "mu has other values"),
    (task, {"X": [(X, LABELS)], "Y": None}, {"X": [(X, LABELS[::-1])]}, "X has other values"),
    (task, {"validation": (X, LABELS)}, {"validation": (ONE_VALUE, LABELS)}, "validation has"),
]


@pytest.mark.parametrize(("learn", "options", "change", "message"), CHANGES)
def test_a_refusal_says_what_differs(learn, options, change, message, tmp_path):
    options = options | {"checkpoint": tmp_path / "run.npz"}
    learn(**options)
    before = options["checkpoint"].read_bytes()
    with pytest.raises(ValueError, match=f"other data or options: .*{message}"):
        learn(**options | change)
    assert options["checkpoint"].read_bytes() == before


@pytest.mark.parametrize(
    ("learn", "options", "change"),
    [
        (ksvd, {}, {"X": np.asfortranarray(X), "L": np.array([[2.0]]), "numThreads": 1}),
        (ksvd, {"mask": SEEN}, {"X": np.where(SEEN, X, np.nan), "mask": 1.0 * SEEN}),
        (online, {"X": [X]}, {"X": np.split(X, [10, 3000], axis=1)}),
        (online, {"X": sparse.coo_array(X)}, {"X": sparse.csr_matrix(X)}),
        (task, {}, {"Y": LABELS.tolist()}),
        (task, REGRESSION | {"loss": Expectile(0.1)}, {"loss": Expectile(0.1)}),
        (task, SEMI | {"mu": lambda t: 1 / (2 + t)}, {"mu": lambda t: 1 / (t + 2)}),
    ],
)
def test_the_same_job_in_another_form_resumes(learn, options, change, tmp_path):
    learn(**options, iter=2, checkpoint=tmp_path / "run.npz")
    seen = []
    result = learn(
        **options | change, iter=5, checkpoint=tmp_path / "run.npz", callback=seen.append
    )
    assert len(seen) == 3
    assert_array_equal(result, learn(**options, iter=5))


def test_a_saved_result_is_not_overwritten(tmp_path):
    spdict.save(tmp_path / "result.npz", X)
    with pytest.raises(ValueError, match="it is a result saved by"):
        ksvd(checkpoint=tmp_path / "result.npz")


@pytest.mark.parametrize("learn", [ksvd, online, task])
def test_a_full_disk_does_not_cost_the_model(learn, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(RuntimeWarning, match="could not be saved.*No space") as caught:
        assert_array_equal(learn(checkpoint=tmp_path / "run.npz"), learn())
    assert len(caught) == 1
    assert not list(tmp_path.iterdir())


def test_a_read_only_folder_fails_at_once_unless_the_run_is_finished(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError(errno.EACCES, "Permission denied")

    finished = task(checkpoint=tmp_path / "run.npz")
    monkeypatch.setattr(atomic_file, "open", refuse, raising=False)  # chmod does not stop root
    assert_array_equal(task(checkpoint=tmp_path / "run.npz"), finished)
    with pytest.raises(PermissionError, match=r"run\.npz"):
        task(checkpoint=tmp_path / "run.npz", iter=9, callback=pytest.fail)
    monkeypatch.setattr("spdict._learning.task.start.first_progress", pytest.fail)
    with pytest.raises(PermissionError, match=r"new\.npz"):
        task(checkpoint=tmp_path / "new.npz")


def test_the_path_is_resolved_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plots").mkdir()
    ksvd(checkpoint="run.npz", callback=lambda state: os.chdir(tmp_path / "plots"))
    assert spdict.load(tmp_path / "run.npz")["iter"] == 3
    assert not list((tmp_path / "plots").iterdir())
