"""spdict.distributed, on a cluster of processes on the loopback interface."""

import copy
import logging
import os
import re
import signal

import dask
import dask.array as da
import numpy as np
import pytest
import sparse as pydata
from distributed import Client, LocalCluster, futures_of
from numpy.testing import assert_allclose, assert_array_equal
from oracles import gaussian, lasso_objective
from scipy import sparse
from skimage import data
from test_sparse_inputs import peak_bytes

import spdict
import spdict.distributed as remote
from spdict.distributed._blocks import Blocks

WORKER_BYTES = 500e6
LEARNERS = {
    "minibatches": lambda X, **options: remote.ksvd(X, L=2, batchsize=1000, **options)[0],
    "trainDL": lambda X, **options: remote.trainDL(X, lambda1=0.2, verbose=False, **options),
    "ksvd": lambda X, **options: remote.ksvd(X, L=2, **options)[0],
}
# Dask warns from its own threads, and leaves the sockets of a killed worker to the collector.
# Dask 2025.1 also warns whenever a local scheduler is chosen while a client is open.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore:Sending large graph", "ignore:Running on a single-machine"
)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its health checks
    with (
        dask.config.set({"temporary-directory": str(tmp_path_factory.mktemp("dask"))}),
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=WORKER_BYTES, **options) as it,
        Client(it) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def signals():
    """Three atoms each, sorted by the first, so that no block is typical of the whole."""
    rng = np.random.default_rng(0)
    atoms = rng.integers(30, size=(3, 6000))
    atoms[0].sort()
    clean = (gaussian(16, 30)[:, atoms] * rng.standard_normal(atoms.shape)).sum(axis=1)
    return clean + 0.05 * rng.standard_normal(clean.shape)


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lasso", {"lambda1": 0.1, "pos": True}),
        ("lasso", {"lambda1": np.linspace(0.1, 1, 6000), "mode": 0}),
        ("omp", {"L": np.arange(6000) % 4, "rule": "classical"}),
    ],
)
def test_codes_equal_the_local_ones(name, options, signals):
    D = gaussian(16, 30)
    lazy = getattr(remote, name)(da.from_array(signals, (16, 1700)), D, **options)
    assert isinstance(lazy.blocks[0, 1].compute(), pydata.COO)
    expected = getattr(spdict, name)(signals, D, dense=True, **options)
    assert_allclose(lazy.compute().toarray(), expected, atol=1e-12)


@pytest.mark.parametrize("rows", [5, 16])
@pytest.mark.parametrize(
    "kind",
    [
        np.asarray,
        sparse.csr_array,
        sparse.coo_matrix,
        pydata.COO.from_numpy,
        pydata.GCXS.from_numpy,
        lambda block: pydata.COO.from_numpy(block, fill_value=1),
    ],
    ids=["dense", "csr_array", "coo_matrix", "COO", "GCXS", "filled"],
)
def test_kinds_of_blocks(kind, rows, signals):
    D, X = gaussian(16, 30).astype("f4"), signals[:, :100].clip(0, 1).astype("f4")
    dense = da.from_array(X, (rows, 30))
    blocks = dense.map_blocks(kind, meta=kind(X[:0, :0]))
    with dask.config.set(scheduler="sync"):
        codes = remote.omp(blocks, D, 2, dense=True).compute()
        assert_allclose(codes, spdict.omp(X, D, 2, dense=True), atol=1e-5, strict=True)
        for learn in LEARNERS.values():
            assert_array_equal(learn(blocks, K=8, iter=2), learn(dense, K=8, iter=2))


ARITHMETIC = """
    D @ A; X - D @ A; np.dot(D, A); X @ A.T; A @ A.T; A.T; A * A; A**2; abs(A); -A; A + 1
    A * X[0]; A * -X[:1]; A - A.mean(axis=0); A + np.arange(18) // 9; np.where(A > 0, A, X[0])
    A.sum(); A.sum(axis=0); A.sum(axis=1); A.mean(); A.mean(axis=1); A.std(axis=0); A.cumsum(axis=1)
    (A != 0).sum(axis=0); abs(A).max(axis=0); np.linalg.norm(A, axis=0); A[2]; A[2, 3]; A[:, 3:9]
    np.concatenate([A, A]); np.concatenate([A, A], axis=1); np.concatenate([A, X]); A.ravel()
"""


