"""A good guest: threads, forks, workers and Ctrl-C."""

import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import gaussian
from processes import run_python
from threadpoolctl import threadpool_info, threadpool_limits

import spdict
from spdict._backend.threads import thread_count
from spdict._kernels.common import runtime

D, X = gaussian(70, 130), gaussian(70, 1500, seed=1)
IMAGE = np.random.default_rng(0).normal(0, 5, (60, 70)).cumsum(axis=0)
CALLS = {
    "lasso": lambda X, **threads: spdict.lasso(X, np.float32(D), lambda1=0.1, **threads).toarray(),
    "omp": lambda X, **threads: spdict.omp(X, np.float32(D), L=6, **threads).toarray(),
    "lassoMask": lambda X, **threads: spdict.lassoMask(
        X, np.float32(D), X > -0.1, lambda1=0.1, dense=True, **threads
    ),
    "ksvd": lambda X, **threads: spdict.ksvd(X, 20, 8, iter=2, **threads)[0],
    "trainDL": lambda X, **threads: spdict.trainDL(
        X, K=130, lambda1=0.1, iter=5, verbose=False, **threads
    ),
    "task": lambda X, **threads: (
        spdict.train_task_driven(
            X, X[:2], 30, loss="square", Z=20, nu=1e-4, rho=1, iter=5, **threads
        ).D
    ),
    "fistaFlat": lambda X, **threads: spdict.fistaFlat(
        X[:, :9],
        X,
        np.zeros((X.shape[1], 9)),
        loss="square",
        regul="l1l2",
        tol=0,
        max_it=9,
        **threads,
    ),
    "denoise": lambda X, **threads: spdict.denoise(IMAGE.astype(X.dtype), 3, iter=2, **threads),
}


def limits():
    return [library["num_threads"] for library in threadpool_info()]


@pytest.mark.parametrize("call", CALLS)
def test_results_do_not_depend_on_the_threads(call, dtype, monkeypatch):
    monkeypatch.setattr(runtime, "processors", lambda: 3)
    expected = CALLS[call](X.astype(dtype), numThreads=1)
    for threads in (2, 3):
        assert_array_equal(CALLS[call](X.astype(dtype), numThreads=threads), expected)


def test_default_threads_follow_the_limits_of_the_process():
    with threadpool_limits(1, user_api="openmp"):
        assert thread_count(-1) == 1
    assert thread_count(10**6) == runtime.processors()
    assert "threads: 1 " in run_python("import spdict; spdict.show_config()", OMP_NUM_THREADS="1")


def test_an_instruction_set_can_be_chosen_but_not_invented():
    script = "import spdict; spdict.show_config()"
    assert "instruction set: baseline" in run_python(script, SPDICT_INSTRUCTION_SET="baseline")
    assert not run_python(script, expected_status=1, SPDICT_INSTRUCTION_SET="avx1024")


def test_many_python_threads_leave_the_limits_as_they_were():
    before, expected = limits(), CALLS["omp"](X[:, :200])
    with ThreadPoolExecutor(200) as pool:
        for result in pool.map(CALLS["omp"], [X[:, :200]] * 200):
            assert_array_equal(result, expected)
    with pytest.raises(ValueError, match="NaN"):
        CALLS["omp"](X * np.nan)
    assert limits() == before


def code(X, D):
    return spdict.lasso(X, D, lambda1=0.1).toarray()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))
)
def test_worker_processes_after_the_parent_has_used_its_threads(method):
    expected = code(X, D)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_array_equal(pool.apply_async(code, (X, D)).get(timeout=120), expected)
    assert_array_equal(code(X, D), expected)


def test_joblib_workers_with_read_only_memory_maps():
    results = joblib.Parallel(n_jobs=2, max_nbytes=100)(
        joblib.delayed(code)(X, D) for _ in range(2)
    )
    assert_array_equal(results, [code(X, D)] * 2)


ENDLESS = {
    "many signals": "spdict.lasso(np.broadcast_to(X[:, :1], (300, 10**7)), D, lambda1=0.01)",
    "one signal": "spdict.lasso(X[:, 0], np.tile(D, 10), lambda1=1e-9, lambda2=1)",
    "another thread's signal": "spdict.lasso(X, np.tile(D, 5), lambda1=last_is_hard, lambda2=1)",
    "one group": "spdict.l1L2BCD(X, D, D.T @ X, [0], lambda1=1e-3, itermax=10**9, tol=0)",
    "ksvd": "spdict.ksvd(X, 50, 20, iter=10**9)",
}


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_ctrl_c_stops_calls_that_would_take_hours():
    script = f"""
        import signal, numpy as np, spdict
        X, D = np.random.default_rng(0).standard_normal((2, 300, 1000))
        last_is_hard = [1e9] * 999 + [1e-9]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for call in [{", ".join(f"lambda: {call}" for call in ENDLESS.values())}]:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            try:
                call()
            except KeyboardInterrupt:
                print(spdict.omp(X, D, L=1).nnz)
    """
    assert run_python(script).split() == ["1000"] * len(ENDLESS)
