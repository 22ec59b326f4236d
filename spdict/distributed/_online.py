"""Online dictionary learning, with each minibatch drawn from several blocks."""

from __future__ import annotations

from typing import Any, Literal, overload

import spdict
from spdict._base import checks
from spdict._base.types import Array
from spdict.distributed._batches import BLOCKS_PER_STEP, BlockBatches
from spdict.distributed._blocks import Blocks


@overload
def trainDL(X: Any, *, return_model: Literal[False] = False, **options: Any) -> Array: ...
@overload
def trainDL(
    X: Any, *, return_model: Literal[True], **options: Any
) -> tuple[Array, dict[str, Any]]: ...
@overload
def trainDL(
    X: Any, *, return_model: bool, **options: Any
) -> Array | tuple[Array, dict[str, Any]]: ...
def trainDL(
    X: Any, *, batchsize: int = -1, blocks_a_step: int = BLOCKS_PER_STEP, **options: Any
) -> Array | tuple[Array, dict[str, Any]]:
    """Minimise the mean of ``0.5*|x - Da|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2`` over D and a.

    This is `spdict.trainDL` for a Dask array. In each iteration, several blocks code their parts of
    a minibatch and send back the sums of ``a @ a.T`` and ``x @ a.T``. The result does not depend on
    the number of workers.

    Parameters
    ----------
    X : dask array of shape (m, n)
        The signals, one per column.
    batchsize : int, default=-1
        The number of signals in a minibatch. -1 means 4,096, or one signal per atom if that is
        more.
    blocks_a_step : int, default=8
        The number of blocks that contribute to each minibatch. Raise it together with `batchsize`
        to keep more threads busy.
    **options
        Any other keyword of `spdict.trainDL`, except `mask`. With ``batch=True``, every block takes
        part in each iteration.

    Returns
    -------
    D : array of shape (m, K)
        The learned atoms, one per column.
    model : dict of arrays
        Returned only if `return_model` is True. "A" and "B" are the weighted sums of ``a @ a.T``
        and ``x @ a.T``, "iter" counts the minibatches, and "objective" has the mean objective of
        each minibatch.

    Examples
    --------
    >>> import dask.array as da, spdict.distributed
    >>> X = da.random.default_rng(0).standard_normal((8, 1000), chunks=(8, 250))
    >>> spdict.distributed.trainDL(X, K=12, lambda1=0.5, iter=5, verbose=False).shape
    (8, 12)
    """
    checks.require(options.get("mask") is None, "mask needs a local array")
    count = checks.integer("blocks_a_step", blocks_a_step, 1)
    source: Any = BlockBatches(Blocks(X), count)  # the public signature does not offer sources
    return spdict.trainDL(source, batchsize=batchsize, **options)  # type: ignore[no-any-return]
