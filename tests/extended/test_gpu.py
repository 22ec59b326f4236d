"""The GPU path. Without a GPU, test_in_the_simulator runs most of these tests on small cases."""

import gc
import importlib.util
import os
import subprocess
import sys
import weakref
from pathlib import Path
from xml.etree import ElementTree

import hard_problems
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_optimal, dense, gaussian, omp_violation
from scipy import sparse

import spdict

SIMULATED = "simulated_gpu" in sys.modules
REAL = (
    not SIMULATED
    and importlib.util.find_spec("cupy") is not None
    and importlib.import_module("cupy").is_available()
)
kernels = pytest.mark.skipif(not (REAL or SIMULATED), reason="there is no GPU")
hardware = pytest.mark.skipif(not REAL, reason="the simulator is not enough")
SHAPES = [(6, 4, 3), (7, 20, 5)] if SIMULATED else [(20, 50, 999), (64, 256, 999), (100, 700, 300)]


@pytest.mark.skipif(REAL or SIMULATED, reason="the kernels are being run already")
def test_in_the_simulator(tmp_path):
    report = tmp_path / "report.xml"
    command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "simulated_gpu", "--extended"]
    paths = os.pathsep.join(
        [str(Path(__file__).parents[1]), *filter(None, [os.getenv("PYTHONPATH")])]
    )
    result = subprocess.run(
        [*command, __file__, f"--junitxml={report}", "-W", "ignore::RuntimeWarning"],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    cases = list(ElementTree.parse(report).iter("testcase"))
    passed = {case.get("name").split("[")[0] for case in cases if case.find("skipped") is None}
    needed = {
        name for name, test in globals().items() if kernels.mark in getattr(test, "pytestmark", ())
    }
    assert "test_lasso_is_optimal" in needed
    assert needed <= passed


@pytest.fixture
def handed_over(monkeypatch):
    """The columns that the CPU had to code."""
    from spdict._backend.cuda.coder import Coder

    columns, original = [], Coder._on_host

    def spy(self, signals, options, left, first):
        columns.extend((first + left).tolist())
        return original(self, signals, options, left, first)

    monkeypatch.setattr(Coder, "_on_host", spy)
    return columns


def data(shape, dtype):
    m, p, n = shape
    return 7 * gaussian(m, n).astype(dtype), (gaussian(m, p, 1) * np.geomspace(0.5, 3, p)).astype(
        dtype
    )


@kernels
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "options",
    [
        {"lambda1": 0.5},
        {"lambda1": 1.5, "lambda2": 0.2, "pos": True},
        {"lambda1": 2.0, "mode": 0},
        {"lambda1": 30.0, "mode": 1, "lambda2": 0.01},
    ],
    ids=str,
)
def test_lasso_is_optimal(shape, options, dtype, handed_over):
    X, D = data(shape, dtype)
    A = spdict.lasso(X, D, device="cuda", **options)
    assert (A.dtype, A.format, A.has_canonical_format) == (dtype, "csc", True)
    assert_optimal(X, D, A, **options)
    assert len(handed_over) <= 0.02 * shape[2]


@kernels
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rule", ["forward", "classical"])
@pytest.mark.parametrize("limits", [{"L": 3}, {"eps": 15.0}, {"lambda1": 0.4, "L": 5}], ids=str)
def test_omp_equals_that_of_the_cpu(shape, rule, limits, dtype, handed_over):
    X, D = data(shape, dtype)
    A, expected = (
        spdict.omp(X, D, rule=rule, device=device, dense=True, **limits)
        for device in ("cuda", "cpu")
    )
    agree = ((A != 0) == (expected != 0)).all(axis=0)
    # In float32, rounding can break a near tie between two atoms differently, which is rare.
    assert np.count_nonzero(~agree) <= (0 if dtype is np.float64 else 0.01 * shape[2])
    errors = np.linalg.norm(A - expected, axis=0) / np.linalg.norm(X, axis=0)
    assert errors[agree].max() <= 100 * np.finfo(dtype).eps
    assert len(handed_over) <= 0.02 * shape[2]


