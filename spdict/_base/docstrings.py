"""Share the descriptions of parameters between functions that have most of them in common."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import TypeVar

F = TypeVar("F", bound=Callable[..., object])

_SECTION = re.compile(r"^Parameters\n-+\n(.*?)\n\n", re.MULTILINE | re.DOTALL)
_ENTRY = re.compile(r"^((\w+) :.*(?:\n .*)*)", re.MULTILINE)


def with_parameters_of(source: Callable[..., object]) -> Callable[[F], F]:
    """Complete the Parameters section of a docstring with the entries of `source`."""

    def complete(function: F) -> F:
        text = inspect.getdoc(function) or ""
        own, shared = _SECTION.search(text), _SECTION.search(inspect.getdoc(source) or "")
        if own and shared:  # `python -OO` removes docstrings
            entries = {name: entry for entry, name in _ENTRY.findall(f"{shared[1]}\n{own[1]}")}
            section = "\n".join(entries[name] for name in inspect.signature(function).parameters)
            function.__doc__ = text[: own.start(1)] + section + text[own.end(1) :] + "\n"
        return function

    return complete
