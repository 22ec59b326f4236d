"""A trained task-driven model with a convolutional dictionary."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base.types import Array, CscMatrix
from spdict._convolution import forms, operators
from spdict._convolution.solver import DEFAULT_TOLERANCE
from spdict._convolution.task.predictor import Architecture, ConvPredictor, blocks_of
from spdict._convolution.task.samples import row_of
from spdict._learning.storage import Progress
from spdict._learning.task.model import TaskDrivenModel


class ConvTaskDrivenModel(TaskDrivenModel):
    """A convolutional dictionary and the linear model on its codes.

    It comes from `train_conv_task_driven` or `load`. The model divides the channels of a signal by
    `scale`, splits the result into ``low, high = split_lowpass(x, lowpass)``, and codes `high`.
    Unless `posAlpha` is true, the code of atom k gives two maps: map 2k is its positive part, and
    map 2k + 1 is the size of its negative part. `W` says how the maps give the prediction.

    It has the methods and the attributes of `TaskDrivenModel`, such as `save` and `history`, and
    those below. If one class is trained against all the others, D has a first axis for the classes.

    Parameters
    ----------
    progress : object
        The private state of training. Do not call this constructor yourself.

    Attributes
    ----------
    pool : {"mean", "max"}, tuple of int or None
        How the maps are pooled, or None if the model predicts signals.
    boundary : {"inside", "free", "circular"}
        Where the atoms may lie.
    lowpass : float or None
        The strength of `split_lowpass`, or None if the signals are coded as they are.
    scale : array of shape (C,)
        The divisor of each channel. It is 1 if `lambda1` or `D` was given.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> x = np.random.default_rng(0).standard_normal(2000)
    >>> model = spdict.train_conv_task_driven(x, abs(x), 2, 3, loss="square", pool=None, iter=5)
    >>> model.D.shape, model.W.shape, model.predict(x[:50]).shape
    ((3, 1, 2), (3, 1, 4), (50,))
    """

    _learner = "train_conv_task_driven"

    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        self._architecture = architecture = Architecture.of(progress.settings)
        self._dtype, self._axes = np.dtype(architecture.dtype), len(architecture.sides)
        pool = architecture.pool
        self.pool = tuple(pool[-self._axes :]) if isinstance(pool, list) else pool
        self.boundary, self.lowpass = architecture.boundary, architecture.lowpass
        self.scale = np.array(architecture.scale)
        self._direct = architecture.channels * (2 if pool is None else 1)  # the last features

    def __setstate__(self, state: dict[str, Any]) -> None:
        ConvTaskDrivenModel.__init__(self, state["_progress"])

    def __repr__(self) -> str:
        return super().__repr__().replace("<", "<Conv", 1)

    def _in_target_units(self, rows: Array, is_position: bool) -> Array:
        """Without pooling, the stored units repeat for each sample of a crop."""
        centre, scale = self._preprocessing[-2:]
        if centre is None or scale is None:
            return rows
        return np.asarray(rows * scale[: len(rows)] + is_position * centre[: len(rows)])

    def _weights(self) -> tuple[Array, Array]:
        """Return the weights of the unstandardised features, and the constants, in units of Y."""
        architecture, parameters = self._architecture, self._parameters
        weights, constants = architecture.standardisation.unfolded(
            np.vstack([part.W for part in parameters])
        )
        if architecture.mixing is not None:
            weights[:, -self._direct : -architecture.channels] += architecture.mixing
        constants = (constants + self._stacked("intercept").ravel())[:, None]
        return self._in_target_units(weights, False), self._in_target_units(constants, True)[:, 0]

    @property
    def D(self) -> Array:
        """The atoms, of shape ``(*atom_shape, C, K)``. Their norms are at most 1."""
        atoms, architecture = self._stacked("D"), self._architecture
        shape = *atoms.shape[:-2], *architecture.sides, architecture.channels, -1
        return atoms.reshape(shape).astype(self._dtype)

    @property
    def W(self) -> Array:
        """The weights of the maps.

        With "mean" or "max", they have the shape (outputs, maps), and with a grid they have the
        shape ``(outputs, *grid, maps)``. Without pooling, they are filters of the shape
        ``(*atom_shape, outputs, maps)``, which `conv_reconstruct` applies to the maps.
        """
        weights = self._weights()[0][:, : -self._direct].astype(self._dtype)
        if self.pool is None:
            filters = weights.reshape(len(weights), -1, *self._architecture.sides)
            return np.moveaxis(filters, (0, 1), (-2, -1))
        grid = self.pool if isinstance(self.pool, tuple) else ()
        return weights.reshape(len(weights), *grid, -1)

    @property
    def linear(self) -> Array:
        """The weights of the channels that bypass the codes.

        With pooling, they have the shape (outputs, C) and apply to the mean of `low`. Without it,
        they have the shape (outputs, 2 * C) and apply to `low` and then `high`, at each sample.
        """
        return self._weights()[0][:, -self._direct :]

    @property
    def intercept(self) -> Array:
        """The constant term of each output, of shape (outputs,)."""
        return self._weights()[1]

    @property
    def target_scale(self) -> Array | None:
        """The number by which training divided each output, or None if it used the units of Y."""
        scale = super().target_scale
        return None if scale is None else scale[: len(self._parameters[0].W)]

    def _read(self, X: object, numThreads: int) -> tuple[Array, forms.Form, ConvPredictor]:
        architecture = self._architecture
        shape = *architecture.sides, architecture.channels
        signals = forms.checked_signals(X, None, shape, forms.BOUNDARIES[self.boundary])
        predictor = ConvPredictor.of(self._settings, thread_count(numThreads))
        return row_of(signals), signals.form, replace(predictor, gap=DEFAULT_TOLERANCE)

    def _outputs(self, X: object, numThreads: int) -> tuple[Array, forms.Form]:
        signals, form, predictor = self._read(X, numThreads)
        with SerialBlas():
            outputs = np.vstack([predictor.all_outputs(part, signals) for part in self._parameters])
        return self._in_target_units(outputs, True).astype(self._dtype, copy=False), form

    def _scores(self, X: object, numThreads: int) -> Array:
        return self._outputs(X, numThreads)[0]

    def _target_shape(self, shape: tuple[int, ...], channels: int) -> tuple[int, ...]:
        """One channel has no axis if it had none in Y or has none in X, unless n follows it."""
        sides, rest = shape[: self._axes], shape[self._axes :]
        is_bare = channels == 1 and len(rest) < 2 and (self._settings["flat"] or not rest)
        return sides if is_bare else (*sides, channels, *rest[1:])

    @overload  # type: ignore[override]
    def transform(self, X: list[Array], *, numThreads: int = -1) -> list[CscMatrix]: ...
    @overload
    def transform(self, X: ArrayLike, *, numThreads: int = -1) -> CscMatrix: ...
    def transform(self, X: Any, *, numThreads: int = -1) -> Any:
        """Compute the convolutional codes of the details of signals.

        Parameters
        ----------
        X : array of shape ``(*shape, C, n)``, or list of arrays
            The signals, of any size, in the same units as in training.
        numThreads : int, default=-1
            The number of threads. -1 uses all that are available.

        Returns
        -------
        csc_matrix of shape (positions * K, n), or list of them
            The codes, as from `conv_lasso`. With one dictionary per class, the codes of the
            classes are stacked.
        """
        signals, form, predictor = self._read(X, numThreads)
        results = []
        for part in self._parameters:
            with SerialBlas():
                blocks = [predictor.coded(part.D, some).codes for some in blocks_of(signals)]
            codes, filters = operators.joined_codes(blocks), self._architecture.filters(part.D)
            listed = form._replace(is_list=True)
            results.append(listed.codes_for_user(codes, filters, self._dtype, False))
        stacks = [sparse.vstack(parts, format="csc") for parts in zip(*results, strict=True)]
        return stacks if form.is_list else stacks[0]

    def decision_function(self, X: Any, *, numThreads: int = -1) -> Any:
        """Compute the raw outputs of the model, to which the loss is applied.

        Parameters
        ----------
        X : array of shape ``(*shape, C, n)``, or list of arrays
            The signals, of any size, in the same units as in training.
        numThreads : int, default=-1
            The number of threads. -1 uses all that are available.

        Returns
        -------
        array, or list of arrays
            With pooling, the outputs have the shape (outputs, n), or (n,) if there is one output
            and Y was a vector. Without it, they are signals in the layout of X.
        """
        if self.pool is not None:
            return super().decision_function(X, numThreads=numThreads)
        outputs, form = self._outputs(X, numThreads)
        shapes = [self._target_shape(shape, len(outputs)) for shape in form.shapes]
        return form._replace(shapes=shapes).signals_for_user(outputs.ravel("F"), self._dtype)

    def predict(self, X: Any, *, numThreads: int = -1) -> Any:
        """Predict a label, values or a signal for each signal.

        Parameters
        ----------
        X : array of shape ``(*shape, C, n)``, or list of arrays
            The signals, of any size, in the same units as in training.
        numThreads : int, default=-1
            The number of threads. -1 uses all that are available.

        Returns
        -------
        array, or list of arrays
            One label per signal, or else the result of `decision_function`.
        """
        return super().predict(X, numThreads=numThreads)

    def predict_proba(self, X: Any, *, numThreads: int = -1) -> Array:
        """Estimate the probability of each class. The loss must be one of the logistic ones.

        Parameters
        ----------
        X : array of shape ``(*shape, C, n)``, or list of arrays
            The signals, of any size, in the same units as in training.
        numThreads : int, default=-1
            The number of threads. -1 uses all that are available.

        Returns
        -------
        array of shape (classes, n)
            The probabilities, in the order of `classes`. Each column sums to 1.
        """
        return super().predict_proba(X, numThreads=numThreads)

    def _parameters_by_name(self) -> dict[str, Array]:
        lowpass = {} if self.lowpass is None else {"lowpass": np.array(self.lowpass)}
        return super()._parameters_by_name() | lowpass | {"scale": self.scale}
