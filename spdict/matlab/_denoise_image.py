"""The denoising functions of the original K-SVD toolbox, for grey images from 0 to 255."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._base.types import Array, Seed
from spdict._imaging.layout import patch_shape
from spdict._imaging.patches import Grid
from spdict._learning.ksvd.published import Method, PublishedLearner
from spdict._learning.loop import Loop
from spdict.matlab._blocks import floats
from spdict.matlab._denoising import GAIN, Denoising
from spdict.matlab._dictionaries import odct2dict
from spdict.matlab._ksvd_toolbox import error_coder
from spdict.matlab._structs import finite_matrix, named_options, outputs

_Outputs: TypeAlias = Array | tuple[Array, dict[str, Array]]

NOISY_WEIGHT = 30  # divided by sigma, it is the weight of the noisy image in Elad and Aharon (2006)
# The toolbox's defaults. It runs fewer iterations up to a standard deviation of WEAK_NOISE.
WEAK_NOISE, FEW_ITERATIONS, ITERATIONS = 5, 5, 10
TRAINING_PATCHES = 65_000
_DEFAULTS = {
    "blockSize": 8,
    "errorFactor": GAIN,
    "maxBlocksToConsider": 250_000,
    "slidingFactor": 1,
    "waitBarOn": False,
}


def _denoising(Image: object, sigma: object, given: dict[str, Any]) -> Denoising:
    values = floats("Image", finite_matrix("Image", Image))
    patch = patch_shape("blockSize", checks.integer("blockSize", given["blockSize"]), values.shape)
    step = checks.integer("slidingFactor", given["slidingFactor"], 1, patch[0])
    most = checks.integer("maxBlocksToConsider", given["maxBlocksToConsider"], 1)
    while Grid.over(values.shape, patch, step).size > most and step < patch[0]:
        step += 1
    noise = checks.positive("sigma", sigma)
    goal = checks.positive("errorFactor", given["errorFactor"]) * noise
    coder = error_coder("errorFactor", goal, math.prod(patch))
    return Denoising(values, Grid.over(values.shape, patch, step), coder, NOISY_WEIGHT / noise)


def _results(job: Denoising, atoms: Array, given: dict[str, Any], nargout: int) -> _Outputs:
    estimate, _ = job.run(atoms, checks.flag("waitBarOn", given["waitBarOn"]))
    return cast("_Outputs", outputs((estimate, {"D": atoms}), nargout))


@overload
def denoiseImageDCT(
    Image: ArrayLike, sigma: float, K: int, *pairs: Any, nargout: Literal[1] = ...
) -> Array: ...
@overload
def denoiseImageDCT(
    Image: ArrayLike, sigma: float, K: int, *pairs: Any, nargout: Literal[2]
) -> tuple[Array, dict[str, Array]]: ...
@overload
def denoiseImageDCT(
    Image: ArrayLike, sigma: float, K: int, *pairs: Any, nargout: int
) -> _Outputs: ...
def denoiseImageDCT(
    Image: ArrayLike, sigma: float, K: int, *pairs: Any, nargout: int = 1
) -> _Outputs:
    """Remove white noise from a grey image, with an overcomplete DCT dictionary.

    The MATLAB call is ``[IOut, output] = denoiseImageDCT(Image, sigma, K, ...)``. Each patch is
    coded by `OMPerr` without its mean. The patches, each with a weight of 1, are averaged with the
    noisy image, whose weight is ``30 / sigma``. That suits values from 0 to 255.

    Parameters
    ----------
    Image : array of shape (height, width)
        The noisy image.
    sigma : float
        The standard deviation of the noise.
    K : int
        The number of atoms. It is rounded up to a square number.
    *pairs : tuple
        Names and values of options in turn, in any letter case:

        - "blockSize": the side of a patch, 8 by default.
        - "errorFactor": the error per pixel to which patches are coded, as a multiple of sigma. It
          is 1.15 by default.
        - "slidingFactor": the distance between patches, 1 by default.
        - "maxBlocksToConsider": the distance grows, up to the side of a patch, until there are at
          most this many patches. It is 250,000 by default.
        - "waitBarOn": if it is 1, a progress bar is shown.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    IOut : array of shape (height, width)
        The estimate of the clean image.
    output : dict
        Only if `nargout` is 2. "D" holds the atoms.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> noisy = 100 + 20 * np.random.default_rng(0).standard_normal((30, 30))
    >>> matlab.denoiseImageDCT(noisy, 20, 256).shape
    (30, 30)
    """
    given = _DEFAULTS | named_options(pairs, {}, _DEFAULTS)
    job = _denoising(Image, sigma, given)
    return _results(job, odct2dict(job.grid.shape, checks.integer("K", K, 1)), given, nargout)


@overload
def denoiseImageGlobal(
    Image: ArrayLike, sigma: float, *pairs: Any, nargout: Literal[1] = ...
) -> Array: ...
@overload
def denoiseImageGlobal(
    Image: ArrayLike, sigma: float, *pairs: Any, nargout: Literal[2]
) -> tuple[Array, dict[str, Array]]: ...
@overload
def denoiseImageGlobal(Image: ArrayLike, sigma: float, *pairs: Any, nargout: int) -> _Outputs: ...
def denoiseImageGlobal(Image: ArrayLike, sigma: float, *pairs: Any, nargout: int = 1) -> _Outputs:
    """Remove white noise from a grey image, with a dictionary that was learned from other images.

    The MATLAB call is ``[IOut, output] = denoiseImageGlobal(Image, sigma, ...)``. The method is
    that of `denoiseImageDCT`.

    Parameters
    ----------
    Image : array of shape (height, width)
        The noisy image, with values from 0 to 255.
    sigma : float
        The standard deviation of the noise.
    *pairs : tuple
        Names and values of options in turn, in any letter case. "givenDictionary", the atoms, is
        required, because spdict does not include the toolbox's trained dictionary. The others are
        those of `denoiseImageDCT`.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    IOut : array of shape (height, width)
        The estimate of the clean image.
    output : dict
        Only if `nargout` is 2. "D" holds the atoms.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> noisy = 100 + 20 * np.random.default_rng(0).standard_normal((30, 30))
    >>> matlab.denoiseImageGlobal(noisy, 20, "givenDictionary", matlab.odct2dict(8, 64)).shape
    (30, 30)
    """
    given = _DEFAULTS | named_options(pairs, {}, (*_DEFAULTS, "givenDictionary"))
    checks.require(
        "givenDictionary" in given,
        "spdict does not include globalTrainedDictionary.mat: pass 'givenDictionary' and the atoms",
    )
    job = _denoising(Image, sigma, given)
    size = math.prod(job.grid.shape)
    atoms = checks.finite_atoms("givenDictionary", given["givenDictionary"], size, "a patch")
    return _results(job, atoms, given, nargout)


@overload
def denoiseImageKSVD(
    Image: ArrayLike, sigma: float, K: int, *pairs: Any, nargout: Literal[1] = ..., seed: Seed = ...
) -> Array: ...
@overload
def denoiseImageKSVD(
    Image: ArrayLike, sigma: float, K: int, *pairs: Any, nargout: Literal[2], seed: Seed = ...
) -> tuple[Array, dict[str, Array]]: ...
@overload
def denoiseImageKSVD(
    Image: ArrayLike, sigma: float, K: int, *pairs: Any, nargout: int, seed: Seed = ...
) -> _Outputs: ...
def denoiseImageKSVD(
    Image: ArrayLike, sigma: float, K: int, *pairs: Any, nargout: int = 1, seed: Seed = 0
) -> _Outputs:
    """Remove white noise from a grey image, with atoms learned from its own patches.

    The MATLAB call is ``[IOut, output] = denoiseImageKSVD(Image, sigma, K, ...)``. It runs `KSVD`
    from an overcomplete DCT dictionary, and then denoises as `denoiseImageDCT` does.

    Parameters
    ----------
    Image : array of shape (height, width)
        The noisy image, with values from 0 to 255.
    sigma : float
        The standard deviation of the noise.
    K : int
        The number of atoms.
    *pairs : tuple
        Names and values of options in turn, in any letter case. They are those of
        `denoiseImageDCT`, and these:

        - "numKSVDIters": the number of iterations. By default, it is 10 if sigma is above 5, and
          otherwise 5.
        - "maxNumBlocksToTrainOn": the largest number of patches to learn from, 65,000 by default.
        - "displayFlag": if it is 1, a progress bar is shown during training.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.
    seed : int, numpy.random.Generator or None, default=0
        The source of all random choices. None gives a different result in each call, as in MATLAB.

    Returns
    -------
    IOut : array of shape (height, width)
        The estimate of the clean image.
    output : dict
        Only if `nargout` is 2. "D" holds the learned atoms.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> noisy = 200 * np.eye(30) + 20 * np.random.default_rng(0).standard_normal((30, 30))
    >>> matlab.denoiseImageKSVD(noisy, 20, 25, "blockSize", 4).shape
    (30, 30)
    """
    defaults = _DEFAULTS | {
        "numKSVDIters": ITERATIONS
        if checks.number("sigma", sigma) > WEAK_NOISE
        else FEW_ITERATIONS,
        "maxNumBlocksToTrainOn": TRAINING_PATCHES,
        "displayFlag": False,
    }
    given, seed_number = defaults | named_options(pairs, {}, defaults), checks.seed(seed)
    job, count = _denoising(Image, sigma, given), checks.integer("K", K, 1, checks.MOST_ATOMS)
    most = checks.integer("maxNumBlocksToTrainOn", given["maxNumBlocksToTrainOn"], 1)
    everywhere = Grid.over(job.values.shape, job.grid.shape)
    patches = job.training_blocks(everywhere.sample(most, np.random.default_rng(seed_number)))
    start = odct2dict(job.grid.shape, count).astype(patches.dtype)
    learner = PublishedLearner(patches, Method(job.coder, "exact"), count, start, seed_number)
    loop = Loop(checks.flag("displayFlag", given["displayFlag"]))
    atoms, _ = learner.train(checks.integer("numKSVDIters", given["numKSVDIters"]), loop)
    return _results(job, atoms, given, nargout)
