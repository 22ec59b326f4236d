"""The examples in the manual and in the docstrings run."""

import doctest
import re
import sys
from pathlib import Path

import pytest

import spdict

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}
FUNCTIONS = [name for name, f in vars(spdict).items() if callable(f) and ">>>" in f.__doc__]


@pytest.mark.parametrize("page", PAGES)
def test_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "spams", None)  # the porting guide replaces it
    names = {}
    exec("\n".join(PAGES[page]), names)
    assert names["spdict"] is spdict


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring(name):
    (example,) = doctest.DocTestFinder(recurse=False).find(getattr(spdict, name), globs={})
    assert doctest.DocTestRunner().run(example).failed == 0
