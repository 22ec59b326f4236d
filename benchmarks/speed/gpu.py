"""Time the coders on a GPU, the fastest public OMP and the CPU, in microseconds per signal.

It needs the extras cuda13 and torch, and the package orthogonal-matching-pursuit-gpu.
"""

import functools

import cupy
import numpy as np
import torch
from orthogonal_matching_pursuit_gpu import run_omp

import spdict
from benchmarks import reporting
from benchmarks.speed.timing import gaussian, patch_dictionary, patches, race
from spdict._backend.threads import thread_count


def finished(function, *arguments, **options):
    def call():
        result = function(*arguments, **options)
        torch.cuda.synchronize()
        return result

    return call


def report(name, coder, X, D, options):
    on_device = cupy.asarray(X), cupy.asarray(D)
    contestants = {
        "device": finished(coder, *on_device, **options),
        "host": functools.partial(coder, X, D, device="cuda", **options),
        "cpu": functools.partial(coder, X, D, **options),
    }
    if options.get("rule") == "classical":
        signals, atoms = map(torch.from_dlpack, on_device)
        plain = {"normalize": False, "fit_intercept": False}
        contestants["peer"] = finished(run_omp, atoms, signals.T, options["L"], **plain)
    seconds, codes = race(contestants, thread_count(-1))
    ours, rival = codes["device"].get()[:, :2000].toarray(), "peer" if "peer" in codes else "cpu"
    theirs = codes[rival][:2000].cpu().numpy().T if rival == "peer" else codes[rival][:, :2000]
    agreeing = np.mean(np.linalg.norm(D @ np.asarray(ours - theirs), axis=0) < 1e-3)
    times = [f"{1e6 * time / X.shape[1]:.3g}" for time in seconds.values()] + [""]
    ratios = [f"{seconds[who] / seconds['device']:.1f}x" for who in list(seconds)[2:]] + [""]
    reporting.row(name, X.dtype, *times[:4], *ratios[:2], f"{agreeing:.1%}")


def main():
    spdict.show_config()
    print(torch.cuda.get_device_name())
    reporting.header(
        "case", "type", "GPU", "GPU, from NumPy", "CPU", "peer", "CPU / GPU", "peer / GPU", "agree"
    )
    small = gaussian(64, 200_000, 1), gaussian(64, 256, 0)
    large = gaussian(256, 20_000, 1), gaussian(256, 1024, 0)
    photos = patches(8, 200_000), patch_dictionary(8, 256)
    cases = {
        "omp, 64 x 256, L = 10": (spdict.omp, small, {"L": 10, "rule": "classical"}),
        "omp, 256 x 1,024, L = 32": (spdict.omp, large, {"L": 32, "rule": "classical"}),
        "omp, 8x8 patches, eps": (spdict.omp, photos, {"eps": 0.1}),
        "lasso, 8x8 patches": (spdict.lasso, photos, {"lambda1": 0.15}),
        "lasso, 8x8 patches, mode 0": (spdict.lasso, photos, {"lambda1": 1.0, "mode": 0}),
        "lasso, 8x8 patches, mode 1": (spdict.lasso, photos, {"lambda1": 0.2, "mode": 1}),
        "lasso, 256 x 1,024": (spdict.lasso, large, {"lambda1": 0.12}),
    }
    for name, (coder, data, options) in cases.items():
        for dtype in ("float64", "float32"):
            report(name, coder, *(np.asfortranarray(matrix, dtype) for matrix in data), options)


if __name__ == "__main__":
    main()
