"""spdict.distributed, on a cluster of processes on the loopback interface."""

import logging
import os
import signal

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from oracles import gaussian, lasso_objective
from scipy import sparse
from skimage import data

import spdict
import spdict.distributed as remote

WORKER_BYTES = 400e6
# Dask warns from its own threads, and leaves the sockets of a killed worker to the collector.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Sending large graph")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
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
    assert isinstance(lazy.blocks[0, 1].compute(), sparse.csc_matrix)
    expected = getattr(spdict, name)(signals, D, dense=True, **options)
    assert_allclose(lazy.compute().toarray(), expected, atol=1e-12)


def test_other_blocks_without_a_cluster(signals):
    D, X = gaussian(16, 30).astype("f4"), signals[:, :100].astype("f4")
    for blocks in (
        da.from_array(X, (5, 30)),
        da.from_array(X, (16, 30)).map_blocks(sparse.csr_array),
    ):
        codes = remote.omp(blocks, D, 2, dense=True).compute(scheduler="sync")
        assert_allclose(codes, spdict.omp(X, D, 2, dense=True), atol=1e-5, strict=True)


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


@pytest.mark.parametrize(
    "learn",
    [
        lambda X, **options: remote.trainDL(X, lambda1=0.2, verbose=False, **options),
        lambda X, **options: remote.ksvd(X, L=2, **options)[0],
    ],
    ids=["trainDL", "ksvd"],
)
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
    X = da.random.default_rng(0).random((512, 220_000), chunks=(512, 4000))
    assert X.nbytes > 2 * WORKER_BYTES
    X = X.persist()
    D, A = remote.ksvd(X, K=4, L=1, iter=1)
    assert A.map_blocks(lambda block: np.array([[block.nnz]]), dtype=int).compute().sum() == 220_000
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
