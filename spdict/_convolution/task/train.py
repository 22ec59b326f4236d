"""The public function that learns a convolutional dictionary for a task."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas
from spdict._base import checks
from spdict._base.types import Seed
from spdict._convolution import forms
from spdict._convolution.forms import BoundaryName
from spdict._convolution.task.features import Pool
from spdict._convolution.task.learner import ConvTaskLearner
from spdict._convolution.task.model import ConvTaskDrivenModel
from spdict._convolution.task.predictor import Architecture, MeanOverSamples
from spdict._convolution.task.samples import Reader
from spdict._convolution.task.start import usual_iterations
from spdict._learning.batches import Batches, Shuffled, Stream, is_stream
from spdict._learning.loop import Callback, Loop
from spdict._learning.storage import FilePath
from spdict._learning.task import arguments, job, targets
from spdict._learning.task.examples import Samples
from spdict._learning.task.options import ClassWeight, Options
from spdict._proximal.losses import Loss

SignalsLike: TypeAlias = ArrayLike | Sequence[ArrayLike]
Item: TypeAlias = tuple[SignalsLike, SignalsLike] | tuple[SignalsLike, SignalsLike, ArrayLike]

POOLED_BATCH = 32  # signals
BATCH_SAMPLES, FEWEST_CROPS = 2**13, 4  # in a minibatch of crops, where each sample has a target
SMOOTH_PERIOD = 3.0  # By default, variations longer than this many atoms are not coded.
# The options of `train_task_driven` that a convolution does not have
_ABSENT = dict.fromkeys(["W", "Z", "nu2", "mu", "X_unlabelled", "D"]) | {
    "bilinear": False,
    "intercept": True,
}


def _plane(name: str, value: object, axes: int) -> list[int]:
    """Return a height and a width. One number applies along each axis of the signals."""
    sides = [checks.integer(name, side, 1) for side in checks.real_array(name, value).ravel()]
    checks.require(len(sides) in (1, axes), f"{name} must have one number per axis of an atom")
    return [1 if axes == 1 else sides[0], sides[-1]]


def _checked_pool(pool: object, axes: int) -> Pool:
    if isinstance(pool, str):
        names: list[Literal["mean", "max"]] = ["mean", "max"]
        return checks.choice("pool (unless it is a grid or None)", pool, names)
    return None if pool is None else _plane("pool", pool, axes)


def _checked_lowpass(lowpass: object, sides: Sequence[int]) -> float | None:
    if isinstance(lowpass, str):
        checks.choice("lowpass (unless it is a number or None)", lowpass, ["auto"])
        return (SMOOTH_PERIOD * max(sides) / (2 * math.pi)) ** 2
    return None if lowpass is None else checks.positive("lowpass", lowpass)


def _adopt_model(given: SimpleNamespace) -> None:
    """Take the architecture from the model. What is given beside it must agree."""
    model = given.model
    if not isinstance(model, ConvTaskDrivenModel):
        raise TypeError(f"model must be a ConvTaskDrivenModel, not {type(model).__name__}")
    checks.require(given.D is None, "a model brings its own D")
    own = model._architecture
    fixed: list[tuple[str, Any, Any]] = [
        ("atom_shape", None, own.sides),
        ("pool", "mean", model.pool),
        ("boundary", None, own.boundary),
        ("lowpass", "auto", own.lowpass),
        ("crop_shape", None, own.crop and own.crop[-len(own.sides) :]),
    ]
    for name, default, value in fixed:
        asked = getattr(given, name)
        checks.require(
            np.array_equal(asked, default) or set(np.ravel(asked) == np.ravel(value)) == {True},
            f"the model has {name}={value!r}, which cannot be changed",
        )
        setattr(given, name, value)


def _reader(given: SimpleNamespace, loss_name: str) -> Reader:
    checks.require(given.atom_shape is not None, "atom_shape is required, unless model is given")
    is_pooled = given.pool is not None
    checks.require(
        is_pooled or loss_name not in targets.CLASSIFICATION,
        f"pool=None predicts signals, which needs loss='square' or a Loss, not {loss_name!r}",
    )
    if given.boundary is None:
        given.boundary = "inside" if is_pooled else "free"
    reader = Reader(given.atom_shape, forms.checked_boundary(given.boundary), loss_name, is_pooled)
    if given.crop_shape is not None:
        checks.require(not is_pooled, "crop_shape needs pool=None")
        reader.crop = _plane("crop_shape", given.crop_shape, len(reader.read.sides))
        checks.require(
            given.boundary == "free"
            or all(np.greater_equal(reader.crop, (1, *reader.read.sides)[-2:])),
            "crop_shape must be at least as large as atom_shape",
        )
    if given.model is not None:
        reader.read.channels = given.model._architecture.channels
    return reader


def _batches(given: SimpleNamespace, reader: Reader) -> Batches:
    size = checks.optional_count("batchsize", given.batchsize)
    if given.Y is None:
        checks.require(
            isinstance(given.X, Iterable) and not hasattr(given.X, "shape"),
            "Y is required, unless X is a stream of pairs (X, Y)",
        )
        checks.require(
            given.sample_weight is None, "to weight a stream X, let it yield (X, Y, sample_weight)"
        )
        stream = Stream(given.X, reader, 1)
        stream.size = size or _usual_size(reader)
        return stream
    checks.require(
        isinstance(given.X, list | tuple) or not is_stream(given.X),
        "a stream X yields pairs (X, Y): leave Y out",
    )
    samples = reader((given.X, given.Y, given.sample_weight))
    checks.require(samples[0].size, "X has no signals, so there is nothing to learn from")
    return Shuffled(samples, size or _usual_size(reader))


def _usual_size(reader: Reader) -> int:
    if reader.crop is None:
        return POOLED_BATCH
    return max(BATCH_SAMPLES // math.prod(reader.crop), FEWEST_CROPS)


def _held_out(validation: object, reader: Reader, source: Batches) -> Samples | None:
    if validation is None:
        return None
    samples = reader(validation, "validation")
    checks.require(
        samples[0].size and len(samples[1]) == source.parts[1].shape[0],
        "validation must have some signals, and as many outputs as Y",
    )
    return samples


def _options(given: SimpleNamespace, reader: Reader, source: Batches) -> Options:
    atoms = None if given.D is None else forms.checked_atoms(given.D)
    if given.K is None:
        known: Any = atoms if given.model is None else given.model.D
        checks.require(known is not None, "K is required, unless D or model is given")
        given.K = known.shape[-1]
    shared = SimpleNamespace(**vars(given) | _ABSENT)
    options = arguments.checked_options(shared, source, reader.is_flat)
    shape = *reader.read.sides, reader.read.channels, options.atom_count
    checks.require(
        atoms is None or atoms.shape == shape,
        f"D must have shape {shape}, from atom_shape, the channels of X and K,"
        f" not {np.shape(given.D)}",
    )
    loss = options.loss
    if given.pool is None:
        channels = reader.target_channels
        checks.require(
            getattr(loss, "outputs", channels) == channels,
            "with pool=None, the loss must have one output per channel of Y",
        )
        loss = MeanOverSamples(loss, channels)
    return replace(options, D=atoms, loss=loss, dtype=checks.FLOAT64)


def _architecture(given: SimpleNamespace, reader: Reader, options: Options) -> Architecture:
    sides = list(reader.read.sides)
    return Architecture(
        sides,
        reader.read.channels,
        given.boundary,
        _checked_pool(given.pool, len(sides)),
        _checked_lowpass(given.lowpass, sides),
        reader.crop,
        checks.precision(options.D, *reader.dtypes).name,
    )


def train_conv_task_driven(
    X: SignalsLike | Iterable[Item],
    Y: SignalsLike | None = None,
    K: int | None = None,
    atom_shape: int | Sequence[int] | None = None,
    lambda1: float | None = None,
    *,
    loss: targets.LossName | Loss,
    pool: Literal["mean", "max"] | int | Sequence[int] | None = "mean",
    lambda2: float | None = None,
    nu: float | None = None,
    D: ArrayLike | None = None,
    learn: Iterable[str] | None = None,
    posAlpha: bool = False,
    posD: bool = False,
    boundary: BoundaryName | None = None,
    lowpass: Literal["auto"] | float | None = "auto",
    crop_shape: int | Sequence[int] | None = None,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight | None = None,
    rho: Literal["auto"] | float | Mapping[str, float] = "auto",
    t0: float | None = None,
    average: bool | None = None,
    iter: int | None = None,
    batchsize: int | None = None,
    validation: Item | None = None,
    patience: int | None = None,
    model: ConvTaskDrivenModel | None = None,
    seed: Seed = 0,
    numThreads: int = -1,
    verbose: bool = False,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
) -> ConvTaskDrivenModel:
    """Learn a convolutional dictionary together with a predictor that works on its codes.

    The details of each signal are coded by `conv_lasso`. With pooling, a linear model on the pooled
    codes predicts a label or values. With ``pool=None``, a second bank of filters W turns the codes
    into a signal. The smooth part of the signal enters the prediction linearly.

    Training minimises ``mean(loss) + 0.5*nu*|W|^2`` over W and over atoms of norm at most 1. The
    method is that of `train_task_driven`: projected stochastic gradient with the step
    ``min(rho, rho*t0/t)``, from an unsupervised D and the W that is optimal for it.

    Parameters
    ----------
    X : array of shape ``(*shape, C, n)``, list of arrays, or iterable
        The training signals, in any units. Leave out n for one signal, and C too for one channel.
        The arrays in a list may have different sizes. If Y is left out, X is a stream of pairs
        (X, Y), or of triples (X, Y, sample_weight). A stream should be shuffled.
    Y : array, or list of arrays, default=None
        The targets. With pooling, they are n labels, or values of shape (n,) or (outputs, n). With
        ``pool=None``, they are signals of the sizes of those in X, with any number of channels.
    K : int, default=None
        The number of atoms. It is required unless `D` or `model` is given.
    atom_shape : int or tuple of int, default=None
        The width of an atom for 1-D signals, or its height and width for images. It is required
        unless `model` is given.
    lambda1 : float, default=None
        The weight of the l1 penalty on the codes, in the units of X. By default it is chosen on
        held-out training data. If `D` is left out too, each channel of X, and with the square loss
        each output, is first divided by its standard deviation.
    loss : {"square", "logistic", "hinge", "multi-logistic"} or Loss
        The loss of a prediction. With more than two classes, "logistic" and "hinge" train one
        dictionary per class, and "multi-logistic" trains one for all. With ``pool=None``, it is
        "square" or a `Loss` of the difference from the target, and is averaged over the samples.
    pool : {"mean", "max"}, int, tuple of int or None, default="mean"
        How each map of coefficients is reduced: to its mean, to its largest value, or to its mean
        in each cell of a grid with this many cells along each axis. None predicts a signal.
    lambda2 : float, default=None
        The weight of the ridge penalty on the codes. By default it is 0.1, or 1 if that is clearly
        better on held-out training data.
    nu : float, default=None
        The weight of the ridge penalty on W, for standardised features. By default it is chosen on
        held-out training data.
    D : array of shape ``(*atom_shape, C, K)``, default=None
        The initial atoms. By default, `train_conv` learns them from X. If Y holds signals with as
        many channels, atoms that are learned from Y are tried too.
    learn : str, default=None
        The parameters to learn: "D", "W" or "DW". By default both are learned.
    posAlpha : bool, default=False
        Whether the codes must be non-negative. Otherwise, the positive and the negative
        coefficients of an atom have separate weights.
    posD : bool, default=False
        Whether the atoms must be non-negative.
    boundary : {"inside", "free", "circular"}, default=None
        Whether atoms stay within the signal, hang over its ends, or wrap around. By default it is
        "inside" with pooling, and "free" without it.
    lowpass : "auto", float or None, default="auto"
        The strength with which `split_lowpass` separates the smooth part from the details. "auto"
        separates variations that are longer than three atoms. None codes the signals as they are.
    crop_shape : int or tuple of int, default=None
        With ``pool=None``, training cuts the signals into crops of this shape. By default a crop
        is up to 16 atoms long, or for images up to 5 by 5 atoms.
    classes : array, default=None
        All the labels. Give them if the start of a stream may lack some.
    sample_weight : array of shape (n,), default=None
        The non-negative weight of each signal's loss. Only the ratios of the weights matter.
    class_weight : dict or "balanced", default=None
        A factor for the weights of the signals of each class, by its label. "balanced" gives all
        the classes the same total weight. By default each factor is 1.
    rho : "auto", float or dict, default="auto"
        The initial step size. "auto" chooses one per parameter by short trials on held-out
        training data. A dict gives one per parameter that is learned, like ``model.rho``.
    t0 : float, default=None
        The iteration after which the step size falls as 1/t. By default it is a third of the
        default `iter`.
    average : bool, default=None
        Whether to return a running mean of the recent iterates, in place of the last iterate. By
        default it is true.
    iter : int, default=None
        The number of minibatches. By default it is 10 epochs, but from 300 to 3,000 minibatches.
        For a stream it is 3,000. With 0, the result has the unsupervised atoms.
    batchsize : int, default=None
        The number of signals or crops per minibatch. By default it is 32 signals, or crops with
        about 8,000 samples in all.
    validation : tuple (X, Y) or (X, Y, sample_weight), default=None
        Signals and targets that are scored at intervals. The scores go into the model's history.
    patience : int, default=None
        Stop after this many validation scores without a new best one, and return the best model.
    model : ConvTaskDrivenModel, default=None
        A model to train for `iter` more minibatches. It supplies the options that are left out.
    seed : int, Generator or None, default=0
        The seed of all random choices. None gives a different result in each call.
    numThreads : int, default=-1
        The number of threads. -1 uses all that are available. The result does not depend on it.
    verbose : bool, default=False
        Whether to show a progress bar on stderr.
    callback : callable, default=None
        A function that is given a `State` after each iteration. Training stops if it returns True.
    checkpoint : str or path, default=None
        A file in which progress is saved, and which `load` reads. The same call resumes from it.

    Returns
    -------
    ConvTaskDrivenModel
        The trained model, which takes signals of any size.

    Raises
    ------
    ArithmeticError
        If training diverges with a given `rho`.

    Warns
    -----
    UserWarning
        If the model does not clearly beat a constant prediction on held-out data.

    References
    ----------
    Mairal, Bach and Ponce, "Task-driven dictionary learning", 2012.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> noise = np.random.default_rng(0).normal(0, 0.1, (30, 1, 100))
    >>> labels = np.tile(["peak", "dip"], 50)
    >>> X = noise + np.eye(30)[:, None, 5 + np.arange(100) % 19] * np.tile([1, -1], 50)
    >>> model = spdict.train_conv_task_driven(X, labels, 2, 3, loss="logistic", iter=20)
    >>> model.predict([np.eye(12)[4], -np.eye(40)[30]]).tolist()
    ['peak', 'dip']
    """
    given = SimpleNamespace(**locals())
    loop = Loop.checked(verbose, callback, checkpoint)
    if model is not None:
        _adopt_model(given)
    reader = _reader(given, targets.checked_loss(loss)[0])
    source = _batches(given, reader)
    held_out, options = _held_out(validation, reader, source), _options(given, reader, source)
    architecture = _architecture(given, reader, options)
    earlier = None if model is None else arguments.continued(model, options, source, False)
    iterations = usual_iterations(source) if iter is None else checks.integer("iter", iter)
    learner = ConvTaskLearner(
        architecture, options, source, None, held_out, checks.seed(seed), iterations, earlier
    )
    names = "atom_shape", "C", "boundary", "pool", "lowpass", "crop_shape", "precision"
    identity: dict[str, Any] = job.of(learner, seed) | dict(zip(names, architecture, strict=False))
    with SerialBlas():
        progress = loop.run(learner, learner.first_iteration + iterations, job=identity)
        return ConvTaskDrivenModel(learner.finished(progress))
