"""What importing spdict does. The optional parts stay optional."""

import re
import shutil
from pathlib import Path

import pytest
from processes import run_python

import spdict

CHECKOUT = Path(__file__).parent.parent

OPTIONAL = [
    "cupy",
    "dask",
    "distributed",
    "matplotlib",
    "numba",
    "pandas",
    "sklearn",
    "torch",
    "xarray",
]


def test_importing_spdict_loads_none_of_them():
    loaded = set(run_python("import sys, spdict; print(*sys.modules)").split())
    assert not set(OPTIONAL) & loaded
    assert not {"scipy.fft", "scipy.ndimage", "scipy.optimize"} & loaded  # they are slow to import


@pytest.mark.parametrize(
    ("statement", "extra"),
    [
        ("import spdict.estimators", "sklearn"),
        ("import spdict.torch", "torch"),
        ("import spdict.distributed", "dask"),
        ("spdict.omp([1], [1], 1, device='cuda')", "cuda13"),
    ],
)
def test_a_missing_one_says_what_to_install(statement, extra):
    script = f"""
        import sys, spdict
        sys.modules.update(dict.fromkeys({OPTIONAL}))
        try:
            {statement}
        except ImportError as error:
            print(error)
    """
    assert f'pip install ".[{extra}]"' in run_python(script)


def test_the_version_is_that_of_the_build():
    declared = re.search(r"\bversion: '(.+)'", (CHECKOUT / "meson.build").read_text())[1]
    assert spdict.__version__ == declared
    assert not hasattr(spdict, "version")


def test_an_unbuilt_checkout_says_what_is_wrong(tmp_path):
    binaries = shutil.ignore_patterns("*.so", "*.pyd", "__pycache__")
    shutil.copytree(CHECKOUT / "spdict", tmp_path / "spdict", ignore=binaries)
    script = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        # An editable installation has a finder of its own, which would be asked first.
        sys.meta_path[:] = [f for f in sys.meta_path if "Mesonpy" not in type(f).__name__]
        try:
            import spdict
        except ImportError as error:
            print(error)
    """
    message = run_python(script)
    assert str(tmp_path / "spdict") in message
    assert "source directory" in message
