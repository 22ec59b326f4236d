"""Separable dictionaries beside their explicit matrices, on one thread.

The first table times the coders and the gradient. The second one compares the learners on held-out
patches, and the picture of docs/separable.md shows the atoms from its last 8 x 8 row.
"""

import functools

import numpy as np
from scipy.stats import gmean
from skimage import data

import spdict
from benchmarks import reporting
from benchmarks.experiments.image_data import centred_units
from benchmarks.speed.timing import mean_error, patches, race

# The shape of a block, and the number of signals.
BLOCKS = [((8, 8), 10_000), ((16, 16), 2000), ((8, 8, 8), 1000)]
CODERS = {
    "omp, L = 8": functools.partial(spdict.omp, L=8, numThreads=1),
    "omp, L = 32": functools.partial(spdict.omp, L=32, numThreads=1),
    "lasso, lambda1 = 0.08": functools.partial(spdict.lasso, lambda1=0.08, numThreads=1),
}
# The side of a patch, L, and the number of training patches.
TRAINING = [(8, 6, 100), (8, 6, 500), (8, 6, 20_000), (16, 12, 500), (16, 12, 5000)]


def moving_blocks(side, count):
    """Blocks of a video in which a photograph moves, in another direction for each block."""
    rng, image = np.random.default_rng(0), data.camera() / 255
    t, y, x = np.indices((side, side, side)).reshape(3, -1, 1)
    top, left = rng.integers(side, len(image) - 2 * side, (2, count))
    down, right = rng.uniform(-1, 1, (2, count))
    return centred_units(
        image[top + y + (down * t).astype(int), left + x + (right * t).astype(int)]
    )


def cosines(X, shape):
    """Return the dictionary from which training starts, twice overcomplete along each axis."""
    return spdict.train_separable(X[:, :1], shape, 2 * np.array(shape), L=1, iter=0)[0]


def ratios(call, D):
    """Return the time with D, and the gains over an array and over a prepared `Dictionary`."""
    atoms = D.atoms
    prepared = spdict.Dictionary(atoms)
    rivals = {
        "factors": lambda: call(D=spdict.Kronecker(*D.factors)),
        "array": lambda: call(D=atoms),
        "kept factors": lambda: call(D=D),
        "Dictionary": lambda: call(D=prepared),
    }
    seconds, _ = race(rivals, threads=1, rounds=3)
    return (
        seconds["factors"],
        seconds["array"] / seconds["factors"],
        seconds["Dictionary"] / seconds["kept factors"],
    )


def time_coders():
    gains = "gain over an array", "gain over a `Dictionary`"
    reporting.header("block, atoms", "call", "type", "µs per signal", *gains)
    for shape, count in BLOCKS:
        blocks = patches(shape[0], count) if len(shape) == 2 else moving_blocks(shape[0], count)
        name, rows = f"{' x '.join(map(str, shape))}, {np.prod(shape) * 2 ** len(shape):,}", []
        for dtype in ("float64", "float32"):
            X = blocks.astype(dtype, order="F")
            D = cosines(X, shape)
            for label, coder in CODERS.items():
                seconds, *row = ratios(functools.partial(coder, X), D)
                reporting.row(name, label, dtype, 1e6 * seconds / count, *row)
                rows.append(row)
            A = CODERS["lasso, lambda1 = 0.08"](X, D)
            gradient = functools.partial(spdict.lasso_grad, X, A=A, grad_A=A, numThreads=1)
            seconds, *row = ratios(gradient, D)
            reporting.row(name, "lasso_grad", dtype, 1e6 * seconds / count, *row)
        reporting.row(name, "coders, geometric mean", "", "", *gmean(rows))


def draw(dictionaries):
    picture, axes = reporting.figure(10, 3.7, columns=len(dictionaries))
    for ax, (title, D) in zip(axes, dictionaries.items(), strict=True):
        spdict.plot_atoms(D, ax).set_title(title, fontsize=10)
    reporting.save(picture, "separable.png")


def compare_learners():
    names = "cosines", "train_separable", "ksvd"
    reporting.header("patch, L", "training patches", *names, "seconds of the two learners")
    for side, L, count in TRAINING:
        X, held_out = patches(side, count, seed=1), patches(side, 2000)
        start = cosines(X, (side, side))
        options = {"D": start, "L": L, "iter": 20, "numThreads": 1}
        learners = {
            name: functools.partial(getattr(spdict, name), X, **options) for name in names[1:]
        }
        seconds, results = race(learners, threads=1, rounds=1)
        learned = {"cosines": start} | {name: result[0] for name, result in results.items()}
        errors = [
            mean_error(held_out, D, spdict.omp(held_out, D, L=L)) ** 0.5 for D in learned.values()
        ]
        times = ", ".join(f"{value:.2f}" for value in seconds.values())
        reporting.row(f"{side} x {side}, {L}", f"{count:,}", *errors, times, digits=3)
        if (side, count) == (8, 20_000):
            draw(learned)


if __name__ == "__main__":
    reporting.parser(__doc__, needs_data=False).parse_args()
    time_coders()
    compare_learners()
