"""Where scanning a dictionary in 8-bit integers is faster than the coders with a Gram matrix.

The costs are nanoseconds per signal, fitted to benchmarks/speed/large_dictionaries.py on one
machine. Only their ratios matter. They depend on the shapes and on the instruction set, but not on
the number of threads or on what a dictionary has in its cache.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from spdict._backend.cpu import Inputs
from spdict._backend.dictionary import SolverDictionary, SparseDictionary
from spdict._base.constants.coding import FEW_SIGNALS, Rule
from spdict._base.constants.scanning import LONGEST_ATOM, STEPS_PER_SCAN, SURPLUS_FRACTION
from spdict._kernels import kernels
from spdict._kernels.coding.interface import LassoOptions, OmpOptions

FEWEST_ATOMS = 1024  # With fewer atoms, the candidates of a scan are a large fraction of them.
SMALLEST_GAIN = 1.25  # An approximation must promise this speed-up, as the model is not more exact.
USUAL_SIZE = 32  # The model assumes codes of this size if no limit on the atoms is given.
LASSO_ROUNDS = 4  # Such a code of the lasso needs about this many scans.

# The costs in float32. Those of floating-point work are twice as high in float64.
PRODUCT = 1 / 64  # of a multiply-add in BLAS
GRAM_ENTRY = 2.0  # of new memory for the Gram matrix
GRAM_STEP = 0.55  # of a step with the Gram matrix, per atom,
GRAM_TERM = 0.022  # and per pair of an atom and an active atom
READING = 1 / 8  # of reading an entry of D from memory
TRANSPOSING = 0.5  # of preparing an entry of D for the coders without a Gram matrix
QUANTISING = 1.0  # of preparing an entry of D for scans
FIRST_SCAN = 5e5  # of finding the common directions
SCANNING = {64: 1 / 440, 8: 1 / 110, 4: 1 / 28}  # of a multiply-add, by products per instruction
SCORING = 0.12  # of an atom in a scan, beside the multiply-adds
EXACT_STEP = 6.0  # of confirming and adding an atom, per entry of the signal
LISTED_STEP = 8.0  # the same for a step of the shortlist pursuit
SET_STEP = 16.0  # of the lasso on the working sets, per entry of the signal and atom of the code


class Costs(NamedTuple):
    """The costs of coding `n` signals with `size` atoms each."""

    dictionary: SolverDictionary
    n: int
    size: float

    @property
    def precision(self) -> float:
        return self.dictionary.dtype.itemsize / 4

    def _share_of(self, preparation: float) -> float:
        return 0 if self.dictionary.is_reused else preparation / self.n

    def without_scans(self) -> float:
        (m, p), size = self.dictionary.matrix.shape, self.size
        cost = p * size * (GRAM_STEP + GRAM_TERM * size / 2)
        if self.dictionary.uses_gram(self.n, False):
            cost += self._share_of(p * p * (PRODUCT * m / 2 + GRAM_ENTRY))
        else:
            cost += self._share_of(TRANSPOSING * m * p) + READING * m * p * size
        return self.precision * (cost + m * p * max(PRODUCT, READING / self.n))

    def with_scans(self, scans: float, vectors: int, step: float) -> float:
        """Each scan has this many `vectors` per signal, and `step` is one of the costs above."""
        m, p = self.dictionary.matrix.shape
        product = SCANNING[kernels(self.dictionary.dtype).products_per_instruction]
        per_entry = max(vectors * product, READING / 4 / self.n)
        scan = p * (m * per_entry + vectors * SCORING * self.precision)
        preparation = self._share_of(QUANTISING * m * p + FIRST_SCAN)
        growth = (1 + self.size / USUAL_SIZE) / 2  # part of a step is proportional to the size
        return preparation + scans * scan + self.precision * step * growth * m * self.size


def code_size(dictionary: SolverDictionary, options: OmpOptions) -> float:
    """Estimate the number of atoms in a code."""
    rank = min(dictionary.matrix.shape)
    size = float(np.mean(np.minimum(options.max_atoms, rank)))
    return max(min(size, USUAL_SIZE) if size == rank else size, 1)


def can_scan(inputs: Inputs, dictionary: SolverDictionary) -> bool:
    has_dense_atoms = not (dictionary.is_gram or isinstance(dictionary, SparseDictionary))
    m, n = inputs.signals.shape
    is_plain = inputs.mask is None and inputs.weights is None
    return has_dense_atoms and is_plain and 0 < m <= LONGEST_ATOM and n > 0


def vectors_per_signal(options: OmpOptions) -> int:
    """Exact forward selection scans the newest basis vector as well as the residual."""
    return 2 if options.rule == Rule.FORWARD_SELECTION and not options.approximate else 1


def _is_large(inputs: Inputs, dictionary: SolverDictionary) -> bool:
    return dictionary.atom_count >= FEWEST_ATOMS and can_scan(inputs, dictionary)


def scanned_pursuit(
    inputs: Inputs, dictionary: SolverDictionary, options: OmpOptions
) -> OmpOptions | None:
    """Return the options of the fastest pursuit that scans, or None if scans do not pay."""
    if not _is_large(inputs, dictionary):
        return None
    exact, size = options._replace(approximate=False), code_size(dictionary, options)
    costs = Costs(dictionary, inputs.signals.shape[1], size)
    general = costs.without_scans()
    confirmed = costs.with_scans(size, vectors_per_signal(exact), EXACT_STEP)
    listed = costs.with_scans(math.ceil(size * (1 + SURPLUS_FRACTION) / STEPS_PER_SCAN), 1, LISTED_STEP)
    if options.approximate and SMALLEST_GAIN * listed < min(general, confirmed):
        return options
    return exact if confirmed < general else None


def lasso_pays(inputs: Inputs, dictionary: SolverDictionary, options: LassoOptions) -> bool:
    """The options that concern the path, and its end at lambda1 = 0, need the whole dictionary."""
    if not _is_large(inputs, dictionary):
        return False
    n = inputs.signals.shape[1]
    is_plain = options.follows_whole_path and not options.refit and options.grid is None
    # For a few signals, the working sets of routes.py read D less often than quantising does.
    if not (is_plain and np.all(options.lambda1) and (n >= FEW_SIGNALS or dictionary.is_reused)):
        return False
    costs = Costs(dictionary, n, USUAL_SIZE)
    return costs.with_scans(LASSO_ROUNDS, 1, SET_STEP) < costs.without_scans()
