"""Saved results and models, and what saving does to the files around them."""

import json
import os
import pickle
import shutil
import stat
import zipfile

import format_1_jobs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_python
from scipy import sparse
from scipy.io import loadmat, savemat

import spdict

X = np.random.default_rng(0).standard_normal((8, 400))
TASK = {"K": 10, "loss": "logistic", "rho": 0.1, "nu": 1e-4, "batchsize": 30}
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs the files of POSIX")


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
    newer = json.dumps(json.loads(str(members["spdict"])) | {"format": 3})
    np.savez(saved, **members | {"spdict": newer})
    with pytest.raises(ValueError, match="format 3, from a newer spdict"):
        spdict.load(saved)
    np.savez(saved, **{name: array for name, array in members.items() if name != "W.0"})
    with pytest.raises(ValueError, match=r"damaged: .*W\.0"):
        spdict.load(saved)


def test_format_1_still_opens():
    model = spdict.load(format_1_jobs.FOLDER / "model.npz")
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


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.extended] if "distributed" in name else [])
        for name in format_1_jobs.JOBS
    ],
)
def test_format_1_checkpoints_resume(name, tmp_path):
    job, seen = format_1_jobs.JOBS[name], []
    path = shutil.copy(format_1_jobs.FOLDER / f"{name}.npz", tmp_path)
    old = spdict.load(path)
    assert_array_equal(job(iter=4, checkpoint=path), old["D"] if isinstance(old, dict) else old.D)
    for end in (5, 6):  # the second call reads format 2
        D = job(iter=end, checkpoint=path, callback=seen.append)
    assert len(seen) == 2
    if "mask" not in name:  # version 0.1.0 started from other atoms under a mask
        plain = {"lambda1": old.lambda1} if name.startswith("task") else {}
        assert_allclose(D, job(iter=6, **plain), atol=1e-6)


def test_a_format_1_checkpoint_of_another_job_is_refused(tmp_path):
    path = shutil.copy(format_1_jobs.FOLDER / "ksvd.npz", tmp_path)
    with pytest.raises(ValueError, match="other data or options: it has format 1"):
        spdict.ksvd(format_1_jobs.X, 8, 3, iter=6, checkpoint=path)


def test_the_header_is_read_before_any_other_member(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "foreign.npz", large=np.zeros(10**5))
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *_: pytest.fail("a member was inflated"))
    with pytest.raises(ValueError, match="not a spdict file"):
        spdict.load(tmp_path / "foreign.npz")


def assert_same(loaded, original):
    assert type(loaded) is type(original)
    if isinstance(original, spdict.TaskDrivenModel):
        assert_array_equal(loaded.predict(X), original.predict(X))
        assert_same(*((m.D, m.W, m.Z, m.classes, m.history) for m in (loaded, original)))
    elif isinstance(original, dict):
        assert_same(list(loaded.items()), list(original.items()))
    elif isinstance(original, tuple | list):
        for pair in zip(loaded, original, strict=True):
            assert_same(*pair)
    elif sparse.issparse(original):
        assert_same(loaded.toarray(), original.toarray())
    else:
        assert_array_equal(loaded, original, strict=True)


RESULTS = {
    "ksvd": lambda: spdict.ksvd(np.float32(X), 10, 2, iter=2, return_history=True),
    "trainDL": lambda: spdict.trainDL(X, True, K=4, lambda1=0.1, iter=2, verbose=False),
    "nmf": lambda: spdict.nmf(abs(X), True, K=3, iter=2),
    "archetypes": lambda: spdict.archetypalAnalysis(X, 3, returnAB=True, stepsAS=1),
    "atoms": lambda: spdict.trainDL_Memory(X, K=4, lambda1=0.1, iter=2),
    "model": lambda: spdict.train_task_driven(X, X[0] > 0, iter=2, **TASK),
    "models in a dict": lambda: {"best": [spdict.train_task_driven(X, X[0] > 0, iter=2, **TASK)]},
}


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_is_saved_and_loaded_one_way(name, tmp_path):
    result = RESULTS[name]()
    spdict.save(tmp_path / "result", result)
    assert_same(spdict.load(tmp_path / "result"), result)


def test_save_refuses_what_it_would_have_to_pickle(tmp_path):
    with pytest.raises(TypeError, match="cannot store this set"):
        spdict.save(tmp_path / "result", (X, {1}))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options",
    [
        {"Y": np.array(["a", "bb", "ccc"])[X[:3].argmax(axis=0)], "Z": 3},
        {"Y": X[:2], "loss": "square", "rho": 0.01, "bilinear": True},
    ],
)
def test_a_model_survives_matlab_and_numpy_files(options, tmp_path):
    model = spdict.train_task_driven(X, iter=2, **TASK | options)
    savemat(tmp_path / "model.mat", {"model": model})
    np.savez(tmp_path / "model.npz", **model.to_dict())
    forms = [{}, {"simplify_cells": True}, {"struct_as_record": False}]
    structs = [loadmat(tmp_path / "model.mat", **form)["model"] for form in forms]
    assert_array_equal(structs[1]["W"], model.W)
    with np.load(tmp_path / "model.npz") as archive:
        for fields in (*structs, archive):
            assert_same(spdict.TaskDrivenModel.from_dict(fields), model)
    with pytest.raises(ValueError, match="W was changed"):
        spdict.TaskDrivenModel.from_dict(model.to_dict() | {"W": 2 * model.W})


@posix_only
def test_saving_keeps_the_mode_and_follows_a_link(saved, tmp_path):
    (link := tmp_path / "link").symlink_to(saved)
    for mode in (0o600, 0o666):
        saved.chmod(mode)
        spdict.save(link, mode)
        assert link.is_symlink()
        assert spdict.load(saved) == stat.S_IMODE(saved.stat().st_mode) == mode


@posix_only
def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for call in (
        lambda: spdict.save(pipe, X),
        lambda: spdict.load(pipe),
        lambda: spdict.ksvd(X, 10, 2, checkpoint=pipe),
    ):
        with pytest.raises(ValueError, match="not a regular file"):
            call()
    assert pipe.is_fifo()


def test_the_next_save_removes_what_a_killed_one_left(tmp_path):
    path = tmp_path / "result.npz"
    script = f"""
        import os, spdict
        os.fsync = lambda descriptor: os._exit(9)
        spdict.save({str(path)!r}, 1)
    """
    run_python(script, expected_status=9)
    assert len(list(tmp_path.iterdir())) == 1
    spdict.save(path, 2)
    assert list(tmp_path.iterdir()) == [path]
