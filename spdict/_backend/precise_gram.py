"""Code sparse float32 signals through a float64 Gram matrix.

Without a penalty, every atom that misses the non-zeros of a signal is at its limit. In float32,
each such tie would be decided by a product with a dense residual. Float64 needs no such product,
and its Gram matrix is much smaller than a float64 copy of long atoms.
"""

from __future__ import annotations

import numpy as np

from spdict._backend import cpu
from spdict._backend.cpu import Inputs, Result
from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._base.types import Array
from spdict._kernels.coding.interface import LassoOptions

# Of the Gram matrix of the unit atoms. Above it, a code is at most 1000 times larger than its fit,
# so the Gram matrix is accurate enough, and the code can be rounded to float32.
LEAST_EIGENVALUE = 1e-6


def well_conditioned(atoms: Array) -> SolverDictionary | None:
    """Return the Gram matrix in float64, or None if the atoms are nearly dependent."""
    checks.finite("D", atoms)
    m, p = atoms.shape
    gram = np.zeros((p, p), order="F")
    for rows in checks.column_blocks((16, p, m)):
        band = atoms[rows].astype(float)
        gram += band.T @ band
    energies = gram.diagonal()
    try:  # zero atoms do no harm, so they get a 1 on the diagonal
        np.linalg.cholesky(gram - np.diag(LEAST_EIGENVALUE * energies - (energies == 0)))
    except np.linalg.LinAlgError:
        return None
    return SolverDictionary(gram, is_gram=True)


def encode(
    inputs: Inputs, atoms: Array, gram: SolverDictionary, options: LassoOptions, threads: int
) -> Result:
    """Return the codes in float64."""
    transposed = inputs.signals.T.astype(float)
    correlations = np.array([transposed @ atom for atom in atoms.T])
    return cpu.encode(inputs._replace(correlations=correlations), gram, options, threads)
