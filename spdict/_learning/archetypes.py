"""Archetypal analysis.

Problem: minimise |X - XBA|^2, where each column of A and of B lies on the unit simplex.
Method: each iteration codes the signals on the archetypes Z = XB. It then moves each archetype by
an over-relaxed coordinate step, and projects it on the convex hull of a working set of signals.
Invariant: every archetype is a convex combination of signals, whose weights B are stored with it.
Reference: Chen, Mairal and Harchaoui, "Fast and robust archetypal analysis for representation
learning", 2014.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, overload

import numpy as np
from scipy import sparse

from spdict._backend import cpu
from spdict._backend.codes import Codes, product
from spdict._backend.dictionary import SolverDictionary
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import cheapest_form, dense_columns, norms, selected
from spdict._base.scales import distances, median_column
from spdict._base.types import Array, CscMatrix, MatrixLike, Seed, Signals
from spdict._coding.simplex import simplex_codes
from spdict._learning import atoms as atom_tools
from spdict._learning import identity, orientation
from spdict._learning.loop import Callback, Loop, Step
from spdict._learning.storage import FilePath, Progress

NEW_SIGNALS = 32  # this many signals join the working set in one pass, which keeps it small
PASSES = 3  # the projection need not be exact, because the next iteration continues it
OVER_RELAXATION = 1.8  # speeds up the alternation; below 2, the objective still cannot rise


class ArchetypeState(NamedTuple):
    archetypes: Array
    mixes: Codes  # the matrix B

    @classmethod
    def of(cls, progress: Progress, signal_count: int) -> ArchetypeState:
        arrays = progress.arrays
        mixes = Codes(arrays["values"], arrays["rows"], arrays["starts"], signal_count)
        return cls(arrays["D"], mixes)

    def arrays(self) -> dict[str, Array]:
        values, rows, starts, _ = self.mixes
        return {"D": self.archetypes, "values": values, "rows": rows, "starts": starts}


def _is_narrow(signals: Signals) -> bool:
    """Tell whether the signals keep their type, and are converted in blocks at each use."""
    is_large = isinstance(signals, np.ndarray) and len(checks.column_blocks(signals.shape)) > 1
    return is_large and signals.dtype not in (checks.FLOAT32, checks.FLOAT64)


def _blocks(signals: Signals) -> Iterator[tuple[slice, Signals]]:
    """Yield the columns in float64. Converted blocks are small, so that they stay in the cache."""
    if not _is_narrow(signals):
        yield slice(None), signals
        return
    for block in checks.column_blocks((16, *signals.shape)):
        yield block, _columns(signals, block)


def _columns(signals: Signals, columns: slice | Array) -> Signals:
    return selected(signals, columns).astype(float, copy=False)


def _product(signals: Signals, codes: Codes, threads: int) -> Array:
    """Return signals @ codes."""
    if not _is_narrow(signals):
        return product(signals, codes, threads)
    rows: Any = codes.to_array().tocsr()
    total = np.zeros((signals.shape[0], codes.width), order="F")
    for block, part in _blocks(signals):
        product(part, Codes.of(rows[block].tocsc()), threads, base=total, out=total)
    return total


@dataclass
class ArchetypeLearner:
    signals: Signals
    first_mixes: Codes
    huber_widths: Array | None  # for each round
    threads: int
    name: str = "archetypalAnalysis"

    def resume(self, progress: Progress) -> None:
        """A step needs only the mixes."""

    def state(self, progress: Progress) -> ArchetypeState:
        return ArchetypeState.of(progress, self.signals.shape[1])

    def dictionary(self, progress: Progress) -> Array:
        return self.state(progress).archetypes

    def _arrays(self, mixes: Codes) -> dict[str, Array]:
        return ArchetypeState(_product(self.signals, mixes, self.threads), mixes).arrays()

    def start(self) -> Progress:
        return Progress(self._arrays(self.first_mixes))

    def _nearest_mix(self, target: Array, members: Array, point: Array) -> tuple[Codes, Array]:
        """Project `target` on the convex hull of the signals, from `point`, a mix of `members`.

        Each pass adds the signals that lie furthest in the direction of the target.
        """
        count = min(NEW_SIGNALS, self.signals.shape[1])
        for _ in range(PASSES):
            scores = np.concatenate([(target - point) @ part for _, part in _blocks(self.signals)])
            new = np.argpartition(scores, -count)[-count:]
            members = np.union1d(members, new)
            mix = simplex_codes(target[:, None], _columns(self.signals, members), 1)
            members = members[mix.rows]
            point = _columns(self.signals, members) @ mix.values
        return mix._replace(rows=members.astype(np.int32), height=self.signals.shape[1]), point

    def step(self, progress: Progress) -> Step:
        archetypes, mixes = self.state(progress)
        archetypes = archetypes.copy(order="F")
        codes = simplex_codes(self.signals, archetypes, self.threads)
        if isinstance(self.signals, np.ndarray):
            errors = cpu.squared_errors(self.signals, archetypes, codes, self.threads)
        else:
            dictionary = SolverDictionary(archetypes)
            errors = cpu.sparse_errors(self.signals, dictionary, codes, self.threads)
        costs, weights = errors / 2, np.ones(codes.width)
        if self.huber_widths is not None:  # reweighted least squares
            weights = 1 / np.maximum(np.sqrt(errors), self.huber_widths[progress.iteration])
            costs = (errors * weights + 1 / weights) / 2
        weighted = codes.with_values(codes.values * weights[codes.columns])
        code_sums = (weighted.to_array() @ codes.to_array().T).toarray()
        data_sums = _product(self.signals, weighted.transposed(), self.threads)
        new_mixes = []
        for j in range(archetypes.shape[1]):
            members = mixes.rows[mixes.starts[j] : mixes.starts[j + 1]]
            if code_sums[j, j] > 0:
                descent = data_sums[:, j] - archetypes @ code_sums[:, j]
                target = archetypes[:, j] + OVER_RELAXATION * descent / code_sums[j, j]
            else:  # an unused archetype moves to the worst-represented signal
                members = np.array([errors.argmax()])
                target, errors[members] = dense_columns(self.signals, members)[:, 0], 0
            mix, archetypes[:, j] = self._nearest_mix(target, members, archetypes[:, j])
            new_mixes.append(mix)
        return Step(self._arrays(Codes.side_by_side(new_mixes)), {"objective": float(costs.mean())})


def _averages_around(signals: Signals, chosen: Array, threads: int) -> Codes:
    """Return, for each chosen signal, the weighted mean of the signals whose codes use it.

    These means are a better start than the chosen signals themselves. The first iteration copies
    the signals of each mean, so a large dense X contributes only one block of them.
    """
    n = signals.shape[1]
    step = len(checks.column_blocks(signals.shape)) if isinstance(signals, np.ndarray) else 1
    themselves = np.ones(len(chosen)), (np.arange(len(chosen)), chosen)
    some = simplex_codes(signals[:, ::step], _columns(signals, chosen), threads)
    codes = sparse.csc_array((some.values, (some.rows, step * some.columns)), (len(chosen), n))
    mixes = Codes.of(sparse.csc_array((codes + sparse.csc_array(themselves, codes.shape)).T))
    return mixes.with_values(mixes.values / mixes.l1_norms()[mixes.columns])


def _huber_widths(signals: Signals, final: float | None, rounds: int) -> Array | None:
    """Under a narrow loss the archetypes hardly move, so it narrows over half of the rounds."""
    if final is None:
        return None
    if isinstance(signals, np.ndarray):
        centre = np.array([[np.median(row.astype(float))] for row in signals])
        spread = np.median(np.concatenate([norms(part - centre) for _, part in _blocks(signals)]))
    else:
        spread = np.median(distances(signals, median_column(signals)))
    narrowing = np.geomspace(max(spread, final), final, rounds // 2)
    return np.append(narrowing, np.full(rounds - len(narrowing), final))


class _Keywords(TypedDict, total=False):
    robust: bool
    epsilon: float
    computeXtX: bool
    stepsFISTA: int
    stepsAS: int
    randominit: bool
    numThreads: int
    seed: Seed
    verbose: bool
    callback: Callback | None
    checkpoint: FilePath | None


@overload
def archetypalAnalysis(
    X: MatrixLike,
    p: int = 10,
    Z0: MatrixLike | None = None,
    returnAB: Literal[False] = False,
    *others: Any,
    **options: Unpack[_Keywords],
) -> Array: ...
@overload
def archetypalAnalysis(
    X: MatrixLike,
    p: int = 10,
    Z0: MatrixLike | None = None,
    *,
    returnAB: Literal[True],
    **options: Unpack[_Keywords],
) -> tuple[Array, CscMatrix, CscMatrix]: ...
@overload
def archetypalAnalysis(
    X: MatrixLike,
    p: int,
    Z0: MatrixLike | None,
    returnAB: Literal[True],
    *others: Any,
    **options: Unpack[_Keywords],
) -> tuple[Array, CscMatrix, CscMatrix]: ...
@overload
def archetypalAnalysis(
    X: MatrixLike,
    p: int = 10,
    Z0: MatrixLike | None = None,
    returnAB: bool = False,
    *others: Any,
    **options: Unpack[_Keywords],
) -> Array | tuple[Array, CscMatrix, CscMatrix]: ...
def archetypalAnalysis(  # type: ignore[misc]  # `others` stands for the later positional parameters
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
) -> Array | tuple[Array, CscMatrix, CscMatrix]:
    """Minimise ``|X - XBA|^2``, with each column of A and of B on the unit simplex.

    The archetypes ``Z = XB`` are convex combinations of the signals, and each signal is
    approximated by a convex combination of the archetypes.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The training signals, one per column.
    p : int, default=10
        The number of archetypes. It is not used if `Z0` is given.
    Z0 : array or Dictionary of shape (m, p), default=None
        The archetypes to start from. By default, they are local averages around the first p
        signals.
    returnAB : bool, default=False
        Whether to return A and B too.
    robust : bool, default=False
        Whether to replace the squared error by a Huber loss on the norm of each residual.
    epsilon : float, default=0.001
        The width of the Huber loss, if `robust` is True.
    computeXtX : bool, default=False
        In SPAMS this chooses a solver. Here it has no effect.
    stepsFISTA : int, default=3
        A number of iterations, which is added to `stepsAS`. All use an active-set method.
    stepsAS : int, default=50
        The number of iterations in addition to `stepsFISTA`.
    randominit : bool, default=False
        Whether to start around signals drawn at random, instead of the first p signals.
    numThreads : int, default=-1
        The number of threads. -1 uses all the available cores. The result does not depend on it.
    seed : int, numpy.random.Generator or None, default=0
        The source of all random choices. None gives a different result in each call.
    verbose : bool, default=False
        Whether to show a progress bar on stderr.
    callback : callable, default=None
        A function that is called with a `State` after each iteration. Training stops if it returns
        True.
    checkpoint : str or path, default=None
        A file to which progress is saved. If it exists, the same call resumes from it.

    Returns
    -------
    Z : array of shape (m, p)
        The archetypes, ``X @ B``.
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes of the signals, which are optimal for Z. Returned only if `returnAB` is True.
    B : scipy.sparse.csc_matrix of shape (n, p)
        The weights of the signals in each archetype. Returned only if `returnAB` is True.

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
    given = cheapest_form(checks.training_signals("X", X))
    checks.finite("X", given)
    m, n = given.shape
    start = None if Z0 is None else checks.finite_atoms("Z0", Z0, m, "X", n)
    dtype = checks.precision(given, start)
    signals = checks.column_major(given, given.dtype if _is_narrow(given) else checks.FLOAT64)
    atom_tools.typical_norm(signals, checks.FLOAT64)
    rounds = checks.integer("stepsFISTA", stepsFISTA) + checks.integer("stepsAS", stepsAS)
    width = checks.positive("epsilon", epsilon) if checks.flag("robust", robust) else None
    checks.flag("computeXtX", computeXtX)
    at_random, with_codes = checks.flag("randominit", randominit), checks.flag("returnAB", returnAB)
    loop = Loop.checked(verbose, callback, checkpoint)
    threads = thread_count(numThreads)
    seed_number = checks.seed(seed)
    with SerialBlas():
        if start is None:
            orientation.check_matrix(X, signals.shape, checks.integer("p", p, 1))
            count = checks.integer("p", p, 1, n)
            rng = np.random.default_rng(seed_number)
            chosen = rng.choice(n, count, replace=False) if at_random else np.arange(count)
            mixes = _averages_around(signals, chosen, threads)
        else:
            mixes = simplex_codes(start, _columns(signals, slice(None)), threads)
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
        archetypes, mixes = learner.state(loop.run(learner, rounds, job=job))
        if not with_codes:
            return archetypes.astype(dtype)
        codes = simplex_codes(signals, archetypes, threads)
    return archetypes.astype(dtype), codes.astype(dtype).to_csc(), mixes.astype(dtype).to_csc()
