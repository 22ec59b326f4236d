"""A repair gives the right code slowly, so only these counts reveal a broken fast solver."""

import numpy as np
import pytest
from oracles import gaussian

from spdict._backend.cpu import Inputs
from spdict._backend.dictionary import SolverDictionary
from spdict._base.constants.coding import LassoMode, Rule
from spdict._coding.coders import Lasso, Omp

pytestmark = pytest.mark.usefixtures("each_variant")
LASSOS = [
    Lasso(0.05),
    Lasso(0.05, lambda2=0.1),
    Lasso(0.05, positive=True),
    Lasso(1.0, mode=LassoMode.L1_BOUND),
    Lasso(0.3, mode=LassoMode.ERROR_BOUND),
]
PURSUITS = [Omp(8), Omp(8, rule=Rule.CLASSICAL_OMP), Omp(max_error=0.1)]


def solve(coder, D, X, dtype, **inputs):
    atoms = SolverDictionary(np.asfortranarray(D, dtype))
    return coder.solve(Inputs(X.astype(dtype), **inputs), atoms, 1)


@pytest.mark.parametrize("shape", [(32, 90, 100), (32, 90, 3), (80, 1100, 15)])
def test_generic_signals_need_almost_no_repair(shape, dtype, rng):
    m, p, n = shape
    D, X = gaussian(m, p), gaussian(m, n, seed=1)
    for coder in LASSOS + PURSUITS:
        assert solve(coder, D, X, dtype).repairs <= n // 50, coder
        assert solve(coder, D, X, dtype, mask=rng.random((m, n)) < 0.8).repairs <= n // 50, coder
    for coder in LASSOS:
        weights = rng.uniform(0.5, 2, (p, n))
        assert solve(coder, D, X, dtype, weights=weights).repairs <= n // 50, coder


def test_a_few_atoms_rarely_need_lars(dtype, rng):
    D = gaussian(20, 5)
    X = D @ rng.random((5, 200)) + 0.05 * rng.standard_normal((20, 200))
    for coder in LASSOS:
        result = solve(coder, D, X, dtype)
        assert result.fallbacks <= 10, coder
        assert result.repairs <= 2, coder


def test_short_pursuits_rarely_leave_their_lanes(dtype):
    D, X = gaussian(12, 50), gaussian(12, 200, seed=1)
    for coder in PURSUITS:
        assert solve(coder, D, X, dtype).fallbacks <= 4, coder


def test_repairs_and_fallbacks_are_counted(rng):
    D = np.exp(-np.outer(np.linspace(0, 1, 30), np.linspace(1, 3, 8)))  # very coherent atoms
    X = rng.standard_normal((30, 50))
    assert solve(Lasso(1e-6), D, X, np.float32).repairs > 25
    assert solve(Omp(6), D, X, np.float32).repairs > 25
    assert solve(Omp(6), D, X, np.float32).fallbacks > 25
    assert solve(Lasso(1e-6), D, X, np.float64).fallbacks > 25
