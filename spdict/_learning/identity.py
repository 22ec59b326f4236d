"""The identity of a training job: its data and its options, under their public names.

A checkpoint stores a description of each value in JSON. An array is described by its shape and a
hash of all its values, whatever its layout or type.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from scipy import sparse

from spdict._base import checks
from spdict._base.types import Array, Seed, Signals

Job: TypeAlias = dict[str, Any]

# A function is known by some of its values. Their last digits may differ between machines.
FUNCTION_TOLERANCE = 1e-9


@runtime_checkable
class SelfDescribing(Protocol):
    def description(self) -> object: ...


@runtime_checkable
class Sequential(Protocol):
    """Data that is read as training proceeds, so that only the part read so far can be known."""

    def start_hashing(self) -> None: ...

    def mark(self, count: int = 0) -> dict[str, Any]:
        """Return the number of items read and their hash, after reading at least `count`."""


class Observed(NamedTuple):
    """Signals whose hidden entries are no part of the job."""

    signals: Signals
    mask: Signals | None  # it is sparse only if the signals are

    def description(self) -> object:
        return {"shape": list(self.signals.shape), "sha256": digest(self.signals, self.mask)}


class Sampled(NamedTuple):
    """A function of the user's, known by the values that `sample` takes of it."""

    sample: Callable[[], list[float]]

    def description(self) -> object:
        return {"values": describe(self.sample())}


class Schedule:
    """A function of the iteration, known by the values that it has given."""

    def __init__(self, function: Callable[[int], float], first_iteration: int) -> None:
        self._function = function
        self.first_iteration = first_iteration
        self.start_hashing()

    def start_hashing(self) -> None:
        self._count, self._hash = 0, hashlib.sha256()

    def __call__(self, iteration: int) -> float:
        value = checks.number("mu(iteration)", self._function(iteration), 0, 1)
        self._count += 1
        self._hash.update(f"{value:.6g},".encode())
        return value

    def mark(self, count: int = 0) -> dict[str, Any]:
        while self._count < count:
            self(self.first_iteration + self._count)
        return {"read": self._count, "sha256": self._hash.hexdigest()}


def canonical_bytes(matrix: Array) -> bytes | memoryview:
    """Return the values column by column, so that any division into blocks gives the same bytes."""
    if matrix.dtype.kind not in "biu" + checks.FLOAT_KINDS:  # labels
        return "".join(f"{label!r}\n" for label in matrix.ravel("F").tolist()).encode()
    # Adding zero turns -0.0 into 0.0.
    return np.add(matrix, 0.0, dtype=float, order="F").astype("<f8", copy=False).ravel("F").data


def digest(matrix: Signals, mask: Any = None) -> str:
    result = hashlib.sha256()
    if isinstance(matrix, np.ndarray):
        matrix = np.atleast_1d(matrix)
        for block in checks.column_blocks(matrix.shape):
            part = matrix[..., block]
            result.update(
                canonical_bytes(part if mask is None else np.where(mask[:, block], part, 0))
            )
        return result.hexdigest()
    entries = sparse.csc_array(matrix, dtype=float, copy=True)
    entries.sum_duplicates()
    if mask is not None:
        columns = np.repeat(np.arange(entries.shape[1]), np.diff(entries.indptr))
        entries.data[~mask[entries.indices, columns]] = 0
    entries.eliminate_zeros()
    for part in (entries.indptr, entries.indices, entries.data):
        result.update(digest(part).encode())
    return result.hexdigest()


def describe(value: Any) -> Any:
    """Return plain JSON values."""
    if isinstance(value, SelfDescribing):
        return value.description()
    if isinstance(value, np.ndarray) or hasattr(value, "nnz"):
        return Observed(value, None).description()
    if isinstance(value, Mapping):
        return {name: describe(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if isinstance(value, np.dtype) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value


def of_seed(seed: Seed, number: int) -> object:
    """`number` was drawn from `seed`. None asks for any seed, so it matches any earlier None."""
    if isinstance(seed, np.random.Generator):
        return {"Generator": number}
    return None if seed is None else number


def _same_values(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and np.allclose(
        np.array(old, float), np.array(new, float), FUNCTION_TOLERANCE, 0, equal_nan=True
    )


def _difference(name: str, old: Any, new: Any) -> str | None:
    if old == new:
        return None
    if old is None or new is None:
        return f"{name} was {'not ' * (old is None)}given then, and is {'not ' * (new is None)}now"
    if isinstance(old, dict) and isinstance(new, dict):
        if "values" in old and "values" in new:
            same = _same_values(old["values"], new["values"])
            return None if same else f"{name} is another function"
        if "shape" in old and "shape" in new and old["shape"] != new["shape"]:
            return f"{name} had shape {tuple(old['shape'])}, and now has {tuple(new['shape'])}"
    if "sha256" in f"{old}{new}" or "values" in f"{old}{new}":
        return f"{name} has other values"
    return f"{name} was {old!r}, and is now {new!r}"


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each name whose description differs."""
    found = (_difference(name, old.get(name), new.get(name)) for name in {**new, **old})
    return [sentence for sentence in found if sentence]
