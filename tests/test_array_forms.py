"""Every public function, in every array argument, takes every way of holding an array.

It gives the result for a plain array, or an error that names the argument and the cause.
"""

import functools
import inspect
import re
import warnings

import array_forms
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import spdict
from spdict import matlab
from spdict._base import checks

rng = np.random.default_rng(0)


def bits(*shape, fraction=0.6):
    """Zeros and ones, which every type holds exactly."""
    return (rng.random(shape) < fraction).astype(float)


X, SEEN, CODES = bits(9, 12), bits(9, 12, fraction=0.8), bits(4, 12)
D, EYE, LABELS = np.maximum(bits(9, 4, fraction=0.3), np.eye(9, 4)), np.eye(4), np.arange(12.0) % 2
IMAGE, GROUPS, EACH = bits(6, 7), np.array([0.0, 5.0]), 1 + bits(12)
TALL = np.eye(9, 4, -2)  # orthonormal, so that FISTA ends at the exact optimum
FILTERS, MAPS = np.stack([X[:8, :9], SEEN[:8, :9]], -1)[:, :, None], X[:8, :2].reshape(16, 1)
TASK = {"iter": 1, "rho": 0.1, "nu": 1e-3, "lambda1": 0.1, "lambda2": 0.01}
ONLINE = {"iter": 1, "batchsize": 12}


@functools.cache
def model():
    return spdict.train_task_driven(X, LABELS, D=D, loss="logistic", **TASK)


def drawn_atoms(D):
    return np.asarray(spdict.plot_atoms(D, axes()).images[-1].get_array())


@functools.cache
def axes():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


def validated(X, Y):
    with warnings.catch_warnings():  # the labels are arbitrary, so the model learns nothing
        warnings.filterwarnings("ignore", "the model does not clearly beat a constant")
        return spdict.train_task_driven(
            SEEN, LABELS, D=D, loss="logistic", validation=(X, Y), patience=1, **TASK
        )


def streamed(X, Y):
    return spdict.train_task_driven(iter([(X, Y)]), D=D, loss="square", **TASK)


def largest_correlation(**arguments):
    return np.array(spdict.conv_lambda_max(**arguments))


def ksvdbox(data, initdict, testdata):
    return matlab.ksvd(locals() | {"Tdata": 2, "iternum": 1}, nargout=4)


def convolutional_model(X, Y, D):
    options = {"pool": None, "loss": "square", "lambda1": 0.1, "nu": 1.0, "rho": 0.1, "iter": 0}
    return spdict.train_conv_task_driven(X, Y, 2, (8, 9), D=D, **options)


@functools.cache
def denoiser():
    return convolutional_model(X, X[::-1], FILTERS)


def call(function, /, name=None, **arguments):
    """The arguments that are NumPy arrays are the ones to vary."""
    return name or function.__name__, function, arguments


