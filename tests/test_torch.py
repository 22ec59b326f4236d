"""spdict.torch."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import gaussian

import spdict

torch = pytest.importorskip("torch")
from spdict.torch import Lasso, lasso  # noqa: E402


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    torch.manual_seed(0)
    return request.param


@pytest.mark.parametrize("options", [(0.0, False), (0.2, False), (0.0, True)])
@pytest.mark.parametrize("lambda1", [0.1, [0.1, 0.2, 0.05, 0.3]])
def test_gradcheck(options, lambda1, device):
    inputs = [
        torch.tensor(value, dtype=torch.float64, device=device, requires_grad=True)
        for value in (gaussian(5, 4), gaussian(5, 7, seed=1), lambda1)
    ]
    assert torch.autograd.gradcheck(lambda *arguments: lasso(*arguments, *options), inputs)


def test_codes_are_those_of_the_flat_function(dtype):
    X, D = gaussian(5, 40).astype(dtype), gaussian(5, 7, seed=1).astype(dtype)
    codes = lasso(torch.from_numpy(X), torch.from_numpy(D), 0.1)
    assert_array_equal(codes.numpy(), spdict.lasso(X, D, lambda1=0.1, dense=True), strict=True)


@pytest.mark.parametrize("shape", [(6,), (0, 6), (2, 3, 6)])
@pytest.mark.parametrize("name", ["float64", "float32", "bfloat16"])
def test_layer_keeps_shapes_and_types(shape, name, device):
    kind = {"dtype": getattr(torch, name), "device": device}
    layer = Lasso(6, 9, 0.1, D=gaussian(6, 9), **kind)
    codes = layer(torch.randn(shape, **kind))
    assert (codes.shape, codes.dtype, codes.device.type) == ((*shape[:-1], 9), *kind.values())
    codes.sum().backward()
    assert layer.weight.grad.isfinite().all()


def test_stacked_layers_learn(device):
    X = torch.randn(256, 4, device=device)
    y = (X[:, :1] * X[:, 1:2]).abs()
    penalty = torch.nn.Parameter(torch.tensor(0.3))
    network = torch.nn.Sequential(
        Lasso(4, 16, penalty, 0.01, pos=True),
        torch.nn.ReLU(inplace=True),
        Lasso(16, 16, 0.05, 0.01),
        torch.nn.Linear(16, 1),
    ).to(device)
    before = [parameter.detach().clone() for parameter in network.parameters()]
    optimiser = torch.optim.Adam([{"params": network.parameters()}], 0.01)
    for _ in range(100):
        optimiser.zero_grad()
        loss = (network(X) - y).square().mean()
        loss.backward()
        optimiser.step()
        penalty.data.clamp_(min=0.01)
    assert loss < 0.4 * y.var()
    assert not any(map(torch.equal, before, network.parameters()))


def test_bad_input():
    X = torch.ones(2, 3)
    with pytest.raises(TypeError, match="D must be a tensor"):
        lasso(X, np.eye(2), 0.1)
    with pytest.raises(ValueError, match="above 0"):
        lasso(X, X, torch.zeros((), requires_grad=True))
    with pytest.raises(ValueError, match="must end in 2 features"):
        Lasso(2, 4, 0.1)(X)
