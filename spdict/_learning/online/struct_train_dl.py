"""Online dictionary learning with a structured penalty on the codes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Unpack, get_args, overload

import numpy as np

from spdict._backend.dictionary import stored_atoms
from spdict._base import checks
from spdict._base.constants.proximal import PenaltyKind
from spdict._base.docstrings import with_parameters_of
from spdict._base.structs import as_mapping
from spdict._base.types import Array, MatrixLike, Seed
from spdict._coding.proximal import Proximal
from spdict._learning.atoms import required_count
from spdict._learning.loop import Callback
from spdict._learning.online.train_dl import TrainOptions, trainDL
from spdict._learning.storage import FilePath
from spdict._proximal.penalties import NEEDS, Choice
from spdict._proximal.structures import Tree

CodePenaltyName = Literal[
    "none", "l0", "l1", "l2", "l2-not-squared", "linf", "elastic-net", "fused-lasso",
    "tree-l0", "tree-l2", "tree-linf", "graph", "graph-ridge",
]  # fmt: skip
_CODER_OPTIONS = "graph", "tree", "tol", "fixed_step", "ista", "lambda3", "regul"


class _StructOptions(TrainOptions, total=False):
    graph: object
    tree: object
    tol: float
    fixed_step: bool
    ista: bool
    lambda3: float
    regul: CodePenaltyName


def _atom_count(options: Mapping[str, Any]) -> int:
    if options["D"] is not None:
        return int(stored_atoms(options["D"]).shape[1])
    if options["model"] is not None:
        return len(checks.matrix("model['A']", as_mapping("model", options["model"]).get("A")))
    return required_count(checks.optional_count("K", options["K"]))


def _choice(options: Mapping[str, Any], atom_count: int) -> Choice:
    regul = checks.choice("regul", options["regul"], get_args(CodePenaltyName))
    given = {name: options[name] for name in ("tree", "graph") if options[name] is not None}
    checks.require(len(given) < 2, "give a tree or a graph, not both")
    checks.require(
        regul != "none" or not given,
        "regul is 'none', so the tree or graph would not be used: name a penalty, such as"
        " regul='tree-l2' or regul='graph'",
    )
    lambdas = {name: options[name] for name in ("lambda1", "lambda2", "lambda3")}
    fixed = {"intercept": False, "transpose": False, "size_group": 1}
    pos = checks.flag("posAlpha", options["posAlpha"])
    choice = Choice.checked({"regul": regul, "pos": pos} | given | lambdas | fixed, atom_count)
    if isinstance(choice.structure, Tree):
        _, _, firsts, counts = choice.structure.forest
        end = np.max(firsts + counts, where=counts > 0, initial=0)
        checks.require(
            end == atom_count, f"the tree has {end} variables, but there are {atom_count} atoms"
        )
    return choice


def _coding_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that make `trainDL` solve this problem."""
    atom_count = _atom_count(options)
    choice = _choice(options, atom_count)
    penalty = choice.on((atom_count, 1))
    has_own_lambda2 = len(choice.lambdas) > 1 and choice.name not in NEEDS
    checks.flag("fixed_step", options["fixed_step"])
    coder = Proximal.of(
        penalty,
        0.0 if has_own_lambda2 else checks.number("lambda2", options["lambda2"]),
        checks.number("tol", options["tol"]),
        not checks.flag("ista", options["ista"]),
    )
    if penalty.kind == PenaltyKind.TERMS and not penalty.terms.tv:  # the lasso is exact and faster
        return {"lambda1": penalty.terms.l1, "lambda2": coder.ridge}
    return {"mode": coder}


