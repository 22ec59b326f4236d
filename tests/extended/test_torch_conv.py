"""The convolutional lasso of spdict.torch."""

import pickle

import numpy as np
import pytest

import spdict

torch = pytest.importorskip("torch")
from torch.testing import assert_close  # noqa: E402

from spdict.torch import ConvLasso1d, ConvLasso2d, conv_lasso  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(
    ("shape", "sides", "lambda1", "lambda2", "pos", "boundary"),
    [
        ((9,), (3,), 1.0, 0.0, False, "inside"),
        ((7,), (4,), [1.0, 2.0, 0.5], 0.1, True, "circular"),
        ((4, 3), (2, 3), [1.0, 2.0, 0.5], 0.2, False, "free"),
    ],
)
def test_gradcheck(shape, sides, lambda1, lambda2, pos, boundary):
    thresholds = torch.tensor(lambda1, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda *inputs: conv_lasso(*inputs, lambda2, pos, boundary=boundary),
        (doubles(2, 2, *shape), doubles(3, 2, *sides), thresholds),
    )


def test_gradcheck_through_stacked_layers():
    network = torch.nn.Sequential(
        ConvLasso2d(2, 3, (2, 3), torch.nn.Parameter(torch.full((3,), 0.2)), 0.1),
        torch.nn.ReLU(inplace=True),
        ConvLasso2d(3, 2, 2, 0.05, 0.1, pos=True),
    ).double()
    names, parameters = zip(*network.named_parameters(), strict=True)

    def apply(x, *values):
        return torch.func.functional_call(network, dict(zip(names, values, strict=True)), x)

    x = doubles(1, 2, 4, 5)
    assert network(x).count_nonzero() > 1
    assert torch.autograd.gradcheck(apply, (x, *parameters))


def test_the_layouts_are_those_of_pytorch_and_of_spdict():
    x, D = doubles(2, 3, 7, 6), np.random.default_rng(0).standard_normal((3, 2, 3, 4))
    layer = ConvLasso2d(3, 4, (3, 2), 0.5, D=D, dtype=torch.float64)
    D /= np.linalg.norm(D.reshape(-1, 4), axis=0)
    assert_close(layer.D, torch.tensor(D))
    codes = layer(x)
    expected = spdict.conv_lasso(x.detach().permute(2, 3, 1, 0), D, 0.5, tol=1e-12, dense=True)
    assert_close(codes, torch.tensor(expected).permute(3, 2, 0, 1))
    residuals = x - torch.nn.functional.conv_transpose2d(codes, layer.atoms)
    correlations = torch.nn.functional.conv2d(residuals, layer.atoms)
    assert_close(correlations[codes != 0], 0.5 * codes.sign()[codes != 0])
    assert_close(layer(x[1]), codes[1])
    assert_close(pickle.loads(pickle.dumps(layer))(x), codes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("count", [0, 2])
def test_types_and_empty_batches(dtype, count):
    layer = ConvLasso1d(2, 3, 4, 0.3, 0.1, dtype=dtype)
    codes = layer(torch.randn(count, 2, 10, dtype=dtype))
    codes.sum().backward()
    assert (codes.shape, codes.dtype) == ((count, 3, 7), dtype)
    assert bool(layer.weight.grad.any()) == bool(count)


def test_nan_stays_in_its_signal():
    x, weight = doubles(2, 1, 9), doubles(2, 1, 3)
    x.data[0, 0, 4] = torch.nan
    codes = conv_lasso(x, weight, 0.5)
    codes.sum().backward()
    assert all(tensor.isnan().all() for tensor in (codes[0], x.grad[0], weight.grad))
    assert_close(codes[1], conv_lasso(x[1], weight, 0.5))
    assert x.grad[1].isfinite().all()


def test_transforms_and_compilation():
    x, weight = doubles(3, 2, 9), doubles(2, 2, 3)

    def loss(weight, x):
        return conv_lasso(x, weight, 0.5, 0.1, boundary="free").square().sum()

    (expected,) = torch.autograd.grad(loss(weight, x), weight)
    assert_close(torch.func.vmap(torch.func.grad(loss), (None, 0))(weight, x).sum(0), expected)
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    assert_close(torch.autograd.grad(compiled(weight, x), weight)[0], expected)
    assert conv_lasso(x.to("meta"), weight.to("meta"), 0.5).shape == (3, 2, 7)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(loss(weight, x), weight, create_graph=True)[0].sum().backward()


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 3, 9), {}, "must have shape"),
        ((2, 2, 2), {}, "do not fit"),
        ((2, 2, 9), {"lambda1": torch.ones(3)}, "one value per atom"),
        ((2, 2, 9), {"lambda1": -1.0}, "lambda1"),
        ((2, 2, 9), {"boundary": "same"}, "boundary"),
    ],
)
def test_bad_arguments(shape, options, message):
    with pytest.raises(ValueError, match=message):
        conv_lasso(doubles(*shape), doubles(4, 2, 3), **{"lambda1": 0.5} | options)
