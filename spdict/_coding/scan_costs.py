"""Where scanning a dictionary in 8-bit integers is faster than the general coders.

The costs are in nanoseconds, fitted to measurements on one machine. Only their ratios matter. They
depend on the shapes and on the instruction set, but not on the number of threads or on what a
dictionary has in its cache.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from spdict._backend.cpu import Inputs
from spdict._backend.dictionary import SolverDictionary
from spdict._base.constants.coding import FEW_SIGNALS, LassoMode, Rule
from spdict._base.constants.scanning import LONGEST_ATOM, STEPS_PER_SCAN
from spdict._kernels import kernels
from spdict._kernels.coding.interface import LassoOptions, OmpOptions

FEWEST_ATOMS = 1536  # With fewer atoms, the candidates of a scan are a large fraction of them.
SMALLEST_GAIN = 1.25  # An approximation must promise this speed-up, as the model is not more exact.
USUAL_SIZE = 32  # The model assumes codes of this size if no limit on the atoms is given.
ATOMS_PER_ENTRY = 2  # The lasso scans only dictionaries that are this overcomplete.
FEWEST_ROUNDS = 2  # It needs this many scans,
ATOMS_PER_ROUND = 16  # and one more for this many atoms of the code.
ENTRIES_PER_STEP = 48  # A shortlist lasts for about one step per this many entries of the signal.

# The general coders, in float32. In float64 they cost twice as much.
PRODUCT = 1 / 72  # a multiply-add in BLAS
GRAM_ENTRY = 1.0  # new memory for an entry of the Gram matrix
GRAM_STEP = 0.7  # a step, per atom
GRAM_TERM = 0.022  # and per pair of an atom and an active atom
LARGE_GRAM_BYTES = 2**27  # A step with a larger matrix misses every cache,
LARGE_GRAM_FACTOR = 1.4  # and costs this much more.
TRANSPOSING = 0.5  # preparing an entry of D, if there is no Gram matrix
# Reading a byte of the atoms, if all of them fit in the last-level cache, and if they do not.
CACHE_BYTES = 2**24
CACHED_BYTE = 1 / 110
UNCACHED_BYTE = 1 / 32
# The scans.
COMMON_DIRECTIONS = 5e5  # finding them, once per dictionary
QUANTISING = 0.8  # an entry of D
# A multiply-add, for each number of products per instruction. These allow for the general coders
# being slower on narrow vectors too. The value for Arm's 16 is an estimate.
SCANNING = {64: 1 / 450, 16: 1 / 200, 8: 1 / 105, 2: 1 / 28}
SCORING = 0.22  # an atom, in float32
# The floating-point work between two scans, per entry of a signal with a code of the usual size.
EXACT_WORK = 5.5
SHORTLIST_WORK = 33.0
LASSO_WORK = 64.0
EXTRA_ENTRIES = 128  # The fixed part of that work equals this many entries.


def _reading(byte_count: int) -> float:
    return byte_count * (CACHED_BYTE if byte_count <= CACHE_BYTES else UNCACHED_BYTE)


class Costs(NamedTuple):
    """The costs per signal of coding `n` signals with `size` atoms each."""

    dictionary: SolverDictionary
    n: int
    size: float

    @property
    def precision(self) -> float:
        return self.dictionary.dtype.itemsize / 4

    def _per_signal(self, preparation: float) -> float:
        return 0 if self.dictionary.is_reused else preparation / self.n

    def without_scans(self) -> float:
        (m, p), size = self.dictionary.matrix.shape, self.size
        steps = self.precision * p * size * (GRAM_STEP + GRAM_TERM * size / 2)
        one_pass = _reading(self.dictionary.matrix.nbytes)
        if self.dictionary.uses_gram(self.n, False):
            preparation = p * p * (PRODUCT * m / 2 + GRAM_ENTRY)
            if p * p * self.dictionary.dtype.itemsize > LARGE_GRAM_BYTES:
                steps *= LARGE_GRAM_FACTOR
        else:
            preparation, steps = TRANSPOSING * m * p, steps + size * one_pass
        product = max(self.precision * PRODUCT * m * p, one_pass / self.n)
        return float(self._per_signal(self.precision * preparation) + product + steps)

    def with_scans(self, scans: float, work: float) -> float:
        m, p = self.dictionary.matrix.shape
        product = SCANNING[kernels(self.dictionary.dtype).products_per_instruction]
        integers = max(m * p * product, _reading(m * p) / self.n)
        work *= (m + EXTRA_ENTRIES) * (1 + self.size / USUAL_SIZE) / 2
        preparation = self._per_signal(QUANTISING * m * p + COMMON_DIRECTIONS)
        return float(preparation + scans * (integers + self.precision * (SCORING * p + work)))


def code_size(dictionary: SolverDictionary, options: OmpOptions) -> float:
    """Estimate the number of atoms in a code."""
    rank, limit = min(dictionary.matrix.shape), options.max_atoms
    size = float(limit.mean()) if isinstance(limit, np.ndarray) else limit
    return max(min(USUAL_SIZE if size == math.inf else size, rank), 1.0)


def vectors_per_signal(options: OmpOptions) -> int:
    """Exact forward selection scans the newest basis vector as well as the residual."""
    return 2 if options.rule == Rule.FORWARD_SELECTION and not options.approximate else 1


def can_scan(inputs: Inputs, dictionary: SolverDictionary) -> bool:
    has_dense_atoms = type(dictionary) is SolverDictionary and not dictionary.is_gram
    m, n = inputs.signals.shape
    is_plain = inputs.mask is None and inputs.weights is None
    return has_dense_atoms and is_plain and 0 < m <= LONGEST_ATOM and n > 0


def _may_pay(inputs: Inputs, dictionary: SolverDictionary) -> bool:
    """This quick test spares small calls the model, which would slow them down."""
    if dictionary.atom_count < FEWEST_ATOMS:
        return False
    n = inputs.signals.shape[1]
    return (n >= FEW_SIGNALS or not dictionary.uses_gram(n, False)) and can_scan(inputs, dictionary)


def scanned_pursuit(
    inputs: Inputs, dictionary: SolverDictionary, options: OmpOptions
) -> OmpOptions | None:
    """Return the options of the fastest pursuit that scans, or None if scans do not pay."""
    if not _may_pay(inputs, dictionary):
        return None
    (m, n), size = inputs.signals.shape, code_size(dictionary, options)
    costs, exact = Costs(dictionary, n, size), options._replace(approximate=False)
    general = costs.without_scans()
    confirmed = costs.with_scans(size * vectors_per_signal(exact), EXACT_WORK)
    if options.approximate:
        steps = min(max(m / ENTRIES_PER_STEP, 1), STEPS_PER_SCAN)
        listed = costs.with_scans(1 + (size - 1) / steps, SHORTLIST_WORK)
        if SMALLEST_GAIN * listed < min(general, confirmed):
            return options
    return exact if confirmed < general else None


def lasso_pays(
    inputs: Inputs, dictionary: SolverDictionary, options: LassoOptions, size: float = USUAL_SIZE
) -> bool:
    """Whether scans are the fastest method for codes of this size."""
    if not _may_pay(inputs, dictionary):
        return False
    m, n = inputs.signals.shape
    is_plain = options.follows_whole_path and not options.refit and options.grid is None
    if not (is_plain and np.all(options.lambda1)):  # the path and its end need all the atoms
        return False
    # The working sets of routes.py are faster for long atoms, and for too few signals to be worth
    # quantising D.
    if dictionary.atom_count < ATOMS_PER_ENTRY * m or not (
        n >= FEW_SIGNALS or dictionary.is_reused
    ):
        return False
    rounds = FEWEST_ROUNDS + size / ATOMS_PER_ROUND
    if options.mode == LassoMode.ERROR_BOUND:  # the first sets cannot meet the bound
        rounds *= 2
    costs = Costs(dictionary, n, size)
    return costs.with_scans(rounds, LASSO_WORK) < costs.without_scans()
