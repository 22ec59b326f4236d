"""The public face of task-driven dictionary learning."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.types import MatrixLike, Seed
from spdict._learning import identity
from spdict._learning.loop import Callback, Loop
from spdict._learning.storage import FilePath
from spdict._learning.task import arguments, job, targets
from spdict._learning.task.learner import TaskLearner
from spdict._learning.task.model import TaskDrivenModel
from spdict._learning.task.options import Options, Schedule
from spdict._learning.task.start import usual_iterations
from spdict._proximal.losses import Loss


def train_task_driven(
    X: MatrixLike | Iterable[tuple[MatrixLike, ArrayLike]],
    Y: ArrayLike | None = None,
    K: int | None = None,
    lambda1: float | None = None,
    *,
    loss: str | Loss,
    lambda2: float | None = None,
    nu: float | None = None,
    D: ArrayLike | None = None,
    W: ArrayLike | None = None,
    Z: ArrayLike | None = None,
    nu2: float | None = None,
    learn: Iterable[str] | None = None,
    bilinear: bool = False,
    intercept: bool = True,
    posAlpha: bool = False,
    posD: bool = False,
    classes: ArrayLike | None = None,
    X_unlabelled: MatrixLike | Iterable[MatrixLike] | None = None,
    mu: float | Sequence[float] | Schedule | None = None,
    rho: str | float | Mapping[str, float] = "auto",
    t0: float | None = None,
    average: bool | None = None,
    iter: int | None = None,
    batchsize: int = 200,
    validation: tuple[MatrixLike, ArrayLike] | None = None,
    patience: int | None = None,
    model: TaskDrivenModel | None = None,
    seed: Seed = 0,
    numThreads: int = -1,
    verbose: bool = False,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
) -> TaskDrivenModel:
    """Minimise the mean of ``loss(y, W a + intercept)``, where a is the lasso code of Zx in D.

    In full, over D (atoms in the unit ball), W, the intercept and Z::

        (1 - mu) * mean(loss) + mu * mean(lasso cost of X_unlabelled)
            + 0.5*nu*|W|^2 + 0.5*nu2*|Z|^2

    The method is projected stochastic gradient with the step ``min(rho, rho*t0/t)``, from an
    unsupervised D and the W that is optimal for it. Defaults follow the scales of X and Y.

    Parameters
    ----------
    X : (m, n) array, memory map or sparse matrix; or an iterable of pairs (X, Y)
        One signal a column. A stream should be shuffled; its batches may have any sizes.
    Y : (n,) or (outputs, n) array
        Labels of any kind for a classification loss, and otherwise numbers.
    K : int
        The number of atoms: by default that of D, or 2m, from 10 to 100 and at most n/5.
    lambda1 : float
        By default, a tenth of the typical distance of a signal from the mean signal, without
        extreme signals.
    loss : {"square", "logistic", "hinge", "multi-logistic"} or Loss
        With more than two classes, "logistic" and the smoothed "hinge" train one class against
        all, each with its own dictionary; "multi-logistic" is the softmax on one dictionary.
    lambda2, nu2 : float
        By default 0.
    nu : float
        By default, chosen on held-out training data.
    D, W : arrays
        Starting values, shaped as in `TaskDrivenModel`. With W, the intercept starts at 0.
    Z : (r, m) array, or int r
        A linear map of the signals, to start from. A number takes r principal directions.
    learn : str
        Which of "D", "W" and "Z" to learn, such as "DW". By default, all.
    bilinear : bool
        Predict ``x.T @ W @ a`` in place of ``W @ a``.
    intercept : bool
    posAlpha, posD : bool
        Make the codes, or the atoms, non-negative.
    classes : array
        All the labels, if the start of a stream may lack some.
    X_unlabelled : as X, without targets
    mu : float, sequence or callable
        A sequence is a schedule of equal stages; a callable is given the iteration. By default
        it gives the two costs equal sizes.
    rho : "auto", float or dict
        "auto" chooses a step for each parameter by short trials on held-out training data.
        A dict gives one for each parameter that is learned, as in ``model.rho``.
    t0 : float
        By default, a third of the default `iter`.
    average : bool
        Return a running mean of the recent iterates, or else the last. By default, true.
    iter : int
        The number of minibatches. By default 30 epochs, but from 300 to 20,000; 6,000 for a stream.
    batchsize : int
    validation : (X, Y)
        Scored at intervals, into the history.
    patience : int
        Stop after so many scores without a new best, and return the best model.
    model : TaskDrivenModel
        Go on from this one for `iter` more. It supplies the options that are left out.
    seed : int, Generator or None
    numThreads : int
    verbose : bool
        Show a progress bar on stderr.
    callback : callable
        Given a `State` after each iteration. Training stops if it returns True.
    checkpoint : path
        Progress is saved to this file, which `load` reads. The same call goes on from there.

    Returns
    -------
    TaskDrivenModel

    Raises
    ------
    ArithmeticError
        If training diverges with a given `rho`.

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
    loop = Loop.checked(verbose, callback, checkpoint)
    loss_name, loss_function = targets.checked_loss(loss)
    size = checks.integer("batchsize", batchsize, 1)
    source, is_flat = arguments.labelled_batches(X, Y, loss_name, size)
    rows = source.parts[0].shape[0]
    unlabelled = arguments.unlabelled_batches(X_unlabelled, rows, size)
    held_out = arguments.validation_pair(validation, source, loss_name)
    checks.require(patience is None or held_out is not None, "patience needs validation")
    is_classification = loss_name in targets.CLASSIFICATION
    checks.require(classes is None or is_classification, "classes needs a classification loss")

    atoms, weights = arguments.parameter("D", D), arguments.parameter("W", W)
    Z = None if Z is None else checks.real_array("Z", Z)
    is_size = Z is not None and Z.size == 1 and (rows > 1 or Z.ndim == 0)
    mapping = None if is_size else arguments.parameter("Z", Z)
    atom_count = checks.optional_count("K", K)
    with_intercept, has_map = checks.flag("intercept", intercept), Z is not None
    dtype = checks.precision(
        source.parts[0], atoms, weights, mapping, None if is_classification else source.parts[1]
    )
    if model is not None:
        if not isinstance(model, TaskDrivenModel):
            raise TypeError(f"model must be a TaskDrivenModel, not {type(model).__name__}")
        checks.require(
            all(given is None for given in (D, W, Z, classes))
            and atom_count in (None, model.D.shape[-1]),
            "a model brings its own K, D, W, Z and classes",
        )
        checks.require(
            with_intercept or not model._progress.settings["intercept"],
            "the model has an intercept",
        )
        with_intercept, has_map, dtype = (
            model._progress.settings["intercept"],
            model.Z is not None,
            model.D.dtype,
        )
        learn = [name for name in model.rho if name != "intercept"] if learn is None else learn
    checks.require(has_map or not nu2, "nu2 needs Z")
    learned = arguments.learned_names(learn, has_map, with_intercept)
    options = Options(
        loss_name=loss_name,
        loss=loss_function,
        dtype=dtype,
        atom_count=checks.integer(
            "K",
            atom_count or (arguments.usual_atoms(source) if atoms is None else atoms.shape[-1]),
            1,
            checks.MOST_ATOMS,
        ),
        lambda1=None if lambda1 is None else checks.number("lambda1", lambda1),
        lambda2=None if lambda2 is None else checks.number("lambda2", lambda2),
        nu=None if nu is None else checks.number("nu", nu),
        nu2=None if nu2 is None else checks.number("nu2", nu2),
        D=atoms,
        W=weights,
        Z=checks.integer("Z", Z, 1, rows) if is_size else mapping,
        learn=learned,
        bilinear=checks.flag("bilinear", bilinear),
        intercept=with_intercept,
        positive_codes=checks.flag("posAlpha", posAlpha),
        positive_atoms=checks.flag("posD", posD),
        classes=None if classes is None else targets.checked_labels("classes", classes),
        flat=is_flat or is_classification,
        mu=arguments.unlabelled_weight(mu, unlabelled is not None),
        rho=arguments.steps(rho, learned),
        t0=None if t0 is None else checks.positive("t0", t0),
        average=None if average is None else checks.flag("average", average),
        patience=None if patience is None else checks.integer("patience", patience, 1),
        threads=thread_count(numThreads),
        verbose=checks.flag("verbose", verbose),
    )
    earlier = (
        None
        if model is None
        else arguments.continued(model, options, source, unlabelled is not None)
    )
    iterations = usual_iterations(source) if iter is None else checks.integer("iter", iter)
    if callable(options.mu):
        options = replace(
            options, mu=identity.Schedule(options.mu, model.iteration if model is not None else 0)
        )
    learner = TaskLearner(
        options, source, unlabelled, held_out, checks.seed(seed), iterations, earlier
    )
    with SerialBlas():
        progress = loop.run(
            learner, learner.first_iteration + iterations, job=job.of(learner, seed)
        )
        learner.require_useful(progress)
    return TaskDrivenModel(progress)
