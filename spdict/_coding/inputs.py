"""The matrices of a coding problem, checked against each other."""

from __future__ import annotations

import numpy as np

from spdict import _checks
from spdict._coding.engine import Inputs


def with_atoms(X: object, D: object) -> Inputs:
    signals = _checks.signals("X", X)
    atoms = _checks.atoms("D", D, signals.shape[0], "X", signals.shape[1])
    return Inputs(signals, np.asfortranarray(atoms, _checks.precision(signals, atoms)))


def with_mask(X: object, D: object, B: object) -> Inputs:
    inputs = with_atoms(X, D)
    return inputs._replace(mask=_checks.mask("B", B, inputs.signals.shape))


def with_gram(X: object, Q: object, q: object) -> Inputs:
    signals = _checks.signals("X", X)
    gram = _checks.matrix("Q", Q)
    p = gram.shape[0]
    _checks.require(p > 0 and gram.shape == (p, p), f"Q must be square, not of shape {gram.shape}")
    correlations = _checks.shaped("q", q, (p, signals.shape[1]), "like D.T @ X")
    _checks.finite("Q", gram)
    _checks.finite("q", correlations)
    gram = np.asfortranarray(gram, _checks.precision(signals, gram, correlations))
    norms = np.sqrt(_checks.non_negative("the diagonal of Q", gram.diagonal()))
    for block in _checks.column_blocks(gram.shape):
        largest = np.outer(norms, norms[block])
        slack = 100 * np.finfo(gram.dtype).eps * largest
        _checks.require(np.all(abs(gram[:, block] - gram[block].T) <= slack), "Q is not symmetric")
        _checks.require(
            np.all(abs(gram[:, block]) <= 1.001 * largest), "Q is not positive semi-definite"
        )
    return Inputs(signals, None, gram, correlations)
