"""Sparse coding and dictionary learning. Signals and atoms are columns, as in SPAMS."""

import typing as _typing

from spdict._backend.dictionary import Dictionary
from spdict._coding.gradient import lasso_grad
from spdict._coding.groups import l1L2BCD, somp
from spdict._coding.lasso import cd, lasso, lassoMask, lassoWeighted
from spdict._coding.omp import omp, ompMask
from spdict._coding.path import LassoPath, lasso_path
from spdict._coding.simplex import decompSimplex
from spdict._config import get_include, show_config
from spdict._convolution.coding import conv_lambda_max, conv_lasso, conv_reconstruct
from spdict._convolution.gradient import conv_lasso_grad
from spdict._convolution.lowpass import split_lowpass
from spdict._convolution.task.model import ConvTaskDrivenModel
from spdict._convolution.task.train import train_conv_task_driven
from spdict._convolution.train import train_conv
from spdict._imaging.denoise import denoise
from spdict._imaging.dictionaries import overcomplete_dct, overcomplete_haar
from spdict._imaging.inpaint import inpaint
from spdict._imaging.mosaic import displayPatches, plot_atoms
from spdict._imaging.patches import combine_patches, extract_patches, im2col_sliding
from spdict._learning.archetypes import archetypalAnalysis
from spdict._learning.ksvd import ksvd
from spdict._learning.loop import State
from spdict._learning.online import trainDL
from spdict._learning.online.variants import nmf, nnsc, trainDL_Memory
from spdict._learning.results import load, save
from spdict._learning.task.model import TaskDrivenModel
from spdict._learning.task.train import train_task_driven
from spdict._linalg import (
    bayer,
    calcAAt,
    calcXAt,
    calcXtY,
    calcXY,
    calcXYt,
    conjGrad,
    invSym,
    mult,
    normalize,
    sort,
)
from spdict._proximal.fista import fistaFlat
from spdict._proximal.losses import Loss
from spdict._proximal.operators import proximalFlat
from spdict._proximal.projection import sparseProject

# SPAMS's names for the values of `mode`
L1COEFFS: _typing.Final = 0
L2ERROR: _typing.Final = 1
PENALTY: _typing.Final = 2
SPARSITY: _typing.Final = 3
L2ERROR2: _typing.Final = 4
PENALTY2: _typing.Final = 5

if _typing.TYPE_CHECKING:  # a type checker that saw __getattr__ would accept every misspelt name
    __version__: str
else:

    def __getattr__(name: str) -> str:
        if name != "__version__":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib.metadata import version  # slow to import

        return version("scikit-spdict")


__all__ = [
    "L1COEFFS",
    "L2ERROR",
    "L2ERROR2",
    "PENALTY",
    "PENALTY2",
    "SPARSITY",
    "ConvTaskDrivenModel",
    "Dictionary",
    "LassoPath",
    "Loss",
    "State",
    "TaskDrivenModel",
    "archetypalAnalysis",
    "bayer",
    "calcAAt",
    "calcXAt",
    "calcXY",
    "calcXYt",
    "calcXtY",
    "cd",
    "combine_patches",
    "conjGrad",
    "conv_lambda_max",
    "conv_lasso",
    "conv_lasso_grad",
    "conv_reconstruct",
    "decompSimplex",
    "denoise",
    "displayPatches",
    "extract_patches",
    "fistaFlat",
    "get_include",
    "im2col_sliding",
    "inpaint",
    "invSym",
    "ksvd",
    "l1L2BCD",
    "lasso",
    "lassoMask",
    "lassoWeighted",
    "lasso_grad",
    "lasso_path",
    "load",
    "mult",
    "nmf",
    "nnsc",
    "normalize",
    "omp",
    "ompMask",
    "overcomplete_dct",
    "overcomplete_haar",
    "plot_atoms",
    "proximalFlat",
    "save",
    "show_config",
    "somp",
    "sort",
    "sparseProject",
    "split_lowpass",
    "trainDL",
    "trainDL_Memory",
    "train_conv",
    "train_conv_task_driven",
    "train_task_driven",
]
