"""Where training starts: an unsupervised D, the W that is optimal for it, and the settings."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from spdict._base import checks
from spdict._base.scales import distances, median_column
from spdict._base.types import Array
from spdict._coding.coders import Coder, Lasso
from spdict._kernels import kernels
from spdict._learning import atoms as atom_tools
from spdict._learning import online
from spdict._learning.batches import Batches, Shuffled, Stream
from spdict._learning.loop import Loop
from spdict._learning.storage import Progress
from spdict._learning.task.head import Units
from spdict._learning.task.options import Options, Schedule
from spdict._learning.task.predictor import Predictor, ProjectedGradient, mapped
from spdict._learning.task.screen import Screen
from spdict._learning.task.state import Parameters, Settings, TrainingState
from spdict._learning.task.targets import CLASSIFICATION, Task
from spdict._learning.task.tuning import Sample, loss_weight
from spdict._proximal.penalties import unit_ball

SAMPLE_SIGNALS = 100_000
SAMPLE_ENTRIES = 2**25
PROBE_SIGNALS = 2000
LAMBDA1 = 0.1  # of the spread of the signals
# If signals vary widely in size, their spread is that of the largest few, and many would get no
# code. The median distance is used if the spread is over this many times as large.
SPREAD_PER_MEDIAN = 2.0
LEAST_SPREAD = 0.1  # of the spread, in case most signals are nearly the same
EPOCHS = 30


def sample_of(batches: Batches, options: Options, seed: int) -> tuple[Array, ...]:
    rows = batches.parts[0].shape[0] * (8 if options.bilinear else 1)
    count = min(max(SAMPLE_ENTRIES // rows, 1000), SAMPLE_SIGNALS)
    signals, *targets = screen_of(batches, options, seed).ordinary(batches.sample(seed, count))
    return (checks.column_major(signals, options.dtype), *targets)


def screen_of(batches: Batches, options: Options, seed: int) -> Screen:
    return Screen(batches.sample(seed, PROBE_SIGNALS), options.loss_name in CLASSIFICATION)


def _task(options: Options, targets: Array) -> Task:
    if options.loss_name in CLASSIFICATION:
        return Task.of_classes(
            options.loss_name, targets if options.classes is None else options.classes
        )
    outputs = getattr(options.loss, "outputs", len(targets))
    return Task(options.loss_name, checks.integer("loss.outputs", outputs, 1))


def _principal_directions(signals: Array, count: int) -> Array:
    scaled = signals / signals.dtype.type(atom_tools.typical_norm(signals, signals.dtype))
    directions = np.linalg.eigh(scaled @ scaled.T)[1]
    return np.asfortranarray(directions[:, : -count - 1 : -1].T)


def _unsupervised_atoms(signals: Array, coder: Coder, options: Options, seed: int) -> Array:
    source = Shuffled((signals,), 512)
    settings = online.Options(
        coder,
        options.atom_count,
        options.dtype,
        unit_ball(options.positive_atoms),
        until_converged=True,
    )
    learner = online.OnlineLearner(source, settings, seed, options.threads)
    return Loop(options.verbose).run(learner, None).arrays["D"]


def _one_for_each(name: str, given: Array, shape: tuple[int, int], count: int) -> list[Array]:
    """The same matrix for each predictor, or else one each, laid out as a model has them."""
    whole = given.size == count * math.prod(shape) and given.shape[-1] == shape[1]
    checks.require(
        whole or given.shape == shape, f"{name} must have shape {shape}, not {given.shape}"
    )
    parts = given.reshape(count, *shape) if whole else [given] * count
    return [np.array(part, order="F") for part in parts]


def _starting_map(options: Options, signals: Array, count: int) -> Sequence[Array | None]:
    if options.Z is None:
        return [None] * count
    given = _principal_directions(signals, options.Z) if isinstance(options.Z, int) else options.Z
    shape = given.shape[-2], len(signals)
    return _one_for_each("Z", given.astype(options.dtype), shape, count)


def _starting_atoms(
    options: Options, inputs: Array, coder: Coder, seed: int, count: int
) -> list[Array]:
    """Given atoms are projected on their constraint only if they are to be learned."""
    given = _unsupervised_atoms(inputs, coder, options, seed) if options.D is None else options.D
    atoms = _one_for_each(
        "D", given.astype(options.dtype), (len(inputs), options.atom_count), count
    )
    if options.D is not None and "D" in options.learn:
        for part in atoms:
            kernels(options.dtype).project_atoms(
                part, unit_ball(options.positive_atoms), options.threads
            )
    return atoms


def _given_head(options: Options, sample: Sample, parameters: list[Parameters]) -> list[Parameters]:
    """The caller's W, with an intercept of zero."""
    assert options.W is not None
    outputs = len(sample.units.constant)
    shape = outputs * (len(sample.signals) if options.bilinear else 1), options.atom_count
    weights = _one_for_each(
        "W", np.atleast_2d(options.W).astype(options.dtype), shape, len(parameters)
    )
    pairs = zip(parameters, weights, strict=True)
    return [part._replace(W=W, intercept=np.zeros(outputs)) for part, W in pairs]


