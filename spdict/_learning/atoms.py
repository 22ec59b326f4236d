"""Starting atoms, and replacements for useless atoms."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from spdict._base import checks
from spdict._base.columns import (
    dense_columns,
    norms,
    observed_entries,
    observed_fraction,
    scaled,
    selected,
    unit_columns,
    with_entries,
)
from spdict._base.scales import ordinary_limit, ordinary_rms
from spdict._base.types import Array, DType, Signals
from spdict._learning.fit import Fit

# Some candidates for a new atom are zero or duplicates, so more are drawn than are needed.
# With more of the entries observed, or with shorter signals, signals are the better starting atoms.
SCARCE_FRACTION, LONG_SIGNAL = 0.25, 200
ROWS_PER_DIRECTION = 4  # With more atoms, most principal directions would be noise.
SUBSPACE_ITERATIONS = 8  # Training does the rest.
CANDIDATES_PER_ATOM = 4
EXTRA_CANDIDATES = 64
DISTINCT_DECIMALS = 6  # unit signals are duplicates if a random projection agrees this far
# The sums of squared entries need about twice this exponent, and room for many terms.
LARGEST_ENTRY = {checks.FLOAT32: 1e14, checks.FLOAT64: 1e100}
TINY_WEIGHT = 1e-12  # avoids 0/0 for a signal that is completely hidden
TINY_NORM = 1e-30  # avoids 0/0 for a zero atom, and fits in float32
COSINE_BLOCK = 64  # comparing this many atoms at a time avoids a p x p matrix


def required_count(K: int | None) -> int:
    checks.require(
        K is not None,
        "K is required: give the number of atoms by keyword, as in K=32, or starting atoms as D=",
    )
    return checks.integer("K", K, 1, checks.MOST_ATOMS)


def typical_norm(signals: Signals, dtype: DType) -> float:
    """Return the root mean square of the ordinary norms, or 1 if all the signals are zero."""
    peak = max(float(signals.max()), -float(signals.min()))
    if peak == 0:
        return 1.0
    limit = LARGEST_ENTRY[np.dtype(dtype)]
    checks.require(
        1 / limit < peak < limit,
        f"X has entries of size {peak:.0e}; to learn in {dtype}, rescale it to lie"
        f" between {1 / limit:.0e} and {limit:.0e}",
    )
    return ordinary_rms(norms(signals))


def completed(signals: Signals, mask: Signals | None) -> Signals:
    """Fill the hidden entries with the multiple of the mean signal that fits the observed ones.

    Zeros in their place would turn data with an offset into atoms that only show the mask.
    """
    if mask is None:
        return signals
    mask = dense_columns(mask, slice(None))
    visible = np.where(mask, dense_columns(signals, slice(None)), 0)
    sizes = norms(visible)
    is_ordinary = sizes <= ordinary_limit(sizes)
    counts = np.maximum(np.count_nonzero(mask[:, is_ordinary], axis=1), 1)
    mean = unit_columns(
        (visible[:, is_ordinary].sum(axis=1, dtype=float) / counts)[:, None], checks.FLOAT64
    )[:, 0]
    # The floor bounds the multiple where the mask hides most of the mean.
    multiples = (mean @ visible) / np.maximum(
        np.square(mean) @ mask, mask.mean(axis=0) / 4 + TINY_WEIGHT
    )
    return np.where(mask, visible, np.outer(mean, multiples))


def is_scarcely_observed(mask: Signals | None, atom_count: int) -> bool:
    """Tell whether this is a problem of matrix completion, with few entries and few atoms.

    A run then starts from `principal_directions`. A drawn signal would be a few spikes on the mean,
    and atoms seldom lose such spikes.
    """
    if mask is None or ROWS_PER_DIRECTION * atom_count > min(mask.shape):
        return False
    return bool(mask.shape[0] >= LONG_SIGNAL and observed_fraction(mask).mean() < SCARCE_FRACTION)


def principal_directions(
    signals: Signals, mask: Signals, count: int, rng: np.random.Generator
) -> Array:
    """Estimate them from the observed entries, by subspace iteration on signals of unit norm.

    An entry is observed far more often than a pair of entries. So the diagonal of X @ X.T is too
    large, and it is left out (Cai, Li, Chi, Poor and Chen, "Subspace estimation from unbalanced and
    incomplete data matrices", 2021).
    """
    units: Any = observed_entries(signals, sparse.csc_array(mask), checks.FLOAT64)[0]
    units = _as_atoms(units, checks.FLOAT64, False)
    diagonal = (units * units).sum(axis=1)[:, None]
    directions = units @ rng.standard_normal((units.shape[1], count))
    for _ in range(SUBSPACE_ITERATIONS):
        directions = np.linalg.qr(units @ (units.T @ directions) - diagonal * directions)[0]
    return np.asarray(directions)


def _as_atoms(signals: Signals, dtype: DType, positive: bool) -> Signals:
    if isinstance(signals, np.ndarray):
        return unit_columns(np.maximum(signals, 0) if positive else signals, dtype)
    signals = with_entries(signals, np.maximum(signals.data, 0)) if positive else signals
    lengths = norms(signals)
    return scaled(signals, np.divide(1, lengths, where=lengths > 0, out=lengths), dtype)


def fill_blanks(
    atoms: Array,
    signals: Signals,
    rng: np.random.Generator,
    positive: bool = False,
    fit: Fit | None = None,
) -> None:
    """Replace the zero atoms by distinct random signals, or by noise if there are too few.

    A `fit` of the signals fills in their hidden entries.
    """
    blank = np.flatnonzero(~atoms.any(axis=0))
    if not len(blank):
        return
    count = min(signals.shape[1], CANDIDATES_PER_ATOM * len(blank) + EXTRA_CANDIDATES)
    columns = rng.choice(signals.shape[1], count, replace=False)
    drawn = selected(signals, columns) if fit is None else fit.filled(columns)
    drawn = _as_atoms(drawn, atoms.dtype, positive)
    _, first_copies = np.unique(
        np.round(rng.standard_normal(len(atoms)) @ drawn, DISTINCT_DECIMALS), return_index=True
    )
    kept = np.sort(first_copies[norms(drawn)[first_copies] > 0])[: len(blank)]
    atoms[:, blank[: len(kept)]] = dense_columns(drawn, kept)
    if missing := len(blank) - len(kept):
        noise = rng.standard_normal((len(atoms), len(blank)))[:, :missing]
        atoms[:, blank[-missing:]] = unit_columns(abs(noise) if positive else noise, atoms.dtype)


def starting_atoms(
    given: Array | None,
    count: int,
    signals: Signals,
    dtype: DType,
    rng: np.random.Generator,
    positive: bool = False,
) -> Array:
    """Return `count` unit atoms: first the given ones, and then random signals."""
    atoms = np.zeros((signals.shape[0], count), dtype, order="F")
    if given is not None:
        atoms[:, : given.shape[1]] = unit_columns(
            np.maximum(given, 0) if positive else given, dtype
        )
    fill_blanks(atoms, signals, rng, positive)
    return atoms


def nearest_cosines(atoms: Array, start: int = 0) -> Array:
    """Return, for each atom from `start` on, its largest absolute cosine with an earlier atom."""
    inverses = (1 / np.maximum(norms(atoms), TINY_NORM)).astype(atoms.dtype)
    result = np.empty(atoms.shape[1])
    for first in range(start, len(result), COSINE_BLOCK):
        last = min(first + COSINE_BLOCK, len(result))
        cosines = abs(atoms[:, first:last].T @ atoms[:, :last]) * inverses[:last]
        cosines[:, first:] *= np.tri(last - first, k=-1, dtype=bool)
        result[first:last] = cosines.max(axis=1) * inverses[first:last]
    return result[start:]
