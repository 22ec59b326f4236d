"""scikit-learn's conventions, translated to those of the flat functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from spdict._types import Array, Seed

MATRIX = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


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
        return -1 if self.n_jobs in (None, -1) else int(effective_n_jobs(self.n_jobs))

    def _signals(self, X: object, *, reset: bool = False) -> Any:
        """The samples as columns, without a copy."""
        if not reset:
            check_is_fitted(self)
        return validate_data(self, X, reset=reset, **MATRIX).T


def seed_of(random_state: Seed | np.random.RandomState) -> Seed:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    return random_state


def atoms_of(name: str, rows: object, signals: Any) -> Array | None:
    """As columns, in the precision of the signals."""
    if rows is None:
        return None
    atoms: Array = check_array(rows, dtype=signals.dtype, input_name=name, copy=True).T
    if len(atoms) != signals.shape[0]:
        raise ValueError(
            f"{name} has {len(atoms)} columns but X has {signals.shape[0]} features: atoms are rows"
        )
    return atoms
