"""How many of 50 true atoms K-SVD finds, from 1,500 signals of three atoms each."""

import numpy as np

import spdict
from benchmarks import reporting

LEVELS = [10, 20, 30, np.inf]
SETTINGS = {
    "defaults": {},
    "no split, classical rule, 80 iterations": {"split": False, "rule": "classical", "iter": 80},
}


def problem(seed, decibels):
    rng = np.random.default_rng(seed)
    D = rng.uniform(-1, 1, (20, 50))
    D /= np.linalg.norm(D, axis=0)
    A = rng.uniform(-1, 1, (50, 1500)) * (rng.random((50, 1500)).argsort(axis=0) < 3)
    X, noise = D @ A, rng.standard_normal((20, 1500))
    return D, X + noise * np.linalg.norm(X) / np.linalg.norm(noise) * 10 ** (-decibels / 20)


def found(seed, decibels, options):
    D, X = problem(seed, decibels)
    learned, _ = spdict.ksvd(X, K=50, L=3, seed=seed, **options)
    return np.sum(abs(D.T @ learned).max(axis=1) > 0.99)


def main():
    reporting.parser(__doc__, needs_data=False).parse_args()
    names = ["no noise" if level == np.inf else f"{level} dB" for level in LEVELS]
    reporting.header("", *names)
    picture, axes = reporting.figure(10, 2.6, 1, 4)
    for name, options in SETTINGS.items():
        counts = [sorted(found(seed, level, options) for seed in range(50)) for level in LEVELS]
        reporting.row(name, *np.mean(counts, axis=1), digits=1)
        for ax, trials, title in zip(axes, counts, names, strict=True):
            ax.plot(trials, label=name)
            ax.set(title=title, xlabel="trials, sorted", ylim=(30, 51))
    axes[0].set_ylabel("atoms found")
    picture.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    reporting.save(picture, "recovery.png")


if __name__ == "__main__":
    main()
