"""From a saved file back to what its learner returns."""

from __future__ import annotations

from typing import Any

from spdict._learning import storage
from spdict._learning.online import OnlineLearner
from spdict._learning.storage import FilePath
from spdict._learning.task.model import LEARNER, TaskDrivenModel
from spdict._learning.train_dl import model_of


def load(path: FilePath) -> Any:
    """Read a saved model or a checkpoint. Nothing in the file is ever run.

    Returns
    -------
    TaskDrivenModel or dict
        From a checkpoint of `trainDL`, its model. From one of `ksvd`, "D", "iter" and the history.

    Raises
    ------
    ValueError
        If the file is damaged, is not spdict's, or is from a newer spdict.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> _ = spdict.ksvd(np.eye(4), K=4, L=1, iter=2, checkpoint="run.npz")
    >>> spdict.load("run.npz")["iter"]
    2
    """
    learner, progress, _ = storage.load(path)
    try:
        if learner == LEARNER:
            return TaskDrivenModel(progress)
        if learner == OnlineLearner.name:
            return model_of(progress)
        return {"D": progress.arrays["D"], "iter": progress.iteration, **progress.history}
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error} is missing or wrong") from error
