import warnings

import numpy as np
import pytest
from conv_oracles import correlations, relative_gap, synthesis
from scipy import sparse

import spdict

BOUNDARIES = ["inside", "free", "circular"]
TOL = 1e-4
# The shapes of a signal and of the atoms. They give several tiles, ragged ones and tiny ones.
SHAPES = [
    ((3200, 1), (9, 1, 3)),
    ((420, 8), (21, 8, 5)),
    ((7, 2), (6, 2, 2)),
    ((53, 101, 1), (3, 4, 1, 9)),
    ((20, 9, 3), (5, 6, 3, 2)),
]


def problem(rng, shape, atom_shape, fraction=0.3, **options):
    x, D = rng.standard_normal(shape), rng.standard_normal(atom_shape)
    return x, D, fraction * spdict.conv_lambda_max(x, D, **options)


def bumps(width, spreads):
    times = np.arange(width)[:, None, None] - (width - 1) / 2
    return np.exp(-((times / np.array(spreads)) ** 2) / 2)


def assert_solved(x, D, lambda1, tol=TOL, **options):
    maps = spdict.conv_lasso(x, D, lambda1, tol=tol, dense=True, **options)
    assert np.count_nonzero(maps)
    assert relative_gap(x, D, maps, lambda1, **options) <= 1.001 * tol
    return maps


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("shapes", SHAPES)
def test_the_duality_gap_is_met(rng, shapes, boundary):
    x, D, lambda1 = problem(rng, *shapes, boundary=boundary)
    maps = assert_solved(x, D, lambda1, boundary=boundary)
    rebuilt = spdict.conv_reconstruct(D, maps, x.shape, boundary=boundary)
    np.testing.assert_allclose(rebuilt, synthesis(D, maps, x.shape, boundary), atol=1e-12)
    assert lambda1 == pytest.approx(0.3 * abs(correlations(x, D, boundary)).max(), rel=1e-12)
    mask = rng.random(x.shape) < 0.7
    per_atom = lambda1 * rng.uniform(0.2, 0.5, D.shape[-1])
    x = np.where(mask, x, np.nan)
    assert_solved(x, D, per_atom, 1e-9, lambda2=0.5, pos=True, mask=mask, boundary=boundary)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("shapes", [((900, 6), (12, 1, 9)), ((12, 55, 4), (3, 4, 1, 2))])
def test_rank_one_atoms_are_scanned_through_their_factors(rng, shapes):
    x, waveforms = map(rng.standard_normal, shapes)
    D = waveforms * rng.standard_normal((x.shape[-1], waveforms.shape[-1]))
    top = spdict.conv_lambda_max(x, D)
    assert top == pytest.approx(abs(correlations(x, D, "inside")).max(), rel=1e-12)
    assert_solved(x, D, 0.3 * top, 1e-9)


def test_a_ridge_alone_is_enough(rng):
    x, D, lambda1 = problem(rng, (300, 1), (8, 1, 3))
    assert_solved(x, D, 0.0, lambda2=2.0)
    assert_solved(x, D, np.array([0, lambda1, lambda1]), lambda2=0.1)


def test_codes_vanish_exactly_from_lambda_max_on(rng):
    for pos in (False, True):
        x, D, top = problem(rng, (200, 2), (7, 2, 4), 1, pos=pos)
        assert spdict.conv_lasso(x, D, top, pos=pos).nnz == 0
        assert spdict.conv_lasso(x, D, 0.999 * top, pos=pos).nnz == 1
    assert spdict.conv_lambda_max(0 * x, D) == spdict.conv_lambda_max(x, 0 * D) == 0


@pytest.mark.parametrize(("x_unit", "d_unit"), [(1e9, 1), (1e-9, 1e6), (1e120, 1e-60), (1, 1e-100)])
def test_units_do_not_matter(rng, x_unit, d_unit):
    x, D, lambda1 = problem(rng, (300, 1), (8, 1, 3))
    expected = spdict.conv_lasso(x, D, lambda1, tol=1e-9, dense=True)
    maps = spdict.conv_lasso(x_unit * x, d_unit * D, x_unit * d_unit * lambda1, dense=True)
    np.testing.assert_allclose(maps * d_unit / x_unit, expected, atol=1e-3)


@pytest.mark.usefixtures("each_variant")
def test_smooth_atoms_and_offsets_converge(rng):
    D = bumps(48, [3, 5, 8])
    spikes = rng.random((553, 3)) * (rng.random((553, 3)) < 0.01)
    x = synthesis(D, spikes, (600, 1), "inside") + 0.02 * rng.standard_normal((600, 1))
    assert_solved(x, D, 0.1, pos=True)
    assert_solved(x + 100, D, 0.1, boundary="free")
    assert_solved(x + 100, D, 0.1, mask=rng.random(x.shape) < 0.5, boundary="circular")


