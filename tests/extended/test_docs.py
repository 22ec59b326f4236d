"""The examples in the manual and in the docstrings run."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import spdict

ROOT = Path(__file__).parents[2]
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}
MODULES = ["spdict", "spdict.estimators", "spdict.torch", "spdict.distributed"]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
    if callable(getattr(module, name))
}


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_manual(page, monkeypatch):
    monkeypatch.setitem(sys.modules, "spams", None)  # the porting guide replaces it
    names = {}
    exec("\n".join(PAGES[page]), names)
    assert names["spdict"] is spdict


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring(name):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert failed == 0 < attempted


def test_sphinx_builds_a_page_for_each_name_without_warnings(tmp_path):
    command = [sys.executable, "-P", "-m", "sphinx", "-q", "-W", ROOT / "docs", tmp_path]
    subprocess.run(command, check=True)
    assert set(PUBLIC) <= {page.stem for page in tmp_path.glob("generated/*.html")}
