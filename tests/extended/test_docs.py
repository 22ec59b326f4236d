"""The examples in the manual and in the docstrings run."""

import doctest
import importlib.util
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate
from scipy import sparse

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
    results = [value for value in names.values() if isinstance(value, np.ndarray)]
    results += [value.data for value in names.values() if sparse.issparse(value)]
    for array in results:
        assert array.size, "an example gave an empty result"
        assert array.dtype.kind != "f" or np.isfinite(array).all()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_the_manual_names_only_what_exists(page):
    text = page.read_text("utf-8")
    for name in re.findall(r"`spdict\.(\w+)", text):
        assert hasattr(spdict, name) or importlib.util.find_spec(f"spdict.{name}"), name
    for target in re.findall(r"\]\(([\w./-]+)[#)]", text):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring(name):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert failed == 0 < attempted


def documented_names():
    """The public objects, the MATLAB forms, and the public methods that spdict defines."""
    matlab = importlib.import_module("spdict.matlab")
    yield from (f"spdict.matlab.{name}" for name in matlab.__all__)
    for name, value in PUBLIC.items():
        yield name
        for method, function in inspect.getmembers(value, inspect.isroutine):
            is_ours = getattr(function, "__module__", None) or ""
            if not method.startswith("_") and is_ours.startswith("spdict"):
                yield f"{name}.{method}"


@pytest.mark.parametrize("name", list(documented_names()))
def test_numpydoc_accepts_the_docstring(name):
    # These ask for an extended summary, a See Also section, a line break after the opening quotes,
    # a summary of one line, a single result without a name (scikit-learn names it too), and an
    # example, which test_docstring requires of each public object.
    optional = {"ES01", "SA01", "GL01", "SS06", "RT02", "EX01"}
    if name == "spdict.Loss":
        optional.add("PR01")  # a Protocol has the signature (*args, **kwargs)
    assert [error for error in validate(name)["errors"] if error[0] not in optional] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_each_default_is_documented(name):
    documented = {
        parameter.name: parameter.type
        for parameter in NumpyDocString(inspect.getdoc(PUBLIC[name]))["Parameters"]
    }
    for parameter in inspect.signature(PUBLIC[name]).parameters.values():
        # None and "" also mark a required argument that SPAMS's order puts after an optional one.
        if parameter.default not in (parameter.empty, None, ""):
            assert "default" in documented[parameter.name], parameter.name


def test_mypy_infers_the_types_in_a_script_of_a_user():
    command = [sys.executable, "-P", "-m", "mypy", *sorted(ROOT.glob("tests/typing/*.py"))]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


def test_sphinx_builds_a_page_for_each_name_without_warnings(tmp_path):
    command = [sys.executable, "-P", "-m", "sphinx", "-q", "-W", ROOT / "docs", tmp_path]
    subprocess.run(command, check=True)
    assert set(PUBLIC) <= {page.stem for page in tmp_path.glob("generated/*.html")}
