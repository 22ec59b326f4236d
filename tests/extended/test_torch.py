"""spdict.torch."""

import copy
import gc
import io
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import gaussian

import spdict

torch = pytest.importorskip("torch")
from torch.nn.utils import parametrize, prune  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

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
    assert torch.autograd.gradcheck(
        lambda *arguments: lasso(*arguments, *options), inputs, check_batched_grad=True
    )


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
        lasso(X, X, torch.zeros((), requires_grad=True)).sum().backward()
    with pytest.raises(ValueError, match="lambda1"):
        lasso(X * torch.nan, X, -1.0)
    with pytest.raises(ValueError, match="lambda1 must be finite"):
        lasso(X, X, torch.nan)
    with pytest.raises(ValueError, match="meta device"):
        lasso(X, X, torch.empty((), device="meta"))
    with pytest.raises(ValueError, match="atoms are columns"):
        lasso(X.T, X, 0.1)
    with pytest.raises(ValueError, match="must end in 2 features"):
        Lasso(2, 4, 0.1)(X)


@pytest.fixture
def layer(device):
    penalty = torch.nn.Parameter(torch.tensor(0.2))
    return Lasso(6, 9, penalty, 0.01).to(device, torch.float64)


@pytest.fixture
def x(device):
    return torch.tensor(gaussian(5, 6), device=device, requires_grad=True)


def results(function, x, layer):
    """The codes, and the gradients in the input and in each parameter."""
    codes = function(x)
    return codes, *torch.autograd.grad(codes.sin().sum(), [x, *layer.parameters()])


def test_lbfgs_and_flat_parameters(layer, x):
    vector = torch.nn.utils.parameters_to_vector(layer.parameters())
    assert_close(vector[1:].view(6, 9), layer.weight)
    assert all(part.is_contiguous() for part in results(layer, x, layer))
    optimiser = torch.optim.LBFGS([layer.weight], max_iter=20, line_search_fn="strong_wolfe")

    def closure():
        optimiser.zero_grad()
        loss = (layer(x) @ layer.D.T - x).square().sum()
        loss.backward()
        return loss

    first = optimiser.step(closure)
    assert closure() < 0.6 * first


@pytest.mark.parametrize("kind", [torch.float64, torch.float16])
def test_pruned_atoms_are_unused(layer, x, kind):
    prune.ln_structured(layer.to(kind), "weight", amount=3, n=2, dim=1)
    codes, *gradients = results(layer, x.to(kind), layer)
    assert codes.any()
    assert not codes[:, layer.weight_mask[0] == 0].any()
    assert all(gradient.isfinite().all() for gradient in gradients)
    prune.l1_unstructured(layer, "weight", amount=5)
    assert prune.remove(layer, "weight").weight.count_nonzero() == 6 * 6 - 5


def test_parametrizations(layer, x):
    expected = lasso(x.T, torch.nn.functional.normalize(layer.weight.exp(), dim=0), 0.2, 0.01).T

    class Exp(torch.nn.Module):
        def forward(self, value):
            return value.exp()

    layer.lambda1.data.fill_(np.log(0.2))
    for name in ("weight", "lambda1"):
        parametrize.register_parametrization(layer, name, Exp())
    codes, *gradients = results(layer, x, layer)
    assert_close(codes, expected)
    assert all(gradient.any() for gradient in gradients)


