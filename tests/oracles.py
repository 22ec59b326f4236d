"""The mathematics that results are held to, in plain NumPy and double precision."""

import numpy as np
from scipy import sparse


def dense(A):
    return np.asarray(A.toarray() if sparse.issparse(A) else A, dtype=float)


def unit_columns(D):
    return D / np.linalg.norm(D, axis=0)


def gaussian(m, p, seed=0):
    return unit_columns(np.random.default_rng(seed).standard_normal((m, p)))


def lasso_objective(X, D, A, lambda1, lambda2=0.0):
    A = dense(A)
    error = ((X - D @ A) ** 2).sum(axis=0)
    return 0.5 * error + lambda1 * abs(A).sum(axis=0) + 0.5 * lambda2 * (A**2).sum(axis=0)


def lasso_violation(X, D, A, lambda1, lambda2=0.0, mode=2, pos=False, W=1.0, B=None):
    """For each signal, the worst violation of the optimality conditions over its tolerance.

    The tolerances are those of docs/guarantees.md. At most 1 is optimal.
    """
    single = A.dtype == np.float32
    relative, rounding = (1e-2, 1e-6) if single else (1e-6, 1e-10)
    X, D, A = dense(X), dense(D), dense(A)
    W = np.broadcast_to(W, A.shape)
    residual = X - D @ A
    if B is not None:
        X, residual = np.where(B, X, 0), np.where(B, residual, 0)
        lambda1 = lambda1 * (B.mean(axis=0) if mode else 1)
    g = D.T @ residual - lambda2 * A
    norms = np.sqrt((D**2).sum(axis=0) + lambda2)[:, None]
    size = np.linalg.norm(X, axis=0) + (norms * abs(A)).sum(axis=0)
    noise = rounding * norms * size + 1e-300
    if mode == 0:
        noise += 1e-7 * norms * np.linalg.norm(X, axis=0)
    magnitude = g if pos else abs(g)

    # Modes 0 and 1 are optimal if some multiplier fits. Take the least that the constraints allow.
    needed = np.divide(magnitude - noise, W, out=np.zeros_like(g), where=W > 0).max(axis=0).clip(0)
    multiplier = lambda1 if mode == 2 else needed / (1 + relative / 2)
    violation = np.where(A != 0, abs(g - multiplier * W * np.sign(A)), magnitude - multiplier * W)
    worst = (violation / (relative * multiplier * W + 1.001 * noise)).max(axis=0)
    if pos:
        worst[(A < 0).any(axis=0)] = np.inf
    if mode == 2:
        return worst

    l1 = (W * abs(A)).sum(axis=0)
    if mode == 0:
        surplus, may_be_below, may_be_above = l1 - lambda1, needed == 0, False
        slack = relative * lambda1 + rounding * size * (W / (norms + 1e-300) * (A != 0)).sum(axis=0)
    else:
        error = (residual**2).sum(axis=0) + lambda2 * (A**2).sum(axis=0)
        surplus, may_be_below, may_be_above = error - lambda1, l1 == 0, needed == 0
        slack = relative * lambda1 + rounding * size * (np.sqrt(error) + rounding * size)
    surplus = np.where(np.where(surplus < 0, may_be_below, may_be_above), 0, surplus)
    return np.maximum(worst, abs(surplus) / (slack + 1e-300))


def assert_optimal(X, D, A, lambda1, **options):
    assert lasso_violation(X, D, A, lambda1, **options).max(initial=0) <= 1


def slow_omp(x, D, L=np.inf, eps=0.0, lambda1=0.0, rule="forward"):
    """Greedy selection by brute force."""

    def fit(atoms):
        code = np.zeros(D.shape[1])
        code[atoms] = np.linalg.lstsq(D[:, atoms], x, rcond=None)[0]
        return code, ((x - D @ code) ** 2).sum()

    chosen, code, error = [], np.zeros(D.shape[1]), x @ x
    units = unit_columns(D)
    while len(chosen) < min(L, *D.shape) and error > max(eps, 1e-24):
        others = [j for j in range(D.shape[1]) if j not in chosen]
        if rule == "forward":
            best = min(others, key=lambda j: fit([*chosen, j])[1])
        else:
            best = max(others, key=abs((x - D @ code) @ units).__getitem__)
        new_code, new_error = fit([*chosen, best])
        if error - new_error <= 2 * lambda1:
            break
        chosen, code, error = [*chosen, best], new_code, new_error
    return code


def omp_violation(X, D, A, L, eps=0.0, B=None, pos=False):
    """As lasso_violation: a least-squares fit on its atoms, which stopped for a good reason."""
    rounding = 1e-5 if A.dtype == np.float32 else 1e-10
    counts = np.diff(A.indptr)  # a chosen atom may end with a coefficient of exactly zero
    X, D, A = dense(X), dense(D), dense(A)
    residual = X - D @ A
    if B is not None:
        X, residual, eps = np.where(B, X, 0), np.where(B, residual, 0), eps * B.mean(axis=0)
    norms = np.linalg.norm(D, axis=0)[:, None]
    size = np.linalg.norm(X, axis=0) + (norms * abs(A)).sum(axis=0)
    met_a_limit = (counts >= L) | (np.linalg.norm(residual, axis=0) <= eps**0.5 + rounding * size)
    must_vanish = (A != 0) | ~met_a_limit
    g = D.T @ residual
    violation = (
        np.where(pos & (A == 0), g, abs(g)) * must_vanish / (rounding * norms * size + 1e-300)
    )
    return np.where((counts > L) | (pos & (A < 0).any(axis=0)), np.inf, violation.max(axis=0))
