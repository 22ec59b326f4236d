"""What all the learners share: callback, progress bar, and resuming."""

import io
import os
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import run_python
from threadpoolctl import ThreadpoolController

import spdict
from spdict._backend.threads import blas_libraries
from spdict._learning.online import OnlineLearner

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


# Task-driven training on a stream is slow to start.
@pytest.fixture(
    params=[*list(LEARNERS)[:-1], pytest.param(list(LEARNERS)[-1], marks=pytest.mark.extended)]
)
def learn(request):
    return LEARNERS[request.param]


def test_callback_sees_each_iteration_and_can_stop(learn):
    states = []
    D = learn(iter=9, callback=lambda state: states.append(state) or state.iteration == 4)
    assert [state.iteration for state in states] == [1, 2, 3, 4]
    assert_array_equal(states[-1].D, D)
    assert_array_equal(states[1].D, learn(iter=2))
    assert {len(values) for values in states[-1].history.values()} == {4}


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
    saved = spdict.load(path)
    assert (saved["iter"] if isinstance(saved, dict) else saved.iteration) == 10
    D = learn(iter=20, checkpoint=path, callback=lambda state: seen.append(state.iteration))
    assert seen == list(range(11, 21))
    assert_array_equal(D, learn(iter=20))
    assert [file.name for file in tmp_path.iterdir()] == ["run.npz"]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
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
    with pytest.raises(ValueError, match="other data or options: seed was 0, and is now 1"):
        learn(iter=4, checkpoint=path, seed=1)
    assert path.read_bytes() == before


def test_seeds(learn):
    assert not np.array_equal(learn(iter=2, seed=None), learn(iter=2, seed=None))
    assert_array_equal(*(learn(iter=2, seed=np.random.default_rng(4)) for _ in range(2)))


@pytest.mark.parametrize("value", [1, 2.5, "text", [0], object(), np.ones(3), np.float64(1)])
def test_only_true_stops(value):
    log = io.StringIO()
    LEARNERS["ksvd"](iter=3, callback=lambda state: log.write("x") and value)
    assert log.getvalue() == "xxx"


@pytest.mark.parametrize("value", [True, np.True_, np.array([True])])
def test_any_boolean_stops(value):
    learn = LEARNERS["ksvd"]
    assert_array_equal(learn(iter=3, callback=lambda state: value), learn(iter=1))


def test_a_run_that_a_callback_ended_stays_ended(learn, tmp_path):
    run = {"iter": 9, "checkpoint": tmp_path / "run.npz"}
    for _ in range(2):
        assert_array_equal(learn(callback=lambda state: state.iteration == 4, **run), learn(iter=4))
    assert_array_equal(learn(callback=lambda state: False, **run), learn(iter=9))


def test_a_time_budget_counts_earlier_calls(tmp_path):
    def run(seconds):
        options = {"checkpoint": tmp_path / "run.npz", "return_model": True}
        model = LEARNERS["trainDL"](iter=-seconds, callback=lambda _: time.sleep(0.01), **options)
        return model[1]["iter"]

    began = time.monotonic()
    first = run(0.02)
    spent = time.monotonic() - began
    assert run(0.02) == first < run(spent + 0.02)


def test_a_finished_ksvd_run_gives_the_same_codes_again(tmp_path):
    (D, A), (again_D, again_A) = (
        spdict.ksvd(X, 10, 2, iter=6, checkpoint=tmp_path / "run.npz") for _ in range(2)
    )
    assert_array_equal(again_D, D)
    assert_array_equal(again_A.toarray(), A.toarray())


def test_archetypes_resume(tmp_path):
    for rounds in (2, 5):
        Z = spdict.archetypalAnalysis(X, 4, stepsAS=rounds, checkpoint=tmp_path / "run.npz")
    assert_array_equal(Z, spdict.archetypalAnalysis(X, 4, stepsAS=5))


def test_the_progress_bar_leaves_the_process_as_it_was():
    run_python("""
        import multiprocessing, sys, threading, numpy as np, spdict
        spdict.trainDL(np.eye(4), K=4, lambda1=0.1, iter=2)
        multiprocessing.set_start_method("spawn")
        assert threading.active_count() == 1
        sys.stderr = None
        spdict.trainDL(np.eye(4), K=4, lambda1=0.1, iter=2)
    """)


def test_the_users_code_runs_without_the_limit_on_blas(monkeypatch):
    paths = [library.filepath for library in blas_libraries()]
    blas, seen = ThreadpoolController().select(filepath=paths), {}

    def note(place):
        seen.setdefault(place, set()).update(library["num_threads"] for library in blas.info())

    def stream():
        for part in PARTS * 9:  # more than the first sample, so some is read between iterations
            note("stream")
            yield part

    def step(self, progress, step=OnlineLearner.step):
        note("learner")
        return step(self, progress)

    monkeypatch.setattr(OnlineLearner, "step", step)
    with blas.limit(limits=2):
        note("outside")
        if seen["outside"] != {2}:
            pytest.skip("this BLAS cannot be given two threads")
        spdict.trainDL(
            stream(), K=10, lambda1=0.3, iter=9, verbose=False, callback=lambda _: note("callback")
        )
        note("outside")
    assert seen == {"outside": {2}, "stream": {2}, "callback": {2}, "learner": {1}}


@pytest.mark.parametrize(
    "learn",
    [
        lambda D: spdict.ksvd(X, D=D, L=2, iter=2)[0],
        lambda D: spdict.trainDL(X, D=D, lambda1=0.3, iter=2, verbose=False),
        lambda D: spdict.trainDL_Memory(X, D, lambda1=0.3, iter=2),
        lambda D: spdict.archetypalAnalysis(X, Z0=D, stepsAS=0),
    ],
)
def test_a_dictionary_object_is_a_valid_start(learn):
    assert_array_equal(learn(spdict.Dictionary(X[:, 20:30])), learn(X[:, 20:30]))
