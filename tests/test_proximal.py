"""proximalFlat."""

from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from proximal_oracles import CONVEX, ON_MATRICES, PENALTIES, SIZE_GROUP, penalty
from scipy import sparse

import spdict
from spdict import matlab
from spdict._kernels import proximal_kernels
from spdict._kernels.proximal.interface import Penalty, Terms
from spdict._proximal import penalties, regression

WEIGHTS = {"lambda1": 0.8, "lambda2": 0.3, "lambda3": 0.2, "size_group": SIZE_GROUP}
FLAGS = [{}, {"pos": True}, {"intercept": True}, {"intercept": True, "transpose": True}]


def draw(rng, flags, ties=False):
    U = 1.5 * rng.standard_normal((9 + flags.get("intercept", 0), 4))
    return np.asfortranarray(np.round(U) if ties else U)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("regul", CONVEX)
@pytest.mark.parametrize("flags", FLAGS, ids=str)
def test_the_shrinkage_is_a_subgradient(regul, flags, rng):
    """Against all the kinds of point at which the penalty has a kink, near V and far from it."""
    options = WEIGHTS | flags | {"regul": regul}
    for U in (draw(rng, flags), draw(rng, flags, ties=True)):
        V, value = spdict.proximalFlat(U, True, **options)
        at_V = penalty(V, **options)
        assert_allclose(value.sum() * 0.8, at_V, atol=1e-9)
        assert value.shape == ((1,) if regul in ON_MATRICES else (4,))
        rivals = [0 * V, 2 * V, *(V + 1e-3 * rng.standard_normal((5, *V.shape)))]
        for size in (1e-3, 1):
            for _ in range(10):
                rival = spdict.proximalFlat(U + size * rng.standard_normal(U.shape), **options)
                rivals.append(rival)
            rivals.append(spdict.proximalFlat(U, **options | {"lambda1": 0.8 + size}))
        for rival in rivals:
            assert penalty(rival, **options) >= at_V + np.sum((U - V) * (rival - V)) - 1e-8


def test_l0_and_rank_keep_what_is_worth_its_price(rng):
    values = np.array([3, 1.5, 1.3, 0.9])  # the threshold is sqrt(2)
    kept = values * (values > 1.4)
    assert_array_equal(spdict.proximalFlat(-values, regul="l0"), -kept)
    left, right = (np.linalg.qr(rng.standard_normal((rows, 4)))[0] for rows in (6, 5))
    V, value = spdict.proximalFlat(left * values @ right.T, True, regul="rank")
    assert_allclose(V, left * kept @ right.T, atol=1e-12)
    assert value == [2]
    folded = (left * values @ right.T).ravel(order="F")
    assert_allclose(spdict.proximalFlat(folded, regul="rank-vec", size_group=6), V.ravel("F"))


@pytest.mark.extended
@pytest.mark.parametrize("regul", [name for name in PENALTIES if "rank" not in name])
@pytest.mark.parametrize("flags", FLAGS[:3], ids=str)
def test_against_spams(regul, flags, rng, spams):
    if regul.startswith("trace") or regul in ("fused-lasso", "l1linf-row-column"):
        flags = {}  # SPAMS drops or misapplies them
    if regul in ("l2-not-squared", "group-lasso-l2"):
        flags = flags | {"pos": False}
    U, options = draw(rng, flags), WEIGHTS | flags | {"regul": regul}
    ours, theirs = (library.proximalFlat(U, True, **options) for library in (spdict, spams))
    assert_allclose(ours[0], theirs[0], atol=1e-7)
    assert_allclose(ours[1], theirs[1], atol=1e-6)


def test_groups_by_label(rng):
    U, order = rng.standard_normal((9, 3)), rng.permutation(9)
    labels = np.repeat([7.0, 1.0, 3.0], 3)
    expected = spdict.proximalFlat(U, regul="group-lasso-l2", size_group=3)[order]
    result = spdict.proximalFlat(U[order], regul="group-lasso-l2", groups=labels[order][None])
    assert_allclose(result, expected)


