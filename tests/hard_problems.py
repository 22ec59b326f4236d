"""Seeded coding problems of the kinds that break homotopies and pursuits."""

from dataclasses import dataclass

import numpy as np
from oracles import lasso_violation, omp_violation, unit_columns
from scipy import sparse
from scipy.fft import dct
from scipy.linalg import hadamard

import spdict


def gaussian(rng, m, p):
    return unit_columns(rng.standard_normal((m, p)))


def small_integers(rng, m, p):
    return rng.integers(-2, 3, (m, p)).astype(float)


def zeros_and_ones(rng, m, p):
    return (rng.random((m, p)) < rng.uniform(0.1, 0.7)).astype(float)


def union_of_bases(rng, m, p):
    m = 2 ** int(np.log2(m))
    bases = [np.eye(m), hadamard(m) / np.sqrt(m), dct(np.eye(m), norm="ortho")]
    return np.hstack([bases[i] for i in rng.integers(3, size=rng.integers(1, 4))])


def duplicates(rng, m, p):
    return gaussian(rng, m, p)[:, rng.integers(p, size=p)] * rng.choice([-1, 1], p)


def near_duplicates(rng, m, p):
    return duplicates(rng, m, p) + 10 ** rng.uniform(-12, -2) * gaussian(rng, m, p)


def exponentials(rng, m, p):
    return unit_columns(np.exp(-np.outer(np.linspace(0, 1, m), np.linspace(0.5, 8, p))))


def bumps(rng, m, p):
    distance = np.subtract.outer(np.linspace(0, 1, m), np.linspace(0, 1, p))
    return unit_columns(np.exp(-((distance / rng.uniform(0.05, 0.5)) ** 2) / 2))


def low_rank(rng, m, p):
    rank = rng.integers(1, min(m, p) + 1)
    return gaussian(rng, m, rank) @ gaussian(rng, rank, p)


def uneven_norms(rng, m, p):
    return gaussian(rng, m, p) * 10 ** rng.uniform(-3, 3, p)


KINDS = [
    gaussian,
    small_integers,
    zeros_and_ones,
    union_of_bases,
    duplicates,
    near_duplicates,
    exponentials,
    bumps,
    low_rank,
    uneven_norms,
]


@dataclass
class Case:
    kind: str
    X: np.ndarray
    D: np.ndarray
    options: dict
    B: np.ndarray | None = None
    W: np.ndarray | None = None


def draw_matrices(rng, dtype, n, large, shape=None):
    kind = KINDS[rng.integers(len(KINDS))]
    m, p = (int(2 ** rng.uniform(0, top)) for top in (5.5, 6.5))
    if large:
        m, p = int(2 ** rng.uniform(3, 6.5)), int(2 ** rng.uniform(7, 9))
    D = kind(rng, *shape or (m, p))
    if shape and D.shape[1] < shape[1]:  # a union of bases has few atoms
        D = np.hstack([D, gaussian(rng, len(D), shape[1] - D.shape[1])])
    m, p = D.shape
    mixes = rng.random((p, n)) < 3 / p
    X = [
        rng.standard_normal((m, n)),
        rng.integers(-3, 4, (m, n)),
        rng.integers(0, 2, (m, n)),
        D @ mixes,
        D @ (mixes * rng.random((p, n))) + 0.01 * rng.standard_normal((m, n)),
    ][rng.integers(5)]
    B = rng.random((m, n)) < 0.7 if rng.random() < 0.15 else None
    return kind.__name__, X.astype(dtype), D.astype(dtype), B


def lasso_case(seed, dtype, n=8, large=False, shape=None):
    rng = np.random.default_rng(seed)
    kind, X, D, B = draw_matrices(rng, dtype, n, large, shape)
    mode = int(rng.choice([0, 1, 2, 2]))
    fraction = rng.choice([0, 1e-4, 1e-3, 1e-2, 0.1, 0.25, 0.5, 1])
    scale = [
        5 * abs(X).max(),
        float((X**2).sum(axis=0).mean()),
        np.median(abs(D.T @ X).max(axis=0)),
    ]
    options = {
        "mode": mode,
        "lambda1": float(fraction * scale[mode]),
        "lambda2": float(rng.choice([0, 0, 0, 1e-9, 1e-3, 1])),
        "pos": bool(rng.random() < 0.3),
    }
    W = None
    if B is None and rng.random() < 0.15:
        W = rng.choice([0, 0.5, 1, 1, 1, 1, 2, 30], (D.shape[1], n)).astype(dtype)
        del options["lambda2"]
    return Case(kind, X, D, options, B, W)


