"""Online dictionary learning (Mairal, Bach, Ponce and Sapiro, 2010): one iteration of it."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes, product
from spdict._backend.dictionary import DenseDictionary
from spdict._backend.threads import SerialBlas
from spdict._base.columns import norms
from spdict._base.types import Array, DType
from spdict._coding.coders import Coder
from spdict._kernels import kernels
from spdict._learning import atoms as atom_tools
from spdict._learning import outliers
from spdict._learning.batches import Batch, Batches, Purpose, Remote, generator
from spdict._learning.loop import Step
from spdict._learning.storage import Progress
from spdict._proximal.penalties import Terms

SETTLING_SIGNALS = 10_000  # until so many are seen, atoms are damped and may stay unused
PROBE_SIGNALS = 2048
CLEANING_PERIOD = 8
OLDEST_MODEL = 63  # a model that must converge on new data forgets as if it were no older
CHECKS = frozenset(round(10 * 1.3**i) for i in range(7, 27))  # iterations; the last ends any run
TOLERANCE = 1e-3
STATE = ("seed", "energy", "recent_A", "recent_B", "earlier_A", "earlier_B", "earlier_weight")
FIGURES = ("objective", "probe_objective")


class Forgetting(enum.IntEnum):
    MAIRAL_2009 = 0
    POWER = 1
    CONSTANT = 2


@dataclass(frozen=True)
class Options:
    coder: Coder
    atom_count: int
    dtype: DType
    constraint: Terms
    centre: bool = False
    clean: bool = True
    full_batch: bool = False
    sweeps: int = 1
    damping: float = 1e-5
    forgetting: Forgetting = Forgetting.MAIRAL_2009
    rho: float = 1.0
    until_converged: bool = False
    limit_outliers: bool = True


class Minibatch(NamedTuple):
    signals: Array  # column-major, and zero where hidden
    mask: Array | None
    coder: Coder  # scaled for the mask and for extreme signals
    sizes: Array | None  # before extreme signals were shrunk
    factors: Array | None  # by which they were shrunk


@dataclass(frozen=True)
class Preparation:
    """Turns the user's signals into those that are coded. Remote workers receive a copy."""

    options: Options
    limiter: outliers.Limiter | None = None

    def __call__(self, batch: Batch) -> Minibatch:
        options, signals, mask = self.options, batch[0], batch[1] if len(batch) > 1 else None
        signals = signals if mask is None else np.where(mask, signals, 0)
        signals = np.asfortranarray(signals, options.dtype)
        if options.centre:
            counts = len(signals) if mask is None else np.maximum(np.count_nonzero(mask, axis=0), 1)
            means = (signals.sum(axis=0) / counts).astype(signals.dtype)
            signals = np.asfortranarray(signals - (means if mask is None else means * mask))
        coder = options.coder if mask is None else options.coder.under_mask(mask)
        if self.limiter is None:
            return Minibatch(signals, mask, coder, None, None)
        sizes = self.limiter.sizes(signals, mask)
        factors = self.limiter.factors(sizes)
        if factors is not None:
            signals, coder = outliers.shrunk(signals, factors), coder.for_scaled_signals(factors)
        return Minibatch(signals, mask, coder, sizes, factors)


def _coded(batch: Minibatch, atoms: Array, threads: int) -> tuple[Codes, float]:
    """The codes, and their mean cost."""
    codes = batch.coder.encode(
        batch.signals, DenseDictionary(atoms), threads, mask=batch.mask
    ).codes
    errors = cpu.squared_errors(batch.signals, atoms, codes, threads, batch.mask)
    return codes, batch.coder.mean_objective(codes, errors)


def _piece_sums(
    prepare: Preparation, atoms: Array, piece: Batch
) -> tuple[Array, Array, float, int]:
    """Of a @ a.T, x @ a.T, the costs and the signals, for a piece of a remote minibatch."""
    batch, atoms = prepare(piece), atoms.copy(order="F")  # which aligns them
    with SerialBlas():
        codes, cost = _coded(batch, atoms, 1)
    by_atom = codes.transposed()
    return codes.outer(by_atom), product(batch.signals, by_atom, 1), cost * codes.width, codes.width