@kernels
def test_limits_for_each_signal_and_on_the_path(handed_over):
    X, D = data(SHAPES[1], float)
    each = np.linspace(0.5, 4, X.shape[1])
    for coder, limits in ((spdict.lasso, {"lambda1": each, "L": 3}), (spdict.omp, {"L": each})):
        A = coder(sparse.csr_array(X), D, device="cuda:0", **limits)
        assert_allclose(dense(A), coder(X, D, dense=True, **limits), atol=1e-9)
    assert len(handed_over) <= 0.02 * X.shape[1]


@kernels
def test_a_dictionary_keeps_a_few_forms_while_it_exists(monkeypatch):
    from spdict._backend.cuda import dictionary

    prepared, original = [], dictionary._prepare

    def spy(*arguments):
        form = original(*arguments)
        prepared.append(weakref.ref(form.gram))
        return form

    def kept():
        gc.collect()
        return sum(gram() is not None for gram in prepared)

    monkeypatch.setattr(dictionary, "_prepare", spy)
    monkeypatch.setattr(dictionary, "FORMS_PER_DICTIONARY", 2)
    x, atoms = data((3, 2, 1), np.float32)
    D = spdict.Dictionary(atoms)
    for dtype, lambda2, count in [("f", 0, 1), ("f", 0, 1), ("f", 1, 2), ("f", 2, 3), ("d", 2, 4)]:
        options = {"lambda1": 0.1, "lambda2": lambda2, "dense": True}
        A = spdict.lasso(x.astype(dtype), D, device="cuda", **options)
        assert_allclose(A, spdict.lasso(x.astype(dtype), atoms, **options), 1e-4, strict=True)
        assert len(prepared) == count
    assert kept() == 3  # two in float32, and one in float64
    del D
    assert kept() == 0


@kernels
def test_the_cpu_solves_ridge_regression_in_closed_form(monkeypatch, handed_over):
    X, D = data((3, 5, 2), float)
    D[:, 0] *= 1e13  # so that the CPU takes every signal
    expected = spdict.lasso(X, D, lambda1=0, lambda2=0.5, dense=True)
    monkeypatch.delattr("spdict._backend.cpu.encode")
    A = spdict.lasso(X, D, lambda1=0, lambda2=0.5, dense=True, device="cuda")
    assert_allclose(A, expected, rtol=1e-9)
    assert handed_over == [0, 1]


@kernels
def test_float32_on_coherent_atoms_goes_to_the_cpu(handed_over):
    D = np.exp(-np.arange(1, 9)[:, None] / np.geomspace(5, 8, 12)).astype(np.float32)
    X = (D[:, 2:5] + D[:, 7:10] + 1e-4 * gaussian(8, 3)).astype(np.float32)
    A = spdict.lasso(X, D, lambda1=0, pos=True, device="cuda", dense=True)
    best = spdict.lasso(dense(X), dense(D), lambda1=0, pos=True, dense=True)
    assert_allclose(D @ A, D @ best, atol=2e-6)
    assert sorted(handed_over) == [0, 1, 2]


@kernels
def test_a_huge_entry_goes_to_the_cpu(handed_over):
    X, D = data(SHAPES[0], np.float32)
    X[0, 1], D[1:, 0] = 1e8, 0
    A, expected = (spdict.omp(X, D, L=3, device=device, dense=True) for device in ("cuda", "cpu"))
    assert 1 in handed_over
    assert A[:, 1].nonzero()[0].size == 3
    assert_allclose(A[:, :3], expected[:, :3], rtol=1e-3)


@kernels
def test_hard_problems(dtype):
    count = 2 if SIMULATED else 8
    for seed in range(60 if SIMULATED else 1500):
        case = hard_problems.lasso_case(seed, dtype, count)
        if REAL or case.D.shape[1] <= 8:
            A = spdict.lasso(case.X, case.D, device="cuda", **case.options)
            assert_optimal(case.X, case.D, A, **case.options)
            case = hard_problems.omp_case(seed, dtype, count)
            A, limits = spdict.omp(case.X, case.D, device="cuda", **case.options), case.options
            assert omp_violation(case.X, case.D, A, limits["L"], limits["eps"]).max() <= 1


@kernels
def test_the_cpu_takes_what_is_too_full_or_out_of_range(handed_over):
    p = 18 if SIMULATED else 300
    X = np.ones((p, 1)) * np.arange(1, p + 1)[:, None] * [1, 0, 1e-200]
    assert_array_equal(spdict.omp(X, np.eye(p), L=p, device="cuda", dense=True), X)
    assert sorted(handed_over) == [0, 2]
    assert spdict.omp(X[:, :0], np.eye(p), L=1, device="cuda").shape == (p, 0)


