"""Dictionary learning by K-SVD."""

from spdict._learning.ksvd.learner import Factorisation, KsvdLearner, Options
from spdict._learning.ksvd.plan import MOST_ITERATIONS, TOLERANCE
from spdict._learning.ksvd.train import ksvd

__all__ = ["MOST_ITERATIONS", "TOLERANCE", "Factorisation", "KsvdLearner", "Options", "ksvd"]