class OnlineLearner:
    """The sums of a @ a.T and x @ a.T are kept in two parts, "recent" for this epoch and "earlier"
    for the one before, so that older codes can be dropped."""

    name = "trainDL"

    def __init__(
        self,
        batches: Batches | Remote,
        options: Options,
        seed: int,
        threads: int,
        given_atoms: Array | None = None,
        given_progress: Progress | None = None,
    ) -> None:
        self.batches = batches
        self.options = options
        self.seed = seed
        self.threads = threads
        self.given_atoms = given_atoms
        self.given_progress = given_progress
        self.kernels = kernels(options.dtype)
        self.tally = outliers.Tally()
        earlier = given_progress or Progress({})
        self._first_iteration = earlier.iteration
        self._earlier_checks = len(earlier.history.get("probe_objective", []))
        self._prepare = Preparation(options)

    def dictionary(self, progress: Progress) -> Array:
        return progress.arrays["D"]

    def _take_probe(self, seed: int) -> Minibatch:
        """Take the fixed sample that gives the scale of the data and measures convergence."""
        options, epoch = self.options, self.batches.batches_per_epoch
        sample = self.batches.sample(seed, max(PROBE_SIGNALS, 2 * options.atom_count))
        self._probe = self._prepare(sample)
        if options.limit_outliers:
            count = SETTLING_SIGNALS if epoch is None else epoch * self.batches.size
            energy = (self.given_progress or Progress({})).arrays.get("energy", np.zeros(1)).item()
            limiter = outliers.Limiter.of(
                self._probe.signals, self._probe.mask, count / options.atom_count, energy**0.5
            )
            self._prepare = Preparation(options, limiter)
            self._probe = self._prepare(sample)
        return self._probe

    def start(self) -> Progress:
        options, given = self.options, self.given_progress or Progress({})
        seed = int(np.asarray(given.arrays.get("seed", self.seed)).item())
        probe, mask, *_ = self._take_probe(seed)
        m, p = len(probe), options.atom_count
        if "D" in given.arrays and np.all(norms(given.arrays["D"]) < 1.001):
            atoms = np.array(given.arrays["D"], options.dtype, order="F")  # to the last digit
        else:
            atoms = atom_tools.starting_atoms(
                self.given_atoms,
                p,
                probe if mask is None else atom_tools.completed(probe, mask),
                options.dtype,
                generator(seed, Purpose.START),
                options.constraint.positive,
            )
            self.kernels.project_atoms(atoms, options.constraint, self.threads)
        arrays = {
            "seed": np.array(seed, np.uint64),
            "energy": np.array(atom_tools.typical_norm(probe, options.dtype) ** 2),
            "earlier_weight": np.array(1.0),
        }
        for name, rows in (("A", p), ("B", m)):
            for part in (f"recent_{name}", f"earlier_{name}"):
                arrays[part] = np.zeros((rows, p), options.dtype, order="F")
        # Convergence on new data is judged by the energy of that data.
        for name in arrays.keys() & given.arrays.keys() - (
            {"energy"} if options.until_converged else set()
        ):
            arrays[name][...] = np.reshape(given.arrays[name], arrays[name].shape)
        return Progress(arrays | {"D": atoms}, {}, given.iteration, given.history)

    def resume(self, progress: Progress) -> None:
        self._take_probe(int(progress.arrays["seed"]))
        if not isinstance(self.batches, Remote):
            self.batches.skip(progress.iteration - self._first_iteration)

    def _kept_share(self, t: int) -> float:
        size, epoch = self.batches.size, self.batches.batches_per_epoch
        if self.options.until_converged:
            t -= max(self._first_iteration - OLDEST_MODEL, 0)
        if self.options.full_batch:
            return 0.0
        if self.options.forgetting == Forgetting.CONSTANT:
            return self.options.rho
        if self.options.forgetting == Forgetting.POWER:
            return float((t / (t + 1)) ** self.options.rho) if t else 0.0
        theta = t * size if t < size else size * size + t - size
        theta = theta if epoch is None else min(theta, 2 * epoch * size)
        return max((theta + 1 - size) / (theta + 1), 0.0)

    def _has_converged(self, progress: Progress) -> bool:
        """Only this call counts: a given model may have converged on other data."""
        done = progress.iteration - self._first_iteration
        if done >= max(CHECKS):
            return True
        costs = progress.history.get("probe_objective", [])[self._earlier_checks :]
        if done not in CHECKS or len(costs) < 3:
            return False
        # Under a heavy penalty, most of the cost is beyond the reach of any dictionary.
        explained = float(progress.arrays["energy"]) / 2 - costs[-1]
        is_penalised = self.options.coder.l1_penalty is not None
        reach = min(costs[-1], abs(explained)) if is_penalised else costs[-1]
        return costs[-3] - costs[-1] <= 2 * TOLERANCE * reach

    def _fade_sums(self, arrays: dict[str, Array], t: int) -> tuple[Array, Array, float]:
        """The recent sums, in new arrays, and the weight with which a signal is added to them."""
        kept, epoch = self._kept_share(t), self.batches.batches_per_epoch
        arrays["earlier_weight"] = arrays["earlier_weight"] * kept
        if epoch is not None and t % epoch == 0 and arrays["recent_A"].any():
            arrays["earlier_A"], arrays["earlier_B"] = arrays["recent_A"], arrays["recent_B"]
            arrays["earlier_weight"], kept = np.array(kept), 0.0
        for name in ("recent_A", "recent_B"):
            arrays[name] = self.kernels.mix(arrays[name], kept, arrays[name], 0, self.threads)
        weight = 1.0 if self.options.full_batch else 1 / self.batches.size
        return arrays["recent_A"], arrays["recent_B"], weight

    def _absorb(self, arrays: dict[str, Array], t: int) -> tuple[Array, float] | None:
        """Add a minibatch to the sums. Returns signals to replace atoms with, and its mean cost."""
        seed, atoms = int(arrays["seed"]), arrays["D"]
        if isinstance(self.batches, Remote):
            *new, cost, count = self.batches.total(
                functools.partial(_piece_sums, self._prepare, atoms), seed, t
            )
            code_sums, data_sums, weight = self._fade_sums(arrays, t)
            code_sums += weight * new[0]
            data_sums += weight * new[1]
            return self._probe.signals, cost / count
        if (given := self.batches.at(seed, t)) is None:
            return None
        batch = self._prepare(given)
        if batch.sizes is not None:
            self.tally.add(batch.sizes, batch.factors)
        signals, (codes, cost) = batch.signals, _coded(batch, atoms, self.threads)
        if (
            batch.mask is not None
        ):  # filling in with the fit makes a bound that the usual sums can lower
            signals = product(atoms, codes, self.threads)
            np.copyto(signals, batch.signals, where=batch.mask)
        code_sums, data_sums, weight = self._fade_sums(arrays, t)
        by_atom = codes.transposed()
        self.kernels.add_outer(code_sums, weight, codes, by_atom, self.threads)
        product(signals, by_atom, self.threads, weight=weight, base=data_sums, out=data_sums)
        return signals, cost

    def _replace_useless(
        self, arrays: dict[str, Array], t: int, usage: Array, signals: Array
    ) -> None:
        atoms = arrays["D"]
        useless: Array = norms(atoms) == 0
        if self.options.clean and (self.options.full_batch or t % CLEANING_PERIOD == 0):
            useless |= atom_tools.nearest_cosines(atoms) > 0.999999
            epoch = self.batches.batches_per_epoch or np.inf
            if (t + 1) * self.batches.size >= SETTLING_SIGNALS or t + 1 >= epoch:
                useless |= usage <= 1e-12 * usage.max()
        if useless.any():
            atoms[:, useless] = 0
            rng = generator(int(arrays["seed"]), Purpose.REPLACEMENT, t)
            atom_tools.fill_blanks(atoms, signals, rng, self.options.constraint.positive)
            self.kernels.project_atoms(atoms, self.options.constraint, self.threads)
            for part in ("recent", "earlier"):
                arrays[f"{part}_A"] = np.asfortranarray(
                    arrays[f"{part}_A"] * ~(useless | useless[:, None])
                )
                arrays[f"{part}_B"] = arrays[f"{part}_B"] * ~useless

    def step(self, progress: Progress) -> Step | None:
        options, t, arrays = self.options, progress.iteration, dict(progress.arrays)
        if options.until_converged and self._has_converged(progress):
            return None
        if (absorbed := self._absorb(arrays, t)) is None:
            return None
        signals, cost = absorbed
        code_sums, data_sums = sums(arrays, self.threads)
        usage = code_sums.diagonal().copy()
        atoms = arrays["D"] = arrays["D"].copy(order="F")
        if not options.full_batch and t * self.batches.size < SETTLING_SIGNALS:
            damping = options.damping * float(arrays["energy"])
            np.fill_diagonal(code_sums, usage + damping)
            data_sums += damping * atoms
        for _ in range(options.sweeps):
            self.kernels.update_atoms(atoms, code_sums, data_sums, options.constraint, self.threads)
        self._replace_useless(arrays, t, usage, signals)
        figures = {"objective": cost}
        if options.until_converged and t + 1 - self._first_iteration in CHECKS:
            figures["probe_objective"] = _coded(self._probe, atoms, self.threads)[1]
        return Step(arrays, figures)


def sums(arrays: dict[str, Array], threads: int = 1) -> tuple[Array, Array]:
    """New arrays of the weighted sums of a @ a.T and of x @ a.T."""
    weight = float(arrays["earlier_weight"])
    code_sums, data_sums = (
        kernels(arrays["D"].dtype).mix(
            arrays[f"earlier_{name}"], weight, arrays[f"recent_{name}"], 1, threads
        )
        for name in "AB"
    )
    return code_sums, data_sums
