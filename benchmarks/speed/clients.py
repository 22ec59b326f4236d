"""staintools and nlsam, unmodified, on SPAMS and on spdict.

pip install staintools nlsam opencv-python-headless
"""

import sys
import time
import types
import warnings

import numpy as np
import spams
from scipy.ndimage import gaussian_filter
from skimage.data import immunohistochemistry

import spdict
from benchmarks import reporting

RUNS = {
    "SPAMS": (spams, False),
    "SPAMS again": (spams, False),
    "SPAMS, signals shuffled": (spams, True),
    "spdict": (spdict, False),
}


class Switch(types.ModuleType):
    """Stands in for the module spams: passes calls to one library or the other, and times them."""

    def _timed(self, function, *arguments, **options):
        began = time.perf_counter()
        result = function(*arguments, **options)
        self.seconds += time.perf_counter() - began
        return result

    def lasso(self, **options):
        return self._timed(self.library.lasso, **options)

    def lassoWeighted(self, **options):
        return self._timed(self.library.lassoWeighted, **options)

    def trainDL(self, X, **options):
        if self.shuffles:  # SPAMS has no seed, and this is the way to give it other draws
            X = np.asfortranarray(np.random.default_rng(0).permutation(X, axis=1))
        D = self._timed(self.library.trainDL, X, **options)
        self.learned = X, D.copy(), options["lambda1"]
        return D

    def run(self, library, shuffles, job):
        """The result, the seconds in all and in the library, and the last objective."""
        self.library, self.shuffles, self.seconds = library, shuffles, 0.0
        began = time.perf_counter()
        result = job()
        elapsed, (X, D, lambda1) = time.perf_counter() - began, self.learned
        A = spdict.lasso(X, D, lambda1=lambda1, pos=True)
        objective = (np.sum((X - D @ A) ** 2) / 2 + lambda1 * A.sum()) / X.shape[1]
        return result.astype(float), elapsed, self.seconds, objective


def stain_job():
    import staintools

    slide = immunohistochemistry()

    def job():
        normaliser = staintools.StainNormalizer(method="vahadane")
        normaliser.fit(slide[:256].copy())
        return normaliser.transform(slide[256:].copy())

    return job


def diffusion_job():
    from nlsam.denoiser import nlsam_denoise

    rng, shape = np.random.default_rng(0), (24, 24, 6)
    directions = spdict.normalize(rng.standard_normal((3, 6))).T
    fibres = gaussian_filter(rng.standard_normal((*shape, 3)), (3, 3, 3, 0))
    fibres /= np.linalg.norm(fibres, axis=-1, keepdims=True)
    clean = 1000 * np.exp(
        -np.pad(0.3 + 1.4 * (fibres @ directions.T) ** 2, [(0, 0)] * 3 + [(1, 0)])
    )
    noisy = abs(clean + rng.normal(0, 50, clean.shape))
    arguments = (
        np.full(shape, 50.0),
        np.array([0] + [1000] * 6),
        np.vstack([np.zeros(3), directions]),
    )
    return lambda: nlsam_denoise(noisy.copy(), *arguments, block_size=(3, 3, 3, 5), n_cores=1)


def main():
    reporting.parser(__doc__, needs_data=False).parse_args()
    switch = sys.modules["spams"] = Switch("spams")
    warnings.simplefilter("ignore")
    reporting.header(
        "client", "library", "seconds", "in the library", "objective", "RMS distance from SPAMS"
    )
    for name, job in (("staintools", stain_job()), ("nlsam", diffusion_job())):
        runs = [(library, *switch.run(*setting, job)) for library, setting in RUNS.items()]
        for library, result, *figures in runs:
            distance = np.sqrt(np.mean((result - runs[0][1]) ** 2))
            reporting.row(name, library, *figures[:2], f"{figures[2]:.7f}", distance, digits=3)


if __name__ == "__main__":
    main()
