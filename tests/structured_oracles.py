"""Random trees and graphs, and their penalties from the definitions, in plain NumPy."""

import itertools

import numpy as np
from scipy import sparse


def random_weights(rng, size):
    return rng.uniform(0.2, 2, size) * (rng.random(size) < 0.85)


def random_tree(rng, p, size=None):
    """A forest in random order, with empty nodes, zero weights and perhaps unowned variables."""
    size = size or rng.integers(1, 2 * p)
    links = np.zeros((size, size), bool)
    for node in range(1, size):
        links[node, rng.integers(max(node - 3, 0), node)] = rng.random() < 0.9
    cuts = np.sort(rng.integers(0, p + 1, size + 1))
    if rng.random() < 0.7:
        cuts[0], cuts[-1] = 0, p
    order, ranges = rng.permutation(size), rng.permutation(size)
    return {
        "eta_g": random_weights(rng, size),
        "groups": sparse.csc_array(links[order][:, order]),
        "own_variables": cuts[:-1][ranges],
        "N_own_variables": np.diff(cuts)[ranges],
    }


def random_graph(rng, p, size=None):
    size = size or rng.integers(1, 2 * p)
    order = rng.permutation(size)
    links = np.tril(rng.random((size, size)) < rng.choice([0, 0.2]), -1)
    return {
        "eta_g": random_weights(rng, size),
        "groups": sparse.csc_array(links[order][:, order]),
        "groups_var": sparse.csc_array(rng.random((p, size)) < rng.uniform(0.1, 0.5)),
    }


def as_norm(rng, p, make):
    """A structure in which each variable is in a group with a weight."""
    while True:
        structure = make(rng, p, p)
        if (membership(structure, p) @ structure["eta_g"]).all():
            return structure


def membership(structure, p):
    """Entry (i, g) says whether group g contains variable i."""
    if "groups_var" in structure:
        members = structure["groups_var"].toarray()[:p] != 0
    else:
        first, i = structure["own_variables"], np.arange(p)[:, None]
        members = (first <= i) & (i < first + structure["N_own_variables"])
    for _ in structure["eta_g"]:
        members = members | (members @ (structure["groups"].toarray() != 0))
    return members


def groups_of(structure, shape, regul, lambda1, lambda2=0):
    """The groups on a column-major matrix, and their weights."""
    members, weights = membership(structure, shape[0]), np.array(structure["eta_g"])
    within = np.kron(np.eye(shape[1], dtype=bool), members), np.tile(lambda1 * weights, shape[1])
    if not regul.startswith("multi-task"):
        return within
    across = np.tile(members, (shape[1], 1))
    return np.hstack([within[0], across]), np.r_[within[1], lambda2 * weights]


def penalty(V, structure, regul, lambda1, lambda2=0, intercept=False, **_):
    V = V[:-1] if intercept else V
    members, weights = groups_of(structure, V.shape, regul, lambda1, lambda2)
    entries = members * V.reshape(-1, 1, order="F")
    norms = np.linalg.norm(entries, 2 if regul == "tree-l2" else np.inf, axis=0)
    ridge = lambda2 / 2 * np.sum(V**2) * (regul == "graph-ridge")
    return weights @ (norms > 0 if regul == "tree-l0" else norms) + ridge


def subsets(p):
    return np.array(list(itertools.product([False, True], repeat=p)))


def distance_to_dual_ball(z, members, weights, regul):
    """Return 0 if z is a sum of vectors on the groups, with dual norms up to their weights."""
    if regul != "tree-l2":  # no set of variables may need more than the groups that touch it supply
        sets = subsets(len(z))
        return np.max(sets @ abs(z) - (sets @ members) @ weights)
    z = z.copy()
    for g in np.argsort(members.sum(axis=0)):
        z[members[:, g]] *= max(1 - weights[g] / (np.linalg.norm(z[members[:, g]]) or 1), 0)
    return np.linalg.norm(z)


def optimality_error(V, Z, structure, regul, lambda1, lambda2=0, pos=False, intercept=False, **_):
    """Z is a subgradient of a norm at V if it lies in the dual ball, and Z . V is the norm."""
    error = abs(Z[-1]).max() if intercept else 0
    V, Z = (V[:-1], Z[:-1]) if intercept else (V, Z)
    if regul == "graph-ridge":
        Z, regul = Z - lambda2 * V, "graph"
    if pos and V.min() < 0:
        return np.inf
    slack = abs(np.vdot(Z, V) - penalty(V, structure, regul, lambda1, lambda2))
    members, weights = groups_of(structure, V.shape, regul, lambda1, lambda2)
    z = (np.maximum(Z, 0) if pos else Z).ravel("F")
    return max(error, slack, distance_to_dual_ball(z, members, weights, regul))