def require_codes(predictor: Predictor, parameters: list[Parameters], signals: Array) -> None:
    for part in parameters:
        if not any(predictor.codes(part, some).values.size for some in (signals[:, :3], signals)):
            largest = abs(part.D.T @ mapped(part.Z, signals)).max()
            raise ValueError(
                f"every code is zero with lambda1={predictor.coder.lambda1:g}: lower lambda1 to"
                f" well under {largest:.3g}, the largest correlation of an atom with a signal"
                + (", or lower rho" if largest else "")
            )


def first_progress(
    options: Options, batches: Batches, unlabelled: Batches | None, seed: int
) -> Progress:
    signals, labels = sample_of(batches, options, seed)
    others = None if unlabelled is None else sample_of(unlabelled, options, seed)[0]
    task = _task(options, labels if isinstance(batches, Stream) else np.asarray(batches.parts[1]))
    targets = task.encode(labels)
    maps = _starting_map(options, signals, task.predictors)

    pool = signals if others is None else np.vstack([signals.T, others.T]).T
    inputs = mapped(maps[0], pool)
    code_norm = atom_tools.typical_norm(inputs, options.dtype)
    checks.require(inputs.any(), "every signal in X is zero, so there is nothing to learn from")
    lambda1 = (
        LAMBDA1 * _spread(inputs, code_norm, seed) if options.lambda1 is None else options.lambda1
    )
    coder = Lasso(lambda1, options.lambda2 or 0.0, positive=options.positive_codes)
    predictor = Predictor(coder, options.bilinear, options.threads)
    atoms = _starting_atoms(options, inputs, coder, seed, task.predictors)
    parameters = [Parameters(D, Z=Z) for D, Z in zip(atoms, maps, strict=True)]
    del pool, inputs
    require_codes(predictor, parameters, Shuffled((signals,), 1).sample(seed, PROBE_SIGNALS)[0])

    units = Units.of(
        options.loss, targets[0], task.outputs, task.classes is not None, options.intercept
    )
    signal_norm = atom_tools.typical_norm(signals, options.dtype)
    sample = Sample(
        options, predictor, signals, targets, others, units, signal_norm, code_norm, seed
    )
    if options.W is not None:
        parameters = _given_head(options, sample, parameters)
    mu = sample.balanced_mu() if options.mu is None else options.mu
    weight = loss_weight(_typical(mu))
    nu = weight * sample.tuned_nu(parameters) if options.nu is None else options.nu
    optimiser = ProjectedGradient(
        predictor, options.loss, nu, options.nu2 or 0.0, options.positive_atoms
    )
    rho = options.rho or sample.tuned_rates(parameters, optimiser, _typical(mu), batches.size)
    if options.W is None:
        parameters = sample.fitted(parameters, slice(None), nu / weight)

    settings: Settings = {
        "loss": task.loss_name,
        "outputs": task.outputs,
        "flat": options.flat,
        "bilinear": options.bilinear,
        "intercept": options.intercept,
        "posAlpha": options.positive_codes,
        "posD": options.positive_atoms,
        "lambda1": lambda1,
        "lambda2": coder.lambda2,
        "nu": nu,
        "nu2": optimiser.nu2,
        "mu": mu if isinstance(mu, float) else None,
        "rho": rho,
        "t0": usual_iterations(batches) / 3 if options.t0 is None else options.t0,
        "average": options.average is not False,
        "seed": seed,
        "constant_loss": units.constant_loss,
        "loss_unit": units.loss,
    }
    return Progress(TrainingState(parameters, classes=task.classes).to_arrays(), dict(settings))


def _spread(signals: Array, norm: float, seed: int) -> float:
    """The typical distance from the mean signal: what the codes must resolve."""
    mean_norm = float(np.linalg.norm(signals.mean(axis=1, dtype=float)))
    spread = math.sqrt(max(norm**2 - mean_norm**2, 1e-6 * norm**2))
    some = Shuffled((signals,), 1).sample(seed, PROBE_SIGNALS)[0]
    sizes = distances(some, median_column(some))
    if not sizes.any():
        return spread
    median = float(np.median(sizes[sizes > 0]))
    return spread if spread <= SPREAD_PER_MEDIAN * median else max(median, LEAST_SPREAD * spread)


def _typical(mu: float | tuple[float, ...] | Schedule) -> float:
    """The weight at which a schedule's steps are tried."""
    return 0.5 if callable(mu) else float(np.median(mu))


def usual_iterations(batches: Batches) -> int:
    return min(max(EPOCHS * (batches.batches_per_epoch or 200), 300), 20_000)