NESTED = spdict.simpleGroupTree([3])
TREE = {"tree": spdict.treeOfGroupStruct(NESTED)[1], "regul": "tree-l2", "lambda1": 0.1}
GRAPH = {"graph": spdict.graphOfGroupStruct(NESTED), "regul": "graph", "lambda1": 0.1}
CALLS = [
    call(spdict.archetypalAnalysis, X=X, Z0=D, stepsFISTA=0, stepsAS=1),
    call(spdict.bayer, X=LABELS, offset=0),
    call(spdict.calcAAt, A=X),
    call(spdict.calcXAt, X=X, A=CODES),
    call(spdict.calcXY, X=D, Y=CODES),
    call(spdict.calcXYt, X=X, Y=CODES),
    call(spdict.calcXtY, X=X, Y=D),
    call(spdict.cd, X=X, D=D, A0=CODES, lambda1=0.1),
    call(spdict.combine_patches, patches=CODES, shape=np.array([4.0, 5]), size=np.full(2, 2.0)),
    call(spdict.conjGrad, A=EYE, b=np.ones(4), x0=LABELS[:4]),
    call(largest_correlation, "conv_lambda_max", X=X, D=FILTERS, mask=SEEN),
    call(spdict.conv_lasso, X=X, D=FILTERS, lambda1=EACH[:2], A0=MAPS, mask=SEEN, tol=1e-12),
    call(spdict.conv_lasso_grad, X=X, D=FILTERS, A=MAPS, grad_A=1 - MAPS[::-1], lambda2=1),
    call(spdict.conv_reconstruct, D=FILTERS, A=MAPS, shape=np.array([9.0, 12])),
    call(spdict.decompSimplex, X=X, Z=D),
    call(spdict.denoise, image=IMAGE, sigma=0.1, D=D, iter=0, second_stage=False),
    call(spdict.displayPatches, D=D),
    call(spdict.extract_patches, image=bits(5, 6, 3), size=np.array([2.0, 3])),
    call(spdict.fistaFlat, Y=X, X=TALL, W0=CODES, loss="square", regul="l1", lambda1=0.1),
    call(spdict.fistaFlat, Y=X[:, 0], X=TALL, W0=CODES[:, 0], loss="square", regul="l1"),
    call(spdict.fistaGraph, Y=X, X=TALL, W0=CODES, loss="square", **GRAPH),
    call(spdict.fistaTree, Y=X, X=TALL, W0=CODES, loss="square", **TREE),
    call(spdict.im2col_sliding, A=IMAGE, m=2, n=2),
    call(spdict.inpaint, image=IMAGE, mask=bits(6, 7, fraction=0.9), D=D, iter=0),
    call(spdict.invSym, A=EYE[::-1]),
    call(spdict.ksvd, X=X, D=D, mask=SEEN, L=2, iter=1),
    call(spdict.l1L2BCD, X=X, D=D, alpha0=CODES, list_groups=GROUPS, lambda1=0.1),
    call(spdict.lasso, X=X, D=D, lambda1=EACH),
    call(spdict.lasso, X=X[:4], Q=EYE, q=X[:4], lambda1=0.1),
    call(spdict.lassoMask, X=X, D=D, B=SEEN, lambda1=0.1),
    call(spdict.lassoWeighted, X=X, D=D, W=CODES, lambda1=0.1),
    call(spdict.lasso_grad, X=X, D=D, A=CODES, grad_A=bits(4, 12)),
    call(spdict.lasso_path, X=X, D=D, lambdas=np.array([2.0, 1])),
    call(spdict.mult, X=D, Y=CODES),
    call(lambda D: np.asarray(spdict.Dictionary(D)), "Dictionary", D=D),
    call(lambda factors: spdict.Kronecker(factors, factors).atoms, "Kronecker", factors=D),
    call(spdict.nmf, X=X, mask=SEEN, K=3, **ONLINE),
    call(spdict.nnsc, X=X, mask=SEEN, K=3, lambda1=0.1, **ONLINE),
    call(spdict.normalize, A=D),
    call(spdict.omp, X=X, D=D, L=EACH, eps=bits(12), lambda1=bits(12)),
    call(spdict.omp, X=X[:4], Q=EYE, q=X[:4], L=4),
    call(spdict.ompMask, X=X, D=D, B=SEEN, L=2),
    call(drawn_atoms, "plot_atoms", D=D),
    call(spdict.proximalFlat, U=CODES, groups=1 + LABELS[:4], regul="group-lasso-l2", lambda1=0.1),
    call(spdict.proximalGraph, U=CODES, **GRAPH),
    call(spdict.proximalTree, U=CODES, **TREE),
    call(spdict.somp, X=X, D=D, list_groups=GROUPS, L=2),
    call(spdict.sort, X=LABELS),
    call(spdict.sparseProject, U=X),
    call(spdict.structTrainDL, X=X, D=D, verbose=False, **TREE, **ONLINE),
    call(spdict.split_lowpass, X=IMAGE, ndim=2),
    call(spdict.train_conv, X=X, D=FILTERS, K=2, atom_shape=(8, 9), lambda1=0.1, iter=1),
    call(convolutional_model, "train_conv_task_driven", X=X, Y=X[::-1], D=FILTERS),
    call(lambda X: denoiser().predict(X), "ConvTaskDrivenModel", X=X),
    call(spdict.trainDL, X=X, D=D, mask=SEEN, lambda1=0.1, verbose=False, **ONLINE),
    call(spdict.trainDL_Memory, X=X, D=D, lambda1=0.1, **ONLINE),
    call(
        lambda X, shape, K: spdict.train_separable(X, shape, K, L=2, iter=0)[0].factors,
        "train_separable",
        X=X,
        shape=np.full(2, 3.0),
        K=np.array([4.0, 3]),
    ),
    call(spdict.train_task_driven, X=X, Y=CODES, D=D, W=EYE, Z=np.eye(9), loss="square", **TASK),
    call(
        functools.partial(spdict.train_task_driven, X, D=D, loss="logistic", mu=0.5, **TASK),
        "classifier",
        Y=LABELS,
        classes=LABELS[:2],
        X_unlabelled=SEEN,
    ),
    call(validated, X=X, Y=LABELS),
    call(streamed, X=X, Y=LABELS),
    call(lambda X: model().predict_proba(X), "TaskDrivenModel", X=X),
    call(lambda X: model().transform(X), "transform", X=X),
    call(ksvdbox, data=X, initdict=D, testdata=SEEN),
    call(matlab.KSVD, Data=X, param={"K": 3, "L": 2, "numIteration": 1}),
    call(matlab.omp2, D=D, X=X, G=None, epsilon=1),
    call(matlab.mexLassoMask, X=X, D=D, B=SEEN, param={"lambda": 0.1}),
]
WITHOUT_ARRAYS = {
    "plot_history",
    "LassoPath",
    "Loss",
    "State",
    "get_include",
    "simpleGroupTree",
    "groupStructOfString",
    "readGroupStruct",
    "treeOfGroupStruct",
    "graphOfGroupStruct",
    "load",
    "save",
    "show_config",
    "overcomplete_dct",
    "overcomplete_haar",
}
each_argument = pytest.mark.parametrize(
    ("function", "arguments", "name"),
    [
        pytest.param(function, arguments, name, id=f"{title}-{name}")
        for title, function, arguments in CALLS
        for name, value in arguments.items()
        if isinstance(value, np.ndarray)
    ],
)


