import numpy as np
import pytest

from spdict import _kernels


def pytest_addoption(parser):
    parser.addoption(
        "--extended", action="store_true", help="also run the tests that need heavy packages"
    )


def pytest_ignore_collect(collection_path, config):
    """The files in tests/extended import heavy packages at their top."""
    return (collection_path.name == "extended" and not config.getoption("extended")) or None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("extended"):
        items[:] = [item for item in items if not item.get_closest_marker("extended")]


@pytest.fixture(params=[np.float64, np.float32], ids=["float64", "float32"])
def dtype(request):
    return request.param


@pytest.fixture(params=_kernels.runtime.instruction_sets())
def each_variant(request, monkeypatch):
    monkeypatch.setattr(_kernels, "instruction_set", request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def spams():
    return pytest.importorskip("spams")
