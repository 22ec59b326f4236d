"""The public function that learns a convolutional dictionary."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from numpy.typing import ArrayLike

from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.constants.convolution import Boundary
from spdict._base.types import Array, CscMatrix, Seed
from spdict._convolution import atoms as atom_tools
from spdict._convolution import forms
from spdict._convolution.atoms import Constraint
from spdict._convolution.collection import Batch, Shuffled, Stream
from spdict._convolution.forms import BoundaryName, Signals
from spdict._convolution.learner import FIRST_DRAWS, BatchLearner, MinibatchLearner
from spdict._convolution.solver import DEFAULT_TOLERANCE, ConvLasso
from spdict._kernels.convolution.interface import Filters
from spdict._learning import batches, identity
from spdict._learning.loop import Callback, Loop
from spdict._learning.storage import FilePath

DEFAULT_ITERATIONS = 500  # natural images gain little after this many
SAMPLE_RANGE = 1e-140, 1e140  # outside it, a sum of squared samples leaves the range of float64


class SignalReader:
    """Checks arrays of signals. The first one sets the number of channels."""

    def __init__(self, atom_shape: Any, boundary: Boundary) -> None:
        sides = checks.real_array("atom_shape", atom_shape)
        checks.require(sides.size in (1, 2), "atom_shape must be a width or a pair (height, width)")
        self.sides = tuple(checks.integer("atom_shape", side, 1) for side in sides.ravel())
        self._is_number = sides.ndim == 0
        self._boundary = boundary
        self.channels = 0

    def __call__(self, X: object, mask: object = None) -> Signals:
        axes = len(self.sides)
        given, form = forms.signal_arrays(X, axes)
        if given and not self.channels:
            shape = given[0].shape
            self.channels = math.prod(shape[axes : axes + 1])
            checks.require(
                not (self._is_number and self.channels > 1 and forms.looks_like_image(shape)),
                f"X of shape {shape} looks like an image, but atom_shape is one number. Pass"
                f" {self.sides * 2} for an image, or {self.sides} for a 1-D signal with channels",
            )
        signals = forms.checked_signals(
            given if form.is_list else given[0], mask, (*self.sides, self.channels), self._boundary
        )
        peak = abs(signals.samples).max(initial=0)
        checks.require(
            peak == 0 or SAMPLE_RANGE[0] < peak < SAMPLE_RANGE[1],
            f"the values of X reach {peak:.1e}, whose square is out of range: rescale X",
        )
        return signals


def _first_atoms(
    given: Array | None, shape: tuple[int, ...], batch: Batch, constraint: Constraint, seed: int
) -> Array:
    """Return atoms in the layout of `Filters.atoms`. `shape` is that of the user's D."""
    rng = batches.generator(seed, batches.Purpose.START)
    inner_shape = shape[-1], *(1, *shape[:-1])[-3:]
    drawn = atom_tools.excerpts(batch, inner_shape, FIRST_DRAWS, constraint, rng)
    if given is None:
        return drawn
    checks.require(
        given.shape == shape,
        f"D must have shape {shape}, from atom_shape, the channels of X and K, not {given.shape}",
    )
    return constraint.project(forms.filters_of(given, Boundary.INSIDE).atoms, drawn)


def _checked_constraint(posD: object, rank1: object, zero_mean: object, size: int) -> Constraint:
    constraint = Constraint(
        checks.flag("posD", posD), checks.flag("rank1", rank1), checks.flag("zero_mean", zero_mean)
    )
    checks.require(
        not (constraint.has_zero_mean and (constraint.is_positive or size == 1)),
        "zero_mean would leave only atoms of zeros, with posD or with atoms of one sample",
    )
    return constraint


class _Keywords(TypedDict, total=False):
    D: ArrayLike | None
    lambda2: float
    posAlpha: bool
    posD: bool
    rank1: bool
    zero_mean: bool
    mask: ArrayLike | Sequence[ArrayLike | None] | None
    boundary: BoundaryName
    iter: int | None
    batchsize: int | None
    seed: Seed
    numThreads: int
    verbose: bool
    callback: Callback | None
    checkpoint: FilePath | None


