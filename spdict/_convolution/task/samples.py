"""Signals and their targets, in the form that the task-driven learner shuffles and splits.

That learner takes matrices with one column per sample. Signals may differ in size, so their matrix
is one row of `Signal` objects. Without pooling, the signals are cut into crops of one shape, and
the target of each crop is flattened into a column.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spdict._base import arrays, checks
from spdict._base.constants.convolution import Boundary
from spdict._base.types import Array
from spdict._convolution import forms
from spdict._convolution.train import SignalReader
from spdict._learning import identity
from spdict._learning.batches import Shuffled
from spdict._learning.task import arguments, targets
from spdict._learning.task.examples import Samples
from spdict._learning.task.feed import Feed
from spdict._learning.task.screen import Screen

# The sides of a crop in units of those of an atom, for 1-D signals and for images. With the first,
# few samples lie near a border. The later ones are used if it gives too few crops to hold some out.
CROP_FACTORS = {1: (16, 8, 4), 2: (5, 4, 3)}
ENOUGH_CROPS = 50


class Signal:
    """One signal, whose samples have the shape (height, width, channels)."""

    __slots__ = ("samples",)

    def __init__(self, samples: Array) -> None:
        self.samples = samples

    def __repr__(self) -> str:
        """A checkpoint identifies the objects in a matrix by this text."""
        return f"Signal({self.samples.shape}, {identity.digest(self.samples.ravel())})"


def _arrays(signals: forms.Signals) -> list[Array]:
    own = np.require(signals.samples, requirements="O")  # a stream may refill its buffer
    parts = np.split(own, signals.domain.starts[1:-1])
    pairs = zip(parts, signals.domain.shapes, strict=False)  # without signals, one part is empty
    return [part.reshape(*shape, -1) for part, shape in pairs]


def row_of_arrays(signals: Sequence[Array]) -> Array:
    return np.array([[Signal(array) for array in signals]], object)


def row_of(signals: forms.Signals) -> Array:
    return row_of_arrays(_arrays(signals))


def arrays_of(row: Any) -> list[Array]:
    return [signal.samples for signal in row[0]]


def mean_size(row: Any) -> int:
    """Return the mean number of samples in one channel of a signal."""
    return sum(math.prod(array.shape[:2]) for array in arrays_of(row)) // int(row.size)


def _windows(shape: Sequence[int], crop: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Cover a signal with evenly spaced crops, which overlap as little as possible."""
    along_axes = []
    for side, width in zip(shape, crop, strict=False):
        starts = np.linspace(0, side - width, -(-side // width)).round().astype(int)
        along_axes.append([slice(start, start + width) for start in starts])
    return itertools.product(*along_axes)


class Reader:
    """Checks signals with their targets. The first ones set the channels and the crops."""

    def __init__(
        self, atom_shape: object, boundary: Boundary, loss_name: str, is_pooled: bool
    ) -> None:
        self.read = SignalReader(atom_shape, boundary)
        self._loss_name, self._is_pooled = loss_name, is_pooled
        self.crop: list[int] | None = None  # the height and the width
        self.target_channels = 0
        self.is_flat = False  # whether the first targets had no axis for their outputs
        self.dtypes: list[Array] = []  # of the first signals and targets

    def __call__(self, item: Any, name: str = "each item of the stream X") -> Samples:
        checks.require(
            isinstance(item, tuple | list) and len(item) in (2, 3),
            f"{name} must be a pair (X, Y), or (X, Y, sample_weight)",
        )
        signals, is_first = self.read(item[0]), not self.dtypes
        count = len(signals.domain.shapes)
        given = [weights for weights in item[2:] if weights is not None]
        weights = [arguments.checked_weights("sample_weight", w, count) for w in given]
        if self._is_pooled:
            values = self._values(item[1], count)
            is_flat, samples = np.ndim(item[1]) == 1, (row_of(signals), values, *weights)
            types = [] if self._loss_name in targets.CLASSIFICATION else [values[:0]]
        else:
            wanted = self._target_signals(item[1], signals)
            is_flat = all(len(shape) == wanted.form.axes for shape in wanted.form.shapes)
            samples, types = self._cropped(signals, wanted, weights), wanted.dtypes
        if is_first and count:
            self.is_flat, self.dtypes = is_flat, signals.dtypes + types
        return samples

    def _values(self, Y: object, count: int) -> Array:
        shape = arrays.unwrapped("Y", Y).shape
        sides = "length" if len(self.read.sides) == 1 else "height, width"
        checks.require(
            count in shape and len(shape) <= 2,
            f"Y must have a label or a column for each of the {count} signals, not shape {shape}."
            f" X must have the shape ({sides}, channels, n), even for one channel. If Y holds"
            " signals, pass pool=None",
        )
        return targets.checked_targets("Y", Y, count, self._loss_name)

    def _target_signals(self, Y: object, signals: forms.Signals) -> forms.Signals:
        axes = signals.form.axes
        shapes = forms.signal_arrays(Y, axes, "Y")[1].shapes
        if shapes and not self.target_channels:
            self.target_channels = math.prod(shapes[0][axes : axes + 1])
        checks.require(
            all(math.prod(shape[axes : axes + 1]) == self.target_channels for shape in shapes),
            f"all the signals in Y must have the same {self.target_channels} channels",
        )
        atom_shape = *[1] * axes, self.target_channels
        wanted = forms.checked_signals(Y, None, atom_shape, Boundary.FREE, "Y")
        checks.require(
            np.array_equal(wanted.domain.shapes, signals.domain.shapes),
            "with pool=None, Y must have one signal of the same size for each signal in X",
        )
        return wanted

    def _default_crop(self, shapes: Array) -> list[int]:
        sides = np.array((1, *self.read.sides)[-2:])
        for factor in CROP_FACTORS[len(self.read.sides)]:
            crop = np.minimum(factor * sides, shapes.min(axis=0))
            if (shapes // crop).prod(axis=1).sum() >= ENOUGH_CROPS:
                break
        return [int(side) for side in crop]

    def _cropped(
        self, signals: forms.Signals, wanted: forms.Signals, weights: list[Array]
    ) -> Samples:
        shapes, axes = signals.domain.shapes, signals.form.axes
        if not len(shapes):
            rows = math.prod(self.crop or [0]) * self.target_channels
            return row_of_arrays([]), np.empty((rows, 0)), *weights
        crop = self.crop = self.crop or self._default_crop(shapes)
        checks.require(
            (shapes >= crop).all(),
            f"training uses crops of shape {tuple(crop[-axes:])}, which do not fit in all the"
            f" signals: pass crop_shape={tuple(shapes.min(axis=0)[-axes:].tolist())} or less",
        )
        places = [(i, window) for i, shape in enumerate(shapes) for window in _windows(shape, crop)]
        inputs, outputs = _arrays(signals), _arrays(wanted)
        return (
            row_of_arrays([inputs[i][window] for i, window in places]),
            np.array([outputs[i][window].ravel() for i, window in places]).T,
            *(row[:, [i for i, _ in places]] for row in weights),
        )


def _summarised(samples: Samples) -> Samples:
    """Replace each signal by the least, mean and largest value of each of its channels."""
    columns = [
        np.concatenate([statistic(array, axis=(0, 1)) for statistic in (np.min, np.mean, np.max)])
        for array in arrays_of(samples[0])
    ]
    return np.transpose(columns), *samples[1:]


class SignalScreen(Screen):
    """Judges signals of any size by a few statistics, in which one fill value shows."""

    def __init__(self, reference: Samples, has_classes: bool, standardises: bool) -> None:
        super().__init__(_summarised(reference), has_classes, standardises)

    def is_ordinary(self, samples: Samples) -> Array:
        return super().is_ordinary(_summarised(samples))


class SignalFeed(Feed):
    screen_type = SignalScreen
    most_probed = 200  # whole signals are slow to code, and each of them holds many patterns

    def sample(self, count: int) -> Samples:
        """A stream may be read again when it ends. Its repeats must not be held out as new data."""
        if isinstance(self._source, Shuffled):
            return super().sample(count)
        size = min(self.most_probed, count)
        while True:
            samples = super().sample(size)
            firsts = np.unique([repr(signal) for signal in samples[0][0]], return_index=True)[1]
            if size == count or 2 * len(firsts) <= size:
                return tuple(part[:, np.sort(firsts)] for part in samples)
            size = min(4 * size, count)
