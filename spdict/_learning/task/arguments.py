"""The arguments of `train_task_driven`, checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from spdict._base import arrays, checks
from spdict._base.types import Array, Signals
from spdict._learning import batches as batching
from spdict._learning.batches import Batches, Shuffled, Stream
from spdict._learning.storage import Progress
from spdict._learning.task import model as models
from spdict._learning.task import targets
from spdict._learning.task.model import TaskDrivenModel
from spdict._learning.task.options import Options, Schedule


def usual_atoms(source: Batches) -> int:
    """Few enough that the atoms cannot simply be the training signals."""
    most = max(source.count // 5, 2) if isinstance(source, Shuffled) else 100
    return min(max(2 * source.parts[0].shape[0], 10), 100, most)


def _pair(names: tuple[str, str], pair: Any, loss_name: str) -> tuple[Signals, Array]:
    checks.require(
        isinstance(pair, tuple | list) and len(pair) == 2, f"{names[0]} must be a pair (X, Y)"
    )
    signals = checks.signals(names[0], pair[0])
    checks.finite(names[0], signals)
    rows, count = signals.shape
    return signals, targets.checked_targets(names[1], pair[1], count, loss_name, rows)


def _is_vector(Y: object) -> bool:
    return len(arrays.unwrapped("Y", Y).shape) == 1


def labelled_batches(X: Any, Y: object, loss_name: str, size: int) -> tuple[Batches, bool]:
    """The batches, and whether the targets came as a vector."""
    if not batching.is_stream(X):
        signals = checks.training_signals("X", X)
        return Shuffled(_pair(("X", "Y"), (signals, Y), loss_name), size), _is_vector(Y)
    checks.require(Y is None, "a stream X yields pairs (X, Y): leave Y out")
    are_vectors = set()

    def check(item: Any) -> tuple[Array, Array]:
        signals, labels = _pair(("each batch of X", "its Y"), item, loss_name)
        are_vectors.add(_is_vector(item[1]))
        return checks.matrix("X", signals), labels

    return Stream(X, check, size), are_vectors == {True}


def unlabelled_batches(X: object, rows: int, size: int) -> Batches | None:
    if X is None:
        return None
    source = batching.of_signals("X_unlabelled", X, size)
    checks.require_rows("X_unlabelled", source.parts[0], rows, "X has")
    return source


def validation_pair(pair: object, source: Batches, loss_name: str) -> tuple[Signals, Array] | None:
    if pair is None:
        return None
    held_out = _pair(("validation", "its Y"), pair, loss_name)
    heights = [part.shape[0] for part in source.parts]
    checks.require(
        [part.shape[0] for part in held_out] == heights and held_out[0].shape[1],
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


def unlabelled_weight(
    mu: object, has_unlabelled: bool
) -> float | tuple[float, ...] | Schedule | None:
    if mu is None:
        return None
    result = mu
    if not callable(mu):
        stages = tuple(checks.number("mu", v, 0, 1) for v in checks.real_array("mu", mu).ravel())
        checks.require(stages, "mu is empty")
        result = stages[0] if len(stages) == 1 else stages
    checks.require(has_unlabelled or result == 0, "mu needs X_unlabelled")
    return result  # type: ignore[return-value]


def continued(
    model: TaskDrivenModel, options: Options, source: Batches, has_unlabelled: bool
) -> Progress:
    """The model's progress, under those options that were given anew."""
    progress = model._progress
    settings = progress.settings
    model._signals(source.parts[0][:, :1])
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
    arrays = progress.arrays
    is_same_run = (
        settings["rho"].keys() == model.rho.keys()
        and settings.get("average") == progress.settings.get("average")
        and (options.patience is not None or "best.D.0" not in arrays)
    )
    if not is_same_run:  # go on from the parameters that the model shows
        arrays = {k: array for k, array in arrays.items() if not k.startswith(("best.", "mean."))}
        arrays |= models.arrays_of(model._parameters)
    return replace(progress, arrays=arrays, settings=settings)
