import os
import sys

import numpy as np
import pytest
from oracles import assert_optimal, gaussian
from processes import run_python

import spdict

measures_memory = pytest.mark.skipif(
    sys.platform != "linux" or "ASAN_OPTIONS" in os.environ,
    reason="reads /proc, without sanitizers",
)
PRELUDE = """
        import contextlib, resource, numpy as np, spdict
        def megabytes(field):
            line = next(line for line in open("/proc/self/status") if line.startswith(field))
            return int(line.split()[1]) / 1024
        rng = np.random.default_rng(0)
        spdict.omp(rng.random((64, 2000)), rng.random((64, 256)), L=2)
"""


def test_a_hundred_thousand_atoms_need_no_gram_matrix():
    D, X = gaussian(8, 100_000), gaussian(8, 3, seed=1)
    assert_optimal(X, D, spdict.lasso(X, D, lambda1=0.1), 0.1)
    assert_optimal(X, D, spdict.lasso(X, D, lambda1=0.8, lambda2=1), 0.8, lambda2=1)
    assert spdict.omp(np.tile(X, 500), D, L=1).nnz == 1500


@measures_memory
@pytest.mark.extended
def test_offsets_beyond_two_to_the_31():
    """The pages of these arrays are never written, and so take no memory."""
    X, D = np.zeros((2**10, 2**21 + 9), np.uint8, order="F"), np.ones((2**10, 1), np.float32)
    X[:, -1] = 2
    assert spdict.omp(X, D, L=1)[0, -1] == 2
    assert spdict.omp(X[:1], np.eye(1, 2**10, 2**10 - 1, np.float32), L=1, dense=True)[-1, -1] == 2


def test_codes_that_grow_denser_along_the_signals():
    L = np.repeat([0, 1, 4], 200_000)
    A = spdict.omp(
        np.broadcast_to([[4.0], [3], [2], [1]], (4, len(L))), np.eye(4), L=L, numThreads=1
    )
    assert np.array_equal(A.getnnz(axis=0), L)
    assert np.array_equal(A.data, 4 - A.indices)


@measures_memory
@pytest.mark.extended
def test_memory_is_flat_over_many_calls_and_errors():
    script = """
        X, D = rng.standard_normal((40, 4)), rng.standard_normal((40, 400))
        bad = X * [1, 1, 1, np.nan]
        def calls(count):
            for i in range(count):
                spdict.lasso(X, D, lambda1=10, return_reg_path=i % 10 == 0)
                spdict.omp(X, spdict.Dictionary(D[:, :50]), L=2)
                with contextlib.suppress(ValueError):
                    spdict.omp(bad, D, L=3)
                if i % 20 == 0:
                    spdict.ksvd(D, 5, 2, iter=1)
                    spdict.trainDL(D, K=5, lambda1=1, iter=1, verbose=False)
            return megabytes("VmRSS")
        before = calls(200)
        print(calls(10_000) - before)
    """
    assert float(run_python(PRELUDE + script)) < 1


@measures_memory
@pytest.mark.parametrize(
    "signals", ["rng.random((64, 300_000))", "rng.integers(0, 9, (64, 300_000), np.uint8)"]
)
def test_signals_are_not_copied_nor_codes_made_dense(signals):
    script = f"""
        X, D = {signals}, rng.standard_normal((64, 256))
        before = megabytes("VmRSS")
        spdict.omp(X, D, L=2, numThreads=2)
        print(megabytes("VmHWM") - before)
    """
    assert float(run_python(PRELUDE + script)) < 30  # X as floats is 146, dense codes 586


@measures_memory
def test_under_a_memory_cap():
    script = """
        X, D = rng.standard_normal((8, 20_000)), rng.standard_normal((8, 10_000))
        tall = np.zeros((5000, 6000), order="F")
        resource.setrlimit(resource.RLIMIT_AS, (int((megabytes("VmSize") + 150) * 2**20),) * 2)
        if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
            raise SystemExit
        print(spdict.omp(X[:, :500], D, L=2).nnz)  # its Gram matrix would take 763 MiB
        for signals, atoms in ((X, D), (tall[:, 0], tall)):
            try:
                spdict.omp(signals, atoms, L=1, dense=True)
            except MemoryError as error:
                print(error)
    """
    if not (lines := run_python(PRELUDE + script).splitlines()):
        pytest.skip("this system ignores the cap, as QEMU does")
    count, dense, scratch = lines
    assert count == "1000"
    assert "1.49 GiB" in dense
    assert "229.2 MiB" in scratch
