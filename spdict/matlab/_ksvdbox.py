"""The training function of Rubinstein's ksvdbox."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias, cast, overload

import numpy as np

import spdict
from spdict._backend.dictionary import SolverDictionary
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.types import Array, CscMatrix, Seed
from spdict._coding.coders import Omp
from spdict._learning.fit import Problem
from spdict._learning.ksvd.published import LARGEST_COSINE, Method, PublishedLearner
from spdict._learning.loop import Callback, Loop
from spdict.matlab._ompbox import atom_limit, has_messages
from spdict.matlab._structs import fields, finite_matrix, option, outputs, plain, warn

_Outputs: TypeAlias = (
    Array
    | tuple[Array, CscMatrix]
    | tuple[Array, CscMatrix, Array]
    | tuple[Array, CscMatrix, Array, Array]
)

ITERNUM = 10  # the default of ksvdbox
TRAINING_FIELDS = "dictsize", "initdict", "iternum", "exact", "muthresh", "maxatoms", "memusage"
DENOISING_FIELDS = (
    *("x", "blocksize", "stepsize", "sigma", "psnr", "noisemode", "maxval", "gain", "lambda"),
    *("maxatoms", "memusage"),
)
_FIELDS = "data", "Tdata", "Edata", "codemode", "testdata", *TRAINING_FIELDS
_ALL_FIELDS = frozenset({*_FIELDS, *DENOISING_FIELDS, "dict", "trainnum"})


def box_fields(params: object, known: tuple[str, ...]) -> dict[str, Any]:
    """Read a struct of ksvdbox. `memusage` only chooses among methods with the same result."""
    given = fields("params", params, known, others=_ALL_FIELDS)
    option("params.memusage", given.get("memusage", "normal"), ("low", "normal", "high"))
    return given


def training_data(name: str, value: object) -> Array:
    return finite_matrix(name, checks.training_signals(name, value))


def warn_if_untrained(data: Array, history: dict[str, list[float]], bound: str) -> None:
    if history and not any(history["atoms"]) and data.any():
        warn(f"every code is zero, so the atoms are only training signals: lower {bound}")


def _coding(given: dict[str, Any]) -> tuple[Omp, str]:
    """Return the coder, and the name of the figure that training lowers."""
    checks.require(given.keys() & {"Tdata", "Edata"}, "give params.Tdata or params.Edata")
    mode = given.get("codemode", "sparsity" if "Tdata" in given else "error")
    if option("params.codemode", mode, ("sparsity", "error")) == "sparsity":
        most_atoms = checks.integer("params.Tdata", given.get("Tdata"), 1)
        return Omp.checked(1, most_atoms, None, None, "classical"), "rmse"
    bound = checks.number("params.Edata", given.get("Edata")) ** 2
    limit = atom_limit("params.maxatoms", given.get("maxatoms"))
    return Omp.checked(1, limit, bound, None, "classical"), "atoms"


def _start(given: dict[str, Any], data: Array) -> tuple[int, Array | None]:
    """Return the number of atoms, and the atoms to start from if they are given."""
    count = checks.optional_count("params.dictsize", given.get("dictsize"))
    if "initdict" not in given:
        checks.require(count is not None, "give params.dictsize or params.initdict")
        return checks.integer("params.dictsize", count, 1, checks.MOST_ATOMS), None
    name = "params.initdict"
    start = checks.real_array(name, given["initdict"])
    if start.squeeze().ndim <= 1 and np.all(start % 1 == 0):  # column numbers, counted from 1
        start = data[:, [checks.integer(name, i, 1, data.shape[1]) - 1 for i in start.ravel()]]
    start = checks.finite_atoms(name, start, len(data), "params.data")
    count = count or start.shape[1]
    checks.require(
        start.shape[1] >= count,
        f"{name} gives {start.shape[1]} atoms, but params.dictsize asks for {count}",
    )
    return count, start


def learner_for(given: dict[str, Any], data: Array, coder: Omp, seed: Seed) -> PublishedLearner:
    is_exact = checks.number("params.exact", given.get("exact", 0), -math.inf) != 0
    threshold = checks.unless_infinite(given.get("muthresh", LARGEST_COSINE), "params.muthresh")
    largest_cosine = 1.0 if threshold is None else checks.number("params.muthresh", threshold)
    method = Method(coder, "exact" if is_exact else "approximate", largest_cosine)
    return PublishedLearner(data, method, *_start(given, data), checks.seed(seed))


def iterations(given: dict[str, Any]) -> int:
    return checks.integer("params.iternum", given.get("iternum", ITERNUM))


def _validation(
    testdata: object, rows: int, coder: Omp, figure: str, into: list[float]
) -> Callback:
    """Return a callback that records the figure of the test signals."""
    signals = training_data("params.testdata", testdata)
    checks.require_rows("params.testdata", signals, rows, "params.data has")

    def record(state: spdict.State) -> None:
        problem = Problem(checks.column_major(signals, state.D.dtype), coder)
        with SerialBlas():
            fit = problem.solve(SolverDictionary(state.D), thread_count(-1))
        is_count = figure == "atoms"
        into.append(fit.codes.sizes.mean() if is_count else math.sqrt(fit.errors.mean() / rows))

    return record


def _shows_progress(verbose: object, msgdelta: object) -> bool:
    """ksvdbox tells its two optional arguments apart by their types."""
    arguments = [plain(value) for value in (verbose, msgdelta) if value is not None]
    texts = [value for value in arguments if isinstance(value, str)]
    numbers = [value for value in arguments if not isinstance(value, str)]
    is_asked = [has_messages("msgdelta", number) for number in numbers]
    return any(texts or is_asked)


@overload
def ksvd(params: object, verbose: str | float | None = ..., msgdelta: str | float | None = ..., *,
    nargout: Literal[1] = ..., seed: Seed = ...) -> Array: ...  # fmt: skip
@overload
def ksvd(params: object, verbose: str | float | None = ..., msgdelta: str | float | None = ..., *,
    nargout: Literal[2], seed: Seed = ...) -> tuple[Array, CscMatrix]: ...  # fmt: skip
@overload
def ksvd(params: object, verbose: str | float | None = ..., msgdelta: str | float | None = ..., *,
    nargout: Literal[3], seed: Seed = ...) -> tuple[Array, CscMatrix, Array]: ...  # fmt: skip
@overload
def ksvd(params: object, verbose: str | float | None = ..., msgdelta: str | float | None = ..., *,
    nargout: Literal[4], seed: Seed = ...
) -> tuple[Array, CscMatrix, Array, Array]: ...  # fmt: skip
@overload
def ksvd(params: object, verbose: str | float | None = ..., msgdelta: str | float | None = ..., *,
    nargout: int, seed: Seed = ...) -> _Outputs: ...  # fmt: skip
def ksvd(
    params: object,
    verbose: str | float | None = None,
    msgdelta: str | float | None = None,
    *,
    nargout: int = 1,
    seed: Seed = 0,
) -> _Outputs:
    """Learn a dictionary by the K-SVD algorithm of ksvdbox.

    The MATLAB call is ``[D, Gamma, err, gerr] = ksvd(params, verbose, msgdelta)``. Each iteration
    codes the signals by classical OMP and updates the atoms in random order. It then replaces the
    atoms that fewer than four signals use, or that are too similar to another, by the
    worst-represented signals. `spdict.ksvd` usually finds a better dictionary.

    Parameters
    ----------
    params : dict or struct
        The problem, in these fields:

        - ``data``: the signals, one per column.
        - ``Tdata``: the number of atoms per signal.
        - ``Edata``: a bound on the norm of each residual, within at most ``maxatoms`` atoms.
        - ``codemode``: "sparsity" uses ``Tdata``, and "error" uses ``Edata``. By default, ``Tdata``
          is used if it is given.
        - ``dictsize``: the number of atoms. By default, it is the number that ``initdict`` gives.
        - ``initdict``: at least ``dictsize`` atoms to start from, or the numbers of columns of the
          data, counted from 1. By default, signals are drawn at random.
        - ``iternum``: the number of iterations, 10 by default.
        - ``exact``: any value but 0 updates each atom by an SVD, and not by one alternating step.
        - ``muthresh``: the absolute cosine with another atom above which an atom is replaced, 0.99
          by default. From 1 up, no atom is replaced for that reason.
        - ``testdata``: the signals for `gerr`.
        - ``memusage``: "low", "normal" or "high". It has no effect.
    verbose : str, default=None
        Any text that is not empty, such as "tr", shows a progress bar with the error, the number of
        atoms per signal and the number of replaced atoms.
    msgdelta : float, default=None
        A positive number shows the progress bar too, unless `verbose` is "".
    nargout : {1, 2, 3, 4}, default=1
        The number of outputs, as on the left side of the MATLAB call.
    seed : int, numpy.random.Generator or None, default=0
        The source of all random choices. None gives a different result in each call, as in MATLAB.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column.
    Gamma : scipy.sparse.csc_matrix of shape (K, n)
        Only if `nargout` is at least 2. The codes for the final atoms.
    err : array of shape (iternum,)
        Only if `nargout` is at least 3. The root-mean-square error with ``Tdata``, or the mean
        number of atoms with ``Edata``, after the update of each iteration.
    gerr : array of shape (iternum,)
        Only if `nargout` is 4. The same measure on ``testdata``. It is empty without that field.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> X = np.random.default_rng(0).random((8, 200))
    >>> matlab.ksvd({"data": X, "Tdata": 2, "dictsize": 12}).shape
    (8, 12)
    """
    given, count = box_fields(params, _FIELDS), checks.integer("nargout", nargout, 1, 4)
    data, (coder, figure) = training_data("params.data", given.get("data")), _coding(given)
    test_figures: list[float] = []
    callback = None
    if count == 4 and "testdata" in given:
        callback = _validation(given["testdata"], len(data), coder, figure, test_figures)
    learner = learner_for(given, data, coder, seed)
    D, history = learner.train(
        iterations(given), Loop(_shows_progress(verbose, msgdelta), callback)
    )
    warn_if_untrained(data, history, "params.Edata")
    codes = learner.final_codes(D).to_csc() if count > 1 else None
    results = D, codes, np.array(history.get(figure, [])), np.array(test_figures)
    return cast("_Outputs", outputs(results, count))
