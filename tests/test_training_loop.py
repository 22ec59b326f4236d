"""What all the learners share: callback, progress bar, checkpoints and the file format."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_python

import spdict

X = np.random.default_rng(0).standard_normal((8, 400))
PARTS = np.split(X, 8, axis=1)
TASK = {"K": 10, "loss": "logistic", "rho": 0.1, "nu": 1e-4, "batchsize": 30}
LEARNERS = {
    "ksvd": lambda **options: spdict.ksvd(X, 10, 2, **options)[0],
    "trainDL": lambda **options: spdict.trainDL(
        X, K=10, lambda1=0.3, batchsize=60, **{"verbose": False} | options
    ),
    "trainDL on a stream": lambda **options: spdict.trainDL(
        PARTS, K=10, lambda1=0.3, batchsize=60, **{"verbose": False} | options
    ),
    "train_task_driven": lambda **options: (
        spdict.train_task_driven(X, X[0] > 0, **TASK, **options).D
    ),
    "train_task_driven on a stream": lambda **options: (
        spdict.train_task_driven(((part, part[0] > 0) for part in PARTS * 9), **TASK, **options).D
    ),
}


@pytest.fixture(params=LEARNERS)
def learn(request):
    return LEARNERS[request.param]


def test_callback_sees_each_iteration_and_can_stop(learn):
    states = []
    D = learn(iter=9, callback=lambda state: states.append(state) or state.iteration == 4)
    assert [state.iteration for state in states] == [1, 2, 3, 4]
    assert_array_equal(states[-1].D, D)
    assert_array_equal(states[1].D, learn(iter=2))
    assert all(len(values) == 4 for values in states[-1].history.values())


def test_progress_bar_is_on_stderr_and_on_request(learn, capsys):
    learn(iter=3)
    assert capsys.readouterr() == ("", "")
    learn(iter=3, verbose=True)
    out, err = capsys.readouterr()
    assert not out
    assert "3/3" in err


def test_an_interrupted_run_resumes_to_the_same_result(learn, tmp_path):
    def interrupt(state):
        if state.iteration == 10:
            raise KeyboardInterrupt

    path, seen = tmp_path / "run.npz", []
    with pytest.raises(KeyboardInterrupt):
        learn(iter=20, checkpoint=path, callback=interrupt)
    assert spdict.load(path) is not None
    D = learn(iter=20, checkpoint=path, callback=lambda state: seen.append(state.iteration))
    assert seen == list(range(11, 21))
    assert_array_equal(D, learn(iter=20))
    assert [file.name for file in tmp_path.iterdir()] == ["run.npz"]


def test_a_killed_run_leaves_a_checkpoint(tmp_path):
    path = tmp_path / "run.npz"
    script = f"""
        import os, signal, numpy as np, spdict
        spdict._learning.loop.SECONDS_BETWEEN_CHECKPOINTS = 0
        X = np.random.default_rng(0).standard_normal((8, 400))
        def kill(state):
            if state.iteration == 7:
                os.kill(os.getpid(), signal.SIGKILL)
        options = {TASK | {"iter": 20, "checkpoint": str(path)}}
        spdict.train_task_driven(X, X[0] > 0, callback=kill, **options)
    """
    run_python(script, expected_status=-9)
    assert spdict.load(path).iteration == 6
    learn = LEARNERS["train_task_driven"]
    assert_array_equal(learn(iter=20, checkpoint=path), learn(iter=20))


def test_a_checkpoint_of_another_job_is_refused_and_kept(learn, tmp_path):
    path = tmp_path / "run.npz"
    learn(iter=2, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="other data or options"):
        learn(iter=4, checkpoint=path, seed=1)
    assert path.read_bytes() == before


def test_seeds(learn):
    assert not np.array_equal(learn(iter=2, seed=None), learn(iter=2, seed=None))
    assert_array_equal(*(learn(iter=2, seed=np.random.default_rng(4)) for _ in range(2)))


@pytest.fixture
def saved(tmp_path):
    spdict.train_task_driven(X, X[0] > 0, iter=2, **TASK).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def fail(file, **arrays):
        file.write(b"half")
        raise OSError("disk full")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="disk full"):
        spdict.load(saved).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_damaged_files(saved):
    whole = saved.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(b"D.0.npy") + 300] ^= 1
    for content in (b"", b"text", whole[:100], whole[:-30], flipped):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged or not"):
            spdict.load(saved)


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("loading ran code",)


def test_foreign_files_run_no_code(saved):
    np.savez(saved, D=X)
    with pytest.raises(ValueError, match="not a spdict file"):
        spdict.load(saved)
    np.savez(saved, spdict=np.array([Bomb()]))
    with pytest.raises(ValueError, match="not a spdict file"):
        spdict.load(saved)
    saved.write_bytes(pickle.dumps(Bomb()))
    with pytest.raises(ValueError, match=r"not an \.npz"):
        spdict.load(saved)


def test_newer_and_incomplete_files(saved):
    with np.load(saved) as archive:
        members = dict(archive)
    newer = json.dumps(json.loads(str(members["spdict"])) | {"format": 2})
    np.savez(saved, **members | {"spdict": newer})
    with pytest.raises(ValueError, match="format 2, from a newer spdict"):
        spdict.load(saved)
    np.savez(saved, **{name: array for name, array in members.items() if name != "W.0"})
    with pytest.raises(ValueError, match=r"damaged: 'W\.0'"):
        spdict.load(saved)


def test_format_1_still_opens():
    model = spdict.load(Path(__file__).parent / "data" / "format_1.npz")
    signals = [[2, -2, 0], [0, 0, 2], [0, 0, 0]]
    assert model.predict(signals).tolist() == ["east", "west", "north"]
    assert (model.iteration, len(model.history["loss"]), model.lambda1) == (5, 5, 0.25)
    assert_allclose(
        model.decision_function(signals),
        model.W @ spdict.lasso(signals, model.D, lambda1=0.25) + model.intercept[:, None],
    )
    more = spdict.train_task_driven(
        signals, model.predict(signals), loss="multi-logistic", model=model, iter=1
    )
    assert more.iteration == 6
