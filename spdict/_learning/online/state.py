"""The state of online learning, and its two stored forms: named arrays and the model of trainDL."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from spdict._base import checks
from spdict._base.structs import as_mapping
from spdict._base.types import Array
from spdict._learning.fit import Sums
from spdict._learning.storage import Progress

NAMES = "seed", "energy", "recent_A", "recent_B", "earlier_A", "earlier_B", "earlier_weight"
FIGURES = "objective", "probe_objective"


class OnlineState(NamedTuple):
    """The sums are kept in two parts, so that the codes of older epochs can be dropped."""

    atoms: Array
    seed: int
    energy: float  # the mean squared norm of an ordinary signal
    recent: Sums  # from this epoch
    earlier: Sums  # from the epoch before
    earlier_weight: float = 1.0

    @classmethod
    def of(cls, arrays: Mapping[str, Array]) -> OnlineState:
        return cls(
            arrays["D"],
            int(arrays["seed"]),
            float(arrays["energy"]),
            Sums(arrays["recent_A"], arrays["recent_B"]),
            Sums(arrays["earlier_A"], arrays["earlier_B"]),
            float(arrays["earlier_weight"]),
        )

    def arrays(self) -> dict[str, Array]:
        return {
            "seed": np.array(self.seed, np.uint64),
            "energy": np.array(self.energy),
            "earlier_weight": np.array(self.earlier_weight),
            "recent_A": self.recent.A,
            "earlier_A": self.earlier.A,
            "recent_B": self.recent.B,
            "earlier_B": self.earlier.B,
            "D": self.atoms,
        }

    def sums(self, threads: int = 1) -> Sums:
        """Return the total of both parts, in new arrays."""
        return self.earlier.mixed(self.earlier_weight, self.recent, 1, threads)


class GivenModel(NamedTuple):
    """The model that a run starts from. Any of its arrays may be missing."""

    progress: Progress

    @classmethod
    def checked(cls, model: Mapping[str, Any], atoms: Array | None, rows: int) -> GivenModel:
        """A model from SPAMS has only A, B and iter, so it needs `atoms` as well."""
        model = as_mapping("model", model)
        checks.require({"A", "B", "iter"} <= model.keys(), "model must have the keys A, B and iter")
        if atoms is None:
            checks.require("D" in model, "this model has no atoms: give D as well")
            atoms = checks.finite_atoms("D", model["D"], rows)
        arrays = {"D": atoms} | {name: np.asarray(model[name]) for name in NAMES if name in model}
        for name, height in (("A", atoms.shape[1]), ("B", rows)):
            arrays.setdefault(f"recent_{name}", model[name])
            for key in arrays.keys() & {f"recent_{name}", f"earlier_{name}"}:
                shape = height, atoms.shape[1]
                arrays[key] = checks.shaped(f"model['{name}']", arrays[key], shape, "to match D")
                checks.finite(f"model['{name}']", arrays[key])
        history = {name: np.ravel(model[name]).tolist() for name in FIGURES if name in model}
        return cls(Progress(arrays, {}, checks.integer("model['iter']", model["iter"]), history))

    @property
    def atoms(self) -> Array | None:
        return self.progress.arrays.get("D")

    @property
    def energy(self) -> float:
        return float(np.asarray(self.progress.arrays.get("energy", 0.0)).item())

    def seed(self, default: int) -> int:
        return int(np.asarray(self.progress.arrays.get("seed", default)).item())

    def completed(self, atoms: Array, seed: int, energy: float) -> OnlineState:
        """Return a state with these atoms. What the model lacks is as in a new run."""
        recent, earlier = Sums.zeros_for(atoms), Sums.zeros_for(atoms)
        arrays = OnlineState(atoms, seed, energy, recent, earlier).arrays()
        for name in self.progress.arrays.keys() & NAMES:
            arrays[name][...] = np.reshape(self.progress.arrays[name], arrays[name].shape)
        return OnlineState.of(arrays)


NO_MODEL = GivenModel(Progress({}))


def model_of(progress: Progress) -> dict[str, Any]:
    """Return the model that the user receives."""
    sums = OnlineState.of(progress.arrays).sums()
    history = {name: np.array(values) for name, values in progress.history.items()}
    model = {"A": sums.A, "B": sums.B, "iter": np.int32(progress.iteration)}
    return model | progress.arrays | history
