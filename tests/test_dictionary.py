"""spdict.Dictionary, and the cache of prepared dictionaries behind every call."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense, gaussian
from scipy import sparse

import spdict
from spdict._backend import dictionary
from spdict._base import checks

D, X = gaussian(12, 40) * np.logspace(-1, 1, 40), gaussian(12, 9, seed=1)
CODERS = {
    "lasso": lambda X, D: spdict.lasso(X, D, lambda1=0.1),
    "elastic net": lambda X, D: spdict.lasso(X, D, lambda1=0.1, lambda2=0.3, mode=1),
    "ridge": lambda X, D: spdict.lasso(X, D, lambda1=0, lambda2=0.3),
    "path": lambda X, D: spdict.lasso(X, D, lambda1=0.1, return_reg_path=True)[1],
    "lassoMask": lambda X, D: spdict.lassoMask(X, D, X > -0.3, lambda1=0.1),
    "lassoWeighted": lambda X, D: spdict.lassoWeighted(X, D, 1 + abs(X[[0] * 40]), lambda1=0.1),
    "omp": lambda X, D: spdict.omp(X, D, L=4),
    "ompMask": lambda X, D: spdict.ompMask(X, D, X > -0.3, L=3),
    "somp": lambda X, D: spdict.somp(X, D, [0], L=4),
    "l1L2BCD": lambda X, D: spdict.l1L2BCD(X, D, 0 * X[[0] * 40], [0], 1, itermax=1000),
}


@pytest.fixture
def preparations(monkeypatch):
    keys, remember = [], dictionary.SolverDictionary.remember

    def record(self, key, value):
        keys.append(key)
        return remember(self, key, value)

    monkeypatch.setattr(dictionary.SolverDictionary, "remember", record)
    return keys


@pytest.mark.parametrize("n", [1, 9])
def test_codes_are_those_of_the_array_whatever_came_before(n, dtype):
    signals, atoms = X[:, :n].astype(dtype), D.astype(dtype)
    shared = spdict.Dictionary(atoms)
    for name, coder in CODERS.items():
        codes = dense(coder(signals, shared))
        tolerance = 1e4 * np.finfo(dtype).eps
        assert_allclose(codes, dense(coder(signals, atoms)), atol=tolerance, err_msg=name)
        assert_array_equal(codes, dense(coder(signals, spdict.Dictionary(atoms))), err_msg=name)


@pytest.mark.parametrize("name", CODERS)
def test_a_dictionary_is_prepared_once(name, preparations):
    shared = spdict.Dictionary(D)
    for n in (1, 9, 2):
        CODERS[name](X[:, :n], shared)
    assert len(preparations) == 1


@pytest.mark.parametrize("options", [{"lambda1": 0, "lambda2": 1}, {"lambda1": 0.1}])
def test_the_blocks_of_sparse_signals_share_a_preparation(options, preparations, monkeypatch):
    monkeypatch.setattr(checks, "_ENTRIES_AT_ONCE", 4 * len(X))
    codes = spdict.lasso(sparse.csc_array(X), D, **options)
    assert len(preparations) == 1
    assert_allclose(dense(codes), dense(spdict.lasso(X, D, **options)), atol=1e-12)


def test_a_path_shares_the_preparation_of_its_codes(preparations):
    CODERS["path"](X, D)
    assert len(preparations) == 1


def test_an_error_names_the_column_of_the_whole_sparse_matrix(monkeypatch):
    monkeypatch.setattr(checks, "_ENTRIES_AT_ONCE", 4 * len(X))
    signals = sparse.csc_array(X * np.where(np.arange(9) == 6, 1e300, 1))
    with pytest.raises(ValueError, match="column 6 of X"):
        spdict.omp(signals, D * 1e-100, L=1)


def test_the_cache_is_bounded_and_is_not_pickled():
    atoms = dictionary.SolverDictionary(np.asfortranarray(D))
    for lambda2 in range(10):
        atoms.prepared(lambda2, True, False, 1)
    assert len(atoms.cache) == dictionary.MOST_CACHED
    assert not pickle.loads(pickle.dumps(atoms)).cache


def test_threads_share_a_dictionary_while_its_cache_changes():
    shared, coders = spdict.Dictionary(D), list(CODERS.values()) * 5
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda coder: coder(X, shared), coders))
    for coder, codes in zip(coders, results, strict=True):
        assert_array_equal(dense(codes), dense(coder(X, spdict.Dictionary(D))))


def test_a_dictionary_keeps_its_atoms():
    atoms, coder = np.array(D, order="F"), CODERS["lasso"]
    shared = spdict.Dictionary(atoms)
    atoms[:] = 0
    expected = dense(coder(X, spdict.Dictionary(D)))
    assert_array_equal(dense(coder(X, shared)), expected)
    assert_array_equal(dense(coder(X, pickle.loads(pickle.dumps(shared)))), expected)
    with pytest.raises(ValueError, match="read-only"):
        shared.atoms[0] = 0
