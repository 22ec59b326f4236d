"""The thread pool, the default number of threads, the limit on BLAS, forks and Ctrl-C."""

import ctypes
import multiprocessing
import os
import pickle
import platform
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import gaussian
from processes import run_python
from threadpoolctl import threadpool_limits

import spdict
from spdict._backend import processors
from spdict._backend.threads import SerialBlas, blas_libraries, in_order, thread_count, user_code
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


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def blas_threads():
    """A BLAS that another package loads later, as SPAMS does, is none of spdict's business."""
    return {library.num_threads for library in blas_libraries()}


@pytest.fixture
def threaded_blas():
    with SerialBlas():  # This loads SciPy's BLAS.
        pass
    with threadpool_limits(2, user_api="blas"):
        if blas_threads() != {2}:
            pytest.skip("threadpoolctl cannot give this BLAS two threads")
        yield


def in_each_thread(function, threads=2):
    """Return what `function` gives in the calling thread and in threads of the pool."""
    barrier = threading.Barrier(threads, timeout=60)
    return list(in_order(lambda _: (barrier.wait(), function())[1], range(threads), threads))


@pytest.mark.parametrize("call", CALLS)
def test_results_do_not_depend_on_the_threads(call, dtype, monkeypatch):
    monkeypatch.setattr(runtime, "processors", lambda: 3)
    expected = CALLS[call](X.astype(dtype), numThreads=1)
    for threads in (2, 3):
        assert_array_equal(CALLS[call](X.astype(dtype), numThreads=threads), expected)


@pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() != "x86_64", reason="uses x86's rounding modes"
)
def test_helpers_round_as_the_caller_does():
    def third(one=1.0):
        return one / 3

    nearest, upward, library = in_each_thread(third), 0x800, ctypes.CDLL(None)
    library.fesetround(upward)
    try:
        rounded_up = in_each_thread(third)
    finally:
        library.fesetround(0)
    assert rounded_up == [np.nextafter(1 / 3, 1)] * 2
    assert in_each_thread(third) == nearest == [1 / 3] * 2


def test_each_item_is_done_once_under_concurrent_and_nested_calls():
    def squares(count):
        return list(in_order(lambda i: sum(in_order(abs, [i] * i, 2)), range(count), 3))

    counts = [0, 1, 2, 3, 7, 60] * 10
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(squares, counts)) == [[i * i for i in range(n)] for n in counts]


def test_an_exception_in_a_helper_reaches_the_caller():
    caller = threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        in_each_thread(lambda: 1 / (threading.get_ident() == caller))
    assert len(set(in_each_thread(threading.get_ident, 3))) == 3


def test_an_error_about_a_column_can_be_renumbered():
    with pytest.raises(ValueError, match="column 1234") as caught:
        spdict.omp(np.where(np.arange(1500) == 1234, np.nan, X), D, L=1)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.column == 1234
    assert error.template.format(column=7) == "X has NaN or infinity in column 7"


@pytest.mark.parametrize("user_api", [None, "openmp"])
def test_the_default_count_follows_threadpoolctl_and_the_quota(user_api, monkeypatch):
    before = thread_count(-1)
    with monkeypatch.context() as patch, threadpool_limits(8, user_api):
        patch.setattr(processors, "available", lambda: 6)
        patch.setattr(processors, "quota", lambda: None)
        assert thread_count(-1) == thread_count(10**6) == 6
        with threadpool_limits(1, user_api):
            assert (thread_count(-1), thread_count(4)) == (1, 4)
        patch.setattr(processors, "quota", lambda: 3)
        assert (thread_count(-1), thread_count(4)) == (3, 4)
    assert thread_count(-1) == before


def test_omp_num_threads_is_read_as_openmp_reads_it():
    for text in ("4", " 4 ", "4,2,1", "+04, 2"):
        assert processors.omp_num_threads(text) == 4
    for text in ("", "0", "-1", "four", "4.0", "4,", "4,0", "4 2", "9" * 5000):
        assert processors.omp_num_threads(text) is None


