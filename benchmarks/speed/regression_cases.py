"""Large regression problems, and a duality gap that is computed without any of the solvers."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

GAP = 1e-6
GROUP, TASKS, PATH = 10, 20, 100
# The rows, the columns, the correlation of neighbouring columns, and the true non-zeros
SHAPES = {
    "wide": (1000, 10_000, 0.6, 100),
    "vwide": (200, 50_000, 0.9, 20),
    "tall": (50_000, 500, 0.6, 50),
    "text": (20_000, 50_000, None, 500),
}
TEXT_WORDS, TEXT_FREQUENT = 1_530_000, 5000
# The kind of problem, the design, and the penalty over the smallest one whose solution is zero
CASES = {
    f"{kind}, {shape} {name}": (kind, shape, fractions)
    for kind, shapes in {
        "lasso": SHAPES,
        "elastic net": ["wide"],
        "groups": ["wide"],
        "logistic": ["wide", "text"],
        "multi-task": ["wide"],
    }.items()
    for shape in shapes
    for name, fractions in {
        "1/10": [0.1],
        "1/100": [0.01],
        "path": np.geomspace(1, 0.01, PATH),
    }.items()
    if name != "path" or kind == "lasso"
}


def autoregressive(m, p, correlation, rng):
    columns = rng.standard_normal((p, m))
    for j in range(1, p):
        columns[j] = correlation * columns[j - 1] + np.sqrt(1 - correlation**2) * columns[j]
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    return columns.T


def text(m, p, rng):
    """Words are drawn by Zipf's law, and weighted by tf-idf. The rows have unit norm."""
    chances = 1 / (np.arange(p) + 50)
    places = rng.integers(m, size=TEXT_WORDS), rng.choice(p, TEXT_WORDS, p=chances / chances.sum())
    X = sparse.csc_array((np.ones(TEXT_WORDS), np.int32(places)), (m, p))
    X = X * (1 + np.log((1 + m) / (1 + np.diff(X.indptr))))
    return sparse.csc_matrix(X / np.sqrt(X.multiply(X).sum(axis=1))[:, None])


@functools.lru_cache(1)
def design(m, p, correlation):
    rng = np.random.default_rng(0)
    return text(m, p, rng) if correlation is None else autoregressive(m, p, correlation, rng)


class Problem(NamedTuple):
    """The square loss is a sum and the logistic loss a mean, as in fistaFlat."""

    kind: str
    X: object
    Y: np.ndarray
    lambdas: np.ndarray

    @classmethod
    def generate(cls, kind, shape, fractions):
        m, p, correlation, used = SHAPES.get(shape, shape)
        X, rng = design(m, p, correlation), np.random.default_rng(1)
        W = np.zeros((p, TASKS if kind == "multi-task" else 1))
        size = GROUP if kind == "groups" else 1
        units = rng.choice(
            (TEXT_FREQUENT if correlation is None else p) // size, used // size, False
        )
        rows = (size * units[:, None] + np.arange(size)).ravel()
        W[rows] = rng.standard_normal((len(rows), W.shape[1]))
        Y, noise = X @ W, rng.standard_normal((m, W.shape[1]))
        Y += noise * np.linalg.norm(Y) / np.linalg.norm(noise) / 3
        Y = np.asfortranarray(np.sign(Y) if kind == "logistic" else Y / Y.std())
        problem = cls(kind, X, Y, None)
        largest = problem.norms(X.T @ Y).max() / (2 * m if kind == "logistic" else 1)
        return problem._replace(lambdas=largest * np.asarray(fractions))

    @property
    def lambda2(self):
        return float(self.kind == "elastic net")

    def norms(self, W):
        return np.linalg.norm(W.reshape(-1, GROUP) if self.kind == "groups" else W, axis=1)

    def gap(self, solutions):
        """Return the largest relative gap. The dual point is the scaled gradient of the loss."""
        X, Y, (m, p) = self.X, self.Y, self.X.shape
        solutions = [
            np.reshape(W.toarray() if sparse.issparse(W) else W, (p, -1)) for W in solutions
        ]
        scores = np.split(X @ np.hstack(solutions), len(solutions), axis=1)
        if self.kind == "logistic":
            slopes = [-Y * special.expit(-Y * Z) / m for Z in scores]
        else:
            slopes = [Z - Y for Z in scores]
        gradients = np.split(X.T @ np.hstack(slopes), len(solutions), axis=1)
        gaps = []
        for weight, W, Z, U, G in zip(
            self.lambdas, solutions, scores, slopes, gradients, strict=True
        ):
            primal = weight * self.norms(W).sum() + self.lambda2 / 2 * np.sum(W**2)
            V = U if self.lambda2 else U * min(1, weight / self.norms(G).max())
            if self.kind == "logistic":
                primal += np.logaddexp(0, -Y * Z).mean()
                dual = np.mean(special.entr(-m * Y * V) + special.entr(1 + m * Y * V))
            else:
                primal += np.sum(U**2) / 2
                dual = -np.sum(V * (V / 2 + Y))
            if self.lambda2:
                dual -= np.sum(np.maximum(abs(G) - weight, 0) ** 2) / (2 * self.lambda2)
            gaps.append((primal - dual) / primal)
        return max(gaps)
