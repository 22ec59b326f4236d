"""Sparse coding and dictionary learning. Signals and atoms are columns, as in SPAMS."""

from spdict._coding.lasso import lasso, lassoMask, lassoWeighted
from spdict._coding.omp import omp, ompMask
from spdict._config import show_config
