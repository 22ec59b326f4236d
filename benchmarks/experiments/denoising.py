"""Table I of Elad and Aharon (2006), with their settings and with the defaults."""

import numpy as np

import spdict
from benchmarks import reporting
from benchmarks.experiments import image_data

# Their PSNR with the DCT and the adaptive dictionary, at each sigma.
PUBLISHED = {
    "barbara": {10: (33.97, 34.42), 25: (28.65, 29.60), 50: (24.75, 25.47)},
    "boat": {10: (33.44, 33.64), 25: (28.78, 29.28), 50: (25.57, 25.95)},
    "house": {10: (35.41, 35.98), 25: (31.03, 32.15), 50: (27.41, 27.95)},
    "peppers": {10: (33.93, 34.28), 25: (29.01, 29.73), 50: (25.25, 26.13)},
}
# Their best PSNR with any dictionary at the other sigmas, for the same pictures in the same order.
OTHER_SIGMAS = {
    5: (38.08, 37.22, 39.37, 37.78),
    15: (32.37, 31.73, 34.32, 32.37),
    20: (30.83, 30.36, 33.20, 30.92),
}


def global_dictionary(folder):
    patches = image_data.random_patches(image_data.read(folder, "train").values(), 8, 100_000)
    patches = (patches - patches.mean(axis=0)).astype(np.float32)
    start = spdict.overcomplete_dct(8, 256).astype(np.float32)
    return spdict.ksvd(patches, L=6, D=start, iter=180, rule="classical", split=False)[0]


def methods(sigma, trained):
    paper = {
        "patch_size": 8,
        "K": 256,
        "gain": 1.15,
        "noisy_weight": 30 / sigma,
        "rule": "classical",
        "second_stage": False,
    }
    adaptive = {"iter": 10, "exact": True, "training_patches": 62_001}
    return {
        "DCT": paper | {"iter": 0},
        "global": paper | {"D": trained},
        "adaptive": paper | adaptive,
        "defaults": {},
    }


def gains_at_other_sigmas(images):
    reporting.header("sigma", *PUBLISHED)
    for sigma, best in OTHER_SIGMAS.items():
        ours = []
        for image in map(images.get, PUBLISHED):
            clean = spdict.denoise(image_data.with_noise(image, sigma, 0), sigma)
            ours.append(image_data.psnr(image, clean.clip(0, 255)))
        reporting.row(sigma, *np.subtract(ours, best))


def draw(image):
    noisy = image_data.with_noise(image, 25, 0)
    clean, D = spdict.denoise(noisy, 25, return_dictionary=True)
    picture, axes = reporting.figure(10, 3.6, 1, 3)
    for ax, shown, title in zip(axes, (noisy, clean), ("noisy", "denoised"), strict=False):
        reporting.show_image(
            ax, shown[:256, 256:], f"{title}, {image_data.psnr(image, shown):.2f} dB"
        )
    spdict.plot_atoms(D, axes[2]).set_title("learned atoms", fontsize=10)
    reporting.save(picture, "denoising.png")


def main():
    parser = reporting.parser(__doc__)
    parser.add_argument("--draws", type=int, default=5, help="of the noise")
    arguments = parser.parse_args()
    images, trained = image_data.read(arguments.data, "test"), global_dictionary(arguments.data)
    reporting.header("image", "sigma", *methods(1, None), "paper: DCT", "paper: adaptive")
    table = []
    for name, figures in PUBLISHED.items():
        for sigma, published in figures.items():
            image = images[name]
            draws = [image_data.with_noise(image, sigma, seed) for seed in range(arguments.draws)]
            ours = [
                np.mean(
                    [
                        image_data.psnr(image, spdict.denoise(x, sigma, **options).clip(0, 255))
                        for x in draws
                    ]
                )
                for options in methods(sigma, trained).values()
            ]
            table.append([*ours, *published])
            reporting.row(name, sigma, *table[-1])
    reporting.row("mean", "", *np.mean(table, axis=0))
    gains_at_other_sigmas(images)
    draw(images["barbara"])


if __name__ == "__main__":
    main()
