"""Projections on sparse sets."""

from __future__ import annotations

import math

from spdict._backend.threads import thread_count
from spdict._base import checks
from spdict._base.types import Array, MatrixLike
from spdict._proximal.operators import checked_columns, prox
from spdict._proximal.penalties import Kind, Penalty, Terms


def sparseProject(
    U: MatrixLike,
    thrs: float = 1.0,
    mode: int = 1,
    lambda1: float = 0.0,
    lambda2: float = 0.0,
    lambda3: float = 0.0,
    pos: bool = False,
    numThreads: int = -1,
) -> Array:
    """Minimise ``0.5*|u - v|^2`` for each column u of U, under a sparse constraint or penalty.

    With ``F(v) = lambda1*|v|_1 + lambda2*TV(v) + 0.5*lambda3*|v|^2``, where TV adds up the
    absolute differences of neighbours:

    ====  =================================================================
    mode  problem
    ====  =================================================================
    1     ``|v|_1 <= thrs``
    2     ``|v|^2 + lambda1*|v|_1 <= thrs``
    3     ``|v|_1 + 0.5*lambda1*|v|^2 <= thrs``
    4     the penalty ``lambda1*|v|_1``, with ``|v|^2 <= thrs``
    5     the penalty F
    6     ``F(v) <= thrs``
    7     ``(1 - lambda1)*|v|^2 + lambda1*|v|_1 <= thrs``
    ====  =================================================================

    Parameters
    ----------
    U : (m, n) array
    thrs, mode, lambda1, lambda2, lambda3
        As in the table.
    pos : bool
        Add the constraint ``v >= 0``.
    numThreads : int

    Returns
    -------
    V : array, shaped like U

    Examples
    --------
    >>> import spdict
    >>> spdict.sparseProject([3.0, -2.0, 0.5], thrs=3)
    array([ 2., -1.,  0.])
    """
    result, shape = checked_columns(U)
    kind, radius = checks.integer("mode", mode, 1, 7), checks.number("thrs", thrs)
    weight = checks.number("lambda1", lambda1, 0, 1 if kind == 7 else math.inf)
    fused = Terms(weight, checks.number("lambda2", lambda2), checks.number("lambda3", lambda3))
    steps: list[tuple[Terms, float | None]] = [
        [(Terms(1), radius)],
        [(Terms(weight, l2=2), radius)],
        [(Terms(1, l2=weight), radius)],
        [(Terms(weight), None), (Terms(l2=2), radius)],
        [(fused, None)],
        [(fused, radius)],
        [(Terms(weight, l2=2 - 2 * weight), radius)],
    ][kind - 1]  # type: ignore[assignment]
    positive, threads = checks.flag("pos", pos), thread_count(numThreads)
    for terms, bound in steps:
        form = Kind.TERMS if bound is None else Kind.BALL
        penalty = Penalty(form, len(result), terms._replace(positive=positive), bound or 0)
        result = prox(result, penalty, threads)
    return result.reshape(shape, order="F")
