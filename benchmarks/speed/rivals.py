"""What a careful user would write with SPAMS and NumPy, for the learners that SPAMS lacks."""

import numpy as np
import spams
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, sparse


def omp(X, D, threads, L=None, eps=0.0):
    return spams.omp(
        X, np.asfortranarray(D), L=L or len(X), eps=eps, lambda1=0.0, numThreads=threads
    )


def ksvd(X, D, iterations, exact, threads, **limits):
    D = D.copy(order="F")
    for _ in range(iterations):
        A = omp(X, D, threads, **limits)
        residual, A = X.T - A.T @ D.T, A.tocsr()  # one signal a row, for quick gathers
        for j in range(D.shape[1]):
            entries = slice(A.indptr[j], A.indptr[j + 1])
            users = A.indices[entries]
            if not len(users):
                continue
            E = residual[users] + np.outer(A.data[entries], D[:, j])
            if exact:
                D[:, j] = linalg.eigh(
                    E.T @ E, subset_by_index=[len(D) - 1] * 2, check_finite=False
                )[1][:, 0]
            else:
                atom = A.data[entries] @ E
                D[:, j] = atom / np.linalg.norm(atom)
            A.data[entries] = E @ D[:, j]
            residual[users] = E - np.outer(A.data[entries], D[:, j])
    return D, A


def denoise(image, sigma, D, threads):
    """Elad and Aharon's pipeline, in float32, with the approximate update."""
    windows = sliding_window_view(image.astype(np.float32), (8, 8))
    patches = windows.reshape(-1, 64)
    means = patches.mean(axis=1, keepdims=True)
    patches, eps = patches - means, 64 * (1.15 * sigma) ** 2
    training = patches[np.random.default_rng(0).choice(len(patches), 65_000, replace=False)]
    D, _ = ksvd(training.T, D.astype(np.float32), 10, False, threads, eps=eps)
    estimates = (omp(patches.T, D, threads, eps=eps).T @ D.T + means).T.reshape(
        8, 8, *windows.shape[:2]
    )
    sums, counts = 30 / sigma * image, np.full(image.shape, 30 / sigma)
    for i, j in np.ndindex(8, 8):
        place = np.s_[i : i + windows.shape[0], j : j + windows.shape[1]]
        sums[place] += estimates[i, j]
        counts[place] += 1
    return sums / counts


def task_driven(X, labels, D, W, lambda1, rho, steps, threads):
    """Softmax on one dictionary. The solves for beta are batched, padded to the longest code."""
    rng = np.random.default_rng(0)
    for _ in range(steps):
        batch = rng.choice(X.shape[1], 200, replace=False)
        x = np.asfortranarray(X[:, batch])
        A = spams.lasso(x, D=np.asfortranarray(D), lambda1=lambda1, numThreads=threads)
        codes = A.toarray()
        slopes = np.exp((scores := W @ codes) - scores.max(axis=0))
        slopes /= slopes.sum(axis=0)
        slopes[labels[batch], np.arange(200)] -= 1
        sizes = np.diff(A.indptr)
        filled = np.arange(sizes.max()) < sizes[:, None]
        atoms = np.zeros(filled.shape, int)
        atoms[filled] = A.indices
        grams = (D.T @ D)[atoms[:, :, None], atoms[:, None, :]]
        grams = np.where(
            filled[:, :, None] & filled[:, None, :], grams, np.eye(sizes.max(), dtype=D.dtype)
        )
        right = np.take_along_axis(slopes.T @ W, atoms, axis=1) * filled
        values = np.linalg.solve(grams, right[..., None])[..., 0][filled]
        beta = sparse.csc_matrix((values, A.indices, A.indptr), A.shape).toarray()
        D = D - rho / 200 * ((x - D @ codes) @ beta.T - D @ beta @ codes.T)
        D /= np.maximum(np.linalg.norm(D, axis=0), 1)
        W = W - rho * (slopes @ codes.T / 200 + 1e-5 * W)
    return D, W
