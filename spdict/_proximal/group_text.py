"""SPAMS's text form of a group structure."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import TypeAlias

GroupStruct: TypeAlias = list[tuple[int, float, list[int], list[int]]]

_LAYOUT = "id weight [variables] -> children"
_LINE = re.compile(r"([^][]*)\[([^][]*)\]\s*(?:->([^][]*))?")
_INDEX = re.compile(r"\+?[0-9]{1,10}")  # ten digits hold every 32-bit index
_WEIGHT = re.compile(r"\+?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_SEPARATOR = re.compile(r"\s*,\s*|\s+")
_LINE_END = re.compile(r"\r\n|\r|\n")
_MOST_QUOTED = 60  # characters of a bad line or word in a message


def _quoted(text: str) -> str:
    return repr(text if len(text) <= _MOST_QUOTED else text[:_MOST_QUOTED] + "...")


def _index(word: str, meaning: str) -> int:
    if not _INDEX.fullmatch(word):
        raise ValueError(f"{meaning} must be a whole number from 0 up, not {_quoted(word)}")
    return int(word)


def _indices(text: str, meaning: str) -> list[int]:
    return [_index(word, meaning) for word in _SEPARATOR.split(text)] if text else []


def _weight(word: str) -> float:
    if not (_WEIGHT.fullmatch(word) and math.isfinite(float(word))):
        raise ValueError(
            f"the weight must be a non-negative number such as 1.5, not {_quoted(word)}"
        )
    return float(word)


def _node(line: str) -> tuple[int, float, list[int], list[int]]:
    parts = _LINE.fullmatch(line)
    if parts is None or len(words := parts[1].split()) not in (1, 2):
        raise ValueError(f"expected {_LAYOUT!r}, not {_quoted(line)}")
    return (
        _index(words[0], "the id"),
        _weight(words[1]) if len(words) == 2 else 1.0,
        _indices(parts[2].strip(), "a variable"),
        _indices((parts[3] or "").strip(), "a child"),
    )


def _parsed(text: str, source: str) -> GroupStruct:
    nodes: GroupStruct = []
    lines: dict[int, int] = {}
    for number, line in enumerate(_LINE_END.split(text), 1):
        if not (content := line.partition("#")[0].strip()):
            continue
        try:
            node = _node(content)
            if lines.setdefault(node[0], number) != number:
                raise ValueError(f"node {node[0]} is already defined on line {lines[node[0]]}")
        except ValueError as error:
            raise ValueError(f"{source}line {number}: {error}") from None
        nodes.append(node)
    return nodes


def groupStructOfString(s: str) -> GroupStruct:
    """Read a group structure from text.

    Each line describes one node, as ``id weight [variables] -> children``. The weight is 1 if it is
    left out. The brackets are required, but may be empty. A node without children needs no arrow.
    Spaces or commas separate the variables and the children, which count from 0. Blank lines are
    ignored, and so is everything after a ``#``.

    Parameters
    ----------
    s : str
        The text.

    Returns
    -------
    gstruct : list of tuple
        One tuple ``(id, weight, variables, children)`` per node, in the order of the lines.
        `treeOfGroupStruct` and `graphOfGroupStruct` convert it for the solvers.

    Raises
    ------
    ValueError
        If a line cannot be read, or repeats an id. The message gives the number of the line.

    Examples
    --------
    >>> import spdict
    >>> spdict.groupStructOfString('''
    ... 0 1.5 [0] -> 1
    ... 1 [1 2]  # a leaf
    ... ''')
    [(0, 1.5, [0], [1]), (1, 1.0, [1, 2], [])]
    """
    if not isinstance(s, str):
        raise TypeError(f"s must be a str, not {type(s).__name__}: readGroupStruct reads a file")
    return _parsed(s, "")


def readGroupStruct(file: str | os.PathLike[str]) -> GroupStruct:
    """Read a group structure from a text file.

    Parameters
    ----------
    file : str or path
        The name of a UTF-8 file, with one line ``id weight [variables] -> children`` per node.
        `groupStructOfString` describes this format.

    Returns
    -------
    gstruct : list of tuple
        One tuple ``(id, weight, variables, children)`` per node, in the order of the lines.

    Raises
    ------
    ValueError
        If a line cannot be read, or repeats an id. The message gives the number of the line.

    Examples
    --------
    >>> import pathlib, spdict
    >>> _ = pathlib.Path("groups.txt").write_text("0 2.0 [0 1]")
    >>> spdict.readGroupStruct("groups.txt")
    [(0, 2.0, [0, 1], [])]
    """
    # A comment may be in any encoding. Elsewhere, a replaced character is an error on its line.
    return _parsed(Path(file).read_text("utf-8-sig", "replace"), f"{file} (read as UTF-8), ")
