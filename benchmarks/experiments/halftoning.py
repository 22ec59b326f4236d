"""Inverse halftoning: regress each grey patch on the code of its Floyd-Steinberg patch."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import spdict
from benchmarks import reporting
from benchmarks.experiments import image_data

SIZE, STEP, ATOMS = 10, 2, 256


def halftone(image):
    dithered = Image.fromarray(image.astype(np.uint8)).convert("1", dither=Image.FLOYDSTEINBERG)
    return 255 * np.asarray(dithered, float)


def patch_pairs(images, count):
    """Halftone and grey patches from 0 to 1, both less the mean of the halftone one."""
    X, Y = (
        image_data.random_patches(part, SIZE, count)
        for part in ([halftone(i) for i in images], images)
    )
    return [((part - X.mean(axis=0)) / 255).astype(np.float32) for part in (X, Y)]


def restored(model, dots):
    patches = spdict.extract_patches(dots / 255, SIZE, STEP)
    means = patches.mean(axis=0)
    return 255 * spdict.combine_patches(
        model.predict(patches - means) + means, dots.shape, SIZE, STEP
    )


def main():
    folder = reporting.parser(__doc__).parse_args().data
    images = list(image_data.read(folder, "train").values())
    X, Y = patch_pairs([image for i, image in enumerate(images) if i % 10], 400_000)
    X_held, Y_held = patch_pairs(images[::10], 20_000)

    def held_out_error(model):
        return np.mean((model.predict(X_held) - Y_held) ** 2)

    starts = [
        spdict.train_task_driven(X, Y, ATOMS, lambda1, loss="square", iter=0)
        for lambda1 in (0.1, 0.3, 1.0)
    ]
    trials = [
        spdict.train_task_driven(X, Y, loss="square", model=s, iter=1000, t0=100) for s in starts
    ]
    unsupervised = min(starts, key=held_out_error)
    chosen = starts[trials.index(min(trials, key=held_out_error))]
    supervised = spdict.train_task_driven(X, Y, loss="square", model=chosen, iter=10_000, t0=1000)
    print(f"lambda1: {unsupervised.lambda1} unsupervised, {supervised.lambda1} supervised")

    names = ["best Gaussian blur", "unsupervised", "supervised"]
    reporting.header("image", *names)
    table = []
    for name, image in image_data.read(folder, "test").items():
        dots = halftone(image)
        blurs = (gaussian_filter(dots, width) for width in np.arange(0.6, 2, 0.05))
        results = [max(blurs, key=lambda blur, image=image: image_data.psnr(image, blur))]
        results += [restored(model, dots) for model in (unsupervised, supervised)]
        table.append([image_data.psnr(image, result) for result in results])
        reporting.row(name, *table[-1])
        if name == "monarch":
            picture, axes = reporting.figure(10, 2.9, 1, 4)
            for ax, shown, title in zip(axes, [dots, *results], ["halftone", *names], strict=True):
                reporting.show_image(ax, shown[60:170, 60:170], title)
            reporting.save(picture, "halftoning.png")
    reporting.row("mean", *np.mean(table, axis=0))


if __name__ == "__main__":
    main()
