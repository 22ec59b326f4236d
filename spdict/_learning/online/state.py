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

EARLIER = "earlier_A", "earlier_B", "earlier_replaced"
NAMES = "seed", "energy", "recent_A", "recent_B", "earlier_weight", *EARLIER
FIGURES = "objective", "probe_objective"


class OnlineState(NamedTuple):
    """The sums are kept in two parts, so that the codes of older epochs can be dropped."""

    atoms: Array
    seed: int
    energy: float  # the mean squared norm of an ordinary signal
    recent: Sums  # from this epoch
    earlier: Sums | None = None  # from the epoch before, if there was one
    earlier_weight: float = 1.0
    # The atoms for which `earlier` does not count. Setting it to zero would need a copy of it.
    replaced: Array = np.empty(0, np.intp)

    @classmethod
    def of(cls, arrays: Mapping[str, Array]) -> OnlineState:
        return cls(
            arrays["D"],
            int(arrays["seed"]),
            float(arrays["energy"]),
            Sums(arrays["recent_A"], arrays["recent_B"]),
            Sums(arrays["earlier_A"], arrays["earlier_B"]) if "earlier_A" in arrays else None,
            float(arrays["earlier_weight"]),
            arrays.get("earlier_replaced", np.empty(0, np.intp)),
        )

    def arrays(self) -> dict[str, Array]:
        earlier = () if self.earlier is None else (*self.earlier, self.replaced)
        return {
            "seed": np.array(self.seed, np.uint64),
            "energy": np.array(self.energy),
            "earlier_weight": np.array(self.earlier_weight),
            "recent_A": self.recent.A,
            "recent_B": self.recent.B,
            **dict(zip(EARLIER, earlier, strict=False)),
            "D": self.atoms,
        }

    def sums(self, threads: int = 1, atoms: slice = slice(0, None)) -> Sums:
        """Return the total of both parts in new arrays, which have the columns of `atoms`."""
        recent = self.recent.of_atoms(atoms)
        if self.earlier is None:
            return Sums(recent.A.copy(order="F"), recent.B.copy(order="F"))
        total = self.earlier.of_atoms(atoms).mixed(self.earlier_weight, recent, 1, threads)
        if len(self.replaced):
            columns = self.replaced - atoms.start
            columns = columns[(columns >= 0) & (columns < total.A.shape[1])]
            total.A[self.replaced] = recent.A[self.replaced]
            total.A[:, columns], total.B[:, columns] = recent.A[:, columns], recent.B[:, columns]
        return total

    def has_codes(self) -> bool:
        """Tell whether any code that the sums remember is not zero."""
        is_earlier_used = self.earlier is not None and self.earlier.A.diagonal().any()
        return bool(self.recent.A.diagonal().any() or (self.earlier_weight and is_earlier_used))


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
        arrays, given = (
            OnlineState(atoms, seed, energy, Sums.zeros_for(atoms)).arrays(),
            self.progress.arrays,
        )
        for name in given.keys() & NAMES:
            if name.endswith(("_A", "_B")):  # training never writes to these, so they are shared
                arrays[name] = np.asfortranarray(given[name], atoms.dtype)
            elif name == "earlier_replaced":
                arrays[name] = given[name].astype(np.intp).ravel()
            else:
                arrays[name][...] = given[name].item()
        return OnlineState.of(arrays)


NO_MODEL = GivenModel(Progress({}))


def model_of(progress: Progress) -> dict[str, Any]:
    """Return the model that the user receives."""
    sums = OnlineState.of(progress.arrays).sums()
    history = {name: np.array(values) for name, values in progress.history.items()}
    model = {"A": sums.A, "B": sums.B, "iter": np.int32(progress.iteration)}
    return model | progress.arrays | history