@pytest.mark.parametrize("regul", PENALTIES)
def test_any_layout_type_or_thread_count(regul, rng):
    U, options = rng.integers(-5, 6, (6, 3000)), WEIGHTS | {"regul": regul}
    expected = spdict.proximalFlat(np.asfortranarray(U, float), numThreads=1, **options)
    for same in (U.astype("i1"), U.astype(">f8"), U[::-1].copy()[::-1], sparse.csr_array(U)):
        assert_array_equal(spdict.proximalFlat(same, **options), expected)
    single = spdict.proximalFlat(U.astype("f4"), **options)
    assert single.dtype == np.float32
    assert_allclose(single, expected, atol=1e-5)
    assert spdict.proximalFlat(U[:, :0], True, **options)[0].shape == (6, 0)
    assert_array_equal(spdict.proximalFlat(U[:1], intercept=True, **options), U[:1])


@pytest.mark.parametrize(
    ("U", "options", "error", "message"),
    [
        ([1.0], {}, ValueError, "regul must be one of"),
        ([1.0], {"regul": "tree-l2"}, ValueError, "needs a tree: give one to proximalTree"),
        ([1.0], {"regul": "graph-l2"}, NotImplementedError, "not available"),
        ([1.0, np.nan], {"regul": "l1"}, ValueError, r"NaN or infinity at \[1, 0\]"),
        ([1.0, np.inf], {"regul": "l1", "intercept": 1}, ValueError, "NaN or infinity"),
        ([1e200], {"regul": "l1"}, ValueError, "1e150"),
        ([1j], {"regul": "l1"}, TypeError, "real numbers"),
        ([1.0], {"regul": "l1", "lambda1": -1}, ValueError, "lambda1"),
        ([1.0], {"regul": "rank", "pos": True}, ValueError, "pos"),
        ([1, 2, 3], {"regul": "group-lasso-l2", "size_group": 2}, ValueError, "does not divide"),
        ([1, 2, 3], {"regul": "group-lasso-l2", "groups": [1, 2]}, ValueError, "a label for each"),
    ],
)
def test_bad_input(U, options, error, message):
    with pytest.raises(error, match=message):
        spdict.proximalFlat(U, **options)


def test_mex_form():
    param = {"lambda": np.array([[0.5]]), "regul": np.array(["l1"]), "loss": "square"}
    V, value = matlab.mexProximalFlat([[2.0], [-0.2]], param, nargout=2)
    assert (V.tolist(), value.tolist()) == ([[1.5], [0]], [[1.5]])
    with pytest.raises(ValueError, match=r"param\.lambda is required"):
        matlab.mexProximalFlat([[2.0]], {"lambda1": 0.5, "regul": "l1"})


@pytest.mark.parametrize("regul", ["fused-lasso", "l1linf-row-column", "linf", "l1-constraint"])
@pytest.mark.parametrize("huge", [1e9, 1e17])
def test_one_huge_entry_does_not_round_off_the_others(regul, huge, rng):
    U, results = rng.standard_normal((12, 6)), []
    for U[3, 2] in 1e3, huge:
        V = spdict.proximalFlat(U, regul=regul, lambda1=0.5, lambda2=0.4)
        results.append(np.where(V > 100, 0, V))
    assert_allclose(*results, atol=1e-9)


def test_the_rank_counts_values_far_below_the_largest():
    assert spdict.proximalFlat(np.diag([1e13, 5, 4]), True, regul="rank")[1] == 3


def test_the_literal_types_list_every_name():
    assert list(get_args(penalties.PenaltyName)) == PENALTIES
    assert list(penalties.PENALTIES) == [*PENALTIES, *penalties.NEEDS]
    assert list(get_args(regression.LossName)) == list(regression.LOSSES)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("shape", [(5, 7), (2500, 3)])
def test_rows_of_a_column_major_matrix_are_shrunk(shape, dtype, rng):
    U = np.asfortranarray(rng.standard_normal(shape), dtype)
    factors = np.maximum(1 - 1.5 / np.linalg.norm(U, axis=1, keepdims=True), 0)
    assert_allclose(spdict.proximalFlat(U, regul="l1l2", lambda1=1.5), factors * U, atol=1e-6)


def test_the_kernels_refuse_unknown_kinds():
    kernels, U = proximal_kernels(), np.ones((2, 1), order="F")
    with pytest.raises(ValueError, match="unknown kind of penalty"):
        kernels.prox(U, U.copy(), Penalty(99, 2, Terms()), 1)
    with pytest.raises(ValueError, match="unknown kind of loss"):
        kernels.loss_values(99, U, U)