@overload
def structTrainDL(
    X: MatrixLike | Iterable[MatrixLike],
    return_model: Literal[False] = False,
    *others: Any,
    **options: Unpack[_StructOptions],
) -> Array: ...
@overload
def structTrainDL(
    X: MatrixLike | Iterable[MatrixLike],
    return_model: Literal[True],
    *others: Any,
    **options: Unpack[_StructOptions],
) -> tuple[Array, dict[str, Any]]: ...
@overload
def structTrainDL(
    X: MatrixLike | Iterable[MatrixLike],
    return_model: bool,
    *others: Any,
    **options: Unpack[_StructOptions],
) -> Array | tuple[Array, dict[str, Any]]: ...
@with_parameters_of(trainDL)  # type: ignore[misc]  # the overloads shorten the signature
def structTrainDL(
    X: MatrixLike | Iterable[MatrixLike],
    return_model: bool = False,
    model: Mapping[str, Any] | None = None,
    D: MatrixLike | None = None,
    graph: object = None,
    tree: object = None,
    numThreads: int = -1,
    tol: float = 1e-6,
    fixed_step: bool = True,
    ista: bool = False,
    batchsize: int = -1,
    K: int = -1,
    lambda1: float | None = None,
    lambda2: float = 1e-9,
    lambda3: float = 0.0,
    iter: float | None = None,
    t0: float = 1e-5,
    regul: CodePenaltyName = "none",
    posAlpha: bool = False,
    posD: bool = False,
    expand: bool = False,
    modeD: int = 0,
    whiten: bool = False,
    clean: bool = True,
    verbose: bool = True,
    gamma1: float = 0.0,
    gamma2: float = 0.0,
    rho: float = 1.0,
    iter_updateD: int | None = None,
    stochastic_deprecated: bool = False,
    modeParam: int = 0,
    batch: bool = False,
    log_deprecated: bool = False,
    logName: str = "",
    *,
    limit_outliers: bool = True,
    seed: Seed = 0,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
) -> Array | tuple[Array, dict[str, Any]]:
    """Learn a dictionary whose atoms are arranged in a tree or in overlapping groups.

    This is `trainDL` with another penalty on the codes. It minimises the mean of
    ``0.5*|x - Da|^2 + penalty(a) + 0.5*lambda2*|a|^2`` over D and the codes a. With a tree, a
    signal uses an atom only together with its ancestors. With a graph, atoms in the same group are
    used together, and become similar.

    Parameters
    ----------
    graph : dict, default=None
        The groups of atoms, for the penalties graph and graph-ridge. It has one variable per atom.
        `proximalGraph` describes its entries.
    tree : dict, default=None
        The tree of atoms, for the penalties tree-l0, tree-l2 and tree-linf. It has one variable per
        atom. `proximalTree` describes its entries.
    tol : float, default=1e-6
        The relative duality gap to which each code is solved, as in `fistaFlat`. A value such as
        1e-2 is faster, and usually gives as good a dictionary.
    fixed_step : bool, default=True
        It has no effect, as in SPAMS. The solver always adapts its steps to the dictionary.
    ista : bool, default=False
        Whether to find the codes by plain proximal gradient steps, which is much slower. The
        penalties none, l1, l2 and elastic-net are always solved exactly, by `lasso`.
    lambda1 : float, default=None
        The weight of the penalty. It is required.
    lambda2 : float, default=1e-9
        The weight of the squared norm of the codes. As in SPAMS, graph-ridge adds this term a
        second time. For elastic-net and fused-lasso, it is only the second weight of the penalty.
    lambda3 : float, default=0.0
        The third weight of the penalty. Only fused-lasso uses it.
    regul : str, default="none"
        The penalty. It is tree-l0, tree-l2 or tree-linf from `proximalTree`; graph or graph-ridge
        from `proximalGraph`; or none, l0, l1, l2, l2-not-squared, linf, elastic-net or fused-lasso
        from `proximalFlat`.
    posAlpha : bool, default=False
        Whether the codes must be non-negative.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column. Atom j is variable j of the tree or the graph.
    model : dict of arrays
        Returned only if `return_model` is True. Training can be resumed from it, as in `trainDL`.

    References
    ----------
    Jenatton, Mairal, Obozinski and Bach, "Proximal methods for hierarchical sparse coding", 2011.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> X = np.random.default_rng(0).standard_normal((8, 500))
    >>> _, tree, K = spdict.treeOfGroupStruct(spdict.simpleGroupTree([3, 2]))
    >>> options = {"regul": "tree-l2", "lambda1": 0.2, "iter": 5, "verbose": False}
    >>> spdict.structTrainDL(X, tree=tree, K=K, **options).shape
    (8, 10)
    """
    options = dict(locals())
    shared = {name: value for name, value in options.items() if name not in _CODER_OPTIONS}
    result: Array | tuple[Array, dict[str, Any]] = trainDL(**shared | _coding_options(options))
    return result