def arrays_of(result):
    if isinstance(result, spdict.TaskDrivenModel):
        result = result.D, result.W, result.decision_function(X)
    parts = result if isinstance(result, tuple | spdict.LassoPath) else [result]
    return [part.toarray() if sparse.issparse(part) else part for part in parts]


def assert_same(results, expected, form):
    for result, reference in zip(arrays_of(results), arrays_of(expected), strict=True):
        assert type(result) is np.ndarray, form
        assert result.shape == reference.shape, form
        # An image comes back in its own type, and so may be rounded and clipped.
        is_float = result.dtype.kind == "f"
        tolerance = max(1e-9, 10 * np.finfo(result.dtype).eps) if is_float else 0.501
        reference = reference if is_float else reference.clip(0, 1)
        if not np.allclose(result, reference, 0, tolerance, equal_nan=True):
            assert_allclose(result, reference, 0, tolerance, err_msg=form)


def test_the_table_has_every_public_function():
    public = {name for name in spdict.__all__ if callable(getattr(spdict, name))}
    assert public - {title for title, _, _ in CALLS} == WITHOUT_ARRAYS


def test_the_table_has_every_matrix_argument():
    for title in {title for title, _, _ in CALLS} & set(spdict.__all__) - {"TaskDrivenModel"}:
        parameters = inspect.signature(getattr(spdict, title)).parameters
        matrices = {name for name, p in parameters.items() if "MatrixLike" in str(p.annotation)}
        titles = (title, "classifier") if title == "train_task_driven" else (title,)
        varied = {name for t, _, given in CALLS if t in titles for name in given}
        assert matrices <= varied | {"validation"}, title  # `validated` varies that pair


@each_argument
@pytest.mark.parametrize("forms", array_forms.GROUPS)
def test_clean_result(forms, function, arguments, name):
    @functools.cache
    def expected(dtype):
        return function(**arguments | {name: arguments[name].astype(dtype)})

    for form, value in forms(arguments[name]):
        try:
            result = function(**arguments | {name: value})
        except Exception as error:
            error.add_note(f"the form was: {form}")
            raise
        is_single = form.endswith((" f", "loat32", " e", "f2", "float16"))
        assert_same(result, expected(np.float32 if is_single else float), form)


def names_the_argument(error, name):
    return re.search(rf"\b({name}|validation)\b", str(error))


@each_argument
def test_named_cause(function, arguments, name):
    is_labels = name in ("Y", "classes") and (function is validated or "classes" in arguments)
    for form, value, cause in array_forms.unreadable_forms(arguments[name]):
        if form == "text" and is_labels:
            continue
        with pytest.raises((TypeError, ValueError), match=cause) as caught:
            function(**arguments | {name: value})
        assert names_the_argument(caught.value, name), form


@each_argument
def test_missing_values_count_as_nan(function, arguments, name):
    def outcome(value):
        try:
            return function(**arguments | {name: value})
        except ValueError as error:
            return error

    expected = outcome(array_forms.with_last(arguments[name], np.nan, float))
    for form, value in array_forms.forms_with_nan(arguments[name]):
        if isinstance(expected, ValueError):
            assert isinstance(error := outcome(value), ValueError), form
            assert names_the_argument(error, name), form
        else:
            assert_same(outcome(value), expected, form)


@pytest.mark.parametrize(
    ("function", "arguments", "name"),
    [(f, given, name) for _, f, given in CALLS for name in ("B", "mask") if name in given],
)
def test_masks_as_images_hold_them(function, arguments, name):
    mask, expected = arguments[name], function(**arguments)
    for form in (np.uint8(255 * mask), np.uint16(65535 * mask), sparse.csr_array(255 * mask)):
        assert_same(function(**arguments | {name: form}), expected, str(form.dtype))
    for weights in (mask / 2, -mask, array_forms.with_last(255 * mask, 128, np.uint8)):
        with pytest.raises(ValueError, match=f"{name} must hold only"):
            function(**arguments | {name: weights})


@pytest.mark.parametrize("library", ["torch", "sparse"])
def test_sparse_signals_of_other_libraries_stay_sparse(library):
    module, entries = pytest.importorskip(library), sparse.coo_array(X)
    given = (
        module.tensor(X).to_sparse()
        if library == "torch"
        else module.COO(np.array(entries.coords), entries.data, X.shape, False, True)
    )
    assert sparse.issparse(checks.signals("X", given))


@each_argument
def test_a_sparse_argument_is_left_untidy(function, arguments, name):
    if arguments[name].ndim == 2:
        given, original = (array_forms.untidy_csc(arguments[name]) for _ in range(2))
        function(**arguments | {name: given})
        for part in ("data", "indices", "indptr"):
            assert_array_equal(getattr(given, part), getattr(original, part))