@overload
def train_conv(
    X: ArrayLike | Iterable[ArrayLike],
    K: int,
    atom_shape: int | Sequence[int],
    lambda1: ArrayLike,
    *,
    return_codes: Literal[False] = False,
    **options: Unpack[_Keywords],
) -> Array: ...
@overload
def train_conv(
    X: list[Array],
    K: int,
    atom_shape: int | Sequence[int],
    lambda1: ArrayLike,
    *,
    return_codes: Literal[True],
    **options: Unpack[_Keywords],
) -> tuple[Array, list[CscMatrix]]: ...
@overload
def train_conv(
    X: ArrayLike,
    K: int,
    atom_shape: int | Sequence[int],
    lambda1: ArrayLike,
    *,
    return_codes: Literal[True],
    **options: Unpack[_Keywords],
) -> tuple[Array, CscMatrix]: ...
@overload
def train_conv(
    X: ArrayLike | Iterable[ArrayLike],
    K: int,
    atom_shape: int | Sequence[int],
    lambda1: ArrayLike,
    *,
    return_codes: bool,
    **options: Unpack[_Keywords],
) -> Array | tuple[Array, CscMatrix | list[CscMatrix]]: ...
def train_conv(
    X: Any,
    K: int,
    atom_shape: int | Sequence[int],
    lambda1: ArrayLike,
    *,
    D: ArrayLike | None = None,
    lambda2: float = 0.0,
    posAlpha: bool = False,
    posD: bool = False,
    rank1: bool = False,
    zero_mean: bool = False,
    mask: ArrayLike | Sequence[ArrayLike | None] | None = None,
    boundary: BoundaryName = "inside",
    iter: int | None = None,
    batchsize: int | None = None,
    return_codes: bool = False,
    seed: Seed = 0,
    numThreads: int = -1,
    verbose: bool = False,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
) -> Any:
    """Learn a convolutional dictionary from 1-D signals or images.

    This minimises the objective of `conv_lasso` over the codes and over atoms of unit norm. Atoms
    that drift out of their window are shifted back, and unused atoms are replaced. Remove offsets
    and slow variations from the signals first, for example with `split_lowpass`.

    Parameters
    ----------
    X : array of shape ``(*shape, C, n)``, list of arrays, or iterable of arrays
        The training signals. Leave out n for one signal, and C too for one channel. The arrays in
        a list may have different sizes. Any other iterable is a stream of such arrays or lists. An
        iterator is read once, and another iterable is read again when it ends.
    K : int
        The number of atoms.
    atom_shape : int or tuple of int
        The width of an atom for 1-D signals, or its height and width for images.
    lambda1 : float or array of shape (K,)
        The weight of the l1 penalty in the units of the data: one value, or one per atom. A
        pattern is coded only if its norm is above this.
    D : array of shape ``(*atom_shape, C, K)``, default=None
        The atoms to start from. By default, they are strong patches of the signals.
    lambda2 : float, default=0
        The weight of the ridge penalty.
    posAlpha : bool, default=False
        Whether the coefficients must be non-negative.
    posD : bool, default=False
        Whether the atoms must be non-negative.
    rank1 : bool, default=False
        Whether each atom must be one waveform times one weight per channel, as in the usual model
        of EEG and MEG.
    zero_mean : bool, default=False
        Whether each channel of each atom must have the mean zero.
    mask : array of bool, or list of them, default=None
        True where a sample is known. It has the shape of X, or lacks its last axes. The other
        samples are ignored, and may be NaN. A stream cannot have a mask.
    boundary : {"inside", "free", "circular"}, default="inside"
        Whether atoms stay within the signal, hang over its ends, or wrap around. See `conv_lasso`.
    iter : int, default=None
        The number of iterations. By default, training on all the signals at once stops when the
        objective has settled, or after 500 iterations. An iterator is read to its end, and other
        minibatches are used for 500 iterations.
    batchsize : int, default=None
        The number of signals in an iteration. By default, an iteration uses all the signals, or
        one item of a stream.
    return_codes : bool, default=False
        Whether to return the codes of X too. This is not possible for a stream.
    seed : int, numpy.random.Generator or None, default=0
        The source of all random choices. None gives a different result in each call.
    numThreads : int, default=-1
        The number of threads. -1 uses all the available cores. The result does not depend on it.
    verbose : bool, default=False
        Whether to show a progress bar on stderr.
    callback : callable, default=None
        A function that is called with a `State` after each iteration. Training stops if it returns
        True.
    checkpoint : str or path, default=None
        A file to which progress is saved. If it exists, the same call resumes from it.

    Returns
    -------
    D : array of shape ``(*atom_shape, C, K)``
        The atoms, each of unit norm.
    A : scipy.sparse.csc_matrix, or list of them
        The codes of X for these atoms, as from `conv_lasso`. Returned only if `return_codes` is
        True.

    Warns
    -----
    RuntimeWarning
        If `lambda1` is so large that all the codes are zero.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> x = np.tile([0, 0, 3, 4, 0, 0, 0], 5)
    >>> spdict.train_conv(x, 1, 2, 0.5, posAlpha=True).ravel().round(2)
    array([0.6, 0.8])
    """
    rule, count = forms.checked_boundary(boundary), checks.integer("K", K, 1, checks.MOST_ATOMS)
    read = SignalReader(atom_shape, rule)
    lasso = ConvLasso.checked(lambda1, lambda2, posAlpha, count, "posAlpha")
    constraint = _checked_constraint(posD, rank1, zero_mean, math.prod(read.sides))
    given = None if D is None else forms.checked_atoms(D)
    end = checks.optional_count("iter", iter, 0)
    size = checks.optional_count("batchsize", batchsize)
    with_codes = checks.flag("return_codes", return_codes)
    loop = Loop.checked(verbose, callback, checkpoint)
    threads, seed_number = thread_count(numThreads), checks.seed(seed)

    source: Shuffled | Stream
    if batches.is_stream(X) and not isinstance(X, list | tuple):
        checks.require(mask is None, "mask needs X as an array or a list, not as a stream")
        checks.require(not with_codes, "return_codes needs X as an array or a list, not a stream")
        source = Stream(X, read, size)
        dtypes = source.dtypes
    else:
        samples, domain, form, dtypes = read(X, mask)
        checks.require(len(samples), "X has no signals, so there is nothing to learn from")
        size = None if size is None or size >= len(domain.shapes) else size
        source = Shuffled(Batch(samples, domain), size or len(domain.shapes), seed_number)
    first, dtype = source.first(), checks.precision(given, *dtypes)
    with SerialBlas():
        shape = *read.sides, read.channels, count
        atoms = _first_atoms(given, shape, first, constraint, seed_number)
        shared = Filters(atoms, len(read.sides), rule), lasso, constraint, dtype, seed_number
        learner: BatchLearner | MinibatchLearner = MinibatchLearner(*shared, threads, source)
        if isinstance(source, Shuffled) and size is None:
            learner = BatchLearner(*shared, threads, first, end is None)
        job = {
            "X": source if isinstance(source, Stream) else first,
            "K": count,
            "atom_shape": read.sides,
            "lambda1": lasso.lambda1,
            "D": given,
            "lambda2": lasso.lambda2,
            "posAlpha": lasso.is_positive,
            **dict(zip(("posD", "rank1", "zero_mean"), constraint, strict=True)),
            "boundary": boundary,
            "batchsize": size,
            "seed": identity.of_seed(seed, seed_number),
        }
        if end is None and not isinstance(X, Iterator):
            end = DEFAULT_ITERATIONS
        progress = loop.run(learner, end, job=job)
        result = learner.dictionary(progress)
        filters = forms.filters_of(result, rule)
        start = learner.codes(progress) if isinstance(learner, BatchLearner) else None
        if progress.iteration and not learner.uses_atoms(progress):
            warnings.warn(
                "nothing was learned, because all the codes are zero. lambda1 must be below the"
                " norms of the patterns in X",
                RuntimeWarning,
                stacklevel=2,
            )
        if not with_codes:
            return result
        solution = lasso.solve(samples, filters, domain, start, DEFAULT_TOLERANCE, None, threads)
    solution.warn_unless_within(DEFAULT_TOLERANCE)
    return result, form.codes_for_user(solution.codes, filters, dtype, False)
