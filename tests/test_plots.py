import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spdict


def test_mosaics():
    mosaic = spdict.displayPatches(np.arange(12).reshape(3, 4).T)
    assert mosaic.shape == (7, 7, 1)
    assert_allclose(mosaic[1:3, 4:6, 0] * 11, [[4, 6], [5, 7]])
    red = spdict.displayPatches(np.repeat([1, 0, 0], 4))
    assert_array_equal(red[1:3, 1:3], np.broadcast_to([1, 0, 0], (2, 2, 3)))


@pytest.mark.extended
def test_plot_atoms():
    from matplotlib.figure import Figure

    ax = spdict.plot_atoms(spdict.overcomplete_haar(4), Figure().subplots())
    assert ax.images[0].get_array().shape == (36, 36)


def test_atoms_that_are_not_square_patches_are_refused():
    with pytest.raises(ValueError, match="not a square patch"):
        spdict.displayPatches(np.ones((5, 2)))


@pytest.fixture
def ax():
    from matplotlib.figure import Figure

    return Figure().subplots()


def grey_levels(atom):
    return 0.5 + 0.5 * atom / abs(atom).max()


@pytest.mark.extended
@pytest.mark.parametrize("shape", [(4, 4), (3, 5), (3, 5, 3)])
@pytest.mark.parametrize("order", ["F", "C", "convolutional"])
def test_pictures_of_atoms_are_upright(shape, order, ax, rng):
    atoms = rng.normal(size=(*shape, 5))
    if order == "convolutional":
        spdict.plot_atoms(atoms.reshape(*shape[:2], -1, 5), ax)
    else:
        D = np.column_stack([atoms[..., k].ravel(order) for k in range(5)])
        spdict.plot_atoms(D, ax, shape=shape, order=order)
    height, width = shape[:2]
    second = ax.images[0].get_array()[1 : 1 + height, 2 + width : 2 + 2 * width]
    assert_allclose(second, grey_levels(atoms[..., 1]))


@pytest.mark.extended
@pytest.mark.parametrize("shape", [(3, 4, 5, 1), (3, 4, 2)])
def test_slices_and_channels_lie_side_by_side(shape, ax, rng):
    atom = rng.normal(size=shape)
    picture = spdict.plot_atoms(atom.ravel("F"), ax, shape=shape).images[0].get_array()
    assert_allclose(picture[2:5, 7:11], grey_levels(atom)[:, :, 1].squeeze())


@pytest.mark.extended
@pytest.mark.parametrize(("size", "shape"), [((7, 4), None), ((9, 4), 9), ((7, 2, 4), None)])
def test_atoms_of_signals_are_curves(size, shape, ax, rng):
    D = rng.normal(size=size)
    lines = spdict.plot_atoms(D, ax, shape=shape).lines
    for line, channel in zip(lines, D[..., 0].reshape(len(D), -1).T, strict=True):
        assert_allclose(np.corrcoef(line.get_ydata()[: len(D)], channel)[0, 1], 1)


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        ((12, 2), {"shape": (3, 5)}, "D has 12 rows"),
        ((12, 2), {"order": "A"}, "order"),
        ((4, 1, 2), {"shape": 4}, "convolutional"),
    ],
)
def test_bad_layouts_of_atoms(size, options, message):
    with pytest.raises(ValueError, match=message):
        spdict.plot_atoms(np.ones(size), **options)


@pytest.mark.extended
def test_histories_of_unsupervised_learners(ax, rng):
    X = rng.normal(size=(6, 80))
    history = spdict.ksvd(X, 8, 2, iter=3, return_history=True)[2]
    model = spdict.trainDL(X, K=8, lambda1=0.1, iter=4, return_model=True, verbose=False)[1]
    assert spdict.plot_history(history, ax, label="_a $x^$") == spdict.plot_history(model, ax)
    for line, source in zip(ax.lines, (history, model), strict=True):
        assert_array_equal(line.get_ydata(), source["objective"])
    assert ax.get_legend().get_texts()[0].get_text() == "_a $x^$, training"
    ax.figure.draw_without_rendering()  # this would fail if the label were read as mathematics


@pytest.mark.extended
def test_validation_curves_are_drawn_at_their_iterations(ax, rng):
    X = rng.normal(size=(6, 80))
    data = X, X[0] > 0
    model = spdict.train_task_driven(*data, K=8, loss="logistic", iter=45, validation=data)
    loss, error = spdict.plot_history(model, [ax, ax.twinx()])
    assert_array_equal(loss.lines[0].get_ydata(), model.history["loss"])
    for line, name in (loss.lines[1], "validation_loss"), (error.lines[0], "validation_error"):
        assert_array_equal(line.get_xdata(), model.history["validation_iteration"])
        assert_array_equal(line.get_ydata(), model.history[name])


def test_bad_histories():
    with pytest.raises(TypeError, match="dict of lists"):
        spdict.plot_history(np.eye(3))
    with pytest.raises(ValueError, match="no figures"):
        spdict.plot_history({"loss": []})
    with pytest.raises(ValueError, match="names"):
        spdict.plot_history({"loss": [1.0]}, names="error")