@kernels
def test_gradient(dtype, rng, monkeypatch):
    from spdict._backend import cuda, gradient

    X, D = data(SHAPES[1], dtype)
    A = spdict.lasso(X, D, lambda1=0.5, dense=True)
    D[:, 1], A[:2], A[:2, 0] = D[:, 0], 0, 1  # without a ridge, the first support is singular
    given = X, spdict.Dictionary(D), A, rng.standard_normal(A.shape).astype(dtype)
    on_cpu, counts = gradient.lasso_grad, []

    def spy(matrices, *rest):
        counts.append(matrices[0].shape[1])
        return on_cpu(matrices, *rest)

    monkeypatch.setattr(gradient, "lasso_grad", spy)
    for lambda2 in (0, 0.1):
        results = map(sys.modules["cupy"].asnumpy, cuda.lasso_grad(given, lambda2, 1))
        for result, expected in zip(results, on_cpu(given, lambda2, 1), strict=True):
            assert_allclose(result, expected, atol=1e-4 * abs(expected).max(), strict=True)
    assert 1 <= sum(counts) <= 1 + 0.02 * X.shape[1]


@kernels
def test_bad_input():
    X = np.ones((2, 40))
    X[1, 37] = np.nan
    with pytest.raises(ValueError, match="X has NaN or infinity in column 37"):
        spdict.lasso(X, np.eye(2), lambda1=1, device="cuda")
    with pytest.raises(ValueError, match="D has NaN"):
        spdict.omp(np.eye(2), X, L=1, device="cuda")
    with pytest.raises(ValueError, match="D has 3 rows"):
        spdict.omp(X, np.eye(3), L=1, device="cuda")
    with pytest.raises(ValueError, match="at most 8192 atoms"):
        spdict.omp(X, np.ones((2, 9000)), L=1, device="cuda")


@pytest.mark.parametrize(
    "options",
    [{"ols": True}, {"return_reg_path": True}, {"max_length_path": 3}, {"Q": 1}, {"device": "gpu"}],
)
def test_options_that_the_gpu_lacks(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        spdict.lasso(np.eye(2), np.eye(2), lambda1=1, **{"device": "cuda"} | options)


@hardware
@pytest.mark.parametrize("p", [2048, 5000])
def test_many_atoms(p, handed_over):
    X, D = data((40, p, 100), np.float32)
    assert_optimal(X, D, spdict.lasso(X, D, lambda1=2, device="cuda"), 2)
    assert len(handed_over) < 5


@hardware
def test_results_stay_on_the_device(dtype, monkeypatch):
    import cupy
    import cupyx.scipy.sparse

    monkeypatch.setattr("spdict._backend.cuda.coder.ENTRIES_AT_ONCE", 100_000)
    X, D = data(SHAPES[1], dtype)
    expected = spdict.lasso(X, D, lambda1=1, dense=True)
    with cupy.cuda.Stream(non_blocking=True):
        for signals in (cupy.asarray(X), cupy.asarray(X.repeat(2, axis=1))[:, ::2]):
            A = spdict.lasso(signals, cupy.asarray(D), lambda1=cupy.ones(X.shape[1]))
            assert isinstance(A, cupyx.scipy.sparse.csc_matrix)
            assert_allclose(A.toarray().get(), expected, atol=1e-3, strict=True)
    one = spdict.omp(cupy.asarray(X[:, 0].round(), np.int8), D, L=2, dense=True)
    assert_allclose(
        one.get(), spdict.omp(X[:, 0].round(), D, L=2, dense=True), atol=1e-4, strict=True
    )


@hardware
@pytest.mark.filterwarnings("ignore:Sparse CSC tensor support", "ignore:Sparse invariant checks")
def test_tensors():
    torch = pytest.importorskip("torch")
    X, D = data(SHAPES[1], float)
    for is_dense in (False, True):
        A = spdict.omp(torch.tensor(X).cuda(), torch.tensor(D).cuda(), L=4, dense=is_dense)
        assert (A.is_cuda, A.layout) == (True, torch.strided if is_dense else torch.sparse_csc)
        assert_allclose(A.to_dense().cpu(), spdict.omp(X, D, L=4, dense=True), atol=1e-9)