def test_copies(layer, x):
    safetensors = pytest.importorskip("safetensors.torch")
    loaded = Lasso(6, 9, torch.nn.Parameter(torch.tensor(1.0)), 0.01).to(x)
    loaded.load_state_dict(safetensors.load(safetensors.save(layer.state_dict())))
    for other in (loaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(results(other, x, other), results(layer, x, layer))


def test_tensor_lambda1_is_a_buffer():
    layer = Lasso(2, 3, torch.tensor(0.25)).double()
    assert_close(layer.state_dict()["lambda1"], torch.tensor(0.25).double())
    without = layer.state_dict()
    del without["lambda1"]
    with pytest.raises(RuntimeError, match="Missing key"):
        layer.load_state_dict(without)
    layer.lambda1 = 0.5
    assert list(layer.state_dict()) == ["weight"]
    layer.lambda1 = torch.tensor(0.5)
    assert list(layer.state_dict()) == ["weight", "lambda1"]


@pytest.mark.parametrize("assign", [False, True])
def test_files_of_version_0_1_0(assign):
    saved = torch.load(Path(__file__).parents[1] / "data/torch_layers_0.1.0.pt", weights_only=False)
    network = torch.nn.Sequential(
        Lasso(4, 6, torch.tensor(0.125), device="meta" if assign else "cpu"),
        Lasso(6, 5, torch.nn.Parameter(torch.tensor(1.0))),
        Lasso(5, 3, 0.01),
    )
    network.load_state_dict(saved["state_dict"], strict=True, assign=assign)
    for loaded in (network, saved["network"]):
        assert_close(loaded(saved["x"]), saved["codes"])
        assert all(parameter.is_contiguous() for parameter in loaded.parameters())
        assert loaded.state_dict()["0.lambda1"] == 0.125
        loaded[0].reset_parameters()


@pytest.mark.parametrize("D", [None, gaussian(6, 9)])
def test_meta_device(D):
    penalty = torch.tensor(0.25)
    with torch.device("meta"):
        layer = Lasso(6, 9, penalty, D=D, dtype=torch.float64)
        x = torch.empty(4, 6, requires_grad=True)
        assert [part.shape for part in results(layer, x, layer)] == [(4, 9), (4, 6), (6, 9)]
        without_value = Lasso(6, 9, torch.tensor(0.25))
    torch.manual_seed(0)
    layer.to_empty(device="cpu").reset_parameters()
    torch.manual_seed(0)
    assert_close(layer.state_dict(), Lasso(6, 9, penalty, D=D, dtype=torch.float64).state_dict())
    with pytest.raises(ValueError, match="meta device"):
        without_value.to_empty(device="cpu").reset_parameters()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_bad_signal_or_gradient_spoils_only_its_own_results(layer, x, bad):
    codes, grad_x, *_ = results(layer, x, layer)
    spoiled = torch.zeros_like(x[:, :1])
    spoiled[2] = bad
    codes, grad_x = (part.where(spoiled == 0, torch.nan) for part in (codes, grad_x))
    found = results(layer, x + spoiled, layer)
    assert_close(found[:2], (codes, grad_x), equal_nan=True)
    clean = layer(x)
    backward = torch.autograd.grad(clean, [x, *layer.parameters()], clean.cos() + spoiled)
    assert_close(backward[0], grad_x, equal_nan=True)
    assert all(gradient.isnan().all() for gradient in (*found[2:], *backward[1:]))


@pytest.mark.parametrize("name", ["weight", "lambda1"])
def test_a_bad_parameter_spoils_everything(layer, x, name):
    getattr(layer, name).data.view(-1)[0] = torch.nan
    assert all(part.isnan().all() for part in results(layer, x, layer))


def test_zero_coefficients_pass_no_gradient(layer, x):
    codes, inputs = layer(x), [x, *layer.parameters()]
    expected = torch.autograd.grad(codes, inputs, codes, retain_graph=True)
    assert_close(torch.autograd.grad(codes, inputs, codes.where(codes != 0, torch.inf)), expected)


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
def test_mixed_precision_recovers_from_overflow(device, kind):
    network = torch.nn.Sequential(torch.nn.Linear(4, 6), Lasso(6, 9, 0.1), torch.nn.Linear(9, 1))
    optimiser = torch.optim.SGD(network.to(device).parameters(), 0.01)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**127, backoff_factor=2.0**-15)
    x, first, moved = torch.randn(8, 4, device=device), network[1].weight.detach().clone(), []
    for _ in range(10):
        optimiser.zero_grad()
        with torch.autocast(device, kind):
            loss = (network(x).float() - 100).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        moved.append(not torch.equal(network[1].weight, first))
    assert (moved[0], moved[-1]) == (False, True)
    assert network[1].weight.isfinite().all()


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile(layer, x, dynamic):
    def function(x):
        return lasso(layer(x).relu_().T, layer.D.T, 0.05, 0.1)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for batch in (x, x[:3]) if dynamic else (x,):
        batch = batch.detach().requires_grad_()
        assert_close(results(compiled, batch, layer), results(function, batch, layer))


