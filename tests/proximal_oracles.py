"""The penalties and losses of the proximal toolbox, in plain NumPy."""

import numpy as np
from scipy.special import log_softmax, xlogy

SIZE_GROUP = 3


def norms(matrix, order):
    return np.linalg.norm(matrix, order, axis=0).sum()


def groups(V):
    return V.reshape(SIZE_GROUP, -1, order="F")


def singular_values(V):
    return np.linalg.svd(V, compute_uv=False)


def rank(V):
    return np.sum(singular_values(V) > 1e-5)


ON_COLUMNS = {
    "none": lambda v, a, b, c: 0,
    "l0": lambda v, a, b, c: a * np.count_nonzero(v),
    "l1": lambda v, a, b, c: a * norms(v, 1),
    "l2": lambda v, a, b, c: a / 2 * v @ v,
    "l2-not-squared": lambda v, a, b, c: a * norms(v, 2),
    "linf": lambda v, a, b, c: a * norms(v, np.inf),
    "l1-constraint": lambda v, a, b, c: 0 if norms(v, 1) <= a * (1 + 1e-9) else np.inf,
    "elastic-net": lambda v, a, b, c: a * norms(v, 1) + b / 2 * v @ v,
    "fused-lasso": lambda v, a, b, c: a * norms(np.diff(v), 1) + b * norms(v, 1) + c / 2 * v @ v,
    "group-lasso-l2": lambda v, a, b, c: a * norms(groups(v), 2),
    "group-lasso-linf": lambda v, a, b, c: a * norms(groups(v), np.inf),
    "sparse-group-lasso-l2": lambda v, a, b, c: a * norms(groups(v), 2) + b * norms(v, 1),
    "sparse-group-lasso-linf": lambda v, a, b, c: a * norms(groups(v), np.inf) + b * norms(v, 1),
    "trace-norm-vec": lambda v, a, b, c: a * singular_values(groups(v)).sum(),
    "rank-vec": lambda v, a, b, c: a * rank(groups(v)),
}
ON_MATRICES = {
    "l1l2": lambda V, a, b, c: a * norms(V.T, 2),
    "l1linf": lambda V, a, b, c: a * norms(V.T, np.inf),
    "l1l2+l1": lambda V, a, b, c: a * norms(V.T, 2) + b * norms(V, 1),
    "l1linf+l1": lambda V, a, b, c: a * norms(V.T, np.inf) + b * norms(V, 1),
    "l1linf-row-column": lambda V, a, b, c: a * norms(V, np.inf) + b * norms(V.T, np.inf),
    "trace-norm": lambda V, a, b, c: a * singular_values(V).sum(),
    "rank": lambda V, a, b, c: a * rank(V),
}
PENALTIES = [*ON_COLUMNS, *ON_MATRICES]
CONVEX = [name for name in PENALTIES if name not in ("l0", "rank", "rank-vec")]


def penalty(
    V, regul, lambda1, lambda2=0, lambda3=0, pos=False, intercept=False, transpose=False, **_
):
    V = V[:-1] if intercept else V
    if pos and V.min() < 0:
        return np.inf
    if regul in ON_MATRICES:
        return ON_MATRICES[regul](V.T if transpose else V, lambda1, lambda2, lambda3)
    return sum(ON_COLUMNS[regul](v, lambda1, lambda2, lambda3) for v in V.T)


def loss_value(loss, Y, X, W):
    Z = X @ W
    if loss == "cur":
        return np.sum((Y - Z @ X) ** 2) / 2
    if loss in ("square", "square-missing"):
        return np.nansum((Y - Z) ** 2) / 2
    if loss == "poisson":
        return np.sum(Z + 1 - xlogy(Y, Z + 1))
    if loss == "multi-logistic":
        logs = log_softmax(Z.reshape(*Y.shape, -1), axis=2)
        return -np.take_along_axis(logs, Y[:, :, None].astype(int), 2).sum() / len(Y)
    sizes = len(Y) if loss == "logistic" else (Y[:, None] == Y).sum(axis=0)
    return np.sum(np.logaddexp(0, -Y * Z) / sizes)


def loss_gradient(loss, Y, X, W):
    """By central differences."""
    steps = 1e-6 * np.eye(W.size).reshape(-1, *W.shape)
    changes = [
        loss_value(loss, Y, X, W + step) - loss_value(loss, Y, X, W - step) for step in steps
    ]
    return np.reshape(changes, W.shape) / 2e-6
