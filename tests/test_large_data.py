"""Data and dictionaries that must not be converted, made dense or held many times over."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense, gaussian
from scipy import sparse
from test_sparse_inputs import peak_bytes

import spdict
from spdict._base import checks
from spdict._learning import batches, file_order
from spdict._learning.online import train_dl


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(checks, "_ENTRIES_AT_ONCE", 2**17)


def mapped(array, path):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


@pytest.mark.usefixtures("each_variant")
def test_every_float16_value_is_read_exactly(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    X = values[np.isfinite(values)][None]
    assert_array_equal(spdict.omp(X, np.ones((1, 1), dtype), L=1, dense=True), X.astype(dtype))
    for bad in np.array([np.inf, -np.inf, np.nan], np.float16):
        with pytest.raises(ValueError, match="NaN or infinity"):
            spdict.omp(np.full((40, 1), bad), np.ones((40, 1), dtype), L=1)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_every_value_of_other_short_floats_is_read_exactly(name):
    kind = np.dtype(getattr(pytest.importorskip("ml_dtypes"), name))
    values = np.arange(256**kind.itemsize).astype(f"u{kind.itemsize}").view(kind)
    with np.errstate(invalid="ignore"):
        X = values[np.isfinite(values)][None]
    assert_array_equal(spdict.omp(X, np.ones((1, 1)), L=1, dense=True), X.astype(float))
    for call in (CALLS["omp"], CALLS["trainDL"]):
        with pytest.raises(ValueError, match="NaN or infinity"):
            call(np.full((128, 200), np.nan, kind))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float8_e4m3b11fnuz"])
def test_an_outlier_in_a_short_float_is_limited_in_float32(name):
    X = gaussian(8, 300) / 50
    X[:, 3] *= 1000
    X = X.astype(getattr(pytest.importorskip("ml_dtypes"), name))
    with pytest.warns(UserWarning, match="hold most of its energy"):
        short, single = (spdict.ksvd(form, 9, 2, iter=2)[0] for form in (X, X.astype("f")))
    assert_allclose(short, single, atol=1e-5)


D = gaussian(128, 6).astype(np.float32)
ONLINE = {"D": D, "lambda1": 0.5, "verbose": False}
CALLS = {
    "omp": lambda X: spdict.omp(X, D, L=1),
    "lasso": lambda X: spdict.lasso(X, D, lambda1=1.5),
    "somp": lambda X: spdict.somp(X, D, np.arange(0, X.shape[1], 8), L=1),
    "trainDL": lambda X: spdict.trainDL(X, iter=2, **ONLINE),
    "trainDL, full batch": lambda X: spdict.trainDL(X, iter=1, batch=True, **ONLINE),
    "trainDL, stream": lambda X: spdict.trainDL([X], iter=2, **ONLINE),
    "ksvd": lambda X: spdict.ksvd(X, D=D, L=1, iter=1, exact=False)[0],
    "ksvd, minibatches": lambda X: spdict.ksvd(X, D=D, L=1, iter=2, batchsize=-1)[1],
    "archetypalAnalysis": lambda X: spdict.archetypalAnalysis(X, 2, stepsFISTA=0, stepsAS=1),
}


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    "kind",
    [
        "float16",
        *(pytest.param(k, marks=pytest.mark.extended) for k in ("uint8", "bool", "bfloat16")),
    ],
)
@pytest.mark.parametrize("name", CALLS)
def test_narrow_signals_are_not_converted_whole(name, kind, rng, tmp_path):
    if kind == "bfloat16":
        pytest.importorskip("ml_dtypes")  # it gives NumPy this type
    rows = rng.integers(0, 3, (20_000, 128), np.uint8).astype(kind)
    X = mapped(rows, tmp_path / "X.npy").view(kind).T
    results = []
    assert peak_bytes(lambda: results.append(CALLS[name](X))) < 0.8 * 4 * X.size
    expected = CALLS[name](X.astype(np.float32))
    assert results[0].dtype == (np.float32 if "float" in kind or name[0] != "a" else float)
    assert_allclose(dense(results[0]), dense(expected), atol=1e-5)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_memory_map_is_read_window_by_window(order, monkeypatch, tmp_path):
    monkeypatch.setattr(file_order, "WINDOW_BYTES", 2**15)
    monkeypatch.setattr(file_order, "READ_AHEAD_BYTES", 2**8)
    monkeypatch.setattr(file_order, "PAGE_BYTES", 2**6)
    count = 20_010  # so that the last run and the last window are incomplete
    X = mapped(
        np.array(np.tile(np.arange(count, dtype="f"), (4, 1)), order=order), tmp_path / "X.npy"
    )
    source = batches.of_signals("X", X, 30, kind=batches.Cycled)
    read = np.concatenate([source.at(0, t)[0][0] for t in range(count // 30)]).astype(int)
    assert_array_equal(np.sort(read), np.arange(count))
    assert len(np.unique(read[:2040] // 16)) <= 128  # a uniform order would touch 1,000 of these
    assert np.ptp(read[:30]) > count / 2


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_place_of_a_nan_does_not_depend_on_the_layout(order):
    X = np.zeros((700, 500), np.float16, order)
    X[650, 480] = np.nan
    with pytest.raises(ValueError, match=r"\[650, 480\]"):
        spdict.ksvd(X, 2, 1)


@pytest.mark.parametrize(("signals", "matrices"), [(4000, 2), (200, 3)])
def test_online_learning_holds_few_square_matrices(signals, matrices, tmp_path):
    X, K = gaussian(4, signals).astype(np.float32), 2500
    options = {"K": K, "lambda1": 1, "mode": 3, "batchsize": 100, "verbose": False}
    assert peak_bytes(lambda: spdict.trainDL(X, iter=5, **options)) < (matrices + 0.5) * 4 * K**2


def test_the_default_batch_size_follows_the_atoms_but_a_checkpoint_keeps_its_own(
    monkeypatch, tmp_path
):
    X, options = gaussian(4, 2000), {"K": 600, "lambda1": 0.5, "verbose": False}
    spdict.trainDL(X, iter=1, checkpoint=tmp_path / "run", **options)
    monkeypatch.setattr(train_dl, "MOST_ATOMS_FOR_USUAL_BATCH", 599)
    resumed = spdict.trainDL(X, iter=2, checkpoint=tmp_path / "run", **options)
    assert_array_equal(resumed, spdict.trainDL(X, iter=2, batchsize=512, **options))
    assert_array_equal(*(spdict.trainDL(X, iter=2, batchsize=b, **options) for b in (-1, 600)))


def ratings(m, n):
    X = sparse.random_array((m, n), density=20 / m, format="csc", rng=0)
    return X, X.astype(bool)


def masked_ksvd(X, B, **options):
    """On noise, the default atoms are parallel on the entries of some signals, which makes ties."""
    return spdict.ksvd(X, 3, 1, D=gaussian(X.shape[0], 3), mask=B, iter=2, **options)[0]


DENSE_BY_NATURE = {
    "whiten": lambda X, B: spdict.trainDL(X, K=3, lambda1=0.1, whiten=True, iter=2, verbose=False),
    "nmf": lambda X, B: spdict.nmf(X, K=3, mask=B, iter=2),
    "ksvd": lambda X, B: masked_ksvd(X, B, exact=False),
    "ksvd, minibatches": lambda X, B: masked_ksvd(X, B, batchsize=32),
}


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("name", DENSE_BY_NATURE)
def test_sparse_signals_become_dense_only_in_blocks(name):
    X, B = ratings(1500, 1600)
    assert peak_bytes(lambda: DENSE_BY_NATURE[name](X, B)) < 0.6 * 8 * 1500 * 1600


@pytest.mark.parametrize("name", DENSE_BY_NATURE)
def test_sparse_signals_and_masks_give_the_dense_result(name):
    X, B = ratings(400, 200)
    B = B + sparse.random_array(X.shape, density=0.05, rng=1).astype(bool)  # observed zeros
    X = X + sparse.random_array(X.shape, density=0.01, rng=2)  # hidden non-zeros
    expected = DENSE_BY_NATURE[name](X.toarray(), B.toarray())
    for mask in (B, B.toarray()):
        assert_allclose(DENSE_BY_NATURE[name](X, mask), expected, atol=1e-9)
