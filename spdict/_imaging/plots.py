"""Plots of atoms and of the history of a learner. Only these need Matplotlib."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._base.types import Array
from spdict._imaging.layout import Shape, per_axis, times
from spdict._imaging.mosaic import finite_atoms, square_patch, tiled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOUR_CHANNELS = 3
SLICE_LINE = 0.0  # the grey level of the lines between slices, and between single pictures
GROUP_LINE = 1.0  # and of the lines between atoms that have several slices
CURVE_WIDTH, CURVE_HEIGHT = 0.9, 0.42  # the width and the amplitude of a curve, in a cell of 1 x 1

VALIDATION = "validation_"
VALIDATED_AT = "validation_iteration"
PROBE = "probe_objective"
CURVE_ID = "history"  # it tells these curves from other lines on the same axes
MOST_MARKED_POINTS = 30  # a curve with more points than this gets no markers


def _pyplot(function: str) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(f"{function} needs Matplotlib: pip install matplotlib") from error
    return pyplot


def _guessed_shape(rows: int) -> Shape:
    side, channels = square_patch(rows)
    return (rows,) if side < 2 else (side, side, channels)


def _shaped_atoms(D: ArrayLike, shape: object, order: Literal["F", "C"]) -> Array:
    """Return the atoms as an array of shape (*spatial axes, channels, K)."""
    array = checks.real_array("D", D)
    if array.ndim > 2:
        checks.require(
            shape is None and order == "F",
            f"D of shape {array.shape} holds convolutional atoms, so shape and order do not apply",
        )
        checks.require(array.size, f"D of shape {array.shape} is empty")
        checks.finite("D", array)
        return array.astype(float)
    atoms = finite_atoms(array)
    if shape is None:
        sides = _guessed_shape(len(atoms))
    else:
        sides = per_axis("shape", shape, max(checks.real_array("shape", shape).size, 1))
    checks.require(
        math.prod(sides) == len(atoms),
        f"D has {len(atoms)} rows, but an atom of {times(sides)} has {math.prod(sides)} entries."
        " Atoms are the columns of D, and shape includes the channels",
    )
    shaped = atoms.reshape((*sides, -1), order=order)
    return shaped if len(sides) > 2 else shaped[..., None, :]


def _square_grid(count: int, height: int, width: int) -> tuple[int, int]:
    """Return the rows and the columns of a grid of such cells that is about square."""
    across = min(math.ceil(math.sqrt(count * height / width)), count)
    return -(-count // across), across


def _draw_curves(ax: Axes, atoms: Array) -> None:
    """Draw atoms of shape (width, channels, K) in a grid, with one colour per channel."""
    width, channels, count = atoms.shape
    rows, columns = np.divmod(np.arange(count), _square_grid(count, 1, 2)[1])
    x = columns + np.linspace(0, CURVE_WIDTH, width)[:, None]
    ax.hlines(-rows, columns, columns + CURVE_WIDTH, color="0.85", linewidth=0.5, zorder=1)
    for channel in range(channels):
        y = CURVE_HEIGHT * atoms[:, channel] - rows
        gaps = np.full(count, np.nan)  # they separate the atoms within one line
        points = (np.vstack([values, gaps]).ravel("F") for values in (x, y))
        ax.plot(*points, color=f"C{channel}", linewidth=1, marker="." if width == 1 else "")


def _mosaic(atoms: Array) -> Array:
    """Arrange atoms with two or more spatial axes and values from 0 to 1 in one image."""
    height, width, *_, channels, count = atoms.shape
    colours = channels if channels == COLOUR_CHANNELS else 1
    # Each further spatial axis gives slices, and so do channels that are not red, green and blue.
    slices = atoms.reshape((height, width, -1, colours, count), order="F").swapaxes(2, 3)
    if (depth := slices.shape[3]) == 1:
        return tiled(slices[:, :, :, 0], *_square_grid(count, height + 1, width + 1), SLICE_LINE)
    strips = np.stack([tiled(slices[..., k], 1, depth, SLICE_LINE) for k in range(count)], axis=-1)
    return tiled(strips, *_square_grid(count, *strips.shape[:2]), GROUP_LINE)


def plot_atoms(
    D: ArrayLike,
    ax: Axes | None = None,
    *,
    shape: int | Sequence[int] | None = None,
    order: Literal["F", "C"] = "F",
) -> Axes:
    """Draw the atoms of a dictionary with Matplotlib, row by row.

    Atoms of signals are drawn as curves, with one colour per channel. Atoms of images are drawn as
    pictures, in colour if they have three channels. Any other channels, and the slices of a volume
    along its third axis, are drawn side by side. Each atom is scaled to full contrast on its own,
    and zero appears as middle grey.

    Parameters
    ----------
    D : array or Dictionary
        A matrix of shape (m, K) has one atom per column. Convolutional atoms have the shape
        (width, channels, K) or (height, width, channels, K).
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, the current axes.
    shape : int or sequence of int, default=None
        The shape of a column of D: ``(width,)`` for a signal, ``(height, width)`` or
        ``(height, width, channels)`` for an image, and ``(height, width, depth, channels)`` for a
        volume. By default, a grey or an RGB square if m allows it, and otherwise a signal.
    order : {"F", "C"}, default="F"
        The order of the entries of a column, as in `numpy.reshape`. "F" is the order of
        `extract_patches`, SPAMS and MATLAB. "C" is that of scikit-learn and of ``patch.ravel()``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import spdict
    >>> from matplotlib.figure import Figure
    >>> len(spdict.plot_atoms(spdict.overcomplete_dct(8, 64), Figure().subplots()).images)
    1
    >>> signals = spdict.overcomplete_dct([64], 9)
    >>> len(spdict.plot_atoms(signals, Figure().subplots(), shape=64).lines)
    1
    """
    checks.choice("order", order, ["F", "C"])
    atoms = _shaped_atoms(D, shape, order)
    peaks = abs(atoms).max(axis=tuple(range(atoms.ndim - 1)))
    atoms = atoms / np.where(peaks > 0, peaks, 1)
    axes: Axes = _pyplot("plot_atoms").gca() if ax is None else ax
    if atoms.ndim == 3:
        _draw_curves(axes, atoms)
    else:
        mosaic = _mosaic(0.5 + 0.5 * atoms)
        axes.imshow(mosaic, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_axis_off()
    return axes


class HasHistory(Protocol):
    """A model, or the state that a callback receives."""

    @property
    def history(self) -> Mapping[str, ArrayLike]: ...


def _figures(source: object) -> dict[str, Array]:
    """Return the sequences of numbers. The model of `trainDL` also has matrices and scalars."""
    history = getattr(source, "history", source)
    if not isinstance(history, Mapping):
        raise TypeError(
            "history must be a dict of lists, or a model that has a history, not"
            f" {type(source).__name__}. Learners return one with return_history or return_model"
        )
    return {
        name: checks.real_array(f"history[{name!r}]", values)
        for name, values in history.items()
        if np.ndim(values) == 1 and len(values)
    }


def _panel(name: str) -> str:
    return str(name).removeprefix(VALIDATION)


def _draw_figure(ax: Axes, name: str, figures: Mapping[str, Array], label: str | None) -> None:
    values, is_validation = figures[name], _panel(name) != str(name)
    x = np.arange(1, len(values) + 1)
    if is_validation and len(figures.get(VALIDATED_AT, ())) == len(values):
        x = figures[VALIDATED_AT]
    parts = [label] * (label is not None) + ["validation" if is_validation else "training"]
    marker = "." if len(values) <= MOST_MARKED_POINTS else ""
    ax.plot(x, values, marker=marker, gid=CURVE_ID, label=", ".join(map(str, parts)))
    ax.set_xlabel("check" if name == PROBE else "iteration")
    ax.set_ylabel(_panel(name).replace("_", " "), parse_math=False)
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    lines = [line for line in ax.lines if line.get_gid() == CURVE_ID]
    if len(lines) > 1 or is_validation or label is not None:
        # Matplotlib would hide a label that starts with "_", and read "$...$" as mathematics.
        legend = ax.legend(lines, [""] * len(lines))
        for text, line in zip(legend.get_texts(), lines, strict=True):
            text.set(text=line.get_label(), parse_math=False)


def plot_history(
    history: Mapping[str, Any] | HasHistory,
    ax: Axes | Sequence[Axes] | None = None,
    *,
    names: str | Sequence[str] | None = None,
    label: str | None = None,
) -> list[Axes]:
    """Draw the figures that a learner has recorded, against the iteration, with Matplotlib.

    Each quantity gets its own axes. A validation curve is drawn together with its training curve.

    Parameters
    ----------
    history : dict, TaskDrivenModel or State
        The history that `ksvd` returns, the model that `trainDL` returns, a checkpoint that `load`
        has read, or any object with a `history`, such as a model or the argument of a callback.
    ax : matplotlib.axes.Axes or sequence of them, default=None
        The axes to draw on, one per quantity. If `names` is not given and there are fewer axes than
        quantities, the first quantities are drawn. By default, a new figure is made.
    names : str or sequence of str, default=None
        The quantities to draw, such as "objective" or "loss". By default, all of them.
    label : str, default=None
        The name of this run in the legend, for comparing several runs on the same axes.

    Returns
    -------
    list of matplotlib.axes.Axes
        The axes that were drawn on, one per quantity.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> from matplotlib.figure import Figure
    >>> *_, history = spdict.ksvd(np.eye(4), K=4, L=1, iter=3, return_history=True)
    >>> [ax.get_ylabel() for ax in spdict.plot_history(history, Figure().subplots(1, 3))]
    ['objective', 'error', 'atoms']
    """
    figures = _figures(history)
    curves = sorted((n for n in figures if n != VALIDATED_AT), key=lambda n: _panel(n) != str(n))
    checks.require(curves, "history holds no figures: the learner has not run an iteration")
    panels = list(dict.fromkeys(map(_panel, curves)))
    if names is not None:
        wanted = [names] if isinstance(names, str) else names
        panels = [checks.choice("names", _panel(name), panels) for name in wanted]
        checks.require(panels, "names must hold at least one name")
    if ax is None:
        size = 4 * len(panels), 3  # in inches
        ax = _pyplot("plot_history").subplots(1, len(panels), figsize=size, layout="constrained")[1]
    axes: list[Axes] = np.ravel(np.array(ax, object)).tolist()
    checks.require(
        len(axes) >= (1 if names is None else len(panels)),
        f"ax must hold one axes for each of {panels}, not {len(axes)}",
    )
    for panel, panel_axes in zip(panels, axes, strict=False):
        for name in curves:
            if _panel(name) == panel:
                _draw_figure(panel_axes, name, figures, label)
    return axes[: len(panels)]
