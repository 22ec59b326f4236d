"""Task-driven learning of the factors of a Kronecker dictionary."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import dense, gaussian, lasso_objective
from test_gradients import assert_is_gradient

import spdict
from spdict._coding.coders import Lasso
from spdict._learning.task.examples import Targets
from spdict._learning.task.factors import Factorisation, block_diagonal
from spdict._learning.task.predictor import Predictor
from spdict._learning.task.state import Parameters
from spdict._learning.task.targets import checked_loss


@pytest.mark.parametrize("mu", [0, 0.3])
def test_a_step_follows_the_gradient_in_each_factor(rng, mu):
    factors = [0.8 * gaussian(m, p, seed=m) for m, p in ((2, 3), (3, 4), (4, 5))]
    X, others, Y = gaussian(24, 20), gaussian(24, 10, seed=1), rng.standard_normal((2, 20))
    W, loss = np.asfortranarray(rng.standard_normal((2, 60))), checked_loss("square")[1]

    def objective(axis, value):
        D = spdict.Kronecker(*factors[:axis], value, *factors[axis + 1 :]).atoms
        A, B = (dense(spdict.lasso(part, D, lambda1=0.05, lambda2=0.01)) for part in (X, others))
        unsupervised = lasso_objective(others, D, B, 0.05, 0.01).mean()
        return (1 - mu) * loss.value(Y, W @ A).mean() + mu * unsupervised

    form = Factorisation([factor.shape for factor in factors])
    optimiser = Predictor(Lasso(0.05, 0.01), False, 1, None, form).optimiser(loss, 0, 0, False)
    start = Parameters(block_diagonal(factors), W, np.zeros(2))
    moved, _ = optimiser.step(start, X, Targets(Y), others, mu, {"D": 1e-5})
    for axis, gradient in enumerate(form.factors((start.D - moved.D) / 1e-5)):
        assert_is_gradient(gradient, lambda value, i=axis: objective(i, value), factors[axis])


def test_trained_factors_beat_the_first_ones_and_are_saved(rng, tmp_path):
    X = 50 * rng.standard_normal((20, 600))
    y = np.kron(rng.standard_normal(4), rng.standard_normal(5)) @ X
    D = spdict.Kronecker(gaussian(4, 2), gaussian(5, 2, seed=1))
    first, model = (
        spdict.train_task_driven(X[:, :400], y[:400], D=D, loss="square", iter=n, batchsize=50)
        for n in (0, 300)
    )
    before, after = (np.mean((each.predict(X) - y)[400:] ** 2) for each in (first, model))
    assert after < before / 2
    assert [factor.shape for factor in model.D.factors] == [(4, 2), (5, 2)]
    codes = spdict.lasso(X, model.D, lambda1=model.lambda1)
    np.testing.assert_allclose(dense(model.transform(X)), dense(codes), atol=1e-9)
    model.save(tmp_path / "model")
    for copy in (
        spdict.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
        spdict.TaskDrivenModel.from_dict(model.to_dict()),
        spdict.train_task_driven(X, y, model=model, loss="square", iter=0),
    ):
        assert_array_equal(copy.predict(X), model.predict(X))


def test_each_class_gets_its_own_factors(rng):
    X, D = rng.standard_normal((6, 90)), spdict.Kronecker(gaussian(2, 3), gaussian(3, 4))
    options = {"D": D, "loss": "logistic", "rho": 0.5, "nu": 1e-3, "iter": 5}
    model = spdict.train_task_driven(X, X[:3].argmax(axis=0), **options)
    assert [type(each) for each in model.D] == [spdict.Kronecker] * 3
    assert model.to_dict()["D2"].shape == (3, 3, 4)
    with pytest.raises(ValueError, match=r"D must have shape \(5, 12\), not \(6, 12\)"):
        spdict.train_task_driven(X[:5], X[0] > 0, **options)
