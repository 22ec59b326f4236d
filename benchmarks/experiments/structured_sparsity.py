"""Denoising with a wavelet tree, and a topographic dictionary.

The weight of each denoising penalty is chosen on one photograph, and scored on another.
"""

import numpy as np
from skimage import color, data

import spdict
from benchmarks import reporting
from benchmarks.experiments import image_data, structures

SIGMA = 25
# Each weight is tried at these multiples of the noise level, or of its square for a count.
FACTORS = 2 ** np.arange(-2, 3.1, 0.25)


def denoising():
    tree = spdict.treeOfGroupStruct(structures.quadtree(512))[1]
    validation, test = 255 * color.rgb2gray(data.astronaut()), data.camera().astype(float)

    def restored(noisy, regul, weight):
        V = spdict.proximalTree(noisy.ravel(), tree, regul=regul, lambda1=weight)
        return structures.inverse_haar(V.reshape(noisy.shape))

    held_out = structures.haar(image_data.with_noise(validation, SIGMA, 0))
    noisy = image_data.with_noise(test, SIGMA, 1)
    results = {"noisy": noisy}
    reporting.header("regul", "lambda1", "PSNR, dB")
    for regul in "l0", "l1", "tree-l0", "tree-l2", "tree-linf":
        weights = FACTORS * SIGMA ** (2 if "l0" in regul else 1)
        scores = [image_data.psnr(validation, restored(held_out, regul, w)) for w in weights]
        weight = weights[np.argmax(scores)]
        results[regul] = restored(structures.haar(noisy), regul, weight)
        reporting.row(regul, f"{weight:.0f}", image_data.psnr(test, results[regul]))
    picture, axes = reporting.figure(9, 3.3, 1, 3)
    for ax, name in zip(axes, ("noisy", "l1", "tree-l2"), strict=True):
        title = f"{name}, {image_data.psnr(test, results[name]):.1f} dB"
        reporting.show_image(ax, results[name][40:296, 130:386], title)
    reporting.save(picture, "wavelet_tree.png")


def topography():
    colour = data.chelsea(), data.astronaut(), data.coffee()
    X = image_data.random_patches([data.camera() / 255, *map(color.rgb2gray, colour)], 8, 40_000)
    contrasts = X.std(axis=0)
    X = image_data.centred_units(X[:, contrasts > np.median(contrasts)])
    values, vectors = np.linalg.eigh(X @ X.T)
    vectors, roots = vectors[:, -40:], np.sqrt(values[-40:])  # whiten, and drop the finest detail
    X = spdict.normalize(vectors.T @ X / roots[:, None])
    options = {"K": 100, "iter": 200, "batchsize": 100, "tol": 0.1, "verbose": False}
    options |= {"modeParam": 1, "rho": 15}  # The atoms must move far, so old codes fade quickly.
    torus = structures.windows(10, wraps=True, single_weight=2)
    dictionaries = {
        "l1": spdict.structTrainDL(X, regul="l1", lambda1=0.25, **options),
        "graph on a torus": spdict.structTrainDL(
            X, graph=torus, regul="graph", lambda1=0.045, **options
        ),
    }
    picture, axes = reporting.figure(9, 4.7, 1, 2)
    for ax, (name, D) in zip(axes, dictionaries.items(), strict=True):
        spdict.plot_atoms(vectors * np.sqrt(roots) @ D, ax)  # half whitened, to show the edges
        ax.set_title(name, fontsize=10)
    reporting.save(picture, "topographic.png")


if __name__ == "__main__":
    reporting.parser(__doc__, needs_data=False).parse_args()
    denoising()
    topography()
