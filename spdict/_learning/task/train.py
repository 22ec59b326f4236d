"""The public face of task-driven dictionary learning."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Literal, TypeAlias

from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas
from spdict._base import checks
from spdict._base.types import MatrixLike, Seed
from spdict._learning.loop import Callback, Loop
from spdict._learning.storage import FilePath
from spdict._learning.task import arguments, job, targets
from spdict._learning.task.learner import TaskLearner
from spdict._learning.task.model import TaskDrivenModel
from spdict._learning.task.options import ClassWeight, Schedule
from spdict._learning.task.start import usual_iterations
from spdict._proximal.losses import Loss

Batch: TypeAlias = tuple[MatrixLike, ArrayLike] | tuple[MatrixLike, ArrayLike, ArrayLike]


def train_task_driven(
    X: MatrixLike | Iterable[Batch],
    Y: ArrayLike | None = None,
    K: int | None = None,
    lambda1: float | None = None,
    *,
    loss: targets.LossName | Loss,
    lambda2: float | None = None,
    nu: float | None = None,
    D: ArrayLike | None = None,
    W: ArrayLike | None = None,
    Z: ArrayLike | None = None,
    nu2: float | None = None,
    learn: Iterable[str] | None = None,
    bilinear: bool = False,
    intercept: bool = True,
    posAlpha: bool | None = None,
    posD: bool = False,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight | None = None,
    X_unlabelled: MatrixLike | Iterable[MatrixLike] | None = None,
    mu: float | Sequence[float] | Schedule | None = None,
    rho: Literal["auto"] | float | Mapping[str, float] = "auto",
    t0: float | None = None,
    average: bool | None = None,
    iter: int | None = None,
    batchsize: int = 200,
    validation: Batch | None = None,
    patience: int | None = None,
    model: TaskDrivenModel | None = None,
    seed: Seed = 0,
    numThreads: int = -1,
    verbose: bool = False,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
) -> TaskDrivenModel:
    """Learn a dictionary together with a predictor that works on its sparse codes.

    The prediction for a signal x is ``W @ a + intercept``, where a is the lasso code of x in D.

    Training minimises this objective over D, whose atoms have norm at most 1, W, the intercept
    and Z::

        (1 - mu) * mean(loss) + mu * mean(lasso cost of X_unlabelled)
            + 0.5*nu*|W|^2 + 0.5*nu2*|Z|^2

    The method is projected stochastic gradient with the step ``min(rho, rho*t0/t)``, from an
    unsupervised D and the W that is optimal for it.

    If `lambda1`, `D` and `W` are all left out, the model is automatic. It chooses a scaling of X,
    the penalties and whether to add a linear term, on held-out training data, so X needs no
    preparation. `TaskDrivenModel` shows the choices. If any of the three is given, the model is the
    plain one of the paper, which codes X as it is.

    Parameters
    ----------
    X : array, memory map or sparse matrix of shape (m, n), or iterable
        The training signals, one per column. An iterable is a stream of pairs (X, Y), or of
        triples (X, Y, sample_weight). A stream should be shuffled. Its batches may have any sizes.
    Y : array of shape (n,) or (outputs, n), default=None
        The targets: numbers or text for a classification loss, and numbers for any other loss.
        Leave it out if X is a stream.
    K : int, default=None
        The number of atoms. By default it is that of D. Otherwise it is 1.5 sqrt(n), up to 400, in
        an automatic model, and 2m, from 10 to 100 and at most n/5, in a plain model.
    lambda1 : float, default=None
        The weight of the l1 penalty on the codes, in the units of X. An automatic model chooses
        it. With D or W, its default is a tenth of the typical distance from the mean signal.
    loss : {"square", "logistic", "hinge", "multi-logistic"} or Loss
        The loss of a prediction. With more than two classes, "logistic" and the smoothed "hinge"
        train each class against all the others, with one dictionary per class. "multi-logistic"
        is the softmax loss, with one dictionary for all classes.
    lambda2 : float, default=None
        The weight of the ridge penalty on the codes. By default it is 0.01 in an automatic model,
        and 0 in a plain model.
    nu : float, default=None
        The weight of the ridge penalty on W. By default it is chosen on held-out training data.
    D : array of shape (m, K) or Dictionary, default=None
        The initial dictionary. By default it is learned without the targets.
    W : array of shape (outputs, K), default=None
        The initial weights, shaped as in `TaskDrivenModel`. The intercept then starts at 0. By
        default, W starts at its optimum for the initial dictionary.
    Z : array of shape (r, m) or int, default=None
        The initial value of a linear map that is applied to the signals before they are coded. An
        integer r takes the first r principal directions. By default there is no map.
    nu2 : float, default=None
        The weight of the ridge penalty on Z. By default it is 0.
    learn : str, default=None
        The parameters to learn, from "D", "W" and "Z", such as "DW". By default all are learned.
    bilinear : bool, default=False
        If true, the prediction is ``x.T @ W @ a`` in place of ``W @ a``.
    intercept : bool, default=True
        Whether to add a constant to each output.
    posAlpha : bool, default=None
        Whether the codes must be non-negative. By default they are in an automatic model only.
    posD : bool, default=False
        Whether the atoms must be non-negative.
    classes : array, default=None
        All the labels. Give them if the start of a stream may lack some.
    sample_weight : array of shape (n,), default=None
        The non-negative weight of each signal's loss. Only the ratios of the weights matter.
    class_weight : dict or "balanced", default=None
        A factor for the weights of the signals of each class, by its label. "balanced" gives all
        the classes the same total weight. By default each factor is 1.
    X_unlabelled : array or sparse matrix of shape (m, n2), or iterable, default=None
        Signals without targets, or a stream of them, which the dictionary should also represent.
    mu : float, sequence of floats or callable, default=None
        The weight of the cost of `X_unlabelled`, from 0 to 1. A sequence divides training into
        stages of equal length. A callable is given the number of the iteration. By default, the
        two costs get equal sizes.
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
        The number of minibatches. By default it is 30 epochs, but from 300 (600 in an automatic
        model) to 20,000 minibatches. For a stream it is 6,000.
    batchsize : int, default=200
        The number of signals per minibatch.
    validation : tuple (X, Y) or (X, Y, sample_weight), default=None
        Signals and targets that are scored at intervals. The scores go into the model's history.
    patience : int, default=None
        Stop after this many validation scores without a new best one, and return the best model.
    model : TaskDrivenModel, default=None
        A model to train for `iter` more minibatches. It supplies the options that are left out.
    seed : int, Generator or None, default=0
        The seed of all random choices. None gives a different result in each call.
    numThreads : int, default=-1
        The number of threads. -1 uses all that are available.
    verbose : bool, default=False
        Whether to show a progress bar on stderr.
    callback : callable, default=None
        A function that is given a `State` after each iteration. Training stops if it returns True.
    checkpoint : str or path, default=None
        A file in which progress is saved, and which `load` reads. The same call resumes from it.

    Returns
    -------
    TaskDrivenModel
        The trained model.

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
    >>> X = np.random.default_rng(0).standard_normal((5, 400))
    >>> labels = np.where(X[0] > 0, "up", "down")
    >>> model = spdict.train_task_driven(X, labels, K=10, loss="logistic")
    >>> model.predict([[2, -2], [0, 0], [0, 0], [0, 0], [0, 0]]).tolist()
    ['up', 'down']
    """
    given = SimpleNamespace(**locals())
    loop = Loop.checked(verbose, callback, checkpoint)
    loss_name, size = targets.checked_loss(loss)[0], checks.integer("batchsize", batchsize, 1)
    source, is_flat = arguments.labelled_batches(X, Y, sample_weight, loss_name, size)
    unlabelled = arguments.unlabelled_batches(X_unlabelled, source.parts[0].shape[0], size)
    held_out = arguments.validation_pair(validation, source, loss_name)
    options = arguments.checked_options(given, source, is_flat)
    earlier = None
    if model is not None:
        checks.require(model._learner == TaskLearner.name, f"model is from {model._learner}")
        model._signals(source.parts[0][:, :1])
        earlier = arguments.continued(model, options, source, unlabelled is not None)
    is_automatic = options.is_automatic if model is None else model.scaling is not None
    iterations = (
        usual_iterations(source, is_automatic) if iter is None else checks.integer("iter", iter)
    )
    learner = TaskLearner(
        options, source, unlabelled, held_out, checks.seed(seed), iterations, earlier
    )
    with SerialBlas():
        progress = loop.run(
            learner, learner.first_iteration + iterations, job=job.of(learner, seed)
        )
        return TaskDrivenModel(learner.finished(progress))
