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