def test_a_nearly_interpolating_code_converges(rng):
    t = np.linspace(0, 1, 16)
    D = np.stack([np.sin(2 * np.pi * t), 1 - abs(2 * t - 1)], axis=1)[:, None]
    assert_solved(1000 + 0.1 * rng.standard_normal((250, 1)), D, 0.1)


def test_zero_repeated_and_unequal_atoms(rng):
    x, D, lambda1 = problem(rng, (30, 30, 1), (4, 4, 1, 5))
    D[..., 0], D[..., 1] = 0, D[..., 2]
    D[..., 3] *= 1e-4
    D[..., 4] *= 30
    assert not assert_solved(x, D, lambda1)[..., 0].any()


def test_float32_gives_float32(rng):
    x, D, lambda1 = problem(rng, (300, 1), (8, 1, 3))
    x, D = x.astype(np.float32), D.astype(np.float32)
    maps = assert_solved(x, D, lambda1)
    others = spdict.conv_reconstruct(D, maps, 300), *spdict.conv_lasso_grad(x, D, maps, maps)
    assert {array.dtype for array in (maps, *others, *spdict.split_lowpass(x[:, 0]))} == {x.dtype}


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("shapes", [((20_000, 1), (9, 1, 3)), ((150, 200, 1), (4, 4, 1, 3))])
def test_threads_do_not_change_results(rng, monkeypatch, shapes, boundary):
    monkeypatch.setattr("spdict._backend.processors.available", lambda: 4)
    x, D, lambda1 = problem(rng, *shapes)
    results = []
    for threads in (1, 3):
        options = {"boundary": boundary, "numThreads": threads}
        A = spdict.conv_lasso(x, D, lambda1, **options)
        results.append((A.data, A.indices, *spdict.conv_lasso_grad(x, D, A, A, **options)))
    for one, several in zip(*results, strict=True):
        np.testing.assert_array_equal(one, several)


def test_every_form_of_signals_and_codes(rng):
    X, D = rng.standard_normal((12, 15, 2, 3)), rng.standard_normal((3, 4, 2, 5))
    A, maps = spdict.conv_lasso(X, D, 4), spdict.conv_lasso(X, D, 4, dense=True)
    assert isinstance(A, sparse.csc_matrix)
    assert A.has_canonical_format
    assert maps.shape == (10, 12, 5, 3)
    np.testing.assert_array_equal(A.toarray(), maps.reshape(-1, 3))
    rebuilt = spdict.conv_reconstruct(D, A, X.shape)
    np.testing.assert_array_equal(rebuilt, spdict.conv_reconstruct(D, maps, (12, 15)))

    signals = [X[..., 1], X[:7, :9, :, 0]]
    codes = spdict.conv_lasso(signals, D, 4)
    assert [code.shape for code in codes] == [(600, 1), (150, 1)]
    np.testing.assert_array_equal(codes[0].toarray().ravel(), maps[..., 1].ravel())
    parts = spdict.conv_reconstruct(D, codes, [x.shape for x in signals])
    np.testing.assert_array_equal(parts[0], rebuilt[..., 1])
    assert parts[1].shape == (7, 9, 2)

    mask = rng.random((12, 15)) < 0.5
    full = np.broadcast_to(mask[..., None, None], X.shape)
    assert (spdict.conv_lasso(X, D, 4, mask=mask) != spdict.conv_lasso(X, D, 4, mask=full)).nnz == 0
    assert spdict.conv_lasso(X, D, 4, mask=np.zeros((12, 15))).nnz == 0
    assert spdict.conv_lasso(X[..., :0], D, 4).shape == (600, 0)
    assert spdict.conv_lasso([], D, 4) == []


def test_rows_beyond_32_bits():
    x, D = np.zeros(2**16), np.zeros((1, 1, 2**15 + 1))
    D[0, 0, -1] = 1
    A = sparse.csc_array(([2.0], ([len(x) * D.size - 1], [0])), (len(x) * D.size, 1))
    assert spdict.conv_reconstruct(D, A, len(x))[-1] == 2


