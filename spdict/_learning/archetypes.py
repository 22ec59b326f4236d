"""Archetypal analysis (Chen, Mairal and Harchaoui, 2014)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from spdict._backend import cpu
from spdict._backend.codes import Codes, product
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import dense_columns, norms
from spdict._base.types import Array, MatrixLike, Seed
from spdict._coding.simplex import simplex_codes
from spdict._learning import atoms as atom_tools
from spdict._learning import identity, orientation
from spdict._learning.loop import Callback, Loop, Step
from spdict._learning.storage import FilePath, Progress

NEWCOMERS = 32  # signals that may join an archetype's mix in one pass
PASSES = 3
OVERSHOOT = 1.8  # speeds up the alternation; below 2, the objective still cannot rise


@dataclass
class ArchetypeLearner:
    """Codes the signals, then moves each archetype to the best mix of a working set of signals."""

    signals: Array
    first_mixes: Codes
    huber_widths: Array | None  # for each round
    threads: int
    name: str = "archetypalAnalysis"

    def resume(self, progress: Progress) -> None:
        """A step needs only the mixes."""

    def dictionary(self, progress: Progress) -> Array:
        return progress.arrays["D"]

    def _arrays(self, mixes: Codes) -> dict[str, Array]:
        archetypes = product(self.signals, mixes, self.threads)
        return {"D": archetypes, "values": mixes.values, "rows": mixes.rows, "starts": mixes.starts}

    def mixes(self, progress: Progress) -> Codes:
        arrays = progress.arrays
        return Codes(arrays["values"], arrays["rows"], arrays["starts"], self.signals.shape[1])

    def start(self) -> Progress:
        return Progress(self._arrays(self.first_mixes))

    def _nearest_mix(self, target: Array, members: Array, point: Array) -> tuple[Codes, Array]:
        """From `point`, a mix of `members`, bring in the signals furthest towards the target."""
        count = min(NEWCOMERS, self.signals.shape[1])
        for _ in range(PASSES):
            newcomers = np.argpartition((target - point) @ self.signals, -count)[-count:]
            members = np.union1d(members, newcomers)
            mix = simplex_codes(target[:, None], self.signals[:, members], 1)
            members = members[mix.rows]
            point = self.signals[:, members] @ mix.values
        return mix._replace(rows=members.astype(np.int32), height=self.signals.shape[1]), point

    def step(self, progress: Progress) -> Step:
        archetypes, mixes = progress.arrays["D"].copy(order="F"), self.mixes(progress)
        codes = simplex_codes(self.signals, archetypes, self.threads)
        errors = cpu.squared_errors(self.signals, archetypes, codes, self.threads)
        costs, weights = errors / 2, np.ones(codes.width)
        if self.huber_widths is not None:  # reweighted least squares
            weights = 1 / np.maximum(np.sqrt(errors), self.huber_widths[progress.iteration])
            costs = (errors * weights + 1 / weights) / 2
        weighted = codes.with_values(codes.values * weights[codes.columns])
        code_sums = (weighted.to_array() @ codes.to_array().T).toarray()
        data_sums = product(self.signals, weighted.transposed(), self.threads)
        new_mixes = []
        for j in range(archetypes.shape[1]):
            members = mixes.rows[mixes.starts[j] : mixes.starts[j + 1]]
            if code_sums[j, j] > 0:
                pull = data_sums[:, j] - archetypes @ code_sums[:, j]
                target = archetypes[:, j] + OVERSHOOT * pull / code_sums[j, j]
            else:  # unused: it goes to the worst-represented signal
                members = np.array([errors.argmax()])
                target, errors[members] = self.signals[:, members[0]], 0
            mix, archetypes[:, j] = self._nearest_mix(target, members, archetypes[:, j])
            new_mixes.append(mix)
        return Step(self._arrays(Codes.side_by_side(new_mixes)), {"objective": float(costs.mean())})


def _averages_around(signals: Array, chosen: Array, threads: int) -> Codes:
    """The mean of the signals that each chosen one helps to code: a better start than itself."""
    themselves = np.ones(len(chosen)), (np.arange(len(chosen)), chosen)
    codes = simplex_codes(signals, signals[:, chosen], threads).to_array()
    mixes = Codes.of(sparse.csc_array((codes + sparse.csc_array(themselves, codes.shape)).T))
    return mixes.with_values(mixes.values / mixes.l1_norms()[mixes.columns])


def _huber_widths(signals: Array, final: float | None, rounds: int) -> Array | None:
    """Under a narrow loss the archetypes hardly move, so it narrows over half of the rounds."""
    if final is None:
        return None
    spread = np.median(norms(signals - np.median(signals, axis=1, keepdims=True)))
    narrowing = np.geomspace(max(spread, final), final, rounds // 2)
    return np.append(narrowing, np.full(rounds - len(narrowing), final))


def archetypalAnalysis(
    X: MatrixLike,
    p: int = 10,
    Z0: MatrixLike | None = None,
    returnAB: bool = False,
    robust: bool = False,
    epsilon: float = 0.001,
    computeXtX: bool = False,
    stepsFISTA: int = 3,
    stepsAS: int = 50,
    randominit: bool = False,
    numThreads: int = -1,
    *,
    seed: Seed = 0,
    verbose: bool = False,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
) -> Any:
    """Minimise ``|X - XBA|^2``, with each column of A and of B on the unit simplex.

    Parameters
    ----------
    X : (m, n) array
    p : int
        The number of archetypes, if there is no `Z0`.
    Z0 : (m, p) array
        Archetypes to start from. By default, averages around the first p signals.
    returnAB : bool
    robust : bool
        Put a Huber loss of width `epsilon` on the norm of each residual.
    epsilon : float
    computeXtX : bool
        Chooses a solver in SPAMS, and has no effect here.
    stepsFISTA, stepsAS : int
        Their sum is the number of rounds, all by an active-set method.
    randominit : bool
        Start from signals drawn at random.
    numThreads, seed, verbose, callback, checkpoint
        As in `ksvd`.

    Returns
    -------
    Z : (m, p) array
        The archetypes, ``X @ B``.
    A, B : (p, n) and (n, p) scipy.sparse.csc_matrix
        With `returnAB`. A is optimal for Z.

    References
    ----------
    Chen, Mairal and Harchaoui, "Fast and robust archetypal analysis for representation
    learning", 2014.

    Examples
    --------
    >>> import spdict
    >>> spdict.archetypalAnalysis([[2.0, 3.0, 0.0, 5.0]], p=2)
    array([[0., 5.]])
    """
    given = dense_columns(checks.training_signals("X", X), slice(None))
    checks.finite("X", given)
    start = None if Z0 is None else checks.finite_atoms("Z0", Z0, len(given), "X", given.shape[1])
    dtype, signals = checks.precision(given, start), checks.column_major(given, checks.FLOAT64)
    atom_tools.typical_norm(signals, checks.FLOAT64)
    rounds = checks.integer("stepsFISTA", stepsFISTA) + checks.integer("stepsAS", stepsAS)
    width = checks.positive("epsilon", epsilon) if checks.flag("robust", robust) else None
    checks.flag("computeXtX", computeXtX)
    at_random, with_codes = (
        checks.flag("randominit", randominit),
        checks.flag("returnAB", returnAB),
    )
    loop, threads, n = (
        Loop.checked(verbose, callback, checkpoint),
        thread_count(numThreads),
        signals.shape[1],
    )
    seed_number = checks.seed(seed)
    with SerialBlas():
        if start is None:
            orientation.check_matrix(X, signals.shape, checks.integer("p", p, 1))
            count = checks.integer("p", p, 1, n)
            rng = np.random.default_rng(seed_number)
            chosen = rng.choice(n, count, replace=False) if at_random else np.arange(count)
            mixes = _averages_around(signals, chosen, threads)
        else:
            mixes = simplex_codes(start, signals, threads)
        learner = ArchetypeLearner(signals, mixes, _huber_widths(signals, width, rounds), threads)
        job = {
            "X": signals,
            "p": mixes.width,
            "Z0": start,
            "epsilon": width,
            "stepsFISTA + stepsAS": None if width is None else rounds,  # they set the Huber widths
            "randominit": at_random,
            "seed": identity.of_seed(seed, seed_number),
        }
        progress = loop.run(learner, rounds, job=job)
        archetypes = progress.arrays["D"]
        if not with_codes:
            return archetypes.astype(dtype)
        results = simplex_codes(signals, archetypes, threads), learner.mixes(progress)
    return archetypes.astype(dtype), *(codes.astype(dtype).to_csc() for codes in results)
