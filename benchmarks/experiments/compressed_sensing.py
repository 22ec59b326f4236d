"""Rebuild 10 x 10 patches from r linear measurements, by the code of the measurements."""

import numpy as np

import spdict
from benchmarks import reporting
from benchmarks.experiments import image_data

SIZE, ATOMS, STEPS = 10, 144, 3000


def patches(images, count):
    return image_data.centred_units(image_data.random_patches(images, SIZE, count)).astype(
        np.float32
    )


def error(model, X):
    return 100 * float(np.square(model.predict(X) - X).sum(axis=0).mean())


def fitted(X, Z, atoms, lambda1, learn):
    """The measured atoms, at unit norm, are the dictionary to start from."""
    D = Z @ atoms
    D = (D / np.maximum(np.linalg.norm(D, axis=0), 1e-6)).astype(np.float32)
    steps = {"iter": 0, "rho": 1} if learn == "W" else {"iter": STEPS, "t0": STEPS / 10}
    options = {"loss": "square", "lambda1": lambda1, "nu": 1e-7, "learn": learn, **steps}
    return spdict.train_task_driven(X, X, D=D, Z=Z.astype(np.float32), **options)


def main():
    folder = reporting.parser(__doc__).parse_args().data
    images = list(image_data.read(folder, "train").values())
    X = patches([image for i, image in enumerate(images) if i % 10], 80_000)
    held, test = (
        patches(images[::10], 10_000),
        patches(image_data.read(folder, "test").values(), 50_000),
    )
    cosines = spdict.overcomplete_dct(SIZE, ATOMS + 1)[:, 1:]
    learned = spdict.trainDL(X, K=ATOMS, lambda1=0.15, verbose=False)
    principal = np.linalg.eigh(X @ X.T)[1][:, ::-1].T
    gaussian = np.random.default_rng(0).standard_normal((SIZE**2, SIZE**2)) / SIZE

    picture, axes = reporting.figure(10, 3.2, 1, 3)
    kinds = ["DCT", "unsupervised", "supervised"]
    reporting.header("r", "Z", "lambda1", *kinds)
    for ax, r in zip(axes, (5, 10, 25), strict=True):
        maps = [("random", gaussian, ""), ("learned from random", gaussian, "Z")]
        maps += [("PCA", principal, ""), ("learned from PCA", principal, "Z")]
        for place, (name, Z, also) in enumerate(maps):
            if not also:
                trials = (
                    fitted(X, Z[:r], learned, value, "W") for value in (0.003, 0.01, 0.03, 0.1)
                )
                lambda1 = min(trials, key=lambda model: error(model, held)).lambda1
            settings = [(cosines, "W"), (learned, "W"), (learned, "DW")]
            errors = [
                error(fitted(X, Z[:r], D, lambda1, learn + also), test) for D, learn in settings
            ]
            reporting.row(r, name, f"{lambda1:g}", *errors, digits=1)
            ax.bar(np.arange(3) + 0.2 * place - 0.3, errors, 0.2, label=name)
        ax.set(title=f"r = {r}", xticks=range(3), xticklabels=["DCT", "unsup.", "sup."])
    axes[0].set_ylabel("squared error x 100")
    picture.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", title="Z")
    reporting.save(picture, "compressed_sensing.png")


if __name__ == "__main__":
    main()
