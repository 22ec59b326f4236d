"""MATLAB's structs, name-value pairs and multiple outputs, in Python."""

from __future__ import annotations

import difflib
import functools
import inspect
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from spdict._base import checks
from spdict._base.structs import as_mapping
from spdict._base.types import Array

LEAST_SIMILARITY = 0.75  # difflib's ratio for one wrong letter in a name of four


def plain(value: Any) -> Any:
    """Return text as a str, whether `loadmat` made one string of it or a row of characters."""
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "U"):
        return value
    is_row = value.itemsize == np.dtype("U1").itemsize and value.shape[-1:] == (value.size,)
    return "".join(value.flat) if value.size <= 1 or is_row else value


def is_empty(value: Any) -> bool:
    """Tell whether a value stands for MATLAB's ``[]``."""
    is_empty_list = isinstance(value, list) and not value
    return value is None or is_empty_list or 0 in getattr(value, "shape", ())


def warn(message: str) -> None:
    """Warn at the line of the user's script, however deep the call is in this package."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


@functools.lru_cache(256)
def intended_field(field: str, known: tuple[str, ...]) -> str | None:
    """Return the known field of which this may be a misspelling.

    Letter case and underscores do not count. The first letter must agree, because a typing mistake
    is rare there, whereas patchsize is not a misspelling of batchsize.
    """
    word, *words = (name.lower().replace("_", "") for name in (field, *known))
    names = {key: name for key, name in zip(words, known, strict=True) if key[:1] == word[:1]}
    nearest = difflib.get_close_matches(word, names, 1, LEAST_SIMILARITY)
    nearest += [key for key in names if sorted(key) == sorted(word)]  # two letters are swapped
    return names[nearest[0]] if nearest else None


def warn_of_misspellings(
    name: str, given: Collection[str], known: Collection[str], others: Collection[str]
) -> None:
    """Warn of each unknown field that looks like a known one which the struct does not set.

    `known` has the fields that the function reads, and `others` those of the rest of its toolbox.
    """
    for field in given:
        if field not in known and field not in others:
            intended = intended_field(str(field), tuple(known))
            if intended is not None and intended not in given:
                warn(f"{name}.{field} is an unknown field and is ignored: did you mean {intended}?")


def fields(
    name: str, struct: Any, known: Collection[str] | None = None, *, others: Collection[str] = ()
) -> dict[str, Any]:
    """Return the fields of a struct, and check their spelling if `known` is given.

    An empty field counts as left out, as in MATLAB.
    """
    struct = {} if struct is None else as_mapping(name, struct)
    given = {
        field: plain(value)
        for field, value in struct.items()
        if not is_empty(value) or (field == "seed" and value is None)  # this asks for a fresh seed
    }
    if known is not None:
        warn_of_misspellings(name, given, known, others)
    return given


def option(name: str, value: Any, choices: Collection[str]) -> str:
    """Return the choice that the text names, in any letter case."""
    text, spellings = plain(value), {choice.lower(): choice for choice in choices}
    spelt = spellings.get(text.lower(), text) if isinstance(text, str) else text
    return checks.choice(name, spelt, choices)


def named_options(
    pairs: Sequence[Any], keywords: dict[str, Any], known: Collection[str]
) -> dict[str, Any]:
    """Collect MATLAB's name-value pairs, and the same options given as Python's keywords."""
    checks.require(len(pairs) % 2 == 0, "options must come in pairs of a name and a value")
    items = [*zip(pairs[::2], pairs[1::2], strict=True), *keywords.items()]
    given = {option("the name of an option", name, known): value for name, value in items}
    return fields("options", given)


def finite_matrix(name: str, value: object) -> Array:
    """Check a matrix here, so that an error message uses the toolbox's name for it."""
    array = checks.matrix(name, value)
    checks.finite(name, array)
    return array


def whole_numbers(name: str, value: object, count: int | None = None) -> tuple[int, ...]:
    """Return positive integers. If `count` is given, one number stands for that many."""
    numbers = tuple(checks.integer(name, item, 1) for item in checks.real_array(name, value).flat)
    if count is None:
        checks.require(numbers, f"{name} is empty")
        return numbers
    expected = "one number" if count == 1 else f"one number or {count} numbers"
    checks.require(len(numbers) in (1, count), f"{name} must be {expected}, not {len(numbers)}")
    return numbers * (count // len(numbers))


def wants_two_outputs(nargout: object) -> bool:
    return checks.integer("nargout", nargout, 1, 2) > 1


def outputs(results: tuple[Any, ...], nargout: object) -> Any:
    """Return the first `nargout` results. A single result is not put in a tuple."""
    count = checks.integer("nargout", nargout, 1, len(results))
    return results[0] if count == 1 else results[:count]
