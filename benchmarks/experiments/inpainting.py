"""`inpaint` with its defaults, beside the biharmonic method of scikit-image, on one thread.

The central 256 x 256 pixels of each picture are used. The PSNR counts only the missing pixels.
"""

import time

import numpy as np
from scipy import ndimage
from skimage import data, draw, restoration
from threadpoolctl import threadpool_limits

import spdict
from benchmarks import reporting
from benchmarks.experiments import image_data

SIDE, HOLE = 256, 16
COLOUR_PHOTOGRAPHS = "immunohistochemistry", "rocket"
CROPS = {  # the picture, the damage, and the part that is shown
    ("barbara", "scratches"): np.s_[128:, 128:],
    ("house", "16-pixel holes"): np.s_[60:188, 60:188],
    ("monarch", "50% missing"): np.s_[64:192, 64:192],
    ("rocket", "80% missing"): np.s_[64:192, 64:192],
}


def scratches(rng):
    """Six straight lines that are two pixels wide."""
    holes = np.zeros((SIDE, SIDE), bool)
    for ends in rng.integers(SIDE, size=(6, 4)):
        holes[draw.line(*ends)] = True
    return ndimage.binary_dilation(holes, np.ones((2, 2)))


def squares(rng):
    """25 squares that do not touch each other."""
    holes = np.zeros((SIDE, SIDE), bool)
    for corner in np.ndindex(5, 5):
        row, column = HOLE + 3 * HOLE * np.array(corner) + rng.integers(HOLE // 2, size=2)
        holes[row : row + HOLE, column : column + HOLE] = True
    return holes


DAMAGE = {
    "scratches": scratches,
    "16-pixel holes": squares,
    "50% missing": lambda rng: rng.random((SIDE, SIDE)) < 0.5,
    "80% missing": lambda rng: rng.random((SIDE, SIDE)) < 0.8,
}


def biharmonic(image, holes):
    return restoration.inpaint_biharmonic(image, holes, channel_axis=2 if image.ndim > 2 else None)


METHODS = {"biharmonic": biharmonic, "spdict": lambda image, holes: spdict.inpaint(image, ~holes)}


def central(image):
    top, left = ((length - SIDE) // 2 for length in image.shape[:2])
    return image[top : top + SIDE, left : left + SIDE].astype(float)


def compare(images, crops):
    """Print the mean PSNR and the mean time for each kind of damage, and collect the crops."""
    reporting.header("damage", *METHODS, "least lead", *(f"{name}, ms" for name in METHODS))
    for damage, make_holes in DAMAGE.items():
        scores, seconds = np.empty((2, len(METHODS), len(images)))
        for i, (name, image) in enumerate(images.items()):
            clean, holes = central(image), make_holes(np.random.default_rng(i))
            shown = {"clean": clean, damage: clean.copy()}
            shown[damage][holes] = 0
            for j, (method, function) in enumerate(METHODS.items()):
                start = time.process_time()
                result = function(shown[damage], holes)
                seconds[j, i] = time.process_time() - start
                scores[j, i] = image_data.psnr(clean[holes], result[holes])
                shown[f"{method}, {scores[j, i]:.2f} dB"] = result
            if (part := CROPS.get((name, damage))) is not None:
                crops[name] = {title: x[part] for title, x in shown.items()}
        times = np.rint(1000 * seconds.mean(axis=1)).astype(int)
        reporting.row(damage, *scores.mean(axis=1), min(scores[1] - scores[0]), *times)


def main():
    arguments, crops = reporting.parser(__doc__).parse_args(), {}
    spdict.inpaint(np.eye(8), np.ones((8, 8)))  # loads the kernels
    with threadpool_limits(1):
        compare(image_data.read(arguments.data, "test"), crops)
        compare({name: getattr(data, name)() for name in COLOUR_PHOTOGRAPHS}, crops)
    picture, axes = reporting.figure(9, 2.45 * len(crops), len(crops), 4)
    for row, shown in zip(axes, crops.values(), strict=True):
        for ax, (title, crop) in zip(row, shown.items(), strict=True):
            reporting.show_image(ax, crop.round().astype(np.uint8), title)
    reporting.save(picture, "inpainting.png")


if __name__ == "__main__":
    main()
