"""The MATLAB calls of SPAMS, ksvdbox, ompbox and the original K-SVD toolbox.

A struct is a dict, or any form of it that `scipy.io.loadmat` returns. `nargout` is the number of
outputs.
"""

from typing import TYPE_CHECKING

from spdict.matlab._blocks import (
    col2imstep,
    countcover,
    im2colstep,
    mexCombinePatches,
    mexExtractPatches,
    my_im2col,
    reggrid,
    sampgrid,
)
from spdict.matlab._denoise_image import denoiseImageDCT, denoiseImageGlobal, denoiseImageKSVD
from spdict.matlab._denoising import ksvddenoise, ompdenoise, ompdenoise1, ompdenoise2, ompdenoise3
from spdict.matlab._dictionaries import (
    dictdist,
    normcols,
    odct2dict,
    odct3dict,
    odctdict,
    odctndict,
)
from spdict.matlab._display import displayDictionaryElementsAsImage, imnormalize, showdict
from spdict.matlab._ksvd_toolbox import KSVD, MOD, OMP, OMPerr
from spdict.matlab._ksvdbox import ksvd
from spdict.matlab._means import add_dc, remove_dc
from spdict.matlab._mex_coding import (
    mexCD,
    mexDecompSimplex,
    mexL1L2BCD,
    mexLasso,
    mexLassoMask,
    mexLassoWeighted,
    mexOMP,
    mexOMPMask,
    mexSOMP,
)
from spdict.matlab._mex_helpers import (
    displayPatches,
    mexBayer,
    mexCalcAAt,
    mexCalcXAt,
    mexCalcXtY,
    mexCalcXY,
    mexCalcXYt,
    mexConjGrad,
    mexInvSym,
    mexNormalize,
    mexSort,
)
from spdict.matlab._mex_learning import (
    mexArchetypalAnalysis,
    mexTrainDL,
    mexTrainDL_Memory,
    nmf,
    nnsc,
)
from spdict.matlab._mex_proximal import (
    mexFistaFlat,
    mexProximalFlat,
    mexRidgeRegression,
    mexSparseProject,
)
from spdict.matlab._ompbox import omp, omp2
from spdict.matlab._structured import (
    mexFistaGraph,
    mexFistaTree,
    mexGraphOfGroupStruct,
    mexGroupStructOfString,
    mexProximalGraph,
    mexProximalTree,
    mexReadGroupStruct,
    mexSimpleGroupTree,
    mexStructTrainDL,
    mexTreeOfGroupStruct,
)

if not TYPE_CHECKING:  # a type checker should still report unknown names
    from spdict.matlab._missing import missing_function as __getattr__  # noqa: F401

__all__ = [
    "KSVD",
    "MOD",
    "OMP",
    "OMPerr",
    "add_dc",
    "col2imstep",
    "countcover",
    "denoiseImageDCT",
    "denoiseImageGlobal",
    "denoiseImageKSVD",
    "dictdist",
    "displayDictionaryElementsAsImage",
    "displayPatches",
    "im2colstep",
    "imnormalize",
    "ksvd",
    "ksvddenoise",
    "mexArchetypalAnalysis",
    "mexBayer",
    "mexCD",
    "mexCalcAAt",
    "mexCalcXAt",
    "mexCalcXY",
    "mexCalcXYt",
    "mexCalcXtY",
    "mexCombinePatches",
    "mexConjGrad",
    "mexDecompSimplex",
    "mexExtractPatches",
    "mexFistaFlat",
    "mexFistaGraph",
    "mexFistaTree",
    "mexGraphOfGroupStruct",
    "mexGroupStructOfString",
    "mexInvSym",
    "mexL1L2BCD",
    "mexLasso",
    "mexLassoMask",
    "mexLassoWeighted",
    "mexNormalize",
    "mexOMP",
    "mexOMPMask",
    "mexProximalFlat",
    "mexProximalGraph",
    "mexProximalTree",
    "mexReadGroupStruct",
    "mexRidgeRegression",
    "mexSOMP",
    "mexSimpleGroupTree",
    "mexSort",
    "mexSparseProject",
    "mexStructTrainDL",
    "mexTrainDL",
    "mexTrainDL_Memory",
    "mexTreeOfGroupStruct",
    "my_im2col",
    "nmf",
    "nnsc",
    "normcols",
    "odct2dict",
    "odct3dict",
    "odctdict",
    "odctndict",
    "omp",
    "omp2",
    "ompdenoise",
    "ompdenoise1",
    "ompdenoise2",
    "ompdenoise3",
    "reggrid",
    "remove_dc",
    "sampgrid",
    "showdict",
]
