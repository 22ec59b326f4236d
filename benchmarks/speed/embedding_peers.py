"""Other ways to learn a large dictionary. Each one yields its atoms after every step."""

import itertools

import numba
import numpy as np
import torch
from scipy import sparse

import spdict
from spdict._backend.codes import Codes, product
from spdict._coding.coders import Omp
from spdict._kernels import kernels
from spdict._learning.fit import Problem
from spdict._learning.ksvd import updates

SIGNALS_PER_PRODUCT = 512
MOST_STEPS_PER_ATOM = 4  # matching pursuit may choose an atom again
MAGNITUDE = np.int32(0x7FFFFFFF)  # the bits of a float32 without its sign


def minibatches(X, size, rng):
    order = rng.permutation(X.shape[1])
    for first in itertools.count(0, size):
        columns = np.sort(order.take(np.arange(first, first + size), mode="wrap"))
        yield X.T[columns].astype(np.float32).T


def drawn_atoms(X, K, rng):
    return spdict.normalize(X[:, rng.choice(X.shape[1], K, replace=False)].astype(np.float32))


@numba.njit("intp(int32[::1])", fastmath=True)
def place_of_largest(bits):
    """Compare magnitudes as integers and in blocks, so that the loops use vector instructions."""
    best, best_block = np.int32(-1), 0
    for first in range(0, len(bits), 512):
        block, top = bits[first : first + 512], np.int32(0)
        for i in range(len(block)):
            top = max(top, np.int32(block[i] & MAGNITUDE))
        if top > best:
            best, best_block = top, first
    for i in range(best_block, len(bits)):
        if bits[i] & MAGNITUDE == best:
            return i
    return 0


@numba.njit("void(float32[:, ::1], float32[:, ::1], int32[:, ::1], float32[:, ::1])", fastmath=True)
def matching_pursuit(correlations, gram, atoms, values):
    """Fill one row of `atoms` and `values` per signal."""
    L = atoms.shape[1]
    for signal in range(len(correlations)):
        c, size = correlations[signal], 0
        for _ in range(MOST_STEPS_PER_ATOM * L):
            j = place_of_largest(c.view(np.int32))
            value, column, place = c[j], gram[j], 0
            while place < size and atoms[signal, place] != j:
                place += 1
            atoms[signal, place], size = j, max(size, place + 1)
            values[signal, place] += value
            if size == L:
                break
            for i in range(len(c)):
                c[i] -= value * column[i]


def db_ksvd(X, K, L, batch):
    """The recipe of DB-KSVD (KSVD.jl): matching pursuit on D.T @ D and D.T @ X, per minibatch.

    Both products are in BLAS. The atoms are updated by spdict's compiled sweep with one
    alternating step, which is cheaper than the truncated SVD of the original.
    """
    rng = np.random.default_rng(0)
    D, gram = drawn_atoms(X, K, rng), np.empty((K, K), np.float32)
    for signals in minibatches(X, batch, rng):
        np.matmul(D.T, D.copy(order="F"), out=gram)  # faster than NumPy's syrk and its mirroring
        atoms, values = np.zeros((batch, L), np.int32), np.zeros((batch, L), np.float32)
        for first in range(0, batch, SIGNALS_PER_PRODUCT):
            some = slice(first, first + SIGNALS_PER_PRODUCT)
            matching_pursuit(signals[:, some].T @ D, gram, atoms[some], values[some])
        A = sparse.csc_array((values.ravel(), atoms.ravel(), L * np.arange(batch + 1)), (K, batch))
        A.sum_duplicates()
        fit = updates.refit(Problem(signals, Omp(L)), D, Codes.of(A), np.arange(K), False, 1)
        D, unused = fit.atoms, np.flatnonzero(updates.usage(fit.codes) == 0)
        D[:, unused] = spdict.normalize(signals[:, np.argsort(-fit.errors)[: len(unused)]])
        yield D


class TopKAutoencoder:
    """A TopK sparse autoencoder, trained by Adam. Both of its matrices have one column per atom.

    The encoder starts as the decoder, whose atoms are signals. The gradients are written as sparse
    products, so that a step has only one dense product.
    """

    def __init__(self, X, K, L, rng):
        self.decoder, self.L = drawn_atoms(X, K, rng), L
        self.encoder = self.decoder * (4 / L)  # the chosen atoms are much alike, so they overshoot

    def codes(self, X):
        scores, chosen = torch.from_numpy(X.T @ self.encoder).topk(self.L, sorted=False)
        values, rows = scores.relu().numpy().ravel(), chosen.int().numpy().ravel()
        return Codes(values, rows, self.L * np.arange(X.shape[1] + 1), self.encoder.shape[1])

    def reconstruction(self, X):
        return product(self.decoder, self.codes(X), 1)

    def gradients(self, X):
        codes = self.codes(X)
        residuals = product(self.decoder, codes, 1) - X
        of_codes = kernels(X.dtype).sample_product(self.decoder, residuals, codes, 1)
        of_scores = codes.with_values(of_codes * (codes.values > 0))
        return product(X, of_scores.transposed(), 1), product(residuals, codes.transposed(), 1)


def autoencoder(X, K, L, rate, batch=1024):
    rng = np.random.default_rng(0)
    model = TopKAutoencoder(X, K, L, rng)
    encoder, decoder = torch.from_numpy(model.encoder.T), torch.from_numpy(model.decoder.T)
    optimiser = torch.optim.Adam([encoder, decoder], rate, fused=True)
    for signals in minibatches(X, batch, rng):
        encoder.grad, decoder.grad = (torch.from_numpy(g.T) for g in model.gradients(signals))
        optimiser.step()
        decoder /= decoder.norm(dim=1, keepdim=True)
        yield model