def test_warm_starts_and_the_limit_on_rounds(rng):
    x, D, lambda1 = problem(rng, (500, 1), (12, 1, 4), 0.05)
    with pytest.warns(RuntimeWarning, match="did not converge.*Raise iter"):
        rough = spdict.conv_lasso(x, D, lambda1, iter=1)
    A = spdict.conv_lasso(x, D, lambda1, A0=rough, tol=1e-6)
    again = spdict.conv_lasso(x, D, lambda1, A0=A, iter=0)
    np.testing.assert_allclose(again.toarray(), A.toarray(), rtol=1e-14)
    positive = spdict.conv_lasso(x, D, lambda1, A0=100 * A, pos=True, dense=True)
    assert relative_gap(x, D, positive, lambda1, pos=True) <= TOL


def test_an_impossible_tolerance_ends_at_the_rounding_level(rng):
    x, D, lambda1 = problem(rng, (500, 1), (12, 1, 4))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        maps = spdict.conv_lasso(x, D, lambda1, tol=1e-30, dense=True)
    assert all("Rounding errors" in str(warning.message) for warning in caught)
    assert relative_gap(x, D, maps, lambda1) < 1e-13


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"D": np.ones((4, 3))}, "channel axis is required"),
        ({"X": np.ones((20, 5))}, "5 channels"),
        ({"X": np.ones(3)}, "do not fit"),
        ({"X": np.ones((20, 1, 1, 1))}, "1-D atoms"),
        ({"X": np.full(20, np.nan)}, "X has NaN"),
        ({"D": np.full((4, 1, 3), np.inf)}, "D has NaN"),
        ({"lambda1": 0}, "above 0"),
        ({"lambda1": [1, 2]}, "3 atoms"),
        ({"mask": np.ones(19)}, "mask must have"),
        ({"A0": np.ones((20, 3))}, "A0 must have"),
        ({"boundary": "same"}, "boundary must be"),
    ],
)
def test_errors_name_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        spdict.conv_lasso(**{"X": np.ones(20), "D": np.ones((4, 1, 3)), "lambda1": 1} | change)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("shapes", [((60, 2, 2), (7, 2, 3)), ((9, 55, 1, 2), (3, 4, 1, 3))])
@pytest.mark.parametrize("is_plain", [True, False])
def test_gradients_match_finite_differences(rng, shapes, boundary, is_plain):
    X, D, lambda1 = problem(rng, *shapes)
    options = {"boundary": boundary}
    if not is_plain:
        options |= {"lambda2": 0.3, "mask": rng.random(X.shape) < 0.8}

    def code(X, D):
        return spdict.conv_lasso(X, D, lambda1, pos=not is_plain, tol=1e-12, **options)

    A = code(X, D)
    weights = rng.standard_normal(A.shape)
    grad_X, grad_D = spdict.conv_lasso_grad(X, D, A, weights, **options)
    for dX, dD in [(rng.standard_normal(X.shape), 0), (0, rng.standard_normal(D.shape))]:
        step = 1e-5
        change = code(X + step * dX, D + step * dD) - code(X - step * dX, D - step * dD)
        expected = np.sum(weights * change.toarray()) / (2 * step)
        assert np.sum(grad_X * dX) + np.sum(grad_D * dD) == pytest.approx(expected, rel=1e-4)
    on_support = sparse.csc_array(weights * (A.toarray() != 0))
    np.testing.assert_array_equal(spdict.conv_lasso_grad(X, D, A, on_support, **options)[1], grad_D)


def test_repeated_atoms_give_the_gradient_in_the_signal(rng):
    x, D, lambda1 = problem(rng, (200, 1), (8, 1, 2))
    maps = spdict.conv_lasso(x, D, lambda1, dense=True)
    weights = rng.standard_normal(maps.shape)
    expected = spdict.conv_lasso_grad(x, D, maps, weights)[0]
    twice = [np.tile(array, 2) for array in (D, maps / 2, weights)]
    np.testing.assert_allclose(spdict.conv_lasso_grad(x, *twice)[0], expected, atol=1e-9)


@pytest.mark.parametrize(("shape", "ndim"), [((30,), None), ((9, 12, 3), None), ((40, 2), 1)])
def test_the_lowpass_part_is_optimal(rng, shape, ndim):
    x = 100 + rng.standard_normal(shape)
    low, high = spdict.split_lowpass(x, 3, ndim=ndim)
    laplacian = sum(
        np.diff(np.diff(low, axis=axis), axis=axis, prepend=0, append=0)
        for axis in range(ndim or min(len(shape), 2))
    )
    np.testing.assert_allclose(high, -3 * laplacian, atol=1e-10)
    np.testing.assert_allclose(low + high, x)


def test_the_lowpass_refuses_to_guess_the_axes():
    with pytest.raises(ValueError, match="pass ndim"):
        spdict.split_lowpass(np.ones((100, 3)))