def test_export(layer, x):
    file = io.BytesIO()
    program = torch.export.export(layer, (x,), dynamic_shapes=({0: torch.export.Dim("n")},))
    torch.export.save(program, file)
    loaded = torch.export.load(file).module()
    same_order = torch.nn.ParameterList([loaded.lambda1, loaded.weight])
    assert_close(results(loaded, x[:3], same_order), results(layer, x[:3], layer))


def test_opcheck(layer, x):
    X, D = (tensor.detach().requires_grad_() for tensor in (x.T, layer.D))
    torch.library.opcheck(torch.ops.spdict.lasso, (X, D, layer.lambda1, 0.01, False, False))
    X, D, penalty, A = (t.detach() for t in (X, D, layer.lambda1, layer(x).T))
    torch.library.opcheck(torch.ops.spdict.lasso_grad, (X, D, penalty, A, None, None, A, 0.01))


@pytest.mark.parametrize("compiled", [False, True])
def test_per_sample_gradients(layer, x, compiled):
    def loss(parameters, x):
        return torch.func.functional_call(layer, parameters, x).sin().sum()

    function = torch.func.vmap(torch.func.grad(loss), (None, 0))
    if compiled:
        function = torch.compile(function, backend="aot_eager", fullgraph=True)
    found = function({name: value.detach() for name, value in layer.named_parameters()}, x.detach())
    for i, signal in enumerate(x):
        assert_close([part[i] for part in found.values()], results(layer, signal, layer)[2:])


def test_jacobians(layer, x):
    inputs = x.T, layer.D, layer.lambda1
    expected = torch.autograd.functional.jacobian(lasso, inputs)
    assert_close(torch.func.jacrev(lasso, (0, 1, 2))(*inputs), expected)
    codes, pull_back = torch.func.vjp(layer, x)
    assert_close(pull_back(codes.cos())[0], results(layer, x, layer)[1])
    each = torch.func.vmap(torch.func.jacrev(layer))(x)
    assert_close(each[2], torch.autograd.functional.jacobian(layer, x[2]))


@pytest.mark.parametrize("dims", [(2, None, None), (None, 0, None), (None, None, 0), (0, 1, 1)])
def test_vmap(dims, device):
    batches = [
        torch.rand(3, *shape, dtype=torch.float64, device=device, requires_grad=True)
        for shape in ((5, 4), (5, 7), (4,))
    ]
    pairs = list(zip(batches, dims, strict=True))
    found = torch.func.vmap(lasso, dims)(
        *(b[0] if d is None else b.movedim(0, d) for b, d in pairs)
    )
    expected = torch.stack([lasso(*(b[0 if d is None else i] for b, d in pairs)) for i in range(3)])
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(A.square().sum(), batches) for A in (found, expected)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(layer, x, reentrant):
    checkpoint(layer, x, use_reentrant=reentrant).sin().sum().backward()
    assert_close((x.grad, layer.lambda1.grad, layer.weight.grad), results(layer, x, layer)[1:])


def test_other_devices_compute_through_the_cpu():
    pytest.importorskip("torch._lazy.ts_backend").init()  # a device that needs no hardware
    inputs = [torch.tensor(value, requires_grad=True) for value in (gaussian(5, 4), gaussian(5, 7))]
    codes, expected = lasso(*(value.to("lazy") for value in inputs), 0.1), lasso(*inputs, 0.1)
    assert codes.device.type == "lazy"
    assert_close(codes.cpu(), expected)
    assert_close(*(torch.autograd.grad(A.sin().sum(), inputs) for A in (codes, expected)))


