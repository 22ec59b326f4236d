"""Save and load what the learners return."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from spdict._backend.codes import Codes
from spdict._base.types import Array
from spdict._learning import storage
from spdict._learning.online import OnlineLearner
from spdict._learning.online.state import model_of
from spdict._learning.storage import FilePath, Progress, Record
from spdict._learning.task.model import TaskDrivenModel, model_types

RESULT = "spdict.save"


def _layout(value: Any, arrays: dict[str, Array]) -> Any:
    """Return the structure of `value` in JSON, and add its arrays to `arrays`."""
    if isinstance(value, np.ndarray | np.generic) and not (
        value.dtype.hasobject or np.ma.is_masked(value)
    ):
        arrays[name := f"array.{len(arrays)}"] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if hasattr(value, "tocsc") and value.ndim == 2:
        matrix = value.tocsc().sorted_indices()
        return {"sparse": _layout(tuple(Codes.of(matrix)), arrays)}
    if isinstance(value, TaskDrivenModel):
        return {"model": _layout(value.to_dict()["spdict"], arrays)}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _layout(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple):
        return {"tuple": [_layout(item, arrays) for item in value]}
    if isinstance(value, list):
        return [_layout(item, arrays) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(
        f"save cannot store this {type(value).__name__}. It takes arrays of numbers or text, sparse"
        " matrices, models, and tuples, lists and dicts of them. Compute a Dask array first"
    )


def _rebuilt(layout: Any, arrays: dict[str, Array]) -> Any:
    match layout:
        case {"array": name}:
            return arrays[name]
        case {"scalar": name}:
            return arrays[name][()]
        case {"sparse": parts}:
            matrix = Codes(*_rebuilt(parts, arrays)).to_csc()
            matrix.check_format()
            return matrix
        case {"model": content}:
            return TaskDrivenModel.from_dict({"spdict": _rebuilt(content, arrays)})
        case {"dict": items}:
            return {key: _rebuilt(item, arrays) for key, item in items.items()}
        case {"tuple": items}:
            return tuple(_rebuilt(items, arrays))
        case list():
            return [_rebuilt(item, arrays) for item in layout]
    return layout


def save(path: FilePath, result: object) -> None:
    """Write the result of any learner to a file, from which `load` returns the same value.

    The file is an ``.npz`` archive under exactly the given name. An existing file is replaced only
    when the new one is complete.

    Parameters
    ----------
    path : str or path
        The name of the file.
    result : array, sparse matrix, TaskDrivenModel, or a tuple, list or dict of them
        What a learner returned, such as the pair ``(D, A)`` from `ksvd`. A sparse matrix is loaded
        in the CSC format.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> spdict.save("result.npz", spdict.ksvd(np.eye(4), K=4, L=1, iter=2))
    >>> D, A = spdict.load("result.npz")
    >>> D.shape, A.nnz
    ((4, 4), 4)
    """
    if isinstance(result, TaskDrivenModel):
        result.save(path)
        return
    arrays: dict[str, Array] = {}
    settings = {"layout": _layout(result, arrays)}
    storage.save(path, Record(RESULT, Progress(arrays, settings)))


def load(path: FilePath) -> Any:
    """Read a saved result, a saved model or a checkpoint. Nothing in the file is ever run.

    Parameters
    ----------
    path : str or path
        The name of the file.

    Returns
    -------
    object
        For a file that `save` wrote, this is the saved value. For a checkpoint of
        `train_task_driven`, `train_conv_task_driven` or `trainDL`, it is the model. For any other
        checkpoint, it is a dict with the atoms "D", the number of iterations "iter", and the
        history.

    Raises
    ------
    ValueError
        If the file is damaged, was not written by spdict, or is from a newer spdict.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> _ = spdict.ksvd(np.eye(4), K=4, L=1, iter=2, checkpoint="run.npz")
    >>> spdict.load("run.npz")["iter"]
    2
    """
    learner, progress, *_ = storage.load(path)
    try:
        if learner == RESULT:
            return _rebuilt(progress.settings["layout"], progress.arrays)
        if learner in model_types():
            return model_types()[learner](progress)
        if learner == OnlineLearner.name:
            return model_of(progress)
        return {"D": progress.arrays["D"], "iter": progress.iteration, **progress.history}
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error} is missing or wrong") from error
