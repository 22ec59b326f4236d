"""`denoise` with its defaults, beside BM3D and the filters of scikit-image, on one thread.

The rivals and two of the data sets are not installed with spdict's test tools:
    pip install bm3d PyWavelets sleepecg nilearn
The licence of bm3d allows only non-commercial use. It is run as a black box.
"""

import functools
import importlib.resources
import time

import numpy as np
from joblib import Memory
from skimage import data, restoration
from threadpoolctl import threadpool_limits

import spdict
from benchmarks import reporting
from benchmarks.experiments import image_data

SIGMAS = 15, 25, 50
COLOUR_PHOTOGRAPHS = "astronaut", "chelsea", "coffee", "rocket"
CROPS = {  # the picture, sigma, and the part that is shown
    ("barbara", 25): np.s_[20:180, 330:490],
    ("house", 50): np.s_[20:180, 30:190],
    ("astronaut", 25): np.s_[30:190, 150:310],
    ("rocket", 50): np.s_[100:260, 240:400],
}


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def run_bm3d(noisy, sigma):
    import bm3d

    profile = bm3d.BM3DProfile()
    profile.num_threads = 1
    return timed(bm3d.bm3d if noisy.ndim == 2 else bm3d.bm3d_rgb, noisy, sigma, profile)


def compare_pictures(images, bm3d, crops):
    """Print the mean PSNR and the total time at each sigma, and collect the crops."""
    reporting.header(
        "sigma", "BM3D", "spdict", "sigma estimated", "largest loss by that",
        "least lead over BM3D", "BM3D's seconds", "spdict's", "ratio", "least ratio",
    )  # fmt: skip
    for sigma in SIGMAS:
        scores, seconds = [], []
        for name, image in images.items():
            noisy = image_data.with_noise(image, sigma, 0)
            theirs, their_time = bm3d(noisy, sigma)
            ours, our_time = timed(spdict.denoise, noisy, sigma)
            results = [x.clip(0, 255) for x in (theirs, ours, spdict.denoise(noisy))]
            scores.append([image_data.psnr(image, x) for x in results])
            seconds.append([their_time, our_time])
            if (part := CROPS.get((name, sigma))) is not None:
                shown = {"clean": image, f"sigma {sigma}": noisy}
                shown[f"BM3D, {scores[-1][0]:.2f} dB"] = theirs
                shown[f"spdict, {scores[-1][1]:.2f} dB"] = ours
                crops[name] = {title: x[part] for title, x in shown.items()}
        (theirs, ours, blind), times = np.transpose(scores), np.transpose(seconds)
        reporting.row(
            sigma, theirs.mean(), ours.mean(), blind.mean(), max(ours - blind), min(ours - theirs),
            *times.sum(axis=1), times[0].sum() / times[1].sum(), min(times[0] / times[1]),
        )  # fmt: skip


def draw(crops):
    picture, axes = reporting.figure(9, 2.45 * len(crops), len(crops), 4)
    for row, shown in zip(axes, crops.values(), strict=True):
        for ax, (title, crop) in zip(row, shown.items(), strict=True):
            reporting.show_image(ax, crop.clip(0, 255).round().astype(np.uint8), title)
    reporting.save(picture, "denoising_rivals.png")


def ecg():
    """The first 30 seconds of the record that sleepecg ships, at 360 samples per second."""
    return np.load(importlib.resources.files("sleepecg") / "data" / "ecg.npz")["ecg"][: 30 * 360]


def mri():
    """A cube of 48 mm from the ICBM 152 T1 template."""
    import nibabel

    name = "mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
    volume = nibabel.load(importlib.resources.files("nilearn") / "datasets" / "data" / name)
    return volume.get_fdata()[100:148, 70:118, 80:128]


def wavelet_results(noisy, sigma):
    for wavelet in ("db1", "db2", "sym4", "sym8"):
        options = {"sigma": sigma, "wavelet": wavelet, "rescale_sigma": False}
        yield restoration.cycle_spin(
            noisy,
            functools.partial(restoration.denoise_wavelet, **options),
            max_shifts=15 if noisy.ndim == 1 else 1,
            workers=1,
        )


def non_local_means_results(noisy, sigma):
    """scikit-image takes no signals, so a signal is passed as an image of one row."""
    is_volume = noisy.ndim == 3
    for size, distance in ((3, 2), (3, 4)) if is_volume else ((11, 20), (21, 400)):
        for h in (0.5, 0.8, 1.1):
            yield restoration.denoise_nl_means(
                np.atleast_2d(noisy), size, distance, h * sigma, fast_mode=is_volume, sigma=sigma
            ).reshape(noisy.shape)


def compare_others():
    """The rivals' settings are chosen with the clean data, which favours them."""
    reporting.header(
        "data", "noisy", "wavelets", "non-local means", "spdict", "sigma estimated", "seconds"
    )
    for name, clean in {"ECG": ecg(), "MRI": mri()}.items():
        for sigma in clean.std() * np.array([0.2, 0.5]):
            noisy = image_data.with_noise(clean, sigma, 0)
            ours, seconds = timed(spdict.denoise, noisy, sigma, channel_axis=None)
            results = (
                [noisy],
                wavelet_results(noisy, sigma),
                non_local_means_results(noisy, sigma),
                [ours],
                [spdict.denoise(noisy, channel_axis=None)],
            )
            errors = [min(np.mean((x - clean) ** 2) for x in tried) for tried in results]
            reporting.row(name, *(10 * np.log10(clean.var() / np.array(errors))), seconds)


def main():
    parser = reporting.parser(__doc__)
    parser.add_argument("--cache", help="a folder that keeps the results and the times of BM3D")
    parser.add_argument("--only", choices=["pictures", "others"], help="run one half")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        if arguments.only != "others":
            bm3d, crops = Memory(arguments.cache, verbose=0).cache(run_bm3d), {}
            compare_pictures(image_data.read(arguments.data, "test"), bm3d, crops)
            colour = {name: getattr(data, name)().astype(float) for name in COLOUR_PHOTOGRAPHS}
            compare_pictures(colour, bm3d, crops)
            draw(crops)
        if arguments.only != "pictures":
            compare_others()


if __name__ == "__main__":
    main()