def test_inference_mode(layer, x):
    expected = layer(x)
    with torch.inference_mode():
        assert_close(layer(x.clone()), expected)


def test_empty_batch(layer, x):
    codes, _, *gradients = results(layer, x[:0], layer)
    assert codes.shape == (0, 9)
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("which", range(3))
def test_second_derivatives_raise(layer, x, which):
    inputs = [tensor.detach() for tensor in (x.T, layer.D, layer.lambda1)]
    variable = inputs[which].requires_grad_()
    (gradient,) = torch.autograd.grad(lasso(*inputs).sum(), variable, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        (gradient.sum() + variable.sum()).backward()
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        torch.func.jacrev(torch.func.jacrev(lasso, which), which)(*inputs)


@pytest.fixture
def dictionaries(monkeypatch):
    """The dictionaries that reach `spdict.lasso`."""
    seen, solve = [], spdict.lasso
    monkeypatch.setattr(spdict, "lasso", lambda X, D, **rest: seen.append(D) or solve(X, D, **rest))
    return seen


@pytest.mark.parametrize("compiled", [False, True])
def test_inference_reuses_the_dictionary_but_never_a_stale_one(compiled, dictionaries):
    layer, other = (Lasso(6, 9, 0.1, D=gaussian(6, 9, seed)).double().eval() for seed in (0, 1))
    x, optimiser = torch.tensor(gaussian(2, 6)), torch.optim.SGD(layer.parameters(), 0.1)
    run = torch.compile(layer, backend="aot_eager", fullgraph=True) if compiled else layer
    for change in (
        lambda: (run(x).sum().backward(), optimiser.step()),
        lambda: layer.weight.detach().neg_(),
        lambda: layer.weight.data[0].neg_(),
        lambda: layer.weight.detach().numpy()[1].fill(0.5),
        lambda: layer.load_state_dict(other.state_dict()),
    ):
        before, _, _ = run(x), other(x), run(x)
        assert dictionaries[-1] is dictionaries[-3]
        assert isinstance(dictionaries[-1], spdict.Dictionary)
        change()
        assert not torch.allclose(run(x), before)
        assert_close(run(x), lasso(x.T, layer.D, 0.1).T)
    assert_close(torch.func.functional_call(layer, {"weight": -layer.weight}, x), -layer(x))
    assert_close(torch.func.vmap(layer)(x), layer(x))
    layer.weight.data[0, 0] = torch.nan
    assert run(x).isnan().all()


def test_the_prepared_dictionary_is_not_saved_and_ends_with_its_layer(dictionaries):
    layer = Lasso(6, 90, 0.1).eval()
    size = len(pickle.dumps(layer))
    layer(torch.ones(6))
    assert len(pickle.dumps(layer)) == size
    kept = weakref.ref(dictionaries.pop())
    del layer
    gc.collect()
    assert kept() is None


def test_export_for_inference(layer, x):
    file = io.BytesIO()
    torch.export.save(torch.export.export(layer.eval(), (x,)), file)
    loaded = torch.export.load(file).module()
    assert_close(loaded(x), layer(x))
    loaded.weight.data.neg_()
    assert_close(loaded(x), -layer(x))


def test_a_dictionary_in_place_of_a_tensor(dictionaries):
    atoms, X = gaussian(6, 9), torch.tensor(gaussian(6, 2, seed=1), requires_grad=True)
    D = spdict.Dictionary(atoms)
    with torch.inference_mode():
        lasso(X, D, 0.1)
    found, expected = lasso(X, D, 0.1), lasso(X, torch.tensor(atoms), 0.1)
    assert dictionaries[0] is dictionaries[1]
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(A.sin().sum(), X) for A in (found, expected)))
    compiled = torch.compile(lasso, backend="aot_eager")
    assert_close(compiled(X, D, 0.1), expected)
    assert_close(compiled(X, spdict.Dictionary(-atoms), 0.1), -expected)
    assert_array_equal(Lasso(6, 9, 0.1, D=D, dtype=torch.float64).weight.detach(), atoms)
