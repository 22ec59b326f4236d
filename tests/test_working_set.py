"""The working-set solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from spdict._backend.codes import Codes
from spdict._proximal.least_squares import solve_lasso


def correlated(m, p, rng, density=1):
    X = rng.standard_normal((m, p))
    X[:, 1:] += X[:, :-1]
    return np.asfortranarray(X * (rng.random((m, p)) < density))


def stored(X, storage):
    return Codes.of(sparse.csc_array(X)) if storage == "sparse" else X.astype(storage)


@pytest.mark.parametrize("shape", [(40, 600), (500, 30), (300, 250)])
@pytest.mark.parametrize("storage", ["f8", "f4", "sparse"])
@pytest.mark.parametrize(("lambda2", "positive"), [(0, False), (0, True), (3, False)])
def test_a_weighted_path_meets_the_optimality_conditions(shape, storage, lambda2, positive, rng):
    X = correlated(*shape, rng, 0.2 if storage == "sparse" else 1).astype("f4").astype(float)
    X[:, 5], X[:, 6] = 0, X[:, 7]
    Y = X[:, :10] @ rng.standard_normal((10, 2)) + rng.standard_normal((len(X), 2))
    weights = rng.uniform(0.5, 2, (shape[1], 2))
    weights[0] = 0
    lambdas = np.outer([2, 0.3, 0.1, 0.005], abs(X.T @ Y).max(axis=0))
    options = {"lambda2": lambda2, "weights": weights, "positive": positive, "tolerance": 1e-11}
    one, two = (solve_lasso(stored(X, storage), Y, lambdas, threads=t, **options) for t in (1, 2))
    assert one.gaps.max() <= 1e-11
    for lambda1, codes, other in zip(lambdas, one.codes, two.codes, strict=True):
        W = codes.to_array().toarray()
        assert_array_equal(other.to_array().toarray(), W)
        moved = W + X.T @ (Y - X @ W) - lambda2 * W
        size = np.maximum((moved if positive else abs(moved)) - lambda1 * weights, 0)
        assert_allclose(np.sign(moved) * size, W, atol=1e-3)


def test_a_start_at_the_solution_is_returned(rng):
    X, y, lambdas = correlated(50, 400, rng), rng.standard_normal((50, 1)), np.array([[3.0]])
    (codes,), _ = solve_lasso(X, y, lambdas, tolerance=1e-10, threads=1)
    start = codes.with_values(codes.values * (1 + 1e-9))
    (again,), _ = solve_lasso(X, y, lambdas, start=start, tolerance=1e-6, threads=1)
    assert_array_equal(again.values, start.values)
