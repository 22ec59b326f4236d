"""Missing pixels and compression on disjoint 8 x 8 blocks, after Aharon, Elad and Bruckstein."""

import numpy as np
from scipy.stats import entropy

import spdict
from benchmarks import reporting
from benchmarks.experiments import image_data

SHARES = [0.2, 0.3, 0.5, 0.7, 0.9]
RATES = [0.5, 0.75, 1.0, 1.5]


def less_means(X, observed=True):
    """Every code uses the constant atom, which comes to coding about the mean."""
    return X - X.mean(axis=0, where=observed)


def missing_pixel_error(X, D, share):
    hidden = round(64 * share)
    observed = np.random.default_rng(0).random(X.shape).argsort(axis=0) >= hidden
    centred = less_means(X, observed)
    A = spdict.ompMask(centred, D, observed, eps=64 * 0.02**2, rule="classical")
    return float(np.sqrt(np.mean((centred - D @ A) ** 2, axis=0)).mean())


def rate_and_psnr(X, D, error, step):
    """Uniform quantisation, with an entropy code for each of count, atom, coefficient and mean."""
    A = spdict.omp(less_means(X), D, eps=64 * error**2)
    A.data = np.round(A.data / step)
    A.eliminate_zeros()
    means = np.round(8 * X.mean(axis=0) / step)
    symbols = np.diff(A.indptr), A.indices, A.data, means
    bits = sum(len(s) * entropy(np.unique(s, return_counts=True)[1], base=2) for s in symbols)
    return bits / X.size, image_data.psnr(255 * X, 255 * step * (D @ A + means / 8))


def compression_curve(X, D):
    """The best quantisation step at each rate."""
    rates, best = np.linspace(0.3, 2, 35), np.zeros(35)
    for ratio in (1, 2, 3, 4):
        points = [rate_and_psnr(X, D, e, ratio * e) for e in np.geomspace(0.15, 0.004, 18)]
        best = np.maximum(best, np.interp(rates, *np.transpose(points), left=0))
    return rates, best


def main():
    folder = reporting.parser(__doc__).parse_args().data
    training = (
        image_data.random_patches(image_data.read(folder, "train").values(), 8, 100_000) / 255
    )
    X = np.hstack(
        [spdict.extract_patches(i / 255, 8, 8) for i in image_data.read(folder, "test").values()]
    )
    learned, _ = spdict.ksvd(less_means(training).astype(np.float32), K=441, L=10, fixed=1, iter=40)
    dictionaries = {
        "learned": learned,
        "DCT": spdict.overcomplete_dct(8, 441),
        "Haar": spdict.overcomplete_haar(8),
    }
    picture, (left, right) = reporting.figure(9, 3.4, 1, 2)
    reporting.header("RMSE", *(f"{share:.0%} missing" for share in SHARES))
    for name, D in dictionaries.items():
        errors = [missing_pixel_error(X, D, share) for share in SHARES]
        reporting.row(name, *errors, digits=4)
        left.plot(SHARES, errors, "o-", label=name)
    reporting.header("PSNR", *(f"{rate} bits a pixel" for rate in RATES))
    for name, D in dictionaries.items():
        curve = compression_curve(X, D)
        reporting.row(name, *np.interp(RATES, *curve))
        right.plot(*curve, label=name)
    left.set(xlabel="share of pixels missing", ylabel="RMSE")
    right.set(xlabel="bits a pixel", ylabel="PSNR (dB)")
    left.legend()
    reporting.save(picture, "blocks.png")


if __name__ == "__main__":
    main()
