"""Sparse coding and dictionary learning. Signals and atoms are columns, as in SPAMS."""

from spdict._coding.lasso import lasso, lassoMask, lassoWeighted
from spdict._coding.omp import omp, ompMask
from spdict._config import show_config
from spdict._learning.ksvd import ksvd
from spdict._learning.train_dl import trainDL
from spdict._coding.gradient import lasso_grad
from spdict._learning.loading import load
from spdict._learning.loop import State
from spdict._learning.losses import Loss
from spdict._learning.task.model import TaskDrivenModel
from spdict._learning.task.train import train_task_driven
from spdict._imaging.denoise import denoise
from spdict._imaging.dictionaries import overcomplete_dct, overcomplete_haar
from spdict._imaging.inpaint import inpaint
from spdict._imaging.mosaic import displayPatches, plot_atoms
from spdict._imaging.patches import combine_patches, extract_patches, im2col_sliding
