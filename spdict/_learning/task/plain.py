"""The start of the plain model, which codes the signals as they are given.

D is learned without the targets, W is the optimum for that D, and short trials choose nu and the
step sizes. Every default is a multiple of a natural size of the data.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.scales import distances, median_column
from spdict._base.types import Array, Signals
from spdict._coding.coders import Lasso
from spdict._kernels import kernels
from spdict._learning.atoms import typical_norm
from spdict._learning.batches import Shuffled
from spdict._learning.task import initial, tuning
from spdict._learning.task.examples import Examples, Preprocessing, Samples
from spdict._learning.task.feed import PROBE_SIGNALS
from spdict._learning.task.head import HeadProblem, Units
from spdict._learning.task.options import Options
from spdict._learning.task.predictor import Predictor, mapped
from spdict._learning.task.state import Parameters
from spdict._learning.task.targets import Task
from spdict._learning.task.tuning import Fold, Outcome, Trials, grid_search, loss_weight
from spdict._proximal.penalties import unit_ball

LAMBDA1 = 0.1  # relative to the spread of the signals
# If signals vary widely in size, their spread is that of the largest few, and many would get no
# code. The median distance is used if the spread is over this many times as large.
SPREAD_PER_MEDIAN = 2.0
LEAST_MEDIAN = 0.1  # relative to the spread, in case most signals are nearly the same
LEAST_SPREAD = 1e-3  # relative to the norm, in case all signals are nearly the same
NU, LARGEST_NU_EXPONENT = 1e-5, 5  # relative to the curvature in W; the grid has powers of ten
TRIAL_SIGNALS, TRIAL_STEPS = 24_000, 120
# The step sizes on the grid are the natural ones times GRID_RATIO ** exponent.
LOWEST_EXPONENT, CAUTIOUS_EXPONENT, HIGHEST_EXPONENT = -10, -2, 6
LOWEST_W_EXPONENT = -4  # relative to the others
KEPT_GAIN = 0.9  # a larger step for W is as good if it keeps this fraction of the best gain
CLEAR_GAIN = 2.0  # in standard errors; among few held-out signals, a large step can win by luck
# Runs of these lengths, with steps that are this much larger, must lose less than half of the
# start's advantage over a constant, or less than this fraction of the unit of the loss.
SAFETY_STEPS, SAFETY_FACTOR, HARMLESS = (4, 30), 1.5, 0.02


def _spread(signals: Array, norm: float, seed: int) -> float:
    """Return the typical distance from the mean signal, which the codes must resolve."""
    mean_norm = float(np.linalg.norm(signals.mean(axis=1, dtype=float)))
    spread = math.sqrt(max(norm**2 - mean_norm**2, (LEAST_SPREAD * norm) ** 2))
    some = Shuffled((signals,), 1).sample(seed, PROBE_SIGNALS)[0]
    sizes = distances(some, median_column(some))
    if not sizes.any():
        return spread
    median = float(np.median(sizes[sizes > 0]))
    return spread if spread <= SPREAD_PER_MEDIAN * median else max(median, LEAST_MEDIAN * spread)


def require_codes(predictor: Predictor, parameters: list[Parameters], signals: Signals) -> None:
    for part in parameters:
        if not predictor.has_codes(part, signals):
            largest = predictor.largest_correlation(part, signals)
            raise ValueError(
                f"every code is zero with lambda1={predictor.coder.lambda1:g}: lower lambda1 to"
                f" well under {largest:.3g}, the largest correlation of an atom with a signal"
            )


def _first_parameters(
    options: Options, signals: Array, unlabelled: Array | None, count: int, seed: int
) -> tuple[Predictor, list[Parameters], float]:
    """Return the predictor, D and Z, and the typical norm of the signals that are coded."""
    maps = initial.first_maps(options, signals, count)
    pool = signals if unlabelled is None else np.vstack([signals.T, unlabelled.T]).T
    inputs = mapped(maps[0], pool)
    norm = typical_norm(inputs, options.dtype)
    checks.require(inputs.any(), "every signal in X is zero, so there is nothing to learn from")
    lambda1 = LAMBDA1 * _spread(inputs, norm, seed) if options.lambda1 is None else options.lambda1
    coder = Lasso(lambda1, options.lambda2 or 0.0, positive=bool(options.positive_codes))
    given, K = options.D, options.atom_count
    if given is None:
        given = initial.unsupervised_atoms(inputs, coder, K, options, seed, None)
    atoms = initial.one_per_predictor("D", given.astype(options.dtype), (len(inputs), K), count)
    if options.D is not None and "D" in options.learn:
        for D in atoms:
            kernels(D.dtype).project_atoms(D, unit_ball(options.positive_atoms), options.threads)
    parameters = [Parameters(D, Z=Z) for D, Z in zip(atoms, maps, strict=True)]
    return Predictor(coder, options.bilinear, options.threads), parameters, norm


def _with_given_weights(
    options: Options, parameters: list[Parameters], outputs: int, rows: int
) -> list[Parameters]:
    assert options.W is not None
    shape = outputs * (rows if options.bilinear else 1), options.atom_count
    given = np.atleast_2d(options.W).astype(options.dtype)
    weights = initial.one_per_predictor("W", given, shape, len(parameters))
    pairs = zip(parameters, weights, strict=True)
    return [part._replace(W=W, intercept=np.zeros(outputs)) for part, W in pairs]


def searched_rates(
    trials: Trials,
    start: list[Parameters],
    nu: float,
    natural: dict[str, float],
    trial_steps: int = TRIAL_STEPS,
) -> tuple[dict[str, float], Outcome]:
    """Return the step sizes that leave the least held-out loss, and the best outcome seen."""

    def rates_at(exponent: int, extra_for_W: int) -> dict[str, float]:
        exponents = {name: exponent + extra_for_W * (name == "W") for name in natural}
        return {name: natural[name] * tuning.GRID_RATIO**e for name, e in exponents.items()}

    @functools.cache
    def trial(exponent: int, extra: int) -> Outcome:
        return trials.run([start], nu, rates_at(exponent, extra), tuning.decay(trial_steps))

    before, extra = trials.held_out([start]), 0
    exponent = grid_search(lambda e: trial(e, 0).score, LOWEST_EXPONENT, HIGHEST_EXPONENT)
    if "W" in natural and {"D", "Z"} & natural.keys():
        # W starts at its optimum, so a trial hardly tells its steps apart, while a long run needs
        # W to keep up with D. So take a tenth of the largest step that is as good as the best.
        best = top = grid_search(
            lambda e: trial(exponent, e).score, LOWEST_W_EXPONENT, HIGHEST_EXPONENT
        )
        enough = KEPT_GAIN * (before.score - trial(exponent, best).score)
        while (
            top < HIGHEST_EXPONENT - exponent
            and before.score - trial(exponent, top + 1).score > enough > 0
        ):
            top += 1
        extra = max(best, top - 2)
    after = trial(exponent, extra)
    if tuning.significance(before.losses, after.losses) < CLEAR_GAIN:
        exponent = min(exponent, CAUTIOUS_EXPONENT)

    # A trial can recover from a step that wrecks the start, but a run at full step may not.
    units = trials.problem.units
    ceiling = before.score + max((units.constant_loss - before.score) / 2, HARMLESS * units.loss)
    while exponent > LOWEST_EXPONENT and not all(
        trials.run([start], nu, rates_at(exponent, extra), [SAFETY_FACTOR] * steps).score <= ceiling
        for steps in SAFETY_STEPS
    ):
        exponent -= 1
    return rates_at(exponent, extra), min(before, after, key=lambda outcome: outcome.score)


def start(
    options: Options, task: Task, samples: Samples, pool: Signals | None, size: int, seed: int
) -> initial.Start:
    def dense(matrix: Signals) -> Array:
        return checks.column_major(dense_columns(matrix, slice(None)), options.dtype)

    signals, unlabelled = dense(samples[0]), None if pool is None else dense(pool)
    examples = Examples(signals, Preprocessing().targets(task, samples))
    predictor, parameters, input_norm = _first_parameters(
        options, signals, unlabelled, task.predictors, seed
    )
    require_codes(predictor, parameters, Shuffled((signals,), 1).sample(seed, PROBE_SIGNALS)[0])
    has_classes = task.classes is not None
    units = Units.of(
        options.loss, examples.targets[0], task.outputs, has_classes, options.intercept
    )
    problem = HeadProblem(options.loss, units, options.intercept, options.loss)
    if options.W is not None:
        parameters = _with_given_weights(options, parameters, task.outputs, len(signals))
    mu, trial_mu = initial.chosen_mu(options, pool is not None, units, input_norm)
    weight, signal_norm = loss_weight(trial_mu), typical_norm(signals, options.dtype)
    curvature = units.curvature * (input_norm * (signal_norm if options.bilinear else 1)) ** 2
    nu = weight * NU * curvature if options.nu is None else options.nu
    rho, significance = options.rho, None

    if rho is None or (options.nu is None and options.W is None):
        labels = samples[1][0] if has_classes else None
        fold = Fold.of(examples, tuning.splits(examples.size, labels, seed, TRIAL_SIGNALS)[0])
        trials = Trials(options, problem, predictor, [fold], unlabelled, trial_mu, size, seed)
        first = parameters
        if options.W is None:
            nu, first = _searched_nu(trials, parameters, nu, weight)
        if rho is None:
            natural = {
                "D": 1 / ((1 - trial_mu) * units.loss + trial_mu * input_norm**2),
                "W": 1 / (curvature * weight),
                "intercept": initial.INTERCEPT_STEP / (units.curvature * weight),
                "Z": (input_norm / signal_norm) ** 2 / (units.loss * weight),
            }
            rho, outcome = searched_rates(trials, first, nu, {n: natural[n] for n in options.learn})
            significance = trials.significance(outcome)
    if options.W is None:
        designs = tuning.code_designs(predictor, parameters, signals)
        parameters = tuning.with_heads(problem, parameters, designs, examples, nu / weight)
    return initial.Start(parameters, predictor, units, nu, mu, rho, significance)


def _searched_nu(
    trials: Trials, parameters: list[Parameters], least: float, weight: float
) -> tuple[float, list[Parameters]]:
    """Return the given nu, or the best from `least` upwards, with its W for the trained fold."""
    trained = trials.folds[0].trained
    designs = tuning.code_designs(trials.predictor, parameters, trained.signals)

    @functools.cache
    def fitted(exponent: int) -> list[Parameters]:
        nu = least * 10**exponent / weight
        return tuning.with_heads(trials.problem, parameters, designs, trained, nu)

    highest = LARGEST_NU_EXPONENT if trials.options.nu is None else 0
    best = grid_search(lambda exponent: trials.held_out([fitted(exponent)]).score, 0, highest)
    return least * 10**best, fitted(best)
