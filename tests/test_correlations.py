"""The product behind D.T @ X and the Gram matrix, at every kind of edge of its tiles."""

import numpy as np
import pytest
from oracles import gaussian

import spdict


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("norm", [1, 30])  # large unit atoms are read in place, others are copied
@pytest.mark.parametrize(("m", "p"), [(3, 2), (17, 31), (300, 463), (530, 60)])
def test_two_classical_steps_match_numpy(m, p, norm, dtype):
    """The first step depends on all of D.T @ x, and the second one on a whole Gram column."""
    D, X = norm * gaussian(m, p), gaussian(m, 15, seed=1)
    A = spdict.omp(X.astype(dtype), D.astype(dtype), L=2, rule="classical", dense=True)
    for x, code in zip(X.T, A.T, strict=True):
        first = abs(D.T @ x).argmax()
        residual = x - D[:, first] * (D[:, first] @ x) / norm**2
        atoms, expected = [first, abs(D.T @ residual).argmax()], np.zeros(p)
        expected[atoms] = np.linalg.lstsq(D[:, atoms], x, rcond=None)[0]
        np.testing.assert_allclose(code, expected, atol=100 * np.finfo(dtype).eps)
