"""Atoms to start from, and atoms to put in the place of useless ones."""

from __future__ import annotations

import numpy as np

from spdict._base import checks
from spdict._base.columns import norms, unit_columns
from spdict._base.scales import ordinary_limit, ordinary_rms
from spdict._base.types import Array, DType


def required_count(K: int | None) -> int:
    checks.require(
        K is not None,
        "K is required: give the number of atoms by keyword, as in K=32, or starting atoms as D=",
    )
    return checks.integer("K", K, 1, checks.MOST_ATOMS)


def typical_norm(signals: Array, dtype: DType) -> float:
    """The root mean square of the ordinary norms, or 1 for blank data. Its square must fit."""
    peak = max(float(signals.max()), -float(signals.min()))
    if peak == 0:
        return 1.0
    limit = 1e14 if dtype == np.float32 else 1e100
    checks.require(
        1 / limit < peak < limit,
        f"X has entries of size {peak:.0e}; to learn in {dtype}, rescale it to lie"
        f" between {1 / limit:.0e} and {limit:.0e}",
    )
    return ordinary_rms(norms(signals))


def completed(signals: Array, mask: Array) -> Array:
    """Fill the hidden entries with the multiple of the mean signal that fits the observed ones.

    Zeros in their place would turn data with an offset into atoms that only show the mask.
    """
    visible = np.where(mask, signals, 0)
    sizes = norms(visible)
    is_ordinary = sizes <= ordinary_limit(sizes)
    counts = np.maximum(np.count_nonzero(mask[:, is_ordinary], axis=1), 1)
    mean = unit_columns(
        (visible[:, is_ordinary].sum(axis=1, dtype=float) / counts)[:, None], checks.FLOAT64
    )[:, 0]
    # The floor bounds the multiple where the mask hides most of the mean.
    multiples = (mean @ visible) / np.maximum(np.square(mean) @ mask, mask.mean(axis=0) / 4 + 1e-12)
    return np.where(mask, visible, np.outer(mean, multiples))


def fill_blanks(
    atoms: Array, signals: Array, rng: np.random.Generator, positive: bool = False
) -> None:
    """Give each zero atom a signal of its own, drawn at random; or noise if they run out."""
    blank = np.flatnonzero(~atoms.any(axis=0))
    if not len(blank):
        return
    drawn = signals[
        :, rng.choice(signals.shape[1], min(signals.shape[1], 4 * len(blank) + 64), replace=False)
    ]
    drawn = unit_columns(np.maximum(drawn, 0) if positive else drawn, atoms.dtype)
    _, first_copies = np.unique(
        np.round(rng.standard_normal(len(drawn)) @ drawn, 6), return_index=True
    )
    drawn = drawn[:, np.sort(first_copies)]
    noise = rng.standard_normal((len(atoms), len(blank)))
    noise = unit_columns(abs(noise) if positive else noise, atoms.dtype)
    atoms[:, blank] = np.hstack([drawn[:, drawn.any(axis=0)], noise])[:, : len(blank)]


def starting_atoms(
    given: Array | None,
    count: int,
    signals: Array,
    dtype: DType,
    rng: np.random.Generator,
    positive: bool = False,
) -> Array:
    """The given atoms at unit norm, then as many signals as make `count`."""
    atoms = np.zeros((len(signals), count), dtype, order="F")
    if given is not None:
        atoms[:, : given.shape[1]] = unit_columns(
            np.maximum(given, 0) if positive else given, dtype
        )
    fill_blanks(atoms, signals, rng, positive)
    return atoms


def nearest_cosines(atoms: Array, start: int = 0) -> Array:
    """For each atom from `start` on, the largest absolute cosine with an atom before it."""
    units = atoms / np.maximum(norms(atoms), 1e-30).astype(atoms.dtype)
    result = np.empty(atoms.shape[1])
    for first in range(start, len(result), 64):
        last = min(first + 64, len(result))
        cosines = abs(units[:, first:last].T @ units[:, :last])
        cosines[:, first:] *= np.tri(last - first, k=-1, dtype=bool)
        result[first:last] = cosines.max(axis=1)
    return result[start:]