@pytest.mark.parametrize("expression", re.split(r"\s*[;\n]\s*", ARITHMETIC.strip()))
@pytest.mark.parametrize("width", [6, 7], ids=["square", "oblong"])
def test_arithmetic_on_the_codes(expression, width):
    X, D = gaussian(4, 18), gaussian(4, 6, seed=1)
    lazy = remote.omp(da.from_array(X, (4, width)), D, 2)
    result, expected = (
        eval(expression, {"np": np, "X": X, "D": D, "A": A})
        for A in (lazy, spdict.omp(X, D, 2, dense=True))
    )
    assert_allclose(np.asarray(result.compute(scheduler="sync")), expected, atol=1e-12, strict=True)


@pytest.mark.usefixtures("client")
def test_codes_stay_sparse_on_a_cluster():
    X, D = gaussian(4, 18), gaussian(4, 6, seed=1)
    A, local = remote.omp(da.from_array(X, (4, 6)), D, 2).persist(), spdict.omp(X, D, 2)
    for lazy in (A, A.rechunk((4, 5)), A.T.T, da.concatenate([A[:, :5], A[:, 5:]], axis=1)):
        codes = lazy.compute()
        assert (codes.nnz, codes.tocsc().nnz) == (36, 36)
        assert_allclose(codes.toarray(), local.toarray())
        assert_allclose(codes.sum(), local.sum())
    assert_allclose((X - D @ A).compute(), X - D @ local, atol=1e-12)
    assert_allclose((A + 1).compute(), local.toarray() + 1)


def test_codes_depend_on_the_arguments_at_the_call():
    X, D = da.from_array(gaussian(4, 18), (4, 6)), gaussian(4, 6, seed=1)
    arguments = {"D": D, "lambda1": np.full(18, 0.1), "lambda2": np.array(0.1)}
    expected = spdict.lasso(np.asarray(X), dense=True, **arguments)
    lazy = remote.lasso(X, **arguments)
    assert lazy.dask.keys() == remote.lasso(X, **copy.deepcopy(arguments)).dask.keys()
    names = {lazy.name}
    for array in arguments.values():
        array *= 2
        names.add(remote.lasso(X, **arguments).name)
    assert len(names) == 4
    assert_allclose(lazy.compute(scheduler="sync").toarray(), expected, atol=1e-12)


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("scheduler", ["sync", "threads"])
def test_a_local_scheduler_while_a_client_is_open(scheduler, signals):
    X = da.from_array(signals[:, :300], (16, 100))
    for learn in LEARNERS.values():
        on_the_cluster = learn(X, K=8, iter=2)
        with dask.config.set(scheduler=scheduler):
            assert_array_equal(learn(X, K=8, iter=2), on_the_cluster)
    assert remote.ksvd(X, 8, 2, iter=1)[1].compute(scheduler=scheduler).nnz == 600


@pytest.mark.usefixtures("client")
def test_blocks_are_kept_on_the_workers():
    assert len(futures_of(Blocks(da.ones((2, 9), chunks=(2, (4, 0, 3, 2)))).array)) == 4


LEARNERS = {
    "ksvd": lambda X, **options: remote.ksvd(X, L=2, **options)[0],
    "trainDL": lambda X, **options: remote.trainDL(X, lambda1=0.1, verbose=False, **options),
}


@pytest.mark.parametrize("learner", LEARNERS)
def test_sparse_blocks_stay_sparse(learner):
    def blocks(X):
        return da.from_array(X, (-1, 500), asarray=False)

    X, options = sparse.random_array((30_000, 1000), density=2e-4, format="csc", rng=0), {"K": 4}
    with dask.config.set(scheduler="sync"):
        assert peak_bytes(lambda: LEARNERS[learner](blocks(X), iter=2, **options)) < 20e6  # of 240
        small = sparse.random_array((300, 1000), density=0.03, format="csc", rng=0)
        results = (
            LEARNERS[learner](blocks(X), iter=2, **options) for X in (small, small.toarray())
        )
        assert_allclose(*results, atol=1e-9)


@pytest.mark.usefixtures("client")
def test_minibatches_of_ksvd_give_the_local_result(signals):
    """With one minibatch per pass, both learners see the same signals."""
    X, options = signals[:8, :2500].astype(np.float16), {"batchsize": 2500, "iter": 2}
    D, _ = remote.ksvd(da.from_array(X, (8, 2500)), 2048, 3, **options)
    assert_allclose(D, spdict.ksvd(X, 2048, 3, **options)[0], atol=1e-5, strict=True)


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_checkpoint_knows_every_block(learner, tmp_path):
    signals = np.random.default_rng(0).standard_normal((4, 5000))
    options = {"K": 5, "iter": 2, "checkpoint": tmp_path / "run.npz"}
    LEARNERS[learner](da.from_array(signals, (4, 2000)), **options)
    signals[2, 4321] = 0
    with pytest.raises(ValueError, match="X has other values"):
        LEARNERS[learner](da.from_array(signals, (4, 2000)), **options)


