import numpy as np
import pytest

from spdict import _kernels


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