@linux_only
@pytest.mark.parametrize(
    ("membership", "root", "files", "expected"),
    [
        ("0::/", "/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", "/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", "/", {"a/cpu.max": "300 100", "a/b/cpu.max": "max 100"}, 3),
        ("0::/a/b", "/", {"a/cpu.max": "300 100", "a/b/cpu.max": "10 100"}, 1),
        ("0::/a", "/", {"b/cpu.max": "100 100"}, None),
        ("0::/a", "/other", {"cpu.max": "100 100"}, None),
        (
            "3:cpu,cpuacct:/x\n2:cpuset:/",
            "/x",
            {"cpu.cfs_quota_us": 40, "cpu.cfs_period_us": 10},
            4,
        ),
        ("3:cpu:/x", "/", {"x/cpu.cfs_quota_us": -1, "x/cpu.cfs_period_us": 10}, None),
        ("junk", "/", {"cpu.max": "junk"}, None),
    ],
)
def test_cpu_quotas(membership, root, files, expected, tmp_path):
    kind = "cgroup2" if membership.startswith("0") else "cgroup"
    mount = f"36 27 0:32 {root} {tmp_path}/my\\040groups rw shared:9 - {kind} {kind} rw"
    groups = {f"my groups/{name}": text for name, text in files.items()}
    for name, text in (groups | {"cgroup": membership, "mountinfo": mount}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert processors.quota(tmp_path) == expected
    assert processors.quota(tmp_path / "missing") is None


@linux_only
def test_the_default_count_follows_the_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert thread_count(-1) == thread_count(4) == 1
    finally:
        os.sched_setaffinity(0, allowed)


@linux_only
@pytest.mark.extended
def test_helpers_keep_all_processors_when_openmp_binds_the_main_thread():
    script = """
        import os, threading
        allowed = os.sched_getaffinity(0)
        import sklearn.cluster
        from spdict._backend.threads import in_order, thread_count
        barrier = threading.Barrier(2)
        assert thread_count(10**6) == len(allowed)
        print(allowed in in_order(lambda _: (barrier.wait(), os.sched_getaffinity(0))[1], "ab", 2))
    """
    assert run_python(script, OMP_PROC_BIND="true").strip() == "True"


def test_blas_is_limited_in_our_code_and_free_in_the_users(threaded_blas):
    with SerialBlas(), SerialBlas():
        assert in_each_thread(blas_threads) == [{1}, {1}]
        with user_code(), user_code():
            assert blas_threads() == {2}
            with SerialBlas():
                assert blas_threads() == {1}
            assert blas_threads() == {2}
        assert blas_threads() == {1}
    assert blas_threads() == {2}


@pytest.mark.extended
def test_a_call_after_the_user_has_called_the_setter_of_openblas():
    script = """
        import numpy as np, spdict
        from spdict._backend.threads import blas_libraries
        for library in blas_libraries():
            getattr(library.dynlib, "openblas_set_num_threads", int)(2)
        X = np.random.default_rng(0).standard_normal((600, 600))
        print(spdict.omp(X, X, L=1).nnz)
    """
    assert run_python(script).strip() == "600"


def test_overlapping_limits_in_other_threads(threaded_blas):
    holds = SerialBlas(), SerialBlas()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        before = first.submit(blas_threads).result()
        first.submit(holds[0].__enter__).result()
        second.submit(holds[1].__enter__).result()
        first.submit(holds[0].__exit__).result()
        assert second.submit(blas_threads).result() == {1}
        second.submit(holds[1].__exit__).result()
        assert first.submit(blas_threads).result() == before
    assert blas_threads() == {2}


def test_the_environment_sets_the_threads_and_the_instruction_set():
    script = "import spdict; spdict.show_config()"
    shown = run_python(script, SPDICT_INSTRUCTION_SET="baseline", OMP_NUM_THREADS="1,4")
    assert "instruction set: baseline" in shown
    assert "threads: 1 " in shown
    assert not run_python(script, expected_status=1, SPDICT_INSTRUCTION_SET="avx1024")


def test_many_python_threads_leave_the_limits_as_they_were(threaded_blas):
    expected = CALLS["omp"](X[:, :200])
    with ThreadPoolExecutor(200) as pool:
        for result in pool.map(CALLS["omp"], [X[:, :200]] * 200):
            assert_array_equal(result, expected)
    with pytest.raises(ValueError, match="NaN"):
        CALLS["omp"](X * np.nan)
    assert blas_threads() == {2}


def code(X, D):
    return spdict.lasso(X, D, lambda1=0.1).toarray()


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))
)
def test_worker_processes_after_the_parent_has_used_its_threads(method):
    expected = code(X, D)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_array_equal(pool.apply_async(code, (X, D)).get(timeout=120), expected)
    assert_array_equal(code(X, D), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_and_exit_during_another_threads_call():
    script = """
        import os, threading, numpy as np, spdict
        from threadpoolctl import threadpool_info
        from spdict._backend.threads import SerialBlas, in_order
        X, D = np.random.default_rng(0).standard_normal((2, 30, 1000))
        expected, limits, started = spdict.omp(X, D, L=2), threadpool_info(), threading.Event()
        def endless():
            with SerialBlas():
                started.set()
                spdict.l1L2BCD(X, D, D.T @ X, [0, 500], lambda1=1e-3, itermax=10**9, tol=0)
        threading.Thread(target=endless, daemon=True).start()
        started.wait()
        for _ in range(3):
            child = os.fork()
            assert (spdict.omp(X, D, L=2) != expected).nnz == 0
            if not child:
                barrier = threading.Barrier(2, timeout=60)
                assert sorted(in_order(lambda _: barrier.wait(), "ab", 2)) == [0, 1]
                os._exit(threadpool_info() != limits)
            print(os.waitpid(child, 0)[1], flush=True)
    """
    assert run_python(script).split() == ["0"] * 3


@linux_only
@pytest.mark.extended
def test_the_caller_works_alone_if_no_thread_can_start():
    script = """
        import resource, threading, time
        from spdict._backend.threads import in_order
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**20,) * 2)  # too little for a stack
        print(len(set(in_order(lambda _: time.sleep(0.01) or threading.get_ident(), "abcdef", 3))))
    """
    assert run_python(script).strip() == "1"


@pytest.mark.extended
def test_joblib_workers_have_fewer_threads_and_read_memory_maps():
    import joblib

    counts = joblib.Parallel(n_jobs=2)(joblib.delayed(thread_count)(-1) for _ in range(2))
    assert max(counts) <= int(os.environ.get("OMP_NUM_THREADS", max(joblib.cpu_count() // 2, 1)))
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
