"""Task-driven convolutional dictionaries against unsupervised ones, on digits and on denoising.

The task-driven model has its default settings. The unsupervised one is the best of several on
validation data. The test data is used only for the last table.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

import spdict
from benchmarks import reporting
from benchmarks.experiments import digit_data, image_data

ATOMS = 32
CANVAS, HELD_DIGITS = 32, 1000
SIGMA, CROP, HELD_PICTURES = 25, 120, 15
LAMBDA1_FACTORS = 0.6, 1.0, 1.6  # around the value that the default start has chosen
UNSUPERVISED_SAMPLES, UNSUPERVISED_ITERATIONS = 400_000, 100


class Problem(NamedTuple):
    X: list
    Y: object
    atom_shape: tuple
    loss: str
    forms: list  # the options between which the unsupervised model may choose
    sources: dict  # the signals from which it may learn atoms, and its factor on lambda1 for them
    error: Callable  # of a model, on the validation data

    def train(self, **options):
        return spdict.train_conv_task_driven(self.X, self.Y, loss=self.loss, **options)

    def start(self, **options):
        """Return the model before any supervised step, with the optimal W for its atoms."""
        return self.train(K=ATOMS, atom_shape=self.atom_shape, iter=0, **options)


def best_unsupervised(problem, default):
    """Learn atoms for each lambda1, and choose among them, the forms and the values of nu."""
    reporting.header("unsupervised", "lambda1", "nu", "validation")
    tried = []

    def attempt(name, form, **options):
        model = problem.start(rho=1.0, **form, **options)  # a given step size spares the trials
        tried.append((problem.error(model), model, form))
        reporting.row(name, model.lambda1, f"{model.nu:.2g}", tried[-1][0])

    options = {"boundary": default.boundary, "iter": UNSUPERVISED_ITERATIONS, "lambda2": 0.1}
    for source, factor in product(problem.sources, LAMBDA1_FACTORS):
        signals, fraction = problem.sources[source]
        some = signals[: UNSUPERVISED_SAMPLES // signals[0].size]
        details = spdict.split_lowpass(some, default.lowpass)[1]
        lambda1 = factor * default.lambda1 * default.scale[0]
        D = spdict.train_conv(details, ATOMS, problem.atom_shape, fraction * lambda1, **options)
        for form in problem.forms:
            attempt(f"atoms of {source}, {form}", form, D=D, lambda1=lambda1)
    _, best, form = min(tried, key=lambda entry: entry[0])
    for factor in (0.1, 10):
        attempt(
            "the best, with another nu", form, D=best.D, lambda1=best.lambda1, nu=factor * best.nu
        )
    return min(tried, key=lambda entry: entry[0])[1]


def compared(problem, name, pool):
    """Return the best unsupervised model and the task-driven one, and draw their atoms."""
    start = problem.start(pool=pool)
    models = best_unsupervised(problem, start), problem.train(model=start)
    reporting.row(
        "default start", start.lambda1 * start.scale[0], f"{start.nu:.2g}", problem.error(start)
    )
    reporting.row("task-driven", "", "", problem.error(models[1]))
    print(f"\nlambda2 {start.lambda2}, rho {start.rho}, {models[1].iteration} iterations")
    picture, axes = reporting.figure(9, 2.6, 1, 2)
    for ax, model, title in zip(axes, models, ["unsupervised", "task-driven"], strict=True):
        atoms = model.D[:, :, 0] / abs(model.D[:, :, 0]).max(axis=(0, 1))
        tiles = np.pad(127.5 * (1 + atoms), [(1, 1), (1, 1), (0, 0)], constant_values=255)
        rows = np.moveaxis(tiles, -1, 0).reshape(4, -1, *tiles.shape[:2])
        reporting.show_image(ax, np.vstack([np.hstack(row) for row in rows]), title)
    reporting.save(picture, f"conv_task_{name}.png")
    return models


def placed(images, rng):
    """Put each digit at a random position on an empty canvas."""
    room = CANVAS - images.shape[1]
    corners = rng.integers(room + 1, size=(len(images), 2))
    return [
        np.pad(image, [(top, room - top), (left, room - left)])
        for image, (top, left) in zip(images, corners, strict=True)
    ]


def digits(folder):
    rng = np.random.default_rng(0)
    images, labels, test_images, test_labels = digit_data.load(folder, "usps")
    held, trained = np.split(rng.permutation(len(labels)), [HELD_DIGITS])
    X, X_held, X_test = (placed(part, rng) for part in (images[trained], images[held], test_images))

    def error(model, X=X_held, y=labels[held]):
        return 100 * np.mean(model.predict(X) != y)

    forms = [{"pool": pool, "lambda2": 0.1} for pool in ("mean", "max")]
    problem = Problem(X, labels[trained], (9, 9), "multi-logistic", forms, {"X": (X, 1)}, error)
    models = compared(problem, "digits", "mean")
    reporting.header("", "unsupervised", "task-driven")
    reporting.row("test error, %", *(error(model, X_test, test_labels) for model in models))


def denoising(folder):
    clean = [image[:CROP, :CROP] for image in image_data.read(folder, "train").values()]
    noisy = [image_data.with_noise(image, SIGMA, seed) for seed, image in enumerate(clean)]

    def error(model):
        return np.mean(
            np.subtract(model.predict(noisy[:HELD_PICTURES]), clean[:HELD_PICTURES]) ** 2
        )

    X, Y = noisy[HELD_PICTURES:], clean[HELD_PICTURES:]
    forms = [{"pool": None, "lambda2": 1.0}]  # 0.1 is worse on the validation data for each lambda1
    problem = Problem(X, Y, (8, 8), "square", forms, {"X": (X, 1), "Y": (Y, 0.4)}, error)
    models = compared(problem, "denoising", None)
    reporting.header("PSNR, dB", "unsupervised", "task-driven", "denoise")
    table = []
    for seed, (name, image) in enumerate(image_data.read(folder, "test").items(), len(clean)):
        given = image_data.with_noise(image, SIGMA, seed)
        results = [*(model.predict(given) for model in models), spdict.denoise(given, SIGMA)]
        table.append([image_data.psnr(image, result) for result in results])
        reporting.row(name, *table[-1])
    reporting.row("mean", *np.mean(table, axis=0))


def main():
    parser, experiments = reporting.parser(__doc__), {"digits": digits, "denoising": denoising}
    parser.add_argument("task", choices=experiments)
    arguments = parser.parse_args()
    experiments[arguments.task](arguments.data)


if __name__ == "__main__":
    main()