@pytest.mark.parametrize("learner", LEARNERS)
def test_one_wrong_value_leaves_the_atoms_as_they_were(learner, rng):
    truth = spdict.normalize(rng.standard_normal((16, 20)))
    signals = truth @ (rng.standard_normal((20, 3000)) * (rng.random((20, 3000)).argsort(0) < 2))
    signals[3, 7] = 1e6
    D = LEARNERS[learner](da.from_array(signals, (16, 1000)), D=truth, iter=10)
    assert (truth * D).sum(axis=0).min() > 0.99


@pytest.mark.usefixtures("client")
def test_online_learning_matches_the_local_objective():
    """On patches, from sky to grass. On planted atoms, either learner's seed can cost it 2%."""
    signals = spdict.im2col_sliding(data.camera()[::6, ::6] / 50, 4, 4)
    signals -= signals.mean(axis=0)
    options = {"K": 30, "lambda1": 0.2, "verbose": False, "iter": 60, "batchsize": 2048}
    X = da.from_array(signals, (16, 1000))
    costs = [
        lasso_objective(signals, D, spdict.lasso(signals, D, lambda1=0.2), 0.2).mean()
        for D in (remote.trainDL(X, blocks_a_step=2, **options), spdict.trainDL(signals, **options))
    ]
    assert costs[0] < 1.01 * costs[1]


@pytest.mark.usefixtures("client")
def test_ksvd_matches_the_local_objective(signals):
    D, A = remote.ksvd(da.from_array(signals, (16, 2000)), 30, 3)
    local_D, local_A = spdict.ksvd(signals, 30, 3)
    assert_allclose(np.linalg.norm(D, axis=0), 1)
    assert np.sum((signals - D @ A.compute()) ** 2) < 1.01 * np.sum(
        (signals - local_D @ local_A) ** 2
    )


@pytest.mark.usefixtures("client")
def test_fixed_atoms_and_checkpoints(signals, tmp_path):
    X = da.from_array(signals, (16, 3000))
    options = {"K": 20, "lambda1": 0.3, "coder": "lasso", "fixed": 1}
    remote.ksvd(X, iter=2, checkpoint=tmp_path / "run", **options)
    D, _ = remote.ksvd(X, iter=4, checkpoint=tmp_path / "run", **options)
    assert_array_equal(D, remote.ksvd(X, iter=4, **options)[0])
    assert_array_equal(D, spdict.load(tmp_path / "run")["D"])
    assert_allclose(D[:, 0], 0.25)


@pytest.mark.parametrize("learn", LEARNERS.values(), ids=LEARNERS)
def test_a_killed_worker_loses_nothing(learn, client):
    def kill(state):
        if state.iteration == 2:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)

    X = da.random.default_rng(0).standard_normal((16, 4000), chunks=(16, 1000))
    assert_array_equal(learn(X, K=20, iter=4, callback=kill), learn(X, K=20, iter=4))
    client.wait_for_workers(2)


@pytest.mark.usefixtures("client")
def test_data_larger_than_the_workers_memory():
    X = da.random.default_rng(0).random((512, 248_000), chunks=(512, 4000))
    assert X.nbytes > 2 * WORKER_BYTES
    X = X.persist()
    D, A = remote.ksvd(X, K=4, L=1, iter=1)
    assert A.map_blocks(lambda block: np.array([[block.nnz]]), dtype=int).compute().sum() == 248_000
    assert remote.trainDL(X, D=D, lambda1=0.1, iter=2, verbose=False).shape == (512, 4)


@pytest.mark.usefixtures("client")
def test_bad_input():
    X = da.ones((2, 6), chunks=3)
    with pytest.raises(TypeError, match="dask array"):
        remote.lasso(np.ones((2, 6)), np.eye(2), lambda1=1)
    with pytest.raises(ValueError, match="lambda1"):
        remote.lasso(X, np.eye(2), lambda1=-1)
    with pytest.raises(ValueError, match="NaN"):
        remote.ksvd(X * np.nan, 2, 1)
