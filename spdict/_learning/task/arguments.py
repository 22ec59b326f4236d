"""The arguments of `train_task_driven`, checked."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, TypeVar

from spdict._backend.kronecker import Kronecker
from spdict._backend.threads import thread_count, user_code
from spdict._base import arrays, checks
from spdict._base.columns import cheapest_form
from spdict._base.types import Array
from spdict._learning import batches as batching
from spdict._learning import identity
from spdict._learning.batches import Batches, Shuffled, Stream
from spdict._learning.storage import Progress
from spdict._learning.task import targets
from spdict._learning.task.examples import Samples
from spdict._learning.task.factors import Factorisation, block_diagonal
from spdict._learning.task.model import TaskDrivenModel
from spdict._learning.task.options import ClassWeight, Options, Schedule
from spdict._learning.task.state import TrainingState

T = TypeVar("T")


def usual_atoms(source: Batches) -> int:
    """Few enough that the atoms cannot simply be the training signals."""
    most = max(source.count // 5, 2) if isinstance(source, Shuffled) else 100
    return min(max(2 * source.parts[0].shape[0], 10), 100, most)


def checked_weights(name: str, value: object, count: int) -> Array:
    weights = checks.real_array(name, value).astype(float)
    checks.require(
        weights.shape == (count,),
        f"{name} must have one weight for each of the {count} signals, not shape {weights.shape}",
    )
    checks.finite(name, weights)
    checks.require((weights >= 0).all(), f"{name} must not be negative")
    return weights[None]


def _samples(names: tuple[str, str, str], given: Any, loss_name: str) -> Samples:
    checks.require(
        isinstance(given, tuple | list) and len(given) in (2, 3),
        f"{names[0]} must be a pair (X, Y), or (X, Y, sample_weight)",
    )
    signals = checks.signals(names[0], given[0])
    checks.finite(names[0], signals)
    rows, count = signals.shape
    values = targets.checked_targets(names[1], given[1], count, loss_name, rows)
    weights = (checked_weights(names[2], w, count) for w in given[2:] if w is not None)
    return signals, values, *weights


def _is_vector(Y: object) -> bool:
    return len(arrays.unwrapped("Y", Y).shape) == 1


def labelled_batches(
    X: Any, Y: object, sample_weight: object, loss_name: str, size: int
) -> tuple[Batches, bool]:
    """The batches, and whether the targets came as a vector."""
    if not batching.is_stream(X):
        signals = checks.training_signals("X", X)
        samples = _samples(("X", "Y", "sample_weight"), (signals, Y, sample_weight), loss_name)
        return Shuffled(samples, size), _is_vector(Y)
    checks.require(Y is None, "a stream X yields pairs (X, Y): leave Y out")
    checks.require(
        sample_weight is None, "to weight a stream X, let it yield (X, Y, sample_weight)"
    )
    are_vectors = set()

    def check(item: Any) -> Samples:
        signals, *rest = _samples(
            ("each batch of X", "its Y", "its sample_weight"), item, loss_name
        )
        are_vectors.add(_is_vector(item[1]))
        return cheapest_form(signals), *rest

    return Stream(X, check, size), are_vectors == {True}


def unlabelled_batches(X: object, rows: int, size: int) -> Batches | None:
    if X is None:
        return None
    source = batching.of_signals("X_unlabelled", X, size, keeps_sparse=True)
    checks.require_rows("X_unlabelled", source.parts[0], rows, "X has")
    return source


def validation_pair(pair: object, source: Batches, loss_name: str) -> Samples | None:
    if pair is None:
        return None
    held_out = _samples(("validation", "its Y", "its sample_weight"), pair, loss_name)
    heights = [part.shape[0] for part in source.parts[:2]]
    checks.require(
        [part.shape[0] for part in held_out[:2]] == heights and held_out[0].shape[1],
        f"validation must have some columns, and the {heights} rows of X and Y"
        + (checks.transposition_hint("X") if held_out[0].shape[1] == heights[0] else ""),
    )
    return held_out


def parameter(name: str, value: object) -> Array | None:
    if value is None:
        return None
    array = checks.real_array(name, value)
    checks.require(
        array.size and array.ndim in ((1, 2, 3) if name == "W" else (2, 3)),
        f"{name} must be a matrix, not of shape {array.shape}",
    )
    checks.finite(name, array)
    return array


def learned_names(learn: Iterable[str] | None, has_map: bool, intercept: bool) -> tuple[str, ...]:
    available = ("D", "W", "Z") if has_map else ("D", "W")
    names = set(available if learn is None else learn if isinstance(learn, Iterable) else ())
    checks.require(
        names and names <= set(available),
        f"learn must name some of {', '.join(available)}, not {learn!r}",
    )
    return (*sorted(names), *["intercept"] * (intercept and "W" in names))


def steps(rho: object, learned: tuple[str, ...]) -> dict[str, float] | None:
    if isinstance(rho, str):
        checks.choice("rho (unless it is a number)", rho, ["auto"])
        return None
    if not isinstance(rho, Mapping):
        return dict.fromkeys(learned, checks.positive("rho", rho))
    given = {"intercept": rho.get("W"), **rho} if "intercept" in learned else rho
    checks.require(given.keys() == set(learned), f"rho must have a step for each of {learned}")
    return {name: checks.positive(f"rho['{name}']", given[name]) for name in learned}


def _users_mu(mu: Schedule, iteration: int) -> float:
    with user_code():
        return mu(iteration)


def unlabelled_weight(
    mu: object, has_unlabelled: bool, first_iteration: int
) -> float | tuple[float, ...] | Schedule | None:
    if mu is None:
        return None
    result: float | tuple[float, ...] | Schedule
    if callable(mu):
        result = identity.Schedule(functools.partial(_users_mu, mu), first_iteration)
    else:
        stages = tuple(checks.number("mu", v, 0, 1) for v in checks.real_array("mu", mu).ravel())
        checks.require(stages, "mu is empty")
        result = stages[0] if len(stages) == 1 else stages
    checks.require(has_unlabelled or result == 0, "mu needs X_unlabelled")
    return result


def _class_weight(given: SimpleNamespace, has_classes: bool) -> ClassWeight | None:
    value = given.class_weight
    if value is None and given.model is not None:
        value = given.model._settings.get("class_weight")
        if isinstance(value, list):
            value = dict(zip(given.model.classes.tolist(), value, strict=True))
    if value is None:
        return None
    checks.require(has_classes, "class_weight needs a classification loss")
    if isinstance(value, Mapping):
        return {label: checks.number(f"class_weight[{label!r}]", value[label]) for label in value}
    checks.choice("class_weight (unless it is a dict)", value, ["balanced"])
    return "balanced"


def _optional(check: Callable[..., T], name: str, value: object, *limits: int) -> T | None:
    return None if value is None else check(name, value, *limits)


def _atoms(D: object) -> tuple[Array | None, Factorisation | None]:
    if not isinstance(D, Kronecker):
        return parameter("D", D), None
    return block_diagonal(D.factors), Factorisation([factor.shape for factor in D.factors])


def _require_fitting_model(given: SimpleNamespace) -> None:
    model = given.model
    if not isinstance(model, TaskDrivenModel):
        raise TypeError(f"model must be a TaskDrivenModel, not {type(model).__name__}")
    checks.require(
        all(value is None for value in (given.D, given.W, given.Z, given.classes))
        and checks.optional_count("K", given.K) in (None, model._shape[1]),
        "a model brings its own K, D, W, Z and classes",
    )
    checks.require(
        given.intercept or not model._settings["intercept"], "the model has an intercept"
    )


def checked_options(given: SimpleNamespace, source: Batches, is_flat: bool) -> Options:
    """`given` has the arguments of `train_task_driven`, under their names."""
    loss_name, loss = targets.checked_loss(given.loss)
    has_classes, rows = loss_name in targets.CLASSIFICATION, source.parts[0].shape[0]
    checks.require(given.classes is None or has_classes, "classes needs a classification loss")
    checks.require(
        given.patience is None or given.validation is not None, "patience needs validation"
    )
    (D, factorisation), W = _atoms(given.D), parameter("W", given.W)
    Z = _optional(checks.real_array, "Z", given.Z)
    is_size = Z is not None and Z.size == 1 and (rows > 1 or Z.ndim == 0)
    mapping = None if is_size else parameter("Z", Z)
    intercept, has_map = checks.flag("intercept", given.intercept), Z is not None
    dtype = checks.precision(
        source.parts[0], D, W, mapping, None if has_classes else source.parts[1]
    )
    learn, first_iteration = given.learn, 0
    if (model := given.model) is not None:
        _require_fitting_model(given)
        intercept, has_map, dtype = (
            model._settings["intercept"],
            model.Z is not None,
            model._parameters[0].D.dtype,
        )
        learn = model.rho.keys() - {"intercept"} if learn is None else learn
        first_iteration = model.iteration
    checks.require(has_map or not given.nu2, "nu2 needs Z")
    learned = learned_names(learn, has_map, intercept)
    K = checks.optional_count("K", given.K) or (
        usual_atoms(source) if D is None else (factorisation or D).shape[-1]
    )
    return Options(
        loss_name=loss_name,
        loss=loss,
        dtype=dtype,
        atom_count=checks.integer("K", K, 1, checks.MOST_ATOMS),
        has_atom_count=checks.optional_count("K", given.K) is not None,
        lambda1=_optional(checks.number, "lambda1", given.lambda1),
        lambda2=_optional(checks.number, "lambda2", given.lambda2),
        nu=_optional(checks.number, "nu", given.nu),
        nu2=_optional(checks.number, "nu2", given.nu2),
        D=D,
        W=W,
        Z=checks.integer("Z", Z, 1, rows) if is_size else mapping,
        learn=learned,
        bilinear=checks.flag("bilinear", given.bilinear),
        intercept=intercept,
        positive_codes=_optional(checks.flag, "posAlpha", given.posAlpha),
        positive_atoms=checks.flag("posD", given.posD),
        classes=_optional(targets.checked_labels, "classes", given.classes),
        class_weight=_class_weight(given, has_classes),
        flat=is_flat or has_classes,
        mu=unlabelled_weight(given.mu, given.X_unlabelled is not None, first_iteration),
        rho=steps(given.rho, learned),
        t0=_optional(checks.positive, "t0", given.t0),
        average=_optional(checks.flag, "average", given.average),
        patience=_optional(checks.integer, "patience", given.patience, 1),
        threads=thread_count(given.numThreads),
        verbose=checks.flag("verbose", given.verbose),
        factorisation=factorisation,
    )


def continued(
    model: TaskDrivenModel, options: Options, source: Batches, has_unlabelled: bool
) -> Progress:
    """The model's progress, under those options that were given anew."""
    progress = model._progress
    settings = progress.settings
    checks.require(
        options.loss_name == settings["loss"], f"the model's loss is {settings['loss']!r}"
    )
    for name, flag in (
        ("bilinear", options.bilinear),
        ("posAlpha", options.positive_codes),
        ("posD", options.positive_atoms),
    ):
        checks.require(settings[name] or not flag, f"the model was trained without {name}")
    checks.require(
        options.loss_name != "square" or source.parts[1].shape[0] == settings["outputs"],
        f"the model predicts {settings['outputs']} rows of Y",
    )
    names = "lambda1", "lambda2", "nu", "nu2", "rho", "t0", "average"
    given = {name: getattr(options, name) for name in names}
    given["class_weight"] = model._task.weights_of_classes(options.class_weight)
    given["mu"] = options.mu if isinstance(options.mu, float) else None if has_unlabelled else 0.0
    settings = settings | {name: value for name, value in given.items() if value is not None}
    checks.require(
        options.mu is not None
        or (settings["mu"] is not None and has_unlabelled == (settings["mu"] > 0)),
        "give mu: the model has none for X_unlabelled",
    )
    checks.require(
        set(options.learn) <= settings["rho"].keys(),
        "give rho: the model has no step for some of learn",
    )
    settings["rho"] = {name: settings["rho"][name] for name in options.learn}
    state = TrainingState.of(progress.arrays)
    is_same_run = (
        settings["rho"].keys() == model.rho.keys()
        and settings.get("average") == progress.settings.get("average")
        and (options.patience is not None or not state.best)
    )
    if not is_same_run:  # resume from the parameters that the user sees
        state = state._replace(
            iterate=state.result, mean=[], best=[], best_score=None, checks_since_best=None
        )
    # A format 1 checkpoint identifies the model by its arrays in their original order.
    stored = state.to_arrays() | model._preprocessing.to_arrays()
    ordered = {name: stored[name] for name in progress.arrays if name in stored}
    return replace(progress, arrays=ordered, settings=settings)