def working_set_case(seed, dtype):
    """One or two signals, and a dictionary with a million entries for each."""
    rng = np.random.default_rng([seed, 1])
    m, n = 2 ** int(rng.integers(5, 9)), int(rng.integers(1, 3))
    case = lasso_case(seed, dtype, n, shape=(m, 2**20 * n // m))
    case.B, options = None, case.options
    if options["mode"] != 2 and options.get("lambda2", 1) < 1:
        options["lambda2"] = 0.0  # a loose bound with a weak ridge term can take LARS minutes
    return case


def sparse_case(seed, dtype):
    """One signal, and atoms with a few entries, of which many are equal or empty."""
    rng = np.random.default_rng([seed, 3])
    m, p, count = int(2 ** rng.uniform(6, 8)), 40_000, 80_000
    values = [np.ones(count), rng.standard_normal(count), rng.lognormal(0, 2, count)][seed % 3]
    places = rng.integers(m, size=count), rng.integers(p, size=count)
    D = sparse.csc_array((values.astype(dtype), places), (m, p))
    X = [rng.standard_normal((m, 1)), rng.integers(-3, 4, (m, 1))][rng.integers(2)].astype(dtype)
    options = {
        "lambda1": float(10 ** rng.uniform(-2, 0) * abs(D.T @ X).max()),
        "lambda2": float(rng.choice([0, 0, 1e-3, 1])),
        "pos": bool(rng.random() < 0.3),
    }
    return Case("sparse", X, D, options)


def dense_code_case(seed, dtype, n=20, shape=None):
    """A batch with a large ridge term and a small penalty."""
    rng = np.random.default_rng([seed, 2])
    shape = shape or (int(2 ** rng.uniform(4, 8.5)), int(2 ** rng.uniform(8.3, 9)))
    kind, X, D, _ = draw_matrices(rng, dtype, n, False, shape)
    options = {
        "lambda1": float(10 ** rng.uniform(-4, -1) * np.median(abs(D.T @ X).max(axis=0))),
        "lambda2": float(10 ** rng.uniform(-1.5, 1) * (D**2).sum(axis=0).mean()),
        "pos": bool(rng.random() < 0.3),
    }
    return Case(kind, X, D, options)


def long_code_case(seed, dtype):
    """The same for a few signals, with so many atoms that even several solves beat LARS."""
    rng = np.random.default_rng([seed, 5])
    return dense_code_case(seed, dtype, rng.choice([1, 6]), (int(2 ** rng.uniform(4, 7)), 1200))


def bounded_case(seed, dtype):
    """Dense codes under a bound that is near the l1 norm or the error of a penalised code."""
    rng, case = np.random.default_rng([seed, 4]), long_code_case(seed, dtype)
    options = case.options
    A = spdict.lasso(case.X, case.D, dense=True, **options).astype(float)
    errors = ((case.X - case.D @ A) ** 2).sum(axis=0) + options["lambda2"] * (A**2).sum(axis=0)
    options["mode"] = int(rng.integers(2))
    values = errors if options["mode"] else abs(A).sum(axis=0)
    options["lambda1"] = values * rng.uniform(0.9, 1.1, len(values))
    return case


def masked_case(seed, dtype):
    rng, case = np.random.default_rng([seed, 6]), long_code_case(seed, dtype)
    case.B = rng.random(case.X.shape) < rng.uniform(0.2, 1)
    return case


def lasso_result(case):
    """The worst violation for each signal."""
    if case.B is not None:
        A = spdict.lassoMask(case.X, case.D, case.B, **case.options)
    elif case.W is not None:
        A = spdict.lassoWeighted(case.X, case.D, case.W, **case.options)
    else:
        A = spdict.lasso(case.X, case.D, **case.options)
    weights = 1.0 if case.W is None else case.W
    return lasso_violation(case.X, case.D, A, W=weights, B=case.B, **case.options)


def path_result(case):
    """The worst violation for each signal, on a grid of penalties down to that of the case."""
    options = {"lambda2": case.options.get("lambda2", 0), "pos": case.options["pos"]}
    top = float(abs(case.D.T @ case.X).max()) or 1.0
    smallest = case.options["lambda1"] if case.options.get("mode", 2) == 2 else 0
    lambdas = np.geomspace(top, smallest or top / 50, 6)
    codes = np.hstack(spdict.lasso_path(case.X, case.D, lambdas, dense=True, **options))
    every = np.tile(case.X, len(lambdas)), case.D, codes, np.repeat(lambdas, case.X.shape[1])
    return lasso_violation(*every, **options).reshape(len(lambdas), -1).max(axis=0)


def omp_case(seed, dtype, n=8, large=False):
    rng = np.random.default_rng(seed)
    kind, X, D, B = draw_matrices(rng, dtype, n, large)
    options = {
        "L": int(rng.integers(1, min(D.shape) + 3)),
        "eps": float(rng.choice([0, 0, 1e-9, 1e-4, 0.1]) * (X**2).sum(axis=0).mean()),
        "rule": str(rng.choice(["forward", "classical"])),
    }
    return Case(kind, X, D, options, B)


def omp_result(case):
    if case.B is None:
        A = spdict.omp(case.X, case.D, **case.options)
    else:
        A = spdict.ompMask(case.X, case.D, case.B, **case.options)
    limits = case.options["L"], case.options["eps"]
    return omp_violation(case.X, case.D, A, *limits, case.B, case.options.get("pos", False))
