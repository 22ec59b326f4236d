"""Projections on sparse sets."""

from __future__ import annotations

import math
from typing import Literal

from spdict._backend.threads import thread_count
from spdict._base import checks
from spdict._base.constants.proximal import PenaltyKind
from spdict._base.types import Array, MatrixLike
from spdict._kernels.proximal.interface import Penalty, Terms
from spdict._proximal.operators import checked_columns, prox


def sparseProject(
    U: MatrixLike,
    thrs: float = 1.0,
    mode: Literal[1, 2, 3, 4, 5, 6, 7] = 1,
    lambda1: float = 0.0,
    lambda2: float = 0.0,
    lambda3: float = 0.0,
    pos: bool = False,
    numThreads: int = -1,
) -> Array:
    """Minimise ``0.5*|u - v|^2`` for each column u of U, under a sparse constraint or penalty.

    With ``F(v) = lambda1*|v|_1 + lambda2*TV(v) + 0.5*lambda3*|v|^2``, where the total variation
    TV is the sum of the absolute differences of neighbours, the problems are:

    ====  =================================================================
    mode  constraint or penalty on the result v
    ====  =================================================================
    1     ``|v|_1 <= thrs``
    2     ``|v|^2 + lambda1*|v|_1 <= thrs``
    3     ``|v|_1 + 0.5*lambda1*|v|^2 <= thrs``
    4     the penalty ``lambda1*|v|_1``, with ``|v|^2 <= thrs``
    5     the penalty ``F(v)``
    6     ``F(v) <= thrs``
    7     ``(1 - lambda1)*|v|^2 + lambda1*|v|_1 <= thrs``
    ====  =================================================================

    Parameters
    ----------
    U : array of shape (m, n) or (m,)
        The vectors to project, one per column.
    thrs : float, default=1
        The bound of the constraint. Mode 5 does not use it.
    mode : {1, 2, 3, 4, 5, 6, 7}, default=1
        The problem to solve, from the table. Mode 1 is the projection on the l1 ball.
    lambda1 : float, default=0
        The weight of the l1 norm, or of the squared norm in mode 3. Mode 1 does not use it, and in
        mode 7 it must be at most 1.
    lambda2 : float, default=0
        The weight of the total variation in modes 5 and 6.
    lambda3 : float, default=0
        The weight of the squared norm in modes 5 and 6.
    pos : bool, default=False
        Whether to add the constraint ``v >= 0``.
    numThreads : int, default=-1
        The number of threads, or -1 for all available cores. The result does not depend on it.

    Returns
    -------
    array with the shape of U
        The solution for each column.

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
    # Each step is a prox of the terms, or a projection if it has a bound.
    steps: dict[int, list[tuple[Terms, float | None]]] = {
        1: [(Terms(1), radius)],
        2: [(Terms(weight, l2=2), radius)],
        3: [(Terms(1, l2=weight), radius)],
        4: [(Terms(weight), None), (Terms(l2=2), radius)],
        5: [(fused, None)],
        6: [(fused, radius)],
        7: [(Terms(weight, l2=2 - 2 * weight), radius)],
    }
    positive, threads = checks.flag("pos", pos), thread_count(numThreads)
    for terms, bound in steps[kind]:
        form = PenaltyKind.TERMS if bound is None else PenaltyKind.BALL
        penalty = Penalty(form, len(result), terms._replace(positive=positive), bound or 0)
        result = prox(result, penalty, threads)
    return result.reshape(shape, order="F")
