"""scikit-learn's conventions, translated to those of the flat functions."""

from __future__ import annotations

from typing import Any, TypeVar

import joblib
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from spdict._backend.dictionary import Dictionary
from spdict._base import checks
from spdict._base.types import Array, Seed

T = TypeVar("T")

MATRIX: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class Estimator(BaseEstimator):  # type: ignore[misc]
    n_jobs: int | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _threads(self) -> int:
        """Return `numThreads` for `n_jobs`, or for an enclosing `joblib.parallel_config`."""
        jobs = joblib.parallel.get_active_backend()[1] if self.n_jobs is None else self.n_jobs
        return -1 if jobs in (None, -1) else int(joblib.effective_n_jobs(jobs))

    def _signals(self, X: object, *, reset: bool = False) -> Any:
        """Validate the samples, and return them as columns without a copy."""
        if not reset:
            check_is_fitted(self)
        return validate_data(self, unmasked("X", X), reset=reset, **MATRIX).T


def unmasked(name: str, value: T) -> T:
    """Refuse hidden entries, which scikit-learn's validation would read as data."""
    rows = value if isinstance(value, list | tuple) else [value]
    checks.require(
        not any(map(np.ma.is_masked, rows)),
        f"{name} is a masked array with hidden entries: fill them",
    )
    return value


def is_verbose(verbose: int) -> bool:
    """Return whether to show the progress bar, which is the same at every level above 0."""
    return checks.integer("verbose", verbose) > 0


def minibatch_count(
    max_iter: int | None, max_epochs: int | None, batch_size: int, samples: int
) -> int | None:
    """Return the smaller of the two limits, in minibatches, or None if neither is given."""
    limits = [] if max_iter is None else [checks.integer("max_iter", max_iter)]
    if max_epochs is not None:
        epoch = -(-samples // checks.integer("batch_size", batch_size, 1))
        limits.append(checks.integer("max_epochs", max_epochs) * epoch)
    return min(limits, default=None)


def seed_of(random_state: Seed | np.random.RandomState) -> Seed:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    return random_state


def atom_rows(name: str, value: object) -> Any:
    """Return the user's atoms as rows. An array has them as rows, and a Dictionary as columns."""
    if isinstance(value, Dictionary):
        return value.atoms.T
    # A matrix of floats skips `check_array`, which would add a third to the time of one code.
    if type(value) is np.ndarray and value.ndim == 2 and value.dtype in MATRIX["dtype"]:
        checks.finite(name, value)
        return value
    rows = check_array(unmasked(name, value), input_name=name, **MATRIX)
    return rows if sparse.issparse(rows) else np.asarray(rows)


def atom_columns(name: str, rows: Array, signals: Any) -> Array:
    """Check the length of the atoms, and return them as columns without a copy."""
    if rows.shape[1] != signals.shape[0]:
        raise ValueError(
            f"{name} has atoms of length {rows.shape[1]} but X has {signals.shape[0]} features:"
            " atoms are rows of an array, but columns of a spdict.Dictionary"
        )
    return rows.T


def starting_atoms(dict_init: object, signals: Any) -> Array | None:
    """Return a copy of `dict_init` as columns, in the precision of the signals."""
    if dict_init is None:
        return None
    atoms = atom_columns("dict_init", atom_rows("dict_init", dict_init), signals)
    return checks.matrix("dict_init", atoms).astype(checks.precision(signals), order="F")
