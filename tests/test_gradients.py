"""Every gradient, against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import dense, gaussian, lasso_objective

import spdict
from spdict._coding.coders import Lasso
from spdict._learning.task.examples import Targets
from spdict._learning.task.predictor import Predictor, ProjectedGradient
from spdict._learning.task.state import Parameters
from spdict._proximal.losses import LOSSES


def assert_is_gradient(gradient, function, point):
    for seed in range(3):
        direction = 1e-7 * np.random.default_rng(seed).standard_normal(point.shape)
        change = (function(point + direction) - function(point - direction)) / 2
        assert_allclose(np.sum(gradient * direction), change, rtol=1e-5, atol=1e-13)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("options", [{}, {"lambda2": 0.3}, {"pos": True}])
def test_lasso_grad(options, rng):
    X, D, G = (
        gaussian(9, 40),
        gaussian(9, 15, seed=1) * np.logspace(-1, 1, 15),
        rng.standard_normal((15, 40)),
    )

    def total(X, D):
        return np.sum(G * dense(spdict.lasso(X, D, lambda1=0.05, **options)))

    A, ridge = spdict.lasso(X, D, lambda1=0.05, **options), options.get("lambda2", 0)
    grad_X, grad_D = spdict.lasso_grad(X, D, A, G, lambda2=ridge)
    assert_is_gradient(grad_X, lambda X: total(X, D), X)
    assert_is_gradient(grad_D, lambda D: total(X, D), D)
    single = spdict.lasso_grad(*(np.float32(M) for M in (X, D, dense(A), G)), lambda2=ridge)
    assert single[1].dtype == np.float32
    assert_allclose(single[1], grad_D, atol=1e-3 * abs(grad_D).max())


def targets_for(loss, rng):
    if loss == "multi-logistic":
        return np.eye(3)[:, rng.integers(3, size=30)]
    return rng.standard_normal((3, 30)) if loss == "square" else rng.choice([-1.0, 1.0], (1, 30))


@pytest.mark.parametrize("loss", LOSSES)
def test_losses(loss, rng):
    Y = targets_for(loss, rng)
    P = 2 * rng.standard_normal(Y.shape)
    assert_is_gradient(LOSSES[loss].gradient(Y, P), lambda P: LOSSES[loss].value(Y, P).sum(), P)
    assert np.isfinite(LOSSES[loss].gradient(Y, 1e4 * P)).all()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("bilinear", [False, True])
@pytest.mark.parametrize("mu", [0, 0.4])
@pytest.mark.parametrize(
    ("has_map", "pos", "lambda2", "constant"),
    [
        (False, False, 0, None),
        (True, True, 0.1, None),
        (True, False, 0, None),
        (True, True, 0.01, 0.7),
    ],
)
def test_a_step_follows_the_gradient(loss, bilinear, mu, has_map, pos, lambda2, constant, rng):
    X, others, Y = gaussian(8, 30), gaussian(8, 20, seed=1), targets_for(loss, rng)
    rows, nu, nu2 = 5 if has_map else 8, 0.02, 0.03
    weights, offsets = rng.uniform(0, 2, (1, 30)), rng.standard_normal(Y.shape)
    start = {
        "D": gaussian(rows + bool(constant), 12, seed=2)
        * np.linspace(0.2, 0.9, 12),  # inside the unit ball
        "W": rng.standard_normal((len(Y) * (8 if bilinear else 1), 12)),
        "intercept": rng.standard_normal(len(Y)),
    } | ({"Z": rng.standard_normal((5, 8)) / 2} if has_map else {})
    start = {name: np.asfortranarray(value) for name, value in start.items()}

    def lifted(signals):
        return spdict.normalize(np.insert(signals, rows, constant, 0)) if constant else signals

    def objective(D, W, intercept, Z=np.eye(8)):  # noqa: B008
        def code(signals):
            return dense(spdict.lasso(signals, D, lambda1=0.05, lambda2=lambda2, pos=pos))

        P = (
            np.einsum("mn,cmp,pn->cn", X, W.reshape(-1, 8, 12), code(lifted(Z @ X)))
            if bilinear
            else W @ code(lifted(Z @ X))
        )
        mapped = lifted(start.get("Z", Z) @ others)  # the unlabelled cost does not move Z
        return (
            (1 - mu) * np.mean(weights * LOSSES[loss].value(Y, P + intercept[:, None] + offsets))
            + mu * lasso_objective(mapped, D, code(mapped), 0.05, lambda2).mean()
            + nu / 2 * np.sum(W**2)
            + has_map * nu2 / 2 * np.sum(Z**2)
        )

    predictor = Predictor(Lasso(0.05, lambda2, positive=pos), bilinear, 1, constant)
    optimiser = ProjectedGradient(predictor, LOSSES[loss], nu, nu2, False)
    moved, _ = optimiser.step(
        Parameters(**start), X, Targets(Y, weights, offsets), others, mu, dict.fromkeys(start, 1e-5)
    )
    for name, point in start.items():
        gradient = (point - getattr(moved, name)) / 1e-5
        assert_is_gradient(
            gradient, lambda value, name=name: objective(**start | {name: value}), point
        )
