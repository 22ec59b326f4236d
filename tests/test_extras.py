"""The optional parts stay optional."""

import pytest
from processes import run_python

OPTIONAL = ["cupy", "dask", "distributed", "matplotlib", "numba", "sklearn", "torch"]


def test_importing_spdict_loads_none_of_them():
    assert not set(OPTIONAL) & set(run_python("import sys, spdict; print(*sys.modules)").split())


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
